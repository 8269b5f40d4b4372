"""What the chart renders. tests/kubernetes shows that it runs."""

import json
import os
import re
import subprocess

import kubernetes_validate
import pytest
import yaml
from kubernetes.utils import parse_quantity

from tests.kubernetes.chart import CHART, ROOT, program, run
from trainer.arguments import parser
from trainer.config.job import Job

JOB = "name: a\n"
NIGHTLY = yaml.safe_load((ROOT / "examples/nightly-values.yaml").read_text())
RACK = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"a": "b"}}}
EVERYTHING = {
    "image": {"repository": "example.test/shardfit", "tag": "1.0", "pullSecrets": ["123"]},
    "job": JOB,
    "files": {"models/__init__.py": "", "models/mine.py": "import keras\n"},
    "workers": 4,
    "gpusPerWorker": 2,
    "resources": {"limits": {"memory": "16Gi"}},
    "scratch": {"size": "200Gi", "storageClass": "fast"},
    "serviceAccount": {"name": "true", "annotations": {"iam.gke.io/gcp-service-account": "a@b.test"}},
    "credentials": {"secretName": "0123", "key": "mine.json"},
    "claim": {"name": "42"},
    "monitoring": {"pushgateway": "http://gateway:9091", "dashboard": {"enabled": True}},
    "labels": {"kueue.x-k8s.io/queue-name": "no"},
    "podAnnotations": {"sidecar.istio.io/inject": "false"},
    "nodeSelector": {"cloud.google.com/gke-spot": "true"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [RACK]}},
    "priorityClassName": "low",
    "env": [{"name": "A", "value": "1"}],
    "envFrom": [{"secretRef": {"name": "more"}}],
    "volumes": [{"name": "scalers", "configMap": {"name": "scalers"}}],
    "volumeMounts": [{"name": "scalers", "mountPath": "/scalers"}],
}
BARE = {
    "job": JOB,
    "workers": 1,
    "deadlineSeconds": 0,
    "events": {"enabled": False},
    "networkPolicy": {"enabled": False},
    "serviceAccount": {"create": False, "name": "default"},
}
VARIANTS = {
    "default": {},
    "nightly": NIGHTLY,
    "gpu": EVERYTHING,
    "gpu-nightly": EVERYTHING | {"schedule": "@daily"},
    "bare": BARE,
    "backtest": EVERYTHING | {"command": "backtest"},
}


def template(values, *options, release="a", check=True):
    command = (program("helm"), "template", release, CHART, "--values=-", *options)
    return run(*command, stdin=json.dumps(values), check=check)


def render(values, *options, release="a"):
    """The objects, by kind."""
    documents = yaml.safe_load_all(template(values, *options, release=release).stdout)
    return {each["kind"]: each for each in documents if each}


def pod_of(objects):
    job = objects.get("Job") or objects["CronJob"]["spec"]["jobTemplate"]
    return job["spec"]["template"]


def files_of(objects):
    pod = pod_of(objects)
    volume = next(each for each in pod["spec"]["volumes"] if each["name"] == "job")
    return {
        item["path"]: pod["metadata"]["annotations"][item["fieldRef"]["fieldPath"].split("'")[1]]
        for item in volume["downwardAPI"]["items"]
    }


def start(objects, folder, job_name, index):
    """Run the container's command as the kubelet would, with a `shardfit` that tells what it was given."""
    container = pod_of(objects)["spec"]["containers"][0]
    fields = {"job-name": job_name, "controller-uid": "0a1b2c3d-4e5f-6789", "job-completion-index": str(index)}
    env = {}

    def expand(text):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)

    for each in container["env"]:
        field = each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "")
        env[each["name"]] = fields.get(field.split("/")[-1][:-2], "") if field else expand(each["value"])
    (folder / "shardfit").write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    (folder / "shardfit").chmod(0o755)
    command = [expand(each) for each in container["command"] + container["args"]]
    output = subprocess.check_output(command, env=env | {"PATH": f"{folder}:{os.defpath}"}, text=True)
    return output.split("\0")[:-1], json.loads(env["TF_CONFIG"])


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_lint_and_the_kubernetes_schemas_accept_it(values, tmp_path):
    (tmp_path / "values.json").write_text(json.dumps(values))
    run(program("helm"), "lint", "--strict", CHART, "--values", tmp_path / "values.json")
    objects = render(values)
    assert ("Job" in objects) != ("CronJob" in objects)
    for each in objects.values():
        kubernetes_validate.validate(each, "1.34", strict=True)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"worker": 2}, "worker"),
        ({"monitoring": {"podMonitor": {"enable": True}}}, "enable"),
        ({"resources": {"request": {}}}, "request"),
        ({"workers": 0}, "workers"),
        ({"job": ""}, "job"),
        ({"labels": {"spot": True}}, "spot"),
        ({"files": {"../up.py": ""}}, "up.py"),
        ({"job": JOB, "predictTo": "forecast.csv"}, "predictTo"),
        ({"job": JOB, "command": "serve"}, "command"),
        ({"command": "tune"}, "--set-file job=job.yaml"),
        ({"job": JOB, "command": "backtest", "predictTo": "/data/a.csv"}, "backtest.to"),
        ({"monitoring": {"port": 2222}}, "port"),
        ({"schedule": "@daily"}, "--set-file job=job.yaml"),
        ({"job": JOB, "files": {"job.yaml": JOB}}, "give it as the value `job`"),
        ({"job": JOB, "files": {"big.py": "#" * 200_000}}, "the limit is 200000"),
        ({"job": {"columns": {"target": True}}}, "job.columns.target holds a name that Helm read as true"),
        ({"job": {"columns": {"features": ["x", False]}}}, "put it in quotes"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name"),
    ],
)
def test_wrong_values_are_refused(values, complaint):
    done = template(values, check=False)
    assert done.returncode and complaint in done.stderr


def test_a_worker_gets_its_place_its_run_id_and_the_users_text_unchanged(tmp_path):
    text = """name=$(SHARDFIT_JOB_NAME) $$ $HOME `id` "a" 'b' {{ .Values }}\n- c: #d"""
    objects = render({"job": JOB, "workers": 3, "overrides": [text], "predictTo": "/data/{run_id} $(A).csv"})
    args, tf_config = start(objects, tmp_path, "night-7", 2)
    assert args == [
        *("train", "/etc/shardfit/job.yaml", "--metrics-port=9090", "--brief", "--predict-to=/data/{run_id} $(A).csv"),
        *(f"--set={text}", "--run-id", "night-7-0a1b2c3d"),
    ]
    service = objects["Service"]["metadata"]["name"]
    assert pod_of(objects)["spec"]["subdomain"] == service
    assert tf_config == {
        "cluster": {"worker": [f"night-7-{index}.{service}:2222" for index in range(3)]},
        "task": {"type": "worker", "index": 2},
    }


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("train", ["--brief", "--if-changed", "--pushgateway=http://gateway:9091"]),
        ("backtest", ["--origins=4", "--every=28d", "--fit-once", "--to=s3://b/past.csv"]),
        ("tune", []),
    ],
)
def test_each_command_gets_its_own_arguments(command, own, tmp_path):
    backtest = {"origins": 4, "every": "28d", "fitOnce": True, "to": "s3://b/past.csv"}
    values = EVERYTHING | {"command": command, "backtest": backtest, "schedule": "@daily", "overrides": ["a=1"]}
    args, _ = start(render(values), tmp_path, "night", 0)
    shared = ["--set=distribution.gpus=2", "--set=a=1", "--run-id", "night-0a1b2c3d"]
    assert args == [command, "/etc/shardfit/job.yaml", "--metrics-port=9090", *own, *shared]


def test_pods_on_eks_and_aks_get_their_identity():
    role, client = {"eks.amazonaws.com/role-arn": "arn"}, {"azure.workload.identity/client-id": "id"}
    for annotations, predict_to, label in ((role, "s3://b/a.csv", None), (client, "az://c/a.csv", "true")):
        objects = render({"job": JOB, "serviceAccount": {"annotations": annotations}, "predictTo": predict_to})
        assert objects["ServiceAccount"]["metadata"]["annotations"] == annotations
        assert pod_of(objects)["metadata"]["labels"].get("azure.workload.identity/use") == label


@pytest.mark.parametrize("schedule", ["", "@daily"])
@pytest.mark.parametrize(
    "text",
    [
        "---\nname: 010\ncolumns: {target: y, series: NO}  # débit, $(A) {{ .B }}\n\n\n",
        "  name: a \r\n\tb\r\n---\nkind: Pod",
        "true",
    ],
)
def test_files_arrive_as_written(text, schedule, tmp_path):
    (tmp_path / "text").write_bytes(text.encode())
    given = (f"--set-file=job={tmp_path}/text", rf"--set-file=files.z/mine\.py={tmp_path}/text")
    assert files_of(render({"schedule": schedule}, *given)) == {"job.yaml": text, "z/mine.py": text}


def test_a_job_given_by_its_keys_keeps_its_names_and_numbers(tmp_path):
    job = NIGHTLY["job"].replace("target: flow", "target: ['y', '010', '1e5']")
    done = template({"job": yaml.safe_load(job)}, "--set=job.train.checkpoint_steps=10000000")
    assert not done.stderr
    objects = {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}
    (tmp_path / "rendered.yaml").write_text(files_of(objects)["job.yaml"])
    (tmp_path / "given.yaml").write_text(job)
    expected = Job.load(tmp_path / "given.yaml", ["train.checkpoint_steps=10000000"])
    assert Job.load(tmp_path / "rendered.yaml") == expected


def test_the_jobs_name_changes_exactly_when_its_template_does():
    changes = [{}, {"job": "name: b"}, {"workers": 3}, {"image": {"tag": "2"}}, {"files": {"a.py": "1"}}]
    names = [render({"job": JOB} | change)["Job"]["metadata"]["name"] for change in changes]
    assert len(set(names)) == len(changes)
    assert render({"job": JOB, "networkPolicy": {"enabled": False}})["Job"]["metadata"]["name"] == names[0]


def test_any_release_name_gives_valid_and_distinct_names():
    releases = ["a" * 52 + "1", "a" * 52 + "2", "a" * 25 + "-" + "b" * 20, "a" * 35, "1.2", "1-2", "123", "true"]
    services = set()
    for release in releases:
        objects = render({}, release=release)
        service, job = (objects[kind]["metadata"]["name"] for kind in ("Service", "Job"))
        for name in (service, f"{job}-999", f"{service}-29999999-999"):  # The last is a CronJob's.
            assert re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", name)
        assert objects["Service"]["spec"]["selector"]["app.kubernetes.io/instance"] == release
        services.add(service)
    assert len(services) == len(releases)


def test_a_schedule_runs_the_same_job_if_something_changed():
    scheduled = render(EVERYTHING | {"schedule": "@daily", "cron": {"timeZone": "Asia/Tokyo"}})["CronJob"]["spec"]
    assert (scheduled["concurrencyPolicy"], scheduled["timeZone"]) == ("Forbid", "Asia/Tokyo")
    job = scheduled["jobTemplate"]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "no"
    assert job["spec"]["activeDeadlineSeconds"] < 24 * 3600
    job["spec"]["template"]["spec"]["containers"][0]["args"].remove("--if-changed")
    assert job["spec"] == render(EVERYTHING)["Job"]["spec"]


def test_each_pod_setting_reaches_the_pod():
    pod = pod_of(render(EVERYTHING))["spec"]
    container = pod["containers"][0]
    volumes = {each["name"]: each for each in pod["volumes"]}
    mounts = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
    env = {each["name"]: each.get("value") for each in container["env"]}
    for key in ("nodeSelector", "tolerations", "priorityClassName"):
        assert pod[key] == EVERYTHING[key]
    assert (container["image"], pod["imagePullSecrets"]) == ("example.test/shardfit:1.0", [{"name": "123"}])
    assert container["resources"]["limits"] == {"memory": "16Gi", "nvidia.com/gpu": 2}
    assert (env["A"], container["envFrom"]) == ("1", EVERYTHING["envFrom"])
    assert mounts["/dev/shm"]["emptyDir"] == {"medium": "Memory"}
    assert mounts["/data"]["persistentVolumeClaim"] == {"claimName": "42"}
    assert mounts["/tmp"]["ephemeral"]["volumeClaimTemplate"]["spec"]["storageClassName"] == "fast"
    assert mounts["/scalers"] == EVERYTHING["volumes"][0]
    folder, name = os.path.split(env["GOOGLE_APPLICATION_CREDENTIALS"])
    assert mounts[folder]["secret"]["items"] == [{"key": "mine.json", "path": name}]


def test_workers_share_a_node_only_when_their_claim_demands_it():
    terms = pod_of(render(EVERYTHING))["spec"]["affinity"]["podAffinity"]
    keys = [term["topologyKey"] for term in terms["requiredDuringSchedulingIgnoredDuringExecution"]]
    assert keys == ["rack", "kubernetes.io/hostname"]
    for values in ({"job": JOB}, {"claim": {"accessMode": "ReadWriteMany"}}):
        assert "affinity" not in pod_of(render(values))["spec"]


def test_outsiders_reach_only_the_metrics_and_workers_may_only_post_events():
    objects = render({"monitoring": {"port": 8000}})
    workers = {"matchLabels": pod_of(objects)["metadata"]["labels"]}
    assert objects["NetworkPolicy"]["spec"] == {
        "podSelector": workers,
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": workers}]}, {"ports": [{"port": 8000}]}],
    }
    assert objects["Role"]["rules"] == [{"apiGroups": [""], "resources": ["events"], "verbs": ["create"]}]
    bare = render(BARE)
    assert set(bare) == {"Job", "Service"}
    assert pod_of(bare)["spec"]["automountServiceAccountToken"] is False


def test_the_operators_objects_hold_the_charts_rules_and_dashboard():
    on = {"enabled": True, "labels": {"release": "prometheus"}}
    objects = render({"monitoring": {"podMonitor": on, "rules": on, "dashboard": on}})
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    dashboard = objects["ConfigMap"]
    assert json.loads(dashboard["data"]["shardfit.json"]) == json.loads((CHART / "files/dashboard.json").read_text())
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    pod, monitor = pod_of(objects), objects["PodMonitor"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    ports = [each["name"] for each in pod["spec"]["containers"][0]["ports"]]
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in ports
    assert "annotations" not in pod["metadata"], "a pod would be scraped twice"


def test_managed_prometheus_finds_the_pods_and_labels_them_as_the_dashboard_needs():
    objects = render({"monitoring": {"podMonitoring": {"enabled": True}}})
    pod, monitoring = pod_of(objects), objects["PodMonitoring"]
    assert monitoring["apiVersion"] == "monitoring.googleapis.com/v1"
    spec = monitoring["spec"]
    assert spec["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert {"name": spec["endpoints"][0]["port"], "containerPort": 9090} in pod["spec"]["containers"][0]["ports"]
    copied = {each["to"]: pod["metadata"]["labels"][each["from"]] for each in spec["targetLabels"]["fromPod"]}
    assert copied == {"app_kubernetes_io_instance": "a"}
    assert "pod" in spec["targetLabels"]["metadata"]


def test_the_plain_manifests_are_current(tmp_path):
    program("helm")
    run(ROOT / "k8s/render", tmp_path)
    for name in ("manifests.yaml", "nightly/manifests.yaml"):
        assert (ROOT / "k8s" / name).read_text() == (tmp_path / name).read_text(), "run `make manifests`"


def test_hadolint_accepts_the_dockerfile():
    assert not run(program("hadolint"), "--failure-threshold=style", ROOT / "Dockerfile").stdout


def cronjobs(values, release="a"):
    """The one that trains, and the one that forecasts."""
    documents = filter(None, yaml.safe_load_all(template(values, release=release).stdout))
    return [{"CronJob": each} for each in documents if each["kind"] == "CronJob"]


BOTH = {"schedule": "@weekly", "predictSchedule": "0 5 * * *", "predictTo": "gs://b/{origin}.csv", "keepRuns": 5}


def test_the_forecast_has_a_cronjob_of_its_own_without_trainings_gpus(tmp_path):
    training, forecast = cronjobs(EVERYTHING | BOTH | {"predict": {"resources": {"limits": {"memory": "4Gi"}}}})
    kubernetes_validate.validate(forecast["CronJob"], "1.34", strict=True)
    assert [each["CronJob"]["spec"]["schedule"] for each in (training, forecast)] == ["@weekly", "0 5 * * *"]
    trains = parser().parse_args(start(training, tmp_path, "a", 0)[0])
    assert (trains.command, trains.keep_runs, trains.predict_to) == ("train", 5, None)

    pod, job = pod_of(forecast)["spec"], forecast["CronJob"]["spec"]["jobTemplate"]["spec"]
    given, cluster = start(forecast, tmp_path, "a", 0)
    issues = parser().parse_args(given)
    assert (issues.command, issues.issue, issues.run_id, issues.set) == ("predict", True, None, [])
    assert (issues.to, issues.pushgateway) == ("gs://b/{origin}.csv", "http://gateway:9091")
    assert (job["completions"], len(cluster["cluster"]["worker"]), job["activeDeadlineSeconds"]) == (1, 1, 3600)
    assert pod["containers"][0]["resources"]["limits"] == {"memory": "4Gi"}
    assert not {"nodeSelector", "tolerations"} & set(pod)


def test_the_forecast_has_its_own_labels_image_and_scratch():
    own = {"labels": {"kueue.x-k8s.io/queue-name": "quick"}, "image": {"tag": "cpu"}, "scratch": {"storageClass": ""}}
    for predict, queue, image, volume in [
        ({}, "no", "example.test/shardfit:1.0", "ephemeral"),
        (own, "quick", "example.test/shardfit:cpu", "emptyDir"),
        ({"labels": {}}, None, "example.test/shardfit:1.0", "ephemeral"),
    ]:
        training, forecast = cronjobs(EVERYTHING | BOTH | {"predict": predict})
        assert training["CronJob"] == render(EVERYTHING | BOTH | {"predictSchedule": "", "predictTo": ""})["CronJob"]
        job, pod = forecast["CronJob"]["spec"]["jobTemplate"], pod_of(forecast)
        assert {each["metadata"]["labels"].get("kueue.x-k8s.io/queue-name") for each in (job, pod)} == {queue}
        assert pod["spec"]["containers"][0]["image"] == image
        assert volume in pod["spec"]["volumes"][0]
        assert ("ttlSecondsAfterFinished" in job["spec"]) == (volume == "ephemeral")


@pytest.mark.parametrize("given", [{"job": JOB + "distribution: {gpus: 2}"}, {"overrides": ["distribution.gpus=2"]}])
@pytest.mark.parametrize("gpus", [0, 1])
def test_the_forecast_asks_for_its_own_gpus_whatever_the_job_says(given, gpus, tmp_path):
    _, forecast = cronjobs({"job": JOB, "predict": {"gpusPerWorker": gpus}} | BOTH | given)
    assert start(forecast, tmp_path, "a", 0)[0][-1] == f"--set=distribution.gpus={gpus}"


def test_only_a_run_that_counts_its_own_attempts_is_interrupted_for_free():
    specs = [each["CronJob"]["spec"]["jobTemplate"]["spec"] for each in cronjobs({"job": JOB} | BOTH)]
    codes = [
        [rule.get("onExitCodes", {}).get("values") for rule in each["podFailurePolicy"]["rules"]] for each in specs
    ]
    assert codes == [[None, [2], [75, 143]], [None, [2]]]


def resources_of(values):
    return pod_of(render(values))["spec"]["containers"][0]["resources"]


def test_a_queued_job_requests_only_what_kueues_starter_queue_covers_unless_told_to():
    queued = {"labels": {"kueue.x-k8s.io/queue-name": "user-queue"}}
    assert resources_of(queued) == {"requests": {"cpu": "500m", "memory": "3Gi"}, "limits": {"memory": "6Gi"}}
    assert resources_of({})["requests"]["ephemeral-storage"] == "8Gi"
    told = {"resources": {"requests": {"ephemeral-storage": "9Gi"}}}
    assert resources_of(queued | told)["requests"]["ephemeral-storage"] == "9Gi"


@pytest.mark.parametrize("request_", ["1.5Gi", "750M", "3000000Ki", 3_000_000_000, "4e9"])
def test_the_memory_limit_is_twice_the_request(request_):
    limit = resources_of({"resources": {"requests": {"memory": request_}}})["limits"]["memory"]
    assert parse_quantity(limit) == 2 * parse_quantity(request_)


def test_the_forecasts_host_names_fit_for_the_longest_release_and_the_most_workers():
    names = {cronjobs({"job": JOB} | BOTH, "x" * size)[1]["CronJob"]["metadata"]["name"] for size in (33, 34, 35, 53)}
    assert len(names) == 4
    assert max(len(f"{name}-29000000-999") for name in names) <= 63


def test_the_command_predict_issues_or_only_writes_a_file(tmp_path):
    values = {"job": JOB, "command": "predict", "predictTo": "gs://b/a.csv"}
    assert start(render(values), tmp_path, "a", 0)[0][2:] == ["--issue", "--to=gs://b/a.csv"]
    assert start(render(values | {"predict": {"issue": False}}), tmp_path, "a", 0)[0][2:] == ["--to=gs://b/a.csv"]
    assert "set schedule" in template(values | {"predictSchedule": "@daily"}, check=False).stderr
