"""The jobs in examples/, on the public data that they name."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import DATA, ROOT, needs_data, shardfit
from trainer import Job, storage
from trainer.recipes.check import check
from trainer.recipes.predict import predict
from trainer.tensorflow_import import tf


@pytest.fixture
def example(tmp_path):
    """Loads an example from a folder of its own, with the data beside it."""
    (tmp_path / "data").symlink_to(DATA)

    def load(name, *overrides):
        (tmp_path / "job.yaml").write_text((ROOT / f"examples/{name}.yaml").read_text())
        return Job.load(tmp_path / "job.yaml", overrides)

    return load


def kept_share(job):
    account = check(job)
    kept = sum(account["examples"].values())
    return kept / (kept + sum(account["dropped"].values()))


def served_nse(model, job):
    """Each basin's NSE from 2014 on, by pandas and the SavedModel alone."""
    attributes = pd.read_csv(DATA / "camels_fr/attributes.csv", index_col="basin_id")
    serve = tf.saved_model.load(model).signatures["serving_default"]
    for basin, static in attributes.iterrows():
        rows = pd.read_csv(DATA / f"camels_fr/basins/{basin}.csv")
        ends = np.flatnonzero((rows["date"] >= "2014") & rows["Qmmd"].notna())
        inputs = {name: rows[name].to_numpy()[ends[:, None] + np.arange(-179, 1)] for name in job.columns.features}
        inputs |= {name: np.full(len(ends), static[name]) for name in job.columns.static}
        flow = serve(**{name: tf.constant(each, tf.float32) for name, each in inputs.items()})["Qmmd"].numpy()[:, 0]
        observed = rows["Qmmd"].to_numpy()[ends]
        yield 1 - np.mean((flow - observed) ** 2) / observed.var()


@needs_data("camels_fr")
@pytest.mark.slow
def test_rivers_on_two_workers_from_and_to_a_bucket(example, bucket, tmp_path):
    job = example("rivers")
    for path in (DATA / "camels_fr").rglob("*.csv"):
        storage.upload(path, f"{bucket}/{path.relative_to(DATA)}")
    places = {"data.files": "camels_fr/basins/*.csv", "data.static": "camels_fr/attributes.csv", "output": "rivers"}
    settings = (f"--set={key}={bucket}/{path}" for key, path in places.items())
    summary = json.loads(shardfit("train", tmp_path / "job.yaml", "--workers=2", *settings, timeout=1500).stdout)
    assert summary["data"]["examples"] == {"train": 79_211, "validation": 20_588, "test": 34_383}
    assert (summary["workers"], len(summary["history"])) == (2, 8)
    assert summary["test"]["median_nse"] >= 0.87
    for entry in storage.list_under(f"{bucket}/rivers/models/1"):
        storage.write(entry.url.replace(f"{bucket}/rivers", str(tmp_path)), storage.read(entry.url))
    served = np.median(list(served_nse(tmp_path / "models/1", job)))
    assert served == pytest.approx(summary["test"]["median_nse"], abs=1e-4)


@needs_data("camels_fr")
@pytest.mark.slow
def test_held_out_basins_are_scored_and_get_their_whole_curve(example, tmp_path):
    job = example("ungauged", "train.epochs=1", "model.units=16", "train.learning_rate=0.02")
    summary = trainer.train(job)
    held_out = summary["test"]["per_series"]
    assert 2 <= len(held_out) <= 6
    assert all(scores["examples"] > 6000 for scores in held_out.values())
    assert summary["test"]["median_nse"] > max(summary["baseline"]["median_nse"], 0)
    weather = pd.read_csv(DATA / f"camels_fr/basins/{min(held_out)}.csv").drop(columns=["Qmmd", "Qls"])
    weather.to_csv(tmp_path / "site.csv", index=False)
    assert predict(job, str(tmp_path / "flow.csv"), [str(tmp_path / "site.csv")], "all")["rows"] == 7305 - 179


@needs_data("beijing_multisite")
@pytest.mark.slow
def test_fill_saves_beijings_windows_and_every_stations_forecast(example, tmp_path):
    assert kept_share(example("beijing", "columns.fill={}")) < 0.12
    assert kept_share(example("beijing")) > 0.75
    job = example("beijing", "train.epochs=1", "split={start: 60d, validation: 10d, test: 10d}")
    trainer.train(job)
    assert predict(job, str(tmp_path / "forecast.csv"))["not_predicted"] == 0
    with (tmp_path / "forecast.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({row["series"] for row in rows}) == 12
    assert len(rows) == 12 * 24
    assert all(0 <= float(row["PM2.5:q0.1"]) <= float(row["PM2.5"]) <= float(row["PM2.5:q0.9"]) for row in rows)


@needs_data("bike_sharing")
@pytest.mark.slow
def test_bikes_loses_no_window_and_beats_the_same_hour_last_week(example):
    assert kept_share(example("bikes", "data.gaps=drop")) < 0.67
    summary = trainer.train(example("bikes"))
    assert summary["data"]["dropped"]["gap"] == summary["data"]["dropped"]["missing"] == 0
    assert summary["baseline"]["name"] == "seasonal lag 168"
    assert summary["test"]["mae"] < summary["baseline"]["mae"] == pytest.approx(72, abs=2)


@needs_data("adult")
@pytest.mark.slow
def test_adult_on_its_published_test_file(example):
    test = trainer.train(example("adult"))["test"]
    assert test["examples"] == 16_281
    assert test["auc"] >= 0.91


@needs_data("ett")
def test_ett_has_the_papers_windows(example):
    assert check(example("ett"))["examples"] == {"train": 8033, "validation": 2785, "test": 2785}
