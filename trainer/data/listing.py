"""Which files a job reads, and which of their columns."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from trainer import storage
from trainer.config import Files, Job
from trainer.errors import InputError
from trainer.formats import Kind, Reading
from trainer.storage import DataFile

SOURCES = "sources"  # in the cache: Python sources, stored as files
_WRITTEN = ("cache", "runs", "backtests", "tunes", "models", "current.json")  # under the output


@dataclass(frozen=True)
class Listing:
    """The listing that all workers, and every restart of a run, go by."""

    files: list[DataFile]
    static: list[DataFile] = field(default_factory=list)
    held: dict[str, list[str]] = field(default_factory=dict)  # part: the urls that `split` gives it

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Listing":
        files, static = ([DataFile(**file) for file in stored[key]] for key in ("files", "static"))
        return cls(files, static, stored["held"])


def list_static(job: Job) -> list[DataFile]:
    return storage.find_files([job.data.static], key="data.static") if job.data.static else []


def list_files(job: Job) -> Listing:
    if not job.data.files:
        raise InputError("The job names no data.files; add them, or pass a source.")
    static = list_static(job)
    exclude = [file.url for file in static]
    if job.output and not job.data.files[0].startswith(storage.join(job.output, "cache", SOURCES)):
        exclude += [storage.join(job.output, name) for name in _WRITTEN]
    files = {file.url: file for file in storage.find_files(job.data.files, job.data.ready_marker, exclude=exclude)}
    held: dict[str, list[str]] = {}
    for part, given in (("validation", job.split.validation), ("test", job.split.test)):
        if isinstance(given, Files):
            found = storage.find_files(given.files, job.data.ready_marker, f"split.{part}.files", exclude)
            held[part] = [file.url for file in found]
            files = {file.url: file for file in found} | files
    if both := set(held.get("validation", ())) & set(held.get("test", ())):
        raise InputError(f"{min(both)} is in both split.validation and split.test; give it to one.")
    return Listing([files[url] for url in sorted(files)], static, held)


def kinds_of(job: Job) -> dict[str, Kind]:
    """Every column whose values the job uses."""
    columns = job.columns
    copied: dict[str, Kind] = dict.fromkeys(columns.keep + job.split.by, "text")
    return copied | {name: columns.type_of(name) for name in columns.inputs + columns.target}


def reading_for(job: Job, from_static: Collection[str] = (), targets_needed: bool = True) -> Reading:
    """What to read from the data files. The static table and the series' id supply the other columns."""
    columns = job.columns
    values = {
        name: kind
        for name, kind in kinds_of(job).items()
        if name not in from_static and (name not in columns.series or kind == "number" or name in columns.target)
    }
    optional = frozenset() if targets_needed else frozenset(values) - set(columns.inputs)
    return Reading(job.data, values, columns.series, columns.time, columns.recode, optional, columns.target[0])
