"""This module turns a batch's inputs into the network's variates: the targets, then the other columns over time.

Static columns are left out, since standardising would make them 0. So are the calendar's waves, since the network finds
cycles without them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.data.examples import window_of
from trainer.features import calendar
from trainer.features.preprocessing import MISSING
from trainer.models.spec import Spec
from trainer.tensorflow_import import tf


class Variates:
    """Variates convert a batch's inputs to what Chronos-2 reads, and its forecasts back to the scaled target."""

    def __init__(self, spec: Spec) -> None:
        job, scalers = spec.job, spec.preprocessing.applied
        features, target = scalers["features"], scalers["target"]
        self._window = window_of(job)
        self.targets = len(target.columns)
        self._order = [features.columns.index(name) for name in dict.fromkeys(target.columns + features.columns)]
        # The network's stand-in for a spread of 0 is in real units, so the scalers' division is undone.
        self._scale = features.scale[self._order].astype(np.float32)
        self._target_scale = target.scale.astype(np.float32)
        self._offset = ((features.center[self._order[: self.targets]] - target.center) / target.scale).astype(
            np.float32
        )
        self._known_scale = scalers["known_future"].scale.astype(np.float32) if "known_future" in scalers else ()
        packed = spec.fields["known_future"].shape[-1] if "known_future" in spec.fields else 0
        self._holidays = list(range(len(self._known_scale) + calendar.width(job.columns.calendar), packed))
        self._categories = {
            name: codes
            for name, codes in spec.categories.items()
            if spec.fields[name].group != "static" and not spec.fields[name].is_list
        }
        self.count = len(self._order) + len(self._known_scale) + len(self._holidays) + len(self._categories)

    def __call__(self, inputs: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the past and the future, each [example, variate, step] with NaN for what is not known."""
        length = self._window.length
        columns = [tf.gather(inputs["features"], self._order, axis=-1) * self._scale]
        if len(self._known_scale):
            columns.append(inputs["known_future"][..., : len(self._known_scale)] * self._known_scale)
        given = [~tf.math.is_nan(each) for each in columns]
        given += [inputs[name][..., None] != MISSING for name in self._categories]
        anything = tf.reduce_any(tf.concat([each[:, :length] for each in given], -1), -1)
        begun = tf.cumsum(tf.cast(anything, tf.int32), 1) > 0

        if self._holidays:
            columns.append(tf.gather(inputs["known_future"], self._holidays, axis=-1))
        for name, codes in self._categories.items():
            columns.append(_target_encoded(inputs[name], codes, columns[0][..., 0])[..., None])
        missing = [[[0, 0], [0, self._window.span - each.shape[1]], [0, 0]] for each in columns]
        padded = [tf.pad(each, pad, constant_values=np.nan) for each, pad in zip(columns, missing, strict=True)]
        values = tf.transpose(tf.concat(padded, -1), [0, 2, 1])
        return tf.where(begun[:, None], values[..., :length], np.nan), values[..., length:]

    def scaled(self, forecasts: Any) -> Any:
        """Turn the network's [example, target, step, level] into scaled values, [example, step, target, level]."""
        values = tf.transpose(forecasts[:, :, -self._window.horizon :], [0, 2, 1, 3])
        return values / self._target_scale[:, None] + self._offset[:, None]


def _target_encoded(codes: Any, size: int, target: Any) -> Any:
    """Replace each code, [example, step], by the example's mean past target in that category.

    The example's overall mean counts as one more step, so that a category without a past has a value too.
    """
    examples = tf.range(tf.shape(codes, tf.int64)[0])[:, None]
    distinct, groups = tf.unique(tf.reshape(examples * size + tf.cast(codes, tf.int64), [-1]))
    groups = tf.ensure_shape(tf.reshape(groups, tf.shape(codes)), codes.shape)
    known = ~tf.math.is_nan(target)
    terms = tf.cast(tf.where(known, target, 0), tf.float64), tf.cast(known, tf.float64)
    mean = tf.math.divide_no_nan(*(tf.reduce_sum(each, 1, keepdims=True) for each in terms))
    total, count = (
        tf.gather(tf.math.unsorted_segment_sum(each, groups[:, : target.shape[1]], tf.size(distinct)), groups)
        for each in terms
    )
    return tf.cast((total + mean) / (count + 1), tf.float32)
