"""`scores.py FORECASTS GIVEN SEASON` scores a backtest's forecasts with utilsforecast, origin by origin."""

import json
import sys

import pandas as pd
from utilsforecast import losses

forecasts, given = pd.read_parquet(sys.argv[1]), pd.read_csv(sys.argv[2], parse_dates=["time"])
forecasts = forecasts.astype({"value": float, "value_actual": float})
forecasts = forecasts.rename(columns={"series": "unique_id", "time": "ds", "value": "ours", "value_actual": "y"})
given = given.rename(columns={"series": "unique_id", "time": "ds", "value": "y"})
scores = {name: [] for name in ("mae", "mse", "bias", "mase")}
for origin, rows in forecasts.groupby("origin"):
    for name, found in scores.items():
        more = (int(sys.argv[3]), given[given.ds <= origin]) if name == "mase" else ()
        found.append(getattr(losses, name)(rows, ["ours"], *more)["ours"].mean())
print(json.dumps({name: sum(found) / len(found) for name, found in scores.items()}))
