"""Values that cannot be trusted are made unknown here: a log's absent steps, wild cells, and what could not sell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.data.findings import Span
from trainer.data.partition import arrivals, wild
from trainer.data.partition.changes import Changes
from trainer.data.partition.layout import Partition
from trainer.data.partition.pieces import TARGET, VALUE, taken, with_columns
from trainer.data.timeline import Step
from trainer.errors import InputError

Place = Callable[[str, int], str]  # gives the file and line of a column's value in a row


@dataclass(frozen=True)
class Masker:
    """A Masker masks a partition's values. A model that takes no holes is given a like value in place of each."""

    job: Job
    step: Step
    gaps: arrivals.Gaps
    accepted: Sequence[Span]
    last_target: int
    summed: Sequence[str]  # the columns that are 0 at a step without rows, unless it is absent

    @property
    def steps(self) -> int:
        """Return how many steps before a row it needs."""
        return max(wild.judged_steps(self.job, self.step), arrivals.past_steps(self.step) if self.summed else 0)

    @property
    def _watched(self) -> list[str]:
        """Return the columns that may have wild values."""
        columns = self.job.columns
        names = dict.fromkeys(columns.target + columns.known_future) if wild.judged_steps(self.job, self.step) else ()
        return [name for name in names if columns.type_of(name) == "number"]

    def identity(self, partition: Partition) -> list[object]:
        """Return all that decides what is masked in a partition, for the name of its cache entry."""
        start, stop = partition.overlap, partition.stop
        return [
            [(name, wild.needs_stand_in(self.job, name)) for name in (*self._watched, *self.summed)],
            [each for each in self.accepted if each.first < stop and each.last >= start],
            self.gaps.within(start, stop),
        ]

    def apply(
        self,
        partition: Partition,
        rows: pa.RecordBatch,
        later: pa.RecordBatch,
        starts: Array,
        changes: Changes,
        place: Place,
    ) -> pa.RecordBatch:
        """Return the rows masked, less the early ones that were read only for that.

        `later` has the rows of the step after the partition, and `starts` marks the rows that begin a series.
        """
        times = rows["time"].to_numpy()
        if self.summed:
            rows = self._without_absent(rows)
        if names := [name for name in self._watched if VALUE + name in rows.schema.names and len(rows)]:
            firsts = wild.firsts_of_pasts(starts, times, self.step, wild.judged_steps(self.job, self.step))
            follows = np.append(False, ~starts[1:] & self.step.follows(times))
            for name in names:
                neighbours = self._neighbours(name, rows, later, follows)
                rows = self._without_wild(name, rows, firsts, neighbours, partition.start, changes, place)
        return taken(rows, np.flatnonzero(times >= partition.judged))

    def _without_absent(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        plans = (rows[VALUE + name] for name in self.job.columns.planned if VALUE + name in rows.schema.names)
        absent, like = self.gaps.absent_rows(self.step, rows, plans)
        is_past = rows["time"].to_numpy()[absent] <= self.last_target
        marked = np.bincount(absent[is_past], minlength=len(rows)) > 0
        if is_past.any():
            for name in self.summed:
                values = rows[VALUE + name].to_numpy().copy()
                values[marked] = (
                    arrivals.stand_ins(values, like[is_past]) if wild.needs_stand_in(self.job, name) else np.nan
                )
                rows = with_columns(rows, {VALUE + name: values, arrivals.ABSENT + name: marked})
        return rows

    def _neighbours(self, name: str, rows: pa.RecordBatch, later: pa.RecordBatch, follows: Array) -> Array:
        """Return a column's values a step before and a step after each row, as [2, row], with NaN for none."""
        values, has_next = rows[VALUE + name].to_numpy(), np.roll(follows, -1)
        around = np.where([follows, has_next], [np.roll(values, 1), np.roll(values, -1)], np.float32("nan"))
        if len(later):
            ends = np.flatnonzero(~has_next)
            nexts = later.take(pc.index_in(rows["key"].take(ends), later["key"]))
            is_next = self.step.between(rows["time"].to_numpy()[ends], nexts["time"].fill_null(0).to_numpy()) == 1
            around[1, ends[is_next]] = nexts[VALUE + name].to_numpy(zero_copy_only=False)[is_next]
        return around

    def _without_wild(
        self,
        name: str,
        rows: pa.RecordBatch,
        firsts: Array,
        neighbours: Array,
        start: int,
        changes: Changes,
        place: Place,
    ) -> pa.RecordBatch:
        times, delivered = rows["time"].to_numpy(), rows[VALUE + name].to_numpy()
        found, limits = wild.find(delivered, firsts, neighbours, name in self.job.columns.target)
        for span in (each for each in self.accepted if each.column == name):
            is_within = (times[found] >= span.first) & (times[found] <= span.last)
            is_wild = ~is_within | (np.abs(delivered[found]) > limits * span.factor)
            found, limits = found[is_wild], limits[is_wild]
        if not len(found):
            return rows
        values, aside = delivered.copy(), np.full_like(delivered, np.nan)
        values[found] = (
            wild.stand_ins(delivered, firsts, found, limits) if wild.needs_stand_in(self.job, name) else np.nan
        )
        aside[found] = delivered[found]
        owned = found[times[found] >= start]
        owned = owned[np.argsort(-times[owned], kind="stable")]
        newest = [
            wild.WildValue(
                time=int(times[row]),
                series=rows["series"][row].as_py(),
                column=name,
                value=float(delivered[row]),
                place=place(name, row),
            )
            for row in owned[: wild.LISTED].tolist()
        ]
        at_newest = int((times[owned] == times[owned[:1]]).sum())
        masked = wild.Masked(count=len(owned), newest=newest, at_newest_time=at_newest)
        changes["wild"] = wild.merged([changes["wild"], masked])
        return with_columns(rows, {VALUE + name: values, wild.WILD + name: aside})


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
