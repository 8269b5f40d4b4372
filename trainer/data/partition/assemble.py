"""A partition's rows are put in order and completed here: duplicates are settled, gaps filled and tables joined."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import DAY, HOUR
from trainer.data import hashing
from trainer.data.file_order import why_unordered
from trainer.data.partition import masking, sketch
from trainer.data.partition.arrivals import ROWS
from trainer.data.partition.bounds import CLIPPED, clip, numbers_in
from trainer.data.partition.changes import Changes, Join
from trainer.data.partition.layout import Partition
from trainer.data.partition.masking import Masker
from trainer.data.partition.missing_values import filled
from trainer.data.partition.parse import ParsedFiles
from trainer.data.partition.pieces import VALUE, counts_of, taken, with_columns, without_nulls
from trainer.data.partition.sketch import place_in_run, run_starts
from trainer.data.partition.time_index import TimeIndex
from trainer.data.partition.versions import VERSIONS
from trainer.data.tables import show_id
from trainer.data.timeline import Step
from trainer.errors import InputError
from trainer.formats import ARROW_TYPES, Reading
from trainer.formats.values.zones import repeated_hour_advice


def series_starts(job: Job, rows: pa.RecordBatch) -> Array:
    """Return whether each row begins a series. Without a time column, so does each file."""
    starts = run_starts(rows["key"].to_numpy())
    return starts if job.columns.time else starts | run_starts(rows["file"].to_numpy())


def _copies(rows: pa.RecordBatch) -> tuple[Array, Array]:
    """Return each row's index among the rows that equal it, and the number of those rows."""
    if "copy" in rows.schema.names:
        return rows["copy"].to_numpy(), rows["copies"].to_numpy()
    starts = run_starts(rows["route"].to_numpy())
    counts = np.diff(np.flatnonzero(starts), append=len(starts))
    return place_in_run(starts), np.repeat(counts, counts)


def differ(column: pa.Array, rows: Array) -> Array:
    """Return whether the column's value at each of these row indexes differs from that of the row before."""
    return np.asarray(hashing.of_column(column.take(rows - 1)) != hashing.of_column(column.take(rows)))


def refuse_unordered(
    parsed: ParsedFiles, rows: pa.RecordBatch, repeats: Array, names: Collection[str], show: Callable[[str, int], str]
) -> None:
    """Refuse a row that another one would replace, if they differ and nothing shows that the other is the later.

    The rows at `repeats` have the series and time of the row before. `show` names a series and a time.
    """
    if not len(repeats):
        return
    lasts = repeats[np.append(np.diff(repeats) > 1, True)]
    losers, winners = repeats - 1, lasts[np.searchsorted(lasts, repeats)]
    values = rows.select([VALUE + name for name in names])
    hashes = [hashing.of_rows(dict(zip(names, values.take(at).columns, strict=True))) for at in (losers, winners)]
    pairs = np.stack([losers, winners], 1)[hashes[0] != hashes[1]]
    files = rows["file"].to_numpy()[pairs].astype(np.int64)
    for first in np.unique(files[:, 0] << 32 | files[:, 1], return_index=True)[1].tolist():
        if why := why_unordered(*(parsed.files[index] for index in files[first])):
            one, other = rows.take(pairs[first]).select(["file", "line", "series", "time"]).to_pylist()
            places = " and ".join(f"{parsed.urls[each['file']]}, line {each['line']}" for each in (one, other))
            raise InputError(
                f"Duplicate time: two rows for {show(one['series'], one['time'])} differ, at {places}. {why}"
            )


def is_log(repeated_in_file: int, rows: int) -> bool:
    """Return whether the rows look like a log of events, because many repeat a series and time within one file."""
    return repeated_in_file > max(0.1 * rows, 5)


def log_advice(job: Job) -> str:
    """Return the sentence that tells a user how to aggregate rows that look like a log."""
    sums = ", ".join(f"{name}: {'last' if job.classifies else 'sum'}" for name in job.columns.target)
    step = "" if job.window and job.window.step not in (None, "observed") else " and a window.step, such as 1d"
    return f"This looks like a log. To count every row, set data.aggregate: {{{sums}}}{step}."


@dataclass(frozen=True)
class Assembler:
    """An Assembler turns a partition's parsed rows into the rows that its blocks hold."""

    job: Job
    reading: Reading
    step: Step
    time_index: TimeIndex
    parsed: ParsedFiles
    last: int  # the data's last time, or the end of the future that joined tables add
    last_target: int  # Later rows are the future, so their targets get no default.
    future_after: int  # each series is given a row for each step after this time
    joined: frozenset[str]  # the columns that joined tables supply
    masker: Masker

    def adds_rows(self, partition: Partition) -> bool:
        """Return whether this partition may be given rows that no file has."""
        return self.job.data.gaps == "fill" or partition.stop > self.future_after + 1

    def starts_in(self, partition: Partition) -> pa.RecordBatch:
        """Return the series that may be given rows in this partition, each with its first time."""
        starts = self.time_index.starts(partition.bucket >> (partition.bits - self.time_index.bits))
        keys, (lowest, highest) = starts["key"].to_numpy(), map(np.uint64, partition.keys)
        return starts.filter((keys >= lowest) & (keys <= highest) & (starts["time"].to_numpy() < partition.stop))

    def assemble(
        self, partition: Partition, rows: pa.RecordBatch | None, changes: Changes, join: Join
    ) -> pa.RecordBatch:
        """Return the rows as blocks hold them, and add to `changes` what was done to them."""
        rows = self._no_rows() if rows is None else rows
        order = self._order(rows)
        is_later = rows["time"].to_numpy()[order] >= partition.stop
        later, rows = rows.take(order[is_later]), taken(rows, order[~is_later])
        if self.job.window and self.job.columns.time:
            rows = self._without_duplicates(rows, partition, changes)
            times = rows["time"].to_numpy()
            changes["distances"] = list(
                sketch.distances(rows["key"].to_numpy(), times, times >= partition.start).items()
            )
        if self.job.data.gaps == "fill":
            rows = self._on_every_step(rows, partition)
        elif self.adds_rows(partition):
            rows = self._with_future(rows, partition)
        rows = join(rows, rows["time"].to_numpy() >= partition.start, changes)
        place = partial(self._place_of_value, rows)
        rows = self.masker.apply(partition, rows, later, series_starts(self.job, rows), changes, place)
        keys, times, files = (rows[name].to_numpy() for name in ("key", "time", "file"))
        own = times >= partition.start
        rows, clipped = self._clipped(rows, own, changes)
        if name := self.job.columns.available:
            masking.refuse_other_values(self.job, name, rows, partial(self._place_of_value, rows, name))
        changes["added"] = int((own & (files < 0)).sum())
        breaks = series_starts(self.job, rows)
        internal: dict[str, Any] = {"series": rows["series"], "key": keys, "time": times, "own": own, "file": files}
        if VERSIONS in rows.schema.names:
            internal[VERSIONS] = rows[VERSIONS]
        if not self.job.window:
            routes, (copy, copies) = rows["route"].to_numpy(), _copies(rows)
            changes["duplicates"] = int(np.count_nonzero(copy))
            internal |= {"line": rows["line"], "copies": copies.astype(np.uint32), "shared_draw": hashing.mix(routes)}
            internal["draw"] = hashing.mix(routes + copy.astype(np.uint64))
        values, changes["carried"], changes["defaults"] = filled(
            self.job, self.step, self.reading.values, rows, breaks, own, self.last_target
        )
        values |= masking.unknown_targets(self.job, values, own, changes)
        return pa.record_batch(internal | clipped | values)

    def deduplicated(self, partition: Partition, changes: Changes, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return some of a partition's rows without their duplicates, which are counted in `changes`."""
        return self._without_duplicates(rows.take(self._order(rows)), partition, changes)

    @property
    def _summed(self) -> list[str]:
        """Return the columns that are aggregated by sum, and so are 0 at a step without rows."""
        return [
            name
            for name in self.reading.values
            if self.job.data.aggregate.get(name) == "sum" and name not in self.joined
        ]

    def _no_rows(self) -> pa.RecordBatch:
        types = {"series": pa.string(), "key": pa.uint64(), "route": pa.uint64(), "time": pa.int64()}
        types |= {"line": pa.int64(), "file": pa.int32()}
        types |= {VALUE + name: ARROW_TYPES[kind] for name, kind in self.reading.values.items()}
        return pa.RecordBatch.from_pylist([], pa.schema(types))

    def _order(self, rows: pa.RecordBatch) -> Array:
        """Return the rows' indexes by series and time, or by value. Equal rows stay in the order of their lines."""
        if not self.job.window:
            return np.argsort(rows["route"].to_numpy(), kind="stable")
        coded = pc.dictionary_encode(rows["series"])
        ranks = pc.rank(coded.dictionary).to_numpy().astype(np.min_scalar_type(len(coded.dictionary)))
        series = ranks[coded.indices.to_numpy()]
        order = np.argsort(series, kind="stable")  # enough for rows that came in time order
        times = rows["time"].to_numpy()
        if self.job.columns.time and ((np.diff(times[order]) < 0) & ~run_starts(series[order])[1:]).any():
            order = np.lexsort((times, series))
        return order

    def _place(self, rows: pa.RecordBatch, row: int) -> str:
        """Return a row's file and line, for a message."""
        file = rows["file"][row].as_py()
        return f"{self.parsed.urls[file]}, line {rows['line'][row].as_py()}" if file >= 0 else "A joined table"

    def _place_of_value(self, rows: pa.RecordBatch, name: str, row: int) -> str:
        """Return where a row's value in a column comes from, for a message."""
        return f"{self._place(rows, row)} (or its joined row)" if name in self.joined else self._place(rows, row)

    def _clipped(self, rows: pa.RecordBatch, own: Array, changes: Changes) -> tuple[pa.RecordBatch, dict[str, Array]]:
        """Return the rows within the job's bounds, and the columns that count the numbers moved.

        Each column's lowest negative number is noted too, since a later job that reuses the partition may refuse it.
        """
        clipped = {}
        for name in (name for name, kind in self.reading.values.items() if kind.startswith("number")):
            column = rows[VALUE + name]
            if name in self.job.columns.bounds:
                column, clipped[CLIPPED + name] = clip(self.job, name, column)
                rows = with_columns(rows, {VALUE + name: column})
                changes["clipped"] += int(clipped[CLIPPED + name][own].sum())
            numbers, in_rows = numbers_in(column)
            if (lowest := np.fmin.reduce(numbers, initial=0)) < 0:
                index = int(np.argmax(numbers == lowest))
                place = self._place_of_value(rows, name, index if in_rows is None else in_rows[index])
                changes["negative"][name] = float(lowest), place
        return rows, clipped

    def _without_duplicates(self, rows: pa.RecordBatch, partition: Partition, changes: Changes) -> pa.RecordBatch:
        """Keep the last row of each series and time. Under `data.duplicates: error`, refuse two that differ."""
        times, files = rows["time"].to_numpy(), rows["file"].to_numpy()
        repeats = np.flatnonzero(~(run_starts(rows["key"].to_numpy()) | run_starts(times)))
        if not len(repeats):
            return rows
        in_file, own = (
            files[repeats] == files[repeats - 1],
            (times[repeats] >= partition.start) & (times[repeats] < partition.stop),
        )
        if self.job.data.duplicates == "error":
            for name in self.reading.values:
                if len(conflicts := repeats[differ(rows[VALUE + name], repeats)]):
                    raise self._conflict(rows, int(conflicts[0]), name, int(in_file.sum()))
        refuse_unordered(self.parsed, rows, repeats, self.reading.values, self._show)
        changes["duplicates"] += int(own.sum())
        changes["repeated_in_file"] += int((own & in_file).sum())
        kept = np.ones(len(rows), bool)
        kept[repeats - 1] = False
        return rows.filter(kept)

    def _show(self, series: str, time: int) -> str:
        return f"the series {show_id(series)} at {self.step.show(time)}" if series else self.step.show(time)

    def _conflict(self, rows: pa.RecordBatch, row: int, name: str, repeated_in_file: int) -> InputError:
        """Return the error for a row that has the time of the one before, and another value in the column `name`."""
        series, times = rows["series"][row].as_py(), rows["time"].to_numpy()
        distances = np.diff(times)[~run_starts(rows["key"].to_numpy())[1:]]
        distances = distances[distances > 0]
        at_any_time = len(distances) > 20 and np.unique(distances, return_counts=True)[1].max() < len(distances) / 4
        if at_any_time or is_log(repeated_in_file, len(rows)):
            way = log_advice(self.job)
        else:
            way = "Remove one, or set data.duplicates: last to take the later. If both count, see data.aggregate."
        if not series:
            way += " If they belong to different series, set columns.series (_file for one a file)."
        if self.step.dated and (advice := repeated_hour_advice(self.step.zone, int(times[row]))):
            way = log_advice(self.job) if at_any_time or is_log(repeated_in_file, len(rows)) else advice
        elif self.step.dated and not self.step.zone and HOUR <= times[row] % DAY < 4 * HOUR:
            way += " If the clocks went back in that hour, set data.timezone."
        who = f"the series {show_id(series)} has" if series else "there are"
        return InputError(
            f"Duplicate time: {who} two rows for {self.step.show(int(times[row]))} that differ in "
            f"{name!r}, at {self._place(rows, row - 1)} and {self._place(rows, row)}. {way}"
        )

    def _steps(self, partition: Partition, since: int) -> tuple[pa.RecordBatch, Array, Array, Array]:
        """Lay out each series' steps in this partition from the time `since` on, with a few more at both ends.

        Return the series, the index at which each one's first step would stand, and each step's series and time.
        """
        starts = self.starts_in(partition)
        starts = starts.take(pc.sort_indices(starts["series"]))
        firsts = starts["time"].to_numpy()
        stop = min(partition.stop, self.last + 1 + self.step.slack)
        # A step more on both sides, since months and changed clocks blur the bounds.
        begins = np.maximum(self.step.between(firsts, np.maximum(firsts, since)) - 1, 0)
        counts = np.maximum(self.step.between(firsts, np.full_like(firsts, stop)) + 1 - begins, 0)
        offsets = np.cumsum(counts) - counts - begins
        series = np.repeat(np.arange(len(starts)), counts)
        return starts, offsets, series, self.step.shift(firsts[series], np.arange(len(series)) - offsets[series])

    def _with_future(self, rows: pa.RecordBatch, partition: Partition) -> pa.RecordBatch:
        """Return the rows plus a row of missing values, with file -1, for each future step that a series lacks."""
        since = max(partition.overlap, self.future_after + 1 + self.step.slack)
        starts, _, series, times = self._steps(partition, since)
        keys = starts["key"].to_numpy()[series]
        present = np.isin(
            hashing.of_places(keys, times), hashing.of_places(rows["key"].to_numpy(), rows["time"].to_numpy())
        )
        new = ~present & (times >= since) & (times < partition.stop) & (times <= self.last)
        count = int(new.sum())
        added = {name: pa.nulls(count, rows[name].type) for name in rows.schema.names}
        added |= {VALUE + name: without_nulls(added[VALUE + name]) for name in self.reading.values}
        added |= {"series": starts["series"].take(series[new]), "key": keys[new], "time": times[new]}
        added |= {"file": np.full(count, -1, np.int32), "line": np.zeros(count, np.int64)}
        rows = pa.concat_batches([rows, pa.record_batch(added)])
        return rows.take(self._order(rows))

    def _on_every_step(self, rows: pa.RecordBatch, partition: Partition) -> pa.RecordBatch:
        """Return a row for each step from a series' first time to the data's last. An added row has file -1."""
        starts, offsets, series, times = self._steps(partition, partition.overlap)
        firsts, keys = starts["time"].to_numpy(), starts["key"].to_numpy()
        by_key = np.argsort(keys)
        row_series = by_key[np.searchsorted(keys[by_key], rows["key"].to_numpy())]
        row_times = rows["time"].to_numpy()
        places = np.minimum(offsets[row_series] + self.step.between(firsts[row_series], row_times), len(times) - 1)
        off_step = (np.abs(times[places] - row_times) > self.step.slack) | ~run_starts(places)
        if off_step.any():
            row = int(np.argmax(off_step))
            raise InputError(
                f"{self._place(rows, row)}: the time {self.step.show(int(row_times[row]))} is not a whole number "
                f"of steps of {self.step} after its series' first. Correct it or window.step, put the rows on the "
                "steps with data.aggregate, or set data.gaps: drop."
            )
        source = np.full(len(times), -1)
        source[places], times[places] = np.arange(len(rows)), row_times
        within = (times >= partition.overlap) & (times < partition.stop) & (times <= self.last)
        source, series = source[within], series[within]
        placed = rows.take(pa.array(source, mask=source < 0))
        internal = {"series": starts["series"].take(series), "key": keys[series], "time": times[within]}
        values = {VALUE + name: without_nulls(placed[VALUE + name]) for name in self.reading.values}
        for name in self._summed:
            no_rows = (source < 0) & (times[within] <= self.last_target)
            values[VALUE + name] = pc.if_else(no_rows, np.float32(0), values[VALUE + name])
        sources = {"file": placed["file"].fill_null(-1), "line": placed["line"].fill_null(0)}
        sources[ROWS] = np.append(counts_of(rows), 0)[source]
        return pa.record_batch(internal | sources | values)
