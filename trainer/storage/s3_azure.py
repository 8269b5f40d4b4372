"""This is the store for S3, for services that speak its protocol, and for Azure Blob Storage."""

import itertools
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from obstore import exceptions

from trainer.storage.buckets import BucketStore, Downloaded
from trainer.storage.entries import Entry, NotFoundError, content_type, too_short
from trainer.storage.globs import is_hidden
from trainer.storage.retries import UPLOAD_CHUNK, DamagedTransferError
from trainer.storage.s3_azure_client import Client, retried, split, status_of

if TYPE_CHECKING:
    from obstore import GetOptions, GetResult, ObjectMeta, PutMode

_WRITER = "shardfitwriter"  # The metadata key by which a swap recognises its own write. Azure allows no dash.
_PARTS_AT_ONCE = 2


def _version(meta: "ObjectMeta") -> str:
    return (meta["e_tag"] or "").strip('"')  # Azure's listings leave the quotes out.


def _entry(url: str, meta: "ObjectMeta") -> Entry:
    scheme, bucket, _ = split(url)
    modified = meta["last_modified"].replace(microsecond=0)  # Only a listing has fractions.
    return Entry(f"{scheme}://{bucket}/{meta['path']}", meta["size"], _version(meta), modified.timestamp())


class ObjectStore(BucketStore):
    """An ObjectStore is the store for s3:// and az:// URLs. A file's version is its ETag."""

    def _get(self, client: Client, url: str, options: "GetOptions | None" = None) -> "GetResult | None":
        """Request an object, and return None if it is missing. A missing bucket is an error."""
        scheme, bucket, name = split(url)
        with suppress(FileNotFoundError):
            if name and not name.endswith("/"):
                try:
                    return client.get(name, options=options)
                except exceptions.BaseError as error:
                    if options and options.get("head") and status_of(error) in (400, 403):  # A GET's body says why.
                        client.get(name, options={"range": (0, 1)})
                    raise
        if (known := f"{scheme}://{bucket}") not in self._known_buckets:  # It may be the bucket that is missing.
            try:
                next(client.list(name.rstrip("/") or None, chunk_size=1), None)
            except exceptions.BaseError as error:
                if status_of(error) != 403:  # It exists, though this account may not list it.
                    raise
            self._known_buckets.add(known)
        return None

    def stat(self, url: str) -> Entry | None:
        """Return the entry of the object at `url`, or None for a folder or a missing object."""
        found = retried("read", url, lambda client, _: self._get(client, url, {"head": True}))
        return _entry(url, found.meta) if found else None

    def is_folder(self, url: str) -> bool:
        """Say whether any object lies below `url`."""
        return bool(retried("list", url, lambda client, name: next(client.list(name or None, chunk_size=1), None)))

    def children(self, folder: str, limit: int | None = None) -> list[str]:
        """Return the first `limit` names directly in a folder. Those of sub-folders end in `/`."""
        found = retried("list", folder, lambda client, name: client.list_with_delimiter(name or None))
        own = split(folder)[2]  # The name of the folder's own placeholder object.
        paths = [meta["path"] for meta in found["objects"] if meta["path"] != own]
        folders = [path.rpartition("/")[2] + "/" for path in found["common_prefixes"]]
        return sorted([path.rpartition("/")[2] for path in paths] + folders)[:limit]

    def walk(self, folder: str, start: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        """Yield the objects below a folder whose paths begin with `start`. A listing is flat, so `enter` is unused."""
        ranged = bool(start) and not is_hidden(start) and folder.startswith("s3://")

        def listed(client: Client, name: str) -> "Sequence[ObjectMeta]":
            if not ranged:
                return client.list(name or None).collect()
            # obstore takes only a folder for a prefix. S3 lists in order, and can begin after a name.
            prefix = f"{name}/{start}" if name else start
            later = itertools.chain.from_iterable(client.list(name or None, offset=prefix))
            return list(itertools.takewhile(lambda meta: meta["path"].startswith(prefix), later))

        entries = [_entry(folder, meta) for meta in retried("list", folder, listed)]
        if ranged and (first := self.stat(f"{folder}/{start}")):
            entries.append(first)
        parents = {entry.url.rpartition("/")[0] for entry in entries}
        for entry in entries:
            # obstore drops the slash that ends a folder's placeholder, which then looks like an empty file.
            if entry.url.startswith(f"{folder}/{start}") and (entry.size or self._is_file(entry.url, parents)):
                yield entry

    def _is_file(self, url: str, parents: set[str]) -> bool:
        """Say whether an empty object is a file rather than a folder's placeholder."""
        return url not in parents and (is_hidden(url.rpartition("/")[2]) or self.stat(url) is not None)

    def read(self, url: str, start: int, size: int | None) -> bytes:
        """Return exactly `size` stored bytes from `start`, or the whole object if `size` is None."""

        def attempt(client: Client, _: str) -> bytes:
            try:
                found = self._get(client, url, {"range": (start, start + size)} if size else None)
            except exceptions.GenericError as error:
                if status_of(error) != 416:  # It starts past the end.
                    raise
                found = self._get(client, url, {"head": True})
            if found is None:
                raise NotFoundError.at(url)
            end = found.meta["size"] if size is None else start + size
            if end > found.meta["size"]:
                raise too_short(url, found.meta["size"], end)
            data = bytes(found.bytes())
            if len(data) != end - start:
                raise DamagedTransferError(f"{len(data):,} bytes arrived in place of {end - start:,}")
            return data

        return retried("read", url, attempt)

    def _download(self, url: str, target: BinaryIO, version: str | None = None) -> Downloaded | None:
        def attempt(client: Client, _: str) -> Downloaded | None:
            found = self._get(client, url)
            if found is None or version not in (None, _version(found.meta)):
                return None
            meta, encoding = found.meta, found.attributes.get("Content-Encoding")
            target.truncate(target.seek(0))
            target.writelines(found.stream(1 << 20))
            if target.tell() != meta["size"]:
                raise DamagedTransferError(f"only {target.tell():,} of {meta['size']:,} bytes arrived")
            return Downloaded(_version(meta), encoding)

        return retried("read", url, attempt)

    def write(self, url: str, source: BinaryIO) -> None:
        """Upload all of `source`, in parts if it is large, replacing any object at `url`."""

        def attempt(client: Client, name: str) -> None:
            source.seek(0)
            kind = {"Content-Type": content_type(name)}
            client.put(name, source, attributes=kind, chunk_size=UPLOAD_CHUNK, max_concurrency=_PARTS_AT_ONCE)

        retried("write", url, attempt, source.seek(0, os.SEEK_END))

    def swap(self, url: str, data: bytes, version: str | None) -> bool:
        """Write only if the object still has the ETag `version`, and say whether it was written."""
        writer = uuid.uuid4().hex
        mode: PutMode = "create" if version is None else {"e_tag": f'"{version}"'}

        def attempt(client: Client, name: str) -> bool:
            # Looking first finds a write whose answer was lost, and serves stores that let If-Match pass for
            # an absent object. It is the precondition that decides a race.
            found = self._get(client, url, {"head": True})
            if (_version(found.meta) if found else None) == version:
                with suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
                    client.put(name, data, attributes={"Content-Type": content_type(name), _WRITER: writer}, mode=mode)
                    return True
                found = self._get(client, url, {"head": True})
                if found is None and version is None:  # S3 may refuse both of two writers.
                    raise DamagedTransferError("it met another write")
            return found is not None and found.attributes.get(_WRITER) == writer

        return retried("write", url, attempt)

    def delete(self, url: str) -> None:
        """Delete an object if it exists."""

        def attempt(client: Client, name: str) -> None:
            with suppress(FileNotFoundError):
                client.delete(name)

        retried("delete", url, attempt)
