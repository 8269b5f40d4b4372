"""A table format keeps removed rows in its folder, so Delta is read through its log, and Hudi and Iceberg are refused.

The log is copied to a temporary folder, and the library is given only that. It would otherwise look for credentials
and endpoints in its own way.
"""

import json
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from trainer.errors import AccessError, InputError, RetryableError
from trainer.storage.entries import DataFile, Entry, folder_columns, join
from trainer.storage.operations import download_files, list_under, read_json, stat, store_of

if TYPE_CHECKING:
    from deltalake import DeltaTable

_LOG = "_delta_log"
# The folder above one of these may be a table's.
_SIGN = re.compile(r"/(_delta_log|\.hoodie|metadata)/")
_ICEBERG = re.compile(r"\.metadata\.json(\.gz)?$")
# These reader features change nothing here, or are refused only where the table makes use of them.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_EXPORT = "Export the table to plain Parquet files, and name those."


@dataclass(frozen=True)
class LiveFile:
    """A LiveFile belongs to a given version of a table, unlike the replaced files that still lie beside it."""

    url: str
    constants: dict[str, str | None]  # Its partition values, and None for each column that it may lack.
    removed_rows: int  # The rows that a deletion vector marks as deleted.


@dataclass(frozen=True)
class Snapshot:
    """A Snapshot lists the files that make up one version of a Delta table."""

    url: str
    version: int
    files: list[LiveFile]
    instants: dict[str, bool]  # By column of timestamps: whether they are instants, rather than clock times.


def possible_table(url: str) -> str | None:
    """Return the folder that may be a table if this URL lies in a table's metadata folder, and otherwise None.

    A folder's URL must end in `/`.
    """
    signs = list(_SIGN.finditer(url))
    return url[: signs[-1].start()] if signs else None


def table_at(folder: str, version: int | None) -> Snapshot | None:
    """Return this version of the Delta table in a folder, or else its newest, or None for an ordinary folder."""
    if (kind := _kind(folder)) not in ("Delta", None):
        raise InputError(
            f"{folder} is an {kind} table, which shardfit does not read: its files also hold rows that were "
            "removed or replaced. Export it to plain Parquet files or to a Delta table, and name that."
        )
    return _read_snapshot(folder, version) if kind else None


def _kind(folder: str) -> str | None:
    """Return the name of the table format in this folder, or None for an ordinary folder."""
    store = store_of(folder)
    with suppress(AccessError):  # An account may be allowed to list the data, and nothing above it.
        if store.is_folder(join(folder, _LOG)):  # First, since it may also carry the others' metadata.
            return "Delta"
        if store.is_folder(join(folder, ".hoodie")):
            return "Apache Hudi"
        if any(map(_ICEBERG.search, store.children(join(folder, "metadata")))):
            return "Apache Iceberg"
    return None


def live_files(table: Snapshot, wanted: Callable[[str], bool], listed: Iterable[Entry]) -> list[DataFile]:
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
        file = replace(DataFile.of(entry), table=table.url, table_version=table.version, instants=table.instants)
        files.append(replace(file, folders=folder_columns(table.url) | live.constants))
    return files


def _read_snapshot(url: str, version: int | None) -> Snapshot:
    """Return the given version of the Delta table in the folder `url`, or the newest if `version` is None."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{url} is a Delta table, which is read through its log. Install what that needs: "
            "pip install 'shardfit[delta]'."
        ) from None
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        download_files(join(url, _LOG), _needed(join(url, _LOG), version), Path(folder, _LOG))
        try:
            table = DeltaTable(folder, version=version)
            _check_features(url, table)
            return Snapshot(url, table.version(), list(_logged_files(url, table)), _instants(table))
        except (InputError, RetryableError):
            raise
        except Exception as error:  # The library raises several kinds, a bare Exception among them.
            reason = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).replace(folder, url).split())[:300]
            raise InputError(f"Cannot read the log of the Delta table {url} ({reason}). {_EXPORT}") from None


def _needed(log: str, version: int | None) -> list[str]:
    """Return the names in the log from its last checkpoint on, since a long history is costly to fetch."""
    last = read_json(join(log, "_last_checkpoint"))
    first = last.get("version", 0) if isinstance(last, dict) else 0
    first = first if version is None or first <= version else 0
    names = [entry.url.removeprefix(f"{log}/") for entry in list_under(log)]
    numbered = (name for name in names if re.fullmatch(r"\d{20}\.(json|checkpoint\.[\w.-]*(parquet|json))", name))
    sidecars = [name for name in names if re.fullmatch(r"_sidecars/[\w.-]+\.parquet", name)]
    return [name for name in numbered if int(name[:20]) >= first] + sidecars


def _check_features(url: str, table: "DeltaTable") -> None:
    """Refuse a table that uses a Delta feature that shardfit cannot read."""
    if (mode := table.metadata().configuration.get("delta.columnMapping.mode", "none")) != "none":
        raise InputError(
            f"The Delta table {url} uses column mapping (delta.columnMapping.mode is {mode}), "
            f"which shardfit does not read. {_EXPORT}"
        )
    if unknown := set(table.protocol().reader_features or ()) - _KNOWN_FEATURES:
        raise InputError(
            f"The Delta table {url} uses {', '.join(sorted(unknown))}, which shardfit does not read. {_EXPORT}"
        )


def _instants(table: "DeltaTable") -> dict[str, bool]:
    types = {field.name: field.type.type for field in table.schema().fields}
    return {name: kind == "timestamp" for name, kind in types.items() if kind in ("timestamp", "timestamp_ntz")}


def _logged_files(url: str, table: "DeltaTable") -> Iterator[LiveFile]:
    import pyarrow as pa

    actions = pa.table(table.get_add_actions(flatten=True))

    def column(name: str) -> list[str | None]:
        values = actions[name].cast(pa.string()) if name in actions.column_names else pa.nulls(len(actions))
        return list(values.to_pylist())

    partitions = {name: column(f"partition.{name}") for name in table.metadata().partition_columns}
    # A column without statistics in a file may have been added to the table later, so the file may lack it.
    counts = {field.name: column(f"null_count.{field.name}") for field in table.schema().fields}
    removed = column("deletion_vector.cardinality")
    for row, path in enumerate(map(str, column("path"))):
        if re.match(r"/|\w+:/", path) or ".." in unquote(path).split("/"):
            raise InputError(
                f"The Delta table {url} has rows outside its folder, in {path}, as a shallow clone does. "
                "Name the table that it was cloned from, or make a deep clone."
            )
        absent: dict[str, str | None] = {name: None for name, values in counts.items() if values[row] is None}
        constants = absent | {name: values[row] for name, values in partitions.items()}
        yield LiveFile(join(url, unquote(path)), constants, int(removed[row] or 0))


def with_commits(files: Collection[DataFile]) -> list[DataFile]:
    """Return the files, and give those of Delta tables their `commits`."""
    commits: dict[str, list[int]] = {}
    for table, version in {(file.table, file.table_version or 0) for file in files if file.table}:
        commits |= _commits_of(table, version, [file.url for file in files if file.table == table])
    return [replace(file, commits=commits.get(file.url, [])) for file in files]


def _commits_of(url: str, version: int, files: Iterable[str]) -> dict[str, list[int]]:
    """Return, for each of these files of a table, the first and the last version that may have written its rows.

    They are one version for a file that was appended. A file that took the place of others, as in OPTIMIZE or UPDATE,
    may hold rows as old as theirs.
    """
    log = join(url, _LOG)
    listed = (entry.url.removeprefix(f"{log}/") for entry in list_under(log))
    names = sorted(name for name in listed if re.fullmatch(r"\d{20}\.json", name) and int(name[:20]) <= version)
    expired = [-1, int(names[0][:20]) - 1 if names else version]
    found: dict[str, list[int]] = {}
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        download_files(log, names, Path(folder))
        for name in names:
            commit, paths, overwrites = int(name[:20]), {"add": list[str](), "remove": list[str]()}, False
            for action in map(json.loads, filter(bytes.strip, Path(folder, name).read_bytes().splitlines())):
                for kind in paths.keys() & action.keys():
                    paths[kind].append(join(url, unquote(action[kind]["path"])))
                how = action.get("commitInfo", {}).get("operationParameters") or {}
                overwrites |= how.get("mode") == "Overwrite" and not how.get("predicate")
            replaced = [] if overwrites else [found.get(path, expired)[0] for path in paths["remove"]]
            for path in paths["add"]:
                found.setdefault(path, [min(replaced, default=commit), commit])
    return {file: found.get(file, expired) for file in files}
