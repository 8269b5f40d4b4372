"""This module finds the columns of the static and joined tables, and how far each joined one runs past the data."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trainer import storage
from trainer.data.file_order import in_order
from trainer.data.tables import LIKE_ISSUED, table_settings
from trainer.data.timeline import Step
from trainer.drafting import logs, roles, sampling
from trainer.drafting.history import History, RawData
from trainer.drafting.profile import ColumnSample, Profile
from trainer.drafting.proposal import INPUTS, Draft
from trainer.errors import InputError
from trainer.formats.names import candidates
from trainer.formats.values.dates import Spelt
from trainer.storage import DataFile

_FEWEST_NAMES = 10  # A text that differs in every row of a static table with this many rows is a name.
_TOLD_APART = 0.95  # A time of issue tells at least this share of a table's rows apart, given their keys.
_LEAD_ROWS = 10_000


@dataclass(frozen=True)
class Sampled:
    """Sampled holds a table's files, and a sample of its columns."""

    files: list[DataFile]
    columns: ColumnSample


@dataclass
class TableColumns:
    """TableColumns describes the columns that the tables add to the data's own."""

    profiles: dict[str, Profile] = field(default_factory=dict)
    reasons: dict[str, str | None] = field(default_factory=dict)  # why a column is of no use
    static: list[str] = field(default_factory=list)
    ahead: dict[str, int] = field(default_factory=dict)  # by joined column: its steps after the data's last target


def sample_tables(draft: Draft, patterns: Sequence[str], key: str) -> list[Sampled]:
    """Return a sample of each table under this key."""
    settings = table_settings(draft.data).model_dump(mode="json")
    tables = []
    for pattern in patterns:
        files = in_order(storage.find_files([pattern], key=key))
        # Two versions of a row usually lie in neighbouring files.
        firsts = [file for group in sampling.file_groups(files) for file in group[:2]]
        tables.append(Sampled(files, sampling.of_files(firsts, Draft({"data": dict(settings)}))))
    return tables


def shared_names(tables: Sequence[Sampled], columns: ColumnSample) -> set[str]:
    """Return the data's columns that one of the tables has too, which are likely to be keys."""
    return {name for each in tables for name in candidates(list(each.columns.profiles), columns.profiles)}


def table_columns(
    draft: Draft, columns: ColumnSample, history: History | None, static: Sequence[Sampled], joined: Sequence[Sampled]
) -> TableColumns:
    """Return the tables' columns, less their keys. Propose to aggregate a joined table that is finer than the data."""
    result = TableColumns()
    static_profiles = [_values(draft, table, list(columns.profiles)) for table in static]
    uses = Counter(name for profiles in static_profiles for name in profiles)
    for table, profiles in zip(static, static_profiles, strict=True):
        for name, profile in profiles.items():
            is_name = profile.holds == "category" and profile.distinct == len(profile.texts) >= _FEWEST_NAMES
            reason = "ids or free text" if is_name else roles.unused(name, profile, table.columns)
            reason = "a column of several static tables" if uses[name] > 1 else reason
            result.profiles[name], result.reasons[name] = profile, reason
            if not reason:
                result.static.append(name)
    for table in joined:
        if history:
            remark = "When each row of a joined table became known. An example sees only what was issued by its origin."
            draft.propose("columns.issued", _time_of_issue(draft, table.columns), remark)
        profiles = _values(draft, table, [*draft.names("series", "time", "target", "issued"), *result.static])
        reasons = {name: roles.unused(name, profile, table.columns) for name, profile in profiles.items()}
        usable = {name: profile for name, profile in profiles.items() if not reasons[name]}
        result.profiles |= profiles
        result.reasons |= {
            name: reason for name, reason in reasons.items() if name not in (*columns.profiles, *result.ahead)
        }
        steps = _steps_ahead(draft, table, usable, history) if history and draft.names("time") else {}
        result.ahead |= {name: max(steps.get(name, 0), result.ahead.get(name, 0)) for name in usable}
    return result


def _time_of_issue(draft: Draft, table: ColumnSample) -> str | None:
    """Return the column of times that tells a table's versions of a row apart, or else one that is named so."""
    names = list(table.profiles)
    keys = [names[places[0]] for places in candidates(names, draft.names("series", "time")).values()]
    keys += names[:1] if draft.names("series") == ("_file",) else []
    taken = (*keys, *draft.names("target", *INPUTS, "keep"))
    kinds = {table.profiles[name].holds for name in candidates(names, draft.names("time")) if name in names}
    free = {name: each.holds for name, each in table.profiles.items() if name not in taken}
    named = [name for name in free if LIKE_ISSUED.search(name) and (free[name] == "date" or {free[name]} == kinds)]
    times = dict.fromkeys([*named, *(name for name in free if free[name] == "date")])
    least = max(table.distinct(keys) + 1, _TOLD_APART * len(table.rows))
    telling = [name for name in times if table.distinct([*keys, name]) >= least]
    return next(iter(telling or [name for name in named if free[name] == "date"]), None)


def _usual_lead(draft: Draft, table: ColumnSample, step: Step) -> int:
    """Return how many steps ahead of their issue a table's versions usually reach, or 0 if that cannot be told."""
    names = list(table.profiles)
    found = candidates(names, (draft.names("time")[0], *draft.names("issued"))).values()
    profiles = [table.profiles[names[places[0]]] for places in found]
    if [each.holds for each in profiles] != ["date", "date"]:
        return 0
    time, issued = (Spelt.of(each.texts[:_LEAD_ROWS].fill_null("")) for each in profiles)
    leads = (time.day_first - issued.day_first)[time.day_first_valid & issued.day_first_valid & ~time.swappable]
    return math.ceil(np.quantile(leads, 0.9) / step.length) if len(leads) else 0


def _values(draft: Draft, table: Sampled, others: Sequence[str]) -> dict[str, Profile]:
    """Return the table's columns but for `others`, under the spelling that the user has for any of them."""
    profiles = table.columns.profiles
    names = list(profiles)
    taken = {place for places in candidates(names, others).values() for place in places}
    if draft.names("series") == ("_file",):
        taken.add(0)
    spelling = {places[0]: name for name, places in candidates(names, draft.names(*INPUTS)).items()}
    return {spelling.get(place, name): profiles[name] for place, name in enumerate(names) if place not in taken}


def _steps_ahead(draft: Draft, table: Sampled, usable: dict[str, Profile], data: History) -> dict[str, int]:
    """Read the table as the data of a provisional job, and return how far each column reaches past the target."""
    names = [name for name, profile in usable.items() if profile.holds in ("number", "category")]
    if not names:
        return {}
    header, files = list(table.columns.profiles), [file for each in sampling.file_groups(table.files) for file in each]
    is_by_file = draft.names("series") == ("_file",) and not candidates(header[:1], draft.names("time", "issued"))
    keys = header[:1] if is_by_file else list(candidates(header, draft.names("series")))
    lenient = {"gaps": "drop", "duplicates": "last", "max_bad_rows": sys.maxsize}
    columns = {
        "series": [*keys, *candidates(header, draft.names("issued"))],  # Each issue has one row for a time.
        "time": draft.names("time"),
        "target": names[0],
        "features": names,
        "types": {name: usable[name].holds for name in names},
    }
    settings = table_settings(draft.data).model_copy(update=lenient)
    history = RawData(files).history(settings, columns)
    if history.step.dated != data.step.dated:
        raise InputError(f"The times in {files[0].url} and in the data are not both dates, or both numbers.")
    step, end = data.step, data.last_known(draft.target)
    lasts = np.array([history.last_known(name) for name in names])
    steps = step.between(np.full_like(lasts, end), lasts)
    if len(history.distances) and logs.is_finer(history.step, step) and step.observed is None:
        steps = (lasts + history.step.length - end + step.slack) // step.length - 1  # only whole steps count
        draft.propose("window.step", str(step), "The data's rows are so far apart.")
        ways = dict.fromkeys(draft.names("target"), "last") | {
            name: logs.way_of(name) if usable[name].holds == "number" else "last" for name in names
        }
        draft.propose_by_column("data.aggregate", ways, "The rows of a joined table within one step become one.")
    if steps.max() <= 0:  # An archive of forecasts was known ahead, although it ends with the data.
        steps = np.full(len(names), _usual_lead(draft, table.columns, step))
    return dict(zip(names, np.maximum(steps, 0).tolist(), strict=True))
