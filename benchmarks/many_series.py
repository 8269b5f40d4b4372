"""These benchmarks run a drafted job on many generated series, on one worker and on several."""

import itertools
import json
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from benchmarks import critical_path, generated
from benchmarks.board import draft, shardfit
from benchmarks.board_data import coverage
from benchmarks.harness import Figures, in_turns, isolated, peer, peers_python


def _write(folder: Path, series: int, steps: int, monthly: bool) -> Figures:
    return {"files": generated.write_shops(folder / "data", series, steps, monthly)}


def _on_workers(folder: Path, count: int) -> Figures:
    shutil.rmtree(folder / "output", ignore_errors=True)
    figures = critical_path.measure("train", folder / "job.yaml", count, f"--predict-to={folder}/forecast.parquet")
    summary = json.loads(figures["printed"])
    weights = {f"weight of {each['model']}": each["weight"] for each in summary["leaderboard"]}
    costs = {name: figures[name] for name in ("seconds", "cpu_seconds", "critical_path")}
    return costs | {"sql": summary["test"]["sql"]} | weights | figures["longer_phases"]


def two_workers(folder: Path, series: int = 20_000, days: int = 200, effort: str = "normal", turns: int = 1) -> Figures:
    """Time the whole of `train --predict-to` on one worker and on two, with a core each."""
    draft(folder, isolated(_write, folder, series, days, False)["files"], "window.horizon=14", f"model.effort={effort}")
    figures = in_turns({f"{count} workers": partial(_on_workers, folder, count) for count in (1, 2)}, turns)
    return figures | {"ratio": figures["1 workers"]["seconds"] / figures["2 workers"]["seconds"]}


def _night(job: Path, count: int) -> Figures:
    trained, issued = (
        critical_path.measure("train", job, count),
        critical_path.measure("predict", job, count, "--issue"),
    )
    trained["sql"], issued["rows"] = (
        json.loads(trained.pop("printed"))["test"]["sql"],
        json.loads(issued.pop("printed"))["rows"],
    )
    costs = {name: trained[name] + issued[name] for name in ("seconds", "cpu_seconds", "critical_path")}
    return costs | {"peak_mb": max(trained["peak_mb"] + issued["peak_mb"]), "train": trained, "issue": issued}


def night(folder: Path, series: int = 1_000_000, workers: int = 8) -> Figures:
    """Measure a second night at `quick`, of `train` and `predict --issue`, on one worker and on several.

    The first night had 36 months, and one more has arrived since.
    """
    files, job, output = isolated(_write, folder, series, 37, True)["files"], folder / "job.yaml", folder / "output"
    newest = max(files.iterdir())
    later = newest.rename(folder / newest.name)
    figures = {"init_cpu_seconds": draft(folder, files, "window.horizon=6", "model.effort=quick")}
    nights = {"the first night, 2 workers": _night(job, 2)}
    later.rename(newest)
    output.rename(folder / "first")
    for count in (1, workers):
        shutil.copytree(folder / "first", output)
        nights[f"{count} workers"] = _night(job, count)
        shutil.rmtree(output)
    one, many = nights["1 workers"], nights[f"{workers} workers"]
    return figures | nights | {"ratios": {name: one[name] / many[name] for name in ("seconds", "critical_path")}}


def beside_mlforecast(folder: Path, series: int = 100_000) -> Figures:
    """Measure the way from 36 monthly files to a file of six months with a band, at `quick` and with mlforecast."""
    files = isolated(_write, folder, series, 36, True)["files"]
    drafting = draft(folder, files, "window.horizon=6", "model.effort=quick")
    training = shardfit("train", folder / "job.yaml", "--predict-to", folder / "shardfit.parquet")[1]
    figures = {"shardfit": {"cpu_seconds": drafting + training, "init_cpu_seconds": drafting}}
    if peers_python():
        figures["mlforecast"] = peer("lags.py", files, folder / "mlforecast.parquet")
    ahead = pa.concat_tables(itertools.islice(generated.shops(series, 42, True), 36, None)).to_pandas()
    ahead = ahead.sort_values(["shop", "day"], ignore_index=True)
    for name, own in figures.items():
        made = pd.read_parquet(folder / f"{name}.parquet").astype({"series": int})
        made = made.sort_values(["series", "time"], ignore_index=True)
        own["error"] = (made["sold"] - ahead["expected"]).abs().sum() / ahead["expected"].sum()
        own["coverage"] = coverage(ahead["sold"], made["sold:q0.1"], made["sold:q0.9"])
    return figures
