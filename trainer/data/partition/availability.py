"""Where `columns.available` is 0, nothing could be sold. A target says nothing of demand there, and is made unknown."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.partition.changes import Changes
from trainer.data.partition.pieces import TARGET, VALUE
from trainer.errors import InputError


def refuse_other_values(job: Job, name: str, rows: pa.RecordBatch, place: Callable[[int], str]) -> None:
    """Refuse a value that is neither 0 nor 1. The mean of an aggregated step may lie between them."""
    values = rows[VALUE + name].to_numpy()
    is_odd = (values < 0) | (values > 1)
    if not job.data.aggregate:
        is_odd |= (values > 0) & (values < 1)
    if is_odd.any():
        row = int(np.argmax(is_odd))
        raise InputError(
            f"{place(row)}: the column {name!r} holds {values[row]:g}, and columns.available takes only 0, 1 and empty "
            "cells. Correct it, or map it to one of them with columns.recode."
        )


def unknown_targets(job: Job, values: Mapping[str, pa.Array], own: Array, changes: Changes) -> dict[str, Array]:
    """Return the targets' columns without the values that could not sell, and count the `own` rows that had one."""
    if not job.columns.available:
        return {}
    unavailable = values[VALUE + job.columns.available].to_numpy() == 0
    names = [prefix + name for name in job.columns.target for prefix in (TARGET, VALUE) if prefix + name in values]
    had_target = np.any([~np.isnan(values[TARGET + name].to_numpy()) for name in job.columns.target], 0)
    changes["unavailable"] = int((own & unavailable & had_target).sum())
    return {name: np.where(unavailable, np.float32("nan"), values[name].to_numpy()) for name in names}
