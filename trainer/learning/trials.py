"""This module runs a search. For each trial, the chief asks Optuna for settings, and all workers learn and score."""

from dataclasses import dataclass, field
from functools import partial

from trainer.config import Job
from trainer.data import advice
from trainer.data.prepare import Prepared, prepare
from trainer.errors import DivergedError, InputError
from trainer.features import preprocessing
from trainer.learning import search
from trainer.learning.learn import Learner
from trainer.learning.rounds import Rounds
from trainer.learning.search import Trial
from trainer.learning.space import Settings, Space, overrides
from trainer.models.pretrained.source import Source
from trainer.monitoring import log
from trainer.scoring.evaluate import evaluate
from trainer.scoring.metrics import always_defined, score_of
from trainer.training.checkpoints import Checkpoints
from trainer.training.progress import Progress
from trainer.training.worker import Worker


@dataclass(frozen=True)
class Search:
    """A Search tries settings from `space` on validation. It stores each trial in `results`, so that it can resume."""

    prepared: Prepared
    space: Space
    results: Checkpoints
    checkpoints: Checkpoints
    worker: Worker
    _trials: list[Trial] = field(default_factory=list)
    _sources: dict[str, Source] = field(default_factory=dict)

    def best(self) -> Trial:
        """Take all trials, and return the one that scored best."""
        count, team = self.prepared.job.tune.trials, self.worker.team
        rounds = Rounds("Trial", count, self.results, team, self.worker.metrics)
        for number in range(1, count + 1):
            self._trials.append(rounds.take(partial(self._trial, number), _outcome))
            team.from_chief(self.checkpoints.delete)
            if (score := min(self._trials, key=search.cost)["score"]) is not None:
                self.worker.metrics.best_score.set(score)
        if (best := min(self._trials, key=search.cost))["error"]:
            raise InputError(f"Every trial failed. The first: {best['error']}")
        return best

    def _trial(self, number: int) -> Trial:
        job, team = self.prepared.job, self.worker.team
        settings: Settings = {}
        choices: dict[str, float] = {}
        if self._trials or job.tune.space:  # with the default space, the first trial is the job as it is
            settings, choices = team.from_chief(lambda: search.ask(self.space, self._trials, job.train.seed))
        if same := next((each for each in self._trials if each["settings"] == settings), None):
            return same | {"choices": choices}
        metric = search.objective_of(job)
        trial = Trial(
            settings=settings,
            choices=choices,
            score=None,
            metric=metric,
            error=None,
            losses=[],
            loss_kind="",
            cut_short=False,
        )
        try:
            job = job.changed(settings)
        except InputError as error:
            return trial | {"error": str(error)}
        with log.silenced():  # The faults of these files were logged when the search began.
            prepared = prepare(job, self.prepared.listing, team)
        if empty := [part for part in advice.empty_parts(prepared) if part != "test"]:
            return trial | {"error": advice.why_empty(prepared, empty[0])}
        try:
            return self._scored(trial, prepared, number)
        except DivergedError as error:  # all workers see the same loss
            return trial | {"error": str(error)}

    def _scored(self, trial: Trial, prepared: Prepared, number: int) -> Trial:
        job, team, folder = prepared.job, self.worker.team, self.checkpoints.under(f"trial-{number}")
        is_poor = partial(self._is_poor, job)
        with log.silenced(number > 1 or not team.is_chief):
            fitted = preprocessing.fit(prepared)
        learnt = Learner(prepared, fitted, self.worker, folder, self._sources, is_poor=is_poor).learn()
        evaluation = evaluate(prepared, learnt.predictor, "validation", team, job.split.max_examples)
        scores, progress = evaluation.model.summary(with_series=False), learnt.fit.progress
        # Whether a score is defined follows from the data, so all trials fall back alike.
        metric = trial["metric"] if score_of(scores, trial["metric"]) is not None else always_defined(job)
        if (score := score_of(scores, metric)) is None:
            return trial | {"error": "Some of its predictions are not finite numbers."}
        trial |= {"score": score, "metric": metric, "losses": _losses(progress), "loss_kind": search.loss_kind(job)}
        return trial | {"cut_short": progress.cut_short}

    def _is_poor(self, job: Job, progress: Progress) -> bool:
        return self.worker.team.from_chief(lambda: search.is_poor(job, _losses(progress), self._trials))


def _losses(progress: Progress) -> list[float]:
    return [each["validation_loss"] or 0 for each in progress.history if each["epoch"]]


def _outcome(trial: Trial) -> str:
    outcome = trial["error"] or f"{trial['metric']} {trial['score']:.4g}" + ", cut short" * trial["cut_short"]
    settings = " ".join(overrides(trial["settings"])) or "the job's own settings"
    return f"{settings}: {outcome}"
