"""This module turns a stored forecast back into a `Forecast` for each level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import DAY, MILLION
from trainer.data.examples import window_of
from trainer.data.groups import SERIES_LEVEL, level_name
from trainer.data.prepare import Prepared
from trainer.forecasts.explaining import PARTS
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.table import ByRole, Role, ids_in, part_roles, places, rows_at
from trainer.runs.actuals import Wanted
from trainer.runs.archive_file import BASELINE


@dataclass(frozen=True)
class Level:
    """A Level holds one origin's forecasts of the series, or of one kind of total.

    It has an example for each id. A simulation has several, one for each step since the series' last known target.
    """

    ids: pa.Array  # a total's is `total`, or such as `state=NSW/purpose=Holiday`
    forecast: Forecast
    baseline: Array | None  # [example, step, target]; None for totals and for classes
    members: Array  # [series] the index of the example that each series counts towards, or -1

    @property
    def wanted(self) -> Wanted:
        """The series and times that are forecast."""
        return Wanted(self.ids, self.forecast.examples.series, self.forecast.examples.times)


def has_targets(job: Job, columns: ByRole) -> bool:
    """Say whether a stored forecast has all of the job's targets, which may have changed since."""
    return all(("value", name) in columns for name in job.columns.target)


def levels_of(prepared: Prepared, origin: int, columns: ByRole) -> dict[str, Level]:
    """Return a table that `predict` wrote as a forecast for each level: none if it lacks a target or has no series."""
    rows = rows_at(columns, SERIES_LEVEL)
    if not has_targets(prepared.job, columns) or not len(rows["step",]):
        return {}
    horizon = pc.max(columns["step",]).as_py()
    rows = _by_example(rows, horizon)
    keys, forecast = _firsts(rows, horizon), _forecast(prepared, origin, rows, horizon)
    baseline = _stacked(rows, [(BASELINE, name) for name in prepared.job.columns.target], horizon)
    coded = ids_in(keys).dictionary_encode()
    forecast = replace(forecast, examples=replace(forecast.examples, series=coded.indices.to_numpy()))
    levels = {SERIES_LEVEL: Level(coded.dictionary, forecast, baseline, np.arange(len(coded.dictionary)))}
    is_sum = places(coded.dictionary, prepared.partitioned.summed) >= 0  # of other series, and so in no total
    for name, level in totals_in(prepared, origin, columns).items():
        labels = _labels(prepared, keys, _grouped_by(rows_at(columns, name)))
        levels[name] = replace(level, members=np.where(is_sum, -1, places(labels, level.ids)))
    return levels


def totals_in(prepared: Prepared, origin: int, columns: ByRole) -> dict[str, Level]:
    """Return the forecasts of each level of totals, as yet without members."""
    horizon, levels = pc.max(columns["step",]).as_py(), {}
    if ("level",) in columns:
        for name in columns["level",].unique().to_pylist():
            if name != SERIES_LEVEL:
                rows = rows_at(columns, name)
                ids = _labels(prepared, _firsts(rows, horizon), _grouped_by(rows))
                levels[name] = Level(ids, _forecast(prepared, origin, rows, horizon), None, np.zeros(0, np.int64))
    return levels


def _firsts(rows: ByRole, horizon: int) -> ByRole:
    return {role: column[::horizon] for role, column in rows.items() if role[0] in ("series", "group", "step")}


def _grouped_by(rows: ByRole) -> list[Role]:
    """Return the columns that the totals of one level are not summed over."""
    return [role for role, column in rows.items() if role[0] in ("series", "group") and column.null_count < len(column)]


def _by_example(rows: ByRole, horizon: int) -> ByRole:
    """Return the rows with each example's steps together. In a file, which is sorted by time, examples may overlap."""
    steps = rows["step",].to_numpy()
    if (steps.reshape(-1, horizon) == np.arange(1, horizon + 1)).all():
        return rows
    order = np.argsort(steps, kind="stable").reshape(horizon, -1).T.ravel()
    return {role: column.take(order) for role, column in rows.items()}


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
    parts = _stacked(rows, [role for target in targets for role in part_roles(prepared.job, target)], horizon)
    outputs[PARTS] = None if parts is None else parts.reshape(*times.shape, len(targets), -1)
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
