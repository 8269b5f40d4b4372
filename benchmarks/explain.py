"""This benchmark measures what a forecast with a promotion and holidays costs, with and without `--explain`."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.harness import Figures, in_turns, process_cost

_ORIGIN, _LAST = "2024-11-17", "2024-12-01"


def _sales(shops: int, start: str) -> pd.DataFrame:
    """Return generated daily sales, which a promotion doubles and Thanksgiving lowers, with a plan of two weeks."""
    draw, days = np.random.default_rng(0), pd.date_range(start, _LAST)
    is_thanksgiving = (days.month == 11) & days.isin(pd.date_range(start, _LAST, freq="WOM-4THU"))
    usual = np.tile(100 * np.where(is_thanksgiving, 0.3, 1) * np.where(days.day_of_week > 4, 1.5, 1), shops)
    promo = (draw.random(len(usual)) < 0.1).astype(int)
    rows = pd.DataFrame({"shop": np.repeat(range(shops), len(days)), "date": np.tile(days, shops), "promo": promo})
    sold = (usual * (1 + promo) * draw.normal(1, 0.05, len(usual))).round()
    return rows.assign(sold=np.where(rows["date"] <= _ORIGIN, sold, np.nan))


def cost(folder: Path, series: int = 30_000, turns: int = 3) -> Figures:
    """Train on ten shops, and return the cost of the whole `predict` for so many `series`, from an empty cache."""
    _sales(10, "2021-01-01").to_parquet(folder / "small.parquet")
    _sales(series, "2024-09-20").to_parquet(folder / "large.parquet")
    columns = {"series": "shop", "time": "date", "target": "sold", "features": "sold", "known_future": "promo"}
    job = {
        "name": "shops",
        "data": {"files": "small.parquet"},
        "columns": columns | {"calendar": ["weekday", "yearday"], "holidays": "US"},
        "window": {"length": 56, "horizon": 14, "min_length": 1},
        "model": {"kind": "forecaster", "quantiles": [0.1, 0.9]},
        "train": {"epochs": 2},
        "output": "output",
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    process_cost(["-m", "trainer", "train", folder / "job.yaml"])

    def predict(*flags: str) -> Figures:
        shutil.rmtree(folder / "output/cache")
        files = ["--input", folder / "large.parquet", "--to", folder / "forecast.parquet"]
        return process_cost(["-m", "trainer", "predict", folder / "job.yaml", *files, *flags])[0]

    return in_turns({"plain": predict, "explained": partial(predict, "--explain")}, turns)
