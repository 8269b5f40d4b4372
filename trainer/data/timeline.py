"""This module does arithmetic on times in steps, and shows times to people."""

from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import limits
from trainer.codec import Array
from trainer.config.times import DAY, HOUR, MILLION, MONTH, WEEK, Duration, parse_duration, parse_number
from trainer.data import schedule
from trainer.data.schedule import YEAR, Monthly, Schedule, day_of, first_day, month_of
from trainer.errors import InputError
from trainer.formats.values.zones import Zone, with_offsets

EARLIEST, LATEST = -(1 << 62), 1 << 62
_MONTH_SLACK = 3 * DAY  # how far a run of calendar months can be from their mean
_RECENT_STEPS = 14
NO_ZONE = Zone.named("")


def add_months(times: Array, months: Array | int, day: int = 31) -> Array:
    """Return the same day `months` months later.

    The last day of a month stands for the day `day`. If it is later than `day`, it stays the last day.
    """
    days, month = times // DAY, month_of(times)
    day_of_month = days - first_day(month) + 1
    wanted = np.where(days + 1 == first_day(month + 1), np.where(day_of_month > day, 31, day), day_of_month)
    return np.asarray(day_of(month + months, wanted) * DAY + times % DAY)


@dataclass(frozen=True, eq=False)
class Step:
    """A Step says how a series' times follow one another: at a fixed distance, by calendar months, or as observed.

    Times are instants. Where steps keep to the clocks of `zone`, a day can have 23 or 25 hours.
    """

    length: int  # for months and observed times, the usual one
    dated: bool
    months: int = 0
    observed: Array | None = None
    zone: Zone = NO_ZONE
    by_clock: bool = False
    day: int = 31  # the day of the month that a shorter month's last stands for
    schedule: Schedule | None = None  # of months that roll to a working day, or of observed times beyond the data
    caveat: str = ""  # why the times beyond the data may be wrong, and the way out

    @classmethod
    def given(cls, text: str, dated: bool) -> "Step":
        """Return the step that a `window.step` such as `1d` names. Refuse one that does not suit the times."""
        duration = parse_duration(text) if dated else Duration(parse_number(text) or 0)
        if not duration or not duration.length:
            kind = "dates; give a duration such as 1d" if dated else "numbers; give a number such as 1"
            raise InputError(f"window.step is {text}, but the times are {kind}.")
        return cls(duration.length, dated, duration.months)

    @classmethod
    def most_common(cls, distances: Counter[int], dated: bool) -> "Step":
        """Return the step that most of these distances have. Distances near whole months count as months."""
        if not distances:
            return cls(DAY if dated else MILLION, dated)
        usual = min(distances, key=lambda distance: (-distances[distance], distance))
        if dated:
            for months in (1, 2, 3, 4, 6, 12):
                near = [count for each, count in distances.items() if abs(each - months * MONTH) <= _MONTH_SLACK]
                # Many distances of exactly 28 or 30 days are a fixed step.
                if sum(near) >= distances[usual] and (len(near) > 1 or sum(near) <= 2):
                    return cls(months * MONTH, dated, months)
        return cls(usual, dated)

    def to_json(self) -> dict[str, Any]:
        """Return the step as a run stores it, which is without the observed times and the caveat."""
        plain = {name: getattr(self, name) for name in ("length", "dated", "months", "by_clock", "day")}
        return plain | {"zone": self.zone.name, "schedule": schedule.to_json(self.schedule)}

    @classmethod
    def from_json(cls, stored: dict[str, Any] | list[Any]) -> "Step":
        """Return a step that a run has stored, in any format."""
        if isinstance(stored, list):  # as format 1 has it
            return cls(*stored)
        zone, rule = Zone.named(stored["zone"]), schedule.from_json(stored["schedule"])
        return cls(
            stored["length"], stored["dated"], stored["months"], None, zone, stored["by_clock"], stored["day"], rule
        )

    @property
    def clocks(self) -> Zone:
        """Return the zone whose clocks the steps keep to, or NO_ZONE if they keep to UTC."""
        return self.zone if self.by_clock else NO_ZONE

    @property
    def slack(self) -> int:
        """Return how far a time may be off its step, since months differ in length, and days when clocks change."""
        if self.months:
            return _MONTH_SLACK * (3 if self.schedule else 1)
        return HOUR if self.dated and self.length % DAY == 0 else 0

    @cached_property
    def _times(self) -> Array:
        """Return the observed times, extended both ways by the schedule or else by the usual distance."""
        assert self.observed is not None
        first, last = int(self.observed[0]), int(self.observed[-1])
        if self.schedule:
            reach = min(2 * limits.WINDOW_STEPS * self.schedule.spacing, 200 * YEAR)
            before = schedule.instants(self.schedule, self.clocks, first - reach, first - 1)
            after = schedule.instants(self.schedule, self.clocks, last + 1, last + reach)
        else:
            distances = np.arange(1, min(limits.WINDOW_STEPS, (LATEST >> 2) // self.length) + 1) * self.length
            before, after = first - distances[::-1], last + distances
        return np.concatenate([before, self.observed, after])

    def between(self, earlier: Array, later: Array) -> Array:
        """Return the number of steps from each earlier time to the later one, rounded up."""
        if self.observed is not None:
            return np.searchsorted(self._times, later) - np.searchsorted(self._times, earlier)
        steps: Array = -((self.clocks.nominal(earlier) - self.clocks.nominal(later) + self.slack) // self.length)
        return steps

    def follows(self, times: Array) -> Array:
        """Return, for each time but the first, whether it is one step after the one before."""
        if self.observed is not None:
            return np.asarray(np.diff(np.searchsorted(self._times, times)) == 1)
        return np.asarray(np.abs(np.diff(self.clocks.nominal(times)) - self.length) <= self.slack)

    def shift(self, times: Array, steps: Array | int) -> Array:
        """Return the times `steps` steps later, or earlier if that is negative."""
        if self.observed is not None:
            wanted = np.searchsorted(self._times, times) + steps
            known = np.clip(wanted, 0, len(self._times) - 1)
            return np.asarray(self._times[known] + (wanted - known) * self.length)
        local = self.clocks.nominal(times)
        if self.months and isinstance(self.schedule, Monthly):
            local = self.schedule.shift(local, steps * self.months)
        else:
            local = add_months(local, steps * self.months, self.day) if self.months else local + steps * self.length
        return np.where(steps == 0, times, self.clocks.instants(local)) if self.clocks else local

    def unknown(self, times: Array) -> Array:
        """Return whether each time is only a guess, as it lies after observed times that keep no schedule."""
        if self.observed is None or self.schedule:
            return np.zeros(np.shape(times), bool)
        return np.asarray(times > self.observed[-1])

    def doubt(self, times: Array) -> str:
        """Return the caveat if it concerns any of these times, and otherwise an empty text."""
        return self.caveat if self.observed is None or (times > self.observed[-1]).any() else ""

    def reach_back(self, times: Array, steps: int) -> Array:
        """Return, for each time, one that is at least `steps` steps earlier."""
        if self.observed is not None:
            return self.shift(times, -steps) - 2 * self.slack
        plain = Step(self.length, self.dated, self.months)
        return plain.shift(times, -steps) - 2 * (self.slack or self.by_clock * HOUR)

    def lately(self, time: int) -> int:
        """Return the time a short while before this one: 14 steps, or a week if that is longer.

        A delivery can be that late, and that much data shows how things stand now.
        """
        earlier = int(self.shift(np.array([time]), -_RECENT_STEPS)[0])
        return min(earlier, time - WEEK) if self.dated else earlier

    def identity(self, start: int = EARLIEST, stop: int = LATEST) -> list[Any]:
        """Return all about this step that affects the times in a range, for the name of a cache entry."""
        rule = [self.length, self.clocks.name, schedule.to_json(self.schedule)]
        if self.observed is None:
            return [*rule, self.months, self.dated, self.day]
        within = self.observed[np.searchsorted(self.observed, start) : np.searchsorted(self.observed, stop)]
        return [within, rule if stop > self.observed[-1] else None]

    def show(self, time: int) -> str:
        """Return a time as a message shows it, with no more precision than it needs."""
        times, zone = np.array([time]), NO_ZONE if self.zone.name == "UTC" else self.zone
        return str(Clock(self.dated, coarsest_unit(times, zone), zone).values(times)[0])

    def show_span(self, first: int, last: int) -> str:
        """Return a range of times as a message shows it."""
        return f"at {self.show(last)}" if first == last else f"from {self.show(first)} to {self.show(last)}"

    def __str__(self) -> str:
        if self.observed is not None:
            return "observed"
        return str(Duration(self.length, self.months)) if self.dated else f"{Decimal(self.length) / MILLION:f}"


def coarsest_unit(times: Array, zone: Zone = NO_ZONE) -> int:
    """Return the largest of a day, a second and a microsecond that all these local times are multiples of."""
    local = zone.nominal(times)
    return next(unit for unit in (DAY, MILLION, 1) if not (local % unit).any())


@dataclass(frozen=True)
class Clock:
    """A Clock says how a data set's times are shown: as dates, timestamps, integers or decimals."""

    dated: bool
    unit: int
    zone: Zone = NO_ZONE
    offsets: bool = False  # whether the files give them; then even a day is shown with its midnight and offset

    def stepping(self, step: Step) -> "Clock":
        """Return a clock that is fine enough for times made by this step: a step after midnight may be no midnight."""
        if step.months or (step.observed is not None and step.schedule):
            return self
        return replace(self, unit=min(self.unit, coarsest_unit(np.array([step.length]))))

    def column(self, times: Array) -> pa.Array:
        """Return the times as an Arrow column of the type that output files have."""
        if not self.dated:
            return pa.array(times // MILLION if self.unit >= MILLION else times / MILLION)
        if self.unit == DAY and not self.offsets:
            return pa.array((self.zone.local(times) // DAY).astype("datetime64[D]"))
        unit, name = (1, "us") if self.unit == 1 else (MILLION, "s")
        return pa.array(times // unit, pa.timestamp(name, self.zone.name or None))

    def local(self, times: Array) -> Array:
        """Return the times by the local clock and without a zone, for the axis of a chart."""
        local = Clock(self.dated, self.unit).column(self.zone.local(times))
        return np.asarray(local.to_numpy(zero_copy_only=False))

    def values(self, times: Array) -> list[Any]:
        """Return the times for JSON: as texts if they are dates, and otherwise as numbers."""
        column = self.column(times)
        if self.dated:
            column = with_offsets(column) if getattr(column.type, "tz", None) else pc.cast(column, pa.string())
        shown: list[Any] = column.to_pylist()
        return shown
