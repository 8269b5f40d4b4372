"""The Python API. It takes the same path as the commands."""

import os
from typing import Any

from trainer.config import PARTS, Job, Part
from trainer.data import advice
from trainer.data.listing import Listing, list_files, list_static
from trainer.data.order import Order
from trainer.data.prepare import prepare
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.pipeline.stream import Stream
from trainer.pipeline.views import ScaledView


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


def train(job: Job, *, run_id: str | None = None) -> dict[str, Any]:
    """Train in this process, as one of the workers in `TF_CONFIG` or alone, and return the summary."""
    from trainer.cluster import signals
    from trainer.commands.train import Options, work

    signals.requested.clear()
    return work(job.relative_to(os.getcwd()), Options(run_id))
