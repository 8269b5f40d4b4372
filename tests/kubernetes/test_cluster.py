"""The chart on a real cluster. Starting workers is the slow part, so each run shows several things."""

import csv
import json
import math
import random
import re
import shlex
import sys
import urllib.error
from datetime import date, timedelta
from functools import partial

import pytest

from tests.kubernetes.chart import CHART, ROOT, dashboard_queries, run
from tests.kubernetes.harness import get, new_pod, query, read_json, wait_for

JOB = """\
name: rivers
data: {files: gs://data/rivers/*.csv}
columns: {series: basin, time: date, target: flow, features: [rain, heat]}
window: {length: 4, lead: 0}
split: {validation: 28d, test: 28d}
model: {kind: "own_model:build"}
train: {epochs: 3, batch_size: 4, patience: 0}
output: gs://data/models/rivers
"""
QUICK_JOB = JOB.replace('"own_model:build"', "mlp")
SEARCH = "tune: {trials: 2, space: {train.learning_rate: {low: 0.001, high: 0.01}}}\n"
START = date(2020, 1, 1)
OWN_MODEL = """\
import math

import keras


def build(spec):
    flat = keras.layers.Flatten()(spec.inputs["features"])
    flow = keras.layers.Dense(math.prod(spec.output_shape))(flat)
    return keras.Model(spec.inputs, keras.layers.Reshape(spec.output_shape)(flow))
"""


def shard(basin, days, base_flow=0):
    noise = random.Random(f"{basin}{days}")
    lines = ["basin,date,rain,heat,flow"]
    for day in days:
        rain, heat = noise.random(), noise.random()
        flow = base_flow + 3 * rain - heat + noise.gauss(0, 0.1)
        lines.append(f"{basin},{START + timedelta(day)},{rain:.3f},{heat:.3f},{flow:.3f}")
    lines.insert(10, lines.pop(10).rsplit(",", 1)[0] + ",")  # One missing value, for the account of rows.
    return "\n".join(lines) + "\n"


def losses(summary):
    return [epoch[key] for epoch in summary["history"] for key in ("train_loss", "validation_loss")]


@pytest.fixture(scope="module")
def local_run(bucket, folder):
    """Fills the bucket, and gives the summary of one local worker's unbroken run on the same rows."""
    for basin in "abcd":
        (folder / f"{basin}.csv").write_text(shard(basin, range(1500)))
        bucket.blob(f"rivers/{basin}.csv").upload_from_string((folder / f"{basin}.csv").read_text())
    (folder / "job.yaml").write_text(JOB)
    (folder / "own_model.py").write_text(OWN_MODEL)
    local = ("--set=data.files=*.csv", "--set=output=output", "--run-id=local")
    run(sys.executable, "-m", "trainer", "train", folder / "job.yaml", *local)
    return json.loads((folder / "output/runs/local/summary.json").read_text())


def test_the_plain_manifests_are_admitted_as_restricted(namespace):
    for folder, kind in {"k8s": "job", "k8s/nightly": "cronjob"}.items():
        applied = namespace.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-k", ROOT / folder)
        assert f"\n{kind}.batch/" in applied


def test_status_says_why_a_pod_is_pending(namespace):
    namespace.deploy("install", "nowhere", {"job": JOB, "gpusPerWorker": 1, "nodeSelector": {"absent": "true"}})
    (job,) = namespace.jobs("nowhere")
    wait_for("the scheduler", lambda: any(pod["status"].get("conditions") for pod in job.pods()), 120)
    assert re.search(r"Pending: Unschedulable: .*selector", namespace.status("nowhere"))


def step_of(pod_url):
    try:
        return float(re.search(r"^shardfit_step (.*)", get(f"{pod_url}:9090/proxy/metrics"), re.MULTILINE)[1])
    except urllib.error.HTTPError:  # It does not listen yet.
        return 0


def test_two_pods_match_a_local_run_and_again_when_reinstalled_and_one_is_deleted(
    namespace, values, bucket, local_run, prometheus, pods_url
):
    values |= {"job": JOB, "files": {"own_model.py": OWN_MODEL}, "retries": 0}
    notes = namespace.deploy("install", "rivers", values)
    (job,) = namespace.jobs("rivers")
    job.completes()
    unbroken = read_json(bucket, f"models/rivers/runs/{job.run_id}/summary.json")
    assert unbroken["workers"] == 2
    assert losses(unbroken) == pytest.approx(losses(local_run), rel=1e-3)

    assert job.reasons() == ["Started", "Epoch", "Epoch", "Epoch", "Finished"]
    assert re.search(r"Complete .*Worker 0.*Worker 1.*Progress", namespace.status("rivers"), re.DOTALL)
    assert "validation_loss" in namespace.kubectl(*re.search(r"kubectl (.* logs .*)", notes)[1].split())

    found = query(prometheus, "shardfit_examples_total > 0")
    assert {each["metric"]["pod"] for each in found} == {pod["metadata"]["name"] for pod in job.pods()}
    wait_for("the pushed result", lambda: query(prometheus, "shardfit_model_version{name='rivers'}"), 60)

    namespace.helm("uninstall", "rivers", "--cascade=foreground", "--wait")
    namespace.deploy("install", "rivers", values)
    (again,) = namespace.jobs("rivers")
    assert again.name == job.name
    names = wait_for("the pods", lambda: [pod["metadata"]["name"] for pod in again.pods()][1:])
    wait_for("training", lambda: step_of(f"{pods_url}/{names[0]}") >= 50, pause=0.2)
    namespace.kubectl("delete", "pod", names[0], "--wait=false")
    again.completes()  # With no retries to use up.
    resumed = read_json(bucket, f"models/rivers/runs/{again.run_id}/summary.json")
    steps_per_epoch = math.ceil(resumed["data"]["examples"]["train"] / 4)
    assert resumed["resumed_from_step"] % steps_per_epoch, "it did not resume in mid-epoch"
    assert losses(resumed) == pytest.approx(losses(unbroken), rel=1e-3)
    assert {"Started", "Resumed", "Finished"} <= set(again.reasons())

    # Only a second run has a model to measure drift against.
    wait_for("the pushed drift", lambda: query(prometheus, "shardfit_drift_distance{name='rivers'}"), 60)

    # Only a search or a backtest has rounds.
    current = read_json(bucket, "models/rivers/current.json")
    namespace.deploy("upgrade", "rivers", values | {"command": "tune", "job": JOB + SEARCH})
    (search,) = (each for each in namespace.jobs("rivers") if each.uid != again.uid)
    search.completes()
    assert re.search(r"(?m)^[^{\n].*learning_rate", search.logs()), "it did not print the tuned job"
    assert read_json(bucket, "models/rivers/current.json") == current

    queries = dashboard_queries(namespace=namespace.name, release="rivers", name="rivers")
    assert not [title for title, text in queries if "_forecast_" not in text and not query(prometheus, text)]


def test_a_wrong_column_fails_at_once_and_an_upgrade_mends_it(namespace, values, bucket, pushgateway):
    bucket.blob("mended/a.csv").upload_from_string(shard("a", range(150)))
    values |= {"job": QUICK_JOB.replace("rivers", "mended")}
    namespace.deploy("install", "mended", values | {"job": values["job"].replace("[rain,", "[rainn,")})
    (wrong,) = namespace.jobs("mended")
    assert wrong.wait()["reason"] == "PodFailurePolicy"
    assert len(wrong.events("reason=SuccessfulCreate")) == 2, "a pod was retried"
    assert re.search(r"ERROR.*rainn.*rain\b", wrong.logs())
    assert re.search(r"Failed .*Last failure.*exit 2: .*rainn", namespace.status("mended"), re.DOTALL)
    assert wrong.reasons()[-1:] == ["Failed"]
    assert re.search(r'shardfit_run_failed{.*name="mended".*} 1', get(f"{pushgateway}/metrics"))

    namespace.deploy("upgrade", "mended", values | {"workers": 1})
    (job,) = (each for each in namespace.jobs("mended") if each.uid != wrong.uid)
    job.completes()
    assert [each.uid for each in namespace.jobs("mended")] == [job.uid]
    assert read_json(bucket, "models/mended/current.json")["run_id"] == job.run_id
    assert re.search(r'shardfit_run_failed{.*name="mended".*} 0', get(f"{pushgateway}/metrics"))


def test_scheduled_runs_publish_and_predict_only_when_there_is_new_data(namespace, values, bucket):
    release = "2.nightly-" + "x" * 43  # As long as Helm allows.
    values |= {
        "job": QUICK_JOB.replace("rivers", "nightly"),
        "schedule": "* * * * *",
        "predictTo": "gs://data/forecasts/{run_id}.csv",
    }
    namespace.deploy("install", release, values | {"cron": {"suspend": True}})
    cronjob = namespace.list("cronjobs")[0]["metadata"]["name"]
    # The level shifts in the second delivery, so that the second model is clearly the better one.
    for version, days, base_flow in [(1, range(150), 0), (2, range(150, 750), 10)]:
        bucket.blob(f"nightly/{version}.csv").upload_from_string(shard("a", days, base_flow))
        namespace.kubectl("create", "job", f"night-{version}", f"--from=cronjob/{cronjob}")
        (job,) = (each for each in namespace.jobs(release) if each.name == f"night-{version}")
        job.completes()
        current = read_json(bucket, "models/nightly/current.json")
        assert (current["version"], current["run_id"]) == (version, job.run_id)
        assert bucket.blob(f"models/nightly/models/{version}/saved_model.pb").exists()
        (forecast,) = csv.DictReader(bucket.blob(f"forecasts/{job.run_id}.csv").download_as_text().splitlines())
        assert (forecast["series"], forecast["time"]) == ("a", str(START + timedelta(days[-1])))

    namespace.deploy("upgrade", release, values)
    due = wait_for("the schedule", lambda: [j for j in namespace.jobs(release) if j.name.startswith(cronjob)])[0]
    namespace.deploy("upgrade", release, values | {"cron": {"suspend": True}})
    due.completes()
    assert "train_loss" not in due.logs()
    assert read_json(bucket, "models/nightly/current.json") == current
    assert f"CronJob {cronjob}: * * * * * (Etc/UTC), suspended" in namespace.status(release)


def test_the_manuals_command_verifies_the_demo_on_a_shared_claim(namespace):
    manual = (ROOT / "docs/kubernetes.md").read_text().replace("\\\n", "")
    install, logs = (shlex.split(line)[1:] for line in re.search(r"(helm install proof .*)\n(.*)", manual).groups())
    image = (f"--set=image.{key}={value}" for key, value in namespace.image.items())
    install[install.index("helm/shardfit")] = CHART
    namespace.helm(*install, *image, "--set=gpusPerWorker=0,workers=2")
    (job,) = namespace.jobs("proof")
    assert [pod["status"]["phase"] for pod in job.pods()] == ["Succeeded", "Succeeded"]
    assert job.reasons()[-1] == "Finished"
    print(printed := namespace.kubectl(*logs))
    lines = ("is verified", "Device: +CPU, 2 in all", "Throughput", "Input wait", "Losses: +differ", "Export: +has")
    assert re.search(".*\n".join(lines), printed)


def test_a_run_that_cannot_fit_is_given_up_while_one_that_is_deleted_again_and_again_finishes(
    namespace, values, bucket, local_run, pods_url
):
    """They run side by side, since both mostly wait for Kubernetes, whose pause doubles with each attempt."""
    values |= {"files": {"own_model.py": OWN_MODEL}, "retries": 0}
    small = {  # A full volume shows at once. The kubelet takes minutes to measure an emptyDir on the node's disk.
        "workers": 1,
        "env": [*values["env"], {"name": "TMPDIR", "value": "/small"}],
        "volumes": [{"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "32Ki"}}],
        "volumeMounts": [{"name": "small", "mountPath": "/small"}],
    }
    namespace.deploy("install", "full", values | small | {"job": JOB.replace("models/rivers", "models/full")})
    namespace.deploy("install", "spot", values | {"job": JOB.replace("models/rivers", "models/spot")})
    (full,), (spot,) = namespace.jobs("full"), namespace.jobs("spot")

    step = 0
    for index in (0, 1, 0, 1):
        old = {pod["metadata"]["name"] for pod in spot.pods()} if step else set()
        name = wait_for("a new pod", partial(new_pod, spot, index, old))
        step = wait_for("training", partial(step_past, f"{pods_url}/{name}", step), pause=0.1)
        namespace.kubectl("delete", "pod", name, "--wait=false")
    spot.completes()  # With no retries to use up.
    resumed = read_json(bucket, f"models/spot/runs/{spot.run_id}/summary.json")
    assert resumed["resumed_from_step"] >= step
    assert losses(resumed) == pytest.approx(losses(local_run), rel=1e-3)

    assert full.wait()["reason"] == "PodFailurePolicy"
    assert len(full.pods()) == 5
    assert re.search(r"Last failure.*exit 2: Giving up.*disk is full.*scratch\.size", namespace.status("full"))
    assert full.reasons()[-1] == "Failed"


def step_past(pod_url, step):
    found = step_of(pod_url)
    return found if found > step else 0


def test_a_scratch_volume_goes_with_its_finished_job(namespace, tmp_path):
    volume = {
        "storageClassName": namespace.name,
        "capacity": {"storage": "8Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": f"/var/lib/{namespace.name}", "type": "DirectoryOrCreate"},
    }
    named = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace.name}}
    (tmp_path / "volume.json").write_text(json.dumps(named | {"spec": volume}))
    namespace.kubectl("create", "-f", tmp_path / "volume.json")
    try:
        values = {"job": "wrong: 1", "workers": 1, "retries": 0, "scratch": {"storageClass": namespace.name}}
        namespace.deploy("install", "volume", values)
        (job,) = namespace.jobs("volume")
        job.wait()
        (claim,) = (each["metadata"]["name"] for each in namespace.list("pvc") if job.name in each["metadata"]["name"])
        shorter = [
            {"op": op, "path": "/spec/ttlSecondsAfterFinished", "value": n} for op, n in (("test", 600), ("add", 1))
        ]
        namespace.kubectl("patch", "job", job.name, "--type=json", f"--patch={json.dumps(shorter)}")
        wait_for("the claim's end", lambda: claim not in namespace.kubectl("get", "pvc"), 120)
    finally:
        namespace.kubectl("delete", "persistentvolume", namespace.name, "--wait=false")
