"""A Python source becomes a `tf.data.Dataset` of its rows here, with nothing parsed, scaled or left out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.errors import InputError
from trainer.formats.cells import is_list
from trainer.formats.sources import WHERE, record_batches, shape_of
from trainer.formats.values.texts import as_text
from trainer.tensorflow_import import tf


def rows_dataset(source: object) -> Any:
    """Return a dataset of every row, in order and unbatched: a dict, a tuple or one tensor, as in the source.

    A missing number is NaN and a missing text is empty; times are ISO text. Uneven lists are batched
    as `tf.RaggedTensor`s.
    """
    first = next((batch for batch in record_batches(source) if len(batch) or not callable(source)), None)
    if first is None:
        raise InputError(f"{WHERE} yields no rows, so their form is unknown; yield at least one.")
    if not callable(source):
        return tf.data.Dataset.from_tensor_slices(_tensors(first, dense=True))

    def batches() -> Iterator[Any]:
        for batch in record_batches(source):
            yield _tensors(_like(first, batch), dense=False)

    specs = tf.nest.map_structure(_any_length, _tensors(first, dense=False))
    even = tf.nest.map_structure(lambda values: isinstance(values, tf.Tensor), _tensors(first, dense=True))

    def plain(row: Any, is_even: bool) -> Any:
        return row.to_tensor() if is_even and isinstance(row, tf.RaggedTensor) else row

    def settled(*row: Any) -> Any:
        return tf.nest.map_structure(plain, row if isinstance(specs, tuple) else row[0], even)

    rows = tf.data.Dataset.from_generator(batches, output_signature=specs).unbatch()
    columns = zip(tf.nest.flatten(even), tf.nest.flatten(specs), strict=True)
    if not any(is_even and spec.shape.rank > 1 for is_even, spec in columns):
        return rows
    return rows.map(settled)  # Lists of equal length in the first rows become vectors, which batch densely.


def _any_length(values: Any) -> Any:
    """Return the spec of a tensor with every dimension left unknown."""
    if isinstance(values, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None] * values.shape.rank, values.dtype, values.ragged_rank)
    return tf.TensorSpec([None] * values.shape.rank, values.dtype)


def _like(first: pa.RecordBatch, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return a generator's later batch with the columns and types of its first, or raise InputError."""
    try:
        if set(batch.column_names) <= set(first.column_names):
            columns = [
                batch.column(name).cast(kind) if name in batch.column_names else pa.nulls(len(batch), kind)
                for name, kind in zip(first.column_names, first.schema.types, strict=True)
            ]
            return pa.record_batch(columns, schema=first.schema)
    except pa.ArrowException:
        pass
    before, now = (", ".join(f"{field.name}: {field.type}" for field in each.schema) for each in (first, batch))
    raise InputError(f"{WHERE} began with rows of {before}, and goes on with {now}; keep to one form.")


def _tensors(batch: pa.RecordBatch, dense: bool) -> Any:
    columns = [_tensor(column, dense) for column in batch.columns]
    shape = shape_of(batch)
    if shape == "dict":
        return dict(zip(batch.column_names, columns, strict=True))
    return tuple(columns) if shape == "tuple" else columns[0]


def _tensor(column: pa.Array, dense: bool) -> Any:
    """Return a column as tensors. Lists are ragged, unless `dense` is set and all have the same length."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _tensor(column.dictionary_decode(), dense)
    if pa.types.is_struct(kind):
        return {name: _tensor(field, dense) for name, field in zip(kind.names, column.flatten(), strict=True)}
    if is_list(kind):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        even = dense and len(lengths) > 0 and lengths.min() == lengths.max()

        def rows(items: Any) -> Any:
            if even and isinstance(items, tf.Tensor):
                return tf.reshape(items, [len(column), lengths[0], *items.shape[1:]])
            return tf.RaggedTensor.from_row_lengths(items, lengths)

        return tf.nest.map_structure(rows, _tensor(column.flatten(), dense))
    if pa.types.is_null(kind) or pa.types.is_decimal(kind) or (pa.types.is_boolean(kind) and column.null_count):
        column = column.cast(pa.float64())
    elif pa.types.is_duration(kind):
        return tf.constant(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    elif pa.types.is_temporal(kind):
        column = as_text(column)
    if pa.types.is_primitive(column.type):
        return tf.constant(column.to_numpy(zero_copy_only=False))
    return tf.constant(column.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False), tf.string)
