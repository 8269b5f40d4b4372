"""This module counts the examples in a partition's blocks, and the windows that are left out, by reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data import examples
from trainer.data.frame import Frame, Series
from trainer.data.partition.missing_values import takes_future_rows
from trainer.data.partition.padding import Padding
from trainer.data.split import OUTSIDE, Split
from trainer.data.timeline import Step


@dataclass
class WindowCounts:
    """WindowCounts counts the windows that end in one partition."""

    counts: Array  # [block, part] examples
    left_out: Counter[str]  # missing (of which: future), split, lead_in; and `all`, which includes the examples
    lost: Counter[str]  # by the column at fault


def count_windows(job: Job, frame: Frame, row_parts: Array, block_ends: Array, last_target: int) -> WindowCounts:
    """Count the frame's windows. `row_parts` has each row's part, and `block_ends` the row after each block."""
    reach = examples.window_of(job).reach
    origins = examples.unbroken(job, frame, reach)
    unusable = examples.unusable(job, frame, origins, last_target)
    kept, lost = origins[~unusable], origins[unusable]
    left_out = Counter[str]()
    if job.masks:  # a window that ends on an absent step does not count as left out
        lost = lost[frame["own"][lost + reach]]
        lost = lost[~examples.too_short(job, frame, lost)]
        left_out["lead_in"] = int(frame["own"].sum() - frame["own"][kept + reach].sum()) - len(lost)
    future = np.zeros(len(lost), bool)
    if job.window and job.columns.time and (takes_future_rows(job) or job.columns.from_time):
        future = examples.in_future(job, frame, lost, last_target)
    parts = examples.parts_of(job, frame, row_parts, kept)
    places = np.searchsorted(block_ends, kept + reach, "right") * (OUTSIDE + 1) + parts
    counts = np.bincount(places, minlength=len(block_ends) * (OUTSIDE + 1)).reshape(len(block_ends), -1)
    left_out.update(
        all=len(kept) + len(lost), missing=len(lost), future=int(future.sum()), split=int(counts[:, OUTSIDE].sum())
    )
    return WindowCounts(counts[:, :OUTSIDE], left_out, Counter(examples.lost_by_column(job, frame, lost[~future])))


def count_padded_windows(
    job: Job, step: Step, split: Split, blocks: Sequence[pa.RecordBatch], series: Series, last_target: int
) -> WindowCounts:
    """Count the windows a block at a time, since padding can make a partition hundreds of times as large."""
    padding, total = Padding(job, step, split.start), WindowCounts(np.zeros(0), Counter(), Counter())
    counts = []
    for block in blocks:
        frame = Frame(padding.apply(block), series)
        windows = count_windows(job, frame, split.parts(frame), np.array([len(frame)]), last_target)
        counts.append(windows.counts)
        total.left_out += windows.left_out
        total.lost += windows.lost
    total.counts = np.concatenate(counts)
    return total
