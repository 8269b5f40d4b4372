"""Weekly training and nightly forecasts from one release, through a night whose file is broken."""

import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.kubernetes.chart import dashboard_queries
from tests.kubernetes.harness import get, new_pod, query, read_json, wait_for
from tests.support import assert_close, shardfit, tiny_chronos
from tests.support.nights import HORIZON, SALES, SETTINGS, SHOPS, day

JOB = SETTINGS | {"name": "shops", "data": {"files": "gs://data/shops/*.csv"}, "output": "gs://data/models/shops"}
NEVER = "0 0 29 2 *"  # The test starts the Jobs itself.


def test_three_nights_of_which_one_is_broken(namespace, values, bucket, prometheus):
    small = {"requests": {"cpu": "100m", "memory": "1Gi"}}
    values |= {"job": yaml.safe_dump(JOB), "workers": 1, "resources": small, "keepRuns": 2}
    values |= {"schedule": NEVER, "predictSchedule": NEVER, "predict": {"workers": 2, "resources": small}}
    namespace.deploy("install", "shops", values | {"predictTo": "gs://data/orders/{origin}.csv"})

    def deliver(name, rows):
        bucket.blob(f"shops/{name}.csv").upload_from_string(rows.to_csv(index=False))

    def start(name, cronjob="shardfit-shops-predict"):
        namespace.kubectl("create", "job", name, f"--from=cronjob/{cronjob}")
        return next(each for each in namespace.jobs("shops") if each.name == name)

    def firing():
        alerts = json.loads(get(f"{prometheus}/api/v1/alerts"))["data"]["alerts"]
        ours = (each for each in alerts if each["state"] == "firing" and each["labels"].get("name") == "shops")
        return {each["labels"]["alertname"] for each in ours}

    def archive():
        blobs = bucket.list_blobs(prefix="models/shops/forecasts/")
        return {blob.name.split("/")[-2]: pd.read_parquet(io.BytesIO(blob.download_as_bytes())) for blob in blobs}

    deliver("past", SALES[SALES.day <= day(0)])
    start("week-1", "shardfit-shops").completes()
    nights = {night: SALES[SALES.day == day(night)] for night in (1, 2, 3)}
    deliver("night-1", nights[1])
    start("night-1").completes()
    assert "Last issue" in namespace.status("shops")

    deliver("night-2", nights[2].assign(sales=nights[2].sales * 1000))
    assert start("night-2").wait()["reason"] == "PodFailurePolicy"
    wait_for("the alert", lambda: "ShardfitForecastRefused" in firing(), 60)
    assert re.search(r"Last issue.*2024-04-30.*Last failure.*night-2\.csv", namespace.status("shops"), re.DOTALL)
    assert list(archive()) == ["origin=2024-04-30"]

    # A training run that fails does not stop the next forecast, nor does that forecast hide it.
    bucket.blob("shops/night-2.csv").upload_from_string("something,else\n1,2\n")
    assert start("week-2", "shardfit-shops").wait()["reason"] == "PodFailurePolicy"
    deliver("night-2", nights[2])
    deliver("night-3", nights[3])
    start("night-3").completes()
    wait_for("the alert's end", lambda: "ShardfitForecastRefused" not in firing(), 60)
    assert "ShardfitRunFailed" in firing()
    stored = archive()
    assert {name: len(rows) for name, rows in stored.items()} == {
        f"origin={day(night):%F}": SHOPS * HORIZON for night in (1, 3)
    }
    assert bucket.blob(f"orders/{day(3):%F}.csv").exists()

    first = stored[f"origin={day(1):%F}"]
    known = first.assign(day=pd.to_datetime(first.time)).merge(
        SALES[SALES.day <= day(3)], left_on=["series", "day"], right_on=["shop", "day"]
    )
    [live] = query(prometheus, 'shardfit_forecast_score{name="shops", metric="mae", source="live"}')
    assert float(live["values"][-1][1]) == pytest.approx((known.sales_x - known.sales_y).abs().mean(), rel=1e-4)
    panels = dashboard_queries(namespace=namespace.name, release="shops", name="shops")
    assert not [title for title, text in panels if "_forecast_" in text and not query(prometheus, text)]


def test_a_drafted_job_and_its_forecast_lose_a_pod_each_and_match_one_local_worker(namespace, values, bucket, tmp_path):
    def deliver(name, rows):
        rows.to_csv(tmp_path / "data" / name, index=False)
        bucket.blob(f"drafted/{name}").upload_from_string(rows.to_csv(index=False))

    def stored(prefix):
        return {blob.name for blob in bucket.list_blobs(prefix=f"models/drafted/{prefix}")}

    def survives(name, cronjob, index, is_under_way):
        namespace.kubectl("create", "job", name, f"--from=cronjob/{cronjob}")
        job = next(each for each in namespace.jobs("drafted") if each.name == name)
        wait_for("its first results", lambda: is_under_way(job), pause=0.2)
        namespace.kubectl("delete", "pod", new_pod(job, index, set()), "--wait=false")
        job.completes()
        assert len(job.events("reason=SuccessfulCreate")) == 4, "each worker is replaced once"
        return job

    (tmp_path / "data").mkdir()
    deliver("past.csv", SALES[SALES.day <= day(0)])
    for file in Path(tiny_chronos.write(tmp_path / "tiny")).iterdir():
        bucket.blob(f"tiny/{file.name}").upload_from_string(file.read_bytes())
    asked = (f"--set=window.horizon={HORIZON}", f"--set=model.source={tmp_path}/tiny", f"--set=output={tmp_path}/out")
    (job_file := tmp_path / "job.yaml").write_text(shardfit("init", tmp_path / "data", *asked).stdout)
    shardfit("train", job_file, "--run-id=local")

    places = ["data.files=gs://data/drafted/", "model.source=gs://data/tiny", "output=gs://data/models/drafted"]
    values |= {"job": job_file.read_text(), "overrides": places, "schedule": NEVER, "predictSchedule": NEVER}
    namespace.deploy(
        "install", "drafted", values | {"predict": {"workers": 2}, "predictTo": "gs://data/drafted-night.csv"}
    )
    week = survives("week", "shardfit-drafted", 1, lambda job: any("/rounds/" in name for name in stored("runs/")))
    summary = read_json(bucket, f"models/drafted/runs/{week.run_id}/summary.json")
    local = json.loads((tmp_path / "out/runs/local/summary.json").read_text())
    assert (summary["workers"], len(summary["leaderboard"])) == (2, len(local["leaderboard"]))

    deliver("night-1.csv", SALES[SALES.day == day(1)])
    shardfit("predict", job_file, "--issue", f"--to={tmp_path}/night.csv")
    parsed = stored("cache/files/")
    survives("night", "shardfit-drafted-predict", 0, lambda job: stored("cache/files/") - parsed)
    assert stored("forecasts/") == {f"models/drafted/forecasts/origin={day(1):%F}/forecast.parquet"}
    found = pd.read_csv(io.BytesIO(bucket.blob("drafted-night.csv").download_as_bytes()))
    expected = pd.read_csv(tmp_path / "night.csv")
    print(f"The forecasts differ by up to {(found.sales - expected.sales).abs().max():g}.")
    assert len(found) == SHOPS * HORIZON
    assert_close(found, expected, 1e-4)
