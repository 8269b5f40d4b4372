"""Typed rows are written as serialised `tf.train.Example` messages here, a batch at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from trainer.formats.cells import Cells, Faults, is_list
from trainer.formats.reading import Chunk, Reading
from trainer.formats.values import lists
from trainer.formats.values.texts import as_text, single
from trainer.tensorflow_import import tf

_ITEMS = 1 << 19  # encoded at once, the padding of short lists included


def stored_columns(chunk: Chunk, cells: Cells, reading: Reading) -> dict[str, pa.Array]:
    """Return the columns to store for a chunk's rows.

    Numbers are float32. All else keeps its cells' text, as do meters, which need more digits, and recoded columns,
    which must not be recoded twice.
    """
    kept = ~chunk.left_out
    unused = Faults("", cells)  # the chunk has the account of the bad rows
    columns = {}
    for name, column in cells.columns.items():
        kind = "text" if name in reading.series + reading.time else reading.values[name]
        if kind.startswith("number") and name not in (*reading.recode, *reading.meters):
            columns[name] = chunk.values[name]
        elif kind.endswith("list"):
            items = lists.split(column, name, kind == "number_list", reading.data, unused)
            every = np.ones(len(items.rows), bool)
            columns[name] = items.gather(as_text(items.values), every, len(column)).filter(kept)
        else:
            columns[name] = as_text(single(column, name, unused)).filter(kept)
    return columns


def _descriptors() -> bytes:
    files = FileDescriptorSet()
    for message in (tf.train.Feature, tf.train.Example):
        message.DESCRIPTOR.file.CopyToProto(files.file.add())
    return b"bytes://" + bytes(files.SerializeToString())


_DESCRIPTORS = _descriptors()


def serialised(columns: Mapping[str, pa.Array]) -> Iterator[bytes]:
    """Yield one message for each row.

    The columns hold float32 or text, or lists of them; null text is written empty.
    """
    rows = len(next(iter(columns.values())))
    longest = [pc.max(pc.list_value_length(each)).as_py() if is_list(each.type) else 1 for each in columns.values()]
    width = sum(items or 1 for items in longest)
    step = max(1, _ITEMS // width)
    for start in range(0, rows, step):
        with tf.device("CPU"):
            entries = [_entry(name, column.slice(start, step)) for name, column in columns.items()]
            features = _message("Features", {"feature": tf.concat(entries, 1)}, len(entries))
            messages = _message("Example", {"features": features})
        yield from messages.numpy()[:, 0]


def _message(kind: str, fields: dict[str, Any], counts: Any = 1) -> Any:
    """Return [rows, 1] encoded messages, from fields of [rows, most values] of which each row uses `counts`."""
    rows = next(iter(fields.values())).shape[0]
    sizes = np.broadcast_to(counts, (rows, len(fields))).astype(np.int32)
    values = list(fields.values())
    return tf.io.encode_proto(sizes, values, list(fields), f"tensorflow.{kind}", _DESCRIPTORS)[:, None]


def _entry(name: str, column: pa.Array) -> Any:
    """Return the [rows, 1] encoded entries of one column in an example's map of features."""
    items, lengths = column, np.ones(len(column), np.int32)
    if is_list(column.type):
        items, lengths = column.flatten(), pc.list_value_length(column).to_numpy()
    numeric = items.type == pa.float32()
    flat = (items if numeric else items.fill_null("").cast(pa.binary())).to_numpy(zero_copy_only=False)
    padded = np.full((len(column), max(lengths.max(), 1)), 0 if numeric else b"", flat.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = flat
    kind, field = ("FloatList", "float_list") if numeric else ("BytesList", "bytes_list")
    values = _message(kind, {"value": tf.constant(padded)}, lengths[:, None])
    feature = _message("Feature", {field: values})
    return _message("Features.FeatureEntry", {"key": tf.fill([len(column), 1], name), "value": feature})
