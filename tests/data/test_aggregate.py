"""`data.aggregate` beside pandas, however the rows are filed; and the steps at a log's ends."""

import numpy as np
import pandas as pd
import pytest

from tests.support import write_job
from tests.support.logs import COLUMNS, filed, job_of, rows_of
from trainer import InputError, storage
from trainer.data.partition import grid
from trainer.recipes.check import check

WAYS = {"y": "sum", "a": "mean", "b": "min", "c": "max", "d": "first", "e": "last"}


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("seed", range(12))
def test_every_way_gives_what_pandas_does(tmp_path, seed):
    draw = np.random.default_rng(seed)
    step, period, count = [("1d", "D", 40), ("1w", "W", 30), ("1mo", "M", 20), ("6h", "6h", 60)][seed % 4]
    zone = [None, "America/New_York", "Europe/Berlin"][seed % 3]  # the last is told by the offsets alone
    steps = pd.period_range("2024-03-04" if period != "6h" else "2024-03-24", periods=count, freq=period).start_time
    steps = steps if zone != "Europe/Berlin" or period != "D" else steps + pd.Timedelta(days=14)
    table = pd.DataFrame(
        {"id": draw.choice(["p", "q", "r"], 900, p=[0.8, 0.15, 0.05]), "step": draw.choice(steps, 900)}
    )
    ends = pd.DataFrame({"id": "p", "step": np.repeat(steps, 2), "hours": [0, 5] * count})  # so that no step is partial
    table = pd.concat([table.assign(hours=draw.choice([0, 1, 4, 5], 900)), ends], ignore_index=True)
    table["t"] = table["step"] + pd.to_timedelta(table.pop("hours"), "h")
    for name in WAYS:
        table[name] = np.where(draw.random(len(table)) < 0.1 * (name != "y"), np.nan, draw.integers(-9, 99, len(table)))
    table = pd.concat([table, table[:50]], ignore_index=True).sort_values("t", kind="stable")
    table["t"] = table["t"].dt.tz_localize(zone)
    tables, table = filed(table, draw)

    given = {"timezone": zone} if zone == "America/New_York" else {}
    job = job_of(tmp_path, [each.drop(columns="step") for each in tables], step, WAYS, **given)
    expected = table.sort_values("t", kind="stable").groupby(["id", "step"]).agg(WAYS)
    index = [(name, t) for name, first in table.groupby("id")["step"].min().items() for t in steps[steps >= first]]
    expected = expected.reindex(index).fillna({"y": 0})
    found = rows_of(job)
    assert found.index.tolist() == index
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("seed", range(4))
def test_a_meters_rise_is_its_use_across_resets_and_files(tmp_path, seed):
    draw, times = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=24 * 30, freq="h")
    use = pd.Series(draw.integers(1, 9, len(times)) / 4, times)
    resets = np.isin(np.arange(len(times)), [200, 215, 480]).cumsum()
    readings = use.groupby(resets).cumsum() + 18_000 * (resets == 0)
    table = pd.DataFrame({"id": "m", "t": times, "y": readings.to_numpy()}).drop(range(24 * 25, 24 * 26))
    expected = use.resample("D").sum()
    expected.iloc[[0, 26]] = np.nan  # no reading on the day before
    found = rows_of(job_of(tmp_path, filed(table, draw)[0], "1d", {"y": "rise"}))
    np.testing.assert_allclose(found["y"], expected.drop(expected.index[25]))


def test_a_meter_that_steps_back_a_little_is_not_reset(tmp_path):
    table = pd.DataFrame({"id": "m", "t": range(5), "y": [1000, 1002, 1001, 1004, 3]})
    np.testing.assert_array_equal(rows_of(job_of(tmp_path, [table], "1", {"y": "rise"}))["y"], [np.nan, 2, -1, 3, 3])


@pytest.mark.parametrize("how", [{}, {"sep": ";", "decimal": ","}, None])
def test_a_meter_keeps_the_digits_that_float32_would_lose(tmp_path, how):
    table = pd.DataFrame({"id": "m", "t": range(5), "y": 5e9 + np.array([0, 0.5, 1.75, np.nan, 3])})
    job = job_of(tmp_path, [], "1", {"y": "rise"})
    (folder := tmp_path / "data").mkdir()
    table.to_parquet(folder / "a.parquet") if how is None else table.to_csv(folder / "a.csv", **how)
    np.testing.assert_array_equal(rows_of(job)["y"], [np.nan, 0.5, 1.25, np.nan, np.nan])


@pytest.mark.parametrize("seconds", [[0, 1, 2, 3], [-3, 0, 2], [0] * 9 + [-1], [-2, -1]])
def test_a_logger_that_is_a_little_off_loses_no_row(tmp_path, seconds):
    times = pd.date_range("2024-05-01", periods=300, freq="10min")
    off = pd.to_timedelta(np.random.default_rng(0).choice(seconds, 300), "s")
    found = rows_of(
        job_of(tmp_path, [pd.DataFrame({"id": "a", "t": times + off, "y": range(300)})], "10min", {"y": "mean"})
    )
    assert (found.index.get_level_values("t").tolist(), found["y"].tolist()) == (times.tolist(), list(range(300)))


@pytest.mark.parametrize("clocks", [["23:59:59"], ["00:10:00", "00:20:00", "23:40:00"]])
def test_a_days_close_and_sales_around_midnight_stay_in_their_day(tmp_path, clocks):
    days = pd.date_range("2024-05-01", periods=20)
    table = pd.DataFrame([{"id": "a", "t": f"{day:%F} {clock}", "y": day.day} for day in days for clock in clocks])
    assert rows_of(job_of(tmp_path, [table], "1d"))["y"]["a"].to_dict() == {day: day.day * len(clocks) for day in days}


def hours(first, last):
    """A shop that is open from 8 to 20 o'clock, and to 13 at weekends."""
    times = pd.date_range(first, last, freq="h")
    open_ = (times.hour >= 8) & (times.hour < np.where(times.day_of_week < 5, 20, 13))
    return pd.DataFrame({"id": "a", "t": times[open_], "y": 1})


@pytest.mark.parametrize(
    ("step", "first", "last", "kept", "said"),
    [
        ("1d", "01-01", "02-11 23:00", ["01-01", "02-11"], []),
        ("1d", "01-01 11:00", "02-13 14:00", ["01-02", "02-12"], ["first step, 2024-01-01,", "last step, 2024-02-13,"]),
        ("1w", "01-03", "03-10 23:00", ["01-08", "03-04"], ["begins at 2024-01-03 08:00"]),
        ("1w", "01-01", "03-09 23:00", ["01-01", "02-26"], ["2024-03-04, is left out with its 65 rows"]),
        ("1mo", "01-01", "08-27 23:00", ["01-01", "07-01"], ["last step, 2024-08-01,"]),
    ],
)
def test_a_step_that_is_covered_in_part_is_left_out_and_said(tmp_path, step, first, last, kept, said):
    job = job_of(tmp_path, [hours(f"2024-{first}", f"2024-{last}")], step)
    assert [f"{t:%m-%d}" for _, t in rows_of(job).index[[0, -1]]] == kept
    assert all(words in warning for words, warning in zip(said, check(job)["warnings"], strict=True))


def test_a_partial_step_keeps_its_plan_and_is_whole_once_its_rows_have_come(tmp_path, monkeypatch):
    plan = pd.DataFrame({"id": "a", "t": pd.date_range("2024-02-14", periods=2), "deal": 2})
    tables = [hours("2024-01-01", "2024-02-13 14:00").assign(deal=1), plan.assign(y=None)]
    job = job_of(tmp_path, tables, "1d", columns={"known_future": "deal"})
    np.testing.assert_array_equal(rows_of(job)[-4:], [[12, 1], [np.nan, 1], [np.nan, 2], [np.nan, 2]])
    hours("2024-02-13 15:00", "2024-02-13 23:00").assign(deal=1).to_csv(tmp_path / "data/new.csv")
    fetched, fetch = [], storage.fetched
    monkeypatch.setattr(storage, "fetched", lambda file: fetched.append(file.name) or fetch(file))
    np.testing.assert_array_equal(rows_of(job)["y"][-4:], [12, 12, np.nan, np.nan])
    assert fetched == ["new"]


def test_a_sparse_log_seldom_loses_a_whole_day():
    draw, steps, lost = np.random.default_rng(0), grid.Grid("1d"), 0
    for _ in range(200):
        times = np.repeat(np.arange(60), draw.integers(1, 9, 60))
        times = (times * 1440 + draw.integers(0, 1440, len(times))) * 60_000_000
        stamps = steps.place(np.zeros(len(times), np.uint64), times, True, np.ones(len(times), bool))[1]
        lost += sum(map(bool, grid.partial_steps(stamps, steps.step(True))))
    assert lost <= 4


@pytest.mark.parametrize("at_any_time", [False, True])
def test_a_log_is_never_told_to_keep_its_last_rows(tmp_path, at_any_time):
    draw = np.random.default_rng(0)
    minutes = np.sort(draw.integers(0, 60, 300) * 1440 + draw.integers(0, 1440, 300) * at_any_time)
    table = pd.DataFrame({"id": "a", "t": pd.to_datetime(np.append(minutes, minutes[-1]), unit="m"), "y": range(301)})
    job = write_job(tmp_path, {"data/a.csv": table.to_csv()}, columns=COLUMNS, window={"length": 3})
    with pytest.raises(InputError, match=r"a log.*data\.aggregate: \{y: sum\} and a window\.step") as refusal:
        check(job)
    assert "duplicates" not in str(refusal.value)
    table.assign(y=1).to_csv(tmp_path / "data/a.csv")
    assert any("data.aggregate" in warning for warning in check(job)["warnings"])


@pytest.mark.parametrize(
    ("step", "ways", "more", "message"),
    [
        (None, {"y": "sum"}, {}, "needs columns.time and a window.step"),
        ("1d", {"a": "sum"}, {}, "what becomes of the target"),
        ("1d", {"y": "total"}, {}, "'sum', 'mean'"),
        ("1d", {"y": "sum"}, {"duplicates": "last"}, "every row counts"),
        ("1d", {"y": "sum", "a": "mean"}, {"columns": {"types": {"a": "category"}}}, "give first or last"),
        ("1d", {"y": "sum", "prise": "mean"}, {"columns": {"features": "price"}}, "Did you mean 'price'"),
    ],
)
def test_refusals(tmp_path, step, ways, more, message):
    with pytest.raises(InputError, match=message):
        job_of(tmp_path, [], step, ways, **more)
