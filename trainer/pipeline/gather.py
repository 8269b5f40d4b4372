"""Windows are cut from rows a batch at a time, and never stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from trainer.cluster.team import threaded
from trainer.codec import Array
from trainer.config import Part
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.features.inputs import Field
from trainer.pipeline.views import View

Batch = dict[str, Array]
_BATCH_VALUES = 1 << 21
_SAMPLED_BLOCKS = 256  # More are read only if these hold less than twice the sample.


def gather(rows: Array, origins: Array, field: Field) -> Array:
    """Return the rows that the field reads for each origin.

    `rows` must be C-contiguous, so that each window is one run of bytes and is copied as one item.
    """
    steps, starts = field.reach.steps, origins + field.reach.offset
    if steps is None:
        return np.asarray(rows.take(starts, axis=0))
    if rows.dtype.hasobject:
        return np.asarray(rows[starts[:, None] + np.arange(steps)])
    windows = np.ndarray(len(rows) - steps + 1, f"V{steps * rows[:1].nbytes}", rows, strides=rows[:1].nbytes)
    return np.asarray(windows[starts].view(rows.dtype).reshape(len(starts), steps, *rows.shape[1:]))


def unnest(lists: Array, dtype: str) -> tuple[Array, Array]:
    """Return all the items of an array of lists, and the length of each list."""
    column = pa.array(lists.ravel(), pa.list_(pa.type_for_alias(dtype)))
    return column.flatten().to_numpy(zero_copy_only=False), np.diff(column.offsets.to_numpy()).reshape(lists.shape)


def values_per_example(fields: Mapping[str, Field]) -> int:
    """Return how many values one example has in these fields, counting a list as one."""
    return sum(int(np.prod(field.shape)) for field in fields.values())


def scan(
    prepared: Prepared, view: View, blocks: Iterable[int], choose: Callable[[Frame], Array], size: int = 4096
) -> Iterator[Batch]:
    """Yield the examples that `choose` picks from these blocks, in stored order, in batches of at most `size`.

    All batches but the last have one size, since TensorFlow compiles and keeps kernels for each size that it sees.
    """
    size = max(1, min(size, _BATCH_VALUES // values_per_example(view.fields)))
    held: list[Batch] = []
    count = 0
    for frame in threaded(prepared.frame, blocks, min(prepared.cache.threads, 4)):
        if len(origins := choose(frame)):
            arrays = {name: np.ascontiguousarray(rows) for name, rows in view.arrays(frame).items()}
            for chosen in np.split(origins, range(size - count, len(origins), size)):
                held.append({name: gather(arrays[name], chosen, field) for name, field in view.fields.items()})
                if (count := count + len(chosen)) == size:
                    yield joined(held)
                    held, count = [], 0
    if held:
        yield joined(held)


def scan_part(
    prepared: Prepared,
    view: View,
    part: Part,
    rank: int = 0,
    workers: int = 1,
    size: int = 4096,
    most: int | None = None,
    most_blocks: int | None = None,
) -> Iterator[Batch]:
    """Yield one worker's contiguous share of a part, or of a seeded sample of `most` examples.

    A sample comes from a sample of the blocks, `most_blocks` if that is given, so its cost does not grow with the data.
    """
    counts, seed = prepared.counts(part), prepared.job.train.seed
    if most and len(filled := np.flatnonzero(counts)):
        most_blocks = most_blocks or max(_SAMPLED_BLOCKS, 2 * most * len(filled) // int(counts.sum()))
        counts = counts * np.isin(np.arange(len(counts)), filled[hashing.sample(len(filled), most_blocks, seed)])
    edges = np.append(0, np.cumsum(counts))
    sample = hashing.sample(int(edges[-1]), most, seed) if most and most < edges[-1] else None
    if sample is not None:
        counts = np.diff(np.searchsorted(sample, edges))
    starts, total = np.cumsum(counts) - counts, int(counts.sum())
    first, stop = total * rank // workers, total * (rank + 1) // workers
    blocks = np.flatnonzero((counts > 0) & (starts < stop) & (starts + counts > first)).tolist()
    in_turn = iter(blocks)

    def choose(frame: Frame) -> Array:
        block, origins = next(in_turn), prepared.origins(frame, part)
        if sample is not None:
            origins = origins[sample[starts[block] :][: counts[block]] - edges[block]]
        return origins[max(first - starts[block], 0) : stop - starts[block]]

    return scan(prepared, view, blocks, choose, size)


def joined(batches: Sequence[Batch]) -> Batch:
    """Return these batches as one."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
