"""Forecasting is cut into portions, each of which is one task: a shard's examples, or some of them.

The portions follow from the job and the data, so any number of workers forecasts the same batches.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from trainer.codec import Array
from trainer.config import Part
from trainer.data.examples import window_of
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.pipeline.gather import Chosen, sample_of

_PORTIONS = 32  # in all, unless there are more shards, or their examples are too few or too many
_FEWEST_EXAMPLES, _FEWEST_IF_COSTLY = 2048, 128
_MOST_ROWS = 1 << 19  # of forecasts, which a task holds in memory


@dataclass(frozen=True)
class Portion:
    """A Portion is the one of this `number` among `count` about equal parts of a shard's examples."""

    whole: Prepared
    shard: int
    number: int
    count: int

    @property
    def prepared(self) -> Prepared:
        """The data of the portion's shard."""
        return self.whole.shard(self.shard)

    def of(self, blocks: Sequence[int], choose: Callable[[Frame], Array], sees_all: bool = False) -> Chosen:
        """Yield frames of these blocks, each with this portion's share of the origins that `choose` picks in it.

        With `sees_all`, `choose` is shown every block, also those in which the portion has no share.
        """
        # The portions cut the list of blocks evenly, and so may cut a block's origins too.
        first, stop = (Fraction(len(blocks) * number, self.count) for number in (self.number, self.number + 1))
        read = range(len(blocks)) if sees_all else range(math.floor(first), math.ceil(stop))
        for place, frame in zip(read, self.prepared.frames(blocks[each] for each in read), strict=True):
            origins = choose(frame)
            begin, end = (min(max(int(len(origins) * (each - place)), 0), len(origins)) for each in (first, stop))
            yield frame, origins[begin:end]

    def of_part(self, part: Part, most: int | None) -> dict[int, Array | slice]:
        """Return this portion's share of a part, or of a sample of `most` of the shard's examples in it."""
        return sample_of(self.prepared, part, most, (self.number, self.count))


def sample_sizes(prepared: Prepared, part: Part, most: int | None) -> list[int]:
    """Return how many examples each of the first shards has in a part, or in a sample of `most` from the part."""
    sampled = prepared.for_sample(part, most) if most else prepared
    ends = np.cumsum(np.bincount(sampled.block_shards, sampled.counts(part)))
    return list(np.diff(np.round(ends * min((most or np.inf) / ends[-1], 1)), prepend=0).astype(int).tolist())


def portions(prepared: Prepared, examples: Sequence[int], paths: int = 1) -> list[Portion]:
    """Return the portions of the first shards, which have about these numbers of `examples`, each with `paths`."""
    job = prepared.job
    size = max(sum(examples) // _PORTIONS, _FEWEST_IF_COSTLY if job.runs_pretrained else _FEWEST_EXAMPLES)
    most = max(_MOST_ROWS // (window_of(job).horizon * paths), 1)
    counts = [max(round(each / size), -(-each // most)) for each in examples]
    return [Portion(prepared, shard, number, count) for shard, count in enumerate(counts) for number in range(count)]
