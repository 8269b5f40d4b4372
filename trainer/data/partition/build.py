"""Tasks turn parsed files into partitions of blocks in the cache, which are neither split nor scaled."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Job
from trainer.data import hashing
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.partition import copies, layout, padding, sketch
from trainer.data.partition.assemble import Assembler
from trainer.data.partition.changes import Changes, Join, no_changes
from trainer.data.partition.join import Joins
from trainer.data.partition.layout import Partition
from trainer.data.partition.masking import Masker
from trainer.data.partition.parse import ParsedFiles
from trainer.data.partition.routing import Pieces, Spill, in_file_order, spilled
from trainer.data.partition.rows import Rows
from trainer.data.partition.sketch import run_starts
from trainer.data.partition.time_index import TimeIndex
from trainer.data.partition.versions import VERSIONS
from trainer.data.steps import StepFinder
from trainer.data.timeline import EARLIEST, LATEST, Step
from trainer.errors import InputError
from trainer.formats import ColumnKind, Reading

_FILL_FREE_ROWS = 1_000_000
_FILL_FACTOR = 1000
_FORMAT = 13  # of a partition's entry
_SETTINGS = {  # those of the job that a partition's content depends on
    "data": {"duplicates", "gaps", "aggregate"},
    "columns": {"target", "features", "static", "known_future", "fill", "defaults", "minimum", "maximum", "available"},
    "window": {"length", "min_length", "lead", "horizon"},
}


class Built(Changes):
    """A Built describes a finished partition in the cache."""

    entry: str
    keys: list[int]  # the lowest and the highest route of its bucket
    shard: int  # the number of its shard
    series: Span  # the table of its series' keys and ids
    times: Span  # the table of its number of rows at each time
    blocks: list[Span]
    block_rows: int  # the rows of its largest block, once that is loaded
    block_versions: int  # the most earlier versions that one of its blocks has
    rows: int  # the owned rows, less those of files that the split gives to a part as a whole
    start: int  # the start of the range of time that it owns
    overlap: int  # the first time that it holds
    last: int  # the last time that it holds
    slices: int  # its number of cache entries: one, unless it holds very many copies of a row


class _Inputs(NamedTuple):
    """_Inputs holds all that decides a partition's content, so its hash names the cache entry."""

    partition: Partition
    units: list[tuple[str, bool]]  # the entries that feed it, and whether the split gives each to a part as a whole
    tables: list[object]
    step: list[object]
    left_out: list[int]
    masked: list[object]
    starts: list[Array]  # the keys and first times of the series that it adds rows for
    ends: list[int]  # the data's last time and last target, if they lie within it and its rows depend on them
    kinds: Mapping[str, ColumnKind]
    block_rows: int
    settings: dict[str, object]


def _slice_entry(entry: str, number: int) -> str:
    return f"{entry}-{number}" if number else entry


def _bytes_of(reading: Reading) -> int:
    """Return a rough size in memory of one row with these columns."""
    sizes = {"number": 4, "issued": 8, "category": 16, "text": 24}
    return 32 + sum(sizes.get(kind, 64) for kind in reading.values.values())


@dataclass(frozen=True)
class Partitioner:
    """A Partitioner makes the partitions that the cache lacks, with a task for each group of them."""

    rows: Rows
    joins: Joins
    held: frozenset[str]  # urls that the split gives to a part as a whole
    time_index: TimeIndex
    masker: Callable[[Step], Masker]
    cache: Cache
    team: Team

    @property
    def job(self) -> Job:
        """Return the job that the rows are read for."""
        return self.rows.job

    @property
    def reading(self) -> Reading:
        """Return the columns and the settings with which the files were read."""
        return self.rows.reading

    @property
    def parsed(self) -> ParsedFiles:
        """Return the parsed files of the data, without the joined tables."""
        return self.rows.parsed

    def build(self, times: sketch.Sketch, finder: StepFinder, step: Step | None) -> tuple[list[Built], Step]:
        """Return the partitions that hold rows, in order, and the step. If `step` is None, the data decides it."""
        if step:
            return self._build(times, step), step
        # The layout needs the step, and the step needs ordered rows: guess from a sample, then verify.
        step = finder.most_common(sketch.distances(times["keys"], times["times"]))
        built = self._build(times, step)
        distances = sum((Counter(dict(meta["distances"])) for meta in built), Counter[int]())
        found = finder.most_common(distances)
        if distances and found.identity() != step.identity():
            return self._build(times, found), found
        return built, step

    @property
    def _row_bytes(self) -> int:
        """Return a rough size of one row in memory, with its versions."""
        return _bytes_of(self.reading) + sum(
            each.versions_per_row * _bytes_of(each.rows.reading) for each in self.joins.tables
        )

    def _build(self, times: sketch.Histogram, step: Step) -> list[Built]:
        job, pieces = self.job, Pieces(self.parsed.units, self.cache)
        future_end = self.joins.future_end(step)
        last, future_after = max(self.rows.last, future_end), self.joins.end if future_end > EARLIEST else LATEST
        last_target = self.rows.last_target if job.columns.planned or job.data.aggregate else LATEST
        assembler = Assembler(
            job,
            self.reading,
            step,
            self.time_index,
            self.parsed,
            last,
            last_target,
            future_after,
            self.joins.columns,
            self.masker(step),
        )
        target = layout.partition_rows(self._row_bytes)
        if job.data.gaps == "fill":
            times = self._filled(times, pieces, step)
        if future_end > EARLIEST:
            end = np.array([self.joins.end])
            ahead = step.shift(end, np.arange(int(step.between(end, np.array([future_end]))[0]) + 1))
            times = layout.with_rows(times, ahead, int(self.time_index.firsts()[1].sum()))
        if job.window:
            lookback = max(job.window.span - 1 + max(job.columns.fill.values(), default=0), 1)
            if "rise" in job.data.aggregate.values():
                lookback += 1  # for the reading before
            judged = assembler.masker.steps
            partitions = layout.by_time(times, step, lookback, target, job.masks, judged, self.time_index.bits)
        else:
            partitions = layout.by_value(sum(meta["rows"] for meta in self.parsed.units), target)

        def look_up(partition: Partition) -> tuple[str, list[Built]]:
            entry = self._entry(partition, pieces, assembler)
            return entry, self._stored(entry)

        found = self.team.run(
            "Looking for prepared rows", [Task(partial(look_up, each)) for each in partitions], self.cache.threads
        )
        looked_up = dict(zip(partitions, found, strict=True))
        entries = {partition: entry for partition, (entry, _) in looked_up.items()}
        metas = {partition: stored for partition, (_, stored) in looked_up.items()}
        if self.team.is_chief:
            self.cache.mark_used(list(entries.values()))
        groups = pieces.grouped([each for each in partitions if not metas[each]])
        tasks = [
            Task(partial(self._made, {each: entries[each] for each in group}, pieces, assembler)) for group in groups
        ]
        for group, made in zip(groups, self.team.run("Putting the rows in order", tasks), strict=True):
            metas |= zip(group, made, strict=True)
        bits = self.time_index.bits
        built = [meta | {"shard": meta["keys"][0] >> (64 - bits)} for own in metas.values() for meta in own]
        if self.team.is_chief and len(built) > len(partitions):
            self.cache.mark_used([meta["entry"] for meta in built])
        return [meta for meta in built if meta["blocks"]]

    def _made(self, entries: Mapping[Partition, str], pieces: Pieces, assembler: Assembler) -> list[list[Built]]:
        """Make these partitions into their entries, and return the slices of each."""
        step, target, made = assembler.step, layout.partition_rows(self._row_bytes), list[list[Built]]()
        with (
            spilled(pieces, list(entries), self.cache) as spills,
            self.joins.spilled(list(entries), self.cache) as joined,
        ):
            for partition, spill in spills.items():
                made.append([])
                join = partial(self.joins.apply, step, joined[partition], target)
                for slices, rows, changes in self._assembled(assembler, partition, spill, target, join):
                    self.team.check()
                    if self.job.window:
                        rows = padding.plan(self.job, step, partition, rows, assembler.last)
                    entry = _slice_entry(entries[partition], len(made[-1]))
                    made[-1].append(self._write(entry, slices, partition, step, rows, changes))
                spill.clear()
        return made

    def _stored(self, entry: str) -> list[Built]:
        """Return a partition's slices from the cache, or an empty list if any is missing."""
        if not (first := self.cache.meta(entry, Built)):
            return []
        others = [self.cache.meta(_slice_entry(entry, number), Built) for number in range(1, first["slices"])]
        return [first, *filter(None, others)] if all(others) else []

    def _assembled(
        self, assembler: Assembler, partition: Partition, spill: Spill, target: int, join: Join
    ) -> Iterator[tuple[int, pa.RecordBatch, Changes]]:
        """Yield, for each slice of the partition, the number of slices, its rows and what was done to them."""
        job, changes = self.job, no_changes()
        if not job.window and spill.rows > 2 * target:
            size = max(target // self._block_rows, 1) * self._block_rows
            for rows in copies.slices(spill, size):
                changes = no_changes()
                yield -(-spill.rows // size), assembler.assemble(partition, rows, changes, join), changes
            return
        if not spill.rows:
            rows = None
        elif job.data.aggregate:
            rows = self.rows.aggregated(
                spill, target, partition.overlap, min(partition.stop - 1, self.rows.last_target)
            )
        elif spill.rows > 2 * target and job.columns.time:
            thin = partial(assembler.deduplicated, partition, changes)
            rows = self.rows.trimmed(copies.thinned(spill.batches(), target, thin))
        else:
            rows = self.rows.trimmed(in_file_order(spill.batches()))
        rows = assembler.assemble(partition, rows, changes, join)
        yield 1, rows, changes

    def _entry(self, partition: Partition, pieces: Pieces, assembler: Assembler) -> str:
        """Return the name of a partition's cache entry."""
        job, adds_rows = self.job, assembler.adds_rows(partition)
        heeds_ends = adds_rows or job.masks or job.data.aggregate or job.columns.defaults
        inputs = _Inputs(
            partition=partition,
            units=[(meta["entry"], meta["url"] in self.held) for meta in pieces.units_feeding(partition)],
            tables=self.joins.identity(partition),
            step=assembler.step.identity(partition.overlap, partition.stop),
            left_out=self.rows.identity(partition.overlap, partition.stop + partition.peek),
            masked=assembler.masker.identity(partition),
            starts=[assembler.starts_in(partition)[name].to_numpy() for name in ("key", "time")] if adds_rows else [],
            ends=[min(end, partition.stop) for end in (assembler.last, assembler.last_target)] if heeds_ends else [],
            kinds=self.reading.values,
            block_rows=self._block_rows,
            settings=job.model_dump(include=_SETTINGS),
        )
        return entry_name("partitions", _FORMAT, inputs)

    @property
    def _block_rows(self) -> int:
        return layout.block_rows(self._row_bytes, self.job.window.span if self.job.window else 1)

    def _write(
        self, entry: str, slices: int, partition: Partition, step: Step, rows: pa.RecordBatch, changes: Changes
    ) -> Built:
        """Store assembled rows as a cache entry of blocks, and return its description."""
        own = rows["own"].to_numpy(zero_copy_only=False)
        keys, times, files = (rows[name].to_numpy() for name in ("key", "time", "file"))
        used = np.unique(files[run_starts(files)])
        urls = [self.parsed.urls[index] if index >= 0 else "" for index in used.tolist()]
        which = np.searchsorted(used, files)
        divided = own & ~np.array([url in self.held for url in urls], bool)[which]
        distinct, counts = np.unique(times[divided], return_counts=True)
        heads = np.flatnonzero(run_starts(keys))
        series = rows.select(["key", "series"]).take(heads[np.unique(keys[heads], return_index=True)[1]])
        # Files are known by their url's hash, which unlike their index is the same in the next listing.
        rows = rows.drop_columns(["series", "file"]).append_column("file", pa.array(hashing.of_texts(urls)[which]))

        with self.cache.writing(entry) as pack:
            meta: Built = {
                **changes,
                "entry": entry,
                "keys": list(partition.keys),
                "shard": 0,  # which is set once it is read, since a partition can outlast its shard
                "times": pack.add(pa.record_batch({"time": distinct, "rows": counts})),
                "series": pack.add(series),
                "blocks": [],
                "block_rows": 0,
                "block_versions": 0,
                "rows": int(counts.sum()),
                "start": partition.start,
                "overlap": int(times.min(initial=LATEST)),
                "last": int(times.max(initial=EARLIEST)),
                "slices": slices,
            }
            for block, size in self._blocks(rows):
                meta["blocks"].append(pack.add(block))
                meta["block_rows"] = max(meta["block_rows"], size)
                if VERSIONS in block.schema.names:
                    meta["block_versions"] = max(meta["block_versions"], len(block[VERSIONS].flatten()))
            if self.job.window and meta["blocks"]:
                meta["last"] = padding.last_time(step, rows)
            pack.meta = meta
        return meta

    def _blocks(self, rows: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Return the blocks, each with the number of rows that it has once it is loaded."""
        window, size = self.job.window, self._block_rows
        if window:
            return padding.blocks(window, rows, size)
        blocks = (rows.slice(first, size) for first in range(0, len(rows), size))
        return ((block, len(block)) for block in blocks)

    def _filled(self, times: sketch.Histogram, pieces: Pieces, step: Step) -> sketch.Histogram:
        """Return the histogram of times after gap filling. Refuse a stray time that would add far too many rows."""
        first, last = int(pieces.times.min()), int(pieces.times.max())
        filled = layout.filled_times(*self.time_index.firsts(), last, step)
        rows, wanted = int(times["counts"].sum()), int(filled["counts"].sum())
        holes = (np.diff(times["bins"]) - 1) << times["shift"]
        if len(holes) and step.observed is None:
            widest = int(np.argmax(holes))
            if holes[widest] > max(0.75 * (last - first), 1000 * step.length):
                late = times["counts"][: widest + 1].sum() >= rows / 2
                piece = np.argmax(pieces.times[:, 1]) if late else np.argmin(pieces.times[:, 0])
                piece_rows = pieces.load(int(piece))
                url = self.parsed.urls[
                    piece_rows["file"].to_numpy()[piece_rows["time"].to_numpy() == (last if late else first)][0]
                ]
                raise InputError(
                    f"{url} has the time {step.show(last if late else first)}, "
                    f"far from the rest of the data, and data.gaps: fill would add about {wanted - rows:,} rows to "
                    "reach it. Correct that time, or set data.gaps: drop."
                )
        if wanted > max(_FILL_FREE_ROWS, _FILL_FACTOR * rows):
            raise InputError(
                f"data.gaps: fill would turn {rows:,} rows into about {wanted:,}, one each {step} from "
                f"{step.show(first)} to {step.show(last)}. Correct window.step or the stray time."
            )
        return filled
