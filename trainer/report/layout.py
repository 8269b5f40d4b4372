"""All pages share what is here: their templates, their tables and figures, and the way that numbers are written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

import jinja2
import pyarrow as pa

from trainer.config import Job
from trainer.report import plots
from trainer.report.curves import RANKED_EXAMPLES, Caption, Panel
from trainer.report.text import bias_text
from trainer.scoring.evaluate import against_baseline, difference_text, paired, roughness_text
from trainer.scoring.metrics import METRICS, Scores, gain, leading_scores, of_one_series, score_of

_LABELS = {name: each.label for name, each in METRICS.items()}
_LABELS |= {of_one_series(name): label.removeprefix("Median ") for name, label in _LABELS.items() if "Median" in label}
_NOTHING = "\N{EN DASH}"
_WORST_SERIES, _MOST_CLASSES = 10, 25


@dataclass(frozen=True)
class ScorePair:
    """A ScorePair holds one score of this model beside that of a rival, such as the baseline."""

    name: str
    own: float
    rival: float | None

    @property
    def standing(self) -> str:
        """The word `better`, `worse` or `same`, or an empty string if the two scores cannot be ranked."""
        if self.rival is None or not METRICS[self.name].better:
            return ""
        gained = gain(self.name, self.own, self.rival)
        return "better" if gained > 0 else "worse" if gained < 0 else "same"


@dataclass(frozen=True)
class Breakdown:
    """A Breakdown is a table with a row of scores for each series, target, step or the like."""

    columns: list[str]
    rows: Mapping[str, Mapping[str, object]]

    @classmethod
    def of(cls, rows: Mapping[str, Mapping[str, object]], names: Sequence[str]) -> "Breakdown | None":
        """Return a table of the named scores that any row has, or None for fewer than two rows.

        A name such as `median_nse` also selects `nse`, which is what the row of a single series holds.
        """
        wanted = dict.fromkeys(each for name in ("examples", *names) for each in (name, of_one_series(name)))
        columns = [name for name in wanted if any(known(row.get(name)) is not None for row in rows.values())]
        return cls(columns, rows) if len(rows) > 1 else None


class ScoreTables:
    """ScoreTables hold the tables, figures and notes in which a page shows a model's scores beside its baseline's."""

    def __init__(self, job: Job, scores: Scores, baseline: Scores, by_series: pa.Table | None) -> None:
        self._job, self._scores, self._baseline = job, scores, baseline
        self.against_baseline = compare(job, paired(scores, baseline), baseline)
        self._names = names = [row.name for row in self.against_baseline]
        self.lead = next((row.name for row in self.against_baseline if row.rival is not None), "")  # that both have
        self.notes = list(filter(None, [roughness_text(job, scores), difference_text(baseline), bias_text(scores)]))
        self.targets = Breakdown.of(scores.get("per_target", {}), names)
        self.series = Breakdown.of(_series_scores(scores), names)
        self.levels = self.by_level("wape", ["wape", "baseline", "coverage", "relative_bias", "mean_relative_bias"])
        worst = _worst_series(job, by_series) if by_series else {}
        self.worst = Breakdown.of(worst, ["mae", *names[:4], "bias"])
        self.worst_is_rough = any(cast(int, row["examples"]) < RANKED_EXAMPLES for row in worst.values())
        others, confusion = baseline.get("others", {}), scores.get("confusion", {})
        rivals = {"this model": scores, baseline.get("name", ""): baseline, **others} if others else {}
        self.rivals = Breakdown.of(rivals, list(next(iter(others.values()), ())))
        self.confusion = confusion if len(confusion) <= _MOST_CLASSES else None
        self.step_figure = _step_figure(scores, baseline)
        self.calibration_figure = plots.calibration(scores["calibration"]) if "calibration" in scores else None

    @property
    def verdict(self) -> dict[str, object]:
        """Whether the model `loses` to its baseline, and the `words` that say how it stands."""
        gained, words = against_baseline(self._job, self._scores, self._baseline)
        return {"loses": gained < 0, "words": words}

    def leading(self, count: int, *more: str) -> list[str]:
        """Return the names of the first scores, and of those among `more` that the model has."""
        return list(dict.fromkeys([*self._names[:count], *(name for name in more if name in self._names)]))

    def by_step(self, names: Sequence[str]) -> Breakdown | None:
        """Return a table of these scores for each step ahead."""
        per_step = self._scores.get("per_step", {})
        rows = enumerate(zip(*per_step.values(), strict=True), 1)
        return Breakdown.of({str(step): dict(zip(per_step, row, strict=True)) for step, row in rows}, names)

    def by_level(self, metric: str, names: Sequence[str]) -> Breakdown | None:
        """Return a table of these scores for each level, in which `baseline` names the baseline's `metric`."""
        ours, theirs = self._scores.get("per_level", {}), self._baseline.get("per_level", {})
        rows = {level: {**each, "baseline": theirs.get(level, {}).get(metric)} for level, each in ours.items()}
        return Breakdown.of(rows, names)


def figures_of(job: Job, panels: Sequence[Panel]) -> list[tuple[Caption, str]]:
    """Return each caption with its figure: a series over time or, for plain rows, predictions against values."""
    if not job.window:
        return [(each.caption, plots.scatter(each.observed.values, each.predicted[0].values)) for each in panels]
    return [(each.caption, plots.over_time(each.observed, each.predicted, each.coming)) for each in panels]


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


def template(name: str) -> jinja2.Template:
    """Return a page's Jinja template, with HTML escaping on and the filters for numbers."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("trainer.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters.update(number=_number, share=_share, distance=_distance)
    pages.filters.update(duration=_duration, moment=_moment, label=_label)
    return pages.get_template(name)


def compare(job: Job, own: Scores | None, rival: Scores | None) -> list[ScorePair]:
    """Return each of the model's scores beside the rival's, with those that suit the job first."""
    values = {name: known(score_of(own, name)) for name in leading_scores(job, own)} if own else {}
    return [
        ScorePair(name, value, known(score_of(rival or {}, name)))
        for name, value in values.items()
        if value is not None
    ]


def known(value: Any) -> float | None:
    """Return a number if it is finite, and None if it is missing, undefined, NaN or infinite."""
    return None if value is None or isinstance(value, jinja2.Undefined) or not math.isfinite(value) else value


def _label(name: str) -> str:
    return _LABELS.get(name, name.capitalize())


def _number(value: Any) -> str:
    if known(value) is None:
        return _NOTHING
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _share(value: Any) -> str:
    return _NOTHING if known(value) is None else f"{value:.1%}"


def _distance(value: Any) -> str:
    return _NOTHING if known(value) is None else f"{value:.2f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _moment(text: str) -> str:
    moment = datetime.fromisoformat(text)
    return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%d %H:%M} UTC"
