"""This module measures what scaled scores divide by: the targets' variances, and each series' mean seasonal change."""

import numpy as np

from trainer.cluster.team import Team, threaded
from trainer.codec import Array
from trainer.config import PARTS, Part
from trainer.data.moments import Moments
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared
from trainer.features.season import season_of
from trainer.monitoring import log
from trainer.scoring.scorer import Basis

_NEARLY_CONSTANT = 0.01
_STRETCHES = 20


def basis(prepared: Prepared, part: Part, team: Team) -> Basis:
    """Return what is needed to score forecasts of this part. All workers call it."""
    job, targets = prepared.job, prepared.job.columns.target
    variances = [
        1.0 if job.classifies else training_moments(prepared, name)[0].deviation ** 2 or 1.0 for name in targets
    ]
    with log.progress("Measuring the series for the scaled scores"):
        scales = _scales(prepared, part, team) if job.window and not job.classifies else None
    return Basis(prepared.series.ids, targets, np.array(variances), scales, _stretch(prepared, part))


def _stretch(prepared: Prepared, part: Part) -> int:
    """Return the time within which errors count as correlated: a twentieth of the part, and at least a horizon."""
    steps = int(prepared.counts(part).sum()) // len(prepared.series)
    window = prepared.job.window
    return max(steps // _STRETCHES, window.reach, 1) * prepared.step.length if window else 0


def training_moments(prepared: Prepared, name: str) -> tuple[Moments, Moments]:
    """Return the moments of a target's real values in the training part: overall, and by series."""
    pair = ("raw" if name in prepared.job.scaling.log else "target", name)
    return prepared.statistics.moments[pair], prepared.statistics.series_moments[pair]


def _scales(prepared: Prepared, part: Part, team: Team) -> Array:
    """Return what MASE divides by, [series, target]: the mean absolute change over a season, before the part.

    It is NaN for a nearly constant series, whose changes are under a hundredth of what is usual for its level, or of
    what they are in the part itself. Dividing by them would let that one series decide the mean over all.
    """
    job, season = prepared.job, season_of(prepared.job, prepared.step)
    # Before the part and in it: the sums of the changes, of the values' sizes, and of 1.
    sums = np.zeros((2, 3, len(prepared.series), len(job.columns.target)))
    for frame in threaded(prepared.frame, team.run_of(len(prepared.blocks)), min(prepared.cache.threads, 4)):
        times, parts = frame["time"], prepared.split.parts(frame) - PARTS.index(part)
        starts = run_starts(frame.series) | (np.diff(times, prepend=times[0]) < 0)
        steps = np.append(0, prepared.step.between(times[:-1], times[1:]))
        places = np.cumsum(np.where(starts, season + 1, steps))  # no season leads from one series into another
        before = np.searchsorted(places, places - season)
        paired = (
            (places[before] == places - season) & frame["own"] & (parts <= 0) & (parts[before] <= parts.clip(-1, 0))
        )
        for index, name in enumerate(job.columns.target):
            values = frame.target(name).to_numpy().astype(np.float64)
            rows = np.flatnonzero(paired & ~np.isnan(values + values[before]))
            for kind, term in enumerate((np.abs(values[rows] - values[before[rows]]), np.abs(values[rows]), 1)):
                np.add.at(sums[:, kind, :, index], ((parts[rows] == 0).astype(int), frame.series[rows]), term)
    sums = team.reduce(sums, np.add.reduce)
    (change, level), (later, _) = sums[:, :2] / np.maximum(sums[:, 2:], 1)
    shares = (change / np.maximum(level, 1e-300)).T
    expected = np.maximum(later, [np.median(each[each > 0]) if each.any() else 0 for each in shares] * level)
    return np.where(change > _NEARLY_CONSTANT * expected, change, np.nan)
