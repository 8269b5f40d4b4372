"""This module encodes categories and lists as numbers, and joins them to the numeric inputs of their group."""

import math
from typing import Any

from trainer.data.examples import Group
from trainer.features.inputs import numbers_of
from trainer.models.layers import Dropout, Embedding
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras, tf


def dropout(spec: Spec) -> Any:
    """Return a dropout layer with the job's rate."""
    return Dropout(spec.model.dropout, spec.job.train.batch_size)


class ListSummary(keras.layers.Layer):  # type: ignore[misc]
    """A ListSummary turns a list into log1p of its length, and its mean embedding or its mean, minimum and maximum.

    An empty list gives zeros. `codes` is the size of the vocabulary for a list of categories, and None for numbers.
    """

    def __init__(self, codes: int | None) -> None:
        super().__init__(autocast=False)
        self.embedding = Embedding(codes) if codes else None
        self.width = 1 + (self.embedding.output_dim if self.embedding else 3)

    def build(self, shape: Any) -> None:
        """Create the embedding's weights, if the lists hold categories."""
        if self.embedding:
            self.embedding.build()

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Return the input's shape, with the summary's width in place of the list axis."""
        return (*shape[:-1], self.width)

    def call(self, lists: Any) -> Any:
        """Return the summary of each list in a ragged tensor."""
        innermost = lists.values if lists.ragged_rank == 2 else lists  # one list for each example and step
        rows, count = innermost.value_rowids(), innermost.nrows()
        lengths = tf.cast(innermost.row_lengths(), tf.float32)[:, None]
        items = tf.cast(self.embedding(innermost.values), tf.float32) if self.embedding else innermost.values[:, None]
        summaries = [tf.math.log1p(lengths), tf.math.unsorted_segment_sum(items, rows, count) / tf.maximum(lengths, 1)]
        if not self.embedding:
            for extreme in (tf.math.unsorted_segment_min, tf.math.unsorted_segment_max):
                summaries.append(tf.where(lengths > 0, extreme(items, rows, count), 0))
        summary = tf.reshape(tf.concat(summaries, -1), (-1, *lists.shape[1:-1], self.width))
        return tf.cast(summary, self.compute_dtype)


def joined(tensors: list[Any]) -> Any:
    """Concatenate the tensors on the last axis, skipping each None. Return None if there is no tensor."""
    present = [tensor for tensor in tensors if tensor is not None]
    return keras.layers.Concatenate()(present) if len(present) > 1 else next(iter(present), None)


def unmasked(values: Any) -> tuple[Any, Any]:
    """Return the values with 0 for each NaN, and a mask that is 1 where a value is known and 0 elsewhere."""
    unknown = keras.ops.isnan(values)
    return keras.ops.where(unknown, 0.0, values), 1 - keras.ops.cast(unknown, "float32")


def encoded(spec: Spec, group: Group) -> Any:
    """Return a group's inputs as one tensor, [batch, width] or [batch, steps, width], or None if it has none.

    The numeric columns come first.
    """
    return joined([_encoded_input(spec, name) for name, field in spec.fields.items() if field.group == group])


def _encoded_input(spec: Spec, name: str) -> Any:
    tensor, codes = spec.inputs[name], spec.categories.get(name)
    if spec.fields[name].is_list:
        return ListSummary(codes)(tensor)
    if codes:
        train = spec.job.train
        is_lazy = train.optimizer == "lazy_adam" and codes > train.batch_size * math.prod(spec.fields[name].shape)
        return Embedding(codes, name if is_lazy else None)(tensor)
    group = spec.fields[name].group
    if spec.job.takes_holes and group and (numbers := len(numbers_of(spec.job, group))):
        values, known = unmasked(tensor)
        return joined([values, known[..., :numbers]])  # the calendar is always known
    return tensor
