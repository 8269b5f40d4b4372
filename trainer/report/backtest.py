"""This module makes a backtest's `report.html`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.data.origins import Origins
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared
from trainer.forecasts import predictions
from trainer.forecasts.table import Role, ids_in
from trainer.report.curves import Curve, Panel, located, observed, ranks_of
from trainer.report.layout import Breakdown, ScoreTables, figures_of, template
from trainer.report.text import known_text
from trainer.runs.records import Backtest
from trainer.runs.run import FORECASTS, Run
from trainer.scoring.evaluate import Evaluation
from trainer.scoring.metrics import score_of

_ORIGINS = 100  # the most origins that are drawn for a series, evenly spaced over the whole period
_PAST_HORIZONS, _PAST_STEPS = 3, 30  # shown before the first forecast


def render(prepared: Prepared, origins: Origins, run: Run, result: Backtest, pooled: Evaluation) -> str:
    """Return the HTML of a backtest's page, with its scores by origin and by step, and a few series drawn."""
    job = prepared.job
    tables = ScoreTables(job, result["test"], result["baseline"], pooled.model.table())
    shown = tables.leading(4, "mae", "bias", "coverage")
    by_origin = {
        str(each["origin"]): {**each["test"], "baseline": score_of(each["baseline"], tables.lead)}
        for each in result["origins"]
    }
    return template("backtest.html").render(
        job=job,
        run_id=run.id,
        result=result,
        known=known_text(result.get("taken_as_known", [])),
        how=_how(origins),
        tables=tables,
        by_origin=Breakdown(["examples", *shown, "baseline"], by_origin),
        by_step=tables.by_step(shown),
        figures=figures_of(job, _samples(prepared, origins, run, pooled)),
    )


def _how(origins: Origins) -> str:
    """Say how the origins were chosen, and at which the model was trained."""
    plan = origins.plan
    every = plan.get("refit_every", 1)
    trained = "once, at the first" if plan["fit_once"] else "anew at each" if every == 1 else f"at one in {every}"
    chosen = "were named" if "at" in plan else f"lie {plan['every'] or 'one horizon'} apart"
    return f"The origins {chosen}. The model was trained {trained}."


def _samples(prepared: Prepared, origins: Origins, run: Run, pooled: Evaluation) -> list[Panel]:
    """Return the best, the median and the worst series to draw, each with its forecasts from the origins."""
    job, target = prepared.job, prepared.job.columns.target[0]
    ids = pooled.model.basis.ids
    prepared, captions = located(prepared, ids, ranks_of(job, ids, pooled.model))
    steps = max(_PAST_HORIZONS * window_of(job).horizon, _PAST_STEPS)
    start = int(prepared.step.shift(np.array(origins.times[:1]), -steps)[0])
    past, found = observed(prepared, dict.fromkeys(captions, start)) if job.window else {}, []
    for series, columns in _rows_of(prepared, run, list(captions)).items():
        time, value = columns["time",], columns["value", target]
        if not job.window:
            found.append(Panel(captions[series], Curve(time, columns["actual", target]), [Curve(time, value)]))
            continue
        quantiles = [each for role, each in columns.items() if role[:2] == ("quantile", target)]
        band = np.stack([quantiles[0], quantiles[-1]], -1) if len(quantiles) > 1 else None
        runs = np.split(np.arange(len(time)), np.flatnonzero(run_starts(columns["origin",]))[1:])
        mean = columns.get(("mean", target))
        curves = [
            Curve(time[rows], value[rows], None if band is None else band[rows], None if mean is None else mean[rows])
            for rows in (runs[at] for at in np.unique(np.linspace(0, len(runs) - 1, _ORIGINS).astype(int)))
        ]
        found.append(Panel(captions[series], past[series], curves))
    return found


def _rows_of(prepared: Prepared, run: Run, chosen: list[int]) -> dict[int, dict[Role, Array]]:
    """Return the rows of each of these series in the stored forecasts, with times by the local clock."""
    kept: dict[int, dict[Role, list[Array]]] = {series: {} for series in chosen}
    if chosen:
        for columns in predictions.read(run.url(FORECASTS)):
            for series, pieces in kept.items():
                theirs = pc.equal(ids_in(columns), prepared.series.ids[series])
                for role, column in columns.items():
                    pieces.setdefault(role, []).append(_local(column.filter(theirs)))
    return {series: {role: np.concatenate(each) for role, each in pieces.items()} for series, pieces in kept.items()}


def _local(column: pa.Array) -> Array:
    zoned = getattr(column.type, "tz", None)
    return np.asarray((pc.local_timestamp(column) if zoned else column).to_numpy(zero_copy_only=False))
