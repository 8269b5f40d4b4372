"""Under `columns.issued`, a joined table has several versions of a row, and each origin sees those issued by then.

A version's *lead* is the most steps by which an origin may precede the version's row and still know it. It is 0 for a
value that became known within its own step, and negative for a later one. A prepared row holds its newest values like
any other row, and the earlier ones in the column VERSIONS, which `data/known.py` reads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Aggregation, Job
from trainer.config.times import DAY
from trainer.data.partition import aggregate
from trainer.data.partition.bounds import clip, numbers_in
from trainer.data.partition.changes import Changes
from trainer.data.partition.missing_values import with_default
from trainer.data.partition.pieces import VALUE, empty, without_nulls
from trainer.data.partition.sketch import least, run_starts
from trainer.data.schedule import first_day, month_of
from trainer.data.timeline import Step

# A row's list in VERSIONS goes back in time. Each item holds what is seen from more than BEYOND steps before the row.
VERSIONS, BEYOND = "versions", "beyond"
FURTHEST = 1 << 30  # No lead is further from 0 than this.
_MONTH_END = 5 * DAY  # A time this close to the end of its month stands for that month, and not for the next.


def leads_of(step: Step, times: Array, issued: Array) -> Array:
    """Return how many steps before each time lies the first step that ends after its version was `issued`."""
    guess = step.between(issued, times).clip(2 - FURTHEST, FURTHEST - 2)
    # Months, changed clocks and closed days put the guess off by up to two steps.
    return np.asarray(guess - 2 + sum(_ends(step, step.shift(times, off - guess)) > issued for off in (-1, 0, 1)))


def _ends(step: Step, times: Array) -> Array:
    """Return the end of the step that each time names. A closed night or weekend is no part of the step before it."""
    ends = step.shift(times, 1)
    if step.observed is not None:
        ends = np.minimum(ends, times + step.length + step.slack)
    if step.months:
        next_month = step.zone.instants(first_day(month_of(step.zone.local(times)) + 1) * DAY)
        ends = np.where(next_month - times <= _MONTH_END, next_month, ends)
    return ends


def _keys(rows: Array, leads: Array | int) -> Array:
    """Return numbers that sort by the row, and then by the lead."""
    return np.asarray((rows.astype(np.int64) << 32) + (leads + 2 * FURTHEST))


def _split(keys: Array) -> tuple[Array, Array]:
    """Return the rows and the leads that `_keys` has made these numbers of."""
    return keys >> 32, (keys & 0xFFFFFFFF) - 2 * FURTHEST


def _ranges(firsts: Array, stops: Array) -> tuple[Array, Array]:
    """Return every number in these ranges, with the index of the range that each is from."""
    counts = stops - firsts
    ranges = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(ranges)) + (stops - np.cumsum(counts))[ranges], ranges


@dataclass(frozen=True)
class Versions:
    """Versions holds the values that one column has had in some rows. They are ordered by row, and then by lead."""

    rows: Array
    leads: Array
    values: pa.Array
    ages: Array  # the steps by which `columns.fill` has carried each value

    @classmethod
    def of(cls, rows: Array, leads: Array, values: pa.Array) -> "Versions":
        """Return the versions with these values, of which each row's newest must come first. Empty cells are none."""
        return cls.first_of([cls(rows, leads, values, np.zeros(len(rows), np.int32))._take(~empty(values))])

    @classmethod
    def single(cls, column: pa.Array, lead: int) -> "Versions":
        """Return a column's values as the only versions of their rows."""
        return cls.of(np.arange(len(column)), np.full(len(column), lead), column)

    @classmethod
    def first_of(cls, several: Sequence["Versions"]) -> "Versions":
        """Return these versions together. Of those that an origin knows, it sees the one that comes first here."""
        together = cls(
            np.concatenate([each.rows for each in several]),
            np.concatenate([each.leads for each in several]),
            pa.concat_arrays([each.values for each in several]),
            np.concatenate([each.ages for each in several]),
        )
        order = np.argsort(together.rows, kind="stable")
        is_seen = run_starts(np.maximum.accumulate(_keys(together.rows, together.leads)[order]))
        return together._take(order[is_seen])

    def _take(self, which: Array) -> "Versions":
        at = np.flatnonzero(which) if which.dtype == bool else which
        return Versions(self.rows[at], self.leads[at], self.values.take(at), self.ages[at])

    def seen(self, rows: Array, ahead: Array | int) -> pa.Array:
        """Return the values of these rows as they are seen from `ahead` steps before them."""
        at = np.searchsorted(_keys(self.rows, self.leads), _keys(rows, ahead))
        return without_nulls(self.values.take(pa.array(at, mask=np.append(self.rows, -1)[at] != rows)))

    def newest(self, count: int) -> pa.Array:
        """Return the newest value of each of the first `count` rows."""
        return self.seen(np.arange(count), -FURTHEST)

    def for_rows(self, matches: Array) -> "Versions":
        """Return the versions of other rows, given which of our rows each one matches, or -1 for none."""
        at, rows = _ranges(np.searchsorted(self.rows, matches), np.searchsorted(self.rows, matches, "right"))
        return replace(self._take(at), rows=rows)

    def aggregated(self, steps: Array, way: Aggregation, step: Step) -> "Versions":
        """Return the versions of whole steps, each made of the values that its rows have at that lead.

        `steps` has the number of each row's step. The rows of a step must be in the order of their times.
        """
        own = _keys(steps[self.rows], self.leads)
        keys = least(own, len(own))
        replaced = np.where(run_starts(self.rows), _keys(steps[self.rows], -FURTHEST - 1), np.roll(own, 1))
        groups, at = _ranges(np.searchsorted(keys, replaced, "right"), np.searchsorted(keys, own, "right"))
        zeros, ways = np.zeros(len(at), np.int64), {"": way}
        rows = pa.record_batch({"key": groups, "time": self.rows[at], "file": zeros, VALUE: self.values.take(at)})
        merged = aggregate.finish(aggregate.subtotals(rows, zeros, ways), ways, step).sort_by("key")
        return Versions.of(*_split(keys), merged[VALUE])

    def carried(self, step: Step, rows: pa.RecordBatch, limit: int, most: int) -> "Versions":
        """Return the versions with those of the rows up to `limit` steps before, which get a lead of at most `most`."""
        times, keys, result = rows["time"].to_numpy(), rows["key"].to_numpy(), self
        for power in range(limit.bit_length()):  # Each pass doubles how many rows a value has reached.
            moved = result._take(result.rows + 2**power < len(times))
            later = moved.rows + 2**power
            steps = step.between(times[moved.rows], times[later])
            is_near = (keys[moved.rows] == keys[later]) & (moved.ages + steps <= limit)
            moved = Versions(later, np.minimum(moved.leads + steps, most), moved.values, moved.ages + steps)
            result = Versions.first_of([result, moved._take(is_near)])
        return result


def with_earlier(
    job: Job, step: Step, rows: pa.RecordBatch, offered: Mapping[str, Sequence[Versions]], changes: Changes
) -> pa.RecordBatch:
    """Return the rows with their column VERSIONS, whose values are bounded, filled and defaulted as the newest are.

    `offered` has each column's versions from each of its sources, of which the first that is known counts.
    """
    window, filled = job.window, {}
    assert window
    for name, sources in offered.items():
        own = Versions.first_of(sources)
        own = replace(own, values=clip(job, name, own.values)[0])
        lowest = numbers_in(own.values)[0].min(initial=0) if job.columns.type_of(name).startswith("number") else 0
        if lowest < 0:
            changes["negative"][name] = float(lowest), "A version in data.join"
        is_plan = job.masks and name in job.columns.planned  # a hole in the plan stays unknown
        filled[name] = own.carried(step, rows, job.columns.fill.get(name, 0), 0 if is_plan else window.reach)
    # No window lies further from a row than these bounds, so versions beyond them cannot be told apart.
    keys = [_keys(each.rows, each.leads.clip(-window.length))[each.leads < window.reach] for each in filled.values()]
    places, beyond = _split(least(np.concatenate(keys), sum(map(len, keys))))
    items = {VALUE + name: with_default(job, name, each.seen(places, beyond + 1)) for name, each in filled.items()}
    earlier = pa.StructArray.from_arrays([beyond.astype(np.int32), *items.values()], [BEYOND, *items])
    offsets = np.searchsorted(places, np.arange(len(rows) + 1)).astype(np.int32)
    return rows.append_column(VERSIONS, pa.ListArray.from_arrays(offsets, earlier))
