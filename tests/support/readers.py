"""What the tests of the readers share."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from tests.support import NO_SPLIT, write_job
from trainer.config import Data
from trainer.data.prepare import prepare
from trainer.formats import ARROW_TYPES, BadRow, Chunk, Reading, read_file
from trainer.formats.conventions import read_settled
from trainer.formats.sources import write_source


@dataclass
class Rows:
    """Chunks as plain lists, with None for a missing number."""

    values: dict[str, list]
    lines: list[int]
    series: list[str]
    time: list
    bad: list[BadRow]
    bad_count: int

    def __getitem__(self, name):
        return self.values[name]


def gathered(chunks: Iterable[Chunk], reading: Reading) -> Rows:
    rows = Rows({name: [] for name in reading.values}, [], [], [], [], 0)
    for chunk in chunks:
        for name, kind in reading.values.items():
            column = chunk.values[name]
            assert column.type == ARROW_TYPES[kind]
            assert kind in ("category", "text") or not column.null_count
            rows[name].extend(None if value != value else value for value in column.to_pylist())
        rows.lines += chunk.lines.to_pylist()
        rows.series += chunk.series.to_pylist() if reading.series else []
        for time in chunk.time.to_pylist() if reading.time else ():
            rows.time.append(datetime(1970, 1, 1) + timedelta(microseconds=time) if chunk.dated else time)
        rows.bad += chunk.bad
        rows.bad_count += chunk.bad_count
    return rows


def read_alone(path: Path, url: str, reading: Reading, constants=None) -> list[Chunk]:
    """The rows of a file that has no others to settle its spelling."""
    return read_settled([url], lambda _, notes: list(read_file(path, url, reading, constants or {}, notes)))[0]


def read_source(source, reading: Reading, inputs, target) -> list[Chunk]:
    """A Python source's rows, by way of the Parquet file that the Python API makes of it."""
    with tempfile.TemporaryDirectory() as folder:
        write_source(source, Path(folder, "source"), reading, inputs, target)
        return read_alone(Path(folder, "source"), "source.parquet", reading)


def job_rows(folder: Path, texts: list[str], series=(), **data) -> list[tuple]:
    """The time and the target of each row that a job on `t` and `y` reads from these files, in order of time."""
    files = {f"data/{number:03}.csv": text for number, text in enumerate(texts)}
    columns = {"series": list(series), "time": "t", "target": "y", "features": "y"}
    job = write_job(folder, files, data=data, columns=columns, window={"length": 1}, split=NO_SPLIT)
    prepared = prepare(job)
    frames = map(prepared.frame, range(len(prepared.blocks)))
    rows = [
        (time, value)
        for frame in frames
        for time, value, own in zip(frame["time"], frame.column("y").to_pylist(), frame["own"], strict=True)
        if own
    ]
    return [(datetime(1970, 1, 1) + timedelta(microseconds=int(time)), value) for time, value in sorted(rows)]


def reading_of(values, series=(), time=(), recode=None, optional=(), **data) -> Reading:
    return Reading(Data(**data), values, tuple(series), tuple(time), recode or {}, frozenset(optional))


def read_path(path: Path, values, constants=None, **settings) -> Rows:
    reading = reading_of(values, **settings)
    return gathered(read_alone(path, path.name, reading, constants), reading)


def read_text(folder: Path, text: str | bytes, values, name="f.csv", **settings) -> Rows:
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_path(folder / name, values, **settings)
