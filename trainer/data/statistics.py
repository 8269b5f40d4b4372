"""One pass over the partitions counts the examples of each part, and measures the training part.

A partition's statistics are cached, so a moved split measures again only the partitions that it cuts differently.
Results are merged in partition order, whatever the number of workers.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import limits
from trainer.cluster.team import Team, threaded
from trainer.codec import Array
from trainer.config import Job
from trainer.data import examples, series_statistics
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.frame import Frame, Series
from trainer.data.moments import Moments
from trainer.data.partition.bounds import CLIPPED, numbers_in
from trainer.data.partition.build import Built
from trainer.data.partition.pieces import empty, missing
from trainer.data.split import OUTSIDE, Split
from trainer.data.static import StaticTables
from trainer.data.timeline import EARLIEST, Step
from trainer.data.window_counts import count_padded_windows, count_windows
from trainer.errors import InputError

_MERGE_ROWS = 100_000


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


@dataclass(frozen=True)
class Statistics:
    """Statistics holds the counts of examples, and what was measured of the columns and the series."""

    counts: Array  # [block, part] examples
    dropped: dict[str, int]
    lead_in_rows: int  # rows on which no window ends, as too few steps come before them
    future_windows: int  # the dropped windows whose horizon runs past the last target
    absent_ends: int  # windows, kept or dropped, that end on an absent step
    columns: dict[str, ColumnStatistics]
    moments: dict[tuple[str, str], Moments]
    categories: dict[str, pa.Table]  # value, and its rows in each part
    series: pa.RecordBatch  # by key: key, series, and the columns that `series_statistics.describe` gives
    series_moments: dict[tuple[str, str], Moments]
    entries: list[str]


@dataclass(frozen=True)
class Measurer:
    """A Measurer takes the statistics of partitions under one split."""

    job: Job
    split: Split
    static: StaticTables
    cache: Cache
    step: Step
    last_target: int

    def measure(self, built: Sequence[Built], team: Team) -> Statistics:
        """Measure the partitions that the cache lacks, sharing them among the team, and merge all the results."""
        job = self.job
        entries = [self._entry(meta) for meta in built]
        if team.is_chief:
            self.cache.mark_used([*entries, *self.static.entries])
        metas = team.map(lambda index: self._one(built[index], entries[index]), range(len(built)))
        series, categories = (
            _Merged(series_statistics.merge),
            {name: _Merged(_merge_counts) for name in self._categories},
        )
        loads = zip(entries, (meta["spans"] for meta in metas), strict=True)
        for tables in threaded(lambda load: self.cache.batches(*load), loads, min(self.cache.threads, 4)):
            for merged, table in zip([series, *categories.values()], tables, strict=True):
                merged.add(table)
            for name, merged in categories.items():
                _check_distinct(name, len(merged.tables[0]))
        table = series.result()
        for name, merged in categories.items():
            _check_distinct(name, len(merged.result()))
        rows, windows = table["rows"].to_numpy(), sum((Counter(meta["windows"]) for meta in metas), Counter[str]())
        lead_in = windows["lead_in"] if job.masks else int(np.minimum(rows, examples.window_of(job).span - 1).sum())
        beyond_rows = windows["all"] + lead_in - int(rows.sum())
        overall = Moments(np.stack([meta["moments"] for meta in metas])).pooled(np.zeros(1, int)).table[0]
        by_series = series_statistics.moments_of(table)
        return Statistics(
            counts=np.concatenate([meta["counts"] for meta in metas]),
            dropped={"missing": windows["missing"], "gap": 0 if job.masks else -beyond_rows, "split": windows["split"]},
            lead_in_rows=lead_in,
            future_windows=windows["future"],
            absent_ends=beyond_rows if job.masks else 0,
            columns=_merge_columns(meta["columns"] for meta in metas),
            moments={pair: Moments(overall[index]) for index, pair in enumerate(measured(job))},
            categories={name: pa.table(merged.result()) for name, merged in categories.items()},
            series=table.drop_columns("moments"),
            series_moments={pair: Moments(by_series[:, index]) for index, pair in enumerate(measured(job, True))},
            entries=entries,
        )

    @property
    def _categories(self) -> list[str]:
        columns = self.job.columns
        return [
            name
            for name in dict.fromkeys(columns.inputs + columns.target)
            if columns.type_of(name).startswith("category")
        ]

    def _entry(self, meta: Built) -> str:
        job = self.job
        settings = [
            job.columns.model_dump(),
            job.window and job.window.model_dump(),
            job.scaling.log,
            measured(job, per_series=True),
        ]
        split = self.split.identity(meta["overlap"], meta["last"])
        last = min(max(self.last_target, meta["overlap"] - 1), meta["last"])
        lately = min(max(self._lately, meta["overlap"] - 1), meta["last"])
        return entry_name("statistics", meta["entry"], settings, split, self.static.entries, last, lately)

    @property
    def _lately(self) -> int:
        """Return the time after which rows count as the newest, whose clipped values are counted apart."""
        job = self.job
        in_steps = job.columns.bounds and job.window and job.columns.time and self.last_target > EARLIEST
        return self.step.lately(self.last_target) if in_steps else EARLIEST

    def _one(self, built: Built, entry: str) -> _Measured:
        """Return one partition's statistics, from the cache if it has them."""
        if cached := self.cache.meta(entry, _Measured):
            return cached
        job = self.job
        listed, *blocks = self.cache.batches(built["entry"], [built["series"], *built["blocks"]])
        series = Series.of(job, listed["key"].to_numpy(), listed["series"], self.static)
        frame = Frame(pa.concat_batches(blocks), series)
        own, row_parts = frame["own"], self.split.parts(frame)
        if job.masks:
            windows = count_padded_windows(job, self.step, self.split, blocks, series, self.last_target)
            early = int((own & (frame["time"] < self.split.start)).sum())
            windows.left_out.update(all=early, split=early)
        else:
            windows = count_windows(
                job, frame, row_parts, np.cumsum([len(block) for block in blocks]), self.last_target
            )
        del blocks
        training = own & (row_parts == 0)
        readers = [partial(self._values, frame, *pair) for pair in measured(job, per_series=True)]
        with self.cache.writing(entry) as pack:
            meta: _Measured = {
                "counts": windows.counts,
                "windows": windows.left_out,
                "columns": self._columns(frame, own, windows.lost),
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
            pack.meta = meta
        return meta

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
            column = frame.target(name) if name in job.columns.target else frame.column(name)
            described[name] = {
                "missing": int((empty(column) & own).sum()),
                "lost": lost[name],
                "low": np.nan,
                "high": np.nan,
                "newest": 0,
                "newest_clipped": 0,
            }
            if name in job.columns.bounds and name not in self.static.columns:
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
        column = frame.target(name) if name in self.job.columns.target else frame.column(name)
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
