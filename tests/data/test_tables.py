"""Tables as people keep them: large levels, returns among sales, future rows, and two spellings of one name."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.support import NO_SPLIT, write_job
from trainer.commands.check import text
from trainer.errors import InputError
from trainer.recipes.check import check
from trainer.recipes.preview import preview

COLUMNS = {"series": "id", "time": "t", "target": "y", "features": "y"}


def days(name, values, first=0, **more):
    times = pd.date_range("2023-01-02", periods=first + len(values))[first:]
    return pd.DataFrame({"id": name, "t": times, "y": values, **more})


def job_of(folder, *tables, columns=None, **sections):
    sections = {"window": {"length": 6, "horizon": 3}, "split": NO_SPLIT} | sections
    files = {"data/a.csv": pd.concat(tables).to_csv(index=False), "areas.csv": "id,area\na,-2\n"}
    return write_job(folder, files, columns=COLUMNS | (columns or {}), **sections)


@pytest.mark.parametrize(
    ("level", "change", "warned"),
    [(5e9, 10, True), (-5e9, 300, True), (1e5, 1e-3, True), (1e5, 1, False), (5e9, 1e6, False), (1, 0, False)],
)
def test_changes_that_float32_loses_are_warned_of(tmp_path, level, change, warned):
    weekday = np.arange(40) % 7
    warnings = check(job_of(tmp_path, days("big", level + change * weekday), days("small", weekday)))["warnings"]
    assert ["'y'" in each and "float32" in each for each in warnings] == [True] * warned


def test_rows_that_only_hold_the_future_are_no_loss(tmp_path):
    tables = [days(name, [*range(40), *[None] * 14], price=np.arange(54) % 2) for name in "abc"]
    result = check(job_of(tmp_path, *tables, columns={"known_future": "price"}, window={"length": 14, "horizon": 14}))
    assert (result["warnings"], result["future_windows"], result["examples"]["train"]) == ([], 3 * 14, 3 * 13)
    assert "missing value" not in text(result)


@pytest.mark.parametrize("setting", [{"train": {"loss": "poisson"}}, {"scaling": {"log": "y"}}])
def test_returns_are_refused_with_their_line_on_a_warm_cache_too_and_can_be_clipped(tmp_path, setting):
    sales = days("a", [-1 if day in (10, 20, 30) else day % 21 for day in range(40)])
    assert check(job_of(tmp_path, sales))["columns"]["y"]["min"] == -1
    files = {"data": {}, "window": {"length": 6, "horizon": 3}, "split": NO_SPLIT} | setting
    with pytest.raises(InputError, match=r"a\.csv, line 12: the column 'y' holds -1.*columns\.minimum: \{y: 0\}"):
        check(write_job(tmp_path, columns=COLUMNS, **files))
    job = write_job(tmp_path, columns=COLUMNS | {"minimum": {"y": 0}}, **files)
    assert check(job)["clipped"] == 3
    example = list(preview(job, limit=0))[5]
    assert (example["inputs"]["y"], example["target"]["y"]) == ([5, 6, 7, 8, 9, 0], [11, 12, 13])


@pytest.mark.parametrize(
    ("key", "bound", "said"), [("minimum", 0, "raised to 0 by columns.minimum"), ("maximum", 0, "lowered to 0 by")]
)
def test_a_bound_that_changes_many_of_the_newest_values_is_warned_of(tmp_path, key, bound, said):
    sign = 1 if key == "minimum" else -1
    frost = sign * np.r_[[5] * 200, [-7] * 6]
    result = check(job_of(tmp_path, days("a", frost), columns={key: {"y": bound}}))
    assert (result["clipped"], result["columns"]["y"][key[:3]]) == (6, 0)
    [warning] = result["warnings"]
    assert f"6 of the 14 newest values of 'y' are {said}" in warning
    result = check(job_of(tmp_path, days("a", frost[::-1]), columns={key: {"y": bound}}))
    assert (result["clipped"], result["warnings"]) == (6, [])


def test_the_minimum_holds_for_static_numbers_and_lists(tmp_path):
    table = days("a", range(9), lots="-3|4")
    columns = {"static": "area", "features": "lots", "types": {"lots": "number_list"}}
    settings = {"data": {"static": "areas.csv", "list_separator": "|"}, "scaling": {"log": ["area", "lots"]}}
    with pytest.raises(InputError, match=r"line 2: the column 'lots' holds -3"):
        check(job_of(tmp_path, table, columns=columns, **settings))
    with pytest.raises(InputError, match=r"areas\.csv, the row of the series 'a': the column 'area' holds -2"):
        check(job_of(tmp_path, table, columns=columns | {"minimum": {"lots": 1}}, **settings))
    job = job_of(tmp_path, table, columns=columns | {"minimum": {"lots": 1, "area": 0}}, **settings)
    assert (check(job)["clipped"], next(preview(job))["inputs"]) == (10, {"lots": [[1, 4]] * 6, "area": 0})


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("Store A", "store a."),
        ("Málaga", unicodedata.normalize("NFD", "Málaga")),
        ("12", "\uff11\uff12"),
        ("north_7 b", "North 7B"),
    ],
)
@pytest.mark.parametrize("column", ["id", "kind"])
def test_two_spellings_are_warned_of_with_a_setting_that_joins_them(tmp_path, usual, other, column):
    table = days("a", range(60), kind="x").assign(**{column: [usual] * 45 + [other] * 15})
    columns, split = {"features": ["y", "kind"], "types": {"kind": "category"}}, {"validation": 0, "test": 0.25}
    result = check(job_of(tmp_path, table, columns=columns, split=split))
    [warning] = result["warnings"]
    assert result["series"] == 1 + (column == "id")
    recode = yaml.safe_load(warning.partition("columns.recode: ")[2].removesuffix("."))
    assert recode == {column: {other: usual}}
    joined = check(job_of(tmp_path, table, columns=columns | {"recode": recode}, split=split))
    assert (joined["series"], joined["warnings"]) == (1, [])


def test_ids_that_differ_in_meaning_are_not_warned_of(tmp_path):
    names = ["1-23", "12-3", "1.5", "15", "A+", "A-", "A", "007", "7", "-7", "C", "C++"]
    assert check(job_of(tmp_path, *(days(name, range(9)) for name in names)))["warnings"] == []


def test_the_advice_is_for_the_column_that_causes_the_loss(tmp_path):
    table = days("a", [day if day % 3 else None for day in range(200)], x=[None, *range(199)])
    [warning] = check(job_of(tmp_path, table, columns={"features": "x"}))["warnings"]
    assert "columns.defaults: {y: 0}" in warning and "{x:" not in warning
