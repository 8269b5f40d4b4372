"""This module measures what scaled scores divide by: the targets' variances, and each series' mean seasonal change."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import PARTS, Part
from trainer.data.cache import Span, entry_name
from trainer.data.frame import Frame
from trainer.data.moments import Moments
from trainer.data.partition.build import Built
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared
from trainer.features.season import season_of
from trainer.scoring.scorer import Basis

_NEARLY_CONSTANT = 0.01
_PERIODS = 20


class _Stored(TypedDict):
    span: Span  # of a table with the series' keys, and their sums as [part, kind, target]


def basis(prepared: Prepared, part: Part, with_scales: bool = True) -> Basis:
    """Return what is needed to score forecasts of this part, for the series of one shard."""
    job = prepared.job
    scales = _scales(prepared, part) if with_scales and job.window and not job.classifies else None
    return Basis(prepared.series.ids, job.columns.target, variances(prepared), scales, _period(prepared, part))


def variances(prepared: Prepared) -> Array:
    """Return each target's variance in the training part, or 1 if it has none."""
    if prepared.job.classifies:
        return np.ones(1)
    overall = prepared.statistics.moments
    return np.array([overall[_real(prepared, name)].deviation ** 2 or 1.0 for name in prepared.job.columns.target])


def _period(prepared: Prepared, part: Part) -> int:
    """Return the time within which errors count as correlated: a twentieth of the part, and at least a horizon."""
    steps = prepared.row_counts["examples"][part] // prepared.row_counts["series"]
    window = prepared.job.window
    return max(steps // _PERIODS, window.reach, 1) * prepared.step.length if window else 0


def training_moments(prepared: Prepared, name: str) -> tuple[Moments, Moments]:
    """Return the moments of a target's real values in the training part: overall, and by series."""
    return prepared.statistics.moments[_real(prepared, name)], prepared.statistics.series_moments[_real(prepared, name)]


def _real(prepared: Prepared, name: str) -> tuple[str, str]:
    return "raw" if name in prepared.job.scaling.log else "target", name


def _scales(prepared: Prepared, part: Part) -> Array:
    """Return what MASE divides by, [series, target]: the mean absolute change over a season, before the part.

    It is NaN for a nearly constant series, whose changes are under a hundredth of what is usual for its level, or of
    what they are in the part itself. Dividing by them would let that one series decide the mean over all.
    """
    place = PARTS.index(part)
    by_part = np.zeros((prepared.series_count, len(PARTS), 3, len(prepared.job.columns.target)))
    for partition in prepared.partitioned.partitions:
        table = _changes(prepared, partition)
        rows = np.searchsorted(prepared.series.keys, table["key"].to_numpy())
        by_part[rows] += table["sums"].flatten().to_numpy().reshape(-1, *by_part.shape[1:])
    # Before the part and in it: the sums of the changes, of the values' sizes, and of 1.
    sums = np.stack([by_part[:, :place].sum(1), by_part[:, place]]).swapaxes(1, 2)
    (change, level), (later, _) = sums[:, :2] / np.maximum(sums[:, 2:], 1)
    shares = (change / np.maximum(level, 1e-300)).T
    expected = np.maximum(later, [np.median(each[each > 0]) if each.any() else 0 for each in shares] * level)
    return np.where(change > _NEARLY_CONSTANT * expected, change, np.nan)


def _changes(prepared: Prepared, partition: Built) -> pa.RecordBatch:
    """Return the sums of the changes over a season that end in a partition. The cache keeps them for the next night."""
    job, cache, step, season = prepared.job, prepared.cache, prepared.step, season_of(prepared.job, prepared.step)
    first = max(partition["overlap"], partition["start"])
    start = int(step.reach_back(np.array([first]), season)[0])
    read = [each for each in prepared.partitioned.partitions if _holds_past_of(each, partition, start)]
    settings = [job.columns.target, season, step.identity(start, partition["last"] + 1)]
    split = prepared.split.identity(start, partition["last"])
    entry = entry_name("changes", partition["entry"], [each["entry"] for each in read], settings, split)
    cache.mark_used([entry])
    if not (stored := cache.meta(entry, _Stored)):
        with cache.writing(entry) as pack:
            pack.meta = stored = _Stored(span=pack.add(_summed_changes(prepared, read, first, start, season)))
    return cache.batch(entry, stored["span"])


def _holds_past_of(other: Built, partition: Built, start: int) -> bool:
    """Say whether a partition may own rows of another's series, from the time `start` up to that one's end."""
    (low, high), (lowest, highest) = other["keys"], partition["keys"]
    return low <= highest and high >= lowest and other["start"] <= partition["start"] and other["last"] >= start


def _summed_changes(prepared: Prepared, read: Sequence[Built], first: int, start: int, season: int) -> pa.RecordBatch:
    """Pair each row from the time `first` on with its series' row a season before, and sum them by series and part."""
    job, pieces = prepared.job, []
    for partition in read:
        blocks = prepared.cache.batches(partition["entry"], partition["blocks"])
        frame = Frame(pa.concat_batches(blocks), prepared.series)
        rows = np.flatnonzero(frame["own"] & (frame["time"] >= start))
        # Without a time column, each file begins its series anew.
        files = np.zeros(len(rows), np.uint64) if job.columns.time else frame["file"][rows]
        targets = np.stack([frame.target(name).to_numpy()[rows] for name in job.columns.target], 1)
        pieces.append((frame.series[rows], files, frame["time"][rows], prepared.split.parts(frame)[rows], targets))
    series, files, times, parts, targets = map(np.concatenate, zip(*pieces, strict=True))
    if len(read) > 1:
        order = np.lexsort((files, series))  # The partitions come in the order of time.
        series, files, times, parts, targets = (each[order] for each in (series, files, times, parts, targets))
    steps = np.append(0, prepared.step.between(times[:-1], times[1:]))
    places = np.cumsum(np.where(run_starts(series) | run_starts(files), season + 1, steps))  # none leads into another
    before = np.searchsorted(places, places - season)
    parts = np.maximum(parts, parts[before])
    paired = (places[before] == places - season) & (times >= first) & (parts < len(PARTS))
    distinct, which = np.unique(series[paired], return_inverse=True)
    sums = np.zeros((len(distinct) * len(PARTS), 3, targets.shape[1]))
    for index, values in enumerate(targets.T):
        later, earlier = values[paired].astype(float), values[before[paired]]
        known = ~np.isnan(later + earlier)
        cells = (which * len(PARTS) + parts[paired])[known]
        for kind, terms in enumerate((np.abs(later - earlier)[known], np.abs(later)[known], None)):
            sums[:, kind, index] = np.bincount(cells, terms, len(sums))
    lists = pa.FixedSizeListArray.from_arrays(sums.ravel(), len(PARTS) * 3 * targets.shape[1])
    return pa.record_batch({"key": prepared.series.keys[distinct], "sums": lists})
