"""This module starts TensorFlow on one worker's devices, with the strategy that keeps all workers in step."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trainer.cluster import signals
from trainer.cluster.team import Team
from trainer.errors import InputError, RetryableError, out_of_resources
from trainer.monitoring.metrics import Metrics
from trainer.tensorflow_import import tf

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
            _use_own_cores()
            if (found := len(tf.config.get_visible_devices("GPU"))) < gpus:
                raise InputError(f"distribution.gpus is {gpus}, and worker {team.rank} finds {found}. {_cause(found)}")
            if len(set(counts := team.gather(found))) > 1:
                raise InputError(f"The workers have different numbers of GPUs ({counts}); give each the same.")
            own = tf.config.list_logical_devices("GPU" if found else "CPU") if team.size == 1 else []
            devices = tuple(device.name for device in own)
            worker = cls(team, _strategy(devices, found > 0), metrics, profile)
        signals.check()
        metrics.device.labels(worker.device).set(len(worker.devices))
        return worker

    @property
    def devices(self) -> list[str]:
        """TensorFlow's names of this worker's devices, one for each replica."""
        return list(self.strategy.extended.worker_devices)

    @property
    def device(self) -> str:
        """The kind of device, for people to read: `CPU`, or `GPU` and its model."""
        gpus = tf.config.get_visible_devices("GPU")
        return f"GPU {tf.config.experimental.get_device_details(gpus[0]).get('device_name', '')}" if gpus else "CPU"


def _use_own_cores() -> None:
    import joblib  # its count heeds a container's CPU limit

    cores = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or joblib.cpu_count())
    with contextlib.suppress(RuntimeError):  # TensorFlow may have started already
        tf.config.threading.set_intra_op_parallelism_threads(cores)
        tf.config.threading.set_inter_op_parallelism_threads(max(cores, 2))


def _cause(found: int) -> str:
    """Return the likely reason why too few GPUs were found, and what to do about it."""
    if not tf.test.is_built_with_cuda():
        return "This TensorFlow is built for CPUs: use the image built with FLAVOR=cuda, or install for GPUs."
    if found or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "Check CUDA_VISIBLE_DEVICES and the pod's GPU limit, or lower distribution.gpus."
    if not os.path.exists("/dev/nvidiactl"):
        return "No NVIDIA driver is in reach: install it on the node, and give the container its GPUs."
    return "The driver may be too old, or CUDA's libraries absent; TF_CPP_MIN_LOG_LEVEL=0 shows which."


@functools.cache  # With several workers or GPUs, TensorFlow allows only one strategy in a process.
def _strategy(devices: tuple[str, ...], on_gpus: bool) -> Any:
    """Return a strategy over a lone worker's `devices`, or over several workers if `devices` is empty."""
    if not devices:
        kinds = tf.distribute.experimental.CommunicationImplementation
        options = tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if on_gpus else kinds.RING)
        strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    else:
        strategy = tf.distribute.MirroredStrategy(
            list(devices), None if on_gpus else tf.distribute.ReductionToOneDevice()
        )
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
