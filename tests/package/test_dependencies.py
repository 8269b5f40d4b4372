"""The declared dependencies are the true ones."""

import ast
import importlib.metadata
import sys
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = [Requirement(each) for each in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["delta"]]
NEEDED = {canonicalize_name(each.name): each for each in DECLARED if not each.marker or each.marker.evaluate()}


def imported():
    """As paths, such as google/cloud/storage/Client."""
    for path in (ROOT / "trainer").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((start + alias.name).replace(".", "/") for alias in node.names)


def modules_of(name):
    files = (file.as_posix() for file in importlib.metadata.files(name) if file.suffix == ".py")
    return {f"{file.removesuffix('.py').removesuffix('/__init__')}/" for file in files if file.count("/") < 4}


def test_what_is_imported_is_declared():
    provided = tuple({"trainer/"}.union(*map(modules_of, NEEDED), (f"{name}/" for name in sys.stdlib_module_names)))
    assert {path for path in imported() if not f"{path}/".startswith(provided)} == set()


def test_the_pinned_versions_are_within_the_declared_ones():
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    assert [str(each) for each in DECLARED if pins[canonicalize_name(each.name)] not in each.specifier] == []
