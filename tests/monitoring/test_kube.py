"""Events, termination messages and `status`, with the real client against a small API server."""

import json
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import kubernetes_validate
import pytest
from kubernetes import client

from trainer.commands.status import status
from trainer.errors import InputError, RetryableError
from trainer.monitoring import kube


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        namespace, kind, *rest = url.path.split("/namespaces/")[1].split("/")
        if rest:
            return self.answer(self.server.log, self.server.code if self.server.log else 400)
        items = self.server.objects.get(kind, []) if namespace == "ml" else []
        for selector in parse_qs(url.query).get("fieldSelector", ()):
            items = [each for each in items if selector == f"involvedObject.uid={each['involvedObject']['uid']}"]
        return self.answer(json.dumps({"items": items}), self.server.code)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.awake.wait(30)
        self.server.posted.append((self.path, json.loads(body)))
        self.answer(body, self.server.code)

    def answer(self, text, code):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.objects, server.posted, server.code, server.log = {}, [], 200, ""
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.awake = threading.Event()
    server.awake.set()
    kubeconfig = {
        "current-context": "ml",
        "clusters": [{"name": "test", "cluster": {"server": server.url}}],
        "contexts": [
            {"name": "ml", "context": {"cluster": "test", "namespace": "ml"}},
            {"name": "other", "context": {"cluster": "test"}},
        ],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def in_pod(api, monkeypatch):
    for name, value in {"NAMESPACE": "ml", "JOB_NAME": "night", "JOB_UID": "u1"}.items():
        monkeypatch.setenv(f"SHARDFIT_{name}", value)
    settings = client.Configuration(host=api.url)
    monkeypatch.setattr(kube, "_connect", lambda: client.CoreV1Api(client.ApiClient(settings)))
    kube._sender.cache_clear()


def test_events_arrive_in_order_on_the_job_and_within_the_limit(api, in_pod):
    kube.post_event("Started", "débit")
    kube.post_event("Failed", "é" * 2000 + "\udc80", warning=True)
    kube.flush_events(30)
    (path, started), (_, failed) = api.posted
    assert path == "/api/v1/namespaces/ml/events"
    kubernetes_validate.validate({"apiVersion": "v1", "kind": "Event"} | started, "1.34", strict=True)
    assert (started["type"], started["message"], started["involvedObject"]["uid"]) == ("Normal", "débit", "u1")
    assert (failed["type"], failed["message"]) == ("Warning", "é" * 510 + "...")


def test_refused_events_give_one_warning_and_later_ones_are_still_tried(api, in_pod, caplog):
    api.code = 403
    for _ in range(3):
        kube.post_event("Epoch", "1")
    kube.flush_events(30)
    assert len(api.posted) == 3
    assert caplog.messages == ["Cannot post Kubernetes Events (Forbidden); training goes on."]


def test_a_silent_api_server_does_not_hold_up_training(api, in_pod):
    api.awake.clear()
    began = time.monotonic()
    for _ in range(300):
        kube.post_event("Epoch", "1")
    kube.flush_events(0.1)
    assert time.monotonic() - began < 4 and not api.posted
    api.awake.set()
    kube.flush_events(60)
    assert 0 < len(api.posted) < 300


def test_no_event_is_sent_outside_a_pod(api, in_pod, monkeypatch):
    monkeypatch.delenv("SHARDFIT_NAMESPACE")
    kube.post_event("Started", "a")
    kube.flush_events(30)
    assert not api.posted


def test_a_long_termination_message_keeps_its_start(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFIT_TERMINATION_LOG", str(tmp_path / "absent/log"))
    kube.write_termination_message("has nowhere to go")
    monkeypatch.setenv("SHARDFIT_TERMINATION_LOG", str(tmp_path / "log"))
    kube.write_termination_message("No column " + "x" * 5000)
    assert (tmp_path / "log").read_text() == "No column " + "x" * 4083 + "..."


class Stopped(datetime):
    @classmethod
    def now(cls, zone):
        return datetime(2026, 1, 1, tzinfo=zone)


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr("trainer.commands.status.datetime", Stopped)


def ago(minutes):
    return (Stopped.now(UTC) - timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")


def metadata(name, minutes=10, release="rivers"):
    labels = {"app.kubernetes.io/instance": release, "batch.kubernetes.io/controller-uid": "night"}
    return {"name": name, "uid": name, "creationTimestamp": ago(minutes), "labels": labels}


def job(name="night", release="rivers", suspend=False, **condition):
    conditions = [{"status": "True", "lastTransitionTime": ago(3), **condition}] if condition else []
    return {
        "metadata": metadata(name, release=release),
        "spec": {"parallelism": 2, "suspend": suspend, "template": {}},
        "status": {"conditions": conditions},
    }


def pod(name, index, phase, minutes=10, state=None, **more):
    container = {"name": "worker", "image": "a", "imageID": "", "ready": False, "restartCount": 0}
    annotations = {"batch.kubernetes.io/job-completion-index": str(index)}
    return {
        "metadata": metadata(name, minutes) | {"annotations": annotations},
        "status": {"phase": phase, "containerStatuses": [container | {"state": state}] if state else [], **more},
    }


def exited(code, minutes, **more):
    return {"terminated": {"exitCode": code, "finishedAt": ago(minutes), **more}}


def event(about, reason, message, minutes=5, source="shardfit"):
    return {
        "metadata": metadata(reason),
        "involvedObject": {"uid": about},
        "type": "Warning" if reason.startswith("Failed") else "Normal",
        "reason": reason,
        "message": message,
        "lastTimestamp": ago(minutes),
        "reportingComponent": source,
    }


def test_status_shows_progress_and_the_cause_rather_than_the_peer_that_noticed(api):
    schedule = {"schedule": "0 3 * * *", "timeZone": "Etc/UTC", "jobTemplate": {}}
    api.objects = {
        "cronjobs": [{"metadata": metadata("cron"), "spec": schedule, "status": {"lastScheduleTime": ago(10)}}],
        "jobs": [job(), job("other", release="sales")],
        "pods": [
            pod("new-0", 0, "Running", 6),
            pod("new-1", 1, "Running", 6),
            pod("old-0", 0, "Failed", state=exited(75, 7, message="Lost worker 1.")),
            pod("old-1", 1, "Failed", state=exited(137, 8, reason="OOMKilled")),
        ],
        "events": [event("night", "Epoch", "Epoch 4 of 9", 3), event("night", "Resumed", "Resumed", 5)],
    }
    assert status("rivers", None, None).splitlines() == [
        "Release rivers in ml",
        "  CronJob cron: 0 3 * * * (Etc/UTC), last due 10 min ago",
        "  Job night: Active, created 10 min ago",
        "    Worker 0, pod new-0: Running",
        "    Worker 1, pod new-1: Running",
        "    Progress, 3 min ago: Epoch 4 of 9",
        "    Last failure, 8 min ago, pod old-1, exit 137: out of memory",
    ]
    assert "Release sales in ml\n  Job other: Active" in status(None, "ml", "other")


UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "No GPU."}


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ({"pods": [pod("a", 0, "Pending", conditions=[UNSCHEDULABLE])]}, "Pending: Unschedulable: No GPU."),
        (
            {"pods": [pod("a", 0, "Pending", state={"waiting": {"reason": "ErrImagePull", "message": "404"}})]},
            "Pending: ErrImagePull: 404",
        ),
        (
            {
                "pods": [pod("a", 0, "Pending", state={"waiting": {"reason": "ContainerCreating"}})],
                "events": [event("a", "FailedMount", "secret not found", source="kubelet")],
            },
            "Pending: FailedMount: secret not found",
        ),
        (
            {"events": [event("night", "FailedCreate", "exceeded quota", source="job-controller")]},
            "Cannot create pods: exceeded quota",
        ),
        ({"jobs": [job(suspend=True)]}, "waiting in a queue"),
        ({"jobs": [job(type="Failed", message="Past its deadline")]}, "Failed 3 min ago: Past its deadline"),
        ({"jobs": [job(type="Complete")]}, "Job night: Complete 3 min ago"),
        ({"pods": [pod("a", 0, "Failed", reason="Evicted", message="Disk is full.")]}, "Evicted: Disk is full."),
        ({"events": [event("night", "Failed", "No column 'x'.")]}, "reported: No column 'x'."),
        (
            {"pods": [pod("a", 1, "Failed", state=exited(2, 4, message="Bad cell \x1b[2J.\nFix it."))]},
            "exit 2: Bad cell ?[2J.\n      Fix it.",
        ),
    ],
)
def test_status_says_why(api, objects, expected):
    api.objects = {"jobs": [job()]} | objects
    assert expected in status("rivers", None, None)


def test_status_shows_the_eviction_behind_a_run_that_was_given_up(api):
    evicted = [pod(f"p{age}", 0, "Failed", age, reason="Evicted", message="Scratch is full.") for age in (9, 7)]
    api.objects = {"jobs": [job()], "pods": [*evicted, pod("last", 0, "Failed", 5, exited(2, 4, message="Given up."))]}
    assert status("rivers", None, None).splitlines()[-2:] == [
        "    Last failure, 4 min ago, pod last, exit 2: Given up.",
        "    Before that, 7 min ago, pod p7, Evicted: Scratch is full.",
    ]


def test_status_names_the_queue_that_holds_a_job(api):
    api.objects = {"jobs": [queued := job(suspend=True)]}
    queued["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "gpus"
    assert "Waiting in the queue gpus, created 10 min ago; `kubectl describe workloads`" in status("rivers", None, None)


def test_status_reads_the_chiefs_log_when_the_events_have_expired(api):
    api.objects = {"jobs": [job()], "pods": [pod("a", 0, "Running")]}
    lines = [json.dumps({"severity": "INFO", "message": f"Epoch {number}"}) for number in (1, 2)]
    api.log = "\n".join([*lines, "a library's line", "3", '{"status": "finished"}'])
    assert status("rivers", None, None).endswith("Last logged: Epoch 2")


def test_status_names_what_is_wrong_with_the_question(api, tmp_path, monkeypatch):
    api.objects = {"jobs": [job()]}
    assert status(None, None, "other") == "The namespace default has no shardfit release; try --namespace."
    with pytest.raises(InputError, match="Did you mean 'rivers'"):
        status("river", None, None)
    with pytest.raises(InputError, match="get-contexts"):
        status(None, None, "absent")
    api.code = 403
    with pytest.raises(InputError, match="may list jobs, cronjobs, pods and events in the namespace ml"):
        status(None, None, None)
    api.code = 503
    with pytest.raises(RetryableError, match="503"):
        status(None, None, None)
    api.shutdown()
    api.server_close()
    with pytest.raises(RetryableError, match="Cannot reach"):
        status(None, None, None)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="Set KUBECONFIG"):
        status(None, None, None)


def test_status_shows_the_last_issue_although_a_later_one_was_refused(api):
    messages = {50: (0, "Issued the first."), 30: (0, "Issued the second."), 5: (2, "No forecast is issued.")}
    pods = [
        pod(f"p{age}", 0, "Succeeded", age, exited(code, age, message=text)) for age, (code, text) in messages.items()
    ]
    api.objects = {"jobs": [job()], "pods": pods}
    assert "\n  Last issue, 30 min ago: Issued the second.\n" in status("rivers", None, None)
