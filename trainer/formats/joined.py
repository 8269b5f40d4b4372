"""Small files with the same header or schema are read as if they were one, which saves a call for each."""

import codecs
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from trainer.compression import SIGNATURE
from trainer.errors import InputError
from trainer.formats.cells import CHUNK_BYTES, Cells, Integers
from trainer.formats.conventions import Conventions
from trainer.formats.csv.delimited import CsvTable, can_be_cut
from trainer.formats.csv.header import Header
from trainer.formats.files import Constants, Opener, header_names, is_csv, is_parquet, read_file, read_table
from trainer.formats.reading import Chunk, Reading
from trainer.formats.streams import line_ends, opened


class SmallFile(NamedTuple):
    """A SmallFile is a file that is held in memory whole."""

    url: str
    content: bytes
    constants: Constants


@dataclass(frozen=True)
class _Head:
    """A _Head is all the text above a CSV file's rows, with the header found in it."""

    text: bytes
    lines: int
    header: Header


class _JoinedCsv:
    """A _JoinedCsv is the `OpenFile` of the rows of several CSV files under one header."""

    def __init__(self, head: _Head, urls: Sequence[str], bodies: Sequence[bytes], reading: Reading) -> None:
        self._head, self._urls, self._data = head, urls, reading.data
        self._text = b"".join(bodies)
        sizes = np.array([len(body) for body in bodies])
        self._above = np.flatnonzero(line_ends(self._text)).searchsorted(np.cumsum(sizes) - sizes)  # for each file
        self._firsts = self._above[sizes > 0] + 1
        self.names = head.header.names

    def cells(self, columns: Mapping[str, int], numbers: Collection[str] = ()) -> Iterator[Cells]:
        table = CsvTable(self._text, self._urls[0], self._data, (), (), header=self._head.header)
        unseen = self._firsts if b'"' in self._text else self._firsts[:0]
        for cells in table.cells(columns, numbers):
            unseen = np.setdiff1d(unseen, cells.lines, assume_unique=True)
            files = self._above.searchsorted(cells.lines) - 1
            yield replace(
                cells, lines=cells.lines - self._above[files] + self._head.lines, files=files, urls=self._urls
            )
        if len(unseen):
            raise InputError(f"A quote may run from one file into the next, after {self._urls[0]}.")


def read_files(
    files: Iterable[SmallFile], reading: Reading, conventions: Conventions
) -> Iterator[tuple[Chunk, int, Integers]]:
    """Yield each chunk, the index of the file that its bad rows are in, and the index of each row's file."""
    first = 0
    for run, opener in _runs(files, reading):
        own_conventions = conventions.of(f"one of {run[0].url} to {run[-1].url}")
        if opener and len(run) > 1 and (chunks := _together(opener, run, reading, own_conventions)) is not None:
            conventions.add(own_conventions)
            yield from ((chunk, first, first + places) for chunk, places in chunks)
        else:
            for place, file in enumerate(run, first):
                own_conventions = conventions.of(file.url)
                for chunk in read_file(file.content, file.url, reading, file.constants, own_conventions):
                    yield chunk, place, np.full(len(chunk.lines), place)
                conventions.add(own_conventions)
        first += len(run)


def _together(
    opener: Opener, run: Sequence[SmallFile], reading: Reading, conventions: Conventions
) -> list[tuple[Chunk, Integers]] | None:
    """Return the chunks of these files read as one, or None if they must be read one by one.

    That is so after any fault, since the files may differ in their spelling, and an error must name the right file.
    """
    chunks, constants = [], [file.constants for file in run]
    try:
        for chunk, cells in read_table(opener, run[0].url, reading, constants, conventions):
            if chunk.bad_count or cells.files is None:
                return None
            chunks.append((chunk, cells.files))
    except InputError:
        return None
    return None if conventions.depends_on_order else chunks


def _runs(files: Iterable[SmallFile], reading: Reading) -> Iterator[tuple[list[SmallFile], Opener | None]]:
    """Yield runs of neighbouring files, each with a function that opens them as one table, or None if there is none."""
    for (parquet, _), alike in itertools.groupby(files, lambda file: (is_parquet(file.url), list(file.constants))):
        if parquet:
            from trainer.formats.parquet import JoinedParquet

            run = list(alike)
            yield run, partial(JoinedParquet, [file.content for file in run], [file.url for file in run])
        else:
            for head, run, bodies in _under_one_head(alike, reading):
                yield run, partial(_JoinedCsv, head, [file.url for file in run], bodies, reading) if head else None


def _under_one_head(
    files: Iterable[SmallFile], reading: Reading
) -> Iterator[tuple[_Head | None, list[SmallFile], list[bytes]]]:
    """Yield runs of neighbouring files that begin with the same head: that head, the files, and their rows' text."""
    head, size, joinable = None, 0, can_be_cut(reading.data)
    run: list[SmallFile] = []
    bodies: list[bytes] = []
    for file in files:
        text = _text(file) if joinable else None
        if run and not (head and text and text.startswith(head.text) and size < CHUNK_BYTES):
            yield head, run, bodies
            run, bodies, size = [], [], 0
        if not run:
            head = _head(text, file, reading) if text else None
        run.append(file)
        if head and text:
            body = text[len(head.text) :].rstrip(b"\r\n")
            body = body if head.text else body.removeprefix(codecs.BOM_UTF8)
            bodies.append(body + b"\n" if body else b"")
            size += len(body)
    if run:
        yield head, run, bodies


def _text(file: SmallFile) -> bytes | None:
    """Return a CSV file's inflated bytes, or None if it is not CSV or inflates too far."""
    if not is_csv(file.url):
        return None
    if not file.content.startswith(SIGNATURE):
        return file.content
    with opened(file.content, file.url) as content:
        text = content.read(CHUNK_BYTES)
    return text if len(text) < CHUNK_BYTES else None


def _head(text: bytes, file: SmallFile, reading: Reading) -> _Head | None:
    """Return the head of a file, or None if other files cannot be joined under it."""
    table = CsvTable(text, file.url, reading.data, *header_names(reading, file.constants))
    ends, lines = np.flatnonzero(line_ends(text)), table.rows_line - 1
    if not table.header or table.header.below or lines >= len(ends):
        return None
    above = text[: ends[lines - 1] + 1 if lines else 0]
    return None if above.endswith(b"\r") else _Head(above, lines, table.header)
