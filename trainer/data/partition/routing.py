"""In one streaming pass, a task sorts parsed pieces into its partitions, with the help of the local disk."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainer.cluster.team import threaded
from trainer.codec import Array
from trainer.data.cache import Cache, deserialize, serialize
from trainer.data.partition import layout
from trainer.data.partition.layout import Partition
from trainer.data.partition.parse import Parsed
from trainer.data.partition.pieces import reach_of, taken, with_columns

_BUFFER_BYTES = 16 << 20
_REQUEST_BYTES = 4 << 20
_GROUPS = 64  # Each group of partitions is a task, and reads all the pieces that may hold its rows.


class Pieces:
    """Pieces indexes every piece of the parsed units by the times and the routes that it spans."""

    def __init__(self, parsed: Sequence[Parsed], cache: Cache) -> None:
        listed = [(index, piece) for index, meta in enumerate(parsed) for piece in meta["pieces"]]
        self._parsed, self._cache = parsed, cache
        self._spans = [piece["span"] for _, piece in listed]
        self._ends = np.cumsum([piece["size"] for _, piece in listed]).tolist()
        self._reaches = np.array([piece["reach"] for _, piece in listed], np.int64)
        self.units = np.array([index for index, _ in listed])
        self.times = np.array([piece["times"] for _, piece in listed], np.int64).reshape(-1, 2)
        self.keys = np.array([piece["routes"] for _, piece in listed], np.uint64).reshape(-1, 2)

    def loaded(self, wanted: Array) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the pieces with these numbers."""
        return threaded(lambda run: self.load(*run), self._runs(wanted), min(self._cache.threads, 4))

    def _runs(self, wanted: Array) -> Iterator[list[int]]:
        """Yield these pieces in runs that one request can fetch."""
        run: list[int] = []
        for index in wanted.tolist():
            follows = run and index == run[-1] + 1 and self.units[index] == self.units[run[0]]
            if run and not (follows and self._ends[index] - self._ends[run[0]] < _REQUEST_BYTES):
                yield run
                run = []
            run.append(index)
        if run:
            yield run

    def load(self, *run: int) -> pa.RecordBatch:
        """Return the rows of neighbouring pieces, with `line` counted in the whole file and `file` in the listing."""
        meta = self._parsed[self.units[run[0]]]
        batches = self._cache.batches(meta["entry"], [self._spans[index] for index in run])
        rows = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
        files = np.array(meta["files"], np.int32)[rows["file"].to_numpy()]
        return with_columns(rows, {"file": files, "line": rows["line"].to_numpy() + meta["lines_above"]})

    def feeding(self, partition: Partition) -> Array:
        """Return a mask of the pieces that may hold rows of this partition."""
        lowest, highest = map(np.uint64, partition.keys)
        in_time = (self._reaches >= partition.overlap) & (self.times[:, 0] < partition.stop + partition.peek)
        return np.asarray(in_time & (self.keys[:, 1] >= lowest) & (self.keys[:, 0] <= highest))

    def units_feeding(self, partition: Partition) -> list[Parsed]:
        """Return the units that may hold rows of this partition."""
        return [self._parsed[index] for index in np.unique(self.units[self.feeding(partition)]).tolist()]

    def grouped(self, partitions: Sequence[Partition]) -> list[list[Partition]]:
        """Return the partitions in groups of neighbours in time or in series, whichever the pieces are cut along."""
        times, keys = self.times.astype(float), self.keys.astype(float)
        time_spread = np.diff(times).mean() / (np.ptp(times) + 1)
        key_spread = np.diff(keys).mean() / 2.0**64
        by_series = key_spread < time_spread and np.ptp(keys) > 0
        ordered = sorted(partitions, key=lambda each: (each.keys[0] if by_series else 0, each.start, each.bucket))
        size = -(-len(ordered) // _GROUPS)
        return [ordered[first : first + size] for first in range(0, len(ordered), max(size, 1))]


class Spill:
    """A Spill holds rows in memory up to `room` bytes, and all later ones in a temporary file."""

    def __init__(self, path: Path, room: int = 0) -> None:
        self.path, self._room = path, room
        self.rows = 0
        self._held: list[pa.RecordBatch] = []
        self._sizes: list[int] = []  # of the batches in the file

    def add(self, batch: pa.RecordBatch) -> None:
        """Add rows at the end."""
        self.rows += len(batch)
        self._room -= batch.get_total_buffer_size()
        if self._room > 0:
            self._held.append(batch)
        else:
            with self.path.open("ab") as file:
                self._sizes.append(file.write(serialize(batch, "lz4")))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows as they were added."""
        yield from self._held
        if self._sizes:
            with self.path.open("rb") as file:
                yield from (deserialize(file.read(size)) for size in self._sizes)

    def clear(self) -> None:
        """Give up the rows, and the memory and the file that they take."""
        self._held, self._sizes = [], []
        self.path.unlink(missing_ok=True)


def in_file_order(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """Return the batches as one, sorted by file, since a unit's files need not be neighbours in the listing."""
    rows = pa.concat_batches(list(batches))
    files = rows["file"].to_numpy()
    return rows.take(np.argsort(files, kind="stable")) if (files[1:] < files[:-1]).any() else rows


@contextmanager
def spilled(pieces: Pieces, partitions: Sequence[Partition], cache: Cache) -> Iterator[dict[Partition, Spill]]:
    """Give each partition's rows. Those of one file are in the order of their lines."""
    wanted = np.flatnonzero(sum(pieces.feeding(partition) for partition in partitions))
    with tempfile.TemporaryDirectory(dir=cache.scratch) as folder:
        room = layout.PARTITION_BYTES // len(partitions)
        spills = [Spill(Path(folder, str(index)), room) for index in range(len(partitions))]
        buffer, size = [], 0
        for batch in pieces.loaded(wanted):
            size += batch.get_total_buffer_size()
            buffer.append(batch)
            if size >= _BUFFER_BYTES:
                _spill(pa.concat_batches(buffer), partitions, spills)
                buffer, size = [], 0
        if buffer:
            _spill(pa.concat_batches(buffer), partitions, spills)
            buffer.clear()
        yield dict(zip(partitions, spills, strict=True))


def _spill(batch: pa.RecordBatch, partitions: Sequence[Partition], spills: Sequence[Spill]) -> None:
    times, reaches, keys = batch["time"].to_numpy(), reach_of(batch), batch["route"].to_numpy()
    first, last = times.min(), reaches.max()
    in_range: dict[int, tuple[Array, Array]] = {}  # a range's rows, and their keys
    for partition, spill in zip(partitions, spills, strict=True):
        if partition.overlap > last or partition.stop + partition.peek <= first:
            continue
        if partition.start not in in_range:
            rows = np.flatnonzero((reaches >= partition.overlap) & (times < partition.stop + partition.peek))
            buckets = keys[rows] >> np.uint64(64 - partition.bits) if partition.bits else np.zeros(len(rows))
            buckets = buckets.astype(np.min_scalar_type(1 << partition.bits))
            order = np.argsort(buckets, kind="stable")
            in_range[partition.start] = rows[order], buckets[order]
        rows, buckets = in_range[partition.start]
        begin, end = np.searchsorted(buckets, np.array([partition.bucket, partition.bucket + 1], buckets.dtype))
        if begin < end:
            spill.add(taken(batch, rows[begin:end]))
