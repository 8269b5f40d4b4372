"""Each file is parsed once, by a task, into typed pieces in the cache."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from trainer import codec, storage
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team, threaded
from trainer.codec import Array
from trainer.config import Job
from trainer.data.cache import Cache, entry_name
from trainer.data.partition import aggregate, arrivals, grid, sketch, units
from trainer.data.partition.pieces import Contents, PieceWriter, identifying
from trainer.data.partition.units import Unit
from trainer.data.tables import as_listed
from trainer.errors import InputError
from trainer.formats import Chunk, Reading, read_file
from trainer.formats.conventions import Answers, Conventions, Evidence, alike_throughout, log_omissions, pooled, settle
from trainer.formats.csv.records import OpenQuoteError
from trainer.formats.files import Constants, is_csv
from trainer.formats.joined import SmallFile, read_files
from trainer.formats.parts import MARGIN_BYTES, FilePart, UncuttableError, count_parts
from trainer.formats.tallies import totals_among
from trainer.storage import DataFile

_FORMAT = 8  # of an entry
_NOT_PARSED_BY = {"files", "static", "join", "ready_marker", "max_bad_rows", "duplicates", "gaps", "aggregate"}
_NOT_PARSED_BY |= {"outliers"}
_ONLY_CHECKED = {"optional", "defaulted"}
_FETCHES = 16  # how many of a group's files are fetched from a bucket at once


class UnitEntry(Contents, units.FileIds):
    """A UnitEntry is what the cache stores about a unit: a file, a part of one, or a group of small ones."""

    evidence: Evidence
    lines: int  # the number of lines in a part of a CSV file, which counts them from its own start; else 0


class Parsed(UnitEntry, Unit):
    """A Parsed is a unit's metadata with its place in the listing. Its `ids` are emptied, so that less is sent."""

    url: str  # of its first file
    lines_above: int


class _Inputs(NamedTuple):
    """_Inputs holds all that decides what a file is parsed to, so its hash begins the names of the cache entries."""

    reading: dict[str, object]
    targets: tuple[str, ...]
    features: list[str] | None  # None without a window
    routed_by: list[str]
    steps: grid.Grid | None
    ways: Mapping[str, str]


@dataclass(frozen=True)
class ParsedFiles:
    """ParsedFiles lists the cache entries that hold the rows of some files, with digests of their times."""

    urls: list[str]
    units: list[Parsed]
    sketch: sketch.Sketch | None  # of all the units
    stamps: grid.Stamps | None
    tally: arrivals.RowsByTime | None
    files: Sequence[DataFile]  # those with the `urls`

    @property
    def empty(self) -> frozenset[str]:
        """Return the urls of the files without any row."""
        return frozenset(self.urls) - {self.urls[meta["files"][at]] for meta in self.units for at in meta["with_rows"]}


class Parser:
    """A Parser parses files into the cache. With `steps`, it puts each time on a step, and stores subtotals.

    With `again`, the files have been parsed before in this run, so what is left out of them is not logged again.
    """

    def __init__(
        self, job: Job, reading: Reading, cache: Cache, steps: grid.Grid | None = None, again: bool = False
    ) -> None:
        self._job, self._reading, self._cache, self._steps, self._again = job, reading, cache, steps, again
        self._ways = aggregate.ways_of(job, reading)
        self._named = {name.lower() for name in reading.columns()[0]}
        self._head: tuple[DataFile, bytes] | None = None
        self._uncuttable: set[str] = set()
        settings = {name: value for name, value in vars(reading).items() if name not in _ONLY_CHECKED}
        inputs = _Inputs(
            reading=settings | {"data": reading.data.model_dump(exclude=_NOT_PARSED_BY)},
            targets=job.columns.target,
            features=sorted({*job.columns.target, *job.columns.features}) if job.window else None,
            routed_by=identifying(job, reading),
            steps=steps,
            ways=self._ways if steps else {},
        )
        self._stem = entry_name("files", _FORMAT, inputs)

    def files(self, files: Sequence[DataFile], held: Collection[str], team: Team) -> ParsedFiles:
        """Parse the files that the cache lacks. `held` has the urls that the split gives to a part as a whole."""
        planned = team.from_chief(lambda: self._plan(files, held))
        parsed = self._with_settled_spellings(self._parse_units(planned, files, team), files, team)
        if team.is_chief and not self._again:
            log_omissions(meta["evidence"] for meta in parsed)
        _number_lines(parsed)
        return ParsedFiles(
            [file.url for file in files],
            parsed,
            sketch.merged(meta["sketch"] for meta in parsed),
            grid.merged(meta["stamps"] for meta in parsed),
            arrivals.merged(meta["tally"] for meta in parsed),
            files,
        )

    def _parse_units(self, planned: Sequence[Unit], files: Sequence[DataFile], team: Team) -> list[Parsed]:
        """Parse each unit, and then parse a file whole if its parts do not fit together."""
        by_file: dict[int, list[Parsed | None]] = defaultdict(list)  # by a unit's first file
        for unit, meta in zip(planned, self._parse(files, team, [(unit, {}) for unit in planned]), strict=True):
            by_file[unit["files"][0]].append(meta)
        uncut = [index for index, parts in by_file.items() if not _fit_together(parts)]
        wholes = [units.whole(self._stem, {index: self._id(files[index])}, [index]) for index in uncut]
        for index, meta in zip(uncut, self._parse(files, team, [(unit, {}) for unit in wholes]), strict=True):
            by_file[index] = [meta]
        return [meta for parts in by_file.values() for meta in parts if meta]

    def _with_settled_spellings(self, parsed: list[Parsed], files: Sequence[DataFile], team: Team) -> list[Parsed]:
        """Return the units, after parsing again those that guessed a spelling which the other files refute."""
        misread, settled = _misread(parsed), list(parsed)
        again = [(_with_answers(parsed[place], answers), answers) for place, answers in misread.items()]
        for place, meta in zip(misread, self._parse(files, team, again), strict=True):
            if not meta:
                raise InputError(f"{parsed[place]['url']} changed while it was read. Start a new run.")
            settled[place] = meta
        return settled

    def _constants(self, file: DataFile) -> Constants:
        """Return the columns that the job takes from a file's path: `_file`, and folders named like `key=value`."""
        given = {**file.folders, "_file": file.name}
        return {name: value for name, value in given.items() if name.lower() in self._named}

    def _id(self, file: DataFile) -> str:
        return units.file_id(file, self._constants(file))

    def _plan(self, files: Sequence[DataFile], held: Collection[str]) -> list[Unit]:
        by_position = self._job.window and not self._job.columns.time  # a part would not know its rows' positions
        parts = [1 if by_position else count_parts(file.url, file.size, self._job.data) for file in files]
        return units.plan(self._stem, files, dict(enumerate(map(self._id, files))), parts, held, self._cache)

    def _parse(
        self, files: Sequence[DataFile], team: Team, work: Sequence[tuple[Unit, Answers]]
    ) -> list[Parsed | None]:
        """Parse these units, each with its answers, as tasks. The largest come first."""
        if not work:
            return []
        if team.is_chief:
            self._cache.mark_used([unit["entry"] for unit, _ in work])

        def parse(unit: Unit, answers: Answers) -> Parsed | None:
            stored = self._unit(unit, [files[index] for index in unit["files"]], answers)
            return stored and _placed(stored, unit, files[unit["files"][0]].url)

        tasks = [Task(partial(parse, *each), name=each[0]["entry"]) for each in work]
        sizes = [sum(files[index].size for index in unit["files"]) // unit["parts"] for unit, _ in work]
        remote = self._cache.threads > 1 or any(storage.is_remote(file.url) for file in files)
        threads = 8 if max(sizes) < units.SMALL_FILE else 3  # to hide the wait for a bucket
        order = sorted(range(len(tasks)), key=lambda place: -sizes[place])
        team.run("Parsing the files", [tasks[place] for place in order], threads if remote else 1)
        return [task.result() for task in tasks]

    def _unit(self, unit: Unit, files: Sequence[DataFile], answers: Answers) -> UnitEntry | None:
        """Return the entry of a unit, or None for a part that cannot be read apart from the others."""
        entry, first = unit["entry"], files[0]
        if first.url in self._uncuttable and unit["parts"] > 1:
            return None
        stored = self._cache.meta(entry, UnitEntry)
        if stored and set(stored["absent"]) <= self._reading.may_lack:
            return stored
        conventions, ids = Conventions(first.url, answers), [self._id(file) for file in files]
        if unit["parts"] > 1:
            return self._part(unit, first, conventions)
        if len(files) > 1:
            contents = threaded(self._small_file, files, _FETCHES if storage.is_remote(first.url) else 1)
            chunks = read_files(contents, self._reading, conventions)
            return self._write(
                entry, ((chunk, files[at].url, places) for chunk, at, places in chunks), conventions, ids
            )
        return self._write(
            entry, ((chunk, first.url, 0) for chunk in self._whole(first, conventions)), conventions, ids
        )

    def _whole(self, file: DataFile, conventions: Conventions) -> Iterator[Chunk]:
        with as_listed(file) as path:
            yield from read_file(path, file.url, self._reading, self._constants(file), conventions)

    def _small_file(self, file: DataFile) -> SmallFile:
        with as_listed(file) as path:
            return SmallFile(file.url, path.read_bytes(), self._constants(file))

    def _part(self, unit: Unit, file: DataFile, conventions: Conventions) -> UnitEntry | None:
        """Parse one part of a large file, or return None if the file must be read as a whole."""
        part = FilePart(file.url, file.size, unit["part"], unit["parts"], lambda *span: storage.read(file.url, *span))
        how = self._reading, self._constants(file), conventions

        def checked(chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, str, int]]:
            yield from ((chunk, file.url, 0) for chunk in chunks)
            if conventions.depends_on_order or not _is_unchanged(file):
                raise UncuttableError

        try:
            if is_csv(file.url):
                head = self._head
                if not head or head[0] != file:
                    self._head = head = file, part.read(0, min(MARGIN_BYTES, file.size))
                chunks, lines = part.of_csv(head[1], *how)
                return self._write(unit["entry"], checked(chunks), conventions, [], lines)
            with tempfile.TemporaryDirectory(dir=self._cache.scratch) as folder:
                path = Path(folder, "part") if storage.is_remote(file.url) else Path(file.url)
                return self._write(unit["entry"], checked(part.of_parquet(path, *how)), conventions, [])
        except (InputError, UncuttableError, storage.NotFoundError, storage.TooShortError) as error:
            # Only the first part knows its true lines. Any other fault is named when the whole file is read.
            certain = isinstance(error, InputError) and not isinstance(error, OpenQuoteError) and not unit["part"]
            if certain and _is_unchanged(file):
                raise
            self._uncuttable.add(file.url)
            return None

    def _write(
        self,
        entry: str,
        chunks: Iterable[tuple[Chunk, str, Array | int]],
        conventions: Conventions,
        ids: list[str],
        lines: int = 0,
    ) -> UnitEntry:
        with self._cache.writing(entry) as pack:
            writer = PieceWriter(
                self._job, self._reading, pack, self._steps, partial(aggregate.subtotals, ways=self._ways)
            )
            stored: UnitEntry = {**writer.write(chunks), "evidence": conventions.evidence, "lines": lines, "ids": ids}
            pack.meta = stored
        return stored


def _is_unchanged(file: DataFile) -> bool:
    now = storage.stat(file.url)
    return now is not None and now.version == file.version


def _placed(stored: UnitEntry, unit: Unit, url: str) -> Parsed:
    return {**stored, **unit, "url": url, "lines_above": 0, "ids": []}


def _fit_together(parts: Sequence[Parsed | None]) -> bool:
    """Return whether a file's parts give what reading it as a whole would."""
    read = [meta for meta in parts if meta]
    if len(read) < len(parts):
        return False
    kinds = {meta["dated"] for meta in read if meta["rows"]}
    return len(parts) == 1 or (len(kinds) < 2 and alike_throughout(pooled(meta["evidence"] for meta in read)))


def _misread(parsed: Sequence[Parsed]) -> dict[int, Answers]:
    """Return, by index, the right answers for each unit that misread a spelling, or what is a total."""
    parts = defaultdict(list)
    for meta in parsed:
        if meta["parts"] > 1:
            parts[meta["url"]].append(meta["evidence"])
    by_url = {url: [pooled(evidence)] for url, evidence in parts.items()}
    overall = pooled(meta["evidence"] for meta in parsed)
    totals = {label for pool in chain([overall], *by_url.values()) for label in totals_among(pool["tallies"])}
    misread: dict[int, Answers] = {}
    for place, meta in enumerate(parsed):
        if answers := settle(meta["evidence"], totals, *by_url.get(meta["url"], ()), overall):
            misread[place] = answers
    return misread


def _with_answers(meta: Parsed, answers: Answers) -> Unit:
    """Return the unit under the name of the entry that holds it when it is read with these answers."""
    entry = f"{meta['entry']}-{codec.digest(answers)[:12]}"
    return {"entry": entry, "files": meta["files"], "part": meta["part"], "parts": meta["parts"]}


def _number_lines(parsed: Iterable[Parsed]) -> None:
    """Set each part's `lines_above`, and renumber its bad rows so that their lines count from the file's start."""
    above = 0
    for meta in parsed:
        meta["lines_above"] = above = above if meta["part"] else 0
        for file in meta["bad"]:
            for row in file["listed"]:
                row["line"] += above
        above += meta["lines"]
