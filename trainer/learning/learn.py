"""This module fits each candidate, then weighs and calibrates them on held-out forecasts, and can refit the result.

The *twin* is the model before the refit, which has not seen the held-out rows.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypedDict

import numpy as np

from trainer.cluster.team import Team
from trainer.codec import Array, Weights
from trainer.config import Part
from trainer.config.kinds import NEWCOMERS
from trainer.data.order import LANES
from trainer.data.prepare import Prepared, apply_split
from trainer.data.split import Split
from trainer.errors import AccessError, DivergedError, InputError
from trainer.features import preprocessing
from trainer.features.preprocessing import Preprocessing
from trainer.learning import calibration, copula, weighing
from trainer.learning.candidates import Candidate, candidates
from trainer.learning.held_out import HeldOut
from trainer.learning.records import Standing
from trainer.learning.rounds import Rounds
from trainer.models.bounds import Bounds
from trainer.models.build import build
from trainer.models.network import Network
from trainer.models.predictor import Member, Predictor, blend
from trainer.models.pretrained.source import Origin, Source, fetch
from trainer.models.scaling import Scaling
from trainer.models.spec import Spec
from trainer.models.trees import newcomers
from trainer.monitoring import log
from trainer.scoring.evaluate import scored_part
from trainer.training.checkpoints import Checkpoints
from trainer.training.fit import Fit, fit
from trainer.training.progress import Progress
from trainer.training.worker import Worker

_FAR_FROM_TWIN = 2  # A refitted model fails if its held-out loss exceeds its twin's by more than this factor.


class _Tried(TypedDict):
    """A _Tried is the result of a candidate's round. It has the forecasts, so a resumed run need not repeat them."""

    outputs: dict[str, Array]  # on the held-out sample
    steps: int
    seconds: float
    error: str | None


@dataclass(frozen=True)
class _Fitted:
    network: Network
    first_weights: Weights  # the weights before training, from which a refit starts too
    fit: Fit
    alone: Predictor  # a predictor of this network alone, apart from any member for new series


@dataclass(frozen=True)
class Learnt:
    """Learnt holds a model that has not seen the held-out rows, and the record of how it was made."""

    predictor: Predictor
    fit: Fit  # of the candidate that took the most steps
    leaderboard: list[Standing]
    pretrained: Origin | None


@dataclass
class Learner:
    """A Learner makes one model from one split of the data. All workers must make the same calls on it."""

    prepared: Prepared
    preprocessing: Preprocessing
    worker: Worker
    checkpoints: Checkpoints
    sources: dict[str, Source] = field(default_factory=dict)  # the pretrained weights fetched so far, by `model.source`
    warm: Weights = field(default_factory=dict)  # the weights of a warm start
    lanes: int = LANES
    is_poor: Callable[[Progress], bool] | None = None  # asked after each epoch whether to give up

    def __post_init__(self) -> None:
        prepared, job = self.prepared, self.prepared.job
        self._candidates = candidates(job, self.preprocessing, int(prepared.counts("train").sum()))
        self._fitted: dict[str, _Fitted] = {}  # by scope
        bounds = Bounds.learn(prepared, self.preprocessing.usual_steps)
        self._empty = Predictor(Scaling(job, self.preprocessing), bounds, [], self.worker.devices)

    def learn(self) -> Learnt:
        """Fit the candidates on the training part, weigh and calibrate them on validation, and return the model."""
        job, team = self.prepared.job, self.worker.team
        has_paths = bool(job.model.quantiles and job.window and job.window.lead)
        is_corrected = job.calibrates or job.gives_means or job.threshold == "f1"
        held_out = self._held_out("validation") if job.kind.blends or is_corrected or has_paths else None
        if job.takes_new_series and job.continues_targets:
            self._empty = replace(self._empty, members=[self._for_newcomers()])
        rounds = Rounds("Candidate", len(self._candidates), self.checkpoints.under("rounds"), team)
        results = [
            (each, rounds.take(partial(self._try, each, held_out), partial(_outcome, each)))
            for each in self._candidates
        ]
        if not (tried := [(each, result) for each, result in results if not result["error"]]):
            raise InputError(results[-1][1]["error"])

        board = team.from_chief(lambda: _leaderboard(held_out, tried))
        kept = [
            (Member(each.scope, self._fit(each).network, row["weight"], row.get("mean_weight", 0)), result["outputs"])
            for (each, result), row in zip(tried, board, strict=True)
            if row["weight"] or row.get("mean_weight")
        ]
        members = [member for member, _ in kept]
        outputs = {name: each.numpy() for name, each in blend(job, members, [own for _, own in kept]).items()}
        predictor = calibration.finished(
            replace(self._empty, members=[*members, *self._empty.members]), held_out, outputs, team
        )
        if has_paths:
            predictor = replace(predictor, dependence=copula.learn(self.prepared, predictor, held_out, outputs, team))
        if team.is_chief and job.kind.blends:
            log.info("Blending " + ", ".join(f"{row['model']} {row['weight']:.0%}" for row in board if row["weight"]))
        longest = max(tried, key=lambda pair: pair[1]["steps"])[0]
        origin = next((each.network.spec.source.origin for each in members if each.network.spec.source), None)
        board = sorted(board, key=lambda row: row["validation"] or 0) if job.kind.blends else []
        return Learnt(predictor, self._fit(longest).fit, board, origin)

    def can_refit(self, twin: Predictor) -> bool:
        """Say whether the job asks for a refit, and more rows would change the model."""
        return bool(self.prepared.job.train.refit and scored_part(self.prepared) and self._refittable(twin))

    def refit(self, twin: Predictor) -> Predictor | None:
        """Fit the twin's networks anew on all rows, for as many epochs as were best, and return the new model.

        This overwrites the twin's weights. If the new model fails its check, they are restored, and None is returned.
        """
        prepared, team, part = self.prepared, self.worker.team, scored_part(self.prepared)
        if team.is_chief:
            log.info("Refitting on all rows")
        held_out = self._held_out(part or "validation", most=256)
        assert held_out
        split = Split(start=prepared.split.start, end=prepared.split.end)
        with log.progress("Measuring all rows"):
            everything = apply_split(prepared.job, prepared.partitioned, split, team)
            bounds = Bounds.learn(everything, self.preprocessing.usual_steps)
        refitted = twin if bounds == twin.bounds else replace(twin, bounds=bounds)  # A new graph takes seconds.
        kept = [(each, each.network.weights()) for each in self._refittable(twin)]
        try:
            for member, _ in kept:
                if fault := self._refit(member, twin, everything, held_out):
                    break
            else:
                return refitted
        except DivergedError as error:
            fault = str(error)
        for member, weights in kept:
            member.network.assign(weights)
        if team.is_chief:
            log.warning(f"The refitted model failed its check, so its twin serves. {fault}")
        return None

    def _refit(self, member: Member, twin: Predictor, everything: Prepared, held_out: HeldOut) -> str | None:
        """Fit one member anew, and return what is wrong with it, if anything is."""
        fitted, folder = self._fitted[member.scope], self.checkpoints.under(member.scope).under("refit")
        checked = twin if member.own_scaling else fitted.alone  # The trees for new series cannot forecast alone.
        before = held_out.mean_loss(checked)
        member.network.assign(fitted.first_weights)
        fit(everything, member.network, self.worker, folder, self.lanes, epochs=fitted.fit.progress.best_epoch)
        if (after := held_out.mean_loss(checked)) <= _FAR_FROM_TWIN * before + 1e-3:
            return None
        return f"Its loss on the {held_out.part} part is {after:.4g}, against its twin's {before:.4g}."

    def _refittable(self, twin: Predictor) -> list[Member]:
        fitted = [(each, self._fitted[each.scope].fit.progress.best_epoch) for each in twin.members]
        return [each for each, best_epoch in fitted if best_epoch or each.network.spec.kind.solved]

    def _held_out(self, part: Part, most: int | None = None) -> HeldOut | None:
        is_dear = any(each.kind.pretrained for each in self._candidates)
        found = self.prepared.counts(part).any()
        return HeldOut(self.prepared, self.preprocessing, self.worker.team, part, is_dear, most) if found else None

    def _try(self, candidate: Candidate, held_out: HeldOut | None) -> _Tried:
        """Fit one candidate and forecast the held-out sample. Under `auto`, an InputError only leaves it out."""
        began, team = time.perf_counter(), self.worker.team
        try:
            fitted = self._fit(candidate)
            with log.progress(f"Forecasting validation with {candidate.name or 'the model'}"):
                outputs = held_out.outputs(fitted.alone) if held_out else {}
            if candidate.name and not all(np.isfinite(each).all() for each in outputs.values()):
                raise InputError("Some of its predictions on validation are not finite.")
        except InputError as error:  # which all workers get alike
            if not candidate.name or isinstance(error, AccessError):
                raise
            if team.is_chief:
                log.warning(f"Leaving out the candidate {candidate.name}. {error}")
            return _Tried(outputs={}, steps=0, seconds=0, error=str(error))
        return _Tried(outputs=outputs, steps=fitted.fit.progress.step, seconds=time.perf_counter() - began, error=None)

    def _for_newcomers(self) -> Member:
        """Fit the trees that forecast a series without a past, whatever the job's own kind."""
        job = newcomers.job_without_past(self.prepared.job)
        own = preprocessing.fit(replace(self.prepared, job=job))
        candidate = Candidate("new series", NEWCOMERS, job)
        scaling = Scaling(job, own, self._empty.scaling.tables)
        return Member(candidate.scope, self._fit(candidate, own).network, own_scaling=scaling)

    def _fit(self, candidate: Candidate, own: Preprocessing | None = None) -> _Fitted:
        """Fit a candidate once. One that an earlier attempt has fitted is restored from its checkpoints."""
        if candidate.scope not in self._fitted:
            with log.progress(f"Loading the {candidate.kind.name} model"):
                source = self._source(candidate) if candidate.kind.pretrained else None
                network = build(Spec.of(candidate.job, candidate.kind, own or self.preprocessing, source))
            self._start_warm(network, candidate.scope, self.worker.team)
            first = network.weights() if self.prepared.job.train.refit else {}
            is_poor = None if candidate.name else self.is_poor
            done = fit(
                self.prepared, network, self.worker, self.checkpoints.under(candidate.scope), self.lanes, is_poor
            )
            alone = replace(self._empty, members=[Member("", network), *self._empty.members])
            self._fitted[candidate.scope] = _Fitted(network, first, done, alone)
        return self._fitted[candidate.scope]

    def _source(self, candidate: Candidate) -> Source:
        if (name := candidate.job.model.source) not in self.sources:
            self.sources[name] = fetch(candidate.job, self.prepared.cache, self.worker.team)
        return self.sources[name]

    def _start_warm(self, network: Network, scope: str, team: Team) -> None:
        prefix = f"{scope}/" if scope else ""
        own = {name.removeprefix(prefix): each for name, each in self.warm.items() if name.startswith(prefix)}
        own.pop("calibration", None)  # format 2 stored it among the weights
        if not own or network.spec.kind.solved:
            return
        if not (reason := network.mismatch(weights := network.with_mean(network.upgraded(own)))):
            network.assign(weights)
        elif team.is_chief:
            log.warning(f"Starting with new weights, not with those in service: {reason}.")


def _outcome(candidate: Candidate, result: _Tried) -> str:
    return f"{candidate.name} was left out" if result["error"] else f"{candidate.name}, in {result['seconds']:.0f} s"


def _leaderboard(held_out: HeldOut | None, tried: Sequence[tuple[Candidate, _Tried]]) -> list[Standing]:
    """Return each candidate's loss and weight, in order. Without a validation part, the priors are the weights."""
    candidates, outputs = [each for each, _ in tried], [result["outputs"] for _, result in tried]
    main, prior = next(iter(outputs[0].keys() - {"mean"}), ""), np.array([each.prior for each in candidates])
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
