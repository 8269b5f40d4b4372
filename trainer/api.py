"""The Python API. It takes the same path as the commands."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from trainer.cluster import signals
from trainer.config import PARTS, Job, Part
from trainer.data import advice
from trainer.data.listing import Listing, list_files, list_static
from trainer.data.order import Order
from trainer.data.prepare import prepare
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.pipeline.stream import Stream
from trainer.pipeline.views import ScaledView

if TYPE_CHECKING:
    from trainer.runs.records import Summary

_UNSEEDED = 87654321  # what TensorFlow gives for its seed when none is set


def dataset(job: Job | None = None, part: Part = "train", *, source: object = None) -> Any:
    """A `tf.data.Dataset` of scaled `(inputs, target)` batches, fit for Keras' `fit`.

    The training part is shuffled anew on each pass. `source` stands in for the job's files: a dict of arrays or
    uneven lists, an `(x, y)` tuple, a DataFrame or a generator function. Without a job, the source's rows come
    out one by one as they are.
    """
    if job is None:
        if source is None:
            raise InputError("trainer.dataset needs a job, a source or both.")
        from trainer.formats.as_dataset import rows_dataset

        return rows_dataset(source)
    if not isinstance(job, Job):
        raise InputError("The first argument is a trainer.Job; pass data as source=..., or load a job with Job.load.")
    if part not in PARTS:
        raise InputError(f"There is no part {part!r}; choose one of {', '.join(PARTS)}.")
    job = job.relative_to(os.getcwd())
    prepared = prepare(job, list_files(job) if source is None else Listing([], list_static(job)), source=source)
    advice.require_examples(prepared, ("train",))
    if not prepared.counts(part).any():
        raise InputError(advice.why_empty(prepared, part))
    from trainer.pipeline.datasets import epochs

    seed = job.train.seed if part == "train" and job.train.shuffle else None
    order = Order(prepared.counts(part), job.train.batch_size, seed)
    return epochs(Stream(prepared, ScaledView(prepared, preprocessing.fit(prepared)), part, order))


def train(job: Job, *, run_id: str | None = None) -> "Summary":
    """Train in this process, as one of the workers in `TF_CONFIG` or alone, and return the summary."""
    from trainer.commands import train
    from trainer.commands.worker import Options

    signals.requested.clear()
    with _random_state_kept():
        return train.train(job.relative_to(os.getcwd()), Options(run_id))


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    """Building a model seeds Python, NumPy and TensorFlow. TensorFlow's seed can be put back, but not its position."""
    python, numpy = random.getstate(), np.random.get_state()
    tf = sys.modules.get("tensorflow")
    seed = tf.compat.v1.random.get_seed(1)[0] if tf else None
    seed = None if seed == _UNSEEDED else seed
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if tf := sys.modules.get("tensorflow"):
            tf.random.set_seed(seed)
