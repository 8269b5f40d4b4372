import secrets
import sys

import pytest
import yaml
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from tests.kubernetes.chart import CHART, ROOT
from tests.kubernetes.harness import Namespace, needed, serve

OPTIONS = {
    "--kube-context": "KUBE_CONTEXT: the cluster to test on; the current context is never assumed",
    "--image": "IMAGE: NAME:TAG of an image of this checkout that the cluster can run",
    "--host-ip": "HOST_IP: an address of this machine that pods can reach",
}


def pytest_addoption(parser):
    for name, meaning in OPTIONS.items():
        parser.addoption(name, help=meaning)


@pytest.fixture(scope="session")
def options(request):
    given = {name: request.config.getoption(name, None) for name in OPTIONS}
    if absent := [meaning for name, meaning in OPTIONS.items() if not given[name]]:
        pytest.exit("\n  ".join(["`make test-cluster` needs", *absent]), returncode=2)
    return given


@pytest.fixture(scope="session")
def namespace(options):
    namespace = Namespace(options["--kube-context"], f"shardfit-test-{secrets.token_hex(3)}", options["--image"])
    namespace.kubectl("create", "namespace", namespace.name)
    try:
        levels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        namespace.kubectl("label", "namespace", namespace.name, *levels)
        yield namespace
    finally:
        namespace.kubectl("delete", "namespace", namespace.name, "--wait=false")


@pytest.fixture(autouse=True)
def leave_nothing_running(request, namespace):
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        print(namespace.kubectl("get", "jobs,pods,events", check=False))
        ours = "--selector=app.kubernetes.io/name=shardfit"
        print(namespace.kubectl("logs", ours, "--prefix", "--tail=40", "--ignore-errors", check=False))
    for release in namespace.helm("list", "--short").split():
        namespace.helm("uninstall", release)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="session")
def emulator(options, folder):
    host = options["--host-ip"]
    start = (sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--default-bucket=data")
    with serve(host, lambda port: [*start, f"--host={host}", f"--port={port}"], folder / "emulator.log") as url:
        yield url


@pytest.fixture(scope="session")
def bucket(emulator):
    return storage.Client("test", AnonymousCredentials(), client_options={"api_endpoint": emulator}).bucket("data")


@pytest.fixture(scope="session")
def pushgateway(options, folder):
    host, program = options["--host-ip"], needed("pushgateway")

    def command(port):
        return [program, f"--web.listen-address={host}:{port}", "--persistence.file="]

    with serve(host, command, folder / "pushgateway.log") as url:
        yield url


@pytest.fixture(scope="session")
def pods_url(namespace, folder):
    """The namespace's pods through the API server, since this machine may have no route to them."""
    path = f"/api/v1/namespaces/{namespace.name}/pods"
    proxy = (needed("kubectl"), f"--context={namespace.context}", "proxy", f"--accept-paths=^{path}")
    read_only = "--reject-methods=^(POST|PUT|PATCH|DELETE)$"
    with serve("127.0.0.1", lambda port: [*proxy, read_only, f"--port={port}"], folder / "proxy.log") as url:
        yield url + path


@pytest.fixture
def prometheus(namespace, pods_url, pushgateway, tmp_path):
    """Scrapes as docs/monitoring.md says to, but through the API server."""
    settings = yaml.safe_load((ROOT / "docs/monitoring.md").read_text().split("```yaml")[1].split("```")[0])
    pods, gateway = settings["scrape_configs"]
    _, _, proxy, path = pods_url.split("/", 3)
    pods["kubernetes_sd_configs"][0] |= {"api_server": f"http://{proxy}", "namespaces": {"names": [namespace.name]}}
    pods["relabel_configs"] += [
        {
            "source_labels": ["pod", "__address__"],
            "regex": "(.+);.+:(.+)",
            "replacement": f"/{path}/$1:$2/proxy/metrics",
            "target_label": "__metrics_path__",
        },
        {"target_label": "__address__", "replacement": proxy},
    ]
    gateway["static_configs"] = [{"targets": [pushgateway.removeprefix("http://")]}]
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(CHART / "files/alerts.yaml")]
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    start = (needed("prometheus"), f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/db")
    with serve(
        "127.0.0.1", lambda port: [*start, f"--web.listen-address=127.0.0.1:{port}"], tmp_path / "prometheus.log"
    ) as url:
        yield url


@pytest.fixture
def values(emulator, pushgateway):
    """What points a release at the tests' servers."""
    env = {"STORAGE_EMULATOR_HOST": emulator, "NO_GCE_CHECK": "true"}
    return {
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "monitoring": {"pushgateway": pushgateway},
    }
