"""This module recognises a wide table, with a column for each time or series, and makes its sample a long one."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from trainer.drafting import keys, roles
from trainer.drafting.profile import ColumnSample, profiles_of
from trainer.drafting.proposal import INPUTS, Draft
from trainer.errors import InputError
from trainer.formats.names import candidates
from trainer.formats.values.texts import as_text
from trainer.formats.wide import time_headers

_FEWEST, _MANY = 3, 20  # the columns that make a table wide: if their names suggest it, and if they do not
_SAMPLED = 100  # At most this many of those columns are sampled.
_NUMBERED = re.compile(r"(\D*)\d+")


def propose_wide(draft: Draft, cells: Mapping[str, pa.Array]) -> None:
    """Propose `data.wide` and the names that go with it, from a file's first rows."""
    names, times = list(cells), time_headers(list(cells), draft.data)
    if not draft.data.wide and (
        draft.has("data.wide")
        or draft.settings.get("window", {}) is None
        or draft.remarks.get("data.names")
        or candidates(names, draft.names("target"))
        or roles.named_as_target(names)
        or not (len(times) >= _FEWEST or _are_ids(names))
    ):
        return
    first = {name: column[:1000] for at, (name, column) in enumerate(cells.items()) if at < _SAMPLED}
    rows = np.arange(len(first[names[0]]))
    columns = ColumnSample(profiles_of(first, draft.data), rows * 0, rows)
    time = draft.names("time") or keys.time_columns(columns)
    numbers = {name for name, each in columns.profiles.items() if each.holds in ("number", "empty")}
    if not candidates(names, time):
        counted = all(re.fullmatch(r"\D+\d+|\d{1,3}", names[at]) for at in times)  # x1, x2 may be features
        spread = {names[at] for at in times if at < _SAMPLED}
        if len(spread & numbers) >= 0.8 * len(spread) and (
            not counted or (len(times) >= _MANY and draft.section("window"))
        ):
            draft.propose("data.wide", "time" if len(times) >= _FEWEST else None, "It has a column for each time.")
    elif _are_ids(names) and not draft.names("target", "series") and set(first) == {*numbers, *time}:
        wide = "series" if columns.distinct(time) == len(rows) else None
        draft.propose("data.wide", wide, "A GUESS: each column is a series. If not, name columns.target.")
    if not (wide := draft.data.wide):
        return
    draft.propose("columns.target", [_unused_name("value", names)], "A name for the cells.")
    draft.propose(f"columns.{wide}", [_unused_name(wide, names)], "A name for the headers.")
    named = draft.names("series", "time", *INPUTS, "keep")
    spread = {names[at] for at in times} if wide == "time" else set()
    texts = [name for name in first if name not in (*numbers, *named, *spread)]
    if wide == "series":
        draft.propose("columns.time", time, "When each row is.")
        draft.propose("columns.keep", [name for name in texts if name not in time], "These are no series.")
    elif len(texts) <= 2 and columns.distinct(texts) == len(rows):
        draft.propose("columns.series", texts, "These tell the rows apart.")


def _are_ids(names: list[str]) -> bool:
    """Return whether the names look like series ids: nearly all are numbered alike, or there are very many."""
    prefixes = [match[1] for name in names if (match := _NUMBERED.fullmatch(name))]
    alike = len(set(prefixes)) == 1 and len(prefixes) >= max(_FEWEST, len(names) - 2)
    return alike or (len(names) > _MANY and not roles.worded_as_target(names))


def _unused_name(name: str, names: list[str]) -> str:
    return _unused_name(f"{name}_", names) if candidates(names, [name]) else name


def as_long(draft: Draft, cells: Mapping[str, pa.Array]) -> Mapping[str, pa.Array]:
    """Return a sample of a wide table's columns as a long table, with a row for each cell. A long table is kept."""
    if not (wide := draft.data.wide):
        return cells
    if not draft.names(wide):
        raise InputError(f"The table has a column for each {wide}; give the headers a name under columns.{wide}.")
    names, target, made = list(cells), draft.target, draft.names(wide)[-1]
    given = draft.names("series", "time", "target", *INPUTS, "keep")
    named = candidates(names, given)
    places = time_headers(names, draft.data) if wide == "time" else range(len(names))
    spread = [names[at] for at in places if [at] not in named.values()]
    if target in named or not spread:
        return cells
    chosen, rows = spread[:: -(-len(spread) // _SAMPLED)], len(cells[spread[0]])
    header, row = np.divmod(np.arange(len(chosen) * rows), rows)
    long = {name: cells[name].take(row) for name in sorted(set(names) - set(spread), key=names.index)}
    return long | {made: pa.array(chosen).take(header), target: pa.concat_arrays([as_text(cells[n]) for n in chosen])}
