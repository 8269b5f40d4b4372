"""`prepare` is the one way from a job's files to blocks of examples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypedDict

import numpy as np
import pyarrow as pa

from trainer.cluster.team import Team, threaded
from trainer.codec import Array
from trainer.config import PARTS, Job, Part
from trainer.data import examples, hashing, split, summed_series
from trainer.data.cache import Cache, Span
from trainer.data.findings import Finding
from trainer.data.frame import Frame, Series
from trainer.data.groups import Groups
from trainer.data.listing import Listing, list_files
from trainer.data.partition import wild
from trainer.data.partition.padding import Padding
from trainer.data.partition.versions import VERSIONS
from trainer.data.partitioned import Partitioned, partition
from trainer.data.shards import Shard
from trainer.data.split import Split
from trainer.data.statistics import Measurer, Statistics
from trainer.data.tables import show_id
from trainer.data.timeline import EARLIEST, Clock, Step
from trainer.errors import InputError
from trainer.words import first_few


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
    outliers: int  # wild values, which count as missing
    unavailable: int  # rows whose targets count as missing, since columns.available is 0


@dataclass(frozen=True)
class Prepared:
    """Prepared holds the blocks under one split, with their statistics. Training and forecasting read this.

    Its blocks and series are those of the shards in hand: at first all, and fewer after `shard` or `of_shards`. Series
    are read only when they are asked for, so work on many series takes one shard at a time.
    """

    job: Job
    partitioned: Partitioned
    split: Split
    statistics: Statistics
    row_counts: RowCounts
    findings: list[Finding]  # of rows that were left out or found no match
    given_groups: Groups | None = None  # in place of those of the series in hand
    sees_all: bool = False  # whether every origin sees the newest versions, as those of a coming forecast do
    _recent: dict[int, "Prepared"] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def notes(self) -> list[str]:
        """Return the findings in words, which every command must log."""
        return [each.text for each in self.findings]

    @property
    def shards(self) -> list[Shard]:
        """Return the shards in hand."""
        return self.partitioned.shards

    def of_shards(self, places: Sequence[int]) -> "Prepared":
        """Return the data with only the shards at these places in hand, which must be in order."""
        if len(places) == len(self.shards):
            return self
        statistics = self.statistics.of_shards(places, np.isin(self.block_shards, places))
        return replace(self, partitioned=self.partitioned.of_shards(places), statistics=statistics)

    def shard(self, place: int) -> "Prepared":
        """Return the data of one shard. The last one that was asked for is held, with what has been read of it."""
        if not (found := self._recent.get(place)):
            self._recent.clear()
            found = self._recent[place] = self.of_shards([place])
        return found

    def each_shard(self) -> Iterator["Prepared"]:
        """Yield the data of one shard after another."""
        return map(self.shard, range(len(self.shards)))

    def holding(self, ids: pa.Array) -> "Prepared":
        """Return the data of the shards that the series with these ids belong to."""
        return self.of_shards(self.partitioned.places_of(hashing.of_column(ids)))

    def for_sample(self, part: Part, examples: int) -> "Prepared":
        """Return the first shards, as many as have this number of series, and of examples in a part."""
        counts = np.bincount(self.block_shards, self.counts(part), len(self.shards))
        held = np.minimum(np.cumsum(counts), np.cumsum([each["count"] for each in self.shards]))
        return self.of_shards(range(min(int(np.searchsorted(held, examples)) + 1, len(self.shards))))

    @property
    def series_count(self) -> int:
        """Return the number of series in hand, without reading them."""
        return sum(each["count"] for each in self.shards)

    @cached_property
    def series(self) -> Series:
        """The series in hand."""
        tables = [self.partitioned.series_table(place) for place in range(len(self.shards))]
        return Series.of(tables) if tables else Series(np.zeros(0, np.uint64), pa.array([], pa.string()), {})

    @cached_property
    def groups(self) -> Groups:
        """The totals that the series in hand are part of."""
        given = self.given_groups
        return Groups.of(self.job, self.series, self.partitioned.summed) if given is None else given

    @cached_property
    def of_totals(self) -> "Prepared":
        """The data without any series in hand, but with the totals of all of them."""
        groups = Groups.merged(self.job, (each.groups for each in self.each_shard()))
        return replace(self.of_shards([]), given_groups=groups)

    @property
    def blocks(self) -> list[tuple[str, Span]]:
        """Return the entry and the span of each block."""
        return self.partitioned.blocks

    @cached_property
    def block_times(self) -> Array:
        """For each block, a time that none of its rows is after."""
        return self.partitioned.by_block([meta["last"] for meta in self.partitioned.partitions])

    @cached_property
    def block_shards(self) -> Array:
        """The place of each block's shard."""
        return self.partitioned.by_block(list(map(self.partitioned.place_of, self.partitioned.partitions)))

    @property
    def block_rows(self) -> int:
        """Return the rows of the largest block."""
        return max(meta["block_rows"] for meta in self.partitioned.partitions)

    @property
    def block_versions(self) -> int:
        """Return the most earlier versions of its rows that a block has."""
        return max(meta["block_versions"] for meta in self.partitioned.partitions)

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

    def frame(self, block: int, padded: bool = True) -> Frame:
        """Return the rows of one block. Windows need them `padded` with the absent steps."""
        rows, place = self.cache.block(*self.blocks[block]), int(self.block_shards[block])
        if self.sees_all and VERSIONS in rows.schema.names:
            rows = rows.drop_columns(VERSIONS)
        if padded:
            rows = Padding(self.job, self.step, self.split.start).apply(rows)
        first = sum(each["count"] for each in self.shards[:place])
        return Frame(rows, self.partitioned.series_in(place), place, first)

    def frames(self, blocks: Iterable[int], padded: bool = True) -> Iterator[Frame]:
        """Yield the frames of these blocks, reading ahead from a bucket."""
        return threaded(partial(self.frame, padded=padded), blocks, min(self.cache.threads, 4))

    def weights(self, frame: Frame) -> Array:
        """Return each row's `columns.weight` over the training part's mean. A missing one is its series' mean."""
        name = str(self.job.columns.weight)
        overall, given = self.statistics.moments["weight", name], frame.column(name).to_numpy()
        usual = float(overall.mean) if overall.count and overall.mean > 0 else 1
        if np.isnan(given).any():
            by_series = self.shard(frame.shard).statistics.series_moments["weight", name]
            stand_ins = np.where(by_series.count > 0, by_series.mean, usual)[frame.series_in_shard]
            given = np.where(np.isnan(given), stand_ins, given)
        return np.asarray(given.astype(float) / usual, np.float32)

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
    job: Job, listing: Listing | None = None, team: Team | None = None, resolved: Resolved | None = None
) -> Prepared:
    """Read, order and split the rows, and measure the training part. By default, this process lists and does all."""
    team = team or Team()
    partitioned = partition(job, listing or list_files(job), team, resolved.step if resolved else None)
    parts = resolved.split if resolved else resolve_split(job, partitioned)
    return apply_split(job, partitioned, parts, team, strict=not resolved)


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
    _refuse_negative(job, {name: each for shard in reversed(data.shards) for name, each in shard["negative"].items()})
    statistics, series = Measurer(job, parts, data).measure(team), sum(each["count"] for each in data.shards)
    lacking = data.static.unmatched([each["lacking"] for each in data.shards], series, strict)
    holes = data.joins.unmatched(built, data.step, strict)
    plan = data.joins.plan_warnings(data.series_in(place).ids for place in range(len(data.shards)))
    of_the_forecast = [*(each.warning for each in lacking), *plan]
    of_the_past = [
        *(each.warning for each in holes),
        *data.joins.version_warnings(),
        *summed_series.warnings(data.summed),
    ]
    duplicates, added = sum(meta["duplicates"] for meta in built), sum(meta["added"] for meta in built)
    row_counts: RowCounts = {
        "files": len(data.listing.files),
        "rows": data.rows,
        "bad_rows": data.bad_rows,
        "series": series,
        "examples": dict(zip(PARTS, statistics.counts.sum(0).tolist(), strict=True)),
        "dropped": statistics.dropped,
        "duplicate_rows": duplicates,
        "kept_copies": 0 if job.window else duplicates,
        "aggregated_rows": data.rows + added - statistics.rows if job.data.aggregate else 0,
        "lead_in_rows": statistics.lead_in_rows,
        "future_windows": statistics.future_windows,
        "absent_ends": statistics.absent_ends,
        "filled": {
            "rows": added,
            "carried": sum(meta["carried"] for meta in built),
            "defaults": sum(meta["defaults"] for meta in built),
        },
        "unmatched": {each.table: each.count for each in (*lacking, *holes)},
        "clipped": sum(meta["clipped"] for meta in built) + sum(each["clipped"] for each in data.shards),
        "outliers": data.masked["count"],
        "unavailable": sum(meta["unavailable"] for meta in built),
    }
    findings = [
        *data.findings,
        *(Finding(text) for text in of_the_forecast if text),
        *(Finding(text, EARLIEST) for text in of_the_past if text),
        *_wild_findings(job, data),
    ]
    return Prepared(job, data, parts, statistics, row_counts, findings)


def _wild_findings(job: Job, data: Partitioned) -> list[Finding]:
    """Return the finding that names the newest wild values, if there are any."""
    count, newest, named = data.masked["count"], data.masked["newest"], []
    for each in newest:
        whose = f" in the series {show_id(each['series'])}" if each["series"] else ""
        when = f" at {data.step.show(each['time'])}" if job.columns.time else ""
        files = data.joins.files_of(each["column"], np.array([each["time"]]), data.cache)
        named.append(f"{each['column']!r} is {each['value']:.7g}{whose}{when} ({first_few(files) or each['place']})")
    if count > len(newest):
        named.append(f"and {count - len(newest):,} more")
    what = "A wild value counts" if count == 1 else f"{count:,} wild values count"
    way = "Correct the files. To take such values as they are, set data.outliers: keep."
    text = f"{what} as missing, being far beyond the recent ones: {'; '.join(named)}. {way}"
    return [Finding(text, newest[0]["time"])] if count else []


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
