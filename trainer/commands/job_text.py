"""This module changes settings in a job file's text, and keeps its comments, order and spelling."""

import io
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

from trainer.config import document


class _AllText(VersionedResolver):
    """This resolver takes every scalar for text, so that each is written back as it was read."""

    @property
    def versioned_resolver(self) -> Any:
        return {}


def with_overrides(text: str, overrides: Sequence[str]) -> str:
    """Return a job file's text with each `key.path=value` applied."""
    yaml = YAML()
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _AllText, True, 1 << 20
    yaml.indent(sequence=4, offset=2)
    settings = yaml.load(text)
    for override in overrides:
        (*parents, last), value = document.parse_override(override)
        section = settings
        for key in parents:
            if not isinstance(section.get(key), dict):
                section[key] = {}
            section = section[key]
        # Some YAML readers take 1e-05 for a text.
        plain = f"{Decimal(str(value)):f}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
        section[last] = yaml.load(plain)
    file = io.StringIO()
    yaml.dump(settings, file)
    return file.getvalue()
