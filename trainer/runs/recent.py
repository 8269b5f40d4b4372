"""This module lays a shard's recent values out by series and step, so that the newest can be set beside the earlier."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config.times import DAY
from trainer.data import hashing
from trainer.data.examples import window_of
from trainer.data.frame import Frame
from trainer.data.like_times import like_times, on_holiday, other_years
from trainer.data.partition.pieces import as_numbers
from trainer.data.prepare import Prepared
from trainer.forecasts.origins import data_end

NO_FILE = hashing.of_texts([""])[0]
_USUAL = 400  # This many days, or longer steps, show what is usual: a year with its holidays and floods.
_MOST_VALUES, _FEWEST_STEPS = 1 << 23, 64  # of a shard
_LIKE_STEPS = 8
_FLAG_VALUES = 8  # A column with more values than this is no flag.


def names_of(prepared: Prepared) -> list[str]:
    """Return the columns that have one value at each step, the targets first."""
    columns = prepared.job.columns
    names = dict.fromkeys(columns.target + columns.features + columns.planned)
    fixed = {*columns.series, *prepared.partitioned.static.columns}
    return [name for name in names if columns.type_of(name) in ("number", "category") and name not in fixed]


def times_of(prepared: Prepared, since: int) -> Array:
    """Return the steps that are looked at: some up to the time `since`, the new ones, and those of the horizon."""
    step, origin = prepared.step, np.array([data_end(prepared)])
    room = _MOST_VALUES // (max(each["count"] for each in prepared.shards) * len(names_of(prepared)))
    usual = max(_USUAL, _USUAL * DAY // step.length) if step.dated else _USUAL
    wanted = min(usual, max(room, _FEWEST_STEPS))
    steps = wanted + int(step.between(np.array([since]), origin)[0])
    times = step.shift(origin, np.arange(-steps, window_of(prepared.job).reach + 1))
    first = min(meta["overlap"] for meta in prepared.partitioned.partitions)
    return np.asarray(times[times >= first - step.slack])


@dataclass(frozen=True)
class Recent:
    """Recent holds a shard's columns as [series, step]. The first `old` steps show what is usual for the others.

    A value is NaN where it has not arrived, and infinite where it is masked as wild. Categories are numbered.
    """

    prepared: Prepared
    times: Array
    old: int
    values: dict[str, Array]
    delivered: Array  # whether a file has a row there
    files: Array  # [series, new step]: the hash of that file

    @classmethod
    def read(cls, prepared: Prepared, times: Array, since: int) -> "Recent":
        """Read the values of the shard in hand at these times. Those after `since` are the new ones."""
        shape, old = (prepared.series_count, len(times)), int(np.searchsorted(times, since, "right"))
        values = {name: np.full(shape, np.nan, np.float32) for name in names_of(prepared)}
        delivered, files = np.zeros(shape, bool), np.full((shape[0], shape[1] - old), NO_FILE)
        for frame in prepared.frames(np.flatnonzero(prepared.block_times >= times[0]).tolist(), padded=False):
            rows = np.flatnonzero(frame["own"] & (frame["time"] >= times[0]) & (frame["time"] <= times[-1]))
            series, steps = frame.series[rows], np.searchsorted(times, frame["time"][rows] - prepared.step.slack)
            for name, column in values.items():
                column[series, steps] = _numbers(prepared, frame, name, since)[rows]
            delivered[series, steps], is_new = frame["file"][rows] != NO_FILE, steps >= old
            files[series[is_new], steps[is_new] - old] = frame["file"][rows][is_new]
        return cls(prepared, times, old, values, delivered, files)

    @cached_property
    def like(self) -> Array:
        """The places of the old steps that are like each new one, as [new step, n], the nearest first, or -1."""
        return like_times(self.prepared.step, self.times[: self.old], self.times[self.old :], _LIKE_STEPS, by_day=True)

    @property
    def lag(self) -> int:
        """Return how many steps lie between a step and the last one that is like it."""
        return self.old - int(self.like[0, 0]) if self.like[0, 0] >= 0 else 1

    @cached_property
    def year_ago(self) -> Array:
        """The places of the old steps a year before each new one, as [new step, n], or -1."""
        return other_years(self.prepared.step, self.times[: self.old], self.times[self.old :])

    @cached_property
    def foretold(self) -> Array:
        """Whether each new step of each series is special: on a holiday, or with a flag that no like step has."""
        job = self.prepared.job
        special = np.tile(on_holiday(job, self.prepared.step, self.times[self.old :]), (len(self.files), 1))
        for values in (self.values[name] for name in job.columns.planned if name in self.values):
            if len(pa.array(values.ravel()).unique()) <= _FLAG_VALUES:
                new = values[:, self.old :]
                special |= ~np.isnan(new) & ~(at_places(values, self.like, np.nan) == new[..., None]).any(2)
        return special

    @property
    def is_gap(self) -> Array:
        """Whether each new step is one that a whole log lacks, which has been named as it was read."""
        return np.isin(self.times[self.old :], self.prepared.partitioned.absent)

    def is_accepted(self, name: str) -> Array:
        """Return whether `--force` has accepted a column's values at each step."""
        accepted = np.zeros(len(self.times), bool)
        for span in self.prepared.listing.decisions.accepted:
            accepted |= (span.column == name) & (self.times >= span.first) & (self.times <= span.last)
        return accepted


def at_places(values: Array, places: Array, otherwise: float) -> Array:
    """Return each series' values at these places of steps, with `otherwise` for a place of -1."""
    return np.where(places < 0, np.array(otherwise, values.dtype), values[:, places])


def _numbers(prepared: Prepared, frame: Frame, name: str, since: int) -> Array:
    """Return a frame's column as numbers. A new target stays as it came, since masking must not hide another unit."""
    is_target = name in prepared.job.columns.target
    values, wild = as_numbers(frame.observed(name)), frame.wild(name)
    return np.where(np.isnan(wild), values, np.where(is_target & (frame["time"] > since), wild, np.inf))
