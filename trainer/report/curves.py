"""This module chooses the few series that a figure shows, and gathers their curves: past, forecasts and inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.data.sample import Sample, newest_blocks
from trainer.data.timeline import LATEST
from trainer.forecasts.explaining import PARTS, effect_names
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.table import places
from trainer.formats import SEPARATOR
from trainer.scoring.scorer import Scorer

_POINTS = 730
_HORIZONS, _FEWEST_STEPS = 6, 90  # how much is shown where the target's own past is an input
_SERIES = 3
RANKED_EXAMPLES = 10  # With fewer, chance has much say in a series' rank.
_MOST_INPUTS = 8  # so that the figure stays readable


@dataclass(frozen=True)
class Curve:
    """A Curve holds values over time, with NaN where unknown. `band` is [time, 2]: the lowest and highest quantile."""

    time: Array
    values: Array
    band: Array | None = None
    mean: Array | None = None
    usual: Array | None = None  # of a forecast that is explained
    effects: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Caption:
    """A Caption names the series in a figure, and says why it was chosen."""

    series: str | None
    rank: str | None = None  # best, median or worst
    score: tuple[str, float] | None = None  # the name and value of the score that it is ranked by
    few_examples: int | None = None  # how many examples that score rests on, if they are too few to trust it


@dataclass(frozen=True)
class Panel:
    """A Panel holds what one figure shows. For a job without a window, the curves' times mean nothing."""

    caption: Caption
    observed: Curve
    predicted: Sequence[Curve] = field(default_factory=list)
    coming: Curve | None = None


def ranks_of(job: Job, ids: pa.Array, scorer: Scorer | None) -> dict[int, Caption]:
    """Return the series to show, best first. They are ranked by a score that does not grow with their size."""

    def name_of(series: int) -> str | None:
        return str(ids[series].as_py()).replace(SEPARATOR, "/") or None

    if job.classifies:
        return {}
    if scorer is None:
        return {series: Caption(name_of(series)) for series in range(len(ids))[:_SERIES]}
    scored, examples = scorer.rows["series"], scorer.rows["examples"]
    scores = {name: each[:, 0] for name, each in scorer.by_series().items()}
    suiting = ("mase", "wape") if job.continues_targets and job.loss != "nse" else ("nse",)
    name = next((name for name in suiting if name in scores and np.isfinite(scores[name]).any()), "mae")
    # A series that is 0 throughout, and so has no WAPE, shows nothing of the model.
    defined = np.flatnonzero(np.isfinite(scores[name] + scores["wape"]))
    if not len(defined):
        return {int(scored[0]): Caption(name_of(scored[0]))}
    trusted = defined[examples[defined] >= RANKED_EXAMPLES]
    ranked = trusted if len(trusted) >= min(len(defined), _SERIES) else defined
    ranked = ranked[np.argsort(scores[name][ranked] * (-1 if name == "nse" else 1), kind="stable")]
    ranks = {"best": 0} | ({"median": len(ranked) // 2} if len(ranked) > 2 else {}) | {"worst": -1}
    captions = {}
    for rank, place in ranks.items():
        row = ranked[place]
        series, few = int(scored[row]), int(examples[row]) if examples[row] < RANKED_EXAMPLES else None
        score = name, float(scores[name][row])
        captions[series] = Caption(name_of(series), rank if len(ranked) > 1 else None, score, few)
    return captions


def located(prepared: Prepared, ids: pa.Array, captions: Mapping[int, Caption]) -> tuple[Prepared, dict[int, Caption]]:
    """Return the shards that hold some of these series, and the same captions by the series' indexes there."""
    shown = ids.take(pa.array(list(captions), pa.int64()))
    holding = prepared.holding(shown)
    found = zip(places(shown, holding.series.ids).tolist(), captions.values(), strict=True)
    return holding, {place: caption for place, caption in found if place >= 0}


def shown_steps(job: Job) -> int:
    """Return how many steps of a series a figure shows."""
    return max(_HORIZONS * window_of(job).horizon, _FEWEST_STEPS) if job.window and job.continues_targets else _POINTS


def observed(prepared: Prepared, starts: Mapping[int, int]) -> dict[int, Curve]:
    """Return the first target's values for each series in `starts`, from the time given there on."""
    target, last = prepared.job.columns.target[0], min(prepared.split.end - 1, prepared.last_time)
    blocks = np.sort(newest_blocks(prepared, min(starts.values(), default=LATEST)))
    series, curves = list(starts), {}
    rows = Sample.of(prepared, blocks, [target], lambda frame: np.isin(frame.series, series) & (frame["time"] <= last))
    for each, start in starts.items():
        own = (rows.series == each) & (rows.times >= start)
        curves[each] = Curve(prepared.clock.local(rows.times[own]), rows.numbers(target)[own])
    return curves


def predicted(prepared: Prepared, forecast: Forecast, shown: Array, target: int = 0) -> Curve:
    """Return one target's forecast at the places `shown`, which count all steps of one example after another."""
    examples, steps = np.divmod(shown, forecast.examples.times.shape[1])
    times = prepared.clock.stepping(prepared.step).local(forecast.examples.times[examples, steps])
    outputs = {name: each[examples, steps, target] for name, each in forecast.outputs.items()}
    band = outputs["quantiles"][:, [0, -1]] if len(forecast.levels) > 1 else None
    mean = outputs["mean"][:, 0] if "mean" in outputs else None
    curve = Curve(times, forecast.value[examples, steps, target], band, mean)
    if PARTS not in outputs:
        return curve
    usual, *effects = outputs[PARTS].T
    return replace(curve, usual=usual, effects=dict(zip(effect_names(prepared.job), effects, strict=True)))


def planned(whole: Prepared, ids: pa.Array, first: int, last: int) -> dict[str, Curve]:
    """Return each planned column of these series, from the time `first` to `last`. Lists are left out.

    A number's curve is the series' mean. A category's has each value that any of them has at a time.
    """
    columns = whole.job.columns
    if not (names := [name for name in columns.planned if not columns.type_of(name).endswith("list")][:_MOST_INPUTS]):
        return {}
    prepared = whole.holding(ids)
    wanted, clock, found = places(ids, prepared.series.ids), prepared.clock.stepping(prepared.step), {}

    def is_shown(frame: Frame) -> Array:
        return np.asarray(np.isin(frame.series, wanted) & (frame["time"] >= first) & (frame["time"] <= last))

    rows = Sample.of(prepared, np.sort(newest_blocks(prepared, first)), names, is_shown)
    for name, column in rows.columns.items():
        known = pa.table({"time": rows.times, "value": pa.array(np.asarray(column), from_pandas=True)})
        if columns.type_of(name) == "number":
            merged = known.group_by("time").aggregate([("value", "mean")]).rename_columns({"value_mean": "value"})
        else:
            merged = known.drop_null().group_by(["time", "value"]).aggregate([])
        found[name] = Curve(clock.local(merged["time"].to_numpy()), merged["value"].to_numpy())
    return found
