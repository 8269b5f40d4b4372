"""This module tells what was known of a frame's rows some steps before them, under `columns.issued`.

`partition/versions.py` says how the versions are stored, and what a lead is.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.frame import Frame
from trainer.data.partition.pieces import VALUE, empty
from trainer.data.partition.versions import BEYOND, FURTHEST
from trainer.data.split import Split
from trainer.data.timeline import Step


def versioned(frame: Frame) -> list[str]:
    """Return the names of the frame's columns that have versions."""
    fields = () if frame.versions is None else frame.versions.type.value_type
    return [each.name.removeprefix(VALUE) for each in fields if each.name != BEYOND]


def _earlier(frame: Frame) -> tuple[Array, pa.StructArray]:
    """Return the row of each of the frame's earlier versions, and those versions."""
    assert frame.versions is not None
    return np.repeat(np.arange(len(frame)), np.diff(frame.versions.offsets.to_numpy())), frame.versions.flatten()


def earlier_rows(frame: Frame) -> Frame:
    """Return a frame with a row for each earlier version. Its columns without versions are those of the newest."""
    rows, items = _earlier(frame)
    return frame.with_values({name: items.field(VALUE + name) for name in versioned(frame)}, rows)


@dataclass(frozen=True)
class Index:
    """An Index finds versions among a frame's rows, followed by its `earlier_rows`. It has an entry for each."""

    leads: Array
    firsts: Array  # how far after a row its earlier versions begin, so that the entries can be moved as a whole
    counts: Array

    @classmethod
    def of(cls, frame: Frame) -> "Index":
        """Return the index of a frame that has versions."""
        rows, items = _earlier(frame)
        size, beyond = len(frame) + len(rows), items.field(BEYOND).to_numpy()
        counts = np.bincount(rows, minlength=size)
        firsts = len(frame) + np.cumsum(counts) - counts
        earlier = np.arange(len(frame), size)
        leads = np.full(size, FURTHEST, np.int32)  # A row's oldest version says what is seen before any was issued.
        leads[np.where(earlier == firsts[rows], rows, earlier - 1)] = beyond
        return cls(leads, (firsts - np.arange(size)).astype(np.int32), counts.astype(np.int32))

    def find(self, rows: Array, ahead: Array) -> Array:
        """Return the version of each row that is seen from `ahead` steps before it, where that is not its newest."""
        low = rows + self.firsts[rows]
        high = low + np.maximum(self.counts[rows] - 1, 0)
        while (low < high).any():
            middle = (low + high) // 2
            is_known = self.leads[middle] >= ahead
            low, high = np.where(is_known, low, np.minimum(middle + 1, high)), np.where(is_known, middle, high)
        return np.asarray(low)


def as_known(frame: Frame, ahead: Array | int) -> Frame:
    """Return the frame with each row's values as they are seen from `ahead` steps before it."""
    if frame.versions is None:
        return frame
    index, at, steps = Index.of(frame), np.arange(len(frame)), np.broadcast_to(ahead, len(frame))
    unknown = np.flatnonzero(index.leads[: len(frame)] < steps)
    at[unknown] = index.find(unknown, steps[unknown])
    items = frame.versions.flatten()
    both = {name: pa.concat_arrays([frame.column(name), items.field(VALUE + name)]) for name in versioned(frame)}
    return frame.with_values({name: values.take(at) for name, values in both.items()})


def revised_until(job: Job, step: Step, time: int) -> int:
    """Return a time after which no window reads this one, so that no later version of it counts."""
    return int(step.shift(np.array([time]), job.window.length + 2 if job.window else 0)[0])


def as_trained_on(job: Job, step: Step, split: Split, frame: Frame) -> Frame:
    """Return the frame as it was known when the training part ended, for all that learns from rows and not windows."""
    if frame.versions is None or not job.window:
        return frame
    times = frame["time"]
    stop = min(split.validation_from, split.test_from, split.end, revised_until(job, step, int(times.max())))
    return as_known(frame, (1 - step.between(times, np.full_like(times, stop))).clip(1 - job.window.length, 0))


def first_known(frame: Frame, name: str) -> Array:
    """Return the lead of each row's first value in this column. It is -FURTHEST for a row that never has one."""
    leads = np.where(empty(frame.column(name)), -FURTHEST, FURTHEST)
    if name in versioned(frame):
        rows, items = _earlier(frame)
        lacking = empty(items.field(VALUE + name))
        np.minimum.at(leads, rows[lacking], items.field(BEYOND).to_numpy()[lacking])
    return leads
