"""This package reads CSV, Parquet and TFRecord files into typed columns.

Each format is first cut into `Cells`, and `values/` then types the cells of all formats in the same way. Start with
`files.py`. `reading.py` defines what a reader is asked for and what it returns. `sources.py` writes Python objects
as Parquet, so that they are read in the same way.
"""

from trainer.formats.files import read_file
from trainer.formats.reading import ARROW_TYPES, SEPARATOR, BadRow, Chunk, ColumnKind, Reading

__all__ = [
    "ARROW_TYPES",
    "SEPARATOR",
    "BadRow",
    "Chunk",
    "ColumnKind",
    "Reading",
    "read_file",
]
