"""A target, or a known-future input, is wild if it stands alone and out of all proportion to its series' recent values.

Each value is compared with a fixed number of steps before it, its *past*, and with the next, as the files give them. So
the result is the same in whichever partition the row lies, and whatever the job's window.
"""

from collections.abc import Iterable, Iterator
from typing import TypedDict

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import DAY
from trainer.data.timeline import Step

WILD = "wild:"  # prefix of a column's wild values, with NaN elsewhere; a partition without any lacks the column
LISTED = 5  # how many of the newest wild values a record lists

_STEPS, _DAYS, _MOST_STEPS = 128, 8, 2400  # the length of a past; short steps must reach over a weekend
_NEAR = 32  # A first, quick pass looks at only this many of the last values that are not 0.
_RANK = 3  # The peak is the third largest size, so spikes hide no others, and a new level counts from its fourth step.
_FACTOR, _INPUT_FACTOR = 100, 4  # In a steady series, a target or an input is wild beyond this many times the peak.
_FEWEST = 8  # It takes this many values other than 0 to show how steady a series is.
_MOST_FACTOR = 10_000  # the factor for a series that has fewer, or that varies most
_ABSURD = 999_999_999  # the limit after nothing but zeros, which have no scale
_LIKENED_STEPS, _LONGEST_SEASON = 16, 400  # the steps compared, and the longest lag tried, to find a stand-in
_CELLS = 1 << 20  # how many values are compared at once


class WildValue(TypedDict):
    """A WildValue is one value that was masked, with where it came from."""

    time: int
    series: str
    column: str
    value: float
    place: str  # its file and line


class Masked(TypedDict):
    """Masked counts the wild values among some rows, and lists the newest."""

    count: int
    newest: list[WildValue]  # a few, the newest first
    at_newest_time: int  # how many wild values have the time of the newest one


def merged(several: Iterable[Masked]) -> Masked:
    """Return one record of the wild values in all these records."""
    several = [each for each in several if each["count"]]
    listed = [value for each in several for value in each["newest"]]
    listed.sort(key=lambda value: (-value["time"], value["series"], value["column"]))
    return Masked(
        count=sum(each["count"] for each in several),
        newest=listed[:LISTED],
        at_newest_time=sum(
            each["at_newest_time"] for each in several if each["newest"][0]["time"] == listed[0]["time"]
        ),
    )


def judged_steps(job: Job, step: Step) -> int:
    """Return how many earlier steps a value is compared with, or 0 if the job masks no wild values."""
    if job.data.outliers == "keep" or not job.window or job.classifies:
        return 0
    return min(max(_STEPS, _DAYS * DAY // step.length if step.dated and job.columns.time else 0), _MOST_STEPS)


def firsts_of_pasts(starts: Array, times: Array, step: Step, steps: int) -> Array:
    """Return the first row of each row's past, given which rows begin a series. Rows are by series and time."""
    rows = np.arange(len(times))
    low = np.maximum(np.maximum.accumulate(rows * starts), rows - steps)
    # Where steps are absent, that row is too long ago: search for the first that is not.
    gapped = np.flatnonzero(step.between(times[low], times) > steps)
    high = gapped.copy()
    while (high - low[gapped] > 1).any():
        middle = (low[gapped] + high) // 2
        too_old = step.between(times[middle], times[gapped]) > steps
        low[gapped], high = np.where(too_old, middle, low[gapped]), np.where(too_old, high, middle)
    low[gapped] = high
    return low


def find(values: Array, firsts: Array, neighbours: Array, is_target: bool) -> tuple[Array, Array]:
    """Return the rows whose value is wild, and the limit that each exceeds in absolute value.

    `neighbours` has the values a step before and a step after, as [2, row]. A run of high targets is an event, such as
    a flood, unless it repeats one filler. An input is wild only if it towers over both.
    """
    if not is_target:
        is_lone = 3 * np.nan_to_num(np.abs(neighbours)).max(0) < np.abs(values)
        return _beyond_limits(values, firsts, is_lone, _INPUT_FACTOR)
    rows, limits = _beyond_limits(values, firsts, np.ones(len(values), bool), _FACTOR)
    ratios, is_high = neighbours[:, rows] / values[rows], np.abs(neighbours[:, rows]) > limits / 10
    is_event = (is_high & (ratios != 1) & (ratios > 1 / _FACTOR) & (ratios < _FACTOR)).any(0)
    return rows[~is_event], limits[~is_event]


def _beyond_limits(values: Array, firsts: Array, judged: Array, factor: float) -> tuple[Array, Array]:
    """Return the `judged` rows whose value is beyond `factor` times the peak of its past, and each one's limit."""
    has_size = np.abs(values) > 0  # zeros say nothing of a series' scale
    rows = np.flatnonzero(has_size)
    sizes = np.abs(values[rows]).astype(np.float64)
    counts = np.arange(len(rows)) - (np.cumsum(has_size) - has_size)[firsts[rows]]  # of the sizes in each one's past
    level = np.full(len(rows), np.nan)
    for back in range(1, _RANK + 1):
        level[back:] = np.fmin(level[back:], np.where(counts[back:] >= back, sizes[:-back], np.nan))
    suspects = np.flatnonzero(~(sizes <= factor * level) & judged[rows])
    before = np.append(0, np.cumsum(values == 0))
    for most in (_NEAR, _MOST_STEPS):  # the short past clears nearly all that are left, and is quick
        zeros, sized = before[rows[suspects]] - before[firsts[rows[suspects]]], counts[suspects]
        pasts = _pasts(sizes, suspects, sized, int(np.clip(sized.max(initial=0), 1, most)))
        peaks, medians = np.concatenate([np.zeros((2, 0)), *map(_peaks_and_medians, pasts)], 1)
        # A series gets more room if its peaks tower over its median, or if it is mostly 0.
        room = np.maximum(peaks / (2 * medians), 1) * np.maximum(0.4 * (1 + zeros / np.maximum(sized, 1)), 1) ** 2
        limits = peaks * np.where(sized < _FEWEST, _MOST_FACTOR, np.minimum(factor * room, _MOST_FACTOR))
        limits = np.where(sized > 0, limits, np.where(zeros >= _FEWEST, _ABSURD, np.inf))
        is_wild = sizes[suspects] > limits
        suspects, limits = suspects[is_wild], limits[is_wild]
    return rows[suspects], limits


def _pasts(values: Array, rows: Array, counts: Array, width: int, cells: int = _CELLS) -> Iterator[Array]:
    """Yield, in batches of rows, the `width` values before each row: the nearest first, and NaN beyond `counts`."""
    back, size = np.arange(1, width + 1), max(cells // width, 1)
    for first in range(0, len(rows), size):
        places = np.maximum(rows[first : first + size, None] - back, 0)
        yield np.where(back <= counts[first : first + size, None], values[places], np.nan)


def _peaks_and_medians(pasts: Array) -> Array:
    """Return the peak and the median of each past. A marker such as 999999999 is no peak, however often it comes."""
    ordered, rows = np.sort(pasts, 1), np.arange(len(pasts))
    medians = ordered[rows, (np.count_nonzero(~np.isnan(pasts), 1) - 1) // 2]
    likely = np.count_nonzero(ordered <= _MOST_FACTOR * medians[:, None], 1)
    return np.stack([ordered[rows, np.maximum(likely - _RANK, 0)], medians])


def stand_ins(values: Array, firsts: Array, rows: Array, limits: Array) -> Array:
    """Return a value for each wild row, for a model that takes no holes.

    It is the earlier value whose own last steps were most like this row's, and so usually that of a season ago.
    """
    counts = rows - firsts[rows]
    lags = min(int(counts.max()), _LONGEST_SEASON)
    found, done = [], 0
    for past in _pasts(values, rows, counts, lags + _LIKENED_STEPS, _CELLS // _LIKENED_STEPS):
        past[np.abs(past) > limits[done : done + len(past), None]] = np.nan
        done += len(past)
        windows = np.lib.stride_tricks.sliding_window_view(past, _LIKENED_STEPS, 1)
        errors = np.abs(windows[:, 1:] - windows[:, :1])  # [row, lag, step]
        compared = np.count_nonzero(~np.isnan(errors), 2)
        enough = (compared > 0) & (2 * compared >= compared.max(1, keepdims=True))
        scores = np.where(enough, np.nansum(errors, 2, np.float64) / np.maximum(compared, 1), np.finfo(np.float32).max)
        best = np.argmin(np.where(np.isnan(past[:, :lags]), np.inf, scores), 1)
        found.append(past[np.arange(len(past)), best])
    return np.concatenate(found)


def needs_stand_in(job: Job, name: str) -> bool:
    """Return whether a hole in this input would cost the forecast, or would be filled with a default."""
    window = job.window
    assert window
    has_room = job.takes_holes and (window.min_length or 0) <= max(window.length - _RANK, 1) and window.length > _RANK
    return name in job.columns.inputs and (not has_room or name in job.columns.defaults)
