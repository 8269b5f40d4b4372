"""Under `scaling.per_series`, this module estimates the centre and the scale of a series that has few values."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data.moments import Moments
from trainer.features.scaler import Scaler

_PRIOR_VALUES = 4  # The typical deviation weighs as much as this many of a series' own values.
_FEW_VALUES = 8
_TINY = 1e-30


@dataclass(frozen=True)
class TypicalSeries:
    """TypicalSeries says, by column, what the series of the training part have in common."""

    factor: list[float]  # the deviation of a series is about `factor * |mean| ** power`
    power: list[float]
    scaled_mean: list[float]  # the mean of a series' values under its own centre and scale
    scaled_deviation: list[float]  # the deviation of those scaled values
    has_levels: list[bool]  # whether the series' means lie far apart, compared with how much each series varies

    @classmethod
    def of(cls, scaler: Scaler, moments: Moments) -> Self:
        """Estimate the typical series from the moments of all of them, which are [series, column]."""
        centers, scales = scaler.for_series(moments)
        means, deviations = moments.mean, moments.deviation
        usable = (moments.count >= np.minimum(moments.count.max(0), _FEW_VALUES)) & (means != 0) & (deviations > 0)

        def average(values: Array) -> Array:
            return np.asarray((values * usable).sum(0) / np.maximum(usable.sum(0), 1))

        x, y = (np.log(np.where(usable, np.abs(each), 1)) for each in (means, deviations))
        dx, dy = (x - average(x)) * usable, (y - average(y)) * usable
        # Where the series are alike and tell little, the deviation goes with the level; that of a log does not.
        power = np.clip(((dx * dy).sum(0) + ~scaler.log) / ((dx * dx).sum(0) + 1), 0, 1)
        return cls(
            factor=(np.exp(average(y) - power * average(x)) * usable.any(0)).tolist(),
            power=power.tolist(),
            scaled_mean=average((means - centers) / scales).tolist(),
            scaled_deviation=np.where(usable.any(0), average(deviations / scales), 1).tolist(),
            has_levels=(4 * average((means - average(means)) ** 2) > average(deviations**2)).tolist(),
        )

    def own_scale(self, job: Job, scaler: Scaler) -> Array:
        """Return a mask of the columns in which a series' few values tell more than the overall centre and scale."""
        return np.asarray(np.isin(scaler.columns, job.columns.target) | self.has_levels)

    def affine(self, scaler: Scaler, count: Any, mean: Any, squares: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """Return centres and scales, [..., column], from the count, mean and squared deviations of a few values."""
        center, scale, factor, power, scaled_mean, scaled_deviation = np.array(
            [scaler.center, scaler.scale, self.factor, self.power, self.scaled_mean, self.scaled_deviation], np.float32
        )
        usual = factor * xp.power(xp.abs(mean), power)
        deviation = xp.sqrt((squares + _PRIOR_VALUES * usual * usual) / (xp.maximum(count, 1) - 1 + _PRIOR_VALUES))
        own = mean if scaler.method == "mean" else deviation / scaled_deviation
        fitted = (count > 0) & (scaler.method != "none")
        scale = xp.where(fitted & (own > _TINY), own, scale)
        return xp.where(fitted & (scaler.method != "mean"), mean - scaled_mean * scale, center), scale


def for_series(job: Job, scaler: Scaler, typical: TypicalSeries, moments: Moments) -> tuple[Array, Array]:
    """Return each series' centres and scales, as [series, column].

    Under `window.min_length`, a series may have begun just as training ended. Its scale then leans on the typical one.
    """
    centers, scales = scaler.for_series(moments)
    few = (moments.count > 0) & (moments.count < _FEW_VALUES)
    if not job.masks or not few.any():
        return centers, scales
    count, squares = moments.count * typical.own_scale(job, scaler), moments.deviation**2 * moments.count
    center, scale = typical.affine(scaler, count, moments.mean, squares)
    return np.where(few, center, centers), np.where(few, scale, scales)
