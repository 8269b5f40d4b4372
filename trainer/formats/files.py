"""A file of any format is read into typed chunks here. `read_file` is the way in."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from trainer.config import Data
from trainer.errors import InputError
from trainer.formats import totals
from trainer.formats.cells import Cells, OpenFile
from trainer.formats.conventions import Conventions
from trainer.formats.csv.delimited import CsvTable
from trainer.formats.names import candidates, locate
from trainer.formats.reading import Chunk, Reading
from trainer.formats.streams import Content
from trainer.formats.values.typed import Typist
from trainer.formats.wide import Wide, made_names

Constants = Mapping[str, str | None]  # stand in for columns that a file lacks
Opener = Callable[[], OpenFile]

_COLUMNS_AT_ONCE = 64  # of a wide Parquet file, since each holds a page in memory
_NO_HEADER = " If the file has no header, list its columns in data.names; if it has, see data.delimiter."


def is_csv(url: str) -> bool:
    """Say whether a file is read as CSV, as any is whose name does not say Parquet or TFRecord."""
    return not (is_parquet(url) or is_tfrecord(url))


def is_tfrecord(url: str) -> bool:
    """Say whether a file's name is that of a TFRecord file, packed or not."""
    return bool(re.search(r"(?i)\.tfrecords?(\.gz)?$", url))


def is_parquet(url: str) -> bool:
    """Say whether a file's name ends in `.parquet`, in any case."""
    return url.lower().endswith(".parquet")


def open_table(path: Content, url: str, data: Data, wanted: Collection[str], needed: Collection[str]) -> OpenFile:
    """Open a file in the format that its name says. The columns asked for help to tell a CSV header from a title."""
    if is_csv(url):
        return CsvTable(path, url, data, wanted, needed)
    if is_parquet(url):
        from trainer.formats.parquet import ParquetTable

        return ParquetTable(path, url)
    from trainer.formats.tfrecord import RecordTable

    return RecordTable(path, url, wanted)


def read_file(
    path: Content, url: str, reading: Reading, constants: Constants, conventions: Conventions
) -> Iterator[Chunk]:
    """Return the file's rows as typed chunks. `path` is a local copy of `url`, or its bytes."""
    return (chunk for chunk, _ in read_with_cells(path, url, reading, constants, conventions))


def read_with_cells(
    path: Content, url: str, reading: Reading, constants: Constants, conventions: Conventions
) -> Iterator[tuple[Chunk, Cells]]:
    """Return each chunk together with the cells that it was made from, which include its bad rows."""
    opener = partial(open_table, path, url, reading.data, *header_names(reading, constants))
    return read_table(opener, url, reading, [constants], conventions)


def header_names(reading: Reading, constants: Constants) -> tuple[list[str], list[str]]:
    """Return the columns that are wanted of a file, and those that its header must name."""
    wanted, needed = reading.columns(constants)
    return wanted, [name for name in needed if name not in made_names(reading)]


def read_table(
    opener: Opener, url: str, reading: Reading, constants: Sequence[Constants], conventions: Conventions
) -> Iterator[tuple[Chunk, Cells]]:
    """Yield each typed chunk of the table that `opener` opens, with its cells.

    A wide table is made long, and totals are left out. `constants` has an item for each file that the table is made of,
    all with the same keys.
    """
    keys = list(constants[0])
    given = {
        name: pa.array([each[keys[places[0]]] for each in constants], pa.string())
        for name, places in candidates(keys, reading.columns()[0]).items()
    }

    def runs(numbers: Collection[str], notes: Conventions) -> Iterator[Cells]:
        for cells in _long_cells(opener(), url, reading, keys, numbers, notes):
            files = np.zeros(len(cells.lines), np.int64) if cells.files is None else cells.files
            filled = {name: texts.take(files) for name, texts in given.items() if name not in cells.columns}
            yield replace(cells, columns=cells.columns | filled)

    # A second look at the file has conventions of its own, so that nothing is counted again.
    typist = Typist(url, reading, lambda: runs((), Conventions(url)), conventions)
    plain_numbers = reading.numbers - {*reading.series, *reading.time, *reading.recode, *reading.meters}
    for cells in runs(plain_numbers, conventions):
        yield typist.chunk(cells), cells


def _long_cells(
    table: OpenFile, url: str, reading: Reading, given: Collection[str], numbers: Collection[str], notes: Conventions
) -> Iterator[Cells]:
    """Yield the job's columns of a table, made long and without totals. The table may lack those that are `given`."""
    if not table.names:
        return
    wanted, needed = reading.columns(given)
    _refuse_forecasts(url, table.names, reading, wanted)
    where, advice = url, ""
    if isinstance(table, CsvTable) and table.header:
        where = f"{url}, by data.names," if reading.data.names else f"{url}, line {table.header_line},"
        advice = "" if reading.data.names else _NO_HEADER
        for row in table.header.below:
            notes.omit("rows of units or other headings", repr(row[:60]))

    def with_label(columns: dict[str, int]) -> dict[str, int]:
        return columns | {totals.FIRST: 0} if is_csv(url) and 0 not in columns.values() else columns

    if wide := Wide.of(where, table.names, reading, wanted, needed):
        numbers = {*numbers, *wide.spread} if reading.target in numbers else numbers
        for columns in wide.columns(None if is_csv(url) else _COLUMNS_AT_ONCE):
            for cells in table.cells(with_label(columns), numbers):
                yield from wide.melted(cells, url, notes)
    else:
        columns = locate(where, table.names, wanted, needed, advice, reading.remedies)
        for cells in table.cells(with_label(columns), numbers):
            yield totals.without_total_rows(cells, reading.time, reading.numbers, reading.data, notes)


def _refuse_forecasts(url: str, names: Sequence[str], reading: Reading, wanted: Collection[str]) -> None:
    """Refuse a file whose columns begin as those of `predict` do, unless the job uses its `step`."""
    keys = reading.series if len(reading.series) > 1 else ("series",)
    leading = [*keys, "time", "step", reading.target]
    if list(names[: len(leading)]) == leading and "step" not in wanted:
        raise InputError(
            f"{url} has the columns of a forecast ({', '.join(names[: len(leading)])}), and would be read as actual "
            "values. Move it out of the data. If it does hold actual values, list step under columns.keep."
        )
