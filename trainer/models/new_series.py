"""Under `scaling.per_series`, a series that training never saw is scaled by the values in its own window.

Its inputs arrive on the overall scale and its outputs leave on it, so nothing around the model has to know.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trainer.models.spec import Spec
from trainer.tensorflow_import import keras, tf


def applies(spec: Spec) -> bool:
    """Only a target that is also an input has values to go by."""
    columns = spec.job.columns
    return "target" in spec.preprocessing.typical and bool(set(columns.target) & set(columns.features))


def outputs(spec: Spec, model: Callable[[dict[str, Any]], Any], inputs: Mapping[str, Any], new: Any) -> Any:
    """The model's outputs, where `new` is [batch] and marks the examples of new series."""
    job, preprocessing, inputs = spec.job, spec.preprocessing, dict(inputs)
    moments, new = {}, tf.reshape(new, [-1, 1, 1])
    for group in ("features", "known_future"):
        if scaler := preprocessing.scalers.get(group):
            packed, width = tf.convert_to_tensor(inputs[group]), len(scaler.columns)
            typical = preprocessing.typical[group]
            values = packed[..., :width] * _single(scaler.scale) + _single(scaler.center)
            moments[group] = _moments(values)
            center, scale = typical.affine(scaler, *moments[group], keras.ops)
            own = new & typical.own_scale(job, scaler)
            rescaled = tf.where(own, (values - center) / scale, packed[..., :width])
            inputs[group] = tf.concat([rescaled, packed[..., width:]], -1)
    scaled = tf.convert_to_tensor(model(inputs))

    features, target = preprocessing.scalers["features"], preprocessing.scalers["target"]
    is_input = np.isin(target.columns, features.columns)
    places = [features.columns.index(name) if name in features.columns else 0 for name in target.columns]
    count, mean, squares = (tf.gather(each, places, axis=-1) for each in moments["features"])
    center, scale = preprocessing.typical["target"].affine(target, count * _single(is_input), mean, squares, keras.ops)
    gain, offset = scale / _single(target.scale), (center - _single(target.center)) / _single(target.scale)
    if job.model.quantiles:
        gain, offset, new = gain[..., None], offset[..., None], new[..., None]
    if job.loss == "poisson":  # the outputs are rates before their softplus
        rate = tf.nn.softplus(scaled) * gain + 1e-30
        return tf.where(new, rate + tf.math.log(-tf.math.expm1(-rate)), scaled)
    return tf.where(new, scaled * gain + offset, scaled)


def _single(values: Any) -> Any:
    return values.astype(np.float32)


def _moments(values: Any) -> tuple[Any, Any, Any]:
    """[batch, 1, column] over the known steps: their count, their mean, and the sum of their squared deviations."""
    known = ~tf.math.is_nan(values)
    count = tf.reduce_sum(tf.cast(known, tf.float32), 1, keepdims=True)
    mean = tf.reduce_sum(tf.where(known, values, 0), 1, keepdims=True) / tf.maximum(count, 1)
    return count, mean, tf.reduce_sum(tf.where(known, tf.square(values - mean), 0), 1, keepdims=True)
