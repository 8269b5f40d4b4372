"""Time in steps: what follows what, and how a time is shown."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config.times import DAY, HOUR, MILLION, MONTH, Duration, parse_duration, parse_number
from trainer.errors import InputError

EARLIEST, LATEST = -(1 << 62), 1 << 62
_MONTH_SLACK = 3 * DAY  # how far a run of calendar months can be from their mean


def add_months(times: Array, months: Array | int) -> Array:
    """The same day so many months on; a month's last day stays the last."""
    moments = np.asarray(times).astype("datetime64[us]")
    month, day = moments.astype("datetime64[M]"), moments.astype("datetime64[D]")
    start, last = (month + months).astype("datetime64[D]"), (month + months + 1).astype("datetime64[D]") - 1
    was_last = (day + 1).astype("datetime64[M]") != month
    moved = np.where(was_last, last, np.minimum(start + (day - month.astype("datetime64[D]")), last))
    shifted: Array = (moved + (moments - day)).astype(np.int64)
    return shifted


@dataclass(frozen=True, eq=False)
class Step:
    """The distance between a series' rows: fixed, calendar months, or from one observed time to the next."""

    length: int  # for months and observed times, the usual one
    dated: bool
    months: int = 0
    observed: Array | None = None

    @classmethod
    def given(cls, text: str, dated: bool) -> "Step":
        duration = parse_duration(text) if dated else Duration(parse_number(text) or 0)
        if not duration or not duration.length:
            kind = "dates; give a duration such as 1d" if dated else "numbers; give a number such as 1"
            raise InputError(f"window.step is {text}, but the times are {kind}.")
        return cls(duration.length, dated, duration.months)

    @classmethod
    def most_common(cls, distances: Counter[int], dated: bool) -> "Step":
        if not distances:
            return cls(DAY if dated else MILLION, dated)
        usual = min(distances, key=lambda distance: (-distances[distance], distance))
        for months in (1, 2, 3, 4, 6, 12) if dated else ():
            near = [count for distance, count in distances.items() if abs(distance - months * MONTH) <= _MONTH_SLACK]
            # Many distances of exactly 28 or 30 days are a fixed step.
            if sum(near) >= distances[usual] and (len(near) > 1 or sum(near) <= 2):
                return cls(months * MONTH, dated, months)
        return cls(usual, dated)

    @property
    def slack(self) -> int:
        """Months differ in length, and so do days when the clocks change."""
        return _MONTH_SLACK if self.months else HOUR if self.dated and self.length % DAY == 0 else 0

    def between(self, earlier: Array, later: Array) -> Array:
        """Whole steps from one time to another, rounded up."""
        if self.observed is not None:
            return np.searchsorted(self.observed, later) - np.searchsorted(self.observed, earlier)
        steps: Array = -((earlier - later + self.slack) // self.length)
        return steps

    def follows(self, times: Array) -> Array:
        """For each time but the first, whether it is one step after the one before."""
        if self.observed is not None:
            distance, wanted = np.diff(np.searchsorted(self.observed, times)), 1
            return np.asarray(distance == wanted)
        return np.asarray(np.abs(np.diff(times) - self.length) <= self.slack)

    def shift(self, times: Array, steps: Array | int) -> Array:
        """The times so many steps on. Past the observed times, the usual distance stands in."""
        if self.observed is not None:
            wanted = np.searchsorted(self.observed, times) + steps
            known = np.clip(wanted, 0, len(self.observed) - 1)
            return np.asarray(self.observed[known] + (wanted - known) * self.length)
        return add_months(times, steps * self.months) if self.months else times + steps * self.length

    def reach_back(self, times: Array, steps: int) -> Array:
        """A time no later than so many steps before each."""
        return self.shift(times, -steps) - 2 * self.slack

    def identity(self, start: int = EARLIEST, stop: int = LATEST) -> list[Any]:
        """All that this step means for the times in a range."""
        if self.observed is None:
            return [self.length, self.months, self.dated]
        return [self.observed[np.searchsorted(self.observed, start) : np.searchsorted(self.observed, stop)]]

    def __str__(self) -> str:
        if self.observed is not None:
            return "observed"
        return str(Duration(self.length, self.months)) if self.dated else f"{Decimal(self.length) / MILLION:f}"


def coarsest_unit(times: Array) -> int:
    """The largest of a day, a second and a microsecond that all these times are multiples of."""
    return next(unit for unit in (DAY, MILLION, 1) if not (times % unit).any())


@dataclass(frozen=True)
class Clock:
    """How a data set's times are shown: as dates, timestamps, integers or decimals."""

    dated: bool
    unit: int

    def column(self, times: Array) -> pa.Array:
        if not self.dated:
            return pa.array(times // MILLION if self.unit >= MILLION else times / MILLION)
        unit = {DAY: "D", MILLION: "s", 1: "us"}[self.unit]
        return pa.array((times // self.unit).astype(f"datetime64[{unit}]"))

    def values(self, times: Array) -> list[Any]:
        """As JSON holds them."""
        column = self.column(times)
        shown: list[Any] = (pc.cast(column, pa.string()) if self.dated else column).to_pylist()
        return shown


def show(time: int, dated: bool) -> str:
    times = np.array([time])
    return str(Clock(dated, coarsest_unit(times)).values(times)[0])
