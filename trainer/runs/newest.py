"""Before a forecast is issued, this module checks that the newest rows are like the usual ones.

A single wild value has been masked by now, and is only passed on. The check looks for what goes wrong with a
delivery: another unit, absent series, zeros in place of values, or old values under a new date.
"""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.tasks import Task
from trainer.codec import Array
from trainer.data import hashing
from trainer.data.cache import entry_name
from trainer.data.frame import Frame
from trainer.data.partition.sketch import place_in_run, regroup, run_starts
from trainer.data.prepare import Prepared
from trainer.data.tables import show_id
from trainer.forecasts.origins import FileNames

_USUAL_STEPS = 400  # This many steps show what is usual: for days, a year with its holidays and floods.
_FEWEST_STEPS = 5  # A series with fewer steps has no usual values.
_FEWEST_VALUES = 3  # It takes this many odd values to blame a delivery, and not a stray cell.
# A value is far off, or unusual, beyond both of these multiples: of its series' mean, and of its series' extreme.
_FAR, _UNUSUAL = (50, 5), (3, 1.5)
_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """A Finding says in words what is odd about the newest rows."""

    text: str
    broken: bool = False  # whether the rows are unfit to forecast from


class _Sign(enum.IntFlag):
    """These are the things that a new value can show, beside the earlier ones of its series."""

    SIZED = enum.auto()  # It is not 0, and its series has usual values.
    FAR_ABOVE = enum.auto()
    FAR_BELOW = enum.auto()
    ABOVE = enum.auto()
    BELOW = enum.auto()
    RARELY_ZERO = enum.auto()  # Its series hardly ever is.
    ZERO = enum.auto()
    FIRST_ZERO = enum.auto()
    CHANGING = enum.auto()  # It is not 0, and its series' values usually change.
    REPEATS = enum.auto()


_LEVELS = (_FAR, _Sign.FAR_ABOVE, _Sign.FAR_BELOW), (_UNUSUAL, _Sign.ABOVE, _Sign.BELOW)
_ODD = _Sign.ABOVE | _Sign.BELOW | _Sign.ZERO


@dataclass(frozen=True)
class _Rows:
    """This holds the new values of one column. A row stands for `counts` values with its file, time and signs."""

    files: Array
    times: Array
    signs: Array
    counts: Array
    ratios: Array  # to the usual size: the median of all values like it
    ids: Array

    def take(self, chosen: Array) -> "_Rows":
        return _Rows(*(each[chosen] for each in vars(self).values()))

    def having(self, sign: _Sign) -> Array:
        return np.asarray(self.signs & int(sign) > 0)

    def count(self, chosen: Array | slice = slice(None)) -> int:
        return int(self.counts[chosen].sum())


class _Summed(TypedDict):
    """A _Summed is what one shard shows of one column."""

    new: pa.Table  # the fields of `_Rows`
    recent: tuple[Array, Array]  # the times a short while before the new ones, and the number of values at each


def tasks(prepared: Prepared, since: int) -> list[Task[dict[str, _Summed]]]:
    """Return a task for each shard, which sets its rows after the time `since` beside those before."""
    stem = entry_name("newest", [each["entry"] for each in prepared.shards], since, prepared.step.identity())
    names = [f"{stem}-{place}" for place in range(len(prepared.shards))]
    return [Task(partial(_of_shard, prepared, at, since), prepared.cache, name) for at, name in enumerate(names)]


def findings(prepared: Prepared, since: int, done: Sequence[Task[dict[str, _Summed]]]) -> list[Finding]:
    """Return what is odd about the newest rows in each column of numbers, once the tasks have been run."""
    results = [task.result() for task in done]
    checks = [_Check(prepared, name, [each[name] for each in results]) for name in results[0]]
    found = [finding for check in checks for finding in check.findings()]
    for each in [each for each in prepared.masked["newest"] if each["time"] > since][:_NAMED]:
        whose = f" of the series {show_id(each['series'])}" if each["series"] else ""
        what = f"{each['column']!r}{whose} is {each['value']:.7g}, and counts as missing"
        found.append(Finding(f"{each['place']}: at {prepared.step.show(each['time'])}, {what}."))
    return found


def _of_shard(whole: Prepared, place: int, since: int) -> dict[str, _Summed]:
    prepared, columns = whole.shard(place), whole.job.columns
    names = dict.fromkeys(columns.target + columns.features + columns.known_future)
    usual = {
        name: _Usual(prepared, name, since)
        for name in names
        if columns.type_of(name) == "number" and name not in prepared.series.attributes
    }
    start = int(prepared.step.reach_back(np.array([since]), _USUAL_STEPS)[0])
    for frame in prepared.frames(np.flatnonzero(prepared.block_times >= start).tolist(), padded=False):
        delivered = frame["own"] & (frame["time"] >= start) & (frame["file"] != hashing.of_texts([""]))
        for each in usual.values():
            each.add(frame, delivered)
    return {name: each.summed() for name, each in usual.items()}


class _Usual:
    """This keeps one column's newest rows in a shard and, of the earlier rows, only a few sums for each series."""

    def __init__(self, prepared: Prepared, name: str, since: int) -> None:
        self._prepared, self._name, self._since = prepared, name, since
        self._is_target, count = name in prepared.job.columns.target, prepared.series_count
        self._count, self._zeros, self._repeats, self._sum, self._high = np.zeros((5, count))
        self._low = np.full(count, np.inf)  # of the sizes that are not 0
        self._lately = prepared.step.lately(since)
        self._recent = [np.zeros(0, np.int64)]  # the times of the rows from then to `since`
        self._new = [(np.zeros(0, int), np.zeros(0, np.int64), np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, bool))]

    def add(self, frame: Frame, delivered: Array) -> None:
        column, times = frame.target(self._name) if self._is_target else frame.column(self._name), frame["time"]
        values = column.to_numpy(zero_copy_only=False).astype(np.float64)
        if self._is_target:  # a delivery in another unit is wild throughout, and masking must not hide that
            values = np.where(times > self._since, frame.unmasked(self._name), values)
        repeats = np.append(False, (values[1:] == values[:-1]) & (np.diff(frame.series) == 0)) & (values != 0)
        known = delivered & ~np.isnan(values)
        new, old = np.flatnonzero(known & (times > self._since)), np.flatnonzero(known & (times <= self._since))
        self._new.append((frame.series[new], times[new], frame["file"][new], values[new], repeats[new]))
        self._recent.append(times[old][times[old] > self._lately])
        series, sizes = frame.series[old], np.abs(values[old])
        for sums, term in (
            (self._count, 1),
            (self._zeros, sizes == 0),
            (self._repeats, repeats[old]),
            (self._sum, sizes),
        ):
            np.add.at(sums, series, np.asarray(term, float))
        np.maximum.at(self._high, series, sizes)
        np.minimum.at(self._low, series, np.where(sizes > 0, sizes, np.inf))

    def summed(self) -> _Summed:
        """Return the new values' signs. Of the values that are alike, only a few odd ones keep rows of their own."""
        series, times, files, values, repeats = map(np.concatenate, zip(*self._new, strict=True))
        count, zeros, sizes = self._count[series], self._zeros[series], np.abs(values)
        is_sized = (values != 0) & (count - zeros >= _FEWEST_STEPS)
        ratios = sizes / np.where(is_sized, self._sum[series] / np.maximum(count - zeros, 1), 1)
        is_rarely_zero = (zeros <= 0.02 * count) & (count >= 2 * _FEWEST_STEPS)
        marks = {_Sign.SIZED: is_sized, _Sign.RARELY_ZERO: is_rarely_zero, _Sign.REPEATS: repeats}
        marks[_Sign.ZERO] = is_rarely_zero & (values == 0)
        marks[_Sign.FIRST_ZERO] = marks[_Sign.ZERO] & (zeros == 0)
        marks[_Sign.CHANGING] = (
            (self._repeats[series] < 0.2 * (count - zeros)) & (count >= 2 * _FEWEST_STEPS) & (values != 0)
        )
        for (of_mean, of_extreme), above, below in _LEVELS:
            marks[above] = is_sized & (ratios > of_mean) & (sizes > of_extreme * self._high[series])
            marks[below] = is_sized & (ratios < 1 / of_mean) & (sizes < self._low[series] / of_extreme)
        signs = np.sum([int(sign) * marked for sign, marked in marks.items()], 0)
        ids = self._prepared.series.ids
        order = np.lexsort((pc.rank(ids).to_numpy()[series], signs, times, files))
        starts = run_starts(files[order]) | run_starts(times[order]) | run_starts(signs[order])
        firsts, alike, places = np.flatnonzero(starts), np.cumsum(starts) - 1, place_in_run(starts)
        medians = ratios[order][np.lexsort((ratios[order], alike))][firsts + np.bincount(alike) // 2]
        kept = np.flatnonzero(places < np.where(signs[order] & int(_ODD), _NAMED + 1, 1))
        rows = order[kept]
        new = {
            "files": files[rows],
            "times": times[rows],
            "signs": signs[rows],
            "counts": np.diff(kept, append=len(order)),
        }
        table = pa.table(new | {"ratios": medians[alike[kept]], "ids": ids.take(series[rows])})
        return _Summed(new=table, recent=np.unique(np.concatenate(self._recent), return_counts=True))


class _Check:
    """A check looks at one column's newest rows in all the shards."""

    def __init__(self, prepared: Prepared, name: str, shards: Sequence[_Summed]) -> None:
        self._prepared, self._name = prepared, name
        self._new = _Rows(*(column.to_numpy() for column in pa.concat_tables(each["new"] for each in shards).columns))
        self._recent = regroup(*np.hstack([each["recent"] for each in shards]))[1]

    def findings(self) -> Iterator[Finding]:
        new, columns = self._new, self._prepared.job.columns
        if not len(new.times):
            return
        yield from self._level(new)
        if self._name in columns.target and self._name in columns.features:
            yield from self._absent(new)
            yield from self._all_zero(new)
            yield from self._stale(new)

    def _where(self, rows: _Rows) -> str:
        """Name the files and the times of these rows."""
        files = sorted(FileNames(self._prepared).of(np.unique(rows.files)).to_pylist())
        more = f" and {len(files) - _NAMED:,} more files" * (len(files) > _NAMED)
        first, last = (self._prepared.step.show(int(each)) for each in (rows.times.min(), rows.times.max()))
        return f"{', '.join(files[:_NAMED])}{more}: " + (f"at {last}" if first == last else f"from {first} to {last}")

    def _which(self, rows: _Rows) -> str:
        """Name the first few series of these rows for a message."""
        if not self._prepared.job.columns.series:
            return ""
        ids = sorted(set(rows.ids))
        return f" (series {', '.join(map(show_id, ids[:_NAMED]))}{', ...' if len(ids) > _NAMED else ''})"

    def _level(self, new: _Rows) -> Iterator[Finding]:
        """Find a file or a time in which many values are far from their series' level, as in another unit."""
        rows = new.take(new.having(_Sign.SIZED))
        for (multiples, *signs), share in zip(_LEVELS, (0.25, 0.5), strict=True):
            above, below = map(rows.having, signs)
            # It takes more small values than large ones, since a temperature or a price passes through 0.
            for odd, within in (
                (above, _crowded(rows, above, share, min(_FEWEST_VALUES, rows.count()))),
                (below, _crowded(rows, below, max(share, 0.5), _FEWEST_VALUES)),
            ):
                if (odd := odd & within).any():
                    ratio = np.quantile(rows.ratios[odd], 0.5, weights=rows.counts[odd], method="inverted_cdf")
                    times = f"{float(f'{ratio:.2g}'):,g}"
                    some = f"{rows.count(odd):,} of {rows.count(within):,} values of {self._name!r}"
                    what = f"{some} are about {times} times the usual{self._which(rows.take(odd))}"
                    yield Finding(f"{self._where(rows.take(odd))}, {what}.", multiples == _FAR)
                    return

    def _absent(self, new: _Rows) -> Iterator[Finding]:
        """Find a last step that has far fewer series than the quietest usual ones."""
        last, counts = new.take(new.times == new.times.max()), self._recent
        if len(counts) >= _FEWEST_STEPS and last.count() < 0.8 * (usual := np.quantile(counts, 0.1)):
            what = f"only {last.count():,} series have {self._name!r}, where {np.median(counts):,.0f} are usual"
            yield Finding(f"{self._where(last)}, {what}.", bool(last.count() < 0.25 * usual))

    def _all_zero(self, new: _Rows) -> Iterator[Finding]:
        """Find zeros in many series that hardly ever have one. All at once, for the first time, is a broken file."""
        rows = new.take(new.having(_Sign.RARELY_ZERO))
        zero = rows.having(_Sign.ZERO)
        within = _crowded(rows, zero, 0.2, min(_FEWEST_VALUES, new.count()))
        if (odd := zero & within).any():
            broken = any(
                each.count() >= 5 and each.count(each.having(_Sign.FIRST_ZERO)) >= 0.9 * each.count()
                for each in (rows, rows.take(rows.times == new.times.max()))
            )
            some = f"{rows.count(odd):,} of {rows.count(within):,} values of {self._name!r}"
            what = f"{some} are 0 in series that hardly ever are{self._which(rows.take(odd))}"
            yield Finding(f"{self._where(rows.take(odd))}, {what}.", broken)

    def _stale(self, new: _Rows) -> Iterator[Finding]:
        """Find newest values that only repeat the ones before, in series whose values usually change."""
        rows = new.take(new.having(_Sign.CHANGING))
        for chosen in (rows, rows.take(rows.times == new.times.max())):
            stale = chosen.take(chosen.having(_Sign.REPEATS))
            count, repeats = chosen.count(), stale.count()
            broken = count >= 5 and repeats >= 0.95 * count
            if broken or (count >= 10 and repeats >= 0.6 * count):
                what = f"{repeats:,} of {count:,} values of {self._name!r}"
                yield Finding(f"{self._where(stale)}, {what} are stale: they repeat the step before.", broken)
                return


def _crowded(rows: _Rows, odd: Array, share: float, fewest: int) -> Array:
    """Return whether each row's file, or its time, has at least this share of odd values, and this many."""
    crowded = np.zeros(len(odd), bool)
    for groups in (rows.files, rows.times):
        which = np.unique(groups, return_inverse=True)[1]
        odd_ones = np.bincount(which, odd * rows.counts)
        crowded |= ((odd_ones >= share * np.bincount(which, rows.counts)) & (odd_ones >= fewest))[which]
    return crowded
