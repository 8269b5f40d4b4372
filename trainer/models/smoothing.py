"""This model is exponential smoothing, fitted to each window inside the graph.

A grid of Holt-Winters models runs over the window, and over its logarithm if it is positive. Their forecasts are
averaged by how well each predicted the window's own steps: by absolute errors for the median, and by squared errors
for the mean. The trend is damped, or as in the Theta method a share of the window's slope.
"""

import itertools
from typing import Any

import numpy as np

from trainer.models import past
from trainer.models.continuation import Continuation
from trainer.tensorflow_import import tf

_ALPHAS = (0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)  # how far the level follows an error
# How far the trend follows the level, its damping, and the share of the window's slope that it starts from.
_TRENDS = ((0, 1, 0.5), (0, 1, 0.7), (0.15, 0.85, 0.5))
_GAMMAS = (0.05, 0.4)  # how far the season follows what the level leaves
_SHARPNESS = 0.15  # how strongly the better models are favoured; 0.5 would weigh them by their likelihood
_CYCLES, _FEWEST_STEPS, _MOST_STEPS = 10, 96, 512


class Smoothing(Continuation):
    """A Smoothing model averages a grid of Holt-Winters forecasts. Training learns only its band and its mean."""

    def forecast(self, history: Any) -> tuple[Any, Any, Any]:
        """Return two weighted averages of the grid's forecasts, and a unit that follows the best model's error."""
        season, zero, ahead = self.spec.season, past.zero_of(self.spec), past.steps_ahead(self.spec)
        steps = min(max(_CYCLES * season, _FEWEST_STEPS), max(_MOST_STEPS, 2 * season), history.shape[-1])
        level, spread = past.level_and_spread(history, steps, zero)
        recent = history[..., -steps:]
        ratios = (recent - zero) / (level - zero)
        positive = (level > zero) & ~tf.reduce_any(ratios < 0.01, -1, keepdims=True)
        logs = tf.math.log(tf.where(positive, ratios, 1.0 + 0 * recent))
        both = tf.stack([(recent - level) / spread, logs])
        paths, errors = _smoothed(tf.reshape(both, (-1, steps)), season, ahead)
        paths = tf.reshape(paths, (2, -1, history.shape[1], *paths.shape[1:]))  # [2, batch, target, model, horizon]
        errors = tf.stack([tf.reshape(each, tf.shape(paths)[:-1]) for each in errors], 1)
        size = tf.where(positive, level - zero, 0.0)
        grown = level[..., None] + size[..., None] * tf.math.expm1(tf.minimum(paths[1], 5.0))
        paths = tf.concat([level[..., None] + spread[..., None] * paths[0], grown], -2)
        # An error in the logarithm, times the geometric mean, is an error in the target's units.
        typical = size * tf.exp(past.otherwise(past.mean(logs), 0.0))
        errors = tf.concat([errors[0] * spread, tf.where(positive, errors[1] * typical, np.inf)], -1) + past.TINY
        known = past.count(recent)
        weights = tf.nn.softmax(-2 * _SHARPNESS * (known + 1) * tf.math.log(errors))
        median, mean = tf.unstack(tf.reduce_sum(weights[..., None] * paths, -2))
        return median, mean, tf.reduce_min(errors[0], -1, keepdims=True) + spread / (known + 1)


def _seasonal_pattern(values: Any, season: int) -> Any:
    """Return each place's mean distance from a moving average, [series, season], shrunk by the share that is noise."""
    if season == 1:
        return tf.zeros_like(values[:, :1])
    kernel = np.convolve(np.ones(season), [0.5, 0.5] if season % 2 == 0 else [1]).astype(np.float32)[:, None, None]
    known = tf.cast(~tf.math.is_nan(values), tf.float32)
    sums, counts = (
        tf.nn.conv1d(each[..., None], kernel, 1, "SAME")[..., 0] for each in (past.otherwise(values, 0.0), known)
    )
    cycles = past.by_season(values - sums / counts, season)
    pattern, seen = past.mean(cycles, 1), past.count(cycles, 1)
    freedom = tf.reduce_sum(tf.maximum(seen - 1, 0), -1)
    noise = tf.reduce_sum(past.otherwise(tf.square(cycles - pattern), 0.0), (1, 2))[:, None] / freedom
    pattern = past.otherwise(pattern - past.mean(pattern), 0.0)[:, 0]
    signal = tf.reduce_sum(seen[:, 0] * tf.square(pattern), -1, keepdims=True) / (season - 1)
    return pattern * tf.where(signal > noise, 1 - noise / signal, 0.0)


def _smoothed(values: Any, season: int, ahead: Any) -> tuple[Any, Any]:
    """Return each model's forecast, [series, model, horizon], and its MAE and RMSE one step ahead, [series, model]."""
    steps = values.shape[-1]
    adapts = 1 < season <= steps / 3  # otherwise all models share one fixed pattern
    grid = [
        (alpha, *trend, gamma)
        for alpha, trend, gamma in itertools.product(_ALPHAS, _TRENDS, _GAMMAS if adapts else [0])
    ]
    alpha, beta, damping, share, gamma = np.array(grid, np.float32).T[..., None]
    phases = np.arange(-steps, 0) % season
    pattern = _seasonal_pattern(values, season)
    adjusted = values - tf.gather(pattern, phases, axis=-1)
    times = tf.range(steps, dtype=tf.float32) + 0 * values
    times -= past.mean(times)
    slope = past.otherwise(past.mean(times * adjusted) / (past.mean(times**2) + 4), 0.0)
    seen = tf.cumsum(tf.cast(~tf.math.is_nan(values), tf.float32), -1)
    first = past.otherwise(past.mean(tf.where(seen <= 4, adjusted, np.nan)), 0.0)
    by_step, known, begun = (
        tf.transpose(tf.cast(each, tf.float32))
        for each in (past.otherwise(values, 0.0), ~tf.math.is_nan(values), seen > 0)
    )

    def advance(step: Any, level: Any, trend: Any, seasonal: Any, distances: Any, squares: Any) -> tuple[Any, ...]:
        phase = (step - steps) % season
        own, level = tf.gather(seasonal, phase), level + trend * tf.gather(begun, step)
        error = (tf.gather(by_step, step) - level - own) * tf.gather(known, step)
        if adapts:
            seasonal = tf.tensor_scatter_nd_update(seasonal, [[phase]], [own + gamma * (1 - alpha) * error])
        trend = trend * (1 - (1 - damping) * tf.gather(begun, step)) + alpha * beta * error
        return step + 1, level + alpha * error, trend, seasonal, distances + tf.abs(error), squares + tf.square(error)

    zeros = tf.zeros_like(alpha * first[:, 0])  # [model, series]
    start = (
        0,
        zeros + first[:, 0],
        share * slope[:, 0],
        tf.transpose(pattern)[:, None] + (zeros if adapts else 0),
        zeros,
        zeros,
    )
    _, level, trend, seasonal, *sums = tf.while_loop(lambda step, *_: step < steps, advance, start)
    reach = np.cumsum(damping ** np.arange(ahead[-1]), -1, np.float32).T[ahead - 1, :, None]
    paths = level + reach * trend + tf.gather(seasonal, (ahead - 1) % season)
    mae, mse = (tf.transpose(each) / tf.maximum(past.count(values), 1) for each in sums)
    return tf.transpose(paths), (mae, tf.sqrt(mse))
