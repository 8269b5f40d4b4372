"""This is the store for gs:// URLs, in Google Cloud Storage. A file's version is its generation."""

import base64
import io
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import google_crc32c
from google.api_core import exceptions as api_errors

from trainer.errors import InputError
from trainer.storage.buckets import BucketStore, Downloaded
from trainer.storage.entries import Entry, NotFoundError, content_type, too_short
from trainer.storage.gcs_client import client, once, retried
from trainer.storage.retries import UPLOAD_CHUNK, DamagedTransferError

_LISTED = "items(name,size,generation,updated),prefixes,nextPageToken"
_WRITER = "shardfit-writer"  # The metadata key by which a swap recognises its own write.


def _split(url: str) -> tuple[Any, str]:
    """Return the client's bucket object and the object's name."""
    bucket, _, name = url.removeprefix("gs://").partition("/")
    if not re.fullmatch(r"[a-zA-Z0-9]([\w.-]*[a-zA-Z0-9])?", bucket):
        raise InputError(f"{url} does not name a bucket. Write it as gs://BUCKET/PATH.")
    return client().bucket(bucket), name


def _entry(blob: Any) -> Entry:
    url = f"gs://{blob.bucket.name}/{blob.name}"
    return Entry(url, int(blob.size), str(blob.generation), blob.updated.timestamp())


def _pages(folder: str, start: str = "", **options: Any) -> Iterator[tuple[list[Any], list[str]]]:
    """Yield each page of a listing as its objects and its sub-folders. Each page is retried on its own."""
    token = None

    def page() -> tuple[list[Any], list[str], str | None]:
        bucket, name = _split(folder)
        prefix = f"{name}/{start}" if name else start
        listing = bucket.list_blobs(prefix=prefix, page_token=token, fields=_LISTED, **options, **once())
        first = next(listing.pages)
        return list(first), list(first.prefixes), listing.next_page_token

    while True:
        blobs, prefixes, token = retried("list", folder, page)
        yield blobs, prefixes
        if not token:
            return


def _receive(blob: Any, target: BinaryIO) -> None:
    """Download the bytes of the blob's generation that `target` still lacks, and verify the checksum of all."""
    have = target.seek(0, os.SEEK_END)
    if have < blob.size:
        pinned = blob.bucket.blob(blob.name, generation=blob.generation)
        pinned.download_to_file(target, start=have or None, raw_download=True, checksum=None, **once())
    if target.tell() < blob.size:
        raise DamagedTransferError(f"only {target.tell():,} of {blob.size:,} bytes arrived")
    target.seek(0)
    checksum = google_crc32c.Checksum()
    while chunk := target.read(1 << 20):
        checksum.update(chunk)
    if blob.crc32c and base64.b64decode(blob.crc32c) != checksum.digest():
        target.truncate(0)
        raise DamagedTransferError("the checksum does not match")


def _send(url: str, source: BinaryIO, writer: str | None = None, generation: int | None = None) -> None:
    """Upload `source` once. With `generation`, the upload succeeds only if the object is still at that one."""
    bucket, name = _split(url)
    blob = bucket.blob(name, chunk_size=UPLOAD_CHUNK)
    if writer:
        blob.metadata = {_WRITER: writer}
    size = source.seek(0, os.SEEK_END)
    blob.upload_from_file(
        source,
        size=size,
        rewind=True,
        content_type=content_type(name),
        if_generation_match=generation,
        checksum="crc32c",
        **once(size),
    )


class GoogleStore(BucketStore):
    """A GoogleStore is the store for Google Cloud Storage."""

    def _expect_bucket(self, bucket: Any) -> None:
        """Raise the client's NotFound if the bucket does not exist."""
        if bucket.name not in self._known_buckets:
            with suppress(api_errors.Forbidden):  # It exists, though this account may not list it.
                next(bucket.list_blobs(max_results=1, **once()).pages)
            self._known_buckets.add(bucket.name)

    def _look_up(self, url: str, generation: int | None = None) -> Any:
        bucket, name = _split(url)
        blob = bucket.get_blob(name, generation=generation, **once()) if name else None
        if blob is None:
            self._expect_bucket(bucket)
        return blob

    def stat(self, url: str) -> Entry | None:
        """Return the entry of the object at `url`, or None for a folder or a missing object."""
        blob = retried("read", url, lambda: self._look_up(url))
        return _entry(blob) if blob and not url.endswith("/") else None

    def is_folder(self, url: str) -> bool:
        """Say whether any object lies below `url`."""
        return bool(self.children(url, limit=1))

    def children(self, folder: str, limit: int | None = None) -> list[str]:
        """Return the first `limit` names directly in a folder. Those of sub-folders end in `/`."""
        names: set[str] = set()
        for blobs, prefixes in _pages(folder, delimiter="/"):
            names.update(blob.name.rpartition("/")[2] for blob in blobs)
            names.update(prefix[:-1].rpartition("/")[2] + "/" for prefix in prefixes)
            names -= {"", "/"}
            if limit and len(names) >= limit:
                break
        return sorted(names)[:limit]

    def walk(self, folder: str, start: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        """Yield the objects below a folder whose paths begin with `start`. A listing is flat, so `enter` is unused."""
        for blobs, _ in _pages(folder, start):
            yield from (_entry(blob) for blob in blobs if not blob.name.endswith("/"))

    def read(self, url: str, start: int, size: int | None) -> bytes:
        """Return exactly `size` stored bytes from `start`, or the whole object if `size` is None."""

        def attempt() -> bytes:
            bucket, name = _split(url)
            span = {"start": start, "end": start + size - 1, "checksum": None} if size else {}
            try:
                data: bytes = bucket.blob(name).download_as_bytes(raw_download=True, **span, **once())
            except api_errors.NotFound:
                self._expect_bucket(bucket)
                raise NotFoundError.at(url) from None
            except api_errors.RequestRangeNotSatisfiable:
                data = b""
            if size is None or len(data) == size:
                return data
            if (blob := self._look_up(url)) and blob.size < start + size:
                raise too_short(url, blob.size, start + size)
            raise DamagedTransferError(f"{len(data):,} bytes arrived in place of {size:,}")

        return retried("read", url, attempt)

    def _download(self, url: str, target: BinaryIO, version: str | None = None) -> Downloaded | None:
        generation = int(version) if version else None
        begun = None  # A retry goes on from the bytes that have arrived of this generation.

        def attempt() -> Downloaded | None:
            nonlocal begun
            blob = self._look_up(url, generation)
            if blob is None or generation not in (None, blob.generation):
                return None
            if blob.generation != begun:
                target.truncate(0)
                begun = blob.generation
            try:
                _receive(blob, target)
            except api_errors.NotFound:
                raise DamagedTransferError("it was replaced during the download") from None
            return Downloaded(str(blob.generation), blob.content_encoding)

        return retried("read", url, attempt)

    def write(self, url: str, source: BinaryIO) -> None:
        """Upload all of `source`, replacing any object at `url`."""
        retried("write", url, lambda: _send(url, source))

    def swap(self, url: str, data: bytes, version: str | None) -> bool:
        """Write only if the object is still at the generation `version`, and say whether it was written."""
        writer = uuid.uuid4().hex

        def attempt() -> bool:
            # Looking first finds a write whose answer was lost, and serves emulators that ignore
            # preconditions. It is the precondition that decides a race.
            blob = self._look_up(url)
            if (str(blob.generation) if blob else None) == version:
                try:
                    _send(url, io.BytesIO(data), writer, int(version or 0))
                    return True
                except api_errors.PreconditionFailed:
                    blob = self._look_up(url)
            return blob is not None and (blob.metadata or {}).get(_WRITER) == writer

        return retried("write", url, attempt)

    def delete(self, url: str) -> None:
        """Delete an object if it exists."""

        def attempt() -> None:
            bucket, name = _split(url)
            with suppress(api_errors.NotFound):
                bucket.delete_blob(name, **once())

        retried("delete", url, attempt)
