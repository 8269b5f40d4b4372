"""This module says which files a job reads, and which of their columns."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

from trainer import storage
from trainer.config import Files, Job
from trainer.data.file_order import in_order
from trainer.data.findings import Decisions
from trainer.errors import InputError
from trainer.formats import ColumnKind, Reading
from trainer.storage import DataFile, layout
from trainer.storage.tables import with_commits

SOURCES = "sources"  # the cache's folder for Python sources that are stored as files


@dataclass(frozen=True)
class Listing:
    """A Listing names the files of a run with their versions, so that every worker and attempt reads the same."""

    files: list[DataFile]
    static: list[list[DataFile]] = field(default_factory=list)  # the files of each table
    held: dict[str, list[str]] = field(default_factory=dict)  # part: the urls that `split` gives it
    joined: list[list[DataFile]] = field(default_factory=list)
    plan: list[DataFile] = field(default_factory=list)
    is_complete: bool = True  # whether `files` are all the data, so that a series that they lack is a new one
    decisions: Decisions = field(default_factory=Decisions)  # which of their values are refused or accepted

    @property
    def all_files(self) -> list[DataFile]:
        """Return the files of the data, and those of the tables beside it."""
        return [*self.files, *chain(*self.static, *self.joined), *self.plan]

    @property
    def tables(self) -> dict[str, int | None]:
        """Return the version of each Delta table that is read, by its folder."""
        return {file.table: file.table_version for file in self.all_files if file.table}

    def to_json(self) -> dict[str, Any]:
        """Return the listing as a run stores it."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Listing":
        """Return a stored listing. Earlier releases stored the files of one static table, and no other tables."""
        static = [stored["static"]] if stored["static"] and isinstance(stored["static"][0], dict) else stored["static"]
        return cls(
            files=_data_files(stored["files"]),
            static=list(map(_data_files, static)),
            held=stored["held"],
            joined=list(map(_data_files, stored.get("joined", []))),
            plan=_data_files(stored.get("plan", [])),
            decisions=Decisions.from_json(stored.get("decisions", {})),
        )


def _data_files(stored: list[dict[str, Any]]) -> list[DataFile]:
    return [DataFile(**file) for file in stored]


def patterns_of(job: Job) -> dict[str, Sequence[str]]:
    """Return, by its key, every setting that names files for the job to read. Nothing is written where they look."""
    patterns = {"data.files": job.data.files, "data.static": job.data.static, "data.join": job.data.join}
    for part, given in (("validation", job.split.validation), ("test", job.split.test)):
        if isinstance(given, Files):
            patterns[f"split.{part}.files"] = given.files
    return patterns | {f"scaling.load.{group}": [url] for group, url in job.scaling.load.items()}


def never_data(output: str | None) -> list[str]:
    """Return the files and folders under a job's output that no pattern reads."""
    return [storage.join(output, name) for name in layout.TOP_LEVEL] if output else []


def _in_order(job: Job, files: Collection[DataFile]) -> list[DataFile]:
    """Return the files in order. That of a Delta table's is looked up only if it matters, as it takes the whole log."""
    matters = job.data.duplicates == "last" or {"first", "last"} & set(job.data.aggregate.values())
    return in_order(with_commits(files) if matters else files)


def list_tables(job: Job, plan: str | None = None) -> Listing:
    """Return a listing of the tables beside the data, without the data's own files."""
    found: list[DataFile] = []

    def table(pattern: str, key: str) -> list[DataFile]:
        files = _in_order(job, storage.find_files([pattern], key=key, exclude=never_data(job.output), earlier=found))
        found.extend(files)
        return files

    return Listing(
        files=[],
        static=[table(pattern, "data.static") for pattern in job.data.static],
        joined=[table(pattern, "data.join") for pattern in job.data.join],
        plan=table(plan, "--plan") if plan else [],
    )


def list_files(job: Job, plan: str | None = None) -> Listing:
    """Return the files that the job reads now, with each Delta table at one version."""
    if not job.data.files:
        raise InputError("The job names no data.files; add them, or pass a source.")
    tables, marker = list_tables(job, plan), job.data.ready_marker
    exclude = [file.url for file in tables.all_files]
    if not job.data.files[0].startswith(storage.join(job.output or "", "cache", SOURCES)):
        exclude += never_data(job.output)
    found: list[DataFile] = []
    held: dict[str, list[str]] = {}
    for part, setting in (("test", job.split.test), ("validation", job.split.validation)):
        if isinstance(setting, Files):
            part_files = storage.find_files(
                setting.files, marker, f"split.{part}.files", exclude, earlier=tables.all_files + found
            )
            held, found = {part: [file.url for file in part_files]} | held, found + part_files
    if both := set(held.get("validation", ())) & set(held.get("test", ())):
        raise InputError(f"{min(both)} is in both split.validation and split.test; give it to one.")
    found += storage.find_files(job.data.files, marker, exclude=exclude, earlier=tables.all_files + found)
    files = _in_order(job, {file.url: file for file in found}.values())
    return replace(tables, files=files, held=held, decisions=Decisions.load(job.output))


def kinds_of(job: Job) -> dict[str, ColumnKind]:
    """Return every column whose values the job uses, with the type that it is read as."""
    columns = job.columns
    copied: dict[str, ColumnKind] = dict.fromkeys(columns.keep + job.split.by, "text")
    copied |= {name: "text" for name in job.forecast.columns if name not in columns.series}
    return copied | {name: columns.type_of(name) for name in columns.inputs + columns.target + columns.beside}


def reading_for(
    job: Job, from_static: Collection[str] = (), joined: Collection[str] = (), targets_needed: bool = True
) -> Reading:
    """Return what to read from the data files. They may lack the `joined` columns."""
    columns = job.columns
    values = {
        name: kind
        for name, kind in kinds_of(job).items()
        if name not in from_static and (name not in columns.series or kind == "number" or name in columns.target)
    }
    needed = {*columns.inputs, *columns.planned, *job.forecast.columns}
    optional = frozenset(joined) | (set() if targets_needed else set(values) - needed)
    reading = Reading(job.data, values, columns.series, columns.time, columns.recode, optional, columns.target[0])
    return replace(reading, defaulted=frozenset(columns.defaults) - {reading.target})
