"""What the built-in models can learn, on generated series whose best forecast is known."""

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import log_lines, shardfit, write_job

NOISE = 0.5


def sales(hours=2400):
    """Two shops at far levels, with a daily cycle, and promotions that only the known future tells of."""
    random, time = np.random.default_rng(0), pd.date_range("2020-01-01", periods=hours, freq="h")
    frames = []
    for shop, level in (("a", 20), ("b", 40)):
        promotion = (random.random(hours) < 0.3) * 1
        sold = level + 4 * np.sin(time.hour / 24 * 2 * np.pi) + 5 * promotion + random.normal(0, NOISE, hours)
        frames.append(pd.DataFrame({"shop": shop, "time": time, "promotion": promotion, "sold": sold}))
    return {"data/sales.csv": pd.concat(frames).to_csv(index=False)}


COLUMNS = {"series": "shop", "time": "time", "target": "sold", "features": "sold"}


@pytest.mark.parametrize("kind", ["forecaster", "lstm"])
@pytest.mark.slow
def test_the_known_future_and_the_calendar_give_a_band_of_the_noises_width(tmp_path, kind):
    job = write_job(
        tmp_path,
        sales(),
        columns=COLUMNS | {"known_future": "promotion", "calendar": "hour"},
        window={"length": 24, "horizon": 6},
        scaling={"per_series": True},
        model={"kind": kind, "units": 16, "quantiles": [0.1, 0.9]},
        train={"epochs": 12, "batch_size": 64, "learning_rate": 0.01},
    )
    summary = trainer.train(job)
    least_mae = NOISE * np.sqrt(2 / np.pi)
    assert 0.9 * least_mae < summary["test"]["mae"] < 1.25 * least_mae
    assert 0.72 < summary["test"]["coverage"] < 0.88
    assert summary["baseline"]["name"] == "seasonal lag 24"


def test_the_forecaster_follows_a_level_that_training_never_saw(tmp_path):
    steps = np.arange(3000)
    values = np.sin(steps / 12 * 2 * np.pi) + 1000 * (steps >= 2000)
    job = write_job(
        tmp_path,
        {"data/a.csv": pd.DataFrame({"t": steps, "y": values}).to_csv(index=False)},
        columns={"time": "t", "target": "y", "features": "y"},
        window={"length": 36, "horizon": 24},
        split={"validation": 1700, "test": 2100},
        model={"kind": "forecaster", "units": 16},
        train={"epochs": 1, "batch_size": 8},
    )
    assert trainer.train(job)["test"]["mse"] < 0.01


@pytest.mark.slow
def test_profile_writes_a_trace_and_a_lossy_job_is_warned_of(tmp_path):
    rows = "".join(f"{step},{step % 7},{'' if step % 20 == 0 else step % 5}\n" for step in range(2000))
    write_job(
        tmp_path,
        {"data/a.csv": "t,y,x\n" + rows},
        columns={"time": "t", "target": "y", "features": "x"},
        window={"length": 10},
        model={"kind": "mlp", "units": 4},
        train={"epochs": 4},
    )
    done = shardfit("train", tmp_path / "job.yaml", "--profile", tmp_path / "trace")
    assert next(tmp_path.glob("trace/**/*.xplane.pb")).stat().st_size
    warning, closing, *others = (line["message"] for line in log_lines(done.stderr) if line["severity"] == "WARNING")
    assert closing == f"To look into, from earlier in this run:\n- {warning}"
    assert all(each.startswith("The model loses to its baseline") for each in others)
    assert warning.startswith("50% of the windows are lost.")
    assert "columns.fill: 24 (or {x: 24} for one)" in warning
