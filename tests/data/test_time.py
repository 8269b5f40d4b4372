"""From the times in files to the times of forecasts, against pandas. No model is trained here."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from tests.support import calendars
from tests.support.zones import BERLIN, COLUMNS, job_of
from trainer.data.listing import list_files
from trainer.data.prepare import Resolved, prepare
from trainer.data.timeline import Step
from trainer.errors import InputError
from trainer.recipes.check import check


def prepared(folder, rows, parquet=False, trained=None, **sections):
    job = job_of(folder, rows, parquet, **sections)
    stored = trained and Resolved(Step.from_json(json.loads(json.dumps(trained.step.to_json()))))
    return prepare(job, list_files(job), resolved=stored)


def ahead(data, steps=3):
    times = data.step.shift(np.array([data.last_time]), np.arange(1, steps + 1))
    return data.clock.stepping(data.step).values(times)


def as_pandas_writes(texts, like):
    """Dates stand for their midnight in the zone."""
    return [text if len(texts[0]) > 10 else text[:10] for text in map(str, like)]


@pytest.mark.parametrize("seed", range(5 * len(calendars.CALENDARS)))
def test_every_forecast_time_is_the_one_that_pandas_gives(tmp_path, seed):
    drawn = calendars.drawn(seed)
    horizon = drawn.settings["window"]["horizon"]
    data = prepared(tmp_path / "all", drawn.rows, drawn.parquet, **drawn.settings)
    assert ahead(data, horizon) == as_pandas_writes(ahead(data), drawn.times[-horizon:]), drawn.name
    assert not data.step.caveat
    assert drawn.holed or not data.row_counts["dropped"]["gap"]

    times = drawn.times.as_unit("us").asi8
    steps = np.arange(len(times))
    assert data.step.follows(times).all()
    np.testing.assert_array_equal(data.step.between(times[:1], times), steps)
    np.testing.assert_array_equal(data.step.shift(times[-1:], -steps), times[::-1])

    # The stored step carries the calendar over to an input that is too short to show it.
    few = drawn.rows[drawn.rows.id == "a"][-(12 if "hours" in drawn.name else 2) :]
    short = prepared(tmp_path / "few", few, drawn.parquet, trained=data, **drawn.settings)
    assert ahead(short, horizon) == as_pandas_writes(ahead(short), drawn.times[-horizon:]), drawn.name


@pytest.mark.parametrize(
    ("day", "last", "expected"),
    [
        (28, "2023-02", ["2023-03-28", "2023-04-28", "2023-05-28"]),
        (30, "2023-02", ["2023-03-30", "2023-04-30", "2023-05-30"]),
        (30, "2022-11", ["2022-12-30", "2023-01-30", "2023-02-28"]),
        (31, "2023-02", ["2023-03-31", "2023-04-30", "2023-05-31"]),
    ],
)
@pytest.mark.parametrize("gaps", ["drop", "fill"])
def test_months_keep_their_day(tmp_path, day, last, expected, gaps):
    months = pd.period_range("2015-02", last, freq="M")
    times = [f"{month}-{min(day, month.days_in_month)}" for month in months]
    data = prepared(tmp_path, times, data={"gaps": gaps}, window={"length": 2, "step": "1mo"})
    assert (ahead(data), data.row_counts["filled"]["rows"]) == (expected, 0)


def test_offsets_tell_the_zone(tmp_path):
    days = pd.date_range("2023-01-02", periods=360, tz=BERLIN)
    data = prepared(tmp_path, [day.isoformat() for day in days], split={"validation": "2023-10-01", "test": "28d"})
    assert (str(data.step), data.row_counts["dropped"]["gap"]) == ("1d", 0)
    assert ahead(data) == [f"2023-12-{day} 00:00:00+01:00" for day in (28, 29, 30)]
    assert ahead(data, 100)[-1] == "2024-04-05 00:00:00+02:00"
    assert data.split.describe(data.step) == {"validation": "2023-10-01", "test": "2023-11-30"}
    assert data.row_counts["examples"] == {"train": 270, "validation": 60, "test": 28}


def test_a_duration_counts_local_days(tmp_path):
    for end in ("2023-11-10", "2023-04-10"):
        days = pd.date_range(end=end, periods=90).strftime("%Y-%m-%d")
        data = prepared(tmp_path / end, days, data={"timezone": BERLIN}, split={"validation": "20d", "test": "20d"})
        assert data.row_counts["examples"] == {"train": 48, "validation": 20, "test": 20}


def test_series_in_several_zones_keep_their_days_and_say_so(tmp_path, caplog):
    days = pd.date_range(end="2023-11-10", periods=90)
    zones = ("Asia/Tokyo", "America/New_York")
    rows = pd.concat([pd.DataFrame({"id": zone, "t": days.tz_localize(zone).astype(str), "y": 1}) for zone in zones])
    with caplog.at_level(logging.WARNING):
        data = prepared(tmp_path, rows, columns=COLUMNS | {"series": "id"})
    assert "No one zone" in caplog.text
    assert (data.row_counts["dropped"]["gap"], ahead(data, 1)[0][:10]) == (0, "2023-11-11")


def read_back(data):
    frames = [data.frame(block) for block in range(len(data.blocks))]
    rows = [zip(frame["time"].tolist(), frame.target("y").to_pylist(), strict=True) for frame in frames]
    return sorted(pair for pairs in rows for pair in pairs)


@pytest.mark.parametrize("order", ["forward", "backward", "by the text", "holed"])
@pytest.mark.parametrize("frequency", ["h", "15min"])
def test_the_rows_order_tells_the_passes_of_a_repeated_hour(tmp_path, order, frequency):
    times = pd.date_range("2023-10-28", "2023-10-30", freq=frequency, tz=BERLIN, unit="us")
    rows = pd.DataFrame({"t": times.tz_localize(None), "y": np.arange(len(times), dtype=float), "at": times.asi8})
    rows = pd.concat([rows.assign(id="a"), rows.assign(id="b")], ignore_index=True)
    rows = {
        "forward": rows,
        "backward": rows[::-1],
        "by the text": rows.sort_values("t", kind="stable"),
        "holed": rows[rows["at"] != pd.Timestamp("2023-10-29 02:15+02:00").value // 1000],
    }[order]
    data = prepared(tmp_path, rows, data={"timezone": BERLIN}, columns=COLUMNS | {"series": "id"})
    assert read_back(data) == sorted(zip(rows["at"], rows.y, strict=True))


def test_what_the_clocks_leave_open_is_refused(tmp_path):
    autumn = pd.date_range("2023-10-28", "2023-10-30", freq="h", tz=BERLIN).tz_localize(None)
    with pytest.raises(InputError, match=r"Duplicate time.*data\.timezone"):
        prepared(tmp_path, autumn)
    with pytest.raises(InputError, match=r"line \d+.*2023-10-29 02:00 twice.*sort them"):
        prepared(tmp_path, np.random.default_rng(0).permutation(autumn), data={"timezone": BERLIN})
    spring = pd.date_range("2023-03-25", "2023-03-27", freq="h")
    with pytest.raises(InputError, match=r"line 28.*skip 2023-03-26 02:00.*data\.timezone to '\+01:00'"):
        prepared(tmp_path, spring, data={"timezone": BERLIN})
    assert ahead(prepared(tmp_path, spring, data={"timezone": "+01:00"}), 1) == ["2023-03-27 01:00:00+01:00"]


def test_a_day_whose_midnight_is_skipped_is_a_day(tmp_path):
    days = pd.date_range(end="2023-09-03", periods=30).strftime("%Y-%m-%d")
    data = prepared(tmp_path, days, data={"timezone": "America/Santiago"})
    assert (ahead(data, 2), data.row_counts["dropped"]["gap"]) == (["2023-09-04", "2023-09-05"], 0)


@pytest.mark.parametrize("first", ["2023-03-25", "2023-10-28"])
def test_a_markets_numbered_hours(tmp_path, first):
    days = pd.date_range(first, periods=4, tz="Europe/Madrid")
    starts = pd.date_range(days[0], days[-1], freq="h", inclusive="left", unit="us")
    rows = pd.DataFrame({"date": starts.strftime("%Y-%m-%d"), "y": np.arange(len(starts), dtype=float)})
    rows["hour"] = rows.groupby("date").cumcount() + 1
    data = prepared(tmp_path, rows, data={"timezone": "Europe/Madrid"}, columns=COLUMNS | {"time": ["date", "hour"]})
    assert read_back(data) == list(zip((starts + pd.Timedelta("1h")).asi8, rows.y, strict=True))


@pytest.mark.parametrize("parquet", [False, True])
@pytest.mark.parametrize("frequency", ["15min", "D", "W", "W-WED", "M", "Q", "intervals"])
def test_pandas_periods_and_intervals_are_their_starts(tmp_path, frequency, parquet):
    if frequency == "intervals":
        periods = pd.interval_range(pd.Timestamp("2023-10-28", tz=BERLIN), periods=31, freq="h")
        following = periods.left[-1:]
    else:
        periods = pd.period_range("2020-01-01", periods=31, freq=frequency)
        following = periods.start_time[-1:]
    texts = ahead(prepared(tmp_path, periods[:-1], parquet), 1)
    assert texts == as_pandas_writes(texts, following)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ({"year": [2020, 2020, 2020, 2021], "quarter": [2, 3, 4, 1]}, "2021-04-01"),
        ({"Year": [2020, 2020, 2020, 2021], "Qtr": ["Q2", "Q3", "Q4", "Q1"]}, "2021-04-01"),
        ({"year": [2020, 2020, 2020, 2021], "week": [51, 52, 53, 1]}, "2021-01-11"),
        ({"year": [2020, 2020, 2020, 2021], "period": ["M10", "M11", "M12", "M01"]}, "2021-02-01"),
        ({"t": [f"2020-01-01 {hour:02}:00-{hour + 1:02}:00" for hour in range(5)]}, "2020-01-01 05:00:00"),
        ({"t": [f"2020-01-01 {hour:02}:00-05:00" for hour in range(5)]}, "2020-01-01 05:00:00-05:00"),
        ({"day": "2020-01-01", "time": [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(5)]}, "2020-01-01 05:00:00"),
    ],
)
def test_periods_in_several_columns_and_ranges_of_the_clock(tmp_path, rows, expected):
    data = prepared(tmp_path, pd.DataFrame(rows | {"y": 1}), columns=COLUMNS | {"time": list(rows)})
    assert (ahead(data, 1), data.row_counts["dropped"]["gap"]) == ([expected], 0)


def test_years_and_weeks_in_six_digits(tmp_path):
    weeks = pd.date_range("2018-12-31", "2021-12-27", freq="7D").strftime("%G%V")
    data = prepared(tmp_path, weeks, data={"time_format": "%G%V"})
    assert (ahead(data), data.row_counts["dropped"]["gap"]) == (["2022-01-03", "2022-01-10", "2022-01-17"], 0)
    for unsaid in (weeks, weeks[:40], [f"{week[:4]}-{week[4:]}" for week in weeks]):
        with pytest.raises(InputError, match=r"data\.time_format.*%G-?%V"):
            prepared(tmp_path, unsaid)
    with pytest.raises(InputError, match=r"line 159.*'202153'"):
        prepared(tmp_path, [*weeks, "202153"], data={"time_format": "%G%V"})
    assert ahead(prepared(tmp_path, range(201901, 202010)), 1) == [202010]


TRADING = pd.date_range("2023-01-03", "2024-03-28", freq=calendars.MARKET)
OBSERVED = {"length": 2, "step": "observed"}


def test_closed_days_are_named_given_or_warned_of(tmp_path):
    unsaid = prepared(tmp_path, TRADING, window=OBSERVED)
    assert ahead(unsaid, 2) == ["2024-03-29", "2024-04-01"]
    assert all(words in unsaid.step.caveat for words in ("2024-02-19", "columns.holidays", "rows for the future"))
    named = prepared(tmp_path, TRADING, window=OBSERVED, columns=COLUMNS | {"holidays": "NYSE"})
    assert (ahead(named, 2), named.step.caveat) == (["2024-04-01", "2024-04-02"], "")
    open_on_holidays = pd.bdate_range("2023-01-03", "2024-03-28")
    working = prepared(tmp_path, open_on_holidays, window=OBSERVED, columns=COLUMNS | {"holidays": "NYSE"})
    assert (ahead(working, 1), working.step.caveat) == (["2024-03-29"], "")


@pytest.mark.parametrize("window", [OBSERVED, {"length": 2, "min_length": 1}])
def test_rows_for_the_future_give_its_times(tmp_path, window):
    future = ["2024-04-01", "2024-04-02", "2024-04-06"]
    rows = pd.concat([pd.DataFrame({"t": TRADING, "y": TRADING.day}), pd.DataFrame({"t": pd.to_datetime(future)})])
    assert ahead(prepared(tmp_path, rows, window=window)) == future
    assert check(job_of(tmp_path, rows, window=window))["warnings"] == []


def test_times_without_a_pattern_are_unknown(tmp_path):
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(1, 4, 200).cumsum(), "D")
    step = prepared(tmp_path, times, window=OBSERVED).step
    assert step.unknown(step.shift(step.observed[-2:], 1)).tolist() == [False, True]
    assert "rows for the future" in step.caveat


def test_a_daily_step_over_weekdays_is_warned_of(tmp_path):
    [warning] = [text for text in check(job_of(tmp_path, TRADING))["warnings"] if "each week" in text]
    assert "window.step: observed" in warning


@pytest.mark.parametrize("seed", range(8))
def test_masking_adds_the_open_steps_that_a_lone_series_lacks_and_no_others(tmp_path, seed):
    draw = np.random.default_rng(seed)
    days = pd.date_range("2023-01-02", periods=draw.integers(70, 300), freq="BD"[seed % 2])
    kept = draw.random(len(days) - 5) > draw.choice([0.05, 0.15, 0.3])
    kept[[0, -1]] = True
    data = prepared(tmp_path, days[:-5][kept], window={"length": 4, "min_length": 1})
    assert ahead(data, 5) == days[-5:].strftime("%Y-%m-%d").tolist()
    assert data.step.follows(days.as_unit("us").asi8).all()


def test_series_on_several_days_of_the_month(tmp_path):
    def on_days(last, *days):
        months = pd.period_range("2020-01", last, freq="M")
        rows = [{"id": day, "t": f"{each}-{min(day, each.days_in_month)}", "y": 1} for day in days for each in months]
        return prepared(tmp_path, pd.DataFrame(rows), columns=COLUMNS | {"series": "id"})

    data = on_days("2023-04", 15, 28, 31)
    ends = np.sort(data.statistics.series["last"].to_numpy())
    assert data.clock.values(data.step.shift(ends, 1)) == ["2023-05-15", "2023-05-28", "2023-05-31"]
    assert not data.step.caveat
    assert "different days of the month" in on_days("2023-02", 28, 31).step.caveat


def test_series_that_take_turns_keep_their_own_step(tmp_path):
    rows = pd.concat(
        pd.DataFrame({"id": day, "t": pd.date_range("2023-01-01", periods=30, freq=f"W-{day}"), "y": 1})
        for day in ("MON", "THU")
    )
    data = prepared(tmp_path, rows, columns=COLUMNS | {"series": "id"}, window={"length": 4, "min_length": 1})
    assert (str(data.step), data.step.caveat) == ("1w", "")


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": {"timezone": "Europe/Madird"}}, "data.timezone.*Europe/Madrid"),
        ({"data": {"timezone": "../etc"}}, "data.timezone"),
        ({"columns": COLUMNS | {"holidays": "Germany"}}, "columns.holidays.*DE-BY"),
        ({"columns": COLUMNS | {"holidays": "DE-XX"}}, "no region 'XX'.*BY"),
        ({"columns": COLUMNS | {"holidays": "DE", "time": None}}, "columns.holidays needs columns.time"),
        ({"columns": COLUMNS | {"holidays": "DE"}}, "columns.holidays needs dates"),
        ({"data": {"timezone": "UTC"}}, "data.timezone needs dates"),
    ],
)
def test_wrong_settings_are_named(tmp_path, sections, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, range(10), **sections)
