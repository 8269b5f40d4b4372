"""This is an LSTM that sees the static inputs at every step. Its settings let a GPU use the fast cuDNN kernel."""

import math
from typing import Any

from trainer.data.examples import window_of
from trainer.models.encoding import dropout, encoded, joined
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras

layers = keras.layers


def build(spec: Spec) -> Any:
    """Return the LSTM as a Keras model that predicts all steps of the horizon at once."""
    window, units, depth = window_of(spec.job), spec.model.units, spec.model.layers or 1
    static, known = encoded(spec, "static"), encoded(spec, "known_future")
    hidden = joined(
        [
            encoded(spec, "features"),
            None if known is None else known[:, : window.length],
            None if static is None else layers.RepeatVector(window.length)(static),
        ]
    )
    for level in range(1, depth + 1):
        hidden = dropout(spec)(layers.LSTM(units, return_sequences=level < depth)(hidden))
    size = math.prod(spec.output_shape)
    head = layers.Dense(2 * units, "gelu")(joined([hidden, static]))
    linear = layers.Dense(size, dtype="float32")(hidden)
    bent = layers.Dense(size, kernel_initializer="zeros", dtype="float32")(head)
    outputs = layers.Reshape((window.horizon, -1), dtype="float32")(linear + bent)
    if known is not None and window.reach:
        # What is known of each step to predict corrects that step.
        steps = layers.Dense(units)(known[:, -window.horizon :]) + layers.Dense(units)(hidden)[:, None]
        steps = layers.Dense(units, "relu")(keras.ops.relu(steps))
        outputs = outputs + layers.Dense(size // window.horizon, dtype="float32")(steps)
    return keras.Model(spec.inputs, layers.Reshape(spec.output_shape, dtype="float32")(outputs))
