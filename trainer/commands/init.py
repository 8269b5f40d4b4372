"""`init`: a commented job file, drafted from a sample of the data."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from trainer import storage
from trainer.config import Data, Job, document
from trainer.config.times import DAY, HOUR, Duration
from trainer.errors import InputError
from trainer.formats import Reading, guess, read_file
from trainer.formats.names import candidates, locate
from trainer.formats.profile import Profile, profile
from trainer.formats.sample import sample
from trainer.formats.values.texts import as_text
from trainer.storage import DataFile

_FILES = 12  # sampled, from all over the list
_CELLS = 1_500_000  # kept of them in all
_INPUTS = ("features", "static", "known_future")
_COLUMN_KEYS = ("series", "time", "target", *_INPUTS, "keep", "types", "recode", "fill", "defaults")
_WIDTH = 100


@dataclass
class _Draft:
    """Settings, with a remark above some. What the user has set stands, and gets no remark."""

    settings: dict[str, Any]
    remarks: dict[str, str] = field(default_factory=dict)

    def propose(self, path: str, value: object, remark: str = "") -> None:
        section, key = path.split(".")
        if value and key not in self.settings.setdefault(section, {}):
            self.settings[section][key] = value
            self.remarks[path] = remark

    def names(self, key: str) -> tuple[str, ...]:
        given = self.settings.get("columns", {}).get(key)
        return () if given is None else tuple(map(str, given if isinstance(given, list | tuple) else [given]))

    @property
    def data(self) -> Data:
        try:
            return Data.model_validate(self.settings["data"])
        except ValidationError as error:
            raise InputError(f"--set data: {document.explain(error, Data)}") from None


def draft(patterns: Sequence[str], overrides: Sequence[str]) -> str:
    """The text of a job file. The overrides steer the reading, and are part of it."""
    settings: dict[str, Any] = {"data": {"files": list(patterns)}, "columns": {}}
    for override in overrides:
        document.apply(settings, override)
    for section in ("data", "columns", "window"):
        if not isinstance(settings.get(section, {}), dict) and (section != "window" or settings[section]):
            raise InputError(f"--set {section}: it holds keys; set one of them, as {section}.KEY=VALUE.")
    job = _Draft(settings)
    static = storage.find_files([job.data.static], key="data.static") if job.data.static else []
    files = storage.find_files(job.data.files, job.data.ready_marker, exclude=[file.url for file in static])
    columns, first = _sampled(files, job)
    _spell_as_given(job, columns, first.url)
    _propose_series(job, columns, first)
    _propose_columns(job, columns, static)
    name = settings.setdefault("name", _name(first if len(files) == 1 else None, files[0].url))
    if settings.setdefault("output", output := f"output/{name}") == output:
        job.remarks["output"] = "A folder, or gs://BUCKET/PATH. Local paths are relative to this file."
    settings = {key: settings[key] for key in (*Job.model_fields, *settings) if settings.get(key) is not None}
    try:
        Job.model_validate(settings)
    except ValidationError as error:
        raise InputError(f"Cannot draft a job: {document.explain(error, Job)}") from None
    order = (*_COLUMN_KEYS, *settings["columns"])
    settings["columns"] = {key: settings["columns"][key] for key in order if key in settings["columns"]}
    heading = f"Drafted from {len(columns.files):,} rows. Read it through, then run `shardfit check` on it."
    return "\n".join([*_comment(heading, ""), *_lines(settings, job.remarks)]) + "\n"


def _sampled(files: Sequence[DataFile], job: _Draft) -> tuple[guess.Columns, DataFile]:
    """The columns of the first file that has rows, from the first rows of several files."""
    chosen = [files[at] for at in np.unique(np.linspace(0, len(files) - 1, _FILES).round().astype(int))]
    parts: dict[str, list[pa.Array]] = {}
    used: list[DataFile] = []
    counts = []
    for file in chosen:
        with storage.fetched(file) as path:
            found = sample(path, file.url, job.data)
        if found is None or not len(found.cells.lines):
            continue
        if not used:
            job.propose("data.names", found.settings.get("names"), "No header was found: name the columns.")
            job.propose("data.skip_rows", found.settings.get("skip_rows"))
        rows = min(len(found.cells.lines), max(200, _CELLS // len(chosen) // (len(found.cells.columns) + 1)))
        folders = {key: pa.repeat(pa.scalar(value, pa.string()), rows) for key, value in file.folders.items()}
        cells = folders | found.cells.columns
        parts = parts or {name: [] for name in cells}
        places, arrays = candidates(list(cells), parts), list(cells.values())
        if len(places) < len(parts):  # a job's columns must be in every file
            if not places:
                raise InputError(f"{file.url} and {used[0].url} have no column in common; name files of one kind.")
            parts = {name: parts[name] for name in parts if name in places}
        for name, (place, *_) in places.items():
            column = arrays[place][:rows]
            parts[name].append(column if pa.types.is_nested(column.type) else as_text(column))
        used.append(file)
        counts.append(rows)
    if not used or not parts:
        raise InputError(f"{chosen[0].url} has no rows under a header to draft a job from.")
    data, profiles = job.data, {}
    for name, arrays in parts.items():
        alike = all(array.type == arrays[0].type for array in arrays)
        column = pa.concat_arrays(arrays) if alike else next(each for each in arrays if each.type != pa.string())
        profiles[name] = profile(column, data.missing, data.decimal, data.list_separator)
    return guess.Columns(profiles, np.repeat(np.arange(len(used)), counts)), used[0]


def _spell_as_given(job: _Draft, columns: guess.Columns, url: str) -> None:
    """Check the columns that the user has named, and go on under the user's spelling of them."""
    needed = [name for key in ("series", "time", "target", "features") for name in job.names(key)]
    needed = [name for name in needed if name != "_file"]
    named = {*needed, *(name for key in (*_INPUTS, "keep") for name in job.names(key))}
    spelling = {place: name for name, place in locate(url, list(columns.profiles), named, needed).items()}
    profiles = {spelling.get(place, name): each for place, (name, each) in enumerate(columns.profiles.items())}
    columns.profiles.clear()
    columns.profiles.update(profiles)


def _propose_series(job: _Draft, columns: guess.Columns, first: DataFile) -> None:
    given = job.settings["columns"]
    time = job.names("time") if "time" in given else guess.time_columns(columns)
    if not time or job.settings.get("window", {}) is None:
        return
    series = job.names("series") if "series" in given else guess.series_columns(columns, time)
    if series is None and "time" not in given:
        return
    try:
        rhythm = guess.rhythm(columns, series or (), time, job.data, first.url)
    except InputError:  # the file itself gives the message its true line, or settles the doubt further down
        with storage.fetched(first) as path:
            next(read_file(path, first.url, Reading(job.data, {}, time=time), first.folders), None)
        rhythm = None
    if "time" not in given and rhythm and rhythm.regular < 0.5:
        return
    job.propose("columns.time", time)
    one_each = "Each file is one series." if series == ("_file",) else ""
    job.propose("columns.series", series, one_each)
    if series is None:
        job.remarks["columns.time"] = "Rows share times, so there is no window. If they are series, name the id."
        return
    length, step = 24, ""
    if rhythm:
        usual = 96 if rhythm.step < HOUR else 48 if rhythm.step < DAY else 28 if rhythm.step == DAY else 12
        length = max(1, min(usual if rhythm.dated else 24, rhythm.rows // 4))
        monthly = rhythm.step >= 28 * DAY
        step = f" of {Duration(rhythm.step)}" if rhythm.dated and not monthly else ""
    job.propose("window.length", length, f"Steps{step} that the model looks back on.")
    job.propose("window.horizon", 1, "Steps that it predicts.")
    if rhythm and rhythm.step == DAY and rhythm.regular < 0.85:
        job.propose("window.step", "observed", "Some days never have a row, as weekends do in trading.")


def _propose_columns(job: _Draft, columns: guess.Columns, static: Sequence[DataFile]) -> None:
    over_time = bool(job.settings.get("window"))
    keys = job.names("series") + job.names("time")
    profiles = {name: each for name, each in columns.profiles.items() if name not in keys}
    separators = [each.separator for each in profiles.values() if each.separator]
    separator = job.data.list_separator or max(separators, key=separators.count, default=None)
    reasons = {name: guess.unused(name, each, columns) for name, each in profiles.items()}
    reasons |= {name: "lists of another form" for name in profiles if profiles[name].separator not in (None, separator)}
    usable = {name: each for name, each in profiles.items() if not reasons[name]}
    if not job.names("target"):
        job.propose("columns.target", [guess.target(usable, over_time)], "A GUESS: name the column to predict.")
    targets = job.names("target")
    looks_back = over_time and job.settings["window"].get("lead", 1) != 0
    if not looks_back:
        reasons |= dict.fromkeys(guess.giving_away(usable, targets), "the target in other units")
    placed = {name for key in ("static", "known_future", "keep") for name in job.names(key)}
    features = [
        name for name in profiles if name not in placed and (looks_back if name in targets else not reasons[name])
    ]
    left_out: dict[str, list[str]] = {}
    for name in profiles:
        if (reason := reasons[name]) and name not in placed and name not in targets:
            left_out.setdefault(reason, []).append(name)
    remark = " ".join(f"Left out as {reason}: {_some(names)}." for reason, names in left_out.items())
    job.propose("columns.features", features, remark)
    if static:
        profiles |= _propose_static(job, static[0], columns)
    inputs = [name for key in _INPUTS for name in job.names(key)]
    used = {name: profiles[name] for name in dict.fromkeys([*inputs, *targets]) if name in profiles}
    _propose_reading(job, used, inputs, over_time)


def _propose_static(job: _Draft, file: DataFile, columns: guess.Columns) -> dict[str, Profile]:
    data = job.data.model_copy(update={"names": (), "skip_rows": 0, "delimiter": None})
    with storage.fetched(file) as path:
        found = sample(path, file.url, data)
    if found is None:
        raise InputError(f"The static table {file.url} has no rows.")
    profiles = {
        name: profile(column, data.missing, data.decimal, data.list_separator)
        for name, column in found.cells.columns.items()
        if not candidates([name], columns.profiles)
    }
    table = guess.Columns(profiles, np.zeros(len(found.cells.lines), np.int64))
    complete = [name for name, each in profiles.items() if each.holds == "number" and not each.missing_share]
    chosen = [name for name in complete if not guess.unused(name, profiles[name], table)]
    job.propose("columns.static", chosen, "The static table's numbers that no series lacks.")
    return profiles


def _propose_reading(job: _Draft, used: Mapping[str, Profile], inputs: Sequence[str], over_time: bool) -> None:
    """Types, markers and remedies for holes, for the columns in use."""
    given, targets = job.settings["columns"], job.names("target")
    types: dict[str, str] = {}
    for name, each in used.items():
        two_classes = each.is_whole and each.distinct == 2 and targets == (name,) and not over_time
        if each.holds.endswith("list"):
            types[name] = each.holds
        elif two_classes or each.holds not in ("number", "empty"):
            types[name] = "category"
    if isinstance(given.get("types", {}), dict) and (types := types | given.get("types", {})):
        given["types"] = types
    classes = {name: used[name].texts for name in targets if name in used and types.get(name) == "category"}
    respelt = {name: found for name, texts in classes.items() if (found := guess.respellings(texts))}
    job.propose("columns.recode", respelt, "These seem to be one class, spelt in two ways.")
    separators = [each.separator for name, each in used.items() if each.separator and "list" in types[name]]
    job.propose("data.list_separator", next(iter(separators), None))
    markers = list(dict.fromkeys(marker for each in used.values() for marker in each.markers))
    job.propose("data.missing", markers, "These seem to mean missing; remove any that is a real value.")
    numeric = {name: each for name, each in used.items() if types.get(name, "number") == "number"}
    if odd := [f"{each.odd[:40]!r} in {name}" for name, each in numeric.items() if each.odd]:
        job.remarks["data.files"] = f"Not numbers: {', '.join(odd)}. See data.missing and data.max_bad_rows."
    holed = {name: each for name, each in numeric.items() if name in inputs and each.missing_share}
    if over_time:
        remark = "Steps to carry a last value forward; a value that is still missing drops its windows."
        job.propose("columns.fill", dict.fromkeys(holed, 6), remark)
        return
    medians = {
        name: float(f"{np.nanmedian(each.values):.6g}") for name, each in holed.items() if each.values is not None
    }
    job.propose("columns.defaults", medians, "The sample's medians; without one, a missing value drops its row.")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")


def _name(only: DataFile | None, url: str) -> str:
    folders = [level for level in url.split("/")[:-1] if "=" not in level]
    return re.sub(r"[\W_]+", "-", only.name if only else folders[-1]).strip("-").lower() or "job"


def _lines(settings: Mapping[str, Any], remarks: Mapping[str, str], section: str = "") -> Iterator[str]:
    indent = "  " * bool(section)
    for key, value in settings.items():
        yield from _comment(remarks.get(f"{section}.{key}".lstrip("."), ""), indent)
        line = f"{indent}{_flow(key)}: {_flow(value)}"
        if isinstance(value, dict) and value and not section:
            yield f"{_flow(key)}:"
            yield from _lines(value, remarks, key)
        elif len(line) <= _WIDTH or not isinstance(value, dict | list | tuple):
            yield line
        else:
            yield f"{indent}{_flow(key)}:"
            yield from _wrapped(value, indent + "  ")


def _wrapped(value: Mapping[str, Any] | Sequence[Any], indent: str) -> list[str]:
    """A map with one entry a line, or a list over as few lines as it needs."""
    if isinstance(value, Mapping):
        return [f"{indent}{_flow(key)}: {_flow(item)}" for key, item in value.items()]
    lines = [f"{indent}["]
    for item in map(_flow, value):
        if len(lines[-1]) + len(item) > _WIDTH and lines[-1].endswith(" "):
            lines[-1:] = [lines[-1].rstrip(), f"{indent} "]
        lines[-1] += f"{item}, "
    return [*lines[:-1], lines[-1].removesuffix(", ") + "]"]


def _comment(text: str, indent: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return [f"{indent}# {line}" for line in textwrap.wrap(printable, _WIDTH, break_on_hyphens=False)]


def _flow(value: object) -> str:
    """A value as YAML on one line. A text is quoted unless every YAML reader takes it for that text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"([^\W\d]|/)[\w./()-]*", value) and not re.fullmatch("(?i)true|false|null|yes|no|on|off", value):
        return value
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped) + '"'
