"""Typed chunks are written to a cache entry as pieces, in which each row has its key and its route."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import DAY, MILLION
from trainer.data import hashing
from trainer.data.cache import Pack, Span
from trainer.data.partition import arrivals, grid, layout, sketch
from trainer.data.partition.bad_rows import BadRows, add_bad_rows
from trainer.data.timeline import EARLIEST, coarsest_unit
from trainer.errors import InputError
from trainer.formats import Chunk, Reading
from trainer.formats.values.zones import Offsets, Zone, merged_offsets

VALUE = "v:"  # prefix of a user's column in a batch, so that it cannot clash with an internal column
TARGET = "y:"  # prefix of a target's values as they were observed, which are never carried forward
_LONG_RUN = 256  # rows; shorter runs are quicker to take one by one
_PIECE_BYTES = 1 << 20  # smaller chunks are joined
# Rows are held up to this size, and then cut by their routes into pieces of about that one, in at most so many bits.
_HELD_BYTES, _ROUTED_BYTES, _ROUTE_BITS = 16 << 20, 1 << 18, 6


class Piece(TypedDict):
    """A Piece describes one batch of rows in a cache entry."""

    span: Span
    size: int  # in memory
    times: list[int]  # the lowest and the highest
    routes: list[int]
    reach: int  # the last time that its rows may count at


class Contents(TypedDict):
    """Contents sums up what the pieces of an entry hold."""

    pieces: list[Piece]
    rows: int
    bad: list[BadRows]
    dated: bool
    zoned: list[tuple[bool, str]]  # whether times have offsets, with a file for each answer
    unit: int  # the largest unit that all times are multiples of, by the local clock
    last_target: int  # the last time with a target
    absent: dict[str, tuple[int, str]]  # by column that some file lacks: the last time in such a file, and that file
    present: dict[str, int]  # by column: the last time in a file that has it
    sketch: sketch.Sketch | None
    tally: arrivals.RowsByTime | None  # of the rows with a target or a feature
    with_rows: list[int]  # the places in the unit of the files that have any
    stamps: grid.Stamps | None  # under data.aggregate


Subtotals = Callable[[pa.RecordBatch, Array], pa.RecordBatch]  # takes rows, and the step of each


def missing(column: pa.Array) -> Array:
    """Return whether each cell is missing."""
    if pa.types.is_floating(column.type):
        return np.asarray(np.isnan(column.to_numpy()))
    return np.asarray(column.is_null().to_numpy(zero_copy_only=False))


def empty(column: pa.Array) -> Array:
    """Return whether each cell is missing, or an empty list."""
    if pa.types.is_list(column.type):
        return np.asarray(pc.list_value_length(column).to_numpy() == 0)
    return missing(column)


def as_numbers(column: pa.Array) -> Array:
    """Return a column as float32, with a hash in place of each category, and NaN where a value is missing."""
    if pa.types.is_floating(column.type):
        return np.asarray(column.to_numpy())
    return np.where(missing(column), np.nan, hashing.of_column(column) >> np.uint64(40)).astype(np.float32)


def without_nulls(column: pa.Array) -> pa.Array:
    """Return the column with NaN for a missing number, and an empty list for a missing one. Text keeps its nulls."""
    if not column.null_count or pa.types.is_string(column.type):
        return column
    return column.fill_null(pa.scalar([] if pa.types.is_list(column.type) else np.nan, column.type))


def with_columns(rows: pa.RecordBatch, columns: Mapping[str, Array | pa.Array]) -> pa.RecordBatch:
    """Return the rows with these columns added, or in place of those of the same name."""
    return pa.record_batch(dict(zip(rows.schema.names, rows.columns, strict=True)) | dict(columns))


def taken(rows: pa.RecordBatch, indexes: Array) -> pa.RecordBatch:
    """Return the rows at these indexes. Long runs of neighbours are copied whole, which is several times faster."""
    starts = np.flatnonzero(np.diff(indexes, prepend=-2) != 1)
    if not 0 < len(starts) * _LONG_RUN <= len(indexes):
        return rows.take(indexes)
    if len(starts) == 1 and len(indexes) == len(rows):
        return rows
    lengths = np.diff(starts, append=len(indexes))
    return pa.concat_batches(list(map(rows.slice, indexes[starts].tolist(), lengths.tolist())))


def reach_of(rows: pa.RecordBatch) -> Array:
    """Return the last time that each row may count at. That is its own, unless its values hold until they change."""
    return np.asarray(rows[grid.UNTIL if grid.UNTIL in rows.schema.names else "time"].to_numpy())


def identifying(job: Job, reading: Reading) -> list[str]:
    """Return the columns by whose values a row is routed. With a window, it goes by its series."""
    learnt = () if job.window else job.columns.inputs + job.columns.target
    return sorted(name for name in learnt if name in reading.values)


def check_dated(examples: dict[bool, str]) -> None:
    """Refuse a mix of dates and numbers. `examples` has a file for each kind of time that was found."""
    if len(examples) > 1:
        raise InputError(
            f"The times in {examples[True]} are dates, and those in {examples[False]} are numbers. "
            "Make them alike, or set data.time_format: to '%G%V' for a year and a week, such as 202053."
        )


class PieceWriter:
    """A PieceWriter writes the pieces of one entry. With `steps`, they hold what `subtotals` makes of the rows."""

    def __init__(self, job: Job, reading: Reading, pack: Pack, steps: grid.Grid | None, subtotals: Subtotals) -> None:
        self._job, self._pack, self._steps, self._subtotals = job, pack, steps, subtotals
        self._identifying = identifying(job, reading)
        self._positions = Occurrences()
        self._held: list[pa.RecordBatch] = []
        self._offsets: Offsets | None = None
        self._contents = Contents(
            pieces=[],
            rows=0,
            bad=[],
            dated=False,
            zoned=[],
            unit=DAY,
            last_target=EARLIEST,
            absent={},
            present={},
            sketch=None,
            tally=None,
            with_rows=[],
            stamps=None,
        )

    def write(self, chunks: Iterable[tuple[Chunk, str, Array | int]]) -> Contents:
        """Store the chunks. Each comes with a url for messages, and the index of each row's file within the unit."""
        contents, size = self._contents, 0
        waiting: list[pa.RecordBatch] = []
        dated: dict[bool, str] = {}
        for chunk, url, files in chunks:
            add_bad_rows(contents["bad"], url, chunk, self._job.data.max_bad_rows)
            if not (count := len(chunk.lines)):
                continue
            contents["dated"], dated[chunk.dated] = chunk.dated, url
            check_dated(dated)
            zoned = {} if chunk.issued_has_offsets is None else {chunk.issued_has_offsets: f"columns.issued of {url}"}
            contents["zoned"] = list((dict(contents["zoned"]) | zoned | {bool(chunk.offsets): url}).items())
            self._offsets = merged_offsets([self._offsets, chunk.offsets])
            last = 0 if chunk.time is None else _bounds(chunk.time)[1]
            for name in chunk.values:
                if name in chunk.absent:
                    contents["absent"][name] = max(contents["absent"].get(name, (last, url)), (last, url))
                else:
                    contents["present"][name] = max(contents["present"].get(name, last), last)
            columns = {
                "series": pa.repeat("", count) if chunk.series is None else chunk.series,
                "time": np.zeros(count, np.int64) if chunk.time is None else chunk.time,
                "line": chunk.lines,
                "file": np.zeros(count, np.int32) + np.asarray(files, np.int32),
            }
            waiting.append(
                pa.record_batch(columns | {VALUE + name: chunk.values[name] for name in sorted(chunk.values)})
            )
            if (size := size + waiting[-1].get_total_buffer_size()) >= _PIECE_BYTES:
                self._add(waiting)
                waiting, size = [], 0
        if waiting:
            self._add(waiting)
        self._store_held()
        return contents

    def _add(self, batches: list[pa.RecordBatch]) -> None:
        job, contents = self._job, self._contents
        rows = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
        contents["rows"] += len(rows)
        contents["with_rows"] = sorted({*contents["with_rows"], *rows["file"].unique().to_pylist()})
        rows = rows.append_column("key", pa.array(hashing.of_column(rows["series"])))
        if self._steps:
            keys, times = rows["key"].to_numpy(), rows["time"].to_numpy()
            steps, stamps = self._steps.place(keys, times, contents["dated"], self._has_target(rows))
            rows, contents["stamps"] = self._subtotals(rows, steps), grid.merged([contents["stamps"], stamps])
        routes = keys = rows["key"].to_numpy()
        if job.window and not job.columns.time:  # a row's time is its number within its series and its file
            positions = self._positions.of(keys + hashing.mix(rows["file"].to_numpy())) + 1
            rows = with_columns(rows, {"time": positions * MILLION})
        if not job.window:
            names = ("series", "time", *(VALUE + name for name in self._identifying))
            routes = hashing.of_rows({name: rows[name] for name in names})
        times = rows["time"].to_numpy()
        self._held.append(rows.append_column("route", pa.array(routes)))
        is_of_one_route = len(self._held) == 1 and routes.min() == routes.max()
        if is_of_one_route or sum(each.nbytes for each in self._held) >= _HELD_BYTES:
            self._store_held()
        contents["unit"] = min(contents["unit"], coarsest_unit(times, Zone.named(job.data.timezone)))
        contents["sketch"] = sketch.merged([contents["sketch"], sketch.of_rows(keys, times, self._offsets)])
        contents["last_target"] = int(times.max(where=self._has_target(rows), initial=contents["last_target"]))
        if job.window:
            contents["tally"] = arrivals.merged([contents["tally"], _tally(job, rows)])

    def _store_held(self) -> None:
        held, self._held = self._held, []
        if held:
            for piece in _by_route(held):
                span = self._pack.add(piece, "lz4")
                bounds, reach = _bounds(piece["time"]), int(reach_of(piece).max())
                self._contents["pieces"].append(
                    Piece(span=span, size=piece.nbytes, times=bounds, routes=_bounds(piece["route"]), reach=reach)
                )

    def _has_target(self, rows: pa.RecordBatch) -> Array:
        return _has_any(self._job.columns.target, rows)


def _has_any(names: Iterable[str], rows: pa.RecordBatch) -> Array:
    known = np.zeros(len(rows), bool)
    for name in {VALUE + name for name in names} & set(rows.schema.names):
        known |= ~empty(rows[name])
    return known


def is_past(job: Job, rows: pa.RecordBatch) -> Array:
    """Return whether each row has a target or a feature, unlike a row that only holds the known future."""
    return _has_any(job.columns.target + job.columns.features, rows)


def counts_of(rows: pa.RecordBatch) -> Array:
    """Return how many rows of the files each row stands for, as far as a log's sums need to know."""
    is_summed = arrivals.ROWS in rows.schema.names
    return np.asarray(rows[arrivals.ROWS].fill_null(0).to_numpy() if is_summed else np.ones(len(rows), np.int64))


def _tally(job: Job, rows: pa.RecordBatch) -> arrivals.RowsByTime:
    name, past = VALUE + job.columns.target[0], is_past(job, rows)
    has_numbers = name in rows.schema.names and pa.types.is_floating(rows[name].type)
    sizes = np.nan_to_num(np.abs(rows[name].to_numpy()[past])) if has_numbers else np.zeros(past.sum())
    return arrivals.tally(rows["time"].to_numpy()[past], counts_of(rows)[past], sizes)


def _by_route(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cut the rows into pieces by their routes, so that a task can fetch only those of its own series."""
    rows = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    batches.clear()
    bits = min(_ROUTE_BITS, (rows.nbytes // _ROUTED_BYTES).bit_length())
    buckets = layout.shards_of(rows["route"].to_numpy(), bits).astype(np.uint8)
    counts, most = np.bincount(buckets), max(2 * _ROUTED_BYTES * len(rows) // rows.nbytes, 1)
    order = np.argsort(buckets, kind="stable") if counts.max() < len(rows) else None
    for end, count in zip(np.cumsum(counts).tolist(), counts.tolist(), strict=True):
        for first in range(end - count, end, most):
            stop = min(first + most, end)
            yield rows[first:stop] if order is None else rows.take(order[first:stop])


def _bounds(column: pa.Array) -> list[int]:
    values = column.to_numpy()
    return [int(values.min()), int(values.max())]


class Occurrences:
    """Occurrences counts how often each key has come before, across several calls."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint64)
        self._counts = np.zeros(0, np.int64)

    def of(self, keys: Array) -> Array:
        """Return how often each of these keys has come before."""
        known = np.union1d(self._keys, keys)
        before = np.zeros(len(known), np.int64)
        before[np.searchsorted(known, self._keys)] = self._counts
        places = np.searchsorted(known, keys)
        counts = np.bincount(places, minlength=len(known))
        earlier = np.empty(len(keys), np.int64)
        starts = np.repeat(np.cumsum(counts) - counts - before, counts)
        earlier[np.argsort(places, kind="stable")] = np.arange(len(keys)) - starts
        self._keys, self._counts = known, before + counts
        return earlier
