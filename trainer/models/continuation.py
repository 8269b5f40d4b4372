"""This module holds what the classical forecasters share, and the simplest of them: the seasonal naive."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.models import past
from trainer.models.solved import Solved, TrainingSample
from trainer.models.spec import Spec
from trainer.tensorflow_import import tf

_BAND_SERIES = 2048  # windows whose errors give the quantiles


class Continuation(Solved):
    """A Continuation forecasts each target from its own past. Its training errors give its quantiles and mean."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.offsets = self.learnt("offsets", window_of(spec.job).horizon, spec.width)

    @cached_property
    def _traced(self) -> Any:
        """The graph of `forecast`, whose loop works in place."""
        history = tf.TensorSpec((None, len(self.spec.job.columns.target), window_of(self.spec.job).length))
        return tf.function(self.forecast, autograph=False).get_concrete_function(history)

    def forecast(self, history: Any) -> tuple[Any, Any, Any]:
        """Return the median and the mean, each [batch, target, horizon], and the errors' unit, [batch, target, 1].

        `history` is [batch, target, length], with NaN for an unknown step.
        """
        raise NotImplementedError

    def call(self, inputs: Mapping[str, Any]) -> Any:
        """Return each quantile, and any mean, with its learnt offset."""
        median, mean, unit = self.forecast(past.of_targets(self.spec.preprocessing, inputs))
        is_mean = np.arange(self.spec.width) == self.spec.width - self.spec.preprocessing.learns_mean
        values = tf.where(is_mean, mean[..., None], median[..., None]) + unit[..., None] * tf.convert_to_tensor(
            self.offsets
        )
        return tf.reshape(tf.transpose(values, (0, 2, 1, 3)), (-1, *self.spec.output_shape))

    def solve(self, sample: TrainingSample) -> None:
        """Learn the offsets of the quantiles and the mean from the errors on a sample of windows."""
        if not (levels := self.spec.model.quantiles):
            return
        found = [
            np.stack(np.broadcast_arrays(observed - median, observed - mean, unit))
            for (median, mean, unit), observed in self.applied(self._traced, sample, _BAND_SERIES)
        ]
        errors, of_means, units = np.concatenate(found, 1).reshape(3, -1, window_of(self.spec.job).horizon)
        errors[:, np.isnan(errors).all(0)] = 0
        offsets = np.nanquantile(errors / units, levels, 0).T
        offsets -= offsets[:, [levels.index(0.5)]]
        if self.spec.preprocessing.learns_mean:  # A ratio of sums, so that no window with a tiny unit dominates.
            known = ~np.isnan(of_means)
            offsets = np.pad(offsets, [(0, 0), (0, 1)], constant_values=of_means[known].sum() / units[known].sum())
        self.offsets.assign(offsets)

    def applied(
        self, function: Callable[[Any], Any], sample: TrainingSample, most: int
    ) -> Iterator[tuple[list[Array], Array]]:
        """Yield, batch by batch, `function` of the targets' past, and the values that followed.

        Those values are [batch, target, horizon]. The sample has at most `most` windows, counting one for each target.
        """
        spec, sample = self.spec, sample.at_most(most // len(self.spec.job.columns.target))
        for batch, results in sample.applied(spec, lambda each: function(past.of_targets(spec.preprocessing, each))):
            yield results, batch["target"].transpose(0, 2, 1)


class SeasonalNaive(Continuation):
    """A SeasonalNaive forecasts each step as the last known value at the same place in the season."""

    def forecast(self, history: Any) -> tuple[Any, Any, Any]:
        """Return the last season, repeated, and the window's spread. An unknown place takes the latest value."""
        season = self.spec.season
        level, spread = past.level_and_spread(history, self.spec.recent_steps, past.zero_of(self.spec))
        cycle = past.latest(tf.linalg.matrix_transpose(past.by_season(history, season)))[..., 0]
        cycle = past.otherwise(cycle, past.otherwise(past.latest(history), level))
        point = tf.gather(cycle, (past.steps_ahead(self.spec) - 1) % season, axis=-1)
        return point, point, spread
