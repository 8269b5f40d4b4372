"""The linear model is a ridge regression from a target's recent past to its next steps."""

from typing import Any

import numpy as np

from trainer.data.examples import window_of
from trainer.models import past
from trainer.models.continuation import Continuation
from trainer.models.solved import TrainingSample
from trainer.models.spec import Spec
from trainer.tensorflow_import import tf

_MOST_STEPS, _MOST_WINDOWS = 2048, 32_768
_PENALTY = 1 / 3  # multiplied by the number of inputs, and divided by the root of the number of windows
_REWEIGHTINGS = 2


class Linear(Continuation):
    """A Linear model has one matrix of weights, which all series and targets share."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.steps = min(spec.recent_steps, _MOST_STEPS)
        self.kernel = self.learnt("kernel", self.steps + 1, window_of(spec.job).horizon)

    def _normalised(self, history: Any) -> tuple[Any, Any, Any]:
        """Return the regression's inputs, the level and the spread. An unknown step takes its seasonal mean."""
        level, spread = past.level_and_spread(history, self.steps, past.zero_of(self.spec))
        normal = (history[..., -self.steps :] - level) / spread
        season = self.spec.season
        usual = tf.gather(
            past.mean(past.by_season(normal, season), -2)[..., 0, :], np.arange(-self.steps, 0) % season, axis=-1
        )
        normal = past.otherwise(normal, past.otherwise(usual, 0.0))
        return tf.concat([normal, tf.ones_like(level)], -1), level, spread

    def forecast(self, history: Any) -> tuple[Any, Any, Any]:
        """Return the regression's forecast, and the window's spread as the unit of its errors."""
        normal, level, spread = self._normalised(history)
        point = level + spread * tf.matmul(normal, tf.convert_to_tensor(self.kernel))
        return point, point, spread

    def solve(self, sample: TrainingSample) -> None:
        """Fit the weights by reweighted least squares, and then the quantiles' offsets."""
        pairs = [
            (normal, (observed - level) / spread)
            for (normal, level, spread), observed in self.applied(self._normalised, sample, _MOST_WINDOWS)
        ]
        x, y = (np.concatenate(each).reshape(-1, each[0].shape[-1]) for each in zip(*pairs, strict=True))
        known, fitted = ~np.isnan(y), np.zeros_like(y)
        # Each window is weighted by the inverse of its error, so that no sudden break dominates. An unknown target
        # takes the value last fitted to it.
        for _ in range(1 + _REWEIGHTINGS):
            y = np.where(known, y, fitted)
            error = np.sqrt(np.square(y - fitted).sum(1) / np.maximum(known.sum(1), 1))
            roots = np.sqrt(known.mean(1, dtype=np.float32) / (error + 0.1))[:, None]
            weighted = x * roots
            gram = (weighted.T @ weighted).astype(float)
            gram += np.eye(len(gram)) * (_PENALTY * np.square(roots).sum() * self.steps / len(x) ** 0.5 + 1e-3)
            kernel = np.linalg.solve(gram, weighted.T @ (y * roots)).astype(np.float32)
            fitted = x @ kernel
        self.kernel.assign(kernel)
        super().solve(sample)
