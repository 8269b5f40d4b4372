"""These benchmarks measure inputs with versions: whether their scores hold in service, and their memory."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.board_data import DATA
from benchmarks.harness import Figures, isolated, process_cost

LOAD = DATA / "vic_elec/vic_elec.csv"
ZONE, HOUR, AHEAD = "Australia/Melbourne", pd.Timedelta(hours=1), 72
_DRAFTED = ["columns.target=load", "window.horizon=48", "columns.holidays=AU-VIC", "model.effort=quick"]
_DRAFTED += ["split.max_examples=null"]


def forecasts_of(observed: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Return generated forecasts of the temperature, issued every 6 hours for the next 72.

    An issue's errors go together from hour to hour. Their deviation grows from 1 degree to 4 with the lead.
    """
    draw, starts, leads = np.random.default_rng(seed), np.arange(0, len(observed) - 1, 6), np.arange(1, AHEAD + 1)
    likeness = 0.95 ** np.abs(leads[:, None] - leads)
    errors = draw.multivariate_normal(np.zeros(AHEAD), likeness, len(starts)) * (1 + 3 * leads / AHEAD)
    rows = starts[:, None] + leads
    is_there = rows < len(observed)
    table = observed.iloc[rows[is_there]].reset_index(drop=True)
    issued = observed["time"].iloc[np.repeat(starts, is_there.sum(1))].reset_index(drop=True)
    return pd.DataFrame({"issued": issued, "time": table["time"], "temp": (table["temp"] + errors[is_there]).round(1)})


def _deliver(folder: Path, rows: pd.DataFrame, forecasts: pd.DataFrame, since: pd.Timestamp, now: pd.Timestamp) -> None:
    """Write what has become known from `since` up to `now`: the load, the observed weather and its forecasts."""
    past = rows[rows["time"].between(since, now, "left")]
    tables = {"load": past[["time", "load"]], "observed": past[["time", "temp"]]}
    for name, table in (tables | {"forecasts": forecasts[forecasts["issued"].between(since, now, "left")]}).items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        table.to_parquet(folder / name / f"{now:%Y-%m-%d}.parquet", index=False)


def _scores(forecasts: pd.DataFrame) -> Figures:
    actual, low, median, high = (forecasts[name] for name in ("load_actual", "load:q0.1", "load:q0.5", "load:q0.9"))
    return {"mae": float((median - actual).abs().mean()), "coverage": float(actual.between(low, high).mean())}


def _replay(folder: Path, last: str, nights: int, days: int) -> Figures:
    import trainer
    from trainer.drafting import draft

    rows = pd.read_csv(LOAD).assign(time=lambda each: pd.to_datetime(each["time"], utc=True).dt.tz_convert(ZONE))
    forecasts, mornings = forecasts_of(rows), pd.date_range(end=f"{last} 09:00", periods=nights + 2, tz=ZONE)
    _deliver(folder, rows, forecasts, mornings[0] - pd.Timedelta(days=days), mornings[0])
    tables = f"data.join=[{folder}/observed, {folder}/forecasts]"
    job = trainer.Job(**yaml.safe_load(draft([str(folder / "load")], [tables, *_DRAFTED, f"output={folder}/output"])))
    baseline = trainer.train(job)["baseline"]
    figures = {"test part": job.split.test, "test": _scores(trainer.predict(job, part="test"))}
    figures["test"]["baseline"] = baseline and baseline["mae"]

    rival = job.changed({"output": str(folder / "rival")})
    blind = rival.changed({"columns.issued": None, "data.join": [str(folder / "observed")]})
    trainer.train(blind)
    figures["trained on observed weather"] = {
        "scored on it": _scores(trainer.predict(blind, part="test")),
        "scored on the versions": _scores(trainer.predict(rival, part="test")),
    }
    for night, now in enumerate(mornings):
        if night:
            _deliver(folder, rows, forecasts, mornings[night - 1], now)
        if night < nights:  # The last two mornings only bring the actual values.
            trainer.issue(job, force=True)
    tracked = trainer.track(job)
    assert tracked["issued"] and tracked["baseline"]
    figures["nights"] = {name: tracked["issued"].get(name) for name in ("mae", "coverage")}
    figures["nights"]["baseline"] = tracked["baseline"]["mae"]
    # The test lies in another season than the nights, so a backtest of those same nights is a closer comparison.
    again = trainer.backtest(job, origins=nights, every="1d", fit_once=True)[0]["test"]
    figures["backtest of the nights"] = {name: again.get(name) for name in ("mae", "coverage")}
    return figures | {"nights over test": figures["nights"]["mae"] / figures["test"]["mae"]}


def replay(folder: Path, last: str = "2014-12-31", nights: int = 60, days: int = 730) -> Figures:
    """Train on so many `days`, then issue at 09:00 for so many `nights`, and return both scores of each."""
    if not LOAD.exists():
        return {"skipped": f"{LOAD} is absent"}
    return isolated(_replay, folder, str(last), nights, days)


def _write_sites(folder: Path, sites: int, days: int, every: int) -> Figures:
    """Write a file a day of the sites' load, one of their weather forecasts, and the job."""
    draw, ids = np.random.default_rng(0), pa.array([f"site{number}" for number in range(sites)])
    for name in ("load", "forecasts"):
        (folder / name).mkdir(parents=True)
    for day in range(days):
        hours = np.datetime64("2023-01-01T00", "s") + np.timedelta64(1, "h") * (24 * day + np.arange(24))
        site, hour = np.divmod(np.arange(sites * 24), 24)
        load = {"site": ids.take(site), "time": hours[hour], "load": draw.normal(100, 10, len(site)).round()}
        pq.write_table(pa.table(load), folder / f"load/{day:04}.parquet")
        issue, site, lead = np.indices((24 // every, sites, AHEAD)).reshape(3, -1)
        issued, temp = hours[issue * every], draw.normal(15, 5, len(site)).round(1)
        forecasts = {"site": ids.take(site), "issued": issued, "time": issued + np.timedelta64(1, "h") * (lead + 1)}
        pq.write_table(pa.table(forecasts | {"temp": temp}), folder / f"forecasts/{day:04}.parquet")
    columns = {"series": "site", "time": "time", "target": "load", "features": "load", "known_future": "temp"}
    job = {"name": "sites", "data": {"files": "load", "join": "forecasts"}, "columns": columns | {"issued": "issued"}}
    job |= {"window": {"length": 168, "horizon": AHEAD, "min_length": 1}, "output": "output"}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return {"versions": sites * days * (24 // every) * AHEAD}


def memory(folder: Path, small: int = 100, large: int = 1000, days: int = 730, every: int = 6) -> Figures:
    """Compare what `check` costs for two numbers of hourly series, whose weather is issued `every` so many hours."""
    runs = []
    for sites in (small, large):
        written = isolated(_write_sites, folder / "run", sites, days, every)
        cost, _ = process_cost(["-m", "trainer", "check", folder / "run/job.yaml", "--json"])
        runs.append({"series": sites} | written | cost)
        shutil.rmtree(folder / "run")
    return {"runs": runs, "ratio": {key: runs[1][key] / runs[0][key] for key in runs[0]}}
