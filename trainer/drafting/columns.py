"""This module proposes each column's role, and how to read it."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from trainer.data import leaks
from trainer.drafting import roles
from trainer.drafting.history import History
from trainer.drafting.profile import ColumnSample, Profile
from trainer.drafting.proposal import INPUTS, Draft
from trainer.drafting.tables import TableColumns
from trainer.errors import InputError
from trainer.formats import totals
from trainer.formats.cells import matching
from trainer.formats.values.numbers import number
from trainer.formats.values.times import PARTS
from trainer.monitoring import log
from trainer.words import first_few

_CALENDAR_NAMES = {*PARTS, "weekday", "dayofweek", "day_of_week", "dow"} - {"min"}


def reasons_to_leave_out(draft: Draft, columns: ColumnSample) -> dict[str, str | None]:
    """Return, for each column but the series and the time, why it is of no use, or None if it is of use."""
    keys = draft.names("series", "time")
    profiles = {name: each for name, each in columns.profiles.items() if name not in keys}
    separators = [each.separator for each in profiles.values() if each.separator]
    separator = draft.data.list_separator or max(separators, key=separators.count, default=None)
    reasons = {name: roles.unused(name, each, columns) for name, each in profiles.items()}
    if draft.data.wide == "time":
        reasons |= {name: "totals" for name in profiles if totals.is_total(name)}
    return reasons | {
        name: "lists of another form" for name, each in profiles.items() if each.separator not in (None, separator)
    }


def single_valued(draft: Draft, columns: ColumnSample) -> dict[str, Profile]:
    """Return the columns of numbers and categories that may be of use, with a target that looks like a counter."""
    reasons = reasons_to_leave_out(draft, columns)
    plain = {name: columns.profiles[name] for name in reasons if columns.profiles[name].holds in ("number", "category")}
    targets = draft.names("target") or roles.named_as_target(list(plain))
    usable = {name: each for name, each in plain.items() if not reasons[name] or name in targets}
    return usable if roles.learnable(usable) else usable | {name: plain[name] for name in roles.learnable(plain)}


def propose_target(draft: Draft, columns: ColumnSample, history: History | None) -> None:
    """Propose the target if one column stands out. Refuse a target that holds numbers mixed with text."""
    if not draft.names("target"):
        _choose_target(draft, columns, history)
    for name in draft.names("target"):
        told = name in draft.by_column("columns.types") | draft.by_column("columns.recode")
        if name in columns.profiles and roles.is_spoilt(columns.profiles[name]) and not told:
            raise InputError(
                f"The target {name!r} holds numbers mixed with text, such as {columns.profiles[name].odd!r:.40}. "
                "Correct the cells, mark those that mean missing with --set data.missing=TEXT, or name another target."
            )


def _choose_target(draft: Draft, columns: ColumnSample, history: History | None) -> None:
    usable = single_valued(draft, columns)
    placed = draft.names("static", "known_future", "keep", "available")
    names = [name for name in roles.learnable(usable) if name not in placed]
    ended: list[str] = []
    if history:
        varying = [name for name in names if name in history.values and not history.is_static(name)]
        names = [name for name in varying if usable[name].holds == "number"] or varying or names
        ended = [name for name in varying if any(history.steps_known_ahead(other, name) >= 2 for other in varying)]
    keys = draft.names("series", "time")
    spoilt = [name for name, each in columns.profiles.items() if roles.is_spoilt(each) and name not in (*keys, *names)]
    measured = [name for name in names if usable[name].holds == "number"] + spoilt
    names = names + spoilt  # or another column would be taken only because these cannot be read
    if not names:
        raise InputError("No column holds numbers or a few classes to learn; name one with --set columns.target=NAME.")
    worded = roles.worded_as_target(measured)
    last = [name for name in names if draft.remarks.get("data.names") and name == list(columns.profiles)[-1]]
    for found, reason, is_sure in (
        (names, "the only column that can be learnt", True),
        (roles.named_as_target(names), "named like a target", True),
        (ended, "the only column that the last rows leave empty", False),
        (worded, "named like a target", False),
        (last, "the last column, where files without a header keep it", False),
    ):
        if len(found) == 1:
            draft.propose("columns.target", found, f"{'It is' if is_sure else 'A GUESS: it is'} {reason}.")
            if not is_sure:
                log.warning(
                    f"Took {found[0]!r} for the target: it is {reason}. For another, --set columns.target=NAME."
                )
            return
    wide = " If each of them is a series, add --set data.wide=series." if history and not draft.names("series") else ""
    raise InputError(
        f"Cannot tell which column to predict: {first_few(names, 12)}. Add --set columns.target=NAME.{wide}"
    )


def propose_inputs(draft: Draft, columns: ColumnSample, history: History | None, tables: TableColumns) -> None:
    """Propose the role of each column but the target and how to read it, and list the columns that are left out."""
    profiles, targets = dict(columns.profiles), draft.names("target")
    reasons = reasons_to_leave_out(draft, columns)
    looks_back = history is not None and draft.get("window.lead", 1) != 0
    if not looks_back:
        numbers = {name: each for name in reasons if not reasons[name] and (each := profiles[name].values) is not None}
        twins = leaks.twins(numbers, targets, columns.groups(draft.names("series")))
        reasons |= dict.fromkeys(twins, "the target in other units")
    if history and history.step.dated:
        reasons |= {name: "parts of the time" for name in reasons if name.lower() in _CALENDAR_NAMES}
    placing = [*INPUTS, "keep", "target", "baseline", "available"]
    placed = draft.names(*placing, "weight") if history is None else draft.names(*placing)
    profiles, reasons = tables.profiles | profiles, tables.reasons | reasons | dict.fromkeys(tables.ahead)
    reasons = {name: reasons[name] for name in (*columns.profiles, *reasons) if name in reasons}  # in the files' order
    free = [name for name, reason in reasons.items() if not reason and name not in (*placed, *tables.static)]
    static = [name for name in tables.static if name not in placed]
    if history:
        series, surveyed = draft.names("series"), [name for name in free if name in history.values]
        fixed = [name for name in surveyed if history.is_static(name) and name not in tables.ahead]
        fixed = surveyed if draft.data.wide == "time" else fixed
        parts = [name for name in series if len(series) > 1 and name not in placed]
        if draft.kind.pretrained:
            reasons |= dict.fromkeys(fixed, "static, which a pretrained model does not use")
            free = [name for name in free if name not in fixed]
        else:
            draft.propose("columns.static", [*parts, *fixed, *static], "The same all through a series.")
        steps = {name: history.steps_known_ahead(name, targets[0]) for name in surveyed if name not in fixed}
        ahead = [name for name in free if 0 < draft.reach < 2 * max(steps.get(name, 0), tables.ahead.get(name, 0))]
        draft.propose("columns.known_future", ahead, "These have values after the target's end.")
    draft.propose("columns.static", static, "The columns of the static tables.")
    if not history:
        ids = [name for name in roles.row_ids(profiles, reasons) if name not in placed]
        draft.propose("columns.keep", ids, "No input, but written beside each prediction.")
    placed = draft.names("static", "known_future", "keep")
    features = [name for name in reasons if name not in placed and (looks_back if name in targets else name in free)]
    remark = "Its own past." if looks_back else ""
    if looks_back and set(features) - set(targets):
        remark = "Seen in the past only."
        if not draft.names("known_future"):
            remark += " To use a plan, add its rows with an empty target, and draft again."
    draft.propose("columns.features", features, remark)
    _list_left_out(draft, {**columns.unread, **reasons}, profiles)
    used = {name: profiles[name] for name in draft.names(*INPUTS, "target") if name in profiles}
    values = {name: each for name, each in used.items() if name not in draft.names("series")}
    propose_reading(draft, values, over_time=history is not None)
    _propose_remedies(draft, used, history)


def _list_left_out(draft: Draft, reasons: Mapping[str, str | None], profiles: Mapping[str, Profile]) -> None:
    """List, in the draft and in the log, the columns that are left out, and numbers that are taken as categories."""
    used = draft.names(*INPUTS, "target", "series", "time", "weight", "baseline", "available")
    groups = defaultdict(list)
    for name, reason in reasons.items():
        if name in used:
            if name in profiles and roles.may_be_numbers(profiles[name]) and name not in draft.names("series", "time"):
                groups[f"Taken as categories, since {profiles[name].odd!r:.40} is no number"].append(name)
        elif reason or name not in draft.names("keep"):
            verb = "Kept, but not learnt from," if name in draft.names("keep") else "Left out"
            groups[f"{verb} as {reason or 'not among the columns that were set'}"].append(name)
    lines = [f"{reason}: {', '.join(names)}." for reason, names in groups.items()]
    draft.remarks["columns"] = " ".join([draft.remarks.get("columns", ""), *lines]).strip()
    for reason, names in groups.items():
        log.warning(f"{reason}: {first_few(names, 12)}.")


def propose_reading(draft: Draft, used: Mapping[str, Profile], over_time: bool) -> None:
    """Propose the columns' types, the separator of lists, and the markers of missing values."""
    types: dict[str, str] = {}
    for name, each in used.items():
        two_classes = each.is_whole and each.distinct == 2 and draft.names("target") == (name,) and not over_time
        if each.holds.endswith("list"):
            types[name] = each.holds
        elif two_classes or each.holds not in ("number", "empty"):
            types[name] = "category"
    draft.propose_by_column("columns.types", types, "All others are numbers.")
    separators = [each.separator for name, each in used.items() if each.separator and "list" in draft.type_of(name)]
    draft.propose("data.list_separator", next(iter(separators), None))
    _propose_markers(draft, used)


def _propose_markers(draft: Draft, used: Mapping[str, Profile]) -> None:
    """Propose the markers of missing values.

    `data.missing` holds for every column, so a marker that could be a real value of another column is put under
    `columns.recode`, for its own column only.
    """
    if draft.has("data.missing"):
        return
    markers = list(dict.fromkeys(marker for each in used.values() for marker in each.markers))
    shared = [marker for marker in markers if not any(_may_hold(each, marker) for each in used.values())]
    draft.propose("data.missing", shared, "These seem to mean missing; remove any that is a real value.")
    own = {name: dict.fromkeys(each for each in used[name].markers if each not in shared) for name in used}
    remark = "These seem to mean missing in their columns; remove any that is a real value."
    draft.propose_by_column("columns.recode", {name: found for name, found in own.items() if found}, remark)


def _may_hold(profile: Profile, marker: str) -> bool:
    """Return whether another column's marker could be a real value of this column, now or later."""
    if marker in profile.markers or marker == "?" or profile.holds == "empty":
        return False
    if (value := number(marker)) is None:
        return profile.holds.startswith("category")
    if profile.values is None:
        return bool(matching(profile.texts, r"^-?\d").any())
    sizes = np.abs(profile.values[np.isfinite(profile.values)])
    return bool(abs(value) < (20 if value < 0 else 1000) * max(sizes.max(initial=0), 1))


def _propose_remedies(draft: Draft, used: Mapping[str, Profile], history: History | None) -> None:
    """Propose to merge classes that are spelt in two ways and, for plain rows, to mask missing numbers."""
    targets = [name for name in draft.names("target") if name in used]
    classes = {name: used[name].texts for name in targets if draft.type_of(name) == "category"}
    respelt = {name: found for name, texts in classes.items() if (found := roles.respellings(texts))}
    draft.propose_by_column("columns.recode", respelt, "These seem to be one class, spelt in two ways.")
    numeric = {name: each for name, each in used.items() if draft.type_of(name) == "number"}
    if not history and set(numeric) - set(targets):
        draft.propose("columns.holes", "mask", "A row that lacks a number is learnt from, and predicted, too.")
