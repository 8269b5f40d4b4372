"""Zones, working days and holidays through a trained model, its forecast file and its SavedModel."""

import json
import logging
import subprocess
import sys

import holidays
import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import ROOT, assert_close
from tests.support.zones import BERLIN, job_of
from trainer.config.sections import Columns
from trainer.features.calendar import CalendarInputs
from trainer.recipes.predict import predict
from trainer.serving.served import Served
from trainer.tensorflow_import import tf

SMALL = {
    "model": {"kind": "mlp", "units": 32, "layers": 1, "dropout": 0},
    "train": {"epochs": 12, "batch_size": 32, "learning_rate": 0.02},
    "split": {"validation": 0.1, "test": 0.1},
}
BAVARIA = holidays.country_holidays("DE", subdiv="BY", years=range(2015, 2030))


def forecast(job, to, files=()):
    predict(job, str(to), [str(file) for file in files])
    return pd.read_parquet(to) if to.suffix == ".parquet" else pd.read_csv(to, dtype={"time": str})


@pytest.mark.parametrize("zone", ["", BERLIN, "America/St_Johns", "+05:30"])
def test_calendar_inputs_follow_the_local_clock_in_numpy_and_in_the_graph(zone):
    seconds = np.random.default_rng(0).integers(1_450_000_000, 1_850_000_000, (500, 8))
    local = pd.to_datetime(seconds.ravel(), unit="s", utc=True).tz_convert(zone or "UTC")
    columns = Columns(target="y", calendar=["hour", "weekday"], holidays=["DE-BY"])
    inputs = CalendarInputs(zone)(columns, seconds)
    hours = local.hour + local.minute / 60 + local.second / 3600
    np.testing.assert_allclose(inputs[..., 0].ravel(), np.sin(2 * np.pi * hours / 24), atol=1e-6)
    np.testing.assert_allclose(inputs[..., 8].ravel(), np.sin(2 * np.pi * (local.day_of_week - 3) / 7), atol=1e-6)
    assert inputs[..., -1].ravel().tolist() == [day in BAVARIA for day in local.date]
    np.testing.assert_allclose(CalendarInputs(zone)(columns, tf.constant(seconds), tf), inputs, atol=1e-6)


@pytest.mark.parametrize(("frequency", "step"), [("W", {"days": 7}), ("M", {"months": 1})])
def test_longer_steps_count_their_holidays(frequency, step):
    periods = pd.period_range("2020-01-01", "2023-12-31", freq=frequency)
    counts = CalendarInputs(**step)(Columns(target="y", holidays="DE-BY"), periods.start_time.as_unit("s").asi8)
    theirs = pd.to_datetime(list(BAVARIA)).to_period(frequency).value_counts()
    assert counts[:, 0].tolist() == theirs.reindex(periods, fill_value=0).tolist()


@pytest.mark.slow
def test_weekdays_are_forecast_for_weekdays_or_for_the_rows_given(tmp_path, caplog):
    days = pd.bdate_range("2023-01-02", "2026-10-30")
    rows = pd.DataFrame({"t": days, "y": np.where(days.day_of_week == 0, 100, 10)})
    columns = {"time": "t", "target": "y", "features": "y", "calendar": "weekday"}
    job = job_of(tmp_path, rows, columns=columns, window={"length": 2, "horizon": 5, "step": "observed"}, **SMALL)
    trainer.train(job)
    with caplog.at_level(logging.WARNING):
        table = forecast(job, tmp_path / "next.csv")
    assert (table.time.tolist(), caplog.text) == ([f"2026-11-0{day}" for day in range(2, 7)], "")
    np.testing.assert_allclose(table.y, [100, 10, 10, 10, 10], atol=5)

    given = ["2026-11-02", "2026-11-03", "2026-11-04", "2026-11-05", "2026-11-09"]
    pd.concat([rows[-9:], pd.DataFrame({"t": pd.to_datetime(given)})]).to_csv(tmp_path / "given.csv", index=False)
    assert forecast(job, tmp_path / "next.csv", [tmp_path / "given.csv"]).time.tolist() == given

    rows[:400][np.random.default_rng(0).random(400) < 0.5].iloc[::2].assign(
        t=lambda each: each.t + pd.Timedelta("1D")
    ).to_csv(tmp_path / "odd.csv", index=False)
    with caplog.at_level(logging.WARNING):
        assert forecast(job, tmp_path / "next.csv", [tmp_path / "odd.csv"]).time.isna().all()
    assert caplog.text.count("add rows for the future times") == 1


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Generated: 10 on holidays, 60 on Saturdays, and 100 on other days."""
    folder, days = tmp_path_factory.mktemp("shop"), pd.date_range("2017-01-01", "2023-10-26", tz=BERLIN)
    sold = np.where([day in BAVARIA for day in days.date], 10, np.where(days.day_of_week == 5, 60, 100))
    rows = pd.DataFrame({"t": [day.isoformat() for day in days], "y": sold})
    columns = {"time": "t", "target": "y", "calendar": "weekday", "holidays": "DE-BY"}
    job = job_of(folder, rows, columns=columns, window={"length": 1, "horizon": 6}, **SMALL)
    trainer.train(job)
    return folder, job, rows


def test_local_days_and_holidays_are_forecast_in_their_zone(shop):
    folder, job, rows = shop
    days = pd.date_range("2023-10-27", periods=6, tz=BERLIN)
    table = forecast(job, folder / "next.csv")
    assert table.time.tolist() == [str(day) for day in days]
    np.testing.assert_allclose(table.y, [100, 60, 100, 100, 100, 10], atol=12)

    rows[-1:].to_csv(folder / "last.csv", index=False)
    typed = forecast(job, folder / "next.parquet", [folder / "last.csv"])
    assert (str(typed.time.dt.tz), typed.time.tolist()) == (BERLIN, days.tolist())
    rows[-1:].assign(t="2023-10-26").to_csv(folder / "last.csv", index=False)
    plain = forecast(job, folder / "next.csv", [folder / "last.csv"])
    assert plain.time.tolist() == [str(day.date()) for day in days]
    assert_close([typed.y, plain.y], [table.y] * 2, 1e-5)


@pytest.mark.slow
def test_the_saved_model_needs_no_library_for_zones_or_holidays(shop):
    folder, job, _ = shop
    seconds = pd.date_range("2023-10-26", periods=7, tz=BERLIN, unit="s").asi8
    request = {"shop": [str(folder / "output/models/1"), {"t": [seconds.tolist()]}]}
    done = subprocess.run(
        [sys.executable, ROOT / "tests/support/serve.py"],
        input=json.dumps(request),
        capture_output=True,
        text=True,
        check=True,
    )
    assert_close(json.loads(done.stdout)["shop"]["y"], [forecast(job, folder / "next.csv").y], 1e-5)


def test_a_served_model_can_be_asked_as_if_no_holiday_lay_ahead(shop):
    folder, job, _ = shop
    model = Served(job, [], str(folder / "output/models/1"))
    columns = {"t": pd.date_range("2023-10-26", periods=7, tz=BERLIN, unit="s").asi8[None]}
    np.testing.assert_allclose(model(columns)["point"].ravel(), [100, 60, 100, 100, 100, 10], atol=12)
    np.testing.assert_allclose(model(columns, holidays=False)["point"].ravel(), [100, 60, 100, 100, 100, 100], atol=12)
