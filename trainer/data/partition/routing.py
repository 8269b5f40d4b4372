"""One streaming pass that sorts parsed pieces into the partitions that a worker makes, on its local disk."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainer.cluster.team import Team, threaded
from trainer.codec import Array
from trainer.data.cache import Cache
from trainer.data.partition.layout import Partition
from trainer.data.partition.parse import Parsed

_BUFFER_BYTES = 16 << 20


class Pieces:
    """Every piece of every parsed file, with the times and the routing keys that it spans."""

    def __init__(self, parsed: Sequence[Parsed]) -> None:
        listed = [(index, piece) for index, meta in enumerate(parsed) for piece in meta["pieces"]]
        self.parsed = parsed
        self.files = np.array([index for index, _ in listed])
        self.spans = [piece[0] for _, piece in listed]
        self.times = np.array([piece[1:3] for _, piece in listed], np.int64)
        self.keys = np.array([piece[3:5] for _, piece in listed], np.uint64)

    def feeding(self, partition: Partition) -> Array:
        """Which pieces may hold rows of this partition."""
        lowest, highest = map(np.uint64, partition.keys)
        in_time = (self.times[:, 1] >= partition.overlap) & (self.times[:, 0] < partition.stop)
        return np.asarray(in_time & (self.keys[:, 1] >= lowest) & (self.keys[:, 0] <= highest))

    def share(self, partitions: Sequence[Partition], team: Team) -> list[Partition]:
        """This worker's partitions: neighbours in time or in series, whichever the files are cut along."""
        times, keys = self.times.astype(float), self.keys.astype(float)
        time_spread = np.diff(times).mean() / (np.ptp(times) + 1)
        key_spread = np.diff(keys).mean() / 2.0**64
        by_series = key_spread < time_spread and np.ptp(keys) > 0
        ordered = sorted(partitions, key=lambda each: (each.keys[0] if by_series else 0, each.start, each.bucket))
        return [ordered[index] for index in team.run_of(len(ordered))]


def route(pieces: Pieces, partitions: Sequence[Partition], cache: Cache) -> Iterator[pa.RecordBatch | None]:
    """Each partition's rows in turn, in the order of their files and lines; `file` is the file's index."""
    if not partitions:
        return
    wanted = np.flatnonzero(sum(pieces.feeding(partition) for partition in partitions))

    def load(index: int) -> pa.RecordBatch:
        file = int(pieces.files[index])
        batch = cache.batch(pieces.parsed[file]["entry"], pieces.spans[index])
        return batch.append_column("file", pa.array(np.full(len(batch), file, np.int32)))

    with tempfile.TemporaryDirectory(dir=cache.scratch) as folder:
        paths = [Path(folder, str(index)) for index in range(len(partitions))]
        schema, buffer, size = None, [], 0
        for count, batch in enumerate(threaded(load, wanted.tolist(), min(cache.threads, 4)), 1):
            schema, size = batch.schema, size + batch.get_total_buffer_size()
            buffer.append(batch)
            if size >= _BUFFER_BYTES or count == len(wanted):
                _spill(pa.concat_batches(buffer), partitions, paths)
                buffer, size = [], 0
        for path in paths:
            yield _unspill(path, schema) if path.exists() else None


def _spill(batch: pa.RecordBatch, partitions: Sequence[Partition], paths: Sequence[Path]) -> None:
    times, keys = batch["time"].to_numpy(), batch["route"].to_numpy()
    first, last = times.min(), times.max()
    in_range: dict[int, tuple[Array, Array]] = {}  # a range's rows, and their keys
    for partition, path in zip(partitions, paths, strict=True):
        if partition.overlap > last or partition.stop <= first:
            continue
        if partition.start not in in_range:
            rows = np.flatnonzero((times >= partition.overlap) & (times < partition.stop))
            buckets = keys[rows] >> np.uint64(64 - partition.bits) if partition.bits else np.zeros(len(rows))
            buckets = buckets.astype(np.min_scalar_type(1 << partition.bits))
            order = np.argsort(buckets, kind="stable")
            in_range[partition.start] = rows[order], buckets[order]
        rows, buckets = in_range[partition.start]
        begin, end = np.searchsorted(buckets, np.array([partition.bucket, partition.bucket + 1], buckets.dtype))
        if begin < end:
            with path.open("ab") as file:
                file.write((batch if end - begin == len(batch) else batch.take(rows[begin:end])).serialize())


def _unspill(path: Path, schema: pa.Schema) -> pa.RecordBatch:
    with pa.OSFile(str(path)) as file:
        messages = pa.ipc.MessageReader.open_stream(file)
        batch = pa.concat_batches([pa.ipc.read_record_batch(message, schema) for message in messages])
    path.unlink()
    return batch
