"""This module generates data for the benchmarks: the sales of shops, and series with 19 columns.

The 19 columns are an id, a time, 3 features that vary over time, 13 static ones and a target.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml

from trainer.codec import Array

FEATURES = [f"x{index}" for index in range(3)]
STATIC = [f"s{index}" for index in range(13)]
LENGTH, BATCH = 48, 256
_CHUNK = 500_000


def _rows(series: Array, times: Array) -> pa.Table:
    draw = np.random.RandomState([series[0], times[0]])
    features = draw.normal(size=(len(FEATURES), len(series))).round(3)
    columns = {"id": series, "t": times} | dict(zip(FEATURES, features, strict=True))
    columns |= {name: series * (7 + 2 * index) % 1000 / 100 for index, name in enumerate(STATIC)}
    return pa.table(columns | {"y": (features[0] + np.roll(features[1], 1) + columns["s0"] / 10).round(3)})


def write_file(path: Path, series: range, times: range) -> None:
    """Write one CSV file that has each of these series over all these times, one series after another."""
    path.parent.mkdir(parents=True, exist_ok=True)
    count = len(series) * len(times)
    with path.open("wb") as file:
        for first in range(0, count, _CHUNK):
            which, step = np.divmod(np.arange(first, min(first + _CHUNK, count)), len(times))
            options = pyarrow.csv.WriteOptions(include_header=not first, quoting_header="none")
            pyarrow.csv.write_csv(_rows(series.start + which, times.start + step), file, options)


def write_series(folder: Path, count: int, rows: int) -> list[Path]:
    """Write `count` series of `rows` rows, with one file for each, and return the files' paths."""
    paths = [folder / f"data/{series:05}.csv" for series in range(count)]
    for series, path in enumerate(paths):
        write_file(path, range(series, series + 1), range(rows))
    return paths


def write_days(folder: Path, series: int, days: Iterable[int]) -> None:
    """Write one file for each day, with a row for each of `series` series."""
    for day in days:
        write_file(folder / f"data/day-{day:05}.csv", range(series), range(day, day + 1))


def shops(count: int, steps: int, monthly: bool = False) -> Iterator[pa.Table]:
    """Yield each step's counts, and their `expected` values: from a size, a drifting level and a season by shop."""
    draw, season = np.random.default_rng(0), 12 if monthly else 7
    times = np.datetime64("2022-01", "M" if monthly else "D") + np.arange(steps)
    levels, swings, phases = draw.normal(3.5, 1, count), draw.uniform(0, 0.5, count), draw.uniform(0, 1, count)
    for step, day in enumerate(times.astype("datetime64[D]")):
        levels += draw.normal(0, 0.03, count)
        expected = np.exp(levels + swings * np.sin(2 * np.pi * (step / season + phases)))
        columns = {"shop": np.arange(count), "day": np.full(count, day), "sold": draw.poisson(expected)}
        yield pa.table(columns | {"expected": expected})


def write_shops(folder: Path, count: int, steps: int, monthly: bool = False) -> Path:
    """Write the counts of `shops` in a CSV file for each step."""
    folder.mkdir(parents=True)
    for rows in shops(count, steps, monthly):
        pyarrow.csv.write_csv(rows.drop_columns("expected"), folder / f"{rows['day'][0]}.csv")
    return folder


def write_job(folder: Path, **sections: Any) -> Path:
    """Write a job for the generated series, in which `sections` replace the defaults, and return its path."""
    settings = {
        "name": "generated",
        "data": {"files": "data"},
        "columns": {"series": "id", "time": "t", "target": "y", "features": FEATURES, "static": STATIC},
        "window": {"length": LENGTH, "lead": 0},
        "split": {"validation": 0, "test": 0},
        "train": {"batch_size": BATCH},
        "output": "output",
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(settings | sections))
    return folder / "job.yaml"
