"""This benchmark forecasts tomorrow's electricity demand each morning, beside the boosting that a notebook would do."""

import json
import time
from pathlib import Path

import holidays
import pandas as pd

from benchmarks.board import draft, shardfit
from benchmarks.board_data import DATA
from benchmarks.harness import Figures

_ZONE = "Australia/Melbourne"
_SETTINGS = "columns.target=load columns.known_future=temp columns.holidays=AU-VIC window.lead=15 window.horizon=24"


def measure(folder: Path, effort: str = "quick") -> Figures:
    """Forecast each day of April 2014 in Victoria from 09:00 the day before, with one fit and observed temperatures."""
    rows = pd.read_csv(DATA / "vic_elec/vic_elec.csv")
    times = pd.to_datetime(rows["time"], utc=True).dt.tz_convert(_ZONE)
    origins = pd.date_range("2014-03-31 09:00", periods=30, tz=_ZONE)
    rows[times <= origins[0]].to_csv(folder / "rows.csv", index=False)
    seconds = draft(folder, folder / "rows.csv", *_SETTINGS.split(), f"model.effort={effort}")
    rows.to_csv(folder / "rows.csv", index=False)
    at = ",".join(each.isoformat() for each in origins)
    printed, spent = shardfit("backtest", folder / "job.yaml", "--at", at, "--fit-once")
    scores = {key: json.loads(printed)["test"][key] for key in ("mae", "coverage")}
    return {"shardfit": scores | {"cpu_seconds": seconds + spent}, "boosting": _boosting(rows, times, origins[0])}


def _boosting(rows: pd.DataFrame, times: pd.Series, origin: pd.Timestamp) -> Figures:
    """Fit scikit-learn's boosting on 11 plain inputs for each hour up to the origin, and score it on April."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    began, load, temp = time.process_time(), rows["load"], rows["temp"]
    is_holiday = times.dt.date.isin(holidays.country_holidays("AU", "VIC", years=range(2012, 2015)))
    columns = [times.dt.hour, times.dt.weekday, times.dt.dayofyear, is_holiday, temp]
    columns += [temp.rolling(hours).mean() for hours in (3, 24, 72)]
    columns += [load.shift(48), load.shift(168), load.shift(39).rolling(24).mean()]
    inputs, is_known = pd.concat(columns, axis=1).to_numpy(float), times <= origin
    is_scored = (times.dt.year == 2014) & (times.dt.month == 4)
    model = HistGradientBoostingRegressor(max_iter=500, random_state=0).fit(inputs[is_known], load[is_known])
    mae = (model.predict(inputs[is_scored]) - load[is_scored]).abs().mean()
    return {"mae": mae, "cpu_seconds": time.process_time() - began}
