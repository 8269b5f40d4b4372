"""Scores outlive the data's files and do not flatter, and no issue takes series out of the archive."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import assert_close, shardfit, write_job
from tests.support.nights import DAYS, SETTINGS, Nights, day
from tests.support.shops import shops
from trainer.errors import InputError

WEEK = {
    "window": {"length": 28, "horizon": 7, "min_length": 1, "step": "1d"},
    "forecast": {"totals": [[]]},
    "model": {"kind": "mlp", "units": 4, "quantiles": [0.1, 0.5, 0.9]},
}
SALES = shops(5, DAYS + 30)
LOG = pd.concat([SALES.assign(sales=SALES.sales / 2)] * 2)  # two sales a day


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The model of a log, which can also read the same sales by day."""
    return Nights.trained(tmp_path_factory.mktemp("log"), LOG, data={"aggregate": {"sales": "sum"}}, **WEEK)


@pytest.fixture(scope="module")
def issued(trained, tmp_path_factory):
    nights = trained.copy(tmp_path_factory.mktemp("issued"))
    nights.issue()
    nights.deliver(1, sales=LOG)
    nights.issue()
    return nights


@pytest.fixture
def log(issued, tmp_path):
    """The log with forecasts from the nights 0 and 1, whose actual values have all arrived."""
    nights = issued.copy(tmp_path)
    for night in range(2, 9):
        nights.deliver(night, sales=LOG)
    return nights


def errors(nights, sales, level="series"):
    """The issued values' absolute errors, by pandas."""
    stored = nights.archive().query("level == @level").rename(columns={"time": "day", "series": "shop"})
    keys = ["shop", "day"] if level == "series" else ["day"]
    rows = stored.merge(sales.groupby(keys, as_index=False).sales.sum(), on=keys, suffixes=("", "_actual"))
    return rows.assign(error=(rows.sales - rows.sales_actual).abs())


def delete(nights, *which):
    for night in which:
        (nights.folder / f"data/night-{night}.csv").unlink()


def touch_all(nights):
    for path in (nights.folder / "output").rglob("*"):
        path.chmod(path.stat().st_mode | 0o020)


def drop_one_shop(nights):
    for night in range(1, 9):
        nights.deliver(night, lambda rows: rows[rows.shop != "s02"], LOG)


def roll_on(nights):
    """Later files come, and one old file stays, so that the deleted days read as zeros."""
    for night in range(9, 25):
        nights.deliver(night, sales=LOG)
    delete(nights, *range(1, 9))


def cut_a_day(nights):
    """A day's rows were in two files, of which the earlier has been deleted."""
    delete(nights, 2, 3)
    nights.deliver(4, lambda rows: rows[:5], LOG)


LOSSES = {
    "all days": lambda nights: delete(nights, *range(2, 9)),
    "the first days": lambda nights: delete(nights, 2, 3, 4),
    "the last days": lambda nights: delete(nights, 7, 8),
    "one shop": drop_one_shop,
    "all but the oldest": roll_on,
    "part of a day": cut_a_day,
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_scores_outlive_the_data_whatever_happens_to_the_output(log, lose, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("trainer.recipes.track.write_report", lambda *_: None)
    before = trainer.track(log.job)
    assert before["issued"]["mae"] == pytest.approx(errors(log, SALES).error.mean(), rel=1e-5)
    assert before["values"] == {"scored": 2 * 6 * 7, "waiting": 0, "left_out": {}}
    lose(log)
    touch_all(log)
    assert trainer.track(log.job) == before
    copy = log.copy(tmp_path_factory.mktemp("copy"))
    shutil.rmtree(copy.folder / f"output/forecasts/origin={day(0):%F}")
    assert trainer.track(copy.job)["origins"] == before["origins"][1:]


def test_an_origin_is_scored_whole_although_its_days_are_never_in_the_data_together(log):
    delete(log, 5, 6, 7, 8)
    assert trainer.track(log.job)["values"] == {"scored": 6 * 7, "waiting": 6 * 7, "left_out": {}}
    delete(log, 2, 3)
    corrected = LOG.assign(sales=LOG.sales * np.where(LOG.day == day(6), 2, 1))
    for sales in (LOG, corrected):
        for night in range(5, 9):
            log.deliver(night, sales=sales)
        result = trainer.track(log.job)["issued"]
        assert result["mae"] == pytest.approx(errors(log, sales).error.mean(), rel=1e-5)
        assert result["per_level"]["total"]["mae"] == pytest.approx(errors(log, sales, "total").error.mean(), rel=1e-5)


def test_a_forecast_that_replaces_a_scored_one_is_scored_on_the_kept_values(log):
    trainer.track(log.job)
    delete(log, *range(2, 9))
    log.deliver(1, lambda rows: rows.assign(sales=rows.sales * 1.3), LOG)
    assert log.issue()["outcome"] == "replaced"
    newest = errors(log, SALES).query("origin == origin.max()")
    assert trainer.track(log.job)["origins"][1]["issued"]["mae"] == pytest.approx(newest.error.mean(), rel=1e-5)


def test_damaged_scores_are_made_again_from_the_kept_values(log):
    before = trainer.track(log.job)["issued"]
    delete(log, *range(2, 9))
    for path in (log.folder / "output/tracking/scores").glob("*.gz"):
        path.write_bytes(b"torn")
    after = trainer.track(log.job)["issued"]
    assert (after["mae"], after["coverage"]) == (before["mae"], before["coverage"])


@pytest.mark.slow
def test_some_series_do_not_replace_all(issued, tmp_path):
    nights = issued.copy(tmp_path)
    before, one = nights.files("forecasts"), tmp_path / "one-shop.csv"
    LOG[(LOG.shop == "s00") & (LOG.day <= day(1))].to_csv(one, index=False)
    done = shardfit("predict", tmp_path / "job.yaml", "--issue", "--force", "--input", one, status=2)
    assert "has 4 series that this one lacks, such as 's01'" in done.stderr

    for path in (tmp_path / "data").iterdir():  # The job's own files lose a shop, and gain another.
        path.write_text(path.read_text().replace("s04", "s09"))
    with pytest.raises(InputError, match="has 1 series that this one lacks, such as 's04'"):
        nights.issue()
    assert nights.files("forecasts") == before


def test_all_series_replace_some(trained, tmp_path):
    nights, one = trained.copy(tmp_path), tmp_path / "one-shop.csv"
    LOG[(LOG.shop == "s00") & (LOG.day <= day(0))].to_csv(one, index=False)
    assert nights.issue(files=[str(one)])["series"] == 1
    assert (nights.issue()["outcome"], nights.archive().series.nunique()) == ("replaced", 5)


def test_the_same_inputs_are_unchanged_however_a_device_rounds(trained, tmp_path, monkeypatch):
    from trainer.serving.served import Served

    nights, exact = trained.copy(tmp_path), Served.__call__
    nights.issue()
    monkeypatch.setattr(Served, "__call__", lambda *given: {name: 1.01 * each for name, each in exact(*given).items()})
    assert nights.issue()["outcome"] == "unchanged"
    with (tmp_path / "data/past.csv").open("a") as file:
        file.write(f"s00,{day(0):%F},1\n")
    assert nights.issue()["outcome"] == "replaced"


def test_part_test_is_what_the_summary_scored_also_after_new_rows(log, caplog):
    [summary] = (json.loads(path.read_text()) for path in log.folder.glob("output/runs/*/summary.json"))
    rows = trainer.predict(log.job, part="test")
    assert len(rows) == 7 * summary["test"]["examples"]
    assert (rows.sales - rows.sales_actual).abs().mean() == pytest.approx(summary["test"]["mae"], rel=1e-5)
    assert "summary scored" not in caplog.text
    SALES[SALES.shop == "s00"].assign(shop="new").to_csv(log.folder / "data/new.csv", index=False)
    trainer.predict(log.job, part="test")
    assert "has 6 examples. The run's summary scored 5, and the data has changed since." in caplog.text


@pytest.mark.slow
def test_a_total_waits_for_a_silent_shop_and_is_scored_on_all_days_once_that_has_ended(tmp_path):
    sales = SALES[(SALES.shop != "s03") | (SALES.day <= day(-3))]
    sales = sales.assign(sales=sales.sales * np.where(sales.shop == "s03", 0.3, 1))  # under a tenth of the total
    nights = Nights.trained(tmp_path, sales, **WEEK)
    assert nights.issue()["series"] == 5
    for night in range(1, 8):
        nights.deliver(night, sales=sales)
    result = trainer.track(nights.job)
    assert result["values"] == {"scored": 4 * 7, "waiting": 2 * 7, "left_out": {}}
    assert "total" not in result["issued"]["per_level"]

    for night in range(8, 14):
        nights.deliver(night, sales=sales)
    result, rows = trainer.track(nights.job), errors(nights, sales, "total")
    assert result["values"] == {"scored": 5 * 7, "waiting": 0, "left_out": {"ended": 7}}
    total = result["issued"]["per_level"]["total"]
    assert (len(rows), total["mae"]) == (7, pytest.approx(rows.error.mean(), rel=1e-5))
    assert total["coverage"] == pytest.approx(rows.sales_actual.between(rows.sales_q10, rows.sales_q90).mean())
    assert "7 are left out, since their series has ended." in (tmp_path / "output/tracking/report.html").read_text()

    (tmp_path / "data/past.csv").unlink()  # With it goes the last trace of the shop.
    assert trainer.track(nights.job)["issued"] == result["issued"]


@pytest.mark.parametrize("horizon", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_every_day_of_a_simulation_is_kept_counted_and_scored(tmp_path, horizon):
    rivers = shops(3, DAYS + 7).assign(rain=lambda rows: rows.sales / 10 + rows.index % 3)

    def know(night):
        rivers.assign(sales=rivers.sales.where(rivers.day <= day(night))).to_csv(tmp_path / "data/a.csv", index=False)

    sections = {"columns": SETTINGS["columns"] | {"features": "rain"}, "model": WEEK["model"]}
    sections["window"] = {"length": 3, "lead": 0, "horizon": horizon}
    nights = Nights(tmp_path, write_job(tmp_path, {"data/a.csv": ""}, **SETTINGS | sections))
    know(0)
    trainer.train(nights.job)
    assert (nights.issue()["series"], len(nights.archive())) == (3, 21 * horizon)
    assert trainer.track(nights.job)["values"] == {"scored": 0, "waiting": 21 * horizon, "left_out": {}}

    know(3)  # The next simulation begins three days later, and takes nothing out of the archive.
    assert nights.issue()["outcome"] == "unchanged"
    rivers.loc[rivers.day == day(7), "rain"] += 5
    know(3)
    assert (nights.issue()["outcome"], len(nights.archive())) == ("replaced", 21 * horizon)

    know(7)
    stored, result = nights.archive(), trainer.track(nights.job)
    rows = stored.merge(rivers, left_on=["series", "time"], right_on=["shop", "day"], suffixes=("", "_actual"))
    assert result["values"]["scored"] == len(rows) == (21 if horizon == 1 else 39)
    assert result["baseline"]["mae"] == pytest.approx((rows.sales_baseline - rows.sales_actual).abs().mean(), rel=1e-5)
    by_series = {name: each["mae"] for name, each in result["issued"]["per_series"].items()}
    assert by_series == pytest.approx((rows.sales - rows.sales_actual).abs().groupby(rows.shop).mean().to_dict(), 1e-5)
    drawn = trainer.plot(nights.job, "s01").axes[0].lines[-1].get_ydata()
    assert_close(drawn, stored.query("series == 's01' and step == 1").sales, 1e-6)


@pytest.mark.slow
def test_classes_are_kept_and_scored_too(tmp_path):
    sales = SALES.assign(trade=np.where(SALES.sales > 150, "very good", "fair"))
    columns = SETTINGS["columns"] | {"target": "trade", "types": {"trade": "category"}}
    nights = Nights.trained(tmp_path, sales, columns=columns, model={"kind": "mlp", "units": 4})
    nights.issue()
    for night in (1, 2):
        nights.deliver(night, sales=sales)
    stored, result = nights.archive(), trainer.track(nights.job)
    rows = stored.merge(sales[sales.day <= day(2)], left_on=["series", "time"], right_on=["shop", "day"])
    assert "trade_very_good" in stored
    assert result["issued"]["accuracy"] == pytest.approx((rows.trade_x == rows.trade_y).mean())
    assert result["values"] == {"scored": 10, "waiting": 5, "left_out": {}}
    delete(nights, 1, 2)
    assert trainer.track(nights.job)["issued"] == result["issued"]


@pytest.mark.slow
def test_the_night_after_a_second_target_was_added(tmp_path):
    sales, model = SALES.assign(visits=SALES.sales * 2), {"kind": "mlp", "units": 4}
    nights = Nights.trained(tmp_path, sales, model=model)
    nights.issue()
    columns = SETTINGS["columns"] | {"target": ["sales", "visits"], "features": ["sales", "visits"]}
    sections = {"columns": columns, "model": model, "promotion": {"compare": False}}
    nights.job = write_job(tmp_path, **SETTINGS | sections)
    trainer.train(nights.job)
    _, coming = trainer.plot(nights.job, "s01", target="visits").axes[0].lines
    assert_close(coming.get_ydata(), trainer.predict(nights.job).query("shop == 's01'").visits, 1e-6)
    nights.deliver(1, sales=sales)
    assert nights.issue()["outcome"] == "stored"
    assert trainer.track(nights.job)["values"] == {"scored": 0, "waiting": 30, "left_out": {"other_target": 15}}


def test_track_does_without_tensorflow(log):
    script = "import sys, trainer; trainer.track(sys.argv[1]); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, log.folder / "job.yaml"], check=True)
    assert "Best series" in (log.folder / "output/tracking/report.html").read_text()
