"""A model of generated shops in service, and one file of sales for each night after it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd

import trainer
from tests.support import write_job
from tests.support.shops import shops
from trainer.recipes import issue

DAYS, SHOPS, HORIZON = 120, 20, 3
SALES = shops(SHOPS, DAYS + 30)
SETTINGS = {
    "columns": {"series": "shop", "time": "day", "target": "sales", "features": "sales"},
    "window": {"length": 14, "horizon": HORIZON, "min_length": 1},
    "split": {"validation": "7d", "test": "7d"},
    "model": {"kind": "forecaster", "units": 8, "quantiles": [0.1, 0.5, 0.9]},
    "train": {"epochs": 1},
}


def day(night):
    """The last day that is known in a night. The model was trained in night 0."""
    return pd.Timestamp("2024-01-01") + pd.Timedelta(days=DAYS - 1 + night)


@dataclass
class Nights:
    folder: Path
    job: trainer.Job

    @classmethod
    def trained(cls, folder, sales=SALES, **sections):
        past = sales[sales.day <= day(0)].to_csv(index=False)
        nights = cls(folder, write_job(folder, {"data/past.csv": past}, **SETTINGS | sections))
        trainer.train(nights.job)
        return nights

    def copy(self, folder):
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        return Nights(folder, trainer.Job.load(folder / "job.yaml"))

    def deliver(self, night, change=lambda rows: rows, sales=SALES):
        path = self.folder / f"data/night-{night}.csv"
        change(sales[sales.day == day(night)].reset_index(drop=True)).to_csv(path, index=False)
        return path

    def issue(self, **options):
        return issue.issue(self.job, issue.Options(**options))

    def archive(self):
        """As a warehouse reads it: every file, whatever its name."""
        return duckdb.execute("FROM read_parquet(?)", [f"{self.folder}/output/forecasts/**"]).df()

    def files(self, below):
        return {path: path.read_bytes() for path in (self.folder / "output" / below).rglob("*") if path.is_file()}
