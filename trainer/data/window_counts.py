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


def count_windows(
    job: Job, step: Step, split: Split, blocks: Sequence[pa.RecordBatch], series: Series, last_target: int
) -> WindowCounts:
    """Count the windows a block at a time, since padding can make a partition hundreds of times as large."""
    total = WindowCounts(np.zeros((len(blocks), OUTSIDE), np.int64), Counter(), Counter())
    padding, reach = Padding(job, step, split.start), examples.window_of(job).reach
    has_future = job.window and job.columns.time and (takes_future_rows(job) or job.columns.from_time)
    for number, block in enumerate(blocks):
        frame = Frame(padding.apply(block), series)
        origins, own = examples.unbroken(job, frame, reach), frame["own"]
        unusable = examples.unusable(job, frame, origins, last_target)
        kept, lost = origins[~unusable], origins[unusable]

        lost = lost[own[lost + reach]]  # A window that ends on an absent step does not count as left out.
        lost = lost[~examples.too_short(job, frame, lost)]
        future = examples.in_future(job, frame, lost, last_target) if has_future else np.zeros(len(lost), bool)
        counts = np.bincount(examples.parts_of(job, frame, split.parts(frame), kept), minlength=OUTSIDE + 1)
        early = block["own"].true_count - int(own.sum())  # the rows that padding has made absent
        total.counts[number] = counts[:OUTSIDE]
        total.lost.update(examples.lost_by_column(job, frame, lost[~future]))
        total.left_out.update(
            all=len(kept) + len(lost) + early,
            missing=len(lost),
            future=int(future.sum()),
            split=int(counts[OUTSIDE]) + early,
            lead_in=int(own.sum() - own[kept + reach].sum()) - len(lost),
        )
    return total
