"""The tables of `data.join`, and a plan, are joined to the data on the time and on the key columns that they have.

A table is parsed like the data, but its rows need not fall into the same partitions. So each partition loads the
table's rows in its range of time, and keeps those of its own series.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Aggregation, Job
from trainer.data import hashing
from trainer.data.cache import Cache
from trainer.data.findings import Finding
from trainer.data.partition import aggregate, layout, sketch, versions
from trainer.data.partition.assemble import differ, refuse_unordered
from trainer.data.partition.changes import Changes, Matches
from trainer.data.partition.layout import Partition
from trainer.data.partition.pieces import VALUE, check_dated, empty, with_columns, without_nulls
from trainer.data.partition.routing import Pieces, Spill, in_file_order, spilled
from trainer.data.partition.rows import Rows
from trainer.data.partition.time_index import TimeIndex
from trainer.data.partition.versions import Versions
from trainer.data.static import Unmatched
from trainer.data.tables import LIKE_ISSUED, Table, Tables
from trainer.data.timeline import EARLIEST, Step
from trainer.errors import InputError
from trainer.formats import SEPARATOR

_SHOWN = 3
_NEWCOMERS = pa.schema({"series": pa.string(), "time": pa.int64(), "whole": pa.bool_()})


@dataclass(frozen=True)
class JoinedTable:
    """A JoinedTable is one joined table, or the plan, after parsing."""

    table: Table
    rows: Rows
    pieces: Pieces
    is_plan: bool
    ways: Mapping[str, Aggregation]  # of a table with versions, whose rows are aggregated only as they are joined

    @classmethod
    def read(cls, table: Table, data: Rows, cache: Cache, team: Team, is_plan: bool) -> "JoinedTable":
        """Parse the table as a job of its own, whose targets are the columns that it supplies."""
        job = data.job
        reading = table.reading(job, job.columns.time)
        columns = {"series": table.ids, "target": table.columns, "features": (), "known_future": ()}
        table_job = job.model_copy(update={"data": reading.data, "columns": job.columns.model_copy(update=columns)})
        ways = aggregate.ways_of(table_job, reading) if table.issued else {}
        if aggregate.goes_by_time(ways):
            raise InputError(
                f"The table {table.name} has versions, which data.aggregate cannot take by rise or time_mean. "
                "Aggregate its columns in another way, such as mean."
            )
        if ways:
            table_job = table_job.model_copy(update={"data": reading.data.model_copy(update={"aggregate": {}})})
        steps = data.grid and replace(data.grid, nearest=False)
        rows = Rows.read(table_job, reading, cache, table.files, (), team, steps)
        rows.check(team)
        check_dated({data.dated: data.parsed.urls[0], rows.dated: table.name})
        return cls(table, rows, Pieces(rows.parsed.units, cache), is_plan, ways)

    @cached_property
    def versions_per_row(self) -> int:
        """About how many of its rows match one row of the data where they lie densest. It is 0 without versions."""
        times, grid = self.rows.parsed.sketch, self.rows.grid
        if not self.table.issued or not times:
            return 0
        own = Step.most_common(sketch.distances(times["keys"], times["times"]), self.rows.dated)
        steps = max(2 ** times["shift"] / (grid.step(self.rows.dated) if grid else own).length, 1)
        count = times["counts"].max() / steps / sketch.distinct_count(times["lowest"])
        return int(2 ** max(round(np.log2(count)), 0))  # A power of two stays as it is when a day is added.

    def range_for(self, job: Job, partition: Partition) -> Partition:
        """Return the range of the table that this partition may need: all buckets, unless it has the whole key."""
        whole_key = job.window and self.table.by == job.columns.series
        return partition if whole_key else replace(partition, bits=0, bucket=0)

    def match(
        self, job: Job, spill: Spill, rows: pa.RecordBatch, most: int, step: Step
    ) -> tuple[pa.RecordBatch | None, Array]:
        """Return the table's rows for these of the data, and the index of the last that matches each, or -1."""
        keys = self.table.keys_of(job, rows["series"])
        if (table_rows := self._load(spill, keys, rows["time"].to_numpy(), most)) is None:
            return None, np.full(len(rows), -1)
        self._refuse_double_matches(job, table_rows, step)
        places, table_places = _places(keys, rows), _places(table_rows["key"].to_numpy(), table_rows)
        at = np.maximum(np.searchsorted(table_places, places, "right") - 1, 0)
        return table_rows, np.where(table_places[at] == places, at, -1)

    def _load(self, spill: Spill, keys: Array, times: Array, most: int) -> pa.RecordBatch | None:
        """Return the table's rows for these keys and times, sorted by `_identities`, or None if it has none."""
        if not spill.rows or not len(keys):
            return None
        if self.rows.job.data.aggregate:
            assert self.rows.grid
            first = int(self.rows.grid.step(self.rows.dated).reach_back(times.min(keepdims=True), 1)[0])  # for a meter
            rows = self.rows.aggregated(spill, most, first, int(times.max()), keys)
        else:
            wanted = pa.array(hashing.of_places(keys, times))
            rows = in_file_order(
                each.filter(pc.is_in(pa.array(_places(each["key"].to_numpy(), each)), wanted))
                for each in spill.batches()
            )
        return rows.take(np.lexsort(self._identities(rows)[::-1])) if len(rows) else None

    def _identities(self, rows: pa.RecordBatch) -> list[Array]:
        """Return what tells the table's rows apart: their places, and any times within a step and times of issue."""
        names = [aggregate.STAMP] if self.ways else []
        names += [VALUE + self.table.issued] if self.table.issued else []
        return [_places(rows["key"].to_numpy(), rows), *(rows[name].to_numpy() for name in names)]

    def versions(self, job: Job, rows: pa.RecordBatch, at: Array, step: Step) -> dict[str, Versions]:
        """Return each column's versions for the data's rows, from what `match` has returned, if the table has any."""
        if not self.table.issued or not job.window:
            return {}
        places, *stamps, issued = self._identities(rows)
        is_new_step = sketch.run_starts(places)
        is_new_time = is_new_step | sketch.run_starts(stamps[0]) if stamps else is_new_step
        steps, times = np.cumsum(is_new_step) - 1, np.cumsum(is_new_time) - 1
        leads = np.minimum(versions.leads_of(step, rows["time"].to_numpy(), issued), job.window.reach)
        found = {}
        for name in self.table.columns:
            own = Versions.of(times[::-1], leads[::-1], rows[VALUE + name][::-1])
            own = own.aggregated(steps[is_new_time], self.ways[name], step) if self.ways else own
            found[name] = own.for_rows(np.where(at < 0, -1, steps[at]))
        return found

    def _refuse_double_matches(self, job: Job, rows: pa.RecordBatch, step: Step) -> None:
        """Refuse two different rows for one key and time, unless the job takes the later and that can be told."""
        repeats = np.flatnonzero(~np.logical_or.reduce([sketch.run_starts(each) for each in self._identities(rows)]))
        if len(repeats) and job.data.duplicates == "error":
            for name in self.table.columns:
                if len(conflicts := repeats[differ(rows[VALUE + name], repeats)]):
                    raise self._conflict(job, rows.slice(int(conflicts[0]) - 1, 2), name, step)
        refuse_unordered(self.rows.parsed, rows, repeats, self.table.columns, partial(self.show, step=step))

    def _conflict(self, job: Job, pair: pa.RecordBatch, name: str, step: Step) -> InputError:
        """Return the error for a pair of rows of one key and time that differ in the column `name`."""
        one, other = pair.select(["file", "line", "series", "time"]).to_pylist()
        first, second = (f"{self.rows.parsed.urls[each['file']]}, line {each['line']}" for each in (one, other))
        lacked = [each for each in job.columns.series if each not in self.table.by]
        key = f" If they are for different series, name that column {' or '.join(lacked)}." if lacked else ""
        return InputError(
            f"A joined table has two rows for {self.show(one['series'], one['time'], step)} that differ in "
            f"{name!r}, at {first} and {second}. {self._way_out_of_double_matches(name)}{key}"
        )

    def _way_out_of_double_matches(self, name: str) -> str:
        merge = f"name {name} in data.aggregate to make one of them."
        if self.table.issued:
            finer = f" If the table has a finer step than the data, {merge}" if self.rows.grid and not self.ways else ""
            return f"Remove one, or give each its own time in {self.table.issued!r}, with its UTC offset.{finer}"
        if self.like_issued:
            return f"If they are versions, and {self.like_issued!r} says when each became known, set columns.issued."
        versioned = "If they are versions, such as the forecasts of two days, say in columns.issued when each came."
        return f"Remove one, or {merge} {versioned}"

    @property
    def like_issued(self) -> str | None:
        """The name of a column that the job does not read, and that seems to say when each row became known."""
        return None if self.table.issued else next(filter(LIKE_ISSUED.search, self.table.unused), None)

    def whole_ids(self, job: Job, ids: pa.Array) -> pa.Array:
        """Return the table's ids as the data spells them, with an empty part for each key column that it lacks."""
        split = pc.split_pattern(ids, SEPARATOR)
        parts = {name: pc.list_element(split, place) for place, name in enumerate(self.table.by)}
        return pc.binary_join_element_wise(*(parts.get(name, "") for name in job.columns.series), SEPARATOR)

    def show(self, id_: str, time: int, step: Step) -> str:
        """Return a key and a time as a message names them."""
        return f"{self.table.show(id_)} at {step.show(time)}" if self.table.by else step.show(time)


def _places(keys: Array, rows: pa.RecordBatch) -> Array:
    """Return a hash of each row's key and time."""
    return hashing.of_places(keys, rows["time"].to_numpy())


@dataclass(frozen=True)
class Newcomers:
    """Newcomers are the series that joined tables have rows for after the data's end, and that the data lacks."""

    rows: pa.Table  # a `series`, its first planned `time`, and whether its id is `whole`, or has empty parts

    @property
    def starts(self) -> pa.RecordBatch:
        """Return the key, id and first time of those that can be forecast, since their id is whole."""
        rows = self.rows.filter(self.rows["whole"])
        ids = rows["series"].combine_chunks()
        keys = hashing.of_column(ids) if len(ids) else np.zeros(0, np.uint64)
        return pa.record_batch({"key": keys, "series": ids, "time": rows["time"].combine_chunks()})

    def left_out(self, end: int, are_forecast: bool) -> pa.Array:
        """Return the ids of those that begin by the time `end`, and get no forecast."""
        rows = self.rows.filter(pc.field("time") <= end)
        return (rows.filter(~pc.field("whole")) if are_forecast else rows)["series"].unique().sort()


@dataclass(frozen=True)
class Joins:
    """Joins holds all the joined tables of a job, and its plan.

    A value comes from the plan, else from the data, else from the first table that has one.
    """

    data: Rows
    tables: Sequence[JoinedTable]

    @classmethod
    def read(cls, data: Rows, tables: Tables, cache: Cache, team: Team) -> "Joins":
        """Parse the joined tables, and then the plan."""
        return cls(
            data,
            [
                JoinedTable.read(each, data, cache, team, each is tables.plan)
                for each in (*tables.joined, tables.plan)
                if each
            ],
        )

    def findings(self, step: Step, cache: Cache) -> list[Finding]:
        """Return a finding for each step of a table that is left out."""
        return [finding for each in self.tables for finding in each.rows.findings(step, cache, each.table.name)]

    def files_of(self, name: str, times: Array, cache: Cache) -> list[str]:
        """Return the files that supply a column at these times or, if there are none, the tables that should."""
        tables = [each for each in self.tables if name in each.table.columns]
        files = [url for each in tables for url in each.rows.files_at(times, cache)]
        newest = [max(each.table.files, key=lambda file: file.modified).url for each in tables]
        return files or [
            f"{each.table.name} (its newest file is {url})" for each, url in zip(tables, newest, strict=True)
        ]

    @cached_property
    def end(self) -> int:
        """Return the data's last known time, after which the future begins."""
        return self.data.last_target if self.data.last_target > EARLIEST else self.data.last

    @property
    def columns(self) -> frozenset[str]:
        """Return the names of the columns that the tables supply."""
        return frozenset(name for each in self.tables for name in each.table.columns)

    @property
    def versioned(self) -> list[str]:
        """Return the names of the columns that have versions in some table."""
        return sorted({name for each in self.tables if each.table.issued for name in each.table.columns})

    @property
    def taken_as_known(self) -> list[str]:
        """Return the known-future columns without versions, whose last values every origin sees."""
        return [name for name in self.data.job.columns.known_future if name not in self.versioned]

    @cached_property
    def _ahead(self) -> list[JoinedTable]:
        """Return the tables whose rows after the data's end are of use."""
        job = self.data.job
        if not job.window:
            return []
        if job.window.lead:
            return [each for each in self.tables if set(each.table.columns) & set(job.columns.planned)]
        # Under `lead: 0`, a step needs no more than its inputs, so the tables can carry the series on by themselves.
        return list(self.tables) if self.columns >= set(job.columns.features) else []

    @property
    def adds_future(self) -> bool:
        """Return whether each series is given rows for the steps after the data's end."""
        return any(each.rows.last > self.end for each in self._ahead)

    def future_end(self, step: Step) -> int:
        """Return the time up to which each series is given rows, or EARLIEST if none is."""
        job = self.data.job
        if not job.window or not self.adds_future:
            return EARLIEST
        lasts = [each.rows.last for each in self._ahead if each.rows.last > self.end]
        # Without masks, the last window ends at the last features, which may come after the last target.
        origin = self.data.last if job.columns.features and not job.masks else self.end
        steps = job.window.reach if job.window.lead else job.window.span
        end = int(step.shift(np.array([origin]), steps)[0])
        return min(max(lasts), end + step.slack if step.months else end)

    def newcomers(self, index: TimeIndex, team: Team) -> Newcomers:
        """Return the series that are planned, and that are not among the data's."""
        tables = [each for each in self._ahead if each.table.by and not each.is_plan] if index.shards else []
        shards, tasks = range(len(index.shards)), []
        for each in tables:
            if each.table.by == self.data.job.columns.series:
                tasks += [Task(partial(self._new_in, each, index, [at], index.bits, at)) for at in shards]
            else:  # Its rows may be for the series of any shard.
                tasks.append(Task(partial(self._new_in, each, index, shards, 0, 0)))
        return Newcomers(pa.concat_tables([_NEWCOMERS.empty_table(), *team.run("Looking for new series", tasks)]))

    def _new_in(self, joined: JoinedTable, index: TimeIndex, shards: Iterable[int], bits: int, number: int) -> pa.Table:
        """Return the ids in one range of a table's keys that are planned, and that no series of these shards has."""
        job, known, found = self.data.job, np.zeros(0, np.uint64), [_NEWCOMERS.empty_table()]
        for shard in shards:
            known = np.union1d(known, joined.table.keys_of(job, index.starts(shard)["series"]))
        ahead = replace(layout.whole_shard(bits, number), overlap=self.end + 1)
        for rows in joined.pieces.loaded(np.flatnonzero(joined.pieces.feeding(ahead))):
            keys = rows["key"].to_numpy()
            is_new = (
                (rows["time"].to_numpy() > self.end) & (layout.shards_of(keys, bits) == number) & ~np.isin(keys, known)
            )
            firsts = pa.table(rows.filter(is_new)).group_by("series", use_threads=False).aggregate([("time", "min")])
            whole = pa.repeat(joined.table.by == job.columns.series, len(firsts))
            ids = joined.whole_ids(job, firsts["series"].combine_chunks())
            found.append(pa.table([ids, firsts["time_min"], whole], _NEWCOMERS))
        return pa.concat_tables(found)

    def identity(self, partition: Partition) -> list[object]:
        """Return all about the tables that affects this partition, for the name of its cache entry."""
        return [
            [
                [unit["entry"] for unit in each.pieces.units_feeding(each.range_for(self.data.job, partition))],
                [each.table.by, each.is_plan, min(max(self.end, partition.overlap - 1), partition.stop)],
                each.rows.identity(partition.overlap, partition.stop),
                each.table.issued,
                each.ways,
            ]
            for each in self.tables
        ]

    @contextmanager
    def spilled(self, partitions: Sequence[Partition], cache: Cache) -> Iterator[Mapping[Partition, list[Spill]]]:
        """Give, for each of these partitions, the rows of each table that it may need."""
        found: dict[Partition, list[Spill]] = {partition: [] for partition in partitions}
        with ExitStack() as stack:
            for each in self.tables:
                ranges = [each.range_for(self.data.job, partition) for partition in partitions]
                spills = stack.enter_context(spilled(each.pieces, list(dict.fromkeys(ranges)), cache))
                for partition, its_range in zip(partitions, ranges, strict=True):
                    found[partition].append(spills[its_range])
            yield found

    def apply(
        self, step: Step, spills: Sequence[Spill], most: int, rows: pa.RecordBatch, own: Array, changes: Changes
    ) -> pa.RecordBatch:
        """Return the rows with the tables' values, and count in `changes` the `own` rows with and without a match."""
        job, matched = self.data.job, []
        future = rows["time"].to_numpy() > self.end
        # Where a column has versions, a value that has no time of issue is an observation, known once its step is.
        offered = {name: [Versions.single(rows[VALUE + name], 0)] for name in self.versioned}
        for joined, spill in zip(self.tables, spills, strict=True):
            table_rows, at = joined.match(job, spill, rows, most, step)
            at = np.where(future, at, -1) if joined.is_plan else at
            matched.append(at >= 0)
            if table_rows is None:
                continue
            issued = joined.versions(job, table_rows, at, step)
            for name in joined.table.columns:
                only_past = name in job.columns.features and job.window and job.window.lead
                column = issued[name].newest(len(rows)) if issued else table_rows[VALUE + name]
                places = np.arange(len(rows)) if issued else at
                supplied = without_nulls(column.take(pa.array(places, mask=(at < 0) | (future & bool(only_past)))))
                first, second = (supplied, rows[VALUE + name]) if joined.is_plan else (rows[VALUE + name], supplied)
                rows = with_columns(rows, {VALUE + name: pc.if_else(empty(first), second, first)})
                if name in offered and joined.is_plan:
                    offered[name].insert(0, Versions.single(supplied, versions.FURTHEST))
                elif name in offered:
                    offered[name].append(issued[name] if issued else Versions.single(supplied, 0))
        for joined, found in zip(self.tables, matched, strict=True):
            lacking = np.logical_or.reduce([empty(rows[VALUE + name]) for name in joined.table.columns])
            absent = np.flatnonzero(own & ~future & ~found & lacking)
            first = rows.take(absent[:_SHOWN])
            examples = zip(
                joined.table.ids_of(job, first["series"]).to_pylist(), first["time"].to_pylist(), strict=True
            )
            shown = [joined.show(id_, time, step) for id_, time in examples]
            changes["matches"].append(Matches(found=int((own & found).sum()), absent=len(absent), examples=shown))
        return versions.with_earlier(job, step, rows, offered, changes) if offered else rows

    def unmatched(self, changes: Sequence[Changes], step: Step, strict: bool) -> list[Unmatched]:
        """Return the rows that each table has no match for, counted. Refuse a table that does not fit the data."""
        job, result = self.data.job, []
        for place, joined in enumerate(self.tables):
            name, matches = joined.table.name, [meta["matches"][place] for meta in changes]
            found, absent = sum(one["found"] for one in matches), sum(one["absent"] for one in matches)
            self._refuse_finer_steps(joined, step)
            if joined.is_plan and not found:
                raise InputError(
                    f"The plan {name} has no row for any of the series in the steps after {step.show(self.end)}, "
                    "where the data ends. Check its times and ids."
                )
            if joined.is_plan or not absent:
                continue
            examples = list(dict.fromkeys(shown for one in matches for shown in one["examples"]))[:_SHOWN]
            message = (
                f"The joined table {name} has no match for {absent:,} rows, such as those for {'; '.join(examples)}."
            )
            defaulted = set(joined.table.columns) <= set(job.columns.defaults)
            if not found:
                message += " It matches no row at all: ids are compared as text, and times must be equal."
                if strict and not defaulted:
                    raise InputError(f"{message} If only one side's times have offsets, set data.timezone.")
            elif defaulted:
                message = ""
            else:
                message += " Its values are missing there; columns.fill or columns.defaults can supply them."
            result.append(Unmatched(name, absent, message))
        return result

    def _refuse_finer_steps(self, joined: JoinedTable, step: Step) -> None:
        """Refuse a table with a finer step than the data's. Joined to days, hours would give only midnight's value."""
        times = joined.rows.parsed.sketch
        assert times
        distances = sketch.distances(times["keys"], times["times"])
        table_step = Step.most_common(distances, step.dated)
        if self.data.job.window and distances and table_step.length < 0.6 * step.length:
            raise InputError(
                f"The table {joined.table.name} has a row each {table_step}, and the data's step is {step}. Say in "
                f"data.aggregate how its rows become one for each step, as in {{{joined.table.columns[0]}: mean}}."
            )

    def version_warnings(self) -> Iterator[str]:
        """Yield a warning for each table that seems to have versions, of which the job lets every origin see one."""
        data = self.data.job.data
        if self.data.job.window and (data.duplicates == "last" or data.aggregate):
            for each in self.tables:
                if each.like_issued and not each.is_plan:
                    yield (
                        f"The table {each.table.name} has the column {each.like_issued!r}. If that says when each row "
                        "became known, set columns.issued, or the model learns and is scored on values from after its "
                        "origins."
                    )

    def plan_warnings(self, series: Iterable[pa.Array]) -> Iterator[str]:
        """Yield a warning for each part of the plan that changes nothing. `series` has the ids of each shard."""
        for each in (each for each in self.tables if each.is_plan):
            table = each.table
            if table.unused:
                names = ", ".join(map(repr, table.unused))
                yield f"These columns of the plan are not used, as they are neither keys nor known ahead: {names}."
            pieces, count, shown = np.arange(len(each.pieces.units)), 0, set[str]()
            unmatched = np.unique(np.concatenate([rows["key"].unique() for rows in each.pieces.loaded(pieces)]))
            for ids in series:
                unmatched = unmatched[~np.isin(unmatched, table.keys_of(self.data.job, ids))]
            if len(unmatched):
                for rows in each.pieces.loaded(pieces):
                    unknown = rows["series"].filter(np.isin(rows["key"].to_numpy(), unmatched))
                    count, shown = (
                        count + len(unknown),
                        set(sorted({*shown, *unknown.unique()[:_SHOWN].to_pylist()})[:_SHOWN]),
                    )
            if count:
                names = ", ".join(map(table.show, sorted(shown)))
                yield f"{count:,} rows of the plan are for no series of the data, such as those of {names}."
