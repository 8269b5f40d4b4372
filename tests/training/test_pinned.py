"""A released job file trains the same model: values from the release 9b3532c. A change that moves one says why."""

import json

import numpy as np
import pyarrow as pa
import pytest

import trainer
from tests.format1 import jobs
from tests.support import ROOT, losses, shardfit
from trainer.data import hashing
from trainer.data.order import Order

# Two rows of this job are equal. They now stay in one part of the split, which moves one of them.
MOVED = {"mlp": [0.717695, 0.657230, 0.658041, 0.630831, 0.644501, 0.624689]}


def curve(name):
    return pytest.approx((jobs.expected()["curves"] | MOVED)[name], rel=2e-2 if name == "bfloat16" else 2e-4)


@pytest.mark.parametrize("name", jobs.CURVES)
def test_the_loss_curve(tmp_path, name):
    assert losses(trainer.train(trainer.Job.load(jobs.write(tmp_path, jobs.CURVES[name])))) == curve(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weight_decay", "bfloat16", "regulariser", "frozen"])
def test_the_loss_curve_on_two_workers(tmp_path, name):
    done = shardfit("train", jobs.write(tmp_path, jobs.CURVES[name]), "--workers=2", cwd=ROOT)
    assert losses(json.loads(done.stdout)) == curve(name)


@pytest.mark.slow
def test_the_demo(tmp_path):
    shardfit("demo", tmp_path, "--run-id=r")
    scores = json.loads((tmp_path / "output/runs/r/summary.json").read_text())["test"]
    assert scores["median_nse"] == pytest.approx(0.9931, abs=1e-4)
    assert (scores["mae"], scores["mse"]) == pytest.approx((0.07068, 0.01307), rel=5e-3)


def test_the_hash():
    empty = 16294208416658607535
    assert hashing.of_texts(["", "a", "Zürich"]).tolist() == [empty, 15818834084057556226, 12172113151752035537]
    for column, hashes in [
        (pa.array([0, -0.0, 1.5, np.nan], pa.float32()), [empty, empty, 6150636740431618511, 6446632071019043842]),
        (pa.array([-1, 2**40]), [16490336266968443936, 2296115805719413641]),
        (pa.array([[], ["a", "b"], ["b", "a"]]), [empty, 16133805033348657765, 14486949847987658593]),
    ]:
        assert hashing.of_column(column).tolist() == hashes
    row = {"x": pa.array([1.5], pa.float32()), "s": pa.array(["a"])}
    assert hashing.of_rows(row).tolist() == [13292636912745378543]


def test_the_shuffle():
    assert hashing.permutation(10, 7, 1).tolist() == [9, 6, 5, 4, 2, 7, 3, 1, 8, 0]
    blocks, numbers = Order(np.array([3, 0, 4, 2, 1]), 4, 7).locate(1, range(3), range(4))
    assert blocks.tolist() == [[3, 2, 0, 2], [4, 2, 2, 0], [3, 0, -1, -1]]
    assert numbers.tolist() == [[0, 3, 1, 1], [0, 2, 0, 2], [1, 0, 0, 0]]
