"""Missing values are carried forward by `columns.fill`, or else given their `columns.defaults`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.data.partition import wild
from trainer.data.partition.arrivals import ABSENT
from trainer.data.partition.pieces import TARGET, VALUE, empty, missing
from trainer.data.partition.sketch import place_in_run
from trainer.data.timeline import Step

CARRIED = "carried:"  # prefix of the column that marks the known-future values which `columns.fill` supplied


def with_default(job: Job, name: str, column: pa.Array, where: Array | bool = True) -> pa.Array:
    """Return the column with its `columns.defaults` value in the missing cells among `where`."""
    if (default := job.columns.defaults.get(name)) is None:
        return column
    value = float(default) if pa.types.is_floating(column.type) else default
    return pc.if_else(missing(column) & where, pa.scalar(value, column.type), column)


def takes_future_rows(job: Job) -> bool:
    """Return whether the data may hold rows for future steps, with their known inputs or only their times."""
    return bool(job.columns.known_future or job.masks or (job.window and job.window.step == "observed"))


def _marking_the_past(job: Job) -> tuple[str, ...]:
    """Return the columns whose last value shows how far a series has come, under `window.min_length`."""
    return job.history_columns if job.columns.features else job.columns.target


def filled(
    job: Job, step: Step, names: Iterable[str], rows: pa.RecordBatch, breaks: Array, own: Array, last_target: int
) -> tuple[dict[str, Any], int, int]:
    """Return the value columns after `columns.fill` and `columns.defaults`, and how many cells each supplied.

    `breaks` marks the rows that begin a series, and `own` the rows that are counted.
    """
    times = rows["time"].to_numpy()
    values: dict[str, Any] = {}
    carried = defaulted = 0
    seen = np.zeros(len(rows), bool)
    for name in sorted(names):
        observed = column = rows[VALUE + name]
        is_masked = np.zeros(len(rows), bool)
        if wild.WILD + name in rows.schema.names:  # a wild value still shows how far its series has come
            values[wild.WILD + name] = rows[wild.WILD + name]
            is_masked = ~missing(rows[wild.WILD + name])
        if ABSENT + name in rows.schema.names:  # and so does a step that has not arrived
            is_masked |= rows[ABSENT + name].to_numpy(zero_copy_only=False)
        seen |= is_masked & (name in (_marking_the_past(job) if job.masks else job.columns.features))
        if name in job.columns.features and takes_future_rows(job) and not job.masks:
            seen |= ~missing(column) if not pa.types.is_list(column.type) else False
        if job.columns.fill.get(name):
            absent = missing(column)
            last_known = np.arange(len(rows)) - place_in_run(~absent | breaks)
            near = step.between(times[last_known], times) <= job.columns.fill[name]
            if job.masks and name in job.columns.planned:  # a hole in the plan stays unknown
                near &= times <= last_target
            column = column.take(np.where(near, last_known, np.arange(len(rows))))
            if name in job.columns.known_future:
                values[CARRIED + name] = absent & ~missing(column)
            carried += int((own & absent & ~missing(column)).sum())
        if name in job.columns.defaults:
            defaulted += int((own & ~is_masked & missing(observed if name in job.columns.target else column)).sum())
        if name in job.columns.target:
            values[TARGET + name] = with_default(job, name, observed, times <= last_target)
            if is_masked.any():
                values[TARGET + name] = pc.if_else(is_masked, np.float32("nan"), values[TARGET + name])
        if name not in job.columns.target or name in job.columns.inputs:
            values[VALUE + name] = with_default(job, name, column)
        if job.masks and name in _marking_the_past(job):
            seen |= ~empty(values.get(TARGET + name, observed))
    if takes_future_rows(job):
        values["seen"] = seen  # tells the past from the rows that only hold the known future
    return values, carried, defaulted
