"""This module measures, within each window, how the known-future inputs drive the targets.

It makes simple forecasts for the trees to start from: regressions over the window, and means of the past steps that
are like each step ahead. Nothing of a series is stored, so they serve as well for one that training never saw.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.features import calendar
from trainer.features.preprocessing import FIRST_CATEGORY
from trainer.models import past
from trainer.models.spec import Spec
from trainer.tensorflow_import import tf

_COMMON_CATEGORIES = 6  # This many of an input's most frequent categories each count as a driver.
_HARMONICS, _WEEKLY_HARMONICS = 6, (1, 2, 3, 4, 5, 6, 8)
_REGRESSION_MEMORIES, _LIKENESS_MEMORIES = (4, 24), (2, 12)  # the seasons after which a step counts half
# The ridge penalties, in steps: on the level, on a wave, on a driver, and on a curved or lasting effect of one.
_ON_LEVEL, _ON_WAVE, _ON_DRIVER, _ON_SHAPE = 0.01, 0.5, 2, 8
_OTHER_WEEKDAY = 1.5  # An hour of another weekday is as unlike as one at which a driver differs by 0.9 deviations.


@dataclass(frozen=True)
class Drivers:
    """Drivers hold a batch's known-future inputs, over the past that the trees read and the steps ahead."""

    spec: Spec
    numbers: Any  # [batch, span, width], as the model is given them
    standard: Any  # the numbers and then the common categories, each standardised in its window, and 0 if unknown

    @classmethod
    def of(cls, spec: Spec, inputs: Mapping[str, Any]) -> Self:
        """Take the drivers from a batch of scaled inputs."""
        reach = window_of(spec.job).reach
        span = spec.driven_steps + reach
        numbers, flags = tf.zeros((tf.shape(inputs["features"])[0], span, 0)), []
        if "known_future" in spec.fields:
            packed = inputs["known_future"]
            numbers = packed[:, -span:, : packed.shape[-1] - calendar.width(spec.job.columns.calendar)]
        for name, codes in spec.categories.items():
            if spec.fields[name].group == "known_future" and not spec.fields[name].is_list:
                common = min(codes - FIRST_CATEGORY, _COMMON_CATEGORIES)
                flags.append(tf.one_hot(inputs[name][:, -span:] - FIRST_CATEGORY, common))
        values = tf.concat([numbers, *flags], -1)
        deviation = tf.sqrt(past.mean(tf.square(values - past.mean(values, 1)), 1))
        standard = (values - past.mean(values[:, :-reach], 1)) / (deviation + 1e-3)
        return cls(spec, numbers, past.otherwise(standard, 0.0))

    def features(self, normal: Any) -> Iterator[Any]:
        """Yield the trees' inputs, [batch, step or 1, target or 1, width], for a past of [batch, target, length]."""
        horizon, season = window_of(self.spec.job).horizon, max(self.spec.season, 6)
        known = past.otherwise(self.numbers, 0.0)
        yield tf.concat([_trailing(known, steps)[:, -horizon:] for steps in (3, season, 3 * season)], -1)[:, :, None]
        normal = normal[..., -self.spec.driven_steps :]
        for found in (*self._regressions(normal), *self._like_steps(normal)):
            yield tf.transpose(found, (0, 2, 1, 3))

    @property
    def _lately(self) -> int:
        """The number of steps that count as recent: a season, but at least four."""
        return max(self.spec.season, 4)

    @property
    def _week(self) -> int:
        """The steps in a week if the season is a day and the window holds a week, and otherwise 0."""
        return 7 * self.spec.season if 7 * self.spec.season in self.spec.preprocessing.long_seasons else 0

    def _regressors(self) -> tuple[Any, Array]:
        """Return the regressions' inputs, [batch, span, width], and the penalty on each."""
        season, times = self.spec.season, np.arange(self.standard.shape[1])
        turns = [harmonic / season for harmonic in range(1, min(season // 2, _HARMONICS) + 1)]
        turns += [harmonic / self._week for harmonic in _WEEKLY_HARMONICS if self._week]
        waves = [wave(2 * np.pi * each * times) for each in turns for wave in (np.cos, np.sin)]
        shared = tf.tile(np.stack([times**0, *waves], -1, dtype=np.float32)[None], (tf.shape(self.standard)[0], 1, 1))
        numbers = self.standard[..., : self.numbers.shape[-1]]
        lasting = _trailing(numbers, max(season // 2, 2))
        shapes = tf.concat([lasting, tf.abs(numbers) - 0.8, tf.abs(lasting) - 0.8], -1)  # 0.8 is their usual size
        widths = [1, len(waves), self.standard.shape[-1], shapes.shape[-1]]
        penalties = np.repeat([_ON_LEVEL, _ON_WAVE, _ON_DRIVER, _ON_SHAPE], widths)
        return tf.concat([shared, self.standard, shapes], -1), penalties

    def _regressions(self, normal: Any) -> Iterator[Any]:
        """Yield the forecasts of ridge regressions with a short and a long memory, and their recent errors."""
        steps, season, horizon = normal.shape[-1], self.spec.season, window_of(self.spec.job).horizon
        regressors, penalties = self._regressors()
        regressors = tf.cast(regressors, tf.float64)[:, None]  # No GPU rounds float64 to 10 bits.
        before, values = regressors[:, :, :steps], tf.cast(past.otherwise(normal, 0.0), tf.float64)[..., None]
        is_known = tf.cast(~tf.math.is_nan(normal), tf.float64)[..., None]
        for memory in _REGRESSION_MEMORIES:
            weights = is_known * 0.5 ** (np.arange(steps)[::-1, None] / (memory * self._lately))
            level = tf.math.divide_no_nan(*(tf.reduce_sum(weights * each, 2, keepdims=True) for each in (values, 1)))
            weighted = before * weights
            gram = tf.matmul(weighted, before, transpose_a=True) + np.diag(penalties)
            slopes = tf.linalg.cholesky_solve(
                tf.linalg.cholesky(gram), tf.matmul(weighted, values - level, transpose_a=True)
            )
            fitted = tf.cast(level + tf.matmul(regressors, slopes), tf.float32)[..., 0]
            ahead, errors = fitted[..., -horizon:], normal - fitted[..., :steps]
            lately = past.mean(errors[..., -self._lately :])
            cycles = tf.gather(
                past.by_season(errors[..., -4 * season :], season), (past.steps_ahead(self.spec) - 1) % season, axis=-1
            )
            yield tf.stack([ahead, ahead + lately, cycles[:, :, -1], past.mean(cycles, 2)[:, :, 0]], -1)
            size = past.mean(tf.abs(errors[..., -8 * self._lately :]))
            longer = past.mean(errors[..., -4 * self._lately :])
            yield tf.stack([past.latest(errors[..., -self._lately :]), lately, longer, size], -1)

    def _like_steps(self, normal: Any) -> Iterator[Any]:
        """Yield weighted means of the past at each step's place in the season, with their recent errors.

        A past step counts for more if it is recent, and if its drivers were like those of the step to predict.
        """
        steps, season, horizon = normal.shape[-1], self.spec.season, window_of(self.spec.job).horizon
        tried = np.arange(max(steps - 2 * self._lately, 0), steps)  # These are forecast too, for the errors.
        wanted = np.append(tried, steps - 1 + past.steps_ahead(self.spec))
        ages = np.arange(-(-steps // season))
        newest = wanted - season * (np.maximum(wanted - steps, 0) // season + 1)
        places = newest[:, None] - season * ages  # [wanted step, age]
        values = tf.where(places >= 0, tf.gather(normal, np.maximum(places, 0), axis=-1), np.nan)
        theirs, own = (tf.gather(self.standard, each, axis=1) for each in (np.maximum(places, 0), wanted[:, None]))
        distances = 2 * tf.reduce_sum(tf.minimum(tf.math.squared_difference(theirs, own), 4), -1)[:, None]
        if self._week:
            distances += _OTHER_WEEKDAY * ((wanted[:, None] - places) % self._week > 0)
        for memory in _LIKENESS_MEMORIES:
            weights = tf.exp(-tf.minimum(distances + np.log(2) * ages / memory, 60))
            weights = tf.where(tf.math.is_nan(values), 0.0, weights)
            total = tf.reduce_sum(weights, -1)
            means = tf.reduce_sum(weights * past.otherwise(values, 0.0), -1) / total
            ahead, errors = means[..., -horizon:], normal[..., -len(tried) :] - means[..., :-horizon]
            lately = past.mean(errors[..., -self._lately :])
            yield tf.stack([ahead, ahead + lately, total[..., -horizon:]], -1)
            yield tf.stack([errors[..., -1:], lately, past.mean(errors), past.mean(tf.abs(errors))], -1)


def _trailing(values: Any, steps: int) -> Any:
    """Return the mean of the `steps` steps up to each, for [batch, span, width]. Steps before the first count as 0."""
    sums = tf.cumsum(tf.pad(tf.cast(values, tf.float64), [(0, 0), (steps, 0), (0, 0)]), 1)
    return tf.cast(sums[:, steps:] - sums[:, :-steps], tf.float32) / steps
