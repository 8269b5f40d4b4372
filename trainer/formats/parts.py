"""A large file is read in parts, so that workers can share it. A part is a run of CSV lines or Parquet row groups.

A part of a CSV file starts at what looks like the start of a row. That guess is checked afterwards: the first part
starts rightly, and so does each part after one that leaves no quote open.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from trainer.compression import SIGNATURE
from trainer.config import Data
from trainer.formats.conventions import Conventions
from trainer.formats.csv.delimited import CsvTable, can_be_cut
from trainer.formats.files import Constants, header_names, is_csv, is_parquet, read_table
from trainer.formats.reading import Chunk, Reading
from trainer.formats.streams import count_lines

PART_BYTES = 8 << 20
MARGIN_BYTES = 128 << 10  # read of a file's start for its header, and past a part's end for the end of its last row
_PARQUET_PARTS = 256  # at most, since each reads the footer
_REST_OF_ROW = re.compile(rb'(?:[^"\n]++|"[^"]*+")*+\n')


class UncuttableError(Exception):
    """The file must be read as a whole."""


def count_parts(url: str, size: int, data: Data) -> int:
    """Return how many parts to read a file in: 1, or an even number.

    Parquet gets four times as many parts as CSV, since it holds about four times as many rows per byte.
    """
    if is_parquet(url):
        return min(2 * (2 * size // PART_BYTES), _PARQUET_PARTS) or 1
    parts = 2 * (size // (2 * PART_BYTES)) or 1
    return parts if is_csv(url) and not url.lower().endswith(".gz") and can_be_cut(data) else 1


@dataclass(frozen=True)
class FilePart:
    """A FilePart is one of the `count` parts of a file, numbered from 0."""

    url: str
    size: int  # of the file
    number: int
    count: int
    read: Callable[[int, int], bytes]  # returns bytes of the file, given their start and their count

    def of_csv(
        self, head: bytes, reading: Reading, constants: Constants, conventions: Conventions
    ) -> tuple[Iterator[Chunk], int]:
        """Return the part's chunks and its count of lines.

        Lines are numbered from the part's own start. `head` is the first bytes of the file, which hold the header.
        """
        if head.startswith(SIGNATURE):
            raise UncuttableError
        head = head[: head.rfind(b"\n") + 1]
        wanted, needed = header_names(reading, constants)
        if not (header := CsvTable(head, self.url, reading.data, wanted, needed).header):
            raise UncuttableError
        start, stop = (self.size * number // self.count for number in (self.number, self.number + 1))
        text = self.read(start, min(stop + MARGIN_BYTES, self.size) - start)
        begin = _row_start(text[:MARGIN_BYTES], header.delimiter) if start else 0
        end = stop - start + (_row_start(text[stop - start :], header.delimiter) if stop < self.size else 0)
        text = text[begin:end]

        def table() -> CsvTable:
            found = CsvTable(text, self.url, reading.data, wanted, needed, header=header if start else None)
            if found.header != header:
                raise UncuttableError
            return found

        return (chunk for chunk, _ in read_table(table, self.url, reading, [constants], conventions)), count_lines(text)

    def of_parquet(
        self, path: Path, reading: Reading, constants: Constants, conventions: Conventions
    ) -> Iterator[Chunk]:
        """Return the part's chunks, with rows numbered from the start of the file.

        If there is no file at `path`, a sparse one is made there, with only the footer and this part's bytes.
        """
        from trainer.formats.parquet import ParquetTable

        if sparse := not path.exists():
            tail = self._copy(path, max(self.size - MARGIN_BYTES, 0), self.size)
            footer = int.from_bytes(tail[-8:-4], "little") + 8
            if not tail.endswith(b"PAR1") or footer > self.size:
                raise UncuttableError
            self._copy(path, self.size - footer, self.size - len(tail))
        table = ParquetTable(path, self.url, (self.number, self.count))
        if sparse:
            self._copy(path, *table.span)
        return (chunk for chunk, _ in read_table(lambda: table, self.url, reading, [constants], conventions))

    def _copy(self, path: Path, start: int, stop: int) -> bytes:
        """Copy a range of the file to the same offsets in `path`, and return the last piece that was read."""
        piece = b""
        with path.open("r+b" if path.exists() else "wb") as file:
            file.seek(start)
            for first in range(start, stop, 2 * PART_BYTES):
                piece = self.read(first, min(2 * PART_BYTES, stop - first))
                file.write(piece)
        return piece


def _row_start(text: bytes, delimiter: str) -> int:
    """Return the offset at which a row seems to start, in text that was cut from anywhere in a file.

    A quote that can only open a cell, or only close one, shows whether the text begins inside quotes.
    """
    edge = re.escape(delimiter) + r"\r\n"
    telling = rf'"(?:(?<=[{edge}]")(?=[^{edge}"])(?P<opens>)|(?<=[^{edge}" ]")(?=[{edge}]))'
    quote = re.search(telling.encode(), text)
    outside = 0  # an offset that lies outside quotes
    if quote:
        outside = quote.end() if quote["opens"] is None else quote.start()
    row = _REST_OF_ROW.match(text, outside)
    if not row and b"\n" not in text:
        raise UncuttableError
    return row.end() if row else text.index(b"\n") + 1
