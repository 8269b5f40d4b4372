"""A run's `report.html`: one file that opens offline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import jinja2

from trainer.runs import drift
from trainer.runs.report import plots

_LABELS = {
    "median_nse": "Median NSE",
    "median_kge": "Median KGE",
    "auc": "AUC",
    "accuracy": "Accuracy",
    "mse": "MSE",
    "mae": "MAE",
    "wape": "WAPE",
    "scaled_mse": "Scaled MSE",
    "pinball": "Pinball loss",
    "coverage": "Coverage",
    "nse": "NSE",
    "kge": "KGE",
}
_LOWER_IS_BETTER = {"mse", "mae", "wape", "scaled_mse", "pinball"}
_NOTHING = "\N{EN DASH}"


@dataclass(frozen=True)
class _Comparison:
    """One score of this model beside a rival's."""

    name: str
    own: float
    rival: float | None

    @property
    def standing(self) -> str:
        if self.rival is None or self.name == "coverage":  # Coverage has an aim, not a direction.
            return ""
        if self.own == self.rival:
            return "same"
        return "better" if (self.own < self.rival) == (self.name in _LOWER_IS_BETTER) else "worse"


def render(summary: Mapping[str, Any], samples: Sequence[Mapping[str, Any]]) -> str:
    """The page for a run's summary, with a figure for each sample of its test predictions."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("trainer.runs.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters.update(number=_number, share=_share, distance=_distance)
    pages.filters.update(duration=_duration, moment=_moment, label=_label)
    history, test = summary["history"], summary.get("test") or {}
    compared = summary["promotion"].get("compared") or {}
    return pages.get_template("report.html").render(
        run=summary,
        loss_figure=plots.loss_curves(history, summary.get("best_epoch")) if history else None,
        figures=[(sample, plots.predicted_against_observed(sample)) for sample in samples],
        against_baseline=_compare(test, summary.get("baseline")),
        against_current=_compare(compared.get("new"), compared.get("current")),
        targets=_breakdown(test.get("per_target")),
        series=_breakdown(_series_scores(test)),
        drift=_drifting(summary.get("drift")),
        marks={"distance": drift.MOVED_DISTANCE, "outside": drift.MOVED_OUTSIDE, "missing": drift.MOVED_MISSING},
    )


def _known(value: Any) -> float | None:
    return None if value is None or isinstance(value, jinja2.Undefined) or not math.isfinite(value) else value


def _compare(own: Mapping[str, Any] | None, rival: Mapping[str, Any] | None) -> list[_Comparison]:
    own, rival = own or {}, rival or {}
    names = [name for name in _LABELS if _known(own.get(name)) is not None]
    return [_Comparison(name, own[name], _known(rival.get(name))) for name in names]


def _breakdown(groups: Mapping[str, Mapping[str, Any]] | None) -> dict[str, Any] | None:
    """A table of the scores of each target or series, when there is more than one."""
    if not groups or len(groups) < 2:
        return None
    names = ("examples", *_LABELS)
    columns = [name for name in names if any(_known(row.get(name)) is not None for row in groups.values())]
    return {"columns": columns, "rows": groups}


def _series_scores(test: Mapping[str, Any]) -> dict[str, Any]:
    """With several targets, a row for each series and target."""
    listed: dict[str, Any] = test.get("per_series") or {}
    if "per_target" not in test:
        return listed
    return {f"{series} · {target}": row for series, rows in listed.items() for target, row in rows.items()}


def _drifting(measured: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """The columns, those that moved most first."""
    named = measured["columns"] if measured else {}
    columns = [{**column, "name": name, "bar": column["distance"] or 0} for name, column in named.items()]
    return sorted(columns, key=lambda column: (not column["moved"], -column["bar"]))


def _label(name: str) -> str:
    return _LABELS.get(name, name.capitalize())


def _number(value: Any) -> str:
    if _known(value) is None:
        return _NOTHING
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _share(value: Any) -> str:
    return _NOTHING if _known(value) is None else f"{value:.1%}"


def _distance(value: Any) -> str:
    return _NOTHING if _known(value) is None else f"{value:.2f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _moment(text: str) -> str:
    moment = datetime.fromisoformat(text)
    return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%d %H:%M} UTC"
