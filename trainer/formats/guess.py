"""The part that each sampled column is likely to play: series, time, target, input, or none."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.config import Data
from trainer.errors import InputError
from trainer.formats.cells import Cells, Faults, Integers
from trainer.formats.profile import Profile
from trainer.formats.values.times import PARTS, Times

_STEPS = {"t", "time", "step", "timestep", "time_step", "timestamp", "ts", "time_idx", "cycle", "period"}
_STEPS |= {"year", "week", "month", "day", "date", "epoch"}
_IDS = re.compile(r"(?i:(^|[\W_])(id|no|key|code|index|idx|row|station|store|sku|site|series))$|[a-z]I[dD]$")
_TARGETS = ("target", "label", "y", "class", "outcome", "survived", "churn", "sales", "demand", "price")
_TARGET_WORDS = ("target", "label", "sales", "demand", "price", "value", "discharge", "flow", "count", "cnt")


@dataclass(frozen=True)
class Columns:
    """The sample: each column's profile, and the file that each row came from."""

    profiles: dict[str, Profile]
    files: Integers

    def codes(self, name: str) -> Integers:
        if name == "_file":
            return self.files
        coded: Integers = self.profiles[name].texts.fill_null("").dictionary_encode().indices.to_numpy()
        return coded.astype(np.int64)

    def groups(self, names: Sequence[str], start: Integers | None = None) -> Integers:
        """A number for each row, the same where these columns are."""
        groups = np.zeros(len(self.files), np.int64) if start is None else start
        for name in names:
            codes = self.codes(name)
            groups = np.unique(groups * (codes.max() + 1) + codes, return_inverse=True)[1]
        return groups

    def tell_apart(self, names: Sequence[str]) -> float:
        """The share of the rows that differ in these columns."""
        return float((self.groups(names).max() + 1) / len(self.files))


def time_columns(columns: Columns) -> tuple[str, ...]:
    profiles = columns.profiles
    parts = {PARTS[name.lower()]: name for name in profiles if name.lower() in PARTS and profiles[name].is_whole}
    clock = [parts[part] for part in _leading(("hour", "minute", "second"), parts)]
    dates = [name for name, each in profiles.items() if each.holds == "date" and each.missing_share < 0.05]
    if dates:
        if pc.any(pc.match_substring_regex(profiles[dates[0]].texts, r"\d:\d\d")).as_py():
            return (dates[0],)
        return (dates[0], *([name for name in profiles if profiles[name].holds == "clock"][:1] or clock))
    calendar = [parts[part] for part in _leading(("year", "month", "day"), parts)]
    if len(calendar) > 1:
        return (*calendar, *(clock if len(calendar) == 3 else ()))
    steps = [name for name in profiles if name.lower() in _STEPS and profiles[name].holds == "number"]
    return tuple(name for name in steps if not profiles[name].missing_share)[:1]


def _leading(order: Sequence[str], present: Collection[str]) -> Sequence[str]:
    return order[: next((place for place, part in enumerate(order) if part not in present), len(order))]


def series_columns(columns: Columns, time: Sequence[str]) -> tuple[str, ...] | None:
    """The fewest columns with which the time tells the rows apart. None if the rows are no time series."""
    rows = len(columns.files)
    keys = [
        name
        for name, each in columns.profiles.items()
        if name not in time
        and not each.missing_share
        and (each.holds == "category" or (each.is_whole and _IDS.search(name)))
        and each.distinct * 2 <= rows
    ]
    keys.sort(key=lambda name: not _IDS.search(name))
    if columns.tell_apart(time) > 0.99:
        # One series so far; an id that is the same all through a file keeps later files apart.
        per_file = [name for name in keys if _IDS.search(name) and columns.profiles[name].distinct == 1]
        return tuple(per_file[:1])
    chosen: list[str] = []
    while keys and len(chosen) < 3:
        chosen.append(max(keys[:30], key=lambda name: columns.tell_apart([*time, *chosen, name])))
        keys.remove(chosen[-1])
        share = columns.tell_apart([*time, *chosen])
        if share > 0.99 and columns.tell_apart(chosen) <= 1 / 2:
            by_file = columns.tell_apart([*time, "_file"]) > 0.99
            if by_file and len(chosen) > 1:
                break
            return tuple(name for name in columns.profiles if name in chosen)
    return ("_file",) if columns.tell_apart([*time, "_file"]) > 0.99 else None


@dataclass(frozen=True)
class Rhythm:
    step: int  # in millionths
    dated: bool
    regular: float  # the share of the rows that follow the one before by that step
    rows: int  # of a usual series


def rhythm(columns: Columns, series: Sequence[str], time: Sequence[str], data: Data, url: str) -> Rhythm | None:
    """How the sampled times follow one another. Raises InputError where they are ambiguous."""
    texts = [columns.profiles[name].texts for name in time]
    faults = Faults(url, Cells(np.arange(len(columns.files)), {}))
    reader = Times(time, data.time_format, lambda: iter(()))
    times = reader.read(texts, data.decimal, faults)
    groups = columns.groups(series)[~faults.rows]
    times = times[~faults.rows]
    order = np.lexsort((times, groups))
    steps = np.diff(times[order])[np.diff(groups[order]) == 0]
    if not len(steps := steps[steps > 0]):
        return None
    values, counts = np.unique(steps, return_counts=True)
    step = int(values[counts.argmax()])
    regular = float((np.abs(steps - step) <= step / 8).mean())  # months differ in length
    return Rhythm(step, bool(reader.dated), regular, int(np.median(np.unique(groups, return_counts=True)[1])))


def unused(name: str, profile: Profile, columns: Columns) -> str | None:
    """Why a model should not learn from this column, if there is a reason."""
    filled = len(profile.texts) - profile.texts.null_count
    if profile.holds == "empty":
        return "empty"
    if profile.holds in ("date", "clock"):
        return "times"
    if profile.holds.endswith("list"):
        return None if profile.holds == "number_list" or profile.distinct * 2 <= filled + 20 else "ids or free text"
    if profile.distinct == 1 and filled >= 20:
        return "one value throughout"
    if profile.values is None:
        return "ids or free text" if profile.distinct > max(20, filled // 2) else None
    steps = np.diff(profile.values)[np.diff(columns.files) == 0]
    if len(steps) > 1 and (steps == 1).mean() > 0.95 and (len(steps) >= 20 or _IDS.search(name)):
        return "row counters"
    if profile.is_whole and _IDS.search(name) and profile.distinct > max(20, filled // 2):
        return "ids or free text"
    return "mostly missing" if profile.missing_share > 0.5 else None


def target(usable: Mapping[str, Profile], over_time: bool) -> str:
    """A column named like a target, or else the last one that can be learnt."""
    names = [
        name
        for name, each in usable.items()
        if each.holds == "number" or (each.holds == "category" and 1 < each.distinct <= 20)
    ]
    if not names:
        raise InputError("No column holds numbers or a few classes to learn; name one with --set columns.target=NAME.")
    numbers = [name for name in names if usable[name].holds == "number"]
    named = [name for word in _TARGETS for name in names if name.lower() == word]
    worded = [name for name in numbers if set(re.split(r"[\W_]+", name.lower())) & set(_TARGET_WORDS)]
    return (named or worded[::-1] or (numbers if over_time and numbers else names)[::-1])[0]


def respellings(classes: pa.Array) -> dict[str, str]:
    """The classes that differ from an earlier one only by their case or a final full stop."""
    first: dict[str, str] = {}
    usual = {
        text: first.setdefault(text.rstrip(".").lower(), text) for text in classes.drop_null().unique().to_pylist()
    }
    return {text: spelling for text, spelling in usual.items() if text != spelling}


def giving_away(usable: Mapping[str, Profile], targets: Collection[str]) -> list[str]:
    """The columns that all but equal a target, in some unit."""
    found = []
    for name, each in usable.items():
        for wanted in (usable[other].values for other in targets if other in usable and name not in targets):
            if each.values is None or wanted is None:
                continue
            both = np.stack([each.values, wanted]).astype(np.float64)
            both = both[:, ~np.isnan(both).any(0)]
            if both.shape[1] >= 100 and both.std(1).all() and np.abs(np.corrcoef(both)).min() > 0.9999:
                found.append(name)
    return found
