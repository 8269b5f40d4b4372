"""This benchmark sums a generated sales log by day, and measures memory as the log grows and CPU time beside DuckDB."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml

from benchmarks.harness import Figures, in_turns, isolated, process_cost

_SHOPS, _DAYS, _FILES = 500, 720, 24
_FIRST_DAY = np.datetime64("2023-01-02", "s")
_JOB = {
    "name": "log",
    "data": {"files": "data", "aggregate": {"sold": "sum", "price": "mean"}},
    "columns": {"series": "shop", "time": "time", "target": "sold", "features": ["sold", "price"]},
    "window": {"length": 28, "min_length": 1, "horizon": 7, "step": "1d"},
    "output": "output",
}
_GROUP_BY = """
import duckdb, json, sys
query = "SELECT shop, date_trunc('day', time), sum(sold), avg(price), count(*) AS n FROM read_csv(?) GROUP BY ALL"
database = duckdb.connect(config={"threads": 1})
database.sql("SET enable_progress_bar = false")
table = database.sql(query, params=[sys.argv[1]]).to_arrow_table()
print(json.dumps({"rows": sum(table["n"].to_pylist()), "steps": len(table)}))
"""


def write_log(folder: Path, rows: int) -> Figures:
    """Write a log of `time,shop,sold,price` in the order of time, with a file for each 30 days, and its job."""
    (folder / "data").mkdir(parents=True)
    (folder / "job.yaml").write_text(yaml.safe_dump(_JOB))
    shops, seconds, count = pa.array([f"shop-{n:03}" for n in range(_SHOPS)]), _DAYS // _FILES * 86_400, rows // _FILES
    for number in range(_FILES):
        draw = np.random.default_rng(number)
        columns = {
            "time": _FIRST_DAY + number * seconds + np.sort(draw.integers(0, seconds, count)),
            "shop": shops.take(draw.integers(0, _SHOPS, count)),
            "sold": draw.integers(1, 10, count),
            "price": draw.integers(99, 2000, count) / 100,
        }
        options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        pyarrow.csv.write_csv(pa.table(columns), folder / f"data/{number:02}.csv", options)
    return {}


def _shardfit(folder: Path) -> Figures:
    shutil.rmtree(folder / "output", ignore_errors=True)
    cost, counts = process_cost(["-m", "trainer", "check", folder / "job.yaml", "--json"])
    return cost | {"rows": counts["rows"], "steps": counts["rows"] - counts["aggregated_rows"]}


def _duckdb(folder: Path) -> Figures:
    cost, counts = process_cost(["-c", _GROUP_BY, folder / "data/*.csv"])
    return cost | counts


def summing(folder: Path, small: int = 2_000_000, large: int = 20_000_000, turns: int = 3) -> Figures:
    """Measure `check` from an empty cache on both logs, and DuckDB's GROUP BY on the large one."""
    for name, rows in (("small", small), ("large", large)):
        isolated(write_log, folder / name, rows)  # a child's peak memory starts at that of this process
    rivals = {name: partial(_shardfit, folder / name) for name in ("small", "large")}
    figures = in_turns(rivals | {"DuckDB": partial(_duckdb, folder / "large")}, turns)
    return figures | {
        "memory, large over small": figures["large"]["peak_mb"] / figures["small"]["peak_mb"],
        "CPU time over DuckDB's": figures["large"]["cpu_seconds"] / figures["DuckDB"]["cpu_seconds"],
    }
