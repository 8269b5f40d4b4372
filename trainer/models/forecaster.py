"""A forecaster for long horizons, after TiDE (Das et al. 2023).

Each target's past is normalised by its own window, and continued by a linear path and a learnt one, with
weights that the targets share. The learnt path also sees the other inputs. Both start at zero, so the first
forecast is the window's mean.
"""

from typing import Any

import numpy as np

from trainer.data.examples import window_of
from trainer.models.encoding import dropout, encoded, joined, unmasked
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras

layers, ops = keras.layers, keras.ops
_STEP_WIDTH = 4  # to which the other inputs of one step are reduced
_DECODER_WIDTH = 32
_FLAT_VARIANCE = 1e-3  # stands in for that of a window without changes, on the targets' scale
_USUAL_SPREAD = 0.2  # as a share of a window's level


def build(spec: Spec, context_steps: int = 0) -> Any:
    """`context_steps` limits how far back it sees the other inputs."""
    job, units = spec.job, spec.model.units
    window, targets, levels = window_of(job), len(job.columns.target), len(spec.model.quantiles) or 1
    history = _history(spec)  # [batch, target, length]
    if job.masks:
        history, present = unmasked(history)
        mean, spread = _known_moments(spec, history, present)
        normal = (history - mean) / spread * present
    else:
        mean, present = ops.mean(history, -1, keepdims=True), None
        spread = ops.sqrt(ops.var(history, -1, keepdims=True) + _FLAT_VARIANCE)
        normal = (history - mean) / spread

    def zero_start(size: int, inputs: Any) -> Any:
        return layers.Dense(size, kernel_initializer="zeros", dtype="float32")(inputs)

    hidden = layers.Dense(units)(normal)
    if present is not None:
        hidden = hidden + layers.Dense(units, use_bias=False, kernel_initializer="zeros")(present)
    known = encoded(spec, "known_future")
    if (context := _context(spec, known, context_steps)) is not None:
        level = layers.Dense(units)(ops.concatenate([mean, ops.log(spread)], -1))
        hidden = hidden + level + layers.Reshape((targets, units))(layers.Dense(targets * units)(context))
    for _ in range(spec.model.layers or 1):
        inner = dropout(spec)(layers.Dense(units, "relu")(layers.LayerNormalization()(hidden)))
        hidden = hidden + layers.Dense(units)(inner)
    hidden = dropout(spec)(ops.relu(hidden))
    size = window.horizon * levels
    future = layers.Reshape((targets, window.horizon, levels), dtype="float32")(
        zero_start(size, normal) + zero_start(size, hidden)
    )
    if known is not None:
        state = layers.Reshape((targets, window.horizon, -1))(layers.Dense(window.horizon * _STEP_WIDTH)(hidden))
        ahead = layers.Dense(_DECODER_WIDTH)(layers.Dense(_DECODER_WIDTH, "relu")(known[:, -window.horizon :]))
        steps = ops.relu(layers.Dense(_DECODER_WIDTH)(joined([state, future])) + ahead[:, None])
        future = future + zero_start(levels, steps)
    outputs = ops.transpose(future * spread[..., None] + mean[..., None], (0, 2, 1, 3))
    return keras.Model(spec.inputs, layers.Reshape(spec.output_shape, dtype="float32")(outputs))


def _history(spec: Spec) -> Any:
    """The targets' past, on the targets' own scale."""
    features, target = (spec.preprocessing.scalers[group] for group in ("features", "target"))
    places = [features.columns.index(name) for name in target.columns]
    gain = (features.scale[places] / target.scale).astype(np.float32)
    offset = ((features.center[places] - target.center) / target.scale).astype(np.float32)
    return ops.transpose(ops.take(spec.inputs["features"], places, axis=-1) * gain + offset, (0, 2, 1))


def _known_moments(spec: Spec, history: Any, present: Any) -> tuple[Any, Any]:
    """The mean and the spread of the known steps.

    A share of the level counts as one more deviation. So a past of one step has a spread, and a series gets the same
    inputs however small it is beside the others.
    """
    target, count = spec.preprocessing.scalers["target"], ops.maximum(ops.sum(present, -1, keepdims=True), 1)
    mean = ops.sum(history, -1, keepdims=True) / count
    level = ops.abs(mean + (target.center / target.scale).astype(np.float32)[:, None])
    usual = _USUAL_SPREAD if spec.job.scaling.per_series else ops.minimum(_USUAL_SPREAD * level, 1)
    variance = (ops.sum(ops.square((history - mean) * present), -1, keepdims=True) + usual * usual) / count
    return mean, ops.sqrt(ops.where(variance > 1e-13, variance, _FLAT_VARIANCE))  # zeros have no level


def _context(spec: Spec, known: Any, steps: int) -> Any:
    """[batch, width] of all but the targets' past; None if there is nothing else."""
    job, length = spec.job, window_of(spec.job).length
    others = len(job.columns.features) > len(job.columns.target)
    features = encoded(spec, "features") if others else None
    past = joined([features, None if known is None else known[:, :length]])
    if past is None:
        return encoded(spec, "static")
    past = past[:, -steps:] if steps else past
    reduced = layers.Flatten()(layers.Dense(_STEP_WIDTH)(layers.Dense(_DECODER_WIDTH, "relu")(past)))
    return joined([dropout(spec)(reduced), past[:, -1], encoded(spec, "static")])
