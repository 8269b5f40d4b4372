"""The SavedModel cleans raw values as the data path does.

This module repeats that cleaning in TensorFlow operations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.config import Job
from trainer.data.examples import window_of
from trainer.formats.values.numbers import LAST_COMMA, PLAIN, marker_values, number
from trainer.formats.values.texts import HARD_SPACE, SPACE, plain_word
from trainer.models.scaling import Lookups
from trainer.serving.interface import Interface
from trainer.tensorflow_import import tf


@dataclass(frozen=True)
class FlatColumns:
    """FlatColumns hold a batch by column. A list column is one vector of all its items, and the length of each list."""

    values: dict[str, Any]
    lengths: dict[str, Any]


class Cleaner:
    """A Cleaner applies the missing markers, `recode`, the bounds, `fill` and `defaults` to a batch of raw columns."""

    def __init__(self, job: Job, interface: Interface, lookups: Lookups) -> None:
        self._job, self._fields = job, interface.fields
        self._recodes = {}
        for name, field in self._fields.items():
            if field.dtype == "string" and (changes := self._text_changes(name)):
                self._recodes[name] = lookups.places(list(changes)), list(changes.values())

    def __call__(self, raw: FlatColumns) -> FlatColumns:
        """Return the batch as the data path would have prepared it."""
        columns, cleaned = self._job.columns, FlatColumns(dict(raw.values), {})
        for name, field in self._fields.items():
            if field.dtype == "int64":
                continue
            recode = self._texts if field.dtype == "string" else self._numbers
            given = values = recode(name, raw.values[name])
            if field.is_list:
                values, cleaned.lengths[name] = _without_absent(name, values, raw.lengths[name])
            elif field.reach.steps and (limit := columns.fill.get(name)):
                values = self._filled(values, field.reach.steps, limit)
            if (default := columns.defaults.get(name)) is not None:
                values = tf.where(_absent(values), default if field.dtype == "string" else float(default), values)
            if self._job.masks and values is not given and field.reach.steps and not field.is_list:
                values = tf.where(self._present_steps(raw)[:, : field.reach.steps], values, given)
            cleaned.values[name] = values
        return cleaned

    def _filled(self, values: Any, steps: int, limit: int) -> Any:
        """Return the values with `columns.fill` applied.

        In the steps ahead it fills holes in a plan, but not a plan that is missing altogether. Under masking it fills
        nothing there.
        """
        filled, ahead = _carried_forward(values, steps, limit), np.arange(steps) >= window_of(self._job).length
        if not ahead.any():
            return filled
        unplanned = True if self._job.masks else tf.reduce_all(_absent(values) | ~ahead, 1, keepdims=True)
        return tf.where(unplanned & tf.constant(ahead), values, filled)

    def _present_steps(self, raw: FlatColumns) -> Any:
        """Return a [batch, span] mask of the steps that stand for rows, and so get fills and defaults.

        A step without any value is absent. Under `data.gaps: fill`, or with only one column over time, only the steps
        before the first value are absent.
        """
        job, span = self._job, window_of(self._job).span
        names = job.columns.features + job.columns.planned
        known = [tf.cast(_known(raw, name), tf.int32) for name in names]
        counts = tf.add_n([tf.pad(each, [[0, 0], [0, span - each.shape[1]]]) for each in known])
        return (tf.cumsum(counts, 1) if job.data.gaps == "fill" or len(names) == 1 else counts) > 0

    def _markers(self, name: str) -> tuple[str, ...]:
        return () if name in self._job.columns.series else self._job.data.missing

    def _text_changes(self, name: str) -> dict[str, str]:
        changes = dict.fromkeys(self._markers(name)) | self._job.columns.recode.get(name, {})
        return {plain_word(old): new or "" for old, new in changes.items()}

    def _texts(self, name: str, given: Any) -> Any:
        trimmed = tf.strings.regex_replace(given, f"^{SPACE}+|{SPACE}+$", "")
        texts = values = tf.strings.regex_replace(trimmed, HARD_SPACE, " ")
        if len(markers := marker_values(self._markers(name))):  # -9999.0 is the marker -9999
            words = tf.strings.regex_replace(texts, LAST_COMMA, r".\1")
            short = tf.strings.length(words) < 32  # TensorFlow fails on a longer number
            numbers = tf.strings.to_number(tf.where(short & tf.strings.regex_full_match(words, PLAIN), words, "nan"))
            values = tf.where(tf.reduce_any(numbers[..., None] == markers, -1), "", values)
        if name in self._recodes:
            find, replacements = self._recodes[name]
            places = find(texts)
            values = tf.where(places < len(replacements), tf.gather([*replacements, ""], places), values)
        return values

    def _numbers(self, name: str, given: Any) -> Any:
        values = given
        if len(markers := marker_values(self._job.data.missing)):
            values = tf.where(tf.reduce_any(given[..., None] == markers, -1), np.nan, values)
        for old, new in self._job.columns.recode.get(name, {}).items():
            replacement = number(new or "")
            if not old.strip():
                matches = tf.math.is_nan(given)
            elif (value := number(old)) is not None:
                matches = given == value
            else:
                continue  # a word, which a float input cannot hold
            values = tf.where(matches, np.nan if replacement is None else replacement, values)
        if name not in self._job.columns.bounds:
            return values
        lowest, highest = self._job.columns.bounds[name]
        return tf.where(values < lowest, lowest, tf.where(values > highest, highest, values))  # a NaN stays


def _absent(values: Any) -> Any:
    return values == "" if values.dtype == tf.string else tf.math.is_nan(values)


def _known(columns: FlatColumns, name: str) -> Any:
    return columns.lengths[name] > 0 if name in columns.lengths else ~_absent(columns.values[name])


def _without_absent(name: str, items: Any, lengths: Any) -> tuple[Any, Any]:
    """Return the items that are not missing, and the lists' new lengths."""
    flat_lengths = tf.reshape(lengths, [-1])
    fits = (tf.reduce_sum(flat_lengths) == tf.size(items, tf.int64)) & tf.reduce_all(flat_lengths >= 0)
    message = f"The lengths of the list {name!r} must add up to its number of items, and none may be negative."
    with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[message])]):
        ends = tf.cumsum(flat_lengths)
    present = ~_absent(items)
    before = tf.pad(tf.cumsum(tf.cast(present, tf.int64)), [[1, 0]])  # present items before each place
    kept = tf.gather(before, ends) - tf.gather(before, ends - flat_lengths)
    return tf.gather_nd(items, tf.where(present)), tf.ensure_shape(tf.reshape(kept, tf.shape(lengths)), lengths.shape)


def _carried_forward(values: Any, steps: int, limit: int) -> Any:
    """Return [batch, steps] values, in which a missing one takes the last known value at most `limit` steps back."""
    places = np.arange(steps, dtype=np.int32)
    last_known = tf.where(_absent(values), -steps - limit, places)
    for power in range(min(limit, steps).bit_length()):  # a running maximum, by doubling
        last_known = tf.maximum(last_known, tf.gather(last_known, np.maximum(places - 2**power, 0), axis=1))
    return tf.gather(values, tf.where(places - last_known <= limit, last_known, places), batch_dims=1)
