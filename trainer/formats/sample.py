"""This module takes a first look at a file that no job describes yet, to find its columns and its first rows."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trainer.config import Data
from trainer.formats.cells import Cells, is_list
from trainer.formats.csv import stacked
from trainer.formats.csv.delimited import CsvTable
from trainer.formats.csv.header import Header, leading_rows, stack_of
from trainer.formats.files import is_csv, is_tfrecord, open_table
from trainer.formats.names import check_width
from trainer.formats.streams import count_lines, text_blocks

_DATE = re.compile(r"\d+[-/.:]\d+[-/.:]\d+([ T].*)?")
_VALUE = re.compile(rf"[-+]?[$€£¥]?[\d.,]*\d([\d.,]|\s\d{{3}})*([eE][-+]?\d+)?\s?[$€£¥%]?|{_DATE.pattern}")


@dataclass(frozen=True)
class FirstLook:
    """A FirstLook holds the first cells of a file, and the settings that a job needs to read them."""

    cells: Cells
    later: Iterator[Cells]  # the rest of the file, while it is open
    settings: dict[str, Any] = field(default_factory=dict)  # the keys of `data` that the file needs
    repeated: list[str] = field(default_factory=list)  # names that several columns have, none of which is read


def sample(path: Path, url: str, data: Data) -> FirstLook | None:
    """Return the first few megabytes of a file's named columns, or None if it has no rows."""
    settings: dict[str, Any] = {}
    if not is_csv(url):
        table = open_table(path, url, data, (), ())
    else:
        layout: dict[str, Any] = {}
        names: list[str] = []
        if not data.names:
            block, line, _ = next(text_blocks(path, url, data.encoding, data.skip_rows), (b"", 0, 0))
            if not (rows := _widest(block, data)):
                return None
            layout = {"delimiter": rows[0].delimiter}
            stack = stack_of(block, data, rows[0])
            if len(stack) > 1:
                names = _usual_names(stack)
            elif not data.wide and _is_data(rows):
                settings["names"] = tuple(f"column_{place + 1}" for place in range(len(rows[0].names)))
            if not settings:  # a title above rows without a header is found in each file, as a later one may lack it
                layout["skip_rows"] = line - 1 + count_lines(block[: stack[0].start])
        table = CsvTable(path, url, data.model_copy(update=layout | settings), names, names)
    check_width(url, len(table.names))
    names = [name.strip() for name in table.names]
    uses = Counter(names)
    runs = table.cells({name: at for at, name in enumerate(names) if name and uses[name] == 1})
    if (cells := next(runs, None)) is None:
        return None
    if is_tfrecord(url):
        cells.columns.update({name: _unwrapped(column) for name, column in cells.columns.items()})
        runs = iter(())  # whether a feature is a list could change from run to run
    twice = [name for name, count in uses.items() if name and count > 1]
    return FirstLook(cells, runs, settings, twice)


def _usual_names(stack: list[Header]) -> list[str]:
    """Return the names in a header of several rows: those nearest to the data that name all columns, or else joined."""
    rows = [row.names for row in stack]
    width = max(sum(bool(cell.strip()) for cell in row) for row in rows)
    whole = [row for row in rows if stacked.names_all(row) and sum(bool(cell.strip()) for cell in row) == width]
    named = [row for place, row in enumerate(whole) if not (stacked.has_units(row) and (place or row != rows[0]))]
    names = named[-1] if named and len(rows) == 2 else stacked.merged(rows, rows.index(named[0]) if named else 0)
    return [name.strip() for name in names if name.strip()]


def _widest(block: bytes, data: Data) -> list[Header]:
    """Return the first lines of the table itself, without any title, cut at the delimiter that most lines share."""
    rows = list(leading_rows(block, data))
    shapes = Counter((row.delimiter, len(row.names)) for row in rows if len(row.names) > 1)
    if not shapes or max(shapes.values()) * 10 < len({row.start for row in rows}):
        return [row for row in rows if row.delimiter == rows[0].delimiter]
    # Decimal commas can cut each row alike too, so on a tie the rarer delimiter is the true one.
    delimiter, width = max(shapes, key=lambda shape: (shapes[shape], shape[0] != ",", shape[1]))
    rows = [row for row in rows if row.delimiter == delimiter]
    filled = [sum(bool(cell.strip()) for cell in row.names) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    full = [
        count >= max(2, usual - 1) and len(row.names) >= min(width, usual)
        for row, count in zip(rows, filled, strict=True)
    ]
    return rows[full.index(True) if any(full) else 0 :]


def _is_data(rows: list[Header]) -> bool:
    """Say whether the first line is like those below it, and so is not a header."""
    first, others = rows[0].names, [row.names for row in rows[1:] if len(row.names) == len(rows[0].names)]
    if [name.strip() for name in first] == [str(place) for place in range(len(first))]:
        return False  # the header of a DataFrame made from an array
    columns = [[cell.strip() for cell in column] for column in zip(first, *others, strict=True)]
    numeric = [column for column in columns if 2 * sum(map(_is_value, column[1:])) >= len(column)]
    if _heads_times(numeric):
        return False
    if numeric:
        return all(_is_value(column[0]) or column[0] in ("", "?", "NA", *column[1:]) for column in numeric)
    return 2 * sum(column[0] in column[1:] for column in columns) > len(columns)


def _heads_times(columns: list[list[str]]) -> bool:
    """Say whether these columns of numbers are headed by dates or consecutive years, as in a wide table."""
    dates = [column for column in columns if _DATE.fullmatch(column[0]) and not any(map(_DATE.fullmatch, column[1:]))]
    years = [int(column[0]) for column in columns if re.fullmatch(r"(19|20)\d\d", column[0])]
    in_a_row = list(range(min(years, default=0), min(years, default=0) + len(columns)))
    return len(dates) >= 3 or (len(years) >= 3 and years in (in_a_row, in_a_row[::-1]))


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _unwrapped(column: pa.Array) -> pa.Array:
    """Return a TFRecord feature as single values if it never holds two, and otherwise unchanged."""
    if not is_list(column.type) or pc.max(pc.list_value_length(column)).as_py() > 1:
        return column
    return pc.list_slice(column, 0, 1, return_fixed_size_list=True).flatten()
