"""This is a multilayer perceptron over all inputs, with each window flattened."""

import math
from typing import Any

import numpy as np

from trainer.data.examples import INPUT_GROUPS
from trainer.models.encoding import dropout, encoded, joined, unmasked
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras

layers, ops = keras.layers, keras.ops
_KNOTS = np.linspace(-3, 3, 24, endpoint=False, dtype=np.float32)  # on the scaled axis
_MOST_RAMPED = 256  # columns; beyond that the ramps would outweigh the rest of the model


def build(spec: Spec) -> Any:
    """Return the perceptron as a Keras model."""
    groups = [encoded(spec, group) for group in INPUT_GROUPS]
    inputs = joined([layers.Flatten()(group) for group in groups if group is not None])
    hidden = layers.Dense(spec.model.units)(inputs)
    if (ramps := _ramps(spec)) is not None:
        hidden = hidden + layers.Dense(spec.model.units, use_bias=False, kernel_initializer="zeros")(ramps)
    hidden = dropout(spec)(ops.relu(hidden))
    for _ in range((spec.model.layers or 2) - 1):
        hidden = dropout(spec)(layers.Dense(spec.model.units, "relu")(hidden))
    outputs = layers.Dense(math.prod(spec.output_shape), dtype="float32")(hidden)
    return keras.Model(spec.inputs, layers.Reshape(spec.output_shape, dtype="float32")(outputs))


def _ramps(spec: Spec) -> Any:
    """Encode a row's numbers as ramps from one knot to the next, which make a threshold quick to learn.

    This is the piecewise linear encoding of Gorishniy et al. (2022), with even bins. It returns None for windows, and
    for rows with no numbers or too many.
    """
    numbers = None if spec.job.window else joined([spec.inputs.get(group) for group in INPUT_GROUPS])
    if numbers is None or numbers.shape[-1] > _MOST_RAMPED:
        return None
    numbers = unmasked(numbers)[0] if spec.job.takes_holes else numbers
    rise = ops.clip((ops.cast(numbers, "float32")[..., None] - _KNOTS) / float(_KNOTS[1] - _KNOTS[0]), 0, 1)
    return layers.Flatten()(rise - (_KNOTS < 0).astype(np.float32))  # all zero for the centre
