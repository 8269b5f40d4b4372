"""A sign is something that a new value can show, and that its series does not show at like times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trainer.codec import Array
from trainer.config.times import DAY
from trainer.features.season import usual_season
from trainer.forecasts.origins import data_end
from trainer.runs.recent import Recent, at_places

SURE = 4.0  # the most evidence that one value gives, which is minus the log of the chance of its sign
BROKEN = 5 * SURE  # It takes this much evidence to blame a delivery.
_FEWEST_VALUES = 5  # A series with fewer has no usual size.
_UNIT_OF_MEAN, _UNIT_OF_PEAK = 50, 5  # In another unit, a value is beyond both of these multiples.
_NEVER = np.inf


@dataclass(frozen=True)
class Sign:
    """A Sign has its words, and the shares of a delivery's values that must show it for a warning and for a refusal."""

    words: str
    warns: float
    refuses: float


_TIMES_THE_USUAL = "are about {} times the usual"
SIGNS = {
    "absent": Sign("have not arrived", 0.05, 0.75),
    "lacking": Sign("have not arrived", 0.01, _NEVER),
    "large": Sign(_TIMES_THE_USUAL, 0.04, 0.25),
    "small": Sign(_TIMES_THE_USUAL, 0.25, 0.5),
    "negative": Sign("are below 0 in series that never are", 0.25, 0.9),
    "zero": Sign("are 0 in series that hardly ever are", 0.35, 0.9),
    "stale": Sign("are stale: they repeat an earlier step", 0.6, 0.95),
    "wayward": Sign("are far outside their usual range", 0.01, 0.1),
    "outside": Sign("are outside their usual range", 0.25, 0.5),
    "unusual": Sign(_TIMES_THE_USUAL, 0.15, _NEVER),
}


@dataclass(frozen=True)
class Marks:
    """Marks say, as [series, new step], which values could show a sign and which do."""

    sign: str
    judged: Array
    marked: Array
    evidence: Array | float = SURE
    may_refuse: Array | bool = True


class Column:
    """A Column sets the new values of one column beside its old ones."""

    def __init__(self, recent: Recent, name: str) -> None:
        self._recent, self._name, prepared = recent, name, recent.prepared
        self._is_target = name in prepared.job.columns.target
        self._all, accepted, times = recent.values[name], recent.is_accepted(name), recent.times[recent.old :]
        self._known = np.where(np.isfinite(self._all), self._all, np.float32("nan"))
        self.new = self._known[:, recent.old :]
        self._trusted = self._known[:, accepted]
        self._past = np.hstack([self._known[:, : recent.old], self._trusted])
        last = prepared.last_time if self._is_target else data_end(prepared)
        self._is_due = ((times <= last) | (name in prepared.job.columns.planned)) & ~accepted[recent.old :]
        self._is_plain = ~recent.foretold if self._is_target else np.ones_like(recent.foretold)

    def marks(self) -> Iterator[Marks]:
        """Yield the marks of each sign that the column can show."""
        recent, is_absent, values = self._recent, np.isnan(self._all), self._known
        has_begun = np.logical_or.accumulate(~is_absent, 1)
        absent = self._rare("absent", is_absent, has_begun, ~recent.foretold & ~recent.is_gap)
        # A hole in the past, or in an input, does little harm once it is named.
        is_last = self._is_target & (recent.times[recent.old :] == recent.prepared.last_time)
        yield replace(absent, sign="absent" if self._is_target else "lacking", may_refuse=absent.may_refuse & is_last)
        if recent.prepared.job.columns.type_of(self._name) != "number":
            return
        is_known, is_sized = ~np.isnan(values), np.abs(values) > 0
        judged = self._is_due & is_sized[:, recent.old :] & (self._sizes_count >= _FEWEST_VALUES)
        yield from self._units(judged)
        is_positive = judged & (_lowest(self._past) >= 0)
        yield Marks("negative", is_positive, self.new < 0, may_refuse=self._is_target)
        wanted = self._is_plain & (self._is_target | self._changes)
        zero = self._rare("zero", values == 0, is_known, wanted)
        # An input such as the weather is not exactly 0 by chance, least of all after a leap.
        is_filler = (self._past != 0).all(1, keepdims=True) & (not self._is_target)
        yield replace(zero, evidence=np.where(is_filler, BROKEN / np.where(self.departure >= 1, 1, 2), zero.evidence))
        repeats = np.zeros_like(is_known)
        opened, lag = np.flatnonzero(is_sized.any(0)), usual_season(recent.prepared.step)
        repeats[:, opened[1:]] = values[:, opened[1:]] == values[:, opened[:-1]]  # across any closed days
        repeats[:, lag:] |= values[:, lag:] == values[:, :-lag]
        yield self._rare("stale", repeats & is_sized, is_known, wanted & is_sized[:, recent.old :])
        if self._is_target:
            is_low = np.abs(self.new) < self._smallest / 3
            yield Marks("unusual", judged & self._is_plain, (self.surprise >= 2) | is_low)
        else:
            judged = self._is_due & ~np.isnan(self.surprise)
            yield Marks("wayward", judged, self.surprise >= 2.2, BROKEN, self._changes)
            yield Marks("outside", judged, self.surprise >= 1.1, BROKEN, self._changes)

    def _rare(self, sign: str, shows: Array, could: Array, wanted: Array) -> Marks:
        """Return the marks of a sign, given which values at all steps `could` show it and which do."""
        recent, old = self._recent, self._recent.old
        shows = shows & could
        # The same date a year ago was another weekday, and counts only if it stood out from the week before.
        was_special = at_places(shows, recent.year_ago, False) & ~at_places(shows, recent.year_ago - recent.lag, False)
        like = at_places(shows, recent.like, False)
        # One closed day some weeks ago does not make it usual that rows are absent.
        is_usual = like[..., 0] | (like.sum(2) > 1) if sign == "absent" else like.any(2)
        is_usual |= was_special.any(2)
        judged = wanted & self._is_due & could[:, old:] & ~is_usual & (at_places(could, recent.like, False).sum(2) > 1)
        chance = (shows[:, :old].sum(1, keepdims=True) + 0.5) / (could[:, :old].sum(1, keepdims=True) + 1)
        # What was let through at the last old step is not refused for going on.
        return Marks(sign, judged, shows[:, old:], np.minimum(-np.log(chance), SURE), ~shows[:, old - 1 : old])

    def _units(self, judged: Array) -> Iterator[Marks]:
        """Yield the marks of values that are out of all proportion.

        They are refused if they are as steady as the old ones, unlike a flood. A power of ten is evidence enough.
        """
        sizes, past = np.abs(self.new), np.where(self._past == 0, np.nan, np.abs(self._past))
        third = np.sort(np.nan_to_num(past), 1)[:, -3:][:, :1]  # so that a run of large values does not hide itself
        peak = np.fmax(third, _highest(np.abs(self._trusted)))
        with np.errstate(divide="ignore"):
            rescaled = sizes / 10 ** np.round(np.log10(np.where(judged, self.factors, 1)))
        evidence = np.where((rescaled >= self._smallest / 1.25) & (rescaled <= 1.25 * peak), BROKEN, SURE)
        for sign, marked in (
            ("large", (self.factors > _UNIT_OF_MEAN) & (sizes > _UNIT_OF_PEAK * peak)),
            ("small", (self.factors < 1 / _UNIT_OF_MEAN) & (sizes < self._smallest / _UNIT_OF_PEAK)),
        ):
            odd = np.where(judged & marked, sizes, np.nan)
            is_steady = _highest(odd) / _lowest(odd) <= 1.25 * _highest(past) / self._smallest
            yield Marks(sign, judged, marked, evidence, is_steady)

    @cached_property
    def _sizes_count(self) -> Array:
        return np.asarray((np.abs(self._past) > 0).sum(1, keepdims=True))

    @cached_property
    def _smallest(self) -> Array:
        return _lowest(np.where(self._past == 0, np.nan, np.abs(self._past)))

    @cached_property
    def _changes(self) -> Array:
        """Whether each series' values change at most steps, as the weather's do and a price's or a flag's do not."""
        moves = np.diff(self._known[:, : self._recent.old])
        return np.asarray((moves == 0).sum(1, keepdims=True) < 0.25 * (~np.isnan(moves)).sum(1, keepdims=True))

    @cached_property
    def factors(self) -> Array:
        """Each new value's size over the mean of its series' old sizes, of those that are not 0."""
        means = np.nansum(np.abs(self._past), 1, keepdims=True) / np.maximum(self._sizes_count, 1)
        return np.asarray(np.abs(self.new) / np.where(means > 0, means, np.nan))

    @cached_property
    def departure(self) -> Array:
        """How far each new value is from those at like times, over the largest such change that its series has had."""
        recent, old, step = self._recent, self._known[:, : self._recent.old], self._recent.prepared.step
        nearest = np.sort(at_places(old, recent.like[:, :3], np.nan), 2)
        expected = np.where(np.isnan(nearest[..., 2]), nearest[..., 0], nearest[..., 1])
        moves = np.abs(old[:, recent.lag :] - old[:, : -recent.lag])
        days = (~np.isnan(moves)).sum(1, keepdims=True) * (min(step.length / DAY, 1) if step.dated else 1)
        largest = _highest(moves) * (1 + 3 / np.sqrt(np.maximum(days, 1)))  # A short past has not shown all.
        scale = np.maximum(largest, np.where(self._is_target | self._changes, 0.5, 2) * np.abs(expected))
        return np.asarray(np.abs(self.new - expected) / np.where((scale > 0) & (days >= _FEWEST_VALUES), scale, np.nan))

    @cached_property
    def surprise(self) -> Array:
        """The departure of each new value that lies beyond all old ones of its series, and 0 for the others."""
        high, low = _highest(self._past), _lowest(self._past)
        margin = 0.25 * (high - low)
        return np.asarray(self.departure * ((self.new > high + margin) | (self.new < low - margin)))


def _highest(values: Array) -> Array:
    """Return the highest known value in each row, as a column, with NaN for a row that has none."""
    return np.asarray(np.fmax.reduce(values, 1, keepdims=True, initial=np.nan))


def _lowest(values: Array) -> Array:
    return -_highest(-values)
