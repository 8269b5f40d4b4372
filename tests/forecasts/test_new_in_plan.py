"""A series that only a joined plan knows is forecast, or named."""

from dataclasses import replace

import pytest

from tests.support import NO_SPLIT, write_job
from trainer.data.listing import list_files
from trainer.data.prepare import prepare
from trainer.forecasts.origins import chooser
from trainer.recipes.check import check


def job_of(folder, min_length, series=("item",), **data):
    sales = [f"s,{item},{day},{day % 5}\n" for item in "ab" for day in range(30)]
    plan = [f"{item},{day},2\n" for item in "ab" for day in range(40)]
    plan += [f"new,{day},3\n" for day in range(31, 40)] + ["later,39,3\n", "gone,3,3\n"]
    files = {"data/a.csv": "shop,item,t,sold\n" + "".join(sales), "plan.csv": "item,t,price\n" + "".join(plan)}
    columns = {"series": list(series), "time": "t", "target": "sold", "features": "sold", "known_future": "price"}
    window = {"length": 4, "horizon": 3, "step": 1, "min_length": min_length}
    return write_job(folder, files, data={"join": "plan.csv", **data}, columns=columns, window=window, split=NO_SPLIT)


def forecast_and_left_out(job, listing):
    prepared = prepare(job, listing)
    choosing, forecast = chooser(prepared, None), {}
    for frame in map(prepared.frame, choosing.blocks):
        for row in choosing.choose(frame).tolist():
            assert frame["time"][row] == prepared.last_time
            prices = frame.column("price")[row + 1 : row + 4].to_pylist()
            forecast[prepared.series.ids[frame.series[row]].as_py()] = [each for each in prices if each == each]
    return forecast, choosing.coverage()


@pytest.mark.parametrize("data", [{}, {"gaps": "fill"}, {"aggregate": {"sold": "sum"}}])
def test_it_is_forecast_where_the_job_takes_new_series(tmp_path, data):
    job = job_of(tmp_path, 0, **data)
    forecast, coverage = forecast_and_left_out(job, list_files(job))
    assert forecast == {"a": [2, 2, 2], "b": [2, 2, 2], "new": [3, 3]}
    assert coverage.count() == 0


@pytest.mark.parametrize(
    ("min_length", "series", "named", "way"),
    [
        (None, ["item"], "new", "window.min_length: 0"),
        (1, ["item"], "new", "window.min_length: 0"),
        (0, ["shop", "item"], "/new", "add a row with its whole id"),
    ],
)
def test_otherwise_it_is_named(tmp_path, min_length, series, named, way):
    job = job_of(tmp_path, min_length, series)
    forecast, coverage = forecast_and_left_out(job, list_files(job))
    assert (len(forecast), coverage.count()) == (2, 1)
    for message in (*coverage.messages(), *check(job)["warnings"][:1]):
        assert f"1 series ({named!r}): planned in a joined table" in message
        assert way in message
    assert check(job)["warnings"]


def test_a_series_that_some_of_the_files_lack_is_not_taken_for_new(tmp_path):
    job = job_of(tmp_path, 0)
    forecast, coverage = forecast_and_left_out(job, replace(list_files(job), is_complete=False))
    assert (set(forecast), coverage.count()) == ({"a", "b"}, 1)


@pytest.mark.parametrize("min_length", [None, 0])
def test_the_rows_of_a_plan_are_not_missing_targets(tmp_path, min_length):
    job = job_of(tmp_path, min_length)
    assert check(job)["columns"]["sold"]["missing_share"] == 0
    path = tmp_path / "data/a.csv"
    path.write_text(path.read_text().replace("s,a,7,2", "s,a,7,") + "s,a,30,\n")
    assert check(job)["columns"]["sold"]["missing_share"] == 1 / 60
