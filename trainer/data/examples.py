"""Which rows make an example. An example is known by its origin: the row of its window's last input."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trainer.codec import Array
from trainer.config import Job, Window
from trainer.data.frame import Frame
from trainer.data.partition.assemble import missing
from trainer.data.split import OUTSIDE

Group = Literal["features", "static", "known_future", "target"]
INPUT_GROUPS: tuple[Group, ...] = ("features", "static", "known_future")
GROUPS: tuple[Group, ...] = (*INPUT_GROUPS, "target")
_ONE_ROW = Window(length=1, lead=0, horizon=1)


@dataclass(frozen=True)
class Reach:
    """The rows that a column is read from, counted from the origin. Without `steps`, one row and no time axis."""

    offset: int = 0
    steps: int | None = None


def window_of(job: Job) -> Window:
    return job.window or _ONE_ROW


def columns_of(job: Job, group: Group) -> tuple[str, ...]:
    names: tuple[str, ...] = getattr(job.columns, group)
    return names


def reach_of(job: Job, group: Group) -> Reach:
    window = job.window
    if not window or group == "static":
        return Reach()
    if group == "target":
        return Reach(window.lead, window.horizon)
    return Reach(1 - window.length, window.length if group == "features" else window.span)


def _any_within(marked: Array, origins: Array, reach: Reach) -> Array:
    counts = np.zeros(len(marked) + 1, np.int32)
    np.cumsum(marked, out=counts[1:])
    return np.asarray(counts[origins + (reach.offset + (reach.steps or 1))] > counts[origins + reach.offset])


def holes(job: Job, frame: Frame, group: Group) -> dict[str, Array]:
    """The missing rows of each column that has some. As an input, a missing category is a value."""
    found = {}
    for name in columns_of(job, group):
        if group == "target" or job.columns.type_of(name) == "number":
            absent = missing(frame.target(name) if group == "target" else frame.column(name))
            if absent.any():
                found[name] = absent
    return found


def unbroken(job: Job, frame: Frame, ahead: int) -> Array:
    """The origins whose window, and so many steps after it, lie in one series with no gap.

    Each belongs to the one block that owns its last row.
    """
    whole = frame["own"] & (frame["run"] >= job.window.length + ahead) if job.window else frame["own"]
    return np.flatnonzero(whole) - ahead


def lacking(job: Job, frame: Frame, origins: Array, groups: tuple[Group, ...] = GROUPS) -> Array:
    """Whether each example would use a missing value."""
    lacks = np.zeros(len(origins), bool)
    for group in groups:
        if absent := holes(job, frame, group):
            lacks |= _any_within(np.logical_or.reduce(list(absent.values())), origins, reach_of(job, group))
    return lacks


def blame(job: Job, frame: Frame, origins: Array) -> dict[str, int]:
    """How many of these examples each column's missing values spoil."""
    spoilt: dict[str, Array] = {}
    for group in GROUPS:
        for name, absent in holes(job, frame, group).items():
            spoilt[name] = spoilt.get(name, False) | _any_within(absent, origins, reach_of(job, group))
    return {name: int(marks.sum()) for name, marks in spoilt.items()}


def parts_of(job: Job, row_parts: Array, origins: Array) -> Array:
    """The part that holds all of an example's targets, if it looks back into no later part; else OUTSIDE."""
    window = window_of(job)
    parts = row_parts[origins + window.reach]
    if len(origins) and job.window and row_parts.min() != row_parts.max():
        for part in range(OUTSIDE):
            theirs = np.flatnonzero(parts == part)
            mixed = _any_within(row_parts != part, origins[theirs], reach_of(job, "target"))
            mixed |= _any_within(row_parts > part, origins[theirs], reach_of(job, "known_future"))
            parts[theirs[mixed]] = OUTSIDE
    return np.asarray(parts)


def in_part(job: Job, frame: Frame, row_parts: Array, part: int) -> Array:
    origins = unbroken(job, frame, window_of(job).reach)
    return np.asarray(origins[~lacking(job, frame, origins) & (parts_of(job, row_parts, origins) == part)])


def from_inputs(job: Job, frame: Frame) -> Array:
    """Every origin that a prediction can be made from, whatever its targets."""
    origins = unbroken(job, frame, window_of(job).reach if job.columns.known_future else 0)
    return np.asarray(origins[~lacking(job, frame, origins, INPUT_GROUPS)])
