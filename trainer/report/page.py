"""This module makes a run's `report.html`, a single file that opens offline."""

from collections.abc import Sequence

import pyarrow as pa

from trainer.config import Job
from trainer.report import plots
from trainer.report.curves import Panel
from trainer.report.layout import ScoreTables, compare, figures_of, template
from trainer.report.text import known_text
from trainer.runs import drift
from trainer.runs.records import Summary
from trainer.scoring.metrics import Scores


def render(job: Job, summary: Summary, samples: Sequence[Panel], by_series: pa.Table | None = None) -> str:
    """Return the HTML of a run's page, with its scores, sample series, loss curves, verdict and drift."""
    history, scores = summary["history"], summary.get("test") or summary.get("validation") or Scores()
    compared, drifted = summary["promotion"].get("compared"), summary.get("drift")
    columns = drifted["columns"].items() if drifted else ()
    return template("report.html").render(
        job=job,
        run=summary,
        scores=scores,
        known=known_text(summary.get("taken_as_known", [])),
        part="test" if summary.get("test") else "validation",
        tables=ScoreTables(job, scores, summary.get("baseline") or {}, by_series),
        figures=figures_of(job, samples),
        loss_figure=plots.loss_curves(history, summary.get("best_epoch")) if history else None,
        against_current=compare(job, compared["new"], compared["current"]) if compared else [],
        drift=dict(sorted(columns, key=lambda each: (not each[1]["moved"], -(each[1]["distance"] or 0)))),
        marks={"distance": drift.MOVED_DISTANCE, "outside": drift.MOVED_OUTSIDE, "missing": drift.MOVED_MISSING},
    )
