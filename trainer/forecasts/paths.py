"""This module draws seeded paths over the steps ahead. They depend on the series and origin, not on the workers."""

import functools

import numpy as np

from trainer.codec import Array
from trainer.data import hashing
from trainer.data.examples import window_of
from trainer.data.prepare import Prepared
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.marginals import Marginals
from trainer.models.dependence import Dependence, correlated_steps

MOST_PATHS = 10_000
_POOL = 16_381  # a prime, so that every stride goes through all of the pool


@functools.lru_cache(1)  # Every task needs them.
def _pools(shares: tuple[float, ...], lead: int, horizon: int, seed: int) -> tuple[Array, Array]:
    """Return the pool of normal paths, and as many uniform numbers."""
    generator = np.random.RandomState(seed)
    normal = correlated_steps(list(shares), lead + np.arange(horizon), _POOL, generator)
    return normal, generator.random_sample(normal.shape).astype(np.float32)


class Paths:
    """Paths draws `count` possible futures for each forecast, with errors correlated as `dependence` says.

    Fresh random numbers for every series would be slow. So a pool of normal paths is drawn once, and each series and
    each total steps through it from a hashed start by a hashed stride, which makes any two of them independent.
    """

    def __init__(self, prepared: Prepared, dependence: Dependence, count: int) -> None:
        window, seed = window_of(prepared.job), prepared.job.train.seed
        self._prepared, self._dependence, self.count = prepared, dependence, count
        self._normal, self._uniform = _pools(tuple(dependence.steps), window.lead, window.horizon, seed)
        self._shares = {name: dependence.groups.get(name, 0) for name in prepared.groups.members}

    def of(self, forecast: Forecast) -> Array:
        """Return the paths, [example, step, target, path]. Counts are rounded at random, which keeps their mean."""
        series, origins, groups = forecast.examples.series, forecast.examples.origins, self._prepared.groups
        own = hashing.of_places(self._prepared.series.keys[series], origins)
        scores = self._drawn(self._normal, own)
        scores *= np.float32(max(1 - sum(self._shares.values()), 0) ** 0.5)
        for level, share in self._shares.items():
            if share:
                totals = hashing.of_places(groups.keys[groups.members[level][series].clip(0)], origins)
                totals, which = np.unique(totals, return_inverse=True)
                scores += (self._drawn(self._normal, totals) * np.float32(share**0.5))[which]
        values = Marginals(forecast, self._dependence.tails)(scores)
        whole = self._dependence.whole
        if any(whole):
            rounded = np.floor(values + self._drawn(self._uniform, hashing.mix(own)) * np.float32(0.999))
            values = rounded if all(whole) else np.where(np.array(whole)[:, None], rounded, values)
        return values

    def _drawn(self, pool: Array, hashes: Array) -> Array:
        """Return the entries of the pool that each hash picks, as [hash, step, target, path]."""
        targets = np.arange(len(self._prepared.job.columns.target), dtype=np.uint64)
        hashes = hashing.mix(hashes[:, None] + targets)[..., None]
        start, stride = (hashes % _POOL).astype(np.int32), ((hashes >> 32) % (_POOL - 1) + 1).astype(np.int32)
        places: Array = (start + stride * np.arange(self.count, dtype=np.int32)) % np.int32(_POOL)
        return np.ascontiguousarray(pool.take(places, 0).transpose(0, 3, 1, 2))
