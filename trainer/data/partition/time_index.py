"""Some jobs need each series' first time, or all distinct times, before any partition can be made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer import limits
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.partition.parse import Parsed
from trainer.data.partition.pieces import with_columns
from trainer.data.partition.routing import Pieces
from trainer.errors import InputError

_FORMAT = 2  # of an entry
_STARTS = pa.schema({"key": pa.uint64(), "series": pa.string(), "time": pa.int64()})


@dataclass(frozen=True)
class TimeIndex:
    """A TimeIndex says when each series begins, and which times the data has. Each is None unless it is needed."""

    starts: pa.RecordBatch | None = None  # each series' first time, by key
    times: Array | None = None  # every time that any series has

    def within(self, first: int, last: int) -> "TimeIndex":
        """Return the index of the same data without its rows before `first` and after `last`."""
        starts, times = self.starts, self.times
        if starts is not None:
            starts = with_columns(starts, {"time": np.maximum(starts["time"].to_numpy(), first)})
        return TimeIndex(starts, None if times is None else times[(times >= first) & (times <= last)])

    def with_series(self, starts: pa.RecordBatch) -> "TimeIndex":
        """Return the index with more series, each of which begins at its earliest time in `starts`."""
        return self if self.starts is None else TimeIndex(_earliest([self.starts, starts]), self.times)


class _Counted(TypedDict):
    entry: str
    spans: list[Span]  # of the starts, and of the times


def _earliest(tables: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Return one row for each series in these tables, with its earliest time, sorted by key."""
    table = pa.concat_batches([pa.RecordBatch.from_pylist([], _STARTS), *tables])
    keys = table["key"].to_numpy()
    order = np.lexsort((table["time"].to_numpy(), keys))
    return table.take(order[np.unique(keys[order], return_index=True)[1]])


def _with_times(times: Array, more: Array) -> Array:
    times = np.union1d(times, more)
    if len(times) > limits.OBSERVED_TIMES:
        raise InputError(
            f"window.step: observed takes up to {limits.OBSERVED_TIMES:,} distinct times, and the data has more. "
            "Give a fixed step, or leave out columns.time to go by position."
        )
    return times


def index_times(
    parsed: Sequence[Parsed], cache: Cache, team: Team, wants_starts: bool, wants_times: bool
) -> tuple[TimeIndex, list[str]]:
    """Return the index, and the cache entries that hold it."""
    if not wants_starts and not wants_times:
        return TimeIndex(), []

    def count(metas: Sequence[Parsed]) -> _Counted:
        entry = entry_name("time_index", _FORMAT, wants_starts, wants_times, [meta["entry"] for meta in metas])
        if not (done := cache.meta(entry, _Counted)):
            starts, times = _earliest([]), np.zeros(0, np.int64)
            pieces = Pieces(metas, cache)
            for piece in pieces.loaded(np.arange(len(pieces.units))):
                starts = _earliest([starts, piece.select(_STARTS.names)]) if wants_starts else starts
                times = _with_times(times, piece["time"].to_numpy()) if wants_times else times
            with cache.writing(entry) as pack:
                spans = [pack.add(starts), pack.add(pa.record_batch({"time": times}))]
                pack.meta = done = _Counted(entry=entry, spans=spans)
        return done

    starts, times = _earliest([]), np.zeros(0, np.int64)
    counts = team.map(count, [parsed[first : first + 32] for first in range(0, len(parsed), 32)])
    for counted in counts:
        more_starts, more_times = cache.batches(counted["entry"], counted["spans"])
        starts, times = _earliest([starts, more_starts]), _with_times(times, more_times["time"].to_numpy())
    time_index = TimeIndex(starts if wants_starts else None, times if wants_times else None)
    return time_index, [counted["entry"] for counted in counts]
