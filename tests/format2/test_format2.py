"""An output that the release b072fb9 stored: a drafted blend with its twin, and work that was stopped half way."""

import json
import tarfile

import pandas as pd
import pytest

import trainer
from tests.format2.make import ARCHIVE, PLACE, SMALL
from tests.support import assert_close
from tests.support.shops import shops
from trainer.recipes.backtest import backtest
from trainer.recipes.predict import predict
from trainer.recipes.session import Options
from trainer.recipes.train import train
from trainer.recipes.tune import tune


@pytest.fixture
def folder(tmp_path):
    """As if it had been written here: its records name the data's path, and a version made of times."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    [listed] = json.loads((tmp_path / "output/runs/first/files.json").read_text())["files"]
    status = (tmp_path / "shops/000.csv").stat()
    version = f"{status.st_mtime_ns:x}-{status.st_ctime_ns:x}-{status.st_size:x}"
    for path in tmp_path.glob("output/**/*.json"):
        path.write_text(path.read_text().replace(PLACE, str(tmp_path)).replace(listed["version"], version))
    return tmp_path


def job_in(folder, *settings):
    return trainer.Job.load(folder / "job.yaml", settings)


@pytest.mark.parametrize(("part", "stored"), [(None, "forecast.csv"), ("test", "test.csv")])
def test_the_blend_and_its_twin_forecast_as_they_did(folder, part, stored):
    predict(job_in(folder), str(folder / "now.csv"), part=part)
    assert_close(pd.read_csv(folder / "now.csv"), pd.read_csv(folder / stored), 1e-4)


def test_unchanged_data_is_not_trained_again(folder):
    assert train(job_in(folder), Options(if_changed=True))["status"] == "unchanged"


@pytest.mark.slow
def test_the_stopped_run_resumes_and_meets_the_twin_at_the_gate(folder):
    first = json.loads((folder / "output/runs/first/summary.json").read_text())
    summary = trainer.train(job_in(folder, "train.seed=1"), run_id="stopped")
    compared = summary["promotion"]["compared"]
    assert summary["resumed_from_step"] == 132
    assert (compared["run_id"], compared["examples"]) == ("first", first["test"]["examples"])
    for name in ("pinball", "mase"):
        assert compared["current"][name] == pytest.approx(first["test"][name], rel=1e-4)
        assert compared["new"][name] == pytest.approx(first["test"][name], rel=0.15)


@pytest.mark.slow
def test_a_run_on_newer_data_starts_warm_and_is_gated(folder, caplog):
    shops(4, 84).query("day > '2024-03-10'").to_csv(folder / "shops/070.csv", index=False)
    summary = trainer.train(job_in(folder, "train.warm_start=true"))
    assert (summary["warm_start"], summary["promotion"]["compared"]["run_id"]) == ("first", "first")
    assert "Starting with new weights" not in caplog.text


@pytest.mark.slow
def test_the_stopped_backtest_and_search_go_on(folder):
    job, first = job_in(folder, *SMALL), (folder / "output/tunes/stopped/rounds/1.json").read_text()
    result = backtest(job, {"origins": 2, "every": None, "fit_once": False}, Options("stopped"))
    assert (len(result["origins"]), result["test"]["examples"]) == (2, 8)
    assert tune(job, Options("stopped"))["score"] <= json.loads(first)["score"]
    assert (folder / "output/tunes/stopped/rounds/1.json").read_text() == first
