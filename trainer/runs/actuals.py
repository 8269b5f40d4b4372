"""This module finds the actual values of issued forecasts, and keeps them for when their files have been deleted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import codec
from trainer.codec import Array
from trainer.data import hashing
from trainer.data.examples import unavailable, window_of
from trainer.data.liveness import has_stopped
from trainer.data.partition.pieces import VALUE, missing
from trainer.data.prepare import Prepared
from trainer.data.timeline import LATEST
from trainer.forecasts.table import blanked, places

# A table of actual values has `key`, which is the hash of a series' id, `time`, and the columns of the targets and of
# `columns.beside`, with VALUE before their names. A value that is not known is null. It may also have these:
GIVEN = "given"  # whether a file has the row; otherwise its values are filled in, such as a log's zeros
ENDED = "ended"  # whether the series had ended by then
_HELD_VALUES = 1 << 22


@dataclass(frozen=True)
class Wanted:
    """Wanted names the series and times whose actual values are needed."""

    ids: pa.Array
    series: Array  # [example] indexes of `ids`
    times: Array  # [example, step]

    @property
    def keys(self) -> Array:
        """The hash of the series' id, for each example and step in turn."""
        return np.repeat(hashing.of_column(self.ids)[self.series], self.times.shape[1])

    def rows_in(self, keys: Array, times: Array) -> Array:
        """Return the index of each example and step among these rows, or -1 if it is not there."""
        ours, theirs = hashing.of_places(self.keys, self.times.ravel()), hashing.of_places(keys, times)
        return places(pa.array(ours), pa.array(theirs))

    def taken_from(self, table: pa.Table) -> pa.Table:
        """Return a table's row for each example and step in turn, with nulls where it has none."""
        rows = self.rows_in(table["key"].to_numpy(), table["time"].to_numpy())
        return table.drop_columns(["key", "time"]).take(pa.array(rows, mask=rows < 0))


class Actuals:
    """Actuals looks up values in the data, from the time `start` on. What does not fit in memory is read again."""

    def __init__(self, prepared: Prepared, start: int = LATEST) -> None:
        self._prepared, self._start = prepared, start
        self._keys = hashing.of_column(prepared.series.ids)
        self._spans: dict[int, tuple[int, int]] = {}  # by block: its first and last time
        self._held: dict[int, pa.Table] = {}
        times, sums, count = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)], 0
        self._delivered = np.zeros(0, np.int64)
        for block in np.flatnonzero(prepared.block_times >= start).tolist():
            if not len(known := self._read(block)):
                continue
            columns = {name: known[name].combine_chunks() for name in known.column_names}
            columns[GIVEN] = columns[GIVEN].cast(pa.uint8())
            block_times, summed = _sums_by_time(known["time"].to_numpy(), hashing.of_rows(columns))
            times.append(block_times)
            sums.append(summed)
            self._spans[block] = int(block_times[0]), int(block_times[-1])
            self._delivered = np.union1d(self._delivered, known["time"].filter(known[GIVEN]).unique())
            count += len(known) * len(prepared.job.columns.target)
            if count <= _HELD_VALUES:
                self._held[block] = known
        self._times, self._sums = _sums_by_time(np.concatenate(times), np.concatenate(sums))

    def reaching(self, start: int) -> "Actuals":
        """Return these actuals, or new ones if they do not reach back to this time."""
        return self if self._start <= start else Actuals(self._prepared, start)

    def _read(self, block: int) -> pa.Table:
        """Return the rows of a block that have a target or could not sell. A missing number is NaN here."""
        frame = self._prepared.frame(block)
        times, columns = frame["time"], self._prepared.job.columns
        values = {VALUE + name: frame.column(name) for name in columns.beside}
        values |= {VALUE + name: frame.target(name) for name in columns.target}
        has_target = np.any([~missing(values[VALUE + name]) for name in columns.target], 0)
        has_target |= unavailable(self._prepared.job, frame)
        given = frame["file"] != hashing.of_texts([""])
        table = pa.table({"key": self._keys[frame.series], "time": times, GIVEN: given} | values)
        return table.filter(frame["own"] & (times >= self._start) & (times <= self._prepared.last_time) & has_target)

    def digest(self, first: int, last: int) -> str:
        """Return a hash of the values in a range of time. It changes when a value arrives or is corrected."""
        within = (self._times >= first) & (self._times <= last)
        return codec.digest(self._times[within], self._sums[within])

    def delivered(self, first: int, last: int) -> Array:
        """Return the times within a range at which a file has a target of any series."""
        return np.asarray(self._delivered[(self._delivered >= first) & (self._delivered <= last)])

    def of(self, wanted: Wanted) -> pa.Table:
        """Return what the data holds for each wanted example and step in turn."""
        own = places(wanted.ids, self._prepared.series.ids)[wanted.series]
        lasts = self._prepared.statistics.series["last_target"].to_numpy()[own]
        # A series that ended long ago may be forecast from there, and its times need not be looked for.
        times = pa.array(wanted.times[(own >= 0) & (lasts >= wanted.times[:, 0])].ravel()).unique()
        first, last = times.to_numpy().min(initial=LATEST), wanted.times.max()
        found = []
        for block, span in self._spans.items():
            if span[0] <= last and span[1] >= first:
                known = self._held[block] if block in self._held else self._read(block)
                found.append(known.filter(pc.is_in(known["time"], times)))
        rows = wanted.taken_from(pa.concat_tables(found or [self._read(0)[:0]]))
        columns = {name: rows[name].combine_chunks() for name in rows.column_names}
        return pa.table({name: _without_nan(column) for name, column in columns.items()})


def _without_nan(column: pa.Array) -> pa.Array:
    return blanked(column, pc.is_null(column, nan_is_null=True).to_numpy(zero_copy_only=False))


def _sums_by_time(times: Array, hashes: Array) -> tuple[Array, Array]:
    """Return the distinct times, and the sum of the hashes at each."""
    distinct, which = np.unique(times, return_inverse=True)
    sums = np.zeros(len(distinct), np.uint64)
    np.add.at(sums, which, hashes)
    return distinct, sums


@dataclass(frozen=True)
class Known:
    """Known holds all that has ever been known of the wanted values, with a row for each example and step in turn."""

    wanted: Wanted
    table: pa.Table
    waiting: Array  # [example, step]: whether a value that is not known may still arrive

    @classmethod
    def of(cls, prepared: Prepared, wanted: Wanted, now: pa.Table, kept: pa.Table | None, end: int) -> "Known":
        """Join what the data holds `now` with what was `kept` before. The data has once reached the time `end`.

        A value from a file corrects a kept one. A value that is missing now, or filled in, does not.
        """
        ended, waiting = _ended_and_waiting(prepared, wanted, end)
        columns = {name: now[name] for name in now.column_names if name != GIVEN} | {ENDED: pa.array(ended.ravel())}
        if kept is not None:
            before, given = wanted.taken_from(kept), now[GIVEN].fill_null(False)
            columns[ENDED] = pc.or_(columns[ENDED], before[ENDED].fill_null(False))
            for name in (name for name in before.column_names if name != ENDED):
                ours, theirs = columns.setdefault(name, before[name]), before[name]
                if ours.type == theirs.type:
                    columns[name] = pc.coalesce(pc.if_else(given, ours, theirs), theirs, ours)
        return cls(wanted, pa.table({"key": wanted.keys, "time": wanted.times.ravel()} | columns), waiting)

    @property
    def ended(self) -> Array:
        """Whether the series had ended, as [example, step]."""
        return np.asarray(self.table[ENDED].to_numpy().reshape(self.wanted.times.shape))

    def values(self, names: Sequence[str]) -> Array:
        """Return these columns as [example, step, column], with NaN or None where a value is not known."""
        columns = [self.table[VALUE + name].to_numpy().reshape(self.wanted.times.shape) for name in names]
        return np.stack(columns, -1)


def _ended_and_waiting(prepared: Prepared, wanted: Wanted, end: int) -> tuple[Array, Array]:
    """Return, as [example, step], whether a time is after its series' end, and else whether its value may yet come.

    A value is awaited while its series is silent, or for as long as a delivery can be late.
    """
    step, series, last_time = prepared.step, prepared.statistics.series, prepared.last_time
    window_start = int(step.shift(np.array([last_time]), -window_of(prepared.job).length)[0])
    is_long_silent = series["last_seen"].to_numpy() <= min(window_start, step.lately(last_time))
    own = places(wanted.ids, prepared.series.ids)[wanted.series, None]
    is_silent = (own >= 0) & (wanted.times > series["last_target"].to_numpy()[own])
    ended = is_silent & (has_stopped(prepared, last_time) | is_long_silent)[own] & (wanted.times <= last_time)
    return ended, is_silent | (wanted.times > step.lately(end))
