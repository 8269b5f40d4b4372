"""A few rows that lie far after all the others, as a mistyped date does, must not decide where the data ends."""

import numpy as np

from trainer.codec import Array
from trainer.data.partition.arrivals import Tally

_FEWEST_BEFORE = 8  # It takes this many earlier times to show what is usual.
_MOST_TIMES = 32  # At most this many times can be stray.
_SEVERAL, _MANY = 3, 5  # rows at a usual time
_GAP, _GAP_AFTER_MANY = 4.5, 1.5  # times the longest earlier gap: in general, and where many series end together


def find(last: Tally, earlier: Array) -> tuple[int, int] | None:
    """Return the time at which the other rows end and the first stray time, or None if no row is stray.

    Stray times have far fewer rows than is usual, and follow a gap unlike any among the `last` or the `earlier` times.
    """
    times, counts = last["times"], last["rows"]
    for first in range(max(len(times) - _MOST_TIMES, _FEWEST_BEFORE), len(times)):
        usual, end = np.median(counts[:first][-_MOST_TIMES:]), times[first - 1]
        longest = float(max(np.diff(each).max(initial=0) for each in (times[:first], earlier[earlier < times[first]])))
        # A whole delivery may follow a closure, but not one that is longer than all that came before.
        widest = max(100 * longest, end - min(times[0], earlier[0]))
        if counts[first:].max() <= max(usual / 4, 1):
            if usual >= _MANY and counts[first - 1] > usual / 2:
                widest = _GAP_AFTER_MANY * longest
            else:  # A lone series may come back after a pause, and each row makes that likelier.
                widest = min(widest, _GAP * longest * (1 if usual >= _SEVERAL else len(times) - first) ** 2)
        if times[first] - end > widest:
            return int(end), int(times[first])
    return None
