"""Each cloud's credentials, refusals and bad links. test_storage.py has what all stores promise."""

import base64
import gzip
import json
import random
import threading
import time
import traceback
from itertools import pairwise
from types import SimpleNamespace

import pytest
from google.auth import credentials, exceptions
from google.cloud.storage import Client

from tests.support import log_lines, losses, shardfit, stations
from tests.support.clouds import ACCOUNT, KEY
from tests.support.stores import OPERATIONS
from trainer import storage
from trainer.errors import AccessError, InputError, RetryableError
from trainer.storage import gcs

WRONG = base64.b64encode(b"another key").decode()


@pytest.mark.parametrize("server", ["bucket", "faulty_bucket", "s3_bucket", "az_bucket"])
def test_no_such_bucket(server, request):
    absent = request.getfixturevalue(server)[:5] + "absent"
    for operation in OPERATIONS:
        with pytest.raises(InputError, match=f"{absent} does not exist"):
            operation(f"{absent}/a")


@pytest.mark.parametrize(
    ("server", "variable", "words"),
    [
        ("s3_bucket", "AWS_ACCESS_KEY_ID", "InvalidAccessKeyId.*AWS_PROFILE"),
        ("s3_bucket", "AWS_SECRET_ACCESS_KEY", "SignatureDoesNotMatch.*AWS_PROFILE"),
        ("az_bucket", "AZURE_STORAGE_ACCOUNT_KEY", "HTTP 403.*key"),
    ],
)
def test_a_wrong_key_is_one_line_and_loses_nothing(server, variable, words, request, monkeypatch):
    url = f"{request.getfixturevalue(server)}/a"
    storage.write(url, b"kept")
    with monkeypatch.context() as patch:
        patch.setenv(variable, WRONG)
        for operation in (*OPERATIONS, storage.delete):
            with pytest.raises(AccessError, match=f"^Cannot .*{url}.*{words}.*$"):
                operation(url)
    assert storage.read(url) == b"kept"


def test_a_signature_stays_out_of_messages(az_bucket, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sv=2023-11-03&sr=c&sp=rl&se=2099-01-01&sig=SECRET")
    with pytest.raises(AccessError) as refused:
        storage.read(f"{az_bucket}/a")
    assert "SECRET" not in "".join(traceback.format_exception(refused.value))


def test_no_credentials(s3_bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(AccessError, match=r"no usable AWS credentials.*AWS_ACCESS_KEY_ID"):
        storage.stat(f"{s3_bucket}/a")
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(AccessError, match=r"profile \(absent\)"):
        storage.stat(f"{s3_bucket}/a")
    with pytest.raises(AccessError, match="no storage account is named"):
        storage.stat("az://container/a")


def test_a_key_with_a_line_break(s3_bucket, az_bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"{ACCOUNT}\n")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", f"{KEY}\n")
    assert storage.list_under(s3_bucket) == storage.list_under(az_bucket) == []
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "two\nlines")
    with pytest.raises(AccessError, match="the access_key_id holds"):
        storage.list_under(s3_bucket)


def test_an_aws_profile(s3_bucket, minio, tmp_path, monkeypatch):
    storage.write(f"{s3_bucket}/a", b"found")
    (tmp_path / "config").write_text(
        f"[profile mine]\naws_access_key_id = {ACCOUNT}\naws_secret_access_key = {KEY}\nendpoint_url = {minio}\n"
    )
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "mine")
    assert storage.read(f"{s3_bucket}/a") == b"found"


def test_azures_own_variables(az_bucket, azurite, monkeypatch):
    storage.write(f"{az_bucket}/a", b"found")
    for name in ("ACCOUNT_NAME", "ACCOUNT_KEY"):
        monkeypatch.delenv(f"AZURE_STORAGE_{name}")
    connection = f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={azurite};"
    for variables in ({"ACCOUNT": ACCOUNT, "KEY": KEY}, {"CONNECTION_STRING": connection}):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"AZURE_STORAGE_{name}", value)
            assert storage.read(f"{az_bucket}/a") == b"found"


class MetadataCredentials(credentials.Credentials):
    """Fails as google-auth does on GKE, once for each of `failures`."""

    def __init__(self, failures):
        super().__init__()
        self.failures = iter(failures)

    def refresh(self, request):
        if failure := next(self.failures, None):
            raise exceptions.RefreshError(failure) from failure
        self.token = "token"


def test_a_metadata_server_out_of_reach_is_waited_for_and_its_refusal_is_not(faulty_server, faulty_bucket, monkeypatch):
    def read(failures):
        signed = MetadataCredentials(failures)
        client = Client(None, signed, client_options={"api_endpoint": faulty_server.address})
        monkeypatch.setattr(gcs, "client", lambda: client)
        return storage.read(f"{faulty_bucket}/a")

    faulty_server.put("a", b"found")
    away = exceptions.TransportError("Compute Engine Metadata server unavailable")
    assert read([away] * 3) == b"found"
    with pytest.raises(AccessError, match="Workload Identity"):
        read([exceptions.TransportError("Status: 403", SimpleNamespace(status=403))] * 10_000)
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "0.1")
    with pytest.raises(RetryableError, match="Metadata server unavailable"):
        read([away] * 10_000)


@pytest.mark.slow
def test_a_server_that_goes_away(linked, monkeypatch):
    bucket, link = linked
    storage.write(f"{bucket}/a", b"kept")
    link.cut()
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "0.05")
    for operation in OPERATIONS:
        with pytest.raises(RetryableError, match=f"^Cannot .*{bucket}/a.*still failing.*Connection refused.*$"):
            operation(f"{bucket}/a")
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "20")
    threading.Timer(1.5, link.restore).start()
    assert storage.read(f"{bucket}/a") == b"kept"


@pytest.mark.slow
def test_a_slow_link_finishes_and_a_broken_download_is_made_whole(linked, tmp_path, monkeypatch):
    bucket, link = linked
    data = random.Random(0).randbytes(4 << 20)
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "3")  # A request without a body may take 1 s.
    link.rate = len(data) / 1.5
    storage.write(f"{bucket}/a", data)
    breaking = threading.Timer(0.5, lambda: (link.cut(), link.restore()))
    breaking.start()
    storage.download(f"{bucket}/a", tmp_path / "copy")
    breaking.join()
    assert (tmp_path / "copy").read_bytes() == data


def test_a_swap_whose_answer_is_lost_knows_that_it_won(linked):
    bucket, link = linked
    for data in (b"first", b"second"):
        link.lose = (b"PUT ", b"POST ")
        assert storage.swap(f"{bucket}/a", data, (storage.read_versioned(f"{bucket}/a") or (None, None))[1])
        assert (link.lose, storage.read(f"{bucket}/a")) == (None, data)


def test_what_other_tools_leave_in_s3(s3_bucket, s3):
    for name in ("d/", "d/empty/", "d/full/", "d/full/a.csv", "d/full/_SUCCESS", "d/nothing.csv"):
        s3.put_object(Bucket=s3_bucket[5:], Key=name, Body=b"a\n" * name.endswith("a.csv"))
    s3.put_object(Bucket=s3_bucket[5:], Key="x.csv", Body=gzip.compress(b"a,b\n"), ContentEncoding="gzip")
    names = [entry.url.removeprefix(f"{s3_bucket}/") for entry in storage.list_under(s3_bucket)]
    assert names == ["d/full/_SUCCESS", "d/full/a.csv", "d/nothing.csv", "x.csv"]
    with storage.fetched(storage.stat(f"{s3_bucket}/x.csv")) as path:
        assert path.read_bytes() == b"a,b\n"


def fill(place):
    """Delivers shards and a static table, and returns the job's settings for that."""
    storage.write(f"{place}/sites.csv", b"station,height\nA,1\nB,2\nC,4\n")
    for first in (0, 60):
        stations.deliver(place, f"{first}.csv", stations.rows(first, first + 60))
    return {"data": {"static": f"{place}/sites.csv"}, "columns": {"static": "height"}}


@pytest.mark.slow
def test_no_object_is_written_twice_in_a_second(faulty_server, faulty_bucket, tmp_path):
    writes, put = {}, faulty_server.put

    def timed(name, data, **fields):
        writes.setdefault(name, []).append(time.monotonic())
        return put(name, data, **fields)

    faulty_server.put, faulty_server.page_size = timed, 1000
    job = stations.job_file(tmp_path, faulty_bucket, **fill(faulty_bucket), train={"checkpoint_steps": 1})
    shardfit("train", job, "--workers=2", f"--predict-to={faulty_bucket}/next.csv")
    assert "output/current.json" in writes
    assert {name: times for name, times in writes.items() if any(b - a < 1 for a, b in pairwise(times))} == {}


@pytest.mark.slow
@pytest.mark.parametrize("server", ["s3_bucket", "az_bucket"])
def test_two_workers_give_the_disks_losses_and_predict_into_the_bucket(server, request, tmp_path):
    bucket = request.getfixturevalue(server)
    on_disk = stations.train(tmp_path, "r", **fill(tmp_path))
    job = stations.job_file(tmp_path, bucket, **fill(bucket))
    summary = json.loads(shardfit("train", job, "--workers=2", f"--predict-to={bucket}/next.csv").stdout)
    assert (summary["workers"], summary["data"]) == (2, on_disk["data"])
    assert losses(summary) == pytest.approx(losses(on_disk), rel=1e-4)
    assert stations.in_service(bucket) == (1, summary["run_id"])
    assert len(storage.read(f"{bucket}/next.csv").splitlines()) == 1 + 3
    [refusal] = log_lines(shardfit("train", job, f"--set=output={bucket}-absent/out", status=2).stderr)
    assert f"{bucket}-absent does not exist" in refusal["message"]
