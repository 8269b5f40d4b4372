"""One worker in this process: the arithmetic of training, checkpoints, and storage that misbehaves."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file

import trainer
from tests.support import NO_SPLIT, losses, plain_models, shardfit, write_job
from trainer import InputError, RetryableError, storage
from trainer.cluster import signals
from trainer.runs import storing
from trainer.runs.gate import Gate
from trainer.tensorflow_import import keras, tf
from trainer.training import checkpoints
from trainer.training.loop import Loop

LINE = {
    "columns": {"target": "y", "features": "x"},
    "split": NO_SPLIT,
    "scaling": {"method": "none"},
    "model": {"kind": "tests.support.plain_models:line"},
}
PLAIN = {"optimizer": "sgd", "schedule": "constant", "clip_norm": 0}
X, Y = np.array([1, 2, 3, 4.0]), np.array([2, 3, 7, 9.0])
ROWS = {"data/a.csv": "x,y\n1,2\n2,3\n3,7\n4,9"}
SERIES = {
    f"data/{s}.csv": "s,t,x,y\n" + "".join(f"{s},{t},{t % 7},{s * (t % 7)}\n" for t in range(200)) for s in (1, 9)
}
WINDOWS = {"columns": {"series": "s", "time": "t", "target": "y", "features": "x"}, "window": {"length": 1, "lead": 0}}
QUICK = WINDOWS | {
    "model": {"kind": "mlp", "units": 4},
    "train": {"epochs": 3, "batch_size": 16, "checkpoint_steps": 7},
}


@pytest.fixture
def without_results(monkeypatch):
    """Exporting takes longer than these runs, and has its own tests."""
    monkeypatch.setattr(storing, "store_twin", lambda *given: None)
    monkeypatch.setattr(Gate, "promote", lambda _: {"promoted": False, "version": None, "reason": ""})


@pytest.fixture
def interrupt(monkeypatch):
    """`interrupt(test)` asks the run to stop, as a signal does, once it saves a progress that passes the test."""

    def arrange(test):
        save, tests = checkpoints.Saver.save, [test]

        def saving(saver, checkpoint):
            save(saver, checkpoint)
            if tests and tests[0](checkpoint.progress):
                tests.clear()
                signals.requested.set()

        monkeypatch.setattr(checkpoints.Saver, "save", saving)

    yield arrange
    signals.requested.clear()


def train_losses(summary):
    return [epoch["train_loss"] for epoch in summary["history"]]


@pytest.mark.parametrize(
    ("loss", "theirs"), [("mse", "MeanSquaredError"), ("mae", "MeanAbsoluteError"), ("huber", "Huber")]
)
def test_adam_with_clipping_and_a_cosine_rate_equals_keras(tmp_path, without_results, loss, theirs):
    job = write_job(tmp_path, ROWS, **LINE, train={"epochs": 12, "learning_rate": 0.4, "loss": loss, "clip_norm": 2})
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    adam = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.4, 12), global_clipnorm=2)
    model.compile(adam, getattr(keras.losses, theirs)())
    expected = model.fit(X[:, None], Y[:, None], epochs=12, verbose=0).history["loss"]
    assert train_losses(trainer.train(job)) == pytest.approx(expected, rel=1e-3)


def test_the_nse_loss_weighs_each_series_by_its_training_spread(tmp_path, without_results):
    job = write_job(tmp_path, SERIES, **LINE | WINDOWS, train={"epochs": 1, "batch_size": 400, "loss": "nse"})
    y = np.outer([1, 9], np.arange(200) % 7)
    expected = (y**2 / (y.std(1, keepdims=True) + 0.1 * y.std()) ** 2).mean()
    assert train_losses(trainer.train(job)) == pytest.approx([expected], rel=1e-5)


def test_members_learn_from_their_own_loss_and_are_validated_as_their_mean(tmp_path, without_results):
    ensemble = {"model": {"kind": "tests.support.plain_models:random_line", "members": 3}}
    split = {"split": {"validation": {"files": "held/a.csv"}, "test": 0}}
    train = PLAIN | {"epochs": 1, "learning_rate": 0.06}
    job = write_job(tmp_path, ROWS | {"held/a.csv": "x,y\n5,8"}, **LINE | ensemble | split, train=train)
    [epoch] = trainer.train(job)["history"]
    first = np.array(plain_models.FIRST_SLOPES[-3:])
    errors = first[:, None] * X - Y
    slopes = first - 0.06 / 3 * 2 * (errors * X).mean(1)
    assert len(set(first)) == 3
    assert epoch["train_loss"] == pytest.approx((errors**2).mean(), rel=1e-5)
    assert epoch["validation_loss"] == pytest.approx((5 * slopes.mean() - 8) ** 2, rel=1e-4)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    job = write_job(tmp_path, ROWS, **LINE, train=PLAIN | {"learning_rate": 1e6})
    with pytest.raises(InputError, match=r"not finite\. Lower train\.learning_rate"):
        trainer.train(job, run_id="r")
    assert json.loads((tmp_path / "output/runs/r/summary.json").read_text())["status"] == "failed"
    assert not (tmp_path / "output/current.json").exists()


def test_a_resumed_run_remembers_its_best_epoch_and_its_patience(tmp_path, monkeypatch, interrupt):
    job = write_job(tmp_path, SERIES, **QUICK | {"train": {"epochs": 6, "patience": 3}})
    scripted, seen = [0.9, 0.4, 0.6, 0.5, 0.7, 0.8], []

    def loss(loop):
        seen.append(loop._network.weights())
        return scripted[len(seen) - 1]

    monkeypatch.setattr(Loop, "_validation_loss", loss)
    interrupt(lambda progress: len(progress.history) == 3)
    with pytest.raises(RetryableError):
        trainer.train(job, run_id="r")
    summary = trainer.train(job, run_id="r")
    assert [epoch["validation_loss"] for epoch in summary["history"]] == scripted[:5]
    assert summary["best_epoch"] == 2
    np.testing.assert_equal(load_file(tmp_path / "output/runs/r/weights.safetensors"), seen[1])
    assert not storage.list_under(f"{job.output}/runs/r/checkpoints")


def test_a_resumed_run_goes_on_in_the_data(tmp_path, without_results, interrupt):
    files = {"data/a.csv": "s,t,x,y\n" + "".join(f"a,{row},0,{row}\n" for row in range(1, 7))}
    train = {"epochs": 1, "batch_size": 2, "shuffle": False, "checkpoint_steps": 1, "loss": "mae"}
    job = write_job(tmp_path, files, **LINE | WINDOWS, train=train)
    interrupt(lambda progress: progress.step == 1)
    with pytest.raises(RetryableError):
        trainer.train(job, run_id="r")
    first, later = sorted((tmp_path / "output/runs/r/checkpoints").iterdir())
    later.unlink()
    assert checkpoints.Checkpoint.read(str(first)).progress.loss == 1 + 2
    summary = trainer.train(job, run_id="r")
    assert summary["resumed_from_step"] == 1
    assert (summary["history"][0]["examples"], train_losses(summary)) == (6, [21 / 6])


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]]
)
def test_a_damaged_checkpoint_falls_back_with_dropout_unchanged(tmp_path, without_results, interrupt, caplog, damage):
    job = write_job(tmp_path, SERIES, **QUICK | {"model": {"kind": "mlp", "units": 8, "dropout": 0.3}})
    unbroken = trainer.train(job)
    interrupt(lambda progress: progress.step == 28)
    with pytest.raises(RetryableError):
        trainer.train(job, run_id="r")
    *kept, newest = sorted((tmp_path / "output/runs/r/checkpoints").iterdir())
    assert len(kept) == 2
    newest.write_bytes(damage(newest.read_bytes()))
    resumed = trainer.train(job, run_id="r")
    assert f"{newest} is damaged" in caplog.text
    assert resumed["resumed_from_step"] == 28
    assert losses(resumed) == pytest.approx(losses(unbroken), rel=1e-6)


@pytest.mark.slow
def test_a_finished_run_id_changes_nothing(tmp_path):
    job = write_job(tmp_path, SERIES, **QUICK)
    summary = trainer.train(job, run_id="r")
    before = storage.list_under(job.output)
    assert trainer.train(job, run_id="r") == summary
    assert storage.list_under(job.output) == before


@pytest.mark.slow
def test_a_bucket_that_fails_a_tenth_of_all_requests_gives_the_same_model(tmp_path, faulty_server, faulty_bucket):
    local = trainer.train(write_job(tmp_path, SERIES, **QUICK))
    for name, text in SERIES.items():
        faulty_server.put(name, text.encode())
    job = write_job(tmp_path, **QUICK, data={"files": f"{faulty_bucket}/data"}, output=f"{faulty_bucket}/output")
    faulty_server.misbehave(0.1)
    summary = trainer.train(job)
    faulty_server.heal()
    assert losses(summary) == pytest.approx(losses(local), rel=1e-6)
    storage.download_folder(f"{job.output}/models/1", tmp_path / "model")
    assert tf.saved_model.load(tmp_path / "model").signatures["serving_default"](x=tf.ones((2, 1)))["y"].shape == (2, 1)


@pytest.mark.slow
def test_the_first_weights_depend_on_the_seed_and_not_on_other_threads(tmp_path, without_results):
    def first_loss(model, seed):
        settings = {"model": {"kind": f"tests.support.own_models:{model}"}, "train": {"epochs": 1, "seed": seed}}
        return losses(trainer.train(write_job(tmp_path / f"{model}-{seed}", ROWS, **LINE | settings)))[0]

    assert first_loss("interrupted", 0) == pytest.approx(first_loss("sequential", 0))
    assert first_loss("with_own_seed", 0) == pytest.approx(first_loss("sequential", 5))
    assert first_loss("interrupted", 1) != pytest.approx(first_loss("interrupted", 2))


def test_an_unreachable_bucket_exits_75(tmp_path, faulty_server, faulty_bucket, monkeypatch):
    write_job(tmp_path, **QUICK, data={"files": f"{faulty_bucket}/data"})
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "1")
    faulty_server.misbehave(1, faults=["reset"])
    assert faulty_bucket in shardfit("train", tmp_path / "job.yaml", status=75).stderr


@pytest.mark.slow
def test_two_runs_on_one_output_do_not_damage_each_other(tmp_path, without_results):
    job = write_job(tmp_path, SERIES, **QUICK)
    alone = trainer.train(job.model_copy(update={"output": str(tmp_path / "alone")}))
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda name: shardfit("train", tmp_path / "job.yaml", f"--run-id={name}"), "ab"))
    summaries = [json.loads(run.stdout) for run in runs]
    assert all(losses(summary) == pytest.approx(losses(alone), rel=1e-5) for summary in summaries)
    assert sorted(summary["promotion"]["promoted"] for summary in summaries) == [False, True]  # neither is better
    assert [path.name for path in (tmp_path / "output/models").iterdir()] == ["1"]
