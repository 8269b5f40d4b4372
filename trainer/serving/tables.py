"""Tables for people, written so that a spreadsheet runs none of their text."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

_FORMULA = r"^([=+\-@\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _defused(texts: pa.Array) -> pa.Array:
    return pc.if_else(
        pc.match_substring_regex(texts, _NUMBER), texts, pc.replace_substring_regex(texts, _FORMULA, r"'\1")
    )


def as_spreadsheet_text(table: pa.Table) -> pa.Table:
    """Text that begins like a formula gets a leading apostrophe, in the header too. Lists become `[a, b]`."""
    columns = []
    for column in table.columns:
        if pa.types.is_list(column.type):
            column = pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ", "), "]", "")
        columns.append(_defused(column) if pa.types.is_string(column.type) else column)
    return pa.table(columns, _defused(pa.array(table.column_names)).to_pylist())


def write(tables: Iterable[pa.Table], schema: pa.Schema, path: Path, like: str) -> None:
    """As Parquet, CSV or gzipped CSV, by the end of the name `like`."""
    if like.lower().endswith(".parquet"):
        with pq.ParquetWriter(path, schema) as writer:
            for table in tables:
                writer.write_table(table)
        return
    with pa.output_stream(path, compression="gzip" if like.lower().endswith(".gz") else None) as file:
        names = pa.table([pa.array([name]) for name in schema.names], schema.names)
        file.write(_csv_lines(names))
        for table in tables:
            file.write(_csv_lines(table))


def _csv_lines(table: pa.Table) -> pa.Buffer:
    """Arrow quotes all text or none: none, unless some needs it."""
    table = as_spreadsheet_text(table)
    try:
        lines = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
    except pa.ArrowInvalid:
        lines = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False))
    return lines.getvalue()
