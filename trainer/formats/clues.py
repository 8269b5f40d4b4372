"""These rules settle how dates and numbers are spelt where no single cell proves it, from clues in all files."""

import functools
from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np

DAY_ORDER, DAY_FIRST, MONTH_FIRST = "day order", "the day first", "the month first"
CENTURY = "century"  # its answer is the last of the hundred years that two digits stand for
MARK, POINTS, COMMAS = "decimal mark", "decimal points", "decimal commas"
PERCENT = "percent sign"
# Whether an hour is named by its start or by its end. A clue is the one of the two that a repeated hour has twice.
HOUR_NAMES, BY_START, BY_END = "hour names", "start", "end"

# Clues to the decimal mark. UNUSUAL is recorded for the files of one delimiter, and the others under MARK for all.
UNUSUAL = "unusual"  # an ambiguous cell, in a file where a decimal point cannot be taken for granted
DOTTED_DATES = "dotted dates"  # as in 31.12.2020, which usually go with a decimal comma
HUNDREDS, DOTTED = "hundreds in ", "dotted in "  # + the name of a column with numbers like 901, or like 1.401
# A clue under PERCENT is the name of a column that has numbers without a percent sign.

_YEARS_AHEAD = 1  # how far into the future a plan's dates may reach
_YEARS_IN_DOUBT = 5  # dates up to this far ahead may be a long plan, or a hundred years old
_WIDEST_STEP = 10  # the most years between two dates of one span


def answer(question: str, clues: Mapping[str, Sequence[str]]) -> str | None:
    """Return the answer that the clues of all files give to a question, or None if they leave it open."""
    found = tuple(clues.get(question, ()))
    if question == DAY_ORDER:
        return _day_order(found)
    if question == HOUR_NAMES:
        return BY_END if found == (BY_END,) else BY_START
    if question == CENTURY:
        return _last_year(found, date.today().year)
    if question.startswith(PERCENT):
        return None if question.removeprefix(PERCENT) in clues.get(PERCENT, ()) else PERCENT
    hints = set(clues.get(MARK, ()))
    mixed = any(HUNDREDS + hint.removeprefix(DOTTED) in hints for hint in hints if hint.startswith(DOTTED))
    return None if UNUSUAL in found or DOTTED_DATES in hints or mixed else POINTS


def usual_last_year() -> int:
    """Return the latest year that two digits stand for, unless the data's span shows otherwise."""
    return date.today().year + _YEARS_AHEAD


@functools.lru_cache(maxsize=4)
def _last_year(short_years: tuple[str, ...], this_year: int) -> str | None:
    """Return the last of the hundred years that these two-digit years lie in, or None if that is unclear.

    Years are as recent as they can be without lying in the future, unless that would cut one span of years in two.
    """
    usual = this_year + _YEARS_AHEAD
    years = np.sort(usual - (usual - np.array(short_years, int)) % 100)
    gaps, at_cut = np.diff(years), years[0] + 100 - years[-1]
    if len(years) == 100:
        return None
    if at_cut > _WIDEST_STEP or at_cut >= gaps.max():
        return str(usual)
    last = int(years[gaps.argmax()])
    is_unbroken = at_cut <= np.median(gaps)
    return str(last) if is_unbroken and last + 100 > this_year + _YEARS_IN_DOUBT else None


@functools.lru_cache(maxsize=4)
def _day_order(dates: tuple[str, ...]) -> str | None:
    """Return DAY_FIRST or MONTH_FIRST for dates that are valid either way, or None if nothing tells.

    Each date is given in ISO form as it reads with the day first, followed by a dot if it was written with dots.
    """
    years, months, days = np.array([each.rstrip(".").split("-") for each in dates], int).T
    for order, day, month in ((DAY_FIRST, days, months), (MONTH_FIRST, months, days)):
        # The other way round, these would be the first days of each January, and nothing else.
        if (day == 1).all() and len(set(month)) >= 3 and len(set(years)) > 1:
            return order
    # Dots speak for the day first, but not against dates that lie closer together with the month first.
    closer = np.ptp(years * 372 + days * 31 + months) < np.ptp(years * 372 + months * 31 + days)
    return DAY_FIRST if all(each.endswith(".") for each in dates) and ((days == 1).all() or not closer) else None
