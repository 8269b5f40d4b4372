"""However many workers and replicas, the same batches and the same model. The workers are real processes."""

import json
import os
import subprocess
import sys

import joblib
import numpy as np
import pytest

from benchmarks.workers import Workers
from tests.support import NO_SPLIT, ROOT, log_lines, losses, shardfit, write_job

SIZES = (300_000, 90_000, 9_000, 5)
LENGTH, BATCH = 3, 4000  # no multiple of 3 workers
BY_HAND = {"optimizer": "sgd", "schedule": "constant", "clip_norm": 0, "batch_size": 4, "epochs": 2}


@pytest.fixture(scope="module", autouse=True)
def own_models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        yield


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By (workers, policy): the summary, the ids that each worker trained on, and its last metrics."""
    folder, draw, first = tmp_path_factory.mktemp("workers"), np.random.RandomState(0), 1
    (folder / "data").mkdir()
    for site, rows in enumerate(SIZES):
        x = draw.rand(rows)
        table = np.column_stack([np.full(rows, site), np.arange(rows), first + np.arange(rows), x, np.roll(x, 1) + x])
        np.savetxt(folder / f"data/{site}.csv", table, "%.7g", ",", header="site,t,id,x,y", comments="")
        first += rows
    write_job(
        folder,
        columns={"series": "site", "time": "t", "target": "y", "features": "x", "static": "id"},
        window={"length": LENGTH, "lead": 0},
        split={"validation": "290000", "test": "295000"},
        model={"kind": "tests.support.plain_models:spied_lstm", "units": 4},
        train={"epochs": 2, "batch_size": BATCH, "learning_rate": 0.02},
    )
    results = {}
    for count, policy in [(1, "hint"), (2, "hint"), (3, "hint"), (2, "data")]:
        output = folder / f"{count}-{policy}"  # and so an empty cache
        (output / "spy").mkdir(parents=True)
        settings = (f"--set=output={output}", f"--set=distribution.auto_shard={policy}", "--run-id=r")
        with Workers(folder / "job.yaml", count, *settings, chief=count == 3) as workers:
            for rank in range(count):
                workers.start(rank, prefix=("env", f"SPY_FOLDER={output}/spy"))
            workers.until_logged("Epoch 2/2")
            metrics = [workers.metrics(rank) for rank in range(count)]
            summary = workers.summary()
            lines = [line for rank in range(count) for line in log_lines(workers.log(rank))]  # nothing but JSON
            assert sum(line["message"].startswith("Prepared") for line in lines) == 1
        scaler = joblib.load(output / "runs/r/scalers/static.joblib")
        scaled = [np.fromfile(path, np.float32) for path in (output / "spy").iterdir()]
        ids = [np.round(each[each != 0] * scaler.scale_ + scaler.mean_) for each in scaled]  # a filler is 0
        results[count, policy] = summary, ids, metrics
    return results


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_losses_and_scores(runs):
    alone = runs[1, "hint"][0]
    assert alone["test"]["mse"] < alone["baseline"]["mse"] / 2
    for (count, _), (summary, _, _) in runs.items():
        assert (summary["workers"], summary["data"]) == (count, alone["data"])
        assert losses(summary) == pytest.approx(losses(alone), rel=1e-3)
        assert summary["test"]["mse"] == pytest.approx(alone["test"]["mse"], rel=1e-3)
        assert summary["test"]["examples"] == 5000
        assert summary["importance"] == pytest.approx(alone["importance"], rel=1e-2, abs=1e-4)


@pytest.mark.slow
def test_each_epoch_holds_every_example_once_in_a_new_order(runs):
    firsts = np.cumsum((1, *SIZES))
    expected = np.concatenate(
        [first + np.arange(LENGTH - 1, min(rows, 290_000)) for first, rows in zip(firsts, SIZES, strict=False)]
    )
    for (count, _), (_, ids, _) in runs.items():
        assert len(ids) == count
        first, second = (np.concatenate(halves) for halves in zip(*(np.split(each, 2) for each in ids), strict=True))
        assert np.array_equal(np.sort(first), expected)
        assert np.array_equal(np.sort(second), expected)
        assert (first == second).mean() < 0.01


@pytest.mark.slow
def test_under_hint_a_worker_reads_little_more_than_its_share(runs):
    hint, data = (runs[2, policy][0]["throughput"] for policy in ("hint", "data"))
    assert hint["blocks"] > 40
    assert max(hint["blocks_read"]) < 0.6 * hint["blocks"]
    assert data["blocks_read"] == [data["blocks"]] * 2


@pytest.mark.slow
def test_each_worker_serves_its_own_examples_and_the_global_loss(runs):
    summary, _, metrics = runs[3, "hint"]
    assert sum(each["shardfit_examples_total"] for each in metrics) == 2 * summary["data"]["examples"]["train"]
    for each in metrics:
        assert each['shardfit_loss{part="train"}'] == pytest.approx(summary["history"][1]["train_loss"])
        assert each["shardfit_epoch"] == 2
        assert min(each[f"shardfit_{name}"] for name in ("examples_per_second", "step_seconds_count")) > 0
        assert each["shardfit_input_wait_seconds_total"] < each["shardfit_step_seconds_sum"]
    assert metrics[0]['shardfit_rows_dropped{reason="gap"}'] == 0
    assert metrics[0]["shardfit_last_checkpoint_timestamp_seconds"] > 1e9


def by_hand(folder, files, **train):
    settings = {"columns": {"target": "y", "features": "x"}, "split": NO_SPLIT, "scaling": {"method": "none"}}
    write_job(folder, files, **settings, model={"kind": "tests.support.plain_models:line"}, train=BY_HAND | train)
    return folder / "job.yaml"


def history_on_two_workers(job):
    return json.loads(shardfit("train", job, "--workers=2").stdout)["history"]


def test_two_workers_take_the_step_of_one(tmp_path):
    job = by_hand(tmp_path, {"data/a.csv": "x,y\n1,2\n2,4\n3,6\n4,8"}, learning_rate=0.01)
    assert [epoch["train_loss"] for epoch in history_on_two_workers(job)] == pytest.approx([30, 21.675])


@pytest.mark.parametrize(
    ("shards", "rows", "mean"), [([(1, 2, 3, 4, 5), (6,)], 6, 3.5), ([(1,), (2,), (4,), (8,)], 4, 3.75)]
)
@pytest.mark.slow
def test_uneven_shards_end_and_each_row_counts_once(tmp_path, shards, rows, mean):
    files = {f"data/{n}.csv": "x,y\n" + "".join(f"0,{y}\n" for y in shard) for n, shard in enumerate(shards)}
    history = history_on_two_workers(by_hand(tmp_path, files, loss="mae"))
    assert [(epoch["examples"], epoch["train_loss"]) for epoch in history] == [(rows, mean)] * 2


REPLICAS = """
import json, sys
import tensorflow as tf
import trainer
from trainer.training import worker

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
devices = tf.config.list_logical_devices("CPU")
for replicas in range(1, 5):
    tf.config.list_logical_devices = lambda kind=None: devices[:replicas] if kind != "GPU" else []
    worker._strategy.cache_clear()
    summary = trainer.train(trainer.Job.load(sys.argv[1], [f"output={replicas}"]))
    print(json.dumps([summary["throughput"]["replicas"], *(epoch["train_loss"] for epoch in summary["history"])]))
"""


@pytest.mark.slow
def test_the_loss_and_the_step_do_not_depend_on_the_replicas(tmp_path):
    job = by_hand(tmp_path, {"data/a.csv": "x,y\n1,1\n1,2\n1,3\n1,6"}, loss="mae", learning_rate=0.5)
    done = subprocess.run([sys.executable, "-c", REPLICAS, job], capture_output=True, text=True, env=os.environ)
    assert log_lines(done.stdout) == [[replicas, 3, 2.5] for replicas in range(1, 5)], done.stderr


@pytest.mark.slow
def test_all_workers_skip_a_step_that_overflows_on_one(tmp_path):
    """In float16 the first row's scaled gradient is infinite until the loss scale has halved a few times."""
    files = {"data/a.csv": "x,y\n4,8\n0.01,0.02\n0.02,0.04\n0.03,0.06"}
    job = by_hand(tmp_path, files, precision="mixed_float16", learning_rate=0.05, epochs=12)
    history = [epoch["train_loss"] for epoch in history_on_two_workers(job)]
    skipped = history.count(history[0]) - 1
    assert 1 <= skipped <= 6
    assert history[skipped:] == pytest.approx([16 * 0.36**step for step in range(12 - skipped)], rel=0.05, abs=1e-3)
