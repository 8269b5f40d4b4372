"""A sample holds some of the prepared rows in memory, for all that looks at rows and not at examples."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared

_BLOCKS = 32


def some_blocks(prepared: Prepared, most: int = _BLOCKS, seed: int = 0) -> Array:
    """Return at most so many blocks, from all over the data."""
    return hashing.sample(len(prepared.blocks), most, seed)


def newest_blocks(prepared: Prepared, since: int | None = None) -> Array:
    """Return the blocks with the newest first, but none that ends before the time `since`."""
    blocks = np.argsort(-prepared.block_times, kind="stable")
    return blocks if since is None else blocks[prepared.block_times[blocks] >= since]


@dataclass(frozen=True)
class Sample:
    """A Sample holds each row's series and time, and some columns. A target is as it was observed."""

    series: Array
    times: Array
    columns: dict[str, pa.Array]

    @classmethod
    def of(
        cls,
        prepared: Prepared,
        blocks: Array,
        names: Iterable[str] = (),
        where: Callable[[Frame], Array] = lambda frame: frame["own"],
        as_known: Callable[[Frame], Frame] = lambda frame: frame,
        enough: float = np.inf,
    ) -> "Sample":
        """Read the rows of these blocks that `where` marks, until there are `enough`. No blocks give no columns.

        `as_known` chooses among the versions of a row. By default, the newest count.
        """
        pieces, count, names = list[Sample](), 0, list(names)
        for frame in map(as_known, prepared.frames(blocks.tolist(), padded=False)):
            rows = np.flatnonzero(frame["own"] & where(frame))
            columns = {name: frame.observed(name).take(rows) for name in names}
            pieces.append(cls(frame.series[rows], frame["time"][rows], columns))
            count += len(rows)
            if count > enough:
                break
        return cls._joined(pieces) if pieces else cls(np.zeros(0, np.int32), np.zeros(0, np.int64), {})

    @classmethod
    def _joined(cls, pieces: Sequence["Sample"]) -> "Sample":
        columns = {name: pa.concat_arrays([each.columns[name] for each in pieces]) for name in pieces[0].columns}
        series, times = (
            np.concatenate([each.series for each in pieces]),
            np.concatenate([each.times for each in pieces]),
        )
        return cls(series, times, columns)

    def numbers(self, name: str) -> Array:
        """Return a column of numbers, with NaN where one is missing."""
        return np.asarray(self.columns[name]) if self.columns else np.zeros(0, np.float32)
