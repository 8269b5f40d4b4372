"""Rows are put into a form for storing here, from which the same settings read the same values again."""

import numpy as np
import pyarrow as pa

from trainer.formats.cells import Cells, Faults
from trainer.formats.reading import Chunk, Reading
from trainer.formats.values import lists
from trainer.formats.values.texts import as_text, single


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
            data, numeric = reading.data, kind == "number_list"
            items = lists.split(column, name, numeric, data.list_separator, data.missing, unused)
            every = np.ones(len(items.rows), bool)
            columns[name] = items.gather(as_text(items.values), every, len(column)).filter(kept)
        else:
            columns[name] = as_text(single(column, name, unused)).filter(kept)
    return columns
