"""This module writes tables as Parquet or CSV. In a CSV file, no text can run as a spreadsheet's formula."""

import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from trainer import storage
from trainer.formats.values.zones import with_offsets
from trainer.monitoring import log

# This also matches a formula that already has apostrophes before it, so that no two texts become the same.
_FORMULA = r"^('*[=+\-@\t\r\n])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_PARTING = r'[,;\t"\r\n]'  # a spreadsheet may part cells at any of these


def _defused(texts: pa.Array) -> pa.Array:
    is_number = pc.match_substring_regex(texts, _NUMBER)
    return pc.if_else(is_number, texts, pc.replace_substring_regex(texts, _FORMULA, r"'\1"))


def as_spreadsheet_text(table: pa.Table) -> pa.Table:
    """Return the table with an apostrophe before each text or name that begins like a formula.

    Lists become `[a, b]`, and times with a zone become text with their offset.
    """
    columns = []
    for column in table.columns:
        if pa.types.is_list(column.type):
            column = pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ", "), "]", "")
        elif pa.types.is_timestamp(column.type) and column.type.tz:
            column = with_offsets(column.combine_chunks())
        columns.append(_defused(column) if pa.types.is_string(column.type) else column)
    return pa.table(columns, _defused(pa.array(table.column_names)).to_pylist())


def write(tables: Iterable[pa.Table], schema: pa.Schema, to: str) -> None:
    """Write the tables as one Parquet, CSV or gzipped CSV file, as the extension of `to` says."""
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        path = Path(folder, "output")
        if to.lower().endswith(".parquet"):
            with pq.ParquetWriter(path, schema) as writer:
                for table in tables:
                    writer.write_table(table)
        else:
            _write_csv(tables, schema, path, to)
        storage.upload(path, to)


def _write_csv(tables: Iterable[pa.Table], schema: pa.Schema, path: Path, to: str) -> None:
    changed, example = 0, ""
    with pa.output_stream(path, compression="gzip" if to.lower().endswith(".gz") else None) as file:
        names = pa.table([pa.array([name]) for name in schema.names], schema.names)
        for table in itertools.chain([names], tables):
            safe = as_spreadsheet_text(table)
            file.write(_csv_lines(safe))
            for before, after in zip(table.columns, safe.columns, strict=True):
                if pa.types.is_string(before.type) and len(texts := before.filter(pc.not_equal(before, after))):
                    changed, example = changed + len(texts), example or texts[0].as_py()
    if changed:
        log.warning(
            f"In {to}, an apostrophe was put before {changed:,} of the texts, such as {example[:60]!r}, so that a "
            "spreadsheet does not run them as formulas. Remove it to join on them, or write .parquet, which keeps "
            "them as they are.",
            changed=changed,
        )


def _csv_lines(table: pa.Table) -> pa.Buffer:
    """Return the rows as CSV. Arrow quotes all text or none, so quotes are used only if some text needs them."""
    texts = (column for column in table.columns if pa.types.is_string(column.type))
    quoted = any(pc.any(pc.match_substring_regex(column, _PARTING)).as_py() for column in texts)
    lines = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    pyarrow.csv.write_csv(table, lines, options)
    return lines.getvalue()
