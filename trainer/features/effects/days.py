"""This module lists the days that may be special: each holiday by name, the days around it, and days of the month."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from trainer.codec import Array
from trainer.config.holidays import holiday_names
from trainer.config.times import DAY
from trainer.data.schedule import first_day, holiday_days, month_of
from trainer.formats.values.zones import FIRST_DAY, LAST_DAY

_SINGLE_DAYS = range(-14, 15)  # from a holiday
_RUNS = (2, 3, 5, 7, 10, 14, 21, 28)  # days in a row, before or after a holiday
# Each of these events has the public holidays on some weekdays. Many take a day off between one and the weekend.
_GENERIC = {"any holiday": range(7), "a holiday on a Tuesday": [1], "a holiday on a Thursday": [3]}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class SpecialDays:
    """SpecialDays are the days from `first` to `last` days after each date of an event, such as Easter Monday."""

    region: str  # of a holiday; empty for a day of the month
    event: str
    first: int = 0
    last: int = 0
    workdays: bool = False  # whether only Monday to Friday count

    @property
    def distance(self) -> int:
        """How many days the farthest of them is from the event."""
        return max(-self.first, self.last)

    @property
    def is_generic(self) -> bool:
        """Whether the event stands for several holidays."""
        return self.event in _GENERIC

    def count(self, starts: Array, stops: Array) -> Array:
        """Return how many of these days each period has. Its first day and the day after its last are given."""
        dates = _events(self.region).get(self.event, ())  # A later `holidays` package may have renamed it.
        days = np.arange(starts.min(), stops.max())
        is_special = np.searchsorted(dates, days - self.first, "right") > np.searchsorted(dates, days - self.last)
        if self.workdays:
            is_special &= weekday_of(days) < 5
        before = np.append(0, np.cumsum(is_special))
        return np.asarray(before[stops - days[0]] - before[starts - days[0]])


def weekday_of(days: Array) -> Array:
    """Return the weekday of days since 1970, with 0 for Monday."""
    return np.asarray((days + 3) % 7)


def around_holidays(region: str) -> Iterator[SpecialDays]:
    """Yield each holiday of a region, single days near it, and the runs of days that lead up to it or follow it."""
    runs = [(first, last) for days in _RUNS for first, last in ((-days, -1), (1, days), (0, days - 1))]
    for event in _events(region):
        for first, last in [*zip(_SINGLE_DAYS, _SINGLE_DAYS, strict=True), *runs]:
            if event in holiday_names(region) or -1 <= first == last <= 1:
                yield SpecialDays(region, event, first, last)


def of_month() -> Iterator[SpecialDays]:
    """Yield the days of the month, and the short runs of days that begin on them."""
    for event in _events(""):
        yield from (SpecialDays("", event, 0, last) for last in (0, 1, 2, 4, 6))


@cache
def _events(region: str) -> dict[str, Array]:
    """Return the dates of a region's holidays by name, or without a region those of the days of the month."""
    if not region:
        return _days_of_month()
    days = holiday_days(region)
    events = {name: days[np.isin(weekday_of(days), weekdays)] for name, weekdays in _GENERIC.items()}
    for name, dates in holiday_names(region).items():
        days = np.array(dates, "datetime64[D]").astype(np.int64)
        events[name] = days[~np.isin(days - 1, days)]  # One of several days is counted from its first.
        if len(events[name]) < len(days):
            events[f"all days of {name}"] = days
    return events


def _days_of_month() -> dict[str, Array]:
    """Return the dates of each day of the month, counted from both ends, and of those that paydays move to."""
    months = np.unique(month_of(np.arange(FIRST_DAY, LAST_DAY) * DAY))
    starts, stops = first_day(months), first_day(months + 1)
    dates = {f"day {day + 1}": (starts + day)[starts + day < stops] for day in range(31)}
    dates |= {f"day {day} from the end": stops - day for day in range(1, 8)}
    events = dict(dates)
    for name, days in dates.items():
        for side, roll in (("before", "backward"), ("after", "forward")):
            rolled = np.busday_offset(days.astype("datetime64[D]"), 0, roll)  # type: ignore[call-overload]
            events[f"the workday on or {side} {name}"] = rolled.astype(np.int64)
    for weekday, name in enumerate(_WEEKDAYS):
        for week, days in {"first": starts, "second": starts + 7, "third": starts + 14, "last": stops - 7}.items():
            events[f"the {week} {name}"] = days + (weekday - weekday_of(days)) % 7
    return events
