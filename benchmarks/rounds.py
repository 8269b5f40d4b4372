"""These benchmarks run `backtest` and `tune` on the monthly tourism series, with the plain forecaster."""

import json
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import yaml

from benchmarks import board_data, critical_path
from benchmarks.harness import Figures, isolated, peer, peers_python
from benchmarks.overheads import timed


def _job(folder: Path, board: board_data.BoardSet, **sections: Any) -> Path:
    board.given.to_csv(folder / "given.csv", index=False)
    settings = {
        "name": "tourism",
        "data": {"files": "given.csv"},
        "columns": {"series": "series", "time": "time", "target": "value", "features": "value"},
        "window": {"length": 48, "min_length": 1, "horizon": board.horizon},
        "split": {"validation": f"{board.horizon}steps", "test": 0},
        "model": {"kind": "forecaster"},
        "train": {"epochs": 6},
        "output": "output",
    }
    for name, section in sections.items():
        settings[name] |= section
    (folder / "job.yaml").write_text(yaml.safe_dump(settings))
    return folder / "job.yaml"


def _backtest(job: Path, origins: int) -> Figures:
    """Time a backtest and the fits within it, leaving out the import of TensorFlow."""
    import trainer
    from trainer.recipes.backtest_steps import Rolling

    fitted, fits = Rolling._model, []

    def clocked(*given: Any) -> Any:
        began = time.process_time()
        network = fitted(*given)
        fits.append(time.process_time() - began)
        return network

    began = time.process_time()
    with mock.patch.object(Rolling, "_model", clocked):
        result, forecasts = trainer.backtest(job, origins, every="3mo")
    whole = time.process_time() - began
    forecasts.to_parquet(job.with_name("forecasts.parquet"))
    scores = {name: result["test"][name] for name in ("mae", "mse", "bias", "mase")}
    return {"cpu_seconds": whole, "of_fits": sum(fits), "ratio": whole / sum(fits), "scores": scores}


def backtest(folder: Path, origins: int = 5) -> Figures:
    """Measure a backtest's CPU time against that of its fits, and check its scores with utilsforecast."""
    board = board_data.load("tourism_monthly")
    figures = isolated(_backtest, _job(folder, board, train={"relative_loss": True}), origins)
    if peers_python():
        theirs = peer("scores.py", folder / "forecasts.parquet", folder / "given.csv", board.season)
        apart = max(abs(figures["scores"][name] / score - 1) for name, score in theirs.items())
        figures |= {"utilsforecast": theirs, "largest_relative_difference": apart}
    return figures


def tune(folder: Path, trials: int = 20) -> Figures:
    """Search for settings, train with the best, and score that model on the competition's test steps."""
    board, shardfit = board_data.load("tourism_monthly"), (sys.executable, "-m", "trainer")
    job = _job(folder, board, train={"refit": True})
    figures, done = timed(*shardfit, "tune", job, f"--set=tune.trials={trials}", "--run-id=search")
    (best := folder / "best.yaml").write_text(done.stdout)
    timed(*shardfit, "train", best, "--predict-to", to := folder / "forecast.csv")
    found = json.loads((folder / "output/tunes/search/summary.json").read_text())["result"]
    scores = board.score(pd.read_csv(to).rename(columns={"value": "median"}))
    return figures | {"settings": found["settings"], "validation": found["score"], "mase": scores["mase"]}


def side_by_side(folder: Path, origins: int = 6, trials: int = 8) -> Figures:
    """Time a backtest and a search on one worker and on two, with a core each."""
    job, figures = _job(folder, board_data.load("tourism_monthly")), {}
    flags = {"backtest": [f"--origins={origins}", "--every=3mo"], "tune": [f"--set=tune.trials={trials}"]}
    for command, own in flags.items():
        runs = [
            critical_path.measure(command, job, count, *own, f"--set=output={folder}/{command}-{count}")
            for count in (1, 2)
        ]
        one, two = ({name: each[name] for name in ("seconds", "cpu_seconds", "longer_phases")} for each in runs)
        figures[command] = {"1 workers": one, "2 workers": two, "ratio": one["seconds"] / two["seconds"]}
    return figures
