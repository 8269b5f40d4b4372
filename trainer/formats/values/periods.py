"""A text that spells an interval or a period is read as its start."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.formats.cells import matching

_DATE = r"(?:\d{4}-\d\d(?:-\d\d)?|\d{8})"
_CLOCK_RANGE = r"(?i)[ t](?P<hour>\d\d?):(?P<minute>\d\d)-(?P<end_hour>\d\d?):(?P<end_minute>\d\d)$"
# Every interval has one of these, and finding none is many times faster than cutting.
_PARTINGS = r"^[\[(]|[\x{2013}\x{2014}]| (?:-|/|(?i:to)) |\.\.|--|^\d{4}[-/]\d+$|^\d{4}[-\d].*/|\d{4}-\d\d?[./]"
_INTERVALS = (
    r"^[\[(]([^,]+), ?[^,]+[\])]$",  # pandas
    r"^(.*\d.*?)(?: - | ?[\x{2013}\x{2014}] ?| (?i:to) | ?\.\. ?| / ).*\d.*$",
    rf"^({_DATE}[^/]*?)(?:/|--)(?:{_DATE}|[Pp][Tt]?\d|\d\d:\d\d)[^/]*$",  # ISO 8601
    r"^(\d\d?[./]\d\d?[./]\d{4})-\d\d?[./]\d\d?[./]\d{4}$",
)


def starts(texts: pa.Array) -> pa.Array:
    """Return `A` for each text like `A - B`, `A/B` or `[A, B)`, and other texts unchanged."""
    if not matching(texts, _PARTINGS).any():
        return texts
    texts = pc.replace_substring_regex(texts, r"^([^:]+) - (\d\d?:\d\d[^-]*)$", r"\1 \2")  # a date and its clock
    for pattern in _INTERVALS:
        texts = pc.replace_substring_regex(texts, pattern, r"\1")
    second_year = r"\d\d" if _are_split_years(texts) else r"(?:19|20)\d\d"
    return pc.replace_substring_regex(texts, rf"^(\d{{4}})[-/]{second_year}$", r"\1-01")


def _are_split_years(texts: pa.Array) -> bool:
    """Say whether texts such as `2019/20` are pairs of years rather than months."""
    found = pc.extract_regex(texts[:1000], r"^\d\d(?P<year>\d\d)[-/](?P<next>\d\d)$").drop_null()
    year, following = (part.cast(pa.int64()).to_numpy() for part in found.flatten())
    return bool(((year + 1) % 100 == following).all() and (len(np.unique(year)) > 1 or (following > 12).any()))


def first_hours(texts: pa.Array) -> pa.Array:
    """Return the starts of clock ranges like `18:00-19:00` and `18 - 19`. An offset, as in `18:00-05:00`, stays."""
    first = texts.drop_null()[:1]
    if matching(first, r"^\d\d?:\d\d-").any():
        ranges = ends_in_clock_range(pc.binary_join_element_wise("", texts, " "))
    else:
        ranges = bool(matching(first, r"^\d\d?(:\d\d)?[\s\x{a0}]*[-\x{2013}]").any())
    return pc.replace_substring_regex(texts, r"[\s\x{a0}]*[-\x{2013}].*", "") if ranges else texts


def ends_in_clock_range(texts: pa.Array) -> bool:
    """Say whether texts that end like `05:00-06:00` are intervals, rather than times with a UTC offset.

    An offset stays the same from row to row, while an interval's end moves along with its start.
    """
    texts = texts.drop_null()
    if not matching(texts[:1], _CLOCK_RANGE).any():
        return False
    found = pc.extract_regex(texts.unique(), _CLOCK_RANGE).drop_null()
    hour, minute, end_hour, end_minute = (part.cast(pa.int64()).to_numpy() for part in found.flatten())
    ends = end_hour * 60 + end_minute
    lengths = np.bincount((ends - hour * 60 - minute) % 1440)
    return bool(len(np.unique(ends)) > 2 and lengths.max() > 0.8 * len(ends))


def without_end_of_range(texts: pa.Array) -> pa.Array:
    """Return the texts with a final range like `05:00-06:00` cut down to `05:00`."""
    return pc.replace_substring_regex(texts, r"(:\d\d)-\d\d?:\d\d$", r"\1")


def lacks_years(texts: pa.Array) -> bool:
    """Say whether texts like `Jan-20` may be days without a year, rather than months as a spreadsheet writes them.

    Months run `Jan-20`, `Feb-20`, and days run `Jan-20`, `Jan-21`.
    """
    found = pc.extract_regex(texts[:1000], r"^(?P<month>[A-Za-z]{3,9})\.?[- ](?P<number>\d\d)$").drop_null()
    months, numbers = (part.dictionary_encode().indices.to_numpy() for part in found.flatten())
    as_days = matching(found.flatten()[1], r"^(0[1-9]|[12]\d|3[01])$").all()
    return bool(as_days and (np.diff(months) == 0).sum() > (np.diff(numbers) == 0).sum())
