"""`predict` on several workers writes what one writes."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.support import assert_close, shardfit
from tests.support.stations import deliver, job_at, job_file, rows, train
from tests.support.teams import on_workers
from trainer.data.partition import layout
from trainer.forecasts import portions
from trainer.recipes.predict import predict
from trainer.serving.served import Served

SETTINGS = {"window": {"length": 3, "horizon": 2}, "model": {"quantiles": [0.1, 0.9]}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stations")
    deliver(folder, "all.csv", pd.concat([rows(0, 80, "ABCD"), rows(78, 80, "E")]))
    train(folder, "run", **SETTINGS)
    return folder


@pytest.mark.parametrize("part", [None, "all", "test"])
def test_workers_write_what_one_writes_and_forecast_each_example_once(folder, tmp_path, monkeypatch, part):
    job, counts, call = job_at(folder, **SETTINGS), [], Served.__call__
    files = [str(tmp_path / "rows.csv")]
    Path(files[0]).write_bytes(next(folder.rglob("all.csv")).read_bytes())
    alone = predict(job, str(tmp_path / "alone.csv"), files, part)

    monkeypatch.setattr(portions, "_FEWEST_EXAMPLES", 1)
    monkeypatch.setattr(layout, "BLOCK_ROWS", 1)
    monkeypatch.setattr(layout, "PARTITION_ROWS", 40)
    monkeypatch.setattr(Served, "__call__", lambda own, raw, *_: counts.append(len(raw["rain"])) or call(own, raw))
    for _ in range(2):  # The second time, all tasks are stored.
        results = on_workers(3, lambda team: predict(job, str(tmp_path / "shared.csv"), files, part, team=team))
        assert results == [alone | {"to": str(tmp_path / "shared.csv")}] * 3
        assert_close(pd.read_csv(tmp_path / "shared.csv"), pd.read_csv(tmp_path / "alone.csv"), 1e-5)
        assert 2 * max(counts) < 2 * sum(counts) == alone["rows"]


@pytest.mark.slow
def test_the_command_starts_workers_and_prints_one_result(folder, tmp_path):
    alone = predict(job_at(folder, **SETTINGS), str(tmp_path / "alone.parquet"), part="all")
    to = tmp_path / "shared.parquet"
    done = shardfit("predict", job_file(tmp_path, folder, **SETTINGS), "--part=all", "--to", to, "--workers=2")
    assert json.loads(done.stdout) == alone | {"to": str(to)}
    assert_close(pd.read_parquet(to), pd.read_parquet(tmp_path / "alone.parquet"), 1e-5)
