"""`model.kind: auto`: its classical candidates on series whose continuation is known, its weights, and whole runs."""

import numpy as np
import pandas as pd
import pytest

import trainer
from benchmarks.workers import Workers
from tests.support import NO_SPLIT, assert_close, tiny_chronos, write_job
from tests.support.solved import outputs, solved
from trainer.learning.weighing import weigh
from trainer.models.predictor import Predictor
from trainer.recipes.predict import predict
from trainer.tensorflow_import import tf

COLUMNS = {"series": "id", "time": "t", "target": "y", "features": "y"}
WINDOW = {"length": 40, "horizon": 6, "min_length": 1, "season": 4}
PATTERN = np.array([1.0, 1.5, 0.8, 0.7])


def seasonal(noise, sizes=(1, 30, 1000), steps=80):
    random, time = np.random.RandomState(0), np.arange(steps)
    frames = [
        pd.DataFrame({"id": index, "t": time, "y": size * np.roll(PATTERN, index)[time % 4]})
        for index, size in enumerate(sizes)
    ]
    frame = pd.concat(frames)
    frame["y"] *= 1 + noise * random.randn(len(frame))
    return {"data/a.csv": frame[random.rand(len(frame)) > 0.05].to_csv(index=False)}


@pytest.mark.parametrize(("kind", "tolerance"), [("seasonal naive", 1e-3), ("smoothing", 0.02), ("linear", 0.06)])
def test_a_holed_season_is_continued_at_every_size(tmp_path, kind, tolerance):
    job = write_job(tmp_path, seasonal(0), columns=COLUMNS, window=WINDOW | {"lead": 2}, split=NO_SPLIT)
    network, inputs, target = solved(job, kind)
    scaler, made = network.preprocessing.applied["target"], outputs(network, inputs)
    assert np.isfinite(made).all()  # a past of one step too
    long = np.isfinite(inputs["features"]).sum((1, 2)) > 24
    errors = np.abs(made - target) / (target + scaler.center / scaler.scale)
    assert np.nanquantile(errors[long], 0.9) < tolerance
    odd = np.zeros((4, 40, 1), np.float32) - (scaler.center / scaler.scale).astype(np.float32)
    odd[0], odd[1, :-1], odd[2, 1:] = np.nan, np.nan, -5
    assert np.isfinite(outputs(network, {"features": odd})).all()


def test_weights_find_the_mixture_and_the_pull_holds_them_to_the_prior():
    random = np.random.RandomState(0)
    outputs = (random.randn(3, 20_000, 1) * np.array([1, 2, 30])[:, None, None]).astype(np.float32)
    outputs[:, 0] = [[1e4], [-1e4], [1e4]]  # one example with a break

    def losses(blended):
        return tf.square(blended[:, 0])

    assert weigh(outputs, losses, np.ones(3), 1e-4) == pytest.approx([0.8, 0.2, 0], abs=0.03)  # by inverse variance
    assert weigh(outputs[:2], losses, np.array([1, 3]), 1000) == pytest.approx([0.25, 0.75], abs=0.01)


def auto_job(folder, **model):
    return write_job(
        folder,
        seasonal(0.05, np.geomspace(1, 1000, 12)),
        columns=COLUMNS,
        window=WINDOW,
        split={"validation": "14steps", "test": "10steps"},
        model={"kind": "auto", "units": 8, "layers": 1, "quantiles": [0.1, 0.9], "calibrate": True} | model,
        train={"epochs": 2, "steps_per_epoch": 10, "refit": True},
    )


@pytest.mark.slow
def test_a_run_without_the_pretrained_weights_publishes_one_blend_that_scores_as_reported(
    tmp_path, monkeypatch, caplog
):
    traced, outputs_of = [], Predictor._outputs
    monkeypatch.setattr(Predictor, "_outputs", lambda own, *given: traced.append(own) or outputs_of(own, *given))
    caplog.set_level("WARNING", "tensorflow")
    job = auto_job(tmp_path, source=str(tmp_path / "nowhere"))
    job = job.model_copy(update={"train": job.train.model_copy(update={"refit": False})})
    summary = trainer.train(job)
    assert len(set(map(id, traced))) == len(traced) > 5
    assert "Job(" not in caplog.text  # as in TensorFlow's warning of retracing
    board = summary["leaderboard"]
    assert {each["model"] for each in board} == {"seasonal naive", "smoothing", "linear", "forecaster", "trees"}
    assert sum(each["weight"] for each in board) == pytest.approx(1)
    assert summary["test"]["mase"] < 0.9 * summary["baseline"]["mase"]
    assert 0.7 < summary["test"]["coverage"] < 0.9
    predict(job, str(tmp_path / "test.csv"), part="test")
    made = pd.read_csv(tmp_path / "test.csv")
    assert (made["y"] - made["y_actual"]).abs().mean() == pytest.approx(summary["test"]["mae"], rel=1e-3)


@pytest.mark.slow
def test_two_workers_killed_between_candidates_end_on_three_like_one(tmp_path):
    job = auto_job(tmp_path, source=tiny_chronos.write(tmp_path / "tiny"))
    alone, arguments = trainer.train(job), (f"--set=output={tmp_path / 'two'}", "--run-id=r")
    with Workers(tmp_path / "job.yaml", 2, *arguments).start_all() as workers:
        workers.until(lambda: "Candidate 4 of 6" in workers.logs())
    with Workers(tmp_path / "job.yaml", 3, *arguments).start_all() as workers:
        summary = workers.summary()
        for rank in range(3):
            assert "validation loss" not in workers.log(rank)
    assert summary["refit"]
    assert len(summary["leaderboard"]) == 5  # A pretrained model with drawn weights lags.
    for ours, theirs in zip(summary["leaderboard"], alone["leaderboard"], strict=True):
        assert (ours["model"], ours["weight"]) == (theirs["model"], theirs["weight"])
        assert ours["validation"] == pytest.approx(theirs["validation"], rel=1e-6)
    assert summary["test"]["mase"] == pytest.approx(alone["test"]["mase"], rel=1e-6)
    assert_close(trainer.predict(job.changed({"output": str(tmp_path / "two")})), trainer.predict(job), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, {"length": 3, "lead": 0}])
def test_rows_and_simulations_get_the_candidates_that_suit_them(tmp_path, window):
    x = np.random.RandomState(0).rand(600)
    job = write_job(
        tmp_path,
        {"data/a.csv": pd.DataFrame({"x": x, "y": np.round(5 * x)}).to_csv(index=False)},
        columns={"target": "y", "features": "x"},
        window=window,
        split={"validation": 0.2 if window else 0},
        model={"kind": "auto", "effort": "quick"},
        train={"loss": "poisson"},
    )
    summary = trainer.train(job)
    assert {each["model"] for each in summary["leaderboard"]} == {"trees", "lstm" if window else "mlp"}
    assert summary["test"]["mse"] < 0.1 * summary["baseline"]["mse"]
