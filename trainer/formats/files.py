"""A file of any format to typed chunks."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from trainer.config import Data
from trainer.formats.cells import Cells, Table
from trainer.formats.csv.delimited import CsvTable
from trainer.formats.names import candidates, locate
from trainer.formats.reading import Chunk, Reading
from trainer.formats.values.typed import Typist

_NO_HEADER = " If the file has no header, list its columns in data.names; if it has, see data.delimiter."


def is_csv(url: str) -> bool:
    return not re.search(r"(?i)\.(parquet|tfrecords?(\.gz)?)$", url)


def open_table(path: Path, url: str, data: Data, wanted: Collection[str], needed: Collection[str]) -> Table:
    """The file by the format of its name. The columns asked for tell a header from a title."""
    if is_csv(url):
        return CsvTable(path, url, data, wanted, needed)
    if url.lower().endswith(".parquet"):
        from trainer.formats.parquet import ParquetTable

        return ParquetTable(path, url)
    from trainer.formats.tfrecord import RecordTable

    return RecordTable(path, url, wanted)


def column_names(path: Path, url: str, data: Data, expected: Collection[str]) -> set[str]:
    """Which of `expected` the file has."""
    return set(candidates(open_table(path, url, data, expected, expected).names, expected))


def read_file(path: Path, url: str, reading: Reading, constants: Mapping[str, str | None]) -> Iterator[Chunk]:
    """The file's rows. `path` is a local copy of `url`; `constants` stand in for columns that it lacks."""
    return (chunk for chunk, _ in read_with_cells(path, url, reading, constants))


def read_with_cells(
    path: Path, url: str, reading: Reading, constants: Mapping[str, str | None]
) -> Iterator[tuple[Chunk, Cells]]:
    """Each chunk beside the cells that it was made from, those of its bad rows included."""
    keys = (*reading.series, *reading.time)
    wanted = list(dict.fromkeys([*keys, *reading.values]))
    texts = list(constants.values())
    given = {name: texts[places[0]] for name, places in candidates(list(constants), wanted).items()}
    needed = [name for name in wanted if name not in given and (name in keys or name not in reading.optional)]
    numbers = {name for name, kind in reading.values.items() if kind == "number"} - {*keys, *reading.recode}

    def runs(numbers: Collection[str] = ()) -> Iterator[Cells]:
        table = open_table(path, url, reading.data, wanted, needed)
        if not table.names:
            return
        where, advice = url, ""
        if isinstance(table, CsvTable):
            where = f"{url}, by data.names," if reading.data.names else f"{url}, line {table.header_line},"
            advice = "" if reading.data.names else _NO_HEADER
        columns = locate(where, table.names, wanted, needed, advice)
        filled = {name: pa.scalar(text, pa.string()) for name, text in given.items() if name not in columns}
        for cells in table.cells(columns, numbers):
            repeated = {name: pa.repeat(text, len(cells.lines)) for name, text in filled.items()}
            yield replace(cells, columns=cells.columns | repeated)

    typist = Typist(url, reading, runs)
    for cells in runs(numbers):
        yield typist.chunk(cells), cells
