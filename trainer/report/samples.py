"""This module chooses the few series that a page draws, and gathers the first target's past and forecasts for each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job, Part
from trainer.data.examples import window_of
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.data.sample import Sample, newest_blocks
from trainer.data.timeline import LATEST
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.origins import chooser
from trainer.formats import SEPARATOR
from trainer.models.predictor import Predictor
from trainer.pipeline.gather import choosing
from trainer.report.curves import Curve
from trainer.scoring.evaluate import Evaluation
from trainer.scoring.importance import affordable_examples
from trainer.scoring.scorer import Scorer

_POINTS = 730
_HORIZONS, _FEWEST_STEPS = 6, 90  # how much is shown where the target's own past is an input
_SERIES = 3
RANKED_EXAMPLES = 10  # With fewer, chance has much say in a series' rank.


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

    if job.classifies or scorer is None:
        return {} if job.classifies else {series: Caption(name_of(series)) for series in range(len(ids))[:_SERIES]}
    scores = {name: each[:, 0] for name, each in scorer.by_series().items()}
    suiting = ("mase", "wape") if job.continues_targets and job.loss != "nse" else ("nse",)
    name = next((name for name in suiting if name in scores and np.isfinite(scores[name]).any()), "mae")
    # A series that is 0 throughout, and so has no WAPE, shows nothing of the model.
    defined = np.flatnonzero(np.isfinite(scores[name] + scores["wape"]))
    if not len(defined):
        return {int(scorer.series[0]): Caption(name_of(scorer.series[0]))}
    examples = scorer.state()["rows"][0]["examples"]
    trusted = defined[examples[defined] >= RANKED_EXAMPLES]
    ranked = trusted if len(trusted) >= min(len(defined), _SERIES) else defined
    ranked = ranked[np.argsort(scores[name][ranked] * (-1 if name == "nse" else 1), kind="stable")]
    places = {"best": 0} | ({"median": len(ranked) // 2} if len(ranked) > 2 else {}) | {"worst": -1}
    captions = {}
    for rank, place in places.items():
        row = ranked[place]
        series, few = int(scorer.series[row]), int(examples[row]) if examples[row] < RANKED_EXAMPLES else None
        score = name, float(scores[name][row])
        captions[series] = Caption(name_of(series), rank if len(ranked) > 1 else None, score, few)
    return captions


def located(prepared: Prepared, ids: pa.Array, captions: Mapping[int, Caption]) -> tuple[Prepared, dict[int, Caption]]:
    """Return the shards that hold some of these series, and the same captions by the series' indexes there."""
    shown = ids.take(pa.array(list(captions), pa.int64()))
    holding = prepared.holding(shown)
    places = pc.index_in(shown, holding.series.ids).to_pylist()
    return holding, {place: each for place, each in zip(places, captions.values(), strict=True) if place is not None}


def of_run(
    prepared: Prepared, twin: Predictor, served: making.Model, part: Part | None, evaluation: Evaluation | None
) -> list[Panel]:
    """Return what a run's report draws: the twin's forecasts of a held-out part, and the served model's coming ones."""
    job, scorer = prepared.job, evaluation.model if evaluation else None
    ids = scorer.basis.ids if scorer else prepared.shard(0).series.ids
    prepared, captions = located(prepared, ids, ranks_of(job, ids, scorer))
    earlier = held_out(prepared, twin, part, list(captions)) if part and captions else []
    ahead = coming(prepared, served, list(captions)) if window_of(job).lead and captions else []
    return samples(prepared, captions, earlier, ahead)


def held_out(prepared: Prepared, predictor: Predictor, part: Part, chosen: Sequence[int]) -> list[Forecast]:
    """Forecast the last examples of these series in a part, one horizon apart."""
    horizon = window_of(prepared.job).horizon
    most = min(shown_steps(prepared.job) // horizon, affordable_examples(predictor) // (2 * len(chosen) or 1))
    wanted = dict.fromkeys(chosen, max(most, 1))

    def choose(frame: Frame) -> Array:
        origins, taken = prepared.origins(frame, part), []
        for series in chosen:
            taken.append(origins[frame.series[origins] == series][::-horizon][: wanted[series]])
            wanted[series] -= len(taken[-1])
        return np.concatenate(taken)

    blocks = (block for block in np.flatnonzero(prepared.counts(part))[::-1].tolist() if any(wanted.values()))
    return list(making.of_chosen(predictor, prepared, choosing(prepared, blocks, choose)))


def coming(prepared: Prepared, model: making.Model, chosen: Sequence[int]) -> list[Forecast]:
    """Forecast these series from the data's end, as `predict` does."""
    prepared = replace(prepared, sees_all=True)
    last_windows, wanted = chooser(prepared, None), set(chosen)

    def choose(frame: Frame) -> Array:
        origins = last_windows.choose(frame)
        origins = origins[np.isin(frame.series[origins], chosen)]
        wanted.difference_update(frame.series[origins].tolist())
        return origins

    blocks = (block for block in last_windows.blocks[::-1] if wanted)
    return list(making.of_chosen(model, prepared, choosing(prepared, blocks, choose), actual=False))


def samples(
    prepared: Prepared, captions: Mapping[int, Caption], earlier: Sequence[Forecast], ahead: Sequence[Forecast]
) -> list[Panel]:
    """Return a figure for each series that has forecasts: held-out ones, or those of the steps ahead."""
    forecasts = {series: [_of_series(each, series) for each in (earlier, ahead)] for series in captions}
    forecasts = {series: pair for series, pair in forecasts.items() if any(pair)}
    if not prepared.job.window:
        return [
            Panel(captions[series], Curve(times, each.examples.actual[:, 0, 0]), [Curve(times, each.value[:, 0, 0])])
            for series, (each, _) in forecasts.items()
            if each and each.examples.actual is not None and (times := each.examples.origins) is not None
        ]
    lasts = {series: max(each.examples.times.max() for each in pair if each) for series, pair in forecasts.items()}
    steps = shown_steps(prepared.job)
    past = observed(
        prepared, {series: int(prepared.step.shift(np.array([last]), -steps)[0]) for series, last in lasts.items()}
    )
    return [
        Panel(
            captions[series],
            past[series],
            [_curve(prepared, before)] if before else [],
            _curve(prepared, after) if after else None,
        )
        for series, (before, after) in forecasts.items()
    ]


def shown_steps(job: Job) -> int:
    """Return how many steps of a series a figure shows."""
    return max(_HORIZONS * window_of(job).horizon, _FEWEST_STEPS) if job.window and job.continues_targets else _POINTS


def observed(prepared: Prepared, starts: Mapping[int, int]) -> dict[int, Curve]:
    """Return the first target's values for each series in `starts`, from the time given there on."""
    target, last = prepared.job.columns.target[0], min(prepared.split.end - 1, prepared.last_time)
    blocks = np.sort(newest_blocks(prepared, min(starts.values(), default=LATEST)))
    rows = Sample.of(
        prepared, blocks, [target], lambda frame: np.isin(frame.series, list(starts)) & (frame["time"] <= last)
    )
    chosen = {each: (rows.series == each) & (rows.times >= start) for each, start in starts.items()}
    return {
        each: Curve(prepared.clock.local(rows.times[own]), rows.numbers(target)[own]) for each, own in chosen.items()
    }


def _of_series(forecasts: Iterable[Forecast], series: int) -> Forecast | None:
    found = [each.take(theirs) for each in forecasts if (theirs := each.examples.series == series).any()]
    return Forecast.joined(found) if found else None


def _curve(prepared: Prepared, forecast: Forecast) -> Curve:
    times, firsts = np.unique(forecast.examples.times, return_index=True)
    edges = [forecast.quantile(forecast.levels[at]) for at in (0, -1)] if len(forecast.levels) > 1 else []
    value, *band = (each[..., 0].ravel()[firsts] for each in (forecast.value, *edges))
    mean = forecast.outputs["mean"][..., 0, 0].ravel()[firsts] if "mean" in forecast.outputs else None
    return Curve(prepared.clock.stepping(prepared.step).local(times), value, np.stack(band, -1) if band else None, mean)
