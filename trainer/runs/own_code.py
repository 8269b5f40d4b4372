"""This module tells whether the code of a user's own model has been edited, without running that code."""

import ast
import os
import sys
from pathlib import Path

from trainer import codec


def own_code_digest(kind: str) -> str | None:
    """Return a digest of the module in `package.module:function`, and of the modules that it imports from there.

    Comments do not count. Return None for a built-in kind, or if the module is not found.
    """
    module, is_own, _ = kind.partition(":")
    root = next((Path(each) for each in [*sys.path, os.getcwd()] if is_own and _file(Path(each), module)), None)
    if root is None:
        return None
    # Beside an installed package lie the libraries, which are no part of the model.
    prefix = module.partition(".")[0] + "." if root.name.endswith("-packages") else ""
    trees: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in trees or name.partition(".")[0] == "trainer" or not f"{name}.".startswith(prefix):
            continue
        if path := _file(root, name):
            try:
                tree = ast.parse(path.read_bytes())
            except SyntaxError:  # reported when the module is imported
                continue
            trees[name] = ast.dump(tree)
            waiting += [name.rpartition(".")[0] or name, *_imports(tree, path.relative_to(root).parts[:-1])]
    return codec.digest(trees)


def _file(root: Path, module: str) -> Path | None:
    place = root.joinpath(*module.split("."))
    return next((each for each in (place / "__init__.py", Path(f"{place}.py")) if each.is_file()), None)


def _imports(tree: ast.AST, package: tuple[str, ...]) -> list[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level if node.level else 0], *filter(None, [node.module])]
            names += [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)]
    return [name for name in names if name]
