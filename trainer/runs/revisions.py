"""This module asks whether a forecast has moved more since the last issue than the new actual values explain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from trainer.codec import Array
from trainer.data.groups import SERIES_LEVEL
from trainer.data.prepare import Prepared
from trainer.features.season import season_of
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.table import rows_at
from trainer.runs.actuals import Wanted
from trainer.runs.issued import Level, levels_of
from trainer.runs.slices import Origin, Slices

_NAMED = 3
_TIMES = 2  # A revision is unexplained beyond this many times the last forecast's error plus the series' usual change.
_LEAST = 0.2  # and beyond this share of the forecast
_SHARE = 0.04  # The series that have moved are reported if their revisions add up to this share of all forecasts.


class Moved(TypedDict):
    """Moved sums up the revisions of some series."""

    size: float  # of the last forecasts of all of them
    revision: float  # of those that have moved
    count: int
    most: list[tuple[float, str, float, float]]  # a few revisions, each with its id, and its mean before and now


def together(several: Iterable[Moved]) -> Moved:
    """Return one record for the series of all these."""
    several = list(several)
    return Moved(
        size=sum(each["size"] for each in several),
        revision=sum(each["revision"] for each in several),
        count=sum(each["count"] for each in several),
        most=sorted((one for each in several for one in each["most"]), reverse=True)[:_NAMED],
    )


def matters(moved: Moved) -> bool:
    """Return whether these series have moved enough to be reported."""
    return moved["revision"] > _SHARE * moved["size"]


@dataclass(frozen=True)
class Revisions:
    """Revisions compares new forecasts of the first target with those of the issue `before`."""

    slices: Slices
    before: Origin

    def of(self, prepared: Prepared, forecasts: Sequence[Forecast]) -> Moved:
        """Return what has moved among these forecasts of one shard's series."""
        if not (own := [each for each in forecasts if len(each) and each.examples.past is not None]):
            return together([])
        rows = rows_at(self.slices.read(self.before, self.before.bits, prepared.shards[0]["number"]), SERIES_LEVEL)
        levels = levels_of(prepared, self.before.issue.origin, rows)
        return _moved(prepared, levels[SERIES_LEVEL], own) if levels else together([])


def _moved(prepared: Prepared, level: Level, forecasts: Sequence[Forecast]) -> Moved:
    ids, issued = prepared.series.ids, np.append(level.forecast.value[..., 0].ravel(), np.nan)
    series = np.concatenate([each.examples.series for each in forecasts])
    origins = np.concatenate([each.examples.origins for each in forecasts])
    times = np.concatenate([each.examples.times for each in forecasts])
    lag = season_of(prepared.job, prepared.step)
    steps = max(4 * lag, 28)
    pasts = np.concatenate([each.examples.past[:, 0, -steps:] for each in forecasts if each.examples.past is not None])
    lately = prepared.step.shift(origins[:, None], np.arange(1 - min(pasts.shape[1], times.shape[1]), 1))
    wanted = Wanted(ids, series, np.hstack([lately, times]))
    then = issued[wanted.rows_in(level.wanted.keys, level.wanted.times.ravel())].reshape(wanted.times.shape)
    then, expected = then[:, lately.shape[1] :], then[:, : lately.shape[1]]
    now = np.where(np.isnan(then), np.nan, np.concatenate([each.value[..., 0] for each in forecasts]))
    lag = lag if lag < pasts.shape[1] else 1
    news = _mean(np.abs(pasts[:, -lately.shape[1] :] - expected))
    usual = _mean(np.abs(pasts[:, lag:] - pasts[:, :-lag]))
    revision, size = _mean(np.abs(now - then)), _mean(np.abs(then))
    moved = np.flatnonzero((revision > _TIMES * (news + usual)) & (revision > _LEAST * size) & (usual > 0))
    most = [
        (float(revision[row]), ids[series[row]].as_py(), float(_mean(then[row])), float(_mean(now[row])))
        for row in moved[np.argsort(-revision[moved])[:_NAMED]]
    ]
    return Moved(size=float(size.sum()), revision=float(revision[moved].sum()), count=len(moved), most=most)


def _mean(values: Array) -> Array:
    """Return the mean of the known values along the last axis, or 0 where there is none."""
    return np.asarray(np.nansum(values, -1) / np.maximum((~np.isnan(values)).sum(-1), 1))
