"""A `History` shows how the series run in time. `RawData` prepares its rows under a provisional job."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainer.codec import Array
from trainer.config import Data
from trainer.config.times import WEEK
from trainer.data.listing import Listing
from trainer.data.moments import Moments
from trainer.data.partition.pieces import as_numbers
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared, prepare
from trainer.data.sample import Sample, newest_blocks
from trainer.data.steps import StepChange, last_change, sampled_step
from trainer.data.timeline import Step
from trainer.drafting.proposal import Draft
from trainer.monitoring import log
from trainer.storage import DataFile

_SERIES, _NEWEST, _CELLS = 1000, 10, 20_000_000  # the most that are kept: series, newest series besides, and values
_LONGEST_SEASON = 400


@dataclass(frozen=True)
class History:
    """A History holds the newest rows of some series, ordered by series and time."""

    step: Step
    weight: float  # how many series each of these stands for
    series: Array
    times: Array
    values: dict[str, Array]  # NaN where missing; a category is its hash
    categories: frozenset[str]
    has_duplicates: bool
    is_whole: bool  # whether all the files were read

    def _known(self, name: str) -> tuple[Array, Array, Array]:
        """Return a column's known values, their times, and whether each is the first of its series."""
        known = ~np.isnan(self.values[name])
        return self.values[name][known], self.times[known], run_starts(self.series[known])

    @cached_property
    def _same_series(self) -> Array:
        """Return, for each row but the first, whether it is of the same series as the row before."""
        return ~run_starts(self.series)[1:]

    @property
    def distances(self) -> Array:
        """Return the time from each row to the next of its series."""
        return np.asarray(np.diff(self.times)[self._same_series])

    def is_meter(self, name: str) -> bool:
        """Return whether the column is a running total: it often rises, and falls only in a rare reset."""
        values, _, heads = self._known(name)
        same = ~heads[1:]
        before, after = values[:-1][same], values[1:][same]
        if name in self.categories or len(after) < 20 or values.min() < 0:
            return False
        falls = after < before
        return bool((after > before).mean() > 0.2 and falls.mean() < 0.01 and (2 * after < before)[falls].all())

    def changes(self, name: str) -> tuple[Array, Array, Array]:
        """Return each known value that another follows in its series, that next value, and the time between them.

        The values are given as their distances from the series' mean, in its standard deviations.
        """
        values, times, heads = self._known(name)
        moments, series, same = Moments.of(values, np.flatnonzero(heads)), np.cumsum(heads) - 1, ~heads[1:]
        values = (values - moments.mean[series]) / np.maximum(moments.deviation[series], 1e-12)
        return values[:-1][same], values[1:][same], np.diff(times)[same]

    @property
    def regularity(self) -> float:
        """Return the share of the rows that follow the one before by one step."""
        return float(self.step.follows(self.times)[self._same_series].sum() / max(self._same_series.sum(), 1))

    @property
    def off_step(self) -> float:
        """Return the share of the rows that lie no whole number of steps after the one before."""
        earlier, later = self.times[:-1][self._same_series], self.times[1:][self._same_series]
        off = np.abs(self.step.shift(earlier, self.step.between(earlier, later)) - later) > self.step.slack
        return float(off.sum() / max(len(off), 1))

    @property
    def has_uneven_periods(self) -> bool:
        """Return whether the series share long periods of unequal length, which no one step would keep apart."""
        are_shared = len(np.unique(self.times)) < 1.1 * np.bincount(self.series).max()
        return self.step.dated and self.step.length > WEEK and self.off_step > 0.1 and bool(are_shared)

    @cached_property
    def step_change(self) -> StepChange | None:
        """Return the last change of the step, or None if it has none."""
        return last_change(self.series, self.times, self.step.dated)

    @property
    def has_closures(self) -> bool:
        """Return whether the same steps have no row again and again, like weekends in trading."""
        return sampled_step(self.series, self.times, self.step.dated, self.step.zone).observed is not None

    def last_known(self, name: str) -> int:
        """Return the last time at which the column has a value."""
        return int(self.times[~np.isnan(self.values[name])].max(initial=self.times.min()))

    def is_static(self, name: str) -> bool:
        """Return whether the column differs between series, and never within one."""
        values, _, heads = self._known(name)
        changes = run_starts(values)
        return bool(changes[1:].any() and not (changes & ~heads).any() and len(values) >= 2 * heads.sum())

    def are_alike(self, name: str) -> bool:
        """Return whether each series' values vary at least a tenth as much as those of all series together."""
        values, _, heads = self._known(name)
        return bool((Moments.of(values, np.flatnonzero(heads)).deviation >= 0.1 * Moments.of(values).deviation).all())

    def steps_known_ahead(self, name: str, target: str) -> int:
        """Return the median number of this column's values after the target's end, over the series that last."""
        back = self.step.between(self.times, np.full_like(self.times, self.last_known(target)))
        known = (back < 0) & ~np.isnan(self.values[name])
        blanks_count = name in self.categories and known.any()  # a blank is a category too: no offer, no holiday
        counts = np.bincount(self.series, back < 0 if blanks_count else known)
        return int(np.median(counts[np.unique(self.series[back <= 0])]))

    def count_new_series(self, target: str) -> int:
        """Count the series that have no target yet, but have rows after the data's last target."""
        planned = self.series[self.times > self.last_known(target)]
        return len(np.setdiff1d(planned, self.series[~np.isnan(self.values[target])]))

    def lengths(self, target: str) -> Array:
        """Return the steps from each series' first target to its last."""
        depths = self._depths(target)[1]
        return np.asarray(depths[np.roll(depths == 0, -1)] + 1)

    def example_ends(self, target: str, span: int) -> Array:
        """Return, sorted, how many steps before the end each target lies that is `span` or more into its series.

        If some files were not read, they are taken to hold the steps that a series lacks between its first and last.
        """
        back, depths = self._depths(target)
        if self.is_whole:
            return np.sort(back[depths >= span])
        is_last = np.roll(depths == 0, -1)
        counts = np.clip(depths[is_last] + 1 - span, 0, _CELLS // 4 // max(is_last.sum(), 1))
        return np.sort(np.repeat(back[is_last] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum()))

    def _depths(self, target: str) -> tuple[Array, Array]:
        """Return each known target's steps before the last of all, and after the first of its series."""
        _, times, heads = self._known(target)
        back = self.step.between(times, np.full_like(times, self.last_known(target)))
        return back, back[heads][np.cumsum(heads) - 1] - back

    def season(self, target: str) -> int | None:
        """Return the shortest lag at which the target's changes clearly repeat, for times without a calendar."""
        if len(self.series) < 2:
            return None
        rows = slice(-200_000, None)
        series, changes = self.series[rows][1:], np.diff(self.values[target][rows]).astype(np.float64)
        changes = np.nan_to_num(np.where(self._same_series[-len(series) :], changes, 0))
        changes -= (np.bincount(series, changes) / np.maximum(np.bincount(series), 1))[series]
        changes /= np.maximum(np.sqrt(np.bincount(series, changes**2)), 1e-12)[series]
        lags = np.arange(1, min(_LONGEST_SEASON, int(np.bincount(series).max()) // 3) + 2)
        alike = np.array([changes[lag:] @ (changes[:-lag] * (series[lag:] == series[:-lag])) for lag in lags])
        alike /= max(changes @ changes, 1e-12)
        peaks = (alike[1:-1] > alike[:-2]) & (alike[1:-1] >= alike[2:]) & (alike[1:-1] > 0.25 + len(series) ** -0.5)
        peaks &= alike[1:-1] > 0.8 * alike[1:-1][peaks].max(initial=0)
        return int(lags[1:-1][peaks][0]) if peaks.any() else None


@dataclass(frozen=True)
class RawData:
    """RawData names the files that a job is drafted from, and reads them under provisional jobs."""

    files: list[DataFile]
    unread: frozenset[str] = frozenset()  # the URLs of the other files, if there are too many to read

    def under(self, data: Data, columns: object, window: object = None, start: str | None = None) -> Prepared:
        """Prepare the rows from `start` on under a job of these sections, without tables or held-out parts."""
        settings = {
            "data": data.model_dump(mode="json") | {"static": (), "join": ()},
            "columns": columns,
            "window": window,
            "split": {"validation": 0, "test": 0, "start": start},
        }
        with log.silenced():  # What is skipped here is said, or refused, when the finished job reads it.
            return prepare(Draft(settings).job(), Listing(self.files))

    def history(self, data: Data, columns: object, step: object = None, start: str | None = None) -> History:
        """Return the newest rows of some series, with all the features of such a job."""
        prepared = self.under(data, columns, {"length": 1, "step": step}, start)
        features, since = prepared.job.columns.features, prepared.split.start
        newest = np.argsort(prepared.statistics.series["first_seen"].to_numpy(), kind="stable")[-_NEWEST:]
        rows = Sample.of(
            prepared,
            newest_blocks(prepared),
            features,
            lambda frame: ((frame.series < _SERIES) | np.isin(frame.series, newest)) & (frame["time"] >= since),
            enough=_CELLS // (len(features) + 4),
        )
        order = np.lexsort((rows.times, rows.series))
        return History(
            step=prepared.step,
            weight=max(prepared.series_count / _SERIES, 1),
            series=rows.series[order],
            times=rows.times[order],
            values={name: as_numbers(column)[order] for name, column in rows.columns.items()},
            categories=frozenset(name for name in features if prepared.job.columns.type_of(name) == "category"),
            has_duplicates=bool(prepared.row_counts["duplicate_rows"]),
            is_whole=not self.unread,
        )
