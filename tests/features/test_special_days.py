"""Holidays by name, the days around them and the days of the month, on generated data with known factors."""

import json
from dataclasses import asdict

import holidays
import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

import trainer
from tests.support import write_job
from trainer.config.holidays import holiday_names
from trainer.config.sections import Columns
from trainer.data.prepare import prepare
from trainer.drafting import draft
from trainer.features.calendar import CalendarInputs
from trainer.features.effects import Effects, learning
from trainer.recipes.predict import predict
from trainer.tensorflow_import import tf

YEARS = range(2010, 2027)
THANKSGIVING = pd.date_range("2010", "2027", freq="WOM-4THU")[10::12]
CHRISTMAS = pd.to_datetime([f"{year}-12-25" for year in YEARS])
EASTER = pd.to_datetime([easter(year) for year in YEARS])
SPRING_FESTIVAL = pd.to_datetime(
    [
        min(holidays.China(years=year, language="en_US").get_named("Chinese New Year (Spring Festival)", "exact"))
        for year in YEARS
    ]
)
MONTH_ENDS = pd.date_range("2010", "2027", freq="ME")
PAYDAYS = pd.date_range("2010", "2027", freq="SME").map(pd.offsets.BDay().rollback)

# Each rule has the dates of an event, the first and the last day from it, and the factor.
AMERICAN = [(THANKSGIVING, 0, 0, 0.3), (THANKSGIVING, 1, 1, 2.5), (CHRISTMAS, 0, 0, 0.3)]
GERMAN = [(EASTER, -2, -2, 0), (EASTER, 0, 1, 0), (EASTER, -1, -1, 2), (EASTER, -7, -3, 1.3)]
CHINESE = [(SPRING_FESTIVAL, -10, -1, 1.6), (SPRING_FESTIVAL, 0, 6, 0.3)]
COLUMNS = {"series": "shop", "time": "date", "target": "sold", "features": "sold"}


def shops(rules, start, powers=(1, 1, 1, 1), period=None, by_end=False):
    """Generated sales until 2025, with the `factor` and the `true` value. Each shop raises the factor to its power."""
    days, draw, tables = pd.date_range(start, "2025-12-28"), np.random.default_rng(0), []
    factors = np.ones(len(days))
    for dates, first, last, factor in rules:
        for offset in range(first, last + 1):
            factors[days.isin(dates + pd.Timedelta(days=offset))] = factor
    for number, power in enumerate(powers):
        usual = 200 / (number + 1) * np.where(days.day_of_week > 4, 1.5, 1)
        table = pd.DataFrame({"usual": usual, "true": usual * factors**power}, days)
        if period:
            table = table.groupby(days.to_period(period)).sum()[1:-1]
            table.index = (table.index.end_time if by_end else table.index.start_time).normalize()
        sold = table.true * (1 + 0.05 * draw.standard_normal(len(table)))
        tables.append(table.assign(shop=f"s{number}", sold=sold.round(1), factor=table.true / table.usual))
    return pd.concat(tables).rename_axis("date").reset_index()


def learnt(folder, rows, **columns):
    """The effects in the rows before 2025, which are the training part."""
    names = ["shop", "date", "sold", *columns.get("known_future", [])]
    files = {"data/a.csv": rows[names].to_csv(index=False)}
    split = {"validation": "2025-01-01", "test": 0}
    job = write_job(folder, files, columns=COLUMNS | columns, window={"length": 4}, split=split)
    return learning.learn(prepare(job))


def seconds(times):
    return np.asarray(times).astype("datetime64[s]").astype(np.int64)


@pytest.mark.parametrize(
    ("rules", "start", "period", "by_end", "columns"),
    [
        (AMERICAN, "2019-06-01", None, False, {"holidays": "US"}),
        (AMERICAN, "2023-09-01", None, False, {"holidays": "US"}),
        (GERMAN, "2021-01-01", None, False, {"holidays": ["DE-BY", "AT"]}),
        (CHINESE, "2020-06-01", None, False, {"holidays": "CN"}),
        ([(MONTH_ENDS, 0, 1, 1.8)], "2024-03-10", None, False, {"calendar": "monthday"}),
        ([(PAYDAYS, 1, 1, 1.3), (PAYDAYS, 0, 0, 1.7)], "2022-01-01", None, False, {"calendar": "monthday"}),
        (AMERICAN, "2018-01-01", "W", False, {"holidays": "US"}),
        (AMERICAN, "2018-01-01", "W-SAT", True, {"holidays": "US"}),
        ([(EASTER, -6, 0, 1.8)], "2019-01-01", "W", True, {"holidays": "US"}),
        (CHINESE, "2012-01-01", "M", True, {"holidays": "CN"}),
        ([(EASTER, -7, -1, 3)], "2012-01-01", "M", False, {"holidays": "GB"}),
    ],
)
def test_the_factors_of_the_next_year_are_right(tmp_path, rules, start, period, by_end, columns):
    rows = shops(rules, start, period=period, by_end=by_end)
    effects, coming = learnt(tmp_path, rows, **columns), rows[rows.date >= "2025"]
    np.testing.assert_allclose(effects.factors("sold", seconds(coming.date)), coming.factor, rtol=0.04, atol=0.04)
    assert not effects.differences
    assert Effects.from_json(json.loads(json.dumps(asdict(effects)))) == effects


@pytest.mark.parametrize("by_end", [False, True])
def test_the_effects_tell_which_end_names_a_week(tmp_path, by_end):
    rows = shops([(CHRISTMAS, 0, 0, 4)], "2018-01-01", period="W", by_end=by_end)
    calendar = learnt(tmp_path, rows, holidays="GB").calendar
    week = pd.to_datetime(["2025-04-20" if by_end else "2025-04-14"])  # has Good Friday
    assert calendar.by_end == by_end
    assert calendar(Columns(target="y", holidays="GB"), seconds(week)).tolist() == [[1]]


def test_a_quarter_that_is_named_by_its_last_day_counts_its_own_holidays(tmp_path):
    calendar = learnt(tmp_path, shops([], "2015-01-01", period="Q", by_end=True), holidays="DE").calendar
    ends = pd.date_range("2023-01-01", periods=4, freq="QE")
    assert calendar(Columns(target="y", holidays="DE"), seconds(ends)).ravel().tolist() == [1, 5, 0, 3]


def test_neither_noise_nor_one_odd_day_nor_the_held_out_rows_make_an_effect(tmp_path):
    rows = shops([(pd.to_datetime(["2022-07-04", "2023-03-15", "2025-11-27"]), 0, 0, 3)], "2020-01-01")
    effects = learnt(tmp_path, rows, holidays="US", calendar="monthday")
    assert not effects.targets and not effects.calendar.shows_monthday


@pytest.mark.parametrize("sold", [0, 7, "noise around 0", "mostly 0"])
@pytest.mark.parametrize("start", ["2022-01-01", "2024-12-22"])
@pytest.mark.filterwarnings("error")
def test_a_flat_signed_sparse_or_short_target_has_no_effects(tmp_path, sold, start):
    rows = shops([], start)
    noise = np.random.default_rng(0).standard_normal(len(rows))
    rows["sold"] = {"noise around 0": noise, "mostly 0": (noise > 0.6) * 3}.get(sold, sold)
    assert not learnt(tmp_path, rows, holidays="US", calendar="monthday").targets


def test_what_a_known_input_explains_is_no_effect(tmp_path):
    rows = shops([(CHRISTMAS, 0, 0, 0), (EASTER, -7, -1, 2)], "2021-01-01", powers=(1, 1, 1e-9, 1))
    other_deals = rows.date.dt.day_of_year % 50 < 5
    rows = rows.assign(open=(rows.factor > 0) * 1, deal=((rows.factor == 2) | other_deals) * 1)
    rows.loc[other_deals & (rows.factor != 2), "sold"] *= 2
    assert not learnt(tmp_path, rows, holidays="DE", known_future=["open", "deal"]).targets


def test_each_hour_of_a_holiday_has_its_own_factor(tmp_path):
    times = pd.date_range("2023-01-01", "2025-06-30", freq="h")
    is_off = times.normalize().isin(pd.to_datetime(list(holidays.Germany(years=YEARS))))
    factor = np.where(is_off & (times.hour >= 8) & (times.hour < 18), 0.5, 1)
    sold = 100 * factor * (1 + 0.03 * np.random.default_rng(0).standard_normal(len(times)))
    effects = learnt(tmp_path, pd.DataFrame({"shop": "a", "date": times, "sold": sold}), holidays="DE")
    np.testing.assert_allclose(effects.factors("sold", seconds(times)), factor, atol=0.04)
    in_graph = effects.factors("sold", tf.constant(seconds(times)), tf)
    np.testing.assert_allclose(in_graph, effects.factors("sold", seconds(times)), rtol=1e-6)


def test_series_that_differ_go_by_their_own_windows(tmp_path):
    rows = shops(AMERICAN, "2020-01-01", powers=(1, 1, 0, 0, -0.5, 0.5))
    effects = learnt(tmp_path, rows, holidays="US")
    sold, factor, dates = (rows[name].to_numpy().reshape(6, -1) for name in ("sold", "factor", "date"))
    past, counted = tf.constant(sold[:, :-40], tf.float32), tf.ones(sold.shape[1])
    found = effects.factors_of_windows("sold", tf.constant(seconds(dates)), past, tf, counted)
    np.testing.assert_allclose(found, factor, rtol=0.1, atol=0.05)
    without = effects.factors_of_windows("sold", tf.constant(seconds(dates)), past, tf, 0 * counted)
    np.testing.assert_allclose(without, 1)


def test_a_holiday_keeps_its_name_in_the_years_for_which_it_is_estimated():
    assert {2024, 2034} <= {day.year for day in holiday_names("AE")["Eid al-Fitr"]}
    assert not [name for name in holiday_names("CN") if "2024" in name]


def test_the_day_of_the_month_is_counted_from_both_ends():
    days = pd.date_range("2023-12-25", "2025-03-05")
    inputs = CalendarInputs()(Columns(target="y", calendar="monthday"), seconds(days))
    np.testing.assert_allclose(15 * (inputs + 1), np.stack([days.day - 1, days.days_in_month - days.day], 1), atol=1e-4)


def drafted(folder, rows, *settings):
    rows.to_csv(folder / "rows.csv", index=False)
    (folder / "job.yaml").write_text(draft([str(folder / "rows.csv")], ["model.effort=quick", *settings]))
    return trainer.Job.load(folder / "job.yaml")


def forecast(job, rows, folder):
    rows.to_csv(folder / "given.csv", index=False)
    predict(job, str(folder / "forecast.csv"), [str(folder / "given.csv")])
    return pd.read_csv(folder / "forecast.csv")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trees", "auto"])
def test_a_holiday_that_moves_is_forecast_on_its_day_and_is_not_carried_on(tmp_path, kind):
    rows = shops(AMERICAN, "2021-06-01", powers=(1, 1))
    given = rows[["shop", "date", "sold"]]
    job = drafted(
        tmp_path, given[rows.date <= "2024-11-17"], "window.horizon=14", "columns.holidays=US", f"model.kind={kind}"
    )
    assert job.columns.calendar == ("weekday", "monthday", "yearday")
    importance = trainer.train(job)["importance"]
    assert "calendar" in importance and importance["holidays"] > 0.01  # although the test part has none of them
    for origin in pd.to_datetime(["2024-11-17", "2024-11-29"]):
        true = rows.true[(rows.date > origin) & (rows.date <= origin + pd.Timedelta(days=14))]
        np.testing.assert_allclose(forecast(job, given[rows.date <= origin], tmp_path).sold, true, rtol=0.1)


@pytest.mark.slow
def test_the_refit_learns_a_holiday_that_only_the_held_out_rows_have(tmp_path):
    rows = shops(AMERICAN, "2023-01-01", powers=(1, 1))
    given, settings = rows[["shop", "date", "sold"]], ["split.validation=2023-11-01", "split.test=0"]
    settings += ["window.horizon=14", "window.length=28", "columns.holidays=US", "model.kind=trees"]
    job = drafted(tmp_path, given[rows.date <= "2024-11-17"], *settings)
    assert trainer.train(job)["refit"]
    true = rows.true[rows.date.between("2024-11-18", "2024-12-01")]
    np.testing.assert_allclose(forecast(job, given[rows.date <= "2024-11-17"], tmp_path).sold, true, rtol=0.1)


def trips(count=5000):
    """Generated: trips take twice as long in the rush hours of weekdays."""
    draw = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(draw.integers(0, 90 * 86_400, count), unit="s")
    km, is_rush = draw.uniform(1, 20, count).round(2), (times.day_of_week < 5) & times.hour.isin([7, 8, 16, 17, 18])
    minutes = 3 * km * (1 + is_rush) * (1 + 0.03 * draw.standard_normal(count))
    return pd.DataFrame({"picked_up": times, "km": km, "minutes": minutes.round(2)})


@pytest.mark.slow
def test_plain_rows_with_a_time_get_the_calendar(tmp_path):
    rows = trips()
    job = drafted(tmp_path, rows[:4000], "columns.target=minutes")
    assert (job.window, job.columns.time, job.columns.calendar) == (None, ("picked_up",), ("hour", "weekday"))
    assert trainer.train(job)["importance"]["calendar"] > 0.1
    found = forecast(job, rows[4000:].drop(columns="minutes"), tmp_path).sort_values("line")
    assert np.abs(found.minutes.to_numpy() / rows.minutes[4000:] - 1).mean() < 0.07


@pytest.mark.parametrize("cell", ["", "2024-02-31 10:00:00"])
def test_a_time_that_some_rows_lack_is_left_out(tmp_path, cell):
    rows = trips(300).astype({"picked_up": str})
    rows.loc[7, "picked_up"] = cell
    job = drafted(tmp_path, rows, "columns.target=minutes")
    assert (job.columns.time, job.columns.calendar) == ((), ())
