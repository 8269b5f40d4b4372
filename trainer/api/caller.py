"""A call to the API leaves the caller's random state and logging as they were."""

import contextlib
import logging
import random
import sys
from collections.abc import Iterator

import numpy as np

from trainer.cluster import signals

_UNSEEDED = 87654321  # what TensorFlow gives for its seed when none is set


@contextlib.contextmanager
def left_alone() -> Iterator[None]:
    """Restore the random states and the root logger's handlers after the block.

    Building a model seeds Python, NumPy and TensorFlow, and an export adds a handler. TensorFlow's seed can be put
    back, but not how far the caller had drawn from it.
    """
    python, numpy, handlers = random.getstate(), np.random.get_state(), list(logging.root.handlers)
    tf = sys.modules.get("tensorflow")
    seed = tf.compat.v1.random.get_seed(1)[0] if tf else _UNSEEDED
    signals.requested.clear()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        logging.root.handlers[:] = handlers
        if tf := sys.modules.get("tensorflow"):
            tf.random.set_seed(None if seed == _UNSEEDED else seed)
