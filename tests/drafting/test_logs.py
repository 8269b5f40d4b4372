"""`init` on logs, loggers, meters and several tables."""

import numpy as np
import pandas as pd
import pytest

from tests.support import DATA, needs_data
from tests.support.drafts import drafted
from tests.support.joined import crossed, world
from tests.support.logs import rows_of
from trainer import InputError
from trainer.drafting import draft
from trainer.recipes.check import check


def sales_log(shops=("n", "s", "w"), at_any_minute=True):
    """From 1 to 8 rows a day, some of them equal, and some days without any."""
    draw = np.random.default_rng(len(shops))
    days = crossed(shop=shops, day=pd.date_range("2024-01-01", periods=90))
    counts = draw.integers(1, 9, len(days)) * ((draw.random(len(days)) < 0.9) | days["day"].dt.day.isin([1, 30]))
    log = days.loc[days.index.repeat(counts)].reset_index(drop=True)
    minutes = pd.to_timedelta(draw.integers(0, 1440, len(log)) * at_any_minute, "min")
    log = pd.DataFrame({"time": log["day"] + minutes, "shop": log["shop"], "sold": draw.integers(1, 5, len(log))})
    return pd.concat([log, log[::30]]).sort_values("time")


@pytest.mark.parametrize(
    "log",
    [
        sales_log(),
        sales_log(["n"]),
        sales_log([7, 8, 9]),
        sales_log(at_any_minute=False),
        sales_log(at_any_minute=False).assign(sold=1),
        sales_log().assign(
            receipt=lambda log: np.arange(len(log)) // 2, paid=lambda log: np.resize(["cash", "card"], len(log))
        ),
    ],
    ids=["minutes", "one shop", "numbered shops", "dates", "always 1", "details"],
)
def test_a_log_is_summed_by_the_step_that_is_asked_for(tmp_path, log):
    job, _ = drafted(tmp_path, log, "window.step=1d")
    assert (job.data.aggregate, job.columns.series, job.columns.inputs) == ({"sold": "sum"}, ("shop",), ("sold",))
    np.testing.assert_array_equal(
        rows_of(job)["sold"], log.set_index("time").groupby("shop")["sold"].resample("D").sum()
    )
    for overrides in ([], ["window.horizon=7"]):
        with pytest.raises(InputError, match=r"a log.*--set window\.step=1d") as refusal:
            draft([str(tmp_path / "data")], overrides)
        assert "duplicates" not in str(refusal.value)


def test_plain_rows_with_dates_are_no_log(tmp_path):
    draw = np.random.default_rng(0)
    people = pd.DataFrame(
        {"joined": draw.choice(pd.date_range("2024-01-01", periods=50), 400), "age": draw.integers(18, 80, 400)}
    )
    job, _ = drafted(tmp_path, people.assign(fee=draw.random(400), churn=draw.integers(0, 2, 400)))
    assert job.window is None and "window.step=1d" in (tmp_path / "job.yaml").read_text()


@pytest.mark.parametrize("seconds", [[0, 1, 2, 3], [0] * 9 + [2], [-2, -1, 0, 1]])
@pytest.mark.parametrize("sensors", [0, 3])
def test_a_jittery_logger_is_put_on_its_step(tmp_path, seconds, sensors):
    draw, times = np.random.default_rng(0), pd.date_range("2024-05-01", periods=500, freq="10min")
    table = crossed(sensor=list("abc")[: sensors or 1], time=times)
    table = table.assign(
        time=table["time"] + pd.to_timedelta(draw.choice(seconds, len(table)), "s"), temp=draw.random(len(table))
    )
    job, _ = drafted(tmp_path, table if sensors else table.drop(columns="sensor"))
    assert (job.window.step, job.data.aggregate) == ("10min", {"temp": "mean"})
    found = rows_of(job)
    assert found.index.get_level_values("t").tolist() == times.tolist() * (sensors or 1)
    np.testing.assert_allclose(found["temp"], table["temp"], rtol=1e-6)


def test_hours_become_days(tmp_path):
    draw, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=24 * 60, freq="h")
    table = pd.DataFrame({"time": times, "demand": draw.random(len(times)), "temp": draw.random(len(times))})
    job, _ = drafted(tmp_path, table, "window.step=1d")
    assert (job.data.aggregate, job.data.gaps) == ({"demand": "sum", "temp": "mean"}, "drop")


def test_a_meter_is_offered_its_rise(tmp_path):
    times = pd.date_range("2024-01-01", periods=24 * 30, freq="h")
    use = ((times.hour >= 7) & (times.hour < 19)) * np.random.default_rng(0).uniform(0.9, 1.1, len(times)).round(2)
    table = pd.DataFrame({"time": times, "kwh": (18_000 + use.cumsum()).round(2)})
    job, _ = drafted(tmp_path, table)
    assert not job.data.aggregate and "aggregate: {kwh: rise}" in (tmp_path / "job.yaml").read_text()
    taken = type(job).load(tmp_path / "job.yaml", ["data.aggregate={kwh: rise}"])
    for each in (taken, drafted(tmp_path, table, "data.aggregate={kwh: rise}")[0]):
        np.testing.assert_allclose(rows_of(each)["kwh"][1:], use[1:], atol=1e-6)


@pytest.mark.parametrize("hourly", [False, True])
def test_the_columns_of_several_tables_are_drafted(tmp_path, hourly):
    tables = world()
    weather = crossed(shop=list("nsw"), t=pd.date_range("2024-01-01", "2024-03-03 23:00", freq="h" if hourly else "D"))
    rain = np.random.default_rng(0).random(len(weather))
    weather = weather.assign(
        rain=rain,
        sky=np.where(rain < 0.5, "clear", "grey"),
        wind=np.where(weather["t"] < "2024-03-01", 1 - rain**2, np.nan),
    )
    for name, table in {"shops": tables["shops.csv"], "items": tables["items.csv"], "weather": weather}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    given = f"data.static=[{tmp_path}/shops.csv, {tmp_path}/items.csv]", f"data.join={tmp_path}/weather.csv"
    job, _ = drafted(tmp_path, tables["data/0.csv"], *given)
    columns = job.columns
    assert (columns.static, columns.features) == (("shop", "item", "area", "kind"), ("y", "wind"))
    assert (columns.known_future, job.window.horizon) == (("rain", "sky"), 3)
    assert columns.types == {"kind": "category", "sky": "category"}
    assert job.data.aggregate == ({"y": "last", "rain": "sum", "sky": "last", "wind": "mean"} if hourly else {})


@needs_data("online_retail_log")
def test_a_shops_invoice_lines_become_weeks(tmp_path):
    log = pd.read_csv(next((DATA / "online_retail_log").glob("*.csv")), parse_dates=["time"])
    job, _ = drafted(tmp_path, log, "window.step=1w")
    assert (job.columns.series, job.data.aggregate) == (("stock_code",), {"quantity": "sum", "unit_price": "mean"})
    assert rows_of(job)["quantity"].sum() == log["quantity"][log["time"].between("2010-12-06", "2011-12-05")].sum()
    assert sum("is left out" in warning for warning in check(job)["warnings"]) == 2
