"""This module asks whether all rows have arrived, by setting each step beside the earlier ones that are like it.

A step that is absent or unfinished is unknown, and is never taken for one in which little was sold.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import WEEK
from trainer.data import hashing
from trainer.data.findings import Finding
from trainer.data.like_times import like_times, on_holiday, other_years
from trainer.data.partition.sketch import run_starts
from trainer.data.timeline import Step
from trainer.words import first_few

ROWS = "rows"  # under data.aggregate, the column of how many rows of the files a row stands for
DIGEST = "digest"  # and that of the sum of their hashes
ABSENT = "absent:"  # prefix of the column that marks the steps at which a log's rows have not arrived
_KEPT = 128  # how many of the last times RowsByTime holds
_FEWEST_STEPS = 8  # It takes this many steps to show what is usual.
_SHORT = 0.7  # An unfinished step has less than this share of the usual.
_MANY_SERIES = 5
_FEW_SERIES = 100  # Among fewer, a single one may make up much of the total.
_MANY_ROWS = 12  # Where this many are usual, a step is not empty by chance.
_LIKE_STEPS, _MOST_STEPS = 4, 3000  # A series' step is set beside so many like ones, if they are within so many steps.
_FLAG_VALUES = 8  # A column with more values than this tells of no closure.
_FEWEST_BEFORE = 8  # It takes this many earlier times to show what is usual.
_MOST_TIMES = 32  # At most this many times can be stray.
_SEVERAL, _MANY = 3, 5  # rows at a usual time
_GAP, _GAP_AFTER_MANY = 4.5, 1.5  # times the longest earlier gap: in general, and where many series end together


class RowsByTime(TypedDict):
    """RowsByTime holds the last distinct times, each with its count of rows and the sum of its first target's sizes."""

    times: Array
    rows: Array
    totals: Array


def tally(times: Array, rows: Array, totals: Array) -> RowsByTime:
    """Return the tally of some rows."""
    distinct, places = np.unique(times, return_inverse=True)
    counts, sums = (np.bincount(places, each, len(distinct))[-_KEPT:] for each in (rows, totals))
    return RowsByTime(times=distinct[-_KEPT:], rows=counts.astype(np.int64), totals=sums)


def merged(several: Iterable[RowsByTime | None]) -> RowsByTime | None:
    """Return one tally for the rows of several, or None if there is none."""
    present = [(each["times"], each["rows"], each["totals"]) for each in several if each]
    return tally(*map(np.concatenate, zip(*present, strict=True))) if present else None


def why_unfinished(job: Job, step: Step, last: RowsByTime) -> str:
    """Return why the last of these steps seems not to be over, or an empty text if it is like the others."""
    times, rows, totals = last["times"], last["rows"], last["totals"]
    if len(times) < _FEWEST_STEPS:
        return ""
    usual = _usual(rows, like_times(step, times, times, _LIKE_STEPS, by_day=True))
    usual = np.where(np.isnan(usual), np.median(rows), usual)
    is_lone = usual[-1] >= _MANY_SERIES and rows[-1] <= max(0.02 * usual[-1], 1)
    is_beyond_chance = usual[-1] - rows[-1] > 4 * np.sqrt(usual[-1]) and not on_holiday(job, step, times[-1:])[0]
    if is_lone or (job.data.aggregate and is_beyond_chance and _falls_short(rows / usual)):
        return f"{usual[-1]:,.0f} are usual"
    may_lack_a_series = rows[-1] < min(rows[-2], _FEW_SERIES)
    if step.dated and step.length >= WEEK and not job.data.aggregate and totals.all() and not may_lack_a_series:
        changes, year_ago = totals[1:] / totals[:-1], other_years(step, times[1:], times[1:])[:, 1]
        shares = changes / np.where(year_ago < 0, 1, np.minimum(changes[year_ago], 1))
        is_low = totals[-1] < _SHORT * totals[-4:-1].min()  # and not merely back from a peak
        if is_low and shares[-1] > 0.015 and _falls_short(shares):  # Less than that is another unit.
            return f"they add up to only {shares[-1]:.0%} of the usual"
    return ""


def _falls_short(shares: Array) -> bool:
    """Return whether the last of these shares of the usual amount is far below nearly all the others."""
    return bool(shares[-1] < min(_SHORT, np.quantile(shares[:-1], 0.05, method="lower") / 1.4))


def _usual(values: Array, like: Array) -> Array:
    """Return the lower median of the values at each row of places, or NaN where all places are -1."""
    ordered = np.sort(np.where(like < 0, np.nan, values[like]), 1)
    return np.asarray(ordered[np.arange(len(like)), np.maximum((like >= 0).sum(1) - 1, 0) // 2])


def past_steps(step: Step) -> int:
    """Return how many earlier steps it takes to tell whether a series' step is absent."""
    return min(_LIKE_STEPS * max(WEEK // step.length if step.dated else 1, 1) + 1, _MOST_STEPS)


@dataclass(frozen=True)
class Gaps:
    """Gaps are the steps at which a log has almost no rows, although it usually has many."""

    absent: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    closed: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # on a holiday, or in another year too

    @classmethod
    def of(cls, job: Job, step: Step, times: Array, rows: Array) -> "Gaps":
        """Find the gaps, given the number of rows at each time that has any."""
        if not len(times) or rows.max() < _MANY_ROWS:
            return cls()
        places = step.between(np.full_like(times, times[0]), times)
        steps, counts = step.shift(times[:1], np.arange(places[-1] + 1)), np.bincount(places, rows)
        like = like_times(step, steps, steps, 2 * _LIKE_STEPS)
        usual = _usual(counts, like)
        is_gap = (usual >= _MANY_ROWS) & (counts <= 0.1 * usual) & ((like >= 0).sum(1) > 1)
        # In a long gap, the like steps are soon empty too.
        runs = np.cumsum(run_starts(counts == 0))
        is_long = np.bincount(runs)[runs] * step.length > (WEEK if step.dated else 0)
        is_gap |= (counts == 0) & is_long & (np.bincount(runs, is_gap)[runs] > 0)
        gaps = steps[is_gap]
        if not len(gaps):
            return cls()
        yearly = np.hstack([other_years(step, gaps, gaps, years) for years in (-1, 1)])
        is_closed = on_holiday(job, step, gaps) | (yearly >= 0).any(1)
        return cls(gaps[~is_closed], gaps[is_closed])

    def findings(
        self, step: Step, empty_files: Collection[str], files_after: Callable[[int], list[str]]
    ) -> list[Finding]:
        """Return a finding that names the absent steps, the newest first, if there are any."""
        if not len(self.absent):
            return []
        runs = np.split(self.absent, np.flatnonzero(~step.follows(self.absent)) + 1)
        spans = first_few([step.show_span(int(each[0]), int(each[-1])) for each in runs[::-1]])
        empty = f" There are no rows in {first_few(sorted(empty_files, reverse=True))}." if empty_files else ""
        files = files_after(int(self.absent[-1]))
        later = f" It goes on in {first_few(files)}." if files else ""
        text = (
            f"The log has next to no rows {spans}, where many are usual, so these steps count as unknown.{empty}"
            f"{later} Deliver the rest. If nothing happened then, set columns.holidays, or give the sums 0 in "
            "columns.defaults."
        )
        return [Finding(text, int(self.absent[-1]))]

    def within(self, start: int, stop: int) -> list[Array]:
        """Return the gaps in a range of time, for the name of a cache entry."""
        return [each[(each >= start) & (each < stop)] for each in (self.absent, self.closed)]

    def absent_rows(self, step: Step, rows: pa.RecordBatch, plans: Iterable[pa.Array]) -> tuple[Array, Array]:
        """Return the indexes of the rows that have not arrived, and of the like rows before each, with -1 for none.

        `rows` has every step of each series. Beside those in a gap of the whole log, a row is absent if it is empty
        in a series that nearly always has many. A closure that one of the `plans` has foretold is not.
        """
        keys, times, counts = (rows[name].to_numpy() for name in ("key", "time", ROWS))
        in_gap = np.isin(times, self.absent)
        may_lack = (counts == 0) & ~np.isin(times, self.closed) & (counts.max(initial=0) >= _MANY_ROWS)
        if not len(at := np.flatnonzero(in_gap | may_lack)):
            return at, np.zeros((0, _LIKE_STEPS), np.int64)
        distinct, places = np.unique(times, return_inverse=True)
        earlier = like_times(step, distinct, distinct, _LIKE_STEPS)[places[at]]
        like = np.maximum(at[:, None] - (places[at, None] - earlier), -1)
        like[(earlier < 0) | (keys[like] != keys[at, None])] = -1
        is_absent = in_gap[at] | (((like >= 0) & (counts[like] >= _MANY_ROWS)).sum(1) >= _LIKE_STEPS - 1)
        for plan in plans:
            if len(plan.unique()) <= _FLAG_VALUES:  # A value under which the series has never sold is a closure.
                states = hashing.of_places(keys, hashing.of_column(plan))
                is_unknown = plan.take(at).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
                is_absent &= is_unknown | np.isin(states[at], states[counts > 0])
        return at[is_absent], like[is_absent]


def stand_ins(values: Array, like: Array) -> Array:
    """Return the value at each absent row's last like row that has a sale, for a model that takes no holes."""
    earlier = np.where(like < 0, 0, np.nan_to_num(values[like]))
    return np.asarray(earlier[np.arange(len(like)), (earlier != 0).argmax(1)])


def find(last: RowsByTime, earlier: Array) -> tuple[int, int] | None:
    """Return the time at which the other rows end and the first stray time, or None if no row is stray.

    Stray times have far fewer rows than is usual, and follow a gap unlike any among the `last` or the `earlier` times.
    """
    times, counts = last["times"], last["rows"]
    for first in range(max(len(times) - _MOST_TIMES, _FEWEST_BEFORE), len(times)):
        usual, end = np.median(counts[:first][-_MOST_TIMES:]), times[first - 1]
        longest = float(max(np.diff(each).max(initial=0) for each in (times[:first], earlier[earlier < times[first]])))
        # A whole delivery may follow a closure, but not one that is longer than all that came before.
        widest = max(100 * longest, end - min(times[0], earlier[0]))
        if counts[first:].max() <= max(usual / 4, 1):
            if usual >= _MANY and counts[first - 1] > usual / 2:
                widest = _GAP_AFTER_MANY * longest
            else:  # A lone series may come back after a pause, and each row makes that likelier.
                widest = min(widest, _GAP * longest * (1 if usual >= _SEVERAL else len(times) - first) ** 2)
        if times[first] - end > widest:
            return int(end), int(times[first])
    return None
