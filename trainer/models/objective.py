"""What a model's outputs mean: the loss of each example, and the prediction."""

from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data.prepare import Prepared
from trainer.features.preprocessing import Preprocessing
from trainer.tensorflow_import import tf

_NSE_FLOOR = 0.1  # keeps a flat series from taking over the loss (Kratzert et al. 2019)


def series_weights(prepared: Prepared, preprocessing: Preprocessing) -> Array:
    """[series, target] for the nse loss. A series without training values counts as of the overall spread."""
    statistics, weights = prepared.statistics, []
    _, scale = preprocessing.affine("target", prepared.series.keys)
    for index, name in enumerate(prepared.job.columns.target):
        own, overall = statistics.series_moments["target", name], statistics.moments["target", name].deviation or 1.0
        floor = _NSE_FLOOR * (scale[..., index] if scale.ndim == 2 else overall)
        weights.append((scale[..., index] / (np.where(own.count > 0, own.deviation, overall) + floor)) ** 2)
    return np.stack(weights, -1).astype(np.float32)


def losses(job: Job, outputs: Any, target: Any, weights: Any = None) -> Any:
    """[batch], each the mean over the example's steps and targets. `weights` are its series', for nse."""
    outputs = tf.cast(outputs, tf.float32)
    if job.loss == "cross_entropy":  # a class that training never saw has no term
        terms = -tf.reduce_sum(tf.one_hot(target, outputs.shape[-1]) * tf.nn.log_softmax(outputs), -1)
    elif job.loss == "pinball":
        errors, levels = target[..., None] - outputs, tf.constant(job.model.quantiles, tf.float32)
        terms = tf.maximum(levels * errors, (levels - 1) * errors)
    elif job.loss == "poisson":  # half the deviance, which is 0 for an exact prediction
        rate = tf.nn.softplus(outputs) + 1e-7
        terms = rate - target + tf.math.xlogy(target, target) - target * tf.math.log(rate)
    elif job.loss in ("mae", "huber"):
        errors = tf.abs(outputs - target)
        terms = errors if job.loss == "mae" else tf.where(errors < 1, errors**2 / 2, errors - 0.5)
    else:
        terms = tf.square(outputs - target)
        if job.loss == "nse":
            terms *= weights[:, None] if job.window else weights
    return tf.reduce_mean(terms, axis=list(range(1, terms.shape.rank)))


def predictions(job: Job, outputs: Any, center: Any = None, scale: Any = None) -> Any:
    """Class shares, or real units with quantiles in order. `center` and `scale` are [batch or 1, target]."""
    outputs = tf.cast(outputs, tf.float32)
    if job.classifies:
        return tf.nn.softmax(outputs)
    if job.loss == "poisson":
        outputs = tf.nn.softplus(outputs)
    shape = [-1, *[1] * bool(job.window), len(job.columns.target), *[1] * bool(job.model.quantiles)]
    ordered = tf.sort(outputs) if job.model.quantiles else outputs
    values = ordered * tf.reshape(scale, shape) + tf.reshape(center, shape)
    logged = [name in job.scaling.log for name in job.columns.target]
    if not any(logged):
        return values
    undone = ~tf.math.is_nan(values) & np.reshape(logged, shape)  # clipping may lose a NaN
    return tf.where(undone, tf.math.expm1(tf.clip_by_value(values, 0, 80)), values)
