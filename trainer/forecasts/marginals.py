"""This module turns each forecast value's quantiles and mean into a whole distribution, from which paths are drawn."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from trainer.codec import Array
from trainer.forecasts.forecast import Forecast

SCORES = np.linspace(-4, 4, 33, dtype=np.float32)  # With `SHARES`, they give the mean of any function of a score.
SHARES = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()


def scores_of(levels: Sequence[float]) -> Array:
    """Return the standard normal quantiles of these levels."""
    return np.array([NormalDist().inv_cdf(level) for level in levels], np.float32)


class Marginals:
    """Marginals map a standard normal score to a forecast value, linearly between the quantiles and beyond them.

    The map is then adjusted to match the forecast's mean. An excess that the band is too narrow to explain goes into
    the upper tail, as for a slow seller whose quantiles are all 0. The rest stretches the distribution from its floor
    or, if it has no floor, shifts it.
    """

    def __init__(self, forecast: Forecast, tails: Sequence[float] = (1, 1)) -> None:
        quantiles, self._knots = forecast.outputs["quantiles"], scores_of(forecast.levels)
        inner = np.diff(quantiles) / np.diff(self._knots) if len(self._knots) > 1 else 0 * quantiles
        self.outer_slopes = inner[..., :1] * tails[0], inner[..., -1:] * tails[1]
        slopes = np.concatenate([self.outer_slopes[0], inner[..., : len(self._knots) - 1], self.outer_slopes[1]], -1)
        self._slope, self._bends = slopes[..., :1], np.diff(slopes)
        self._start = quantiles[..., :1] - self._slope * self._knots[0]
        bounds = np.array([-np.inf, np.inf], np.float32) if forecast.bounds is None else forecast.bounds
        self._low, self._high = bounds[..., :1], bounds[..., 1:]
        if (mean := forecast.outputs.get("mean")) is not None:
            self._bring_to(mean)

    def __call__(self, scores: Array) -> Array:
        """Return the values, [example, step, target, n], at scores of that shape or of the shape [n]."""
        values = self._slope * scores
        values += self._start
        for index, knot in enumerate(self._knots):
            values += self._bends[..., index, None] * np.maximum(scores - knot, 0)
        return np.asarray(np.clip(values, self._low, self._high, out=values))

    def moments(self) -> tuple[Array, Array, Array]:
        """Return each value's mean, its deviation and its covariance with its score, each [example, step, target]."""
        values = self(SCORES)
        mean = values @ SHARES
        values -= mean[..., None]
        return mean, np.sqrt(np.square(values) @ SHARES), values @ (SHARES * SCORES)

    def _bring_to(self, wanted: Array) -> None:
        mean, deviation, _ = (each[..., None] for each in self.moments())
        more = np.maximum(wanted - mean, 0)
        in_tail = more * np.square(more / (np.hypot(more, deviation) + 1e-30))
        self._bends[..., -1:] += in_tail / (np.maximum(SCORES - self._knots[-1], 0) @ SHARES)
        mean, has_floor = mean + in_tail, np.isfinite(self._low)
        floor = np.where(has_floor, self._low, 0)
        stretches = has_floor & (mean > floor)
        gain = np.where(stretches, (wanted - floor) / np.where(stretches, mean - floor, 1), 1)
        self._start = wanted + (self._start - mean) * gain
        self._slope, self._bends = self._slope * gain, self._bends * gain
