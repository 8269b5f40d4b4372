"""A real MinIO and a real Azurite on loopback, and a link to any server that can be slowed or cut.

`s3_bucket` and `az_bucket` are fresh buckets, with the variables that lead to them.
"""

import base64
import contextlib
import hmac
import os
import socket
import threading
import time
import urllib.request
import uuid
from email.utils import formatdate
from urllib.parse import urlsplit

import botocore.session
import pytest

from tests.kubernetes.chart import program
from tests.kubernetes.harness import get, serve, wait_for

ACCOUNT, KEY = "tester", base64.b64encode(b"a key of the tests' own").decode()
ENDPOINTS = {"gs": "STORAGE_EMULATOR_HOST", "s3": "AWS_ENDPOINT_URL", "az": "AZURE_STORAGE_ENDPOINT"}


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    path, folder = program("minio"), tmp_path_factory.mktemp("minio")
    settings = (f"MINIO_ROOT_USER={ACCOUNT}", f"MINIO_ROOT_PASSWORD={KEY}", "MINIO_UPDATE=off", "MINIO_BROWSER=off")
    start = ("env", *settings, path, "server", folder / "data", f"--certs-dir={folder}/certs")

    def ready():
        with contextlib.suppress(OSError):
            return get(f"{url}/minio/health/cluster") == ""

    with serve("127.0.0.1", lambda port: [*start, f"--address=127.0.0.1:{port}"], folder / "minio.log") as url:
        wait_for("MinIO", ready, 60, 0.1)
        yield url


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    start = ("env", f"AZURITE_ACCOUNTS={ACCOUNT}:{KEY}", program("azurite-blob"), "--blobHost=127.0.0.1")
    options = ("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent")
    log = tmp_path_factory.mktemp("azurite") / "azurite.log"
    with serve("127.0.0.1", lambda port: [*start, *options, f"--blobPort={port}"], log) as url:
        yield f"{url}/{ACCOUNT}"


def s3_client(url):
    keys = {"aws_access_key_id": ACCOUNT, "aws_secret_access_key": KEY}
    return botocore.session.Session().create_client("s3", "us-east-1", endpoint_url=url, **keys)


@pytest.fixture(scope="session")
def s3(minio):
    """AWS's own client, to set things up and to look behind shardfit's back."""
    return s3_client(minio)


@pytest.fixture
def s3_bucket(minio, s3, monkeypatch):
    name = f"test-{uuid.uuid4().hex[:12]}"
    s3.create_bucket(Bucket=name)
    for variable, value in {"ENDPOINT_URL": minio, "ACCESS_KEY_ID": ACCOUNT, "SECRET_ACCESS_KEY": KEY}.items():
        monkeypatch.setenv(f"AWS_{variable}", value)
    return f"s3://{name}"


@pytest.fixture
def az_bucket(azurite, monkeypatch):
    name = f"test-{uuid.uuid4().hex[:12]}"
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items()), f"/{ACCOUNT}/{ACCOUNT}/{name}", "restype:container"]
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), "\n".join(lines).encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
    request = urllib.request.Request(f"{azurite}/{name}?restype=container", headers=headers, method="PUT")
    urllib.request.urlopen(request, timeout=60).close()
    for variable, value in {"ENDPOINT": azurite, "ACCOUNT_NAME": ACCOUNT, "ACCOUNT_KEY": KEY}.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{variable}", value)
    return f"az://{name}"


class Link:
    """Relays to a server. `rate` limits each connection's bytes a second; `lose` drops the answer to a request."""

    def __init__(self, url):
        target = urlsplit(url)
        self._target, self._port, self._sockets = (target.hostname, target.port), 0, []
        self.rate = self.lose = None
        self.restore()
        self.url = f"http://127.0.0.1:{self._port}{target.path}"

    def restore(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def cut(self):
        """Ends every connection, and refuses new ones."""
        while self._sockets:
            with self._sockets.pop(0) as each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                pair, lost = (listener.accept()[0], socket.create_connection(self._target)), threading.Event()
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    threading.Thread(target=self._pump, args=(*ends, lost, ends is pair), daemon=True).start()

    def _pump(self, source, sink, lost, is_request):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and (is_request or not lost.is_set()):
                if self.lose and data.startswith(self.lose):
                    self.lose = None
                    lost.set()
                time.sleep(len(data) / self.rate if self.rate else 0)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture(params=["faulty_bucket", "s3_bucket", "az_bucket"])
def linked(request, monkeypatch):
    """A bucket in each cloud, and the link by which it is reached."""
    bucket = request.getfixturevalue(request.param)
    link = Link(os.environ[ENDPOINTS[bucket[:2]]])
    monkeypatch.setenv(ENDPOINTS[bucket[:2]], link.url)
    if request.param == "faulty_bucket":
        request.getfixturevalue("faulty_server").address = link.url  # Where it sends an upload's later chunks.
    yield bucket, link
    link.cut()
