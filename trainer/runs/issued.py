"""This module turns a stored forecast back into a `Forecast` for each level, and looks up its actual values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import codec
from trainer.codec import Array
from trainer.config.times import DAY, MILLION
from trainer.data import hashing
from trainer.data.examples import window_of
from trainer.data.groups import SERIES_LEVEL, level_name
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.data.timeline import LATEST
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.table import Role, ids_in
from trainer.runs.archive import BASELINE, ByRole

_KEPT_VALUES = 1 << 22


@dataclass(frozen=True)
class Level:
    """A Level holds one origin's forecasts of the series, or of one kind of total. It has an example for each id."""

    ids: pa.Array  # a total's is `total`, or such as `state=NSW/purpose=Holiday`
    forecast: Forecast
    baseline: Array | None  # [example, step, target]; None for totals and for classes
    members: Array  # [series] the index of the example that each series counts towards, or -1


def places(ids: pa.Array, among: pa.Array) -> Array:
    """Return the index of each id in `among`, or -1 if it is not there."""
    return np.asarray(pc.index_in(ids, among.cast(ids.type)).fill_null(-1).to_numpy())


def rows_at(columns: ByRole, level: str) -> ByRole:
    """Return the rows of one level, without copying them. In a table that `predict` wrote, they lie together."""
    if ("level",) not in columns:
        return columns
    chosen = pc.equal(columns["level",], level)
    return {role: column.slice(pc.index(chosen, True).as_py(), chosen.true_count) for role, column in columns.items()}


def levels_of(prepared: Prepared, origin: int, columns: ByRole) -> dict[str, Level]:
    """Return the forecasts in a table that `predict` wrote, by level. The series come first."""
    horizon = pc.max(columns["step",]).as_py()
    names = columns["level",].unique().to_pylist() if ("level",) in columns else []

    def firsts(rows: ByRole) -> ByRole:
        return {role: column[::horizon] for role, column in rows.items() if role[0] in ("series", "group", "step")}

    rows = rows_at(columns, SERIES_LEVEL)
    keys, forecast = firsts(rows), _forecast(prepared, origin, rows, horizon)
    baseline = _stacked(rows, [(BASELINE, name) for name in prepared.job.columns.target], horizon)
    ids = ids_in({role: column for role, column in keys.items() if role[0] == "series"})
    levels = {SERIES_LEVEL: Level(ids, forecast, baseline, np.arange(len(ids)))}
    for name in (name for name in names if name != SERIES_LEVEL):
        rows = rows_at(columns, name)
        total_keys = firsts(rows)
        by = [role for role, column in total_keys.items() if role[0] != "step" and column.null_count < len(column)]
        ids = _labels(prepared, total_keys, by)
        members = places(_labels(prepared, keys, by), ids)
        levels[name] = Level(ids, _forecast(prepared, origin, rows, horizon), None, members)
    return levels


def _labels(prepared: Prepared, keys: ByRole, by: Sequence[Role]) -> pa.Array:
    """Return each row's label by these columns, such as `state=NSW`, or `total` if there are none."""
    if not by:
        return pa.repeat(level_name(()), len(keys["step",]))
    names = [role[-1] if len(role) > 1 else prepared.job.columns.series[0] for role in by]
    texts = [keys[role].cast(pa.string()).fill_null("") for role in by]
    pairs = [pc.binary_join_element_wise(name, text, "=") for name, text in zip(names, texts, strict=True)]
    return pc.binary_join_element_wise(*pairs, "/")


def _stacked(rows: ByRole, roles: Sequence[Role], horizon: int) -> Array | None:
    """Return these columns as [example, step, column], if the table has them all."""
    if not all(role in rows for role in roles):
        return None
    return np.stack([rows[role].to_numpy(zero_copy_only=False).reshape(-1, horizon) for role in roles], -1)


def _forecast(prepared: Prepared, origin: int, rows: ByRole, horizon: int) -> Forecast:
    """Return the rows of one level as a Forecast."""
    targets = prepared.job.columns.target
    levels, classes = ([role[2] for role in rows if role[:2] == (kind, targets[0])] for kind in ("quantile", "share"))

    def output(kind: str, parts: Sequence[Role]) -> Array | None:
        stacked = _stacked(rows, [(kind, target, *part) for target in targets for part in parts], horizon)
        return None if stacked is None else stacked.reshape(-1, horizon, len(targets), len(parts))

    outputs, threshold = {name: output(name, [()]) for name in ("mean", "sum_mean")}, None
    if classes:
        outputs["shares"] = output("share", [(label,) for label in classes])
        if len(classes) == 2:  # The least probability at which the second was predicted stands for the threshold.
            second = rows["share", targets[0], classes[1]].filter(pc.equal(rows["value", targets[0]], classes[1]))
            threshold = float(second.to_numpy().min(initial=np.inf))
    elif levels:
        outputs["quantiles"] = output("quantile", [(level,) for level in levels])
        outputs["sum_quantiles"] = output("sum_quantile", [(level,) for level in levels])
    else:
        outputs["point"] = output("value", [()])
    times = _times(prepared, origin, rows).reshape(-1, horizon)
    examples = Examples(np.arange(len(times)), np.full(len(times), origin), times)
    given = {name: each for name, each in outputs.items() if each is not None}
    return Forecast(examples, given, tuple(map(float, levels)), classes, threshold=threshold)


def _times(prepared: Prepared, origin: int, rows: ByRole) -> Array:
    """Return each row's time. A time that was left empty in the forecast is counted in steps from the origin."""
    column = rows["time",]
    if pa.types.is_date(column.type):
        times = prepared.step.zone.instants(column.cast(pa.int32()).fill_null(0).to_numpy().astype(np.int64) * DAY)
    elif pa.types.is_timestamp(column.type):
        times = column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64()).fill_null(0).to_numpy()
    else:
        times = np.round(column.fill_null(0).to_numpy() * MILLION).astype(np.int64)
    if column.null_count:
        ahead = rows["step",].to_numpy() - 1 + window_of(prepared.job).lead
        unknown = column.is_null().to_numpy(zero_copy_only=False)
        times = np.where(unknown, prepared.step.shift(np.full(len(times), origin), ahead), times)
    return np.asarray(times)


@dataclass(frozen=True)
class _Known:
    """This holds the rows of a block that have a target."""

    series: Array
    times: Array
    values: dict[str, pa.Array]  # of the targets, `columns.weight` and `columns.baseline`


class Actuals:
    """Actuals looks up the targets' values from the time `start` on. What does not fit in memory is read again."""

    def __init__(self, prepared: Prepared, start: int) -> None:
        self._prepared, self._start = prepared, start
        self._spans: dict[int, tuple[int, int]] = {}  # by block: its first and last time
        self._kept: dict[int, _Known] = {}
        times, sums, count = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)], 0
        for block in np.flatnonzero(prepared.block_times >= start).tolist():
            if not len((known := self._read(block)).times):
                continue
            columns = {
                str(at): each
                for at, each in enumerate([prepared.series.ids.take(known.series), *known.values.values()])
            }
            block_times, summed = _sums_by_time(known.times, hashing.of_rows(columns))
            times.append(block_times)
            sums.append(summed)
            self._spans[block] = int(block_times[0]), int(block_times[-1])
            if (count := count + len(known.times) * len(known.values)) <= _KEPT_VALUES:
                self._kept[block] = known
        self._times, self._sums = _sums_by_time(np.concatenate(times), np.concatenate(sums))
        self.first = int(self._times[0]) if len(self._times) else LATEST

    def _read(self, block: int) -> _Known:
        frame = self._prepared.frame(block)
        times, columns = frame["time"], self._prepared.job.columns
        values = {name: frame.column(name) for name in (columns.weight, columns.baseline) if name}
        values |= {name: frame.target(name) for name in columns.target}
        within = frame["own"] & (times >= self._start) & (times <= self._prepared.last_time)
        rows = np.flatnonzero(within & np.any([~missing(values[name]) for name in columns.target], 0))
        return _Known(frame.series[rows], times[rows], {name: each.take(rows) for name, each in values.items()})

    def digest(self, first: int, last: int) -> str:
        """Return a hash of the values in a range of time. It changes when a value arrives or is corrected."""
        within = (self._times >= first) & (self._times <= last)
        return codec.digest(self._times[within], self._sums[within])

    def at(self, ids: pa.Array, times: Array, names: Sequence[str]) -> Array:
        """Return the values of these series at their `times`, [series, time, column]; NaN or None where unknown."""
        job, slots = self._prepared.job, places(self._prepared.series.ids, ids)
        found = np.full(
            (*times.shape, len(names)), None if job.classifies and names[0] != job.columns.weight else np.nan
        )
        first, last = times.min(), times.max()
        for block in (block for block, span in self._spans.items() if span[0] <= last and span[1] >= first):
            known = self._kept.get(block) or self._read(block)
            rows = np.flatnonzero((slots[known.series] >= 0) & (known.times >= first) & (known.times <= last))
            slot = slots[known.series[rows]]
            hit, step = np.nonzero(times[slot] == known.times[rows, None])
            for index, name in enumerate(names):
                found[slot[hit], step, index] = known.values[name].take(rows[hit]).to_numpy(zero_copy_only=False)
        return found


def _sums_by_time(times: Array, hashes: Array) -> tuple[Array, Array]:
    """Return the distinct times, and the sum of the hashes at each."""
    distinct, which = np.unique(times, return_inverse=True)
    sums = np.zeros(len(distinct), np.uint64)
    np.add.at(sums, which, hashes)
    return distinct, sums
