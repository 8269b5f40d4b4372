"""This module forecasts the few series that a run's report draws."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trainer.codec import Array
from trainer.config import Part
from trainer.data.examples import window_of
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.origins import chooser
from trainer.models.predictor import Predictor
from trainer.pipeline.gather import choosing
from trainer.report import curves
from trainer.report.curves import Caption, Curve, Panel
from trainer.scoring.evaluate import Evaluation
from trainer.scoring.importance import affordable_examples


def of_run(
    prepared: Prepared, twin: Predictor, served: making.Model, part: Part | None, evaluation: Evaluation | None
) -> list[Panel]:
    """Return what a run's report draws: the twin's forecasts of a held-out part, and the served model's coming ones."""
    job, scorer = prepared.job, evaluation.model if evaluation else None
    ids = scorer.basis.ids if scorer else prepared.shard(0).series.ids
    prepared, captions = curves.located(prepared, ids, curves.ranks_of(job, ids, scorer))
    earlier = _held_out(prepared, twin, part, list(captions)) if part and captions else []
    ahead = _coming(prepared, served, list(captions)) if window_of(job).lead and captions else []
    return _panels(prepared, captions, earlier, ahead)


def _held_out(prepared: Prepared, predictor: Predictor, part: Part, chosen: Sequence[int]) -> list[Forecast]:
    """Forecast the last examples of these series in a part, one horizon apart."""
    horizon = window_of(prepared.job).horizon
    most = min(curves.shown_steps(prepared.job) // horizon, affordable_examples(predictor) // (2 * len(chosen) or 1))
    wanted = dict.fromkeys(chosen, max(most, 1))

    def choose(frame: Frame) -> Array:
        origins, taken = prepared.origins(frame, part), []
        for series in chosen:
            taken.append(origins[frame.series[origins] == series][::-horizon][: wanted[series]])
            wanted[series] -= len(taken[-1])
        return np.concatenate(taken)

    blocks = (block for block in np.flatnonzero(prepared.counts(part))[::-1].tolist() if any(wanted.values()))
    return list(making.of_chosen(predictor, prepared, choosing(prepared, blocks, choose)))


def _coming(prepared: Prepared, model: making.Model, chosen: Sequence[int]) -> list[Forecast]:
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


def _panels(
    prepared: Prepared, captions: Mapping[int, Caption], earlier: Sequence[Forecast], ahead: Sequence[Forecast]
) -> list[Panel]:
    """Return a figure for each series that has forecasts: held-out ones, or those of the steps ahead."""
    pairs = {series: (_of_series(earlier, series), _of_series(ahead, series)) for series in captions}
    panels, starts = [], {}
    if not prepared.job.window:
        for series, (rows, _) in pairs.items():
            if rows and rows.examples.actual is not None:
                times, actual = rows.examples.origins, rows.examples.actual[:, 0, 0]
                panels.append(Panel(captions[series], Curve(times, actual), [Curve(times, rows.value[:, 0, 0])]))
        return panels
    for series, pair in pairs.items():
        if lasts := [each.examples.times.max() for each in pair if each]:
            starts[series] = int(prepared.step.shift(np.array([max(lasts)]), -curves.shown_steps(prepared.job))[0])
    for series, past in curves.observed(prepared, starts).items():
        before, after = (_curve(prepared, each) if each else None for each in pairs[series])
        panels.append(Panel(captions[series], past, [before] if before else [], after))
    return panels


def _of_series(forecasts: Iterable[Forecast], series: int) -> Forecast | None:
    found = [each.take(theirs) for each in forecasts if (theirs := each.examples.series == series).any()]
    return Forecast.joined(found) if found else None


def _curve(prepared: Prepared, forecast: Forecast) -> Curve:
    return curves.predicted(prepared, forecast, np.unique(forecast.examples.times, return_index=True)[1])
