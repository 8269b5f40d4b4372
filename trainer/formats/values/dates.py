"""Dates as people spell them are read here, as microseconds since 1970.

An impossible one, like February 30, is invalid.
"""

import threading
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.config.times import DAY, HOUR, MILLION, WEEK
from trainer.errors import InputError
from trainer.formats.cells import Integers, Mask, mask, matching, without
from trainer.formats.values import periods
from trainer.formats.values.zones import NO_OFFSET

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
} | {"sept": 9}
# Hours ahead of UTC. CST and IST are not among them, as each is the name of several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2}
_ZONES |= {"eet": 2, "eest": 3, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_MONTH = rf"(?:{'|'.join(name[:3] for name in _MONTHS.split())})[a-z]*"
_NAME = rf"(?P<month>{_MONTH})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FULL_YEAR = r"(?P<year>\d{4})"
_OFFSET = r"[-+]\d\d?(?::?\d\d)?"
_ZONE = rf" *\(?(?P<zone>{'|'.join(_ZONES)}|(?:utc|gmt)?{_OFFSET}(?: utc)?)?\)?(?:\[[\w/+-]+\])?"
_FRACTION = r"(?:[.,](?P<fraction>\d{1,6})\d*)?"
_CLOCK = (
    rf"(?:(?:t|_|,? +(?:at )?)(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d?)(?:[:.](?P<second>\d\d?){_FRACTION})?)?"
    rf" *(?:(?P<half>[ap])\.?m\.?)?{_ZONE})?"
)
_DIGITS_CLOCK = rf"(?:[t _]?(?P<hour>\d\d)(?:(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?)?{_ZONE})?"
_EITHER_ORDER = rf"(?P<day>\d\d?)(?P<between>[-/.]) ?(?P<month>\d\d?)[-/.] ?{_YEAR}{_CLOCK}"
_QUARTER = r"(?:q|qtr ?|quarter |k|t)0?(?P<quarter>\d)"
_WEEK = r"(?:w|wk ?|week ?|cw ?)(?P<week>\d\d?)"
_SPELLINGS = (
    rf"{_FULL_YEAR}[-/. ](?P<month>\d\d?|{_MONTH})[-/. ](?P<day>\d\d?){_CLOCK}",
    _EITHER_ORDER,
    rf"{_FULL_YEAR}(?P<month>\d\d)(?P<day>\d\d){_DIGITS_CLOCK}",
    rf"{_FULL_YEAR}(?P<month>\d\d)(?P<day>\d\d){_CLOCK}",
    rf"{_FULL_YEAR}[-/_ ]?{_WEEK}(?:-?(?P<weekday>\d))?",
    rf"{_FULL_YEAR}(?:u|[-/_ ]kw ?)(?P<week>\d\d?)",  # 2020KW01 is a Dutch quarter, not a German week
    rf"k?{_WEEK},?[-/_ ]{_FULL_YEAR}",
    rf"kw (?P<week>\d\d?),?[-/ ]{_FULL_YEAR}",
    rf"{_FULL_YEAR}[-/_: ]?{_QUARTER}",
    rf"{_QUARTER}(?:[-/_ ]'?|'){_YEAR}",
    rf"(?P<quarter>\d)q[-/ ]?{_YEAR}",
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_CLOCK}",
    rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}{_CLOCK}",
    rf"{_FULL_YEAR}(?:[-/_: ]?mm?|[-/_ ])?(?P<month>\d\d)",
    rf"{_FULL_YEAR}(?:[-/_: ]?m|[-/_ ])(?P<month>\d)",
    rf"{_FULL_YEAR}[-/_ ]?{_NAME}",
    rf"(?P<month>\d\d?)[-/ ]{_FULL_YEAR}",
    rf"{_NAME},?[-/ ]?{_FULL_YEAR}",
    rf"{_NAME}(?:[- ]'?|')(?P<year>\d\d)",
    rf"{_FULL_YEAR}m(?P<month>\d\d)d(?P<day>\d\d)",
    rf"{_FULL_YEAR}-d?(?P<yearday>\d{{3}})",
    rf"{_FULL_YEAR}[-/_ ]?[hs]0?(?P<semester>\d)",
    rf"[hs](?P<semester>\d)[-/_ ]{_FULL_YEAR}",
    rf"{_FULL_YEAR}(?:[- ]?a0?1|jj00)",
)
_local = threading.local()


@dataclass(frozen=True)
class Spelt:
    """Spelt holds the clock time that each text spells, read once with the day first and once with the month first."""

    day_first: Integers
    day_first_valid: Mask
    month_first: Integers
    month_first_valid: Mask
    offsets: Integers
    dotted: Mask  # 03.04.2020, which hardly anybody writes month first
    swappable: Mask  # written with the day and the month as numbers, before the year
    short_year: Mask  # written in two digits; `in_century` has yet to place it
    year_first: bool  # whether 20/03/04 and its like fit a two-digit year in front at least as well

    @staticmethod
    def of(texts: pa.Array) -> "Spelt":
        """Read each text by the first spelling that fits it. A period or an interval is read as its start."""
        times = np.zeros((2, len(texts)), np.int64)
        valid = np.zeros((2, len(texts)), bool)
        offsets = np.full(len(texts), NO_OFFSET)
        dotted, swappable, short_year = np.zeros((3, len(texts)), bool)
        year_first = False
        left = np.arange(len(texts))
        texts = periods.starts(pc.replace_substring_regex(pc.utf8_lower(texts), "[\u00a0\u202f]", " "))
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
            short_year[rows] = mask(pc.equal(pc.binary_length(parts["year"]), 2))
            if spelling == _EITHER_ORDER:
                swappable[rows] = True
                swapped = parts | {"day": parts["month"], "month": parts["day"]}
                times[1, rows], valid[1, rows] = _moments(swapped)
                dotted[rows] = mask(pc.equal(parts["between"], "."))
                year_first = _fits_year_first(parts, times[:, rows], valid[:, rows])
            if "zone" in parts:
                offsets[rows], known = _offsets(parts["zone"])
                valid[:, rows] &= known
        return Spelt(times[0], valid[0], times[1], valid[1], offsets, dotted, swappable, short_year, year_first)


def _fits_year_first(parts: dict[str, pa.Array], times: Integers, valid: Mask) -> bool:
    """Say whether dates like 20/03/04 fit a two-digit year in front at least as well as one at the end.

    The right reading spans less time, since the wrong one spreads the days of one month over decades.
    """
    if not all(matching(parts[part], r"^\d\d$").all() for part in ("year", "day")):
        return False
    other, fits = _moments(parts | {"day": parts["year"], "year": parts["day"]})
    spans = [_span(reading[ok]) for reading, ok in zip(times, valid, strict=True) if ok.any()]
    return bool(fits.all() and spans and _span(other) <= min(spans))


def _span(times: Integers) -> int:
    """Return the time from the first to the last, wherever the century is cut."""
    return int(min(np.ptp(in_century(times, last)) for last in (2025, 2075)))


def years_of(times: Integers) -> Integers:
    """Return the year of each time."""
    return times.astype("datetime64[us]").astype("datetime64[Y]").astype(np.int64) + 1970


def full_years(years: Integers, last_year: int) -> Integers:
    """Return the years with the same last two digits, among the hundred that end with `last_year`."""
    return last_year - (last_year - years) % 100


def in_century(times: Integers, last_year: int) -> Integers:
    """Return the same dates and clock times in the hundred years that end with `last_year`."""
    years, months = years_of(times), times.astype("datetime64[us]").astype("datetime64[M]")
    moved = months + 12 * (full_years(years, last_year) - years).astype("timedelta64[M]")
    result: Integers = times + (moved.astype("datetime64[us]") - months.astype("datetime64[us]")).astype(np.int64)
    return result


def _integers(texts: pa.Array, empty: int = 0) -> Integers:
    numbers = without(texts, mask(pc.equal(texts, ""))).cast(pa.int64())
    result: Integers = numbers.fill_null(empty).to_numpy()
    return result


def month_numbers(texts: pa.Array) -> Integers:
    """Return 1 to 12 for each month's lower-case name or number, and 0 for any other text."""
    places = pc.index_in(texts, pa.array(list(_MONTH_NUMBERS))).fill_null(-1).to_numpy()
    result: Integers = np.array([*_MONTH_NUMBERS.values(), 0])[places]
    return result


def midnight(year: Integers, month: Integers, day: Integers) -> tuple[Integers, Mask]:
    """Return the start of each day, and a mask of the days that exist."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, after = ((months + ahead).astype("datetime64[D]").astype(np.int64) for ahead in (0, 1))
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - first)
    return (first + day - 1) * DAY, valid


def time_of_day(hour: Integers, minute: Integers, second: Integers) -> tuple[Integers, Mask]:
    """Return each time since midnight, and a mask of the valid ones. 24:00 is valid, as the day's end."""
    time = hour * HOUR + (minute * 60 + second) * MILLION
    return time, (np.minimum(hour, np.minimum(minute, second)) >= 0) & (minute < 60) & (second < 60) & (time <= DAY)


def week_start(year: Integers, week: Integers) -> tuple[Integers, Mask]:
    """Return the Monday of each ISO week, and a mask of the weeks that exist in their year."""
    ones = np.ones_like(year)
    (fourth, valid), (next_year, _) = midnight(year, ones, 4 * ones), midnight(year + 1, ones, ones)
    monday = fourth - (fourth + 3 * DAY) % WEEK + (week - 1) * WEEK
    return monday, valid & (week >= 1) & (monday + 3 * DAY < next_year)


def _days(parts: dict[str, pa.Array]) -> tuple[Integers, Mask]:
    """Return the start of the day or period that each row's parts name, and a mask of the valid ones."""
    year = _integers(parts["year"])
    short = mask(pc.equal(pc.binary_length(parts["year"]), 2))
    year = np.where(short, year + 2000, year)
    ones = np.ones_like(year)

    def number(part: str) -> Integers:
        return _integers(parts[part], 1) if part in parts else ones

    if "month" in parts:
        return midnight(year, month_numbers(parts["month"]), number("day"))
    if "week" in parts:
        (monday, valid), weekday = week_start(year, number("week")), number("weekday")
        return monday + (weekday - 1) * DAY, valid & (weekday >= 1) & (weekday <= 7)
    start, valid = midnight(year, 3 * number("quarter") + 6 * number("semester") - 8, ones)
    time = start + (number("yearday") - 1) * DAY
    return time, valid & (time >= start) & (time < midnight(year + 1, ones, ones)[0])


def _moments(parts: dict[str, pa.Array]) -> tuple[Integers, Mask]:
    """Return the clock time that each row's parts name, and a mask of the valid ones."""
    time, valid = _days(parts)
    if "hour" not in parts:
        return time, valid
    hour = _integers(parts["hour"])
    if "half" in parts:
        morning, evening = (mask(pc.equal(parts["half"], half)) for half in "ap")
        valid &= ~(morning | evening) | (hour <= 12)
        hour = np.where(morning | evening, hour % 12 + 12 * evening, hour)
    clock, shown = time_of_day(hour, _integers(parts["minute"]), _integers(parts["second"]))
    fraction = _integers(pc.utf8_rpad(parts["fraction"], 6, "0"))
    return time + clock + fraction, valid & shown


def _offsets(zones: pa.Array) -> tuple[Integers, Mask]:
    """Return the UTC offset of each zone's text, or NO_OFFSET for an empty one, and a mask of the valid ones."""
    coded = zones.dictionary_encode()
    found = pc.extract_regex(coded.dictionary, r"(?P<sign>[-+])(?P<hours>\d\d??):?(?P<minutes>\d\d)?(?: |$)")
    sign, hours, minutes = found.flatten()
    offset, valid = time_of_day(_integers(hours), _integers(minutes), np.zeros(len(found), np.int64))
    offset = np.where(mask(pc.equal(sign, "-")), -offset, offset)
    named = [_ZONES.get(zone, 0) * HOUR if zone else NO_OFFSET for zone in coded.dictionary.to_pylist()]
    places = coded.indices.to_numpy()
    return (offset + np.array(named, np.int64))[places], valid[places]


def final_offsets(texts: pa.Array) -> Integers:
    """Return the UTC offset that each text ends in, or 0 if it has none."""
    coded = pc.utf8_slice_codeunits(texts.fill_null(""), -6).dictionary_encode()
    endings = pc.extract_regex(coded.dictionary, rf"(?P<zone>{_OFFSET})$").flatten()[0].fill_null("z")
    result: Integers = _offsets(endings)[0][coded.indices.to_numpy()]
    return result


def by_format(texts: pa.Array, time_format: str) -> tuple[Integers, Mask]:
    """Return the times that a strptime format reads from the texts, and a mask of the valid ones.

    DuckDB parses them, because it is strict where Arrow turns February 30 into March.
    """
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
    if "%G" in time_format:  # and week 53 of a year that has 52
        years = pc.iso_year(times.cast(pa.timestamp("us"))).cast(pa.string())
        for year in years.drop_null().unique().to_pylist():
            valid &= ~mask(pc.equal(years, year)) | mask(pc.match_substring(texts, year))
    return times.fill_null(0).to_numpy(), valid
