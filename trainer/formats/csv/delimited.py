"""A CSV file is cut into cells block by block. Arrow cuts a regular block directly, and any other is tidied first."""

import codecs
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from trainer.config import Data
from trainer.formats.cells import Cells, mask, matching
from trainer.formats.csv.header import Header, find_header
from trainer.formats.csv.records import Tidier, unclosed_quote
from trainer.formats.names import folded
from trainer.formats.streams import Content, count_lines, text_blocks
from trainer.formats.values.numbers import NOT_AVAILABLE, decimal_mark, has_fractions
from trainer.formats.values.texts import as_text


def can_be_cut(data: Data) -> bool:
    """Say whether the encoding lets text be cut and joined at its line feeds before it is decoded."""
    return codecs.lookup(data.encoding).name.startswith(("utf-8", "ascii", "cp125", "iso8859"))


class CsvTable:
    """A CsvTable is the `OpenFile` of a CSV file. It finds its header by the columns that are wanted and needed.

    If a `header` is given, the content is only rows that belong under it.
    """

    def __init__(
        self,
        content: Content,
        url: str,
        data: Data,
        wanted: Collection[str],
        needed: Collection[str],
        header: Header | None = None,
    ) -> None:
        self._url, self._data, self.header = url, data, header
        self._blocks = text_blocks(content, url, data.encoding, 0 if header else data.skip_rows)
        self.header_line = self.rows_line = 1
        if not header:
            for block, line, count in self._blocks:
                if found := find_header(block, data, wanted, needed):
                    above = count_lines(block[: found.end])
                    self.header, self.rows_line = found, line + above
                    self.header_line = line + count_lines(block[: found.start])
                    self._blocks = itertools.chain([(block[found.end :], line + above, count - above)], self._blocks)
                    break

    @property
    def names(self) -> tuple[str, ...]:
        """The names in the header, of which an empty file has none."""
        return self.header.names if self.header else ()

    def cells(self, columns: Mapping[str, int], numbers: Collection[str] = ()) -> Iterator[Cells]:
        """Yield the cells of these columns, a block at a time. The text is consumed, so call this only once."""
        if not self.header:
            return
        cutter = _Cutter(self.header, self._data, columns, numbers)
        tidier = None
        rest, rest_lines, end = b"", 0, 0
        for block, line, count in self._blocks:
            block, line, count, end = rest + block, line - rest_lines, count + rest_lines, line + count
            rest, rest_lines = b"", 0
            if not block:
                continue
            cells = cutter.regular(block, line, count)
            if cells is None:
                tidier = tidier or Tidier(self._url, self.header, self._data.comment)
                records = tidier.tidy(block, line)
                rest, rest_lines = records.rest, count_lines(records.rest)
                cells = Cells(records.lines, cutter.cut(records.text), records.bad, records.bad_count)
            if len(cells.lines) or cells.bad_count:
                yield replace(cells, delimiter=self.header.delimiter)
        if rest:
            raise unclosed_quote(self._url, end - rest_lines)


class _Cutter:
    """A _Cutter cuts blocks of text into the chosen columns, with Arrow's CSV reader."""

    def __init__(self, header: Header, data: Data, columns: Mapping[str, int], numbers: Collection[str]) -> None:
        self._header, self._data = header, data
        self._columns = {name: str(place) for name, place in columns.items()}
        self._read = list(dict.fromkeys(self._columns.values())) or ["0"]
        pointed = data.decimal == "." or (data.decimal is None and header.delimiter != ";")
        texts = {place for name, place in self._columns.items() if name not in numbers or not pointed}
        self._numbers = set(self._columns.values()) - texts  # parsed by Arrow, until that first fails
        self._pointed = data.decimal == "."  # whether the decimal mark is known to be the point

    def regular(self, block: bytes, line: int, count: int) -> Cells | None:
        """Return the block's cells if each line is exactly one row of data, and None if it needs tidying."""
        delimiter, comment = self._header.delimiter.encode(), self._data.comment
        if comment and comment.encode() in block:
            return None
        if not comment and b"#" in block and (block.startswith(b"#") or b"\n#" in block):
            return None
        if block.endswith((b"\n\n", b"\n\r\n")):
            rows = block.rstrip(b"\r\n")
            block, count = rows + b"\n", count + 1 - count_lines(block[len(rows) :])
        quoted = b'"' in block
        if quoted:
            if b' "' in block and _space_before_quote(block, delimiter):
                return None
            block += b'""' + delimiter * (len(self._header.names) - 1) + b"\n"  # an open quote eats this row
        try:
            table = self._table(block)
        except pa.ArrowInvalid:
            return None
        if len(table) != (count + 1 if quoted else count):
            return None
        columns = {place: _whole(table.column(place))[:count] for place in self._read}
        if self._may_hold_no_data(columns):
            return None
        return Cells(np.arange(line, line + count), {name: columns[at] for name, at in self._columns.items()})

    def _may_hold_no_data(self, columns: dict[str, pa.Array]) -> bool:
        """Say whether some row may be blank or a repeat of the header."""
        if any(column.type == pa.float32() and not column.null_count for column in columns.values()):
            return False
        suspects = np.ones(len(next(iter(columns.values()))), bool)
        for place, column in columns.items():
            if column.type == pa.float32():
                suspects &= mask(column.is_null())
            else:
                name = self._header.names[int(place)]
                words = pc.utf8_lower(pc.utf8_trim(column, ' "\t\u00a0\ufeff\x1a'))
                suspects &= mask(pc.is_in(words, pa.array(["", name.strip().lower(), folded(name)])))
            if not suspects.any():
                return False
        return True

    def cut(self, text: pa.Buffer) -> dict[str, pa.Array]:
        """Return the columns of text that has been tidied."""
        if not text:
            return {name: pa.array([], pa.string()) for name in self._columns}
        table = self._table(b"".join([b"\n", text, b"\n"]))  # Arrow would drop a BOM at the very start
        return {name: _whole(table.column(place)) for name, place in self._columns.items()}

    def _table(self, text: bytes) -> pa.Table:
        """Parse the text.

        Numbers stay text while the decimal mark is in doubt, since `1.234` may turn out to be 1234.
        """
        try:
            table = self._parsed(text, self._numbers)
        except pa.ArrowInvalid as error:
            if not self._numbers or "conversion error" not in str(error):
                raise
            self._numbers = set()
            return self._parsed(text, ())
        if self._pointed or not self._numbers or b"." not in text:
            return table
        columns = [_whole(table.column(place)) for place in sorted(self._numbers)]
        self._pointed = any(has_fractions(column, certain=True) for column in columns)
        doubtful = rf'(^|[\s"\x{ord(self._header.delimiter):02x}])[-+]?[1-9]\d{{0,2}}\.\d{{3}}\D'
        if self._pointed or not matching(pa.array([text], pa.binary()), doubtful)[0]:
            return table
        table = self._parsed(text, ())
        self._pointed = decimal_mark(as_text(_whole(table.column(place))) for place in self._numbers) == "."
        if not self._pointed:
            self._numbers = set()
        return table

    def _parsed(self, text: bytes, numbers: Collection[str]) -> pa.Table:
        names = [str(place) for place in range(len(self._header.names))]
        return csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            csv.ParseOptions(delimiter=self._header.delimiter, newlines_in_values=True),
            csv.ConvertOptions(
                check_utf8=False,
                include_columns=self._read,
                column_types={at: pa.float32() if at in numbers else pa.string() for at in self._read},
                null_values=[*NOT_AVAILABLE, *self._data.missing],
            ),
        )


def _space_before_quote(block: bytes, delimiter: bytes) -> bool:
    return block.startswith(b" ") or any(before in block for before in (delimiter + b' "', b'  "', b'\n "'))


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
