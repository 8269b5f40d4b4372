"""This module writes a draft as YAML, with each remark as a comment above its key."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainer.drafting.proposal import Draft

_WIDTH = 100


def as_yaml(draft: Draft) -> str:
    """Return the text of the draft's job file."""
    heading = _comment("Drafted from the data. Read it through, then run `shardfit check` on it.", "")
    return "\n".join([*heading, *_lines(draft.settings, draft)]) + "\n"


def _lines(settings: Mapping[str, Any], draft: Draft, section: str = "") -> Iterator[str]:
    indent = "  " if section else ""
    for key, value in settings.items():
        yield from _comment(draft.remarks.get(f"{section}.{key}".lstrip("."), ""), indent)
        line = f"{indent}{_flow(key)}: {_flow(value)}"
        if isinstance(value, dict) and value and not section:
            yield f"{_flow(key)}:"
            yield from _lines(value, draft, key)
        elif len(line) <= _WIDTH or not isinstance(value, dict | list | tuple):
            yield line
        else:
            yield f"{indent}{_flow(key)}:"
            yield from _wrapped(value, indent + "  ")
    for path, (value, remark) in draft.offers.items():
        if path.startswith(f"{section}."):
            yield from _comment(remark, indent)
            yield f"{indent}# {path.removeprefix(f'{section}.')}: {_flow(value)}"


def _wrapped(value: Mapping[str, Any] | Sequence[Any], indent: str) -> list[str]:
    """Return the lines of a long value: one for each entry of a map, or as few as a list needs."""
    if isinstance(value, Mapping):
        return [f"{indent}{_flow(key)}: {_flow(item)}" for key, item in value.items()]
    lines = [f"{indent}["]
    for item in map(_flow, value):
        if len(lines[-1]) + len(item) > _WIDTH and lines[-1].endswith(" "):
            lines[-1:] = [lines[-1].rstrip(), f"{indent} "]
        lines[-1] += f"{item}, "
    return [*lines[:-1], lines[-1].removesuffix(", ") + "]"]


def _comment(text: str, indent: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return [f"{indent}# {line}" for line in textwrap.wrap(printable, _WIDTH, break_on_hyphens=False)]


def _flow(value: object) -> str:
    """Return a value as YAML on one line. A text is quoted unless every YAML reader takes it for that text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_keyword = re.fullmatch("(?i)true|false|null|yes|no|on|off", value)
    if re.fullmatch(r"([^\W\d]|/)[\w./()-]*|\d+steps", value) and not is_keyword:
        return value
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped) + '"'
