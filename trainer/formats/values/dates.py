"""Dates as people spell them, to microseconds since 1970. Strict: February 30 is no date."""

import threading
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.config.times import DAY, HOUR, MILLION
from trainer.errors import InputError
from trainer.formats.cells import Integers, Mask, mask, matching, without

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
} | {"sept": 9, "q1": 1, "q2": 4, "q3": 7, "q4": 10}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_ZONE = r" *(?P<zone>z|utc|gmt|(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?(?: utc)?)?"
_FRACTION = r"(?:[.,](?P<fraction>\d{1,6})\d*)?"
_CLOCK = (
    rf"(?:(?:t|_|,? +(?:at )?)(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d?)(?:[:.](?P<second>\d\d?){_FRACTION})?)?"
    rf" *(?:(?P<half>[ap])\.?m\.?)?{_ZONE})?"
)
_DIGITS_CLOCK = rf"(?:[t _]?(?P<hour>\d\d)(?:(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?)?{_ZONE})?"
_EITHER_ORDER = rf"(?P<day>\d\d?)(?P<between>[-/.]) ?(?P<month>\d\d?)[-/.] ?{_YEAR}{_CLOCK}"
_SPELLINGS = (
    rf"(?P<year>\d{{4}})[-/. ](?P<month>\d\d?|[a-z]{{3,9}})[-/. ](?P<day>\d\d?){_CLOCK}",
    _EITHER_ORDER,
    rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_DIGITS_CLOCK}",
    rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_CLOCK}",
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_CLOCK}",
    rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}{_CLOCK}",
    r"(?P<year>\d{4})[-/m ](?P<month>\d\d?|[a-z]{3,9})",
    r"(?P<year>\d{4})(?P<month>\d\d)",
    r"(?P<year>\d{4})[- ]?(?P<month>q\d)",
    r"(?P<month>\d\d?|[a-z]{3,9}|q\d)[-/ ](?P<year>\d{4})",
)
_local = threading.local()


@dataclass(frozen=True)
class Spelt:
    """What texts say. Where day and month could be either way round, both readings are given."""

    day_first: Integers
    day_first_valid: Mask
    month_first: Integers
    month_first_valid: Mask
    zoned: Mask
    dotted: Mask  # 03.04.2020, which nobody writes month first
    year_first: bool  # whether 20/03/04 and its like fit a two-digit year in front at least as well

    @staticmethod
    def of(texts: pa.Array) -> "Spelt":
        """Read each text by the first spelling that fits it."""
        times = np.zeros((2, len(texts)), np.int64)
        valid = np.zeros((2, len(texts)), bool)
        zoned, dotted = np.zeros((2, len(texts)), bool)
        year_first = False
        left = np.arange(len(texts))
        texts = pc.replace_substring_regex(pc.utf8_lower(texts), "[\u00a0\u202f]", " ")
        for spelling in _SPELLINGS:
            if not len(left):
                break
            found = pc.extract_regex(texts.take(left), f"^{_WEEKDAY}{spelling}$")
            fits = mask(found.is_valid())
            rows, left = left[fits], left[~fits]
            if not len(rows):
                continue
            parts = dict(zip(found.type.names, found.filter(fits).flatten(), strict=True))
            times[:, rows], valid[:, rows] = _moments(parts)
            if "zone" in parts:
                zoned[rows] = mask(pc.not_equal(parts["zone"], ""))
            if spelling == _EITHER_ORDER:
                swapped = parts | {"day": parts["month"], "month": parts["day"]}
                times[1, rows], valid[1, rows] = _moments(swapped)
                dotted[rows] = mask(pc.equal(parts["between"], "."))
                year_first = _fits_year_first(parts, times[:, rows], valid[:, rows])
        return Spelt(times[0], valid[0], times[1], valid[1], zoned, dotted, year_first)


def _fits_year_first(parts: dict[str, pa.Array], times: Integers, valid: Mask) -> bool:
    """Read the wrong way round, the days of one month spread over decades: the right way spans less."""
    if not all(matching(parts[part], r"^\d\d$").all() for part in ("year", "day")):
        return False
    other, fits = _moments(parts | {"day": parts["year"], "year": parts["day"]})
    spans = [np.ptp(reading[ok]) for reading, ok in zip(times, valid, strict=True) if ok.any()]
    return bool(fits.all() and spans and np.ptp(other) <= min(spans))


def _integers(texts: pa.Array, empty: int = 0) -> Integers:
    numbers = without(texts, mask(pc.equal(texts, ""))).cast(pa.int64())
    result: Integers = numbers.fill_null(empty).to_numpy()
    return result


def month_numbers(texts: pa.Array) -> Integers:
    """1 to 12 for a month's lower-case name or its number; otherwise 0."""
    places = pc.index_in(texts, pa.array(list(_MONTH_NUMBERS))).fill_null(-1).to_numpy()
    result: Integers = np.array([*_MONTH_NUMBERS.values(), 0])[places]
    return result


def midnight(year: Integers, month: Integers, day: Integers) -> tuple[Integers, Mask]:
    """The start of each day, and whether the calendar has it."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, after = ((months + ahead).astype("datetime64[D]").astype(np.int64) for ahead in (0, 1))
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - first)
    return (first + day - 1) * DAY, valid


def time_of_day(hour: Integers, minute: Integers, second: Integers) -> tuple[Integers, Mask]:
    """The time since midnight, and whether a clock shows it; 24:00 is the day's end."""
    time = hour * HOUR + (minute * 60 + second) * MILLION
    return time, (np.minimum(hour, np.minimum(minute, second)) >= 0) & (minute < 60) & (second < 60) & (time <= DAY)


def _moments(parts: dict[str, pa.Array]) -> tuple[Integers, Mask]:
    year = _integers(parts["year"])
    short = mask(pc.equal(pc.binary_length(parts["year"]), 2))
    year = np.where(short, year + np.where(year < 69, 2000, 1900), year)  # as strptime's %y
    day = _integers(parts["day"]) if "day" in parts else np.ones_like(year)
    time, valid = midnight(year, month_numbers(parts["month"]), day)
    if "hour" not in parts:
        return time, valid
    hour = _integers(parts["hour"])
    if "half" in parts:
        morning, evening = (mask(pc.equal(parts["half"], half)) for half in "ap")
        valid &= ~(morning | evening) | (hour <= 12)
        hour = np.where(morning | evening, hour % 12 + 12 * evening, hour)
    clock, shown = time_of_day(hour, _integers(parts["minute"]), _integers(parts["second"]))
    fraction = _integers(pc.utf8_rpad(parts["fraction"], 6, "0"))
    offset, known = _offsets(parts["zone"])
    return time + clock + fraction - offset, valid & shown & known


def _offsets(zones: pa.Array) -> tuple[Integers, Mask]:
    coded = zones.dictionary_encode()
    found = pc.extract_regex(coded.dictionary, r"(?P<sign>[-+])(?P<hours>\d\d??):?(?P<minutes>\d\d)?(?: |$)")
    sign, hours, minutes = found.flatten()
    offset, valid = time_of_day(_integers(hours), _integers(minutes), np.zeros(len(found), np.int64))
    places = coded.indices.to_numpy()
    return np.where(mask(pc.equal(sign, "-")), -offset, offset)[places], valid[places]


def by_format(texts: pa.Array, time_format: str) -> tuple[Integers, Mask]:
    """Texts read by a strptime format. DuckDB's is strict, where Arrow's turns February 30 into March."""
    import duckdb

    if not hasattr(_local, "database"):
        closed = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
        _local.database = duckdb.connect(config={"threads": 1, **dict.fromkeys(closed, False)})
    moment = duckdb.FunctionExpression(
        "try_strptime", duckdb.ColumnExpression("text"), duckdb.ConstantExpression(time_format)
    )
    try:
        table = _local.database.from_arrow(pa.table({"text": texts}))
        times = table.select(duckdb.FunctionExpression("epoch_us", moment)).to_arrow_table().column(0)
    except duckdb.Error as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"data.time_format {time_format!r} is no strptime format: {reason}") from None
    times = times.combine_chunks()
    valid = mask(times.is_valid()) & matching(texts, r"\d")  # DuckDB also takes the word `epoch`
    return times.fill_null(0).to_numpy(), valid
