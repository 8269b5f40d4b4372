"""Where `predict` predicts from, and why it cannot where it cannot."""

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import PARTS, Part
from trainer.data import examples, hashing
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.data.static import show_id
from trainer.data.timeline import show
from trainer.runs.trained import last_times

NAMED_ROWS = 1000  # of a row job; further rows without a prediction are only counted


class FileNames:
    """A block knows its rows' files by hash."""

    def __init__(self, prepared: Prepared) -> None:
        urls = [file.url for file in prepared.listing.files]
        hashes = hashing.of_texts(urls)
        order = np.argsort(hashes)
        self._hashes, self._urls = hashes[order], pa.array(urls).take(order)

    def of(self, hashes: Array) -> pa.Array:
        return self._urls.take(np.searchsorted(self._hashes, hashes))


class Chooser:
    """Give `choose` the frame of each of `blocks`, then ask what was `not_predicted`."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, self.job = prepared, prepared.job
        self.blocks = list(range(len(prepared.blocks)))

    def choose(self, frame: Frame) -> Array:
        raise NotImplementedError

    def not_predicted(self) -> tuple[dict[str, str], int]:
        """The reason for each series or row, and their number."""
        return {}, 0

    def _holes(self, frame: Frame) -> list[tuple[str, examples.Reach, Array]]:
        """Each input that has missing values: its name, the rows that an example reads, and the missing ones."""
        return [
            (name, examples.reach_of(self.job, group), absent)
            for group in examples.INPUT_GROUPS
            for name, absent in examples.holes(self.job, frame, group).items()
        ]


def _no_value(names: list[str], remedies: str) -> str:
    return f"it has no value for {', '.join(map(repr, names))}; supply it, or train with {remedies}"


class _OfPart(Chooser):
    def __init__(self, prepared: Prepared, part: Part) -> None:
        super().__init__(prepared)
        self._part = part
        self.blocks = np.flatnonzero(prepared.counts(part)).tolist()

    def choose(self, frame: Frame) -> Array:
        return self.prepared.origins(frame, self._part)


class _EveryRow(Chooser):
    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self._files = FileNames(prepared)
        self._reasons: dict[str, str] = {}
        self._skipped = 0

    def choose(self, frame: Frame) -> Array:
        origins = examples.from_inputs(self.job, frame)
        skipped = np.setdiff1d(np.flatnonzero(frame["own"]), origins)
        self._skipped += len(skipped)
        named, holes = skipped[: NAMED_ROWS - len(self._reasons)], self._holes(frame)
        places = zip(self._files.of(frame["file"][named]).to_pylist(), frame["line"][named].tolist(), strict=True)
        for (url, line), row in sorted(zip(places, named.tolist(), strict=True)):
            lacking = [name for name, _, absent in holes if absent[row]]
            self._reasons[f"{url}, line {line}"] = _no_value(lacking, "columns.defaults")
        return origins

    def not_predicted(self) -> tuple[dict[str, str], int]:
        return self._reasons, self._skipped


class _EveryWindow(Chooser):
    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self._window = examples.window_of(self.job)
        self._last = self._last_origins()
        self._predicted = np.zeros(len(prepared.series), bool)
        self._reasons: dict[int, str] = {}

    def _last_origins(self) -> Array:
        """The time at which each series' last window ends."""
        columns, last = self.job.columns, last_times(self.prepared)
        if columns.known_future and not columns.features:  # nothing tells the past from the future
            last = self.prepared.step.shift(last, -self._window.reach)
        return np.full_like(last, last.max()) if self.job.data.gaps == "fill" else last

    def _wanted(self, origins: Array, is_last: Array) -> Array:
        return origins

    def choose(self, frame: Frame) -> Array:
        is_last = frame["time"] == self._last[frame.series]
        origins = self._wanted(examples.from_inputs(self.job, frame), is_last)
        self._predicted[frame.series[origins]] = True
        if len(failed := np.flatnonzero(is_last & frame["own"] & ~self._predicted[frame.series])):
            holes = self._holes(frame)
            for row in failed.tolist():  # one for a series
                time = show(int(frame["time"][row]), self.prepared.step.dated)
                self._reasons[int(frame.series[row])] = f"at {time} {self._reason(frame, row, holes)}"
        return origins

    def _reason(self, frame: Frame, origin: int, holes: list[tuple[str, examples.Reach, Array]]) -> str:
        if (run := frame["run"][origin]) < self._window.length:
            return f"it has {run} of the {self._window.length} consecutive rows that a window needs"
        lacking = []
        for name, reach, absent in holes:
            rows = slice(origin + reach.offset, origin + reach.offset + (reach.steps or 1))
            if absent[rows][frame.series[rows] == frame.series[origin]].any():
                lacking.append(name)
        if lacking:
            return _no_value(lacking, "columns.fill or columns.defaults")
        known_future = ", ".join(map(repr, self.job.columns.known_future))
        return f"it lacks future rows: columns.known_future needs {known_future} for {self._window.reach} more steps"

    def not_predicted(self) -> tuple[dict[str, str], int]:
        reasons = {}
        for series in np.flatnonzero(~self._predicted).tolist():
            name = f"the series {show_id(self.prepared.series.ids[series].as_py())}"
            reason = self._reasons.get(series, "it has no whole window of inputs")
            reasons[name if self.job.columns.series else "the data"] = reason
        return dict(sorted(reasons.items())), len(reasons)


class _LastWindow(_EveryWindow):
    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self.blocks = np.flatnonzero(prepared.block_times >= self._last.min()).tolist()

    def _wanted(self, origins: Array, is_last: Array) -> Array:
        return np.asarray(origins[is_last[origins]])


def chooser(prepared: Prepared, part: str | None) -> Chooser:
    for known in PARTS:
        if part == known:
            return _OfPart(prepared, known)
    if not prepared.job.window:
        return _EveryRow(prepared)
    return _EveryWindow(prepared) if part == "all" else _LastWindow(prepared)
