"""A namespace of the tests' own, and the servers that they start beside it."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest

from tests.kubernetes.chart import CHART, PATH, run

DEADLINE = 600  # Seconds for any one wait, on a busy machine.


def needed(name):
    """Where a program is. These tests run only when asked for, so they never skip."""
    return shutil.which(name, path=PATH) or pytest.fail(f"{name} is not on PATH; see docs/kubernetes.md")


def wait_for(what, probe, seconds=DEADLINE, pause=0.5):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(pause)
    return value


def get(url, **query):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}?{urllib.parse.urlencode(query)}", timeout=30) as response:
        return response.read().decode()


@contextlib.contextmanager
def serve(host, command, log):
    """Run `command(port)` on a free port of `host`, and give its URL once it listens."""
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as output, subprocess.Popen(command(port), stdout=output, stderr=output) as process:

        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as connection:
                return connection.connect_ex((host, port)) == 0

        try:
            wait_for(log.stem, listens, 120)
            yield f"http://{host}:{port}"
        finally:
            process.kill()


class Namespace:
    def __init__(self, context, name, image):
        self.context, self.name = context, name
        repository, _, tag = image.rpartition(":")
        self.image = {"repository": repository, "tag": tag}

    def kubectl(self, *args, check=True):
        command = (needed("kubectl"), f"--context={self.context}", f"--namespace={self.name}", *args)
        return run(*command, check=check).stdout

    def helm(self, *args, stdin=None):
        command = (needed("helm"), f"--kube-context={self.context}", f"--namespace={self.name}", *args)
        return run(*command, stdin=stdin).stdout

    def deploy(self, verb, release, values, *options):
        """`helm install` or `helm upgrade`; gives the notes."""
        values = json.dumps({"image": self.image} | values)
        return self.helm(verb, release, CHART, "--values=-", *options, stdin=values)

    def status(self, release):
        where = (f"--context={self.context}", f"--namespace={self.name}")
        return run(sys.executable, "-m", "trainer", "status", release, *where).stdout

    def list(self, kind, *selectors):
        return json.loads(self.kubectl("get", kind, *selectors, "--output=json"))["items"]

    def jobs(self, release):
        found = self.list("jobs", f"--selector=app.kubernetes.io/instance={release}")
        return [Job(self, each["metadata"]) for each in found]


class Job:
    def __init__(self, namespace, metadata):
        self.namespace, self.name, self.uid = namespace, metadata["name"], metadata["uid"]
        self.run_id = f"{self.name}-{self.uid[:8]}"
        self.selector = f"--selector=batch.kubernetes.io/controller-uid={self.uid}"

    def state(self):
        return json.loads(self.namespace.kubectl("get", "job", self.name, "--output=json"))["status"]

    def ending(self):
        """The Job's last condition, once it has one."""
        conditions = self.state().get("conditions", ())
        return next((each for each in conditions if each["type"] in ("Complete", "Failed")), None)

    def wait(self):
        return wait_for(f"the end of {self.name}", self.ending, pause=2)

    def completes(self):
        ending = self.wait()
        assert ending["type"] == "Complete", f"{ending}\n{self.logs()}"

    def pods(self):
        return self.namespace.list("pods", self.selector)

    def logs(self):
        return self.namespace.kubectl("logs", self.selector, "--tail=-1", "--ignore-errors", check=False)

    def events(self, selector):
        return self.namespace.list("events", f"--field-selector=involvedObject.uid={self.uid},{selector}")

    def reasons(self):
        """Of the Events that the workers posted, in order. Those of tasks come by the clock, and are left out."""
        events = sorted(self.events("source=shardfit,reason!=Tasks"), key=lambda each: each["eventTime"])
        return [each["reason"] for each in events]


def read_json(bucket, name):
    return json.loads(bucket.blob(name).download_as_text())


def query(prometheus, expression):
    """The series that held a number in the last 15 minutes."""
    now = time.time()
    answer = get(f"{prometheus}/api/v1/query_range", query=expression, start=now - 900, end=now, step=1)
    series = json.loads(answer)["data"]["result"]
    return [each for each in series if any(value != "NaN" for _, value in each["values"])]


def new_pod(job, index, old):
    names = {pod["metadata"]["name"] for pod in job.pods()} - old
    return next((name for name in names if name.startswith(f"{job.name}-{index}-")), None)
