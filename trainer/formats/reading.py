"""A reader is given a `Reading`, and returns `Chunk`s."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainer.config import ColumnType, Data
from trainer.formats.names import candidates
from trainer.formats.values.zones import Offsets

SEPARATOR = "\x1f"  # between the parts of a series id of several columns

# `text` is a column that is only copied or hashed: trimmed and recoded, with no missing markers.
# `issued` is the column of `columns.issued`.
ColumnKind = ColumnType | Literal["text", "issued"]
ARROW_TYPES: dict[ColumnKind, pa.DataType] = {
    "number": pa.float32(),  # missing is NaN, never null
    "category": pa.string(),  # missing is null
    "text": pa.string(),  # empty is null
    "number_list": pa.list_(pa.float32()),  # never null, and no item is missing
    "category_list": pa.list_(pa.string()),
    "issued": pa.int64(),  # as Chunk.time
}


@dataclass(frozen=True)
class Reading:
    """A Reading holds every setting that decides what a file's cells become."""

    data: Data
    values: Mapping[str, ColumnKind]  # by the job's spelling; a series or time column may be among them too
    series: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    recode: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()  # columns that a file may lack, which are then all missing
    target: str = ""  # the column that the cells of a wide table become
    instants: Mapping[str, bool] = field(default_factory=dict)  # by column: whether a schema says its times are UTC
    rules: int = 3  # raise it when a cell's meaning changes, so that no rows are taken from an older cache
    defaulted: frozenset[str] = frozenset()  # columns that older files may lack, since the job has a default for them

    @property
    def may_lack(self) -> frozenset[str]:
        """The columns that a file need not hold."""
        return self.optional | self.defaulted

    @property
    def numbers(self) -> set[str]:
        """The columns that hold one number in each row."""
        return {name for name, kind in self.values.items() if kind == "number"}

    @property
    def issued(self) -> str | None:
        """The column that says when each row became known, if one is read."""
        return next((name for name, kind in self.values.items() if kind == "issued"), None)

    @property
    def meters(self) -> set[str]:
        """The columns that are aggregated by `rise`. They are read as float64, since only their small changes count."""
        return {name for name, way in self.data.aggregate.items() if way == "rise"}

    @property
    def remedies(self) -> dict[str, str]:
        """The advice for a file that lacks a column, for each column that can have a default."""
        examples = {"number": "0", "category": "VALUE"}
        return {
            name: f" If it was added later, give older files a value: columns.defaults: {{{name}: {examples[kind]}}}."
            for name, kind in self.values.items()
            if kind in examples and name not in (*self.series, *self.time, self.target)
        }

    def columns(self, constants: Collection[str] = ()) -> tuple[list[str], list[str]]:
        """Return the columns that are wanted, and those of them that a file must hold itself."""
        keys = (*self.series, *self.time)
        wanted = list(dict.fromkeys([*keys, *self.values]))
        given = candidates(list(constants), wanted)
        return wanted, [name for name in wanted if name not in given and (name in keys or name not in self.may_lack)]


@dataclass(frozen=True)
class BadRow:
    """A BadRow is a row that cannot be read. Its `problem` quotes the cell and gives the way out."""

    line: int
    column: str | None
    problem: str


@dataclass(frozen=True)
class Chunk:
    """A Chunk is a run of typed, readable rows in file order, of a few megabytes at most."""

    lines: pa.Array  # int64: the line on which each row starts; outside CSV, its number from 1
    values: dict[str, pa.Array]  # every name in Reading.values, as ARROW_TYPES has it
    series: pa.Array | None  # string, never null
    time: pa.Array | None  # int64, never null: microseconds since 1970 in UTC, or millionths of a number
    dated: bool  # whether `time` holds dates rather than numbers
    bad: list[BadRow]  # the first 100 of the rows left out
    bad_count: int
    left_out: NDArray[np.bool_]  # a mask over the rows of the cells that it was made from
    absent: frozenset[str] = frozenset()  # the optional values that the file lacks
    offsets: Offsets | None = None  # the UTC offsets of the times that have one
    issued_has_offsets: bool | None = None  # None without such a column
