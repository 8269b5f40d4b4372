"""Calibration, the refit on all rows, and the loss that heeds small series."""

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support.stations import day, deliver, in_service, job_at, rows, train
from trainer.data.prepare import prepare
from trainer.features import preprocessing
from trainer.models.loss import Loss
from trainer.pipeline.gather import scan_part
from trainer.pipeline.views import SERIES, ScaledView
from trainer.tensorflow_import import tf


@pytest.mark.slow
def test_calibrated_quantiles_cover_what_they_say_at_each_step_in_the_export(tmp_path):
    """A random walk's spread grows with the steps ahead, and a model of a few steps knows nothing of it."""
    walks = np.random.default_rng(0).normal(size=(40, 300)).cumsum(1)
    table = pd.DataFrame({"id": np.repeat(range(40), 300), "t": np.tile(range(300), 40), "y": walks.ravel()})
    job = {"columns": {"series": "id", "time": "t", "target": "y", "features": "y"}, "output": tmp_path}
    job |= {"window": {"length": 2, "horizon": 6}, "split": {"validation": 0.4, "test": 0.4}}
    job |= {"model": {"kind": "forecaster", "quantiles": [0.1, 0.9], "calibrate": True}, "train": {"epochs": 1}}
    summary = trainer.train(job, source=table)
    assert summary["test"]["per_step"]["coverage"] == pytest.approx([0.8] * 6, abs=0.04)
    served = trainer.predict(job, part="validation")
    for level in (0.1, 0.9):
        below = (served.y_actual < served[f"y:q{level}"]).groupby(served.step).mean()
        assert below.tolist() == pytest.approx([level] * 6, abs=0.015)


@pytest.mark.slow
def test_the_model_in_service_has_learnt_the_newest_rows_and_its_twin_is_scored(tmp_path):
    table = rows(0, 130)
    table.loc[table.date >= day(100), "flow"] += 8
    deliver(tmp_path, "000.csv", table[table.date < day(120)])
    refit = {"train": {"refit": True, "epochs": 6}}
    summary = train(tmp_path, "first", **refit)
    job = job_at(tmp_path, **refit)
    twin, served = trainer.predict(job, part="test"), trainer.predict(job, part="all")
    served = served[served.date >= day(110)]
    assert summary["refit"]
    assert summary["test"]["bias"] == pytest.approx((twin.flow - twin.flow_actual).mean(), abs=1e-4)
    assert summary["test"]["bias"] + 0.8 < (served.flow - served.flow_actual).mean()

    again = train(tmp_path, "again", **refit)  # the same twin, which the refitted model would beat
    assert again["promotion"]["compared"]["current"]["mse"] == pytest.approx(summary["test"]["mse"], rel=1e-4)
    assert (again["refit"], in_service(tmp_path)) == (False, (1, "first"))
    assert "learnt the same from the same files" in again["promotion"]["reason"]
    deliver(tmp_path, "120.csv", table[table.date >= day(120)])
    newer = train(tmp_path, "next", **refit)
    assert (newer["refit"], in_service(tmp_path)) == (True, (2, "next"))
    assert newer["drift"]["columns"]["flow"]["outside_share"] < 0.1  # of the rows that the refitted model has seen


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_a_relative_loss_is_the_same_for_a_series_a_thousand_times_as_large(tmp_path, loss):
    small = rows(0, 60, "A")
    deliver(tmp_path, "a.csv", pd.concat([small, small.assign(station="B", flow=small.flow * 1000)]))
    window = {"length": 14, "lead": 1, "horizon": 2, "min_length": 1}
    job = job_at(tmp_path, columns={"features": "flow"}, window=window, train={"relative_loss": True, "loss": loss})
    prepared = prepare(job)
    fitted = preprocessing.fit(prepared)
    [batch] = scan_part(prepared, ScaledView(prepared, fitted, with_series=True), "test")
    each = Loss(prepared, fitted).of_batch(batch, {"point": tf.constant(batch["features"][:, -2:, :, None])}).numpy()
    np.testing.assert_allclose(each[batch[SERIES] == 0], each[batch[SERIES] == 1], rtol=5e-3)
    assert 0.05 < each.mean() < 20
