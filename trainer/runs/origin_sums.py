"""An issued forecast is set beside its actual values here, which gives the sums that its scores are made of."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.data.groups import SERIES_LEVEL, Groups
from trainer.data.prepare import Prepared
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.summing import Summed, Totals
from trainer.forecasts.table import places
from trainer.runs.actuals import Known
from trainer.runs.issued import Level
from trainer.scoring.baseline import baselines, given_name
from trainer.scoring.scorer import Basis, Scorer, State
from trainer.scoring.sums import BY_TIME, is_known

ISSUED, BASELINE = "issued", "baseline"
SCORED, WAITING, ENDED, MISSING, OTHER_TARGET = "scored", "waiting", "ended", "missing", "other_target"
UNAVAILABLE = "unavailable"


class LevelSums(TypedDict):
    """LevelSums hold the scores of one origin's series, or of one level of its totals."""

    ids: list[str]
    states: dict[str, State]  # of the forecast and of its baseline; none before a value is known
    counts: dict[str, int]  # of the issued values: SCORED, WAITING, and each reason to leave one out


class Added(TypedDict):
    """Added holds what a slice's series add to one level of totals, which it knows by their places."""

    sums: dict[str, Summed]  # of the forecast and of its baseline
    waits: Array  # the flat places, in [total, step, target], of the values that wait for a series


def of_slice(
    prepared: Prepared, levels: dict[str, Level], known: Known, basis: Basis
) -> tuple[LevelSums, dict[str, Added]]:
    """Return the sums of the series, and what they add to each level of totals.

    A series that has ended is not scored, and adds 0 to its totals. A total waits as long as any of its series does.
    A value that could not sell is unknown for good.
    """
    series = levels[SERIES_LEVEL]
    examples = _examples(prepared, series, known)
    unknown = ~is_known(np.asarray(examples.actual))
    unavailable = unknown & _unavailable(prepared, known)
    ended = unknown & ~unavailable & known.ended[..., None]
    waiting = unknown & ~unavailable & ~ended & known.waiting[..., None]
    totals = {name: level for name, level in levels.items() if name != SERIES_LEVEL}
    sold = replace(examples, actual=np.where(ended, 0, np.asarray(examples.actual))) if totals else examples
    added = {name: _added(prepared, series, sold, level, waiting) for name, level in totals.items()}
    unscored = {WAITING: waiting, ENDED: ended, UNAVAILABLE: unavailable}
    return _sums(basis, _of_series(prepared, series, examples), unscored), added


def _unavailable(prepared: Prepared, known: Known) -> Array:
    """Return whether `columns.available` was 0, as [example, step, 1]."""
    name = prepared.job.columns.available
    return known.values([name]) == 0 if name else np.zeros((*known.waiting.shape, 1), bool)


def _examples(prepared: Prepared, series: Level, known: Known) -> Examples:
    """Return the series' examples with their actual values, weights and `columns.baseline`."""
    columns, examples = prepared.job.columns, series.forecast.examples
    weights, baseline = (known.values([name])[..., 0] if name else None for name in (columns.weight, columns.baseline))
    if weights is not None:  # A missing one is its series' mean, as in training.
        pair, own = ("weight", str(columns.weight)), places(series.ids, prepared.series.ids)[examples.series]
        by_series, overall = prepared.statistics.series_moments[pair], prepared.statistics.moments[pair]
        means = np.where((own >= 0) & (by_series.count[own] > 0), by_series.mean[own], overall.mean)
        weights = np.where(np.isnan(weights), means[:, None], weights)
    actual = known.values(columns.target)
    if columns.available:  # A value may have been kept before that was known.
        actual = np.where(_unavailable(prepared, known), np.float32("nan"), actual)
    return replace(examples, actual=actual, weights=weights, baseline=baseline)


def _of_series(prepared: Prepared, series: Level, known: Examples) -> dict[str, Forecast]:
    """Return the series' issued forecast and its baseline, each with the actual values."""
    job, issued = prepared.job, replace(series.forecast, examples=known)
    if job.columns.baseline or series.baseline is None:
        rivals = baselines(prepared, list(issued.classes))
        simple = rivals[given_name(job) if job.columns.baseline else next(iter(rivals))](known)
    else:
        simple = Forecast(known, {"point": series.baseline[..., None]})
    return {ISSUED: issued, BASELINE: simple}


def _added(prepared: Prepared, series: Level, known: Examples, level: Level, waiting: Array) -> Added:
    """Sum the series' forecasts, their baseline and their actual values to a level's totals.

    The series belong to the totals as they did when the forecast was issued. One that was late is in none.
    """
    simple = series.baseline if known.baseline is None else known.baseline[..., None]
    assert simple is not None
    times = level.forecast.examples.times
    is_member = (np.abs(known.times - times[level.members]) <= prepared.step.slack).all(1) & (level.members >= 0)
    waits = np.zeros((len(times), *waiting.shape[1:]), bool)
    np.logical_or.at(waits, level.members[is_member], waiting[is_member])
    forecasts = replace(series.forecast, examples=known), Forecast(known, {"point": simple[..., None]})
    sums = {}
    for name, forecast in zip((ISSUED, BASELINE), forecasts, strict=True):
        totals = _totals(prepared, level)
        totals.add(forecast.take(is_member))
        sums[name] = totals.state()
    return Added(sums=sums, waits=np.flatnonzero(waits))


def _totals(prepared: Prepared, level: Level) -> Totals:
    """Return empty sums of a level's totals, which go by the rule of `train` and `backtest`."""
    count = len(level.ids)
    groups = Groups({"": level.members}, pa.repeat("", count), level.ids, np.arange(count, dtype=np.uint64), {})
    return Totals(replace(prepared.of_shards([]), given_groups=groups), int(level.forecast.examples.origins[0]))


def of_totals(
    prepared: Prepared, levels: dict[str, Level], slices: Iterable[dict[str, Added]], variances: Array
) -> dict[str, LevelSums]:
    """Return the sums of each level of totals, from what each slice adds to them."""
    totals = {name: {each: _totals(prepared, level) for each in (ISSUED, BASELINE)} for name, level in levels.items()}
    waits = {name: np.zeros(level.forecast.value.shape, bool) for name, level in levels.items()}
    for by_level in slices:
        for name, added in by_level.items():
            waits[name].flat[added["waits"]] = True
            for whose, summed in added["sums"].items():
                totals[name][whose].absorb(summed)
    return {name: _of_level(prepared, level, totals[name], waits[name], variances) for name, level in levels.items()}


def _of_level(prepared: Prepared, level: Level, totals: dict[str, Totals], waits: Array, variances: Array) -> LevelSums:
    """Return the sums of a level's issued totals and of the baseline's, from the sums of all the series."""
    summed = {}
    for name, each in totals.items():
        actual, expected = np.full((2, *waits.shape), np.nan)
        for total, _ in each.forecasts(for_scores=True):
            actual[total.examples.series] = total.examples.actual
            expected[total.examples.series] = total.outputs["mean" if "mean" in total.outputs else "point"][..., 0]
        examples = replace(level.forecast.examples, actual=np.where(waits, np.nan, actual))
        summed[name] = Forecast(examples, {"point": expected[..., None]})
    summed[ISSUED] = replace(level.forecast, examples=summed[ISSUED].examples)
    targets = prepared.job.columns.target
    return _sums(Basis(level.ids, targets, variances, None), summed, {WAITING: waits, ENDED: np.zeros_like(waits)})


def _sums(basis: Basis, forecasts: dict[str, Forecast], unscored: dict[str, Array]) -> LevelSums:
    """Return the scorer's sums for each of these forecasts that has any actual value, and count the issued values.

    `unscored` marks, by reason, the values that lack their actual value. Any others that do are MISSING.
    """
    states = {}
    for name, forecast in forecasts.items():
        scorer = Scorer(basis)
        scorer.add(forecast)
        if not scorer.is_empty:
            states[name] = scorer.state()
            # The first goes by this origin's series, and the second serves only to compare models.
            for unused in ("series_odds", BY_TIME):
                states[name]["totals"].pop(unused, None)
    known = is_known(np.asarray(forecasts[ISSUED].examples.actual))
    marks = {SCORED: known, **unscored, MISSING: ~np.any([known, *unscored.values()], 0)}
    counts = {why: int(each.sum()) for why, each in marks.items()}
    return LevelSums(ids=basis.ids.to_pylist(), states=states, counts=counts)


def revision(earlier: Level, later: Level) -> tuple[float, float]:
    """Sum the changes of the values that both forecast, and their earlier sizes. A changed class counts as 1."""
    rows = later.wanted.rows_in(earlier.wanted.keys, earlier.wanted.times.ravel())
    old, new = (each.forecast.value.reshape(each.wanted.times.size, -1).astype(float) for each in (earlier, later))
    old, new = old[rows[rows >= 0]], new[rows >= 0]
    if later.forecast.classes:
        return float((old != new).sum()), float(old.size)
    return float(np.nansum(np.abs(new - old))), float(np.nansum(np.abs(old)))
