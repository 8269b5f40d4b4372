"""A stream gathers a worker's slots of any training step from a bounded set of blocks in memory."""

import threading
from collections import OrderedDict

import numpy as np

from trainer.cluster.team import threaded
from trainer.codec import Array
from trainer.config import Part
from trainer.data.examples import window_of
from trainer.data.order import LANES, POOL, Order
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared
from trainer.pipeline.gather import Batch, arrays_of, cut, joined
from trainer.pipeline.views import REAL, View

RESIDENT_BLOCKS = LANES * POOL * 3 // 2  # each lane's pool, and room for those moving on to their next
_PLANNED_EXAMPLES = 1 << 15


class Stream:
    """A Stream gives the examples of a part in the order of training. Its steps count on from epoch to epoch.

    The blocks in memory lie side by side in one array for each field, so that one call gathers from all of them.
    """

    def __init__(self, prepared: Prepared, view: View, part: Part, order: Order) -> None:
        self._prepared, self._part, self.view, self.order = prepared, part, view, order
        self.blocks_read: set[int] = set()  # for the first epoch
        self._first_epoch: int | None = None
        self._lock = threading.Lock()
        self._resident: OrderedDict[int, int] = OrderedDict()  # block: its place, oldest use first
        self._rows = prepared.block_rows + prepared.block_versions
        # This says where each resident block begins. A filler's block, -1, finds the last entry, which is 0.
        self._first_rows = np.zeros(len(order.counts) + 1, np.int64)
        self._arena: dict[str, Array] = {}
        self._origins = np.zeros((0, self._rows), np.int32)  # [place, number]
        self._planned: tuple[range, range, Array] = (range(0), range(0), np.zeros(0))
        self._make_room(min(RESIDENT_BLOCKS, int(np.count_nonzero(order.counts))))

    def take(self, steps: range, slots: range) -> Batch:
        """Return these slots of these steps, as arrays of [step * slot, ...]. A filler is zeros, and its REAL is 0."""
        with self._lock:
            pieces, step = [], steps.start
            while step < steps.stop:
                if step not in self._planned[0] or slots != self._planned[1]:
                    self._plan(step, slots, len(steps))
                planned, _, origins = self._planned
                chosen = origins[step - planned.start : steps.stop - planned.start]
                step, chosen = step + len(chosen), chosen.ravel()
                batch = cut(self._arena, chosen, self.view.fields)
                pieces.append(batch | {REAL: (chosen >= self._rows).astype(np.float32)})
        return pieces[0] if len(pieces) == 1 else joined(pieces)

    def _plan(self, step: int, slots: range, multiple: int) -> None:
        """Load what the next steps need, and note where each of their examples lies."""
        epoch, first = divmod(step, self.order.steps)
        count = min(max(_PLANNED_EXAMPLES // len(slots) // multiple, 1) * multiple, self.order.steps - first)
        blocks, numbers = self.order.locate(epoch, range(first, first + count), slots)
        while len(needed := _distinct(blocks)) > RESIDENT_BLOCKS and len(blocks) > 1:
            blocks, numbers = blocks[: len(blocks) // 2], numbers[: len(blocks) // 2]
        self._load(needed.tolist())
        if self._first_epoch in (None, epoch):
            self._first_epoch = epoch
            self.blocks_read.update(needed.tolist())
        firsts = self._first_rows[blocks]
        self._planned = (range(step, step + len(blocks)), slots, firsts + self._origins.take(firsts + numbers))

    def _make_room(self, blocks: int) -> None:
        """Allocate empty places for this many blocks, and place 0 for fillers. Memory is taken as they are written."""
        self._resident.clear()
        self._origins = np.zeros((blocks + 1, self._rows), np.int32)
        self._origins[0, 0] = window_of(self._prepared.job).length - 1
        self._arena.clear()
        for name, field in self.view.fields.items():
            shape = ((blocks + 1) * self._rows, *([field.width] if field.width else []))
            self._arena[name] = np.empty(shape, object) if field.is_list else np.zeros(shape, field.dtype)

    def _load(self, needed: list[int]) -> None:
        """Bring these blocks into memory, in place of those that were used longest ago."""
        if len(needed) >= len(self._origins):
            self._make_room(len(needed))
        absent = [block for block in needed if block not in self._resident]
        for block in needed:
            if block in self._resident:
                self._resident.move_to_end(block)
        for block, frame in zip(
            absent, threaded(self._prepared.frame, absent, self._prepared.cache.threads), strict=True
        ):
            origins, arrays = self._prepared.origins(frame, self._part), arrays_of(self.view, frame)
            assert len(origins) == self.order.counts[block]
            full = len(self._resident) == len(self._origins) - 1
            place = self._resident.popitem(last=False)[1] if full else len(self._resident) + 1
            self._origins[place, : len(origins)] = origins
            for name, rows in arrays.items():
                if name not in self._arena:  # It is no field, but a part of the index of versions.
                    self._arena[name] = np.zeros(self._origins.size, rows.dtype)
                self._arena[name][place * self._rows :][: len(rows)] = rows
            self._resident[block], self._first_rows[block] = place, place * self._rows


def _distinct(blocks: Array) -> Array:
    """Return the distinct blocks in order, without the fillers' -1."""
    ordered = np.sort(blocks.astype(np.int32), axis=None)
    distinct = ordered[run_starts(ordered)]
    return np.asarray(distinct[distinct >= 0])
