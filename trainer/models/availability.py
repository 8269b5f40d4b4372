"""A finished model applies `columns.available` with these functions, so that its SavedModel takes raw values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.config import Job
from trainer.data.examples import window_of
from trainer.features.inputs import input_fields
from trainer.models import past
from trainer.models.spec import Spec
from trainer.tensorflow_import import tf


def unavailable(job: Job, columns: Mapping[str, Any]) -> Any:
    """Mark the steps to predict at which `columns.available` is 0, as [example, step, 1, 1]."""
    window = window_of(job)
    flags = tf.reshape(columns[str(job.columns.available)], (-1, window.span, 1, 1))
    return flags[:, -window.horizon :] == 0


def with_unknown_past(job: Job, columns: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the raw columns with the targets' past unknown where it could not sell, as the data path has it."""
    names = [name for name in job.columns.target if name in job.columns.features]
    if not (job.columns.available and names):
        return columns
    is_unknown = columns[job.columns.available][:, : window_of(job).length] == 0
    return {**columns, **{name: tf.where(is_unknown, np.nan, columns[name]) for name in names}}


def without_long_closure(spec: Spec, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the scaled inputs for one network. If it reads only recent steps, a long closure would hide all its past.

    So if the window ends with over a quarter of those steps unknown, the earlier ones move up by whole seasons.
    """
    job, length = spec.job, window_of(spec.job).length
    if not (job.columns.available and job.continues_targets and spec.kind.recent) or spec.has_lists_over_time:
        return inputs
    is_known = tf.reduce_any(~tf.math.is_nan(past.of_targets(spec.preprocessing, inputs)), 1)
    closed = tf.argmax(tf.cast(is_known[:, ::-1], tf.int32), 1, tf.int32)[:, None]
    places = tf.range(length) - tf.where(4 * closed > spec.recent_steps, closed - closed % spec.season, 0)
    moved = dict(inputs)
    for name in (name for name, field in input_fields(job).items() if field.reach.steps):
        before = tf.gather(inputs[name], tf.maximum(places, 0), batch_dims=1)
        if name == "features":
            before = tf.where(places[..., None] < 0, np.nan, before)
        moved[name] = tf.concat([before, inputs[name][:, length:]], 1)
    return moved
