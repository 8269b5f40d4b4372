"""Calendar inputs are made from the local time: its place in the day, week, month and year, and holidays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config.sections import Columns
from trainer.config.times import DAY, MILLION, MONTH, WEEK
from trainer.data.prepare import Prepared
from trainer.data.schedule import first_day, holiday_days, month_of
from trainer.data.timeline import LATEST
from trainer.formats.values.zones import FIRST_DAY, LAST_DAY, Zone

ALL_DAYS = np.arange(FIRST_DAY, LAST_DAY + 1)  # The tables have a row for each.
# Seconds in the cycle, and how many harmonics of it are used.
_CYCLES = {"hour": (86_400, 4), "weekday": (604_800, 3), "yearday": (31_556_952, 2)}
_MONTHDAY_INPUTS = 2  # the days since the month's first, and until its last
_FEWEST_MONTHS = 6  # It takes this many to tell a day of the month from chance.


def cycles_seen(step: int, span: int) -> list[str]:
    """Return the cycles that are longer than two steps, and that fit often enough into a span of microseconds."""
    lengths = {name: seconds * MILLION for name, (seconds, _) in _CYCLES.items()}
    seen = {name for name, length in lengths.items() if 2 * step < length <= span / 1.5}
    if step <= WEEK and span >= _FEWEST_MONTHS * MONTH:
        seen.add("monthday")
    return [name for name in ("hour", "weekday", "monthday", "yearday") if name in seen]


def width(cycles: Sequence[str], holidays: Sequence[str] = (), waves: bool = True) -> int:
    """Return how many inputs these cycles and holidays make."""
    widths = {name: 2 * harmonics if waves else 1 for name, (_, harmonics) in _CYCLES.items()}
    return sum(widths.get(name, _MONTHDAY_INPUTS) for name in cycles) + len(holidays)


def operations(xp: ModuleType) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the functions that cast an array and that look places up in a table, for NumPy or TensorFlow."""
    return (np.asarray, np.take) if xp is np else (xp.cast, xp.gather)


def table_rows(local: Any, xp: ModuleType) -> Any:
    """Return the place among `ALL_DAYS` of each of these local seconds."""
    return xp.minimum(xp.maximum(local // 86_400, FIRST_DAY), LAST_DAY) - FIRST_DAY


@dataclass(frozen=True)
class CalendarInputs:
    """CalendarInputs computes the calendar inputs from times, in NumPy or in TensorFlow.

    The zone and the holidays are lookup tables, so that the exported model needs no library for them.
    """

    zone: str = ""
    days: int = 1  # the days that a step covers
    months: int = 0  # the months that a step covers, if it goes by months
    by_end: bool = False  # whether a step's time is its last day, or lies in its last month
    waves: bool = True  # If not, as for plain rows, a cycle is one number from -3 to 3, which is easier to cut.
    shows_monthday: bool = True  # If not, its inputs are 0: where it has no effect, it only helps to learn by heart.

    @classmethod
    def of(cls, prepared: Prepared) -> "CalendarInputs":
        """Return the calendar inputs for this data's step and zone."""
        step = prepared.step
        local = step.zone.local(np.array([prepared.last_time]))
        by_end = step.months > 1 and month_of(local + WEEK)[0] > month_of(local)[0]
        return cls(
            step.zone.name, max(1, round(step.length / DAY)), step.months, bool(by_end), bool(prepared.job.window)
        )

    def local(self, seconds: Any, xp: ModuleType = np) -> Any:
        """Return int64 seconds since 1970 by the local clock."""
        if not self.zone:
            return seconds
        changes, offsets = (each // MILLION for each in Zone.named(self.zone).table)
        places = xp.searchsorted(np.append(changes, LATEST), xp.reshape(seconds, [-1]), "right")
        return seconds + xp.reshape(operations(xp)[1](offsets, xp.minimum(places, len(changes))), xp.shape(seconds))

    def periods(self, days: Array) -> tuple[Array, Array]:
        """Return the first day of the step that each of these days names, and the day after its last."""
        if self.months:
            months = month_of(days * DAY) - (self.months - 1 if self.by_end else 0)
            return first_day(months), first_day(months + self.months)
        starts = days - (self.days - 1 if self.by_end else 0)
        return starts, starts + self.days

    def __call__(self, columns: Columns, seconds: Any, xp: ModuleType = np, counted: Any = 1.0) -> Any:
        """Return the inputs, [..., width], for int64 seconds since 1970. `xp` is NumPy, or TensorFlow to export.

        Holidays are left out where `counted` is 0.
        """
        (cast, take), seconds = operations(xp), self.local(seconds, xp)
        rows, parts = table_rows(seconds, xp), []
        for name in columns.calendar:
            if name == "monthday":
                shown = float(self.shows_monthday)
                parts += [shown * (cast(take(each, rows), xp.float64) / 15 - 1) for each in _days_in_month()]
                continue
            period, harmonics = _CYCLES[name]
            moment = cast(seconds if name == "hour" else seconds // 86_400 * 86_400, xp.float64) % period
            if not self.waves:  # 1970 began on a Thursday.
                parts.append((moment + (3 * 86_400 if name == "weekday" else 0)) % period * (6 / period) - 3)
                continue
            phases = [moment * (2 * np.pi * (harmonic + 1) / period) for harmonic in range(harmonics)]
            parts += [wave(phase) for phase in phases for wave in (xp.sin, xp.cos)]
        for region in columns.holidays:
            counts = take(_holiday_counts(region, self), rows)
            parts.append(cast(counts, xp.float64) * cast(counted, xp.float64))
        return cast(xp.stack(parts, axis=-1), xp.float32)


@cache
def _days_in_month() -> tuple[Array, Array]:
    """Return, for each day, how many days of its month lie before it, and how many after it."""
    months = month_of(ALL_DAYS * DAY)
    return (ALL_DAYS - first_day(months)).astype(np.uint8), (first_day(months + 1) - 1 - ALL_DAYS).astype(np.uint8)


@cache
def _holiday_counts(name: str, calendar: CalendarInputs) -> Array:
    """Return, for each day, the number of holidays in the step that it names."""
    before, through = np.searchsorted(holiday_days(name), calendar.periods(ALL_DAYS))
    return np.asarray(np.minimum(through - before, 255), np.uint8)
