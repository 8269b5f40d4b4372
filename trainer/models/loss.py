"""This module computes each example's loss, which training lowers and by which candidates are weighed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data.prepare import Prepared
from trainer.features.preprocessing import UNKNOWN_CLASS, Preprocessing
from trainer.models import past
from trainer.models.outputs import Outputs
from trainer.pipeline.views import SERIES, WEIGHT
from trainer.tensorflow_import import tf

_NSE_FLOOR = 0.1  # keeps a flat series from taking over the loss (Kratzert et al. 2019)
_MEAN_SHARE, _BREAK = 0.1, 8  # the weight of the mean's term, and the error beyond which that term grows linearly
_USUAL_CHANGE = 0.5  # This share of the level counts as one more change, so that a past of one step has a scale.


def is_relative(job: Job, preprocessing: Preprocessing) -> bool:
    """Say whether each error is divided by the size of the changes in its own window."""
    return (job.relative_loss or bool(preprocessing.by_window)) and job.loss != "nse"


class Loss:
    """A Loss gives each example's loss, [example], as the mean over its known steps and targets.

    It takes scaled numbers, unless `real_units` is set.
    """

    def __init__(self, prepared: Prepared, preprocessing: Preprocessing, real_units: bool = False) -> None:
        self._job, self._preprocessing = prepared.job, preprocessing
        if self._job.classifies:
            return
        scaler = preprocessing.applied["target"]
        _, scale = preprocessing.affine_for("target", prepared)
        spreads = _spreads(prepared, preprocessing, real_units) / (1 if real_units else scale)
        self._spreads = np.asarray(spreads, np.float32).reshape(-1, len(scaler.columns))  # [series or 1, target]
        self._zero = 0 * scaler.zero if real_units else scaler.zero

    def of_batch(self, batch: Mapping[str, Any], outputs: Outputs) -> Any:
        """Return the loss of each example in a scaled batch, as [example]."""
        history = past.of_targets(self._preprocessing, batch) if is_relative(self._job, self._preprocessing) else None
        return self(batch["target"], outputs, self.units(history, batch[SERIES]), batch.get(WEIGHT))

    def units(self, history: Any, series: Any) -> Any:
        """Return the divisors of the errors, [example or 1, 1, target, 2], or None for a classifier.

        The first is for the point or the quantiles, and the second for the mean. The mean's errors are squared, so its
        divisor is based on squared changes. `history` is [example, target, length].
        """
        if self._job.classifies:
            return None
        spreads = self._spreads if len(self._spreads) == 1 else tf.gather(self._spreads, series)
        units = tf.stack([spreads, spreads], -1)
        if is_relative(self._job, self._preprocessing):
            lag = self._preprocessing.season if self._preprocessing.season < history.shape[-1] else 1
            level = past.moments(tf.abs(history - self._zero[:, None]))[1]
            count, change, squares = past.moments(tf.abs(history[..., lag:] - history[..., :-lag]))
            # The change from step to step counts as one more, so that a past shorter than a season is not overrated.
            steps, step, _ = past.moments(tf.abs(history[..., 1:] - history[..., :-1]))
            usual = (count * change + (steps * step + _USUAL_CHANGE * level) / (steps + 1)) / (count + 1)
            own = tf.concat([usual, tf.sqrt(tf.square(usual) + squares / (count + 1))], -1)
            # A window of zeros has no unit of its own, and keeps the series' spread.
            units = tf.where(usual > (0 if self._preprocessing.by_window else 1e-6 * units), own, units)
        return units[:, None]

    def __call__(self, target: Any, outputs: Outputs, units: Any, weights: Any = None) -> Any:
        """Return each example's loss, with errors divided by `units` and multiplied by any `weights`."""
        target = tf.reshape(target, (-1, *next(iter(outputs.values())).shape[1:3], 1))
        known = target != UNKNOWN_CLASS if self._job.classifies else ~tf.math.is_nan(target)
        target = tf.where(known, target, tf.zeros_like(target))
        terms = tf.add_n([self._terms(name, values, target, units) for name, values in outputs.items()])
        if weights is not None:
            terms *= tf.reshape(weights, (-1, target.shape[1], 1, 1))
        count = tf.reduce_sum(tf.cast(known, tf.float32), (1, 2, 3))
        return tf.reduce_sum(tf.where(known, terms, 0), (1, 2, 3)) / tf.maximum(count, 1)

    def _terms(self, name: str, values: Any, target: Any, units: Any) -> Any:
        loss = self._job.loss
        if name in ("logits", "shares"):  # a class that training never saw has no term
            logs = tf.nn.log_softmax(values) if name == "logits" else tf.math.log(values + 1e-30)
            return -tf.reduce_sum(tf.one_hot(target[..., 0], values.shape[-1]) * logs, -1, keepdims=True)
        if name == "mean":  # The error is squared, except where it is far larger than any change in the past.
            errors = tf.abs(target - values) / units[..., 1:]
            return _MEAN_SHARE * tf.where(errors < _BREAK, errors**2, _BREAK * (2 * errors - _BREAK))
        units = units[..., :1]
        errors = (target - values) / units
        if name == "quantiles":
            levels = tf.constant(self._job.model.quantiles, tf.float32)
            return tf.reduce_mean(tf.maximum(levels * errors, (levels - 1) * errors), -1, keepdims=True)
        if loss == "poisson":  # half the deviance, which is 0 for an exact prediction
            rate, count = values / units + 1e-7, target / units
            return rate - count + tf.math.xlogy(count, count) - count * tf.math.log(rate)
        if loss in ("mse", "nse"):
            return tf.square(errors)
        errors = tf.abs(errors)
        return errors if loss == "mae" else tf.where(errors < 1, errors**2 / 2, errors - 0.5)


def _spreads(prepared: Prepared, preprocessing: Preprocessing, real_units: bool) -> Array:
    """Return how much counts as an error of 1, before scaling: [target], or [series, target] where that differs."""
    job, statistics = prepared.job, prepared.statistics
    scale, spreads = preprocessing.affine_for("target", prepared)[1], []
    for index, name in enumerate(job.columns.target):
        pair = ("raw" if real_units and name in job.scaling.log else "target", name)
        overall = statistics.moments[pair].deviation or 1.0
        spread = overall + 0 * scale[..., index] if pair[0] == "raw" else scale[..., index]
        if job.loss == "nse":  # a series without training values takes the overall spread
            own = statistics.series_moments[pair]
            floor = _NSE_FLOOR * (spread if scale.ndim == 2 else overall)
            spreads.append(np.where(own.count > 0, own.deviation, overall) + floor)
        else:
            spreads.append(preprocessing.by_window.get(name, spread))
    return np.stack(spreads, -1)
