"""Weights by name, what a fit stores, its budgets, and models that have little or nothing to train."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import trainer
from tests.support import log_lines, losses, shardfit
from tests.support.solved import untrained
from tests.support.stations import deliver, job_at, job_file, rows, train
from trainer import InputError, RetryableError, storage
from trainer.data.prepare import prepare
from trainer.errors import AccessError, out_of_resources
from trainer.pipeline.datasets import on_devices
from trainer.pipeline.gather import choosing, in_sample, sample_of, scan, scan_part
from trainer.pipeline.views import SERIES, RawView
from trainer.runs import storing
from trainer.runs.own_code import own_code_digest
from trainer.training.checkpoints import Checkpoint, Checkpoints

MINE = """
import keras

def build(spec):
    flat = keras.layers.Flatten()(spec.inputs["features"])
    hidden = keras.layers.Dense(6, "{activation}", name="first", trainable={first})(flat)
    return keras.Model(spec.inputs, keras.layers.Dense(1, name="last", trainable={last})(hidden))
"""


@pytest.fixture
def place(tmp_path):
    deliver(tmp_path, "a.csv", rows(0, 100))
    return tmp_path


@pytest.fixture
def mine(place, monkeypatch):
    """Writes mine.py, as a new process would find it."""

    def write(activation="relu", first=True, last=True):
        (place / "mine.py").write_text(MINE.format(activation=activation, first=first, last=last))
        sys.modules.pop("mine", None)
        return {"model": {"kind": "mine:build"}}

    monkeypatch.syspath_prepend(place)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("mine", None)


def lost(*_):
    raise RetryableError("lost")


def stopped_before_export(monkeypatch, place, **changes):
    with monkeypatch.context() as patch, pytest.raises(RetryableError):
        patch.setattr(storing, "store_twin", lost)
        train(place, "r", **changes)
    return Checkpoints(str(place / "output/runs/r/checkpoints"))


def test_frozen_weights_are_stored_once_and_in_no_checkpoint(place, mine, monkeypatch):
    changes = mine(first=False)
    tensors = Checkpoint.read(stopped_before_export(monkeypatch, place, **changes).urls()[-1]).tensors
    names = {name for group in ("best", "latest", "mean", "square") for name in tensors[group]}
    assert names == {"functional/last/kernel", "functional/last/bias"}
    train(place, "r", **changes)
    stored = load_file(place / "output/runs/r/weights.safetensors")
    assert set(stored) - names == {"functional/first/kernel", "functional/first/bias"}
    assert not storage.list_under(str(place / "output/runs/r/checkpoints"))


def test_a_model_with_nothing_to_train_is_scored_and_published(place, mine):
    summary = train(place, "r", **mine(first=False, last=False))
    assert (summary["history"], summary["test"]["examples"], summary["promotion"]["version"]) == ([], 30, 1)
    assert (place / "output/runs/r/report.html").exists()


@pytest.mark.slow
def test_an_edit_to_ones_own_model_is_noticed(place, mine, monkeypatch):
    from trainer.recipes.session import Options
    from trainer.recipes.train import train as command

    def nightly(**changes):
        return command(job_at(place, **changes, train={"warm_start": True, "epochs": 1}), Options(if_changed=True))

    assert [nightly(**mine())["status"] for _ in range(2)] == ["finished", "unchanged"]
    assert nightly(**mine("sigmoid"))["cold_start"] == "the code of mine:build has been edited"
    stopped_before_export(monkeypatch, place, **mine())
    with pytest.raises(InputError, match="Cannot resume the run r: the code of mine:build has been edited"):
        train(place, "r", **mine("tanh"))


def test_the_code_of_a_model_includes_what_it_imports_from_beside_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ours").mkdir()

    def digest(files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return own_code_digest("ours.net:build")

    first = digest(
        {"ours/net.py": "from . import parts\nimport keras", "ours/parts.py": "import sizes", "sizes.py": "N=1"}
    )
    assert digest({"sizes.py": "N = 1  # one", "unused.py": "x = 2"}) == first
    assert digest({"sizes.py": "N = 2"}) != first


def test_a_checkpoint_that_cannot_be_read_is_not_taken_for_damaged(place, monkeypatch):
    folder = stopped_before_export(monkeypatch, place)
    before, read = folder.urls(), storage.read

    def refusing(url, *span):
        if "checkpoints" in url:
            raise AccessError("403")
        return read(url, *span)

    monkeypatch.setattr(storage, "read", refusing)
    with pytest.raises(AccessError):
        train(place, "r")
    assert folder.urls() == before != []


def test_steps_per_epoch_only_moves_the_validations(place, monkeypatch):
    monkeypatch.setattr(storing, "store_model", lambda *_: None)
    alike = {"split": {"validation": 0, "test": "10d"}, "promotion": {"floor": 0.0}}
    whole = train(place, "whole", **alike, train={"epochs": 2, "batch_size": 44})  # 6 steps each
    cut = train(place, "cut", **alike, train={"epochs": 3, "batch_size": 44, "steps_per_epoch": 4})
    assert [epoch["examples"] for epoch in cut["history"]] == [176] * 3
    assert cut["test"]["mse"] == pytest.approx(whole["test"]["mse"], rel=1e-5)


@pytest.mark.parametrize("most", [1, 7, 29, 30, 500])
def test_a_capped_part_is_one_sample_however_it_is_shared(place, most):
    job = job_at(place)
    prepared = prepare(job)

    def examples(workers, most):
        samples = (sample_of(prepared, "test", most, (rank, workers)) for rank in range(workers))
        shares = (scan(RawView(prepared), in_sample(prepared, "test", each)) for each in samples)
        return [pair for share in shares for batch in share for pair in zip(batch[SERIES], batch["time"], strict=True)]

    assert examples(1, most) == examples(2, most) == examples(7, most)
    assert len(set(examples(1, most)) & set(examples(1, None))) == min(most, 30)


@pytest.mark.parametrize("size", [1, 7, 30, 45, 100])
def test_all_batches_of_a_scan_but_the_last_have_one_size(place, size):
    job = job_at(place)
    prepared = prepare(job)
    (whole,) = scan_part(prepared, RawView(prepared), "test")
    chosen = choosing(prepared, [0, 0, 0], lambda frame: prepared.origins(frame, "test"))
    batches = list(scan(RawView(prepared), chosen, size))
    assert [len(batch["time"]) for batch in batches] == [min(size, 90 - first) for first in range(0, 90, size)]
    assert [time for batch in batches for time in batch["time"]] == 3 * list(whole["time"])


@pytest.mark.slow
def test_lazy_adam_changes_only_the_rows_that_a_step_uses(tmp_path, monkeypatch):
    """Row by row it is Adam, so they agree after one step, and then part where Adam's momentum goes on."""
    monkeypatch.setattr(storing, "store_model", lambda *_: None)
    deliver(tmp_path, "a.csv", rows(0, 200).assign(shop=[f"s{each // 2:03}" for each in range(600)]))
    settings = {"window": None, "columns": {"features": ["rain", "shop"], "types": {"shop": "category"}}}
    settings |= {"split": {"validation": 0, "test": 0.1}, "promotion": {"floor": 0.0}}

    def weights(optimizer, steps):
        budget = {"epochs": 1, "steps_per_epoch": steps, "batch_size": 8, "schedule": "constant", "shuffle": False}
        train(tmp_path, run := f"{optimizer}{steps}", **settings, train=budget | {"optimizer": optimizer})
        return load_file(tmp_path / f"output/runs/{run}/weights.safetensors")

    adam, lazy = ([weights(optimizer, steps) for steps in (1, 2)] for optimizer in ("adam", "lazy_adam"))
    for name, value in adam[0].items():
        np.testing.assert_allclose(lazy[0][name], value, atol=1e-6)
    moved = [(after["embedding/embeddings"] != before["embedding/embeddings"]).any(1) for before, after in (adam, lazy)]
    assert 4 <= moved[1].sum() <= 8 < moved[0].sum()
    used = [each[1]["embedding/embeddings"][moved[1]] for each in (adam, lazy)]
    np.testing.assert_allclose(*used, atol=1e-6)


TWICE = """
import json, sys, trainer
for run_id, optimizer in (("a", "adam"), ("b", "lazy_adam")):
    summary = trainer.train(trainer.Job.load(sys.argv[1], [f"train.optimizer={optimizer}"]), run_id=run_id)
    print(json.dumps(summary))
"""


@pytest.mark.slow
def test_two_workers_train_twice_in_one_process_as_one_does_with_dropout_and_lazy_rows(tmp_path):
    from trainer.cluster.launcher import free_ports

    deliver(tmp_path, "a.csv", rows(0, 100).assign(shop=[f"s{each % 290}" for each in range(300)]))
    settings = {"columns": {"static": "shop", "types": {"shop": "category"}}, "model": {"dropout": 0.3}}
    job = job_file(tmp_path, tmp_path, **settings, train={"batch_size": 31})
    cluster = {"worker": [f"localhost:{port}" for port in free_ports(2)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}}) for rank in (0, 1)]
    commands = [["env", f"TF_CONFIG={each}", sys.executable, "-c", TWICE, job] for each in configs]
    with subprocess.Popen(commands[1], stdout=subprocess.PIPE, text=True) as other:
        chief = subprocess.run(commands[0], capture_output=True, text=True, timeout=300)
        assert (chief.returncode, other.communicate(timeout=60)[0]) == (0, chief.stdout), chief.stderr
    for shared, optimizer in zip(log_lines(chief.stdout), ("adam", "lazy_adam"), strict=True):
        alone = trainer.train(trainer.Job.load(job, [f"train.optimizer={optimizer}", f"output={tmp_path / optimizer}"]))
        assert (shared["workers"], losses(shared)) == (2, pytest.approx(losses(alone), rel=1e-4))


@pytest.mark.slow
def test_a_worker_without_its_gpus_exits_2_before_reading(place):
    done = shardfit("train", job_file(place, place, distribution={"gpus": 99}), status=2)
    [line] = log_lines(done.stderr)
    assert line["message"].startswith("distribution.gpus is 99, and worker 0 finds")
    assert not (place / "output/cache").exists()


def test_xla_takes_the_lstm_off_cudnn_and_no_device_gets_an_empty_share(place):
    job = job_at(place, model={"kind": "lstm"}, train={"xla": True})
    [member] = untrained(prepare(job)).members
    assert [layer.use_cudnn for layer in member.network.model.layers if hasattr(layer, "use_cudnn")] == [False]

    def refusing_empty(batch):
        assert len(batch["features"])
        return {"point": batch["features"][:, 0]}

    features = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    shared = on_devices(refusing_empty, {"features": features}, ["CPU:0"] * 4)
    np.testing.assert_array_equal(shared["point"], features[:, 0])


@pytest.mark.slow
def test_a_limit_on_file_size_or_memory_ends_in_a_message(place):
    def limited(limit, *settings):
        command = [
            "bash",
            "-c",
            f'ulimit {limit}; exec "$@"',
            "",
            sys.executable,
            "-m",
            "trainer",
            "train",
            job,
            *settings,
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, log_lines(done.stderr)[-1]["message"]

    job = job_file(place, place)
    status, message = limited(
        "-f 40", "--set=model.kind=lstm", "--set=model.units=2"
    )  # the SavedModel's graph is the first file that is larger
    assert (status, "ulimit -f" in message) == (75, True), message
    status, message = limited("-v 8000000", "--set=model.units=16384", "--set=model.layers=64")
    assert (status, "model.units" in message) == (2, True), message


def test_a_full_disk_is_recognised_in_any_librarys_error():
    error = out_of_resources(RuntimeError("Save failed\n/tmp/x/variables; No space left on device [Op:SaveV2]"))
    assert (error.exit_status, "TMPDIR" in str(error)) == (75, True)
    assert out_of_resources(RuntimeError("other")) is None
