"""A run's SavedModel is loaded here to forecast with, so that forecasts come from the graph that a server runs."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.errors import InputError
from trainer.forecasts import explaining
from trainer.models.dependence import Dependence
from trainer.pipeline.datasets import as_tensors, on_devices
from trainer.pipeline.gather import Batch
from trainer.serving import stored
from trainer.serving.interface import BOUNDS, DESCRIPTION, Interface
from trainer.tensorflow_import import tf
from trainer.training import devices


class Served:
    """A Served is a run's SavedModel, loaded from its URL to forecast with. If it `explains`, it adds the parts."""

    def __init__(self, job: Job, classes: list[str], url: str, explains: bool = False) -> None:
        devices.configure()
        self._explains = explains
        self.job, self.classes, self._interface = job, classes, Interface.of(job)
        with stored.downloaded(url) as folder:
            self._model = tf.saved_model.load(folder)
            described = json.loads(Path(folder, DESCRIPTION).read_bytes())
        self._means: dict[str, str] = described.get("means", {})  # Format 1 has none of these three.
        self.threshold: float | None = described.get("threshold")
        self.dependence = Dependence(**described["dependence"]) if described.get("dependence") else None

    def __call__(self, columns: Batch, holidays: bool = True) -> dict[str, Array]:
        """Return the named outputs for a batch of prepared columns, in real units, computed on all devices.

        With `holidays=False`, no step ahead is a holiday or lies near one. The past keeps its holidays.
        """
        if self._explains and holidays:
            return explaining.with_parts(self.job, self._answer, columns)
        return self._answer(columns, holidays)

    def _answer(self, columns: Batch, holidays: bool) -> dict[str, Array]:
        name = "serve_prepared" if holidays or not self.job.columns.holidays else "serve_without_holidays"
        if not hasattr(self._model, name):
            raise InputError("A model of an earlier release cannot tell what its holidays add; train it again.")
        return on_devices(partial(self._outputs, getattr(self._model, name)), columns, devices.names())

    def _outputs(self, function: Any, columns: Batch) -> dict[str, Array]:
        job, interface = self.job, self._interface
        given = function(as_tensors(columns, interface.fields))

        def stacked(names: dict[str, str]) -> Array:
            each = [given[names[target]].numpy() for target in job.columns.target]
            return np.stack([values.reshape(len(values), window_of(job).horizon, -1) for values in each], 2)

        main = "shares" if job.classifies else "quantiles" if job.model.quantiles else "point"
        outputs = {main: stacked(interface.details or interface.outputs)}
        outputs |= {"mean": stacked(self._means)} if self._means else {}
        return outputs | ({"bounds": given[BOUNDS].numpy()} if BOUNDS in given else {})
