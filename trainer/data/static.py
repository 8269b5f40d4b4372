"""Static tables give each series its fixed values. A table has one row for each value of its key columns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data import hashing
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.partition.bad_rows import add_bad_rows
from trainer.data.tables import Table, as_listed
from trainer.errors import InputError
from trainer.formats import ARROW_TYPES, read_file

_FORMAT = 2  # of an entry
_SHOWN = 5


class _Stored(TypedDict):
    span: Span


@dataclass(frozen=True)
class _Loaded:
    table: Table
    entry: str
    keys: Array  # sorted
    columns: dict[str, pa.Array]


@dataclass(frozen=True)
class Unmatched:
    """Unmatched counts the series, or the rows, for which a table has no row."""

    table: str
    count: int
    warning: str  # empty if the job gives defaults for all that the table supplies


@dataclass(frozen=True)
class StaticTables:
    """StaticTables holds a job's static tables in memory."""

    loaded: list[_Loaded] = field(default_factory=list)

    @classmethod
    def load(cls, job: Job, tables: list[Table], cache: Cache) -> "StaticTables":
        """Read the tables, or take them from the cache."""
        return cls([_load(job, table, cache) for table in tables])

    @property
    def entries(self) -> list[str]:
        """Return the names of the tables' cache entries."""
        return [each.entry for each in self.loaded]

    @cached_property
    def columns(self) -> dict[str, str]:
        """Return, for each column that a table supplies, the name of that table."""
        return {name: each.table.name for each in self.loaded for name in each.columns}

    def rows_of(self, job: Job, series: pa.Array) -> dict[str, pa.Array]:
        """Return these series' attributes, which are null where a table has no row."""
        found: dict[str, pa.Array] = {}
        for each in self.loaded:
            keys = each.table.keys_of(job, series)
            rows = pa.array(np.searchsorted(each.keys, keys), mask=~np.isin(keys, each.keys))
            found |= {name: column.take(rows) for name, column in each.columns.items()}
        return found

    def unmatched(self, job: Job, series: pa.Array, strict: bool) -> list[Unmatched]:
        """Return the series that each table lacks, counted. If `strict`, refuse a table that lacks most of them."""
        found = []
        for each in self.loaded:
            table = each.table
            if not len(absent := series.filter(~np.isin(table.keys_of(job, series), each.keys))):
                continue
            ids = table.ids_of(job, absent).unique().sort()
            shown = ", ".join(map(table.show, ids[:_SHOWN].to_pylist())) + ", ..." * (len(ids) > _SHOWN)
            message = (
                f"The static table {table.name} has no row for {len(absent):,} of the {len(series):,} series: {shown}. "
                "Add the rows; ids are compared as text, leading zeros included."
            )
            if strict and 2 * len(absent) > len(series):
                raise InputError(message)
            found.append(Unmatched(table.name, len(absent), f"{message} Until then, its values are missing there."))
        return found


def _load(job: Job, table: Table, cache: Cache) -> _Loaded:
    reading = table.reading(job)
    settings = [reading.data.model_dump(exclude={"files", "static", "join"}), reading.values, table.ids, reading.recode]
    entry = entry_name(
        "static", _FORMAT, reading.rules, settings, [(file.url, file.version, file.folders) for file in table.files]
    )
    if not (meta := cache.meta(entry, _Stored)):
        with cache.writing(entry) as pack:
            pack.meta = meta = _Stored(span=pack.add(_read(job, table)))
    keys, *columns = (rows := cache.batch(entry, meta["span"])).columns
    return _Loaded(table, entry, keys.to_numpy(), dict(zip(rows.schema.names[1:], columns, strict=True)))


def _read(job: Job, table: Table) -> pa.RecordBatch:
    """Read a table into one row for each key, sorted by key. Refuse two different rows for one key."""
    reading, chunks, urls = table.reading(job), [], []
    for file in table.files:
        with as_listed(file) as path:
            for chunk in read_file(path, file.url, reading, file.folders):
                add_bad_rows([], file.url, chunk, 0)
                chunks.append(chunk)
                urls.append(file.url)
    series = pa.chunked_array([chunk.series for chunk in chunks], pa.string()).combine_chunks()
    columns = {
        name: pa.chunked_array([chunk.values[name] for chunk in chunks], ARROW_TYPES[kind]).combine_chunks()
        for name, kind in reading.values.items()
    }
    keys, first, places = np.unique(hashing.of_column(series), return_index=True, return_inverse=True)
    contents = hashing.of_rows(columns)
    if len(differing := np.flatnonzero(contents != contents[first][places])):
        lines = np.concatenate([chunk.lines.to_numpy() for chunk in chunks])
        rows = [first[places[differing[0]]], differing[0]]
        one, other = (
            urls[at] for at in np.searchsorted(np.cumsum([len(each.lines) for each in chunks]), rows, "right")
        )
        where = (
            f"{one}, lines {lines[rows[0]]} and {lines[rows[1]]}"
            if one == other
            else f"{one}, line {lines[rows[0]]}, and {other}, line {lines[rows[1]]}"
        )
        raise InputError(
            f"{where}: {table.show(series[rows[1]].as_py())} has two different rows. Keep one; or, if the table "
            "runs over time, list it under data.join."
        )
    return pa.record_batch([pa.array(keys), *(column.take(first) for column in columns.values())], ["", *columns])
