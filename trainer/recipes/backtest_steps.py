"""This module runs the rounds of a backtest. Each trains one model, and forecasts the origins up to the next one's."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.config import Job, Part
from trainer.data import advice
from trainer.data.origins import Origins
from trainer.data.partitioned import Partitioned
from trainer.data.prepare import Prepared, apply_split
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.forecasts import predictions
from trainer.learning import rounds
from trainer.learning.learn import Learner
from trainer.learning.members import Members
from trainer.learning.refit import Refit
from trainer.models.predictor import Predictor
from trainer.models.pretrained.source import Source
from trainer.monitoring import log
from trainer.report.text import known_text
from trainer.report.writing import write_report
from trainer.runs.records import Backtest, OriginScores
from trainer.runs.run import FORECASTS, Run
from trainer.runs.storing import store_scores
from trainer.scoring.metrics import METRICS, Scores, metric_of, score_of
from trainer.scoring.scorer import State
from trainer.scoring.tasks import Scored, Scoring, by_shard, no_scores
from trainer.training.checkpoints import Results
from trainer.training.worker import Worker


class _Origin(TypedDict):
    """An _Origin is the stored result of one origin. Its portions' results lie beside it."""

    origin: str | float
    classes: list[str]
    scores: dict[str, Scores]  # of the model, and of each simple forecast
    shards: list[int]  # of each portion
    states: dict[str, State]  # of the totals' scorers
    rows: pa.Table | None  # the totals' forecasts


class _Fit(TypedDict):
    """A _Fit is the result of a round, which has stored its origins."""

    origins: list[int]


@dataclass
class Rolling:
    """Rolling trains and forecasts at a backtest's origins, and pools their scores and forecasts."""

    job: Job
    data: Partitioned
    origins: Origins
    run: Run
    worker: Worker

    def result(self) -> Backtest | None:
        """Take all rounds, and write the forecasts and the report. Return the result on the chief, and else None."""
        job, times, team = self.job, self.origins.times, self.worker.team
        last = apply_split(job, self.data, self.origins.testing(times[-1]), team)
        if team.is_chief:
            for note in last.notes:
                log.warning(note)
        self.worker.metrics.rounds.set(len(times))
        sources, folder = rounds.sources_of(job, self.data.cache, team), self.run.checkpoints.under("fits").results
        fits = [
            rounds.Round(partial(self._round, list(numbers), sources), folder, first)
            for first, numbers in itertools.groupby(range(1, len(times) + 1), self.origins.fitted_at)
        ]
        side_by_side = len(fits) > 1 and rounds.are_small(job, self.data.rows)
        rounds.take("Backtesting", fits, self.worker, side_by_side)
        return self._pooled(last) if team.is_chief else None

    def _round(self, numbers: list[int], sources: dict[str, Source], worker: Worker) -> _Fit:
        model = cache(partial(self._model, numbers[0], sources, worker))
        for number in numbers:
            rounds.Round(partial(self._score, number, model), self._origin_results, number).take(worker)
        worker.team.from_chief(self.run.checkpoints.under(f"origin-{numbers[0]}").delete)
        return _Fit(origins=numbers)

    def _model(self, number: int, sources: dict[str, Source], worker: Worker) -> Predictor:
        """Return the model that would have gone into service at that origin."""
        origin = self.origins.times[number - 1]
        prepared = apply_split(self.job, self.data, self.origins.learning(origin), worker.team)
        _require_examples(prepared, origin, "train")
        if self.job.split.validation != 0:
            _require_examples(prepared, origin, "validation")
        with log.silenced(not worker.team.is_chief):
            fitted = preprocessing.fit(prepared)
        learner = Learner(Members(prepared, fitted, self.run.checkpoints.under(f"origin-{number}"), sources), worker)
        twin = learner.learn().predictor
        refit = Refit(learner, twin)
        return (refit.is_wanted and refit.model()) or twin

    def _score(self, number: int, model: Callable[[], Predictor], worker: Worker) -> _Origin:
        origin, team = self.origins.times[number - 1], worker.team
        worker.metrics.round.set(number)
        predictor, prepared = model(), apply_split(self.job, self.data, self.origins.testing(origin), team)
        _require_examples(prepared, origin, "test")
        scoring = Scoring.at_origin(prepared, predictor, origin, self._portion_results(number))
        team.run("Scoring the origin", scoring.tasks)
        [shown] = self.data.clock.values(np.array([origin]))
        found = _Origin(origin=shown, classes=predictor.classes, scores={}, shards=scoring.shards, states={}, rows=None)
        if team.is_chief:  # who alone stores the result
            of_totals, totals = scoring.of_totals()
            found["states"] = of_totals.state()
            found["rows"] = predictions.rows_to_sort(prepared.of_totals, totals, origin) if totals else None
            found["scores"] = no_scores(prepared).extend(scoring.by_shard()).scores()
            rounds.announce("Origin", number, len(self.origins.times), self._outcome(found), worker)
        return found

    @property
    def _origin_results(self) -> Results:
        return self.run.checkpoints.under("origins").results

    def _portion_results(self, number: int) -> Results:
        return self.run.checkpoints.under(f"portions-{number}").results

    def _portions(self, done: list[_Origin]) -> Iterator[Scored]:
        """Yield the results of all the origins' portions, shard by shard."""
        places = [(shard, number, at) for number, each in enumerate(done, 1) for at, shard in enumerate(each["shards"])]
        for _, number, at in sorted(places):
            yield self._portion_results(number).read(str(at))

    def _pooled(self, last: Prepared) -> Backtest:
        """Pool the origins' results, and write the forecasts, the scores and the report."""
        run, numbers = self.run, range(1, len(self.origins.times) + 1)
        done: list[_Origin] = [self._origin_results.read(str(number)) for number in numbers]
        for each in done:
            if each["classes"] != done[0]["classes"]:
                raise InputError(
                    f"The target has other classes at {each['origin']} than at the first origin, "
                    "so their scores cannot be pooled. Add --fit-once, or ask for fewer --origins."
                )
        forecasts = predictions.Predictions(last)
        for rows in itertools.chain((each["rows"] for each in self._portions(done)), (each["rows"] for each in done)):
            forecasts.add(rows)
        forecasts.write(run.url(FORECASTS))
        store_scores(run, by_shard(last, self._portions(done)))
        pooled = no_scores(last).absorb(each["states"] for each in done).extend(by_shard(last, self._portions(done)))
        test, baseline = pooled.summaries()
        name = Scores(name=baseline["name"])
        by_origin = [
            OriginScores(
                origin=each["origin"],
                test=each["scores"]["model"],
                baseline=name | each["scores"].get(name["name"], {}),
                fitted=self.origins.fitted_at(number) == number,
            )
            for number, each in zip(numbers, done, strict=True)
        ]
        result = Backtest(origins=by_origin, test=test, baseline=baseline, report=run.url("report.html"))
        result["taken_as_known"] = self.data.joins.taken_as_known
        if result["taken_as_known"]:
            log.info(known_text(result["taken_as_known"]))
        from trainer.report.backtest import render  # only the chief needs matplotlib

        write_report(result["report"], partial(render, last, self.origins, run, result, pooled))
        return result

    def _outcome(self, scored: _Origin) -> str:
        metric = metric_of(self.job)
        score = score_of(scored["scores"]["model"], metric)
        self.worker.metrics.note_score(score, METRICS[metric].better)
        return f"from {scored['origin']}, {metric} {'undefined' if score is None else f'{score:.4g}'}"


def _require_examples(prepared: Prepared, origin: int, part: Part) -> None:
    if not prepared.counts(part).any():
        raise InputError(
            f"At the origin {prepared.step.show(origin)}: {advice.why_empty(prepared, part)} "
            "Or ask for fewer --origins, or closer ones with --every."
        )
