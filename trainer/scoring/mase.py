"""What MASE divides by: each series' mean absolute change over a season, before the part that is scored."""

import numpy as np

from trainer.cluster.team import Team, threaded
from trainer.codec import Array
from trainer.config import PARTS, Part
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared
from trainer.features.season import season_of


def mase_scales(prepared: Prepared, part: Part, team: Team) -> Array | None:
    """[series, target]; NaN for a series that is constant, or has no two values a season apart."""
    job, season = prepared.job, season_of(prepared.job, prepared.step)
    if not job.window or job.classifies:
        return None
    sums = np.zeros((2, len(prepared.series), len(job.columns.target)))  # of the changes, and their number
    for frame in threaded(prepared.frame, team.run_of(len(prepared.blocks)), min(prepared.cache.threads, 4)):
        times, earlier = frame["time"], prepared.split.parts(frame) < PARTS.index(part)
        starts = run_starts(frame.series) | (np.diff(times, prepend=times[0]) < 0)
        steps = np.append(0, prepared.step.between(times[:-1], times[1:]))
        places = np.cumsum(np.where(starts, season + 1, steps))  # no season leads from one series into another
        before = np.searchsorted(places, places - season)
        rows = np.flatnonzero((places[before] == places - season) & frame["own"] & earlier & earlier[before])
        for index, name in enumerate(job.columns.target):
            values = frame.target(name).to_numpy().astype(np.float64)
            changes = np.abs(values[rows] - values[before[rows]])
            np.add.at(sums[0, :, index], frame.series[rows], np.nan_to_num(changes))
            np.add.at(sums[1, :, index], frame.series[rows], ~np.isnan(changes))
    changes, counts = team.reduce(sums, np.add.reduce)
    return np.asarray(np.where(changes > 0, changes, np.nan) / np.maximum(counts, 1))
