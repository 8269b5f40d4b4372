"""This module puts files in order, and says whether that order shows which of two rows is the later.

Only what a copy keeps counts: the files' names, and a Delta table's log. The time of a file's last change does not.
"""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from trainer.storage import DataFile
from trainer.storage.globs import DATA_SUFFIX

# The counter before a random id numbers the tasks of one write, and says nothing about two writes.
_PIECES = re.compile(
    r"(?P<random>(?:(?<=/)(?:part-)?\d{1,5}-)?(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|tid-\d+)"
    r"|(?:(?<=/)(?:part-)?\d{1,5}-)?(?<![^\W_])(?=\d*[a-f]+\d+[a-f])[0-9a-f]{8,}(?![^\W_]))"
    r"|(?<!\d)(?P<first>\d\d?)[-._](?P<second>\d\d?)[-._](?P<year>(?:19|20)\d\d)(?!\d)"
    r"|(?P<number>[0-9]+)|(?P<word>[^\W0-9_]+)"
)
_OLDER = re.compile(r"old(er)?|earl(y|ier)|bak|backup|orig(inal)?|prev(ious)?|draft|prelim(inary)?|provisional")
_NEWER = re.compile(r"correct(ed|ions?)|fix(e[ds])?|revis(ed|ions?)|amend(ed|ments?)|update[ds]?|final|new(er)?|latest")


class _Kind(IntEnum):
    """These are the kinds of pieces in a name, in the order in which they are sorted."""

    OLDER = 0
    END = 1
    NUMBER = 2
    RANDOM = 3
    WORD = 4
    NEWER = 5


class _Piece(NamedTuple):
    kind: _Kind
    numbers: tuple[int, ...] = ()  # one, or those of a day and a month, in either order
    text: str = ""


def _pieces(file: DataFile) -> list[_Piece]:
    """Return the pieces of a file's path or, for a file of a Delta table, those of the table's."""
    pieces = []
    for found in _PIECES.finditer(DATA_SUFFIX.sub("", file.table if file.table and file.commits else file.url).lower()):
        if found["year"]:
            pieces.append(_Piece(_Kind.NUMBER, (int(found["year"]),)))
            pieces.append(_Piece(_Kind.NUMBER, (int(found["first"]), int(found["second"]))))
        elif found["number"]:
            pieces.append(_Piece(_Kind.NUMBER, (int(found[0]),)))
        elif found["random"]:
            pieces.append(_Piece(_Kind.RANDOM, text=found[0]))
        elif _OLDER.fullmatch(found[0]):
            pieces.append(_Piece(_Kind.OLDER, text=found[0]))
        else:
            pieces.append(_Piece(_Kind.NEWER if _NEWER.fullmatch(found[0]) else _Kind.WORD, text=found[0]))
    return [*pieces, _Piece(_Kind.END)]


def in_order(files: Iterable[DataFile]) -> list[DataFile]:
    """Return the files as people number them: export.csv, export (2).csv, export_9.csv, export_10.csv."""
    return sorted(files, key=lambda file: (_pieces(file), file.commits[-1:], file.url))


def why_unordered(earlier: DataFile, later: DataFile) -> str | None:
    """Return why the rows of `later` may not be the later ones, and the way out, or None if they are.

    The files must be in the order of `in_order`. They may be one file, whose later line is then in question.
    """
    if earlier.commits and earlier.table == later.table:
        is_append = earlier.commits[0] == earlier.commits[1]
        if earlier.commits[1] < later.commits[0] or (earlier.url == later.url and is_append):
            return None
        return (
            f"The log of the Delta table {earlier.table} does not tell which is the later: they were written in one "
            "commit, or rewritten since, as by OPTIMIZE, or their commits have expired. Delete the outdated row, and "
            "write corrections with MERGE."
        )
    if earlier.url == later.url:
        return None
    pairs = zip(_pieces(earlier), _pieces(later), strict=False)
    differing = next((pair for pair in pairs if pair[0] != pair[1]), None)
    if differing and _tells_order(*differing):
        return None
    return (
        "The names do not tell which file is the later. Remove the outdated row, or begin the names of the "
        "files or their folders with a number or a date, such as 2024-01-31."
    )


def _tells_order(earlier: _Piece, later: _Piece) -> bool:
    """Say whether the first pieces in which two names differ show their order, as 9 and 10 do, but not jan and feb."""
    if earlier.kind == later.kind == _Kind.NUMBER:
        return all(one <= other for one, other in zip(earlier.numbers, later.numbers, strict=False))
    if earlier.kind == later.kind:
        return len(earlier.text) == len(later.text) == 1
    is_suffix = later.kind == _Kind.WORD and len(later.text) == 1  # 04b follows 04-2
    return earlier.kind in (_Kind.OLDER, _Kind.END) or later.kind == _Kind.NEWER or is_suffix
