"""Workers and runs share one cache. An entry is a pack of Arrow batches, and metadata that is written after it.

Entries are named by all that decides their content, so two runs can only ever write the same bytes.
"""

import contextlib
import io
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TypeVar, cast

import google_crc32c
import pyarrow as pa

from trainer import codec, storage
from trainer.config import Job
from trainer.config.times import MILLION, parse_duration
from trainer.errors import AccessError, RetryableError
from trainer.monitoring import log
from trainer.storage import layout

FORMAT = 1  # part of every entry's name: another format is simply not found
_HELD_TABLES = 16
Span = Sequence[int]  # offset, size and checksum of one batch in a pack
Meta = TypeVar("Meta", bound=Mapping[str, object])


def entry_name(kind: str, *inputs: object) -> str:
    """Return the name of the entry that these inputs decide. `storage/layout.py` must list its `kind`.

    More than a few inputs are given as one named tuple, which says what each is.
    """
    name = f"{kind}/{codec.digest(FORMAT, *inputs)}"
    storage.OwnFiles("cache", layout.CACHE).url(f"{name}.json")
    return name


def serialize(batch: pa.RecordBatch, compression: str | None = None) -> bytes:
    """Return a batch as the bytes of an Arrow stream."""
    sink = io.BytesIO()  # hands its bytes over without a copy
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def deserialize(data: bytes) -> pa.RecordBatch:
    """Return the batch that `serialize` made these bytes of."""
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()


class Pack:
    """A Pack is a cache entry while it is written: add its batches, and set its `meta`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.meta: Mapping[str, object] = {}

    def add(self, batch: pa.RecordBatch, compression: str | None = None) -> Span:
        """Append a batch, and return the span by which it is read back."""
        data = serialize(batch, compression)
        span = [self._file.tell(), len(data), google_crc32c.value(data)]
        self._file.write(data)
        log.advance()
        return span


class Cache:
    """A Cache reads and writes the entries under a job's output."""

    def __init__(self, job: Job, private: bool = False, alone: bool = False) -> None:
        """Open the job's cache. If it is `private`, or the job has no output, it is deleted with this object.

        A worker that is `alone` keeps on its local disk whatever it cannot add to a full or read-only output.
        """
        self.scratch = Path(tempfile.mkdtemp(prefix="shardfit-"))
        weakref.finalize(self, shutil.rmtree, self.scratch, ignore_errors=True)
        self.root = storage.join(str(self.scratch) if private or not job.output else job.output, "cache")
        self.files = storage.OwnFiles(self.root, layout.CACHE)
        self.threads = 8 if storage.is_remote(self.root) else 1  # to hide a bucket's first-byte delay
        self._settings, self._alone = job.cache, alone
        self._refused = False
        self._unshared: set[str] = set()  # the entries in the scratch folder
        self._marks: set[str] = set()
        self._copies: OrderedDict[str, int] = OrderedDict()  # local file name: size, oldest use first
        self._copied = 0
        self._tables: OrderedDict[tuple[str, int], pa.RecordBatch] = OrderedDict()
        self._lock = threading.Lock()

    def _url(self, name: str, suffix: str) -> str:
        return storage.join(str(self.scratch / "unshared") if name in self._unshared else self.root, name + suffix)

    def _share(self, write: Callable[[], None]) -> bool:
        """Write to the output, and return whether that could be done."""
        if not self._refused:
            try:
                write()
                return True
            except (AccessError, storage.DiskFullError) as error:
                if not self._alone:
                    raise
                self._refused = True
                log.info(f"Going on without adding to the cache. {str(error).partition('. ')[0]}.")
        return False

    def load(self, name: str) -> bytes | None:
        """Return the encoded metadata of a complete entry, or None. This and `save` make the cache a store of tasks."""
        try:
            return storage.read(self._url(name, ".json"))
        except storage.NotFoundError:
            return None

    def save(self, name: str, result: bytes) -> None:
        """Store an entry's encoded metadata, which makes it complete."""
        self._store(name, lambda: storage.write(self._url(name, ".json"), result))

    def _store(self, name: str, write: Callable[[], None]) -> None:
        if not self._share(write):
            shared = self._url(name, ".arrow")
            self._unshared.add(name)
            if shared != self._url(name, ".arrow") and storage.stat(shared):  # Its pack has just found room.
                storage.download(shared, Path(self._url(name, ".arrow")))
            write()

    def meta(self, name: str, kind: type[Meta]) -> Meta | None:
        """Return the metadata of a complete entry, or None. `kind` only tells the type checker what it holds."""
        stored = self.load(name)
        with contextlib.suppress(ValueError):
            return cast(Meta, codec.loads(stored)) if stored else None
        return None

    @contextlib.contextmanager
    def packing(self, name: str) -> Iterator[Pack]:
        """Give a Pack to fill, and store its batches when the block ends without an error. `save` must follow."""
        with tempfile.NamedTemporaryFile(dir=self.scratch) as file:
            yield Pack(file)
            file.flush()
            self._store(name, lambda: storage.upload(Path(file.name), self._url(name, ".arrow")))

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Pack]:
        """Give a Pack to fill, and store it with its `meta` as an entry when the block ends without an error."""
        with self.packing(name) as pack:
            yield pack
        self.save(name, codec.dumps(pack.meta))

    def table(self, name: str, span: Span) -> pa.RecordBatch:
        """Return a small batch that is needed again and again, such as a shard's series. The last few are held."""
        with self._lock:
            held = self._tables.pop((name, span[0]), None)
        held = self.block(name, span) if held is None else held
        with self._lock:
            self._tables[name, span[0]] = held
            if len(self._tables) > _HELD_TABLES:
                self._tables.popitem(last=False)
        return held

    def batches(self, name: str, spans: Sequence[Span]) -> list[pa.RecordBatch]:
        """Return neighbouring batches of one entry, which are read in one request."""
        return [deserialize(data) for data in self._read(name, spans)]

    def batch(self, name: str, span: Span) -> pa.RecordBatch:
        """Return one batch of an entry."""
        return self.batches(name, [span])[0]

    def block(self, name: str, span: Span) -> pa.RecordBatch:
        """Return a batch that will be read again. One from a bucket is kept on disk, within `cache.local_mb`."""
        if not storage.is_remote(self.root) or name in self._unshared:
            return self.batch(name, span)
        copy = f"{os.path.basename(name)}-{span[0]}"
        with self._lock:
            if copy in self._copies:
                self._copies.move_to_end(copy)
                return deserialize((self.scratch / copy).read_bytes())
        [data] = self._read(name, [span])
        with self._lock:
            (self.scratch / copy).write_bytes(data)
            self._copied += len(data) - self._copies.pop(copy, 0)
            self._copies[copy] = len(data)
            while self._copied > self._settings.local_mb << 20:
                oldest, size = self._copies.popitem(last=False)
                (self.scratch / oldest).unlink()
                self._copied -= size
        return deserialize(data)

    def _read(self, name: str, spans: Sequence[Span]) -> list[bytes]:
        url, start = self._url(name, ".arrow"), spans[0][0]
        try:
            data = storage.read(url, start, spans[-1][0] + spans[-1][1] - start)
        except (storage.NotFoundError, storage.TooShortError):
            data = b""
        parts = [data[offset - start : offset - start + size] for offset, size, _ in spans]
        if any(google_crc32c.value(part) != span[2] for part, span in zip(parts, spans, strict=True)):
            self.files.delete([self._url(name, ".json")])
            raise RetryableError(f"The cache entry {url} is damaged or gone. Run again, and it is made anew.")
        return parts

    def mark_used(self, names: Sequence[str]) -> None:
        """Shield these entries from any run's pruning, for `cache.keep`."""
        url = storage.join(self.root, "uses", f"{codec.digest(names)}.json")
        if url not in self._marks:  # A bucket takes about one write a second to an object.
            self._marks.add(url)
            self._share(lambda: storage.write(url, codec.dumps(names)))

    def prune(self, since: float) -> int:
        """Delete what no run has used within `cache.keep` before the time `since`, and return the number of files."""
        keep = parse_duration(self._settings.keep)
        cutoff = min(since, time.time()) - (keep.length / MILLION if keep else 0)
        entries = {entry.url.removeprefix(self.root + "/"): entry for entry in self.files.entries()}
        used: set[str] = set()
        for path, entry in entries.items():
            if path.startswith("uses/") and entry.modified >= cutoff:
                used.update(storage.read_json(entry.url) or ())
        stale = [
            entry.url
            for path, entry in entries.items()
            if entry.modified < cutoff and os.path.splitext(path)[0] not in used
        ]
        self.files.delete(url for url in stale if url.endswith(".json"))  # metadata never outlives its pack
        self.files.delete(url for url in stale if not url.endswith(".json"))
        return len(stale)
