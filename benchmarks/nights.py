"""This benchmark replays the last nights of the pasta sales: it trains each week, issues each night, and tracks."""

import os
import statistics
import time
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.harness import EXAMPLES, Figures, isolated, peer, peers_python

HORIZON, SEASON, LAST = 14, 7, "2018-12-29"
JOB = {
    "name": "pasta",
    "data": {"files": "data"},
    "columns": {"series": "item", "time": "date", "target": "qty", "features": "qty"},
    "window": {"length": 56, "min_length": 1, "horizon": HORIZON},
    "split": {"start": "365d", "validation": "28d", "test": "28d"},
    "model": {"kind": "forecaster", "units": 32, "quantiles": [0.1, 0.5, 0.9]},
    "train": {"epochs": 2, "warm_start": True},
    "output": "output",
}


def _files(folder: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*") if path.is_file()}


def _replay(folder: Path, sales: pd.DataFrame, nights: int) -> Figures:
    import trainer

    days = sorted(sales.date.unique())[-nights:]
    (folder / "data").mkdir()
    sales[sales.date < days[0]].to_csv(folder / "data/past.csv", index=False)
    (job := folder / "job.yaml").write_text(yaml.safe_dump(JOB))
    measured, warnings = [], []
    for night, day in enumerate(days):
        if night % 7 == 0:
            trainer.train(job)
        sales[sales.date == day].to_csv(folder / f"data/{day}.csv", index=False)
        before, began = _files(folder / "output"), time.process_time()
        warnings += trainer.issue(job)["warnings"]
        seconds, after = time.process_time() - began, _files(folder / "output")
        written = {path: size for path, (stamp, size) in after.items() if before.get(path) != (stamp, size)}
        cached = sum(size for path, size in written.items() if "cache" in path.parts)
        kept = sum(size - before.get(path, (0, 0))[1] for path, size in written.items()) - cached
        measured.append({"cpu_seconds": seconds, "new_bytes": kept, "cache_bytes": cached})
    began, result = time.process_time(), trainer.track(job)
    weeks = [measured[start : start + 7] for start in range(0, nights, 7)]
    return {
        "median_night_by_week": {
            key: [statistics.median(one[key] for one in week) for week in weeks] for key in measured[0]
        },
        "track_cpu_seconds": time.process_time() - began,
        "warnings": warnings,
        "revision": result["revision"],
        **{
            side: {name: (scores or {}).get(name) for name in ("mae", "mse", "bias", "mase", "pinball", "coverage")}
            for side, scores in (("issued", result["issued"]), ("baseline", result["baseline"]))
        },
    }


def replay(folder: Path, nights: int = 30, data: str = str(EXAMPLES / "data/pasta/pasta.csv")) -> Figures:
    """Return a night's cost week by week, and the scores of `track` beside those of utilsforecast."""
    if not os.path.exists(data):
        return {"skipped": f"{data} is absent; name the pasta sales with nights:data=FILE"}
    sales = pd.read_csv(data).query("date <= @LAST")
    figures = isolated(_replay, folder, sales, nights)
    if peers_python():
        theirs = peer("issued.py", folder / "output/forecasts", data, LAST, SEASON)
        apart = max(abs(figures["issued"][name] / score - 1) for name, score in theirs.items())
        figures |= {"utilsforecast": theirs, "largest_relative_difference": apart}
    return figures
