"""Static tables give each series its fixed values. A table has one row for each value of its key columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Job
from trainer.data import hashing
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.partition.bad_rows import add_bad_rows
from trainer.data.tables import Table, as_listed
from trainer.errors import InputError
from trainer.formats import ARROW_TYPES, Chunk, read_file
from trainer.formats.conventions import Conventions, read_settled

_FORMAT = 3  # of an entry
_SHOWN = 5
_BATCH_ROWS = 1 << 13


class _Stored(TypedDict):
    spans: list[Span]  # of the rows, sorted by key
    firsts: Array  # the first key of each
    columns: list[str]


@dataclass(frozen=True)
class _Loaded:
    table: Table
    entry: str
    stored: _Stored


class Lacking(TypedDict):
    """Lacking counts the series of one shard for which a static table has no row."""

    count: int
    ids: list[str]  # the first few, as the table would have them


@dataclass(frozen=True)
class Unmatched:
    """Unmatched counts the series, or the rows, for which a table has no row."""

    table: str
    count: int
    warning: str  # empty if the job gives defaults for all that the table supplies


@dataclass(frozen=True)
class StaticTables:
    """StaticTables looks a job's static tables up in the cache."""

    cache: Cache
    loaded: list[_Loaded]

    @classmethod
    def load(cls, job: Job, tables: list[Table], cache: Cache) -> "StaticTables":
        """Read the tables into the cache, unless it has them."""
        return cls(cache, [_load(job, table, cache) for table in tables])

    @property
    def entries(self) -> list[str]:
        """Return the names of the tables' cache entries."""
        return [each.entry for each in self.loaded]

    @cached_property
    def columns(self) -> dict[str, str]:
        """Return, for each column that a table supplies, the name of that table."""
        return {name: each.table.name for each in self.loaded for name in each.stored["columns"]}

    def rows_of(self, job: Job, series: pa.Array) -> tuple[dict[str, pa.Array], list[Lacking]]:
        """Return these series' attributes, which are null where a table has no row, and what each table lacks."""
        found: dict[str, pa.Array] = {}
        lacking = []
        for each in self.loaded:
            keys = pa.array(each.table.keys_of(job, series))
            needed = np.unique(np.searchsorted(each.stored["firsts"][1:], keys.to_numpy(), "right")).tolist()
            batches = (self.cache.batch(each.entry, each.stored["spans"][at]) for at in needed)
            rows = pa.concat_batches([batch.filter(pc.is_in(batch[0], keys)) for batch in batches])
            places = pc.index_in(keys, rows[0])
            found |= {name: rows[at].take(places) for at, name in enumerate(each.stored["columns"], 1)}
            ids = each.table.ids_of(job, series.filter(places.is_null())).unique().sort()
            lacking.append(Lacking(count=places.null_count, ids=ids[: _SHOWN + 1].to_pylist()))
        return found, lacking

    def unmatched(self, by_shard: Sequence[Sequence[Lacking]], series: int, strict: bool) -> list[Unmatched]:
        """Return the series that each table lacks, counted. If `strict`, refuse a table that lacks most of them."""
        found = []
        for each, lacking in zip(self.loaded, zip(*by_shard, strict=True), strict=True):
            table, absent = each.table, sum(shard["count"] for shard in lacking)
            if not absent:
                continue
            ids = sorted({name for shard in lacking for name in shard["ids"]})
            shown = ", ".join(map(table.show, ids[:_SHOWN])) + (", ..." if len(ids) > _SHOWN else "")
            message = (
                f"The static table {table.name} has no row for {absent:,} of the {series:,} series: {shown}. "
                "Add the rows; ids are compared as text, leading zeros included."
            )
            if strict and 2 * absent > series:
                raise InputError(message)
            found.append(Unmatched(table.name, absent, f"{message} Until then, its values are missing there."))
        return found


def _load(job: Job, table: Table, cache: Cache) -> _Loaded:
    reading = table.reading(job)
    settings = [reading.data.model_dump(exclude={"files", "static", "join"}), reading.values, table.ids, reading.recode]
    entry = entry_name(
        "static", _FORMAT, reading.rules, settings, [(file.url, file.version, file.folders) for file in table.files]
    )
    if not (meta := cache.meta(entry, _Stored)):
        rows = _read(job, table)
        starts = range(0, max(len(rows), 1), _BATCH_ROWS)
        with cache.writing(entry) as pack:
            spans = [pack.add(rows.slice(first, _BATCH_ROWS)) for first in starts]
            firsts = rows[0].to_numpy()[::_BATCH_ROWS].copy()
            pack.meta = meta = _Stored(spans=spans, firsts=firsts, columns=rows.schema.names[1:])
    return _Loaded(table, entry, meta)


def _read(job: Job, table: Table) -> pa.RecordBatch:
    """Read a table into one row for each key, sorted by key. Refuse two different rows for one key."""
    reading, chunks, urls = table.reading(job), [], []

    def read(index: int, conventions: Conventions) -> list[Chunk]:
        file = table.files[index]
        with as_listed(file) as path:
            return list(read_file(path, file.url, reading, file.folders, conventions))

    for file, own in zip(table.files, read_settled([each.url for each in table.files], read), strict=True):
        for chunk in own:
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
