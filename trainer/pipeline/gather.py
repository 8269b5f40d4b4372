"""Windows are cut from rows a batch at a time, and never stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Part
from trainer.data import hashing, known
from trainer.data.examples import Reach
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.features.inputs import Field
from trainer.pipeline.views import View

Batch = dict[str, Array]
Chosen = Iterable[tuple[Frame, Array]]  # frames, each with the rows that are the origins of some examples
_BATCH_VALUES = 1 << 21
_SAMPLED_BLOCKS = 256  # More are read only if these hold less than twice the sample.
_INDEX = ("_leads", "_firsts", "_counts")  # the arrays of a `known.Index`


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


def arrays_of(view: View, frame: Frame) -> dict[str, Array]:
    """Return the arrays that `cut` takes. Those of inputs have a frame's earlier versions after its rows."""
    arrays = view.arrays(frame)
    if frame.versions is None or not (inputs := _inputs(view.fields)):
        return arrays
    earlier, index = view.arrays(known.earlier_rows(frame)), known.Index.of(frame)
    arrays |= {name: np.concatenate([arrays[name], earlier[name]]) for name in inputs}
    return arrays | dict(zip(_INDEX, (index.leads, index.firsts, index.counts), strict=True))


def cut(arrays: Mapping[str, Array], origins: Array, fields: Mapping[str, Field]) -> Batch:
    """Return the examples at these origins, each with the versions of its inputs that were known there."""
    batch = {name: gather(arrays[name], origins, field) for name, field in fields.items()}
    if _INDEX[0] in arrays:
        index, inputs = known.Index(*(arrays[name] for name in _INDEX)), _inputs(fields)
        for reach in {field.reach for field in inputs.values()}:
            places, versions = _known_otherwise(index, origins, reach)
            for name in (name for name, field in inputs.items() if field.reach == reach):
                batch[name].reshape(-1, *arrays[name].shape[1:])[places] = arrays[name][versions]
    return batch


def _inputs(fields: Mapping[str, Field]) -> dict[str, Field]:
    """Return the fields that hold the user's columns, less the targets."""
    return {name: each for name, each in fields.items() if (each.group or each.column) and each.group != "target"}


def _known_otherwise(index: known.Index, origins: Array, reach: Reach) -> tuple[Array, Array]:
    """Return the places in the windows, laid end to end, whose newest version came too late, and the versions seen."""
    ahead = reach.offset + np.arange(reach.steps or 1, dtype=np.int32)
    places = np.flatnonzero(gather(index.leads, origins, Field(reach, "int32")) < ahead)
    examples, steps = np.divmod(places, len(ahead))
    return places, index.find(origins[examples] + ahead[steps], ahead[steps])


def unnest(lists: Array, dtype: str) -> tuple[Array, Array]:
    """Return all the items of an array of lists, and the length of each list."""
    column = pa.array(lists.ravel(), pa.list_(pa.type_for_alias(dtype)))
    return column.flatten().to_numpy(zero_copy_only=False), np.diff(column.offsets.to_numpy()).reshape(lists.shape)


def values_per_example(fields: Mapping[str, Field]) -> int:
    """Return how many values one example has in these fields, counting a list as one."""
    return sum(int(np.prod(field.shape)) for field in fields.values())


def scan(view: View, chosen: Chosen, size: int = 4096) -> Iterator[Batch]:
    """Yield the chosen examples in their order, in batches of at most `size`.

    All batches but the last have one size, since TensorFlow compiles and keeps kernels for each size that it sees.
    """
    size = max(1, min(size, _BATCH_VALUES // values_per_example(view.fields)))
    held: list[Batch] = []
    count = 0
    for frame, origins in chosen:
        if len(origins):
            arrays = {name: np.ascontiguousarray(rows) for name, rows in arrays_of(view, frame).items()}
            for some in np.split(origins, range(size - count, len(origins), size)):
                held.append(cut(arrays, some, view.fields))
                if (count := count + len(some)) == size:
                    yield joined(held)
                    held, count = [], 0
    if held:
        yield joined(held)


def choosing(prepared: Prepared, blocks: Iterable[int], choose: Callable[[Frame], Array]) -> Chosen:
    """Yield the frame of each block, with the origins that `choose` picks in it."""
    return ((frame, choose(frame)) for frame in prepared.frames(blocks))


def sample_of(
    prepared: Prepared, part: Part, most: int | None, share: tuple[int, int] = (0, 1), most_blocks: int | None = None
) -> dict[int, Array | slice]:
    """Return, by block, which of its examples are in a part, or in a seeded sample of `most` of the part's examples.

    With a `share` of (number, count), only that one of so many equal runs is returned. A sample comes from the first
    shards, and there from a sample of the blocks, so that its cost does not grow with the data.
    """
    counts, seed = prepared.counts(part), prepared.job.train.seed
    if most and counts.any():
        counts = counts * (prepared.block_shards < len(prepared.for_sample(part, most).shards))
        filled = np.flatnonzero(counts)
        most_blocks = most_blocks or max(_SAMPLED_BLOCKS, 2 * most * len(filled) // int(counts.sum()))
        counts = counts * np.isin(np.arange(len(counts)), filled[hashing.sample(len(filled), most_blocks, seed)])
    edges = np.append(0, np.cumsum(counts))
    sample = hashing.sample(int(edges[-1]), most, seed) if most and most < edges[-1] else None
    places = edges if sample is None else np.searchsorted(sample, edges)
    bounds = places.clip(*(places[-1] * (share[0] + end) // share[1] for end in (0, 1)))
    found: dict[int, Array | slice] = {}
    for block in np.flatnonzero(np.diff(bounds)).tolist():
        first, stop = bounds[block], bounds[block + 1]
        edge = edges[block]
        found[block] = slice(first - edge, stop - edge) if sample is None else sample[first:stop] - edge
    return found


def in_sample(prepared: Prepared, part: Part, sample: Mapping[int, Array | slice]) -> Chosen:
    """Yield the frame of each block of a sample, with the origins of the sample's examples."""
    for frame, which in zip(prepared.frames(sample), sample.values(), strict=True):
        yield frame, prepared.origins(frame, part)[which]


def scan_part(
    prepared: Prepared, view: View, part: Part, most: int | None = None, most_blocks: int | None = None
) -> Iterator[Batch]:
    """Yield a part, or a seeded sample of `most` of its examples from at most `most_blocks` blocks."""
    return scan(view, in_sample(prepared, part, sample_of(prepared, part, most, most_blocks=most_blocks)))


def joined(batches: Sequence[Batch]) -> Batch:
    """Return these batches as one."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
