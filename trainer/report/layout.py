"""All pages share what is here: their templates, their tables of scores, and the way that numbers are written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import jinja2

from trainer.config import Job
from trainer.scoring.metrics import METRICS, Scores, gain, leading_scores, of_one_series, score_of

_LABELS = {name: each.label for name, each in METRICS.items()}
_LABELS |= {of_one_series(name): label.removeprefix("Median ") for name, label in _LABELS.items() if "Median" in label}
_NOTHING = "\N{EN DASH}"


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
