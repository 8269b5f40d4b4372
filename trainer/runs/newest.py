"""Before a forecast is issued, this module checks that the newest rows are like the usual ones.

A single wild value has been masked by now, and is only passed on. The check looks for what goes wrong with a
delivery: another unit, absent series, zeros in place of values, or old values under a new date.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trainer.codec import Array
from trainer.data import hashing
from trainer.data.frame import Frame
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


@dataclass(frozen=True)
class _Rows:
    """This holds the known values of one column, with where each came from."""

    series: Array
    times: Array
    files: Array
    values: Array
    repeats: Array  # whether it equals the value before, and is not 0

    def take(self, chosen: Array) -> "_Rows":
        return _Rows(*(each[chosen] for each in vars(self).values()))


def findings(prepared: Prepared, since: int) -> list[Finding]:
    """Return what is odd about the rows after the time `since`, beside those before, in each column of numbers."""
    columns = prepared.job.columns
    names = dict.fromkeys(columns.target + columns.features + columns.known_future)
    checks = [
        _Check(prepared, name, since)
        for name in names
        if columns.type_of(name) == "number" and name not in prepared.series.attributes
    ]
    start = int(prepared.step.reach_back(np.array([since]), _USUAL_STEPS)[0])
    for frame in map(prepared.frame, np.flatnonzero(prepared.block_times >= start).tolist()):
        delivered = frame["own"] & (frame["time"] >= start) & (frame["file"] != hashing.of_texts([""]))
        for check in checks:
            check.add(frame, delivered)
    found = [finding for check in checks for finding in check.findings()]
    for each in [each for each in prepared.masked["newest"] if each["time"] > since][:_NAMED]:
        whose = f" of the series {show_id(each['series'])}" * bool(each["series"])
        what = f"{each['column']!r}{whose} is {each['value']:.7g}, and counts as missing"
        found.append(Finding(f"{each['place']}: at {prepared.step.show(each['time'])}, {what}."))
    return found


class _Check:
    """A check keeps one column's newest rows and, of the earlier rows, only a few sums for each series."""

    def __init__(self, prepared: Prepared, name: str, since: int) -> None:
        self._prepared, self._name, self._since = prepared, name, since
        self._is_target, count = name in prepared.job.columns.target, len(prepared.series)
        self._count, self._zeros, self._repeats, self._sum, self._high = np.zeros((5, count))
        self._low = np.full(count, np.inf)  # of the sizes that are not 0
        self._lately = prepared.step.lately(since)
        self._recent: list[Array] = []  # the times of the rows from then to `since`
        self._new: list[_Rows] = []

    def add(self, frame: Frame, delivered: Array) -> None:
        column = frame.target(self._name) if self._is_target else frame.column(self._name)
        values = column.to_numpy(zero_copy_only=False).astype(np.float64)
        if self._is_target:  # a delivery in another unit is wild throughout, and masking must not hide that
            values = np.where(frame["time"] > self._since, frame.unmasked(self._name), values)
        repeats = np.append(False, (values[1:] == values[:-1]) & (np.diff(frame.series) == 0)) & (values != 0)
        rows = _Rows(frame.series, frame["time"], frame["file"], values, repeats).take(delivered & ~np.isnan(values))
        self._new.append(rows.take(rows.times > self._since))
        old = rows.take(rows.times <= self._since)
        self._recent.append(old.times[old.times > self._lately])
        sizes = np.abs(old.values)
        terms = (self._count, 1), (self._zeros, sizes == 0), (self._repeats, old.repeats), (self._sum, sizes)
        for sums, term in terms:
            np.add.at(sums, old.series, np.asarray(term, float))
        np.maximum.at(self._high, old.series, sizes)
        np.minimum.at(self._low, old.series, np.where(sizes > 0, sizes, np.inf))

    def findings(self) -> Iterator[Finding]:
        new = _Rows(*map(np.concatenate, zip(*(vars(each).values() for each in self._new), strict=True)))
        if not len(new.times):
            return
        yield from self._level(new)
        if self._is_target and self._name in self._prepared.job.columns.features:
            yield from self._absent(new)
            yield from self._all_zero(new)
            yield from self._stale(new)

    def _where(self, rows: _Rows) -> str:
        """Name the files and the times of these rows."""
        files = sorted(FileNames(self._prepared).of(np.unique(rows.files)).to_pylist())
        more = f" and {len(files) - _NAMED:,} more files" * (len(files) > _NAMED)
        first, last = (self._prepared.step.show(int(each)) for each in (rows.times.min(), rows.times.max()))
        return f"{', '.join(files[:_NAMED])}{more}: " + (f"at {last}" if first == last else f"from {first} to {last}")

    def _which(self, series: Array) -> str:
        """Name the first few of these series for a message."""
        if not self._prepared.job.columns.series:
            return ""
        ids = sorted(self._prepared.series.ids.take(np.unique(series)).to_pylist())
        return f" (series {', '.join(map(show_id, ids[:_NAMED]))}{', ...' * (len(ids) > _NAMED)})"

    def _level(self, new: _Rows) -> Iterator[Finding]:
        """Find a file or a time in which many values are far from their series' level, as in another unit."""
        others = self._count - self._zeros
        rows = new.take((new.values != 0) & (others[new.series] >= _FEWEST_STEPS))
        sizes = np.abs(rows.values)
        ratios = sizes / (self._sum / np.maximum(others, 1))[rows.series]
        for (of_mean, of_extreme), share in ((_FAR, 0.25), (_UNUSUAL, 0.5)):
            above = (ratios > of_mean) & (sizes > of_extreme * self._high[rows.series])
            below = (ratios < 1 / of_mean) & (sizes < self._low[rows.series] / of_extreme)
            # It takes more small values than large ones, since a temperature or a price passes through 0.
            for odd, within in (
                (above, _crowded(rows, above, share, min(_FEWEST_VALUES, len(sizes)))),
                (below, _crowded(rows, below, max(share, 0.5), _FEWEST_VALUES)),
            ):
                if (odd := odd & within).any():
                    ratio = np.median(ratios[odd])
                    times = f"{float(f'{ratio:.2g}'):,g}"
                    what = (
                        f"{odd.sum():,} of {within.sum():,} values of {self._name!r} are about {times} times the usual"
                    )
                    text = f"{self._where(rows.take(odd))}, {what}{self._which(rows.series[odd])}."
                    yield Finding(text, (of_mean, of_extreme) == _FAR)
                    return

    def _absent(self, new: _Rows) -> Iterator[Finding]:
        """Find a last step that has far fewer series than the quietest usual ones."""
        counts = np.unique(np.concatenate(self._recent), return_counts=True)[1]
        last = new.take(new.times == new.times.max())
        if len(counts) >= _FEWEST_STEPS and len(last.times) < 0.8 * (usual := np.quantile(counts, 0.1)):
            what = f"only {len(last.times):,} series have {self._name!r}, where {np.median(counts):,.0f} are usual"
            yield Finding(f"{self._where(last)}, {what}.", bool(len(last.times) < 0.25 * usual))

    def _all_zero(self, new: _Rows) -> Iterator[Finding]:
        """Find zeros in many series that hardly ever have one. All at once, for the first time, is a broken file."""
        rows = new.take(((self._zeros <= 0.02 * self._count) & (self._count >= 2 * _FEWEST_STEPS))[new.series])
        zero = rows.values == 0
        within = _crowded(rows, zero, 0.2, min(_FEWEST_VALUES, len(new.times)))
        if (odd := zero & within).any():
            first = zero & (self._zeros[rows.series] == 0)
            broken = any(
                len(each) >= 5 and each.mean() >= 0.9 for each in (first, first[rows.times == new.times.max()])
            )
            what = f"{odd.sum():,} of {within.sum():,} values of {self._name!r} are 0 in series that hardly ever are"
            yield Finding(f"{self._where(rows.take(odd))}, {what}{self._which(rows.series[odd])}.", bool(broken))

    def _stale(self, new: _Rows) -> Iterator[Finding]:
        """Find newest values that only repeat the ones before, in series whose values usually change."""
        changing = (self._repeats < 0.2 * (self._count - self._zeros)) & (self._count >= 2 * _FEWEST_STEPS)
        rows = new.take(changing[new.series] & (new.values != 0))
        for chosen in (rows, rows.take(rows.times == new.times.max())):
            count, repeats = len(chosen.times), chosen.repeats.sum()
            if (broken := count >= 5 and repeats >= 0.95 * count) or (count >= 10 and repeats >= 0.6 * count):
                what = f"{repeats:,} of {count:,} values of {self._name!r}"
                where = self._where(chosen.take(chosen.repeats))
                yield Finding(f"{where}, {what} are stale: they repeat the step before.", bool(broken))
                return


def _crowded(rows: _Rows, odd: Array, share: float, fewest: int) -> Array:
    """Return whether each row's file, or its time, has at least this share of odd rows, and this many."""
    crowded = np.zeros(len(odd), bool)
    for groups in (rows.files, rows.times):
        which = np.unique(groups, return_inverse=True)[1]
        odd_ones = np.bincount(which, odd)
        crowded |= ((odd_ones >= share * np.bincount(which)) & (odd_ones >= fewest))[which]
    return crowded
