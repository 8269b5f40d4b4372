"""Drift against SciPy and pandas, and that it tells a drifted sensor from a season."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

from tests.support.stations import day, deliver, job_at, rows
from trainer.data.prepare import prepare
from trainer.features import preprocessing
from trainer.monitoring.metrics import Metrics
from trainer.runs import drift
from trainer.runs.run import Run
from trainer.runs.trained import Trained


def measured(folder, old, new, name="new.csv", **changes):
    """The drift of `new` from a model that saw `old`; its weights play no part."""
    deliver(folder, "old.csv", old)
    job = job_at(folder, **changes)
    before, run = prepare(job), Run(job.output, "old")
    run.write("job", {"job": job.model_dump(mode="json")})
    run.write("files", before.listing.to_json())
    run.write("profile", drift.profile(before))
    Trained.store(run, before, preprocessing.fit(before), None)
    if new is not None:
        deliver(folder, name, new)
    return drift.measure(prepare(job), Trained.load(run))


def moved(result):
    return [name for name, column in result["columns"].items() if column["moved"]]


def seasonal(first, stop, offset=0):
    table = rows(first, stop)
    days = (pd.to_datetime(table.date) - pd.Timestamp(day(0))).dt.days
    return table.assign(heat=(table.heat + 8 * np.cos(2 * np.pi * days / 365) + offset).round(2))


def test_numbers(tmp_path):
    trained_on, new = rows(0, 380), rows(400, 440).assign(heat=lambda table: table.heat + 2)
    new.loc[:29, "rain"] = None
    result = measured(tmp_path, rows(0, 400), new)
    assert (result["rows"], result["newest"], result["run_id"]) == (120, f"the rows after {day(399)}", "old")
    for name, column in result["columns"].items():
        old, values = trained_on[name], new[name].dropna()
        assert column["distance"] == pytest.approx(ks_2samp(old, values).statistic, abs=0.005)
        assert column["outside_share"] == pytest.approx(1 - values.between(old.min(), old.max()).mean())
        assert (column["missing_share_before"], column["missing_share"]) == (0, new[name].isna().mean())
    stretches = [rows(first, first + 40).heat for first in range(0, 360, 40)]
    usual = max(ks_2samp(trained_on.heat, stretch).statistic for stretch in stretches)
    assert result["columns"]["heat"]["usual_distance"] == pytest.approx(usual, abs=0.005)
    assert moved(result) == ["rain", "heat"]

    metrics = Metrics()
    metrics.note_success({"drift": result, "test": None, "promotion": {"promoted": False}}, 1)
    expected = {("distance", "heat"): result["columns"]["heat"]["distance"], ("missing_share", "rain"): 0.25}
    for (name, column), value in (expected | {("moved", "heat"): 1, ("moved", "flow"): 0}).items():
        assert metrics.registry.get_sample_value(f"shardfit_drift_{name}", {"column": column}) == value


@pytest.mark.parametrize("days", [1, 7, 30])
def test_a_season_is_no_drift(tmp_path, days):
    result = measured(tmp_path, seasonal(0, 1095), seasonal(1095, 1095 + days))
    assert result["columns"]["heat"]["distance"] > 0.6
    assert moved(result) == []


@pytest.mark.parametrize("days", [1, 30])
def test_a_sensor_that_leaves_every_season_is(tmp_path, days):
    assert moved(measured(tmp_path, seasonal(0, 1095), seasonal(1095, 1095 + days, offset=6))) == ["heat"]


def test_a_dead_sensor_has_no_distance(tmp_path):
    heat = measured(tmp_path, rows(0, 100), rows(100, 101).assign(heat=None))["columns"]["heat"]
    assert (heat["distance"], heat["missing_share"], heat["moved"]) == (None, 1, True)


def test_categories_and_lists(tmp_path):
    old = rows(0, 100).assign(tags="a|b", levels="1|2")
    new = rows(100, 110).assign(state=["low", "dry", "dry"] * 10, tags="a|c", levels="1|2|9|9")
    types = {"state": "category", "tags": "category_list", "levels": "number_list"}
    changes = {"columns": {"features": list(types), "types": types}, "data": {"list_separator": "|"}}
    columns = measured(tmp_path, old, new, **changes)["columns"]
    assert [columns[name]["distance"] for name in types] == pytest.approx([2 / 3, 0.5, 0.5], abs=0.005)
    assert [columns[name]["new_categories"] for name in types] == [["dry"], ["c"], []]
    assert columns["levels"]["outside_share"] == 0.5


def test_series_that_appear_and_vanish(tmp_path):
    """E ended long before, so it has not vanished now."""
    result = measured(tmp_path, pd.concat([rows(0, 100), rows(0, 50, "E")]), rows(100, 110, "ABD"))
    assert result["series_appeared"] == {"count": 1, "names": ["D"]}
    assert result["series_vanished"] == {"count": 1, "names": ["C"]}


def test_rows_of_the_known_future_do_not_hide_a_vanished_series(tmp_path):
    def with_future(table, first):
        return table.assign(rain=table.rain.where(table.date < first), flow=table.flow.where(table.date < first))

    changes = {"columns": {"features": "rain", "known_future": "heat"}, "data": {"duplicates": "last"}}
    old, new = with_future(rows(0, 105), day(100)), with_future(rows(100, 107, "AB"), day(102))
    result = measured(tmp_path, old, new, "update.csv", **changes)
    assert (result["rows"], result["series_vanished"]["names"]) == (6, ["C"])


@pytest.mark.parametrize(("shift", "count", "expected"), [(0, 5, []), (0, 300, []), (1, 300, ["heat"])])
def test_rows_without_times_go_by_their_files(tmp_path, shift, count, expected):
    changes = {"window": None, "columns": {"time": None}, "split": {"validation": 0.1, "test": 0.1}}
    new = rows(1000, 1100).assign(heat=lambda table: table.heat + shift)[:count]
    result = measured(tmp_path, rows(0, 1000), new, **changes)
    assert (result["newest"], result["rows"], moved(result)) == ("the rows of new or changed files", count, expected)


def test_without_new_data_the_held_out_parts_are_the_newest(tmp_path):
    result = measured(tmp_path, rows(0, 400), None)
    assert (result["newest"], result["rows"], moved(result)) == ("the validation and test parts", 60, [])
    assert measured(tmp_path, rows(0, 400), None, split={"validation": 0, "test": 0})["columns"] == {}
