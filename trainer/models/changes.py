"""`auto` takes two kinds of change out of each window before its members see it, since they would misread them.

An *episode* is a part of one year, such as a lockdown, that was far from the same part of the years before. Once it is
over, the usual values take its place, or every seasonal model would repeat some of it. A *new pattern* is a weekday
that has been at another level for some weeks. The members forecast as if it had not moved, and a factor then moves it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.features.preprocessing import Preprocessing
from trainer.models import past
from trainer.models.spec import Spec
from trainer.pipeline.gather import Batch
from trainer.tensorflow_import import tf

_YEARS = 3  # A step's usual value is its median over this many years before, times the series' usual growth.
_DEVIATIONS, _LEAST_FACTOR = 8, 1.4  # A step is far out beyond this many median deviations, and this factor.
_CALM_STEPS = 2  # An episode is over after this many steps that are not far out.
_LEAST_SHARE = 0.05  # A step with less of its usual value, such as a 0, counts as this share of it.
# A pattern is new after this many weeks, and until the members have seen this many. It is compared with half a year.
_FEWEST_WEEKS, _MOST_WEEKS, _WEEKS = 4, 13, 26


def without_changes(job: Job, preprocessing: Preprocessing, columns: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """Return the raw columns without the targets' changes, and any factors on the forecast, [example, step, target]."""
    season, window, plain = preprocessing.season, window_of(job), dict(columns)
    if _may_have_episodes(job, preprocessing):
        return plain | {name: without_episodes(columns[name], season) for name in job.columns.target}, None
    is_weekly = 5 <= season <= 7 and not _is_yearly(preprocessing)
    if not (_is_searched(job) and is_weekly and window.length >= _WEEKS * season):
        return plain, None
    factors = []
    for name in job.columns.target:
        plain[name], by_place = without_new_pattern(columns[name], season)
        factors.append(tf.gather(by_place, (window.lead - 1 + np.arange(window.horizon)) % season, axis=1))
    return plain, tf.stack(factors, -1)


def onsets(spec: Spec, batch: Batch) -> Array:
    """Mark the targets of a scaled batch, [example, step, target], that are far out though the window ended calmly.

    Nothing foretold them, so trees could only learn them by heart, and would repeat them after a like window.
    """
    window, shape = window_of(spec.job), batch["target"].shape
    if not _may_have_episodes(spec.job, spec.preprocessing):
        return np.zeros(shape, bool)
    history = past.of_targets(spec.preprocessing, batch)
    ahead = np.pad(batch["target"].transpose(0, 2, 1), [(0, 0), (0, 0), (window.lead - 1, 0)], constant_values=np.nan)
    values = tf.reshape(tf.concat([history, ahead], -1) - past.zero_of(spec), (-1, window.span))
    sides = _measured(tf.where(tf.abs(values) < past.TINY, 0.0, values), spec.season)[1].numpy()
    found = (sides[:, -window.horizon :] != 0) & (sides[:, window.length - 1, None] == 0)
    return np.asarray(found.reshape(shape[0], shape[2], shape[1]).transpose(0, 2, 1))


def _is_searched(job: Job) -> bool:
    """Say whether to look for changes. A job with known-future columns is left as it is, since they may explain one."""
    return job.kind.blends and job.continues_targets and not job.columns.known_future


def _is_yearly(preprocessing: Preprocessing) -> bool:
    return bool(preprocessing.calendar.months) or preprocessing.calendar.days >= 7


def _may_have_episodes(job: Job, preprocessing: Preprocessing) -> bool:
    has_years = 4 <= preprocessing.season < window_of(job).length / (_YEARS + 1)
    return _is_searched(job) and _is_yearly(preprocessing) and has_years


def _measured(values: Any, season: int) -> tuple[Any, Any, Any]:
    """Return, for [batch, step], each step's usual value, the side on which it is far out or 0, and 1 if it is calm."""
    logs = _logs(values)
    earlier = tf.stack([_moved(logs, years * season) for years in range(1, _YEARS + 1)])
    usual = tf.reduce_sum(earlier, 0) - tf.reduce_max(earlier, 0) - tf.reduce_min(earlier, 0)
    usual += _median(logs - usual)
    distances = tf.where(values == 0, np.log(_LEAST_SHARE, dtype=np.float32) + 0 * usual, logs - usual)
    limit = tf.where(past.count(distances) >= season, _limit(distances), np.inf)
    sides = tf.where(tf.abs(distances) > limit, tf.sign(distances), 0.0)
    return tf.exp(usual), sides, tf.cast(tf.abs(distances) < limit / 2, tf.float32)


def without_episodes(values: Any, season: int) -> Any:
    """Return [batch, step] with the usual values in place of each episode. `season` is the steps in a year."""
    usual, sides, is_calm = _measured(values, season)

    def near(flags: Any, back: int, ahead: int) -> Any:
        """Return how many of the flags are set, from `back` steps before each step to `ahead` steps after it."""
        sums = tf.cumsum(tf.pad(flags, [(0, 0), (back + 1, ahead)]), 1)
        return sums[:, back + ahead + 1 :] - sums[:, : values.shape[1]]

    lasts = tf.abs(near(sides, 1, 1)) > 1  # A lone step may be a holiday that moves.
    is_brief = near(tf.abs(sides), season, season) <= 2 * season / 3  # A longer one is a new level.
    is_over = near(is_calm, 0, 2 * season // 3) >= _CALM_STEPS
    recurs = (sides == _moved(sides, season)) | (sides == _moved(sides, -season))  # That is a new pattern.
    return tf.where((sides != 0) & lasts & is_brief & is_over & ~recurs, usual, values)


def without_new_pattern(values: Any, season: int) -> tuple[Any, Any]:
    """Return [batch, step] with each weekday at its earlier level, and the factors to its new one, [batch, weekday].

    `season` is the steps in a week. A weekday is measured against the week's median, so a new level is no new pattern.
    """
    steps = _WEEKS * season
    weeks = past.by_season(_logs(values[:, -steps:]), season)
    shapes = tf.linalg.matrix_transpose(weeks - _median(weeks))  # [batch, weekday, week]
    new, old = _median(shapes[..., -_FEWEST_WEEKS:]), _median(shapes[..., :-_MOST_WEEKS])
    is_like_new = tf.cast(tf.abs(shapes - new) < tf.abs(shapes - old), tf.float32)
    is_like_old = tf.cast(tf.abs(shapes - new) > tf.abs(shapes - old), tf.float32)
    is_since = tf.cumsum(is_like_old, -1, reverse=True) == 0
    since, before = (
        tf.reduce_sum(tf.where(each, is_like_new, 0.0), -1, keepdims=True) for each in (is_since, ~is_since)
    )
    distances = shapes - tf.where(is_since, new, old)
    # The weekday that is its week's median has no distance, so the noise is that of the others.
    limit = _limit(tf.reshape(tf.where(distances == 0, np.nan, distances), (-1, steps)))[:, None]
    has_moved = (tf.abs(new - old) > limit) & (since >= _FEWEST_WEEKS) & (since <= _MOST_WEEKS) & (before <= 1)
    factors = tf.where(has_moved, tf.exp(_median(tf.where(is_since, shapes, np.nan)) - old), 1.0)
    divisors = tf.reshape(tf.linalg.matrix_transpose(tf.where(is_since, factors, 1.0)), (-1, steps))
    return tf.concat([values[:, :-steps], values[:, -steps:] / divisors], 1), factors[..., 0]


def _logs(values: Any) -> Any:
    return tf.math.log(tf.where(values > 0, values, np.nan))


def _limit(distances: Any) -> Any:
    """Return how far out a logarithm must lie to count as a change, [batch, 1], given each step's distance."""
    return tf.maximum(_DEVIATIONS * past.otherwise(_median(tf.abs(distances)), 0.0), np.log(_LEAST_FACTOR))


def _moved(values: Any, steps: int) -> Any:
    """Return [batch, step] moved later by `steps`, or earlier if that is negative, with NaN in the gap."""
    padded = tf.pad(values, [(0, 0), (max(steps, 0), max(-steps, 0))], constant_values=np.nan)
    return padded[:, max(-steps, 0) :][:, : values.shape[1]]


def _median(values: Any) -> Any:
    """Return the median of the known values along the last axis, which is kept. It is NaN if no value is known."""
    count, ordered = past.count(values), tf.sort(past.otherwise(values, np.inf))
    middle = tf.gather(ordered, tf.cast(count, tf.int32) // 2, batch_dims=values.shape.rank - 1)
    return tf.where(count > 0, middle, np.nan)
