"""Arrow arrays from files and programs are cast here to the few types that `values/` can read."""

import json

import pyarrow as pa

from trainer.errors import InputError
from trainer.formats.cells import is_list


def usual(column: pa.Array, where: str, name: str) -> pa.Array:
    """Return the same values in plain types: strings for bytes, lists of one kind, and no dictionaries.

    A pandas period or interval becomes its start. `where` and `name` are the file and the column that errors name.
    """
    kind = _usual_type(column.type)
    try:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if isinstance(column.type, pa.BaseExtensionType):
            return _of_extension(column)
        return column if column.type == kind else column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{where}, column {name!r}: cannot read its {column.type} values ({error}); "
            "give numbers, times, UTF-8 texts or flat lists."
        ) from None


def _usual_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _usual_type(kind.value_type)
    if is_list(kind):
        return pa.list_(_usual_type(kind.value_type))
    outer = str(kind).partition("<")[0]
    if "string" in outer or "binary" in outer or kind == pa.null():
        return pa.string()
    return pa.float32() if kind == pa.float16() else kind


def _of_extension(column: pa.ExtensionArray) -> pa.Array:
    """Return the starts of pandas' periods or intervals, and the values of any other extension type as text."""
    if column.type.extension_name == "pandas.period":
        import pandas as pd

        frequency = json.loads(column.type.__arrow_ext_serialize__())["freq"]
        ordinals = column.storage.fill_null(pd.NaT.value).to_numpy()
        return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())
    if column.type.extension_name == "pandas.interval":
        return column.storage.flatten()[0]
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def register_pandas_types(schema: pa.Schema) -> None:
    """Tell Arrow of pandas' types, if the schema has any. Until then, Parquet gives a period as a bare number."""
    if any((field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas.") for field in schema):
        import pandas as pd

        pa.array(pd.array([], "period[D]"))
