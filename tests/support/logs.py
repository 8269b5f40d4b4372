"""Logs are filed in several ways here, and read back from their blocks as one table."""

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from trainer.data.partition import layout, pieces, routing, units
from trainer.data.prepare import prepare

COLUMNS = {"series": "id", "time": "t", "target": "y", "features": "y"}


def job_of(folder, tables, step, ways=None, columns=None, **data):
    ways = ways or {"y": "sum"}
    files = {f"data/{number}.csv": table.to_csv(index=False) for number, table in enumerate(tables)}
    columns = COLUMNS | {"features": list(ways)} | (columns or {})
    window = {"length": 3, "step": step}
    return write_job(folder, files, data={"aggregate": ways} | data, columns=columns, window=window, split=NO_SPLIT)


def table_of(prepared):
    """The prepared rows by series and by time on the local clock."""
    parts = []
    for frame in map(prepared.frame, range(len(prepared.blocks))):
        columns = {name: frame.column(name).to_pandas() for name in prepared.job.columns.inputs}
        ids, times = prepared.series.ids.take(frame.series).to_pandas(), prepared.step.zone.local(frame["time"])
        parts.append(pd.DataFrame({"id": ids, "t": pd.to_datetime(times, unit="us"), **columns})[frame["own"]])
    return pd.concat(parts).sort_values(["id", "t"], kind="stable").set_index(["id", "t"])


def rows_of(job):
    return table_of(prepare(job))


def filed(table, draw):
    """The rows in files by series, by time or at random, and all of them in the order of their files and lines."""
    table = table.sample(frac=1, random_state=draw) if draw.random() < 0.5 else table
    by = [table["id"], table["t"].rank() // 150, draw.integers(0, 12, len(table)), np.zeros(len(table))]
    tables = [part for _, part in table.groupby(by[draw.integers(4)])]
    return tables, pd.concat(tables)


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(layout, "PARTITION_ROWS", 60)
    monkeypatch.setattr(units, "GROUPS", 3)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 1)
    monkeypatch.setattr(routing, "_BUFFER_BYTES", 1)
