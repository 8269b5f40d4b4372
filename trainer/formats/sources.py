"""This module reads Python objects as tables: dicts, arrays, DataFrames and generator functions."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.errors import InputError
from trainer.formats.arrays import usual
from trainer.formats.cells import is_list
from trainer.formats.names import locate
from trainer.formats.reading import Reading

Shape = Literal["dict", "tuple", "single"]

WHERE = "The source"
_GATHERED = 1024  # rows of a generator in one batch
_KINDS = "a dict of arrays or lists, an (x, y) tuple, a DataFrame, a list of rows or a generator function"


def record_batches(source: object) -> Iterator[pa.RecordBatch]:
    """Yield a source's rows unchanged and in order, as Arrow batches. `shape_of` says what form the rows had."""
    if callable(source):
        yield from _generated(source())
    elif isinstance(source, Iterator):
        raise InputError(f"{WHERE} can be read only once; pass the generator function itself, without calling it.")
    else:
        yield _batch(source)


def shape_of(batch: pa.RecordBatch) -> Shape:
    """Return the form of a batch's rows: a dict of the columns, a tuple of them, or a single value."""
    shape: Shape = batch.schema.metadata[b"shape"].decode()
    return shape


def _is_table(value: object) -> bool:
    return isinstance(value, pa.Table | pa.RecordBatch) or hasattr(value, "reset_index")


def _generated(rows: object) -> Iterator[pa.RecordBatch]:
    if not isinstance(rows, Iterable) or isinstance(rows, Mapping) or _is_table(rows):
        raise InputError(f"{WHERE} is a function that returns {type(rows).__name__}; make it yield rows.")
    for are_tables, run in itertools.groupby(rows, _is_table):
        if are_tables:
            yield from map(_batch, run)
            continue
        # A generator may fill and yield the same dict or array again and again.
        copies = (row.copy() if isinstance(row, dict | list | np.ndarray) else row for row in run)
        while gathered := list(itertools.islice(copies, _GATHERED)):
            yield _batch(gathered)


def _batch(source: Any) -> pa.RecordBatch:
    shape, columns = _columns(source)
    arrays = {name: _array(name, values) for name, values in columns.items()}
    if not arrays:
        raise InputError(f"{WHERE} has no columns; give {_KINDS}.")
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(array)}" for name, array in arrays.items())
        raise InputError(f"{WHERE} has columns of different lengths: {lengths}; give each one value a row.")
    return pa.record_batch(arrays, metadata={"shape": shape})


def _columns(source: Any) -> tuple[Shape, dict[str, Any]]:
    if isinstance(source, Mapping):
        return "dict", {str(name): values for name, values in source.items()}
    if isinstance(source, pa.Table | pa.RecordBatch):
        return "dict", _by_name(source)
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        return "dict", _frame_columns(source)
    if isinstance(source, tuple):
        return "tuple", {str(place): values for place, values in enumerate(source)}
    if isinstance(source, np.ndarray) and source.dtype.names:
        return "dict", {name: source[name] for name in source.dtype.names}
    if isinstance(source, list) and source and isinstance(source[0], Mapping | tuple):
        return _row_columns(source)
    if isinstance(source, list | range) or hasattr(source, "shape"):
        return "single", {"0": source}
    raise InputError(f"{WHERE} is of type {type(source).__name__}; give {_KINDS}.")


def _frame_columns(frame: Any) -> dict[str, Any]:
    """Return a DataFrame's columns, and the levels of its index that have a name or hold times."""
    columns = {str(name): values for name, values in frame.items()}
    if len(columns) < len(frame.columns):
        raise InputError(f"{WHERE} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    index = {}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or values.dtype.kind == "M" or hasattr(values, "to_timestamp"):
            index["index" if name is None else str(name)] = values
    return index | columns


def _row_columns(rows: list[Any]) -> tuple[Shape, dict[str, Any]]:
    rows = [row._asdict() if hasattr(row, "_asdict") else row for row in rows]
    if all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        return "dict", {str(name): [row.get(name) for row in rows] for name in names}
    if not all(isinstance(row, tuple) and len(row) == len(rows[0]) for row in rows):
        raise InputError(f"{WHERE} has rows of different forms; make them all dicts, or tuples of one length.")
    return "tuple", {str(place): list(values) for place, values in enumerate(zip(*rows, strict=True))}


def _array(name: str, values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        return _batch(values).to_struct_array()
    if hasattr(values, "row_splits"):  # a tf.RaggedTensor
        return pa.ListArray.from_arrays(np.asarray(values.row_splits, np.int32), _array(name, values.values))
    if hasattr(values, "numpy"):
        values = values.numpy()
    if str(getattr(values, "dtype", "")).startswith("period"):
        values = getattr(values, "dt", values).to_timestamp()
    if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise InputError(f"{WHERE}, column {name!r}, is the one value {values!r:.60}; give one for each row.")
    if isinstance(values, np.ndarray) and values.ndim > 1:
        flat = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
        return pa.FixedSizeListArray.from_arrays(_array(name, flat), values.shape[1])
    if isinstance(values, np.ndarray) and values.dtype.kind == "M" and values.dtype != "datetime64[D]":
        values = values.astype("datetime64[us]")
    try:
        return _array(name, pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        return _mixed(name, list(values))


def _mixed(name: str, values: list[Any]) -> pa.Array:
    """Return an array of values that have no common Arrow type: as lists if all are lists, and otherwise as text."""
    values = [value.numpy() if hasattr(value, "numpy") else value for value in values]
    values = [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in values]
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    given = [value for value in values if value is not None]
    if all(isinstance(value, list | tuple) for value in given):
        offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, _mixed(name, list(itertools.chain.from_iterable(given))))
    return pa.array([_text(value) for value in values], pa.string())


def _text(value: object) -> str | None:
    if value is None or str(value) in ("<NA>", "NaT") or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def write_source(
    source: object, path: Path, reading: Reading | None = None, inputs: Sequence[str] = (), target: Sequence[str] = ()
) -> None:
    """Write a source as a Parquet file. For a `reading`, its unnamed columns are `inputs` in order, then `target`."""
    import pyarrow.dataset
    import pyarrow.parquet

    pieces, schema = list[str](), pa.schema([])
    for batch in filter(len, record_batches(source)):
        named = _named(batch, reading, inputs, target) if reading else _by_name(batch)
        table = pa.table({name: usual(column, WHERE, name) for name, column in named.items()})
        try:  # a generator's later rows may have further columns, or floats after integers
            schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"{WHERE} changes the type of a column ({error}); give each column one type.") from None
        pieces.append(f"{path}-{len(pieces)}")
        pyarrow.parquet.write_table(table, pieces[-1])
    if not pieces:
        raise InputError(f"{WHERE} has no rows.")
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in pyarrow.dataset.dataset(pieces, schema).to_batches():
            writer.write_batch(batch)


def _by_name(batch: pa.RecordBatch | pa.Table) -> dict[str, pa.Array]:
    return dict(zip(batch.column_names, batch.columns, strict=True))


def _named(
    batch: pa.RecordBatch, reading: Reading, inputs: Sequence[str], target: Sequence[str]
) -> dict[str, pa.Array]:
    """Return a batch's columns by name, naming any unnamed ones after the inputs and the target."""
    shape, columns = shape_of(batch), batch.columns
    both = list(dict.fromkeys([*inputs, *target]))
    if shape == "dict":
        named = _by_name(batch)
        dated = "index" in named and pa.types.is_timestamp(named["index"].type)
        if dated and len(reading.time) == 1 and not locate(WHERE, list(named), reading.time, ()):
            named[reading.time[0]] = named["index"]
        return named
    if shape == "single":
        return _spread(columns[0], both, "a row", reading)
    if len(columns) == 2:
        return _spread(columns[0], inputs, "x", reading) | _spread(columns[1], target, "y", reading)
    if len(columns) != len(both):
        raise InputError(
            f"{WHERE} gives tuples of {len(columns)}; give (x, y), or a value for each of {', '.join(both)}."
        )
    return dict(zip(both, columns, strict=True))


def _spread(column: pa.Array, names: Sequence[str], what: str, reading: Reading) -> dict[str, pa.Array]:
    """Return, by name, the columns that are packed into one as a matrix, a DataFrame or a dict."""
    if pa.types.is_struct(column.type):
        fields = column.type.names
        unnamed = fields == [str(place) for place in range(len(names))] and not set(fields) & set(names)
        return dict(zip(names if unnamed else fields, column.flatten(), strict=True))
    listed = len(names) == 1 and reading.values.get(names[0], "").endswith("list")
    if len(names) == 1 and (listed or not is_list(column.type)):
        return {names[0]: column}
    widths = pc.list_value_length(column).unique().to_pylist() if is_list(column.type) else [1]
    if widths != [len(names)]:
        width = next(width for width in widths if width != len(names))
        raise InputError(
            f"{WHERE}: {what} has {width or 0} columns, and the job names {len(names)}: {', '.join(names)}."
        )
    items = column.flatten()
    return {name: items.take(np.arange(place, len(items), len(names))) for place, name in enumerate(names)}
