"""Static tables, joined tables and plans, beside pandas."""

import numpy as np
import pandas as pd
import pytest

import trainer
from benchmarks.reading import preparing
from tests.support import NO_SPLIT, shardfit, write_job
from tests.support.joined import DAYS, crossed, world
from tests.support.logs import table_of
from trainer import InputError, storage
from trainer.commands.check import text
from trainer.data.listing import Listing, list_files
from trainer.data.prepare import prepare
from trainer.recipes.check import check
from trainer.recipes.session import Options
from trainer.recipes.train import train
from trainer.tensorflow_import import keras

END, HORIZON = DAYS[59], 3
TABLES = {"static": ["shops.csv", "items.csv"], "join": ["weather", "prices", "feasts.csv"]}
COLUMNS = {
    "series": ["shop", "item"],
    "time": "t",
    "target": "y",
    "features": ["y", "wind"],
    "static": ["area", "kind"],
    "known_future": ["rain", "price", "feast"],
    "types": {"kind": "category"},
}


def job_of(folder, tables, data=None, columns=None, window=None, **sections):
    files = {name: table.to_csv(index=False) for name, table in tables.items()}
    window = {"length": 4, "horizon": HORIZON} | (window or {})
    settings = {"data": TABLES | (data or {}), "columns": COLUMNS | (columns or {}), "window": window}
    return write_job(folder, files, **settings | {"split": NO_SPLIT} | sections)


def rows_of(job, plan=None):
    return table_of(prepare(job, list_files(job, plan)))


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("seed", range(6))
def test_the_joins_give_what_pandas_does(tmp_path, seed):
    draw, tables, files = np.random.default_rng(seed), world(seed), {}
    for name in ("data/0.csv", "weather/0.csv", "prices/0.csv"):
        table = tables[name] = tables[name][(draw.random(len(tables[name])) < 0.9) | (tables[name]["t"] == END)]
        by = [table["shop"], table["t"].dt.day // 8, draw.integers(0, 5, len(table))][draw.integers(3)]
        files |= {name.replace("0", str(key)): part.sample(frac=1, random_state=0) for key, part in table.groupby(by)}
    tables["items.csv"] = tables["items.csv"][: 1 + seed % 2]
    files |= {name: table for name, table in tables.items() if "/" not in name}
    window, data = [({}, {}), ({"min_length": 1}, {}), ({"step": "1d"}, {"gaps": "fill"})][seed % 3]
    job = job_of(tmp_path, files, data, window=window)

    sales = tables.pop("data/0.csv")
    expected = crossed(shop=list("nsw"), item=list("xz"), t=DAYS[: 60 + HORIZON]).merge(sales, how="left")
    begun = expected["y"].notna().groupby([expected["shop"], expected["item"]]).cummax()
    expected = expected[begun if data else expected["y"].notna() | (expected["t"] > END)]
    for table in tables.values():
        expected = expected.merge(table, how="left")
    past = expected["t"] <= END
    expected["wind"] = expected["wind"].where(past)  # it is not known ahead
    found = rows_of(job).reset_index()
    assert found["id"].tolist() == (expected["shop"] + "\x1f" + expected["item"]).tolist()
    pd.testing.assert_frame_equal(found[found.columns[1:]], expected[found.columns[1:]], check_dtype=False)

    lacking = {"weather": expected["rain"][past].isna().sum(), "prices": expected["price"][past].isna().sum()}
    unmatched = {name.rpartition("/")[2]: count for name, count in check(job)["unmatched"].items()}
    assert unmatched == lacking | ({} if seed % 2 else {"items.csv": 3})


def test_keys_without_a_match_are_shown(tmp_path):
    tables = world()
    tables["shops.csv"], tables["weather/0.csv"] = tables["shops.csv"][1:], tables["weather/0.csv"].drop(75)
    tables["feasts.csv"] = tables["feasts.csv"][::9]
    shown = text(check(job_of(tmp_path, tables, columns={"defaults": {"feast": 0}})))
    assert "shops.csv has no row for 2 of the 6 series: shop 'n'." in shown
    assert "weather/0.csv has no match for 2 rows, such as those for shop 's' at 2024-01-06." in shown
    assert "318  " in shown and "feasts.csv has no match" not in shown


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("shops.csv", lambda table: pd.concat([table, table[1:2].assign(area=0)]), r"lines 3 and 5: shop 's' has two"),
        ("shops.csv", lambda table: table.assign(shop=["N", "S", "w"]), "no row for 4 of the 6 series"),
        ("shops.csv", lambda table: table.rename(columns={"shop": "store"}), "no column 'shop' or 'item'"),
        ("shops.csv", lambda table: table.assign(kind="big"), "both have a column 'kind'"),
        (
            "weather/0.csv",
            lambda table: pd.concat([table, table[1:2].assign(rain=0)]),
            r"two rows for shop 'n' at 2024-01-02 that differ in 'rain', at \S+0.csv, line 3 and \S+0.csv, line 212",
        ),
        ("weather/0.csv", lambda table: table.rename(columns={"t": "day"}), "no column 't' to be joined on"),
        ("weather/0.csv", lambda table: table.assign(shop=table["shop"].str.upper()), "matches no row at all"),
        ("weather/0.csv", lambda table: table.assign(t=range(len(table))), "are dates, and those in .* are numbers"),
        ("feasts.csv", lambda table: table.assign(t=pd.date_range(DAYS[0], periods=70, freq="h")), "a row each 1h"),
        ("feasts.csv", lambda table: table.rename(columns={"feast": "party"}), "has none of the columns"),
        ("feasts.csv", lambda table: table[:0], "no rows in"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, name, change, message):
    tables = world()
    with pytest.raises(InputError, match=message):
        check(job_of(tmp_path, tables | {name: change(tables[name])}))


def test_hours_of_weather_are_aggregated_like_the_data(tmp_path):
    hours = crossed(shop=list("nsw"), t=pd.date_range(DAYS[0], DAYS[61] + pd.Timedelta(hours=5), freq="h"))
    tables = world() | {"weather/0.csv": hours.assign(rain=1, wind=hours["t"].dt.hour)}
    job = job_of(tmp_path, tables, {"aggregate": {"y": "sum", "rain": "sum"}}, window={"step": "1d"})
    np.testing.assert_array_equal(rows_of(job)[["rain", "wind"]][-4:], [[24, 11.5], [24, np.nan], *[[np.nan] * 2] * 2])
    assert "The last step, 2024-03-02, is left out" in check(job)["warnings"][0]


def test_the_data_goes_before_a_table_and_a_plan_before_both(tmp_path):
    tables = world()
    tables["data/0.csv"]["price"] = np.where(tables["data/0.csv"]["t"] == END, np.nan, 500)
    tables["prices/0.csv"]["price"] = 600
    plan = pd.DataFrame({"item": ["z", "z", "z", "q"], "t": DAYS[[59, 61, 62, 61]], "price": 700, "prize": 1})
    job = job_of(tmp_path, tables | {"plan.csv": plan})
    prepared = prepare(job, list_files(job, str(tmp_path / "plan.csv")))
    prices = table_of(prepared)["price"]
    np.testing.assert_array_equal(prices["n\x1fx"][-5:], [500, 600, 600, 600, np.nan])
    np.testing.assert_array_equal(prices["n\x1fz"][-5:], [500, 600, 600, 700, 700])
    assert "'prize'" in prepared.notes[0] and "1 rows of the plan are for no series" in prepared.notes[1]
    plan[:1].to_csv(tmp_path / "plan.csv")
    with pytest.raises(InputError, match="no row for any of the series in the steps after 2024-02-29"):
        rows_of(job, str(tmp_path / "plan.csv"))


def test_rows_without_a_window_are_joined_too(tmp_path):
    tables, columns = world(), {"series": ["shop", "item"], "time": "t", "target": "y", "features": ["rain", "price"]}
    files = {name: table.to_csv(index=False) for name, table in tables.items()}
    found = rows_of(write_job(tmp_path, files, data={"join": ["weather", "prices"]}, columns=columns))
    expected = tables["data/0.csv"].merge(tables["weather/0.csv"]).merge(tables["prices/0.csv"])
    np.testing.assert_array_equal(found, expected[["rain", "price"]])


def test_a_new_file_of_a_table_is_the_only_one_read(tmp_path, monkeypatch):
    job = job_of(tmp_path, world())
    assert np.isnan(rows_of(job)["price"].iloc[-1])
    crossed(shop=["w"], item=["z"], t=DAYS[62:63], price=[7]).to_csv(tmp_path / "prices/1.csv")
    fetched, fetch = [], storage.fetched
    monkeypatch.setattr(storage, "fetched", lambda file: fetched.append(file.name) or fetch(file))
    assert (rows_of(job)["price"].iloc[-1], fetched) == (7, ["1"])


def test_a_listing_of_an_earlier_release_has_one_static_table(tmp_path):
    listing = list_files(job_of(tmp_path, world(), {"static": "shops.csv", "join": None}))
    stored = listing.to_json()
    assert Listing.from_json({"files": stored["files"], "static": stored["static"][0], "held": {}}) == listing


def the_plan_itself(spec):
    """Predicts the known future as it is."""
    return keras.Model(spec.inputs, spec.inputs["known_future"][:, -HORIZON:])


@pytest.mark.slow
def test_a_forecast_follows_the_joined_table_or_a_plan(tmp_path):
    tables, model = world(), {"kind": "tests.data.test_joins:the_plan_itself"}
    settings = {"model": model, "scaling": {"method": "none"}, "train": {"epochs": 0}, "split": {"validation": 0}}
    job = job_of(tmp_path, tables, {"join": "weather"}, {"known_future": "rain"}, {"min_length": 1}, **settings)
    trainer.train(job)
    rain = tables["weather/0.csv"].set_index(["shop", "t"])["rain"]
    forecast = trainer.predict(job)
    assert forecast["t"].tolist() == [*DAYS[60:63]] * 6
    np.testing.assert_allclose(forecast["y"], rain[list(zip(forecast["shop"], forecast["t"], strict=True))])

    plan = pd.DataFrame({"shop": "s", "t": DAYS[61:63], "rain": 0})
    expected = forecast["y"].mask((forecast["shop"] == "s") & (forecast["step"] > 1), 0)
    np.testing.assert_allclose(trainer.predict(job, plan=plan)["y"], expected)
    plan.to_csv(tmp_path / "plan.csv", index=False)
    shardfit("predict", tmp_path / "job.yaml", "--plan", tmp_path / "plan.csv", "--to", tmp_path / "if.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "if.csv")["y"], expected)

    assert train(job, Options(if_changed=True))["status"] == "unchanged"
    tables["weather/0.csv"].assign(rain=1).to_csv(tmp_path / "weather/0.csv")
    assert train(job, Options(if_changed=True))["promotion"]["compared"]["examples"]


def test_two_workers_make_what_one_does(tmp_path):
    tables = world()
    log = pd.concat([tables.pop("data/0.csv")] * 3, keys=[9, 12, 18], names=["hour"]).reset_index("hour")
    log = log.assign(t=log["t"] + pd.to_timedelta(log.pop("hour"), "h"))[:-121].sample(frac=1, random_state=0)
    tables |= {f"data/{number}.csv": log[number::5] for number in range(5)}
    shared, alone = (
        job_of(tmp_path / name, tables, {"aggregate": {"y": "sum"}}, window={"step": "1d"}) for name in "ab"
    )
    preparing(tmp_path / "a/job.yaml", [{}, {}])
    written = set((tmp_path / "a/output/cache/partitions").iterdir())
    pd.testing.assert_frame_equal(rows_of(shared), rows_of(alone))
    assert set((tmp_path / "a/output/cache/partitions").iterdir()) == written


@pytest.mark.parametrize(
    ("times", "table", "window", "future"),
    [
        (DAYS[:61][DAYS[:61].day_of_week < 5], DAYS, {"min_length": 1}, ["03-04", "03-05", "03-06"]),
        (
            pd.date_range("2022-01", periods=25, freq="ME"),
            pd.date_range("2022-01", periods=40, freq="ME"),
            {},
            ["02-29", "03-31", "04-30"],
        ),
        (DAYS[:60], DAYS[:62], {"lead": 0, "horizon": 1}, ["03-01", "03-02"]),
    ],
    ids=["working days", "months", "lead 0"],
)
def test_the_future_keeps_to_the_datas_steps(tmp_path, times, table, window, future):
    files = {"data/0.csv": crossed(t=times).assign(y=1), "rain.csv": crossed(t=table).assign(rain=2)}
    inputs = {"features": "rain", "known_future": []} if "lead" in window else {"features": "y", "known_future": "rain"}
    columns = {"series": [], "static": [], "types": {}} | inputs
    found = rows_of(job_of(tmp_path, files, {"static": [], "join": "rain.csv"}, columns, window))["rain"][""]
    assert found[found.index > times[-1]].to_dict() == {pd.Timestamp(f"2024-{day}"): 2 for day in future}
