"""The example in each slot of each batch depends only on the blocks' counts, the seed and the step.

An epoch shuffles the blocks, pools a few neighbours and shuffles the examples in each pool. That sequence is
cut into contiguous lanes, and each lane feeds a fixed run of slots of every batch. A worker that takes a run of
slots therefore reads only the blocks of its lanes, while each batch still mixes many blocks.
"""

from dataclasses import dataclass, field

import numpy as np

from trainer.codec import Array
from trainer.data.hashing import permutation

LANES = 64
POOL = 2


@dataclass
class Order:
    """An Order says which example fills each slot of each training step, in any epoch."""

    counts: Array  # examples in each block
    batch: int
    seed: int | None  # None keeps the stored order
    lanes: int = LANES
    _sequence: dict[int, tuple[Array, Array, Array]] = field(default_factory=dict, init=False, repr=False)
    _shuffles: dict[tuple[int, int], Array] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.examples = int(self.counts.sum())
        self.steps = -(-self.examples // self.batch)  # in an epoch
        lanes = 1 if self.seed is None else min(self.lanes, self.batch)
        edges = np.arange(lanes + 1) * self.batch // lanes
        widths = np.diff(edges)
        # Only the last step is short, and its examples sit in its first slots.
        self.last_batch = self.examples - (self.steps - 1) * self.batch
        lane_starts = (self.steps - 1) * edges[:-1] + np.minimum(edges[:-1], self.last_batch)
        self._strides = np.repeat(widths, widths)
        self._offsets = np.repeat(lane_starts - edges[:-1], widths) + np.arange(self.batch)

    def locate(self, epoch: int, steps: range, slots: range) -> tuple[Array, Array]:
        """Return each example's block, and its index in that block, as [step, slot]. An empty slot has block -1."""
        step, slot = np.arange(steps.start, steps.stop)[:, None], np.arange(slots.start, slots.stop)
        real = slot < np.where(step < self.steps - 1, self.batch, np.where(step < self.steps, self.last_batch, 0))
        slot = np.minimum(slot, self.batch - 1)
        positions = (self._offsets[slot] + step * self._strides[slot]).T[real.T]  # ascending, lane by lane
        blocks, starts, pool_starts = self._blocks_in(epoch)
        pools, counts = _runs(pool_starts, positions)
        if self.seed is not None and len(positions):
            positions = self._shuffled(epoch, positions, pools, counts)
        firsts = pools * POOL
        places = np.repeat(firsts, counts)
        for later in range(1, POOL):
            places += positions >= np.repeat(starts[np.minimum(firsts + later, len(blocks))], counts)
        block, number = np.full(real.shape, -1), np.zeros(real.shape, np.int64)
        block.T[real.T], number.T[real.T] = blocks[places], positions - starts[places]
        return block, number

    def _blocks_in(self, epoch: int) -> tuple[Array, Array, Array]:
        """Return the epoch's sequence of blocks, the position at which each starts, and the same for each pool."""
        if epoch not in self._sequence:
            blocks = np.flatnonzero(self.counts)
            if self.seed is not None:
                blocks = blocks[permutation(len(blocks), self.seed, epoch)]
            starts = np.append(0, np.cumsum(self.counts[blocks]))
            self._sequence = {epoch: (blocks, starts, np.append(starts[:-1:POOL], starts[-1]))}
        return self._sequence[epoch]

    def _shuffled(self, epoch: int, positions: Array, pools: Array, counts: Array) -> Array:
        """Return the positions after the examples of each pool are shuffled."""
        assert self.seed is not None
        pool_starts = self._blocks_in(epoch)[2]
        starts = np.repeat(pool_starts[pools], counts)
        within, shuffles, first = positions - starts, {}, 0
        for pool, count in zip(pools.tolist(), counts.tolist(), strict=True):
            shuffle = self._shuffles.get((epoch, pool))
            if shuffle is None:
                shuffle = permutation(pool_starts[pool + 1] - pool_starts[pool], self.seed, epoch, pool).astype(
                    np.int32
                )
            shuffles[epoch, pool] = shuffle
            within[first : first + count] = shuffle[within[first : first + count]]
            first += count
        self._shuffles = shuffles  # the next steps most likely draw on the same pools
        return np.asarray(starts + within)


def _runs(pool_starts: Array, positions: Array) -> tuple[Array, Array]:
    """Return the pools that these ascending positions lie in, and how many lie in each."""
    pools = np.searchsorted(pool_starts, positions, "right") - 1
    firsts = np.flatnonzero(np.diff(pools, prepend=-1))
    return pools[firsts], np.diff(firsts, append=len(pools))
