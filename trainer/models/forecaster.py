"""This is a neural forecaster for long horizons, after TiDE (Das et al. 2023).

Each target's past is normalised by its own window, and continued by a linear path and a learnt one, with
weights that the targets share. The learnt path also sees the other inputs. Both start at zero, so the first
forecast is the window's mean.
"""

from typing import Any

from trainer.data.examples import window_of
from trainer.models import past
from trainer.models.encoding import dropout, encoded, joined, unmasked
from trainer.models.layers import Dense
from trainer.models.spec import CONTEXT_STEPS, Spec
from trainer.tensorflow_import import keras

layers, ops = keras.layers, keras.ops
_STEP_WIDTH = 4  # the other inputs of one step are reduced to this width
_DECODER_WIDTH = 32
_FLAT_VARIANCE = 1e-3  # the variance that is assumed for a constant window, on the targets' scale
_USUAL_SPREAD = 0.2  # as a share of a window's level


def build(spec: Spec, context_steps: int = 0) -> Any:
    """Return the forecaster as a Keras model. `context_steps`, unless 0, limits how far back it sees other inputs."""
    job, units = spec.job, spec.model.units
    window, targets, levels = window_of(job), len(job.columns.target), spec.width
    history = past.of_targets(spec.preprocessing, spec.inputs)  # [batch, target, length]
    mean, spread = _mean_and_spread(spec, history)
    normal, present = unmasked((history - mean) / spread)

    def zero_start(size: int, inputs: Any) -> Any:
        return Dense(size, kernel_initializer="zeros", dtype="float32")(inputs)

    hidden = Dense(units)(normal)
    if job.masks:
        hidden = hidden + Dense(units, use_bias=False, kernel_initializer="zeros")(present)
    known = encoded(spec, "known_future")
    if (context := _context(spec, known, context_steps)) is not None:
        level = Dense(units)(ops.concatenate([mean, ops.log(spread)], -1))
        hidden = hidden + level + layers.Reshape((targets, units))(Dense(targets * units)(context))
    for _ in range(spec.model.layers or 1):
        inner = dropout(spec)(Dense(units, "relu")(layers.LayerNormalization()(hidden)))
        hidden = hidden + Dense(units)(inner)
    hidden = dropout(spec)(ops.relu(hidden))
    size = window.horizon * levels
    future = layers.Reshape((targets, window.horizon, levels), dtype="float32")(
        zero_start(size, normal) + zero_start(size, hidden)
    )
    if known is not None:
        state = layers.Reshape((targets, window.horizon, -1))(Dense(window.horizon * _STEP_WIDTH)(hidden))
        ahead = Dense(_DECODER_WIDTH)(Dense(_DECODER_WIDTH, "relu")(known[:, -window.horizon :]))
        steps = ops.relu(Dense(_DECODER_WIDTH)(joined([state, future])) + ahead[:, None])
        future = future + zero_start(levels, steps)
    outputs = ops.transpose(future * spread[..., None] + mean[..., None], (0, 2, 1, 3))
    return keras.Model(spec.inputs, layers.Reshape(spec.output_shape, dtype="float32")(outputs))


def build_recent(spec: Spec) -> Any:
    """Return a forecaster that reads only the recent steps of a window that was sized for the pretrained model."""
    steps = spec.recent_steps
    if steps == window_of(spec.job).length or spec.has_lists_over_time:
        return build(spec, CONTEXT_STEPS)
    job = spec.job.changed({"window.length": steps, "window.min_length": 1 if spec.job.masks else None})
    recent = Spec.of(job, spec.kind, spec.preprocessing)
    return keras.Model(spec.inputs, build(recent, CONTEXT_STEPS)(recent.last_steps(spec.inputs)))


def _mean_and_spread(spec: Spec, history: Any) -> tuple[Any, Any]:
    """Return the mean and the spread of each window's known steps.

    With masks or scaling by window, a usual deviation is counted in too, so that even a single step has a spread.
    """
    count, mean, squares = past.moments(history)
    count = ops.maximum(count, 1)
    if not (spec.job.masks or spec.preprocessing.by_window):
        return mean, ops.sqrt(squares / count + _FLAT_VARIANCE)
    share = _USUAL_SPREAD * ops.abs(mean - spec.preprocessing.applied["target"].zero[:, None])
    if spec.preprocessing.by_window:  # the level can be far above the spread, so its share fades as steps are added
        usual = share / ops.sqrt(count)
    else:
        usual = _USUAL_SPREAD if spec.job.scaling.per_series else ops.minimum(share, 1)
    variance = (squares + usual * usual) / count
    return mean, ops.sqrt(ops.where(variance > 1e-13, variance, _FLAT_VARIANCE))  # zeros have no level


def _context(spec: Spec, known: Any, steps: int) -> Any:
    """Return the static inputs and the other columns' past as [batch, width], or None if there are none."""
    job, reach = spec.job, window_of(spec.job).reach
    others = len(job.columns.features) > len(job.columns.target)
    parts = [encoded(spec, "features") if others else None, None if known is None else known[:, :-reach]]
    before = joined([each[:, -steps:] if steps else each for each in parts if each is not None])
    if before is None:
        return encoded(spec, "static")
    reduced = layers.Flatten()(Dense(_STEP_WIDTH)(Dense(_DECODER_WIDTH, "relu")(before)))
    return joined([dropout(spec)(reduced), before[:, -1], encoded(spec, "static")])
