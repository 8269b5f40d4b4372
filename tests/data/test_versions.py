"""Joined tables with versions (`columns.issued`), beside a plain search for what each origin knew."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import trainer
from tests.support import NO_SPLIT, write_job
from trainer import InputError, Job
from trainer.data import advice
from trainer.data.leaks import find_leaks
from trainer.data.order import Order
from trainer.data.partition import layout, pieces, routing
from trainer.data.partition.versions import leads_of
from trainer.data.prepare import prepare
from trainer.data.timeline import Step
from trainer.drafting import draft
from trainer.features import preprocessing
from trainer.pipeline.gather import joined, scan_part
from trainer.pipeline.stream import Stream
from trainer.pipeline.views import ScaledView
from trainer.recipes.preview import preview

DAY, HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)
DAYS = pd.date_range("2024-01-01", periods=40)
COLUMNS = {"time": "t", "target": "y", "features": ["y"], "known_future": ["heat"], "issued": "issued"}


def job_of(folder, tables, data=None, columns=None, window=None, **sections):
    files = {name: table.to_csv(index=False) for name, table in tables.items()}
    settings = {"data": {"join": ["weather"]} | (data or {}), "columns": COLUMNS | (columns or {})}
    return write_job(folder, files, **settings | {"window": window or {"length": 2}, "split": NO_SPLIT} | sections)


def examples_of(job):
    return {(each["series"], pd.Timestamp(each["time"])): each["inputs"] for each in preview(job, limit=0)}


def microseconds(*texts):
    return pd.to_datetime(texts, format="ISO8601").as_unit("us").asi8


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(layout, "PARTITION_ROWS", 30)
    monkeypatch.setattr(layout, "BLOCK_ROWS", 1)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 1)
    monkeypatch.setattr(routing, "_BUFFER_BYTES", 1)


def versions_of(draw, times, count, shops=("n", "s")):
    """Versions that are issued from 6 days before their time to 6 days after it, with some empty cells."""
    table = pd.DataFrame({"shop": draw.choice(shops, count), "t": draw.choice(times, count)})
    table["issued"] = table["t"].dt.floor("D") + draw.integers(-24, 24, count) * 6 * HOUR
    for name in ("heat", "wind"):
        table[name] = np.where(draw.random(count) < 0.9, draw.integers(-9, 99, count), np.nan)
    table["sky"] = draw.choice(["clear", "grey", "wet", None], count)
    return table.drop_duplicates(["shop", "t", "issued"])


def known_at(versions, name, origin):
    """Each shop's and time's newest value, of those that were issued before the origin's day was over."""
    known = versions[(versions["issued"] < origin + DAY) & versions[name].notna()]
    return known.sort_values("issued").groupby(["shop", "t"])[name].last()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("seed", range(16))
def test_an_example_holds_what_was_known_at_its_origin(tmp_path, seed):
    draw = np.random.default_rng(seed)
    masks, is_finer, has_observed, by_shop = (bool(seed >> bit & 1) for bit in range(4))
    fill, default, way = draw.choice([0, 1, 5]), draw.random() < 0.3, draw.choice(["mean", "sum", "first", "max"])
    length, lead, horizon = (int(draw.integers(1, most)) for most in (5, 3, 4))
    sales = pd.MultiIndex.from_product([["n", "s"], DAYS], names=["shop", "t"]).to_frame(index=False).assign(y=1.0)
    times = pd.date_range(DAYS[0], DAYS[-1] + 23 * HOUR, freq="8h") if is_finer else DAYS
    versions = versions_of(draw, times, 7 * len(times), ("n", "s") if by_shop else ("n",))
    observed = sales.sample(frac=0.5, random_state=seed)[["shop", "t"]].assign(heat=lambda rows: 100.0 + rows.index)
    written = versions if by_shop else versions.drop(columns="shop")
    tables = {f"weather/{name}.csv": part for name, part in written.groupby(draw.integers(0, 4, len(written)))}
    tables |= {"data/0.csv": sales, "observed.csv": observed}
    data = {"join": ["observed.csv", "weather"] if has_observed else ["weather"]}
    data |= {"aggregate": {"y": "last", "heat": str(way)}} if is_finer else {}
    columns = {
        "series": "shop",
        "features": ["y", "wind"],
        "known_future": ["heat", "sky"],
        "types": {"sky": "category"},
    }
    columns |= {
        "fill": {"heat": int(fill), "wind": 2},
        "minimum": {"heat": 0},
        "defaults": {"heat": 7} if default else {},
    }
    window = {"length": length, "lead": lead, "horizon": horizon, "step": "1d"} | ({"min_length": 1} if masks else {})
    found = examples_of(job_of(tmp_path, tables, data, columns, window))

    expected = {}
    for origin in DAYS[0 if masks else length - 1 : 1 - lead - horizon]:
        days = pd.date_range(origin - (length + 5) * DAY, origin + (lead + horizon - 1) * DAY)
        known = {name: known_at(versions, name, origin) for name in ("heat", "wind", "sky")}
        for shop in ("n", "s"):
            seen = {}
            for name, values in known.items():
                own = values[values.index.get_level_values("shop") == (shop if by_shop else "n")].droplevel("shop")
                own = own.groupby(own.index.floor("D")).agg({"heat": way, "wind": "mean", "sky": "last"}[name])
                if name == "heat" and has_observed:
                    own = observed.query("shop == @shop and t <= @origin").set_index("t")[name].combine_first(own)
                seen[name] = own.reindex(days)
            carried = seen["heat"].ffill(limit=fill) if fill else seen["heat"]
            heat = carried.where((days <= origin) | (not masks), seen["heat"]).clip(lower=0)
            heat = heat.fillna(7).where(days >= DAYS[0]) if default else heat
            inputs = {"heat": heat[6:], "wind": seen["wind"].ffill(limit=2)[6 : 6 + length], "sky": seen["sky"][6:]}
            if masks or (inputs["heat"].notna().all() and inputs["wind"].notna().all()):
                expected[shop, origin] = inputs
    assert found.keys() == expected.keys() and expected
    for key, inputs in expected.items():
        assert found[key]["sky"] == [each if isinstance(each, str) else None for each in inputs["sky"]], key
        for name in ("heat", "wind"):
            np.testing.assert_allclose(np.array(found[key][name], float), inputs[name], rtol=1e-6, err_msg=str(key))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("window", [{}, {"min_length": 1}])
def test_a_network_is_trained_on_the_same_versions_that_are_scored(tmp_path, window):
    draw = np.random.default_rng(0)
    sales = pd.MultiIndex.from_product([["n", "s"], DAYS], names=["shop", "t"]).to_frame(index=False)
    tables = {"data/0.csv": sales.assign(y=np.arange(80.0)), "weather/0.csv": versions_of(draw, DAYS, 900)}
    columns = {"series": "shop", "known_future": ["heat", "sky"], "types": {"sky": "category"}, "calendar": ["weekday"]}
    job = job_of(tmp_path, tables, columns=columns, window={"length": 3, "horizon": 3} | window)
    prepared = prepare(job)
    view, counts = ScaledView(prepared, preprocessing.fit(prepared)), prepared.counts("train")
    scanned, order = joined(list(scan_part(prepared, view, "train"))), Order(counts, 64, 1)
    streamed = Stream(prepared, view, "train", order).take(range(order.steps), range(64))
    real = np.flatnonzero(streamed["_real"])
    real = real[np.argsort(streamed["target"][real, 0, 0])]
    assert len(prepared.blocks) > 4
    for name, values in scanned.items():
        np.testing.assert_array_equal(streamed[name][real], values[np.argsort(scanned["target"][:, 0, 0])])


def load_and_weather(days=200, seed=0):
    """The load follows the heat. Each day has a forecast from the day before, its true value, and a later revision."""
    draw, times = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=days + 1)
    heat = draw.normal(15, 8, days + 1)
    load = pd.DataFrame({"t": times, "y": 1000 + 30 * heat})[:days]
    weather = pd.concat(
        pd.DataFrame({"issued": times + after * DAY, "t": times, "heat": heat + draw.normal(0, error, days + 1)})
        for after, error in ((-1, 4), (0, 0), (2, 0.1))
    )
    return {"data/0.csv": load, "weather/0.csv": weather[weather["issued"] < times[-1]].reset_index(drop=True)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trees", "mlp"])
def test_versions_issued_after_an_origin_change_nothing_at_it(tmp_path, kind):
    tables, origin = load_and_weather(), pd.Timestamp("2024-06-01")
    later = tables["weather/0.csv"]["issued"] > origin
    changed = tables["weather/0.csv"].assign(heat=lambda rows: rows["heat"].mask(later, 500))
    settings = {"model": {"kind": kind, "quantiles": [0.1, 0.9]}, "train": {"epochs": 2, "refit": True}}
    settings |= {
        "window": {"length": 7, "horizon": 2, "min_length": 1},
        "split": {"validation": "20d"},
    }
    forecasts = [
        trainer.backtest(job_of(tmp_path / name, tables | {"weather/0.csv": weather}, **settings), at=["2024-06-01"])[1]
        for name, weather in {"as it was": tables["weather/0.csv"], "changed": changed}.items()
    ]
    pd.testing.assert_frame_equal(*forecasts, check_exact=True)


def test_no_later_version_moves_a_scaler(tmp_path):
    tables = load_and_weather()
    weather, split = tables["weather/0.csv"], {"validation": "2024-06-02", "test": 0}
    known = weather[weather["issued"] < "2024-06-02"].sort_values("issued").groupby("t")["heat"].last()[:"2024-06-01"]
    tables["weather/0.csv"] = weather.assign(heat=weather["heat"].mask(weather["issued"] >= "2024-06-02", 500))
    job = job_of(tmp_path, tables, window={"length": 7}, split=split)
    assert prepare(job).statistics.moments["known_future", "heat"].mean == pytest.approx(known.mean())


@pytest.mark.slow
def test_scores_have_the_errors_of_the_forecast_weather_and_predict_sees_all_that_has_arrived(tmp_path):
    tables = load_and_weather(400)
    tomorrow = tables["weather/0.csv"]["t"].max()
    job = job_of(tmp_path, tables, model={"kind": "trees"}, split={"validation": 0.1, "test": 0.3})
    summary = trainer.train(job)
    assert 70 < summary["test"]["mae"] < 120  # A forecast that is off by 4 degrees allows 86.
    assert summary["taken_as_known"] == []
    late = pd.DataFrame({"issued": [tomorrow + 3 * HOUR], "t": tomorrow, "heat": 35})
    late.to_csv(tmp_path / "weather/1.csv", index=False)
    assert trainer.predict(job)["y"].item() > 1750


@pytest.mark.slow
def test_the_gate_shows_an_older_model_only_what_was_known_too(tmp_path):
    settings = {"model": {"kind": "trees"}, "split": {"validation": 0.1, "test": 0.3}}
    flattered = job_of(tmp_path, load_and_weather(400), {"duplicates": "last"}, {"issued": None}, **settings)
    summary = trainer.train(flattered)
    assert summary["test"]["mae"] < 60 and summary["taken_as_known"] == ["heat"]
    assert "take heat as known exactly" in (tmp_path / "output/runs" / summary["run_id"] / "report.html").read_text()
    result = trainer.backtest(flattered, origins=1)[0]
    assert "take heat as known exactly" in Path(result["report"]).read_text()
    verdict = trainer.train(job_of(tmp_path, {}, **settings))["promotion"]
    assert verdict["promoted"] and verdict["compared"]["current"]["mae"] > 70


@pytest.mark.parametrize(
    ("step", "time", "issued", "lead"),
    [
        ("1d", "2024-03-05", "2024-03-04 23:59", 1),
        ("1d", "2024-03-05", "2024-03-05 00:00", 0),
        ("1d", "2024-03-05", "2024-03-06 00:30", -1),
        ("1h", "2024-03-05 12:00", "2024-03-05 08:59", 4),
        ("1h", "2024-03-05 12:00", "2024-03-05 09:00", 3),
        ("1mo", "2024-03-01", "2024-02-29 23:00", 1),
        ("1mo", "2024-03-01", "2024-03-01", 0),
        ("1mo", "2024-03-31", "2024-03-02", 0),  # March is named by its end, and February's origin knew nothing of it.
        ("1mo", "2024-03-31", "2024-02-29 12:00", 1),
        ("1mo", "2024-03-31", "2024-04-01", -1),
        ("working days", "2024-03-04", "2024-03-01 18:00", 1),
        ("working days", "2024-03-04", "2024-03-03 18:00", 0),  # Friday's step was over by Sunday.
    ],
)
def test_a_version_is_known_from_the_step_that_it_is_issued_in(step, time, issued, lead):
    working = pd.bdate_range("2024-02-01", "2024-04-01").as_unit("us").asi8
    step = Step(DAY.value // 1000, True, observed=working) if step == "working days" else Step.given(step, True)
    assert leads_of(step, microseconds(time), microseconds(issued)).tolist() == [lead]


@pytest.mark.parametrize("form", ["clock", "utc", "parquet", "folders"])
def test_versions_in_local_time_cross_the_hour_that_the_clocks_repeat(tmp_path, form):
    hours = pd.date_range("2024-10-25", "2024-10-30", freq="h", tz="Europe/Berlin")
    runs = {
        issued: pd.DataFrame(
            {
                "t": hours[first + 1 :][:30].tz_localize(None),
                "heat": 1000 * first + np.arange(first + 1, len(hours))[:30],
            }
        )
        for first, issued in list(enumerate(hours))[:-2:7]
    }
    (tmp_path / "weather").mkdir()
    spelt = {"utc": lambda at: at.tz_convert("UTC").isoformat(), "parquet": lambda at: at}
    weather = pd.concat(
        rows.assign(issued=spelt.get(form, lambda at: f"{at:%d.%m.%Y %H:%M}")(at)) for at, rows in runs.items()
    )
    tables = {"data/0.csv": pd.DataFrame({"t": hours.tz_localize(None), "y": 1})}
    if form == "parquet":
        weather.to_parquet(tmp_path / "weather/0.parquet")
    elif form == "folders":
        tables |= {f"weather/issued={at:%Y-%m-%dT%H%%3A%M}/0.csv": rows for at, rows in runs.items()}
    else:
        tables["weather/0.csv"] = weather
    job = job_of(tmp_path, tables, {"timezone": "Europe/Berlin"}, window={"length": 1, "horizon": 20, "min_length": 1})
    found = examples_of(job)
    for at in range(len(hours) - 21):
        assert found[None, hours[at].tz_convert("UTC")]["heat"][1:] == [
            1000 * (at // 7 * 7) + at + ahead for ahead in range(1, 21)
        ]


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        (lambda rows: rows, {"issued": None}, "'issued' says when each became known, set columns.issued"),
        (lambda rows: rows, {"issued": "isued"}, "no table of data.join has that column.*'issued'"),
        (lambda rows: rows, {"issued": "t"}, "has another role"),
        (
            lambda rows: pd.concat([rows, rows[:1].assign(heat=1)]),
            {},
            "line 2 and .*give each its own time in 'issued'",
        ),
        (lambda rows: rows.assign(issued=rows["issued"].mask(rows.index == 3)), {}, "line 5.*issued.*time is empty"),
        (lambda rows: rows.assign(issued=3), {}, "one holds dates and the other numbers"),
    ],
)
def test_a_refusal_names_the_way_out_and_never_the_last_row(tmp_path, change, columns, message):
    tables = load_and_weather(20)
    with pytest.raises(InputError, match=f"(?s){message}") as refusal:
        examples_of(job_of(tmp_path, tables | {"weather/0.csv": change(tables["weather/0.csv"])}, columns=columns))
    assert "duplicates" not in str(refusal.value)


def test_a_job_that_ignores_the_versions_or_has_none_in_time_is_warned(tmp_path):
    def warnings(*arguments, **settings):
        job = job_of(tmp_path, *arguments, window={"length": 2, "min_length": 1}, **settings)
        return " ".join(advice.warnings(prepare(job)) + find_leaks(prepare(job)))

    tables = load_and_weather(60)
    assert not warnings(tables)
    assert "set columns.issued" in warnings(tables, {"duplicates": "last"}, {"issued": None})
    weather = tables["weather/0.csv"].query("issued >= t")
    assert "'heat' was issued ahead of its time in 0% of the rows" in warnings({"weather/0.csv": weather})


@pytest.mark.parametrize(("name", "ends_with_data"), [("issued", False), ("stand", False), ("issued", True)])
def test_init_drafts_the_time_of_issue(tmp_path, monkeypatch, name, ends_with_data):
    load, weather = load_and_weather().values()
    weather = weather[weather["t"] <= load["t"].max()] if ends_with_data else weather
    tables = {
        f"weather/{at:%d-%b}.csv": rows.rename(columns={"issued": name}) for at, rows in weather.groupby("issued")
    }
    job_of(tmp_path, tables | {"data/0.csv": load})
    monkeypatch.chdir(tmp_path)
    job = Job(**yaml.safe_load(draft(["data"], ["data.join=weather"])))
    assert (job.columns.issued, job.columns.known_future, job.data.duplicates) == (name, ("heat",), "error")


def test_memory_is_planned_for_the_versions(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "PARTITION_BYTES", 100_000)
    hours = pd.date_range("2024-01-01", periods=600, freq="h")
    weather = pd.concat(
        pd.DataFrame({"issued": hours - lead * HOUR, "t": hours, "heat": lead}) for lead in range(1, 33)
    )
    tables = {"data/0.csv": pd.DataFrame({"t": hours, "y": 1}), "weather/0.csv": weather}
    job = job_of(tmp_path, tables, window={"length": 2, "horizon": 2})
    assert max(each["rows"] for each in prepare(job).partitioned.partitions) * 32 * 44 < 200_000
