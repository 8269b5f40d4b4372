"""A run's SavedModel is loaded here to forecast with, so that forecasts come from the graph that a server runs."""

import json
from pathlib import Path

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.models.dependence import Dependence
from trainer.models.outputs import on_devices
from trainer.pipeline.datasets import as_tensors
from trainer.pipeline.gather import Batch
from trainer.serving import stored
from trainer.serving.interface import BOUNDS, DESCRIPTION, Interface
from trainer.tensorflow_import import tf
from trainer.training import devices


class Served:
    """A Served is a run's SavedModel, loaded from its URL to forecast with."""

    def __init__(self, job: Job, classes: list[str], url: str) -> None:
        devices.configure()
        self.job, self.classes, self._interface = job, classes, Interface.of(job)
        with stored.downloaded(url) as folder:
            self._model = tf.saved_model.load(folder)
            described = json.loads(Path(folder, DESCRIPTION).read_bytes())
        self._means: dict[str, str] = described.get("means", {})  # Format 1 has none of these three.
        self.threshold: float | None = described.get("threshold")
        self.dependence = Dependence(**described["dependence"]) if described.get("dependence") else None

    def __call__(self, columns: Batch) -> dict[str, Array]:
        """Return the named outputs for a batch of prepared columns, in real units, computed on all devices."""
        return on_devices(self._outputs, columns, devices.names())

    def _outputs(self, columns: Batch) -> dict[str, Array]:
        job, interface = self.job, self._interface
        given = self._model.serve_prepared(as_tensors(columns, interface.fields))

        def stacked(names: dict[str, str]) -> Array:
            each = [given[names[target]].numpy() for target in job.columns.target]
            return np.stack([values.reshape(len(values), window_of(job).horizon, -1) for values in each], 2)

        main = "shares" if job.classifies else "quantiles" if job.model.quantiles else "point"
        outputs = {main: stacked(interface.details or interface.outputs)}
        outputs |= {"mean": stacked(self._means)} if self._means else {}
        return outputs | ({"bounds": given[BOUNDS].numpy()} if BOUNDS in given else {})
