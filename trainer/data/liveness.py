"""This module tells the series that have stopped from those that are still going at the data's end."""

import numpy as np

from trainer.codec import Array
from trainer.data.prepare import Prepared

_FEWEST_STEPS = 10  # It takes this many steps to show how long a series is usually silent.
_LONGER = 2  # A series has stopped only after a silence of this many times its longest pause.


def has_stopped(prepared: Prepared, end: int) -> Array:
    """Return whether each series has plainly stopped before the time `end`.

    It has if it is silent for longer than a late delivery explains, and for more than twice as long as ever before.
    No late delivery is waited for if its last row says that it is not available. A series whose files give it a plan
    after `end` is expected back.
    """
    series = prepared.statistics.series
    last, steps, pause = (series[name].to_numpy() for name in ("last_seen", "seen", "pause"))
    last_given = series["last_given"].to_numpy()
    planned = (last_given > end) & bool(prepared.job.columns.planned)
    is_withdrawn = series["last_available"].to_numpy() < last_given
    silent = (is_withdrawn | (last < prepared.step.lately(end))) & (end - last > _LONGER * pause)
    return np.asarray(silent & (steps >= _FEWEST_STEPS) & ~planned)
