"""Numbers beyond `columns.minimum` or `columns.maximum` are clipped to that bound."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job

CLIPPED = "clipped:"  # prefix of the column that counts each row's clipped numbers


def numbers_in(column: pa.Array) -> tuple[Array, Array | None]:
    """Return a column's numbers and, for lists, the row of each."""
    if pa.types.is_list(column.type):
        return column.flatten().to_numpy(), np.repeat(np.arange(len(column)), pc.list_value_length(column).to_numpy())
    return column.to_numpy(), None


def clip(job: Job, name: str, column: pa.Array) -> tuple[pa.Array, Array]:
    """Return the column within its bounds, and how many numbers were moved in each row."""
    if name not in job.columns.bounds:
        return column, np.zeros(len(column), np.int16)
    (lowest, highest), (numbers, rows) = map(np.float32, job.columns.bounds[name]), numbers_in(column)
    clipped, moved = pa.array(np.clip(numbers, lowest, highest)), (numbers < lowest) | (numbers > highest)
    if rows is None:
        return clipped, moved.astype(np.int16)
    offsets = column.offsets.to_numpy()
    lists = pa.ListArray.from_arrays(offsets - offsets[0], clipped, column.type)
    return lists, np.bincount(rows[moved], minlength=len(column)).astype(np.int16)
