"""An outside service's passing fault is retried, whatever shape its client gives the error. A refusal is not."""

import errno
import functools
import hashlib
import json
import os
import socket
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import huggingface_hub
import pytest
from google.auth.exceptions import OAuthError
from google.cloud.storage import Client
from google.oauth2.credentials import Credentials
from huggingface_hub import constants

import trainer
from tests.support import NO_SPLIT, log_lines, shardfit, tiny_chronos, write_job
from tests.support.servers import Recorded, RecordingServer
from trainer import storage
from trainer.cluster import signals
from trainer.cluster.launcher import free_ports
from trainer.cluster.team import Team
from trainer.data.cache import Cache
from trainer.errors import AccessError, InputError, RetryableError
from trainer.models.pretrained.source import fetch
from trainer.monitoring import forecasts
from trainer.storage import gcs_client

SECTIONS = {"columns": {"target": "y", "features": "y"}, "window": {"length": 8}}


@pytest.fixture
def serve():
    """Starts a server on which `answer(request)` gives the status, the body and any headers, or None to hang up."""
    servers = []

    def start(answer):
        class Handler(Recorded, BaseHTTPRequestHandler):
            def respond(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if not (answered := answer(self)):
                    return self.connection.shutdown(socket.SHUT_RDWR)
                status, body, headers = (*answered, {})[:3]
                self.send_response(status)
                for key, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(key, str(value))
                self.end_headers()
                return self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_POST = do_PUT = respond

        servers.append(RecordingServer(Handler))
        return servers[-1].address

    yield start
    for server in servers:
        server.stop()


def sts_error(status, code, message="Try later"):
    return (
        status,
        f"<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>".encode(),
    )


@pytest.fixture
def sts(serve, tmp_path, monkeypatch):
    """The faults that STS answers with before it gives keys, to a pod with IRSA's variables."""
    keys = "<AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey><SessionToken>c</SessionToken>"
    result = f"<Credentials>{keys}<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials>"
    granted = f"<R><AssumeRoleWithWebIdentityResult>{result}</AssumeRoleWithWebIdentityResult></R>".encode()
    faults, found = deque(), (200, b"found", {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"})
    (tmp_path / "token").write_text("dummy")
    variables = {
        "ENDPOINT_URL": serve(lambda request: faults.popleft() if faults else (200, granted)),
        "ENDPOINT_URL_S3": serve(lambda request: found),
        "ROLE_ARN": "arn:aws:iam::111122223333:role/test",
        "WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
        "REGION": "eu-west-1",
        "MAX_ATTEMPTS": "1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return faults


@pytest.mark.parametrize(
    "fault",
    [
        sts_error(503, "ServiceUnavailable"),
        sts_error(400, "Throttling"),
        sts_error(400, "IDPCommunicationError"),
        sts_error(400, "InvalidIdentityToken", "Couldn't retrieve verification key from your identity provider"),
        (502, b"upstream connect error"),
        (429, b"slow down"),
        None,
    ],
)
def test_a_passing_fault_of_sts_is_waited_for(sts, fault, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    sts += [fault] * 2
    assert storage.read("s3://bucket/a") == b"found"
    assert not sts


def test_a_refusal_of_sts_is_not(sts):
    sts.append(sts_error(403, "AccessDenied"))
    with pytest.raises(AccessError, match=r"no usable AWS credentials.*AccessDenied"):
        storage.read("s3://bucket/a")


def test_an_sts_that_stays_down_is_no_matter_of_credentials(sts, monkeypatch):
    sts += [sts_error(503, "ServiceUnavailable")] * 1000
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "0.1")
    with pytest.raises(RetryableError, match=r"still failing.*ServiceUnavailable"):
        storage.read("s3://bucket/a")


@pytest.mark.parametrize(
    ("fault", "passes"), [((502, b"<html>Bad Gateway</html>"), True), ((400, b'{"error": "invalid_grant"}'), False)]
)
def test_googles_token_service(serve, faulty_server, faulty_bucket, monkeypatch, fault, passes):
    faults = deque([fault] * 2)
    tokens = serve(lambda request: faults.popleft() if faults else (200, b'{"access_token": "a", "expires_in": 3600}'))
    signed = Credentials(None, refresh_token="a", token_uri=tokens, client_id="a", client_secret="a")
    options = {"api_endpoint": faulty_server.address}
    monkeypatch.setattr(gcs_client, "Client", functools.partial(Client, credentials=signed, client_options=options))
    monkeypatch.setattr(gcs_client, "_connect", functools.cache(gcs_client._connect.__wrapped__))
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    faulty_server.put("a", b"found")
    if passes:
        assert storage.read(f"{faulty_bucket}/a") == b"found"
    else:
        with pytest.raises(AccessError, match="invalid_grant"):
            storage.read(f"{faulty_bucket}/a")


def test_googles_federation_is_tried_again_until_it_refuses():
    texts = deque(["Error code temporarily_unavailable", "<html>503</html>", "Error code invalid_grant", "unread"])

    def exchange():
        raise OAuthError(texts.popleft())

    with pytest.raises(AccessError, match="invalid_grant"):
        gcs_client.retried("read", "gs://b/a", exchange)


@pytest.fixture
def hub(serve, tmp_path, monkeypatch):
    """Starts a hub of the tiny model. It takes the answer to a GET of some file, or the address of a Xet service."""
    weights = Path(tiny_chronos.write(tmp_path / "tiny"))

    def start(name=None, fault=None, xet=None):
        def answer(request):
            if request.path == "/token":
                headers = {"X-Xet-Cas-Url": xet, "X-Xet-Access-Token": "a", "X-Xet-Token-Expiration": 1 << 32}
                return 200, json.dumps({"casUrl": xet, "accessToken": "a", "exp": 1 << 32}).encode(), headers
            if not (file := weights / request.path.rpartition("/")[2]).is_file():
                return 404, b""
            headers = {"X-Repo-Commit": "c" * 40, "ETag": hashlib.sha256(file.read_bytes()).hexdigest()}
            if xet and file.suffix == ".safetensors":
                headers |= {"X-Xet-Hash": "a" * 64, "X-Xet-Refresh-Route": f"{address}/token"}
            return fault if (request.command, file.name) == ("GET", name) else (200, file.read_bytes(), headers)

        address = serve(answer)
        settings = {
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "ENDPOINT": address,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for key, value in settings.items():
            monkeypatch.setattr(constants, key, value)
        return address

    return start


def fetch_into(folder):
    job = write_job(folder, model={"kind": "pretrained", "source": "acme/tiny"}, **SECTIONS)
    return fetch(job, Cache(job), Team())


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(None, RetryableError), ((200, b"short"), RetryableError), ((502, b""), RetryableError), ((403, b""), InputError)],
)
def test_a_broken_download_passes_and_a_refused_one_does_not(hub, tmp_path, monkeypatch, name, fault, raised):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    hub(name, fault)
    with pytest.raises(raised, match="Hugging Face"):
        fetch_into(tmp_path)


def test_a_disk_that_fills_during_the_download_says_so(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise RuntimeError(f"I/O error: {os.strerror(errno.ENOSPC)} (os error 28)")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", full)
    with pytest.raises(RetryableError, match="The disk is full"):
        fetch_into(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "answer", "status"), [("auto", 503, 75), ("pretrained", None, 75), ("pretrained", 403, 2)]
)
def test_xets_own_client(hub, serve, tmp_path, kind, answer, status):
    """With None for an answer, nothing listens."""
    xet = serve(lambda request: (answer, b"")) if answer else f"http://127.0.0.1:{free_ports(1)[0]}"
    rows = {"data/a.csv": "y\n" + "".join(f"{9 + step % 7}\n" for step in range(200))}
    write_job(tmp_path, rows, model={"kind": kind, "source": "acme/tiny"}, train={"epochs": 1}, **SECTIONS)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables |= {"HF_ENDPOINT": hub(xet=xet), "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    variables |= {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1", "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms"}
    done = shardfit("train", tmp_path / "job.yaml", status=status, env=variables)
    message = log_lines(done.stderr)[-1]["message"]
    assert "*.hf.co" in message and str(answer or xet) in message
    assert not (tmp_path / "output/current.json").exists()


@pytest.mark.parametrize("code", ["{}\ndef build(spec): pass", "def build(spec): {}"], ids=["importing", "building"])
def test_a_preemption_in_a_users_own_code_is_no_fault_of_the_job(tmp_path, monkeypatch, code):
    name = f"preempted_{len(code)}"
    files = {
        "data/a.csv": "x,y\n1,2\n2,3\n3,5\n",
        f"{name}.py": "import signal\n" + code.format("signal.raise_signal(15)"),
    }
    job = write_job(
        tmp_path, files, columns={"target": "y", "features": "x"}, model={"kind": f"{name}:build"}, split=NO_SPLIT
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(signals, "requested", threading.Event())
    with signals.deferred(), pytest.raises(RetryableError, match=r"^Interrupted"):  # which puts pytest's handlers back
        signals.stop_at_once()
        trainer.train(job)


def test_a_gateway_that_garbles_its_answer_costs_only_a_warning(serve, caplog):
    def garble(request):
        request.wfile.write(b"not HTTP\r\n")

    forecasts.push(serve(garble), "sales", None)
    assert "Could not push" in caplog.text
