"""This module finds a CSV file's header: the names of the columns, the delimiter, and where the rows begin."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from trainer.config import Data
from trainer.formats.csv import stacked
from trainer.formats.names import candidates

DELIMITERS = (",", ";", "\t", "|")
_SEARCHED = 100  # lines, not counting comments and blank ones
_LOOKED_AT = 64 << 10  # bytes under the header, which tell a row of units from one of data
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")
_CELL = r"""(?: *+"(?:[^"]++|"")*+" *+|[^"{0}\r\n]*+)"""


@dataclass(frozen=True)
class Header:
    """A Header holds a file's column names and their place in its text. Any line that may be a header is one too."""

    names: tuple[str, ...]
    delimiter: str
    start: int  # the byte at which the header's own text begins
    end: int  # the byte at which the rows begin
    below: tuple[str, ...] = ()  # the rows under the names that are part of the header, such as one of units


class _Score(NamedTuple):
    """A _Score says how well a line serves as the header. The earlier fields weigh more."""

    complete: bool  # it names all the needed columns
    suffices: bool  # it does so, and is no comment
    found: int  # how many wanted columns it names
    is_wide: bool  # it has several cells, and is no comment


def find_header(block: bytes, data: Data, wanted: Collection[str], needed: Collection[str]) -> Header | None:
    """Return the header that names the needed columns, or else the best line for one, or None if there is no text."""
    if data.names:
        return _given(block, data)
    if not (line := _best_line(block, data, wanted, needed)):
        return None
    stack = stack_of(block, data, line)
    place = stack.index(line)
    if len(stack) == 1:
        return line
    rows = [row.names for row in stack]
    merged = [stacked.merged(rows, main) for main in (place, *range(len(stack)))]

    def fits(names: tuple[str, ...]) -> bool:
        found = candidates(names, wanted)
        return all(name in found for name in needed) and all(len(places) == 1 for places in found.values())

    # A wide table's job names few of its columns, so those tell nothing of whether one row is enough.
    names = next(filter(fits, merged if data.wide else [line.names, *merged]), line.names)
    below = tuple(block[row.start : row.end].decode().strip() for row in stack[place + 1 :])
    return replace(line, names=names, end=stack[-1].end, below=below)


def stack_of(block: bytes, data: Data, line: Header) -> list[Header]:
    """Return all rows of the header that `line` is part of, from the top.

    Rows above `line` count only if `line` repeats or lacks names.
    """
    cut = data.model_copy(update={"delimiter": line.delimiter})
    lower = (row for row in leading_rows(block[: line.end + _LOOKED_AT], cut) if row.start >= line.end)
    rows = list(itertools.islice(lower, 1))
    if rows and not stacked.has_values(rows[0].names):
        rows += itertools.islice(lower, 20)
    stack = [line, *rows[: stacked.rows_below([row.names for row in rows], data.missing)]]
    names = [name.strip() for name in line.names if name.strip()]
    if len(set(names)) < len(names) or (len(names) == 1 and len(line.names) > 1):
        for row in list(leading_rows(block[: line.start], cut))[: -stacked.MOST_ROWS : -1]:
            if row.end < stack[0].start or len(row.names) != len(line.names) or not any(row.names[1:]):
                break
            stack.insert(0, row)
    return stack


def _best_line(block: bytes, data: Data, wanted: Collection[str], needed: Collection[str]) -> Header | None:
    """Return the line that best names the wanted columns, preferring one that is no comment and has several cells."""
    best, best_score = None, _Score(False, False, -1, False)
    for start, remark in _lines(block, data):
        for header in rows_at(block, start, data, remark):
            found = candidates(header.names, wanted)
            complete = bool(found) and all(name in found for name in needed)
            score = _Score(complete, complete and not remark, len(found), len(header.names) > 1 and not remark)
            if score > best_score:
                best, best_score = header, score
        if best_score.suffices and (best_score.is_wide or len(wanted) > 1 or not _wider_below(block, data, wanted)):
            break
    if best and not best_score.complete and data.comment and block.startswith(data.comment.encode(), best.start):
        return next(leading_rows(block, data), None)
    return best


def _wider_below(block: bytes, data: Data, wanted: Collection[str]) -> bool:
    """Say whether a line of several cells names a wanted column, so that a line of that name alone is a title."""
    rows = itertools.islice(leading_rows(block, data), 20)
    return any(len(row.names) > 1 and candidates(row.names, wanted) for row in rows)


def leading_rows(block: bytes, data: Data) -> Iterator[Header]:
    """Yield the first lines that are not comments, each cut once for every delimiter that the file may have."""
    for start, remark in _lines(block, data):
        if not remark:
            yield from rows_at(block, start, data)


def _lines(block: bytes, data: Data) -> Iterator[tuple[int, bool]]:
    """Yield the start of each of the first lines that are not blank, and whether it looks like a comment."""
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
    """Return the end of the well-formed record of several lines that starts here, or None if there is none."""
    line = _LINE.match(block, start)
    if line and line[0].count(b'"') % 2:
        for delimiter in map(re.escape, (data.delimiter,) if data.delimiter else DELIMITERS):
            cell = _CELL.format(delimiter)
            if record := re.compile(rf"(?:{cell}{delimiter})*+{cell}(?:\r\n?|\n)".encode()).match(block, start):
                return record.end()
    return None


def rows_at(block: bytes, start: int, data: Data, remark: bool = False) -> Iterator[Header]:
    """Yield the record at `start`, cut once for every delimiter that the file may have.

    A comment (`remark`) is also yielded without its mark, since NumPy writes a header as a comment.
    """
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
            first = names[0].removeprefix(data.comment or "#")
            if remark and first.strip():
                yield Header((first, *names[1:]), delimiter, start, end)


def _given(block: bytes, data: Data) -> Header | None:
    """Return the header that `data.names` gives. The rows begin at once, or below a title that fills only one cell."""
    rows = list(itertools.islice(leading_rows(block, data), 40))
    if not rows:
        return Header(data.names, data.delimiter or ",", 0, 0) if block.strip() else None

    def fit(delimiter: str) -> tuple[int, int]:
        widths = [len(row.names) for row in rows if row.delimiter == delimiter]
        return widths.count(len(data.names)), sum(widths)

    delimiter = data.delimiter or max(DELIMITERS, key=fit)
    rows = [row for row in rows if row.delimiter == delimiter]
    filled = [[cell for cell in row.names if cell.strip()] for row in rows]
    first = next((row for row, cells in zip(rows, filled, strict=True) if len(cells) > 1), None)
    # A title is one cell with a word in it. In a row that is padded with empty cells, a space must follow the word.
    word = r"[^\W\d]( |\Z)" if len(rows[0].names) == 1 else r"[^\W\d] "
    is_title = len(filled[0]) == 1 and re.search(word, rows[0].names[0].strip())
    start = first.start if first and is_title and len(data.names) > 1 else 0
    return Header(data.names, delimiter, start, start)
