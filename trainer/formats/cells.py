"""Cells are rows that are cut apart but not yet typed, and Faults records the rows that cannot be read."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainer.errors import InputError
from trainer.formats.reading import BadRow

CHUNK_BYTES = 4 << 20
REPORTED = 100  # bad rows described in one chunk; the rest are only counted

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Cells:
    """Cells hold a run of consecutive rows by column. A column is text, or has the type that its format gave it."""

    lines: Integers  # the line on which each row starts
    columns: dict[str, pa.Array]
    bad: list[BadRow] = field(default_factory=list)  # rows that could not be cut into cells
    bad_count: int = 0
    delimiter: str | None = None  # of a CSV file
    headers: Mapping[str, pa.Array] = field(default_factory=dict)  # in a wide table, each cell's header
    files: Integers | None = None  # where files are read as one, each row's index in `urls`
    urls: Sequence[str] = ()
    instants: Collection[str] = ()  # the columns whose timestamps are in UTC, although their type has no zone


class OpenFile(Protocol):
    """An OpenFile is an open file of any format, from which cells can be read."""

    @property
    def names(self) -> Sequence[str]:
        """The names of the columns, of which an empty file has none."""

    def cells(self, columns: Mapping[str, int], numbers: Collection[str] = ()) -> Iterator[Cells]:
        """Yield runs of cells. `columns` maps the name to give each column to its index in `names`.

        The columns in `numbers` may come parsed already.
        """


class Faults:
    """Faults records which rows of one run of cells are left out, each with the first fault found in it."""

    def __init__(self, url: str, cells: Cells) -> None:
        self.url = url
        self.lines = cells.lines
        self.rows: Mask = np.zeros(len(cells.lines), bool)
        self._cells = cells
        self._found = list(cells.bad)

    def add(self, column: str, rows: Mask, problem: Callable[[int], str]) -> None:
        """Leave out the `rows`. Given a row's index, `problem` describes its fault."""
        if rows.any():
            new = np.flatnonzero(rows & ~self.rows)[:REPORTED]
            self._found += [BadRow(int(self.lines[row]), self._header(column, row), problem(int(row))) for row in new]
            self.rows |= rows

    def refuse(self, column: str, row: int, problem: str) -> InputError:
        """Return the error for a cell that makes the whole file unreadable under the job's settings."""
        url = self.url if self._cells.files is None else self._cells.urls[self._cells.files[row]]
        return InputError(f"{url}, line {self.lines[row]}, column {self._header(column, row)!r}: {problem}.")

    def _header(self, column: str, row: int) -> str:
        return str(self._cells.headers[column][row].as_py()) if column in self._cells.headers else column

    @property
    def first(self) -> list[BadRow]:
        """The first bad rows in order of line, at most `REPORTED` of them."""
        return sorted(self._found, key=lambda row: row.line)[:REPORTED]


def shown(column: pa.Array, row: int) -> str:
    """Return a cell in quotes for a message, cut to 60 characters."""
    text = str(column[row].as_py()) if column[row].is_valid else ""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def mask(flags: pa.Array) -> Mask:
    """Return Arrow booleans as a NumPy mask, with null as false."""
    result: Mask = (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)
    return result


def matching(texts: pa.Array, pattern: str) -> Mask:
    """Return a mask of the texts that contain a match of this RE2 pattern."""
    return mask(pc.match_substring_regex(texts, pattern))


def without(column: pa.Array, rows: Mask) -> pa.Array:
    """Return the column with null in the `rows`."""
    return pc.if_else(pa.array(rows), pa.scalar(None, column.type), column) if rows.any() else column


def try_cast(texts: pa.Array, kind: pa.DataType) -> Any:
    """Return the texts cast to `kind`, or None if any of them cannot be."""
    try:
        if len(texts) > 1000:  # a failing cast still visits every cell, and slowly
            texts[:100].cast(kind)
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def is_list(kind: pa.DataType) -> bool:
    """Say whether an Arrow type is a list of any kind."""
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
