"""This module says which rows make an example. An example is known by its origin: the row of its last input."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trainer.codec import Array
from trainer.config import Job, Window
from trainer.data import known
from trainer.data.frame import Frame
from trainer.data.partition.pieces import empty, missing
from trainer.data.partition.versions import FURTHEST
from trainer.data.split import OUTSIDE

Group = Literal["features", "static", "known_future", "target"]
INPUT_GROUPS: tuple[Group, ...] = ("features", "static", "known_future")
GROUPS: tuple[Group, ...] = (*INPUT_GROUPS, "target")
_ONE_ROW = Window(length=1, lead=0, horizon=1)


@dataclass(frozen=True)
class Reach:
    """A Reach is the rows that an example reads of a column: `steps` rows, from `offset` rows after its origin.

    If `steps` is None, it is one row, and the column has no time axis.
    """

    offset: int = 0
    steps: int | None = None


def window_of(job: Job) -> Window:
    """Return the job's window or, for a job without one, a window of a single row."""
    return job.window or _ONE_ROW


def columns_of(job: Job, group: Group) -> tuple[str, ...]:
    """Return the names of the job's columns in one group, such as `features`."""
    names: tuple[str, ...] = getattr(job.columns, group)
    return names


def reach_of(job: Job, group: Group) -> Reach:
    """Return the rows that an example reads of this group's columns."""
    window = job.window
    if not window or group == "static":
        return Reach()
    if group == "target":
        return Reach(window.lead, window.horizon)
    return Reach(1 - window.length, window.length if group == "features" else window.span)


def count_within(marked: Array, origins: Array, reach: Reach) -> Array:
    """Return how many of the rows that each example reads are marked."""
    counts = np.zeros(len(marked) + 1, np.int32)
    np.cumsum(marked, out=counts[1:])
    return np.asarray(counts[origins + (reach.offset + (reach.steps or 1))] - counts[origins + reach.offset])


def _any_within(marked: Array, origins: Array, reach: Reach) -> Array:
    return count_within(marked, origins, reach) > 0


def _count_too_late(leads: Array, origins: Array, reach: Reach) -> Array:
    """Return how many of the rows that each example reads have a value, but not yet at its origin.

    `leads` is what `known.first_known` returns.
    """
    rows = np.flatnonzero((leads > -FURTHEST) & (leads < reach.offset + (reach.steps or 1) - 1))
    firsts, stops = rows - reach.offset - (reach.steps or 1) + 1, rows - np.maximum(leads[rows], reach.offset - 1)
    begun, ended = (np.bincount(each.clip(0, len(leads)), minlength=len(leads) + 1) for each in (firsts, stops))
    return np.asarray(np.cumsum(begun - ended)[origins])


def _too_late(job: Job, frame: Frame, origins: Array, group: Group) -> dict[str, Array]:
    """Return, for each of the group's numbers with versions, whether each example reads a row before it has one."""
    names = [name for name in known.versioned(frame) if name in columns_of(job, group)]
    return {
        name: _count_too_late(known.first_known(frame, name), origins, reach_of(job, group)) > 0
        for name in names
        if job.columns.type_of(name) == "number"
    }


def holes(job: Job, frame: Frame, group: Group) -> dict[str, Array]:
    """Return a mask of the missing rows for each of the group's columns that has some.

    An input counts only under `columns.holes: drop`, and only if it is a number: a missing category is a value.
    """
    names = columns_of(job, group)
    if group == "target":
        masks = {name: missing(frame.target(name)) for name in names}
    elif job.columns.holes == "drop":
        masks = {name: missing(frame.column(name)) for name in names if job.columns.type_of(name) == "number"}
    else:
        return {}
    return {name: absent for name, absent in masks.items() if absent.any()}


def unbroken(job: Job, frame: Frame, ahead: int) -> Array:
    """Return the origins whose window, with the `ahead` steps after it, lies in one series and has no gap.

    An origin is returned only by the block that owns the last of those rows.
    """
    ends = frame["ends"]
    return np.flatnonzero(ends & (frame["run"] >= job.window.length + ahead) if job.window else ends) - ahead


def known_steps(job: Job, frame: Frame, origins: Array) -> Array:
    """Return how many steps of each padded window count towards `window.min_length`."""
    names, reach = job.history_columns, reach_of(job, "features")
    present = [~empty(frame.column(name)) for name in names] or [frame["real"]]
    counts = count_within(np.logical_or.reduce(present), origins, reach)
    if set(names) & set(known.versioned(frame)):
        counts -= _count_too_late(np.maximum.reduce([known.first_known(frame, name) for name in names]), origins, reach)
    return counts


def too_short(job: Job, frame: Frame, origins: Array) -> Array:
    """Return whether each example has fewer known steps than `window.min_length`."""
    least = window_of(job).min_length
    return known_steps(job, frame, origins) < least if least else np.zeros(len(origins), bool)


def has_target(job: Job, frame: Frame) -> Array:
    """Return whether each row has a value of any target."""
    return np.asarray(np.logical_or.reduce([~missing(frame.target(name)) for name in job.columns.target]))


def unavailable(job: Job, frame: Frame) -> Array:
    """Return whether `columns.available` is 0 in each row. A row without a value for it could sell."""
    name = job.columns.available
    return np.asarray(frame.column(name).to_numpy() == 0) if name else np.zeros(len(frame), bool)


def in_future(job: Job, frame: Frame, origins: Array, last_target: int) -> Array:
    """Return whether each example's horizon runs past the data's last target or, without times, past its series."""
    ends = origins + window_of(job).reach
    if not job.columns.time:
        return np.asarray(~frame["real"][ends])
    late = frame["time"][ends] > last_target
    return np.asarray(late & ~has_target(job, frame)[ends] if late.any() else late)


def unusable(job: Job, frame: Frame, origins: Array, last_target: int) -> Array:
    """Return whether missing values rule each example out."""
    if not job.masks:
        return lacking(job, frame, origins)
    unlabelled = ~_any_within(has_target(job, frame), origins, reach_of(job, "target"))
    return np.asarray(unlabelled | too_short(job, frame, origins) | in_future(job, frame, origins, last_target))


def lacking(job: Job, frame: Frame, origins: Array, groups: tuple[Group, ...] = GROUPS) -> Array:
    """Return whether each example would read a missing value in one of these groups."""
    lacks = np.zeros(len(origins), bool)
    for group in groups:
        if absent := holes(job, frame, group):
            lacks |= _any_within(np.logical_or.reduce(list(absent.values())), origins, reach_of(job, group))
        for is_too_late in _too_late(job, frame, origins, group).values():
            lacks |= is_too_late
    return lacks


def lost_by_column(job: Job, frame: Frame, origins: Array) -> dict[str, int]:
    """Return, by column, how many of these examples read a missing value of it."""
    if not len(origins):
        return {}
    lost: dict[str, Array] = {}
    for group in ("target",) if job.masks else GROUPS:
        for name, absent in holes(job, frame, group).items():
            lost[name] = lost.get(name, False) | _any_within(absent, origins, reach_of(job, group))
        for name, is_too_late in _too_late(job, frame, origins, group).items():
            lost[name] = lost.get(name, False) | is_too_late
    return {name: int(marks.sum()) for name, marks in lost.items()}


def parts_of(job: Job, frame: Frame, row_parts: Array, origins: Array) -> Array:
    """Return the index of each example's part, which is the part that holds all its targets.

    It is OUTSIDE if the targets lie in several parts, or if the example reads a row of a later part.
    """
    window = window_of(job)
    parts = row_parts[origins + window.reach]
    if len(origins) and job.window and row_parts.min() != row_parts.max():
        for part in range(OUTSIDE):
            theirs = np.flatnonzero(parts == part)
            mixed = _any_within(row_parts != part, origins[theirs], reach_of(job, "target"))
            mixed |= _any_within((row_parts > part) & frame["real"], origins[theirs], reach_of(job, "known_future"))
            parts[theirs[mixed]] = OUTSIDE
    return np.asarray(parts)


def in_part(job: Job, frame: Frame, row_parts: Array, part: int, last_target: int) -> Array:
    """Return the origins of the frame's usable examples in the part with this index."""
    origins = unbroken(job, frame, window_of(job).reach)
    origins = origins[~unusable(job, frame, origins, last_target)]
    return np.asarray(origins[parts_of(job, frame, row_parts, origins) == part])


def from_inputs(job: Job, frame: Frame) -> Array:
    """Return every origin whose inputs are complete, whether or not its targets are known."""
    origins = unbroken(job, frame, window_of(job).reach if job.columns.known_future else 0)
    return np.asarray(origins[~lacking(job, frame, origins, INPUT_GROUPS)])
