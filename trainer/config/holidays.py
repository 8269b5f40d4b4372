"""Holidays are looked up by the name of a country, of a region such as `DE-BY`, or of a market such as `NYSE`."""

import re
import warnings
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cache
from typing import Any

import numpy as np

# These differ from year to year in one holiday's name: "Eid al-Fitr (estimated)", "Day off (substituted from ...)".
_REMARKS = re.compile(r" \(estimated\)|, estimated| \([^)]*\d[^)]*\)")


def holiday_dates(name: str, years: Iterable[int] = ()) -> list[date]:
    """Return the holidays in these years. Raises ValueError for a name that the `holidays` package does not know."""
    return sorted(_looked_up(name, tuple(years))[0])


@cache
def holiday_names(name: str) -> dict[str, list[date]]:
    """Return the dates from 1900 to 2100 by English name, with those on which people work too, such as Halloween."""
    found, named = _looked_up(name, tuple(range(1900, 2101)), all_kinds=True)[0], dict[str, list[date]]()
    for day in sorted(found):
        for each in found.get_list(day):
            named.setdefault(_REMARKS.sub("", each), []).append(day)
    return named


def holiday_caveat(names: Sequence[str], times: np.ndarray) -> str:
    """Return a warning if a calendar does not cover the year of the latest time, or else an empty string.

    The times are in microseconds since 1970.
    """
    if not names or not len(times):
        return ""
    year = int(times.max().astype("datetime64[us]").astype("datetime64[Y]").astype(int)) + 1970
    if not (ended := [name for name in names if not _looked_up(name, (year,))[1]]):
        return ""
    return (
        f"The holidays of {', '.join(ended)} are not all known for {year}, so some are forecast as ordinary days. "
        "Upgrade the holidays package and train again, or give them in a column of columns.known_future."
    )


@cache
def _looked_up(name: str, years: tuple[int, ...], all_kinds: bool = False) -> tuple[Any, bool]:
    """Return the package's mapping from dates to names, and whether the calendar is complete for all these years."""
    import holidays

    code, _, region = name.partition("-")
    known = holidays.registry.EntityLoader
    if code.upper() not in {*known.get_country_codes(), *known.get_financial_codes()}:
        raise ValueError(f"{name!r} is no country or market; give a code such as DE, DE-BY or NYSE")
    entity = getattr(holidays, code.upper())
    regions = {each.upper(): each for each in entity.subdivisions}
    if region and region.upper() not in regions:
        raise ValueError(f"{code} has no region {region!r}; it has {', '.join(regions.values()) or 'none'}")
    covered = [year for year in years if entity.start_year <= year <= entity.end_year]
    with warnings.catch_warnings(record=True) as caught:  # India's calendar warns of years that it lacks.
        warnings.simplefilter("always")
        kinds = entity.supported_categories if all_kinds else None
        found = entity(years=covered, subdiv=regions.get(region.upper()), categories=kinds, language="en_US")
    return found, len(covered) == len(years) and all(each.category is not UserWarning for each in caught)
