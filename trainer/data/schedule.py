"""A schedule is the rule that some times keep by the local clock, such as opening hours. It gives future times."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config.holidays import holiday_dates
from trainer.config.times import DAY, HOUR, MONTH, WEEK
from trainer.formats.values.zones import Zone

YEAR = 12 * MONTH
FISCAL_YEAR = 52 * WEEK
_FISCAL_TIMES = 160  # the periods of twelve years, which have two 53rd weeks
# Fiscal years begin nearest to a month's first day, or just before or after it. A period may be named by its last day.
_YEAR_STARTS = (-3, -6, 0, -4, -7, -1, *range(-15, 16))
_MOST_SLOTS = 20_160  # one each half minute of a week
_MOST_TIMES = 200_000  # A schedule is tried on at most this many times.
_WEEKS = 13  # It takes this many weeks to show the usual week, in spite of holidays.
_STEADY_WEEKS = 4  # This many weeks that are alike show new opening hours.
_SHORTEST = 11 * DAY  # from a Monday to the Friday after next
_OFF_SHARE = 0.2  # A schedule that misses more than this share of the times does not fit.
_LIKELY_DAYS = (31, 1, 15, *range(30, 15, -1), *range(2, 15))


@cache
def holiday_days(name: str) -> Array:
    """Return the holidays of a country or a market, in days since 1970."""
    return np.array(holiday_dates(name, range(1900, 2101)), "datetime64[D]").astype(np.int64)


def _closed(holidays: Sequence[str]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *map(holiday_days, holidays)])


def month_of(times: Array) -> Array:
    """Return the month of each time, in months since 1970."""
    return _through_table(times // DAY, "datetime64[D]", "datetime64[M]")


def first_day(months: Array) -> Array:
    """Return the first day of each month, in days since 1970."""
    return _through_table(months, "datetime64[M]", "datetime64[D]")


def _through_table(values: Array, unit: str, to: str) -> Array:
    """Convert dates from one unit to another by a lookup table, since NumPy's calendar is slow and rows share days."""
    values = np.asarray(values)
    if not values.size or np.ptp(values) >= values.size:
        return values.astype(unit).astype(to).astype(np.int64)
    least = values.min()
    return np.asarray(np.arange(least, values.max() + 1).astype(unit).astype(to).astype(np.int64)[values - least])


def day_of(months: Array, day: Array | int) -> Array:
    """Return that day of each month, or the last day of a shorter month, in days since 1970."""
    return np.asarray(np.minimum(first_day(months) + day, first_day(months + 1)) - 1)


@dataclass(frozen=True)
class Cycle:
    """A Cycle has the same times in each period, such as a week's opening hours, except on holidays."""

    period: int
    slots: tuple[int, ...]
    holidays: tuple[str, ...] = ()

    @property
    def spacing(self) -> int:
        """Return the mean distance between two times."""
        return self.period // len(self.slots)

    @property
    def is_even(self) -> bool:
        """Return whether all times are equally far apart, with no holidays."""
        return not self.holidays and bool((np.diff(self.slots) * len(self.slots) == self.period).all())

    def around(self, first: int, last: int) -> Array:
        """Return the schedule's local times from `first` to `last`, and perhaps some beyond both."""
        times = (np.arange(first // self.period, last // self.period + 1)[:, None] * self.period + self.slots).ravel()
        return times[~np.isin(times // DAY, _closed(self.holidays))] if self.holidays else times


@dataclass(frozen=True)
class Monthly:
    """A Monthly has the same days once in every `months` months.

    A day that is no working day moves to the next working day if `roll` is 1, and to the one before if it is -1.
    """

    months: int
    phase: int
    days: tuple[int, ...]
    clock: int
    roll: int = 0
    weekdays: tuple[int, ...] = (1, 1, 1, 1, 1, 0, 0)
    holidays: tuple[str, ...] = ()

    @property
    def spacing(self) -> int:
        """Return the mean distance between two times."""
        return self.months * MONTH // len(self.days)

    @property
    def is_even(self) -> bool:
        """Return whether the schedule has only one day in a month."""
        return len(self.days) == 1

    def on(self, months: Array, day: int) -> Array:
        """Return the local time of this day in each of these months, after any roll to a working day."""
        days = day_of(months, day)
        if self.roll:
            closed = _closed(self.holidays).astype("datetime64[D]")
            way: Any = "forward" if self.roll > 0 else "backward"
            days = np.busday_offset(days.astype("datetime64[D]"), 0, way, self.weekdays, closed).astype(np.int64)
        return np.asarray(days * DAY + self.clock)

    def around(self, first: int, last: int) -> Array:
        """Return the schedule's local times from `first` to `last`, and some beyond both."""
        months = np.arange(first // MONTH - 2, last // MONTH + 3)
        months = months[months % self.months == self.phase]
        return np.unique(np.concatenate([self.on(months, day) for day in self.days]))

    def shift(self, times: Array, months: Array | int) -> Array:
        """Return the schedule's times `months` months after these. The schedule must have only one day."""
        [day] = self.days
        moved = self.on(month_of(times + (15 - day) * DAY) + months, day)
        return np.asarray(np.where(months == 0, times, moved))


@dataclass(frozen=True)
class Fiscal:
    """A Fiscal has periods of whole weeks, such as 4, 4 and 5, in years of 52 weeks and now and then of 53.

    A year begins at the first `slot` of a week that lies `days` or more after the first day of `month`.
    """

    month: int  # January is 0
    days: int
    slot: int
    weeks: tuple[int, ...]  # after which each period begins; the last period takes any 53rd week
    holidays: tuple[str, ...] = ()
    is_even = False

    @property
    def spacing(self) -> int:
        """Return the mean distance between two times."""
        return YEAR // len(self.weeks)

    def around(self, first: int, last: int) -> Array:
        """Return the schedule's local times from `first` to `last`, and some beyond both."""
        earliest = (first_day(np.arange(first // YEAR - 2, last // YEAR + 2) * 12 + self.month) + self.days) * DAY
        starts = earliest + (self.slot - earliest) % WEEK
        return np.asarray((starts[:, None] + np.array(self.weeks) * WEEK).ravel())


Schedule = Cycle | Monthly | Fiscal


def to_json(schedule: Schedule | None) -> dict[str, Any] | None:
    """Return a schedule as a run stores it, or None for none."""
    return asdict(schedule) if schedule else None


def from_json(stored: dict[str, Any] | None) -> Schedule | None:
    """Return the schedule that `to_json` stored."""
    if not stored:
        return None
    fields: dict[str, Any] = {key: tuple(each) if isinstance(each, list) else each for key, each in stored.items()}
    if "weeks" in stored:
        return Fiscal(**fields)
    return Cycle(**fields) if "period" in stored else Monthly(**fields)


def instants(schedule: Schedule, zone: Zone, first: int, last: int) -> Array:
    """Return the schedule's times from `first` to `last` as instants, by the clocks of `zone`."""
    start, stop = zone.local(np.array([first, last])).tolist()
    margin = 2 * HOUR if zone else 0
    local = schedule.around(start - margin, stop + margin)
    times = zone.instants(local)
    if zone and isinstance(schedule, Cycle) and np.diff(local).min(initial=DAY) <= HOUR:
        later = zone.instants(local, later=True)  # an hour that the clocks repeat is open twice
        times = np.union1d(times, later[later > times])
    return np.asarray(times[(times >= first) & (times <= last)])


def exceptions(schedule: Schedule, zone: Zone, times: Array) -> tuple[Array, Array]:
    """Return the schedule's times that are not among `times`, and the `times` that are not in the schedule."""
    planned = instants(schedule, zone, int(times[0]), int(times[-1]))
    return np.setdiff1d(planned, times, assume_unique=True), np.setdiff1d(times, planned, assume_unique=True)


def last_year(times: Array) -> Array:
    """Return the last year of these sorted times, but at least 24 of them and at most 200,000."""
    return times[-max(int((times > times[-1] - YEAR - WEEK).sum()), 24) :][-_MOST_TIMES:]


def last_weeks(times: Array) -> Array:
    """Return the last 13 weeks of these sorted times, but at least 24 of them."""
    return times[-max(int((times > times[-1] - _WEEKS * WEEK).sum()), 24) :]


def fit(times: Array, usual: int, zone: Zone, holidays: Sequence[str] = ()) -> Schedule | None:
    """Return the schedule that the latest of these sorted, distinct times keep best, or None if they keep none.

    `usual` is the commonest distance between them.
    """
    year = last_year(times)
    local = zone.nominal(year)
    if len(year) < 3 or local[-1] - local[0] < _SHORTEST:
        return None
    periods = times[-_FISCAL_TIMES:]
    if fiscal := _fiscal(zone.nominal(periods)):  # For a year or two, each month's first Sunday can look like one.
        exact = (rule for rule in _monthly(local, usual) if not any(map(len, exceptions(rule, zone, periods))))
        return next(exact, fiscal)
    weeks = (local[-1] - local) // WEEK
    counts = np.bincount(weeks, minlength=_STEADY_WEEKS)[:_STEADY_WEEKS]
    steady = counts.min() == counts.max() == len(np.unique(local[weeks < _STEADY_WEEKS] % WEEK)) > 1
    count = int(counts.sum()) if steady else len(last_weeks(year))
    recent, local = year[-count:], local[-count:]
    best, fewest = None, np.inf
    for rule in _candidates(local, usual):
        if (local[-1] - local[0]) // rule.spacing > 4 * count:
            continue
        rule = _with_holidays(rule, zone, year, holidays)
        absent, extra = map(len, exceptions(rule, zone, recent))
        # However many times are absent, a slot that is empty week after week is no chance.
        by_chance = (absent / (absent + count)) ** ((local[-1] - local[0]) / WEEK) * max(7, WEEK // usual)
        closes = isinstance(rule, Cycle) and not replace(rule, holidays=()).is_even and not extra and by_chance < 0.01
        if absent + extra < fewest and (closes or absent + extra <= _OFF_SHARE * count):
            best, fewest = rule, absent + extra
    return best


def _commonest(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _candidates(local: Array, usual: int) -> Iterator[Schedule]:
    """Yield the schedules that these local times may keep, the simplest first."""
    if usual > WEEK:
        yield from _monthly(local, usual)
    yield Cycle(usual, (_commonest(local % usual),))
    slots, counts = np.unique(local % WEEK, return_counts=True)
    chances = (local[-1] - slots) // WEEK - (local[0] - 1 - slots) // WEEK
    shares = counts / chances
    if len(slots := slots[shares > np.median(shares) / 2]) <= _MOST_SLOTS:
        yield Cycle(WEEK, tuple(slots.tolist()))


def _fiscal(local: Array) -> Schedule | None:
    """Return the fiscal calendar that all these local times keep. Until they show a 53rd week, that is a Cycle."""
    lengths, count = np.diff(local), int((local > local[-1] - FISCAL_YEAR).sum())
    if len(local) <= count or (lengths % WEEK).any() or not 3 * WEEK <= lengths.min() < lengths.max():
        return None
    if (local[count:] - local[:-count] == FISCAL_YEAR).all():
        return Cycle(FISCAL_YEAR, tuple(np.sort(local[-count:] % FISCAL_YEAR).tolist()))
    for days, first in product(_YEAR_STARTS, range(max(len(local) - 2 * count, 0), len(local) - count + 1)):
        year = local[first : first + count]
        month, weeks = int(month_of(year[0] - days * DAY)) % 12, tuple(((year - year[0]) // WEEK).tolist())
        rule = Fiscal(month, days, int(year[0] % WEEK), weeks)
        planned = rule.around(local[0], local[-1])
        if np.array_equal(planned[(planned >= local[0]) & (planned <= local[-1])], local):
            return rule
    return None


def _monthly(local: Array, usual: int) -> Iterator[Monthly]:
    months = max(1, round(usual / MONTH))
    seen = tuple(int(each) for each in np.bincount((local // DAY + 3) % 7, minlength=7) > 0)
    plain = Monthly(months, _commonest(month_of(local) % months), (), _commonest(local % DAY))
    weeks = [plain.weekdays, seen] if sum(seen) == 1 else [plain.weekdays]  # All dates may fall on one weekday.
    rolled = [replace(plain, roll=roll, weekdays=weekdays) for weekdays, roll in product(weeks, (1, -1))]
    for rule in (plain, *rolled):
        planned = {day: replace(rule, days=(day,)).around(local[0], local[-1]) for day in _LIKELY_DAYS}
        days, left = [], local
        while len(left):
            hits = {day: int(np.isin(left, times).sum()) for day, times in planned.items()}
            day = max(hits, key=hits.__getitem__)
            if hits[day] < max(2, 0.6 * (local[-1] - local[0]) / (months * MONTH)):
                break
            days.append(day)
            left = left[~np.isin(left, planned[day])]
        if days:
            yield replace(rule, days=tuple(sorted(days)))


def _with_holidays(rule: Schedule, zone: Zone, times: Array, holidays: Sequence[str]) -> Schedule:
    """Return the schedule with each calendar of `holidays` on whose days the times are mostly absent."""
    if not holidays or isinstance(rule, Fiscal) or (isinstance(rule, Monthly) and not rule.roll):
        return rule

    def off(schedule: Schedule) -> int:
        return sum(map(len, exceptions(schedule, zone, times)))

    # Where the times hold no holiday to go by, what is closed at weekends is taken to be closed then too.
    weekdays_only = bool(((zone.local(times) // DAY + 3) % 7 < 5).all()) and rule.spacing != WEEK
    for name in holidays:
        closing = replace(rule, holidays=(*rule.holidays, name))
        rule = closing if off(closing) < off(rule) + weekdays_only else rule
    return rule
