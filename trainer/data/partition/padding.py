"""Each absent step that a window may hold becomes a row of missing values. Without `window.min_length`, it holds none.

The cache holds only the real rows, each with the number of absent steps after it. They become rows when a block is
loaded, and blocks are cut by that padded size, so a long window over short series takes no more memory than any other.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job, Window
from trainer.data.partition.assemble import series_starts
from trainer.data.partition.layout import Partition
from trainer.data.partition.pieces import TARGET, VALUE, with_columns
from trainer.data.partition.sketch import place_in_run, run_starts
from trainer.data.partition.versions import VERSIONS
from trainer.data.partition.wild import WILD
from trainer.data.timeline import EARLIEST, Step

# A segment is a part of one series that windows can cross. It begins with the absent steps that a window needs
# to end on its first row or, under `window.min_length: 0`, to reach that row with its last step ahead.
_FIRST = "first"  # whether a row begins a segment
_AFTER = "after"  # the absent steps that follow a row
_UNOWNED = "unowned"  # how many of those steps an earlier block owns


def _room(window: Window) -> tuple[int, int]:
    """Return how many absent steps a window may hold before a segment, and after a row."""
    if window.min_length is None:
        return 0, 0
    return window.length - 1 if window.min_length else window.span - 1, window.span - 1


def _steps_before(step: Step, times: Array, most: Array, bound: int) -> Array:
    """Return how many of the `most` steps after each time come before `bound`."""
    counts = np.where(times < bound, most, 0)
    rows = np.flatnonzero(counts)
    rows = rows[step.shift(times[rows], counts[rows]) >= bound] if len(rows) else rows
    low, high = np.zeros(len(rows), np.int64), counts[rows]
    while (high - low > 1).any():
        middle = (low + high) // 2
        before = step.shift(times[rows], middle) < bound
        low, high = np.where(before, middle, low), np.where(before, high, middle)
    counts[rows] = low
    return counts


def plan(job: Job, step: Step, partition: Partition, rows: pa.RecordBatch, last: int) -> pa.RecordBatch:
    """Return a partition's rows with the columns that tell `Padding` where to pad. `last` is the data's last time."""
    window, times, breaks = job.window, rows["time"].to_numpy(), series_starts(job, rows)
    assert window
    first, after, most = breaks.copy(), np.zeros(len(times), np.int64), _room(window)[1]
    if len(times) > 1 and len(gaps := np.flatnonzero(~step.follows(times) & ~breaks[1:])):
        absent = np.maximum(step.between(times[gaps], times[gaps + 1]) - 1, 0)
        after[gaps] = np.minimum(absent, most)
        pairs = np.stack([step.shift(times[gaps], after[gaps]), times[gaps + 1]], 1)
        first[gaps + 1] = ~step.follows(pairs.ravel())[::2]  # after a long gap, or off the steps
    if len(ends := np.flatnonzero(np.roll(breaks, -1))):  # a late series is forecast from the data's end
        late = step.between(times[ends], np.full(len(ends), min(last, partition.stop))) if job.columns.time else 0
        wanted = np.minimum(np.maximum(late, 0) + max(window.reach, 1), np.full(len(ends), most))
        after[ends] = _steps_before(step, times[ends], wanted, partition.stop)
    unowned = _steps_before(step, times, after, partition.start)
    return with_columns(rows, {_FIRST: first, _AFTER: after.astype(np.int32), _UNOWNED: unowned.astype(np.int32)})


def last_time(step: Step, rows: pa.RecordBatch) -> int:
    """Return the last time of these rows, counting the absent steps after them."""
    times, after = rows["time"].to_numpy(), rows[_AFTER].to_numpy()
    padded = np.flatnonzero(after)
    return int(step.shift(times[padded], after[padded].astype(np.int64)).max(initial=times.max()))


def _layout(window: Window, rows: pa.RecordBatch) -> tuple[Array, Array, Array]:
    """Return, for each row, the absent steps before it, its size with padding, and the running sum of those sizes."""
    before = rows[_FIRST].to_numpy(zero_copy_only=False) * _room(window)[0]
    sizes = before + 1 + rows[_AFTER].to_numpy()
    return before, sizes, np.cumsum(sizes)


def blocks(window: Window, rows: pa.RecordBatch, size: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield blocks that own about `size` padded rows, each with the number of rows that it has once padded."""
    if not len(rows):
        return
    before, sizes, ends = _layout(window, rows)
    own, after, unowned = (rows[name].to_numpy(zero_copy_only=False) for name in ("own", _AFTER, _UNOWNED))
    starts = ends - sizes
    firsts = np.flatnonzero(run_starts(starts // size))
    segments = np.flatnonzero(rows[_FIRST].to_numpy(zero_copy_only=False))
    reached = np.searchsorted(ends, starts[firsts] + before[firsts] - (window.span - 1), "right")
    begins = np.maximum(reached, segments[np.searchsorted(segments, firsts, "right") - 1])
    for begin, first, stop in zip(begins.tolist(), firsts.tolist(), [*firsts[1:].tolist(), len(rows)], strict=True):
        ours = np.arange(begin, stop) >= first
        changed = {"own": own[begin:stop] & ours, _UNOWNED: np.where(ours, unowned[begin:stop], after[begin:stop])}
        if changed["own"].any() or (changed[_UNOWNED] < after[begin:stop]).any():
            yield with_columns(rows.slice(begin, stop - begin), changed), int(ends[stop - 1] - starts[begin])


@dataclass(frozen=True)
class Padding:
    """A Padding adds the absent steps to a block as it is loaded."""

    job: Job
    step: Step
    start: int  # where a window may have holes, rows before this time count as absent

    def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return the block with a row for each absent step, which copies fixed columns such as the key.

        `real` marks the rows of the data, `own` the real rows that the block owns, and `ends` all steps that it owns.
        """
        window, columns = self.job.window, self.job.columns
        if not window:
            return rows
        before, sizes, ends = _layout(window, rows)
        begins_segment, start = rows[_FIRST].to_numpy(zero_copy_only=False), self.start if self.job.masks else EARLIEST
        if ends[-1] == len(rows) and rows["time"].to_numpy().min() >= start:  # No step is absent.
            return with_columns(rows, {"real": np.ones(len(rows), bool), "run": place_in_run(begins_segment) + 1})
        source, places = np.repeat(np.arange(len(rows)), sizes), np.arange(ends[-1])
        distance = places - (ends - sizes + before)[source]
        times, absent = rows["time"].to_numpy()[source], np.flatnonzero(distance)
        if len(absent):
            times[absent] = self._shifted(rows["time"].to_numpy(), source[absent], distance[absent])
        real = (distance == 0) & (times >= start)
        own = rows["own"].to_numpy(zero_copy_only=False)[source] & real
        segments = np.maximum.accumulate((ends - sizes) * begins_segment)
        padded: dict[str, Array | pa.Array] = {
            "time": times,
            "real": real,
            "own": own,
            "ends": own | (distance > rows[_UNOWNED].to_numpy()[source]),
            "run": np.minimum(places - segments[source] + 1, window.span).astype(np.int32),
        }
        stepped = {VERSIONS, *(VALUE + name for name in columns.features + columns.planned)}
        stepped |= {prefix + name for name in columns.target for prefix in (TARGET, WILD)}
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            if name in stepped:
                padded[name] = _missing_unless(real, column, source)
            elif name not in (*padded, _FIRST, _AFTER, _UNOWNED):
                padded[name] = column.take(source)
        return pa.record_batch(padded)

    def _shifted(self, times: Array, rows: Array, steps: Array) -> Array:
        """Return the times of these rows so many steps on. Rows share their times, so a table saves most work."""
        coded = pc.dictionary_encode(pa.array(times))
        distinct, reach = coded.dictionary.to_numpy(), np.arange(steps.min(), steps.max() + 1)
        if len(distinct) * len(reach) >= len(rows):
            return self.step.shift(times[rows], steps)
        table = self.step.shift(np.repeat(distinct, len(reach)), np.tile(reach, len(distinct)))
        return np.asarray(table[coded.indices.to_numpy()[rows] * len(reach) + (steps - reach[0])])


def _missing_unless(real: Array, column: pa.Array, source: Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return pa.array(np.where(real, column.to_numpy()[source], np.float32("nan")))
    taken = column.take(pa.array(source, mask=~real))
    return taken.fill_null(pa.scalar([], column.type)) if pa.types.is_list(column.type) else taken
