"""This module starts TensorFlow on one worker's devices, with the strategy that keeps all workers in step."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from trainer.cluster import signals
from trainer.cluster.team import Team
from trainer.errors import InputError, RetryableError, out_of_resources
from trainer.monitoring.metrics import Metrics
from trainer.tensorflow_import import tf
from trainer.training import devices

_PEER_ERRORS = ("Unavailable", "Aborted", "Cancelled", "DeadlineExceeded")
# FailedPrecondition is also raised for faults that no restart mends, so there the message decides.
_OF_PEERS = re.compile(r"coordination|collective|barrier|agent", re.IGNORECASE)
_NO_CUDNN = re.compile(r"DNN library (initialization failed|is not found)|Fail to find the dnn implementation")


@dataclass(frozen=True)
class Worker:
    """A Worker holds what this process needs to train in step with the others."""

    team: Team
    strategy: Any
    metrics: Metrics
    profile: str | None = None  # a folder for a trace of some steps

    @classmethod
    def start(cls, team: Team, gpus: int, metrics: Metrics, profile: str | None = None) -> "Worker":
        """Start TensorFlow on this worker's devices. Raise InputError if it has fewer than `gpus` GPUs."""
        with signals.deferred(), translate_tf_errors(team):  # this takes SIGTERM back from the strategy
            devices.configure()
            found = devices.count_gpus(gpus, team)
            counts = team.gather(found)
            if len(set(counts)) > 1:
                raise InputError(f"The workers have different numbers of GPUs ({counts}); give each the same.")
            own = tf.config.list_logical_devices("GPU" if found else "CPU") if team.size == 1 else []
            worker = cls(team, _strategy(tuple(device.name for device in own), found > 0), metrics, profile)
        signals.check()
        metrics.device.labels(worker.device).set(len(worker.devices))
        return worker

    def alone(self) -> "Worker":
        """Return this worker as a task uses it, without the others. One of several then has its first device."""
        strategy = self.strategy if self.team.size == 1 else _strategy((self.devices[0],), self.device != "CPU")
        return replace(self, team=self.team.alone(), strategy=strategy)

    @property
    def devices(self) -> list[str]:
        """TensorFlow's names of this worker's devices, one for each replica."""
        return list(self.strategy.extended.worker_devices)

    @property
    def device(self) -> str:
        """The kind of device, for people to read: `CPU`, or `GPU` and its model."""
        return devices.description()


@functools.cache  # With several workers or GPUs, TensorFlow allows only one strategy in a process.
def _strategy(own: tuple[str, ...], on_gpus: bool) -> Any:
    """Return a strategy over a lone worker's `own` devices, or over several workers if there are none."""
    if not own:
        kinds = tf.distribute.experimental.CommunicationImplementation
        options = tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if on_gpus else kinds.RING)
        strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    else:
        strategy = tf.distribute.MirroredStrategy(list(own), None if on_gpus else tf.distribute.ReductionToOneDevice())
    # No replica runs out of data, so they need not ask each other before each step.
    strategy.extended.experimental_enable_get_next_as_optional = False
    return strategy


@contextlib.contextmanager
def translate_tf_errors(team: Team) -> Iterator[None]:
    """Raise, in place of a TensorFlow error, one that names its cause and has the right exit status."""
    try:
        yield
    except tf.errors.OpError as error:
        if known := out_of_resources(error):
            raise known from None
        if broken := _NO_CUDNN.search(error.message):
            raise InputError(
                f"cuDNN does not start on worker {team.rank} ({broken[0]}). The GPU or its driver may be too old, or "
                "another cuDNN may be installed than constraints.txt names; TF_CPP_MIN_LOG_LEVEL=0 shows which."
            ) from None
        team.check(wait=2)
        reason = error.message.strip().splitlines()[-1][:300]
        kind = type(error).__name__.removesuffix("Error")
        if team.size > 1 and (
            kind in _PEER_ERRORS or (kind == "FailedPrecondition" and _OF_PEERS.search(error.message))
        ):
            raise RetryableError(f"Lost a worker ({reason}). Run again with the same run id to resume.") from None
        raise
