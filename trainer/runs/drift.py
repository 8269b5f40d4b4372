"""Drift is how far the newest data lies from what the model in service trained on, in a bounded sample of blocks.

One day of any seasonal column is far from the whole year, so a distance alone would raise an alarm daily. It is
held against the usual one: the largest that an equally long stretch of the training data shows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import PARTS
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.forecasts.origins import last_times
from trainer.formats import SEPARATOR
from trainer.runs.distributions import Distribution, describe, distances
from trainer.runs.records import ColumnDrift, Drift, SomeSeries
from trainer.runs.trained import Trained, training_end

# A column has moved if any of these is reached.
MOVED_DISTANCE = 0.25  # the distance, if it is also more than the usual one
MOVED_OUTSIDE = 0.5  # the share of values outside the training range
MOVED_MISSING = 0.1  # the growth of the missing share

_BLOCKS = 128
_VALUES = 1 << 22  # of all columns together
_STRETCHES = 500
_NAMED = 20


@dataclass(frozen=True)
class _Sample:
    """A sample holds some rows' times, and their values of every input and target."""

    times: Array
    columns: dict[str, pa.Array]

    @classmethod
    def of(cls, prepared: Prepared, blocks: Array, chosen: Callable[[Frame], Array]) -> "_Sample":
        targets = prepared.job.columns.target
        names = list(dict.fromkeys(prepared.job.columns.inputs + targets))
        blocks = blocks[hashing.permutation(len(blocks), 0)[:_BLOCKS]]
        times = [np.zeros(0, np.int64)]
        pieces: dict[str, list[pa.Array]] = {name: [] for name in names}
        for block, frame in zip(blocks.tolist(), prepared.frames(blocks.tolist(), padded=False), strict=True):
            rows = np.flatnonzero(frame["own"] & chosen(frame))
            rows = rows[hashing.permutation(len(rows), block)[: max(_VALUES // len(names) // len(blocks), 16)]]
            times.append(frame["time"][rows])
            for name in names:
                pieces[name].append((frame.target(name) if name in targets else frame.column(name)).take(rows))
        return cls(np.concatenate(times), {name: pa.concat_arrays(each) for name, each in pieces.items() if each})

    def values(self, name: str) -> tuple[pa.Array, Array]:
        """Return a column's values, or its lists' items, and the row of each."""
        column = self.columns[name]
        if pa.types.is_list(column.type):
            return column.flatten(), pc.list_parent_indices(column).to_numpy()
        return column, np.arange(len(column))


def profile(prepared: Prepared) -> dict[str, object]:
    """Return the training part's `end` and the distribution of each of its `columns`, to measure drift by."""
    job, blocks = prepared.job, np.flatnonzero(prepared.counts("train"))
    sample = _Sample.of(prepared, blocks, lambda frame: prepared.split.parts(frame) == 0)
    columns = {name: describe(sample.values(name)[0], job.columns.max_categories) for name in sample.columns}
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
        stretches = _stretches(prepared, earlier, newest)
        for name, before in stored["columns"].items():
            if name in newest.columns and prepared.job.columns.type_of(name) == old.job.columns.type_of(name):
                values, rows = earlier.values(name)
                counted = stretches[rows] >= 0
                usual = distances(values.filter(counted), stretches[rows][counted], before)
                known = old.preprocessing.vocabularies.get(name, old.preprocessing.classes)
                columns[name] = _column(newest.values(name)[0], before, usual, [*known, *before.get("shares", ())])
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


def _newest(prepared: Prepared, old: Trained) -> tuple[str, _Sample]:
    """Return which rows count as the newest, in words, and a sample of them."""
    if _has_later_rows(prepared, old):
        blocks = np.flatnonzero(prepared.block_times > old.last_time)
        sample = _Sample.of(
            prepared, blocks, lambda frame: (frame["time"] > old.last_time) & (frame["time"] <= prepared.last_time)
        )
        return f"the rows after {prepared.step.show(old.last_time)}", sample
    known = {(file.url, file.version) for file in old.listing().files}
    if fresh := [file.url for file in prepared.listing.files if (file.url, file.version) not in known]:
        hashes = hashing.of_texts(fresh)
        sample = _Sample.of(prepared, np.arange(len(prepared.blocks)), lambda frame: np.isin(frame["file"], hashes))
        return "the rows of new or changed files", sample
    blocks = np.flatnonzero(prepared.counts("validation") + prepared.counts("test"))
    sample = _Sample.of(prepared, blocks, lambda frame: np.isin(prepared.split.parts(frame), (1, 2)))
    return "the validation and test parts", sample


def _earlier(prepared: Prepared, old: Trained, end: int) -> _Sample:
    """Sample today's rows from the time that the old model trained on or, without times, from its files."""
    blocks = np.flatnonzero(sum(map(prepared.counts, PARTS)))
    if prepared.job.columns.time:
        start = old.split.start
        return _Sample.of(prepared, blocks, lambda frame: (frame["time"] >= start) & (frame["time"] < end))
    known = {(file.url, file.version) for file in old.listing().files}
    hashes = hashing.of_texts([file.url for file in prepared.listing.files if (file.url, file.version) in known])
    return _Sample.of(prepared, blocks, lambda frame: np.isin(frame["file"], hashes))


def _stretches(prepared: Prepared, earlier: _Sample, newest: _Sample) -> Array:
    """Return each earlier row's stretch, or -1. A stretch is as long as the newest data: in time, or else in rows."""
    if not len(earlier.times):
        return np.zeros(0, int)
    if prepared.job.columns.time:
        step = prepared.step.length if prepared.job.window else prepared.clock.unit
        places, length = earlier.times - earlier.times.min(), int(np.ptp(newest.times)) + step
    else:
        step, places, length = 1, hashing.permutation(len(earlier.times), 0), len(newest.times)
    whole = (int(places.max()) + step) // length
    stretches, every = places // length, max(1, -(-whole // _STRETCHES))
    return np.where((stretches < whole) & (stretches % every == 0), stretches, -1)


def _column(values: pa.Array, before: Distribution, usual: Array, vocabulary: list[str]) -> ColumnDrift:
    """Return one column's drift. `usual` has the distances of the stretches of the training data."""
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
