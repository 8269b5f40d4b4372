"""Import TensorFlow and Keras from this module, which configures them and silences their start-up messages."""

import importlib
import logging
import os
import sys
from typing import TYPE_CHECKING, Any

from trainer import internals

if TYPE_CHECKING:
    import keras

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")  # where the CPU has it; XLA prefers 256
os.environ["KERAS_BACKEND"] = "tensorflow"

# TensorFlow writes some lines to standard error before it reads its log level, so that is redirected meanwhile.
sys.stderr.flush()
_stderr = os.dup(2)
try:
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
        with open(os.devnull, "wb") as _nowhere:
            os.dup2(_nowhere.fileno(), 2)
    with internals.keras_left_unimported():
        import tensorflow as tf

    tf.config.list_physical_devices()
finally:
    os.dup2(_stderr, 2)
    os.close(_stderr)

if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
    tf.get_logger().setLevel(logging.CRITICAL)
    logging.getLogger("absl").setLevel(logging.ERROR)

__all__ = ["keras", "tf"]


def __getattr__(name: str) -> Any:
    """Import Keras on first use, since a stored model forecasts without it."""
    if name != "keras":
        raise AttributeError(name)
    return importlib.import_module("keras")
