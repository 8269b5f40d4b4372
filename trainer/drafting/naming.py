"""A job is named after the paths that the user gave, so that two sets of files do not share an output."""

import os
import re
from collections.abc import Sequence

from trainer import codec
from trainer.storage.globs import DATA_SUFFIX

_MOST_WORDS, _LONGEST = 3, 40  # levels of paths, and characters


def job_name(patterns: Sequence[str]) -> str:
    """Return `north` for `north/` or `north/*.csv`, and `north-2025` for `north/2025.csv`.

    A name that would be long is cut, and ends in a few digits of a hash of the paths.
    """
    paths = sorted({_levels(pattern) for pattern in patterns})
    shared = tuple(os.path.commonprefix(paths))  # noqa: RUF071 - these are lists of levels.
    levels = [*shared, *(level for path in paths for level in path[len(shared) :])]
    levels = levels or [os.path.basename(os.getcwd())]
    name = _words(levels)
    if len(levels) <= _MOST_WORDS and 0 < len(name) <= _LONGEST:
        return name
    name = _words((shared or levels)[-2:])[-_LONGEST + 7 :].strip("-")
    return f"{name or 'job'}-{codec.digest(paths)[:6]}"


def _levels(pattern: str) -> tuple[str, ...]:
    """Return a path's folders and file name, from its bucket or from the working folder on, less bare wildcards."""
    if "://" in pattern:
        path = pattern.partition("://")[2]
    else:
        path = os.path.relpath(os.path.expanduser(pattern)).replace(os.sep, "/")
    levels = DATA_SUFFIX.sub("", path).split("/")
    return tuple(level for level in levels if re.search(r"[^\W_]", level))


def _words(levels: Sequence[str]) -> str:
    return re.sub(r"[\W_]+", "-", "-".join(levels)).strip("-").lower()
