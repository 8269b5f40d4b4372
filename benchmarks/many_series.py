"""These benchmarks run a drafted job on many generated series: on two workers, and as the series grow in number."""

import itertools
import json
import os
import re
import shutil
import time
from datetime import datetime
from functools import partial
from pathlib import Path

from benchmarks import generated
from benchmarks.board import draft
from benchmarks.harness import Figures, in_turns, isolated, process_cost
from benchmarks.workers import Workers

_PHASE_ENDS = re.compile(r"Prepared|Candidate [^,]*|Blending|Exporting the|Refitting|Writing the report|Finished")


def _write(folder: Path, series: int, steps: int, monthly: bool) -> Figures:
    return {"files": generated.write_shops(folder / "data", series, steps, monthly)}


def _phases(log: str) -> Figures:
    """Return the seconds up to each line of the log that ends a phase, counted from the one before."""
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    ends = [(match[0], line["time"]) for line in lines if (match := _PHASE_ENDS.match(line["message"]))]
    return {
        f"{number}. until {name}": (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
        for number, ((_, start), (name, end)) in enumerate(itertools.pairwise(ends), 1)
    }


def _on_workers(folder: Path, cores: list[int]) -> Figures:
    shutil.rmtree(folder / "output", ignore_errors=True)
    began = time.perf_counter()
    with Workers(folder / "job.yaml", len(cores), f"--predict-to={folder}/forecast.parquet") as workers:
        for rank, core in enumerate(cores):
            workers.start(rank, prefix=("env", "CUDA_VISIBLE_DEVICES=", "taskset", "--cpu-list", str(core)))
        for process in workers.processes.values():
            process.wait()
        seconds, summary = time.perf_counter() - began, workers.summary()
        phases = _phases(workers.log(0))
    weights = {f"weight of {each['model']}": each["weight"] for each in summary["leaderboard"]}
    return {"seconds": seconds, "sql": summary["test"]["sql"]} | weights | phases


def two_workers(folder: Path, series: int = 20_000, days: int = 200, effort: str = "normal", turns: int = 1) -> Figures:
    """Time the whole of `train --predict-to` on one worker and on two, with a core each."""
    draft(folder, isolated(_write, folder, series, days, False)["files"], "window.horizon=14", f"model.effort={effort}")
    cores = sorted(os.sched_getaffinity(0))
    figures = in_turns({f"{count} workers": partial(_on_workers, folder, cores[:count]) for count in (1, 2)}, turns)
    return figures | {"ratio": figures["1 workers"]["seconds"] / figures["2 workers"]["seconds"]}


def _night(folder: Path, series: int) -> Figures:
    files, job = isolated(_write, folder, series, 36, True)["files"], folder / "job.yaml"
    seconds = {"init": draft(folder, files, "window.horizon=6", "model.effort=quick")}
    trained, _ = process_cost(["-m", "trainer", "train", job])
    issued, printed = process_cost(["-m", "trainer", "predict", job, "--issue"])
    seconds |= {"train": trained["cpu_seconds"], "issue": issued["cpu_seconds"]}
    shutil.rmtree(folder)
    peaks = {"train": trained["peak_mb"], "issue": issued["peak_mb"]}
    return {"rows": printed["rows"], "cpu_seconds": seconds | {"all": sum(seconds.values())}, "peak_mb": peaks}


def night(folder: Path, series: int = 1_000_000) -> Figures:
    """Measure `init`, `train` and `predict --issue` at `quick`, for series of 36 months and for a tenth as many."""
    small, large = (_night(folder / str(count), count) for count in (series // 10, series))
    return {"a tenth": small, "all": large, "ratio": large["cpu_seconds"]["all"] / small["cpu_seconds"]["all"]}
