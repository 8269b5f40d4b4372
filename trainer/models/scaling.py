"""This module applies a run's scalers and vocabularies in TensorFlow, so that a finished model takes raw columns."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trainer.config import Job
from trainer.data.examples import Group, window_of
from trainer.features.effects import Effects, ordinary
from trainer.features.inputs import input_fields, time_input
from trainer.features.preprocessing import FIRST_CATEGORY, MISSING, UNSEEN, Preprocessing, list_scaler
from trainer.formats import SEPARATOR
from trainer.models.outputs import Outputs, rescaled
from trainer.tensorflow_import import keras, tf


class Lookups:
    """Lookups make the lookup tables of one graph and keep them, since they must be saved with it."""

    def __init__(self) -> None:
        self.made: list[Any] = []

    def places(self, keys: Sequence[str]) -> Callable[[Any], Any]:
        """Return a function from texts to their places among `keys`. Any other text gets `len(keys)`."""
        if not keys:
            return lambda texts: tf.zeros_like(texts, tf.int32)
        entries = tf.lookup.KeyValueTensorInitializer(list(keys), np.arange(len(keys), dtype=np.int32))
        table = tf.lookup.StaticHashTable(entries, len(keys))
        self.made.append(table)
        return table.lookup  # type: ignore[no-any-return]


class Scaling:
    """A Scaling turns raw columns into a network's inputs, and the network's outputs into real units."""

    def __init__(self, job: Job, preprocessing: Preprocessing, lookups: Lookups | None = None) -> None:
        self.job, self.preprocessing, self.lookups = job, preprocessing, lookups or Lookups()
        self._vocabularies = {name: self.lookups.places(words) for name, words in preprocessing.vocabularies.items()}
        self._series = self.lookups.places(preprocessing.series["series"].to_pylist() if job.scaling.per_series else ())

    def with_effects(self, effects: Effects) -> "Scaling":
        """Return a scaling with the same lookup tables and these effects of special days: this one, if it has them."""
        if effects == self.preprocessing.effects:
            return self
        changed = copy.copy(self)
        changed.preprocessing = replace(self.preprocessing, effects=effects)
        return changed

    def series(self, columns: Mapping[str, Any]) -> Any:
        """Return each example's place among the run's series, or None if all series are scaled alike."""
        parts = []
        if self.job.scaling.per_series:
            for name in self.job.columns.series:
                part = columns[name] if columns[name].shape.rank == 1 else columns[name][:, 0]
                parts.append(part if part.dtype == tf.string else tf.as_string(tf.cast(part, tf.int64)))
        return self._series(tf.strings.join(parts, SEPARATOR)) if parts else None

    def is_new(self, series: Any) -> Any:
        """Mark the examples of series that training never saw. Return None unless each series has its own scale."""
        if series is None or "target" not in self.preprocessing.typical:
            return None
        return tf.gather(
            np.append(self.preprocessing.is_new(self.preprocessing.series["key"].to_numpy()), True), series
        )

    def inputs(self, columns: Mapping[str, Any], series: Any, counted: Any) -> tuple[dict[str, Any], Any]:
        """Return the scaled numbers and the codes, as in a training batch, and the special days' factors ahead.

        The factors are [example, step, target], or None if there are no effects. Holidays count where `counted` is 1.
        """
        inputs, (columns, factors) = {}, self._ordinary(columns, counted)
        for key, field in input_fields(self.job).items():
            if field.column is None:
                assert field.group
                inputs[key] = self._packed(field.group, columns, series, counted)
                continue
            given = columns[field.column]
            values = given.flat_values if field.is_list else given
            if field.dtype == "int32":
                values = self._codes(field.column, values)
            else:
                values = self._scaled(list_scaler(field.column), values[:, None], series)[:, 0]
            inputs[key] = given.with_flat_values(values) if field.is_list else values
        return inputs, factors

    def real_units(self, outputs: Outputs, series: Any) -> Outputs:
        """Return class shares, or numbers in real units with the quantiles in order."""
        if self.job.classifies:
            return {"shares": tf.nn.softmax(outputs["logits"])}
        center, scale = self._affine("target", series)
        outputs = {name: tf.sort(each) if each.shape[-1] > 1 else each for name, each in outputs.items()}
        outputs = rescaled(outputs, scale[:, None], center[:, None])
        if (logged := self.preprocessing.scalers["target"].log[:, None]).any():
            for name, values in outputs.items():
                undone = ~tf.math.is_nan(values) & logged  # clipping may lose a NaN
                outputs[name] = tf.where(undone, tf.math.expm1(tf.clip_by_value(values, 0, 80)), values)
        return outputs

    def _ordinary(self, columns: Mapping[str, Any], counted: Any) -> tuple[dict[str, Any], Any]:
        """Return the columns without the effects of special days, and the factors that put those into a forecast."""
        job, window, effects = self.job, window_of(self.job), self.preprocessing.effects
        if not effects.targets:
            return dict(columns), None
        seconds, plain, ahead = tf.reshape(columns[time_input(job)], (-1, window.span)), dict(columns), []
        for name in job.columns.target:
            factors = effects.factors_of_windows(name, seconds, columns.get(name), tf, counted)
            ahead.append(factors[:, -window.horizon :])
            if name in job.columns.features:
                plain[name] = ordinary(columns[name], factors[:, : window.length], job.masks, tf)
        return plain, tf.stack(ahead, -1)

    def _codes(self, name: str, texts: Any) -> Any:
        places = self._vocabularies[name](texts)
        known = places < len(self.preprocessing.vocabularies[name])
        return tf.where(texts == "", MISSING, tf.where(known, places + FIRST_CATEGORY, UNSEEN))

    def _packed(self, group: Group, columns: Mapping[str, Any], series: Any, counted: Any) -> Any:
        parts = []
        if scaler := self.preprocessing.scalers.get(group):
            parts.append(self._scaled(group, tf.stack([columns[name] for name in scaler.columns], -1), series))
        if group == "known_future" and self.job.columns.from_time:
            parts.append(self.preprocessing.calendar(self.job.columns, columns[time_input(self.job)], tf, counted))
        return tf.concat(parts, -1)

    def _scaled(self, group: str, values: Any, series: Any) -> Any:
        center, scale = self._affine(group, series)
        if values.shape.rank == 3:
            center, scale = center[:, None], scale[:, None]
        return self.preprocessing.scalers[group].apply(values, center, scale, keras.ops)

    def _affine(self, group: str, series: Any) -> list[Any]:
        """Return the centres and the scales, each [example or 1, column]."""
        overall = [each[None].astype(np.float32) for each in self.preprocessing.affine(group)]
        own = self.preprocessing.affine(group, self.preprocessing.series["key"].to_numpy())
        if own[0].ndim == 1:
            return overall
        # The row after the known series is for all others.
        return [tf.gather(np.vstack(rows, dtype=np.float32), series) for rows in zip(own, overall, strict=True)]
