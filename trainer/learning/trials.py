"""This module runs a search. The chief asks Optuna for a wave of trials' settings, and each trial is a round."""

from dataclasses import dataclass, field
from functools import partial

from trainer.data import advice
from trainer.data.prepare import Prepared, prepare
from trainer.errors import DivergedError, InputError
from trainer.features import preprocessing
from trainer.learning import rounds, search
from trainer.learning.learn import Learner
from trainer.learning.members import Members
from trainer.learning.search import Trial
from trainer.learning.space import Settings, Space, overrides
from trainer.models.pretrained.source import Source
from trainer.monitoring import log
from trainer.scoring.metrics import METRICS, always_defined, score_of
from trainer.scoring.tasks import Scoring
from trainer.training.checkpoints import Checkpoints, Results
from trainer.training.progress import Progress
from trainer.training.worker import Worker


@dataclass(frozen=True)
class Search:
    """A Search tries settings from `space` on validation. It stores each trial in `results`, so that it can resume."""

    prepared: Prepared
    space: Space
    results: Results
    checkpoints: Checkpoints
    worker: Worker
    sources: dict[str, Source]
    _trials: list[Trial] = field(default_factory=list)  # of the waves that have ended

    def best(self) -> Trial:
        """Take all trials, and return the one that scored best."""
        job = self.prepared.job
        side_by_side = rounds.are_small(job, self.prepared.row_counts["rows"])
        self.worker.metrics.rounds.set(job.tune.trials)
        for numbers in search.waves(job.tune.trials):
            asked = self.worker.team.from_chief(partial(self._ask, numbers))
            known = [each["settings"] for each in self._trials]
            wave = []
            for number, (settings, choices) in zip(numbers, asked, strict=True):
                if settings not in known:  # Settings that come again would score the same.
                    known.append(settings)
                    wave.append(rounds.Round(partial(self._round, number, settings, choices), self.results, number))
            self._trials.extend(rounds.take("Trying settings", wave, self.worker, side_by_side))
            self.worker.team.from_chief(self.checkpoints.delete)
            for trial in self._trials:  # also those that other workers or attempts took
                self.worker.metrics.note_score(trial["score"], METRICS[trial["metric"]].better)
        best = min(self._trials, key=search.cost)
        if best["error"]:
            raise InputError(f"Every trial failed. The first: {best['error']}")
        return best

    def _ask(self, numbers: range) -> list[tuple[Settings, dict[str, float]]]:
        """Return the settings and choices of these trials. With the default space, the first is the job as it is."""
        job = self.prepared.job
        return [
            search.ask(self.space, self._trials, number, job.train.seed) if number > 1 or job.tune.space else ({}, {})
            for number in numbers
        ]

    def _round(self, number: int, settings: Settings, choices: dict[str, float], worker: Worker) -> Trial:
        worker.metrics.round.set(number)
        trial = self._trial(number, settings, choices, worker)
        worker.metrics.note_score(trial["score"], METRICS[trial["metric"]].better)
        rounds.announce("Trial", number, self.prepared.job.tune.trials, _outcome(trial), worker)
        return trial

    def _trial(self, number: int, settings: Settings, choices: dict[str, float], worker: Worker) -> Trial:
        job, team = self.prepared.job, worker.team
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
            return self._scored(trial, prepared, number, worker)
        except DivergedError as error:  # all workers see the same loss
            return trial | {"error": str(error)}

    def _scored(self, trial: Trial, prepared: Prepared, number: int, worker: Worker) -> Trial:
        job, team, folder = prepared.job, worker.team, self.checkpoints.under(f"trial-{number}")

        def is_poor(progress: Progress) -> bool:
            return team.from_chief(lambda: search.is_poor(job, _losses(progress), self._trials))

        with log.silenced(number > 1 or not team.is_chief):
            fitted = preprocessing.fit(prepared)
        learnt = Learner(Members(prepared, fitted, folder, self.sources, is_poor=is_poor), worker).learn()
        scoring = Scoring.of_part(prepared, learnt.predictor, "validation", folder.under("scores").results)
        team.run("Scoring the validation part", scoring.tasks)
        scores = team.from_chief(lambda: scoring.evaluation().model.summary(with_series=False))
        progress = learnt.fit.progress
        # Whether a score is defined follows from the data, so all trials fall back alike.
        metric = trial["metric"] if score_of(scores, trial["metric"]) is not None else always_defined(job)
        if (score := score_of(scores, metric)) is None:
            return trial | {"error": "Some of its predictions are not finite numbers."}
        trial |= {"score": score, "metric": metric, "losses": _losses(progress), "loss_kind": search.loss_kind(job)}
        return trial | {"cut_short": progress.cut_short}


def _losses(progress: Progress) -> list[float]:
    return [each["validation_loss"] or 0 for each in progress.history if each["epoch"]]


def _outcome(trial: Trial) -> str:
    outcome = trial["error"] or f"{trial['metric']} {trial['score']:.4g}"
    if trial["cut_short"]:
        outcome += ", cut short"
    settings = " ".join(overrides(trial["settings"])) or "the job's own settings"
    return f"{settings}: {outcome}"
