"""This module fits each candidate, then weighs and calibrates them on held-out forecasts.

The result is the *twin*: the model before any refit, which has not seen the held-out rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypedDict

import numpy as np

from trainer.cluster.tasks import Task
from trainer.config.kinds import NEWCOMERS
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.learning import calibration, copula, weighing
from trainer.learning.candidates import Candidate, candidates
from trainer.learning.held_out import HeldOut
from trainer.learning.members import Members
from trainer.learning.news import News, find_news
from trainer.learning.records import Standing
from trainer.learning.tryout import Tried, Tryout, main_output
from trainer.models.bounds import Bounds
from trainer.models.network import Network
from trainer.models.predictor import Member, Predictor, blend
from trainer.models.pretrained.source import Provenance
from trainer.models.scaling import Scaling
from trainer.models.trees import newcomers
from trainer.monitoring import log
from trainer.training.fit import Fit
from trainer.training.progress import Throughput
from trainer.training.worker import Worker


class _Outcome(TypedDict):
    """An _Outcome is what the chief tells all workers of the candidates."""

    board: list[Standing]  # of those that have not failed, in order
    longest: str  # the name of the one that took the most steps
    resumed_from: int
    throughput: Throughput


@dataclass(frozen=True)
class Learnt:
    """Learnt holds a model that has not seen the held-out rows, and the record of how it was made."""

    predictor: Predictor
    fit: Fit  # of the candidate that took the most steps
    leaderboard: list[Standing]
    pretrained: Provenance | None


class Learner:
    """A Learner makes one model from one split of the data. All workers must make the same calls on it."""

    def __init__(self, members: Members, worker: Worker) -> None:
        self.members, self.worker = members, worker
        self.prepared, self._job = members.prepared, members.prepared.job
        # Once the model is learnt, only those that have neither failed nor been left out remain.
        self.candidates = candidates(self._job, members.preprocessing, int(self.prepared.counts("train").sum()))
        bounds = Bounds.learn(self.prepared, members.preprocessing.usual_steps)
        self._empty = Predictor(Scaling(self._job, members.preprocessing), bounds, [], worker.devices)
        self.newcomers: Candidate | None = None  # the trees for series without a past, once they are fitted

    def learn(self) -> Learnt:
        """Fit the candidates on the training part, weigh and calibrate them on validation, and return the model."""
        job, team = self._job, self.worker.team
        has_paths = bool(job.model.quantiles and job.window and job.window.lead)
        is_corrected = job.calibrates or job.gives_means or job.threshold == "f1"
        is_needed = job.kind.blends or is_corrected or has_paths
        held_out = HeldOut.of(self.prepared, self.members.preprocessing, "validation") if is_needed else None
        if job.takes_new_series and job.continues_targets:
            self._empty = replace(self._empty, members=[self._for_newcomers()])
        tried = Tryout(self.candidates, self.members, held_out, self.worker, self.alone).run()
        outcome = team.from_chief(lambda: self._weigh(held_out, tried))

        named = {each.name: each for each in self.candidates}
        self.candidates = [named[row["model"]] for row in outcome["board"]]
        members = self._members(outcome["board"], self.network)
        by_scope = {named[name].scope: each for name, each in tried.items()}
        blended = blend(job, members, [by_scope[each.scope]["outputs"] for each in members]) if team.is_chief else {}
        outputs = {name: each.numpy() for name, each in blended.items()}
        predictor = replace(self._empty, members=[*members, *self._empty.members])
        predictor = calibration.finished(predictor, held_out, outputs, team)
        if has_paths:
            store = self.members.checkpoints.under("together").results
            predictor = replace(predictor, dependence=copula.learn(predictor, held_out, outputs, team, store))

        longest = self.members.get(named[outcome["longest"]], self.worker).fit
        done = Fit(longest.progress, outcome["resumed_from"], outcome["throughput"])
        board = sorted(outcome["board"], key=lambda row: row["validation"] or 0) if job.kind.blends else []
        pretrained = next((each.network.spec.source.provenance for each in members if each.network.spec.source), None)
        return Learnt(predictor, done, board, pretrained)

    @cached_property
    def news(self) -> News | None:
        """What the held-out rows hold and the training part never did, if anything."""
        return find_news(self.prepared, self.members.preprocessing, self.worker.team)

    def network(self, candidate: Candidate) -> Network:
        """Return the twin's network of a candidate that some worker has fitted."""
        return self.members.get(candidate, self.worker).network

    def alone(self, network: Network, scaling: Scaling | None = None) -> Predictor:
        """Return a predictor of this network alone, apart from any member for new series."""
        members = [Member("", network), *self._empty.members]
        return replace(self._empty, scaling=scaling or self._empty.scaling, members=members, is_traced=False)

    def weighed_anew(self, predictor: Predictor, sample: HeldOut, network: Callable[[Candidate], Network]) -> Predictor:
        """Return the predictor with the blend of each candidate's `network` that suits another sample.

        The old blend's corrections of the band and the mean do not hold for the new one, and are left out.
        """
        tasks = [
            Task(partial(sample.outputs, self.alone(network(each), predictor.scaling))) for each in self.candidates
        ]
        outputs = self.worker.team.run("Weighing the candidates anew", tasks)

        def board() -> list[Standing]:
            tried = [Tried(outputs=each, seconds=0) for each in outputs]
            return _leaderboard(sample, list(zip(self.candidates, tried, strict=True)))

        members = self._members(self.worker.team.from_chief(board), network)
        members += [each for each in predictor.members if each.own_scaling]
        correction = replace(predictor.correction, widths=None, mean_factors=None)
        return replace(predictor, members=members, correction=correction)

    def _members(self, board: Sequence[Standing], network: Callable[[Candidate], Network]) -> list[Member]:
        """Return the candidates that have any weight as the members of a blend."""
        return [
            Member(each.scope, network(each), row["weight"], row.get("mean_weight", 0))
            for each, row in zip(self.candidates, board, strict=True)
            if row["weight"] or row.get("mean_weight")
        ]

    def _weigh(self, held_out: HeldOut | None, results: dict[str, Tried]) -> _Outcome:
        for name, result in results.items():
            if "error" in result:
                log.warning(f"Leaving out the candidate {name}. {result['error']}")
        tried = [(each, results[each.name]) for each in self.candidates if "outputs" in results.get(each.name, {})]
        if not tried:
            raise InputError(results[self.candidates[-1].name]["error"])
        board = _leaderboard(held_out, tried)
        if self._job.kind.blends:
            log.info("Blending " + ", ".join(f"{row['model']} {row['weight']:.0%}" for row in board if row["weight"]))
        longest, its = max(tried, key=lambda pair: pair[1]["steps"])
        return _Outcome(
            board=board, longest=longest.name, resumed_from=its["resumed_from"], throughput=its["throughput"]
        )

    def _for_newcomers(self) -> Member:
        """Fit the trees that forecast a series without a past, whatever the job's own kind."""
        job = newcomers.job_without_past(self._job)
        own = preprocessing.fit(replace(self.prepared, job=job))
        self.newcomers = candidate = Candidate("new series", NEWCOMERS, job)
        network = self.members.fit(candidate, self.worker, own).network
        return Member(candidate.scope, network, own_scaling=Scaling(job, own, self._empty.scaling.lookups))


def _leaderboard(held_out: HeldOut | None, tried: Sequence[tuple[Candidate, Tried]]) -> list[Standing]:
    """Return each candidate's loss and weight, in order. Without a validation part, the priors are the weights."""
    candidates, outputs = [each for each, _ in tried], [result["outputs"] for _, result in tried]
    main, prior = main_output(outputs[0]), np.array([each.prior for each in candidates])
    weights = dict.fromkeys((main, "mean"), prior / prior.sum())
    weights |= weighing.weights(held_out, candidates, outputs) if held_out and len(tried) > 1 else {}
    board = []
    for place, (each, result) in enumerate(tried):
        loss = float(np.mean(held_out.loss({main: outputs[place][main]}))) if held_out else None
        weight, seconds = float(weights[main][place]), round(result["seconds"], 1)
        board.append(Standing(model=each.name, validation=loss, weight=weight, seconds=seconds))
        if each.job.gives_means:
            board[-1]["mean_weight"] = float(weights["mean"][place])
    return board
