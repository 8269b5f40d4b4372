"""`nhits.py DATA WINDOWS CPU_SECONDS SEED [SETTINGS]` scores neuralforecast's NHITS on PM2.5.

WINDOWS is shardfit's prediction for one part, and decides what is scored. Only training counts against the CPU seconds.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import NHITS
from pytorch_lightning import Callback

OTHERS = ["PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]
LOGGED = ["y", "PM10", "SO2", "NO2", "CO", "O3", "RAIN"]
VALIDATION, HORIZON = pd.Timestamp("2015-03-01"), 24
# The best of three on the validation part.
SETTINGS: dict[str, Any] = {"input_size": 48, "hist_exog_list": OTHERS, "batch_size": 2, "windows_batch_size": 256}


class Clock(Callback):
    """A Clock notes the CPU time at the end of each training step."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_train_batch_end(self, *_: object) -> None:
        """Note the CPU time."""
        self.marks.append(time.process_time())

    def __deepcopy__(self, _: object) -> "Clock":
        return self


def read(data: Path) -> tuple[pd.DataFrame, float, float]:
    """Return the rows, filled, logged and scaled as in examples/beijing.yaml, and the target's centre and scale."""
    rows = pd.concat(map(pd.read_csv, sorted(data.glob("*.csv"))), ignore_index=True)
    rows = rows.rename(columns={"station": "unique_id", "PM2.5": "y"})
    rows["ds"] = pd.to_datetime(rows[["year", "month", "day", "hour"]])
    values = rows.groupby("unique_id")[["y", *OTHERS]].ffill()
    values[LOGGED] = np.log1p(values[LOGGED])
    training = values[rows["ds"] < VALIDATION]
    values = ((values - training.mean()) / training.std()).fillna(0)
    values["available_mask"] = rows.groupby("unique_id")["y"].ffill(limit=24).notna().astype(float)
    return rows[["unique_id", "ds"]].join(values), training["y"].mean(), training["y"].std()


def main(data: Path, windows: Path, budget: float, seed: int, settings: dict[str, Any]) -> None:
    """Train NHITS for about `budget` CPU seconds, and print its scores on shardfit's windows as JSON."""
    rows, center, scale = read(data)
    training = rows[rows["ds"] < VALIDATION]

    def fitted(steps: int) -> tuple[NeuralForecast, list[float]]:
        clock = Clock()
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        loss = MQLoss(quantiles=[0.1, 0.5, 0.9])
        own = {"max_steps": steps, "random_seed": seed, "inference_windows_batch_size": 2048, "callbacks": [clock]}
        forecaster = NeuralForecast([NHITS(HORIZON, loss=loss, **SETTINGS | settings, **own, **quiet)], "h")
        forecaster.fit(training)
        return forecaster, clock.marks

    steps = round(budget / np.median(np.diff(fitted(20)[1])))
    forecaster, marks = fitted(steps)
    wanted = pd.read_parquet(windows).astype({"time": "datetime64[ns]"})
    hours = (wanted["time"].max() - wanted["time"].min()) // pd.Timedelta(hours=1) + 1
    known = rows[rows["ds"] <= wanted["time"].max()]
    made = forecaster.cross_validation(known, n_windows=None, test_size=hours, step_size=1, use_fitted=True)
    made["step"] = (made["ds"] - made["cutoff"]) // pd.Timedelta(hours=1)
    both = wanted.merge(
        made.astype({"ds": "datetime64[ns]"}), left_on=["series", "time", "step"], right_on=["unique_id", "ds", "step"]
    )
    if len(both) != len(wanted):
        raise SystemExit(f"NHITS made {len(both)} of {len(wanted)} forecasts.")
    low, median, high = (np.expm1(both[f"NHITS-{name}"] * scale + center) for name in ("lo-80.0", "median", "hi-80.0"))
    actual = both["PM2.5_actual"]
    scores = {"mae": (median - actual).abs().mean(), "coverage": actual.between(low, high).mean()}
    scores |= {"steps": steps, "training_cpu_seconds": marks[-1] - marks[0]}
    print(json.dumps({name: float(value) for name, value in scores.items()}))


if __name__ == "__main__":
    given = json.loads(sys.argv[5]) if sys.argv[5:] else {}
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]), given)
