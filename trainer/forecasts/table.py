"""This module lays a `Forecast` out as a table, with one row for each example and step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.data.frame import id_parts
from trainer.data.groups import SERIES_LEVEL
from trainer.data.listing import kinds_of
from trainer.data.prepare import Prepared
from trainer.forecasts.explaining import PARTS, effect_names
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.origins import FileNames
from trainer.formats import ARROW_TYPES, SEPARATOR

# A Role says what a column holds, such as ("quantile", "sales", "0.9"). Its first item is `series`, `time`, `step`,
# `file`, `line`, `origin`, `level`, `group`, `sample`, `kept`, `value` or a key of `_PATTERNS`.
Role = tuple[str, ...]
ByRole = dict[Role, pa.Array]
_PATTERNS = {
    "actual": "{}_actual",
    "quantile": "{}:q{}",
    "share": "{}:{}",
    "mean": "{}:mean",
    "sum_mean": "{}:sum_mean",
    "sum_quantile": "{}:sum_q{}",
    "usual": "{}:usual",
    "effect": "{}:effect:{}",
}


def part_roles(job: Job, target: str) -> list[Role]:
    """Return the roles of a target's parts, in the order in which a forecast holds them."""
    return [("usual", target), *(("effect", target, name) for name in effect_names(job))]


def column_names(roles: Sequence[Role]) -> list[str]:
    """Return a name for each role. A name that is already taken, such as a user's `step`, gets an underscore."""
    names: list[str] = []
    for kind, *of in roles:
        name = _PATTERNS.get(kind, "{}" if of else kind).format(*of)
        while name in names:
            name += "_"
        names.append(name)
    return names


class Tabulator:
    """A Tabulator turns forecasts of one data set into table columns, by role."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._job, self._files = prepared, prepared.job, FileNames(prepared)
        self.clock = prepared.clock.stepping(prepared.step) if prepared.job.window else prepared.clock
        ids, groups = prepared.series.ids, prepared.groups
        keys = id_parts(self._job, ids) if len(self._job.columns.series) > 1 else {"": ids}
        self._keys: ByRole = {  # of each series and total
            ("series", name) if name else ("series",): groups.columns.get(name)
            or pa.concat_arrays([part, pa.nulls(len(groups), pa.string())])
            for name, part in keys.items()
        }
        self._levels = pa.concat_arrays([pa.repeat(SERIES_LEVEL, len(ids)), groups.levels])

    def columns(self, forecast: Forecast) -> ByRole:
        """Return the columns in the order in which they are written. A forecast with paths has rows for each."""
        if "paths" in forecast.outputs:
            return self._sampled(forecast)
        job, examples, outputs = self._job, forecast.examples, forecast.outputs
        rows = rows_of(forecast)
        columns = self._leading(forecast, rows)
        for index, name in enumerate(job.columns.target):
            value = forecast.value[..., index].ravel()
            columns["value", name] = pa.array(forecast.classes).take(value) if forecast.classes else pa.array(value)
            if examples.actual is not None:
                actual = examples.actual[..., index].ravel()
                columns["actual", name] = pa.array(actual, columns["value", name].type, from_pandas=True)
            for level in forecast.levels:
                columns["quantile", name, f"{level:g}"] = pa.array(forecast.quantile(level)[..., index].ravel())
            for place, label in enumerate(forecast.classes):
                columns["share", name, label] = pa.array(outputs["shares"][..., place].ravel())
        shown = job.columns.target + (job.columns.series if len(job.columns.series) > 1 else ())
        for name in (name for name in job.columns.keep if name not in shown):
            if name in job.forecast.columns:
                columns["group", name] = self._prepared.groups.columns[name].take(examples.series[rows])
            else:
                kept = examples.kept[name][rows] if examples.kept else [None] * len(rows)  # A total has none.
                columns["kept", name] = pa.array(kept, ARROW_TYPES[kinds_of(job)[name]], from_pandas=True)
        for index, name in enumerate(job.columns.target):
            for kind in (kind for kind in ("mean", "sum_mean") if kind in outputs):
                columns[kind, name] = pa.array(outputs[kind][..., index, 0].ravel())
            for place, level in enumerate(forecast.levels if "sum_quantiles" in outputs else ()):
                values = outputs["sum_quantiles"][..., index, place]
                columns["sum_quantile", name, f"{level:g}"] = pa.array(values.ravel())
        if job.forecast.totals:
            columns["level",] = self._levels.take(examples.series[rows])
            for name in (name for name in job.forecast.columns if ("series", name) not in columns):
                columns["group", name] = self._prepared.groups.columns[name].take(examples.series[rows])
        for index, name in enumerate(job.columns.target if PARTS in outputs else ()):
            for place, role in enumerate(part_roles(job, name)):
                columns[role] = pa.array(outputs[PARTS][..., index, place].ravel())
        return columns

    def _sampled(self, forecast: Forecast) -> ByRole:
        """Return the columns of a forecast with paths, in which each path has rows of its own and a sample number."""
        paths = np.moveaxis(forecast.outputs["paths"], -1, 1)
        copies = replace(forecast, outputs={name: each for name, each in forecast.outputs.items() if "mean" in name})
        copies = replace(copies, examples=replace(copies.examples, past=None), bounds=None)
        copies = copies.take(np.repeat(np.arange(len(paths)), paths.shape[1]))
        outputs = copies.outputs | {"point": paths.reshape(-1, *paths.shape[2:], 1)}
        samples = np.arange(len(copies) * paths.shape[2]) // paths.shape[2] % paths.shape[1] + 1
        return self.columns(replace(copies, outputs=outputs, levels=())) | {("sample",): pa.array(samples)}

    def _leading(self, forecast: Forecast, rows: Array) -> ByRole:
        """Return the columns that say what a row is about."""
        job, examples, times = self._job, forecast.examples, forecast.examples.times.ravel()
        series = {role: column.take(examples.series[rows]) for role, column in self._keys.items()}
        time: ByRole = {("time",): blanked(self.clock.column(times), self._prepared.step.unknown(times))}
        if job.window:
            return series | time | {("step",): pa.array(np.arange(len(rows)) % job.window.horizon + 1)}
        assert examples.files is not None
        place: ByRole = {("file",): self._files.of(examples.files), ("line",): pa.array(examples.lines)}
        return place | (series if job.columns.series else {}) | (time if job.columns.time else {})


def rows_of(forecast: Forecast) -> Array:
    """Return the index of the example that each row of a forecast's table belongs to."""
    paths = forecast.outputs["paths"].shape[-1] if "paths" in forecast.outputs else 1
    return np.repeat(np.arange(len(forecast)), paths * forecast.examples.times.shape[1])


def blanked(column: pa.Array, where: Array) -> pa.Array:
    """Return the column with null in these rows."""
    return column.take(pa.array(np.arange(len(column)), mask=where))


def ids_in(columns: ByRole) -> pa.Array:
    """Return each row's series, with the parts of a key joined as the data's ids are."""
    parts = [column for role, column in columns.items() if role[0] == "series"]
    return pc.binary_join_element_wise(*parts, SEPARATOR) if parts else pa.repeat("", len(columns["line",]))


def places(ids: pa.Array, among: pa.Array) -> Array:
    """Return the index of each id in `among`, or -1 if it is not there."""
    return np.asarray(pc.index_in(ids, among.cast(ids.type)).fill_null(-1).to_numpy())


def rows_at(columns: ByRole, level: str) -> ByRole:
    """Return the rows of one level, without copying them. In a table that `predict` wrote, they lie together."""
    if ("level",) not in columns:
        return columns
    chosen = pc.equal(columns["level",], level)
    first = max(pc.index(chosen, True).as_py(), 0)
    return {role: column.slice(first, chosen.true_count) for role, column in columns.items()}
