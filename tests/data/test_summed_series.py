"""A series that is the sum of others is found by its values, and counts in no total."""

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from trainer.data import summed_series
from trainer.data.partition import layout
from trainer.data.prepare import prepare
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.summing import Totals

DAYS = pd.date_range("2024-01-01", periods=60, name="day")


def shops(names, seed=0):
    """Generated sales, with a column for each name."""
    draw = np.random.default_rng(seed)
    usual = draw.uniform(50, 200, len(names)) * np.where(DAYS.day_of_week > 4, 1.5, 1)[:, None]
    return pd.DataFrame(usual * draw.normal(1, 0.05, usual.shape), DAYS, names)


def prepared_of(folder, table, keys=("shop",), totals=((),), file_by=None, **data):
    rows = table.melt(ignore_index=False, var_name="id", value_name="sold").dropna().reset_index()
    rows[list(keys)] = rows.pop("id").str.split("/", expand=True)
    filed = rows.groupby(file_by(rows)) if file_by else [(0, rows)]
    files = {f"data/{number}.csv": each.to_csv(index=False) for number, (_, each) in enumerate(filed)}
    columns = {"series": list(keys), "time": "day", "target": "sold", "features": "sold"}
    forecast = {"totals": list(map(list, totals))}
    job = write_job(folder, files, data=data, columns=columns, window={"length": 2}, forecast=forecast, split=NO_SPLIT)
    return prepare(job)


def sums_of(prepared):
    return {each.replace("\x1f", "/") for each in prepared.partitioned.summed.to_pylist()}


@pytest.fixture(params=["few series", "many series"])
def _any_count(request, monkeypatch):
    if request.param == "many series":
        monkeypatch.setattr(summed_series, "_FEW_SERIES", 0)


@pytest.mark.usefixtures("_any_count")
@pytest.mark.parametrize("seed", range(6))
def test_a_sum_is_found_whatever_its_name_its_rounding_and_its_filing(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(layout, "BLOCK_ROWS", [50, 8192][seed % 2])
    table = shops(["north", "south", "Total Wine", "all"], seed)
    table["north"] *= -1 if seed == 5 else 1
    name = ["Total", "DE", "_T"][seed % 3]
    table[name] = table.sum(axis=1)
    table = table.round(seed % 3)
    table.iloc[-3:, 0] = np.nan  # a shop is late
    draw = np.random.default_rng(seed)
    filings = [None, lambda rows: rows["shop"], lambda rows: rows["day"], lambda rows: draw.integers(5, size=len(rows))]
    for number, file_by in enumerate(filings):
        prepared = prepared_of(tmp_path / str(number), table, file_by=file_by)
        assert sums_of(prepared) == {name}
        assert f"1 series is a sum of others: {name!r}." in prepared.notes[-1]


@pytest.mark.usefixtures("_any_count")
@pytest.mark.parametrize("label", ["Total", "ZZ"])
def test_subtotals_under_two_keys_are_not_summed_again(tmp_path, label):
    leaves = shops([f"{shop}/{item}" for shop in "abc" for item in "xyz"] + ["d/x"]).round()
    table = leaves.copy()
    for shop in "abcd":
        table[f"{shop}/{label}"] = leaves.filter(like=f"{shop}/").sum(axis=1)
    for item in "xyz":
        table[f"{label}/{item}"] = leaves.filter(like=f"/{item}").sum(axis=1)
    table[f"{label}/{label}"] = leaves.sum(axis=1)
    prepared = prepared_of(tmp_path, table, ("shop", "item"), [[], ["shop"]])
    assert sums_of(prepared) == set(table) - set(leaves)

    last = table.iloc[-1][[each.replace("\x1f", "/") for each in prepared.series.ids.to_pylist()]].to_numpy()
    times = np.full(len(last), prepared.last_time)
    examples = Examples(np.arange(len(last)), times, times[:, None], actual=last[:, None, None])
    totals = Totals(prepared, prepared.last_time)
    totals.add(Forecast(examples, {"point": last[:, None, None, None]}))
    [(summed, _)] = totals.forecasts(for_scores=True)
    expected = [leaves.iloc[-1].filter(like=shop).sum() for shop in ("/", "a/", "b/", "c/", "d/")]
    assert summed.value.ravel().tolist() == summed.examples.actual.ravel().tolist() == expected


def test_a_hierarchy_in_one_column(tmp_path):
    table = shops(list("abcdefg"))
    table = table.assign(Europe=table[list("abc")].sum(axis=1), Asia=table[list("de")].sum(axis=1))
    table["World"] = table[list("abcdefg")].sum(axis=1)
    assert sums_of(prepared_of(tmp_path, table.round(1))) == {"Europe", "Asia", "World"}


def test_a_wide_table_with_a_sum_of_any_name(tmp_path):
    table = shops(list("abc")).round()
    files = {"data/a.csv": table.assign(Germany=table.sum(axis=1)).to_csv()}
    columns = {"series": "shop", "time": "day", "target": "sold", "features": "sold"}
    sections = {"window": {"length": 2}, "forecast": {"totals": [[]]}, "split": NO_SPLIT}
    job = write_job(tmp_path, files, data={"wide": "series"}, columns=columns, **sections)
    assert sums_of(prepare(job)) == {"Germany"}


@pytest.mark.parametrize("seed", range(3))
def test_series_that_only_come_near_a_sum_are_none(tmp_path, seed):
    draw = np.random.default_rng(seed)
    near = pd.DataFrame([100, 100, 200] * draw.normal(1, 0.02, (60, 3)), DAYS, ["a", "b", "Total"])
    assert not sums_of(prepared_of(tmp_path / "near", near.round()))
    names = [f"{shop}/{item}" for shop in "abc" for item in range(80)]
    slow = pd.DataFrame(draw.poisson(draw.uniform(0.05, 2, len(names)), (60, len(names))), DAYS, names)
    assert not sums_of(prepared_of(tmp_path / "slow", slow, ("shop", "item")))
    twins = shops(["a"]).assign(b=lambda table: table["a"])
    assert not sums_of(prepared_of(tmp_path / "twins", twins))
