"""This module makes a run's `report.html`, a single file that opens offline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import pyarrow as pa

from trainer.config import Job
from trainer.report import plots
from trainer.report.layout import Breakdown, ScorePair, compare, template
from trainer.report.samples import RANKED_EXAMPLES, Panel
from trainer.report.text import bias_text, known_text
from trainer.runs import drift
from trainer.runs.records import ColumnDrift, Drift, Summary
from trainer.scoring.evaluate import difference_text, paired, roughness_text
from trainer.scoring.metrics import Scores

_WORST_SERIES, _MOST_CLASSES = 10, 25


@dataclass(frozen=True)
class ScoreTables:
    """ScoreTables hold the tables, figures and notes in which a page shows a model's scores."""

    against_baseline: list[ScorePair]
    targets: Breakdown | None
    series: Breakdown | None
    worst: Breakdown | None
    worst_is_rough: bool  # whether any of those series has too few examples to trust its place
    step_figure: str | None
    levels: Breakdown | None
    rivals: Breakdown | None  # the model and every baseline
    notes: list[str]
    confusion: Mapping[str, Mapping[str, float]] | None
    calibration_figure: str | None

    @classmethod
    def of(cls, job: Job, scores: Scores, baseline: Scores, by_series: pa.Table | None) -> "ScoreTables":
        """Return the tables for a model's scores and its baseline's. `by_series` is the table in `scores.csv`."""
        compared = compare(job, paired(scores, baseline), baseline)
        by_level = {
            level: {**each, "baseline": baseline.get("per_level", {}).get(level, {}).get("wape")}
            for level, each in scores.get("per_level", {}).items()
        }
        others, confusion = baseline.get("others", {}), scores.get("confusion", {})
        rivals = {"this model": scores, baseline.get("name", ""): baseline, **others} if others else {}
        names, worst = [row.name for row in compared], _worst_series(job, by_series) if by_series else {}
        return cls(
            compared,
            Breakdown.of(scores.get("per_target", {}), names),
            Breakdown.of(_series_scores(scores), names),
            Breakdown.of(worst, ["mae", *names[:4], "bias"]),
            any(cast(int, row.get("examples", RANKED_EXAMPLES)) < RANKED_EXAMPLES for row in worst.values()),
            _step_figure(scores, baseline),
            Breakdown.of(by_level, ["wape", "baseline", "coverage", "relative_bias", "mean_relative_bias"]),
            Breakdown.of(rivals, list(next(iter(others.values()), ()))),
            [each for each in (roughness_text(job, scores), difference_text(baseline), bias_text(scores)) if each],
            confusion if 0 < len(confusion) <= _MOST_CLASSES else None,
            plots.calibration(scores["calibration"]) if "calibration" in scores else None,
        )


def render(job: Job, summary: Summary, samples: Sequence[Panel], by_series: pa.Table | None = None) -> str:
    """Return the HTML of a run's page, with its scores, sample series, loss curves, verdict and drift."""
    history, scores = summary["history"], summary.get("test") or summary.get("validation") or Scores()
    compared = summary["promotion"].get("compared")
    return template("report.html").render(
        job=job,
        run=summary,
        scores=scores,
        known=known_text(summary.get("taken_as_known", [])),
        part="test" if summary.get("test") else "validation",
        tables=ScoreTables.of(job, scores, summary.get("baseline") or {}, by_series),
        figures=[(sample.caption, figure(job, sample)) for sample in samples],
        loss_figure=plots.loss_curves(history, summary.get("best_epoch")) if history else None,
        against_current=compare(job, compared["new"], compared["current"]) if compared else [],
        drift=_drifting(summary.get("drift")),
        marks={"distance": drift.MOVED_DISTANCE, "outside": drift.MOVED_OUTSIDE, "missing": drift.MOVED_MISSING},
    )


def figure(job: Job, sample: Panel) -> str:
    """Draw a series over time or, for plain rows, its predictions against its values."""
    if not job.window:
        return plots.scatter(sample.observed.values, sample.predicted[0].values)
    return plots.over_time(sample.observed, sample.predicted, sample.coming)


def _step_figure(scores: Scores, baseline: Scores) -> str | None:
    sides = {"this model": scores, "baseline": baseline}
    errors = {label: each["per_step"]["mae"] for label, each in sides.items() if "mae" in each.get("per_step", {})}
    return plots.error_by_step(errors) if errors else None


def _series_scores(scores: Scores) -> Mapping[str, Mapping[str, object]]:
    """Return a row of scores for each series or, with several targets, for each series and target."""
    listed = scores.get("per_series") or {}
    if "per_target" not in scores:
        return listed
    return {f"{series} · {target}": row for series, rows in listed.items() for target, row in rows.items()}


def _worst_series(job: Job, table: pa.Table) -> dict[str, Mapping[str, object]]:
    order = ("accuracy", "ascending") if job.classifies else ("mae", "descending")
    rows = table.sort_by([order])[:_WORST_SERIES].to_pylist() if job.columns.series else []
    if len(job.columns.target) > 1:
        return {f"{row['series']} · {row['target']}": row for row in rows}
    return {row["series"]: row for row in rows}


def _drifting(measured: Drift | None) -> dict[str, ColumnDrift]:
    """Return the drift of each column, with the columns that moved most first."""
    columns = measured["columns"].items() if measured else ()
    return dict(sorted(columns, key=lambda each: (not each[1]["moved"], -(each[1]["distance"] or 0))))
