"""`predict --issue`, `track` and `plot`, night after night."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import trainer
from tests.support import assert_close, shardfit, write_job
from tests.support.nights import HORIZON, SALES, SHOPS, Nights, day
from trainer.cluster.team import Team
from trainer.config.times import DAY, HOUR, MILLION
from trainer.data.timeline import Step
from trainer.errors import InputError, ShardfitError
from trainer.formats.values.zones import Zone
from trainer.recipes.predict import prepare_for
from trainer.runs import archive_file, registry, revisions
from trainer.runs.archive import Archive, name_of
from trainer.runs.archive_file import Issue
from trainer.runs.night import Night
from trainer.runs.run import Run
from trainer.runs.trained import Trained

NIGHTS = 6


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Nights.trained(tmp_path_factory.mktemp("trained"))


@pytest.fixture
def nights(trained, tmp_path):
    return trained.copy(tmp_path)


@pytest.fixture(scope="module")
def week(trained, tmp_path_factory):
    """A forecast has been issued in each night. Tests may add nights."""
    nights = trained.copy(tmp_path_factory.mktemp("week"))
    for night in range(1, NIGHTS + 1):
        nights.deliver(night)
        assert nights.issue()["warnings"] == []
    return nights


def test_an_issue_stores_what_predict_writes_once(nights):
    nights.deliver(1)
    first = nights.issue(to=str(nights.folder / "{origin}.csv"))
    assert (first["origin"], first["version"], first["series"], first["outcome"]) == ("2024-04-30", 1, SHOPS, "stored")
    plain, copy = trainer.predict(nights.job), pd.read_csv(nights.folder / "2024-04-30.csv")
    assert list(copy) == ["series", "time", *list(plain)[2:], "origin", "version"]
    stored = nights.archive()
    assert (set(stored.origin), set(stored.origin_time), set(stored.version)) == ({day(1)}, {day(1)}, {1})
    for column in (copy["sales:q0.9"], stored.sales_q90):
        assert_close(column, plain["sales:q0.9"], 1e-6)
    assert "origin" not in pq.read_schema(first["archive"]).names

    before = nights.files("forecasts")
    assert nights.issue()["outcome"] == "unchanged"
    assert (nights.files("forecasts"), nights.files("tracking/replaced")) == (before, {})

    nights.deliver(1, lambda rows: rows.assign(sales=rows.sales * 1.2))
    assert nights.issue()["outcome"] == "replaced"
    assert list(nights.files("tracking/replaced").values()) == list(before.values())
    assert_close(nights.archive().sales, trainer.predict(nights.job).sales, 1e-6)


def test_another_unit_is_refused_until_it_is_corrected_or_forced(nights, pushed):
    nights.deliver(1)
    nights.issue(pushgateway="gateway")
    standing, broken = nights.files("forecasts"), nights.deliver(2, lambda rows: rows.assign(sales=rows.sales * 1000))
    done = shardfit("predict", nights.folder / "job.yaml", "--issue", "--to", nights.folder / "out.csv", status=2)
    assert str(broken) in done.stderr
    assert "from 2024-04-30 still stands" in done.stderr
    assert not (nights.folder / "out.csv").exists()
    nights.deliver(3)
    with pytest.raises(InputError, match=r"night-2\.csv: at 2024-05-01, 20 of 20 values"):
        nights.issue(pushgateway="gateway")
    assert nights.files("forecasts") == standing
    assert [each["shardfit_forecast_refused"] for each in pushed] == [0, 1]
    assert len(pushed[1]) == 1, "a refusal must leave the last issue's figures standing"
    assert "times the usual" in nights.issue(force=True)["warnings"][0]


@pytest.fixture
def pushed(monkeypatch):
    pushes = []

    def push(gateway, job, registry, group, timeout):
        assert (job, group) == ("shardfit", {"name": "test", "command": "predict"})
        samples = [sample for metric in registry.collect() for sample in metric.samples]
        pushes.append({" ".join([each.name, *each.labels.values()]): each.value for each in samples})

    for name in ("push_to_gateway", "pushadd_to_gateway"):
        monkeypatch.setattr(f"trainer.monitoring.forecasts.{name}", push)
    return pushes


def scaled(factor, shops=SHOPS):
    return lambda rows: rows.assign(sales=rows.sales * np.where(rows.index < shops, factor, 1))


YESTERDAY = SALES[SALES.day == day(0)].sales.to_numpy()
DELIVERIES = {
    "thousands": (scaled(0.001), "refused", "times the usual"),
    "cents": (scaled(100), "refused", "times the usual"),
    "a third in another unit": (scaled(1000, 7), "refused", "7 of 20 values"),
    "all zeros": (scaled(0), "refused", "20 of 20 values of 'sales' are 0"),
    "yesterday again": (lambda rows: rows.assign(sales=YESTERDAY), "refused", "stale"),
    "five shops again": (lambda rows: rows.assign(sales=YESTERDAY)[:5], "refused", "5 of 5 values"),
    "a fifth of the shops": (lambda rows: rows[:4], "refused", "only 4 series"),
    "half are zeros": (scaled(0, 10), "warned", "10 of 20 values of 'sales' are 0"),
    "half of the shops": (lambda rows: rows[:10], "warned", "only 10 series"),
    "a rush": (scaled(6), "warned", "times the usual"),
    "one wild cell": (scaled(1e6, 1), "warned", "in the series 's00' at"),
    "a promotion": (scaled(30, 1), "fit", ""),
    "one closed shop": (scaled(0, 1), "fit", ""),
    "a good day": (scaled(1.8), "fit", ""),
}


@pytest.mark.parametrize(("change", "outcome", "words"), DELIVERIES.values(), ids=DELIVERIES)
def test_the_check_of_a_delivery(nights, change, outcome, words):
    path, output = nights.deliver(1, change), nights.job.output
    model = Trained.load(Run(output, registry.current(output).run_id))
    try:
        (night := Night(model, prepare_for(model, nights.job), Team())).decide(force=False)
        said = " ".join(night.warnings(revisions.together([])))
        assert outcome == ("warned" if said else "fit"), said
    except InputError as error:
        said = str(error)
        assert outcome == "refused", said
    assert words in said
    assert (str(path) in said) == bool(words)


def with_actuals(nights):
    rows = pd.concat(pd.read_csv(path, parse_dates=["day"]) for path in (nights.folder / "data").iterdir())
    rows = rows.rename(columns={"shop": "series", "day": "time", "sales": "y"})
    joined = nights.archive().merge(rows, on=["series", "time"])
    return joined.assign(error=joined.sales - joined.y), rows


def test_track_agrees_with_pandas_on_the_archive(week):
    result, (rows, actual) = json.loads(shardfit("track", week.folder / "job.yaml").stdout), with_actuals(week)
    issued = result["issued"]
    assert issued["mae"] == pytest.approx(rows.error.abs().mean(), rel=1e-5)
    assert issued["relative_bias"] == pytest.approx(rows.sales.sum() / rows.y.sum() - 1, abs=1e-6)
    assert issued["coverage"] == pytest.approx(rows.y.between(rows.sales_q10, rows.sales_q90).mean())
    assert issued["per_step"]["mae"] == pytest.approx(list(rows.error.abs().groupby(rows.step).mean()), rel=1e-5)
    assert issued["per_series"]["s07"]["bias"] == pytest.approx(rows[rows.series == "s07"].error.mean(), abs=1e-4)
    by_origin = [each["issued"] and each["issued"]["mae"] for each in result["origins"]]
    assert by_origin.pop() is None
    assert by_origin == pytest.approx(list(rows.error.abs().groupby(rows.origin).mean()), rel=1e-5)

    wide = actual.pivot(index="time", columns="series", values="y")
    last_week = rows.merge(wide.shift(7).stack().rename("lagged").reset_index())
    assert result["baseline"]["name"] == "seasonal lag 7"
    assert result["baseline"]["mae"] == pytest.approx((last_week.lagged - last_week.y).abs().mean(), rel=1e-5)
    scales = wide.diff(7).abs().expanding().mean().rename_axis("origin").stack().rename("scale").reset_index()
    rows = rows.merge(scales)
    assert issued["mase"] == pytest.approx((rows.error.abs() / rows.scale).groupby(rows.series).mean().mean(), rel=1e-4)

    stored = week.archive()
    pairs = stored.merge(stored.assign(step=stored.step - 1), on=["series", "time", "step"], suffixes=("", "_before"))
    revision = (pairs.sales - pairs.sales_before).abs().sum() / pairs.sales_before.abs().sum()
    assert result["revision"] == pytest.approx(revision, rel=1e-5)
    page = (week.folder / "output/tracking/report.html").read_text()
    assert all(words in page for words in ("2024-05-05", "Best series", "step ahead", "Revision"))


def test_only_open_origins_are_read_again_and_those_whose_actuals_were_corrected(week, monkeypatch):
    trainer.track(week.job)
    reads, read = [], Archive.read
    monkeypatch.setattr(Archive, "read", lambda self, name: reads.append(name) or read(self, name))
    week.deliver(NIGHTS + 1)
    week.issue()
    assert set(reads) == {f"{day(NIGHTS + 1 - back):%F}" for back in range(HORIZON + 1)}

    reads.clear()
    week.deliver(2, scaled(1.5))
    assert trainer.track(week.job)["issued"]["mae"] == pytest.approx(with_actuals(week)[0].error.abs().mean(), rel=1e-5)
    assert {name for name in reads if name < f"{day(NIGHTS + 1 - HORIZON):%F}"} == {f"{day(1):%F}"}
    week.deliver(2)


def test_the_live_scores_are_pushed_beside_the_tests(week, pushed):
    issued = week.issue(pushgateway="gateway")
    [metrics], summary = pushed, Run(week.job.output, issued["run_id"]).read("summary")
    assert metrics["shardfit_forecast_score mae live"] == pytest.approx(with_actuals(week)[0].error.abs().mean(), 1e-5)
    assert metrics["shardfit_forecast_score coverage test"] == summary["test"]["coverage"]
    assert (metrics["shardfit_forecast_series"], metrics["shardfit_forecast_interval_seconds"]) == (SHOPS, 86_400)
    assert metrics["shardfit_forecast_issued_timestamp_seconds"] <= os.path.getmtime(issued["archive"])


def test_data_that_has_not_moved_since_last_night_is_called_stale(nights):
    os.utime(nights.issue()["archive"], (0, 0))
    [warning] = nights.issue()["warnings"]
    assert warning.startswith("The data is stale: it still ends at 2024-04-29, as it did at the last issue.")


def test_plot_draws_the_past_the_issued_forecasts_and_the_coming_one(week):
    past, *issued, coming = trainer.plot(week.job, "s03").axes[0].lines
    stored = week.archive().query("series == 's03'").sort_values(["origin", "step"])
    assert_close(np.concatenate([line.get_ydata() for line in (*issued, coming)]), stored.sales, 1e-6)
    sales = SALES[(SALES.shop == "s03") & (SALES.day <= stored.origin.max())].sales
    assert_close(past.get_ydata(), sales[-len(past.get_ydata()) :], 1e-6)
    shardfit("plot", week.folder / "job.yaml", "--series", "s03", "--to", week.folder / "s03.png")
    assert (week.folder / "s03.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="Did you mean 's03'"):
        trainer.plot(week.job, "S03")


def test_plot_needs_no_issue_and_track_says_that_it_does(nights):
    _, coming = trainer.plot(nights.job, "s00").axes[0].lines
    assert_close(coming.get_ydata(), trainer.predict(nights.job).sales[:HORIZON], 1e-6)
    with pytest.raises(InputError, match="No forecast has been issued"):
        trainer.track(nights.job)


def test_what_cannot_be_issued_is_refused(nights, tmp_path):
    with pytest.raises(InputError, match="keeps a file of its own"):
        nights.issue(to=f"{nights.job.output}/forecasts/origin=2024-01-01/mine.csv")
    table = write_job(tmp_path / "table", {"data/a.csv": "x,y\n1,2\n"}, columns={"target": "y", "features": "x"})
    with pytest.raises(InputError, match="has no window"):
        trainer.recipes.issue.issue(table, trainer.recipes.issue.Options())
    assert "leave out --part" in shardfit("predict", "job.yaml", "--issue", "--part=test", status=2).stderr


def forecast(value):
    return {
        ("series", "Origin"): pa.array(["JFK"]),
        ("value", "y"): pa.array([float(value)]),
        ("origin",): pa.array([5]),
    }


ISSUE = Issue(5 * MILLION, 1, "run", "last value", started=0, first_issued=0)


def test_of_racing_runs_the_latest_listing_counts_and_none_is_lost(tmp_path):
    archive, order = Archive(str(tmp_path)), np.random.RandomState(0).permutation(12).tolist()
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda at: archive.store("5", replace(ISSUE, started=at), forecast(at)), order))
    [kept] = (path for path in (tmp_path / "forecasts").rglob("*") if path.is_file())
    assert pq.ParquetFile(kept).read().to_pydict() == {"Origin_": ["JFK"], "y": [11], "origin_time": [5]}
    aside = [pq.ParquetFile(path).read()["y"][0].as_py() for path in (tmp_path / "tracking").rglob("*.parquet")]
    assert sorted(aside) == list(range(11))


def test_at_no_moment_does_the_archive_hold_another_file_or_lack_a_forecast(tmp_path, monkeypatch):
    """A kill leaves what is on the disk at that moment, and every write syncs before it shows."""
    archive, sync, moments = Archive(str(tmp_path)), os.fsync, []

    def look(file):
        sync(file)
        files = [path for path in (tmp_path / "forecasts").rglob("*") if path.is_file()]
        moments.append([pq.ParquetFile(path).read()["y"][0].as_py() for path in files])

    monkeypatch.setattr(os, "fsync", look)
    archive.store("5", ISSUE, forecast(1))
    archive.store("5", ISSUE, forecast(2))
    assert moments == [[], [1], [1]]


def test_a_later_format_and_a_damaged_file_are_refused(tmp_path, monkeypatch):
    archive = Archive(str(tmp_path))
    with monkeypatch.context() as later:
        later.setattr(archive_file, "FORMAT", 3)
        archive.store("5", ISSUE, forecast(1))
    with pytest.raises(ShardfitError, match="Upgrade shardfit"):
        archive.read("5")
    (tmp_path / "forecasts/origin=5/forecast.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"origin=5/forecast\.parquet is damaged"):
        archive.store("5", ISSUE, forecast(2))


MIDNIGHT = int(pd.Timestamp("2026-01-05", tz="Asia/Tokyo").timestamp()) * MILLION


@pytest.mark.parametrize(
    ("origin", "step", "name"),
    [
        (MIDNIGHT, Step(DAY, True, zone=Zone.named("Asia/Tokyo")), "2026-01-05"),
        (MIDNIGHT, Step(HOUR, True, zone=Zone.named("Asia/Tokyo")), "20260104T150000Z"),
        (MIDNIGHT + 250_000, Step(250_000, True), "20260104T150000.250000Z"),
        (120 * MILLION, Step(MILLION, False), "120"),
        (-1_500_000, Step(500_000, False), "-1.5"),
    ],
)
def test_an_origins_folder_names_its_time(tmp_path, origin, step, name):
    assert name_of(origin, step) == name
    Archive(str(tmp_path)).store(name, ISSUE, forecast(1))
    assert [each.origin for each in Archive(str(tmp_path)).origins(step)] == [origin]
