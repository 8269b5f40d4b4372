"""Under `scaling.per_series`, a series that training never saw is scaled by the values in its own window.

Its inputs arrive on the overall scale and its outputs leave on it, so nothing around the model has to know.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trainer.models import past
from trainer.models.outputs import Outputs, rescaled
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras, tf


def applies(spec: Spec) -> bool:
    """Say whether new series can be scaled by their window, which needs a target that is also an input."""
    columns = spec.job.columns
    return "target" in spec.preprocessing.typical and bool(set(columns.target) & set(columns.features))


def outputs(spec: Spec, model: Callable[[dict[str, Any]], Outputs], inputs: Mapping[str, Any], new: Any) -> Outputs:
    """Run the model with each new series scaled by its own window. `new` is [batch] and marks their examples."""
    job, preprocessing, inputs = spec.job, spec.preprocessing, dict(inputs)
    moments, new = {}, tf.reshape(new, [-1, 1, 1])
    for group in ("features", "known_future"):
        if scaler := preprocessing.scalers.get(group):
            packed, width = tf.convert_to_tensor(inputs[group]), len(scaler.columns)
            typical = preprocessing.typical[group]
            values = packed[..., :width] * _single(scaler.scale) + _single(scaler.center)
            moments[group] = past.moments(values, 1)
            center, scale = typical.affine(scaler, *moments[group], keras.ops)
            own = new & typical.own_scale(job, scaler)
            scaled = tf.where(own, (values - center) / scale, packed[..., :width])
            inputs[group] = tf.concat([scaled, packed[..., width:]], -1)

    features, target = preprocessing.scalers["features"], preprocessing.scalers["target"]
    is_input = np.isin(target.columns, features.columns)
    places = [features.columns.index(name) if name in features.columns else 0 for name in target.columns]
    count, mean, squares = (tf.gather(each, places, axis=-1) for each in moments["features"])
    center, scale = preprocessing.typical["target"].affine(target, count * _single(is_input), mean, squares, keras.ops)
    gain, offset = scale / _single(target.scale), (center - _single(target.center)) / _single(target.scale)
    return rescaled(model(inputs), tf.where(new, gain, 1.0), tf.where(new, offset, 0.0))


def _single(values: Any) -> Any:
    return values.astype(np.float32)
