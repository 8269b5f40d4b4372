"""From prepared data to a network that is ready to be scored: the recipe that `train`, `backtest` and `tune` share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from trainer import models
from trainer.codec import Weights
from trainer.data.order import LANES
from trainer.data.prepare import Prepared, apply_split
from trainer.data.split import Split
from trainer.features.preprocessing import Preprocessing
from trainer.models import pretrained
from trainer.models.inference import Inference
from trainer.models.network import CALIBRATION, Network
from trainer.monitoring import log
from trainer.runs.records import Summary
from trainer.scoring.calibration import calibrate
from trainer.training.checkpoints import Checkpoints
from trainer.training.fit import Fit, fit
from trainer.training.progress import Progress
from trainer.training.worker import Worker


@dataclass(frozen=True)
class Learnt:
    network: Network
    fit: Fit
    summary: Summary = field(default_factory=Summary)  # what its kind adds to the run's

    @property
    def can_refit(self) -> bool:
        """Whether more rows would change it."""
        return bool(self.fit.progress.best_epoch or models.kind_of(self.network.job).solve)


@dataclass(frozen=True)
class Learner:
    preprocessing: Preprocessing
    worker: Worker
    checkpoints: Checkpoints
    warm: Weights | None = None  # to start from
    lanes: int = LANES

    def learn(self, prepared: Prepared, is_poor: Callable[[Progress], bool] | None = None) -> Learnt:
        """Fit on the training part, and calibrate on validation."""
        job, team = prepared.job, self.worker.team
        source = pretrained.fetch(job, prepared.cache, team) if models.kind_of(job).pretrained else None
        network = self._started(models.build(job, self.preprocessing, source))
        summary = Summary(pretrained=source.origin) if source else Summary()
        learnt = Learnt(network, fit(prepared, network, self.worker, self.checkpoints, self.lanes, is_poor), summary)
        if network.calibration is not None:
            calibrate(network, Inference(prepared, network).outputs("validation", team), team)
        return learnt

    def refit(self, prepared: Prepared, twin: Learnt) -> Network:
        """Fit anew on all rows, for as many epochs as were best for the held-out twin, and with its calibration."""
        if self.worker.team.is_chief:
            log.info("Refitting on all rows")
        train = prepared.job.train.model_copy(update={"epochs": twin.fit.progress.best_epoch})
        job, split = prepared.job.model_copy(update={"train": train}), prepared.split
        everything = apply_split(job, prepared.partitioned, Split(start=split.start, end=split.end), self.worker.team)
        network = self._started(models.build(job, self.preprocessing, twin.network.spec.source))
        fit(everything, network, self.worker, self.checkpoints.under("refit"), self.lanes)
        if twin.network.calibration is not None:
            network.assign({CALIBRATION: twin.network.calibration.numpy()})
        return network

    def _started(self, network: Network) -> Network:
        if self.warm is not None:
            weights = {name: each for name, each in network.upgraded(self.warm).items() if name != CALIBRATION}
            if not (reason := network.mismatch(weights)):
                network.assign(weights)
            elif self.worker.team.is_chief:
                log.warning(f"Starting with new weights, not with those in service: {reason}.")
        return network
