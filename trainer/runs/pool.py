"""This module adds up the stored sums of issued origins, which gives the scores that `track` prints."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.groups import SERIES_LEVEL
from trainer.forecasts.table import places
from trainer.runs.tracking import BASELINE, ISSUED, SCORED, WAITING, Scored
from trainer.scoring.metrics import Scores
from trainer.scoring.scorer import Basis, Scorer, State


class Values(TypedDict):
    """Values counts the issued values of the series and the totals, by what has become of them."""

    scored: int
    waiting: int
    left_out: dict[str, int]  # by reason


class Beside(TypedDict):
    """Beside holds the scores of issued forecasts and of their baseline. Both are None until a value is known."""

    issued: Scores | None
    baseline: Scores | None


class OriginTrack(Beside):
    """An OriginTrack holds the scores of one origin."""

    origin: str | float
    version: int
    revision: float | None
    values: Values


class Track(Beside):
    """A Track is the result that the `track` command prints."""

    origins: list[OriginTrack]
    revision: float | None
    values: Values
    report: str


@dataclass
class Pool:
    """A Pool adds up the scores of origins, whose series, horizons and quantiles may differ."""

    job: Job
    scorers: dict[str, dict[str, Scorer]] = field(default_factory=dict)  # by level, and then ISSUED or BASELINE
    _baselines: dict[str, None] = field(default_factory=dict)
    _revision: Array = field(default_factory=lambda: np.zeros(2))
    _counts: Counter[str] = field(default_factory=Counter)

    def add(self, records: Iterable[Scored]) -> "Pool":
        """Add these origins, and return this pool."""
        for record in records:
            self._revision += record["revision"]
            for level, sums in record["levels"].items():
                self._counts.update(sums["counts"])
                scorers = self.scorers.setdefault(level, {})
                for name, state in sums["states"].items():
                    self._baselines[record["baseline"]] = None
                    basis = Basis(pa.array(sums["ids"]), self.job.columns.target, record["variances"], None)
                    scorers[name] = _merged(scorers.get(name), basis, state)
        return self

    @property
    def revision(self) -> float | None:
        """Return the mean change of a forecast from one origin to the next, as a share of its size, or None."""
        return float(self._revision[0] / self._revision[1]) if self._revision[1] else None

    @property
    def values(self) -> Values:
        """Return how many issued values are scored, how many wait for their actual, and how many are left out."""
        left_out = {why: count for why, count in self._counts.items() if count and why not in (SCORED, WAITING)}
        return Values(scored=self._counts[SCORED], waiting=self._counts[WAITING], left_out=left_out)

    def scores(self, with_series: bool = False) -> Beside:
        """Return the scores of the series, and under `per_level` those of any totals."""

        def of(name: str) -> Scores | None:
            scorers = {level: each[name] for level, each in self.scorers.items() if name in each}
            scores = scorers[SERIES_LEVEL].summary(with_series) if SERIES_LEVEL in scorers else None
            if scores and len(self.scorers) > 1:
                scores["per_level"] = {level: each.summary(with_series=False) for level, each in scorers.items()}
            return scores

        baseline = of(BASELINE)
        return Beside(issued=of(ISSUED), baseline=baseline and Scores(name=" or ".join(self._baselines)) | baseline)


def _merged(scorer: Scorer | None, basis: Basis, state: State) -> Scorer:
    """Return a scorer that adds `state` to `scorer`. It has the series of either, and the sums that both have."""
    ids = pa.concat_arrays([scorer.basis.ids, basis.ids]).unique() if scorer else basis.ids
    rows = state["rows"][0] | {"series": places(basis.ids, ids)[state["rows"][0]["series"]]}
    states = [State(rows=[rows], totals=state["totals"], classes=state["classes"])]
    states += [scorer.state()] if scorer else []
    steps, merged = max(len(each["totals"]["n"]) for each in states), Scorer(replace(basis, ids=ids))
    for part in states:
        shared = {
            name: sums for name, sums in part["rows"][0].items() if all(name in each["rows"][0] for each in states)
        }
        totals = {
            name: np.pad(sums, (0, steps - len(sums))) if sums.ndim == 1 else sums
            for name, sums in part["totals"].items()
            if all(name in each["totals"] for each in states)
            and (sums.ndim == 1 or all(each["classes"] == state["classes"] for each in states))
        }
        merged.absorb(State(rows=[shared], totals=totals, classes=state["classes"]))
    return merged
