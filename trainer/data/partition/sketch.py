"""A sketch is a small digest of the rows' times, which is the same however the rows are cut into files."""

from collections import Counter
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from trainer.codec import Array
from trainer.formats.values.zones import Offsets, merged_offsets

_BINS = 64
_SERIES = 4
_TIMES = 64
_LATEST = 8192
LOWEST = 256


class Histogram(TypedDict):
    """A Histogram counts the rows by `time >> shift`, at the smallest shift that leaves few bins."""

    shift: int
    bins: Array
    counts: Array


class Sketch(Histogram):
    """A Sketch is a histogram with samples: the earliest times of a few series, and the latest times of all."""

    keys: Array
    times: Array
    latest: Array  # the last distinct times of all series, as [distance from the one before, repeats]
    offsets: Offsets | None
    lowest: Array  # the lowest distinct keys, which tell about how many series there are


def distinct_count(lowest: Array) -> float:
    """Estimate the number of distinct hashes, within a tenth, from the LOWEST of them. Fewer are counted exactly."""
    return len(lowest) if len(lowest) < LOWEST else (LOWEST - 1) * 2.0**64 / float(lowest[LOWEST - 1])


def shift_for(bins: Array, most: int) -> int:
    """Return the fewest low bits to drop from these sorted, distinct bins so that at most `most` are left."""
    if len(bins) <= most:
        return 0
    differing = (bins[1:] ^ bins[:-1]).view(np.uint64)
    return int(np.partition(differing, -most)[-most]).bit_length()


def regroup(bins: Array, counts: Array) -> tuple[Array, Array]:
    """Return the distinct bins, and the sum of the counts in each."""
    distinct, places = np.unique(bins, return_inverse=True)
    return distinct, np.bincount(places, counts, len(distinct)).astype(np.int64)


def run_starts(values: Array) -> Array:
    """Return whether each value differs from the one before."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def place_in_run(starts: Array) -> Array:
    """Return each row's index within its run, given a mask of the rows that start a run."""
    rows = np.arange(len(starts))
    return np.asarray(rows - np.maximum.accumulate(rows * starts))


def least(values: Array, count: int) -> Array:
    """Return the `count` lowest distinct values. Sorting is several times faster than the hashing of `np.unique`."""
    ordered = np.sort(values)
    return ordered[np.flatnonzero(run_starts(ordered))[:count]]


def latest(sketch: Sketch) -> Array:
    """Return the last distinct times of all series."""
    return np.cumsum(np.repeat(*sketch["latest"].T))


def _trimmed(
    times: Histogram, keys: Array, of_keys: Array, lowest: Array, distinct: Array, offsets: Offsets | None
) -> Sketch:
    more = shift_for(times["bins"], _BINS)
    bins, counts = regroup(times["bins"] >> more, times["counts"])
    earliest = [least(of_keys[keys == key], _TIMES) for key in lowest[:_SERIES]]
    apart = np.diff(distinct[-_LATEST:], prepend=0)
    starts = np.flatnonzero(run_starts(apart))
    return Sketch(
        shift=times["shift"] + more,
        bins=bins,
        counts=counts,
        keys=np.repeat(lowest[:_SERIES], [len(each) for each in earliest]),
        times=np.concatenate(earliest),
        latest=np.stack([apart[starts], np.diff(starts, append=len(apart))], 1),
        offsets=offsets,
        lowest=lowest,
    )


def of_rows(keys: Array, times: Array, offsets: Offsets | None = None) -> Sketch:
    """Return the sketch of some rows."""
    distinct, counts = np.unique(times, return_counts=True)
    return _trimmed(
        Histogram(shift=0, bins=distinct, counts=counts), keys, times, least(keys, LOWEST), distinct, offsets
    )


def merged(sketches: Iterable[Sketch | None]) -> Sketch | None:
    """Return one sketch of the rows of all these sketches, or None if there is none."""
    present = [sketch for sketch in sketches if sketch]
    if len(present) < 2:
        return present[0] if present else None
    shift = max(sketch["shift"] for sketch in present)
    bins = np.concatenate([sketch["bins"] >> (shift - sketch["shift"]) for sketch in present])
    columns = zip(*((each["counts"], each["keys"], each["times"]) for each in present), strict=True)
    counts, keys, times = map(np.concatenate, columns)
    recent = np.sort(np.concatenate([latest(sketch) for sketch in present]))
    offsets = merged_offsets(sketch["offsets"] for sketch in present)
    lowest = least(np.concatenate([sketch["lowest"] for sketch in present]), LOWEST)
    bins, counts = regroup(bins, counts)
    histogram = Histogram(shift=shift, bins=bins, counts=counts)
    return _trimmed(histogram, keys, times, lowest, recent[run_starts(recent)], offsets)


def distances(keys: Array, times: Array, counted: Array | None = None) -> Counter[int]:
    """Return the most common distances between a series' neighbouring times, in rows ordered by both."""
    same = keys[1:] == keys[:-1]
    values, counts = np.unique(np.diff(times)[same if counted is None else same & counted[1:]], return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_BINS]
    return Counter(dict(zip(values[common].tolist(), counts[common].tolist(), strict=True)))
