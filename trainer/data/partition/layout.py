"""This module divides the rows into partitions, which are buckets of series over ranges of time.

No bucket is wider than a shard, so each partition belongs to one.
The layout follows from the rows alone, not from their filing or the workers. All its sizes are powers of two,
so that it stays as it is when a day is added, and only the newest range is made anew.
"""

import math
from dataclasses import dataclass

import numpy as np

from trainer.codec import Array
from trainer.data.partition import sketch
from trainer.data.timeline import EARLIEST, LATEST, Step

PARTITION_BYTES = 32 << 20
PARTITION_ROWS = 1 << 19
SHARD_SERIES = 1 << 14
BLOCK_BYTES = 1 << 20
BLOCK_ROWS = 8192
_RANGES = 16  # of time; with more, a new day is cheaper, but more rows are repeated as overlap


@dataclass(frozen=True)
class Partition:
    """A Partition is a bucket of series over a range of time."""

    start: int  # the first time that it owns
    stop: int  # the first time after those that it owns
    overlap: int  # the first time that it reads, since its first windows need earlier rows
    bits: int  # how many leading bits of a route pick the bucket
    bucket: int  # the value of those bits
    judged: int = EARLIEST  # Rows before this time are read only to find wild values, and are not stored.
    peek: int = 0  # So are the rows for this long after `stop`.

    @property
    def keys(self) -> tuple[int, int]:
        """Return the lowest and the highest route in the bucket."""
        return self.bucket << (64 - self.bits), ((self.bucket + 1) << (64 - self.bits)) - 1


def _log2(value: float) -> int:
    """Return the binary logarithm, rounded up, and 0 at the least."""
    return math.ceil(math.log2(max(value, 1)))


def shard_bits(series: float) -> int:
    """Return how many leading bits of a key pick the shard, for data with about this many series."""
    return _log2(series / SHARD_SERIES)


def shards_of(keys: Array, bits: int) -> Array:
    """Return the number of each key's shard."""
    return np.asarray(keys >> np.uint64(64 - bits) if bits else np.zeros_like(keys), np.int64)


def whole_shard(bits: int, number: int) -> Partition:
    """Return the partition that would hold all times of one shard."""
    return Partition(EARLIEST, LATEST, EARLIEST, bits, number)


def partition_rows(row_bytes: int) -> int:
    """Return how many rows of this size a partition should have."""
    return max(1, min(PARTITION_ROWS, PARTITION_BYTES // row_bytes))


def block_rows(row_bytes: int, span: int) -> int:
    """Return how many rows a block owns. It also repeats `span - 1` rows of the block before."""
    return max(min(BLOCK_ROWS, BLOCK_BYTES // row_bytes), 2 * span)


def by_value(rows: int, target: int) -> list[Partition]:
    """Return partitions of about `target` rows, divided by the hash of each row's values."""
    bits = _log2(rows / target)
    return [whole_shard(bits, bucket) for bucket in range(1 << bits)]


def by_time(
    times: sketch.Histogram,
    step: Step,
    lookback: int,
    target: int,
    padded: bool = False,
    judged: int = 0,
    fewest_bits: int = 0,
) -> list[Partition]:
    """Return partitions of about `target` rows, each of which also holds the `lookback` steps before its own.

    Each reads another `judged` steps before those, to find wild values. If `padded`, a window may end on an absent
    step, so a range without rows of its own may need a partition too.
    """
    bins, counts, fine = times["bins"], times["counts"], times["shift"]
    wanted = int(np.clip(4 * counts.sum() // target, 1, _RANGES))
    shift = min(fine + sketch.shift_for(bins, wanted), 62)
    # Buckets cannot cut one series, so ranges must.
    shift = min(shift, max(_log2(target * step.length) - 1, fine - _log2(counts.max() / target)))
    if counts.sum() <= target:
        shift = 62
    shift = min(max(shift, _log2(max(2 * lookback, min(judged, target // 64)) * step.length)), 62)
    if shift >= fine:
        ranges, rows = sketch.regroup(bins >> (shift - fine), counts)
    else:
        parts = 1 << (fine - shift)
        ranges, rows = (bins[:, None] * parts + np.arange(parts)).ravel(), np.repeat(counts / parts, parts)
    if padded:
        ranges, rows = sketch.regroup(np.append(ranges, ranges + 1), np.append(np.ceil(rows), np.zeros(len(rows))))
    starts = ranges << shift
    overlaps, reads = starts.copy(), starts.copy()
    inner = np.abs(starts) < 1 << 61  # no row precedes the outermost start, and stepping from it would overflow
    overlaps[inner] = step.reach_back(starts[inner], lookback)
    reads[inner] = step.reach_back(overlaps[inner], judged) if judged else overlaps[inner]
    if padded:
        before = np.append(0, np.cumsum(counts))
        held = (
            before[np.searchsorted(bins, (starts - 1) >> fine, "right")]
            - before[np.searchsorted(bins, overlaps >> fine)]
        )
        rows = rows + np.ceil(held * np.minimum((starts - overlaps) / 2.0**fine, 1))
    stops, peeks = starts + (1 << shift), np.zeros_like(starts)
    ends = (np.abs(stops) < 1 << 61) & bool(judged)
    peeks[ends] = step.shift(stops[ends], 1) + step.slack - stops[ends]
    partitions = []
    for start, read, overlap, peek, count in zip(
        *(each.tolist() for each in (starts, reads, overlaps, peeks, rows)), strict=True
    ):
        if count:
            bits, stop = max(_log2(count / target), fewest_bits), start + (1 << shift)
            partitions += [Partition(start, stop, read, bits, bucket, overlap, peek) for bucket in range(1 << bits)]
    return partitions


def with_rows(times: sketch.Histogram, more: Array, count: int) -> sketch.Histogram:
    """Return the histogram with `count` more rows at each of the times in `more`."""
    bins = np.append(times["bins"], more >> times["shift"])
    bins, counts = sketch.regroup(bins, np.append(times["counts"], np.full(len(more), count)))
    return {"shift": times["shift"], "bins": bins, "counts": counts}


def filled_times(firsts: Array, series: Array, last: int, step: Step) -> sketch.Histogram:
    """Return the histogram of times as it is once so many `series` run from each of the sorted `firsts` to `last`."""
    first = int(firsts[0])
    shift = _log2((last - first + 1) / 64)
    bins = np.arange(first >> shift, (last >> shift) + 1)
    edges = np.clip(np.append(bins, bins[-1] + 1) << shift, first, last + 1)
    started = np.append(0, np.cumsum(series))[np.searchsorted(firsts, edges[1:])]
    return {"shift": shift, "bins": bins, "counts": started * np.maximum(step.between(edges[:-1], edges[1:]), 1)}
