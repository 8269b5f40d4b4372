"""Issued forecasts with totals, weights and a planner's forecast; and an archive whose job has changed."""

import shutil

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import assert_close, write_job
from tests.support.nights import DAYS, SETTINGS, Nights, day
from tests.support.shops import shops
from trainer.errors import InputError

SALES = shops(6, DAYS + 20).assign(
    region=lambda rows: np.where(rows.shop < "s02", "north", "south"),
    price=lambda rows: 1 + rows.index % 5,
    planned=lambda rows: (rows.sales * 1.1).where(rows.index % 4 > 0),
)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    columns = SETTINGS["columns"] | {"series": ["region", "shop"], "weight": "price", "baseline": "planned"}
    sums = {"totals": [[], ["region"]], "running_sum": True}
    nights = Nights.trained(tmp_path_factory.mktemp("sums"), SALES, columns=columns, forecast=sums)
    for night in range(1, 5):
        nights.deliver(night, sales=SALES)
        assert nights.issue()["series"] == 6
    return nights


def test_each_level_is_scored_against_the_sums_of_what_happened(nights):
    result, stored = trainer.track(nights.job), nights.archive()
    known = SALES[SALES.day <= day(4)].rename(columns={"day": "time", "sales": "y"})
    for level, keys in {"total": ["time"], "region": ["region", "time"]}.items():
        rows = stored[stored.level == level].merge(known.groupby(keys, as_index=False).y.sum())
        scores = result["issued"]["per_level"][level]
        assert scores["mae"] == pytest.approx((rows.sales - rows.y).abs().mean(), rel=1e-5)
        assert scores["coverage"] == pytest.approx(rows.y.between(rows.sales_q10, rows.sales_q90).mean())
    rows = stored[stored.level == "series"].merge(known)
    assert result["issued"]["mae"] == pytest.approx(np.average((rows.sales - rows.y).abs(), weights=rows.price), 1e-5)
    rows = rows.dropna(subset="planned")
    assert result["baseline"]["name"] == "column 'planned'"
    assert result["baseline"]["mae"] == pytest.approx(np.average(0.1 * rows.y, weights=rows.price), 1e-4)
    assert "By level" in (nights.folder / "output/tracking/report.html").read_text()


def test_a_total_that_lacks_a_small_series_is_scored_as_in_a_backtest(nights, tmp_path):
    """A series without an actual value counts as its forecast, if that is at most a tenth of the total's.

    That holds once the value is too late to be awaited.
    """
    later = nights.copy(tmp_path)
    shutil.rmtree(tmp_path / "output/tracking")  # It has kept the value that is taken out here.
    series = later.archive().query("level == 'series'")
    smallest = series.groupby("shop")["sales_mean"].sum().idxmin()
    later.deliver(4, lambda rows: rows[rows.shop != smallest], SALES)
    for night in range(5, 20):
        later.deliver(night, sales=SALES)
    known = SALES[(SALES.day != day(4)) | (SALES.shop != smallest)]
    rows = series.merge(known.rename(columns={"day": "time", "sales": "y"}), "left")
    rows = rows.assign(lacking=rows["sales_mean"] * rows.y.isna(), y=rows.y.fillna(rows["sales_mean"]))
    result, stored, outcomes = trainer.track(later.job)["issued"]["per_level"], later.archive(), set()
    for level, keys in {"total": ["origin", "time"], "region": ["region", "origin", "time"]}.items():
        sums = rows.groupby(keys, as_index=False).agg(y=("y", "sum"), lacking=("lacking", "sum"))
        totals = stored[stored.level == level].merge(sums)
        scored = totals.lacking <= 0.1 * totals["sales_mean"]
        outcomes |= set(scored[totals.lacking > 0])
        assert result[level]["mae"] == pytest.approx((totals.sales - totals.y)[scored].abs().mean(), rel=1e-4)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("name", "rows", "level"),
    [
        ("total", "shop > ''", "total"),
        ("north", "region == 'north'", "region"),
        (("north", "s01"), "shop == 's01'", "series"),
    ],
)
def test_plot_draws_any_total(nights, name, rows, level):
    past, *issued, coming = trainer.plot(nights.job, name).axes[0].lines
    sums = SALES[SALES.day <= day(4)].query(rows).groupby("day").sales.sum()
    assert_close(past.get_ydata(), sums[-len(past.get_ydata()) :], 1e-6)
    stored = nights.archive().fillna({"shop": "any"}).query(rows).query("level == @level")
    assert_close(
        np.concatenate([line.get_ydata() for line in (*issued, coming)]),
        stored.sort_values(["origin", "step"]).sales,
        1e-6,
    )
    with pytest.raises(InputError, match="Did you mean 'region=north'"):
        trainer.plot(nights.job, "region=nort")


@pytest.mark.slow
def test_origins_of_another_horizon_and_other_series_are_pooled(nights, tmp_path):
    later = nights.copy(tmp_path)
    settings = SETTINGS | {"window": SETTINGS["window"] | {"horizon": 1}, "model": {"kind": "forecaster", "units": 8}}
    settings["columns"] = SETTINGS["columns"] | {"series": ["region", "shop"]}
    later.job = write_job(tmp_path, **settings, promotion={"compare": False})
    (tmp_path / "data/new.csv").write_text(
        SALES[(SALES.shop == "s00") & (SALES.day <= day(5))].assign(shop="a").to_csv(index=False)
    )
    later.deliver(5, sales=SALES)
    trainer.train(later.job)
    assert later.issue()["version"] == 2
    last = SALES[SALES.day == day(5)].assign(day=day(6))
    pd.concat([last, last[:1].assign(shop="a")]).to_csv(tmp_path / "data/last.csv", index=False)

    known = pd.concat(pd.read_csv(path, parse_dates=["day"]) for path in (tmp_path / "data").iterdir())
    stored = pd.concat(map(pd.read_parquet, (tmp_path / "output/forecasts").glob("*/*"))).astype({"time": "M8[ns]"})
    rows = stored.merge(known.rename(columns={"day": "time", "sales": "y"}), on=["region", "shop", "time"])
    errors, issued = (rows.sales - rows.y).abs(), trainer.track(later.job)["issued"]
    assert issued["per_step"]["mae"] == pytest.approx(list(errors.groupby(rows.step).mean()), rel=1e-5)
    by_series = {name: each["mae"] for name, each in issued["per_series"].items()}
    assert by_series == pytest.approx(errors.groupby(rows.region + "/" + rows.shop).mean().to_dict(), rel=1e-5)
    assert "coverage" not in issued
