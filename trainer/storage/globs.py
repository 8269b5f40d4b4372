"""Globs are matched here, so that they mean the same on a disk and in a bucket."""

import fnmatch
import re
from collections.abc import Sequence

DATA_SUFFIX = re.compile(r"\.(csv|tsv|txt|parquet|tfrecord)(\.gz)?$", re.IGNORECASE)
WILDCARD = re.compile(r"[*?]|\[.+\]")
_ANY_DEPTH = "**"


def is_hidden(name: str) -> bool:
    """Say whether a name begins with `_` or `.`, which globs skip."""
    return name.startswith(("_", "."))


class Glob:
    """A Glob matches paths against the levels of a pattern that lie below the pattern's fixed folder.

    Without levels, it matches all data files in that folder. A path is matched one name at a time, keeping every level
    that it may have reached, so the time is linear however many `**` there are.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        self._levels: list[str] = []
        for level in levels:
            if level.startswith(_ANY_DEPTH) and level.strip("*"):  # `**.csv`
                self._levels += [_ANY_DEPTH, level[1:]]
            else:
                self._levels.append(level)
        while self._levels[-1:] == [_ANY_DEPTH]:  # A folder is read to any depth anyway.
            self._levels.pop()
        self._end = len(self._levels)
        self._folders: dict[str, set[int]] = {"": self._with_skips({0})}

    @property
    def start(self) -> str:
        """The text that every matching path begins with, which narrows a listing."""
        return re.split(r"[*?\[]", self._levels[0])[0] if self._levels else ""

    def may_hold(self, folder: str) -> bool:
        """Say whether anything below this relative folder can match."""
        return bool(self._reached(folder))

    @property
    def suffix(self) -> str:
        """The suffix that the pattern ends in, such as `.csv`, or an empty string."""
        found = re.search(r"(\.\w+)+$", self._levels[-1]) if self._levels else None
        return found[0] if found else ""

    def takes(self, folder: str) -> bool:
        """Say whether the glob matches this relative folder, or one above it, and so takes all data files in it."""
        return self._end in self._reached(folder)

    def matches(self, path: str) -> bool:
        """Say whether the glob matches this relative file, or it is a data file in a folder that the glob takes."""
        folder, _, name = path.rpartition("/")
        reached = self._reached(folder)
        if self._end in reached and DATA_SUFFIX.search(name):
            return not is_hidden(name)
        return self._end in self._advance(reached - {self._end}, name)

    def _reached(self, folder: str) -> set[int]:
        """Return the indexes of the levels that may come next after this folder. `_end` means that all have matched."""
        if folder not in self._folders:
            reached = self._folders[""]
            for name in folder.split("/"):
                reached = self._advance(reached, name)
            self._folders[folder] = reached
        return self._folders[folder]

    def _advance(self, reached: set[int], name: str) -> set[int]:
        """Return the levels that may come next after one more name."""
        if is_hidden(name):
            return set()
        after = set()
        for at in reached:
            if at == self._end or self._levels[at] == _ANY_DEPTH:
                after.add(at)
            elif name == self._levels[at] or fnmatch.fnmatchcase(name, self._levels[at]):
                after.add(at + 1)
        return self._with_skips(after)

    def _with_skips(self, reached: set[int]) -> set[int]:
        """Add the level after each `**` that is reached, since `**` may match no name at all."""
        for at, level in enumerate(self._levels):
            if at in reached and level == _ANY_DEPTH:
                reached.add(at + 1)
        return reached
