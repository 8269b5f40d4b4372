"""This module converts arrays of times between zones, and finds the zone that a column's UTC offsets belong to."""

import zoneinfo
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import cache, cached_property
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainer.config.times import DAY, MILLION, parse_zone

Integers = NDArray[np.int64]
NO_OFFSET = np.iinfo(np.int64).min
FIRST_DAY, LAST_DAY = -25_567, 47_846  # 1900 to 2100: what the tables of zones and holidays cover
_PROBED_DAYS = 4  # no zone has changed its clocks and changed them back in less
_SPAN_BITS = 41  # about 25 days
# Of the zones that fit some offsets, these are named first.
_USUAL = (
    *(f"Europe/{city}" for city in ("Berlin", "London", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Halifax", "Santiago")),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)


def _offset(rules: tzinfo, seconds: int) -> int:
    seconds = min(max(seconds, FIRST_DAY * 86_400), LAST_DAY * 86_400)
    return (datetime.fromtimestamp(seconds, rules).utcoffset() or timedelta()) // timedelta(microseconds=1)


@dataclass(frozen=True)
class Zone:
    """A Zone converts between instants and its clock times, both in microseconds since 1970.

    A zone without a name is false, and changes nothing.
    """

    name: str = ""

    @staticmethod
    @cache
    def named(name: str | None) -> "Zone":
        """Return the one shared zone of this name, so that its table is built only once."""
        return Zone(name or "")

    def __bool__(self) -> bool:
        return bool(self.name)

    @property
    def is_offset(self) -> bool:
        """Whether the zone is a fixed offset, such as `+01:00`."""
        return self.name.startswith(("+", "-"))

    @cached_property
    def table(self) -> tuple[Integers, Integers]:
        """The instants at which the clocks change, and the offset before the first and after each."""
        rules = parse_zone(self.name or "+00:00")
        assert rules
        days = range(FIRST_DAY, LAST_DAY, _PROBED_DAYS) if isinstance(rules, zoneinfo.ZoneInfo) else [0]
        changes, offsets = [], [_offset(rules, days[0] * 86_400)]
        for day in days:
            if (offset := _offset(rules, day * 86_400)) != offsets[-1]:
                seconds = range((day - _PROBED_DAYS) * 86_400, day * 86_400 + 1)
                changes.append(seconds[bisect_left(seconds, True, key=lambda at: _offset(rules, at) == offset)])
                offsets.append(offset)
        return np.array(changes, np.int64) * MILLION, np.array(offsets, np.int64)

    def offsets_at(self, times: Integers) -> Integers:
        """Return the UTC offset at each instant, in microseconds."""
        changes, offsets = self.table
        return offsets[np.searchsorted(changes, times, "right")]

    def local(self, times: Integers) -> Integers:
        """Return the clock time at each instant."""
        return times + self.offsets_at(times) if self else times

    def nominal(self, times: Integers) -> Integers:
        """Return clock times as `local` does, except that a day whose midnight is skipped still begins at midnight."""
        if not self:
            return times
        local, before = self.local(times), self.local(times - 1) + 1
        return np.where((before < local) & (before % DAY == 0), before, local)

    def instants(self, local: Integers, later: bool = False) -> Integers:
        """Return the instant of each clock time.

        A time that the clocks repeat gives its first instant, or its second if `later` is set. A time that they skip is
        read with the offset before the change.
        """
        if not self:
            return local
        changes, offsets = self.table
        bounds = changes + (offsets[1:] if later else np.maximum(offsets[:-1], offsets[1:]))
        return local - offsets[np.searchsorted(bounds, local, "right")]


def offset_name(offset: int) -> str:
    """Return a UTC offset in microseconds as a text such as `+01:00`."""
    minutes = round(abs(offset) / (60 * MILLION))
    return f"{'-' if offset < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"


def with_offsets(column: pa.Array) -> pa.Array:
    """Return timestamps that have a zone as text, such as `2020-03-14 18:00:00+01:00`."""
    per_unit = {"s": MILLION, "ms": 1000, "us": 1}[column.type.unit]
    times = column.cast(pa.int64()).fill_null(0).to_numpy() * per_unit
    offsets, places = np.unique(Zone.named(column.type.tz).offsets_at(times), return_inverse=True)
    local = pa.array((times + offsets[places]) // per_unit, pa.timestamp(column.type.unit)).cast(pa.string())
    names = pa.array([offset_name(offset) for offset in offsets.tolist()], pa.string())
    return pc.if_else(column.is_valid(), pc.binary_join_element_wise(local, names.take(places), ""), None)


class Offsets(TypedDict):
    """Offsets summarise which UTC offsets some times have, in the same way however the rows are cut into files."""

    zones: list[str]  # the zones that timestamp columns name
    spans: Integers  # [n, 3]: an offset, and the first and last time that has it, for every few weeks


def _spans(offsets: Integers, firsts: Integers, lasts: Integers) -> Integers:
    keys = ((firsts >> _SPAN_BITS) << 18) + offsets // MILLION
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[:1]] - 1))
    ends = np.minimum.reduceat(firsts[order], starts), np.maximum.reduceat(lasts[order], starts)
    return np.stack([offsets[order[starts]], *ends], 1)


def offsets_of(times: Integers, offsets: Integers, zone: str) -> Offsets | None:
    """Return the summary of these instants' offsets, or None if there are no instants."""
    return {"zones": [zone] if zone else [], "spans": _spans(offsets, times, times)} if len(times) else None


def merged_offsets(several: Iterable[Offsets | None]) -> Offsets | None:
    """Return several summaries of offsets as one, or None if there is none."""
    if len(present := [each for each in several if each]) < 2:
        return present[0] if present else None
    zones = sorted({zone for each in present for zone in each["zones"]})
    return {"zones": zones, "spans": _spans(*np.concatenate([each["spans"] for each in present]).T)}


def fitting_zone(offsets: Offsets, preferred: str = "") -> Zone | None:
    """Return a zone whose clocks show all these offsets, or None if there is none.

    A zone that the columns name comes first, then `preferred`, then a fixed offset if it never changes.
    """
    spans = offsets["spans"].tolist()

    def fits(name: str) -> bool:
        rules = parse_zone(name) if name else None
        return bool(rules and all(_offset(rules, at // MILLION) == offset for offset, *ends in spans for at in ends))

    if name := next(filter(fits, (*offsets["zones"], preferred)), None):
        return Zone.named(name)
    if len({offset for offset, _, _ in spans}) == 1:
        name = offset_name(spans[0][0]) if spans[0][0] else "UTC"
        return Zone.named(name) if parse_zone(name) else None
    name = next(filter(fits, _USUAL), None) or next(filter(fits, sorted(zoneinfo.available_timezones())), None)
    return Zone.named(name) if name else None


def repeated_hour_advice(zone: Zone, time: int) -> str:
    """Return the way out for two rows at this time if it is in an hour that clocks repeat, or else an empty text."""
    local = zone.local(np.array([time]))
    around = local - np.arange(2)  # an hour may be named by its end
    zones = [zone] if zone else [Zone.named(name) for name in _USUAL]
    if not local[0] % DAY or not any((each.instants(around) < each.instants(around, True)).any() for each in zones):
        return ""
    if not zone:
        return "Clocks go back in that hour, so both rows may be real. Set data.timezone to the zone of the times."
    return (
        f"The clocks in {zone.name} go back in that hour, so both rows may be real. Put them in one file, in the "
        "order of time, or list the flag that marks the repeated hour last under columns.time."
    )
