"""Holidays by the names that a job gives them: a country, a region such as `DE-BY`, or a market such as `NYSE`."""

from collections.abc import Iterable
from datetime import date


def holiday_dates(name: str, years: Iterable[int] = ()) -> list[date]:
    """Raises ValueError for a name that the `holidays` package does not know."""
    import holidays

    code, _, region = name.partition("-")
    known = holidays.registry.EntityLoader
    if code.upper() not in {*known.get_country_codes(), *known.get_financial_codes()}:
        raise ValueError(f"{name!r} is no country or market; give a code such as DE, DE-BY or NYSE")
    entity = getattr(holidays, code.upper())
    regions = {each.upper(): each for each in entity.subdivisions}
    if region and region.upper() not in regions:
        raise ValueError(f"{code} has no region {region!r}; it has {', '.join(regions.values()) or 'none'}")
    years = [year for year in years if entity.start_year <= year <= entity.end_year]
    return sorted(entity(years=years, subdiv=regions.get(region.upper())))
