"""`partition` turns a job's files into blocks of rows that are not yet split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Job
from trainer.data import summed_series
from trainer.data.cache import Cache, Span
from trainer.data.findings import Finding
from trainer.data.frame import Series
from trainer.data.listing import Listing
from trainer.data.partition import layout, sketch, wild
from trainer.data.partition.arrivals import Gaps
from trainer.data.partition.build import Built, Partitioner
from trainer.data.partition.grid import Grid
from trainer.data.partition.join import Joins
from trainer.data.partition.masking import Masker
from trainer.data.partition.parse import Parsed
from trainer.data.partition.rows import Rows
from trainer.data.partition.time_index import TimeIndex, index_times
from trainer.data.shards import Shard, find_shards
from trainer.data.static import StaticTables
from trainer.data.steps import StepFinder
from trainer.data.tables import Tables
from trainer.data.timeline import EARLIEST, Clock, Step
from trainer.formats.values.zones import Zone
from trainer.monitoring import log

_MOST_LOG_STEPS = 500_000  # In a log with more, no gaps are looked for.


@dataclass(frozen=True)
class Partitioned:
    """Partitioned holds the rows in blocks, before any split. A backtest splits the same blocks many times."""

    listing: Listing
    cache: Cache
    static: StaticTables
    shard_bits: int  # how many leading bits of a series' key are the number of its shard
    shards: list[Shard]  # those in hand: all, unless this was made by `of_shards`
    partitions: list[Built]  # of those shards
    step: Step
    clock: Clock
    trained_zone: Zone  # the zone of the stored model that the rows are for, or else their own
    rows: int
    bad_rows: int
    last_time: int  # the last time with a target
    last_divided: int  # the same, without the files that the split gives to a part as a whole
    findings: list[Finding]  # of the steps that are left out, or unknown
    empty_files: frozenset[str]
    absent: Array  # the steps that a whole log lacks
    joins: Joins
    masked: wild.Masked  # the wild values that count as missing; `Frame.unmasked` still has them
    only_planned: pa.Array  # the ids of the series that only a joined table has, and that are not forecast
    summed: pa.Array  # the ids of the series that are sums of others, and so count in no total

    def of_shards(self, shards: Sequence[int]) -> "Partitioned":
        """Return the data with only the shards at these places in hand."""
        kept = [self.shards[each] for each in shards]
        numbers = {each["number"] for each in kept}
        partitions = [meta for meta in self.partitions if meta["shard"] in numbers]
        only_planned = self.only_planned if 0 in shards else self.only_planned[:0]  # so that they are named once
        return replace(self, shards=kept, partitions=partitions, only_planned=only_planned)

    def places_of(self, keys: Array) -> list[int]:
        """Return the places of the shards in hand that series with these keys belong to."""
        numbers = set(np.unique(layout.shards_of(keys, self.shard_bits)).tolist())
        return [place for place, each in enumerate(self.shards) if each["number"] in numbers]

    @cached_property
    def _places(self) -> dict[int, int]:
        return {each["number"]: place for place, each in enumerate(self.shards)}

    def place_of(self, partition: Built) -> int:
        """Return the place of a partition's shard among those in hand."""
        return self._places[partition["shard"]]

    def series_in(self, place: int) -> Series:
        """Return the series of the shard at this place."""
        return Series.of([self.series_table(place)])

    def series_table(self, place: int) -> pa.RecordBatch:
        """Return those series as the cache stores them."""
        return self.cache.table(self.shards[place]["entry"], self.shards[place]["series"])

    @cached_property
    def blocks(self) -> list[tuple[str, Span]]:
        """The entry and the span of each block."""
        return [(meta["entry"], span) for meta in self.partitions for span in meta["blocks"]]

    def by_block(self, values: Sequence[int]) -> Array:
        """Repeat a value of each partition for each of its blocks."""
        return np.repeat(np.array(values, np.int64), [len(meta["blocks"]) for meta in self.partitions])


def partition(job: Job, listing: Listing, team: Team, trained_step: Step | None = None) -> Partitioned:
    """Put the rows into blocks. With the step of a trained model, they are to be predicted, and need no targets."""
    cache, strict = Cache(job, alone=team.size == 1), not trained_step
    tables, static = _load_tables(job, listing, cache, team, strict)
    reading = tables.reading(job, targets_needed=strict)
    held = frozenset(url for urls in listing.held.values() for url in urls)
    # Parse the data's files and the joined tables, and leave out the times that cannot be used.
    rows = Rows.read(job, reading, cache, listing.files, held, team, Grid.of(job), trained_step)
    bad_rows, parsed, times = rows.check(team), rows.parsed.units, rows.parsed.sketch
    assert times
    finder = StepFinder.of(job, times, rows.dated, trained_step)
    rows.refuse_stray_times(cache, Step(1, rows.dated, zone=finder.zone))
    joins = Joins.read(rows.without_unfinished_step(finder.zone), tables, cache, team)
    if team.is_chief:
        _report_zone(job, finder, [*parsed, *(meta for each in joins.tables for meta in each.rows.parsed.units)])
        cache.mark_used(tables.entries)
    bits = layout.shard_bits(sketch.distinct_count(times["lowest"])) if job.window else 0
    joins, time_index, gaps, given = _in_time(joins, finder, bits, cache, team)
    rows, last_time = joins.data, joins.data.last_target
    newcomers, takes_newcomers = joins.newcomers(time_index, team), job.takes_new_series and listing.is_complete
    if takes_newcomers:
        time_index = time_index.with_series(newcomers.starts)

    # Put the rows in order, store them as blocks, and list each shard's series.
    accepted, summed = listing.decisions.accepted, _summed(job, rows, joins)
    masker = partial(Masker, job, gaps=gaps, accepted=accepted, last_target=last_time, summed=summed)
    built, step = Partitioner(rows, joins, held, time_index, masker, cache, team).build(times, finder, given)
    shards = find_shards(job, built, static, cache, team)
    last_divided = max((meta["last_target"] for meta in parsed if meta["url"] not in held), default=EARLIEST)
    absent = gaps.findings(
        step, rows.parsed.empty, lambda time: rows.files_at(step.shift(np.array([time]), np.arange(1, 3)), cache)
    )
    return Partitioned(
        listing=listing,
        cache=cache,
        static=static,
        shard_bits=bits,
        shards=shards,
        partitions=built,
        step=step,
        clock=Clock(step.dated, min(meta["unit"] for meta in parsed), step.zone, bool(times["offsets"])),
        trained_zone=trained_step.zone if trained_step else step.zone,
        rows=sum(meta["rows"] for meta in parsed),
        bad_rows=bad_rows,
        last_time=last_time,
        last_divided=min(last_divided, last_time),
        findings=[*rows.findings(step, cache), *joins.findings(step, cache), *absent],
        empty_files=rows.parsed.empty,
        absent=gaps.absent,
        joins=joins,
        masked=wild.merged(meta["wild"] for meta in built),
        only_planned=newcomers.left_out(joins.future_end(step), takes_newcomers),
        summed=summed_series.find(summed_series.RecentTarget(job, shards, built, step, last_time, cache), team),
    )


def _in_time(
    joins: Joins, finder: StepFinder, bits: int, cache: Cache, team: Team
) -> tuple[Joins, TimeIndex, Gaps, Step | None]:
    """Return the rows that lie on the data's steps, their index, a log's gaps, and the step if it is known by now."""
    rows, job, times = joins.data, joins.data.job, joins.data.parsed.sketch
    assert times
    observed = finder.follows_observed(job, sketch.distances(times["keys"], times["times"]))
    is_summed = bool(_summed(job, rows, joins))
    wants_starts = job.data.gaps == "fill" or joins.adds_future or (observed and bool(joins.tables))
    index = index_times(rows.parsed.units, bits, cache, team, wants_starts, observed or is_summed)
    gaps = _gaps(rows, index) if is_summed else Gaps()
    if observed:
        rows, index = _on_schedule(rows, index, finder)
        joins = replace(joins, data=rows)
    index = index.within(rows.first, rows.last)
    step = finder.given(job, index.times if observed else None, rows.last_target)
    if step and rows.grid and not observed:
        step = replace(step, by_clock=rows.grid.step(rows.dated).by_clock)
    return joins, index, gaps, step


def _summed(job: Job, rows: Rows, joins: Joins) -> list[str]:
    """Return the columns that are 0 at a step without rows, and unknown at one that has not arrived."""
    bins, shift = (rows.parsed.sketch["bins"], rows.parsed.sketch["shift"]) if rows.parsed.sketch else ([0], 0)
    if (
        not rows.grid
        or job.data.gaps != "fill"
        or np.ptp(bins) << shift > _MOST_LOG_STEPS * rows.grid.step(rows.dated).length
    ):
        return []
    summed = [name for name, way in job.data.aggregate.items() if way == "sum" and name in rows.reading.values]
    return [name for name in summed if name not in joins.columns and name not in job.columns.defaults]


def _gaps(rows: Rows, index: TimeIndex) -> Gaps:
    assert rows.grid and index.times is not None and index.rows is not None
    past = (index.times >= rows.first) & (index.times <= max(meta["last_target"] for meta in rows.parsed.units))
    gaps = Gaps.of(rows.job, rows.grid.step(rows.dated), index.times[past], index.rows[past])
    return replace(gaps, absent=gaps.absent[gaps.absent <= rows.last_target])


def _on_schedule(rows: Rows, index: TimeIndex, finder: StepFinder) -> tuple[Rows, TimeIndex]:
    """Return the rows and their index without the past times that only a few series have, off the data's schedule."""
    assert index.times is not None and index.rows is not None
    off_step = finder.off_step(index.times, index.rows)
    if rows.job.window and rows.job.window.step == "observed":  # One series' rows for the future serve all.
        off_step = off_step[off_step <= max(meta["last_target"] for meta in rows.parsed.units)]
    kept = ~np.isin(index.times, off_step)
    return replace(rows, off_step=off_step), replace(index, times=index.times[kept], rows=index.rows[kept])


def _load_tables(job: Job, listing: Listing, cache: Cache, team: Team, strict: bool) -> tuple[Tables, StaticTables]:
    def load() -> tuple[Tables, StaticTables]:
        tables = Tables.of(job, listing, cache, strict)
        return tables, StaticTables.load(job, tables.static, cache)

    if team.size > 1 and (listing.static or listing.joined or listing.plan):
        team.from_chief(lambda: bool(load()))  # one writer, since GCS allows an object one write a second
    return load()


def _report_zone(job: Job, finder: StepFinder, parsed: Sequence[Parsed]) -> None:
    """Log which zone was told from the times' offsets, and warn if only some files have offsets."""
    if finder.remark:
        say = log.info if finder.zone_fits else log.warning
        say(f"{finder.remark}. To choose the zone, set data.timezone.")
    example = {zoned: url for meta in parsed for zoned, url in meta["zoned"]}
    if len(example) > 1 and not job.data.timezone and finder.zone.name != "UTC":
        log.warning(
            f"The times in {example[True]} have offsets, and those in {example[False]} have none and are taken as "
            "UTC. If they are local times, set data.timezone."
        )
