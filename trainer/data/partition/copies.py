"""These functions keep a partition within memory when very many copies of a row, or rows of one step, reach it."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.data.partition import sketch
from trainer.data.partition.pieces import Occurrences, with_columns
from trainer.data.partition.routing import Spill, in_file_order


def thinned(
    batches: Iterable[pa.RecordBatch], most: int, thin: Callable[[pa.RecordBatch], pa.RecordBatch]
) -> pa.RecordBatch:
    """Load the batches as one, and call `thin` to reduce the rows held whenever over `most` more have come."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held[1:])) > max(most, len(held[0])):
            held = [thin(in_file_order(held))]
    return in_file_order(held)


def in_order_of(spill: Spill, name: str, size: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows about `size` at a time, each batch with higher values of this column than the one before."""
    if (count := -(-spill.rows // size)) == 1:
        yield pa.concat_batches(list(spill.batches()))
        return
    sample = np.sort(
        np.concatenate([batch[name].to_numpy()[:: max(size // 64, 1)].copy() for batch in spill.batches()])
    )
    bounds = sample[np.arange(1, count) * len(sample) // count]
    yield from _dealt(spill, count, ((batch, bounds.searchsorted(batch[name].to_numpy())) for batch in spill.batches()))


def _dealt(spill: Spill, count: int, placed: Iterable[tuple[pa.RecordBatch, Array]]) -> Iterator[pa.RecordBatch]:
    """Deal the rows into `count` files on the disk, by the file number that comes with each, and yield each file."""
    parts = [Spill(spill.path.with_name(f"{spill.path.name}-{n}")) for n in range(count)]
    for batch, places in placed:
        for place in np.unique(places).tolist():
            parts[place].add(batch.filter(places == place))
    for part in parts:
        if part.rows:
            yield pa.concat_batches(list(part.batches()))
            part.clear()


def slices(spill: Spill, size: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a job without a window, `size` at a time, in the order of their routes.

    The column `copy` numbers the rows that are equal, and `copies` says how many there are in all slices.
    """
    routes, counts = np.zeros(0, np.uint64), np.zeros(0, np.int64)
    for batch in spill.batches():
        more, numbers = np.unique(batch["route"].to_numpy(), return_counts=True)
        routes, counts = sketch.regroup(np.append(routes, more), np.append(counts, numbers))
    starts, earlier = np.cumsum(counts) - counts, Occurrences()

    def placed(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
        keys = batch["route"].to_numpy()
        copies = earlier.of(keys)
        which = routes.searchsorted(keys)
        return with_columns(batch, {"copy": copies, "copies": counts[which]}), (starts[which] + copies) // size

    yield from _dealt(spill, -(-spill.rows // size), map(placed, spill.batches()))
