"""An output that the release b74908f stored: a blend with totals, issued forecasts, and work that was stopped."""

import json
import tarfile

import pandas as pd
import pytest

import trainer
from tests.format3 import unpack
from tests.format3.make import PRETRAINED, SMALL
from tests.support import assert_close, files_in, shardfit
from trainer.recipes.predict import predict
from trainer.runs import registry
from trainer.serving import stored


@pytest.fixture
def folder(tmp_path):
    return unpack(tmp_path)


def job_in(folder, *settings):
    return trainer.Job.load(folder / "job.yaml", settings)


@pytest.mark.slow
@pytest.mark.parametrize(("part", "file"), [(None, "forecast.csv"), ("test", "test.csv")])
def test_the_blend_and_its_twin_forecast_as_they_did(folder, part, file):
    predict(job_in(folder), str(folder / "now.csv"), part=part)
    before = pd.read_csv(folder / file)
    assert_close(pd.read_csv(folder / "now.csv")[list(before)], before, 1e-4)


def test_a_pretrained_model_is_put_together_and_forecasts_as_it_did(tmp_path):
    with tarfile.open(PRETRAINED) as archive:
        archive.extractall(tmp_path, filter="data")
    stored.copy(f"{tmp_path}/output/runs/first/model", f"{tmp_path}/copy", registry.GRAPH)
    assert files_in(tmp_path / "copy") == files_in(tmp_path / "output/models/1")
    predict(job_in(tmp_path), str(tmp_path / "now.csv"))
    assert_close(pd.read_csv(tmp_path / "now.csv"), pd.read_csv(tmp_path / "forecast.csv"), 1e-4)


def assert_tracks_as_it_did(folder):
    def flat(result):
        parts = [result["issued"], result["baseline"], *result["origins"]]
        return pd.json_normalize([{"revision": result["revision"]}, *parts]).select_dtypes("number")

    before = flat(json.loads((folder / "track.json").read_text()))
    assert {"mae", "per_level.total.coverage", "issued.mase", "baseline.mae", "revision"} < set(before)
    assert_close(flat(trainer.track(job_in(folder)))[list(before)], before, 1e-6)


def test_the_issued_forecasts_keep_their_scores(folder):
    assert_tracks_as_it_did(folder)


@pytest.mark.parametrize("deleted", [["070.csv", "071.csv"], ["070.csv"]])
def test_they_keep_them_although_the_actual_values_were_deleted_before_the_upgrade(folder, deleted):
    for name in deleted:
        (folder / "shops" / name).unlink()
    for _ in range(2):
        assert_tracks_as_it_did(folder)


@pytest.mark.slow
def test_the_run_that_stopped_in_the_fit_of_its_fourth_candidate_resumes(folder):
    first = json.loads((folder / "output/runs/first/summary.json").read_text())
    summary = trainer.train(job_in(folder, "train.seed=1"), run_id="stopped")
    assert (summary["status"], summary["resumed_from_step"]) == ("finished", 50)
    assert {each["model"] for each in summary["leaderboard"]} >= {each["model"] for each in first["leaderboard"]}
    compared = summary["promotion"]["compared"]
    assert compared["run_id"] == "first"
    assert compared["new"]["pinball"] == pytest.approx(compared["current"]["pinball"], rel=0.25)


@pytest.mark.slow
def test_the_stopped_backtest_and_search_go_on(folder):
    stopped = [folder / "job.yaml", "--run-id=stopped", *(f"--set={each}" for each in SMALL)]
    first = pd.read_parquet(folder / "output/backtests/stopped/shares/1/0.parquet")
    result = json.loads(shardfit("backtest", *stopped, "--origins=2", "--to", folder / "all.csv").stdout)
    assert (len(result["origins"]), result["test"]["examples"]) == (2, 8)
    forecasts = pd.read_csv(folder / "all.csv")
    assert_close(sorted(forecasts[forecasts.origin == forecasts.origin.min()].sales), sorted(first.c3), 1e-6)

    trial = json.loads((folder / "output/tunes/stopped/rounds/1.json").read_text())
    shardfit("tune", *stopped)
    assert json.loads((folder / "output/tunes/stopped/summary.json").read_text())["result"]["score"] <= trial["score"]
