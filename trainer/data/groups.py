"""This module finds the totals that `forecast.totals` asks for, and the series that each of them sums."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.data import hashing
from trainer.data.frame import Frame, Series, id_parts
from trainer.data.tables import show_id
from trainer.errors import InputError
from trainer.formats import SEPARATOR

SERIES_LEVEL = "series"


def level_name(columns: tuple[str, ...]) -> str:
    """Return what the `level` column says of a total over the series that share these columns."""
    return "/".join(columns) or "total"


@dataclass(frozen=True)
class Groups:
    """Groups lists the totals, level by level. In a forecast, totals are numbered on after the last series."""

    members: dict[str, Array]  # by level: the total that each series is part of; below 0 for a sum of others
    levels: pa.Array  # of each total
    ids: pa.Array  # each total's values of its level's columns, joined like a series' id
    keys: Array  # a hash of each total's level and id
    columns: dict[str, pa.Array]  # each series' value and then each total's, which is null where it is summed over

    @classmethod
    def of(cls, job: Job, series: Series, summed: pa.Array) -> "Groups":
        """Return the totals that these series are part of. Those with the ids in `summed` count in none."""
        values, sums = series.labels, np.flatnonzero(pc.is_in(series.ids, summed))
        members, levels, ids = {}, list[str](), []
        columns = {name: [column] for name, column in values.items()}
        for names in job.forecast.totals:
            parts = [values[name].fill_null("") for name in names] or [pa.repeat("", len(series))]
            joined = pc.binary_join_element_wise(*parts, SEPARATOR)
            distinct = pc.unique(joined).sort()
            ids.append(distinct)
            members[level_name(names)] = len(levels) + pc.index_in(joined, distinct).to_numpy()
            members[level_name(names)][sums] = -1 - np.arange(len(sums))  # so that no two share a total
            levels += [level_name(names)] * len(distinct)
            for name, column in values.items():
                own = column.take(pc.index_in(distinct, joined))
                columns[name].append(own if name in names else pa.nulls(len(own), pa.string()))
        named, every = pa.array(levels, pa.string()), pa.concat_arrays([pa.array([], pa.string()), *ids])
        keys = hashing.of_places(hashing.of_column(named), hashing.of_column(every))
        return cls(members, named, every, keys, {name: pa.concat_arrays(each) for name, each in columns.items()})

    @classmethod
    def merged(cls, job: Job, several: Iterable["Groups"]) -> "Groups":
        """Return the totals of all these, each once and without any series."""
        table = None
        for each in several:
            own = [column[len(column) - len(each) :] for column in each.columns.values()]
            rows = pa.record_batch([each.levels, each.ids, each.keys, *own], [f"c{at}" for at in range(3 + len(own))])
            table = rows if table is None else pa.concat_batches([table, rows.filter(~np.isin(each.keys, table["c2"]))])
        assert table is not None
        ranks = pc.index_in(table["c0"], pa.array(map(level_name, job.forecast.totals), pa.string()))
        order = pc.sort_indices(
            pa.table({"level": ranks, "id": table["c1"]}), [("level", "ascending"), ("id", "ascending")]
        )
        levels, ids, keys, *columns = table.take(order).columns
        return cls({}, levels, ids, keys.to_numpy(), dict(zip(job.forecast.columns, columns, strict=True)))

    def __len__(self) -> int:
        return len(self.keys)


def labels_of(job: Job, series: Series, frames: Iterable[Frame]) -> dict[str, pa.Array]:
    """Return each series' value of every column that the totals name. `frames` are read only for a column in them."""
    fixed = id_parts(job, series.ids) | series.attributes
    pairs = {name: [_pairs(np.arange(len(series)), fixed[name])] for name in job.forecast.columns if name in fixed}
    if in_rows := [name for name in job.forecast.columns if name not in fixed]:
        by_frame = [{name: _pairs(frame.series, frame.column(name)) for name in in_rows} for frame in frames]
        pairs |= {name: [each[name] for each in by_frame] for name in in_rows}
    return {name: _one_each(name, pairs[name], series) for name in job.forecast.columns}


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
    repeats = np.flatnonzero(np.diff(whose.to_numpy()) == 0)
    if len(repeats):
        row = int(repeats[0])
        raise InputError(
            f"forecast.totals names {name!r}, which changes within the series "
            f"{show_id(series.ids[whose[row].as_py()].as_py())}: it is {values[row].as_py()!r} and "
            f"{values[row + 1].as_py()!r}. Add it to columns.series, or give each series one value of it."
        )
    return values.take(pc.index_in(pa.array(np.arange(len(series), dtype=np.int32)), whose))
