"""This module applies a job's training loss to finished forecasts, in real units."""

from typing import Any

import numpy as np
import pyarrow as pa

from trainer.data.prepare import Prepared
from trainer.features.preprocessing import Preprocessing
from trainer.forecasts.forecast import Examples
from trainer.models.loss import Loss
from trainer.models.outputs import Outputs


class HeldOutLoss:
    """A HeldOutLoss takes outputs for fixed examples, and returns each example's loss as a differentiable tensor."""

    def __init__(self, prepared: Prepared, preprocessing: Preprocessing, examples: Examples) -> None:
        assert examples.actual is not None
        self._loss, self._actual = Loss(prepared, preprocessing, real_units=True), examples.actual
        if prepared.job.classifies:
            self._actual = np.asarray(preprocessing.class_codes(pa.array(self._actual.ravel(), pa.string())))
        self._units = self._loss.units(examples.past, examples.series)
        self._weights = examples.weights

    def __call__(self, outputs: Outputs) -> Any:
        """Return the loss of each example, [example], for outputs in real units."""
        return self._loss(self._actual, outputs, self._units, self._weights)
