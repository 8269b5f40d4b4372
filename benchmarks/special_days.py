"""This benchmark scores drafted jobs with `columns.holidays` on their last months, and on the days near holidays."""

from pathlib import Path

import holidays
import pandas as pd

from benchmarks.board_data import DATA
from benchmarks.harness import Figures, isolated

_NEAR_DAYS = 3
# The file, the holidays, the horizon, and the starts of validation and of the test.
_TASKS = {
    "vic_elec": ("vic_elec/vic_elec.csv", "AU-VIC", 24, "2013-11-01", "2014-01-01"),
    "rossmann": ("fev/rossmann_1D.parquet", "DE", 14, "2014-10-15", "2014-12-01"),
    "pasta": ("pasta/pasta.csv", "IT", 14, "2017-11-01", "2018-01-01"),
}


def _rows(name: str, path: Path) -> tuple[pd.DataFrame, list[str]]:
    """Return a task's rows as `id`, `time`, `y` and the known-future columns, and the names of those."""
    if name == "vic_elec":
        return pd.read_csv(path).rename(columns={"load": "y"}).assign(id="VIC"), ["temp"]
    if name == "pasta":
        return pd.read_csv(path).rename(columns={"item": "id", "date": "time", "qty": "y"}), ["promo"]
    rows = pd.read_parquet(path).rename(columns={"timestamp": "time", "Sales": "y"})
    return rows[rows["id"].isin(rows["id"].unique()[::10])], ["Open", "Promo", "SchoolHoliday"]


def _scores(folder: Path, name: str, data: Path, effort: str, seed: int) -> Figures:
    import trainer

    file, region, horizon, validation, test = _TASKS[name]
    rows, known = _rows(name, data / file)
    rows = rows[["id", "time", "y", *known]]
    job = {
        "columns": {"series": "id", "time": "time", "target": "y", "known_future": known, "holidays": region},
        "window": {"horizon": horizon},
        "split": {"validation": validation, "test": test, "max_examples": 5000},
        "model": {"effort": effort},
        "train": {"refit": False, "seed": seed},
        "output": str(folder),
    }
    trainer.train(job, source=rows)
    found = trainer.predict(job, rows, part="test")
    days = pd.to_datetime(found["time"].astype(str).str[:10])
    country, _, state = region.partition("-")
    dates = pd.to_datetime(list(holidays.country_holidays(country, state or None, days.dt.year.unique().tolist())))
    is_near = days.isin([each + pd.Timedelta(days=by) for each in dates for by in range(-_NEAR_DAYS, _NEAR_DAYS + 1)])
    errors = (found["y"] - found["y_actual"]).abs().astype(float)
    return {"mae": errors.mean(), "near holidays": errors[is_near].mean(), "on other days": errors[~is_near].mean()}


def measure(folder: Path, effort: str = "quick", only: str = "", seed: int = 0, data: str = str(DATA)) -> Figures:
    """Return the test's mean absolute errors for each task whose file is there, or `only` for one."""
    names = [name for name, task in _TASKS.items() if only in ("", name) and Path(data, task[0]).exists()]
    if not names:
        return {"skipped": f"{data} has none of the files; name the folder with special-days:data=FOLDER"}
    return {name: isolated(_scores, folder / name, name, Path(data), effort, seed) for name in names}
