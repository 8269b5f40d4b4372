"""A table with one row for each series is made for each partition, and those tables are merged into one."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data import examples, hashing
from trainer.data.frame import Frame, Series
from trainer.data.moments import Moments
from trainer.data.partition.missing_values import takes_future_rows
from trainer.data.partition.sketch import run_starts
from trainer.data.timeline import EARLIEST, LATEST

_MERGED_BY: dict[str, np.ufunc] = {
    "rows": np.add,
    "last": np.maximum,
    "last_seen": np.maximum,
    "last_target": np.maximum,
    "last_given": np.maximum,
    "last_available": np.maximum,
    "first_seen": np.minimum,
    "seen": np.add,
    "pause": np.maximum,
}


def describe(
    job: Job, frame: Frame, series: Series, own: Array, training: Array, readers: Sequence[Callable[[Array], Array]]
) -> pa.RecordBatch:
    """Return a row for each series that has `own` rows in the frame, with the moments of its `training` rows.

    Each of the `readers` returns one measured column's values at given rows.

    `last` is the time of a series' last row, and `last_given` that of its last row from a file. `seen` counts the steps
    of its past, and `pause` is the longest time from one of them to the next.
    """
    rows = np.flatnonzero(own)
    rows = rows[np.argsort(frame.series[rows], kind="stable")]
    starts = np.flatnonzero(run_starts(frame.series[rows]))
    present, times = frame.series[rows[starts]], frame["time"][rows]
    seen = frame["seen"][rows] if takes_future_rows(job) else np.ones(len(rows), bool)
    in_file = frame["file"][rows] != hashing.of_texts([""])
    unavailable = examples.unavailable(job, frame)[rows]
    available = in_file & ~unavailable
    if job.columns.available:  # A joined table may say that it is back.
        available |= frame.column(job.columns.available).to_numpy()[rows] > 0
    has_target = examples.has_target(job, frame)[rows] | (unavailable & seen)  # so that no value is awaited there
    pauses = _pauses(frame.series[rows], times, times, seen)
    moments = [Moments.of(np.where(training[rows], read(rows), np.nan), starts).table for read in readers]
    return pa.record_batch(
        {
            "key": series.keys[present],
            "rows": np.diff(starts, append=len(rows)),
            "last": np.maximum.reduceat(times, starts),
            "last_seen": np.maximum.reduceat(np.where(seen, times, EARLIEST), starts),
            "last_target": np.maximum.reduceat(np.where(has_target, times, EARLIEST), starts),
            "last_given": np.maximum.reduceat(np.where(in_file, times, EARLIEST), starts),
            "last_available": np.maximum.reduceat(np.where(available, times, EARLIEST), starts),
            "first_seen": np.minimum.reduceat(np.where(seen, times, LATEST), starts),
            "seen": np.add.reduceat(seen.astype(np.int64), starts),
            "pause": np.maximum.reduceat(pauses, starts),
            "moments": _as_lists(np.stack(moments, 1) if moments else np.zeros((len(starts), 1, 5))),
        }
    )


def _as_lists(table: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(table.ravel(), table.shape[1] * 5)


def moments_of(table: pa.RecordBatch) -> Array:
    """Return the table's moments as [series, measured column, 5]."""
    return np.asarray(
        table["moments"].flatten().to_numpy().reshape(len(table), table["moments"].type.list_size // 5, 5)
    )


def _pauses(series: Array, firsts: Array, lasts: Array, seen: Array) -> Array:
    """Return the time from the end of the previous `seen` period of its series to the start of each, or 0."""
    pauses, rows = np.zeros(len(series), np.int64), np.flatnonzero(seen)
    pauses[rows[1:]] = (firsts[rows[1:]] - lasts[rows[:-1]]) * (series[rows[1:]] == series[rows[:-1]])
    return pauses


def merge(tables: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Return one row for each series, sorted by key, from the tables of several partitions in order.

    It goes a column at a time, since with millions of series each whole copy takes hundreds of megabytes.
    """
    table = pa.Table.from_batches(tables)
    order = np.argsort(table["key"].to_numpy(), kind="stable")

    def ordered(name: str) -> Array:
        return np.asarray(table[name].to_numpy()[order])

    starts = np.flatnonzero(run_starts(ordered("key")))
    moments = np.empty((len(starts), *moments_of(tables[0]).shape[1:]))
    for index in range(moments.shape[1]):
        column = np.concatenate([moments_of(each)[:, index] for each in tables])[order]
        moments[:, index] = Moments(column).pooled(starts).table
    merged = {"key": ordered("key")[starts]}
    merged |= {name: how.reduceat(ordered(name), starts) for name, how in _MERGED_BY.items()}
    between = _pauses(ordered("key"), ordered("first_seen"), ordered("last_seen"), ordered("seen") > 0)
    merged["pause"] = np.maximum(merged["pause"], np.maximum.reduceat(between, starts))
    return pa.record_batch(merged | {"moments": _as_lists(moments)})
