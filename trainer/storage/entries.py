"""All stores share what is defined here: URLs, file entries and errors."""

import mimetypes
import os
from dataclasses import dataclass, field
from urllib.parse import unquote

from trainer.errors import RetryableError, ShardfitError


@dataclass(frozen=True)
class Entry:
    """An Entry describes one version of a file."""

    url: str
    size: int
    version: str  # The generation or the ETag in a bucket; made of the size and times on a disk.
    modified: float  # Seconds since the epoch.


@dataclass(frozen=True)
class DataFile(Entry):
    """A DataFile is an Entry of a job's data, with what its path and its table say about it."""

    name: str  # Its path below the patterns' common folder, without data suffixes.
    folders: dict[str, str | None]  # Columns that it need not hold itself: from `key=value` folders, or a table's log.
    table: str | None = None  # The Delta table that it is part of, if any.
    table_version: int | None = None  # The version of that table.
    instants: dict[str, bool] = field(default_factory=dict)  # By its table's column of timestamps: whether in UTC.
    # The first and the last version of that table in which its rows may have been written, if they were looked up.
    commits: list[int] = field(default_factory=list)

    def __hash__(self) -> int:
        return hash((self.url, self.version))

    @classmethod
    def of(cls, entry: Entry) -> "DataFile":
        """Return the entry as a data file. Its name stays empty until `find_files` knows all the files."""
        return cls(
            entry.url, entry.size, entry.version, entry.modified, "", folder_columns(entry.url.rpartition("/")[0])
        )


def folder_columns(folder: str) -> dict[str, str | None]:
    """Return the columns that the `key=value` levels of a folder's path stand for."""
    levels = (level.partition("=") for level in folder.split("/"))
    return {
        unquote(column): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for column, equals, value in levels
        if column and equals
    }


class NotFoundError(RetryableError):
    """A file that should exist is missing."""

    @classmethod
    def at(cls, url: str) -> "NotFoundError":
        """Return the error for a missing file at this URL."""
        return cls(f"{url} does not exist.")


class DiskFullError(RetryableError):
    """There is no room for a write."""


class TooShortError(ShardfitError):
    """A file ends before the range that was asked for."""


class DamagedJsonError(ShardfitError):
    """A file that should hold JSON does not."""


class ChangedError(ShardfitError):
    """A file was changed or deleted after it was listed."""

    @classmethod
    def since(cls, listed: Entry, now: Entry | None) -> "ChangedError":
        """Return the error that shows the listed version beside the present one. `now` is None if the file is gone."""
        found = f"is now version {now.version} of {now.size:,} bytes" if now else "is gone"
        return cls(
            f"{listed.url} changed after it was listed: it was version {listed.version} "
            f"of {listed.size:,} bytes, and {found}. Start a new run to use the data as it is now."
        )


def too_short(url: str, length: int, end: int) -> ShardfitError:
    """Return the error for a file of `length` bytes of which `end` are needed."""
    return TooShortError(f"{url} is cut short: it has {length:,} bytes where {end:,} are needed.")


def is_remote(url: str) -> bool:
    """Say whether a URL is in a bucket rather than on a disk."""
    return url.startswith(("gs://", "s3://", "az://"))


def join(url: str, *parts: str) -> str:
    """Return the URL of `parts` below `url`."""
    below = [part.strip("/") for part in parts if part.strip("/")]
    return "/".join([url.rstrip("/"), *below]) if below else url


def tidy(url: str) -> str:
    """Return a URL as listings spell it: without a closing slash, and absolute if it is a local path."""
    return url.rstrip("/") if "://" in url else os.path.abspath(url)


def content_type(name: str) -> str:
    """Return the MIME type to store an object of this name with."""
    kind, compression = mimetypes.guess_type(name)
    return kind if kind and not compression else "application/octet-stream"
