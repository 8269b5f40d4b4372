"""This module fits new networks like a twin's on all rows, for as many epochs as were best, and checks the result."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TypedDict

from trainer.cluster.tasks import Task
from trainer.config import Part
from trainer.data.prepare import Prepared, apply_split
from trainer.data.split import Split
from trainer.errors import DivergedError
from trainer.features.effects import learning
from trainer.learning.candidates import Candidate
from trainer.learning.held_out import HeldOut
from trainer.learning.learn import Learner
from trainer.learning.news import NEWS_EXAMPLES
from trainer.learning.rounds import Round
from trainer.models.bounds import Bounds
from trainer.models.network import Network
from trainer.models.predictor import Predictor
from trainer.models.scaling import Scaling
from trainer.monitoring import log
from trainer.scoring.evaluate import scored_part
from trainer.training.checkpoints import Checkpoints
from trainer.training.fit import fit, restore
from trainer.training.worker import Worker

_FAR_FROM_TWIN = 2  # A refitted model fails if its held-out loss exceeds its twin's by more than this factor.
_LEARNT_NEWS = 0.8  # News matters if the refit lowers the loss on it to this share of the twin's, or less.
_CHECKED_EXAMPLES = 256


class _Checked(TypedDict):
    fault: str | None


class Refit:
    """A Refit makes the model that serves from a learner's twin. All workers must make the same calls on it."""

    def __init__(self, learner: Learner, twin: Predictor) -> None:
        self._learner, self._twin, self._worker = learner, twin, learner.worker
        self._part = scored_part(learner.prepared)
        self.has_outgrown_twin = False  # whether `model` has learnt news, so that the twin's scores do not speak for it
        self._news = learner.news if learner.prepared.job.train.refit else None
        scopes = {member.scope for member in twin.members}
        if self._news:  # A candidate that validation found useless may be the one that learns the news.
            scopes |= {each.scope for each in learner.candidates}
        kept = [each for each in (*learner.candidates, learner.newcomers) if each and each.scope in scopes]
        self._fitted = {each.scope: learner.members.get(each, learner.worker) for each in kept}
        self._refitted: dict[str, Network] = {}  # by scope
        changing = [each for each in kept if each.kind.solved or self._epochs(each)]
        self._candidates = sorted(changing, key=lambda each: (each.kind.solved, -each.cost))

    @property
    def is_wanted(self) -> bool:
        """Whether the job asks for a refit, and more rows would change the model."""
        return bool(self._learner.prepared.job.train.refit and self._part and self._candidates)

    @property
    def has_news(self) -> bool:
        """Whether the held-out rows hold what the training part never did."""
        return bool(self._news)

    @cached_property
    def tasks(self) -> list[Task[_Checked]]:
        """The refits that one worker does alone. A caller may run them early, beside other tasks."""
        everything = self.everything
        return [self._round(each, everything).task(self._worker) for each in self._candidates if not each.together]

    def weighed_on_test(self) -> "Refit":
        """Return the refit of another blend of the twin's candidates, the one that suits the test part."""
        sample = self._sample("test", NEWS_EXAMPLES)
        assert sample
        return Refit(self._learner, self._learner.weighed_anew(self._twin, sample, self._learner.network))

    def model(self) -> Predictor | None:
        """Return the refitted model, or None if it fails its check. The twin stays as it is."""
        team, everything = self._worker.team, self.everything
        results = [self._round(each, everything).take(self._worker) for each in self._candidates if each.together]
        results += team.run("Refitting", self.tasks)
        if faults := [each["fault"] for each in results if each["fault"]]:
            if team.is_chief:
                log.warning(f"The refitted model failed its check, so its twin serves. {faults[0]}")
            return None
        for each in self._candidates:
            restore(self._network(each), self._worker, self._folder(each))
        bounds = Bounds.learn(everything, self._learner.members.preprocessing.usual_steps)
        model = replace(self._twin.with_networks(self._refitted), bounds=bounds, scaling=self._scaling)
        sample = self._sample(self._news["part"], NEWS_EXAMPLES) if self._news else None
        return self._suited_to_news(model, sample) if sample else model

    def _network(self, candidate: Candidate) -> Network:
        """Return a candidate's new network, or the twin's if more rows would not change it."""
        twins = self._fitted[candidate.scope].network
        if candidate in self._candidates and candidate.scope not in self._refitted:
            own = twins.preprocessing if candidate is self._learner.newcomers else self._scaling.preprocessing
            with log.silenced():  # The twin's has said all there is.
                self._refitted[candidate.scope] = self._learner.members.untrained(candidate, own)
        return self._refitted.get(candidate.scope, twins)

    def _suited_to_news(self, model: Predictor, sample: HeldOut) -> Predictor:
        """Return the model with a blend that suits the news, if that gains much."""
        team = self._worker.team
        suited = self._learner.weighed_anew(model, sample, self._network)
        if team.from_chief(lambda: sample.mean_loss(suited) > _LEARNT_NEWS * sample.mean_loss(self._twin)):
            return model
        self.has_outgrown_twin = sample.part == self._part
        if team.is_chief and self._news:
            blend = ", ".join(f"{each.scope} {each.weight:.0%}" for each in suited.members if not each.own_scaling)
            columns = ", ".join(self._news["columns"])
            words = f"The refitted model has learnt values of {columns} that its twin never saw."
            log.info(f"{words} It blends {blend}." if model.job.kind.blends else words)
        return suited

    def _epochs(self, candidate: Candidate) -> int:
        """Return the epochs that were best for the twin or, since they say nothing of news, all that it was given."""
        progress = self._fitted[candidate.scope].fit.progress
        return progress.epochs if self._news else progress.best_epoch

    def _sample(self, part: Part, most: int) -> HeldOut | None:
        return HeldOut.of(self._learner.prepared, self._learner.members.preprocessing, part, most)

    @cached_property
    def everything(self) -> Prepared:
        """The data with all its rows in the training part."""
        prepared, team = self._learner.prepared, self._worker.team
        if team.is_chief:
            log.info("Refitting on all rows")
        split = Split(start=prepared.split.start, end=prepared.split.end)
        return apply_split(prepared.job, prepared.partitioned, split, team)

    @cached_property
    def _scaling(self) -> Scaling:
        """The twin's scaling with the effects that all rows show, since only the held-out ones may have a holiday."""
        return self._twin.scaling.with_effects(learning.learn(self.everything))

    @cached_property
    def _held_out(self) -> HeldOut | None:
        return self._sample(self._part or "test", _CHECKED_EXAMPLES)

    def _folder(self, candidate: Candidate) -> Checkpoints:
        return self._learner.members.checkpoints.under(candidate.scope).under("refit")

    def _round(self, candidate: Candidate, everything: Prepared) -> Round[_Checked]:
        return Round(partial(self._refit, candidate, everything), self._folder(candidate).results, 0)

    def _refit(self, candidate: Candidate, everything: Prepared, worker: Worker) -> _Checked:
        """Fit a candidate's new network into its checkpoints, and return what is wrong with it."""
        learner, held_out, network = self._learner, self._held_out, self._network(candidate)
        assert held_out
        try:
            epochs = self._epochs(candidate)
            fit(everything, network, worker, self._folder(candidate), learner.members.lanes, epochs=epochs)
        except DivergedError as error:
            return _Checked(fault=str(error))
        if candidate is learner.newcomers:  # These trees cannot forecast alone.
            models = self._twin, self._twin.with_networks({candidate.scope: network})
        else:
            models = learner.alone(learner.network(candidate)), learner.alone(network, self._scaling)
        before, after = worker.team.from_chief(lambda: [held_out.mean_loss(each) for each in models])
        if after <= _FAR_FROM_TWIN * before + 1e-3:
            return _Checked(fault=None)
        return _Checked(fault=f"Its loss on the {held_out.part} part is {after:.4g}, against its twin's {before:.4g}.")
