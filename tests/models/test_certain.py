"""What the past shows to be certain holds for the forecast, and what only looks so by chance does not."""

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import write_job
from tests.support.shops import shops
from trainer.data.prepare import prepare
from trainer.models.bounds import Bounds
from trainer.tensorflow_import import tf

COLUMNS = {"series": "shop", "time": "day", "target": "sales", "features": "sales"}
FRAME = shops(12, 196)  # It ends on a Sunday.
SUNDAY = FRAME["day"].dt.day_of_week == 6


def job_of(folder, frame, length=28, columns=None, **sections):
    files, window = {"data/a.csv": frame.to_csv(index=False)}, {"length": length, "horizon": 7}
    return write_job(folder, files, columns=COLUMNS | (columns or {}), window=window, **sections)


def ends(folder, values, length=28, plan=None):
    """The bounds of each shop's next week, as [shop, step, 2]."""
    columns = None if plan is None else {"known_future": "open"}
    job = job_of(folder, FRAME.assign(sales=values, open=(~SUNDAY).astype(int)), length, columns)
    given = {"sales": np.reshape(values, (12, -1))[:, -length:]} | ({} if plan is None else {"open": [plan] * 12})
    bounds = Bounds.learn(prepare(job), 140)
    return bounds.of({name: tf.constant(each, tf.float32) for name, each in given.items()}).ends.numpy()[:, :, 0]


@pytest.mark.parametrize("length", [14, 28, 98])
def test_a_closed_sunday_is_certain(tmp_path, length):
    found = ends(tmp_path, FRAME["sales"].round().mask(SUNDAY, 0).to_numpy(), length)
    assert (found[:, 6] == 0).all() and (found[:, :6] == [0, np.inf]).all()


def test_a_sunday_that_the_plan_opens_is_not(tmp_path):
    values, week = FRAME["sales"].mask(SUNDAY, 0).to_numpy(), [1, 1, 1, 1, 1, 1, 0]
    assert (ends(tmp_path, values, plan=week * 5)[:, 6, 1] == 0).all()
    assert (ends(tmp_path, values, plan=week * 4 + [1] * 7)[:, 6, 1] == np.inf).all()


@pytest.mark.parametrize("rate", [0.05, 0.3, 3])
def test_nothing_is_certain_of_chance_counts(tmp_path, rate):
    assert (ends(tmp_path, np.random.RandomState(0).poisson(rate, len(FRAME))) == [0, np.inf]).all()


def test_each_series_has_its_own_ceiling(tmp_path):
    values = FRAME["sales"].to_numpy().reshape(12, -1)
    rooms = np.quantile(values, 0.65, 1, keepdims=True).round()
    assert (ends(tmp_path, np.minimum(values, rooms).ravel())[..., 1] == rooms).all()


def hotel_ceilings(folder, plan, sizes=(60,)):
    """The highest forecast of hotels that sell out at weekends, as [hotel, step]. `plan` has the last of 35 days."""
    values = FRAME["sales"].to_numpy().reshape(12, -1)
    rooms = np.resize(sizes, (12, 1))
    values = np.minimum(0.9 * rooms * values / values.mean(1, keepdims=True), rooms)
    heat = np.random.RandomState(0).uniform(10, 20, values.shape)
    inputs = {"rooms": rooms + 0 * values, "heat": heat, "event": np.where(heat > 15, "fair", "show")}
    columns = {"known_future": list(inputs), "types": {"event": "category"}}
    job = job_of(folder, FRAME.assign(sales=values.ravel(), **{k: v.ravel() for k, v in inputs.items()}), 28, columns)
    given = {"sales": values[:, -28:]} | {name: each[:, -35:].copy() for name, each in inputs.items()}
    for name, last in plan.items():
        given[name][0, -len(last) :] = last
    tensors = {name: tf.constant(each, tf.string if name == "event" else tf.float32) for name, each in given.items()}
    ends = Bounds.learn(prepare(job), 140).of(tensors).ends.numpy()[:, :, 0]
    assert (ends[..., 0] >= 0).all() and (ends[1:, :, 1] == rooms[1:]).all()
    return ends[0, :, 1].tolist()


@pytest.mark.parametrize("sizes", [(60,), (60, 90, 200)])
@pytest.mark.parametrize("plan", [{"rooms": [160] * 2}, {"heat": [40] * 2}, {"event": ["gala"] * 2}], ids=str)
def test_no_ceiling_holds_against_a_plan_that_the_past_never_had(tmp_path, plan, sizes):
    assert hotel_ceilings(tmp_path, plan, sizes) == [60] * 5 + [np.inf] * 2


def test_nor_against_one_under_which_it_was_never_reached(tmp_path):
    assert hotel_ceilings(tmp_path, {"rooms": [160] + [60] * 2 + [160] * 7}) == [np.inf] * 7


def test_a_ceiling_holds_under_a_plan_that_is_unknown_or_much_like_the_past(tmp_path):
    assert hotel_ceilings(tmp_path, {"rooms": [np.nan], "heat": [21, 9], "event": [""]}) == [60] * 7


@pytest.mark.slow
def test_the_band_reaches_well_above_a_ceiling_that_the_plan_lifts(tmp_path):
    full = (FRAME["sales"] / FRAME.groupby("shop")["sales"].transform("mean") * 54).clip(upper=60)
    days = np.sort(FRAME["day"].unique())[-7:]
    frame = FRAME.assign(sales=full.mask(FRAME["day"].isin(days)), rooms=60)
    job = job_of(tmp_path, frame, columns={"known_future": "rooms"}, model={"kind": "trees", "quantiles": [0.1, 0.9]})
    trainer.train(job)
    before = trainer.predict(job)
    after = trainer.predict(job, plan=pd.DataFrame({"shop": "s00", "day": days, "rooms": 160}))
    assert before["sales:q0.9"].max() == 60 and (after["sales:q0.9"][5:7] > 65).all()
    pd.testing.assert_frame_equal(after.drop([5, 6]), before.drop([5, 6]))


def test_a_price_that_has_stood_still_may_change(tmp_path):
    values = np.random.RandomState(0).randint(5, 50, len(FRAME) // 49).repeat(49)
    assert (ends(tmp_path, values)[..., 1] == np.inf).all()


@pytest.mark.slow
def test_a_trained_model_keeps_to_what_is_certain(tmp_path):
    frame = FRAME.assign(full=(FRAME["sales"] / FRAME.groupby("shop")["sales"].transform("mean") * 90).clip(upper=100))
    frame = frame.assign(
        sales=frame["sales"].mask(SUNDAY, 0), meter=frame["sales"].mask(SUNDAY, 0).groupby(frame["shop"]).cumsum()
    )
    targets = ["sales", "full", "meter"]
    sections = {
        "model": {"kind": "mlp", "quantiles": [0.1, 0.9]},
        "train": {"epochs": 1},
        "forecast": {"running_sum": True},
    }
    job = job_of(tmp_path, frame, columns={"target": targets, "features": targets}, **sections)
    trainer.train(job)
    found, paths = trainer.predict(job), trainer.predict(job, samples=50)
    assert (found.query("step == 7")[["sales", "sales:q0.1", "sales:q0.9", "sales:mean"]] == 0).all(axis=None)
    assert found["full:q0.9"].max() == paths["full"].max() == 100 and (paths.query("step == 7")["sales"] == 0).all()
    last = frame.groupby("shop")["meter"].last().to_numpy("float32")[:, None]
    for name in ("meter", "meter:q0.1", "meter:mean"):
        assert (np.diff(found[name].to_numpy().reshape(12, 7), prepend=last) >= 0).all()


def test_a_ceiling_of_plain_rows_is_learnt(tmp_path):
    x = np.random.RandomState(0).uniform(0, 130, 600)
    files = {"data/a.csv": pd.DataFrame({"x": x, "y": np.minimum(x, 100)}).to_csv(index=False)}
    job = write_job(tmp_path, files, columns={"target": "y", "features": "x"}, train={"epochs": 3})
    trainer.train(job)
    assert trainer.predict(job, pd.DataFrame({"x": [1000.0]}))["y"].tolist() == [100]
