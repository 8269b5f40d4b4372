"""Under `data.aggregate`, this module puts every time on a step, and finds the steps that are incomplete."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import DAY, HOUR, WEEK
from trainer.data import hashing
from trainer.data.partition.sketch import least, run_starts
from trainer.data.schedule import first_day, month_of
from trainer.data.timeline import LATEST, Step
from trainer.formats.values.zones import Zone

UNTIL = "until"  # under time_mean, the column of the last step in which a row's values may still hold
_MONDAY = 4 * DAY  # the first Monday since 1970
_SAMPLE = 512
_STAMP_BITS = np.uint64(16)  # The low bits of a sampled item hash its time, and the others its series and step.
_EDGE_STEPS = 64  # The first and the last step are each compared with this many steps at their end of the data.
_FENCE = 3.5  # times the usual change of a margin; rows at random times pass it once in some 250 steps
_LEAST_SHARE = 0.02  # A step that lacks less than this share of its length counts as whole.


class Stamps(TypedDict):
    """Stamps sums up where the times lie within their steps. It is the same however the rows are cut into files."""

    rows: int
    close: int  # the rows that lie close to the start of a step
    early: int  # the close rows that come before that start
    sample: Array  # hashes of some of the close rows
    edges: Array  # [step, 4]: its start, the margin before its first row and after its last, and its rows


@dataclass(frozen=True)
class Grid:
    """A Grid is a sequence of steps that begin at midnight, on Monday or on a month's first day, in a zone."""

    length: str  # as window.step gives it
    zone: str = ""
    nearest: bool = False  # whether a time belongs to the nearest step, and not to the one that it falls in
    exact: bool = False  # whether the times are those of changes, which never stand for the nearest step

    @classmethod
    def of(cls, job: Job) -> "Grid | None":
        """Return the grid that the job asks for, or None if it does not aggregate."""
        if not job.window or not job.data.aggregate:
            return None
        return cls(str(job.window.step), job.data.timezone or "", exact="time_mean" in job.data.aggregate.values())

    def step(self, dated: bool) -> Step:
        """Return the grid's step. `dated` says whether the times are dates or plain numbers."""
        return _step(self.length, self.zone if dated else "", dated)

    def place(self, keys: Array, times: Array, dated: bool, counted: Array) -> tuple[Array, Stamps]:
        """Return the step of each time, and their Stamps. Only the `counted` rows tell how far the data reaches."""
        step = self.step(dated)
        starts = floor(step, times)
        coded = pc.dictionary_encode(pa.array(starts))
        distinct, places = coded.dictionary.to_numpy(), coded.indices.to_numpy()
        ends = step.shift(distinct, 1)[places]
        since, until = times - starts, ends - times

        tolerance = min(step.length // 4, HOUR) if dated else step.length // 4
        close = np.flatnonzero(np.minimum(since, until) < tolerance)
        early = until[close] < since[close]
        hashes = hashing.of_places(keys[close], np.where(early, ends[close], starts[close]))
        sample = hashes >> _STAMP_BITS << _STAMP_BITS | hashing.mix(times[close]) >> (np.uint64(64) - _STAMP_BITS)

        rows = slice(None) if counted.all() else counted
        edges = _edges(distinct, places[rows], since[rows], until[rows], 1)
        early_rows = 0 if self.exact else int(early.sum())
        stamps = Stamps(rows=len(times), close=len(close), early=early_rows, sample=least(sample, _SAMPLE), edges=edges)
        return np.where(until < since, ends, starts) if self.nearest else starts, stamps


@cache
def _step(length: str, name: str, dated: bool) -> Step:
    """Return a step that keeps to the zone's clocks if it is whole days, or hours whose start is never skipped."""
    step, zone = Step.given(length, dated), Zone.named(name)
    changes, offsets = zone.table
    last_start = (changes + offsets[1:] - 1) // step.length * step.length
    skipped = (changes > 0) & (last_start >= changes + offsets[:-1]) & (last_start % DAY > 0)
    hours = step.length > HOUR and DAY % step.length == 0 and not skipped.any()
    by_clock = bool(zone) and bool(step.months or step.length % DAY == 0 or hours)
    return Step(step.length, dated, step.months, zone=zone, by_clock=by_clock)


def floor(step: Step, times: Array) -> Array:
    """Return the start of the step that each time falls in."""
    local = step.clocks.local(times)
    if step.months:
        return step.clocks.instants(first_day(month_of(local) // step.months * step.months) * DAY)
    origin = _MONDAY if step.dated and step.length % WEEK == 0 else 0
    if not step.by_clock:
        origin -= int(step.zone.table[1][-2:].min())  # the zone's standard time
    return step.clocks.instants((local - origin) // step.length * step.length + origin)


def _edges(starts: Array, places: Array, since: Array, until: Array, rows: Array | int) -> Array:
    """Return `Stamps.edges`, given the distinct starts of some steps, and each row's place among them."""
    margins, counts = np.full((2, len(starts)), LATEST), np.zeros(len(starts), np.int64)
    np.minimum.at(margins[0], places, since)
    np.minimum.at(margins[1], places, until)
    np.add.at(counts, places, rows)
    order = np.argsort(starts)
    edges = np.column_stack([starts, *margins, counts])[order[counts[order] > 0]]
    return np.delete(edges, slice(_EDGE_STEPS, -_EDGE_STEPS), 0)


def merged(several: Iterable[Stamps | None]) -> Stamps | None:
    """Return the Stamps of all these rows together, or None if there are none."""
    if not (present := [each for each in several if each]):
        return None
    starts, since, until, rows = np.concatenate([each["edges"] for each in present]).T
    return Stamps(
        rows=sum(each["rows"] for each in present),
        close=sum(each["close"] for each in present),
        early=sum(each["early"] for each in present),
        sample=least(np.concatenate([each["sample"] for each in present]), _SAMPLE),
        edges=_edges(*np.unique(starts, return_inverse=True), since, until, rows),
    )


def scatter_around(stamps: Stamps, step: Step) -> bool:
    """Return whether the times scatter closely around the steps, one to each, with some of them early.

    A daily time that is always just before midnight closes its own day, and so is not early.
    """
    close, early = stamps["close"], stamps["early"]
    if not early or stamps["rows"] - close > min(0.05 * stamps["rows"], early):  # as if the step has become finer
        return False
    if step.dated and step.length >= DAY and early > 0.95 * close:
        return False
    return bool(run_starts(stamps["sample"] >> _STAMP_BITS).mean() >= 0.9)


@dataclass(frozen=True)
class PartialStep:
    """A PartialStep is the first or the last step, if the data covers only a part of it."""

    time: int
    rows: int
    edge: int  # the time of the data's very first or very last row
    why: str = ""  # what shows it, if not that time


def partial_steps(stamps: Stamps, step: Step) -> tuple[PartialStep | None, PartialStep | None]:
    """Return the first and the last step, or None for one whose rows cover about as much of it as is usual."""
    edges = stamps["edges"]
    first = last = None
    if len(edges) and _falls_short(step, *edges[:_EDGE_STEPS, [0, 1, 3]].T):
        start, margin, _, rows = edges[0].tolist()
        first = PartialStep(start, rows, start + margin)
    if len(edges) and _falls_short(step, *edges[::-1][:_EDGE_STEPS, [0, 2, 3]].T):
        start, _, margin, rows = edges[-1].tolist()
        last = PartialStep(start, rows, int(step.shift(np.array([start]), 1)[0]) - margin)
    return first, last


def _falls_short(step: Step, starts: Array, margins: Array, rows: Array) -> bool:
    """Return whether the first of these steps has a far wider margin, and fewer rows, than the others like it.

    Opening hours differ by the weekday, so a day is compared with the same weekday, and an hour with the same hour.
    """
    if len(starts) < 3:
        return False
    cycle = next((each for each in (DAY, WEEK) if step.dated and each > step.length and each % step.length == 0), 1)
    phases = step.zone.nominal(starts) % cycle
    if (phases == phases[0]).sum() < 3:
        phases = np.zeros_like(phases)
    order = np.argsort(phases[1:], kind="stable") + 1
    changes = np.abs(np.diff(margins[order]))[np.diff(phases[order]) == 0]
    peers = order[phases[order] == phases[0]][:8]
    fence = np.median(margins[peers]) + max(_FENCE * np.quantile(changes, 0.75), _LEAST_SHARE * step.length)
    return bool(margins[0] > fence and rows[0] < rows[peers].max())
