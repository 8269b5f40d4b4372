"""This module finds, checks and sets up a worker's devices, for training and for prediction alike."""

import contextlib
import os

from trainer.cluster.team import Team
from trainer.errors import InputError
from trainer.monitoring import log
from trainer.tensorflow_import import tf

_NEWEST_CAPABILITY = (9, 0)  # that TensorFlow's wheel has compiled kernels for


def configure() -> None:
    """Fit TensorFlow's threads to this worker's cores, and make a GPU compute float32 as exactly as a CPU does."""
    import joblib  # its count heeds a container's CPU limit

    cores = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or joblib.cpu_count())
    with contextlib.suppress(RuntimeError):  # TensorFlow may have started already
        tf.config.threading.set_intra_op_parallelism_threads(cores)
        tf.config.threading.set_inter_op_parallelism_threads(max(cores, 2))
    tf.config.experimental.enable_tensor_float_32_execution(False)  # TF32 rounds a product's factors to 10 bits


def count_gpus(wanted: int, team: Team) -> int:
    """Return the number of this worker's GPUs. Raise InputError if it has fewer than `wanted`."""
    gpus = tf.config.get_visible_devices("GPU")
    if len(gpus) < wanted:
        raise InputError(f"distribution.gpus is {wanted}, and worker {team.rank} finds {len(gpus)}. {_cause(gpus)}")
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    if (capability := details.get("compute_capability") or (0, 0)) > _NEWEST_CAPABILITY:
        log.warning(
            f"The {description()} has compute capability {capability[0]}.{capability[1]}, and this TensorFlow is "
            "built for 9.0 at most. It may compile for half an hour and then fail; if so, use an H100 or an older GPU."
        )
    return len(gpus)


def names() -> list[str]:
    """Return TensorFlow's names of this worker's own GPUs or, if it has none, of its CPU devices."""
    found = tf.config.get_visible_devices("GPU") or tf.config.get_visible_devices("CPU")
    count = sum(len(tf.config.get_logical_device_configuration(each) or [each]) for each in found)
    return [f"/device:{found[0].device_type}:{index}" for index in range(count)]


def description() -> str:
    """Return the kind of device, for people to read: `CPU`, or `GPU` and its model."""
    gpus = tf.config.get_visible_devices("GPU")
    return f"GPU {tf.config.experimental.get_device_details(gpus[0]).get('device_name', '')}" if gpus else "CPU"


def _cause(gpus: list[object]) -> str:
    """Return the likely reason why too few GPUs were found, and what to do about it."""
    if not tf.test.is_built_with_cuda():
        return (
            "This TensorFlow is built for CPUs: use the image built with FLAVOR=cuda, install for GPUs, "
            "or add --set distribution.gpus=0."
        )
    if gpus or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "Check CUDA_VISIBLE_DEVICES and the pod's GPU limit, or lower distribution.gpus."
    if not os.path.exists("/dev/nvidiactl"):
        return "No NVIDIA driver is in reach: install it on the node, and give the container its GPUs."
    return "The driver may be too old, or CUDA's libraries absent; TF_CPP_MIN_LOG_LEVEL=0 shows which."
