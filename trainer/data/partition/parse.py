"""Each shard is parsed once, into typed pieces in the cache."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from trainer import storage
from trainer.cluster.team import Team, threaded
from trainer.config import Job
from trainer.config.times import DAY, MILLION
from trainer.data import hashing
from trainer.data.cache import Cache, Pack, entry_name
from trainer.data.partition import sketch
from trainer.data.timeline import EARLIEST, coarsest_unit
from trainer.errors import InputError
from trainer.formats import Chunk, Reading, read_file
from trainer.monitoring import log
from trainer.storage import DataFile

VALUE = "v:"  # before a user's column name in a batch, so that none can pass for one of ours
_REPORTED = 1000  # bad rows listed for one file; the rest are counted
_SMALL_FILE = 1 << 20
_PARSED_BY = {"missing", "names", "skip_rows", "comment", "delimiter", "decimal", "encoding"}
_PARSED_BY |= {"time_format", "list_separator"}

# `url`, `entry`, `rows`, `bad`, `bad_count`, `dated`, `unit`, `last_target`, `sketch`, `absent` columns, and `pieces`:
# for each its span in the pack, the lowest and highest time, and the lowest and highest routing key.
Parsed = dict[str, Any]


@dataclass(frozen=True)
class Parser:
    job: Job
    reading: Reading
    cache: Cache

    def constants(self, file: DataFile) -> dict[str, str | None]:
        named = {name.lower() for name in (*self.reading.values, *self.reading.series, *self.reading.time)}
        given = {**file.folders, "_file": file.name}
        return {name: value for name, value in given.items() if name.lower() in named}

    def entries(self, files: Sequence[DataFile]) -> list[str]:
        job, reading = self.job, self.reading
        settings = entry_name(
            "settings",
            reading.data.model_dump(include=_PARSED_BY),
            [reading.values, reading.series, reading.time, reading.recode],
            [bool(job.window), job.columns.target, [] if job.window else self._identifying],
        )
        return [entry_name("files", settings, file.url, file.version, self.constants(file)) for file in files]

    @property
    def _identifying(self) -> list[str]:
        columns = self.job.columns
        return sorted(name for name in columns.inputs + columns.target if name in self.reading.values)

    def file(self, file: DataFile, entry: str) -> Parsed:
        if (meta := self.cache.meta(entry)) and set(meta["absent"]) <= self.reading.optional:
            return meta
        try:
            with self.cache.writing(entry) as pack, storage.fetched(file) as path:
                self.fill(pack, entry, file.url, read_file(path, file.url, self.reading, self.constants(file)))
        except storage.ChangedError:
            now = storage.stat(file.url)
            state = f"is now version {now.version} ({now.size:,} bytes)" if now else "is now gone"
            raise InputError(
                f"{file.url} was version {file.version} ({file.size:,} bytes) when the run began, {state}, "
                "and is not in the cache. Start a new run, with another --run-id."
            ) from None
        return pack.meta

    def fill(self, pack: Pack, entry: str, url: str, chunks: Iterable[Chunk]) -> None:
        meta = pack.meta
        meta |= {"url": url, "entry": entry, "rows": 0, "bad": [], "bad_count": 0, "pieces": []}
        meta |= {"dated": False, "unit": DAY, "last_target": EARLIEST, "sketch": None, "absent": []}
        positions = _Positions()
        for chunk in chunks:
            meta["bad"] = (meta["bad"] + [asdict(row) for row in chunk.bad])[:_REPORTED]
            meta["bad_count"] += chunk.bad_count
            check_bad_rows([meta], self.job.data.max_bad_rows)
            if not len(chunk.lines):
                continue
            series = pa.repeat("", len(chunk.lines)) if chunk.series is None else chunk.series
            keys = hashing.of_column(series)
            if chunk.time is not None:
                times = chunk.time.to_numpy()
            else:
                times = positions.of(keys) * MILLION if self.job.window else np.zeros(len(keys), np.int64)
            # Rows are routed to partitions by series or, without a window, by their values.
            routes = keys
            if not self.job.window:
                identity = {VALUE + name: chunk.values[name] for name in self._identifying}
                routes = hashing.of_rows(identity | {"series": series, "time": pa.array(times)})
            ours = {"series": series, "key": keys, "route": routes, "time": times, "line": chunk.lines}
            batch = pa.record_batch(ours | {VALUE + name: chunk.values[name] for name in sorted(chunk.values)})
            bounds = [int(bound) for values in (times, routes) for bound in (values.min(), values.max())]
            meta["pieces"].append([pack.add(batch, "lz4" if self.cache.threads > 1 else None), *bounds])
            meta["rows"] += len(batch)
            meta["dated"], meta["absent"] = chunk.dated, sorted(chunk.absent)
            meta["unit"] = min(meta["unit"], coarsest_unit(times))
            meta["sketch"] = sketch.merged([meta["sketch"], sketch.of_rows(keys, times)])
            for name in set(self.job.columns.target) & set(chunk.values):
                known = ~chunk.values[name].is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
                meta["last_target"] = int(times.max(where=known, initial=meta["last_target"]))


class _Positions:
    """Each row's number among its series' rows in one file, from 1."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint64)
        self._counts = np.zeros(0, np.int64)

    def of(self, keys: Any) -> Any:
        known = np.union1d(self._keys, keys)
        before = np.zeros(len(known), np.int64)
        before[np.searchsorted(known, self._keys)] = self._counts
        series = np.searchsorted(known, keys)
        counts = np.bincount(series, minlength=len(known))
        positions = np.empty(len(keys), np.int64)
        starts = np.repeat(np.cumsum(counts) - counts - before, counts)
        positions[np.argsort(series, kind="stable")] = np.arange(1, len(keys) + 1) - starts
        self._keys, self._counts = known, before + counts
        return positions


def parse_files(parser: Parser, files: Sequence[DataFile], team: Team) -> tuple[list[Parsed], sketch.Sketch | None]:
    """Share the files out by size. Returns each file's metadata, and one sketch of them all."""
    entries = parser.entries(files)
    if team.is_chief:
        parser.cache.mark_used(entries)
    mine = sorted(range(len(files)), key=lambda index: -files[index].size)[team.rank :: team.size]
    metas: dict[str, Parsed] = {}
    sketches: list[sketch.Sketch | None] = []
    for small in (False, True):  # small files wait on storage; large ones would only crowd memory
        chosen = sorted(index for index in mine if (files[index].size < _SMALL_FILE) == small)
        remote = parser.cache.threads > 1 or any(storage.is_remote(files[index].url) for index in chosen)
        threads = 1 if not remote else 8 if small else 2
        for meta in threaded(lambda index: parser.file(files[index], entries[index]), chosen, threads):
            team.check()
            sketches.append(meta.pop("sketch"))
            sketches = [sketch.merged(sketches)] if len(sketches) > 256 else sketches
            metas[meta["url"]] = meta
    metas = {url: meta for theirs in team.gather(metas) for url, meta in theirs.items()}
    return [metas[file.url] for file in files], team.reduce(sketch.merged(sketches), sketch.merged)


def bad_row_messages(metas: Iterable[Mapping[str, Any]]) -> list[str]:
    """`metas` have a `url` and its `bad` rows, as dicts."""
    messages = []
    for meta in metas:
        for row in meta["bad"]:
            column = f", column {row['column']!r}" if row["column"] else ""
            messages.append(f"{meta['url']}, line {row['line']}{column}: {row['problem'].rstrip('.')}.")
    return messages


def check_bad_rows(metas: Collection[Mapping[str, Any]], allowed: int) -> int:
    """Refuse more unreadable rows than allowed; returns their number. `metas` also have a `bad_count`."""
    count: int = sum(meta["bad_count"] for meta in metas)
    if count > allowed:
        raise InputError(
            "\n".join(bad_row_messages(metas)[:3])
            + f"\nAt least {count:,} of the rows cannot be read, and data.max_bad_rows lets {allowed:,} be skipped."
        )
    return count


def report_bad_rows(metas: Iterable[Parsed]) -> None:
    for meta in metas:
        for row, message in zip(meta["bad"], bad_row_messages([meta]), strict=True):
            log.warning(f"Skipped {message}", file=meta["url"], line=row["line"], column=row["column"])
        if unlisted := meta["bad_count"] - len(meta["bad"]):
            log.warning(f"Skipped {unlisted:,} more unreadable rows of {meta['url']}.", file=meta["url"])
