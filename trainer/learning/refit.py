"""This module fits a twin's networks anew on all rows, for as many epochs as were best, and checks the result."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TypedDict

from trainer.cluster.tasks import Task
from trainer.data.prepare import Prepared, apply_split
from trainer.data.split import Split
from trainer.errors import DivergedError
from trainer.learning.candidates import Candidate
from trainer.learning.held_out import HeldOut
from trainer.learning.learn import Learner
from trainer.learning.rounds import Round
from trainer.models.bounds import Bounds
from trainer.models.predictor import Predictor
from trainer.monitoring import log
from trainer.scoring.evaluate import scored_part
from trainer.training.checkpoints import Checkpoints
from trainer.training.fit import fit, restore
from trainer.training.worker import Worker

_FAR_FROM_TWIN = 2  # A refitted model fails if its held-out loss exceeds its twin's by more than this factor.


class _Checked(TypedDict):
    fault: str | None


class Refit:
    """A Refit makes the model that serves from a learner's twin. All workers must make the same calls on it."""

    def __init__(self, learner: Learner, twin: Predictor) -> None:
        self._learner, self._twin, self._worker = learner, twin, learner.worker
        self._part = scored_part(learner.prepared)
        scopes = {member.scope for member in twin.members}
        kept = [each for each in (*learner.candidates, learner.newcomers) if each and each.scope in scopes]
        self._fitted = {each.scope: learner.members.get(each, learner.worker) for each in kept}
        changing = [each for each in kept if each.kind.solved or self._fitted[each.scope].fit.progress.best_epoch]
        self._candidates = sorted(changing, key=lambda each: (each.kind.solved, -each.cost))

    @property
    def is_wanted(self) -> bool:
        """Whether the job asks for a refit, and more rows would change the model."""
        return bool(self._learner.prepared.job.train.refit and self._part and self._candidates)

    @cached_property
    def tasks(self) -> list[Task[_Checked]]:
        """The refits that one worker does alone. A caller may run them early, beside other tasks."""
        everything = self._everything
        return [self._round(each, everything).task(self._worker) for each in self._candidates if not each.in_step]

    def model(self) -> Predictor | None:
        """Return the refitted model, or None if it fails its check. Its weights take the place of the twin's."""
        team, everything = self._worker.team, self._everything
        results = [self._round(each, everything).take(self._worker) for each in self._candidates if each.in_step]
        results += team.run("Refitting", self.tasks)
        if faults := [each["fault"] for each in results if each["fault"]]:
            if team.is_chief:
                log.warning(f"The refitted model failed its check, so its twin serves. {faults[0]}")
            return None
        for each in self._candidates:
            restore(self._fitted[each.scope].network, self._worker, self._folder(each))
        bounds = Bounds.learn(everything, self._learner.members.preprocessing.usual_steps)
        return self._twin if bounds == self._twin.bounds else replace(self._twin, bounds=bounds)  # spares a new graph

    @cached_property
    def _everything(self) -> Prepared:
        prepared, team = self._learner.prepared, self._worker.team
        if team.is_chief:
            log.info("Refitting on all rows")
        split = Split(start=prepared.split.start, end=prepared.split.end)
        return apply_split(prepared.job, prepared.partitioned, split, team)

    @cached_property
    def _held_out(self) -> HeldOut | None:
        return HeldOut.of(self._learner.prepared, self._learner.members.preprocessing, self._part or "test", most=256)

    def _folder(self, candidate: Candidate) -> Checkpoints:
        return self._learner.members.checkpoints.under(candidate.scope).under("refit")

    def _round(self, candidate: Candidate, everything: Prepared) -> Round[_Checked]:
        return Round(partial(self._refit, candidate, everything), self._folder(candidate).results, 0)

    def _refit(self, candidate: Candidate, everything: Prepared, worker: Worker) -> _Checked:
        """Fit one network anew into its checkpoints, and return what is wrong with it. The twin stays as it is."""
        learner, fitted = self._learner, self._fitted[candidate.scope]
        held_out, network = self._held_out, fitted.network
        assert held_out
        # The trees for new series cannot forecast alone.
        checked = self._twin if candidate is learner.newcomers else learner.alone(candidate)
        before, twins_weights = worker.team.from_chief(lambda: held_out.mean_loss(checked)), network.weights()
        try:
            network.assign(fitted.first_weights)
            epochs = fitted.fit.progress.best_epoch
            fit(everything, network, worker, self._folder(candidate), learner.members.lanes, epochs=epochs)
            after = worker.team.from_chief(lambda: held_out.mean_loss(checked))
        except DivergedError as error:
            return _Checked(fault=str(error))
        finally:
            network.assign(twins_weights)
        if after <= _FAR_FROM_TWIN * before + 1e-3:
            return _Checked(fault=None)
        return _Checked(fault=f"Its loss on the {held_out.part} part is {after:.4g}, against its twin's {before:.4g}.")
