"""One pass over the partitions counts the examples of each part, and measures the training part.

A partition's statistics are cached, so a moved split measures again only the partitions that it cuts differently.
Those of the series are then merged for each shard, and stay with it. All else is merged in the partitions' order.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import limits
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team, threaded
from trainer.codec import Array
from trainer.config import Job
from trainer.data import examples, known, series_statistics
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.frame import Frame
from trainer.data.moments import Moments
from trainer.data.partition.bounds import CLIPPED, numbers_in
from trainer.data.partition.build import Built
from trainer.data.partition.pieces import empty, missing
from trainer.data.partitioned import Partitioned
from trainer.data.split import OUTSIDE, Split
from trainer.data.timeline import EARLIEST
from trainer.data.window_counts import count_windows
from trainer.errors import InputError

_MERGE_ROWS = 100_000
_FORMAT = 3  # of an entry
_ENDS = ("last", "last_seen", "last_target")


def measured(job: Job, per_series: bool = False) -> list[tuple[str, str]]:
    """Return the (group, column) pairs whose training values are measured. The group `raw` is a target before log."""
    over_time = job.scaling.per_series or (job.relative_loss and job.columns.series)
    groups: Sequence[examples.Group] = ("features", "known_future", "target") if over_time else ("target",)
    groups = groups if per_series else examples.GROUPS
    kinds = ("number",) if per_series else ("number", "number_list")
    pairs = [
        (str(group), name)
        for group in groups
        for name in examples.columns_of(job, group)
        if job.columns.type_of(name) in kinds
    ]
    pairs += [("weight", job.columns.weight)] if job.columns.weight else []
    return pairs + [("raw", name) for name in job.columns.target if name in job.scaling.log]


class ColumnStatistics(TypedDict):
    """ColumnStatistics describes one column over all rows, whatever their part."""

    missing: int
    lost: int  # examples that its missing values rule out
    low: float
    high: float
    newest: int  # of a column with bounds: how many recent values it has; without steps in time, all count
    newest_clipped: int  # how many of those were moved to a bound


class _Measured(TypedDict):
    """This holds one partition's statistics in the cache."""

    counts: Array
    windows: dict[str, int]  # as WindowCounts.left_out
    columns: dict[str, ColumnStatistics]
    moments: Array
    spans: list[Span]  # the series, and each category's counts


class _OfShard(TypedDict):
    """This describes one shard's statistics in the cache."""

    entry: str
    spans: list[Span]  # the series, and each category's counts
    rows: int
    longest: int
    lead_in: int  # the rows before the first whole window of each series
    ends: dict[str, int]


class _Inputs(NamedTuple):
    """_Inputs holds all that decides a partition's statistics, so its hash names the cache entry."""

    partition: str
    static_tables: list[str]
    settings: dict[str, object]
    per_series: list[tuple[str, str]]
    split: list[object]
    last_target: int  # This and the next are moved into the partition's range of time.
    lately: int


@dataclass(frozen=True)
class Statistics:
    """Statistics holds the counts of examples, and what was measured of the columns and the series.

    `counts` and the series are those of the shards in hand, and all else is of the whole data.
    """

    counts: Array  # [block, part] examples
    rows: int
    longest: int  # the rows of the longest series
    ends: dict[str, Array]  # the latest `last`, `last_seen` and `last_target` of any series, each as an array of one
    dropped: dict[str, int]
    lead_in_rows: int  # rows on which no window ends, as too few steps come before them
    future_windows: int  # the dropped windows whose horizon runs past the last target
    absent_ends: int  # windows, kept or dropped, that end on an absent step
    columns: dict[str, ColumnStatistics]
    moments: dict[tuple[str, str], Moments]
    categories: dict[str, pa.Table]  # value, and its rows in each part
    shards: list[_OfShard]
    _measured: list[tuple[str, str]]  # for each series
    _cache: Cache

    def of_shards(self, shards: Sequence[int], blocks: Array) -> "Statistics":
        """Return the statistics with only these shards in hand, which have these blocks."""
        return replace(self, counts=self.counts[blocks], shards=[self.shards[each] for each in shards])

    @cached_property
    def series(self) -> pa.RecordBatch:
        """The table of `series_statistics.describe`, with a row for each series in hand."""
        tables = [self._cache.table(each["entry"], each["spans"][0]) for each in self.shards]
        return tables[0] if len(tables) == 1 else pa.concat_batches(tables)

    @cached_property
    def series_moments(self) -> dict[tuple[str, str], Moments]:
        """The moments of each series in hand, in the training part."""
        table = series_statistics.moments_of(self.series)
        return {pair: Moments(table[:, index]) for index, pair in enumerate(self._measured)}


@dataclass(frozen=True)
class Measurer:
    """A Measurer takes the statistics of partitioned rows under one split."""

    job: Job
    split: Split
    data: Partitioned

    def measure(self, team: Team) -> Statistics:
        """Measure the partitions and the shards that the cache lacks, as tasks, and merge the results."""
        job, cache, built = self.job, self.data.cache, self.data.partitions
        entries = {self._entry(meta): meta for meta in built}
        tasks = [Task(partial(self._one, meta, entry), cache, entry) for entry, meta in entries.items()]
        merges = []
        for shard in self.data.shards:
            own = [task for task, meta in zip(tasks, built, strict=True) if meta["shard"] == shard["number"]]
            entry = entry_name("statistics", [task.name for task in own])
            merges.append(Task(partial(self._merged, own, entry), cache, entry))
        metas = list(team.run("Measuring the rows", tasks))
        shards = list(team.run("Measuring the series", merges))
        rows, windows = (
            sum(each["rows"] for each in shards),
            sum((Counter(each["windows"]) for each in metas), Counter()),
        )
        lead_in = windows["lead_in"] if job.masks else sum(each["lead_in"] for each in shards)
        beyond_rows = windows["all"] + lead_in - rows
        overall = Moments(np.stack([meta["moments"] for meta in metas])).pooled(np.zeros(1, int)).table[0]
        loads = [(each["entry"], each["spans"][1:]) for each in shards if self._categories]
        counts = self._merged_counts(threaded(lambda load: cache.batches(*load), loads, min(cache.threads, 4)))
        return Statistics(
            counts=np.concatenate([meta["counts"] for meta in metas]),
            rows=rows,
            longest=max(each["longest"] for each in shards),
            ends={name: np.array([max(each["ends"][name] for each in shards)]) for name in _ENDS},
            dropped={"missing": windows["missing"], "gap": 0 if job.masks else -beyond_rows, "split": windows["split"]},
            lead_in_rows=lead_in,
            future_windows=windows["future"],
            absent_ends=beyond_rows if job.masks else 0,
            columns=_merge_columns(meta["columns"] for meta in metas),
            moments={pair: Moments(overall[index]) for index, pair in enumerate(measured(job))},
            categories=dict(zip(self._categories, map(pa.table, counts), strict=True)),
            shards=shards,
            _measured=measured(job, per_series=True),
            _cache=cache,
        )

    def _merged(self, partitions: Sequence[Task[_Measured]], entry: str) -> _OfShard:
        """Merge the tables of one shard's partitions."""
        cache, series = self.data.cache, _Merged(series_statistics.merge)

        def counts() -> Iterable[list[pa.RecordBatch]]:
            for task in partitions:
                of_series, *of_categories = cache.batches(task.name, task.result()["spans"])
                series.add(of_series)
                yield of_categories

        categories = self._merged_counts(counts())
        table = series.result()
        with cache.packing(entry) as pack:
            spans = [pack.add(each) for each in (table, *categories)]
        rows = table["rows"].to_numpy()
        return _OfShard(
            entry=entry,
            spans=spans,
            rows=int(rows.sum()),
            longest=int(rows.max()),
            lead_in=int(np.minimum(rows, examples.window_of(self.job).span - 1).sum()),
            ends={name: int(table[name].to_numpy().max()) for name in _ENDS},
        )

    def _merged_counts(self, several: Iterable[Sequence[pa.RecordBatch]]) -> list[pa.RecordBatch]:
        """Return one table of counts for each category, from several such lists."""
        merged = {name: _Merged(_merge_counts) for name in self._categories}
        for tables in several:
            for (name, each), table in zip(merged.items(), tables, strict=True):
                each.add(table)
                _check_distinct(name, len(each.tables[0]))
        for name, each in merged.items():
            _check_distinct(name, len(each.result()))
        return [each.result() for each in merged.values()]

    @property
    def _categories(self) -> list[str]:
        columns = self.job.columns
        return [
            name
            for name in dict.fromkeys(columns.inputs + columns.target)
            if columns.type_of(name).startswith("category")
        ]

    def _entry(self, meta: Built) -> str:
        job, first, last = self.job, meta["overlap"], meta["last"]
        revised = known.revised_until(job, self.data.step, last) if self.data.joins.versioned else last
        inputs = _Inputs(
            partition=meta["entry"],
            static_tables=self.data.static.entries,
            settings=job.model_dump(include={"columns": True, "window": True, "scaling": {"log"}}),
            per_series=measured(job, per_series=True),
            split=self.split.identity(first, revised),
            last_target=min(max(self.data.last_time, first - 1), last),
            lately=min(max(self._lately, first - 1), last),
        )
        return entry_name("statistics", _FORMAT, inputs)

    @property
    def _lately(self) -> int:
        """Return the time after which rows count as the newest, whose clipped values are counted apart."""
        job = self.job
        in_steps = job.columns.bounds and job.window and job.columns.time and self.data.last_time > EARLIEST
        return self.data.step.lately(self.data.last_time) if in_steps else EARLIEST

    def _one(self, built: Built, entry: str) -> _Measured:
        """Return one partition's statistics."""
        job, series = self.job, self.data.series_in(self.data.place_of(built))
        blocks = self.data.cache.batches(built["entry"], built["blocks"])
        frame = Frame(pa.concat_batches(blocks), series)
        own, row_parts = frame["own"], self.split.parts(frame)
        windows = count_windows(job, self.data.step, self.split, blocks, series, self.data.last_time)
        del blocks
        training = own & (row_parts == 0)
        columns = self._columns(frame, own, windows.lost)
        frame = known.as_trained_on(job, self.data.step, self.split, frame)
        readers = [partial(self._values, frame, *pair) for pair in measured(job, per_series=True)]
        with self.data.cache.packing(entry) as pack, np.errstate(invalid="ignore", divide="ignore"):
            return {
                "counts": windows.counts,
                "windows": windows.left_out,
                "columns": columns,
                "moments": np.array(
                    [Moments.of(self._values(frame, *pair, training)).table for pair in measured(job)]
                ).reshape(-1, 5),
                "spans": [
                    pack.add(series_statistics.describe(job, frame, series, own, training, readers)),
                    *(
                        pack.add(self._counts(frame, name, np.where(own, row_parts, OUTSIDE)))
                        for name in self._categories
                    ),
                ],
            }

    def _values(self, frame: Frame, group: str, name: str, rows: Array) -> Array:
        """Return a column's numbers in these rows, after the log if `scaling.log` applies to the group."""
        column = frame.target(name) if group in ("target", "raw") else frame.column(name)
        values: Array = (
            column.filter(rows).flatten().to_numpy() if pa.types.is_list(column.type) else column.to_numpy()[rows]
        )
        return np.log1p(values) if name in self.job.scaling.log and group not in ("raw", "weight") else values

    def _columns(self, frame: Frame, own: Array, lost: Counter[str]) -> dict[str, ColumnStatistics]:
        job = self.job
        described: dict[str, ColumnStatistics] = {}
        for name in dict.fromkeys(job.columns.inputs + job.columns.target):
            column = frame.observed(name)
            described[name] = {
                "missing": int((empty(column) & own).sum()),
                "lost": lost[name],
                "low": np.nan,
                "high": np.nan,
                "newest": 0,
                "newest_clipped": 0,
            }
            if name in job.columns.bounds and name not in self.data.static.columns:
                newest = own & (frame["time"] > self._lately) & ~empty(column)
                described[name]["newest"] = int(newest.sum())
                described[name]["newest_clipped"] = int(np.count_nonzero(frame[CLIPPED + name][newest]))
            if job.columns.type_of(name).startswith("number"):
                values = numbers_in(column)[0]
                described[name]["low"] = float(np.fmin.reduce(values, initial=np.nan))
                described[name]["high"] = float(np.fmax.reduce(values, initial=np.nan))
        return described

    def _counts(self, frame: Frame, name: str, row_parts: Array) -> pa.RecordBatch:
        """Return each value of a category, with the number of times that it occurs in each part."""
        column = frame.observed(name)
        if pa.types.is_list(column.type):
            column, row_parts = (column.flatten(), np.repeat(row_parts, pc.list_value_length(column).to_numpy()))
        counted = (row_parts < OUTSIDE) & ~missing(column)
        coded = pc.dictionary_encode(column.filter(counted))
        places = coded.indices.to_numpy() * OUTSIDE + row_parts[counted]
        counts = np.bincount(places, minlength=len(coded.dictionary) * OUTSIDE).reshape(-1, OUTSIDE)
        return pa.record_batch(
            [coded.dictionary, *np.ascontiguousarray(counts.T)], ["value", "train", "validation", "test"]
        )


def _check_distinct(name: str, count: int) -> None:
    if count > limits.CATEGORIES:
        raise InputError(
            f"The category {name!r} has over {limits.CATEGORIES:,} distinct values, which is the limit. "
            "If it is an id, move it to columns.keep."
        )


class _Merged:
    """This merges tables a few at a time, so that memory grows with the result and not with the partitions."""

    def __init__(self, merge: Callable[[Sequence[pa.RecordBatch]], pa.RecordBatch]) -> None:
        self._merge = merge
        self.tables: list[pa.RecordBatch] = []

    def add(self, table: pa.RecordBatch) -> None:
        self.tables.append(table)
        if sum(map(len, self.tables[1:])) > max(_MERGE_ROWS, len(self.tables[0])):
            self.result()

    def result(self) -> pa.RecordBatch:
        if len(self.tables) > 1:
            self.tables = [self._merge(self.tables)]
        return self.tables[0]


def _merge_counts(tables: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    table = pa.concat_batches(tables)
    coded = pc.dictionary_encode(table["value"])
    indexes, size = coded.indices.to_numpy(), len(coded.dictionary)
    sums = [np.bincount(indexes, column.to_numpy(), size).astype(np.int64) for column in table.columns[1:]]
    return pa.record_batch([coded.dictionary, *sums], table.schema.names)


def _merge_columns(described: Iterable[dict[str, ColumnStatistics]]) -> dict[str, ColumnStatistics]:
    merged: dict[str, ColumnStatistics] = {}
    for columns in described:
        for name, column in columns.items():
            if not (before := merged.get(name)):
                merged[name] = column
                continue
            merged[name] = {
                "missing": before["missing"] + column["missing"],
                "lost": before["lost"] + column["lost"],
                "low": float(np.fmin(before["low"], column["low"])),
                "high": float(np.fmax(before["high"], column["high"])),
                "newest": before["newest"] + column["newest"],
                "newest_clipped": before["newest_clipped"] + column["newest_clipped"],
            }
    return merged
