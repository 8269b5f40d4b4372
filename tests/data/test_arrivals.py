"""What has not arrived is unknown, what came twice is refused, and one series' rows decide no other's steps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import NO_SPLIT, write_job
from tests.support.shops import log_of, shops
from trainer.data.listing import list_files
from trainer.data.partition import layout
from trainer.data.prepare import Resolved, prepare
from trainer.errors import InputError

COLUMNS = {"series": "shop", "time": "day", "target": "sales", "features": "sales"}
LOG, SUMMED = log_of(10, 70), {"aggregate": {"sales": "sum"}}
DAYS = pd.date_range("2024-01-01", periods=70)


def prepared_of(folder, frames, step=None, columns=None, window=None, **sections):
    files = {name if "/" in name else f"data/{name}.csv": each.to_csv(index=False) for name, each in frames.items()}
    window = {"length": 14, "horizon": 3, "min_length": 1} | (window or {})
    job = write_job(folder, files, columns=COLUMNS | (columns or {}), window=window, split=NO_SPLIT, **sections)
    return prepare(job, list_files(job), resolved=step and Resolved(step))


def by_day(rows):
    return {f"{day:%Y-%m-%d}": each for day, each in rows.groupby(rows.day.dt.normalize())}


def log_prepared(folder, frames, window=None, data=None, **sections):
    return prepared_of(folder, frames, window={"step": "1d"} | (window or {}), data=SUMMED | (data or {}), **sections)


def table_of(prepared, read=lambda frame: frame.target("sales")):
    """Each step that a window can see, by series."""
    frames = [
        pd.DataFrame(
            {
                "shop": prepared.series.ids.take(frame.series),
                "day": pd.to_datetime(frame["time"], unit="us"),
                "sales": read(frame),
            }
        )[frame["ends" if prepared.job.masks else "own"] & (frame["time"] <= prepared.last_time)]
        for frame in map(prepared.frame, range(len(prepared.blocks)))
    ]
    return pd.concat(frames).pivot(index="day", columns="shop", values="sales")


def sums_of(rows):
    return rows.pivot_table("sales", rows.day.dt.normalize(), "shop", "sum", fill_value=0).astype(float)


@pytest.mark.parametrize("absent", [[65], [64, 65, 66, 67], range(25, 60)])
@pytest.mark.parametrize("partition_rows", [150, layout.PARTITION_ROWS])
def test_days_that_never_came_are_unknown_and_named(tmp_path, monkeypatch, absent, partition_rows):
    monkeypatch.setattr(layout, "PARTITION_ROWS", partition_rows)
    days, files = DAYS[list(absent)], by_day(LOG)
    files = {name: each for name, each in files.items() if pd.Timestamp(name) not in days} | {"empty": LOG[:0]}
    prepared, expected = log_prepared(tmp_path, files), sums_of(LOG)
    expected.loc[days] = np.nan
    np.testing.assert_array_equal(table_of(prepared), expected)
    [note] = prepared.notes
    assert all(words in note for words in (f"{days[0]:%Y-%m-%d}", f"{days[-1]:%Y-%m-%d}", "data/empty.csv"))


def test_a_busy_shop_without_rows_is_unknown_and_a_slow_one_sold_nothing(tmp_path):
    slow = LOG[LOG.shop == "s00"].iloc[::60].assign(shop="slow")
    lacking = (LOG.shop == "s03") & (LOG.day.dt.normalize() == DAYS[60])
    rows = pd.concat([LOG[~lacking], slow])
    expected = sums_of(rows)
    expected.loc[DAYS[60], "s03"] = np.nan
    np.testing.assert_array_equal(table_of(log_prepared(tmp_path, by_day(rows))), expected)


def test_a_model_that_takes_no_holes_is_given_the_week_before(tmp_path):
    prepared = log_prepared(tmp_path, by_day(LOG[LOG.day.dt.normalize() != DAYS[65]]), {"min_length": None})
    inputs = table_of(prepared, lambda frame: frame.column("sales"))
    np.testing.assert_array_equal(inputs.loc[DAYS[65]], sums_of(LOG).loc[DAYS[58]])
    assert table_of(prepared).loc[DAYS[65]].isna().all()


PLAN = shops(10, 73).assign(open=lambda rows: 1 * (rows.day != DAYS[49]), deal=lambda rows: 1 * (rows.day.dt.day > 15))
CLOSURES = {
    "Sundays": (DAYS[6::7], {}),
    "a holiday": (DAYS[[49]], {"columns": {"holidays": "US"}}),
    "a plan": (DAYS[[49]], {"columns": {"known_future": "open"}, "data": {"join": "plan"}}),
    "a default": (DAYS[[49]], {"columns": {"defaults": {"sales": 0}}}),
}


@pytest.mark.parametrize(("days", "settings"), CLOSURES.values(), ids=CLOSURES)
def test_a_closure_is_zero(tmp_path, days, settings):
    files = by_day(LOG[~LOG.day.dt.normalize().isin(days)]) | {"plan/0.csv": PLAN.drop(columns="sales")}
    table = table_of(log_prepared(tmp_path, files, **settings))
    assert (table[table.index.isin(days)] == 0).all(axis=None)
    assert table.notna().all(axis=None)


def test_a_promotion_foretells_no_closure(tmp_path):
    files = by_day(LOG[LOG.day.dt.normalize() != DAYS[49]]) | {"plan/0.csv": PLAN.drop(columns="sales")}
    prepared = log_prepared(tmp_path, files, columns={"known_future": "deal"}, data={"join": "plan"})
    assert table_of(prepared).loc[DAYS[49]].isna().all()


DATED = LOG.assign(day=LOG.day.dt.normalize())


@pytest.mark.parametrize("rows", [LOG, DATED, LOG[LOG.shop == "s00"]], ids=["times", "dates", "one shop"])
@pytest.mark.parametrize("days", [1, 28])
def test_a_delivery_that_came_twice_is_refused_with_both_files(tmp_path, rows, days):
    again = rows[rows.day >= DAYS[-days]].sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"Delivered twice") as refusal:
        log_prepared(tmp_path, by_day(rows) | {"export": again})
    assert all(name in str(refusal.value) for name in ("data/export.csv", "data/2024-0"))


@pytest.mark.parametrize("rows", [DATED, DATED.assign(sales=1), DATED.assign(sales=1).iloc[::20]])
def test_equal_rows_count_however_they_are_filed(tmp_path, rows):
    tills = np.random.default_rng(0).integers(0, 2, len(rows))
    files = {f"{name}-{till}": each for till in (0, 1) for name, each in by_day(rows[tills == till]).items()}
    assert table_of(log_prepared(tmp_path, files)).sum(axis=None) == rows.sales.sum()


def months(share):
    draw, times = np.random.default_rng(0), pd.date_range("2021-01-01", periods=41, freq="MS")
    usual = 1000 * (1 + 0.3 * np.sin(np.arange(41) * np.pi / 6)) * np.append(np.ones(40), share)
    return pd.concat(
        pd.DataFrame({"shop": shop, "day": times, "sales": usual * draw.normal(1, 0.05, 41)}) for shop in "abcdef"
    )


LAST_DAY = DATED.day == DAYS[-1]
UNFINISHED = {
    "a running month": (months(0.3), {}, "2024-04-01", "2024-05-01"),
    "a poor month": (months(0.8), {}, "2024-05-01", None),
    "a third of a day": (DATED[~LAST_DAY | (np.arange(len(DATED)) % 3 == 0)], SUMMED, "2024-03-09", "2024-03-10"),
    "a whole day": (DATED, SUMMED, "2024-03-10", None),
    "a late sale": (
        pd.concat([DATED, DATED[-1:].assign(day=pd.Timestamp("2024-03-11"))]),
        SUMMED,
        "2024-03-10",
        "2024-03-11",
    ),
    "one shop ahead": (pd.concat([shops(8, 70), shops(1, 71)[-1:]]), {}, "2024-03-10", "2024-03-11"),
}


@pytest.mark.parametrize(("rows", "data", "end", "left_out"), UNFINISHED.values(), ids=UNFINISHED)
def test_a_last_step_that_is_not_over_is_left_out_and_named(tmp_path, rows, data, end, left_out):
    prepared = prepared_of(tmp_path, {"all": rows}, window={"step": "1d"} if data else {}, data=data)
    assert prepared.step.show(prepared.last_time) == end
    assert prepared.step.show(int(prepared.statistics.ends["last_seen"][0])) == end
    assert len(prepared.notes) == bool(left_out)
    assert all(f"The last step, {left_out}, is left out" in each and "data/all.csv" in each for each in prepared.notes)


SIX_DAYS = shops(6, 105).query("day.dt.day_of_week < 6")
FIVE_DAYS = SIX_DAYS.query("day.dt.day_of_week < 5")
KINDS = {
    "closed on Sundays": (SIX_DAYS, {}, {}),
    "observed": (FIVE_DAYS, {"step": "observed"}, {}),
    "every day": (shops(6, 105), {}, {}),
    "a log": (log_of(6, 105).query("day < '2024-03-20' or day >= '2024-03-22'"), {"step": "1d"}, SUMMED),
}


@pytest.mark.parametrize(("rows", "window", "data"), KINDS.values(), ids=KINDS)
@settings(max_examples=12)
@given(
    day=st.sampled_from([6, 55, 79, 97, 103, 104, 105]) | st.integers(0, 105),
    adds=st.booleans(),
    is_trained=st.booleans(),
)
def test_one_row_of_one_series_changes_no_other(tmp_path_factory, rows, window, data, day, adds, is_trained):
    def prepared(rows, step=None):
        return prepared_of(tmp_path_factory.mktemp("rows"), {"all": rows}, step, window=window, data=data)

    time, rows = DAYS[0] + pd.Timedelta(days=day), rows.reset_index(drop=True)
    there = rows.index[(rows.shop == "s00") & (rows.day.dt.normalize() == time)][:1]
    row = pd.DataFrame({"shop": ["s00"], "day": time + pd.Timedelta(hours=12 if data else 0), "sales": 70})
    changed = pd.concat([rows.drop(there), row]) if adds else rows.drop(there)
    before = prepared(rows)
    after = prepared(changed, before.step if is_trained else None)
    others = [table_of(each, lambda frame: frame.column("sales")).drop(columns="s00") for each in (before, after)]
    pd.testing.assert_frame_equal(*others)
    assert len({tuple(each.step.shift(np.array([each.last_time]), np.arange(9))) for each in (before, after)}) == 1


def test_a_row_off_the_steps_is_named(tmp_path):
    sunday = pd.DataFrame({"shop": ["s00"], "day": pd.Timestamp("2024-03-31"), "sales": 70})
    [note] = prepared_of(tmp_path, {"all": SIX_DAYS, "sunday": sunday}).notes
    assert note.startswith(f"{tmp_path}/data/sunday.csv: the rows at 2024-03-31 are left out")
