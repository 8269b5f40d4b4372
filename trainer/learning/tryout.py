"""This module fits the candidates as tasks, and has each forecast the held-out sample."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypedDict

import numpy as np

from trainer.cluster.tasks import Task
from trainer.codec import Array
from trainer.errors import AccessError, InputError
from trainer.learning import rounds
from trainer.learning.candidates import Candidate
from trainer.learning.held_out import HeldOut
from trainer.learning.members import Members
from trainer.models.network import Network
from trainer.models.predictor import Predictor
from trainer.monitoring import log
from trainer.pipeline.gather import joined
from trainer.training.progress import Throughput
from trainer.training.worker import Worker

# A pretrained model forecasts the sample in shares of about this many examples, and in at least this many shares.
_SHARE_EXAMPLES, _FEWEST_SHARES = 192, 4
_LAG = 1.25  # A candidate lags if its loss is this many times the leader's.


class Tried(TypedDict, total=False):
    """A Tried is the result of a candidate's task. It has the forecasts, so a resumed run need not repeat them."""

    outputs: dict[str, Array]  # on the task's share of the held-out sample
    steps: int
    resumed_from: int
    throughput: Throughput
    seconds: float
    error: str  # in place of all else


def main_output(outputs: dict[str, Array]) -> str:
    """Return the name of the output by which candidates are ranked, which is never the mean."""
    return next(iter(outputs.keys() - {"mean"}), "")


@dataclass
class Tryout:
    """A Tryout tries the candidates. All workers must make the same calls on it.

    Those that may lag wait for the others, whose best is the *leader*. A network that lags after its first epoch
    trains no further, and a pretrained model that lags on the first share of the sample is left out.
    """

    candidates: Sequence[Candidate]
    members: Members
    held_out: HeldOut | None
    worker: Worker
    predictor_of: Callable[[Network], Predictor]
    _tasks: dict[str, list[Task[Tried]]] = field(default_factory=dict)  # by the candidate's name

    def run(self) -> dict[str, Tried]:
        """Return, on the chief only, the result of each candidate that has not been left out for lagging."""
        team, tasks = self.worker.team, self._tasks
        tasks.update({each.name: self._tasks_of(each) for each in self.candidates})
        # The long fits come first, and the short tasks of a pretrained model fill the gaps between the workers.
        ordered = sorted(self.candidates, key=lambda each: (each.kind.pretrained, each.kind.solved, -each.cost))
        waiting = [each for each in ordered if each.may_lag and self.held_out]
        sampled = [each for each in waiting if each.kind.pretrained]
        first = [task for each in ordered if each not in waiting for task in tasks[each.name]]
        team.run("Trying the candidates", first + [tasks[each.name][0] for each in sampled])
        for each in sampled:
            if team.from_chief(partial(self._first_share_lags, each)):
                del tasks[each.name]
                self._announce(each, f"{each.name} lags far behind, and is left out", self.worker)
        if waiting:
            team.run("Trying the other candidates", [task for each in waiting for task in tasks.get(each.name, ())])
        return {name: _gathered(own) for name, own in tasks.items()} if team.is_chief else {}

    def _tasks_of(self, candidate: Candidate) -> list[Task[Tried]]:
        """Do what a candidate needs of all workers together, and return the tasks that are left."""
        began, count = time.perf_counter(), 1
        try:
            self.members.fetch(candidate, self.worker)
            if candidate.together:
                self.members.fit(candidate, self.worker)
        except InputError as error:  # which all workers get alike
            return [Task(partial(_failed, candidate, error))]
        if self.held_out and candidate.kind.pretrained:
            count = min(max(-(-self.held_out.size // _SHARE_EXAMPLES), _FEWEST_SHARES), self.held_out.size)
        store, spent = self.members.checkpoints.under(candidate.scope).results, time.perf_counter() - began
        work = partial(self._try, candidate, count, spent / count)
        return [Task(partial(work, number), store, str(number), candidate.name) for number in range(count)]

    def _try(self, candidate: Candidate, count: int, spent: float, number: int) -> Tried:
        """Fit a candidate unless that is done, and forecast the one of `count` shares of the sample with it."""
        began, worker, held_out = time.perf_counter() - spent, self.worker.alone(), self.held_out
        lags = self._network_lags if candidate.may_lag and held_out else None
        try:
            fitted = self.members.get(candidate, worker) if number else self.members.fit(candidate, worker, lags=lags)
            with log.progress(f"Forecasting validation with {candidate.name or 'the model'}"):
                outputs = held_out.outputs(self.predictor_of(fitted.network), number, count) if held_out else {}
            if candidate.name and not all(np.isfinite(each).all() for each in outputs.values()):
                raise InputError("Some of its predictions on validation are not finite.")
        except InputError as error:
            return _failed(candidate, error)
        done, seconds = fitted.fit, time.perf_counter() - began
        if number == count - 1:
            outcome = candidate.name + (f", in {seconds:.0f} s" if count == 1 else "")
            self._announce(candidate, outcome + (", stopped since it lags" if done.progress.cut_short else ""), worker)
        steps, resumed_from, throughput = done.progress.step, done.resumed_from, done.throughput
        return Tried(outputs=outputs, steps=steps, resumed_from=resumed_from, throughput=throughput, seconds=seconds)

    def _announce(self, candidate: Candidate, outcome: str, worker: Worker) -> None:
        rounds.announce("Candidate", self.candidates.index(candidate) + 1, len(self.candidates), outcome, worker)

    def _first_share_lags(self, candidate: Candidate) -> bool:
        tasks = self._tasks[candidate.name]
        outputs = tasks[0].result().get("outputs")
        return self._lags(outputs, len(tasks)) if outputs else False

    def _network_lags(self, network: Network) -> bool:
        assert self.held_out
        return self._lags(self.held_out.outputs(self.predictor_of(network)), 1)

    def _lags(self, outputs: dict[str, Array], count: int) -> bool:
        """Return whether these outputs, for the first of `count` shares, are far worse than the leader's."""
        if self._leader is None:
            return False
        ours = self._leader.copy()
        name = main_output(outputs)
        ours[::count] = outputs[name]
        return bool(self._losses(name, ours)[::count].sum() > _LAG * self._losses(name, self._leader)[::count].sum())

    @cached_property
    def _leader(self) -> Array | None:
        """The main output of the best solved candidate."""
        results = [self._tasks[each.name][0].result() for each in self.candidates if each.kind.solved]
        if not (outputs := [each["outputs"] for each in results if "outputs" in each]):
            return None
        name = main_output(outputs[0])
        return min((each[name] for each in outputs), key=lambda values: self._losses(name, values).sum())

    def _losses(self, name: str, values: Array) -> Array:
        assert self.held_out
        return np.asarray(self.held_out.loss({name: values}), float)


def _failed(candidate: Candidate, error: InputError) -> Tried:
    """Return the result of a candidate that has failed. Only `auto` goes on without it."""
    if not candidate.name or isinstance(error, AccessError):
        raise error
    return Tried(error=str(error))


def _gathered(tasks: Sequence[Task[Tried]]) -> Tried:
    """Return one result for a candidate: that of a task that has failed, or else those of all its tasks joined."""
    results = [task.result() for task in tasks]
    if failed := [each for each in results if "error" in each]:
        return failed[0]
    outputs = joined([each["outputs"] for each in results])
    for name, values in outputs.items():  # Each share has every n-th example.
        outputs[name] = values[np.argsort(np.argsort(np.arange(len(values)) % len(tasks), kind="stable"))]
    return results[0] | Tried(outputs=outputs, seconds=sum(each["seconds"] for each in results))
