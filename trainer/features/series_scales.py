"""Under `scaling.per_series`: the centre and the scale of a series that has few values."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data.moments import Moments
from trainer.features.scaler import Scaler

_PRIOR_VALUES = 4  # the usual spread counts as so many values of the series' own
_FEW_VALUES = 8
_RANGE = 4  # in deviations, for `minmax`
_TINY = 1e-30


@dataclass(frozen=True)
class UsualSpread:
    """The deviation that series of a given mean have: `factor * |mean| ** power`, by column."""

    scaler: Scaler
    factor: Array
    power: Array
    has_levels: Array  # whether the series' means lie apart, beside how much each varies

    @classmethod
    def of(cls, scaler: Scaler, centers: Array, scales: Array) -> Self:
        """From the [series, column] centres and scales of the series that training saw."""
        means, deviations = (scales, scales) if scaler.method == "mean" else (centers, scales)
        if scaler.method == "minmax":
            means, deviations = centers + scales / 2, scales / _RANGE
        usable = (means != 0) & ((scales != scaler.scale) | (len(scales) == 1))  # a constant one has the overall scale
        count = np.maximum(usable.sum(0), 1)
        x, y = (np.log(np.where(usable, np.abs(each), 1)) for each in (means, deviations))
        x_mean, y_mean = x.sum(0) / count, y.sum(0) / count
        x, y = (x - x_mean) * usable, (y - y_mean) * usable
        # Where the series are alike and tell little, the spread goes with the level; that of a log does not.
        power = np.clip(((x * y).sum(0) + ~scaler.log) / ((x * x).sum(0) + 1), 0, 1)
        factor = np.exp(y_mean - power * x_mean) * usable.any(0)
        return cls(scaler, factor, power, 2 * means.std(0) > np.median(deviations, axis=0))

    def affine(self, count: Any, mean: Any, squares: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """[..., column] centres and scales, from the count, the mean and the squared deviations of some values."""
        scaler = self.scaler
        center, scale, factor, power = (
            each.astype(np.float32) for each in (scaler.center, scaler.scale, self.factor, self.power)
        )
        usual = factor * xp.power(xp.abs(mean), power)
        deviation = xp.sqrt((squares + _PRIOR_VALUES * usual * usual) / (xp.maximum(count, 1) - 1 + _PRIOR_VALUES))
        own_center, own_scale = {
            "standard": (mean, deviation),
            "minmax": (mean - _RANGE / 2 * deviation, _RANGE * deviation),
            "mean": (0 * mean, mean),
        }.get(scaler.method, (0 * mean, 0 * mean))
        return xp.where(count > 0, own_center, center), xp.where((count > 0) & (own_scale > _TINY), own_scale, scale)


def for_series(job: Job, scaler: Scaler, moments: Moments) -> tuple[Array, Array]:
    """[series, column] centres and scales. Under `window.min_length`, a series may have begun as training ended."""
    centers, scales = scaler.for_series(moments)
    few = (moments.count > 0) & (moments.count < _FEW_VALUES)
    if not job.masks or not few.any() or not (settled := (moments.count >= _FEW_VALUES).all(1)).any():
        return centers, scales
    usual = UsualSpread.of(scaler, centers[settled], scales[settled])
    own = usual.has_levels | np.isin(scaler.columns, job.columns.target)
    center, scale = usual.affine(moments.count * own, moments.mean, moments.deviation**2 * moments.count)
    return np.where(few, center, centers), np.where(few, scale, scales)
