"""This module holds what the stores for all kinds of bucket share: the ways to download a whole object."""

import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainer.compression import check_stream, inflated, is_gzip
from trainer.storage.entries import ChangedError, Entry, NotFoundError
from trainer.storage.local import explained, replacing


class Downloaded(NamedTuple):
    """Downloaded says which version of an object has arrived, and with which `Content-Encoding`."""

    version: str
    encoding: str | None


class BucketStore(ABC):
    """A BucketStore is the part of a store that is the same for every cloud."""

    def __init__(self) -> None:
        self._known_buckets: set[str] = set()  # A 404 does not say whether the object or its bucket is missing.

    @abstractmethod
    def stat(self, url: str) -> Entry | None:
        """Return the entry of the object at `url`, or None for a folder or a missing object."""

    @abstractmethod
    def _download(self, url: str, target: BinaryIO, version: str | None = None) -> Downloaded | None:
        """Fill `target` with an object's verified bytes, or return None if the object or that version is missing."""

    def read_versioned(self, url: str) -> tuple[bytes, str] | None:
        """Return an object's bytes and its version, or None if it is missing."""
        data = io.BytesIO()
        found = self._download(url, data)
        return (data.getvalue(), found.version) if found else None

    def download(self, url: str, target: BinaryIO) -> None:
        """Copy an object's stored bytes into `target`."""
        if self._download(url, target) is None:
            raise NotFoundError.at(url)

    @contextmanager
    def fetched(self, entry: Entry) -> Iterator[Path]:
        """Yield a temporary copy of the entry's version, or raise ChangedError if that is gone.

        Its name ends as the URL does, since readers go by the suffixes.
        """
        with explained("write", "a temporary folder"):
            scratch = tempfile.TemporaryDirectory(prefix="shardfit-")
        with scratch as folder:
            path = Path(folder, entry.url.rpartition("/")[2][-60:])
            with explained(f"copy {entry.url} to", path):
                with path.open("w+b") as file:
                    found = self._download(entry.url, file, entry.version)
                if found is None:
                    raise ChangedError.since(entry, self.stat(entry.url))
                if found.encoding == "gzip":  # as `gcloud storage cp --gzip-local` stores it
                    _undo_gzip_encoding(path, entry.url)
            yield path


def _undo_gzip_encoding(path: Path, url: str) -> None:
    """Rewrite the download at `path` to be what its name says: `x.csv` plain, and `x.csv.gz` gzipped once."""
    with path.open("rb") as stored, inflated(stored, url) as content:
        if content is stored or (url.lower().endswith(".gz") and not is_gzip(content)):
            return
    with path.open("rb") as stored, replacing(path) as plain, inflated(stored, url) as content:
        while chunk := content.read(1 << 20):
            check_stream(url, content)
            plain.write(chunk)
