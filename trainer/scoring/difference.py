"""This module measures how far a model is ahead of its baseline, and whether chance could explain that."""

import numpy as np

from trainer.scoring.metrics import Difference
from trainer.scoring.scorer import Scorer
from trainer.scoring.sums import BY_TIME

_CONFIDENCE = 0.95
_FEWEST, _ENOUGH = 3, 10  # clusters


def difference(model: Scorer, baseline: Scorer) -> Difference:
    """Return the model's MAE or accuracy minus the baseline's, on the same values, with a 95 % interval.

    Errors are correlated within a series, and within a stretch of time. An interval is computed with each of these as
    the independent unit, and the wider one is returned. With few series, the one over time is preferred.
    """
    from scipy.stats import t

    [ours], [theirs] = model.state()["rows"], baseline.state()["rows"]
    metric, term = ("accuracy", "right") if "right" in ours else ("mae", "absolute")
    counts, own = model.state()["totals"][BY_TIME]
    by_time = counts, own - baseline.state()["totals"][BY_TIME][1]
    by_series = ours["n"].sum(1), (ours[term] - theirs[term]).sum(1)
    value = by_time[1].sum() / counts.sum() if counts.sum() else np.nan
    if not np.isfinite(value):
        return Difference(metric=metric, value=None, low=None, high=None)
    margins: list[float] = []
    for (sizes, sums), fewest in ((by_time, _FEWEST), (by_series, _ENOUGH)):
        if (clusters := np.count_nonzero(sizes)) >= (fewest if margins else _FEWEST):
            variance = np.square(sums - value * sizes).sum() * clusters / (clusters - 1)
            deviation = (variance / sizes.sum() / counts.sum()) ** 0.5  # A scorer may keep only some series' sums.
            margins.append(deviation * t.ppf((1 + _CONFIDENCE) / 2, clusters - 1))
    low, high = (float(value + side * max(margins)) if margins else None for side in (-1, 1))
    return Difference(metric=metric, value=float(value), low=low, high=high)
