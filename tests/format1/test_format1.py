"""Output folders that the release 9b3532c stored: each has a model in service, and a run stopped in mid-epoch."""

import hashlib
import io
import json

import pandas as pd
import pytest

import trainer
from tests.format1 import jobs
from tests.support import ROOT, losses, shardfit


def fingerprint(run):
    """What `--if-changed` of format 1 goes by."""
    job, files = (json.loads((run / f"{name}.json").read_text()) for name in ("job", "files"))
    job = {key: value for key, value in job["job"].items() if key not in ("distribution", "cache", "output")}
    del job["train"]["checkpoint_steps"], job["train"]["xla"]
    versions = [(file["url"], file["version"]) for file in files["files"]]
    return hashlib.sha256(json.dumps([job, versions, []], sort_keys=True).encode()).hexdigest()[:32]


def restore(name, tmp_path):
    """The folder as if it had been written here: its records name the data's paths, and versions made of times."""
    folder = jobs.unpack(name, tmp_path)
    first, last_finished = folder / "output/runs/first", folder / "output/last_finished.json"
    [listed] = json.loads((first / "files.json").read_text())["files"]
    status, old_fingerprint = (folder / "data/000.csv").stat(), fingerprint(first)
    version = f"{status.st_mtime_ns:x}-{status.st_ctime_ns:x}-{status.st_size:x}"
    for path in folder.glob("output/**/*.json"):
        path.write_text(path.read_text().replace(jobs.PLACE, str(tmp_path)).replace(listed["version"], version))
    assert old_fingerprint in last_finished.read_text()
    last_finished.write_text(last_finished.read_text().replace(old_fingerprint, fingerprint(first)))
    return folder / "job.yaml"


def assert_same_outcome(summary, expected):
    assert losses(summary) == pytest.approx(expected["losses"], rel=2e-4)
    for key in ("resumed_from_step", "warm_start"):
        assert summary[key] == expected[key]
    promotion = summary["promotion"]
    assert (promotion["promoted"], promotion["version"]) == ((True, 2) if expected["promoted"] else (False, None))
    for side, mse in expected["compared"].items():
        assert promotion["compared"][side]["mse"] == pytest.approx(mse, rel=1e-3)


def test_runs_lists_them(tmp_path):
    job = restore("lstm", tmp_path)
    first, stopped = json.loads(shardfit("runs", job, "--json").stdout)
    assert (first["run_id"], first["status"], first["current_version"]) == ("first", "finished", 1)
    assert first["scores"]["mse"] == jobs.expected()["stored"]["lstm"]["mse"]
    assert (stopped["run_id"], stopped["status"]) == ("stopped", "unfinished")
    assert "current, as version 1" in shardfit("runs", job).stdout


def test_unchanged_data_is_not_trained_again(tmp_path):
    summary = json.loads(shardfit("train", restore("lstm", tmp_path), "--if-changed").stdout)
    assert (summary["status"], summary.get("same_as")) == ("unchanged", "first")


def test_the_finished_run_is_not_trained_again(tmp_path):
    job = restore("lstm", tmp_path)
    assert losses(trainer.train(trainer.Job.load(job), run_id="first")) == jobs.expected()["stored"]["lstm"]["losses"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["forecaster", "lstm", "frozen"])
def test_the_model_in_service_predicts_the_same(tmp_path, name):
    shardfit("predict", restore(name, tmp_path), "--part=test", "--to", tmp_path / "predicted.csv", cwd=ROOT)
    expected = pd.read_csv(io.StringIO("\n".join(jobs.expected()["stored"][name]["predicted"])))
    found = pd.read_csv(tmp_path / "predicted.csv", nrows=len(expected))
    for table in (found, expected):
        table.replace(f"{jobs.PLACE}|{tmp_path}", "", regex=True, inplace=True)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", jobs.STORED)
@pytest.mark.slow
def test_the_stopped_run_resumes_and_is_gated(tmp_path, name):
    summary = trainer.train(trainer.Job.load(restore(name, tmp_path), ["train.seed=1"]), run_id="stopped")
    assert_same_outcome(summary, jobs.expected()["stored"][name]["resumed"])


@pytest.mark.parametrize("name", jobs.STORED)
@pytest.mark.slow
def test_a_run_on_newer_data_starts_warm_and_is_gated(tmp_path, name):
    job = restore(name, tmp_path)
    jobs.write_days(job.parent, 100, 120)
    summary = trainer.train(trainer.Job.load(job, ["train.warm_start=true"]))
    assert_same_outcome(summary, jobs.expected()["stored"][name]["warm"])
