"""This module drafts for rows that are not one to a step: events, readings that are a little off, or finer steps."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trainer.config import Aggregation
from trainer.config.times import DAY, HOUR, MILLION
from trainer.data.timeline import Step
from trainer.drafting import roles
from trainer.drafting.history import History
from trainer.drafting.profile import ColumnSample
from trainer.drafting.proposal import INPUTS, Draft
from trainer.errors import InputError
from trainer.monitoring import log
from trainer.words import first_few

_THINGS = {"shop", "store", "branch", "outlet", "site", "station", "location", "warehouse", "meter", "sensor", "device"}
_THINGS |= {"machine", "item", "product", "article", "sku", "stock", "series"}
_EVENTS = {"invoice", "order", "receipt", "transaction", "ticket", "basket", "event", "line", "customer", "user"}
_SALES = {"sold", "sales", "quantity", "qty", "units", "amount", "revenue", "demand", "orders", "calls", "visits"}
_AMOUNTS = _SALES | {"count", "cnt", "kwh", "mwh", "energy", "consumption", "usage", "rain", "precip", "precipitation"}
_LEVELS = {"price", "rate", "ratio", "share", "level", "speed", "reading"}
_LEVELS |= {"temp", "temperature", "humidity", "pressure"}
_SECONDS = (1, 2, 5, 10, 15, 20, 30)
_USUAL_STEPS = np.array(
    [*(n * unit * MILLION for unit in (1, 60) for n in _SECONDS), *(n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24))]
)
_FEWEST_CHANGES = 30
_REPEATED = 0.1  # If a smaller share of the rows repeat a series and time, they are corrections and no log.


@dataclass(frozen=True)
class Spacing:
    """A Spacing says how the rows of a series lie in time."""

    kind: Literal["regular", "jittery", "events"]
    step: Step | None = None  # None for events


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


def _numbers_events(name: str, columns: ColumnSample) -> bool:
    """Return whether a column holds the ids of events, such as invoices, or of the people behind them."""
    words, profile = _words(name), columns.profiles[name]
    is_named = bool(words & _EVENTS) and not words & (_AMOUNTS | _LEVELS)
    return is_named and (profile.is_whole or profile.holds == "category")


def likely_series(columns: ColumnSample, taken: Collection[str], hinted: Collection[str]) -> tuple[str, ...]:
    """Return the columns that a log is likely to be summed by. The `hinted` ones are the keys of its other tables."""
    rows = len(columns.files)
    keys = [
        name
        for name, each in columns.profiles.items()
        if name not in taken and not _numbers_events(name, columns) and not _words(name) & (_AMOUNTS | _LEVELS)
        if (each.holds == "category" or each.is_whole) and not each.missing_share and 4 * each.distinct <= rows
    ]
    named = [name for name in keys if name in hinted or _words(name) & _THINGS]
    texts = [name for name in keys if columns.profiles[name].holds == "category"]
    chosen = named or [name for name in keys if roles.IDS.search(name)][:1] or texts[:1]
    for name in sorted(chosen, key=lambda name: bool(roles.IDS.search(name))):
        others = [each for each in chosen if each != name]
        if others and name not in hinted and columns.distinct(others) == columns.distinct(chosen):
            chosen = others  # as a product's name beside its code
    return tuple(chosen)


def share_times(columns: ColumnSample, series: Sequence[str], time: Sequence[str]) -> bool:
    """Return whether many rows of a file have the same series and time, and are no mere copies of each other.

    Equal rows are events too if no column varies, since their number is then all that they tell.
    """
    keys = [*series, *time, "_file"]
    rows, places = len(columns.files), columns.distinct(keys)
    others = [name for name, each in columns.profiles.items() if name not in keys and len(each.texts) == rows]
    varies = columns.distinct([*series, *others]) > columns.distinct(series)
    return places < (columns.distinct([*keys, *others]) if varies else rows) * (1 - _REPEATED * columns.share)


def spacing_of(history: History) -> Spacing:
    """Return how the rows lie, given a history that was read without a step."""
    step, distances = history.step, history.distances
    if step.dated and len(distances):
        usual = int(_USUAL_STEPS[np.abs(np.log(_USUAL_STEPS / np.median(distances))).argmin()])
        off = np.abs(distances - usual)
        near = off <= usual // 4
        if near.mean() >= 0.8 and (off[near] % HOUR > 0).any() and (history.regularity < 1 or usual == DAY):
            return Spacing("jittery", Step(usual, True))
    if history.has_uneven_periods:
        return Spacing("regular", step)
    at_any_time = history.off_step > 0.5 or (step.dated and step.length < HOUR and history.regularity < 0.25)
    return Spacing("events") if at_any_time else Spacing("regular", step)


def is_plainly_log(draft: Draft, columns: ColumnSample) -> bool:
    """Return whether the rows are clearly events to be summed, rather than plain rows that have a date."""
    others = {name: each for name, each in columns.profiles.items() if name not in draft.names("series", "time")}
    numbers = [name for name, each in others.items() if each.holds == "number"]
    targets = draft.names("target") or roles.named_as_target(list(others))
    if targets:
        return bool(_words(targets[0]) & _SALES) or list(others) == [targets[0]] == numbers
    return any(_words(name) & _SALES for name in numbers) or len(others) == len(numbers) == 1


def needs_step(time: Sequence[str], shared: bool) -> InputError:
    """Return the error for a log that is drafted without a step. `shared` says that rows share their times."""
    sign = f"the times in {', '.join(time)} keep to no one step"
    other = "To take each time as a step, add --set window.step=observed"
    if shared:
        sign = f"several rows have the same {', '.join(time)}, and no columns tell them apart"
        other = "If the rows are of different series, add --set 'columns.series=[NAME, ...]'"
    return InputError(
        f"This looks like a log: {sign}. Say which step to sum it by, as with --set window.step=1d (or 1h, 1w, 1mo). "
        f"{other}; to learn from each row by itself, --set window=null."
    )


def leave_out_details(draft: Draft, columns: ColumnSample) -> None:
    """Drop the columns that describe single events, and so say nothing of a step."""
    series, named = draft.names("series"), draft.names("series", "time", "target", *INPUTS, "keep")
    for name, profile in list(columns.profiles.items()):
        is_label = profile.holds == "category" or (profile.is_whole and bool(roles.IDS.search(name)))
        varies = is_label and columns.distinct([*series, name]) > columns.distinct(series)
        if name not in named and (varies or _numbers_events(name, columns)):
            del columns.profiles[name]
            columns.unread[name] = "details of single rows, which a step has many of"


def way_of(name: str, otherwise: Aggregation = "mean") -> Aggregation:
    """Return how a column of numbers is aggregated, as far as its name tells."""
    return "mean" if _words(name) & _LEVELS else "sum" if _words(name) & _AMOUNTS else otherwise


def reported_on_change(draft: Draft, history: History | None, is_log: bool) -> list[str]:
    """Return the columns of numbers whose rows seem to come when the value changes, and not at a steady rate."""
    if not history or not history.step.dated or history.step_change:
        return []
    levels = [name for name in history.values if name not in history.categories and way_of(name) == "mean"]
    if any(way_of(name) == "sum" and not history.is_meter(name) for name in history.values):
        return []  # beside amounts, the rows are events
    is_named = any("changed" in _words(name) for name in draft.names("time"))
    return [name for name in levels if not history.is_meter(name) and (is_named or _is_changes(history, name, is_log))]


def _is_changes(history: History, name: str, is_log: bool) -> bool:
    """Return whether the rows are unevenly spaced, in a way that a steady logger with holes would not show."""
    values, following, waits = history.changes(name)
    if len(waits) < _FEWEST_CHANGES or waits[waits > 1.5 * np.quantile(waits, 0.25)].sum() < 0.1 * waits.sum():
        return False
    by_chance = (np.unique(values, return_counts=True)[1] ** 2).sum() / len(values)
    never_repeats = history.regularity < 0.5 and by_chance >= 10 and (values == following).sum() < 0.1 * by_chance
    lengths = np.log(waits) - np.log(waits).mean()
    some_last_longer = abs(values @ lengths) > 0.5 * lengths.std() * len(waits)
    drifts = (values * following).mean() > 0.5
    return bool(never_repeats or (is_log and drifts) or (some_last_longer and (is_log or history.step.length < HOUR)))


def propose_aggregate(draft: Draft, columns: ColumnSample, spacing: Spacing, history: History | None) -> None:
    """Propose the step of a jittery logger, and a way for every column of numbers wherever rows must become one."""
    data_step, is_log = spacing.step, spacing.kind == "events"
    if data_step and (spacing.kind == "jittery" or draft.data.aggregate):
        draft.propose("window.step", str(data_step), "The rows are about so far apart.")
    if not (step := draft.get("window.step")) or draft.has("data.aggregate"):
        return
    finer = data_step is not None and is_finer(data_step, Step.given(str(step), data_step.dated))
    held = reported_on_change(draft, history, is_log)
    if spacing.kind == "regular" and not finer and not held:
        return
    keys = draft.names("series", "time")
    numbers = [name for name, each in columns.profiles.items() if each.holds == "number" and name not in keys]
    targets = draft.names("target") or roles.named_as_target(numbers) or (numbers if len(numbers) == 1 else [])

    def way(name: str) -> Aggregation:
        if name in held:
            return "time_mean"
        if not is_log and not finer:
            return "mean"
        if history and name in history.values and history.is_meter(name):
            return "last"
        counts = is_log and name in targets and (columns.profiles[name].is_whole or not history)
        return way_of(name, "sum" if counts else "mean")

    ways = dict.fromkeys(targets, "last") | {name: way(name) for name in numbers}
    reason = "This is a log" if is_log else "The rows are finer" if finer else "The times are a little off"
    remark = f"{reason}, so a step's rows become one: by sum, mean, time_mean, min, max, first or last."
    if held:
        remark = "The rows come when a value changes, so by time_mean each counts for as long as it held."
    draft.propose("data.aggregate", ways, remark)
    if finer and "sum" in ways.values() and history and (spacing.kind == "jittery" or history.regularity >= 0.9):
        draft.propose("data.gaps", "drop", "A step without any row is unknown, and not 0.")


def is_finer(step: Step, wanted: Step) -> bool:
    """Return whether several rows at `step` fall within one step of `wanted`."""
    return step.length < 0.8 * wanted.length


def finish_aggregate(draft: Draft, history: History) -> None:
    """Drop the proposed aggregations of unused columns, log the others, and suggest `rise` for a meter."""
    if "data.aggregate" in draft.remarks:
        used = draft.names("target", "features", "known_future")
        ways = {name: way for name, way in draft.get("data.aggregate").items() if name in used}
        ways |= {name: "last" for name in draft.names("target") if name not in ways}
        draft.section("data")["aggregate"] = ways
        taken = first_few([f"the {way} of {name}" for name, way in ways.items()], 12)
        log.warning(f"Took {taken} in each step. For another way, add --set 'data.aggregate={{NAME: WAY}}'.")
    for name in draft.names("target"):
        if (
            history.is_meter(name)
            and history.step.observed is None
            and draft.names("time")
            and draft.data.aggregate.get(name) in (None, "mean", "last")
        ):
            draft.propose("window.step", str(history.step), "The rows are so far apart.")
            key = "data.aggregate" if draft.has("data.aggregate") else "data.files"
            offer = f"{name} only rises, like a meter. To forecast each step's use, set aggregate: {{{name}: rise}}"
            draft.remarks[key] = f"{offer} {draft.remarks.get(key, '')}".strip()
