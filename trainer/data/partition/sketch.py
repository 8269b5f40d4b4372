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
    shift: int, bins: Array, counts: Array, keys: Array, times: Array, distinct: Array, offsets: Offsets | None
) -> Sketch:
    more = shift_for(bins, _BINS)
    bins, counts = regroup(bins >> more, counts)
    lowest = least(keys, _SERIES)
    earliest = [least(times[keys == key], _TIMES) for key in lowest]
    keys, times = np.repeat(lowest, [len(each) for each in earliest]), np.concatenate(earliest)
    apart = np.diff(distinct[-_LATEST:], prepend=0)
    starts = np.flatnonzero(run_starts(apart))
    runs = np.stack([apart[starts], np.diff(starts, append=len(apart))], 1)
    return Sketch(shift=shift + more, bins=bins, counts=counts, keys=keys, times=times, latest=runs, offsets=offsets)


def of_rows(keys: Array, times: Array, offsets: Offsets | None = None) -> Sketch:
    """Return the sketch of some rows."""
    distinct, counts = np.unique(times, return_counts=True)
    return _trimmed(0, distinct, counts, keys, times, distinct, offsets)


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
    return _trimmed(shift, *regroup(bins, counts), keys, times, recent[run_starts(recent)], offsets)


def distances(keys: Array, times: Array, counted: Array | None = None) -> Counter[int]:
    """Return the most common distances between a series' neighbouring times, in rows ordered by both."""
    same = keys[1:] == keys[:-1]
    values, counts = np.unique(np.diff(times)[same if counted is None else same & counted[1:]], return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_BINS]
    return Counter(dict(zip(values[common].tolist(), counts[common].tolist(), strict=True)))
