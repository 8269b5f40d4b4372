"""This module makes the columns that the trees split on, with one row for each example, step to predict and target."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.features import calendar
from trainer.models import past
from trainer.models.spec import Spec
from trainer.models.trees.drivers import Drivers
from trainer.tensorflow_import import tf

_LAGS, _CYCLES, _LONG_CYCLES = 8, 3, 6
_LIST_ITEMS = 32  # in a list of categories, this many of the most frequent codes are each counted


@dataclass(frozen=True)
class Features:
    """Features are the trees' inputs for a batch. Each tensor is [batch, step or 1, target or 1, width].

    The trees predict `(target - level) / spread`.
    """

    level: Any
    spread: Any
    categories: dict[str, Any]  # codes, by input
    numbers: list[Any]


def of(spec: Spec, inputs: Mapping[str, Any], long_run: bool = False) -> Features:
    """Return the features of a batch of scaled inputs. With `long_run`, the whole past sets the level and spread."""
    job, window = spec.job, window_of(spec.job)
    zeros = tf.zeros((next(iter(map(_examples, inputs.values()))), 1, 1, 1))
    level, spread, normal, categories, numbers = zeros, zeros + 1, None, {}, []
    driven: list[Any] = []  # These come last, so that trees in the checkpoints of earlier releases keep their columns.
    if window.horizon > 1:
        numbers.append(zeros + np.arange(window.horizon, dtype=np.float32)[:, None, None])
    if len(job.columns.target) > 1:
        numbers.append(zeros + np.arange(len(job.columns.target), dtype=np.float32)[:, None])
    if job.continues_targets:
        history, zero = past.of_targets(spec.preprocessing, inputs), past.zero_of(spec)
        level, spread = past.level_and_spread(history, spec.recent_steps, zero)
        level = past.otherwise(past.mean(history[..., -max(spec.season, 4) :]), level)
        normal = (history - level) / spread
        sizes = [level, spread, (level - past.otherwise(zero, 0.0)) / spread, past.count(history[..., -16:])]
        numbers += [tf.concat(sizes, -1)[:, None], *_own_past(spec, normal)]
        if spec.driven_steps:
            level, spread, driven = _of_drivers(spec, inputs, level, spread, long_run)
        level, spread = level[:, None], spread[:, None]
    for name, field in spec.fields.items():
        values = _summary(inputs[name], name in spec.categories) if field.is_list else inputs[name]
        if name in spec.categories and not field.is_list:
            steps = -window.horizon if field.group == "known_future" else -1
            categories[name] = (values[:, steps:] if field.reach.steps else values[:, None])[..., None, None]
        elif not field.reach.steps:
            numbers.append(values[:, None, None])
        elif field.group == "known_future":
            numbers.append(values[:, -window.horizon :, None])
            waves = calendar.width(job.columns.calendar, ()) if name == "known_future" else 0
            if own := values.shape[-1] - waves:
                numbers += _known_ahead(spec, values[..., :own], normal)
        elif name != "features" or not job.continues_targets:
            numbers.append(_trailing_means(values, 2))
        elif others := [
            i for i, each in enumerate(spec.preprocessing.scalers[name].columns) if each not in job.columns.target
        ]:
            numbers.append(_trailing_means(tf.gather(values, others, axis=-1), 6))
    return Features(level, spread, categories, numbers + driven)


def _of_drivers(spec: Spec, inputs: Mapping[str, Any], level: Any, spread: Any, long_run: bool) -> tuple[Any, Any, Any]:
    """Return the recent `level` and `spread`, or those of the long run, and the drivers' features on that scale."""
    history, zero = past.of_targets(spec.preprocessing, inputs)[..., -spec.driven_steps :], past.zero_of(spec)
    usual, deviation = past.level_and_spread(history, spec.driven_steps, zero)
    sizes = [usual - level, deviation]
    if long_run:  # The level is 0 where that is known. A closed day then has the same label in every window.
        base = past.otherwise(zero, usual)
        sizes = [usual - base, deviation, level - base, spread]
        level, spread = base, tf.abs(usual - base) + deviation
    found = Drivers.of(spec, inputs).features((history - level) / spread)
    return level, spread, [(tf.concat(sizes, -1) / spread)[:, None], *found]


def _examples(values: Any) -> Any:
    return tf.cast(values.nrows(), tf.int32) if isinstance(values, tf.RaggedTensor) else tf.shape(values)[0]


def _own_past(spec: Spec, normal: Any) -> Iterator[Any]:
    """Yield the lags, means and seasonal patterns of the targets' normalised past, [batch, target, length]."""
    season, length = spec.season, normal.shape[-1]
    recent = normal[..., -spec.recent_steps :]
    changes = tf.abs(recent[..., 1:] - recent[..., :-1])
    cycles = past.by_season(normal[..., -8 * season :], season)
    means = past.mean(cycles)
    overall = [
        normal[..., -_LAGS:],
        *(past.mean(normal[..., -steps:]) for steps in (2, 4, 8, 16, 32, 64, 128) if steps < 2 * length),
        tf.reduce_min(past.otherwise(recent, 9.0), -1, keepdims=True),
        tf.reduce_max(past.otherwise(recent, -9.0), -1, keepdims=True),
        past.mean(changes),
        past.mean(tf.sign(recent)),
    ]
    if season > 1:
        pattern = past.mean((cycles - means)[..., -_CYCLES:, :], -2)
        adjusted = (cycles[..., -1:, :] - pattern)[..., 0, :]
        overall += [
            means[..., -_CYCLES - 1 : -1, 0],
            past.mean(tf.abs(pattern[..., 0, :])),
            *(past.mean(adjusted[..., -steps:]) for steps in (1, 3)),
        ]
        last = past.otherwise(past.mean(adjusted[..., -3:]), 0.0)[..., None]
        seasonal = tf.concat([cycles[..., -_CYCLES:, :], pattern, pattern + last, past.mean(cycles - means, -2)], -2)
        yield tf.transpose(tf.gather(seasonal, (past.steps_ahead(spec) - 1) % season, axis=-1), (0, 3, 1, 2))
    yield tf.concat(overall, -1)[:, None]
    for period in spec.preprocessing.long_seasons:
        yield tf.transpose(_earlier_cycles(spec, normal, period), (0, 2, 1, 3))


def _earlier_cycles(spec: Spec, normal: Any, period: int) -> Any:
    """Return [batch, target, step, width]: each step's values one long season ago, and their mean over such seasons.

    There are three values: the step itself, its distance from the same step in nearby short seasons (large on a
    holiday), and its distance from the mean of the short season before the origin.
    """
    length, season = normal.shape[-1], spec.season
    origins = length - 1 - period * np.arange(1, min(length // period, _LONG_CYCLES) + 1)[:, None]  # [cycle, 1]
    padded = tf.pad(normal, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)

    def at(places: Array) -> Any:
        return tf.gather(padded, np.where((places >= 0) & (places < length), places, length), axis=-1)

    places = origins + past.steps_ahead(spec)  # [cycle, step]
    around = past.mean(at(places[..., None] + season * np.array([-3, -2, -1, 1, 2, 3])))[..., 0]
    before = past.mean(at(origins - np.arange(max(season, 4))))
    values = tf.stack([at(places), at(places) - around, at(places) - before], -1)
    return tf.concat([values[:, :, 0], past.mean(values, 2)[:, :, 0]], -1)


def _trailing_means(values: Any, growth: int) -> Any:
    """Return means over the last steps of [batch, length, width], for spans that grow from 1 by the factor `growth`."""
    spans = sorted({min(growth**power, values.shape[1]) for power in range(16)})
    return tf.concat([past.mean(values[:, -steps:], 1) for steps in spans], -1)[:, None]


def _known_ahead(spec: Spec, values: Any, normal: Any) -> Iterator[Any]:
    """Yield how each step's known-future values differ from the usual, and the effect that this had in the window.

    `values` is [batch, span, width].
    """
    window = window_of(spec.job)
    ahead = values[:, -window.horizon :]
    before = values[:, : values.shape[1] - window.reach][:, -spec.recent_steps :]
    usual = past.mean(before, 1)
    padded = tf.pad(values, [(0, 0), (1, 1), (0, 0)], constant_values=np.nan)
    earlier, later = padded[:, -window.horizon - 2 : -2], padded[:, -window.horizon :]
    yield tf.concat([ahead - usual, ahead - earlier, later - ahead], -1)[:, :, None]
    if normal is not None:
        causes = past.otherwise(before - usual, 0.0)
        effects = past.otherwise(tf.asinh(normal[..., -before.shape[1] :]), 0.0)
        # In float64, which no GPU rounds to 10 bits.
        products = tf.cast(tf.cast(effects, tf.float64) @ tf.cast(causes, tf.float64), tf.float32)
        slopes = products / (tf.reduce_sum(causes**2, 1, keepdims=True) + 0.01)  # [batch, target, width]
        yield (ahead - usual)[:, :, None] * slopes[:, None]


def _summary(lists: Any, of_categories: bool) -> Any:
    """Return each list's length, with its counts of the frequent categories or its mean, minimum and maximum."""
    innermost = lists.values if lists.ragged_rank == 2 else lists  # one list for each example and step
    rows, count, items = innermost.value_rowids(), innermost.nrows(), innermost.values
    if of_categories:
        summaries = tf.math.unsorted_segment_sum(tf.one_hot(items, _LIST_ITEMS), rows, count)
    else:
        ways = (tf.math.unsorted_segment_mean, tf.math.unsorted_segment_min, tf.math.unsorted_segment_max)
        summaries = tf.stack([way(items, rows, count) for way in ways], -1)
    lengths = tf.cast(innermost.row_lengths(), tf.float32)[:, None]
    summary = tf.concat([lengths, tf.where(lengths > 0, summaries, 0)], -1)
    return tf.reshape(summary, (-1, *lists.shape[1:-1], summary.shape[-1]))
