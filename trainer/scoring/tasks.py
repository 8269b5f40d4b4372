"""This module scores a model and its baselines on one part of the data, with a task for each portion."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self, TypedDict

import numpy as np
import pyarrow as pa

from trainer.cluster.tasks import ResultStore, Task
from trainer.config import Part
from trainer.data.groups import SERIES_LEVEL
from trainer.data.prepare import Prepared
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.portions import Portion, portions, sample_sizes
from trainer.forecasts.predictions import rows_to_sort
from trainer.forecasts.summing import Summed, Summing, Totals
from trainer.pipeline.gather import in_sample
from trainer.scoring import levels, scales
from trainer.scoring.baseline import baselines, where_given
from trainer.scoring.evaluate import MODEL, PAIRED, Evaluation
from trainer.scoring.scorer import Basis, State

_TOTALLED_EXAMPLES = 20_000  # Totals are scored at as many origins as this many examples allow, and at least one.
_Make = Callable[[], Iterator[Forecast]]


class PortionSums(TypedDict):
    """PortionSums is what any task that scores a portion returns, for `by_shard` to add up."""

    shard: int
    states: dict[str, State]  # by scorer


class Scored(PortionSums):
    """Scored is the result of scoring a model and its baselines on one portion."""

    totals: dict[str, Summed]  # of the model and of each baseline
    rows: pa.Table | None  # the forecasts, if they are kept


@dataclass
class Scoring:
    """A Scoring has the tasks that score a model. Once a team has run them, any worker can fold their results."""

    prepared: Prepared
    model: making.Model
    part: Part
    store: ResultStore
    tasks: list[Task[Scored]] = field(default_factory=list)
    shards: list[int] = field(default_factory=list)  # of each task
    _by_origin: dict[int, list[Task[Scored]]] = field(default_factory=dict)  # the tasks that add to its totals

    @classmethod
    def of_part(cls, prepared: Prepared, model: making.Model, part: Part, store: ResultStore) -> Self:
        """Score a part, or a sample of `split.max_examples`. Totals cannot be sampled, so they get a few origins.

        If the whole part is scored, the forecasts at those origins serve the series too, so that none is made twice.
        """
        scoring, most = cls(prepared, model, part, store), prepared.job.split.max_examples
        sizes = sample_sizes(prepared, part, most)
        budget = min(2 * (most or _TOTALLED_EXAMPLES), _TOTALLED_EXAMPLES)
        origins = levels.origins_of(prepared, part, budget) if prepared.job.forecast.totals else []
        is_whole = sum(sizes) == int(prepared.counts(part).sum())
        for portion in portions(prepared, sizes):
            size = sizes[portion.shard] if most else None
            scoring._add(portion, partial(scoring._sample, portion, size, origins if is_whole else ()))
        by_series = portions(prepared, [shard["count"] for shard in prepared.shards])
        for portion, origin in itertools.product(by_series, origins):
            made = partial(levels.at_origins, model, portion, part, [origin])
            scoring._add(portion, made, origin, of_series=is_whole)
        return scoring

    @classmethod
    def at_origin(cls, prepared: Prepared, model: making.Model, origin: int, store: ResultStore) -> Self:
        """Score the whole test part, which is forecast from one origin, and keep the forecasts."""
        scoring = cls(prepared, model, "test", store)
        for portion in portions(prepared, sample_sizes(prepared, "test", None)):
            scoring._add(portion, partial(scoring._sample, portion), origin, keeps_rows=True)
        return scoring

    def evaluation(self) -> Evaluation:
        """Return the scores of all the series and totals."""
        return self.of_totals()[0].extend(self.by_shard())

    def by_shard(self) -> Iterator[Evaluation]:
        """Yield the scores of the series of one shard after another."""
        order = np.argsort(self.shards, kind="stable")
        return by_shard(self.prepared, (self.tasks[place].result() for place in order))

    def of_totals(self) -> tuple[Evaluation, list[Forecast]]:
        """Return the scores of the totals, and the model's forecasts of them."""
        evaluation, forecasts = no_scores(self.prepared), list[Forecast]()
        for origin, tasks in sorted(self._by_origin.items()):
            prepared = self.prepared.of_totals
            summing = Summing(prepared, self.model.dependence, origin)
            assert summing.totals
            totals = {MODEL: summing.totals}
            for task in tasks:
                for name, summed in task.result()["totals"].items():
                    totals.setdefault(name, Totals(prepared, origin)).absorb(summed)
            for name, each in totals.items():
                of_baseline = (forecast for forecast, _ in each.forecasts(for_scores=True))
                _add_totals(evaluation, prepared, name, summing.of_totals(True) if name == MODEL else of_baseline)
            forecasts += summing.of_totals()
        return evaluation, forecasts

    def _sample(self, portion: Portion, most: int | None = None, but: Sequence[int] = ()) -> Iterator[Forecast]:
        """Forecast a portion of the part, or of a sample of `most` of its examples, `but` for those at these times."""
        chosen = in_sample(portion.prepared, self.part, portion.of_part(self.part, most))
        others = ((frame, rows[~np.isin(frame["time"][rows], but)]) for frame, rows in chosen)
        return making.of_chosen(self.model, portion.prepared, others)

    def _add(
        self,
        portion: Portion,
        make: _Make,
        origin: int | None = None,
        of_series: bool = True,
        keeps_rows: bool = False,
    ) -> None:
        work = partial(self._score, portion, make, origin, of_series, keeps_rows)
        self.tasks.append(Task(work, self.store, str(len(self.tasks))))
        self.shards.append(portion.shard)
        if origin is not None and self.prepared.job.forecast.totals:
            self._by_origin.setdefault(origin, []).append(self.tasks[-1])

    def _score(self, portion: Portion, make: _Make, origin: int | None, of_series: bool, keeps_rows: bool) -> Scored:
        """Score the forecasts of a portion or, unless `of_series`, only what they add to the totals at the origin."""
        prepared, model = portion.prepared, self.model
        evaluation = Evaluation(prepared.job, scales.basis(prepared, self.part, with_scales=of_series))
        rivals, summing = baselines(prepared, model.classes), Summing(prepared, model.dependence, origin)
        totals = {name: Totals(prepared, summing.totals.origin) for name in rivals} if summing.totals else {}
        kept = []
        for forecast in summing.of_series(make()):
            for name, each in {MODEL: forecast, **{name: of(forecast.examples) for name, of in rivals.items()}}.items():
                if name in totals:
                    totals[name].add(each)
                if totals:
                    evaluation.scorer(name, SERIES_LEVEL).add(each)
                if of_series:
                    evaluation.scorer(name).add(each)
            if of_series and prepared.job.columns.baseline:
                evaluation.scorer(PAIRED).add(where_given(forecast))
            if keeps_rows:
                kept.append(forecast)
        totals |= {MODEL: summing.totals} if summing.totals else {}
        summed = {name: each.state() for name, each in totals.items()}
        rows = rows_to_sort(prepared, kept, origin)
        return Scored(shard=portion.shard, states=evaluation.state(), totals=summed, rows=rows)


def no_scores(prepared: Prepared, ids: pa.Array | None = None) -> Evaluation:
    """Return an evaluation that has no examples yet, to which sums of the series with these `ids` can be added."""
    ids = pa.array([], pa.string()) if ids is None else ids
    return Evaluation(prepared.job, Basis(ids, prepared.job.columns.target, np.ones(1), None))


def by_shard(prepared: Prepared, results: Iterable[PortionSums]) -> Iterator[Evaluation]:
    """Yield the scores of each shard, from results that come shard by shard."""
    for shard, own in itertools.groupby(results, lambda each: each["shard"]):
        yield no_scores(prepared, prepared.shard(shard).series.ids).absorb(each["states"] for each in own)


def _add_totals(evaluation: Evaluation, prepared: Prepared, name: str, forecasts: Iterable[Forecast]) -> None:
    for forecast in forecasts:
        own = prepared.groups.levels.take(forecast.examples.series)
        for level in own.unique().to_pylist():
            evaluation.scorer(name, level).add(forecast.take(own.to_numpy(zero_copy_only=False) == level))
