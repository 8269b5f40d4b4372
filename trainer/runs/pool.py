"""This module adds up the stored sums of issued origins, which gives the scores that `track` prints."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.groups import SERIES_LEVEL
from trainer.forecasts.table import places
from trainer.runs.origin_scores import BASELINE, ISSUED, SCORED, WAITING, SliceScores
from trainer.scoring.metrics import Scores
from trainer.scoring.scorer import REST, Basis, Scorer, State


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


class Pooled(TypedDict):
    """Pooled holds the fields of a `Pool`."""

    scorers: list[tuple[str, str, pa.Table, State]]  # each with its level, its name and its series' ids
    baselines: list[str]
    revision: Array
    counts: dict[str, int]


@dataclass
class Pool:
    """A Pool adds up the scores of origins, whose series, horizons and quantiles may differ."""

    job: Job
    scorers: dict[str, dict[str, Scorer]] = field(default_factory=dict)  # by level, and then ISSUED or BASELINE
    _baselines: dict[str, None] = field(default_factory=dict)
    _revision: Array = field(default_factory=lambda: np.zeros(2))
    _counts: Counter[str] = field(default_factory=Counter)

    def add(
        self, records: Iterable[SliceScores], is_ours: Callable[[pa.Array], Array] | None = None, is_first: bool = True
    ) -> "Pool":
        """Add these origins, and return this pool.

        Pools can share a record out: each takes the series that `is_ours` marks, and only the first takes all else.
        """
        for record in records:
            self._revision += record["revision"] if is_first else 0
            for level, sums in record["levels"].items():
                self._counts.update(sums["counts"] if is_first else {})
                scorers, ids = self.scorers.setdefault(level, {}), pa.array(sums["ids"], pa.string())
                if is_first or level == SERIES_LEVEL:
                    for name, state in sums["states"].items():
                        self._baselines[record["baseline"]] = None
                        [rows], totals = state["rows"], {key: each * is_first for key, each in state["totals"].items()}
                        if is_ours and level == SERIES_LEVEL:
                            ours = is_ours(ids)[rows["series"]]
                            rows = {key: each[ours] for key, each in rows.items()}
                        own = State(rows=[rows], totals=totals, classes=state["classes"])
                        scorers[name] = _merged(scorers.get(name), self._basis(ids), own)
        return self

    def extend(self, other: "Pool") -> None:
        """Add the scores of other series."""
        self._revision += other._revision
        self._counts.update(other._counts)
        self._baselines |= other._baselines
        for level, scorers in other.scorers.items():
            for name, scorer in scorers.items():
                if ours := self.scorers.setdefault(level, {}).get(name):
                    ours, scorer = (_scorer(each.basis, state) for each, state in _alike([ours, scorer]))
                    ours.extend(scorer)
                self.scorers[level][name] = ours or scorer

    def state(self) -> Pooled:
        """Return the pool as a task's result."""
        scorers = [
            (level, name, pa.table({"id": scorer.basis.ids}), scorer.state())
            for level, by_name in self.scorers.items()
            for name, scorer in by_name.items()
        ]
        return Pooled(scorers=scorers, baselines=list(self._baselines), revision=self._revision, counts=self._counts)

    @classmethod
    def of(cls, job: Job, state: Pooled) -> "Pool":
        """Return the pool that gave this state."""
        pool = cls(job, {}, dict.fromkeys(state["baselines"]), state["revision"].copy(), Counter(state["counts"]))
        for level, name, ids, sums in state["scorers"]:
            pool.scorers.setdefault(level, {})[name] = _scorer(pool._basis(ids["id"].combine_chunks()), sums)
        return pool

    def _basis(self, ids: pa.Array) -> Basis:
        return Basis(ids, self.job.columns.target, np.ones(1), None)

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


def _scorer(basis: Basis, state: State) -> Scorer:
    scorer = Scorer(basis)
    scorer.absorb(state)
    return scorer


def _merged(scorer: Scorer | None, basis: Basis, state: State) -> Scorer:
    """Return a scorer that adds `state` to `scorer`. It has the series of either, and the sums that both have."""
    if not scorer:
        return _scorer(basis, state)
    ids = pa.concat_arrays([scorer.basis.ids, basis.ids]).unique()
    rows = state["rows"][0] | {"series": places(basis.ids, ids)[state["rows"][0]["series"]]}
    merged = Scorer(replace(basis, ids=ids))
    for _, each in _alike(
        [_scorer(basis, State(rows=[rows], totals=state["totals"], classes=state["classes"])), scorer]
    ):
        merged.absorb(each)
    return merged


def _alike(scorers: Sequence[Scorer]) -> Iterator[tuple[Scorer, State]]:
    """Yield each scorer with those of its sums that all have, for the longest horizon of any."""
    states = [each.state() for each in scorers]
    steps = max(len(each["totals"]["n"]) for each in states)
    same_classes = all(each["classes"] == states[0]["classes"] for each in states)
    for scorer, state in zip(scorers, states, strict=True):
        rows = {
            name: sums for name, sums in state["rows"][0].items() if all(name in each["rows"][0] for each in states)
        }
        totals = {name: sums for name, sums in state["totals"].items() if name.startswith(REST)}
        for name, sums in state["totals"].items():
            if (
                name not in totals
                and all(name in each["totals"] for each in states)
                and (sums.ndim == 1 or same_classes)
            ):
                totals[name] = np.pad(sums, (0, steps - len(sums))) if sums.ndim == 1 else sums
        yield scorer, State(rows=[rows], totals=totals, classes=states[0]["classes"])
