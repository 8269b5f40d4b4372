"""These benchmarks measure running sums and totals: their accuracy on a year kept from the files, and their cost."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.board import draft_and_train, shardfit
from benchmarks.board_data import DATA
from benchmarks.harness import Figures, in_turns, isolated, process_cost

_LEVELS = (0.1, 0.5, 0.9)
_TOTALS = [[], ["state"], ["zone"], ["region"], ["purpose"], ["state", "purpose"], ["zone", "purpose"]]


def _last_year(folder: Path, name: str, back: int, *settings: str) -> tuple[pd.DataFrame, pd.DataFrame, Figures]:
    """Return a year's actual values, its forecast, and the cost. `back` picks a year that many before the last."""
    rows = pd.read_csv(DATA / name / f"{name}.csv", dtype=str)
    target, months = rows.columns[-1], sorted(rows["month"].unique())[-12 * (back + 1) :][:12]
    rows[rows["month"] < months[0]].to_csv(folder / "rows.csv", index=False)
    settings = ("window.horizon=12", f"columns.target={target}", *settings)
    _, cost = draft_and_train(folder, folder / "rows.csv", *settings)
    shardfit("predict", folder / "job.yaml", "--to", folder / "forecast.csv")
    forecast = pd.read_csv(folder / "forecast.csv", dtype={"series": str}).rename(columns={"time": "month"})
    forecast = forecast.rename(columns=lambda column: column.replace(f"{target}:", ""))
    return rows[rows["month"].isin(months)].rename(columns={target: "y"}).astype({"y": float}), forecast, cost


def spare_parts(folder: Path, effort: str = "normal", back: int = 0) -> Figures:
    """Measure the sum of the forecasts of car parts, and the stock that the year's 0.9 quantile stands for."""
    truth, forecast, cost = _last_year(folder, "carparts", back, "forecast.running_sum=true", f"model.effort={effort}")
    sold = truth.groupby("part")["y"].sum()
    forecast = forecast[forecast["series"].isin(sold.index)]
    stock = forecast[forecast["step"] == 12].set_index("series")["sum_q0.9"].reindex(sold.index)
    return {
        "parts": len(sold),
        "means over the truth": forecast["mean"].sum() / sold.sum(),
        "medians over the truth": forecast["q0.5"].sum() / sold.sum(),
        "parts whose stock is enough": (sold <= stock).mean(),
        "stock over the demand": stock.sum() / sold.sum(),
    } | cost


def hierarchy(folder: Path, effort: str = "normal", back: int = 0) -> Figures:
    """Measure the quantile loss of tourism at 8 levels: twice the mean pinball loss, summed, over the values' sum."""
    settings = f"forecast.totals={json.dumps(_TOTALS)}", f"model.effort={effort}"
    truth, forecast, cost = _last_year(folder, "tourism_large", back, *settings)
    by_level = {}
    for level, rows in forecast.groupby("level", sort=False):
        keys = {"series": ["region", "purpose"], "total": []}.get(str(level), str(level).split("/"))
        both = rows.merge(truth.groupby(["month", *keys], as_index=False)["y"].sum(), on=["month", *keys])
        errors = both[["y"]].to_numpy() - both[[f"q{each}" for each in _LEVELS]].to_numpy()
        pinball = np.maximum(np.array(_LEVELS) * errors, (np.array(_LEVELS) - 1) * errors).mean(1)
        by_level[level] = {
            "loss": 2 * pinball.sum() / both["y"].sum(),
            "cover": ((errors[:, 0] >= 0) & (errors[:, -1] <= 0)).mean(),
            "means over the truth": both["mean"].sum() / both["y"].sum(),
        }
    return dict(pd.DataFrame(by_level).mean(axis=1)) | {"levels": by_level} | cost


def _write_shops(folder: Path, count: int) -> Figures:
    days, number = pd.date_range("2024-01-01", periods=70), np.arange(count)
    draw = np.random.default_rng(0)
    rates = draw.gamma(1, 3, (count, 1)) * draw.gamma(100, 0.01, (50, len(days)))[number % 50]
    keys = {"region": number % 50, "store": number % 1000, "item": number // 1000}
    (folder / "data").mkdir()
    for index, day in enumerate(days):
        rows = pd.DataFrame(keys | {"day": day, "sold": draw.poisson(rates[:, index])})
        rows.to_csv(folder / f"data/{day.date()}.csv", index=False)
    return {}


def cost(folder: Path, series: int = 100_000, kind: str = "auto", workers: int = 1, turns: int = 1) -> Figures:
    """Measure `predict` for generated series with running sums and totals at 3 levels, and without them."""
    isolated(_write_shops, folder, series)
    job = {
        "name": "shops",
        "data": {"files": "data"},
        "columns": {"series": ["region", "store", "item"], "time": "day", "target": "sold", "features": "sold"},
        "window": {"length": 42, "horizon": 7, "min_length": 1},
        "split": {"validation": "7d", "test": 0, "max_examples": 5000},
        "model": {"kind": kind, "effort": "quick", "quantiles": [0.1, 0.9]},
        "forecast": {"running_sum": True, "totals": [[], ["region"], ["region", "store"]]},
        "output": "output",
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    shardfit("train", folder / "job.yaml")

    def predict(*flags: str) -> Figures:
        command = ["-m", "trainer", "predict", folder / "job.yaml", f"--workers={workers}", *flags]
        return process_cost([*command, "--to", folder / "forecast.parquet"])[0]

    without = partial(predict, "--set=forecast.running_sum=false", "--set=forecast.totals=[]")
    without()  # fills the cache for both
    figures = in_turns({"with": predict, "without": without}, turns)
    return figures | {"ratios": {key: value / figures["without"][key] for key, value in figures["with"].items()}}
