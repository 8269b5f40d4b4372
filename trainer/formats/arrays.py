"""Arrow arrays from files and programs are cast here to the few types that `values/` can read."""

import pyarrow as pa

from trainer.errors import InputError
from trainer.formats.cells import is_list
from trainer.formats.values import periods


def usual(column: pa.Array, where: str, name: str) -> pa.Array:
    """Return the same values in plain types: strings for bytes, lists of one kind, and no dictionaries.

    A pandas period or interval becomes its start. `where` and `name` are the file and the column that errors name.
    """
    kind = _usual_type(column.type)
    try:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if isinstance(column.type, pa.BaseExtensionType):
            if (starts := periods.typed_starts(column)) is not None:
                return starts
            values = [None if value is None else str(value) for value in column.to_pylist()]
            return pa.array(values, pa.string())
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
    if "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0] or kind == pa.null():
        return pa.string()
    return pa.float32() if kind == pa.float16() else kind
