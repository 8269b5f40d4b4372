"""This module tells the series that have stopped from those that are still going at the data's end."""

import numpy as np

from trainer.codec import Array
from trainer.data.prepare import Prepared

_FEWEST_STEPS = 10  # It takes this many steps to show how long a series is usually silent.
_LONGER = 2  # A series has stopped only after a silence of this many times its longest pause.


def has_stopped(prepared: Prepared, end: int) -> Array:
    """Return whether each series has plainly stopped before the time `end`.

    It has if it is silent for longer than a late delivery explains, and for more than twice as long as ever before.
    A series whose files give it a plan after `end` is expected back.
    """
    series = prepared.statistics.series
    last, steps, pause = (series[name].to_numpy() for name in ("last_seen", "seen", "pause"))
    planned = (series["last_given"].to_numpy() > end) & bool(prepared.job.columns.known_future)
    silent = (last < prepared.step.lately(end)) & (end - last > _LONGER * pause)
    return np.asarray(silent & (steps >= _FEWEST_STEPS) & ~planned)
