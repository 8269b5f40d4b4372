"""`time_mean` beside pandas, however the rows are filed."""

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from tests.support.drafts import drafted
from tests.support.logs import filed, job_of, rows_of
from trainer import InputError


def held_means(changes, starts, tick):
    """The mean of each step, from the value that holds at each tick. `starts` has the end of the last step too."""
    ticks = pd.date_range(starts[0], starts[-1], freq=tick, inclusive="left")
    changes = changes.sort_index(kind="stable")
    held = changes[~changes.index.duplicated(keep="last")].reindex(ticks, method="ffill")
    return held.groupby(starts[starts.searchsorted(ticks, "right") - 1]).mean()


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("seed", range(12))
def test_each_value_counts_for_as_long_as_it_held(tmp_path, seed):
    draw = np.random.default_rng(seed)
    step, period, count = [("1h", "h", 400), ("1d", "D", 250), ("1w", "W-MON", 90), ("1mo", "MS", 70)][seed % 4]
    zone = [None, "America/New_York", "Europe/Berlin"][seed % 3]
    starts = pd.date_range("2024-10-21", periods=count + 1, freq=period, tz=zone)
    tick = "10min" if step == "1h" else "h"
    ticks = pd.date_range(starts[0], starts[-1], freq=tick, inclusive="left")
    ids = draw.choice(["often", "seldom", "rarely"], 500, p=[0.9, 0.09, 0.01])
    table = pd.DataFrame({"id": ids, "t": ticks[draw.integers(0, len(ticks), 500)]})
    table = pd.concat([table, table[:20]], ignore_index=True)
    table["y"] = np.where(draw.random(len(table)) < 0.1, np.nan, draw.integers(1, 99, len(table)))
    ends = pd.DataFrame({"id": "ends", "t": ticks[[0, -1]], "y": [5, 7]})  # so that no step is partial
    tables, table = filed(pd.concat([table, ends], ignore_index=True).sort_values("t", kind="stable"), draw)
    tables = [*tables[:9], pd.concat([table[:0], *tables[9:]])]  # ten at most, so that their names sort as they stand

    found = rows_of(job_of(tmp_path, tables, step, {"y": "time_mean"}, timezone=zone, outliers="keep"))
    for name, rows in table.groupby("id"):
        expected = held_means(rows.set_index("t")["y"], starts, tick)
        expected = expected[starts[1:] > rows["t"].min()]
        assert found["y"][name].index.tolist() == expected.index.tz_localize(None).tolist()
        np.testing.assert_allclose(found["y"][name], expected, rtol=1e-6)


def test_a_row_for_one_column_leaves_the_other_as_it_is(tmp_path):
    times = [0, 5, 10, 25, 30, 39]
    table = pd.DataFrame({"id": "a", "t": times, "y": [2, None, 4, None, 6, 6], "z": [1, 3, None, None, 5, 5], "n": 1})
    found = rows_of(job_of(tmp_path, [table], "10", {"y": "time_mean", "z": "time_mean", "n": "sum"}))
    np.testing.assert_allclose(found, [[2, 2, 2], [4, 3, 1], [4, 3, 1], [6, 5, 2]])


@pytest.mark.usefixtures("small_partitions")
def test_a_change_to_an_old_file_reaches_the_steps_that_it_holds_into(tmp_path):
    clock = pd.DataFrame({"id": "clock", "t": range(400), "y": 1})
    for value in (3, 8):
        job = job_of(tmp_path, [pd.DataFrame({"id": ["a"], "t": 0, "y": value}), clock], "1", {"y": "time_mean"})
        assert rows_of(job)["y"]["a"].tolist() == [value] * 400


def test_without_filling_a_step_that_has_no_row_is_unknown(tmp_path):
    table = pd.DataFrame({"id": "a", "t": [0, 25, 30], "y": [2, 4, 6]})
    assert rows_of(job_of(tmp_path, [table], "10", {"y": "time_mean"}, gaps="drop"))["y"].tolist() == [2, 3, 6]


@pytest.mark.usefixtures("small_partitions")
def test_a_joined_value_holds_to_the_end_of_the_data(tmp_path):
    days = pd.date_range("2024-01-01", periods=300)
    files = {
        "data/a.csv": pd.DataFrame({"id": "a", "t": days, "y": 1}).to_csv(index=False),
        "prices.csv": "t,price\n2023-06-01 00:00,10\n2024-01-03 06:00,30\n",
    }
    data = {"join": "prices.csv", "aggregate": {"y": "last", "price": "time_mean"}}
    columns = {"series": "id", "time": "t", "target": "y", "features": ["y", "price"]}
    job = write_job(tmp_path, files, data=data, columns=columns, window={"length": 3, "step": "1d"}, split=NO_SPLIT)
    assert rows_of(job)["price"].tolist() == [10, 10, 25] + [30] * 297


@pytest.mark.parametrize("names", [("entity_id", "state", "last_changed"), ("sensor", "watts", "time")])
def test_init_drafts_it_for_a_heater(tmp_path, names):
    minutes = pd.date_range("2024-01-01", periods=60 * 24 * 21, freq="min")
    minutes = minutes[minutes.minute <= 10]
    table = pd.DataFrame(dict(zip(names, ["heater", np.where(minutes.minute < 10, 2000, 50), minutes], strict=True)))
    job, _ = drafted(tmp_path, table, "window.step=1h")
    assert rows_of(job)[names[1]].tolist() == [375] * 24 * 21
    with pytest.raises(InputError, match=r"only when it changes.*--set window\.step=1h"):
        drafted(tmp_path, table)


@pytest.mark.parametrize(
    ("rows", "way"), [("switch", "time_mean"), ("drift", "time_mean"), ("requests", "mean"), ("outages", "mean")]
)
def test_init_tells_changes_from_events_and_from_a_logger_with_holes(tmp_path, rows, way):
    draw = np.random.default_rng(0)
    seconds = np.arange(2000) * 600 + np.arange(2000) // 300 * 86_400
    seconds = seconds if rows == "outages" else draw.integers(1, 1200, 2000).cumsum()
    values = {"switch": np.arange(2000) % 2 * 60.5, "requests": draw.random(2000)}
    values = values.get(rows, draw.normal(size=2000).cumsum())
    table = pd.DataFrame({"time": pd.to_datetime(seconds + 1_700_000_400, unit="s"), "y": values})
    assert drafted(tmp_path, table, "window.step=1h")[0].data.aggregate == {"y": way}
