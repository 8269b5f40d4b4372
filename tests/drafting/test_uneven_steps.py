"""`init` on periods of unequal length, and on data whose step changes part-way. Its advice is followed too."""

import re

import numpy as np
import pandas as pd
import pytest
from pandas.tseries.offsets import FY5253

from tests.support import NO_SPLIT, write_job
from tests.support.drafts import drafted, sales
from tests.support.logs import rows_of
from trainer import InputError
from trainer.data.prepare import prepare
from trainer.data.timeline import Step
from trainer.recipes.check import check

AHEAD = 6


def times_ahead(job):
    prepared = prepare(job)
    assert Step.from_json(prepared.step.to_json()).schedule == prepared.step.schedule
    times = prepared.step.shift(np.full(AHEAD, prepared.last_time), np.arange(1, AHEAD + 1))
    return pd.to_datetime(times, unit="us").tolist()


def fiscal(weeks, first, last, month=1, variation="nearest"):
    """The first days of the periods in years that end on a Saturday, as pandas has those."""
    ends = pd.date_range(first, last, freq=FY5253(weekday=5, startingMonth=month, variation=variation))
    days = 1 + 7 * np.cumsum([0, *weeks[:-1]])
    return pd.DatetimeIndex([end + pd.Timedelta(days=day) for end in ends for day in days])


CALENDARS = {
    "4-4-5": fiscal([4, 4, 5] * 4, "2018", "2021-06"),
    "4-5-4 into a 53rd week": fiscal([4, 5, 4] * 4, "2015", "2024-06")[:-9],
    "5-4-4 by last days": fiscal([5, 4, 4] * 4, "2014", "2024", 9, "last")[:-9] - pd.Timedelta(days=1),
    "13 periods into a 53rd week": fiscal([4] * 13, "2015", "2024-06")[:-10],
    "13 periods": fiscal([4] * 13, "2018", "2021-06"),
    "16-12-12-12": fiscal([16, 12, 12, 12], "2011", "2024-06"),
    "half-months": pd.date_range("2020", periods=100, freq="SMS-16"),
    "first Mondays": pd.date_range("2019", periods=60, freq="WOM-1MON"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_periods_of_unequal_length_are_continued(tmp_path, name):
    times = CALENDARS[name]
    job, _ = drafted(tmp_path, sales(times[:-AHEAD]), "window.horizon=2")
    assert times_ahead(job) == times[-AHEAD:].tolist()
    assert len(rows_of(job)) == 2 * (len(times) - AHEAD)


@pytest.mark.parametrize("name", ["no pattern", "a first 53rd week"])
def test_periods_that_cannot_be_foreseen_are_dated_by_the_rows_that_are_asked_for(tmp_path, caplog, name):
    times = fiscal([4, 4, 5] * 4, "2019", "2024-06")[:-9]
    if name == "no pattern":
        times = pd.Timestamp("2019") + pd.to_timedelta(np.random.default_rng(0).integers(24, 38, 60).cumsum(), "D")
    job, _ = drafted(tmp_path, sales(times[:-AHEAD]), f"window.horizon={AHEAD}")
    assert "add rows for the future times" in caplog.text
    sales(times[-AHEAD:]).assign(sales=None).to_csv(tmp_path / "data/future.csv", index=False)
    assert times_ahead(job) == times[-AHEAD:].tolist() and check(job)["warnings"] == []


def test_numbered_periods_are_not_taken_for_series(tmp_path):
    table = pd.DataFrame({"year": np.repeat(range(2018, 2024), 13), "period": [*range(1, 14)] * 6, "sales": 5})
    with pytest.raises(InputError, match="'period' numbers the periods of a fiscal year"):
        drafted(tmp_path, table)


def changing(before, count, after, more):
    old = pd.date_range("2020-06-01", periods=count + 1, freq=before)
    return old[:-1].append(pd.date_range(old[-1], periods=more, freq=after))


CHANGES = [("h", 2000, "15min", 400), ("15min", 4000, "h", 300), ("7D", 99, "D", 70), ("D", 602, "7D", 40)]


@pytest.mark.parametrize("change", [*CHANGES, ("MS", 60, "7D", 40), ("MS", 30, "D", 300)])
def test_after_a_change_of_step_the_new_one_is_drafted(tmp_path, caplog, change):
    times = changing(*change)
    job, _ = drafted(tmp_path, sales(times[:-AHEAD]))
    assert times_ahead(job) == times[-AHEAD:].tolist()
    assert pd.Timestamp(job.split.start) == times[change[1] + 1] and "step changes from" in caplog.text


@pytest.mark.parametrize("change", CHANGES)
def test_the_longer_step_that_is_advised_uses_all_rows(tmp_path, caplog, change):
    table = sales(changing(*change))
    drafted(tmp_path, table)
    job, _ = drafted(tmp_path, table, *re.findall(r"add --set (window\.step=\w+)", caplog.text))
    sums = table[table["shop"] == "a"].resample({"1h": "h", "1w": "W"}[job.window.step], on="date")["sales"].sum()
    assert job.split.start is None and rows_of(job)["sales"]["a"].tolist() == sums.tolist()


@pytest.mark.parametrize("change", CHANGES)
def test_a_job_is_told_when_its_step_has_changed(tmp_path, change):
    times = changing(*change)
    columns = {"series": "shop", "time": "date", "target": "sales", "features": "sales"}
    files = {"data/a.csv": sales(times[:-AHEAD]).to_csv()}
    job = write_job(tmp_path, files, columns=columns, window={"length": 3}, split=NO_SPLIT)
    [(step, start)] = re.findall(r"window\.step: (\w+) and split\.start: ([-\d :]+)", str(check(job)["warnings"]))
    job = job.changed({"window.step": step, "split.start": start})
    assert times_ahead(job) == times[-AHEAD:].tolist() and "step changes" not in str(check(job)["warnings"])


def test_holidays_are_not_asked_for_once_they_are_set(tmp_path):
    table = sales(pd.bdate_range("2023-01-02", "2023-12-15").drop(pd.Timestamp("2023-11-15")))
    for overrides in ([], ["columns.holidays=NYSE"]):
        [warning] = check(drafted(tmp_path, table, *overrides)[0])["warnings"]
        assert "2023-11-15" in warning and ("columns.holidays" in warning) == (not overrides)


@pytest.mark.parametrize(("count", "in_the_data"), [(5, False), (12, False), (12, True)])
def test_one_odd_cell_leaves_a_static_number_a_number(tmp_path, count, in_the_data):
    shops = pd.DataFrame({"shop": [f"s{n}" for n in range(count)], "area": ["tbd", *range(300, 263 + 37 * count, 37)]})
    table = shops.merge(sales(pd.date_range("2024", periods=60))[:60].drop(columns="shop"), "cross")
    shops.to_csv(tmp_path / "shops.csv", index=False)
    static = [] if in_the_data else [f"data.static={tmp_path / 'shops.csv'}"]
    table = table if in_the_data else table.drop(columns="area")
    with pytest.raises(InputError, match=r"line 2, column 'area': 'tbd' is not a number.*data\.missing"):
        drafted(tmp_path, table, *static)
    columns = drafted(tmp_path, table, *static, "data.missing=tbd")[0].columns
    assert (columns.series, columns.static, columns.type_of("area")) == (("shop",), ("area",), "number")
