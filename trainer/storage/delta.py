"""A Delta table's log says which of the files in its folder hold its rows.

The log is copied to a temporary folder, and the library is given only that. It would otherwise look for credentials
and endpoints in its own way.
"""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from trainer.errors import InputError, RetryableError
from trainer.storage import operations
from trainer.storage.entries import join

if TYPE_CHECKING:
    from deltalake import DeltaTable

LOG = "_delta_log"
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


def read_snapshot(url: str, version: int | None = None) -> Snapshot:
    """Return the given version of the Delta table in the folder `url`, or the newest if `version` is None."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{url} is a Delta table, which is read through its log. Install what that needs: "
            "pip install 'shardfit[delta]'."
        ) from None
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        operations.download_files(join(url, LOG), _needed(join(url, LOG), version), Path(folder, LOG))
        try:
            table = DeltaTable(folder, version=version)
            _check_features(url, table)
            return Snapshot(url, table.version(), list(_live_files(url, table)), _instants(table))
        except (InputError, RetryableError):
            raise
        except Exception as error:  # The library raises several kinds, a bare Exception among them.
            reason = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).replace(folder, url).split())[:300]
            raise InputError(f"Cannot read the log of the Delta table {url} ({reason}). {_EXPORT}") from None


def commits_of(url: str, version: int, files: Iterable[str]) -> dict[str, list[int]]:
    """Return, for each of these files of a table, the first and the last version that may have written its rows.

    They are one version for a file that was appended. A file that took the place of others, as in OPTIMIZE or UPDATE,
    may hold rows as old as theirs.
    """
    log = join(url, LOG)
    listed = (entry.url.removeprefix(f"{log}/") for entry in operations.list_under(log))
    names = sorted(name for name in listed if re.fullmatch(r"\d{20}\.json", name) and int(name[:20]) <= version)
    expired = [-1, int(names[0][:20]) - 1 if names else version]
    found: dict[str, list[int]] = {}
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        operations.download_files(log, names, Path(folder))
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


def _needed(log: str, version: int | None) -> list[str]:
    """Return the names in the log from its last checkpoint on, since a long history is costly to fetch."""
    last = operations.read_json(join(log, "_last_checkpoint"))
    first = last.get("version", 0) if isinstance(last, dict) else 0
    first = first if version is None or first <= version else 0
    names = [entry.url.removeprefix(f"{log}/") for entry in operations.list_under(log)]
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


def _live_files(url: str, table: "DeltaTable") -> Iterator[LiveFile]:
    actions = pa.table(table.get_add_actions(flatten=True))

    def column(name: str, kind: pa.DataType) -> list[str | None]:
        values = actions[name].cast(kind) if name in actions.column_names else pa.nulls(len(actions))
        return list(values.to_pylist())

    partitions = {name: column(f"partition.{name}", pa.string()) for name in table.metadata().partition_columns}
    # A column without statistics in a file may have been added to the table later, so the file may lack it.
    counts = {field.name: column(f"null_count.{field.name}", pa.string()) for field in table.schema().fields}
    removed = column("deletion_vector.cardinality", pa.string())
    for row, path in enumerate(map(str, column("path", pa.string()))):
        if re.match(r"/|\w+:/", path) or ".." in unquote(path).split("/"):
            raise InputError(
                f"The Delta table {url} has rows outside its folder, in {path}, as a shallow clone does. "
                "Name the table that it was cloned from, or make a deep clone."
            )
        absent: dict[str, str | None] = {name: None for name, values in counts.items() if values[row] is None}
        constants = absent | {name: values[row] for name, values in partitions.items()}
        yield LiveFile(join(url, unquote(path)), constants, int(removed[row] or 0))
