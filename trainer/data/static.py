"""The static table: one row per series, joined by id."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer import storage
from trainer.codec import Array
from trainer.config import Data, Job
from trainer.data import hashing
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.listing import Listing, kinds_of
from trainer.data.partition.bad_rows import add_bad_rows
from trainer.errors import InputError
from trainer.formats import ARROW_TYPES, SEPARATOR, Reading, column_names, first_column, read_file


class _Stored(TypedDict):
    span: Span


def show_id(series: str) -> str:
    return repr(series.replace(SEPARATOR, "/"))


@dataclass(frozen=True)
class StaticTable:
    url: str = ""
    entry: str = ""
    keys: Array = field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted
    columns: dict[str, pa.Array] = field(default_factory=dict)

    def rows_of(self, keys: Array, ids: pa.Array, strict: bool) -> dict[str, pa.Array]:
        """These series' attributes. One that is absent is refused or, if not `strict`, all missing."""
        if not self.columns:
            return {}
        absent = ~np.isin(keys, self.keys)
        if strict and absent.any():
            names = ", ".join(map(show_id, sorted(ids.filter(absent).to_pylist())[:5]))
            raise InputError(
                f"The static table {self.url} has no row for the series {names}. "
                "Add a row for each series; ids are compared as text, leading zeros included."
            )
        rows = pa.array(np.searchsorted(self.keys, keys), mask=absent)
        return {name: column.take(rows) for name, column in self.columns.items()}


def _settings(job: Job) -> Data:
    """What describes the layout of the data files does not hold for this table."""
    return job.data.model_copy(update={"names": (), "skip_rows": 0, "delimiter": None, "wide": None})


def _header(job: Job, path: Path, url: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The table's id columns, and the job's columns that it supplies."""
    columns = job.columns
    others = columns.series + columns.features + columns.known_future + columns.target + columns.time
    wanted = [name for name in dict.fromkeys(columns.static + columns.keep + job.split.by) if name not in others]
    ids = columns.series
    if ids == ("_file",):
        ids = (first_column(path, url, _settings(job), wanted),)
    found = column_names(path, url, _settings(job), [*ids, *wanted])
    if not found & set(wanted):
        raise InputError(f"The static table {url} has none of the columns {', '.join(wanted)}. Correct columns.static.")
    return ids, tuple(name for name in wanted if name in found)


def static_columns(job: Job, listing: Listing) -> tuple[str, ...]:
    """The job's columns that come from the static table."""
    return tuple(load_static(job, listing.static, Cache(job, private=True)).columns)


def load_static(job: Job, files: Sequence[storage.DataFile], cache: Cache) -> StaticTable:
    if not files:
        return StaticTable()
    settings = [_settings(job).model_dump(exclude={"files"}), kinds_of(job), job.columns.model_dump()]
    entry = entry_name("static", settings, [(file.url, file.version) for file in files])
    if not (meta := cache.meta(entry, _Stored)):
        with cache.writing(entry) as pack:
            pack.meta = meta = _Stored(span=pack.add(_read(job, files)))
    table = cache.batch(entry, meta["span"])
    columns = dict(zip(table.schema.names[1:], table.columns[1:], strict=True))
    return StaticTable(str(job.data.static), entry, table.column(0).to_numpy(), columns)


def _read(job: Job, files: Sequence[storage.DataFile]) -> pa.RecordBatch:
    kinds, chunks, names = kinds_of(job), [], None
    for file in files:
        try:
            with storage.fetched(file) as path:
                ids, found = _header(job, path, file.url)
                names = names or found
                reading = Reading(_settings(job), {name: kinds[name] for name in names}, ids, (), job.columns.recode)
                for chunk in read_file(path, file.url, reading, {}):
                    add_bad_rows([], file.url, chunk, 0)
                    chunks.append(chunk)
        except storage.ChangedError:
            raise InputError(
                f"{file.url} has changed since the run began (it was version {file.version}), "
                "and is not in the cache. Start a new run, with another --run-id."
            ) from None
    series = pa.chunked_array([chunk.series for chunk in chunks], pa.string()).combine_chunks()
    columns = {
        name: pa.chunked_array([chunk.values[name] for chunk in chunks], ARROW_TYPES[kinds[name]]).combine_chunks()
        for name in names or ()
    }
    keys, first, places = np.unique(hashing.of_column(series), return_index=True, return_inverse=True)
    contents = hashing.of_rows(columns)
    if len(differing := np.flatnonzero(contents != contents[first][places])):
        lines = np.concatenate([chunk.lines.to_numpy() for chunk in chunks])
        row = differing[0]
        raise InputError(
            f"{job.data.static}, lines {lines[first[places[row]]]} and {lines[row]}: the series "
            f"{show_id(series[row].as_py())} has two different rows. Keep one."
        )
    return pa.record_batch([pa.array(keys), *(column.take(first) for column in columns.values())], ["", *columns])
