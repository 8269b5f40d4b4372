"""Count, mean, spread and range are kept in a form that merges without loss of precision."""

from dataclasses import dataclass

import numpy as np

from trainer.codec import Array


@dataclass(frozen=True)
class Moments:
    """Moments sums up some values in a `table` of [..., 5]: count, mean, squared deviations, lowest and highest."""

    table: Array

    @classmethod
    def of(cls, values: Array, starts: Array | None = None) -> "Moments":
        """Return the moments of the values that are not NaN: of all, or of each run that begins at one of `starts`."""
        if starts is None:
            values = values[~np.isnan(values)].astype(np.float64)
            if not len(values):
                return cls(np.array([0, 0, 0, np.nan, np.nan]))
            low, high = values.min(), values.max()
            mean = np.clip(values.mean(), low, high)
            values -= mean
            return cls(np.array([len(values), mean, np.square(values, out=values).sum(), low, high]))
        known = ~np.isnan(values)
        return cls._pooled(known, np.where(known, values, 0).astype(np.float64), 0, values, values, starts)

    @classmethod
    def _pooled(
        cls, count: Array, mean: Array, squares: Array | int, low: Array, high: Array, starts: Array
    ) -> "Moments":
        total = np.add.reduceat(count, starts, dtype=np.float64)
        centre = np.add.reduceat(count * mean, starts) / np.maximum(total, 1)
        apart = mean - np.repeat(centre, np.diff(starts, append=len(mean)), axis=0)
        spread = np.add.reduceat(squares + count * apart**2, starts)
        return cls(np.stack([total, centre, spread, np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)], -1))

    def pooled(self, starts: Array) -> "Moments":
        """Merge each run of the first axis that begins at one of `starts`."""
        count, mean, squares, low, high = np.moveaxis(self.table, -1, 0)
        return self._pooled(count, mean, squares, low, high, starts)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(Moments(np.stack([self.table, other.table])).pooled(np.zeros(1, int)).table[0])

    @property
    def count(self) -> Array:
        """Return the number of known values."""
        return self.table[..., 0]

    @property
    def mean(self) -> Array:
        """Return the mean, which is 0 where there are no values."""
        return self.table[..., 1]

    @property
    def deviation(self) -> Array:
        """Return the standard deviation, which is exactly 0 for a constant."""
        return np.where(self.high > self.low, np.sqrt(self.table[..., 2] / np.maximum(self.count, 1)), 0)

    @property
    def low(self) -> Array:
        """Return the lowest value, which is NaN where there are none."""
        return self.table[..., 3]

    @property
    def high(self) -> Array:
        """Return the highest value, which is NaN where there are none."""
        return self.table[..., 4]
