"""Parsed files to partitions of blocks in the cache: unscaled, unsplit, and shared among the workers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data import hashing
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.partition import layout, padding, sketch
from trainer.data.partition.assemble import Assembler, Changes
from trainer.data.partition.layout import Partition
from trainer.data.partition.parse import Parsed
from trainer.data.partition.routing import Pieces, route
from trainer.data.partition.sketch import run_starts
from trainer.data.partition.time_index import TimeIndex
from trainer.data.timeline import EARLIEST, LATEST, Step, show
from trainer.errors import InputError
from trainer.formats import Reading

_FILL_FREE_ROWS = 1_000_000
_FILL_FACTOR = 1000
_FORMAT = 2  # of a partition's entry


class Built(Changes):
    """A partition in the cache."""

    entry: str
    series: Span  # key and id
    times: Span  # rows by time
    blocks: list[Span]
    block_rows: int  # no block has more, once it is loaded
    rows: int  # that a split by time divides
    start: int  # it owns the times from here
    overlap: int  # the first time that it holds
    last: int  # and the last


@dataclass(frozen=True)
class Partitioner:
    job: Job
    reading: Reading
    parsed: Sequence[Parsed]
    held: frozenset[str]  # urls that the split gives to a part as a whole
    time_index: TimeIndex
    cache: Cache
    team: Team

    def build(self, times: sketch.Sketch, dated: bool, step: Step | None) -> tuple[list[Built], Step]:
        """The partitions that hold rows, in order, and the step. Without one given, the data decides."""
        if step:
            return self._build(times, step), step
        # The layout needs the step, and the step needs ordered rows: guess from a sample, then verify.
        step = Step.most_common(sketch.distances(times["keys"], times["times"]), dated)
        built = self._build(times, step)
        distances = sum((Counter(dict(meta["distances"])) for meta in built), Counter[int]())
        found = Step.most_common(distances, dated)
        if distances and found.identity() != step.identity():
            return self._build(times, found), found
        return built, step

    @property
    def _row_bytes(self) -> int:
        return 32 + sum(
            {"number": 4, "category": 16, "text": 24}.get(kind, 64) for kind in self.reading.values.values()
        )

    def _build(self, times: sketch.Sketch, step: Step) -> list[Built]:
        job, pieces = self.job, Pieces(self.parsed)
        last = int(pieces.times.max())
        last_target = max(meta["last_target"] for meta in self.parsed) if job.columns.known_future else LATEST
        assembler = Assembler(
            job, self.reading, step, self.time_index, [n["url"] for n in self.parsed], last, last_target
        )
        target = layout.partition_rows(self._row_bytes)
        if self.time_index.starts is not None:
            times = self._filled(times, pieces, step)
        if job.window:
            lookback = max(job.window.span - 1 + max(job.columns.fill.values(), default=0), 1)
            partitions = layout.by_time(times, step, lookback, target, job.masks)
        else:
            partitions = layout.by_value(sum(meta["rows"] for meta in self.parsed), target)

        entries = dict(
            zip(partitions, self.team.map(lambda p: self._entry(p, pieces, assembler), partitions), strict=True)
        )
        if self.team.is_chief:
            self.cache.mark_used(list(entries.values()))
        metas = dict(
            zip(partitions, self.team.map(self.cache.meta, list(entries.values()), self.cache.threads), strict=True)
        )
        mine = pieces.share([partition for partition in partitions if not metas[partition]], self.team)
        made = []
        for partition, rows in zip(mine, route(pieces, mine, self.cache), strict=True):
            self.team.check()
            assembled, changes = assembler.assemble(partition, rows)
            if job.masks:
                assembled = padding.plan(job, step, partition, assembled, last)
            made.append(self._write(entries[partition], partition, step, assembled, changes))
        fresh = {meta["entry"]: meta for share in self.team.gather(made) for meta in share}
        built = [cast(Built | None, metas[partition]) or fresh[entries[partition]] for partition in partitions]
        return [meta for meta in built if meta["blocks"]]

    def _entry(self, partition: Partition, pieces: Pieces, assembler: Assembler) -> str:
        job, columns = self.job, self.job.columns
        feeding = [self.parsed[index] for index in np.unique(pieces.files[pieces.feeding(partition)]).tolist()]
        filling = None
        if self.time_index.starts is not None:
            starts = assembler.starts_in(partition)
            filling = [starts["key"].to_numpy(), starts["time"].to_numpy(), min(assembler.last, partition.stop)]
        return entry_name(
            "partitions",
            _FORMAT,
            astuple(partition),
            [(meta["entry"], meta["url"] in self.held) for meta in feeding],
            assembler.step.identity(partition.overlap, partition.stop),
            [filling, min(assembler.last_target, partition.stop) if columns.defaults or job.masks else None],
            job.window and job.masks and [job.window.length, min(assembler.last, partition.stop)],
            [job.window and job.window.span, job.data.duplicates, self._block_rows, self.reading.values],
            columns.model_dump(include={"target", "features", "static", "known_future", "fill", "defaults", "minimum"}),
        )

    @property
    def _block_rows(self) -> int:
        return layout.block_rows(self._row_bytes, self.job.window.span if self.job.window else 1)

    def _write(self, entry: str, partition: Partition, step: Step, rows: pa.RecordBatch, changes: Changes) -> Built:
        own = rows["own"].to_numpy(zero_copy_only=False)
        keys, times, files = (rows[name].to_numpy() for name in ("key", "time", "file"))
        used = np.unique(files[run_starts(files)])
        urls = [self.parsed[index]["url"] if index >= 0 else "" for index in used.tolist()]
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
                "times": pack.add(pa.record_batch({"time": distinct, "rows": counts})),
                "series": pack.add(series),
                "blocks": [],
                "block_rows": 0,
                "rows": int(counts.sum()),
                "start": partition.start,
                "overlap": int(times.min(initial=LATEST)),
                "last": int(times.max(initial=EARLIEST)),
            }
            for block, size in self._blocks(rows):
                meta["blocks"].append(pack.add(block))
                meta["block_rows"] = max(meta["block_rows"], size)
            if self.job.masks and meta["blocks"]:
                meta["last"] = padding.last_time(step, rows)
            pack.meta = dict(meta)
        return meta

    def _blocks(self, rows: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Each with the number of rows that it has once it is loaded."""
        window, size = self.job.window, self._block_rows
        if window and self.job.masks:
            yield from padding.blocks(window, rows, size)
            return
        own, back = rows["own"].to_numpy(zero_copy_only=False), window.span - 1 if window else 0
        for first in range(0, len(rows), size):
            begin = max(first - back, 0)
            owned = own[begin : first + size] & (np.arange(begin, min(first + size, len(rows))) >= first)
            if owned.any():
                block = rows.slice(begin, len(owned))
                yield block.set_column(block.schema.get_field_index("own"), "own", pa.array(owned)), len(owned)

    def _filled(self, times: sketch.Sketch, pieces: Pieces, step: Step) -> sketch.Sketch:
        """The rows by time after gap filling, unless a stray time would make them absurdly many."""
        assert self.time_index.starts is not None
        first, last = int(pieces.times.min()), int(pieces.times.max())
        filled = layout.filled_times(self.time_index.starts["time"].to_numpy(), last, step)
        rows, wanted = int(times["counts"].sum()), int(filled["counts"].sum())
        holes = (np.diff(times["bins"]) - 1) << times["shift"]
        if len(holes) and step.observed is None:
            widest = int(np.argmax(holes))
            if holes[widest] > max(0.75 * (last - first), 1000 * step.length):
                late = times["counts"][: widest + 1].sum() >= rows / 2
                piece = np.argmax(pieces.times[:, 1]) if late else np.argmin(pieces.times[:, 0])
                url = self.parsed[pieces.files[piece]]["url"]
                raise InputError(
                    f"{url} has the time {show(last if late else first, step.dated)}, "
                    f"far from the rest of the data, and data.gaps: fill would add about {wanted - rows:,} rows to "
                    "reach it. Correct that time, or set data.gaps: drop."
                )
        if wanted > max(_FILL_FREE_ROWS, _FILL_FACTOR * rows):
            raise InputError(
                f"data.gaps: fill would turn {rows:,} rows into about {wanted:,}, one each {step} from "
                f"{show(first, step.dated)} to {show(last, step.dated)}. Correct window.step or the stray time."
            )
        return filled
