"""A frame gives every column of some prepared rows by name, whether it is stored by row or by series."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.data.listing import kinds_of
from trainer.data.partition.bounds import clip
from trainer.data.partition.missing_values import with_default
from trainer.data.partition.pieces import TARGET, VALUE, without_nulls
from trainer.data.partition.sketch import run_starts
from trainer.data.partition.wild import WILD
from trainer.data.static import StaticTables
from trainer.formats import SEPARATOR


@dataclass(frozen=True)
class Series:
    """Series holds some series, ordered by key, with the columns that are the same in all rows of each."""

    keys: Array
    ids: pa.Array
    attributes: dict[str, pa.Array]

    @classmethod
    def of(cls, job: Job, keys: Array, ids: pa.Array, static: StaticTables) -> "Series":
        """Return these series with their static values and the parts of their ids."""
        attributes = {
            name: with_default(job, name, clip(job, name, without_nulls(column))[0])
            for name, column in static.rows_of(job, ids).items()
        }
        if set(job.columns.series) & set(kinds_of(job)):
            attributes |= {
                name: pc.if_else(pc.equal(part, ""), None, part) for name, part in id_parts(job, ids).items()
            }
        return cls(keys, ids, attributes)

    def __len__(self) -> int:
        return len(self.keys)


def id_parts(job: Job, ids: pa.Array) -> dict[str, pa.Array]:
    """Return the series' ids split into their values of each column of `columns.series`."""
    if len(job.columns.series) < 2:
        return dict.fromkeys(job.columns.series, ids)
    parts = pc.split_pattern(ids, SEPARATOR)
    return {name: pc.list_element(parts, index) for index, name in enumerate(job.columns.series)}


class Frame:
    """A Frame holds prepared rows, usually those of one block, and gives their columns by name."""

    def __init__(self, rows: pa.RecordBatch, series: Series) -> None:
        self._columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        self._series = series
        self._length = len(rows)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Array:
        """Return an internal column, such as key, time, own or file."""
        values: Array = self._columns[name].to_numpy(zero_copy_only=False)
        return values

    @cached_property
    def series(self) -> Array:
        """Return the index of each row's series."""
        keys = self["key"]
        heads = np.flatnonzero(run_starts(keys))
        indexes = np.searchsorted(self._series.keys, keys[heads]).astype(np.int32)
        return np.repeat(indexes, np.diff(heads, append=len(keys)))

    def column(self, name: str) -> pa.Array:
        """Return one of the user's columns as an input, with any values that were carried forward."""
        for prefix in (VALUE, TARGET):
            if prefix + name in self._columns:
                return self._columns[prefix + name]
        return self._series.attributes[name].take(self.series)

    def target(self, name: str) -> pa.Array:
        """Return a target as it was observed, with no value carried forward."""
        return self._columns[TARGET + name]

    def unmasked(self, name: str) -> pa.Array:
        """Return a target with its wild values, as they were delivered."""
        wild = self._columns.get(WILD + name)
        return self.target(name) if wild is None else pc.if_else(pc.is_nan(wild), self.target(name), wild)
