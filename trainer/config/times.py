"""This module parses the times and durations in a job file.

Both are held as integers: in microseconds or, where the time column holds plain numbers, in millionths.
"""

import re
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

MILLION = 1_000_000
HOUR = 3600 * MILLION
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_746 * MILLION  # the mean length of a calendar month

_FIXED = {"w": WEEK, "d": DAY, "h": HOUR, "min": 60 * MILLION, "s": MILLION, "ms": 1000, "steps": MILLION}
_MONTHS = {"y": 12, "mo": 1}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) ?([a-z]+)")
_NUMBER = re.compile(r"-?\d{1,13}(\.\d+)?")
_OFFSET = re.compile(r"([-+])([01]\d):([0-5]\d)")


@dataclass(frozen=True)
class Duration:
    """A Duration is a fixed `length` or, if `months` is set, that many calendar months of about that length."""

    length: int
    months: int = 0

    @classmethod
    def of_months(cls, months: int) -> "Duration":
        """Return a duration of this many calendar months."""
        return cls(months * MONTH, months)

    def __str__(self) -> str:
        if self.months:
            return f"{self.months}mo"
        unit = next((unit for unit, size in _FIXED.items() if self.length % size == 0), "ms")
        return f"{Decimal(self.length) / _FIXED[unit]:f}{unit}"


def parse_duration(text: str) -> Duration | None:
    """Return the duration in a text such as `28d`, `15min` or `3mo`, or None if it is not one."""
    match = _DURATION.fullmatch(text)
    if not match:
        return None
    count, unit = Decimal(match[1]), match[2]
    if unit in _MONTHS and count and count * _MONTHS[unit] % 1 == 0:
        duration = Duration.of_months(int(count * _MONTHS[unit]))
    else:
        duration = Duration(int(count * _FIXED.get(unit, 0)))
    return duration if 0 < duration.length < 1 << 61 else None


def parse_number(text: str) -> int | None:
    """Return a plain number in millionths, or None if the text is not one or is too large."""
    number = int(Decimal(text) * MILLION) if _NUMBER.fullmatch(text) else None
    return number if number is not None and abs(number) < 1 << 62 else None


def parse_zone(name: str) -> tzinfo | None:
    """Return the time zone for a name such as `Europe/Madrid` or `+01:00`, or None if there is no such zone."""
    if match := _OFFSET.fullmatch(name):
        return timezone(int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3])))
    try:
        return zoneinfo.ZoneInfo(name) if name != "localtime" else None
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None


def parse_date(text: str, zone: str = "") -> int | None:
    """Return an ISO date, timestamp, year or month in microseconds since 1970, or None if the text is not one.

    A time without an offset is read in `zone`, or else in UTC.
    """
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        text = (text + "-01-01")[:10]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=parse_zone(zone) if zone else UTC)
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
