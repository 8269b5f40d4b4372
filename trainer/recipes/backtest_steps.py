"""This module runs the rounds of a backtest, one for each origin. Each splits the same blocks anew."""

from dataclasses import dataclass, field
from functools import partial
from typing import TypedDict

import numpy as np

from trainer.config import Job, Part
from trainer.data import advice
from trainer.data.origins import Origins
from trainer.data.prepare import Partitioned, Prepared, apply_split
from trainer.data.split import Split
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.forecasts.predictions import Predictions
from trainer.learning.learn import Learner
from trainer.learning.rounds import Rounds
from trainer.models.predictor import Predictor
from trainer.models.pretrained.source import Source
from trainer.monitoring import log
from trainer.report.writing import write_report
from trainer.runs.publish import store_scores
from trainer.runs.records import Backtest, OriginScores
from trainer.runs.run import FORECASTS, Run
from trainer.scoring.evaluate import Evaluation, evaluate
from trainer.scoring.metrics import Scores, gain, metric_of, score_of
from trainer.scoring.scorer import Basis, State
from trainer.training.worker import Worker


class _Scored(TypedDict):
    """A _Scored is the stored result of one origin's round."""

    origin: str | float
    classes: list[str]
    workers: int  # how many workers stored a share of its forecasts
    scores: dict[str, Scores]  # of the model, and of each simple forecast
    sums: dict[str, State]


@dataclass
class Rolling:
    """Rolling goes through a backtest's origins in order, and pools their scores and forecasts."""

    job: Job
    data: Partitioned
    origins: Origins
    run: Run
    worker: Worker
    _models: dict[int, Predictor] = field(default_factory=dict)  # the newest, by the number of its origin
    _sources: dict[str, Source] = field(default_factory=dict)
    _best: float | None = None

    def result(self) -> Backtest | None:
        """Take all rounds, and write the forecasts and the report. Return the result on the chief, and else None."""
        job, run, times, team = self.job, self.run, self.origins.times, self.worker.team
        rounds = Rounds("Origin", len(times), run.rounds, team, self.worker.metrics)
        last = self._split(self.origins.testing(times[-1]))
        for note in last.notes if team.is_chief else ():
            log.warning(note)
        pooled, done = Evaluation(job, Basis(last.series.ids, job.columns.target, np.ones(1), None)), list[_Scored]()
        for number in range(1, len(times) + 1):
            done.append(rounds.take(partial(self._score, number), self._outcome))
            if done[-1]["classes"] != done[0]["classes"]:
                raise InputError(
                    f"The target has other classes at {done[-1]['origin']} than at the first origin, "
                    "so their scores cannot be pooled. Add --fit-once, or ask for fewer --origins."
                )
            pooled.absorb([done[-1]["sums"]])
            done[-1]["sums"] = {}
            if team.is_chief and self.origins.fitted_at(number + 1) > number:
                run.checkpoints.delete()
        if not team.is_chief:
            return None
        predictions = Predictions(last)
        predictions.join(self._share(at, rank) for at, each in enumerate(done, 1) for rank in range(each["workers"]))
        predictions.write(run.url(FORECASTS))
        store_scores(run, pooled.model)
        test, baseline = pooled.summaries()
        name = Scores(name=baseline["name"])
        by_origin = [
            OriginScores(
                origin=each["origin"],
                test=each["scores"]["model"],
                baseline=name | each["scores"].get(name["name"], {}),
            )
            for each in done
        ]
        for number, each in enumerate(by_origin, 1):
            each["fitted"] = self.origins.fitted_at(number) == number
        result = Backtest(origins=by_origin, test=test, baseline=baseline, report=run.url("report.html"))
        from trainer.report.backtest import render  # only the chief needs matplotlib

        write_report(result["report"], partial(render, last, self.origins, run, result, pooled))
        return result

    def _score(self, number: int) -> _Scored:
        origin, team = self.origins.times[number - 1], self.worker.team
        model, prepared = self._model(self.origins.fitted_at(number)), self._split(self.origins.testing(origin))
        _require_examples(prepared, origin, "test")
        predictions = Predictions(prepared)
        found = evaluate(prepared, model, "test", team, None, partial(predictions.gather, origin=origin), origin)
        predictions.share(self._share(number, team.rank))
        [shown] = self.data.clock.values(np.array([origin]))
        return _Scored(
            origin=shown, classes=model.classes, workers=team.size, scores=found.scores(), sums=found.state()
        )

    def _model(self, number: int) -> Predictor:
        """Return the model that would have gone into service at that origin."""
        if number not in self._models:
            self._models.clear()
            prepared = self._split(self.origins.learning(origin := self.origins.times[number - 1]))
            _require_examples(prepared, origin, "train")
            if self.job.split.validation != 0:
                _require_examples(prepared, origin, "validation")
            folder = self.run.checkpoints.under(f"origin-{number}")
            with log.silenced(not self.worker.team.is_chief):
                fitted = preprocessing.fit(prepared)
            learner = Learner(prepared, fitted, self.worker, folder, self._sources)
            twin = learner.learn().predictor
            self._models[number] = (learner.can_refit(twin) and learner.refit(twin)) or twin
        return self._models[number]

    def _split(self, split: Split) -> Prepared:
        return apply_split(self.job, self.data, split, self.worker.team)

    def _share(self, number: int, rank: int) -> str:
        return self.run.url("shares", str(number), f"{rank}.parquet")

    def _outcome(self, scored: _Scored) -> str:
        score = score_of(scored["scores"]["model"], metric := metric_of(self.job))
        if score is not None and (self._best is None or gain(metric, score, self._best) > 0):
            self._best = score
            self.worker.metrics.best_score.set(score)
        return f"from {scored['origin']}, {metric} {'undefined' if score is None else f'{score:.4g}'}"


def _require_examples(prepared: Prepared, origin: int, part: Part) -> None:
    if not prepared.counts(part).any():
        raise InputError(
            f"At the origin {prepared.step.show(origin)}: {advice.why_empty(prepared, part)} "
            "Or ask for fewer --origins, or closer ones with --every."
        )
