"""What S3 and Azure answer on a bad day, from a small server under the real clients."""

import io
import json
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session

from tests.support.clouds import KEY
from tests.support.servers import Recorded, RecordingServer
from trainer import storage
from trainer.errors import AccessError, RetryableError
from trainer.storage import s3_azure_client
from trainer.storage.retries import UPLOAD_CHUNK

DONE = 200, {"ETag": '"1"'}, ""


class Scripted(RecordingServer, ThreadingHTTPServer):
    """`answer` turns a request into a status, headers and a body."""


class Handler(Recorded, BaseHTTPRequestHandler):
    def respond(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.answer(self)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode() * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond


@pytest.fixture
def server(monkeypatch):
    server = Scripted(Handler)
    for name in ("AWS_ENDPOINT_URL", "AZURE_STORAGE_ENDPOINT", "AZURE_AUTHORITY_HOST", "AZURE_MSI_ENDPOINT"):
        monkeypatch.setenv(name, server.address)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_STORAGE_ACCOUNT_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "tester")
    yield server
    server.stop()


def refusal(status, code, headers=None):
    return status, headers or {}, f"<Error><Code>{code}</Code></Error>"


@pytest.mark.parametrize(("scheme", "first"), [("s3", (409, "OperationAborted")), ("az", (400, "InvalidBlockList"))])
def test_uploads_that_meet_are_retried(server, scheme, first):
    answers = [DONE, refusal(*first)]
    server.answer = lambda _: answers.pop()
    storage.write(f"{scheme}://bucket/a", b"a")
    assert not answers


def test_a_denied_abort_does_not_hide_that_the_upload_can_be_retried(server, monkeypatch):
    begun = 200, {}, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
    answers = {"POST": begun, "PUT": refusal(503, "SlowDown"), "DELETE": refusal(403, "AccessDenied")}
    server.answer = lambda request: answers[request.command]
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "0.01")
    with pytest.raises(RetryableError, match="s3:AbortMultipartUpload"):
        storage.write("s3://bucket/a", bytes(2 * UPLOAD_CHUNK + 1))


def test_buckets_in_two_regions(server, monkeypatch):
    regions = {f"near-{uuid.uuid4().hex}": "eu-west-1", f"far-{uuid.uuid4().hex}": "us-west-2"}

    def answer(request):
        region = regions[request.path.split("/")[1]]
        if "Authorization" not in request.headers:
            return refusal(403, "AccessDenied", {"x-amz-bucket-region": region})
        right = f"/{region}/s3/" in request.headers["Authorization"]
        return DONE if right else refusal(301, "PermanentRedirect", {"x-amz-bucket-region": region})

    server.answer = answer
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    for bucket in [*regions, *regions]:
        storage.write(f"s3://{bucket}/a", b"a")
    assert [method for method, _ in server.requests] == ["PUT", "PUT", "HEAD", "PUT", "PUT", "PUT"]


def test_the_endpoint_of_a_profiles_services_section(server, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[default]\nservices = mine\nendpoint_url = {server.address}/other\n"
        f"[services mine]\ns3 =\n  endpoint_url = {server.address}/right\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    server.answer = lambda _: DONE
    storage.write("s3://bucket/a", b"a")
    assert server.requests == [("PUT", "/right/bucket/a")]


def test_a_role_is_assumed_in_the_pods_region(tmp_path, monkeypatch):
    """Nothing is sent: the request is caught where botocore would open a connection."""
    asked = []

    class Body(io.BytesIO):
        def stream(self):
            return [self.getvalue()]

    def send(_, request):
        asked.append(request.url)
        return AWSResponse(request.url, 403, {}, Body(b"<ErrorResponse><Error><Code>No</Code></Error></ErrorResponse>"))

    monkeypatch.setattr(URLLib3Session, "send", send)
    (tmp_path / "token").write_text("dummy")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/shardfit")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with pytest.raises(AccessError):
        s3_azure_client.retried("read", "s3://bucket/a", lambda *_: None)
    assert asked == ["https://sts.eu-west-1.amazonaws.com/"]


def test_a_wrong_workload_identity_shows_entras_reason(server, tmp_path, monkeypatch):
    reason = "AADSTS700213: No matching federated identity record found for the subject 'default:rivers'"
    server.answer = lambda _: (401, {}, json.dumps({"error_description": f"{reason}.\r\nTrace ID: 1"}))
    (tmp_path / "token").write_text("dummy")
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    for name, value in {"CLIENT_ID": "c", "TENANT_ID": "t", "FEDERATED_TOKEN_FILE": tmp_path / "token"}.items():
        monkeypatch.setenv(f"AZURE_{name}", str(value))
    with pytest.raises(AccessError, match=rf"{reason}\)"):
        storage.read("az://container/a")


def test_a_glob_on_s3_lists_only_the_names_that_begin_as_it_does(server):
    def answer(request):
        if request.command == "HEAD":
            return 404, {}, ""
        fields = "<Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
        names = ["sales_2026_1.csv", *(f"z{number}" for number in range(999))]
        contents = "".join(f"<Contents><Key>{name}</Key>{fields}</Contents>" for name in names)
        more = "<NextContinuationToken>2</NextContinuationToken>" * ("continuation" not in request.path)
        return 200, {}, f"<ListBucketResult>{contents}{more}</ListBucketResult>"

    server.answer = answer
    assert [file.name for file in storage.find_files(["s3://bucket/sales_2026*.csv"])] == ["sales_2026_1"]
    paths = [path for _, path in server.requests]
    assert "start-after=sales_2026" in paths[0]
    assert not any("continuation" in path for path in paths)
