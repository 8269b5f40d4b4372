"""Drift is how far the newest data lies from what the model in service trained on, in a bounded sample of blocks.

One day of any seasonal column is far from the whole year, so a distance alone would raise an alarm daily. It is
held against the usual one: the largest that an equally long period of the training data shows.
"""

from collections.abc import Callable
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import PARTS
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.data.sample import Sample
from trainer.forecasts.origins import last_times
from trainer.formats import SEPARATOR
from trainer.runs.records import ColumnDrift, Drift, SomeSeries
from trainer.runs.trained import Trained, training_end

# A column has moved if any of these is reached.
MOVED_DISTANCE = 0.25  # the distance, if it is also more than the usual one
MOVED_OUTSIDE = 0.5  # the share of values outside the training range
MOVED_MISSING = 0.1  # the growth of the missing share

_BLOCKS = 128
_VALUES = 1 << 22  # of all columns together
_PERIODS = 500
_NAMED = 20
_LEVELS = np.linspace(0, 1, 401)


class ColumnDistribution(TypedDict):
    """A ColumnDistribution sums up a column: by quantiles if it holds numbers, and by shares if it holds categories."""

    missing_share: float
    quantiles: NotRequired[list[float]]  # of numbers
    range: NotRequired[list[float]]  # of all the numbers, where the quantiles are a sample's
    shares: NotRequired[dict[str, float]]  # of the commonest categories


def _sample(prepared: Prepared, blocks: Array, chosen: Callable[[Frame], Array]) -> Sample:
    """Return some of the chosen rows of these blocks, with every input and target."""
    names = dict.fromkeys(prepared.job.columns.inputs + prepared.job.columns.target)
    blocks = blocks[hashing.sample(len(blocks), _BLOCKS, 0)]
    most = max(_VALUES // len(names) // max(len(blocks), 1), 16)  # of each block

    def thinned(frame: Frame) -> Array:
        rows = np.flatnonzero(frame["own"] & chosen(frame))
        return np.isin(np.arange(len(frame)), rows[hashing.sample(len(rows), most, 0)])

    return Sample.of(prepared, blocks, names, thinned)


def _items(sample: Sample, name: str) -> tuple[pa.Array, Array]:
    """Return a column's values, or its lists' items, and the row of each."""
    column = sample.columns[name]
    if pa.types.is_list(column.type):
        return column.flatten(), pc.list_parent_indices(column).to_numpy()
    return column, np.arange(len(column))


def profile(prepared: Prepared) -> dict[str, object]:
    """Return the training part's `end` and the distribution of each of its `columns`, to measure drift by."""
    job, blocks = prepared.job, np.flatnonzero(prepared.counts("train"))
    sample = _sample(prepared, blocks, lambda frame: prepared.split.parts(frame) == 0)
    columns = {name: describe(_items(sample, name)[0], job.columns.max_categories) for name in sample.columns}
    for (_, name), moments in prepared.statistics.moments.items():
        if name in columns and name not in job.scaling.log:  # the whole part's, where the quantiles are the sample's
            columns[name]["range"] = [float(moments.low), float(moments.high)]
    return {"columns": columns, "end": training_end(prepared.split, prepared.last_time)}


def measure(prepared: Prepared, old: Trained) -> Drift:
    """Return how far the newest data has moved from the old model's training data, for the summary's `drift`."""
    words, newest = _newest(prepared, old)
    columns = {}
    if len(newest.times):
        stored = old.run.need("profile")
        earlier = _earlier(prepared, old, stored.get("end", training_end(old.split, old.last_time)))
        periods = _periods(prepared, earlier, newest)
        for name, before in stored["columns"].items():
            if name in newest.columns and prepared.job.columns.type_of(name) == old.job.columns.type_of(name):
                values, rows = _items(earlier, name)
                counted = periods[rows] >= 0
                usual = distances(values.filter(counted), periods[rows][counted], before)
                known = old.preprocessing.vocabularies.get(name, old.preprocessing.classes)
                columns[name] = _column(_items(newest, name)[0], before, usual, [*known, *before.get("shares", ())])
    appeared, vanished = _changed_series(prepared, old)
    return Drift(
        run_id=old.run.id,
        rows=len(newest.times),
        newest=words,
        columns=columns,
        series_appeared=appeared,
        series_vanished=vanished,
    )


def _has_later_rows(prepared: Prepared, old: Trained) -> bool:
    comparable = prepared.job.columns.time and old.job.columns.time and prepared.step.dated == old.step.dated
    return bool(comparable) and prepared.last_time > old.last_time


def _newest(prepared: Prepared, old: Trained) -> tuple[str, Sample]:
    """Return which rows count as the newest, in words, and a sample of them."""
    if _has_later_rows(prepared, old):
        blocks, first, last = np.flatnonzero(prepared.block_times > old.last_time), old.last_time, prepared.last_time
        sample = _sample(prepared, blocks, lambda frame: (frame["time"] > first) & (frame["time"] <= last))
        return f"the rows after {prepared.step.show(old.last_time)}", sample
    known = {(file.url, file.version) for file in old.listing().files}
    if fresh := [file.url for file in prepared.listing.files if (file.url, file.version) not in known]:
        hashes = hashing.of_texts(fresh)
        sample = _sample(prepared, np.arange(len(prepared.blocks)), lambda frame: np.isin(frame["file"], hashes))
        return "the rows of new or changed files", sample
    blocks = np.flatnonzero(prepared.counts("validation") + prepared.counts("test"))
    sample = _sample(prepared, blocks, lambda frame: np.isin(prepared.split.parts(frame), (1, 2)))
    return "the validation and test parts", sample


def _earlier(prepared: Prepared, old: Trained, end: int) -> Sample:
    """Sample today's rows from the time that the old model trained on or, without times, from its files."""
    blocks = np.flatnonzero(sum(map(prepared.counts, PARTS)))
    if prepared.job.columns.time:
        start = old.split.start
        return _sample(prepared, blocks, lambda frame: (frame["time"] >= start) & (frame["time"] < end))
    known = {(file.url, file.version) for file in old.listing().files}
    hashes = hashing.of_texts([file.url for file in prepared.listing.files if (file.url, file.version) in known])
    return _sample(prepared, blocks, lambda frame: np.isin(frame["file"], hashes))


def _periods(prepared: Prepared, earlier: Sample, newest: Sample) -> Array:
    """Return each earlier row's period, or -1. A period is as long as the newest data: in time, or else in rows."""
    if not len(earlier.times):
        return np.zeros(0, int)
    if prepared.job.columns.time:
        step = prepared.step.length if prepared.job.window else prepared.clock.unit
        places, length = earlier.times - earlier.times.min(), int(np.ptp(newest.times)) + step
    else:
        step, places, length = 1, hashing.permutation(len(earlier.times), 0), len(newest.times)
    whole = (int(places.max()) + step) // length
    periods, every = places // length, max(1, -(-whole // _PERIODS))
    return np.where((periods < whole) & (periods % every == 0), periods, -1)


def _column(values: pa.Array, before: ColumnDistribution, usual: Array, vocabulary: list[str]) -> ColumnDrift:
    """Return one column's drift. `usual` has the distances of the periods of the training data."""
    absent = missing(values)
    known = values.filter(~absent)
    distance = distances(values, np.zeros(len(values), int), before)
    column: ColumnDrift = {
        "distance": float(distance[0]) if len(distance) else None,
        "usual_distance": float(usual.max()) if len(usual) else None,
        "missing_share": float(absent.mean()) if len(absent) else 0.0,
        "missing_share_before": before["missing_share"],
        "outside_share": None,
        "new_categories": [],
        "moved": False,
    }
    if "shares" in before:
        unseen = known.filter(pc.invert(pc.is_in(known, pa.array(vocabulary, pa.string()))))
        column["new_categories"] = list(describe(unseen, _NAMED)["shares"])
    elif len(distance):
        low, high = before.get("range") or (before["quantiles"][0], before["quantiles"][-1])
        numbers = known.to_numpy()
        column["outside_share"] = float(((numbers < low) | (numbers > high)).mean())
    column["moved"] = _has_moved(column)
    return column


def _has_moved(column: ColumnDrift) -> bool:
    distance, usual = column["distance"] or 0, column["usual_distance"] or 0
    return bool(
        (distance >= MOVED_DISTANCE and distance > usual + 1e-9)
        or (column["outside_share"] or 0) >= MOVED_OUTSIDE
        or column["missing_share"] - column["missing_share_before"] >= MOVED_MISSING
    )


def _changed_series(prepared: Prepared, old: Trained) -> tuple[SomeSeries, SomeSeries]:
    """Return the series that have appeared, and those that have vanished.

    A series has vanished if it is gone from the data, or if it reached the old data's end and has no newer row.
    """
    appeared, vanished = SomeSeries(count=0, names=[]), SomeSeries(count=0, names=[])
    bits = prepared.partitioned.shard_bits
    for number, before in enumerate(old.series_by_shard(bits)):
        shard = prepared.of_shards([at for at, each in enumerate(prepared.shards) if each["number"] == number])
        keys, old_keys = shard.series.keys, before["key"].to_numpy()
        is_gone = ~np.isin(old_keys, keys)
        if prepared.job.window and _has_later_rows(prepared, old) and len(keys):
            going_on = keys[last_times(shard) > old.last_time]
            is_gone |= (before["last"].to_numpy() >= old.last_time) & ~np.isin(old_keys, going_on)
        appeared = _with(appeared, shard.series.ids.filter(~np.isin(keys, old_keys)))
        vanished = _with(vanished, before["series"].combine_chunks().filter(is_gone))
    return appeared, vanished


def _with(some: SomeSeries, ids: pa.Array) -> SomeSeries:
    names = pc.replace_substring(ids.sort()[:_NAMED], SEPARATOR, "/").to_pylist()
    return SomeSeries(count=some["count"] + len(ids), names=sorted([*some["names"], *names])[:_NAMED])


def describe(column: pa.Array, most_categories: int) -> ColumnDistribution:
    """Return the distribution of a column, with the shares of at most `most_categories` categories."""
    absent = missing(column)
    known = column.filter(~absent)
    share = float(absent.mean()) if len(absent) else 0.0
    if pa.types.is_floating(column.type):
        quantiles = np.quantile(known.to_numpy(), _LEVELS, method="inverted_cdf").tolist() if len(known) else []
        return {"missing_share": share, "quantiles": quantiles}
    counts = pc.value_counts(known).sort("descending", by="counts")[:most_categories]
    shares = {row["values"]: row["counts"] / len(known) for row in counts.to_pylist()}
    return {"missing_share": share, "shares": shares}


def distances(column: pa.Array, groups: Array, reference: ColumnDistribution) -> Array:
    """Return the distance from the reference, from 0 to 1, of each group of rows that has a value.

    It is the Kolmogorov-Smirnov distance for numbers, and the total variation distance for categories.
    """
    known = ~missing(column)
    column, groups = column.filter(known), np.unique(groups[known], return_inverse=True)[1]
    if not len(column) or not (reference.get("quantiles") or reference.get("shares")):
        return np.zeros(0)
    if "shares" in reference:
        values, shares = pa.array(reference["shares"], pa.string()), list(reference["shares"].values())
        cells = pc.index_in(column, values).fill_null(len(values)).to_numpy()
        overlap = np.minimum(_shares(cells, groups, len(values) + 1), [*shares, 0]).sum(1)
        return np.asarray(np.maximum(1 - overlap, 0))
    points = np.unique(reference["quantiles"])

    def cumulative(values: Array, groups: Array) -> Array:
        """Return each group's cumulative shares, at each point and in each interval before, between and after them."""
        cells = np.searchsorted(points, values, "left") + np.searchsorted(points, values, "right")
        return np.cumsum(_shares(cells, groups, 2 * len(points) + 1), 1)

    expected = cumulative(np.array(reference["quantiles"]), np.zeros(len(reference["quantiles"]), int))
    return np.asarray(np.minimum(np.abs(cumulative(column.to_numpy(), groups) - expected).max(1), 1))


def _shares(cells: Array, groups: Array, width: int) -> Array:
    """Return the share of each group's rows in each cell, as [group, cell]."""
    counts = np.bincount(groups * width + cells, minlength=(groups.max() + 1) * width).reshape(-1, width)
    return np.asarray(counts / counts.sum(1, keepdims=True))
