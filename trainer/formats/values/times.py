"""A file's time columns become one time for each row here.

The spelling that some rows show holds for the whole file.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.config import Data
from trainer.config.times import MILLION, parse_zone
from trainer.errors import InputError
from trainer.formats import clues
from trainer.formats.cells import Faults, Integers, Mask, mask, matching, shown, try_cast, without
from trainer.formats.clues import CENTURY, DAY_FIRST, DAY_ORDER, MONTH_FIRST
from trainer.formats.conventions import Conventions
from trainer.formats.values import dates, numbers, periods
from trainer.formats.values.dates import Spelt
from trainer.formats.values.local_times import LocalTimes
from trainer.formats.values.texts import among, as_text
from trainer.formats.values.zones import NO_OFFSET, Offsets, Zone, offsets_of

PARTS = {
    **dict.fromkeys(("year", "yr", "yyyy"), "year"),
    **dict.fromkeys(("quarter", "qtr"), "quarter"),
    **dict.fromkeys(("week", "wk", "isoweek", "iso_week"), "week"),
    **dict.fromkeys(("month", "mon", "mnth", "mo"), "month"),
    **dict.fromkeys(("day", "dy", "dd"), "day"),
    **dict.fromkeys(("hour", "hr", "hh"), "hour"),
    **dict.fromkeys(("minute", "min"), "minute"),
    **dict.fromkeys(("second", "sec"), "second"),
}
_CLOCK_PARTS = ("hour", "minute", "second")
_UNIX = {"unix": 1, "unix_ms": 10**3, "unix_us": 10**6, "unix_ns": 10**9}  # how many of each unit make a second
UNIX_UNITS = {"unix": "seconds", "unix_ms": "milliseconds", "unix_us": "microseconds", "unix_ns": "nanoseconds"}
_NUMBER_FORMATS = ("number", *_UNIX, "excel")
REPEAT_FLAG = re.compile(r"(?i)dst|repeat|dupl|flag|fold")  # the name of a column that marks a repeated hour
FLAG_SET, _FLAG_UNSET = ["y", "yes", "true", "t", "1", "x", "*"], ["n", "no", "false", "f", "0", ""]
_EXCEL_1970 = 25_569 * MILLION  # in millionths of a day
_LARGEST = 4e12  # in millionths, the difference of two such numbers still fits an int64


class _Read(NamedTuple):
    """A _Read holds the times of some cells before any time zone is applied."""

    time: Integers  # as the cell's own clock shows it
    valid: Mask
    offsets: Integers | None = None
    zone: str = ""  # the zone that a timestamp column names


class Times:
    """Times reads the times of one file. `everywhere` yields the time columns of the whole file, to settle a doubt."""

    def __init__(
        self,
        names: Sequence[str],
        data: Data,
        everywhere: Callable[[], Iterator[Sequence[pa.Array]]],
        conventions: Conventions,
    ) -> None:
        time_format = data.time_format
        if time_format and time_format not in _NUMBER_FORMATS and "%" not in time_format:
            raise InputError(
                f"data.time_format is {time_format!r}; give a strptime format such as '%d/%m/%Y', "
                f"or one of {', '.join(_NUMBER_FORMATS)}."
            )
        self._flag = names[-1] if len(names) > 1 and REPEAT_FLAG.search(names[-1]) else None
        names = names[:-1] if self._flag else names
        self._name = ", ".join(names)
        self._parts = [PARTS.get(name.strip().lower()) for name in names]
        self._format = time_format
        self._everywhere = everywhere
        order = re.match(r"%-?([dm])[-/.]%-?[dm][-/.]%[yY]", time_format or "")
        self._day_first = order[1] == "d" if order else None
        self._conventions = conventions
        self._zone = Zone.named(data.timezone)
        self._local = LocalTimes(self._zone, self._name, self._conventions) if data.timezone else None
        self._order_assumed = False
        self._zoned: bool | None = None
        self._clock_ranges: bool | None = None
        self.dated = time_format != "number" if time_format else None
        self.offsets: Offsets | None = None  # of the rows read last, if they have any

    def read(
        self, columns: Sequence[pa.Array], mark: str | None, faults: Faults, series: pa.Array | None = None
    ) -> Integers:
        """Return each row's time, in microseconds since 1970 in UTC, or in millionths of a plain number.

        The columns hold Arrow dates or timestamps, or trimmed text. `mark` is the file's decimal mark, if that is
        known.
        """
        flags = self._flags(columns[-1], faults)
        columns = columns[: len(self._parts)]
        for column in columns:
            faults.add(self._name, mask(column.is_null()), lambda _: "the time is empty; fill it in")
        counted = instants = None
        clock: dict[str | None, pa.Array]
        if len(columns) > 1 and "year" in self._parts and self._all_parts():
            self.dated, parts = True, dict(zip(self._parts, map(as_text, columns), strict=True))
            year = _counts(parts["year"])
            if (short := (year >= 0) & (year < 100)).any() and not ((year >= 100) & (year < 1000)).any():
                last_year = self._last_year(year[short], parts["year"], int(short.argmax()), faults)
                year = np.where(short, dates.full_years(year, last_year), year)
            read = _Read(*_from_parts(year, parts))
            clock = {part: parts[part] for part in parts if part in _CLOCK_PARTS}
        else:
            first, clock = self._date_and_clock(columns)
            read = self._one(first, mark, faults)
        if clock:
            hours, on_clock = _clock(clock)
            if self._local and read.offsets is None and list(clock) == ["hour"]:
                counted, instants = self._local.numbered_hours(read.time, hours)
                on_clock |= counted
            read = read._replace(time=read.time + hours, valid=read.valid & on_clock & bool(self.dated))
        if not read.valid.all():
            texts = _joined(columns)
            faults.add(self._name, ~read.valid, lambda row: f"{shown(texts, row)} {self._problem(texts[row].as_py())}")
        if not self.dated or self._format in _UNIX:
            return read.time
        if counted is None or instants is None:
            return self._instants(read, columns, series, flags, faults)
        others = self._instants(read._replace(valid=read.valid & ~counted), columns, series, flags, faults)
        return np.where(counted, instants, others)

    def _flags(self, column: pa.Array, faults: Faults) -> Mask | None:
        """Return which rows are marked as the second pass of a repeated hour, or None if no column tells."""
        if not self._flag:
            return None
        words = pc.utf8_lower(as_text(column)).fill_null("")
        flags = among(words, FLAG_SET)
        problem = "does not say whether the hour is a repeated one; write Y or N"
        faults.add(self._flag, ~flags & ~among(words, _FLAG_UNSET), lambda row: f"{shown(column, row)} {problem}")
        if flags.any() and not self._local:
            problem = "marks an hour that the clocks repeat; set data.timezone to their zone, such as America/Chicago"
            row = int(flags.argmax())
            raise faults.refuse(self._flag, row, f"{shown(column, row)} {problem}")
        return flags

    def _instants(
        self, read: _Read, columns: Sequence[pa.Array], series: pa.Array | None, flags: Mask | None, faults: Faults
    ) -> Integers:
        """Return clock times as instants, by their own UTC offsets or by `data.timezone`."""
        time, offsets, self.offsets = read.time, read.offsets, None
        zoned = np.zeros(len(time), bool) if offsets is None else read.valid & (offsets != NO_OFFSET)
        if offsets is not None and zoned.any():
            time = time - offsets * zoned
            kept = zoned & ~faults.rows
            self.offsets = offsets_of(time[kept], offsets[kept], read.zone)
        if self._local:
            return self._local.instants(time, read.valid & ~zoned, series, flags, faults)
        self._check_zones(columns, zoned, read.valid, faults)
        return time

    def _problem(self, text: str | None) -> str:
        if self._format and "%" in self._format:
            return f"is not a time that fits data.time_format {self._format!r}"
        value = numbers.number(text or "") or 0
        if (fitting := format_of_numbers(value, value)) in _UNIX and fitting != self._format:
            return f"looks like a Unix time in {UNIX_UNITS[fitting]}; if it is, set data.time_format to {fitting}"
        if self._format in _UNIX:
            return f"is no Unix time in {UNIX_UNITS[self._format]}; correct it, or data.time_format"
        if not self.dated or self._format:
            return (
                f"is neither a date nor a number below {_LARGEST:g} like the other times; "
                "correct it, or set data.time_format"
            )
        if match := re.fullmatch(r"\d{4}([-/_ ]?)(1[3-9]|[2-4]\d|5[0-3])", text or ""):
            return f"is no year and month; if it is a year and an ISO week, set data.time_format to '%G{match[1]}%V'"
        return "is not a valid time; correct it, or give its spelling as data.time_format, such as '%d %b %Y'"

    def _all_parts(self) -> bool:
        """Say whether the columns' names make up a date, as year, month and day do, or year and week."""
        given = set(self._parts)
        in_order = ("year", "month", "day", *_CLOCK_PARTS)[: len(self._parts)]
        return given == set(in_order) or (not self._format and given in ({"year", "quarter"}, {"year", "week"}))

    def _date_and_clock(self, columns: Sequence[pa.Array]) -> tuple[pa.Array, dict[str | None, pa.Array]]:
        """Return one column to read, and any columns of hours, minutes and seconds to add to it."""
        if len(columns) == 1:
            return columns[0], {}
        if len(columns) <= 4 and not re.search("%-?[HI]| ", self._format or ""):
            date = next((place for place, part in enumerate(self._parts) if part not in _CLOCK_PARTS), 0)
            rest = [as_text(column) for place, column in enumerate(columns) if place != date]
            parts = [part for place, part in enumerate(self._parts) if place != date]
            rest = [periods.first_hours(texts) for texts in rest]
            named = set(parts) == set(_CLOCK_PARTS[: len(rest)])
            counts = all(_most(matching(texts, r"^\d+(\.0*)?$"), texts) for texts in rest)
            if counts and (named or len(rest) == 1):
                return columns[date], dict(zip(parts if named else ["hour"], rest, strict=True))
        return _joined(columns), {}

    def _one(self, column: pa.Array, mark: str | None, faults: Faults) -> _Read:
        """Read one column, as dates or as numbers."""
        if column.null_count == len(column):
            return _Read(np.zeros(len(column), np.int64), np.zeros(len(column), bool))
        if column.type != pa.string():
            self.dated = True
            return _typed(column)
        if self._clock_ranges is None:
            self._clock_ranges = periods.ends_in_clock_range(column)
        if self._clock_ranges:
            column = periods.without_end_of_range(column)
        if self.dated is not False and not self._format and (read := _iso(column)):
            self.dated = True
            return read
        if self.dated is None:
            self.dated = holds_dates(column)
        if self.dated and self._format not in _NUMBER_FORMATS:
            return self._dates(column, faults)
        if self._format in ("unix_us", "unix_ns"):
            return _fine_epochs(column, self._format, mark)
        time, valid = self._numbers(column, mark, faults)
        if self._format == "excel":  # to the second, since cells hold few digits of the day
            valid &= (time > 0) & (time < 3_000_000 * MILLION)
            return _Read(np.rint((time * valid - _EXCEL_1970) * 86_400 / MILLION).astype(np.int64) * MILLION, valid)
        if self._format == "unix":  # beyond the year 5000, these are milliseconds
            valid &= np.abs(time) < 10**11 * MILLION
        return _Read(time // 1000 if self._format == "unix_ms" else time, valid)

    def _numbers(self, texts: pa.Array, mark: str | None, faults: Faults) -> tuple[Integers, Mask]:
        parsed = None if mark == "," else try_cast(texts, pa.float64())
        if parsed is None:
            mark = mark or numbers.decimal_mark([texts])
            if not mark and (unsure := numbers.either_way(texts, ",")).any():
                row = int(unsure.argmax())
                raise faults.refuse(self._name, row, numbers.undecided(shown(texts, row)))
            texts = numbers.plain(texts, mark or ".")
            parsed = texts.cast(pa.float64())
        values = parsed.to_numpy(zero_copy_only=False)
        valid = np.abs(values) < _LARGEST
        fraction, whole = np.modf(np.where(valid, values, 0))
        time = whole.astype(np.int64) * MILLION + np.rint(fraction * MILLION).astype(np.int64)
        coarse = np.flatnonzero(np.abs(whole) > 2**32)  # where a float64 has no millionths
        coarse = coarse[matching(texts.take(coarse), r"\.\d*[1-9]")]
        time[coarse] = [round(Decimal(text) * MILLION) for text in texts.take(coarse).to_pylist()]
        return time, valid

    def _dates(self, column: pa.Array, faults: Faults) -> _Read:
        coded = column.fill_null("").dictionary_encode()
        texts, places = coded.dictionary, coded.indices.to_numpy()
        time, valid = np.zeros(len(texts), np.int64), np.zeros(len(texts), bool)
        offsets = np.full(len(texts), NO_OFFSET)
        short_year = np.zeros(len(texts), bool)
        if self._format:
            time, valid = dates.by_format(texts, self._format)
            if not valid.all():
                start, fits = dates.by_format(periods.starts(texts), self._format)
                time, valid = np.where(valid, time, start), valid | fits
            if "%Y" in self._format:  # strptime would take 03/04/20 for the year 20
                valid &= matching(texts, r"\d{4}")
            short_year = valid & bool(re.search("%-?y", self._format))
            if "%z" in self._format.lower():
                offsets = dates.final_offsets(texts) if self._format.endswith("%z") else np.zeros_like(time)
                time = time + offsets
        elif periods.lacks_years(texts):
            problem = "could be a day without its year, or a month; add the year, or set data.time_format"
            row = int(mask(column.is_valid()).argmax())
            raise faults.refuse(self._name, row, f"{shown(column, row)} {problem}, such as '%b-%y'")
        # A format that gives the order of day and month leaves the clock's spelling free.
        if not valid.all() and (not self._format or self._day_first is not None):
            spelt = Spelt.of(texts)
            if not self._format:
                self._settle_order(spelt, column, places, faults)
            backwards = self._day_first is False
            time = np.where(valid, time, spelt.month_first if backwards else spelt.day_first)
            offsets = np.where(valid, offsets, spelt.offsets)
            short_year = np.where(valid, short_year, spelt.short_year)
            valid = valid | (spelt.month_first_valid if backwards else spelt.day_first_valid)
        if (short_year := short_year & valid).any():
            row = int(short_year[places].argmax())
            last_year = self._last_year(dates.years_of(time[short_year]), column, row, faults)
            time = np.where(short_year, dates.in_century(time, last_year), time)
        return _Read(time[places], valid[places], offsets[places] if (offsets != NO_OFFSET).any() else None)

    def _last_year(self, years: Integers, column: pa.Array, row: int, faults: Faults) -> int:
        """Return the last of the hundred years in which these two-digit years lie. The cell in `row` has one."""
        self._conventions.add_clues(CENTURY, map(str, np.unique(years % 100)))
        problem = (
            f"{shown(column, row)} has a year of two digits, and the years of all the files make no one span that "
            "is plainly in the past; look for a mistyped year, or write the years with four digits"
        )
        doubt = faults.refuse(self._name, row, problem)
        return int(self._conventions.assume(CENTURY, str(clues.usual_last_year()), doubt))

    def _settle_order(self, spelt: Spelt, column: pa.Array, places: Integers, faults: Faults) -> None:
        """Decide whether the day or the month comes first: by these dates, the rest of the file, or the other files."""

        def refusal(which: Mask, problem: str) -> InputError:
            row = int(which[places].argmax())
            text = column[row].as_py()
            between = (re.findall("[-/.]", text) or ["/"])[0]
            year = "%Y" if re.search(r"\d{4}", text) else "%y"
            orders = [("%d", "%m", year), ("%m", "%d", year)]
            if spelt.year_first:
                orders.append(("%y", "%m", "%d"))
            formats = " or ".join(repr(between.join(order)) for order in orders)
            return faults.refuse(self._name, row, f"{text!r} {problem}; set data.time_format to {formats}")

        if spelt.year_first and self._day_first is None:
            raise refusal(spelt.day_first_valid | spelt.month_first_valid, "could start with its year or not")
        unsure = spelt.day_first_valid & spelt.month_first_valid & (spelt.day_first != spelt.month_first)
        if self._day_first is None:
            told = _order(spelt)
            if told is None and unsure.any():
                runs = (self._date_and_clock(each[: len(self._parts)])[0] for each in self._everywhere())
                orders = (_order(Spelt.of(as_text(run).unique().drop_null())) for run in runs)
                told = next((order for order in orders if order is not None), None)
            if told is not None:
                self._day_first = told
                self._conventions.show(DAY_ORDER, DAY_FIRST if told else MONTH_FIRST)
            elif unsure.any():
                doubt = refusal(unsure, "could be day first or month first, and no other date tells")
                self._day_first = self._conventions.assume(DAY_ORDER, DAY_FIRST, doubt) == DAY_FIRST
                self._order_assumed = True
        if self._order_assumed or self._day_first is None:
            self._conventions.add_clues(DAY_ORDER, _swappable_dates(spelt))
        if self._day_first is not None and (odd := _only(spelt, day_first=not self._day_first)).any():
            raise refusal(odd, "has its day and month the other way round than others")

    def _check_zones(self, columns: Sequence[pa.Array], zoned: Mask, valid: Mask, faults: Faults) -> None:
        """Refuse a file in which some times have a UTC offset and others have none."""
        if self._zoned is None and valid.any():
            self._zoned = bool(zoned[valid.argmax()])
            self._conventions.show("offsets", "offsets" if self._zoned else "no offsets")
        if (odd := valid & (zoned != self._zoned)).any():
            row = int(odd.argmax())
            problem = "has no UTC offset, and earlier times have" if self._zoned else "is the first with a UTC offset"
            way = "give one to all times or to none, or set data.timezone"
            raise faults.refuse(self._name, row, f"{shown(_joined(columns), row)} {problem}; {way}")


class IssueTimes(Times):
    """IssueTimes reads when the rows of one file became known. Such times need not be in any order."""

    has_offsets = False

    def _instants(
        self, read: _Read, columns: Sequence[pa.Array], series: pa.Array | None, flags: Mask | None, faults: Faults
    ) -> Integers:
        """Return the times as instants. One that the clocks repeat is taken as the later, so that it is never early."""
        local = self._zone.instants(read.time, later=True)
        if read.offsets is None:
            return local
        zoned = read.valid & (read.offsets != NO_OFFSET)
        self.has_offsets |= bool(zoned.any())
        return np.where(zoned, read.time - read.offsets, local)


def is_iso(column: pa.Array) -> bool:
    """Say whether a column holds typed times, or begins with times that are spelt as in ISO 8601."""
    return column.type != pa.string() or bool(matching(column[:100], r"^\d{4}-\d\d-\d\d([ T]|$)").any())


def _swappable_dates(spelt: Spelt) -> list[str]:
    """Return the dates that can be read either way round, as clues to their order."""
    rows = spelt.swappable & spelt.day_first_valid & spelt.month_first_valid
    days = spelt.day_first[rows].astype("datetime64[us]").astype("datetime64[D]")
    dot = "." if spelt.dotted[rows].all() else ""
    return [f"{day}{dot}" for day in np.unique(days)]


def _only(spelt: Spelt, day_first: bool) -> Mask:
    """Return a mask of the texts that are valid only with the day first, or else only with the month first."""
    days, months = spelt.day_first_valid, spelt.month_first_valid
    return days & ~months if day_first else months & ~days


def _order(spelt: Spelt) -> bool | None:
    """Return True if the dates show that the day comes first, False for the month, and None if none tells."""
    days, months = _only(spelt, day_first=True).sum(), _only(spelt, day_first=False).sum()
    return bool(days >= months) if days or months else None


def _most(flags: Mask, column: pa.Array) -> bool:
    """Say whether the flags are set for more than half of the column's filled cells."""
    return bool(2 * flags.sum() > len(column) - column.null_count)


def _microseconds(column: pa.Array) -> Integers:
    moments = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
    result: Integers = moments.cast(pa.int64()).fill_null(0).to_numpy()
    return result


def _typed(column: pa.Array) -> _Read:
    time, valid = _microseconds(column), mask(column.is_valid())
    if not (name := getattr(column.type, "tz", None)):
        return _Read(time, valid)
    zone = Zone.named(name if parse_zone(name) else "UTC")
    offsets = zone.offsets_at(time)
    return _Read(time + offsets, valid, offsets, zone.name)


def _iso(texts: pa.Array) -> _Read | None:
    """Return the times if all texts are ISO 8601, either all with an offset or all without, and otherwise None."""
    if (moments := try_cast(texts, pa.timestamp("us"))) is not None:
        return _typed(moments)
    if (moments := try_cast(texts, pa.timestamp("us", "UTC"))) is not None:
        offsets = dates.final_offsets(texts)
        return _Read(_microseconds(moments) + offsets, mask(texts.is_valid()), offsets)
    return None


def _fine_epochs(texts: pa.Array, time_format: str, mark: str | None) -> _Read:
    """Read Unix times in microseconds or nanoseconds, which have more digits than a float64 keeps."""
    per_microsecond = _UNIX[time_format] // MILLION
    if (whole := try_cast(texts, pa.int64())) is not None:
        time, valid = whole.fill_null(0).to_numpy() // per_microsecond, mask(whole.is_valid())
    else:  # written as floats, such as 1.7040672e+18
        values = numbers.plain(texts, mark or numbers.decimal_mark([texts]) or ".").cast(pa.float64())
        values = values.to_numpy(zero_copy_only=False) / per_microsecond
        valid = np.abs(values) < 2.0**62
        time = np.rint(np.where(valid, values, 0)).astype(np.int64)
    valid = valid & (np.abs(time) < 10**11 * MILLION)  # the year 5000
    given = time[valid] * float(per_microsecond)
    other_unit = len(given) > 0 and format_of_numbers(given.min(), given.max()) in set(_UNIX) - {time_format}
    return _Read(time, valid & (not other_unit))


def format_of_numbers(lowest: float, highest: float) -> str | None:
    """Return the `data.time_format` under which all numbers in this range are plausible dates, or None."""
    ranges = {"excel": (15_000, 55_000), **{name: (6e8 * count, 4e9 * count) for name, count in _UNIX.items()}}
    return next((name for name, (low, high) in ranges.items() if low < lowest and highest < high), None)


def holds_dates(texts: pa.Array) -> bool:
    """Say whether a time column is to be read as dates rather than as numbers."""
    sample = texts.drop_null()[:10_000]
    if not _most(matching(sample, r"^[-+]?(\d+|[\d,]*\.\d*|[\d.]*,\d*)([eE][-+]?\d+)?$"), sample):
        return bool(matching(sample, r"\d\D+\d|[a-zA-Z].*\d").any()) or not matching(sample, numbers.PLAIN).any()
    digits = r"^(1[89]|2[01])\d\d(\d\d){1,5}$"
    fits = matching(sample, digits)
    if not _most(fits, sample):
        return False
    # 202001 and 2020010100 pass for counters and Unix times too, so there every one must be a date.
    valid = Spelt.of(sample.filter(fits)).day_first_valid
    return bool(valid.all()) or (len(sample[int(fits.argmax())].as_py()) not in (6, 10) and valid.mean() > 0.5)


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    texts = [as_text(column) for column in columns]
    if len(texts) > 1:  # a spreadsheet gives a date the time 00:00:00
        texts[0] = pc.replace_substring_regex(texts[0], r"[ T]00:00(:00)?$", "")
        texts[-1] = periods.first_hours(texts[-1])
    return pc.binary_join_element_wise(*texts, " ")


def _counts(texts: pa.Array) -> Integers:
    """Return the whole numbers of up to four digits in the texts, and -1 for anything else."""
    parsed = try_cast(texts, pa.float64())
    if parsed is None:
        texts = pc.replace_substring(texts, ",", ".")
        parsed = without(texts, ~matching(texts, numbers.PLAIN)).cast(pa.float64())
    values = parsed.to_numpy(zero_copy_only=False)
    return np.where((values >= 0) & (values < 10_000) & (values == np.floor(values)), values, -1).astype(np.int64)


def _clock(parts: dict[str | None, pa.Array]) -> tuple[Integers, Mask]:
    zeros = np.zeros(len(next(iter(parts.values()))), np.int64)
    hour, minute, second = (_counts(parts[part]) if part in parts else zeros for part in _CLOCK_PARTS)
    time, valid = dates.time_of_day(hour, minute, second)
    if "hour" in parts and "minute" not in parts and (hour < 0).any():  # an hour written 18:00
        spelt = Spelt.of(pc.binary_join_element_wise("1970-01-01", parts["hour"].fill_null("?"), " "))
        written = spelt.day_first - np.where(spelt.offsets == NO_OFFSET, 0, spelt.offsets)
        return np.where(valid, time, written), valid | spelt.day_first_valid
    return time, valid


def _from_parts(year: Integers, parts: dict[str | None, pa.Array]) -> tuple[Integers, Mask]:
    """Return the day that the parts name, or the first of their period."""
    if "week" in parts:
        return dates.week_start(year, _counts(pc.utf8_ltrim(parts["week"], "Ww")))
    if "quarter" in parts:
        month = 3 * _counts(pc.utf8_ltrim(parts["quarter"], "Qq")) - 2
    elif ((month := _counts(pc.utf8_ltrim(parts["month"], "M"))) < 0).any():
        month = np.where(month < 0, dates.month_numbers(pc.utf8_lower(parts["month"])), month)
    return dates.midnight(year, month, _counts(parts["day"]) if "day" in parts else np.ones_like(year))
