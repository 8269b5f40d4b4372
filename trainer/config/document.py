"""This module parses a job file's YAML, applies `--set`, and puts validation errors in the user's terms."""

import os
import re
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from trainer import limits
from trainer.errors import InputError, suggestion

_Section = TypeVar("_Section", bound=BaseModel)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False, "True": True, "False": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|[1-9]\d{0,17}(?=[eE]))([eE][-+]?\d{1,2})?")
_MAPS_BY_COLUMN = re.compile(r"(data\.aggregate|columns\.(?:types|fill|defaults|minimum|maximum)|tune\.space)\.(.+)")


def read(path: str | os.PathLike[str], overrides: Sequence[str]) -> dict[str, Any]:
    """Return the settings in a job file, with the overrides applied and nothing validated yet."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.JOB_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"The job file {path} is not UTF-8 text; save it as UTF-8.") from None
    if len(text) > limits.JOB_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.JOB_FILE_BYTES:,} bytes for a job file.")
    settings = parse(text, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a job file of `key: value` lines; `shardfit init` drafts one.")
    for override in overrides:
        apply(settings, override)
    # A section whose keys are all commented out is an absent one.
    return {key: value for key, value in settings.items() if value is not None}


def parse_override(override: str) -> tuple[list[str], Any]:
    """Return the list of keys and the parsed value of `key.path=value`."""
    path, equals, text = override.partition("=")
    if not equals or not path:
        raise InputError(f"--set {override}: write it as key.path=value, such as train.epochs=5.")
    by_column = _MAPS_BY_COLUMN.fullmatch(path)  # a column's name may hold dots
    is_yaml = text[:1] in ("[", "{", "'", '"') and len(text) > 1
    keys = [*by_column[1].split("."), by_column[2]] if by_column else path.split(".")
    return keys, parse(text, f"--set {path}") if is_yaml else _scalar(text)


def apply(settings: dict[str, Any], override: str) -> None:
    """Apply one `key.path=value` to the settings, in place."""
    (*parents, last), value = parse_override(override)
    for key in parents:
        if settings.get(key) is None:
            settings[key] = {}
        settings = settings[key]
        if not isinstance(settings, dict):
            raise InputError(f"--set {override}: {key} holds a value, not keys; set it as a whole.")
    settings[last] = value


class _Decimal(float):
    """A float that keeps its spelling, in case it is used as text: a column may be named 1.50."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def _scalar(text: str) -> object:
    """Return an unquoted value as a number, a boolean or None if it plainly is one. `NO` and `010` stay text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return _Decimal(text) if _FLOAT.fullmatch(text) else _WORDS.get(text, text)


def _characters(node: yaml.Node) -> int:
    """Return the length of a scalar's text, or of all of a mapping's keys."""
    if isinstance(node, yaml.MappingNode):
        return sum(len(key.value) for key, _ in node.value)
    return len(node.value) if isinstance(node, yaml.ScalarNode) else 0


def parse(text: str, origin: str) -> Any:
    """Return YAML text as plain values, within the limits on nesting and aliases. Errors call the text `origin`."""
    budget, characters = limits.JOB_FILE_VALUES, limits.JOB_FILE_BYTES
    too_deep = f"{origin} is nested more than {limits.JOB_FILE_DEPTH} deep, which is the limit; flatten it."

    def value(node: yaml.Node, depth: int) -> Any:
        nonlocal budget, characters
        budget -= 1
        characters -= _characters(node)
        if depth > limits.JOB_FILE_DEPTH:
            raise InputError(too_deep)
        if budget < 0:
            raise InputError(f"{origin} expands to over {limits.JOB_FILE_VALUES:,} values, which is the limit.")
        if characters < 0:
            raise InputError(
                f"{origin} expands to over {limits.JOB_FILE_BYTES:,} characters, which is the limit; use fewer aliases."
            )
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [value(item, depth + 1) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                name = key.value if isinstance(key, yaml.ScalarNode) else "the key"
                raise InputError(
                    f"{origin}, line {key.start_mark.line + 1}: {name} is given twice or is no plain name; "
                    "give each key once."
                )
            mapping[key.value] = value(item, depth + 1)
        merged = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
        return merged | mapping

    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except RecursionError:
        raise InputError(too_deep) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        raise InputError(
            f"{place} is not valid YAML: {getattr(error, 'problem', None) or error}. "
            "Indent with spaces, and put quotes around values that hold * : # [ { or commas."
        ) from None
    return None if root is None else value(root, 0)


def validated(kind: type[_Section], settings: dict[str, Any], origin: str = "") -> _Section:
    """Return the settings as a job or a section. If they are not valid, raise an error that begins with `origin`."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        faults = explain(error, kind)
        raise InputError(f"{origin}: {faults}" if origin else faults) from None


def explain(error: ValidationError, root: type[BaseModel]) -> str:
    """Return the first ten faults of a validation error, one a line, each with its key and the fix."""
    faults = []
    for fault in sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")[:10]:
        keys = [key for key in fault["loc"] if isinstance(key, str) and key != "[key]"]
        path = ".".join(keys)
        if fault["type"] == "extra_forbidden":
            faults.append(f"{path} is not a setting.{_nearest_key(keys, root)}")
        elif fault["type"] == "missing":
            faults.append(f"{path} is required; add it.")
        elif fault["type"] == "value_error":
            message = str(fault["ctx"]["error"])
            faults.append(f"{path}: {message}" if path else message)
        else:
            wanted = fault["msg"].removeprefix("Input ")
            wanted = "should hold `key: value` lines" if fault["type"] == "model_type" else wanted
            faults.append(f"{path} is {fault['input']!r:.80}, but {wanted[0].lower()}{wanted[1:]}.")
    return "\n".join(faults)


def _nearest_key(keys: Sequence[str], root: type[BaseModel]) -> str:
    """Return a hint for an unknown key: the same key in another section, a similar key, or the known keys."""
    known = _paths(root)
    siblings = [path[-1] for path in known if list(path[:-1]) == keys[:-1]]
    elsewhere = [".".join(path) for path in known if path[-1] == keys[-1]]
    if elsewhere:
        return f" Did you mean {elsewhere[0]!r}?"
    return suggestion(keys[-1], siblings) or f" Known here: {', '.join(siblings)}."


def _paths(section: type[BaseModel]) -> list[tuple[str, ...]]:
    """Return the path of every key in a section, at any depth."""
    paths: list[tuple[str, ...]] = []
    for name, field in section.model_fields.items():
        paths.append((name,))
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                paths += [(name, *path) for path in _paths(kind)]
    return paths
