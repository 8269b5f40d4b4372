"""`prepare` is the one way from a job's files, or from a Python source, to blocks of examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import PARTS, Job, Part
from trainer.data import examples, split
from trainer.data.cache import Cache, Span
from trainer.data.frame import Frame, Series
from trainer.data.groups import Groups, find_groups
from trainer.data.listing import Listing
from trainer.data.partition import sketch, wild
from trainer.data.partition.bounds import clip, numbers_in
from trainer.data.partition.build import Built, Partitioner
from trainer.data.partition.grid import Grid
from trainer.data.partition.join import Joins
from trainer.data.partition.padding import Padding
from trainer.data.partition.parse import Parsed, ParsedFiles, Parser
from trainer.data.partition.pieces import without_nulls
from trainer.data.partition.rows import Rows
from trainer.data.partition.time_index import index_times
from trainer.data.split import Split
from trainer.data.static import StaticTables
from trainer.data.statistics import Measurer, Statistics
from trainer.data.steps import StepFinder
from trainer.data.summed_series import Recent
from trainer.data.tables import Tables, own_inputs, show_id
from trainer.data.timeline import EARLIEST, Clock, Step
from trainer.errors import InputError
from trainer.formats import read_source
from trainer.formats.values.zones import Zone
from trainer.monitoring import log

SOURCE_URL = "the source"


class RowCounts(TypedDict):
    """RowCounts says where every row went."""

    files: int
    rows: int
    bad_rows: int
    series: int
    examples: dict[str, int]  # by part
    dropped: dict[str, int]  # by reason
    duplicate_rows: int
    kept_copies: int  # the duplicates that stay examples, as they do in a job without a window
    aggregated_rows: int  # rows that data.aggregate merged into another, or left out with a partial step
    lead_in_rows: int
    future_windows: int  # the dropped windows whose horizon runs past the last target
    absent_ends: int  # windows that end on an absent step, and so on none of the rows
    filled: dict[str, int]
    unmatched: dict[str, int]  # by table: the series that a static one lacks, or the rows that a joined one does
    clipped: int  # numbers moved to columns.minimum or maximum
    outliers: int  # wild values of a target, which count as missing


@dataclass(frozen=True)
class Partitioned:
    """Partitioned holds the rows in blocks, before any split. A backtest splits the same blocks many times."""

    listing: Listing
    cache: Cache
    static: StaticTables
    partitions: list[Built]
    step: Step
    clock: Clock
    trained_zone: Zone  # the zone of the stored model that the rows are for, or else their own
    rows: int
    bad_rows: int
    last_time: int  # the last time with a target
    last_divided: int  # the same, without the files that the split gives to a part as a whole
    partial_steps: list[str]  # a message for each step that is left out
    joins: Joins
    only_planned: pa.Array  # the ids of the series that only a joined table has, and that are not forecast

    @property
    def masked(self) -> wild.Masked:
        """Return the wild values that count as missing. `Frame.unmasked` still has them."""
        return wild.merged(meta["wild"] for meta in self.partitions)


@dataclass(frozen=True)
class Prepared:
    """Prepared holds the blocks under one split, with their statistics. Training and forecasting read this."""

    job: Job
    partitioned: Partitioned
    split: Split
    series: Series
    groups: Groups
    statistics: Statistics
    blocks: list[tuple[str, Span]]
    block_times: Array  # [block] a time that none of the block's rows is after
    block_rows: int  # the rows of the largest block
    row_counts: RowCounts
    notes: list[str]  # warnings of rows that were left out or found no match, which every command must log

    @property
    def listing(self) -> Listing:
        """Return the files that were read."""
        return self.partitioned.listing

    @property
    def cache(self) -> Cache:
        """Return the cache that holds the blocks."""
        return self.partitioned.cache

    @property
    def step(self) -> Step:
        """Return the step by which a series' times follow one another."""
        return self.partitioned.step

    @property
    def clock(self) -> Clock:
        """Return the way in which the data's times are shown."""
        return self.partitioned.clock

    @property
    def last_time(self) -> int:
        """Return the last time that has a target."""
        return self.partitioned.last_time

    @property
    def masked(self) -> wild.Masked:
        """Return the wild values that count as missing."""
        return self.partitioned.masked

    def frame(self, block: int) -> Frame:
        """Return the rows of one block, with its absent steps if the job masks them."""
        rows = self.cache.block(*self.blocks[block])
        return Frame(
            Padding(self.job, self.step, self.split.start).apply(rows) if self.job.masks else rows, self.series
        )

    def weights(self, frame: Frame) -> Array:
        """Return each row's `columns.weight` over the training part's mean. A missing one is its series' mean."""
        name = str(self.job.columns.weight)
        overall, by_series = self.statistics.moments["weight", name], self.statistics.series_moments["weight", name]
        usual = float(overall.mean) if overall.count and overall.mean > 0 else 1
        given, stand_in = (
            frame.column(name).to_numpy(),
            np.where(by_series.count > 0, by_series.mean, usual)[frame.series],
        )
        return np.asarray(np.where(np.isnan(given), stand_in, given) / usual, np.float32)

    def counts(self, part: Part) -> Array:
        """Return the number of examples that each block has in this part."""
        return self.statistics.counts[:, PARTS.index(part)]

    def origins(self, frame: Frame, part: Part) -> Array:
        """Return the rows of the frame that are the origins of this part's examples."""
        return examples.in_part(self.job, frame, self.split.parts(frame), PARTS.index(part), self.last_time)


@dataclass(frozen=True)
class Resolved:
    """Resolved holds the step and the split that a stored model imposes on new data."""

    step: Step
    split: Split = field(default_factory=Split)


def prepare(
    job: Job, listing: Listing, team: Team | None = None, source: object = None, resolved: Resolved | None = None
) -> Prepared:
    """Read, order and split the rows, and measure the training part."""
    team = team or Team()
    partitioned = partition(job, listing, team, source, resolved.step if resolved else None)
    return apply_split(
        job, partitioned, resolved.split if resolved else resolve_split(job, partitioned), team, not resolved
    )


def partition(
    job: Job, listing: Listing, team: Team, source: object = None, trained_step: Step | None = None
) -> Partitioned:
    """Put the rows into blocks. With the step of a trained model, they are to be predicted, and need no targets."""
    cache, strict = Cache(job, private=source is not None, alone=team.size == 1), not trained_step
    tables, static = _load_tables(job, listing, cache, team, strict)
    reading = tables.reading(job, targets_needed=strict)
    held = frozenset(url for urls in listing.held.values() for url in urls)

    def parse(parser: Parser) -> ParsedFiles:
        if source is None:
            return parser.files(listing.files, held, team)
        return parser.source(SOURCE_URL, read_source(source, reading, own_inputs(job, reading), job.columns.target))

    rows = Rows.read(job, reading, cache, parse, Grid.of(job), trained_step)
    bad_rows, parsed, times = rows.check(team), rows.parsed.units, rows.parsed.sketch
    assert times
    finder = StepFinder.of(job, times, rows.dated, trained_step)
    rows.refuse_stray_times(cache, Step(1, rows.dated, zone=finder.zone))
    joins = Joins.read(rows, tables, cache, team)
    if team.is_chief:
        _report_zone(job, finder, [*parsed, *(meta for each in joins.tables for meta in each.rows.parsed.units)])
    observed = finder.follows_observed(job, sketch.distances(times["keys"], times["times"]))
    time_index, counted = index_times(parsed, cache, team, job.data.gaps == "fill" or joins.adds_future, observed)
    if team.is_chief and (used := counted + tables.entries):
        cache.mark_used(used)
    time_index, last_time = time_index.within(rows.first, rows.last), rows.last_target
    given = finder.given(job, time_index.times, last_time)
    if given and rows.grid and not observed:
        given = replace(given, by_clock=rows.grid.step(rows.dated).by_clock)
    newcomers = joins.newcomers(time_index.starts, team)
    takes_newcomers = job.takes_new_series and listing.is_complete
    if takes_newcomers:
        time_index = time_index.with_series(newcomers.starts)
    built, step = Partitioner(rows, joins, held, time_index, cache, team).build(times, finder, given)
    last_divided = max((meta["last_target"] for meta in parsed if meta["url"] not in held), default=EARLIEST)
    return Partitioned(
        listing=listing,
        cache=cache,
        static=static,
        partitions=built,
        step=step,
        clock=Clock(step.dated, min(meta["unit"] for meta in parsed), step.zone, bool(times["offsets"])),
        trained_zone=trained_step.zone if trained_step else step.zone,
        rows=sum(meta["rows"] for meta in parsed),
        bad_rows=bad_rows,
        last_time=last_time,
        last_divided=min(last_divided, last_time),
        partial_steps=rows.partial_steps(step) + joins.partial_steps(step),
        joins=joins,
        only_planned=newcomers.left_out(joins.future_end(step), takes_newcomers),
    )


def _load_tables(job: Job, listing: Listing, cache: Cache, team: Team, strict: bool) -> tuple[Tables, StaticTables]:
    def load() -> tuple[Tables, StaticTables]:
        tables = Tables.of(job, listing, cache, strict)
        return tables, StaticTables.load(job, tables.static, cache)

    if team.size > 1 and (listing.static or listing.joined or listing.plan):
        team.from_chief(lambda: bool(load()))  # one writer, since GCS allows an object one write a second
    return load()


def resolve_split(job: Job, data: Partitioned) -> Split:
    """Return the job's split, with its shares and durations turned into times of this data."""
    return split.resolve(job, data.listing.held, data.partitions, data.step, data.last_divided, data.cache)


def apply_split(job: Job, data: Partitioned, parts: Split, team: Team, strict: bool = True) -> Prepared:
    """Count the examples and measure the training part. If `strict`, a table that does not fit is refused."""
    built = data.partitions
    defaults = {
        name: float(text) for name, text in job.columns.defaults.items() if job.columns.type_of(name) == "number"
    }
    _refuse_negative(job, {name: (value, "columns.defaults") for name, value in defaults.items() if value < 0})
    _refuse_negative(job, {name: each for meta in reversed(built) for name, each in meta["negative"].items()})
    with np.errstate(invalid="ignore", divide="ignore"):  # the log of a static number that is refused below
        statistics = Measurer(job, parts, data.static, data.cache, data.step, data.last_time).measure(built, team)
    series = Series.of(job, statistics.series["key"].to_numpy(), statistics.series["series"], data.static)
    unmatched = data.static.unmatched(job, series.ids, strict) + data.joins.unmatched(built, data.step, strict)
    notes = [*data.partial_steps, *(each.warning for each in unmatched if each.warning)]
    notes += [*data.joins.plan_warnings(series.ids), *_wild_warnings(job, data)]
    _refuse_negative(job, _negative_attributes(job, series, data.static))
    static = data.static.rows_of(job, series.ids) if job.columns.bounds else {}
    duplicates, added = sum(meta["duplicates"] for meta in built), sum(meta["added"] for meta in built)
    row_counts: RowCounts = {
        "files": len(data.listing.files),
        "rows": data.rows,
        "bad_rows": data.bad_rows,
        "series": len(series),
        "examples": dict(zip(PARTS, statistics.counts.sum(0).tolist(), strict=True)),
        "dropped": statistics.dropped,
        "duplicate_rows": duplicates,
        "kept_copies": 0 if job.window else duplicates,
        "aggregated_rows": data.rows + added - int(statistics.series["rows"].to_numpy().sum())
        if job.data.aggregate
        else 0,
        "lead_in_rows": statistics.lead_in_rows,
        "future_windows": statistics.future_windows,
        "absent_ends": statistics.absent_ends,
        "filled": {
            "rows": added,
            "carried": sum(meta["carried"] for meta in built),
            "defaults": sum(meta["defaults"] for meta in built),
        },
        "unmatched": {each.table: each.count for each in unmatched},
        "clipped": sum(meta["clipped"] for meta in built)
        + sum(int(clip(job, name, without_nulls(column))[1].sum()) for name, column in static.items()),
        "outliers": data.masked["count"],
    }
    blocks = [(meta["entry"], span) for meta in built for span in meta["blocks"]]
    frames = (Frame(data.cache.block(*blocks[index]), series) for index in team.run_of(len(blocks)))
    groups = find_groups(job, series, frames, partial(_recent, job, data, series, team), team)
    return Prepared(
        job=job,
        partitioned=data,
        split=parts,
        series=series,
        groups=groups,
        statistics=statistics,
        blocks=blocks,
        block_times=np.array([meta["last"] for meta in built for _ in meta["blocks"]]),
        block_rows=max(meta["block_rows"] for meta in built),
        row_counts=row_counts,
        notes=notes + groups.warnings(),
    )


def _recent(job: Job, data: Partitioned, series: Series, team: Team, steps: int) -> Iterator[Recent]:
    """Yield this worker's share of the first target's known values in the last steps."""
    if data.last_time == EARLIEST:
        return
    first = data.step.shift(np.array([data.last_time]), 1 - steps)[0]
    blocks = [(meta["entry"], span) for meta in data.partitions if meta["last"] >= first for span in meta["blocks"]]
    for index in team.run_of(len(blocks)):
        frame = Frame(data.cache.block(*blocks[index]), series)
        times, values = frame["time"], frame.unmasked(job.columns.target[0]).to_numpy()
        rows = np.flatnonzero(frame["own"] & (times >= first) & ~np.isnan(values))
        before = data.step.between(times[rows], np.full(len(rows), data.last_time))
        yield Recent(frame.series[rows], before.clip(0, steps - 1), values[rows].astype(float))


def _wild_warnings(job: Job, data: Partitioned) -> list[str]:
    """Return the warning that names the newest wild values, if there are any."""
    count, newest = data.masked["count"], data.masked["newest"]
    named = [
        f"{each['column']!r} is {each['value']:.7g}"
        + f" in the series {show_id(each['series'])}" * bool(each["series"])
        + f" at {data.step.show(each['time'])}" * bool(job.columns.time)
        + f" ({each['place']})"
        for each in newest
    ] + [f"and {count - len(newest):,} more"] * (count > len(newest))
    what = "A wild value counts" if count == 1 else f"{count:,} wild values count"
    way = "Correct the files. To take such values as they are, set data.outliers: keep."
    return [f"{what} as missing, being far beyond the recent ones: {'; '.join(named)}. {way}"] if count else []


def _negative_attributes(job: Job, series: Series, static: StaticTables) -> dict[str, tuple[float, str]]:
    """Return the lowest value, and where it stands, of each static column that is negative and must not be."""
    found = {}
    for name in {*job.scaling.log, job.columns.weight or ""} & set(static.columns):
        numbers, rows = numbers_in(series.attributes[name])
        if (numbers < 0).any():
            index = int(np.nanargmin(numbers))
            whose = show_id(series.ids[index if rows is None else rows[index]].as_py())
            found[name] = float(numbers[index]), f"{static.columns[name]}, the row of the series {whose}"
    return found


def _refuse_negative(job: Job, negative: dict[str, tuple[float, str]]) -> None:
    """Refuse numbers below 0 that the job cannot take. `negative` has one, and where it stands, by column."""
    for name, (value, place) in negative.items():
        counted = job.loss == "poisson" and name in job.columns.target
        if name == job.columns.weight:
            raise InputError(
                f"{place}: the column {name!r} holds {value:g}, and columns.weight takes no value below 0. "
                "Correct it or, if it marks a missing value, add it to data.missing."
            )
        if counted or name in job.scaling.log:
            setting = "train.loss: poisson" if counted else "scaling.log"
            raise InputError(
                f"{place}: the column {name!r} holds {value:g}, and {setting} takes no value below 0. To raise such "
                f"values to 0, set columns.minimum: {{{name}: 0}}. If it marks a missing value, add it to data.missing."
            )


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
