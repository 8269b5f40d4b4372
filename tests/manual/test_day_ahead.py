"""The commands of the page on a day-ahead forecast run as they stand, on generated data that ends before a long day."""

import json
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest
import yaml

from benchmarks.versions import ZONE, forecasts_of
from tests.support import COMMAND
from tests.support.pages import snippets


@pytest.mark.slow
def test_the_page_forecasts_all_of_a_day_of_25_hours_and_scores_one_hour(tmp_path):
    now = pd.Timestamp("2014-04-05 09:00", tz=ZONE)
    times = pd.date_range("2013-12-01", "2014-04-09", freq="h", tz=ZONE)
    temp = 20 + pd.Series(np.random.default_rng(0).normal(0, 20, len(times))).ewm(24).mean().round(1)
    rows = pd.DataFrame({"time": times, "temp": temp, "load": 3000 + 50 * temp + 500 * (times.hour // 8 == 1)})
    past, forecasts = rows[times < now], forecasts_of(rows).query("issued < @now")
    for name, table in {
        "load": past[["time", "load"]],
        "observed": past[["time", "temp"]],
        "forecasts": forecasts,
    }.items():
        (tmp_path / name).mkdir()
        table.to_csv(tmp_path / name / "0.csv", index=False, date_format="%Y-%m-%d %H:%M")

    def run(command):
        script = f'shardfit() {{ {shlex.join(COMMAND)} "$@"; }}\n{command}'
        return subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    training, issuing, backtesting, tracking = snippets("docs/day-ahead.md", "sh")
    summary = json.loads(run(training.replace("> job.yaml", "--set model.kind=trees > job.yaml")))
    assert yaml.safe_load((tmp_path / "job.yaml").read_text())["columns"]["issued"] == "issued"
    assert summary["taken_as_known"] == []
    forecast = pd.read_csv(json.loads(run(issuing))["to"])
    assert forecast["time"].str.startswith("2014-04-06").sum() == 25
    run(backtesting)
    origins = pd.read_csv(tmp_path / "mornings.csv")["origin"].unique()
    assert len(origins) == 60 and {each[11:16] for each in origins} == {"08:00"}
    assert json.loads(run(tracking))["values"]["waiting"] == 25
