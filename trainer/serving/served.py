"""A run's SavedModel applied to prepared rows: the same graph that a server runs."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainer import storage
from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import MILLION
from trainer.data.frame import Frame, id_parts
from trainer.data.partition.pieces import VALUE
from trainer.data.prepare import Prepared
from trainer.pipeline.datasets import ragged
from trainer.pipeline.gather import Batch, scan, unnest
from trainer.pipeline.views import SERIES, RawView
from trainer.serving.export import Interface
from trainer.tensorflow_import import tf

_BATCH = 1024


def _as_trained(prepared: Prepared, times: Array) -> Array:
    """For a model trained in another zone. Times without an offset keep their clock time, and so do those whose
    daylight saving the model has not seen; all others are instants."""
    ours, theirs = prepared.step.zone, prepared.partitioned.trained_zone
    clock_times = not prepared.clock.offsets and not (prepared.job.data.time_format or "").startswith("unix")
    if ours != theirs and (clock_times or (theirs.is_offset and ours.name != "UTC")):
        return theirs.instants(ours.local(times))
    return times


class Served:
    def __init__(self, job: Job, url: str) -> None:
        self._interface = Interface.of(job)
        with tempfile.TemporaryDirectory() as folder:
            storage.download_folder(url, Path(folder))
            self._model = tf.saved_model.load(folder)

    def over(
        self, prepared: Prepared, blocks: Iterable[int], choose: Callable[[Frame], Array], targets: bool = True
    ) -> Iterator[tuple[Batch, Array]]:
        """Raw batches, each with its predictions as a Scorer takes them."""
        job, interface = prepared.job, self._interface
        view = RawView(job, targets=targets)
        names = [(interface.details or interface.outputs)[target] for target in job.columns.target]
        for batch in scan(prepared, view, blocks, choose, _BATCH):
            inputs = {name: self._input(prepared, batch, name) for name in interface.fields}
            outputs = self._model.serve_prepared(inputs)
            values = [outputs[name].numpy() for name in names]
            yield batch, values[0] if job.classifies else np.stack(values, -2 if job.model.quantiles else -1)

    def _input(self, prepared: Prepared, batch: Batch, name: str) -> Any:
        field = self._interface.fields[name]
        if field.dtype == "int64":
            steps = field.reach.offset + np.arange(field.reach.steps or 1)
            return _as_trained(prepared, prepared.step.shift(batch["time"][:, None], steps)) // MILLION
        if field.column is None:
            return id_parts(prepared.job, prepared.series.ids.take(batch[SERIES]))[name].to_numpy(zero_copy_only=False)
        values = batch[VALUE + name]
        if field.is_list:
            items, lengths = unnest(values, field.dtype)
            return ragged(tf.constant(items, field.dtype), tf.constant(lengths))
        if field.dtype == "string":
            texts = pa.array(values.ravel(), pa.string()).fill_null("")
            return texts.to_numpy(zero_copy_only=False).reshape(values.shape)
        return values
