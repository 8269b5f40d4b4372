"""This module pools a sample of the training rows into one curve, in which special days stand out from the noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from trainer.codec import Array
from trainer.config.times import DAY, MILLION
from trainer.data import known
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.data.sample import Sample, some_blocks
from trainer.data.schedule import month_of
from trainer.features.calendar import CalendarInputs
from trainer.features.effects.days import weekday_of
from trainer.features.inputs import numbers_of

_ROWS, _DAYS, _INPUTS = 2_000_000, 3700, 8  # the most that are used of each
_NEGATIVE_SHARE = 0.05
_KNOT_DAYS, _KNOT_STEPS = 42, 10  # The trend bends no more often than either.


@dataclass(frozen=True)
class TargetRows:
    """TargetRows are a sample of the training rows that have a value of one target."""

    series: Array
    seconds: Array
    values: Array
    inputs: Array  # [row, n]: other numbers that may explain the values

    @classmethod
    def of(cls, prepared: Prepared, target: str) -> "TargetRows":
        """Read a seeded sample of the first shard's blocks."""
        job, shard = prepared.job, prepared.shard(0)
        names = numbers_of(job, "known_future") + (() if job.continues_targets else numbers_of(job, "features"))
        rows = Sample.of(
            shard,
            some_blocks(shard, _ROWS // shard.block_rows, job.train.seed),
            [target, *names[:_INPUTS]],
            lambda frame: (shard.split.parts(frame) == 0) & ~missing(frame.target(target)),
            partial(known.as_trained_on, job, shard.step, shard.split),
        )
        values = rows.numbers(target)
        inputs = np.reshape([rows.numbers(name) for name in names[:_INPUTS]], (len(names[:_INPUTS]), len(values))).T
        closes = ~((inputs == 0) & (values != 0)[:, None]).any(0)  # An input such as `open` explains its own zeros.
        kept = ~(inputs[:, closes] == 0).any(1)
        return cls(rows.series[kept], rows.times[kept] // MILLION, values[kept], inputs[kept])

    @property
    def take_factors(self) -> bool:
        """Whether factors make sense for the target, which they do not if it is often below 0."""
        return bool(np.count_nonzero(self.values < 0) < _NEGATIVE_SHARE * len(self.values))

    def centred_inputs(self) -> Array:
        """Return each input less its series' mean, as [row, n]."""
        means = [_means(self.series, each)[self.series] for each in self.inputs.T]
        return np.asarray(self.inputs - np.reshape(means, self.inputs.T.shape).T)


@dataclass(frozen=True)
class PooledCurve:
    """A PooledCurve is one target, pooled over the series, with a row for each day that names a step."""

    days: Array
    logs: Array  # [day]: the logarithm of the value over what is usual for its weekday or month
    hourly: Array  # [day, hour or 1]: how each hour's logarithm differs from that
    controls: Array  # [day, n]: the trend, the seasons and the other inputs

    @classmethod
    def of(cls, rows: TargetRows, calendar: CalendarInputs, hours: int) -> "PooledCurve | None":
        """Return the curve, or None if it is mostly 0. A day has 24 `hours`, or 1 if they are not told apart."""
        local = calendar.local(rows.seconds)
        days, day = np.unique(local // 86_400, return_inverse=True)
        # A large series counts for more than a small one, which is noisier, but not by all of its size.
        roots = np.sqrt(_means(rows.series, np.abs(rows.values)))[rows.series] + 1e-30
        cells, size = day * hours + local // 3600 % hours, len(days) * hours
        pooled = (_means(cells, rows.values / roots, size) / _means(cells, roots, size)).reshape(-1, hours)
        places = month_of(days * DAY) % 12 if calendar.months else weekday_of(days) % (7 if calendar.days < 7 else 1)
        usual = _usual(pooled, places)
        if not len(kept := np.flatnonzero(usual.any(1))[-_DAYS:]):
            return None
        pooled, usual = np.where(usual > 0, pooled, 0)[kept], usual[kept]
        ratios = pooled.sum(1) / usual.sum(1)
        # Rare zeros mark closed days. Common ones are only a little below the next lowest values.
        least = 0.005 if (ratios <= 0).mean() < 0.05 else np.quantile(ratios[ratios > 0], 0.05) / 2
        expected = np.where(ratios > least, ratios, 0)[:, None] * usual
        hourly = np.log(np.divide(pooled, expected, out=np.ones_like(pooled), where=expected > 0).clip(0.1))
        inputs = [_means(day, each, len(days))[kept] for each in rows.inputs.T]
        controls = _controls(calendar, days[kept], places[kept], inputs)
        return cls(days[kept], np.log(ratios.clip(least)), hourly, controls)


def _means(groups: Array, values: Array, size: int = 0) -> Array:
    """Return the mean of each group's known values, or NaN if it has none."""
    counts = np.bincount(groups, ~np.isnan(values), size)
    return np.asarray(np.bincount(groups, np.nan_to_num(values), size) / np.where(counts, counts, np.nan))


def _usual(pooled: Array, places: Array) -> Array:
    """Return the median of each cell's place and hour. It is 0 for an unknown cell, and on a day when few are open."""
    usual = np.zeros_like(pooled)
    for place in np.unique(places):
        own = pooled[places == place]
        usual[places == place] = np.nanmedian(np.where(np.isnan(own).all(0), 0, own), 0).clip(0)
    is_open = usual.sum(1, keepdims=True) > 0.1 * usual.sum(1).mean()
    return np.where(is_open & ~np.isnan(pooled), usual, 0)


def _controls(calendar: CalendarInputs, days: Array, places: Array, inputs: Sequence[Array]) -> Array:
    """Return the columns that explain ordinary days: a bending trend, the seasons, and each input with three bends."""
    knots = (days[-1] - days) / max(_KNOT_DAYS, _KNOT_STEPS * calendar.days)
    columns = [np.maximum(1 - np.abs(knots - knot), 0) for knot in np.union1d(np.floor(knots), np.ceil(knots))]
    columns += [places == place for place in np.unique(places)]
    if not calendar.months:
        columns += [wave(days * (2 * np.pi * count / 365.25)) for count in (1, 2, 3) for wave in (np.sin, np.cos)]
    varying = [each for each in inputs if len(np.unique(each[~np.isnan(each)])) > 1]
    scaled = [np.nan_to_num((each - np.nanmean(each)) / np.nanstd(each)) for each in varying]
    bent = [np.abs(each - bend) for bend in (0, 1, -1) for each in scaled]
    return np.stack(columns + (scaled + bent)[: len(days) // 10], 1, dtype=float)
