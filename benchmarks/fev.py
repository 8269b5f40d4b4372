"""This benchmark backtests drafted jobs on seven tasks of fev-bench, and scores them as fev does."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from benchmarks.board import draft, shardfit
from benchmarks.board_data import DATA, coverage
from benchmarks.harness import Figures

TASKS = ("epf_be", "epf_de", "epf_np", "proenfo_gfc14", "rohlik_orders_1D", "rossmann_1D", "rossmann_1W")
LEVELS = [level / 10 for level in range(1, 10)]


@dataclass(frozen=True)
class Task:
    """A Task is one data set of fev-bench, with the origins from which it is forecast."""

    rows: pd.DataFrame
    target: str
    known_future: list[str]
    horizon: int
    season: int
    origins: list[pd.Timestamp]
    published: dict[str, float]  # the scores, by model

    @classmethod
    def load(cls, name: str) -> Self:
        """Read one of `TASKS`."""
        task = json.loads((DATA / "fev/tasks.json").read_text(encoding="utf-8"))[name]
        rows, origins = pd.read_parquet(DATA / f"fev/{name}.parquet"), list(map(pd.Timestamp, task["origins"]))
        return cls(rows, task["target"], task["known_future"], task["horizon"], task["season"], origins, task["sql"])

    @property
    def settings(self) -> list[str]:
        """What `init` is told."""
        columns = {"series": "id", "time": "timestamp", "target": self.target, "known_future": self.known_future}
        told = [f"columns.{key}={json.dumps(value)}" for key, value in columns.items()]
        return [*told, f"window.horizon={self.horizon}", f"model.quantiles={LEVELS}"]

    def score(self, forecasts: pd.DataFrame) -> dict[str, float]:
        """Return the scaled quantile loss, as the mean over the origins, and the share within the 80 % band.

        Each series is scaled by its mean absolute change over a season, up to the origin.
        """
        wide = self.rows.pivot(index="timestamp", columns="id", values=self.target)
        names = [self.target if level == 0.5 else f"{self.target}:q{level}" for level in LEVELS]
        actual = self.rows[["id", "timestamp", self.target]].rename(columns={self.target: "actual"}).dropna()
        forecasts = forecasts.astype(actual.dtypes[["id", "timestamp"]].to_dict())
        scored, losses = [], []
        for origin in self.origins:
            wanted = actual[actual["timestamp"].isin(wide.index[wide.index > origin][: self.horizon])]
            both = wanted.merge(forecasts[["id", "timestamp", *names]], "left", validate="one_to_one")
            misses = both[["actual"]].to_numpy() - both[names].to_numpy()
            pinball = 2 * np.maximum(misses * LEVELS, misses * LEVELS - misses).mean(1)
            scales = both["id"].map(wide.loc[:origin].diff(self.season).abs().mean())
            losses.append((pinball / scales)[scales > 0].mean())
            scored.append(both)
        both = pd.concat(scored)
        return {
            "sql": float(np.mean(losses)),
            "coverage": coverage(both["actual"], both[names[0]], both[names[-1]]),
            "without_forecast": int(both[self.target].isna().sum()),
        }


def measure(folder: Path, names: str = " ".join(TASKS), effort: str = "normal", fits: int = 0) -> Figures:
    """Score each task. Its origins are cut into `fits` runs, and a job is drafted and trained at the start of each.

    The default is one fit for a horizon of 24 hours, and otherwise two.
    """
    figures = {}
    for name in names.split():
        task, forecasts, seconds = Task.load(name), [], 0.0
        for number, origins in enumerate(np.array_split(task.origins, fits or (1 if task.horizon == 24 else 2))):
            own = folder / f"{name}-{number}"
            own.mkdir()
            task.rows[task.rows["timestamp"] <= origins[0]].to_parquet(own / "rows.parquet")
            seconds += draft(own, own / "rows.parquet", *task.settings, f"model.effort={effort}")
            task.rows.to_parquet(own / "rows.parquet")
            at = ",".join(each.isoformat() for each in origins)
            seconds += shardfit("backtest", own / "job.yaml", "--at", at, "--fit-once", "--to", own / "to.parquet")[1]
            forecasts.append(pd.read_parquet(own / "to.parquet").rename(columns={"series": "id", "time": "timestamp"}))
        scores = task.score(pd.concat(forecasts))
        figures[name] = scores | {"over_chronos": scores["sql"] / task.published["Chronos-2"], "cpu_seconds": seconds}
    return figures | {"geometric mean": np.exp(np.mean([np.log(each["over_chronos"]) for each in figures.values()]))}
