"""This module finds the totals that `forecast.totals` asks for, and the series that each of them sums."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Job
from trainer.data import hashing, summed_series
from trainer.data.frame import Frame, Series, id_parts
from trainer.data.tables import show_id
from trainer.errors import InputError
from trainer.formats import SEPARATOR

SERIES_LEVEL = "series"
_NAMED = 5


def level_name(columns: tuple[str, ...]) -> str:
    """Return what the `level` column says of a total over the series that share these columns."""
    return "/".join(columns) or "total"


@dataclass(frozen=True)
class Groups:
    """Groups lists the totals, level by level. In a forecast, totals are numbered on after the last series."""

    members: dict[str, Array]  # by level: the total that each series is part of; below 0 for those in `sums`
    levels: pa.Array  # of each total
    ids: pa.Array  # each total's values of its level's columns, joined like a series' id
    keys: Array  # a hash of each total's level and id
    columns: dict[str, pa.Array]  # each series' value and then each total's, which is null where it is summed over
    sums: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))  # the series that are sums of others

    @classmethod
    def of(cls, job: Job, series: Series, values: dict[str, pa.Array], sums: Array) -> "Groups":
        """Return the job's totals. `values` has each series' value of every column that the totals name."""
        members, levels, ids = {}, list[str](), []
        columns = {name: [column] for name, column in values.items()}
        for names in job.forecast.totals:
            parts = [values[name].fill_null("") for name in names] or [pa.repeat("", len(series))]
            joined = pc.binary_join_element_wise(*parts, SEPARATOR)
            ids.append(distinct := pc.unique(joined).sort())
            members[level_name(names)] = len(levels) + pc.index_in(joined, distinct).to_numpy()
            members[level_name(names)][sums] = -1 - np.arange(len(sums))  # so that no two share a total
            levels += [level_name(names)] * len(distinct)
            for name, column in values.items():
                own = column.take(pc.index_in(distinct, joined))
                columns[name].append(own if name in names else pa.nulls(len(own), pa.string()))
        named, every = pa.array(levels, pa.string()), pa.concat_arrays([pa.array([], pa.string()), *ids])
        keys = hashing.of_places(hashing.of_column(named), hashing.of_column(every))
        whole_columns = {name: pa.concat_arrays(each) for name, each in columns.items()}
        return cls(members, named, every, keys, whole_columns, series.ids.take(sums).sort())

    def __len__(self) -> int:
        return len(self.keys)

    def warnings(self) -> list[str]:
        """Return the warning that names the series that are sums of others, if there are any."""
        if not len(self.sums):
            return []
        named = ", ".join(map(show_id, self.sums[:_NAMED].to_pylist())) + (", ..." if len(self.sums) > _NAMED else "")
        what = "1 series is a sum" if len(self.sums) == 1 else f"{len(self.sums):,} series are sums"
        return [f"{what} of others: {named}. Such a series is forecast like any other, but counts in no total."]


def find_groups(job: Job, series: Series, frames: Iterable[Frame], recent: summed_series.Reader, team: Team) -> Groups:
    """Return the job's totals. `frames`, this worker's share of the rows, are read only for a column in them."""
    fixed = id_parts(job, series.ids) | series.attributes
    pairs = {name: [_pairs(np.arange(len(series)), fixed[name])] for name in job.forecast.columns if name in fixed}
    if in_rows := [name for name in job.forecast.columns if name not in fixed]:
        by_frame = [{name: _pairs(frame.series, frame.column(name)) for name in in_rows} for frame in frames]
        for name in in_rows:
            distinct = _distinct([_pairs(np.zeros(0), pa.array([], pa.string())), *(each[name] for each in by_frame)])
            pairs[name] = [pa.table(each, distinct.schema) for each in team.gather(distinct.to_pydict())]
    values = {name: _one_each(name, pairs[name], series) for name in job.forecast.columns}
    sums = np.zeros(0, np.int64)
    if job.forecast.totals and job.columns.series:
        sums = summed_series.find(len(series), id_parts(job, series.ids) | values, recent, team)
    return Groups.of(job, series, values, sums)


def _pairs(series: Array, column: pa.Array) -> pa.Table:
    """Return the distinct pairs of a series and a known value of it, as text."""
    known = pc.invert(pc.is_null(column, nan_is_null=True))
    distinct = _distinct([pa.table({"series": series, "value": column}).filter(known)])
    return distinct.cast(pa.schema([("series", pa.int32()), ("value", pa.string())]))


def _distinct(pairs: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(pairs).group_by(["series", "value"], use_threads=False).aggregate([])


def _one_each(name: str, pairs: list[pa.Table], series: Series) -> pa.Array:
    """Return each series' value of a column, and refuse a series that has several."""
    found = _distinct(pairs).sort_by([("series", "ascending"), ("value", "ascending")])
    whose, values = found["series"].combine_chunks(), found["value"].combine_chunks()
    for row in np.flatnonzero(np.diff(whose.to_numpy()) == 0)[:1].tolist():
        raise InputError(
            f"forecast.totals names {name!r}, which changes within the series "
            f"{show_id(series.ids[whose[row].as_py()].as_py())}: it is {values[row].as_py()!r} and "
            f"{values[row + 1].as_py()!r}. Add it to columns.series, or give each series one value of it."
        )
    return values.take(pc.index_in(pa.array(np.arange(len(series), dtype=np.int32)), whose))
