"""Real workers are killed, frozen and interrupted: nothing hangs, and the run ends with the same model."""

import json
import random
import shutil
import signal
import subprocess

import psutil
import pytest

from benchmarks import faults
from benchmarks.faults import Fault
from benchmarks.workers import Workers
from tests.support import COMMAND, log_lines, losses, shardfit


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return faults.write_job(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def unbroken(job):
    return faults.finish(job, "unbroken", 1)


def last_message(workers, rank):
    return log_lines(workers.log(rank))[-1]["message"]


@pytest.mark.slow
def test_a_run_broken_again_and_again_ends_as_an_unbroken_one(job, unbroken):
    draw = random.Random(0)
    for fault in (
        Fault(2, 0, signal.SIGKILL, draw.randint(50, 250)),
        Fault(3, 2, signal.SIGTERM, draw.randint(500, 700)),
        Fault(2, 1, signal.SIGSTOP, draw.randint(950, 1100)),
        Fault(2, 1, signal.SIGKILL, "Epoch 5/5"),
    ):
        faults.inflict(job, "broken", fault)
    broken = faults.finish(job, "broken", 1)
    assert broken["resumed_from_step"] > 1000
    assert broken["best_epoch"] == unbroken["best_epoch"]
    assert [epoch["examples"] for epoch in broken["history"]] == [unbroken["data"]["examples"]["train"]] * 5
    assert max(faults.differences(broken, unbroken).values()) < 1e-3


@pytest.mark.slow
def test_ctrl_c_saves_at_one_step_and_the_resumed_run_goes_by_its_own_files(job, unbroken, tmp_path):
    shutil.copytree(job.parent / "data", tmp_path / "data")
    job = shutil.copy(job, tmp_path)
    with Workers(job, 2, "--run-id=r", "--set=train.checkpoint_steps=100000").start_all() as workers:
        workers.until_step(350)
        workers.processes[1].send_signal(signal.SIGINT)
        assert workers.statuses() == [75, 75], workers.logs()
        assert last_message(workers, 0) == last_message(workers, 1)
        step = int(last_message(workers, 0).removeprefix("Stopped at step ").split(",")[0])

    refused = shardfit("train", job, "--run-id=r", "--set=window.length=9", status=2).stderr
    assert "window.length was 6, and the job now says 9" in refused

    (tmp_path / "data/new.csv").write_text("site,t,a,b,y\n" + "".join(f"9,{t},5,5,5\n" for t in range(99)))
    (tmp_path / "data/1.csv").write_text("changed since\n")
    cache = (tmp_path / "output/cache").rename(tmp_path / "cache")
    refused = log_lines(shardfit("train", job, "--run-id=r", status=2).stderr)[-1]["message"]
    assert "1.csv was version" in refused
    assert "is now version" in refused

    shutil.copytree(cache, tmp_path / "output/cache", dirs_exist_ok=True)
    resumed = json.loads(shardfit("train", job, "--run-id=r").stdout)
    assert resumed["resumed_from_step"] == step >= 350
    assert losses(resumed) == pytest.approx(losses(unbroken), rel=1e-3)


@pytest.mark.slow
def test_of_two_attempts_at_a_run_the_newer_takes_over(job, unbroken):
    with Workers(job, 1, "--run-id=twice").start_all() as older:
        older.until_step(100)
        older.processes[0].send_signal(signal.SIGSTOP)
        with Workers(job, 1, "--run-id=twice").start_all() as newer:
            newer.until_logged("Prepared")
            older.processes[0].send_signal(signal.SIGCONT)
            assert older.statuses() == [1]
            assert "newer attempt" in last_message(older, 0)
            assert losses(newer.summary()) == pytest.approx(losses(unbroken), rel=1e-3)


@pytest.mark.slow
def test_a_slow_peer_is_waited_for(job, unbroken):
    """One step on one worker takes longer than the peer timeout, and than TensorFlow's own."""
    (job.parent / "slow.py").write_text(SLOW_MODEL)
    settings = ("--set=model.kind=slow:build", "--set=train.epochs=1", "--set=distribution.peer_timeout=8")
    with Workers(job, 2, *settings).start_all() as workers:
        assert workers.summary()["history"][0]["seconds"] > 14


SLOW_MODEL = """
import json, os, time
import keras, tensorflow as tf

pauses = [14] * json.loads(os.environ["TF_CONFIG"])["task"]["index"]

class Slow(keras.layers.Dense):
    def call(self, inputs, training=False):
        if training:
            tf.numpy_function(lambda: time.sleep(pauses.pop() if pauses else 0) or 0, [], tf.int64)
        return super().call(inputs)

def build(spec):
    return keras.Model(spec.inputs, Slow(1)(spec.inputs["features"][:, -1]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("started", [0, 1])
def test_a_peer_that_never_starts_ends_the_other(job, started):
    with Workers(job, 2, "--set=distribution.start_timeout=1") as workers:
        workers.start(started)
        assert workers.statuses() == [75]
        assert f"Worker {1 - started} (localhost" in last_message(workers, started)
        assert "start_timeout" in last_message(workers, started)


@pytest.mark.parametrize(("victim", "kind"), [(0, signal.SIGSTOP), (2, signal.SIGSTOP), (1, signal.SIGKILL)])
@pytest.mark.slow
def test_a_peer_lost_while_reading_ends_the_others(job, faulty_server, faulty_bucket, victim, kind):
    for index in range(3):
        faulty_server.put(f"data/{index}.csv", (job.parent / f"data/{index}.csv").read_bytes())
    faulty_server.inject(*[503] * 1000, on="alt=media")
    settings = (f"--set=data.files={faulty_bucket}/data", "--set=distribution.peer_timeout=3")
    with Workers(job, 3, *settings).start_all() as workers:
        workers.until(faulty_server.downloads)
        workers.processes[victim].send_signal(kind)
        others = [rank for rank in range(3) if rank != victim]
        assert workers.statuses(others) == [75, 75], workers.logs()
        assert all(f"Lost worker {victim}" in last_message(workers, rank) for rank in others)


@pytest.mark.slow
def test_a_data_error_on_one_worker_is_that_error_on_all(job, tmp_path):
    shutil.copytree(job.parent / "data", tmp_path / "data")
    with (tmp_path / "data/1.csv").open("a") as file:
        file.write("1,2500,wet,1,1\n")
    with Workers(shutil.copy(job, tmp_path), 3).start_all() as workers:
        assert workers.statuses() == [2, 2, 2]
        assert all("1.csv, line 2502, column 'a'" in last_message(workers, rank) for rank in range(3))


@pytest.mark.parametrize(
    ("setting", "message"), [("output=elsewhere", "do not share their output"), ("train.seed=1", "train.seed is 0")]
)
def test_workers_that_disagree_all_say_so(job, setting, message):
    with Workers(job, 2) as workers:
        workers.start(0)
        workers.start(1, f"--set={setting}")
        assert workers.statuses() == [2, 2]
        assert all(message in last_message(workers, rank) for rank in range(2))


def children_of(launcher, unlike=()):
    """The launcher's two workers, once both run and neither is one of `unlike`."""
    while len(children := psutil.Process(launcher.pid).children()) < 2 or set(children) & set(unlike):
        assert launcher.poll() is None
    return children


@pytest.mark.slow
def test_local_workers_are_restarted_a_bounded_number_of_times(job):
    command = [*COMMAND, "train", job, "--workers=2", "--set=distribution.restarts=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        first = children_of(launcher)
        first[1].kill()
        second = children_of(launcher, first)
        second[0].kill()
        assert "starting them again (1 of 1)" in launcher.communicate(timeout=120)[1]
    assert launcher.returncode == 75
    assert not any(worker.is_running() for worker in first + second)


@pytest.mark.slow
def test_local_workers_do_not_outlive_a_killed_launcher(job):
    with subprocess.Popen([*COMMAND, "train", job, "--workers=2", "--set=train.epochs=999"]) as launcher:
        workers = children_of(launcher)
        launcher.kill()
    _, alive = psutil.wait_procs(workers, timeout=20)
    alive = [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE]
    for worker in alive:
        worker.kill()
    assert not alive
