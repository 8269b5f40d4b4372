"""Some jobs need each series' first time, or all distinct times, before any partition can be made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer import codec, limits
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.partition import layout, sketch
from trainer.data.partition.parse import Parsed
from trainer.data.partition.pieces import counts_of, with_columns
from trainer.data.partition.routing import Pieces
from trainer.data.timeline import EARLIEST
from trainer.errors import InputError

_FORMAT = 4  # of an entry
_UNITS = 32  # are indexed together, so that a new file costs only its own group
_STARTS = pa.schema({"key": pa.uint64(), "series": pa.string(), "time": pa.int64()})
_NO_TIMES = pa.record_batch({"time": np.zeros(0, np.int64), "rows": np.zeros(0, np.int64)})


class _Indexed(TypedDict):
    """This describes the index of one shard in the cache, for some units or for all."""

    entry: str
    starts: Span  # of each series' first time, by key
    times: Span  # of every time that any series has, with its number of rows
    firsts: Span  # of the distinct first times, with the number of series that begin at each


@dataclass(frozen=True)
class TimeIndex:
    """A TimeIndex says when each series begins, and which times the data has. Each is absent unless it is needed."""

    cache: Cache
    bits: int  # how many leading bits of a key pick the shard
    shards: Sequence[_Indexed] = ()  # if the starts are needed
    times: Array | None = None
    rows: Array | None = None  # at each of those times
    first: int = EARLIEST  # no series begins earlier
    added: pa.RecordBatch | None = None  # the starts of series that the rows lack

    def within(self, first: int, last: int) -> "TimeIndex":
        """Return the index of the same data without its rows before `first` and after `last`."""
        if self.times is None or self.rows is None:
            return replace(self, first=first)
        kept = (self.times >= first) & (self.times <= last)
        return replace(self, first=first, times=self.times[kept], rows=self.rows[kept])

    def with_series(self, starts: pa.RecordBatch) -> "TimeIndex":
        """Return the index with more series, each of which begins at its earliest time in `starts`."""
        return replace(self, added=_earliest([starts])) if len(starts) else self

    def starts(self, shard: int) -> pa.RecordBatch:
        """Return the key, the id and the first time of each series of a shard, by key."""
        starts = self.cache.table(self.shards[shard]["entry"], self.shards[shard]["starts"])
        starts = with_columns(starts, {"time": np.maximum(starts["time"].to_numpy(), self.first)})
        if self.added is None:
            return starts
        return _earliest(
            [starts, self.added.filter(layout.shards_of(self.added["key"].to_numpy(), self.bits) == shard)]
        )

    def firsts(self) -> tuple[Array, Array]:
        """Return the distinct times at which series begin, and how many begin at each."""
        table = pa.concat_batches([self.cache.batch(each["entry"], each["firsts"]) for each in self.shards])
        added = np.zeros(0, np.int64) if self.added is None else self.added["time"].to_numpy()
        times = np.append(np.maximum(table["time"].to_numpy(), self.first), added)
        return sketch.regroup(times, np.append(table["series"].to_numpy(), np.ones(len(added))))


def _earliest(tables: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Return one row for each series in these tables, with its earliest time, sorted by key."""
    table = pa.concat_batches([pa.RecordBatch.from_pylist([], _STARTS), *tables])
    keys = table["key"].to_numpy()
    order = np.lexsort((table["time"].to_numpy(), keys))
    return table.take(order[np.unique(keys[order], return_index=True)[1]])


def _with_times(times: pa.RecordBatch, more: pa.RecordBatch) -> pa.RecordBatch:
    """Return the distinct times of two tables, each with the sum of its rows."""
    both = pa.concat_batches([times, more])
    times = pa.record_batch([*sketch.regroup(both["time"].to_numpy(), both["rows"].to_numpy())], _NO_TIMES.schema)
    if len(times) > limits.OBSERVED_TIMES:
        raise InputError(
            f"window.step: observed takes up to {limits.OBSERVED_TIMES:,} distinct times, and the data has more. "
            "Give a fixed step, or leave out columns.time to go by position."
        )
    return times


def index_times(
    parsed: Sequence[Parsed], bits: int, cache: Cache, team: Team, wants_starts: bool, wants_times: bool
) -> TimeIndex:
    """Return the index, which a task for each shard makes unless the cache has it."""
    if not wants_starts and not wants_times:
        return TimeIndex(cache, bits)
    indexer, tasks = _Indexer(cache, bits, wants_starts, wants_times), []
    groups = [parsed[first : first + _UNITS] for first in range(0, len(parsed), _UNITS)]
    names = [codec.digest([meta["entry"] for meta in group]) for group in groups]
    used = []
    for shard in range(1 << bits):
        entries = [entry_name("time_index", _FORMAT, wants_starts, wants_times, bits, shard, name) for name in names]
        entry = entry_name("time_index", entries)
        tasks.append(
            Task(partial(indexer.of_shard, shard, dict(zip(entries, groups, strict=True)), entry), cache, entry)
        )
        used += [*entries, entry]
    if team.is_chief:
        cache.mark_used(used)
    shards, times = list(team.run("Indexing the times", tasks)), _NO_TIMES
    if wants_times:
        for each in shards:
            times = _with_times(times, cache.batch(each["entry"], each["times"]))
    counted = [each.to_numpy() for each in times.columns] if wants_times else [None, None]
    return TimeIndex(cache, bits, shards if wants_starts else (), counted[0], counted[1])


@dataclass(frozen=True)
class _Indexer:
    cache: Cache
    bits: int
    wants_starts: bool
    wants_times: bool

    def of_shard(self, shard: int, groups: Mapping[str, Sequence[Parsed]], entry: str) -> _Indexed:
        """Index a shard in each group of units that the cache lacks, and merge the groups."""
        starts, times = _earliest([]), _NO_TIMES
        for name, units in groups.items():
            group = Task(partial(self._of_units, shard, units, name), self.cache, name)
            group.do()
            more_starts, more_times = self.cache.batches(name, [group.result()["starts"], group.result()["times"]])
            starts, times = _earliest([starts, more_starts]), _with_times(times, more_times)
        return self._stored(entry, starts, times)

    def _of_units(self, shard: int, units: Sequence[Parsed], entry: str) -> _Indexed:
        starts, times, pieces = _earliest([]), _NO_TIMES, Pieces(units, self.cache)
        for rows in pieces.loaded(np.flatnonzero(pieces.feeding(layout.whole_shard(self.bits, shard)))):
            own = rows.filter(layout.shards_of(rows["key"].to_numpy(), self.bits) == shard)
            starts = _earliest([starts, own.select(_STARTS.names)]) if self.wants_starts else starts
            if self.wants_times:
                times = _with_times(times, pa.record_batch({"time": own["time"], "rows": counts_of(own)}))
        return self._stored(entry, starts, times)

    def _stored(self, entry: str, starts: pa.RecordBatch, times: pa.RecordBatch) -> _Indexed:
        firsts, counts = np.unique(starts["time"].to_numpy(), return_counts=True)
        with self.cache.packing(entry) as pack:
            return _Indexed(
                entry=entry,
                starts=pack.add(starts),
                times=pack.add(times),
                firsts=pack.add(pa.record_batch({"time": firsts, "series": counts})),
            )
