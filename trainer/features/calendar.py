"""Calendar inputs are made from the local time: waves of its place in the day, week and year, and holidays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config.sections import Columns
from trainer.config.times import DAY, MILLION
from trainer.data.schedule import first_day, holiday_days, month_of
from trainer.data.timeline import LATEST, Step
from trainer.formats.values.zones import FIRST_DAY, LAST_DAY, Zone

# Seconds in the cycle, and how many harmonics of it are used.
_CYCLES = {"hour": (86_400, 4), "weekday": (604_800, 3), "yearday": (31_556_952, 2)}


def cycles_seen(step: Step, steps: int) -> list[str]:
    """Return the cycles that are longer than two steps, and that fit at least 1.5 times into `steps` steps."""
    lengths = {name: seconds * MILLION for name, (seconds, _) in _CYCLES.items()}
    return [name for name, length in lengths.items() if 2 * step.length < length <= steps * step.length / 1.5]


def width(waves: Sequence[str], holidays: Sequence[str] = ()) -> int:
    """Return how many inputs these waves and holidays make."""
    return sum(2 * _CYCLES[name][1] for name in waves) + len(holidays)


@dataclass(frozen=True)
class CalendarInputs:
    """CalendarInputs computes the calendar inputs from times, in NumPy or in TensorFlow.

    The zone and the holidays are lookup tables, so that the exported model needs no library for them.
    """

    zone: str = ""
    days: int = 1  # the days that a step covers
    months: int = 0  # the months that a step covers, if it goes by months

    @classmethod
    def of(cls, step: Step) -> "CalendarInputs":
        """Return the calendar inputs for data with this step and its zone."""
        return cls(step.zone.name, max(1, round(step.length / DAY)), step.months)

    def __call__(self, columns: Columns, seconds: Any, xp: ModuleType = np, counted: Any = 1.0) -> Any:
        """Return the inputs, [..., width], for int64 seconds since 1970. `xp` is NumPy, or TensorFlow to export.

        Holidays are left out where `counted` is 0.
        """
        cast, take = (np.asarray, _take) if xp is np else (xp.cast, xp.gather)
        if self.zone:
            changes, offsets = (each // MILLION for each in Zone.named(self.zone).table)
            places = xp.searchsorted(np.append(changes, LATEST), xp.reshape(seconds, [-1]), "right")
            seconds = seconds + xp.reshape(take(offsets, xp.minimum(places, len(changes))), xp.shape(seconds))
        days, parts = seconds // 86_400, []
        for name in columns.calendar:
            period, harmonics = _CYCLES[name]
            moment = cast(seconds if name == "hour" else days * 86_400, xp.float64) % period
            phases = [moment * (2 * np.pi * (harmonic + 1) / period) for harmonic in range(harmonics)]
            parts += [wave(phase) for phase in phases for wave in (xp.sin, xp.cos)]
        for region in columns.holidays:
            rows = xp.minimum(xp.maximum(days, FIRST_DAY), LAST_DAY) - FIRST_DAY
            counts = take(_holiday_counts(region, self.days, self.months), rows)
            parts.append(cast(counts, xp.float64) * cast(counted, xp.float64))
        return cast(xp.stack(parts, axis=-1), xp.float32)


@cache
def _holiday_counts(name: str, days: int, months: int) -> Array:
    """Return, for each day, the number of holidays in the step that begins on it or, for months, in its month."""
    starts = np.arange(FIRST_DAY, LAST_DAY + 1)
    stops = starts + days
    if months:
        starts, stops = (first_day(month_of(starts * DAY) + ahead) for ahead in (0, months))
    holidays = holiday_days(name)
    return np.asarray(np.minimum(np.searchsorted(holidays, stops) - np.searchsorted(holidays, starts), 255), np.uint8)


def _take(table: Array, places: Array) -> Array:
    return np.asarray(table[places])
