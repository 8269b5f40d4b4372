"""This module finds the job's columns among those of a file."""

import functools
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from trainer import limits
from trainer.errors import InputError, suggestion
from trainer.words import first_few


@functools.lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """Return a name in lower case and with single spaces, for comparing."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def candidates(names: Sequence[str], wanted: Collection[str]) -> dict[str, list[int]]:
    """Return the indexes in `names` of each wanted name that is there.

    An exact spelling comes first. Without one, case and spacing are ignored.
    """
    exact: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        exact.setdefault(name.strip(), []).append(place)
    found = {name: exact.pop(name.strip()) for name in wanted if name.strip() in exact}
    if exact and len(found) < len(wanted):
        loose: dict[str, list[int]] = {}
        for name, places in exact.items():
            loose.setdefault(folded(name), []).extend(places)
        found |= {name: loose[folded(name)] for name in wanted if name not in found and folded(name) in loose}
    return found


def check_width(url: str, columns: int) -> None:
    """Refuse a file that has more columns than the limit."""
    if columns > limits.COLUMNS:
        raise InputError(f"{url} has {columns:,} columns, and the limit is {limits.COLUMNS:,}; remove some.")


def locate(
    where: str,
    names: Sequence[str],
    wanted: Collection[str],
    needed: Collection[str],
    advice: str = "",
    remedies: Mapping[str, str] | None = None,
) -> dict[str, int]:
    """Return the index of each wanted column that is there. A missing needed one, or a repeated one, is an error.

    The error ends with `advice` if no column is found, and otherwise with the missing one's entry in `remedies`.
    """
    check_width(where, len(names))
    found = candidates(names, wanted)
    for name in needed:
        if name not in found:
            header = first_few([repr(each.strip()[:40]) for each in names], 40)
            near = suggestion(name, (each.strip()[:200] for each in names))
            way = (remedies or {}).get(name, "") if found else advice
            raise InputError(f"{where} has no column {name!r}.{near} Its columns are {header}.{way}")
    for name, places in found.items():
        if len(places) > 1:
            raise InputError(
                f"{where}: columns {places[0] + 1} and {places[1] + 1} are both named {name!r}; "
                "rename one, or name all the columns with data.names and data.skip_rows."
            )
    return {name: places[0] for name, places in found.items()}
