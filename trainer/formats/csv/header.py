"""Where a CSV file's rows begin, what parts their cells, and what the columns are called."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from trainer.config import Data
from trainer.formats.names import candidates

DELIMITERS = (",", ";", "\t", "|")
_SEARCHED = 100  # lines, not counting comments and blank ones
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")
_CELL = r"""(?: *+"(?:[^"]++|"")*+" *+|[^"{0}\r\n]*+)"""


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    delimiter: str
    start: int  # of the header's own text, in bytes
    end: int  # where the rows begin


def find_header(block: bytes, data: Data, wanted: Collection[str], needed: Collection[str]) -> Header | None:
    """The first line that names the needed columns, or else the nearest to it. None if there is no text."""
    if data.names:
        return _given(block, data)
    best, best_score = None, (False, False, -1, False)
    for start, remark in _lines(block, data):
        for header in rows_at(block, start, data, remark):
            found = candidates(header.names, wanted)
            complete = bool(found) and all(name in found for name in needed)
            score = (complete, complete and not remark, len(found), len(header.names) > 1 and not remark)
            if score > best_score:
                best, best_score = header, score
        if best_score[1] and (best_score[3] or len(wanted) > 1 or not _wider_below(block, data, wanted)):
            break
    if best and not best_score[0] and data.comment and block.startswith(data.comment.encode(), best.start):
        return next((row for row in leading_rows(block, data)), None)
    return best


def _wider_below(block: bytes, data: Data, wanted: Collection[str]) -> bool:
    """Whether a line that is just the one wanted name is a title, with the header to come."""
    rows = itertools.islice(leading_rows(block, data), 20)
    return any(len(row.names) > 1 and candidates(row.names, wanted) for row in rows)


def leading_rows(block: bytes, data: Data) -> Iterator[Header]:
    """The first lines that are no comments, each cut at every delimiter that the file may have."""
    for start, remark in _lines(block, data):
        if not remark:
            yield from rows_at(block, start, data)


def _lines(block: bytes, data: Data) -> Iterator[tuple[int, bool]]:
    """The start of each of the first lines that hold something, and whether it looks like a comment."""
    searched = inside = 0
    for line in itertools.islice(_LINE.finditer(block), 100 * _SEARCHED):
        if line.start() >= inside and line[0].strip(b" \t\r\n,;\x1a"):
            remark = line[0].startswith((data.comment or "#").encode())
            yield line.start(), remark
            searched += not remark
            inside = _wrapped_end(block, line.start(), data) or 0
            if searched == _SEARCHED:
                return


def _wrapped_end(block: bytes, start: int, data: Data) -> int | None:
    """The end of a record of several lines, if a well-formed one starts here."""
    line = _LINE.match(block, start)
    if line and line[0].count(b'"') % 2:
        for delimiter in map(re.escape, (data.delimiter,) if data.delimiter else DELIMITERS):
            cell = _CELL.format(delimiter)
            if record := re.compile(rf"(?:{cell}{delimiter})*+{cell}(?:\r\n?|\n)".encode()).match(block, start):
                return record.end()
    return None


def rows_at(block: bytes, start: int, data: Data, remark: bool = False) -> Iterator[Header]:
    """The record at `start` under each delimiter. A comment may be a header too, as NumPy writes it."""
    stop = _wrapped_end(block, start, data)
    for delimiter in (data.delimiter,) if data.delimiter else DELIMITERS:
        end = start

        def lines() -> Iterator[str]:
            nonlocal end
            for line in itertools.islice(_LINE.finditer(block, start, stop or len(block)), None if stop else _SEARCHED):
                end = line.end()
                yield line[0].decode().lstrip("\ufeff")

        try:
            names = next(csv.reader(lines(), delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        if names:
            yield Header(tuple(names), delimiter, start, end)
        if names and remark and (first := names[0].removeprefix(data.comment or "#")).strip():
            yield Header((first, *names[1:]), delimiter, start, end)


def _given(block: bytes, data: Data) -> Header | None:
    """With `data.names`, the rows begin at once, or below a title that holds no delimiter."""
    rows = list(itertools.islice(leading_rows(block, data), 40))
    if not rows:
        return Header(data.names, data.delimiter or ",", 0, 0) if block.strip() else None

    def fit(delimiter: str) -> tuple[int, int]:
        widths = [len(row.names) for row in rows if row.delimiter == delimiter]
        return widths.count(len(data.names)), sum(widths)

    delimiter = data.delimiter or max(DELIMITERS, key=fit)
    rows = [row for row in rows if row.delimiter == delimiter]
    first = next((row for row in rows if len(row.names) > 1), None) if len(data.names) > 1 else None
    titled = first is not None and first is not rows[0] and re.search("[A-Za-z] ", rows[0].names[0])
    start = first.start if first and titled else 0
    return Header(data.names, delimiter, start, start)
