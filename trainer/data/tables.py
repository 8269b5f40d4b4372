"""This module finds which key columns each table beside the data has, and which of the job's columns it supplies."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import storage
from trainer.codec import Array
from trainer.config import Data, Job
from trainer.data import hashing
from trainer.data.cache import Cache, entry_name
from trainer.data.listing import Listing, kinds_of, reading_for
from trainer.errors import InputError
from trainer.formats import SEPARATOR, Reading
from trainer.formats.files import open_table
from trainer.formats.names import candidates
from trainer.storage import DataFile

# The name of a column that says when a forecast was made, such as `issue_time` or `asOf`.
LIKE_ISSUED = re.compile(
    r"(?i)issue|vintage|publi[sc]|released|as.?of|known|(^|[\W_])(init|run|made)($|[\W_])|(init|run|ref\w*|base).?(time|date)"
)


class _Header(TypedDict):
    names: list[str]


def show_id(series: str) -> str:
    """Return a series' id as a message quotes it."""
    return repr(series.replace(SEPARATOR, "/"))


def table_settings(data: Data) -> Data:
    """Return the settings for reading a table: the data's, less those that describe the layout of its files."""
    return data.model_copy(update={"names": (), "skip_rows": 0, "delimiter": None, "wide": None, "aggregate": {}})


@dataclass(frozen=True)
class Table:
    """A Table describes a static table, a joined table or a plan."""

    files: list[DataFile]
    entry: str  # of its header, in the cache
    by: tuple[str, ...]  # the columns of columns.series that it has
    ids: tuple[str, ...]  # its own names for them, which differ only for `_file`
    columns: tuple[str, ...]  # the job's columns that it supplies
    unused: tuple[str, ...]
    issued: str | None = None  # `columns.issued`, if it has that column, and so versions of its rows

    @property
    def name(self) -> str:
        """Return the url of the table's file, or of the folder of its files."""
        levels = zip(*(file.url.split("/") for file in self.files), strict=False)
        return "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))

    def reading(self, job: Job, time: tuple[str, ...] = ()) -> Reading:
        """Return the columns and the settings with which to read the table's files."""
        values = {name: kinds_of(job)[name] for name in self.columns}
        ways = {name: way for name, way in job.data.aggregate.items() if time and name in values}
        settings = table_settings(job.data).model_copy(update={"aggregate": ways})
        if self.issued:
            values[self.issued] = "issued"
        instants = _instants(self.files, (*time, self.issued) if self.issued else time)
        reading = Reading(settings, values, self.ids, time, job.columns.recode, instants=instants)
        return replace(reading, defaulted=frozenset(job.columns.defaults) & set(values))

    def ids_of(self, job: Job, series: pa.Array) -> pa.Array:
        """Return the ids under which this table has these series."""
        if not self.by:
            return pa.repeat("", len(series))
        if self.by == job.columns.series:
            return series
        coded = pc.dictionary_encode(series)
        parts = pc.split_pattern(coded.dictionary, SEPARATOR)
        wanted = (pc.list_element(parts, job.columns.series.index(name)) for name in self.by)
        return pc.binary_join_element_wise(*wanted, SEPARATOR).take(coded.indices)

    def keys_of(self, job: Job, series: pa.Array) -> Array:
        """Return the hashes of `ids_of`."""
        return hashing.of_column(self.ids_of(job, series)) if len(series) else np.zeros(0, np.uint64)

    def show(self, id_: str) -> str:
        """Return one of the table's ids with the columns' names, as in `shop 'north'`."""
        return f"{'/'.join(self.ids)} {show_id(id_)}"


@dataclass(frozen=True)
class Tables:
    """Tables holds all the tables beside a job's data."""

    static: list[Table]
    joined: list[Table]
    plan: Table | None
    instants: dict[str, bool]  # of the data's time columns; see `Reading.instants`

    @classmethod
    def of(cls, job: Job, listing: Listing, cache: Cache, strict: bool = True) -> "Tables":
        """Read the tables' headers, and refuse a table that supplies no column.

        Unless `strict`, such a static or joined table is skipped instead.
        """
        columns = job.columns
        own = columns.series + columns.time + columns.target
        others = columns.static + columns.keep + job.split.by + columns.beside + job.forecast.columns
        copied = [name for name in dict.fromkeys(others) if name not in own]
        wanted = [name for name in copied if name not in columns.features + columns.planned]
        static = [_table(job, files, (), wanted, cache) for files in listing.static]
        taken = _supplied_once(static)
        over_time = [name for name in columns.features + columns.planned if name not in own]
        over_time += [name for name in wanted if name not in taken]
        joined = [_table(job, files, columns.time, over_time, cache) for files in listing.joined]
        plan = _table(job, listing.plan, columns.time, columns.planned, cache) if listing.plan else None
        if strict:
            _refuse_unused(static, wanted, "List those to take from it under columns.static.")
            _refuse_unused(joined, over_time, "List those to take from it under columns.features or known_future.")
        if plan:
            _refuse_unused([plan], columns.planned, "A plan can only change the columns.known_future and available.")
        static, joined = ([each for each in tables if each.columns] for tables in (static, joined))
        if strict and columns.issued and not any(table.issued for table in joined):
            unused = ", ".join(repr(name) for table in joined for name in table.unused[:20]) or "none"
            raise InputError(
                f"columns.issued names {columns.issued!r}, and no table of data.join has that column. Their unused "
                f"columns are {unused}; name the one that says when each row became known."
            )
        return cls(static, joined, plan, _instants(listing.files, columns.time))

    @property
    def entries(self) -> list[str]:
        """Return the names of the cache entries that hold the headers."""
        return [table.entry for table in (*self.static, *self.joined)]

    def reading(self, job: Job, targets_needed: bool = True) -> Reading:
        """Return what to read from the data files. They need not have a column that a joined table supplies."""
        static, joined = ({name for each in tables for name in each.columns} for tables in (self.static, self.joined))
        return replace(reading_for(job, static, joined, targets_needed), instants=self.instants)


def data_reading(job: Job, listing: Listing) -> Reading:
    """Return what to read from the data files, given the tables beside them."""
    return Tables.of(job, listing, Cache(job, private=True), strict=False).reading(job)


def own_inputs(job: Job, reading: Reading) -> list[str]:
    """Return the inputs that no table supplies, which are those that a source without column names holds."""
    own = {*reading.values, *job.columns.series} - reading.optional
    return [name for name in job.columns.inputs if name in own]


def _instants(files: Sequence[DataFile], time: Sequence[str]) -> dict[str, bool]:
    """Return whether each of these columns holds instants, where the Delta schemas of all the files say the same."""
    said = dict(set.intersection(*({*file.instants.items()} for file in files))) if files else {}
    return {name: list(said.values())[places[0]] for name, places in candidates(list(said), time).items()}


def _refuse_unused(tables: Sequence[Table], names: Sequence[str], way_out: str) -> None:
    """Raise InputError for a table that has none of the wanted columns."""
    for table in tables:
        if not table.columns:
            has = f"none of the columns {', '.join(names)}" if names else "no column that the job takes"
            raise InputError(f"The table {table.name} has {has}. {way_out}")


def _supplied_once(tables: Sequence[Table]) -> dict[str, Table]:
    """Return the table that supplies each column, and refuse a column that two tables have."""
    found: dict[str, Table] = {}
    for table in tables:
        for name in table.columns:
            if found.setdefault(name, table) is not table:
                raise InputError(f"{found[name].name} and {table.name} both have a column {name!r}. Rename one.")
    return found


@contextmanager
def as_listed(file: DataFile) -> Iterator[Path]:
    """Give a local copy of the file, and refuse if it is no longer the version that the run listed."""
    try:
        with storage.fetched(file) as path:
            yield path
    except storage.ChangedError:
        now = storage.stat(file.url)
        state = f"is now version {now.version} ({now.size:,} bytes)" if now else "is now gone"
        raise InputError(
            f"{file.url} was version {file.version} ({file.size:,} bytes) when the run began, {state}, "
            "and is not in the cache. Start a new run, with another --run-id."
        ) from None


def _header(file: DataFile, settings: Data, expected: Sequence[str], cache: Cache) -> tuple[list[str], str]:
    """Return the names of a file's columns, and the cache entry that holds them."""
    read_by = settings.model_dump(exclude={"files", "static", "join"})
    entry = entry_name("static", "header", read_by, expected, file.url, file.version)
    if not (header := cache.meta(entry, _Header)):
        with as_listed(file) as path, cache.writing(entry) as pack:
            names = open_table(path, file.url, settings, expected, expected).names
            pack.meta = header = _Header(names=[name.strip() for name in names if name.strip()])
    return [*header["names"], *file.folders], entry


def _table(job: Job, files: list[DataFile], time: Sequence[str], wanted: Sequence[str], cache: Cache) -> Table:
    """Read a table's header, and find its key columns and which of the `wanted` columns it has."""
    series, settings = job.columns.series, table_settings(job.data)
    issued = [job.columns.issued] if time and job.columns.issued else []
    filled, expected = [file for file in files if file.size] or files, [*series, *time, *wanted, *issued]
    names, entry = _header(filled[0], settings, expected, cache)
    may_come_later = {*issued, *job.columns.defaults.keys() & wanted}
    if may_come_later - candidates(names, expected).keys():
        names = list(dict.fromkeys(names + _header(filled[-1], settings, expected, cache)[0]))
    found = candidates(names, expected)
    used = {names[place] for places in found.values() for place in places}
    by = ids = tuple(name for name in series if name in found)
    if series == ("_file",) and names and names[0] not in used:
        by, ids = series, (names[0],)
    table = Table(
        files,
        entry,
        by,
        ids,
        tuple(name for name in wanted if name in found),
        tuple(name for name in names if name not in (*used, *ids)),
        next((name for name in issued if name in found), None),
    )
    if lacked := [name for name in time if name not in found] or (not time and not by and series):
        raise InputError(
            f"The table {table.name} has no column {' or '.join(map(repr, lacked))} to be joined on. "
            f"Its columns are {', '.join(map(repr, names[:40]))}; rename the one that is meant."
        )
    return table
