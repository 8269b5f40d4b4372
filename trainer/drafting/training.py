"""This module proposes what a drafted job learns and how it is judged: the window, the split and the model."""

import json
import math
from collections.abc import Iterable

import numpy as np

from trainer.codec import Array
from trainer.drafting.history import History
from trainer.drafting.profile import ColumnSample
from trainer.drafting.proposal import INPUTS, Draft
from trainer.errors import InputError
from trainer.features.calendar import cycles_seen
from trainer.features.season import usual_season

_LONG_WINDOW, _LONGEST_WINDOW = 512, 2048  # a pretrained model gains from all the past that it gets
_FEW_COLUMNS, _FEW_SERIES = 4, 1000  # Up to these counts, the longest window is affordable.
_SIMULATION_WINDOW = 180
_HELD_OUT_EXAMPLES = 1000  # wanted in a part, but within _HELD_OUT_SHARES of the time
_HELD_OUT_HORIZONS = 200  # wanted in a part over all series, since overlapping examples add little
_HELD_OUT_SHARES = (0.05, 0.15)
_VALIDATION_HORIZONS, _VALIDATION_SHARE = 3, 0.3  # Weights and bands hold better if they rest on several origins.
_SCORED_VALUES = 300_000  # the most input values to score with a pretrained model, whose cost grows with them
_SCORED_EXAMPLES, _SCORED_IF_QUICK = 50_000, 5000  # for other models
_MANY_CATEGORIES = 5000
_SHOWN_TOTALS = 4


def propose_horizon(draft: Draft, history: History, joined: Iterable[int]) -> None:
    """Propose a horizon that ends where the known future does, or else a horizon of one step.

    `joined` says how many steps each joined column runs past the target. The least is used, since a joined calendar may
    run on for years.
    """
    target, lead = draft.target, draft.get("window.lead", 1)
    planned = max(history.steps_known_ahead(name, target) for name in history.values)
    planned = planned or min(filter(None, joined), default=0)
    if 0 < lead < planned and planned - lead < history.lengths(target).max(initial=0) // 4:
        draft.propose("window.horizon", planned - lead + 1, "Steps to predict: as far as the known future goes.")
    draft.propose("window.horizon", 1, "Steps to predict. If you want more, draft again with --set window.horizon=N.")


def propose_window(draft: Draft, history: History) -> None:
    """Propose the window's length and season, and the calendar's inputs."""
    target, step, horizon = draft.target, history.step, draft.get("window.horizon")
    if draft.continues_targets and not step.dated:
        draft.propose("window.season", history.season(target), "The target's changes repeat after this many steps.")
    elif draft.continues_targets and usual_season(step) > 1:
        draft.propose("window.season", usual_season(step), "Steps in the usual season for such times.")
    season, longest = draft.get("window.season") or 1, int(history.lengths(target).max(initial=1))
    if not draft.continues_targets:
        wanted, reason = min(_SIMULATION_WINDOW, longest // 4), "long enough for slow causes, such as snow or soil"
    elif _uses_pretrained(draft):
        series = len(history.lengths(target)) * history.weight
        is_small = series <= _FEW_SERIES and len(draft.names("features", "known_future")) <= _FEW_COLUMNS
        wanted = _LONGEST_WINDOW if is_small else min(max(_LONG_WINDOW, 4 * horizon, 8 * season), _LONGEST_WINDOW)
        reason = "as many as help"
    else:
        wanted, reason = max(24, 2 * horizon, 2 * season), "at least two seasons and two horizons"
    reason = "all of the longest series" if longest <= wanted else reason
    if draft.has("window.min_length") and draft.get("window.min_length") is None and wanted > longest // 4:
        wanted, reason = longest // 4, "a quarter of the longest series, since every window must be whole"
    length = max(min(wanted, longest), draft.get("window.min_length") or 1)
    draft.propose("window.length", length, f"Steps to look back on: {reason}.")
    if draft.continues_targets:
        reason = "A short or holed series is learnt from, and forecast, too."
        if history.regularity < 0.9:
            reason += " Many steps have no row; if that stands for 0, see data.gaps and columns.defaults."
        draft.propose("window.min_length", 1, reason)
        if count := history.count_new_series(target):
            take_new_series(draft, count)
    else:
        half = math.ceil(draft.get("window.length") / 2)
        draft.propose("window.min_length", half, "An example may lack up to half of its steps.")
    if step.dated and not step.months:
        seen = cycles_seen(step.length, longest * step.length)
        if draft.kind.pretrained:  # It reads no cycles, but the days of the month have their factors.
            seen = [name for name in seen if name == "monthday"]
        draft.propose("columns.calendar", seen, "The cycles that the data has gone through often enough.")


def take_new_series(draft: Draft, count: int) -> bool:
    """Lower a proposed `window.min_length` to 0 for `count` series without a past, and return whether that was done."""
    described = set(draft.names("static", "known_future")) - set(draft.names("series")[:1])
    if not described or "window.min_length" not in draft.remarks or draft.get("window.min_length") != 1:
        return False
    draft.section("window")["min_length"] = 0
    draft.remarks["window.min_length"] += f" So is one that has no past yet, as {count:,} have."
    return True


def _uses_pretrained(draft: Draft) -> bool:
    return draft.continues_targets and (draft.kind.blends or draft.kind.pretrained)


def propose_split(draft: Draft, history: History) -> None:
    """Propose short parts at the end, so that the model is chosen on times like those that it will forecast."""
    target, horizon, reach = draft.target, draft.get("window.horizon"), draft.reach
    least = draft.get("window.min_length")
    ends = history.example_ends(target, (draft.get("window.length") if least is None else max(least, 1)) + reach - 1)
    lengths = history.lengths(target)
    if not len(ends):
        raise InputError(
            f"The longest series has {lengths.max(initial=0):,} steps of {target!r}, which is too short for a past "
            f"and {reach:,} steps to predict. Lower window.horizon."
        )
    bounds = [max(horizon, int(share * np.quantile(lengths, 0.9))) for share in _HELD_OUT_SHARES]
    if draft.continues_targets and not any(draft.has(f"split.{key}") for key in ("by", "end")):
        wide = (ends == 0).sum() * history.weight >= max(_HELD_OUT_HORIZONS, 2 * _HELD_OUT_EXAMPLES / horizon)
        test = horizon if wide else _part_steps(history, ends, horizon, bounds)
        test = 0 if draft.get("split.test") == 0 else test
        validation = _part_steps(history, ends - test, horizon, bounds)
        if ends[-1] < test + validation + horizon - 1:  # training would see less than a horizon of past
            test, validation = 0, _part_steps(history, ends, horizon, bounds)
        usual = np.median(lengths) - test  # Training keeps most of it, and at least a season and two horizons.
        spare = min(_VALIDATION_SHARE * usual, usual - (draft.get("window.season") or 1) - 2 * horizon)
        validation = max(validation, min(_VALIDATION_HORIZONS * horizon, int(spare)))
        validation = min(validation, ends[-1]) if ends[-1] >= ends[0] + horizon else 0
        short = "The series are too short to spare one."
        for part, steps, use in (("validation", validation, "choose"), ("test", test, "score")):
            reason = f"The {'last steps' if part == 'test' or not test else 'steps before the test'} {use} the model."
            draft.propose(f"split.{part}", f"{steps}steps" if steps else 0, reason if steps else short)
        held = max((ends < test).sum(), ((test <= ends) & (ends <= test + validation - horizon)).sum())
    else:
        held = _HELD_OUT_SHARES[1] * len(ends)
    values = len(draft.names("features", "known_future")) * (draft.get("window.length") + reach)
    most = int(np.clip(_SCORED_VALUES // values, 150, 1000)) if _uses_pretrained(draft) else _SCORED_EXAMPLES
    if _uses_pretrained(draft) and draft.kind.blends and draft.get("model.effort") == "quick":  # which leaves it out
        most = _SCORED_IF_QUICK
    if held * history.weight > most:
        draft.propose("split.max_examples", most, "A sample of each part is scored, to save time.")


def _part_steps(history: History, ends: Array, horizon: int, bounds: list[int]) -> int:
    """Return how many steps a held-out part needs. `ends` has each example's distance from the part's end."""
    ends = ends[ends >= 0]
    if not len(ends):
        return horizon
    wanted = max(_HELD_OUT_EXAMPLES, _HELD_OUT_HORIZONS * horizon - (ends == 0).sum() * history.weight * (horizon - 1))
    steps = ends[min(math.ceil(wanted / history.weight), len(ends)) - 1] + horizon
    return int(max(min(steps, bounds[1]), bounds[0], ends[0] + horizon))


def propose_model(draft: Draft, columns: ColumnSample, history: History | None) -> None:
    """Propose the model, its band and how it is trained."""
    draft.propose("model.kind", "auto", "Fits several kinds of model, and blends those that do best on validation.")
    if draft.section("window") and draft.continues_targets and not draft.get("train.loss"):
        draft.propose("model.quantiles", [0.1, 0.9], "The median, and a band that should hold 80 % of the values.")
    if history and draft.names("series") and draft.type_of(draft.target) == "number":
        reason = "No series counts for more, or is forecast worse, because of its size."
        if draft.continues_targets and not draft.kind.relative:
            draft.propose("train.relative_loss", True, reason)
        elif not draft.continues_targets and not draft.get("split.by") and not draft.get("scaling.load"):
            is_open = not any(map(draft.has, ("train.loss", "model.quantiles", "scaling.per_series")))
            if is_open and all(map(history.are_alike, draft.names("target"))):  # One scale keeps the inputs' meaning.
                draft.propose("train.loss", "nse", "Each series' errors count relative to how much it varies.")
            else:
                draft.propose("scaling.per_series", True, reason)
    validates = draft.get("split.validation") != 0
    if draft.type_of(draft.target) == "category" and validates:
        draft.propose("model.calibrate", True, "The probabilities are corrected to hold what they say on validation.")
    if draft.get("model.quantiles") and validates:
        draft.propose("model.calibrate", True, "The band is corrected to hold what it says on validation.")
    if validates or draft.get("split.test") != 0:
        draft.propose("train.refit", True, "What goes into service has also learnt from the held-out rows.")
    categories = [
        name for name in draft.names(*INPUTS) if name in columns.profiles and "category" in draft.type_of(name)
    ]
    if large := [name for name in categories if columns.profiles[name].distinct > _MANY_CATEGORIES]:
        draft.propose("train.optimizer", "lazy_adam", f"Faster than adam, as {large[0]} has thousands of values.")


def offer_totals(draft: Draft) -> None:
    """Add a comment that shows a `forecast` section, with totals by the key columns and the static categories."""
    series = draft.names("series")
    forecasts_numbers = draft.get("window.lead", 1) and draft.type_of(draft.target) == "number"
    if series and draft.names("time") and forecasts_numbers and not draft.settings.get("forecast"):
        static = [name for name in draft.names("static") if name not in series and draft.type_of(name) == "category"]
        names = [*(series if len(series) > 1 else ()), *static][:_SHOWN_TOTALS]
        totals = json.dumps([[], *([name] for name in names)], ensure_ascii=False)
        draft.remarks["model"] = (
            f"For sums over the steps and over groups of series, add: forecast: {{running_sum: true, totals: {totals}}}"
        )
