"""A stored model forecasts prepared data here, with a task for each portion, and the chief joins what they make."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from trainer import storage
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.config import PARTS
from trainer.config.holidays import holiday_caveat
from trainer.data.cache import entry_name
from trainer.data.prepare import Prepared
from trainer.forecasts import making, origins
from trainer.forecasts.coverage import Coverage, Covered
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.portions import Portion, portions
from trainer.forecasts.predictions import Predictions, rows_to_sort
from trainer.forecasts.summing import Summed, Summing, Totals
from trainer.forecasts.table import ByRole, rows_of
from trainer.runs import registry, revisions
from trainer.runs.archive_file import BASELINE
from trainer.runs.oddities import WatchedModel
from trainer.runs.records import Asked
from trainer.runs.revisions import Moved, Revisions
from trainer.runs.trained import Trained
from trainer.scoring.baseline import simple_baselines
from trainer.scoring.evaluate import MODEL
from trainer.scoring.metrics import Scores
from trainer.scoring.scorer import Basis, Scorer
from trainer.scoring.tasks import PortionSums, by_shard, no_scores

_FORMAT = 3  # of a task's result


class _Made(PortionSums):
    """A _Made is the result of forecasting one portion."""

    rows: pa.Table | None
    totals: Summed | None
    covered: Covered | None  # of the whole shard, from its first portion
    oddities: dict[str, int]
    caveat: str  # why the times ahead may be wrong
    moved: Moved


@dataclass
class Gathered:
    """Gathered holds what all the tasks have made."""

    predictions: Predictions
    coverage: Coverage
    totals: Totals | None
    scores: Scores | None = None  # if they are asked for, and any row has its target
    oddities: Counter[str] = field(default_factory=Counter)
    caveat: str = ""
    moved: Moved = field(default_factory=lambda: revisions.together([]))


class Forecasting:
    """A Forecasting runs a stored model. The cache keeps its tasks' results, so a forecast that was stopped resumes."""

    def __init__(self, trained: Trained, prepared: Prepared, asked: Asked, revised: Revisions | None = None) -> None:
        prepared = replace(prepared, sees_all=not asked.part)  # A part is forecast as it would have been then.
        self._trained, self._prepared, self._asked, self._revised = trained, prepared, asked, revised
        self.model = WatchedModel(trained, held_out=asked.part in PARTS, explains=asked.explains)
        self._origin = origins.data_end(prepared) if prepared.job.window and not asked.part else None
        self._tasks: list[Task[_Made]] = []

    def run(self, team: Team) -> None:
        """Forecast all portions. All workers call this."""
        prepared, name = self._prepared, self._name()
        self._tasks = [
            Task(partial(self._forecast, portion), prepared.cache, f"{name}-{number}")
            for number, portion in enumerate(portions(prepared, self._examples(), self._asked.samples or 1))
        ]
        team.run("Predicting", self._tasks)

    def _name(self) -> str:
        """Return a name for the cache, which stands for all that decides the forecast."""
        prepared, run, partitioned = self._prepared, self._trained.run, self._prepared.partitioned
        graph = storage.stat(storage.join(run.model_url(self._asked.part in PARTS), registry.GRAPH))
        model = run.id, graph.version if graph else None
        settings = prepared.job.model_dump(mode="json"), self._asked, prepared.step.identity(), repr(prepared.clock)
        shards = [each["entry"] for each in (*prepared.shards, *prepared.statistics.shards)]
        series = partitioned.only_planned.to_pylist(), partitioned.summed.to_pylist()
        issued_before = self._revised.before.identity if self._revised else None
        return entry_name("forecasts", _FORMAT, model, settings, shards, series, issued_before)

    def joined(self) -> Gathered:
        """Fold the tasks' results, one at a time."""
        prepared = self._prepared
        of_totals = prepared.of_totals if prepared.job.forecast.totals else prepared
        summing = Summing(of_totals, self.model.dependence, self._origin, self._asked.samples)
        joined = Gathered(Predictions(prepared), Coverage(prepared), summing.totals)
        for made in map(Task.result, self._tasks):
            joined.predictions.add(made["rows"])
            joined.oddities.update(made["oddities"])
            joined.caveat = joined.caveat or made["caveat"]
            joined.moved = revisions.together([joined.moved, made["moved"]])
            if made["covered"]:
                joined.coverage.absorb(made["covered"])
            if summing.totals and made["totals"]:
                summing.totals.absorb(made["totals"])
        if self._asked.is_scored:
            evaluation = no_scores(prepared).extend(by_shard(prepared, map(Task.result, self._tasks)))
            joined.scores = evaluation.scores().get(MODEL)
        for forecast in summing.of_totals():
            joined.predictions.add(rows_to_sort(of_totals, [forecast], beside=partial(self._baseline, of_totals)))
        return joined

    def _examples(self) -> list[int]:
        """Return about how many examples each shard has. Each gets a portion, to say what is left out of it."""
        prepared, part = self._prepared, self._asked.part
        if prepared.job.window and not part:
            return [shard["count"] for shard in prepared.shards]
        if part in PARTS:
            return [max(int(each.counts(part).sum()), 1) for each in prepared.each_shard()]
        return [each["rows"] for each in prepared.statistics.shards]

    def _forecast(self, portion: Portion) -> _Made:
        prepared, asked, is_first = portion.prepared, self._asked, portion.number == 0
        chooser = origins.chooser(prepared, asked.part)
        scorer = Scorer(Basis(prepared.series.ids, prepared.job.columns.target, np.full(1, np.nan), None))
        summing = Summing(prepared, self.model.dependence, self._origin, asked.samples)
        chosen = portion.of(chooser.blocks, chooser.choose, sees_all=is_first and asked.part not in PARTS)
        made = making.of_chosen(self.model, prepared, chosen, actual=asked.part in PARTS or asked.is_scored)
        forecasts = list(summing.of_series(_scored(made, scorer) if asked.is_scored else made))
        return _Made(
            shard=portion.shard,
            states={MODEL: scorer.state()},
            rows=rows_to_sort(prepared, forecasts, beside=partial(self._baseline, prepared)),
            totals=summing.totals.state() if summing.totals else None,
            covered=chooser.coverage().state(asked.lists_left_out) if is_first else None,
            oddities=self.model.take_counts(),
            caveat=_caveat(prepared, forecasts),
            moved=self._revised.of(prepared, forecasts) if self._revised else revisions.together([]),
        )

    def _baseline(self, prepared: Prepared, forecast: Forecast) -> ByRole:
        """Return the columns of the baseline that was asked for. Totals have none."""
        job, name = prepared.job, self._asked.baseline
        if not name or job.classifies:
            return {}
        if not prepared.shards:
            return {(BASELINE, target): pa.nulls(len(rows_of(forecast)), pa.float32()) for target in job.columns.target}
        values = simple_baselines(prepared, [])[name](forecast.examples).value.astype(np.float32)
        return {(BASELINE, target): pa.array(values[..., at].ravel()) for at, target in enumerate(job.columns.target)}


def _scored(forecasts: Iterable[Forecast], scorer: Scorer) -> Iterator[Forecast]:
    """Score the forecasts, and yield them without their actual values."""
    for forecast in forecasts:
        scorer.add(forecast.take(forecast.finite))
        yield replace(forecast, examples=replace(forecast.examples, actual=None))


def _caveat(prepared: Prepared, forecasts: list[Forecast]) -> str:
    """Return why the times that are forecast may be wrong, or an empty text."""
    ahead = [each.examples.times.ravel() for each in forecasts if each.examples.actual is None]
    if not ahead:
        return ""
    times = np.unique(np.concatenate(ahead))
    return prepared.step.doubt(times) or holiday_caveat(prepared.job.columns.holidays, times)
