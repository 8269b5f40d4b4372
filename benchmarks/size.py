"""These benchmarks measure memory and time as the data grows, and the cost of one more day."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import generated
from benchmarks.harness import Figures, isolated

_SHORT_SERIES = 200_000
_FILINGS: dict[str, Callable[[Path, int], object]] = {
    "one file per series": lambda folder, rows: generated.write_series(folder, rows // 25_000, 25_000),
    "one file, one series": lambda folder, rows: generated.write_file(folder / "data/all.csv", range(1), range(rows)),
    "one file per day": lambda folder, rows: generated.write_days(folder, _SHORT_SERIES, range(rows // _SHORT_SERIES)),
}
_RUN = {  # a model so small that the data's cost shows
    "window": {"length": 4, "lead": 0},
    "split": {"validation": 0.1, "test": 0.1},
    "model": {"kind": "mlp", "units": 8, "layers": 1},
    "train": {"epochs": 1, "batch_size": 4096},
}


def _whole_run(folder: Path) -> Figures:
    """Measure `shardfit train` on one worker from an empty cache, and then delete the folder."""
    command = [sys.executable, "-m", "trainer", "train", str(generated.write_job(folder, **_RUN))]
    began = time.perf_counter()
    with (folder / "log").open("w") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
    seconds, text = time.perf_counter() - began, (folder / "log").read_text()
    if status:
        raise RuntimeError(text[-3000:])
    prepared = next(line for line in map(json.loads, text.splitlines()) if line["message"].startswith("Prepared"))
    shutil.rmtree(folder)
    figures = {"rows": prepared["rows"], "peak_mb": usage.ru_maxrss / 1024}
    return figures | {"seconds": seconds, "preparing_seconds": prepared["seconds"]}


def growth(folder: Path, small: int = 2_000_000, large: int = 20_000_000, only: str = "") -> Figures:
    """Compare a whole run's time and memory on `small` and `large` numbers of rows, for each way of filing them."""
    figures: Figures = {}
    for name, write in _FILINGS.items():
        if only in name:
            runs = []
            for rows in (small, large):
                write(folder / "run", rows)
                runs.append(_whole_run(folder / "run"))
            figures[name] = {"runs": runs, "ratio": {key: runs[1][key] / runs[0][key] for key in runs[0]}}
    return figures


def _preparing(path: Path) -> Figures:
    from trainer import Job
    from trainer.data.prepare import prepare
    from trainer.features import preprocessing

    job, began = Job.load(path), time.perf_counter()
    prepared = prepare(job)
    preprocessing.fit(prepared)
    return {"rows": prepared.row_counts["rows"], "seconds": time.perf_counter() - began}


def one_more_day(folder: Path, series: int = 100_000, days: int = 100) -> Figures:
    """Time preparing from an empty cache, and again after a new day is added for every series."""
    generated.write_days(folder, series, range(days))
    split = {"validation": "7steps", "test": "7steps"}
    path = generated.write_job(folder, window={"length": 14, "lead": 0}, split=split)
    cold = isolated(_preparing, path)
    generated.write_days(folder, series, [days])
    warm = isolated(_preparing, path)
    return {"cold": cold, "after a new day": warm, "ratio": warm["seconds"] / cold["seconds"]}
