"""Memory does not grow with one large file. The test counts the bytes that are held, and needs no clock."""

import gc
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support import NO_SPLIT, write_job
from trainer.cluster.team import Team
from trainer.data.cache import Cache
from trainer.data.listing import list_files, reading_for
from trainer.data.partition.parse import Parser
from trainer.data.partition.pieces import PieceWriter
from trainer.errors import InputError
from trainer.formats import parts
from trainer.formats.parquet import JoinedParquet
from trainer.recipes.convert import convert

COLUMNS = {"time": "t", "target": "y", "features": "y", "keep": "note"}
ROW_BYTES = 1000


def write(folder, name, rows, **how):
    notes = pd.Series(np.arange(rows)).astype(str).str.pad(ROW_BYTES, fillchar="x")
    table = pd.DataFrame({"t": range(rows), "y": 1, "note": notes})
    (folder / "data").mkdir(parents=True)
    (table.to_parquet if "parquet" in name else table.to_csv)(folder / "data" / name, index=False, **how)
    return write_job(folder, columns=COLUMNS, window={"length": 1}, split=NO_SPLIT)


def most_bytes_held(job, monkeypatch):
    """Python's, NumPy's and Arrow's, each time that a piece is stored."""
    held, add, cache, files = [], PieceWriter._add, Cache(job), list_files(job).files

    def counting(self, batches):
        held.append(tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes())
        add(self, batches)

    with monkeypatch.context() as patch:
        patch.setattr(PieceWriter, "_add", counting)
        gc.collect()
        gc.disable()  # the command lets the collector run very seldom
        tracemalloc.start()
        try:
            before = pa.total_allocated_bytes()
            Parser(job, reading_for(job), cache).files(files, (), Team())
        finally:
            tracemalloc.stop()
            gc.enable()
    return max(held) - before


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.csv", {}),
        ("a.csv.gz", {"compression": {"method": "gzip", "compresslevel": 1}}),
        ("many.parquet", {"row_group_size": 1000, "compression": None}),
        ("one.parquet", {}),
        ("a.tfrecord.csv", {}),
    ],
)
@pytest.mark.slow
def test_parsing_holds_no_more_of_a_larger_file(tmp_path, monkeypatch, name, how):
    monkeypatch.setattr(parts, "PART_BYTES", 1 << 20)
    held = []
    for rows in (12_000, 36_000):
        job = write(tmp_path / str(rows), name, rows, **how)
        if "tfrecord" in name:
            convert(job, shards := str(tmp_path / f"shards-{rows}"))
            job = job.model_copy(update={"data": job.data.model_copy(update={"files": (shards,)})})
        held.append(most_bytes_held(job, monkeypatch))
    assert held[1] - held[0] < 0.25 * 24_000 * ROW_BYTES


@pytest.mark.slow
def test_small_files_that_cannot_be_read_as_one_leave_nothing_to_the_garbage_collector():
    def content(values):
        return pd.DataFrame({"y": values}).to_parquet()

    joined = JoinedParquet([content(np.arange(100_000)), content([0.5])], ["a.parquet", "b.parquet"])
    gc.collect()
    before = pa.total_allocated_bytes()
    gc.disable()
    try:
        with pytest.raises(InputError, match="cannot be read as one"):
            list(joined.cells({"y": 0}))
        assert pa.total_allocated_bytes() - before < 100_000
    finally:
        gc.enable()
