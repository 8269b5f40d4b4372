"""Each fault on its own: overcome if it passes, and told plainly if it does not."""

import errno
import gzip
import os

import pytest

from tests.support.stores import OPERATIONS
from trainer import storage
from trainer.errors import InputError, RetryableError

DATA = bytes(range(256)) * 400


@pytest.mark.parametrize("fault", [408, 429, 500, 503, "reset", "truncated", "short", "corrupt"])
def test_downloads_outlast(fault, faulty_server, faulty_bucket):
    faulty_server.put("a", DATA)
    url = f"{faulty_bucket}/a"
    faulty_server.inject(fault, fault, on="alt=media")
    assert storage.read(url) == DATA
    faulty_server.inject(fault, fault, on="alt=media")
    assert storage.read(url, 5, 1000) == DATA[5:1005]
    faulty_server.inject(fault, fault, on="alt=media")
    with storage.fetched(storage.stat(url)) as path:
        assert path.read_bytes() == DATA
    assert faulty_server.faults_served == [fault] * 6


def test_a_listing_goes_on_from_the_page_that_failed(faulty_server, faulty_bucket):
    for name in ["d/", "d/e/", *(f"d/{n}" for n in range(8))]:
        faulty_server.put(name, b"")
    faulty_server.inject(503, "reset", on="pageToken")
    assert [entry.url[-1] for entry in storage.list_under(f"{faulty_bucket}/d")] == list("01234567")
    assert len([path for _, path in faulty_server.requests if "prefix=" in path]) == 4 + 2


def test_nothing_but_objects_is_asked_for(faulty_server, faulty_bucket):
    """The documented roles allow no more, and the client would repeat a request of its own for minutes."""
    storage.write(f"{faulty_bucket}/a", DATA)
    assert [storage.read(entry.url) for entry in storage.list_under(faulty_bucket)] == [DATA]
    assert [path for _, path in faulty_server.requests if f"/b/{faulty_server.bucket}/o" not in path] == []


def test_a_swap_knows_its_own_write(faulty_server, faulty_bucket):
    faulty_server.inject("lost", on="POST")
    assert storage.swap(f"{faulty_bucket}/a", b"mine", None)

    # The lost write lands late, between the retry's look and its upload, which gets a 412.
    def land_late():
        resource, data = faulty_server.objects.pop("b")
        faulty_server.before_write = lambda: faulty_server.put("b", data, metadata=resource["metadata"])

    route = faulty_server.next_fault

    def next_fault(request):
        if "b" in faulty_server.objects and not faulty_server.faults_served[2:]:
            faulty_server.faults_served.append("late")
            land_late()
        return route(request)

    faulty_server.next_fault = next_fault
    faulty_server.inject("lost", on="POST")
    assert storage.swap(f"{faulty_bucket}/b", b"mine", None)
    assert faulty_server.faults_served == ["lost", "lost", "late"]


def test_a_swap_loses_to_a_rival_with_the_same_bytes(faulty_server, faulty_bucket):
    faulty_server.before_write = lambda: faulty_server.put("a", b"same")
    assert not storage.swap(f"{faulty_bucket}/a", b"same", None)


def test_a_gzip_encoded_download_resumes(faulty_server, faulty_bucket):
    faulty_server.put("a.csv", gzip.compress(DATA), contentEncoding="gzip")
    faulty_server.inject("truncated", on="alt=media")
    with storage.fetched(storage.stat(f"{faulty_bucket}/a.csv")) as path:
        assert path.read_bytes() == DATA


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (503, RetryableError, "HTTP 503.*SHARDFIT_STORAGE_TIMEOUT"),
        ("reset", RetryableError, "ConnectionReset|RemoteDisconnected"),
        (401, InputError, "gcloud auth"),
        (403, InputError, "roles/storage"),
    ],
)
def test_lasting_faults(fault, kind, words, faulty_server, faulty_bucket, monkeypatch):
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "0.05")
    faulty_server.misbehave(1, faults=[fault])
    for operation in OPERATIONS:
        with pytest.raises(kind, match=f"{faulty_bucket}/a.*({words})"):
            operation(f"{faulty_bucket}/a")


def test_no_credentials(tmp_path, monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))  # Ends the search.
    with pytest.raises(InputError, match=r"no usable Google credentials.*absent\.json.*gcloud auth"):
        storage.stat("gs://bucket/a")


def test_an_object_name_cannot_leave_the_download_folder(faulty_server, faulty_bucket, tmp_path):
    faulty_server.put("model/../escaped", b"x")
    with pytest.raises(InputError, match="outside"):
        storage.download_folder(f"{faulty_bucket}/model", tmp_path / "model")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    storage.write(f"{tmp_path}/a", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RetryableError, match="the disk is full"):
        storage.write(f"{tmp_path}/a", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_an_unwritable_path(tmp_path):
    (tmp_path / "file").touch()
    for url in (f"{tmp_path}/file/a", f"{tmp_path}/file/a/b"):
        with pytest.raises(InputError, match=r"Cannot write .*Choose another path"):
            storage.write(url, b"")
