"""The newest rows hold what no twin has seen: a first coupon, which triples the sales. The data is generated."""

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support.stations import BAD, Snapshot, day, deliver, in_service, job_at, train
from trainer.data.prepare import prepare
from trainer.errors import RetryableError
from trainer.features import preprocessing
from trainer.learning.held_out import HeldOut
from trainer.learning.news import news_in
from trainer.runs import gate
from trainer.runs.run import Run

JOB = {
    "columns": {"series": "item", "target": "sold", "features": "sold", "known_future": "coupon"},
    "window": {"length": 14, "lead": 1, "horizon": 7},
    "split": {"validation": "60d", "test": "60d"},
    "model": {"kind": "trees", "effort": "quick"},
    "train": {"refit": True},
}


def sales(days):
    """Eight items with a week's plan after these days. From day 300 on, a coupon holds on every third day."""
    items, times = np.repeat(range(8), 367), np.tile(range(367), 8)
    coupon = ((times + items) % 3 == 0) & (times >= 300)
    sold = np.where(times < days, np.random.default_rng(0).poisson(20 + 40 * coupon), np.nan)
    table = pd.DataFrame(
        {"item": items, "date": [day(int(each)) for each in times], "coupon": coupon * 1, "sold": sold}
    )
    return table[times < days + 7]


def changed(**sections):
    return JOB | {name: JOB.get(name, {}) | keys for name, keys in sections.items()}


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    folder = tmp_path_factory.mktemp("news")
    deliver(folder, "sales.csv", sales(300))
    train(folder, "old", **JOB)
    deliver(folder, "sales.csv", sales(360))
    return Snapshot(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trees", "auto"])
def test_the_model_that_knows_coupons_serves(before, caplog, kind):
    place, job = before.restored(), changed(model={"kind": kind}, train={"seed": 1})
    summary = train(place, "new", **job)
    assert (summary["refit"], summary["below_baseline"], in_service(place)) == (True, None, (2, "new"))
    forecast = trainer.predict(job_at(place, **job)).astype({"date": str, "item": int})
    by_coupon = forecast.merge(sales(360).drop(columns="sold")).groupby("coupon").sold.mean()
    assert by_coupon.tolist() == pytest.approx([20, 60], abs=5)
    assert "training range" not in caplog.text
    again = train(place, "again", **changed(model={"kind": "trees"}))
    assert again["drift"]["columns"]["coupon"]["outside_share"] == 0


@pytest.mark.slow
def test_a_twin_that_loses_by_its_ignorance_does_not_keep_the_refitted_model_out(before, monkeypatch):
    def lost(*_):
        raise RetryableError("lost")

    place = before.restored()
    monkeypatch.setattr(gate, "_noise", lambda compared, *_: -np.inf)
    monkeypatch.setattr(gate, "gain", lambda *scores, gain=gate.gain: gain(*scores) - 0.2 * scores[2])
    assert not train(place, "asked", **changed(promotion={"margin": 0}))["promotion"]["promoted"]
    with monkeypatch.context() as patch, pytest.raises(RetryableError):
        patch.setattr(Run, "finish", lost)
        train(place, "new", **JOB)
    summary = train(place, "new", **JOB)
    assert summary["promotion"]["reason"].startswith("The refitted model has learnt what its twin never saw")
    assert (summary["refit"], summary["below_baseline"], in_service(place)) == (True, None, (2, "new"))


@pytest.mark.slow
def test_news_lets_in_no_model_that_has_learnt_nothing(before):
    place = before.restored()
    summary = train(place, "useless", **changed(model={"kind": "mlp"}, train=BAD, scaling={"method": "none"}))
    assert "beyond the noise" in summary["promotion"]["reason"]
    assert summary["below_baseline"] and in_service(place) == (1, "old")


@pytest.mark.parametrize(
    ("coupon", "settings", "expected"),
    [
        (lambda table: table.coupon, {}, ["coupon"]),
        (lambda table: table.coupon, {"scaling": {"log": "coupon"}}, ["coupon"]),
        (
            lambda table: table.coupon.map({0: "no", 1: "yes"}),
            {"columns": {"types": {"coupon": "category"}}},
            ["coupon"],
        ),
        (lambda table: table.index.astype(str), {"columns": {"types": {"coupon": "category"}}}, []),  # an id
        (lambda table: table.index % 367, {}, []),  # a trend
        (lambda table: (table.index == 340) * 1e6, {}, []),  # one wrong cell
    ],
)
def test_what_counts_as_news(tmp_path, coupon, settings, expected):
    deliver(tmp_path, "sales.csv", sales(360).assign(coupon=coupon, sold=lambda table: table.sold % 7))
    job = job_at(tmp_path, **changed(**settings))
    prepared = prepare(job)
    test, validation = (HeldOut.of(prepared, preprocessing.fit(prepared), part) for part in ("test", "validation"))
    assert (news_in(test), news_in(validation)) == (expected, [])
