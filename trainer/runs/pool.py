"""This module adds up the stored sums of issued origins, which gives the scores that `track` prints."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.groups import SERIES_LEVEL
from trainer.forecasts.table import places
from trainer.runs.origin_scores import SliceScores
from trainer.runs.origin_sums import BASELINE, ISSUED, SCORED, WAITING
from trainer.scoring.metrics import Scores
from trainer.scoring.scorer import REST, Basis, Scorer, State


class Values(TypedDict):
    """Values counts the issued values of the series and the totals, by what has become of them."""

    scored: int
    waiting: int
    left_out: dict[str, int]  # by reason


class Tracked(TypedDict):
    """Tracked holds the scores of issued forecasts and of their baseline. Both are None until a value is known."""

    issued: Scores | None
    baseline: Scores | None
    revision: float | None  # the mean change of a forecast from one origin to the next, as a share of its size
    values: Values


class OriginTrack(Tracked):
    """An OriginTrack holds the scores of one origin."""

    origin: str | float
    version: int


class Track(Tracked):
    """A Track is the result that the `track` command prints."""

    origins: list[OriginTrack]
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
                if level != SERIES_LEVEL and not is_first:
                    continue
                for name, state in sums["states"].items():
                    self._baselines[record["baseline"]] = None
                    if is_ours and level == SERIES_LEVEL:
                        state = _share_of(state, is_ours(ids), is_first)
                    scorers[name] = _merged(scorers.get(name), self._basis(ids), state)
        return self

    def extend(self, other: "Pool") -> None:
        """Add the scores of other series."""
        self._revision += other._revision
        self._counts.update(other._counts)
        self._baselines |= other._baselines
        for level, scorers in other.scorers.items():
            for name, scorer in scorers.items():
                ours = self.scorers.setdefault(level, {})
                if name in ours:
                    our_sums, their_sums = _alike(ours[name].state(), scorer.state())
                    ours[name] = Scorer(ours[name].basis, our_sums)
                    ours[name].extend(Scorer(scorer.basis, their_sums))
                else:
                    ours[name] = scorer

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
            pool.scorers.setdefault(level, {})[name] = Scorer(pool._basis(ids["id"].combine_chunks()), sums)
        return pool

    def _basis(self, ids: pa.Array) -> Basis:
        return Basis(ids, self.job.columns.target, np.ones(1), None)

    def summary(self, with_series: bool = False) -> Tracked:
        """Return the scores of the series, and under `per_level` those of any totals."""

        def of(name: str) -> Scores | None:
            scorers = {level: each[name] for level, each in self.scorers.items() if name in each}
            scores = scorers[SERIES_LEVEL].summary(with_series) if SERIES_LEVEL in scorers else None
            if scores and len(self.scorers) > 1:
                scores["per_level"] = {level: each.summary(with_series=False) for level, each in scorers.items()}
            return scores

        baseline, (change, size) = of(BASELINE), self._revision
        left_out = {why: count for why, count in self._counts.items() if count and why not in (SCORED, WAITING)}
        return Tracked(
            issued=of(ISSUED),
            baseline=baseline and Scores(name=" or ".join(self._baselines)) | baseline,
            revision=float(change / size) if size else None,
            values=Values(scored=self._counts[SCORED], waiting=self._counts[WAITING], left_out=left_out),
        )


def _share_of(state: State, is_ours: Array, with_totals: bool) -> State:
    """Return the sums of the marked series. Those over all series are 0 unless it comes `with_totals`."""
    [rows] = state["rows"]
    ours = is_ours[rows["series"]]
    totals = {name: sums if with_totals else np.zeros_like(sums) for name, sums in state["totals"].items()}
    return State(rows=[{name: sums[ours] for name, sums in rows.items()}], totals=totals, classes=state["classes"])


def _merged(scorer: Scorer | None, basis: Basis, state: State) -> Scorer:
    """Return a scorer that adds `state` to `scorer`. It has the series of either, and the sums that both have."""
    if not scorer:
        return Scorer(basis, state)
    ids, [rows] = pa.concat_arrays([scorer.basis.ids, basis.ids]).unique(), state["rows"]
    renumbered = rows | {"series": places(basis.ids, ids)[rows["series"]]}
    return Scorer(replace(basis, ids=ids), *_alike(state | {"rows": [renumbered]}, scorer.state()))


def _alike(first: State, second: State) -> list[State]:
    """Return both states with only the sums that both have, for the longer of their horizons."""
    steps, alike = max(len(first["totals"]["n"]), len(second["totals"]["n"])), []
    for state, other in ((first, second), (second, first)):
        rows = {name: sums for name, sums in state["rows"][0].items() if name in other["rows"][0]}
        totals = {}
        for name, sums in state["totals"].items():
            if name.startswith(REST):
                totals[name] = sums
            elif name in other["totals"] and sums.ndim == 1:
                totals[name] = np.pad(sums, (0, steps - len(sums)))
            elif name in other["totals"] and first["classes"] == second["classes"]:
                totals[name] = sums
        alike.append(State(rows=[rows], totals=totals, classes=first["classes"]))
    return alike
