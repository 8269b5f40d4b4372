"""These functions measure the targets' past within a window. NaN stands for an unknown step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.features.preprocessing import Preprocessing
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras, tf

ops = keras.ops  # These also take the symbolic tensors of a Keras model.

TINY = 1e-6  # the least spread, on the scaled axis


def of_targets(preprocessing: Preprocessing, inputs: Mapping[str, Any]) -> Any:
    """Return the targets' past as [batch, target, length], on the targets' own scale."""
    features, target = (preprocessing.applied[group] for group in ("features", "target"))
    places = [features.columns.index(name) for name in target.columns]
    gain = (features.scale[places] / target.scale).astype(np.float32)
    offset = ((features.center[places] - target.center) / target.scale).astype(np.float32)
    return ops.transpose(ops.take(inputs["features"], places, axis=-1) * gain + offset, (0, 2, 1))


def zero_of(spec: Spec) -> Array:
    """Return where 0 lies on the scaled axis, [target, 1]. It is NaN for a logarithm, or if it differs by series."""
    target = spec.preprocessing.applied["target"]
    return np.where(target.log | spec.job.scaling.per_series, np.nan, target.zero).astype(np.float32)[:, None]


def steps_ahead(spec: Spec) -> Array:
    """Return how many steps past the window each step to predict lies, as [horizon]."""
    window = window_of(spec.job)
    return window.lead + np.arange(window.horizon)


def otherwise(values: Any, fallback: Any) -> Any:
    """Return the values with `fallback` in place of each NaN."""
    return tf.where(tf.math.is_nan(values), fallback, values)


def count(values: Any, axis: int = -1) -> Any:
    """Return the number of known values along an axis, which is kept."""
    return tf.reduce_sum(tf.cast(~tf.math.is_nan(values), tf.float32), axis, keepdims=True)


def mean(values: Any, axis: int = -1) -> Any:
    """Return the mean of the known values along an axis, which is kept. It is NaN if no value is known."""
    return tf.reduce_sum(otherwise(values, 0.0), axis, keepdims=True) / count(values, axis)


def moments(values: Any, axis: int = -1) -> tuple[Any, Any, Any]:
    """Return the known values' count, mean (0 for none) and sum of squared deviations, each keeping the axis."""
    known = ops.logical_not(ops.isnan(values))
    number = ops.sum(ops.cast(known, values.dtype), axis, keepdims=True)
    centre = ops.sum(ops.where(known, values, 0.0), axis, keepdims=True) / ops.maximum(number, 1.0)
    return number, centre, ops.sum(ops.square(ops.where(known, values - centre, 0.0)), axis, keepdims=True)


def latest(values: Any) -> Any:
    """Return the last known value along the last axis, as [..., 1]. It is NaN if no value is known."""
    places = tf.argmax(tf.where(tf.math.is_nan(values), 0, tf.range(1, values.shape[-1] + 1)), -1)
    return tf.gather(values, places[..., None], batch_dims=values.shape.rank - 1)


def by_season(values: Any, season: int) -> Any:
    """Fold the last axis into [..., cycle, season], padding the start with NaN to fill the first cycle."""
    extra = -values.shape[-1] % season
    padded = tf.pad(values, [(0, 0)] * (values.shape.rank - 1) + [(extra, 0)], constant_values=np.nan)
    return tf.reshape(padded, (-1, *values.shape[1:-1], padded.shape[-1] // season, season))


def level_and_spread(past: Any, steps: int, zero: Array) -> tuple[Any, Any]:
    """Return the mean of the last `steps` steps, and their mean distance from that mean.

    A fifth of the level's size counts as one more distance, so that a short or constant past has a spread too.
    """
    recent = past[..., -steps:]
    level = otherwise(mean(recent), otherwise(latest(past), 0.0))
    distance = tf.reduce_sum(otherwise(tf.abs(recent - level), 0.0), -1, keepdims=True)
    size = tf.where(tf.abs(level - zero) > TINY, tf.abs(level - zero), 1.0)
    return level, (distance + 0.2 * size) / (count(recent) + 1)
