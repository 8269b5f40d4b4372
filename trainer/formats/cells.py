"""Rows whose cells are cut apart but not yet typed, and the account of those that cannot be read."""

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
    """A run of rows. A column is text, or of whatever type its format gave it."""

    lines: Integers
    columns: dict[str, pa.Array]
    bad: list[BadRow] = field(default_factory=list)  # rows that could not be cut into cells
    bad_count: int = 0
    delimiter: str | None = None  # of a CSV file
    headers: Mapping[str, pa.Array] = field(default_factory=dict)  # of a wide table: what each cell stood under
    files: Integers | None = None  # of several files read as one: each row's place among `urls`
    urls: Sequence[str] = ()


class Table(Protocol):
    """A file of any format."""

    @property
    def names(self) -> Sequence[str]:
        """Its columns; none in an empty file."""

    def cells(self, columns: Mapping[str, int], numbers: Collection[str] = ()) -> Iterator[Cells]:
        """The columns at these places in `names`. Those in `numbers` may come parsed already."""


class Faults:
    """The rows of one run of cells that are left out, each for the first fault found in it."""

    def __init__(self, url: str, cells: Cells) -> None:
        self.url = url
        self.lines = cells.lines
        self.rows: Mask = np.zeros(len(cells.lines), bool)
        self._cells = cells
        self._found = list(cells.bad)

    def add(self, column: str, rows: Mask, problem: Callable[[int], str]) -> None:
        """Leave out `rows`; `problem` describes one of them, given its index."""
        if rows.any():
            new = np.flatnonzero(rows & ~self.rows)[:REPORTED]
            self._found += [BadRow(int(self.lines[row]), self._header(column, row), problem(int(row))) for row in new]
            self.rows |= rows

    def refuse(self, column: str, row: int, problem: str) -> InputError:
        """The error for a cell that shows the whole file to be unreadable as the job stands."""
        url = self.url if self._cells.files is None else self._cells.urls[self._cells.files[row]]
        return InputError(f"{url}, line {self.lines[row]}, column {self._header(column, row)!r}: {problem}.")

    def _header(self, column: str, row: int) -> str:
        return str(self._cells.headers[column][row].as_py()) if column in self._cells.headers else column

    @property
    def first(self) -> list[BadRow]:
        return sorted(self._found, key=lambda row: row.line)[:REPORTED]


def shown(column: pa.Array, row: int) -> str:
    """A cell as a message quotes it."""
    text = str(column[row].as_py()) if column[row].is_valid else ""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def mask(flags: pa.Array) -> Mask:
    """Arrow's booleans as NumPy's, with null as false."""
    result: Mask = (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)
    return result


def matching(texts: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(texts, pattern))


def without(column: pa.Array, rows: Mask) -> pa.Array:
    """The column with null in `rows`."""
    return pc.if_else(pa.array(rows), pa.scalar(None, column.type), column) if rows.any() else column


def try_cast(texts: pa.Array, kind: pa.DataType) -> Any:
    """The texts as `kind`, or None when one of them is not."""
    try:
        if len(texts) > 1000:  # a failing cast still visits every cell, and slowly
            texts[:100].cast(kind)
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
