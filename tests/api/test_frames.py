"""DataFrames in and out, as in a notebook."""

import json
import logging
import random
import signal

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import assert_close, losses, shardfit
from tests.support.stations import day, deliver, rows, settings
from trainer.tensorflow_import import tf

TABLE = rows(0, 100).assign(station=lambda table: table.station.map({"A": 7, "B": 8, "C": 10}))
FRAME = TABLE.assign(date=pd.to_datetime(TABLE.date))


def without_files(folder, **changes):
    return {key: value for key, value in settings(folder, **changes).items() if key != "data"}


@pytest.mark.slow
def test_a_frame_and_its_file_give_the_same_model_and_predictions(tmp_path):
    deliver(tmp_path / "file", "a.csv", TABLE)
    of_file, of_frame = settings(tmp_path / "file"), without_files(tmp_path / "frame")
    assert losses(trainer.train(of_frame, source=FRAME)) == pytest.approx(losses(trainer.train(of_file)))
    predicted = trainer.predict(of_frame, FRAME, "test")
    assert list(predicted) == ["station", "date", "step", "flow", "flow_actual"]
    joined = predicted.merge(FRAME, on=["station", "date"], suffixes=("", "_given"))
    assert (len(joined), joined.date.min()) == (30, pd.Timestamp(day(90)))
    assert_close(joined.flow_actual, joined.flow_given, 1e-6)
    assert_close(trainer.predict(of_file, part="test").flow, predicted.flow, 1e-6)
    assert trainer.predict(of_frame).date.tolist() == [pd.Timestamp(day(99))] * 3

    worse = trainer.train(without_files(tmp_path / "frame", train={"learning_rate": 1e-9}), source=FRAME[1:])
    assert (worse["promotion"]["promoted"], worse["promotion"]["compared"]["examples"]) == (False, 30)


def test_nixtlas_columns_need_no_names_and_the_caller_is_left_alone(tmp_path, monkeypatch, capfd):
    frame = FRAME.rename(columns={"station": "unique_id", "date": "ds", "flow": "y"})[["unique_id", "ds", "y"]]
    job = {"window": {"length": 7, "horizon": 2}, "model": {"kind": "mlp"}, "train": {"epochs": 1}, "output": tmp_path}

    def seed():
        random.seed(7), np.random.seed(7), tf.random.set_seed(7)

    def draws():
        return random.random(), np.random.rand(), float(tf.random.uniform(()))

    seed()
    expected, handlers = draws(), [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    monkeypatch.setattr(logging.root, "handlers", [])
    seed()
    trainer.train(job, source=frame)
    assert draws() == expected
    assert [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert (logging.root.handlers, capfd.readouterr().out) == ([], "")
    forecast = trainer.predict(job, frame)
    assert list(forecast) == ["unique_id", "ds", "step", "y"]
    assert set(forecast.ds) == {pd.Timestamp(day(100)), pd.Timestamp(day(101))}


@pytest.mark.slow
def test_arrays_and_generators_train_alike(tmp_path):
    job = {"columns": {"target": "y", "features": ["a", "b"]}, "train": {"epochs": 1}}
    x = np.random.default_rng(0).integers(0, 9, (1500, 2)).astype(float)
    x[-1, 0] = 0.5

    def generated():  # its first batch has whole numbers only
        for a, b in x.tolist():
            yield {"a": a if a % 1 else int(a), "b": b, "y": a + b}

    first = trainer.train(job | {"output": tmp_path / "1"}, source=(x, x.sum(1)))
    assert losses(trainer.train(job | {"output": tmp_path / "2"}, source=generated)) == pytest.approx(losses(first))
    assert list(trainer.predict({"output": tmp_path / "1"}, {"a": [1], "b": [2]})) == ["line", "y"]


def test_check_finds_in_a_frame_what_the_command_finds_in_its_file(tmp_path):
    holed = TABLE.assign(flow=TABLE.flow.mask(TABLE.index == 50))
    deliver(tmp_path, "a.csv", holed)
    (tmp_path / "job.yaml").write_text(json.dumps(settings(tmp_path)))
    printed = json.loads(shardfit("check", tmp_path / "job.yaml", "--json").stdout)
    found = trainer.check(without_files(tmp_path), source=holed)
    assert (found["rows"], found["series"]) == (300, 3)
    assert found["columns"]["flow"]["missing_share"] == pytest.approx(1 / 300)
    assert found | {"files": 1} == printed == trainer.check(tmp_path / "job.yaml")


def test_a_frame_stands_in_for_files_that_wait_for_a_ready_marker(tmp_path):
    job = without_files(tmp_path, window={"length": 7, "lead": 1}, train={"epochs": 1})
    job["data"] = {"ready_marker": "_SUCCESS"}
    trainer.train(job, source=FRAME)
    assert trainer.issue(job, FRAME)["rows"] == 3
    assert len(trainer.predict(trainer.Job(**job))) == 3
