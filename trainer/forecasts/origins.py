"""This module chooses the origins that `predict` forecasts from, and notes why a series or row has none."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import PARTS, Part
from trainer.data import advice, examples, hashing
from trainer.data.examples import Reach
from trainer.data.frame import Frame
from trainer.data.liveness import has_stopped
from trainer.data.partition.missing_values import CARRIED, takes_future_rows
from trainer.data.partition.pieces import empty
from trainer.data.prepare import Prepared
from trainer.data.timeline import EARLIEST, LATEST
from trainer.forecasts.coverage import Coverage, Reason

ENDED = "ended"
_MASK = "window.min_length: 1"


_ByName: TypeAlias = Mapping[str, Array] | pa.RecordBatch  # the statistics of some series, or their `ends`


def last_times(prepared: Prepared, series: _ByName | None = None) -> Array:
    """Return each series' last time, not counting the rows that only hold the known future."""
    job, series = prepared.job, prepared.statistics.series if series is None else series
    if takes_future_rows(job) and not (job.columns.known_future or job.masks):  # they give nothing but their times
        end = max(int(prepared.statistics.ends["last_seen"][0]), prepared.last_time)
        blanks_count = end == EARLIEST or job.columns.defaults.keys() & set(job.columns.target)
        return np.asarray(np.minimum(series["last"], LATEST if blanks_count else end))
    return np.asarray(series["last_seen" if job.columns.features else "last"])


def _continued_from(prepared: Prepared, series: _ByName) -> Array:
    """Return the time at which each series' past ends."""
    job, window = prepared.job, examples.window_of(prepared.job)
    # Without features, nothing may tell the past from the future, but a plan reaches a horizon beyond it.
    back = -window.reach if job.columns.known_future and not job.columns.features else 0
    if not job.masks:
        return prepared.step.shift(last_times(prepared, series), back)
    if job.columns.features or (window.lead and prepared.statistics.ends["last_seen"][0] > EARLIEST):
        return np.asarray(series["last_seen"])
    return prepared.step.shift(np.asarray(series["last"]), back)


def data_end(prepared: Prepared) -> int:
    """Return the time from which the newest series are continued, of all the shards."""
    return int(_continued_from(prepared, prepared.statistics.ends)[0])


class FileNames:
    """FileNames turn the hashes by which blocks refer to files back into addresses."""

    def __init__(self, prepared: Prepared) -> None:
        urls = [file.url for file in prepared.listing.files]
        hashes = hashing.of_texts(urls)
        order = np.argsort(hashes)
        self._hashes, self._urls = hashes[order], pa.array(urls).take(order)

    def of(self, hashes: Array) -> pa.Array:
        """Return the address of the file for each hash."""
        return self._urls.take(np.searchsorted(self._hashes, hashes))


class Chooser:
    """A Chooser picks the origins to predict from. Call `choose` for each of `blocks`, and then `coverage`."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, self.job = prepared, prepared.job
        self.blocks = list(range(len(prepared.blocks)))
        self._coverage = Coverage(prepared)

    def choose(self, frame: Frame) -> Array:
        """Return the rows of one block's frame that are origins to predict from."""
        raise NotImplementedError

    def coverage(self) -> Coverage:
        """Return what was left out, and why. It is complete once `choose` has seen all the blocks."""
        return self._coverage


class _OfPart(Chooser):
    """This chooser picks the examples of one part of the split."""

    def __init__(self, prepared: Prepared, part: Part) -> None:
        super().__init__(prepared)
        self._part = part
        self.blocks = np.flatnonzero(prepared.counts(part)).tolist()

    def choose(self, frame: Frame) -> Array:
        return self.prepared.origins(frame, self._part)


class _EveryRow(Chooser):
    """This chooser picks every row that has its inputs, for a job without a window."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self._files = FileNames(prepared)

    def choose(self, frame: Frame) -> Array:
        origins = examples.from_inputs(self.job, frame)
        skipped = np.setdiff1d(np.flatnonzero(frame["own"]), origins)
        faults = {
            name: absent[skipped]
            for group in examples.INPUT_GROUPS
            for name, absent in examples.holes(self.job, frame, group).items()
        }
        reason = Reason("missing", "no value for {columns}", "Supply it, or train with columns.holes: mask.")
        self._coverage.add_rows(reason, self._files.of(frame["file"][skipped]), frame["line"][skipped], faults)
        return origins


def _any(faults: Mapping[str, Array], count: int) -> Array:
    return np.asarray(np.logical_or.reduce([np.zeros(count, bool), *faults.values()]))


class _Windows(Chooser):
    """This chooser picks each series' last window, which ends at its time in `last`, or all windows if `every`.

    A job without a lead simulates, and so also predicts each step after a series' last known target.
    """

    def __init__(self, prepared: Prepared, every: bool, last: Array) -> None:
        super().__init__(prepared)
        self._window, self._every = examples.window_of(self.job), every
        self._ahead = Reach(1, self._window.reach)
        self._explained = np.zeros(len(prepared.series), bool)
        self._predicted = np.zeros(len(prepared.series), bool)
        self._last = last
        self._after = np.full_like(last, EARLIEST if every else LATEST)  # Each window that ends later is predicted too.
        if not every and not self._window.lead:
            targets = prepared.statistics.series["last_target"].to_numpy()
            self._after = np.where(targets > EARLIEST, targets, prepared.statistics.ends["last_target"])
        self.blocks = np.flatnonzero(prepared.block_times >= np.minimum(last, self._after).min()).tolist()

    def _is_further(self, frame: Frame, origins: Array) -> Array:
        return np.asarray(frame["time"][origins] > self._after[frame.series[origins]])

    def _shown(self, time: int) -> str:
        return self.prepared.step.show(int(time))

    def _note(self, reason: Reason, series: Array, faults: Mapping[str, Array] | None = None) -> Array:
        """Note a reason for these series, or only for those with one of the `faults`, and return a mask of them."""
        chosen = np.ones(len(series), bool) if faults is None else _any(faults, len(series))
        noted = chosen & ~(self._explained | self._predicted)[series] if reason.left_out else chosen
        self._coverage.add_series(reason, series[noted], {name: each[noted] for name, each in (faults or {}).items()})
        self._explained[series[noted]] |= reason.left_out
        return chosen

    def coverage(self) -> Coverage:
        reason = Reason("no window", "no whole window of inputs", "Check its last rows and their times.")
        self._note(reason, np.arange(len(self._predicted)))
        planned = Reason("only planned", *advice.why_only_planned(self.prepared))
        self._coverage.add_ids(planned, self.prepared.partitioned.only_planned)
        return self._coverage


class _WholeWindows(_Windows):
    """Without `window.min_length`, each series is continued from its own last row, if no input is missing."""

    def __init__(self, prepared: Prepared, every: bool) -> None:
        last, is_filled = _continued_from(prepared, prepared.statistics.series), prepared.job.data.gaps == "fill"
        super().__init__(prepared, every, np.full_like(last, data_end(prepared)) if is_filled else last)
        self._pending: list[tuple[Array, dict[str, Array]]] = []  # series, and the columns that each lacks

    def choose(self, frame: Frame) -> Array:
        is_last = frame["time"] == self._last[frame.series]
        origins = examples.from_inputs(self.job, frame)
        lasts = origins[is_last[origins]]
        lasts = lasts[self._planned(frame, lasts)]
        origins = np.union1d(origins[~is_last[origins] & self._is_further(frame, origins)], lasts)
        self._predicted[frame.series[origins]] = True
        if len(failed := np.flatnonzero(is_last & frame["own"] & ~self._predicted[frame.series])):
            self._failed(frame, failed)
        return origins

    def _planned(self, frame: Frame, origins: Array) -> Array:
        """Mark the origins that have a known future. `columns.fill` may bridge a hole in it, but not replace it."""
        names = [
            name for name in self.job.columns.known_future if self.job.columns.fill.get(name) and self._ahead.steps
        ]
        carried = {name: examples.count_within(frame[CARRIED + name], origins, self._ahead) for name in names}
        unknown = Reason(
            "no plan",
            "{columns} is unknown in all the steps ahead, and the last value is not carried there",
            f"Add the future rows, or train with {_MASK} to forecast without them.",
        )
        series = frame.series[origins]
        planned = ~self._note(unknown, series, {name: count == self._ahead.steps for name, count in carried.items()})
        bridged = Reason(
            "carried",
            "columns.fill carried {columns} into steps ahead that lack it",
            "Supply it there.",
            left_out=False,
        )
        self._note(bridged, series, {name: (count > 0) & planned for name, count in carried.items()})
        return planned

    def _failed(self, frame: Frame, origins: Array) -> None:
        """Note why these last windows cannot be used, as far as this block shows."""
        window = self._window
        short = frame["run"][origins] < window.length
        reason = Reason(
            "short",
            f"fewer than the {window.length} consecutive rows that a window needs",
            f"Train with {_MASK} to forecast from what there is.",
        )
        self._note(reason, frame.series[origins[short]])
        origins = origins[~short]
        series, faults = frame.series[origins], {}
        ends = np.append(np.flatnonzero(np.diff(frame.series)) + 1, len(frame))
        stops = ends[np.searchsorted(ends, origins, "right")]
        for group in examples.INPUT_GROUPS:
            reach = examples.reach_of(self.job, group)
            for name, absent in examples.holes(self.job, frame, group).items():
                before, first = np.append(0, np.cumsum(absent)), origins + reach.offset
                faults[name] = before[np.minimum(first + (reach.steps or 1), stops)] > before[first]
        self._pending.append((series, faults))

    def coverage(self) -> Coverage:
        """Note the failed windows and return the coverage. This comes last, since a window can span two blocks."""
        remedy = f"Supply it, or train with {_MASK}, columns.fill or columns.defaults."
        for series, faults in self._pending:
            self._note(Reason("missing", "no value for {columns}", remedy), series, faults)
        if names := self.job.columns.known_future:
            needs = f"columns.known_future needs {', '.join(map(repr, names))} for {self._window.reach} more steps"
            reason = Reason("no future", f"future rows are lacking: {needs}", f"Add them, or train with {_MASK}.")
            for series, _ in self._pending:
                self._note(reason, series)
        if self.job.columns.time and not self._every and self._predicted.any():
            end = data_end(self.prepared)
            late = np.flatnonzero(self._predicted)
            late = late[self.prepared.step.shift(self._last[late], 1) <= end]
            text = f"from before the data's end, {self._shown(end)}, and so for earlier times than the others"
            remedy = f"Train with {_MASK} to forecast all live series for the same times."
            self._note(Reason("late", text, remedy, left_out=False), late)
        return super().coverage()


class _MaskedWindows(_Windows):
    """Under `window.min_length`, all live series are continued from the data's end."""

    def __init__(self, prepared: Prepared, every: bool) -> None:
        series = prepared.statistics.series
        seen = _continued_from(prepared, series)
        super().__init__(prepared, every, np.full_like(seen, data_end(prepared)) if prepared.job.columns.time else seen)
        self._seen, self._live = seen, seen > EARLIEST
        self._stopped = np.zeros_like(self._live)
        if self.job.columns.time and self._live.any():
            self._stopped = has_stopped(prepared, int(self._last[0]))
            self._live &= ~self._stopped & (self._seen > prepared.step.shift(self._last[:1], -self._window.length))
        if self.job.takes_new_series and self.job.columns.time:
            given = series["last_given"].to_numpy()  # which is EARLIEST if only a joined table has the series
            self._live |= (given > self._last) | (given == EARLIEST)

    def choose(self, frame: Frame) -> Array:
        origins = examples.unbroken(self.job, frame, self._window.reach)
        slack = 0 if self.prepared.step.months else self.prepared.step.slack  # for clocks that have changed since
        times, last = frame["time"][origins], self._last[frame.series[origins]] + slack
        origins, times, last = (each[times <= last] for each in (origins, times, last))
        is_last = self._live[frame.series[origins]] & (self.prepared.step.shift(times, 1) > last)
        has_inputs = self._every | (times <= self._seen[frame.series[origins]])
        wanted = is_last | (self._is_further(frame, origins) & has_inputs)
        origins, is_last = origins[wanted], is_last[wanted]
        short = examples.too_short(self.job, frame, origins)
        if self.job.columns.available:
            could_sell = ~examples.unavailable(self.job, frame)  # A forecast that is all 0 needs no past.
            short &= examples.count_within(could_sell, origins, examples.reach_of(self.job, "target")) > 0
            self._note_unplanned(frame, origins[is_last], short[is_last])
        self._predicted[frame.series[origins[~short]]] = True
        text = f"fewer than {self._window.min_length} known steps in the last window"
        reason = Reason("short", text, "Train with a lower window.min_length to forecast from fewer.")
        self._note(reason, frame.series[origins[short & is_last]])

        lasts, names = origins[~short & is_last], self.job.columns.known_future if self._ahead.steps else ()
        holes = {name: examples.count_within(empty(frame.column(name)), lasts, self._ahead) > 0 for name in names}
        holes = {name: each for name, each in holes.items() if not self.job.columns.type_of(name).endswith("list")}
        remedy = "If it is known, add it to the future rows; if a missing one has a meaning, set columns.defaults."
        reason = Reason("holed plan", "{columns} is unknown in steps ahead, and masked there", remedy, left_out=False)
        self._note(reason, frame.series[lasts], holes)
        return np.asarray(origins[~short])

    def _note_unplanned(self, frame: Frame, origins: Array, short: Array) -> None:
        """Note the series that are not available at the data's end, and of which nothing says when they are back."""
        name = str(self.job.columns.available)
        is_unplanned = examples.count_within(~empty(frame.column(name)), origins, self._ahead) == 0
        is_out = examples.unavailable(self.job, frame)[origins] & is_unplanned & bool(self._ahead.steps)
        text = f"ended, with {name!r} at 0 and too few known steps in the last window"
        self._note(Reason(ENDED, text, "It is forecast again once it sells."), frame.series[origins[is_out & short]])
        text = f"{name!r} is 0 at the data's end and unknown after it, where it counts as 1"
        reason = Reason("back", text, "If it stays at 0, add rows that say so.", left_out=False)
        self._note(reason, frame.series[origins[is_out & ~short]])

    def coverage(self) -> Coverage:
        names = ", ".join(map(repr, self.job.history_columns if self.job.columns.features else self.job.columns.target))
        never = Reason(
            "unknown",
            f"no value for {names} at any time",
            "Under window.min_length: 0, rows for the steps ahead are enough.",
        )
        self._note(never, np.flatnonzero(self._seen == EARLIEST))
        if not self._every and len(ended := np.flatnonzero(~self._live & (self._seen > EARLIEST))):
            end = self._shown(self._last[0])
            text = f"ended, with no value for {names} for far longer than ever before, up to {end}"
            self._note(Reason(ENDED, text, "It is forecast again once it has one."), ended[self._stopped[ended]])
            text = f"ended, with no value for {names} in the {self._window.length} steps up to {end}"
            self._note(Reason(ENDED, text, "A longer window.length would keep it live."), ended)
        return super().coverage()


def chooser(prepared: Prepared, part: str | None) -> Chooser:
    """Return the chooser for `part`: a part of the split, "all" for every window, or None for the last windows.

    Without a window, "all" and None both choose every row.
    """
    for known in PARTS:
        if part == known:
            return _OfPart(prepared, known)
    if not prepared.job.window:
        return _EveryRow(prepared)
    return (_MaskedWindows if prepared.job.masks else _WholeWindows)(prepared, every=part == "all")
