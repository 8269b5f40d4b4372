"""This module takes a bounded sample of rows from all over the data, before any job says how to read them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from trainer import storage
from trainer.data import hashing
from trainer.drafting.profile import ColumnSample, profiles_of
from trainer.drafting.proposal import Draft
from trainer.drafting.wide import as_long, propose_wide
from trainer.errors import InputError
from trainer.formats import totals
from trainer.formats.cells import Integers
from trainer.formats.names import candidates
from trainer.formats.sample import sample
from trainer.formats.values.texts import as_text
from trainer.storage import DataFile

_PLACES = 12  # The sample is taken at up to this many places in the list of files.
_BYTES, _FILES = 256 << 20, 1200  # the most that are read
_CELLS, _FEWEST_ROWS = 1_000_000, 2000  # the most cells that are kept, unless that leaves fewer rows than this


@dataclass(frozen=True)
class _Run:
    """A run holds some rows of one file, with their numbers in that file."""

    file: int
    rows: Integers
    cells: Mapping[str, pa.Array]

    def thinned(self, share: float) -> "_Run":
        """Return about this share of the rows. A smaller share keeps a subset of those that a larger one keeps."""
        kept = hashing.mix(self.rows) / 2.0**64 <= share
        return _Run(self.file, self.rows[kept], {name: column.filter(kept) for name, column in self.cells.items()})


def file_groups(files: Sequence[DataFile]) -> list[Sequence[DataFile]]:
    """Return the files to read, in groups of neighbours: all the files or, of many, groups from all over the list.

    Neighbours are read together, since a file may hold only one series or one day.
    """
    affordable = int(np.clip(_BYTES * len(files) // max(sum(file.size for file in files), 1), 2, _FILES))
    if affordable >= len(files):
        return [files[part[0] : part[-1] + 1] for part in np.array_split(range(len(files)), min(_PLACES, len(files)))]
    places = int(np.clip(affordable // 8, 2, _PLACES))
    length = affordable // places
    return [files[start : start + length] for start in np.linspace(0, len(files) - length, places).astype(int)]


def of_files(files: Sequence[DataFile], draft: Draft) -> ColumnSample:
    """Return a sample of the columns that all these files have, and propose what it takes to find their header."""
    unread: dict[str, str] = {}
    return _sampled(_file_runs(files, draft, unread), [file.url for file in files], draft, unread)


def _numbered(file: int, runs: Iterable[Mapping[str, pa.Array]], draft: Draft, first: bool) -> Iterator[_Run]:
    """Yield one file's cells as numbered rows of a long table. The `first` file decides whether the data is wide."""
    start = 0
    for cells in runs:
        if len(next(iter(cells.values()), ())):
            cells = {re.sub(r"\s*[\r\n]\s*", " ", name): column for name, column in cells.items()}
            cells = _without_totals(cells)
            if first and not start:
                propose_wide(draft, cells)
            cells = as_long(draft, cells)
            rows = len(next(iter(cells.values())))
            yield _Run(file, np.arange(start, start + rows), cells)
            start += rows


def _without_totals(cells: Mapping[str, pa.Array]) -> Mapping[str, pa.Array]:
    """Drop the few rows that are labelled like totals, so that they do not decide a column's type."""
    rows = np.logical_or.reduce([totals.labelled(column, totals.ANY_SUMMARY) for column in cells.values()])
    few = 0 < rows.sum() <= max(min(len(rows) // 3, 4), len(rows) // 5)
    return {name: column.filter(~rows) for name, column in cells.items()} if few else cells


def _file_runs(files: Sequence[DataFile], draft: Draft, unread: dict[str, str]) -> Iterator[_Run]:
    first = True
    for index, file in enumerate(files):
        with storage.fetched(file) as path:
            if (found := sample(path, file.url, draft.data)) is None or not len(found.cells.lines):
                continue
            if first:
                draft.propose("data.names", found.settings.get("names"), "No header was found: name the columns.")
            unread |= dict.fromkeys(found.repeated, "the name of several columns")
            folders = {key: pa.scalar(value, pa.string()) for key, value in file.folders.items()}
            runs = (
                {key: pa.repeat(value, len(cells.lines)) for key, value in folders.items()} | cells.columns
                for cells in itertools.chain([found.cells], found.later)
            )
            yield from _numbered(index, runs, draft, first)
            first = False


def _sampled(runs: Iterable[_Run], urls: Sequence[str], draft: Draft, unread: dict[str, str]) -> ColumnSample:
    """Profile the columns that all runs have or that have a default, thinning the rows. Add the others to `unread`."""
    kept: list[_Run] = []
    names: list[str] = []
    defaults = {str(name): str(value) for name, value in draft.by_column("columns.defaults").items()}
    share, never_seen = 1.0, set(defaults)
    for given in runs:
        absent = [name for name in defaults if name not in candidates(list(given.cells), defaults)]
        never_seen &= set(absent)
        added = {name: pa.repeat(defaults[name], len(given.rows)) for name in absent}
        run = replace(given, cells={**given.cells, **added})
        places, columns = candidates(list(run.cells), names or list(run.cells)), list(run.cells.values())
        if not places:
            raise InputError(
                f"{urls[run.file]} and {urls[kept[0].file]} have no column in common; name files of one kind."
            )
        found = {at for each in places.values() for at in each}
        lacking = [name for name in names if name not in places]
        lacking += [name for at, name in enumerate(run.cells) if at not in found]
        unread |= dict.fromkeys(lacking, "absent from some files")
        names = [name for name in names or run.cells if name in places]
        kept.append(_Run(run.file, run.rows, {name: columns[places[name][0]] for name in names}).thinned(share))
        while sum(len(each.rows) for each in kept) > max(_FEWEST_ROWS, _CELLS // len(names)):
            share /= 2
            kept = [each.thinned(share) for each in kept]
    if not kept:
        raise InputError(f"{urls[0]} has no rows under a header to draft a job from.")
    cells = {name: _joined([run.cells[name] for run in kept]) for name in names if name not in never_seen}
    files = np.repeat([run.file for run in kept], [len(run.rows) for run in kept])
    rows = np.concatenate([run.rows for run in kept])
    return ColumnSample(profiles_of(cells, draft.data), files, rows, share, unread)


def _joined(parts: Sequence[pa.Array]) -> pa.Array:
    """Return a column's parts as one array: of text or, if any part has lists, of those parts alone."""
    if nested := [part for part in parts if pa.types.is_nested(part.type)]:
        return pa.concat_arrays([part for part in nested if part.type == nested[0].type])
    return pa.concat_arrays([as_text(part) for part in parts])
