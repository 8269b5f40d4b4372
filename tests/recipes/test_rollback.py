"""`rollback` refuses a model that the next forecast would fail with."""

import json
import shutil

import pandas as pd
import pytest

import trainer
from tests.format3 import unpack
from tests.support import shardfit
from trainer.errors import InputError
from trainer.recipes.rollback import rollback
from trainer.runs import registry


@pytest.fixture
def folder(tmp_path):
    """The stored run, and after it a copy of it in service."""
    output = unpack(tmp_path) / "output"
    shutil.copytree(output / "runs/first", output / "runs/second")
    registry.publish(str(output), "second", registry.current(str(output)))
    return tmp_path


def test_another_horizon_is_refused_until_the_job_has_the_old_one_again(folder):
    done = shardfit("rollback", folder / "job.yaml", "--set=window.horizon=7", status=2)
    assert "horizon is lead 1 and horizon 3, and the job's is lead 1 and horizon 7" in done.stderr
    assert registry.current(str(folder / "output")).run_id == "second"
    assert json.loads(shardfit("rollback", folder / "job.yaml").stdout)["run_id"] == "first"


def test_a_model_without_the_jobs_totals_is_refused(folder):
    with pytest.raises(InputError, match="without the sums"):
        rollback(trainer.Job.load(folder / "job.yaml", ["forecast.totals=[[], [shop]]"]))


def test_a_model_whose_column_has_left_the_data_is_refused(folder):
    job = trainer.Job.load(folder / "job.yaml", ["columns.time=date"])
    for path in (folder / "shops").iterdir():
        pd.read_csv(path).rename(columns={"day": "date"}).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"Nothing was rolled back.*cannot read the job's data.*'day'"):
        rollback(job)


def test_broken_data_does_not_hold_up_a_rollback(folder):
    (folder / "shops/070.csv").write_bytes(b"\0\xff")
    assert rollback(trainer.Job.load(folder / "job.yaml")).run_id == "first"
