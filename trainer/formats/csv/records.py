"""Untidy CSV text is made regular here. Every line is kept, skipped because it holds no data, or reported."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import limits
from trainer.errors import InputError
from trainer.formats.cells import REPORTED, Integers, Mask, mask, matching, shown
from trainer.formats.csv.header import Header
from trainer.formats.reading import BadRow
from trainer.formats.streams import line_ends, too_long
from trainer.words import counted


@dataclass(frozen=True)
class Records:
    """Records hold a tidied block: its good rows as text, their line numbers, and its bad rows."""

    text: pa.Buffer  # rows of exactly the header's width
    lines: Integers
    bad: list[BadRow]
    bad_count: int
    rest: bytes  # a last record whose quote is still open


class OpenQuoteError(InputError):
    """The text ends inside a quoted cell."""


def unclosed_quote(url: str, line: int) -> InputError:
    """Return the error for a quote that opens on this line and is never closed."""
    return OpenQuoteError(
        f"{url}, line {line}: a quote opens a cell and is not closed, so it would swallow the rows below; "
        'close it, and write a quote inside a quoted cell as "".'
    )


class Tidier:
    """A Tidier makes the rows of a block regular. It works on all lines at once, but for records of several lines."""

    def __init__(self, url: str, header: Header, comment: str | None) -> None:
        self._url = url
        self._comment = comment
        self._delimiter = header.delimiter
        self._width = len(header.names)
        self._named = max((place + 1 for place, name in enumerate(header.names) if name.strip()), default=1)
        self._names = [name.strip() for name in header.names[: self._named]]
        part = rf"\x{ord(header.delimiter):02x}"
        pad = "" if header.delimiter == " " else " *"
        self._part = part
        self._quoted = rf'(^|{part}){pad}("(?:[^"]|"")*")'
        closed = rf'(?:{pad}"(?:[^"]|"")*"(?:[^"{part}][^{part}]*)?|{pad}(?:[^ "{part}][^{part}]*)?)'
        self._closed = rf"^{closed}(?:{part}{closed})*$"
        strict = rf'(?:{pad}"(?:[^"]++|"")*+"{pad}|(?!{pad}")[^{part}\r\n]*+)'
        self._record = re.compile(rf"(?:{strict}{part})*+{strict}(?:\r\n?|\n)".encode())
        self._unfinished = re.compile(rf'(?:{strict}{part})*+{pad}"(?:[^"]++|"")*+\Z'.encode())

    def tidy(self, block: bytes, line: int) -> Records:
        """Return the records of a block that ends with a line break, and whose first line has the number `line`."""
        offsets = np.concatenate([[0], np.flatnonzero(line_ends(block)) + 1])
        starts = np.arange(len(offsets))  # the lines that start a record, and the end
        remarks = np.zeros(len(offsets), bool)  # `#` lines whose quote is never closed
        if b'"' in block:
            starts = self._starts(block, offsets, line, remarks)
        rest = block[offsets[starts[-1]] :]
        texts = pc.utf8_rtrim(_cut(block, offsets[starts]), "\r\n")
        lines, spans = line + starts[:-1], np.diff(starts)

        keep = ~self._holds_no_data(texts) & ~remarks[starts[:-1]]
        texts, lines, spans = texts.filter(keep), lines[keep], spans[keep]
        bare = texts
        if b'"' in block:
            texts = pc.replace_substring_regex(texts, self._quoted, r"\1\2")
            bare = pc.replace_substring_regex(texts, self._quoted, r"\1x")
        counts = pc.count_substring(bare, self._delimiter).to_numpy() + 1
        texts, fits = self._to_width(texts, counts)
        hashed = matching(texts, r"^\s*#")
        doubtful = self._rows_or_comments(texts, hashed, fits, counts)
        bad = (~fits & ~hashed) | doubtful
        swallowing = self._swallowing(texts, spans)

        def problem(row: int) -> str:
            if doubtful[row]:
                return (
                    f"{shown(texts, row)} could be a row or a comment; set data.comment to '#' to skip such lines, "
                    "or to another mark to read them"
                )
            if swallowing[row]:
                return f"a quote joins {spans[row]} lines that each look like a row; remove or close it"
            cells = counted(int(counts[row]), "cell")
            way = "put quotes around a cell that holds" if counts[row] > self._width else "its cells are parted by"
            return (
                f"the row {shown(texts, row)} has {cells} where {self._named} are expected; {way} {self._delimiter!r}"
            )

        bad |= swallowing
        reported = [BadRow(int(lines[row]), None, problem(int(row))) for row in np.flatnonzero(bad)[:REPORTED]]
        keep = fits & ~swallowing & ~doubtful
        rows = texts.filter(keep)
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")
        return Records(joined[0].as_buffer(), lines[keep], reported, int(spans[bad].sum()), rest)

    def _rows_or_comments(self, texts: pa.Array, hashed: Mask, fits: Mask, counts: Integers) -> Mask:
        """Return a mask of the `#` lines that may be rows commented out, or broken rows with an id such as `#12`."""
        if self._comment or not hashed.any():
            return np.zeros(len(texts), bool)
        firsts = pc.replace_substring_regex(texts, rf'(?s)^[\s#"]*([^"{self._part}]*).*', r"\1")
        others = firsts.filter(~hashed)
        like_others = mask(pc.is_in(firsts, others)) | (matching(firsts, r"^\d") & matching(others, r"^\d").any())
        broken = ~fits & (counts > 1) & matching(texts, rf"^\s*#[^\s#]\S*{self._part}\s*[-+]?\d")
        result: Mask = hashed & ((fits & like_others) | broken)
        return result

    def _starts(self, block: bytes, offsets: Integers, line: int, remarks: Mask) -> Integers:
        """Return the indexes of the lines that start a record. Comments with an open quote are marked in `remarks`."""
        texts = pc.utf8_rtrim(_cut(block, offsets), "\r\n")
        opening = ~matching(texts, self._closed)
        if self._comment:
            opening &= ~mask(pc.starts_with(pc.utf8_ltrim(texts, " "), self._comment))
        is_start = np.ones(len(offsets), bool)
        for first in np.flatnonzero(opening):
            if not is_start[first]:
                continue
            start = int(offsets[first])
            record = self._record.match(block, start)
            if not record and block.startswith(b"#", start):
                remarks[first] = True
                continue
            if not record and not self._unfinished.match(block, start):
                raise unclosed_quote(self._url, line + int(first))
            end = record.end() if record else len(block)
            if end - start > limits.LINE_CHARACTERS and len(block[start:end].decode()) > limits.LINE_CHARACTERS:
                raise too_long(self._url, line + int(first))
            is_start[first + 1 : offsets.searchsorted(end) if record else None] = False
            if not record:
                break
        return np.flatnonzero(is_start)

    def _holds_no_data(self, texts: pa.Array) -> Mask:
        """Return a mask of the lines that are blank, are comments, or repeat the header."""
        blank = r"[\s\x{a0}\x{feff}\x1a]*"
        cell = rf'{blank}(?:""{blank})?'
        first = cell if self._width > 1 else blank  # alone, "" is a missing value
        skipped = matching(texts, rf"^{first}(?:{self._part}{cell})*$")
        if self._comment:
            skipped = skipped | mask(pc.starts_with(pc.utf8_ltrim(texts, " "), self._comment))
        if not all(re.fullmatch(r"[-+.\d]*", name) for name in self._names):  # else a row could equal them
            header = self._delimiter.join(self._names).lower()
            opens = rf'(?i)^{blank}"?\s*{re.escape(self._names[0][:100])}'
            rows = np.flatnonzero(matching(texts, opens))
            noise = r'["\s\x{feff}]'
            spelt = pc.replace_substring_regex(pc.utf8_lower(texts.take(rows)), noise, "")
            same = pc.equal(pc.utf8_rtrim(spelt, self._delimiter), re.sub(r'["\s\ufeff]', "", header))
            skipped[rows[mask(same)]] = True
        return skipped

    def _to_width(self, texts: pa.Array, counts: Integers) -> tuple[pa.Array, Mask]:
        """Return the rows brought to the header's width, and a mask of those that fit.

        Only empty cells after the last named column are added or removed.
        """
        fits = (counts >= self._named) & (counts <= self._width)
        missing = np.where(fits, self._width - counts, 0)
        if (long := counts > self._width).any():
            cut = pc.replace_substring_regex(texts, rf'(?:{self._part} *(?:"")?)+$', "")
            dropped = pc.subtract(*(pc.count_substring(each, self._delimiter) for each in (texts, cut)))
            left = counts - dropped.to_numpy()
            long &= left <= self._width
            texts = pc.if_else(pa.array(long), cut, texts)
            fits, missing = fits | long, np.where(long, self._width - left, missing)
        if missing.sum() > limits.INFLATION_FREE_BYTES:
            raise InputError(
                f"{self._url}: the header ends in {self._width - self._named:,} unnamed columns "
                "that the rows lack; remove them."
            )
        if missing.any():
            texts = pc.binary_join_element_wise(texts, pc.binary_repeat(self._delimiter, pa.array(missing)), "")
        return texts, fits

    def _swallowing(self, texts: pa.Array, spans: Integers) -> Mask:
        """Return a mask of the records in which two stray quotes have joined several whole rows into one cell."""
        found = np.zeros(len(texts), bool)
        rows = np.flatnonzero((spans > 1) & (spans * (self._width - 1) >= 6))
        if len(rows):
            delimiters = pc.count_substring(texts.take(rows), self._delimiter).to_numpy()
            for row in rows[delimiters >= spans[rows] * (self._width - 1)]:
                counts = [each.count(self._delimiter) for each in texts[row].as_py().splitlines()]
                found[row] = self._width > 2 and min(counts) == max(counts) == self._width - 1
        return found


def _cut(block: bytes, offsets: Integers) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(block))
