"""A night refuses a broken delivery until someone decides, lets an unusual one through, and says all that it finds."""

import json

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import shardfit, write_job
from tests.support.nights import DAYS, SALES, Nights, day
from tests.support.shops import log_of, shops
from trainer.errors import InputError
from trainer.recipes.predict import predict

TREES = {"model": {"kind": "trees"}, "train": {}}


@pytest.fixture(scope="module")
def shops_in_service(tmp_path_factory):
    return Nights.trained(tmp_path_factory.mktemp("shops"), data={"max_bad_rows": 5}, **TREES)


@pytest.fixture
def nights(shops_in_service, tmp_path):
    return shops_in_service.copy(tmp_path)


@pytest.mark.parametrize(("respelt", "shown"), [(str.upper, "'S0"), ("shop-{}".format, "'shop-s0")])
def test_ids_that_are_spelt_anew_are_refused_with_a_pair(nights, respelt, shown):
    path = nights.deliver(1, lambda rows: rows.assign(shop=rows.shop.map(respelt)))
    with pytest.raises(InputError, match=r"new ids have taken the place .* has of 's\d\d'") as refusal:
        nights.issue()
    assert str(path) in str(refusal.value)
    assert shown[:-1] in str(refusal.value)


def test_new_shops_beside_the_old_ones_are_no_news(nights):
    nights.deliver(1, lambda rows: pd.concat([rows, rows[:8].assign(shop=rows.shop[:8] + "-new")]))
    assert nights.issue()["warnings"] == []


def on_sundays(rows):
    return rows.day.dt.day_of_week == 6


STILL = SALES.assign(sales=SALES.sales.mask(on_sundays(SALES)).ffill())
SUNDAYS = {"two shops open": SALES[~on_sundays(SALES) | (SALES.shop < "s02")], "stock that never moves": STILL}


@pytest.mark.slow
@pytest.mark.parametrize("sales", SUNDAYS.values(), ids=SUNDAYS)
def test_a_usual_sunday_is_issued_without_a_warning(tmp_path, sales):
    nights = Nights.trained(tmp_path, sales, **TREES)
    assert day(6).day_name() == "Sunday"
    for night in range(1, 8):
        nights.deliver(night, sales=sales)
        if night >= 5:
            issued = nights.issue()
            assert (issued["warnings"], issued["origin"]) == ([], f"{day(night):%F}")


def test_a_copy_of_the_day_before_a_closed_one_is_stale(tmp_path):
    sales = SALES.assign(sales=SALES.sales.mask(on_sundays(SALES), 0))
    sales.loc[sales.day == day(7), "sales"] = sales.sales[sales.day == day(5)].to_numpy()
    nights = Nights.trained(tmp_path, sales, **TREES)
    for night in range(1, 8):
        nights.deliver(night, sales=sales)
    with pytest.raises(InputError, match=r"night-7\.csv.*stale"):
        nights.issue()


@pytest.mark.slow
def test_a_refusal_stands_until_the_rows_are_accepted_and_then_they_count(tmp_path):
    sales = shops(1, DAYS + 30).assign(sales=lambda rows: rows.sales / 200)
    nights = Nights.trained(tmp_path, sales, **TREES)
    nights.issue()
    sales.loc[sales.day > day(0), "sales"] *= 1000
    for night in range(1, 21):
        nights.deliver(night, sales=sales)
        if night < 7 or night == 20:
            with pytest.raises(InputError, match=r"night-1\.csv.*times the usual"):
                nights.issue()
    assert nights.issue(force=True)["warnings"][0].startswith("Accepted by --force: ")
    nights.deliver(21, sales=sales)
    assert "times the usual" not in " ".join(nights.issue()["warnings"])
    assert trainer.train(nights.job)["data"]["outliers"] == 0
    nights.deliver(22, lambda rows: rows.assign(sales=rows.sales * 1000), sales)
    with pytest.raises(InputError, match=r"night-22\.csv"):
        nights.issue()


def test_a_correction_lifts_the_refusal(nights):
    nights.deliver(1, lambda rows: rows.assign(sales=rows.sales * 100))
    with pytest.raises(InputError, match="times the usual"):
        nights.issue()
    nights.deliver(1)
    assert nights.issue()["warnings"] == []


@pytest.mark.slow
def test_every_command_reports_the_same_findings(nights):
    path = nights.deliver(1, lambda rows: rows.assign(sales=rows.sales.mask(rows.index == 0, 999_999_999)))
    path.write_text(path.read_text() + f"s01,{day(1):%F},n.a.?\n")
    plain = predict(nights.job, str(nights.folder / "plain.csv"))["warnings"]
    assert f"{path}, line 22" in plain[0]
    assert f"{path}, line 2)" in plain[1]
    assert nights.issue()["warnings"] == plain
    trained = shardfit("train", nights.folder / "job.yaml", "--predict-to", nights.folder / "trained.csv")
    assert json.loads(trained.stdout)["predicted"]["warnings"] == plain
    for night in (2, 3):
        nights.deliver(night)
        assert nights.issue()["warnings"] == [], "old findings are no news"


@pytest.mark.slow
def test_days_that_never_came_are_named_and_neither_lower_the_forecast_nor_are_scored(tmp_path):
    log = log_of(10, 146)
    days = (log.day - pd.Timestamp("2024-01-01")).dt.days
    job = write_job(
        tmp_path,
        {"data/past.csv": log[days <= 140].to_csv(index=False)},
        data={"aggregate": {"sales": "sum"}},
        columns={"series": "shop", "time": "day", "target": "sales", "features": "sales"},
        window={"length": 28, "horizon": 7, "min_length": 1, "step": "1d"},
        split={"validation": "14d", "test": "14d"},
        model={"kind": "trees"},
    )
    trainer.train(job)
    first = trainer.issue(job)
    log[days == 145].to_csv(tmp_path / "data/145.csv", index=False)
    second = trainer.issue(job)
    assert "from 2024-05-21 to 2024-05-24" in second["warnings"][0]
    totals = [pd.read_parquet(each["archive"]).sales.sum() for each in (first, second)]
    assert totals[1] == pytest.approx(totals[0], rel=0.05)
    assert trainer.track(job)["values"]["scored"] == 10


DRAW = np.random.RandomState(0)
HEAT = pd.DataFrame({"day": pd.date_range("2023-01-01", periods=520)})
HEAT["heat"] = (16 + 7 * np.sin(np.arange(520) / 58) + DRAW.normal(0, 2.5, 520)).round(1)
LOAD = HEAT.assign(load=(1000 + 60 * HEAT.heat + DRAW.normal(0, 20, 520)).round())[["day", "load"]]


@pytest.fixture(scope="module")
def load_in_service(tmp_path_factory):
    files = {"data/past.csv": LOAD[:500], "weather/past.csv": HEAT[:503]}
    folder = tmp_path_factory.mktemp("load")
    job = write_job(
        folder,
        {name: rows.to_csv(index=False) for name, rows in files.items()},
        data={"join": "weather"},
        columns={"time": "day", "target": "load", "features": "load", "known_future": "heat"},
        window={"length": 14, "horizon": 3, "min_length": 1},
        split={"validation": "40d", "test": "40d"},
        model={"kind": "trees"},
    )
    trainer.train(job)
    trainer.issue(job)
    return Nights(folder, job)


@pytest.fixture
def weather(load_in_service, tmp_path):
    """Three days of load have come. The function delivers their coming weather, changed, and issues."""
    nights = load_in_service.copy(tmp_path)
    LOAD[500:503].to_csv(tmp_path / "data/new.csv", index=False)

    def issue(change):
        rows = HEAT[503:506].assign(heat=lambda rows: change(rows.heat.to_numpy()))
        rows.to_csv(tmp_path / "weather/new.csv", index=False)
        return nights.issue()

    return issue


def test_true_weather_is_no_news(weather):
    assert weather(lambda heat: heat)["warnings"] == []


@pytest.mark.parametrize("change", [lambda heat: heat * 1.8 + 32, np.zeros_like], ids=["Fahrenheit", "zeros"])
def test_coming_weather_in_another_unit_is_refused(weather, change):
    with pytest.raises(InputError, match=r"weather/new\.csv: .* values of 'heat'"):
        weather(change)


@pytest.mark.parametrize("factor", [10, 100])
def test_one_wrong_cell_of_the_weather_is_left_out_and_named(weather, factor):
    issued = weather(lambda heat: heat * [1, factor, 1])
    assert "weather/new.csv" in issued["warnings"][0]
    assert pd.read_parquet(issued["archive"]).load.to_numpy() == pytest.approx(LOAD.load[503:506], rel=0.2)


def test_a_missing_plan_is_a_finding(weather):
    assert "3 of 3 values of 'heat' have not arrived" in " ".join(weather(lambda heat: heat * np.nan)["warnings"])


@pytest.mark.slow
def test_a_forecast_that_moves_more_than_the_news_explains_names_the_input(tmp_path):
    rows = shops(6, DAYS + 5).assign(deal=lambda rows: 1 * (DRAW.rand(len(rows)) < 0.03))
    rows.loc[rows.day > day(-14), "deal"] = 0
    rows["sales"] *= 1 + 2 * rows.deal
    plan = rows.drop(columns="sales")
    (tmp_path / "plan").mkdir()
    plan.to_csv(tmp_path / "plan/all.csv", index=False)
    columns = {"series": "shop", "time": "day", "target": "sales", "features": "sales", "known_future": "deal"}
    sales = rows.drop(columns="deal")
    nights = Nights.trained(tmp_path, sales, data={"join": "plan"}, columns=columns, **TREES)
    nights.issue()
    nights.deliver(1, sales=sales)
    assert nights.issue()["warnings"] == []
    plan.loc[(plan.shop == "s03") & (plan.day > day(1)), "deal"] = 1
    plan.to_csv(tmp_path / "plan/all.csv", index=False)
    [warning] = nights.issue()["warnings"]
    assert all(words in warning for words in ("'s03'", "has moved far more", "'deal'"))
