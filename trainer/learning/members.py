"""This module builds and fits the networks of a model, and gives any worker one that another has fitted."""

from collections.abc import Callable
from dataclasses import dataclass, field

from trainer.codec import Weights
from trainer.data.order import LANES
from trainer.data.prepare import Prepared
from trainer.features.preprocessing import Preprocessing
from trainer.learning.candidates import Candidate
from trainer.models.build import build
from trainer.models.network import Network
from trainer.models.pretrained.source import Source, fetch
from trainer.models.spec import Spec
from trainer.monitoring import log
from trainer.training.checkpoints import Checkpoints
from trainer.training.fit import Fit, fit, restore
from trainer.training.progress import Progress
from trainer.training.worker import Worker


@dataclass(frozen=True)
class Fitted:
    """Fitted is a candidate's network after its fit."""

    network: Network
    fit: Fit


@dataclass
class Members:
    """Members holds the networks that this worker has needed so far, by scope. Their fits share `checkpoints`."""

    prepared: Prepared
    preprocessing: Preprocessing
    checkpoints: Checkpoints
    sources: dict[str, Source] = field(default_factory=dict)  # the pretrained weights fetched so far, by `model.source`
    warm: Weights = field(default_factory=dict)  # the weights of a warm start
    lanes: int = LANES
    is_poor: Callable[[Progress], bool] | None = None  # asked after each epoch whether to give up
    _fitted: dict[str, Fitted] = field(default_factory=dict)

    def fetch(self, candidate: Candidate, worker: Worker) -> None:
        """Fetch the pretrained weights that a candidate needs, if any. All of the worker's team call this."""
        name = candidate.job.model.source
        if candidate.kind.pretrained and name not in self.sources:
            self.sources[name] = fetch(candidate.job, self.prepared.cache, worker.team)

    def fit(
        self,
        candidate: Candidate,
        worker: Worker,
        own: Preprocessing | None = None,
        lags: Callable[[Network], bool] | None = None,
    ) -> Fitted:
        """Fit a candidate with the worker's team, or go on with an earlier fit.

        `own` is its preprocessing. `lags` is asked after the first epoch whether to give up.
        """
        if candidate.scope in self._fitted:
            return self._fitted[candidate.scope]
        with log.silenced(not worker.team.is_chief):
            network = self.untrained(candidate, own)

        def is_poor(progress: Progress) -> bool:
            if candidate.name:
                return bool(lags and progress.epochs == 1 and lags(network))
            return bool(self.is_poor and self.is_poor(progress))

        done = fit(self.prepared, network, worker, self.checkpoints.under(candidate.scope), self.lanes, is_poor)
        self._fitted[candidate.scope] = Fitted(network, done)
        return self._fitted[candidate.scope]

    def get(self, candidate: Candidate, worker: Worker, own: Preprocessing | None = None) -> Fitted:
        """Return a candidate that this worker or another has fitted."""
        if candidate.scope not in self._fitted:
            with log.silenced():  # Whoever fitted it has said all there is.
                network = self.untrained(candidate, own)
            done = restore(network, worker, self.checkpoints.under(candidate.scope))
            self._fitted[candidate.scope] = Fitted(network, done)
        return self._fitted[candidate.scope]

    def untrained(self, candidate: Candidate, own: Preprocessing | None) -> Network:
        """Return a new network for a candidate. Its first weights are the same each time."""
        source = self.sources[candidate.job.model.source] if candidate.kind.pretrained else None
        with log.progress(f"Loading the {candidate.kind.name} model"):
            network = build(Spec.of(candidate.job, candidate.kind, own or self.preprocessing, source))
        self._start_warm(network, candidate.scope)
        return network

    def _start_warm(self, network: Network, scope: str) -> None:
        prefix = f"{scope}/" if scope else ""
        own = {name.removeprefix(prefix): each for name, each in self.warm.items() if name.startswith(prefix)}
        own.pop("calibration", None)  # format 2 stored it among the weights
        if not own or network.spec.kind.solved:
            return
        weights = network.with_mean(network.upgraded(own))
        if reason := network.mismatch(weights):
            log.warning(f"Starting with new weights, not with those in service: {reason}.")
        else:
            network.assign(weights)
