"""This module guesses the role of a sampled column: target, input, id or none."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.drafting.profile import ColumnSample, Profile

IDS = re.compile(r"(?i:(^|[\W_])(id|no|key|code|index|idx|row|station|store|sku|site|series))$|[a-z]I[dD]$")
_LONGEST_ID = 64  # characters
_TARGET_NAMES = {"target", "label", "y", "class", "outcome", "survived", "churn"}
_TARGET_WORDS = {"target", "label", "sales", "sold", "demand", "units", "quantity", "qty", "value", "count", "cnt"}
_TARGET_WORDS |= {"discharge", "flow", "load", "consumption"}


def unused(name: str, profile: Profile, columns: ColumnSample) -> str | None:
    """Return why a model should not learn from this column, or None if it may."""
    filled = len(profile.texts) - profile.texts.null_count
    if profile.holds == "empty":
        return "empty"
    if profile.holds in ("date", "clock"):
        return "times"
    if profile.holds.endswith("list"):
        return None if profile.holds == "number_list" or profile.distinct * 2 <= filled + 20 else "ids or free text"
    if profile.distinct == 1 and filled >= 20 and (profile.holds == "number" or not profile.missing_share):
        return "one value throughout"
    if is_spoilt(profile):
        return f"numbers mixed with text, such as {profile.odd!r:.40}"
    if profile.values is None:
        return "ids or free text" if profile.distinct > max(20, filled // 2) else None
    counts_on = (np.diff(profile.values) == np.diff(columns.rows))[np.diff(columns.files) == 0]
    if len(counts_on) > 1 and counts_on.mean() > 0.95 and (len(counts_on) >= 20 or IDS.search(name)):
        return "row counters"
    if profile.is_whole and IDS.search(name) and profile.distinct > max(20, filled // 2):
        return "ids or free text"
    return "mostly missing" if profile.missing_share > 0.5 else None


def is_spoilt(profile: Profile) -> bool:
    """Return whether a column seems to hold measurements, but too many of its cells are not numbers."""
    return profile.odd is not None and profile.distinct > max(20, len(profile.texts) // 10)


def may_be_numbers(profile: Profile) -> bool:
    """Say whether a column of categories may be meant as numbers: some cells are numbers, or all have the same unit.

    Labels that merely hold digits, such as `<=50K` and `>50K`, or `1st` and `2nd`, are plainly text.
    """
    if profile.odd is None:
        return False
    units = {re.sub(r"[-+]?\d[\d.,]*|\s", "", text) for text in profile.texts.drop_null().unique().to_pylist()}
    return "" in units or len(units) == 1 or is_spoilt(profile)


def row_ids(profiles: Mapping[str, Profile], reasons: Mapping[str, str | None]) -> list[str]:
    """Return the unused columns that are named like ids, or else the first that has a short text for each row."""
    spare = [name for name, reason in reasons.items() if reason in ("ids or free text", "row counters")]
    spare = [name for name in spare if profiles[name].holds in ("number", "category")]
    unique = [
        name
        for name in spare
        if profiles[name].distinct > 0.9 * len(profiles[name].texts)
        and pc.mean(pc.utf8_length(profiles[name].texts)).as_py() <= _LONGEST_ID
    ]
    return [name for name in spare if IDS.search(name)] or unique[:1]


def learnable(profiles: Mapping[str, Profile]) -> list[str]:
    """Return the columns that could be the target: numbers, and categories of 2 to 20 classes."""
    return [
        name
        for name, each in profiles.items()
        if each.holds == "number" or (each.holds == "category" and 1 < each.distinct <= 20)
    ]


def named_as_target(names: Sequence[str]) -> list[str]:
    """Return the names that plainly mark a target, such as `label` or `y`."""
    return [name for name in names if name.lower() in _TARGET_NAMES]


def worded_as_target(names: Sequence[str]) -> list[str]:
    """Return the names that contain a word which suggests a target, such as `sales` or `load`."""
    return [name for name in names if set(re.split(r"[\W_]+", name.lower())) & _TARGET_WORDS]


def respellings(classes: pa.Array) -> dict[str, str]:
    """Return the classes that differ from an earlier one only by case or a final full stop. `A` and `a` stay apart."""
    first: dict[str, str] = {}
    texts = [text for text in classes.drop_null().unique().to_pylist() if len(text) > 2 or text.lower() == "no"]
    usual = {text: first.setdefault(text.rstrip(".").lower(), text) for text in texts}
    return {text: spelling for text, spelling in usual.items() if text != spelling}
