"""This module measures the size and length of the training series, and picks the columns to scale by window.

One centre and scale for all series would cost the small ones their digits, and let the large ones rule the loss.
What is usual is taken from the first shard, which is a sample of the series.
"""

from collections import defaultdict

import numpy as np

from trainer.codec import Array
from trainer.data.prepare import Prepared

_UNLIKE = 1000  # Series are unlike in size if the largest is over this many times the smallest.


def _peaks(prepared: Prepared) -> dict[str, Array]:
    """Return, by column, the largest absolute value of each series that has any other than 0."""
    moments = prepared.statistics.series_moments.items()
    peaks = {name: np.fmax(-each.low, each.high) for (group, name), each in moments if group != "weight"}
    return {name: each[each > 0] for name, each in peaks.items() if name not in prepared.job.scaling.log}


def unlike(prepared: Prepared) -> set[str]:
    """Return the columns in which the series are unlike in size."""
    ends: dict[str, list[float]] = defaultdict(list)
    for shard in prepared.each_shard():
        for name, each in _peaks(shard).items():
            ends[name] += [each.min(), each.max()] if len(each) else []
    return {name for name, each in ends.items() if each and max(each) > _UNLIKE * min(each)}


def by_window(prepared: Prepared) -> dict[str, float]:
    """Return the columns to divide by their size in each window, each with the size of a usual series.

    They are the targets, under a relative loss or if their series are unlike, and with them any unlike input.
    """
    job, peaks, targets = prepared.job, _peaks(prepared.shard(0)), set(prepared.job.columns.target)
    if not job.continues_targets or job.scaling.per_series or job.scaling.load or not targets <= set(peaks):
        return {}
    if not (job.relative_loss or (job.train.relative_loss is None and targets & unlike(prepared))):
        return {}
    return {
        name: float(np.median(peaks[name])) if len(peaks[name]) else 1 for name in sorted(targets | unlike(prepared))
    }


def usual_steps(prepared: Prepared) -> int:
    """Return the mean number of target values of the series that have any in the training part."""
    moments = prepared.shard(0).statistics.series_moments
    counts = np.max([moments["target", name].count for name in prepared.job.columns.target], 0)
    return int(counts.sum()) // max(int(np.count_nonzero(counts)), 1)
