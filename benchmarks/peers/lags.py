"""`lags.py FOLDER FILE` forecasts six months of the shops in a folder of CSV files with mlforecast, into a file."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from mlforecast.target_transforms import LocalStandardScaler
from mlforecast.utils import PredictionIntervals


def main(folder: str, to: str) -> None:
    """Fit LightGBM with its defaults on lags, write the median and an 80 % band, and print the CPU seconds."""
    rows = pd.concat(pd.read_csv(path, parse_dates=["day"]) for path in sorted(Path(folder).iterdir()))
    model = MLForecast(
        {"sold_median": LGBMRegressor(verbosity=-1)},
        "MS",
        lags=[1, 2, 3, 12],
        lag_transforms={1: [RollingMean(12)]},
        date_features=["month"],
        target_transforms=[LocalStandardScaler()],
    )
    model.fit(rows, "shop", "day", "sold", prediction_intervals=PredictionIntervals(n_windows=2, h=6))
    made = model.predict(6, level=[80])
    made.set_axis(["series", "time", "sold", "sold:q0.1", "sold:q0.9"], axis=1).to_parquet(to)
    print(json.dumps({"cpu_seconds": time.process_time()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
