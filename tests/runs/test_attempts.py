"""A run whose attempts get no further is given up, with the cause. One that does get further never is."""

import errno
import os
import random

import pytest

from tests.support import write_job
from trainer import storage
from trainer.cluster import signals
from trainer.cluster.team import Team
from trainer.errors import InputError, RetryableError, ShardfitError
from trainer.recipes.session import Options, start_session
from trainer.runs.run import RUNS, Run
from trainer.runs.start import open_run

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
PROGRESS = (
    "runs/r/checkpoints/trees/{:012d}-000001.safetensors",
    "runs/r/rounds/{}.json",
    "cache/files/{:032x}.json",
)


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, {"data/a.csv": "x,y\n1,1\n"}, columns={"target": "y", "features": "x"})


def attempt(job, error=None, writes=()):
    """Opens the run, stores files, and ends with the error. Without one it leaves no word, as if it was killed."""
    with start_session(job, Options("r"), RUNS) as joined:
        open_run(job, joined.run, joined.team)
        for name in writes:
            storage.write(f"{job.output}/{name}", os.urandom(8))
        if error:
            raise error


def fail(job, error, times, **more):
    for _ in range(times):
        with pytest.raises(type(error)) as raised:
            attempt(job, error, **more)
        assert raised.value is error


@pytest.mark.parametrize(
    ("error", "told"), [(FULL, "The disk is full"), (signals.interrupted(), "Interrupted"), (KeyError("x"), "'x'")]
)
def test_the_first_attempt_and_three_more_and_then_a_person_may_try_again(job, error, told):
    for _ in range(2):
        fail(job, error, 3 if Run(job.output, "r").exists() else 4)
        with pytest.raises(InputError, match=f"3 attempts got no further. The last ended with: {told}.*scratch.size"):
            attempt(job)


def test_killed_attempts_count_and_so_do_those_that_only_write_the_same_files(job):
    for _ in range(4):
        attempt(job, writes=["runs/r/weights.safetensors"])
    with pytest.raises(InputError, match="The last was killed"):
        attempt(job)


def test_a_run_that_gets_further_in_one_attempt_of_three_goes_on(job):
    draw = random.Random(0)
    for number in range(20):
        fail(job, signals.interrupted(), draw.randint(0, 2))
        attempt(job, writes=[draw.choice(PROGRESS).format(number)])


def test_making_and_losing_one_file_in_turn_is_no_progress(job):
    name = PROGRESS[2].format(1)
    attempt(job)
    for _ in range(3):
        attempt(job, writes=[name])
        attempt(job)
        storage.delete(f"{job.output}/{name}")
    with pytest.raises(InputError, match="no further"):
        attempt(job)


def test_a_person_who_mends_one_mistake_after_another_is_not_counted(job):
    fail(job, InputError("A bad cell."), 6, writes=[PROGRESS[0].format(1)])


def test_an_older_attempts_failure_leaves_the_newer_ones_claim_alone(job):
    newer = Run(job.output, "r")
    with pytest.raises(RetryableError), start_session(job, Options("r"), RUNS) as older:
        open_run(job, older.run, older.team)
        open_run(job, newer, Team())
        raise signals.interrupted()
    assert newer.holds_claim()
    assert "error" not in newer.need("attempt")


def test_an_output_too_full_to_count_in_costs_the_job_a_retry(job, monkeypatch):
    def full(descriptor):
        raise FULL

    monkeypatch.setattr(os, "fsync", full)
    for variables, status in (({}, 75), ({"SHARDFIT_JOB_UID": "a"}, 1)):
        monkeypatch.setattr(os, "environ", os.environ | variables)
        with pytest.raises(ShardfitError, match="the disk is full") as raised:
            attempt(job)
        assert raised.value.exit_status == status
