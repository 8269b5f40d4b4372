"""What `auto` spends on its candidates, and the blend that serves when the newest rows are unlike the others."""

import numpy as np
import pandas as pd
import pytest

import trainer
from benchmarks.workers import Workers
from tests.support import assert_close, tiny_chronos, write_job
from trainer.cluster.team import Team
from trainer.data.partition import layout
from trainer.data.prepare import prepare
from trainer.features import preprocessing
from trainer.learning import candidates, tryout
from trainer.learning.held_out import HeldOut
from trainer.learning.learn import Learner
from trainer.learning.members import Members
from trainer.models.trees import Trees
from trainer.monitoring.metrics import Metrics
from trainer.training.checkpoints import Checkpoints
from trainer.training.worker import Worker

TIMES = np.arange(80)


def job_of(folder, pattern=None, train=None, **model):
    """Generated series of 12 sizes, each with a season of 4 steps."""
    pattern = np.array([1.0, 1.5, 0.8, 0.7])[TIMES % 4] if pattern is None else pattern
    values = np.arange(1, 13)[:, None] * pattern * (1 + 0.03 * np.random.RandomState(0).randn(12, 80))
    rows = pd.DataFrame({"id": np.repeat(range(12), 80), "t": np.tile(TIMES, 12), "y": values.ravel()})
    return write_job(
        folder,
        {"data/a.csv": rows.to_csv(index=False)},
        columns={"series": "id", "time": "t", "target": "y", "features": "y"},
        window={"length": 40, "horizon": 4, "min_length": 1, "season": 4},
        split={"validation": "14steps", "test": "12steps"},
        model={"kind": "auto"} | model,
        train=train,
    )


def learner_of(job):
    prepared, worker = prepare(job), Worker.start(Team(), 0, Metrics())
    return Learner(Members(prepared, preprocessing.fit(prepared), Checkpoints(f"{job.output}/checkpoints")), worker)


@pytest.mark.slow
@pytest.mark.parametrize("lag", [tryout._LAG, np.inf])
def test_candidates_that_lag_are_given_up_early_and_others_are_tried_in_full(tmp_path, monkeypatch, lag):
    monkeypatch.setattr(tryout, "_LAG", lag)
    slow = {"epochs": 3, "steps_per_epoch": 2, "learning_rate": 1e-5}
    learner = learner_of(job_of(tmp_path, train=slow, units=8, source=tiny_chronos.write(tmp_path / "tiny")))
    named = {each.name: each for each in learner.candidates}
    board = {row["model"]: row for row in learner.learn().leaderboard}
    epochs = learner.members.get(named["forecaster"], learner.worker).fit.progress.epochs
    shares = len(list((tmp_path / "output/checkpoints/pretrained/rounds").iterdir()))
    assert (epochs, shares, "pretrained" in board) == ((3, 4, True) if lag == np.inf else (1, 1, False))
    if lag == np.inf:  # The shares are put together in the sample's order.
        sample = HeldOut.of(learner.prepared, learner.members.preprocessing, "validation")
        whole = sample.mean_loss(learner.alone(learner.network(named["pretrained"])))
        assert board["pretrained"]["validation"] == pytest.approx(whole, rel=1e-4)


def test_large_data_gets_several_forests_each_from_shards_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "MOST_ROWS", 12 * 54 // 2)
    monkeypatch.setattr(layout, "SHARD_SERIES", 3)
    seen = []
    monkeypatch.setattr(Trees, "solve", lambda _, sample: seen.append(sample.size))
    learner = learner_of(job_of(tmp_path))
    [trees] = [each for each in learner.candidates if each.name == "trees"]
    learner.members.fit(trees, learner.worker)
    assert len(seen) == 2 and min(seen) > 0
    assert sum(seen) == learner.prepared.counts("train").sum()


@pytest.mark.slow
def test_two_workers_share_the_forests_and_give_the_forecast_of_one(tmp_path):
    job = job_of(tmp_path, kind="trees", members=3, effort="quick")
    summary = trainer.train(job)
    assert summary["test"]["mase"] < 1.2 * summary["baseline"]["mase"]
    with Workers(tmp_path / "job.yaml", 2, f"--set=output={tmp_path / 'two'}").start_all() as workers:
        workers.summary()
    assert_close(trainer.predict(job.changed({"output": str(tmp_path / "two")})), trainer.predict(job), 1e-6)


@pytest.mark.slow
def test_a_blend_that_loses_to_its_baseline_on_the_test_part_is_weighed_anew(tmp_path, monkeypatch):
    pattern = np.where(TIMES < 66, 1, np.array([0.3, 2.0, 1.7, 0.4])[TIMES % 4])  # A season begins late.
    job = job_of(tmp_path, pattern, {"epochs": 0, "refit": True}, effort="quick")

    def error(job):
        summary, made = trainer.train(job), trainer.predict(job)
        assert "loses to its baseline" in summary["below_baseline"]
        return np.abs(made["y"] / (made["id"].astype(int) + 1) - np.tile(pattern[-4:], 12)).mean()

    anew = error(job)
    monkeypatch.setattr("trainer.learning.refit.Refit.weighed_on_test", lambda refit: refit)
    assert anew < 0.5 * error(job.changed({"output": str(tmp_path / "as it was")}))
