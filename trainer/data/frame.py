"""A frame gives every column of some prepared rows by name, whether it is stored by row or by series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.data.partition.pieces import TARGET, VALUE
from trainer.data.partition.sketch import run_starts
from trainer.data.partition.versions import VERSIONS
from trainer.data.partition.wild import WILD
from trainer.formats import SEPARATOR

_LABEL = "label:"


@dataclass(frozen=True)
class Series:
    """Series holds some series, ordered by key, with the columns that are the same in all rows of each."""

    keys: Array
    ids: pa.Array
    attributes: dict[str, pa.Array]
    labels: dict[str, pa.Array] = field(default_factory=dict)  # their values of the columns of `forecast.totals`

    def to_batch(self) -> pa.RecordBatch:
        """Return the series as the cache stores them."""
        columns = {VALUE + name: column for name, column in self.attributes.items()}
        labels = {_LABEL + name: column for name, column in self.labels.items()}
        return pa.record_batch({"key": self.keys, "series": self.ids} | columns | labels)

    @classmethod
    def of(cls, batches: Sequence[pa.RecordBatch]) -> "Series":
        """Return the series that `to_batch` has made these batches of, in their order."""
        batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        attributes, labels = (
            {name.removeprefix(prefix): batch[name] for name in batch.schema.names if name.startswith(prefix)}
            for prefix in (VALUE, _LABEL)
        )
        return cls(batch["key"].to_numpy(), batch["series"], attributes, labels)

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

    def __init__(self, rows: pa.RecordBatch, series: Series, shard: int = 0, first: int = 0) -> None:
        """Hold rows of one shard, which has these `series`. They begin at the index `first` of all series."""
        self.shard, self._first = shard, first
        self._columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        self._columns.setdefault("ends", self._columns["own"])  # Only padding has windows that end on other rows.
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
        """Return the index of each row's series among those of the data."""
        return self.series_in_shard + np.int32(self._first) if self._first else self.series_in_shard

    @cached_property
    def series_in_shard(self) -> Array:
        """Return the index of each row's series among those of its shard."""
        keys = self["key"]
        heads = np.flatnonzero(run_starts(keys))
        indexes = np.searchsorted(self._series.keys, keys[heads]).astype(np.int32)
        return np.repeat(indexes, np.diff(heads, append=len(keys)))

    def column(self, name: str) -> pa.Array:
        """Return one of the user's columns as an input, with any values that were carried forward."""
        for prefix in (VALUE, TARGET):
            if prefix + name in self._columns:
                return self._columns[prefix + name]
        return self._series.attributes[name].take(self.series_in_shard)

    @property
    def versions(self) -> pa.ListArray | None:
        """Return each row's earlier versions, or None if no column has any. `column` gives the newest values."""
        return self._columns.get(VERSIONS)

    def with_values(self, values: Mapping[str, pa.Array], rows: Array | None = None) -> "Frame":
        """Return the frame, or these rows of it, with other values in some of the user's columns and no versions."""
        kept = {name: each for name, each in self._columns.items() if name != VERSIONS}
        kept = kept if rows is None else {name: each.take(rows) for name, each in kept.items()}
        changed = {VALUE + name: each for name, each in values.items()}
        return Frame(pa.record_batch(kept | changed), self._series, self.shard, self._first)

    def target(self, name: str) -> pa.Array:
        """Return a target as it was observed, with no value carried forward."""
        return self._columns[TARGET + name]

    def observed(self, name: str) -> pa.Array:
        """Return a target as `target` does, and any other column as `column` does."""
        return self.target(name) if TARGET + name in self._columns else self.column(name)

    def unmasked(self, name: str) -> pa.Array:
        """Return a target with its wild values, as they were delivered."""
        wild = self.wild(name)
        return pc.if_else(np.isnan(wild), self.target(name), wild)

    def wild(self, name: str) -> Array:
        """Return a column's wild values, with NaN in the other rows."""
        return self[WILD + name] if WILD + name in self._columns else np.full(len(self), np.nan, np.float32)
