"""A table format keeps removed rows in its folder.

So Delta is read through its log, and Hudi and Iceberg are refused.
"""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from trainer.errors import AccessError, InputError
from trainer.storage.entries import DataFile, Entry, folder_columns, join
from trainer.storage.operations import stat, store_of

if TYPE_CHECKING:
    from trainer.storage.delta import Snapshot

# The folder above one of these may be a table's.
_SIGN = re.compile(r"/(_delta_log|\.hoodie|metadata)/")
_ICEBERG = re.compile(r"\.metadata\.json(\.gz)?$")


def possible_table(url: str) -> str | None:
    """Return the folder that may be a table if this URL lies in a table's metadata folder, and otherwise None.

    A folder's URL must end in `/`.
    """
    signs = list(_SIGN.finditer(url))
    return url[: signs[-1].start()] if signs else None


class TableVersions:
    """TableVersions finds out which of a job's folders are tables, and reads each at one version."""

    def __init__(self, earlier: Iterable[DataFile]) -> None:
        """Pin each table that one of the `earlier` files is from to that file's version."""
        self._versions = {file.table: file.table_version for file in earlier}
        self._found: dict[str, Snapshot | None] = {}

    def at(self, folder: str) -> "Snapshot | None":
        """Return the Delta table in this folder, or None if it is an ordinary folder."""
        if folder not in self._found:
            self._found[folder] = None
            if (kind := _kind(folder)) == "Delta":
                from trainer.storage.delta import read_snapshot

                self._found[folder] = read_snapshot(folder, self._versions.get(folder))
            elif kind:
                raise InputError(
                    f"{folder} is an {kind} table, which shardfit does not read: its files also hold rows that were "
                    "removed or replaced. Export it to plain Parquet files or to a Delta table, and name that."
                )
        return self._found[folder]


def _kind(folder: str) -> str | None:
    """Return the name of the table format in this folder, or None for an ordinary folder."""
    store = store_of(folder)
    with suppress(AccessError):  # An account may be allowed to list the data, and nothing above it.
        if store.is_folder(join(folder, "_delta_log")):  # First, since it may also carry the others' metadata.
            return "Delta"
        if store.is_folder(join(folder, ".hoodie")):
            return "Apache Hudi"
        if any(map(_ICEBERG.search, store.children(join(folder, "metadata")))):
            return "Apache Iceberg"
    return None


def with_commits(files: Collection[DataFile]) -> list[DataFile]:
    """Return the files, and give those of Delta tables their `commits`."""
    from trainer.storage.delta import commits_of

    commits: dict[str, list[int]] = {}
    for table, version in {(file.table, file.table_version or 0) for file in files if file.table}:
        commits |= commits_of(table, version, [file.url for file in files if file.table == table])
    return [replace(file, commits=commits.get(file.url, [])) for file in files]


def live_files(table: "Snapshot", wanted: Callable[[str], bool], listed: Iterable[Entry]) -> list[DataFile]:
    """Return the table's files whose URLs are `wanted`. Those that are not among the `listed` are looked up."""
    entries, files = {entry.url: entry for entry in listed}, []
    for live in table.files:
        if not wanted(live.url):
            continue
        if live.removed_rows:
            raise InputError(
                f"The Delta table {table.url} removes {live.removed_rows:,} rows of {live.url} by a deletion vector, "
                "which shardfit does not read. Rewrite such files with REORG TABLE ... APPLY (PURGE), and set "
                "delta.enableDeletionVectors to false."
            )
        if not (entry := entries.get(live.url) or stat(live.url)):
            raise InputError(
                f"{live.url} is gone, and version {table.version} of its Delta table needs it. "
                "Restore it, or repair the table with FSCK REPAIR TABLE."
            )
        folders = folder_columns(table.url) | live.constants
        files.append(
            replace(
                DataFile.of(entry),
                folders=folders,
                instants=table.instants,
                table=table.url,
                table_version=table.version,
            )
        )
    return files
