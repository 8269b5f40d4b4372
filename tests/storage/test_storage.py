"""What storage promises on a disk, a GCS emulator, a GCS that fails one request in six, MinIO and Azurite."""

import gzip
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest

from tests.support.stores import fill, found
from trainer import limits, storage
from trainer.errors import InputError, ShardfitError
from trainer.storage import gcs_client


@pytest.fixture(params=["disk", "bucket", "faulty_bucket", "s3_bucket", "az_bucket"])
def root(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "root")
    if request.param == "faulty_bucket":
        request.getfixturevalue("faulty_server").misbehave(1 / 6, seed=request.node.name)
    return request.getfixturevalue(request.param) + "/root"


def test_bytes_come_back_as_written(root):
    for data in (b"", b"a\r\nb\r", b"\n", random.Random(0).randbytes(50_000)):
        url = f"{root}/a b/é+%20#?.bin"
        storage.write(url, data)
        assert storage.read(url) == data
        assert storage.read_versioned(url) == (data, storage.stat(url).version)
        assert storage.list_under(root) == [storage.stat(url)]


def test_a_range_is_whole_or_an_error(root):
    url = f"{root}/digits"
    storage.write(url, b"0123456789")
    spans = [(0, 1), (2, 3), (7, 3), (4, 0), (6, None), (10, None)]
    assert [storage.read(url, *span) for span in spans] == [b"0", b"234", b"789", b"", b"6789", b""]
    for start in (8, 20):
        with pytest.raises(ShardfitError, match="digits is cut short"):
            storage.read(url, start, 5)


def test_absent_files(root, tmp_path):
    url = f"{root}/nothing"
    storage.delete(url)
    assert storage.stat(url) is storage.read_json(url) is storage.read_versioned(url) is None
    assert storage.list_under(url) == storage.list_folders(url) == []
    with pytest.raises(storage.NotFoundError, match="nothing"):
        storage.read(url)
    with pytest.raises(storage.NotFoundError):
        storage.download(url, tmp_path / "copy")
    assert list(tmp_path.iterdir()) == []


def test_json_is_strict(root):
    url = f"{root}/a.json"
    storage.write_json(url, {"a": [float("nan"), np.float32("inf"), np.int64(3)]})
    assert storage.read_json(url) == {"a": [None, None, 3]}
    storage.write(url, b'{"a":')
    with pytest.raises(ShardfitError, match=r"a\.json is damaged"):
        storage.read_json(url)


def test_folders(root, tmp_path):
    names = ["a/1", "a/b/2", "c/3", "d/4", "e", "f/5"]
    fill(str(tmp_path / "from"), *names)
    fill(root + "-sibling", "x")
    storage.upload_folder(tmp_path / "from", root, last="c/3")
    entries = storage.list_under(root + "/")
    assert [entry.url for entry in entries] == [f"{root}/{name}" for name in names]
    assert storage.stat(f"{root}/c/3").modified == max(entry.modified for entry in entries)
    assert storage.stat(f"{root}/a") is None
    storage.download_folder(root, tmp_path / "to")
    assert [(tmp_path / "to" / name).read_text() for name in names] == names
    storage.delete(f"{root}/d/4")
    assert storage.list_folders(root) == ["a", "c", "f"]


def test_copying_a_folder(root):
    fill(f"{root}/from", "graph", "v/1", "v/2")
    storage.copy_folder(f"{root}/from", f"{root}/to/1", last="graph")
    assert [storage.read(entry.url) for entry in storage.list_under(f"{root}/to")] == [b"graph", b"v/1", b"v/2"]


def test_a_file_larger_than_an_upload_chunk(root, tmp_path):
    data = random.Random(0).randbytes(17 << 20)
    (tmp_path / "big").write_bytes(data)
    storage.upload(tmp_path / "big", f"{root}/big")
    storage.download(f"{root}/big", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data


def test_swap_needs_the_present_version(root):
    url = f"{root}/pointer"
    assert storage.swap(url, b"1", None)
    assert not storage.swap(url, b"2", None)
    version = storage.read_versioned(url)[1]
    assert storage.swap(url, b"3", version)
    assert not storage.swap(url, b"4", version)
    assert storage.read(url) == b"3"
    assert len(storage.list_under(root)) == 1


def test_racing_writers_lose_no_update(root, request):
    if request.node.callspec.params["root"] == "bucket":
        pytest.skip("the emulator ignores preconditions; the faulty server stands for GCS")
    if root.startswith("gs://"):  # A write whose answer is lost, and which is then replaced, counts as not done.
        request.getfixturevalue("faulty_server").misbehave(1 / 6, faults=[429, 503, "reset"])

    def append(letter):
        for _ in range(8):
            done = False
            while not done:
                data, version = storage.read_versioned(f"{root}/log") or (b"", None)
                done = storage.swap(f"{root}/log", data + letter, version)

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, [b"a", b"b"]))
    assert sorted(storage.read(f"{root}/log")) == sorted(b"ab" * 8)


def test_odd_names(root):
    names = [
        "a b",
        "a+b",
        "a%20b",
        "a%2Fb",
        "100%",
        "a#b?c=d&e",
        "é/日本",
        "[x]{y}^~|",
        "'q'\"r\"<s>",
        "a;b:c@d$,",
        "ab/c",
    ]
    fill(root, *names)
    entries = storage.list_under(root)
    assert [entry.url for entry in entries] == [f"{root}/{name}" for name in sorted(names)]
    assert [storage.read(entry.url).decode() for entry in entries] == sorted(names)
    assert storage.list_folders(root) == ["ab", "é"]
    for entry in entries:
        storage.delete(entry.url)
    assert storage.list_under(root) == []


@pytest.mark.parametrize(
    ("server", "count"),
    [("faulty_bucket", 1010), ("s3_bucket", 1010), pytest.param("az_bucket", 5010, marks=pytest.mark.slow)],
)
def test_a_listing_longer_than_a_page(server, count, request):
    root, names = request.getfixturevalue(server), [f"{number:04}" for number in range(count)]
    if server == "faulty_bucket":
        request.getfixturevalue("faulty_server").page_size = 1000
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: fill(root, f"{name}/a.csv"), names))
    assert found(root, "") == [f"{name}/a.csv" for name in names]
    assert storage.list_folders(root) == names


def test_fetched_is_the_listed_version(root):
    url = f"{root}/a.csv"
    storage.write(url, b"old")
    entry = storage.stat(url)
    with storage.fetched(entry) as path:
        assert (path.name, path.read_bytes()) == ("a.csv", b"old")
    assert path.exists() != storage.is_remote(url)
    storage.write(url, b"newer")
    with pytest.raises(storage.ChangedError, match="is now version"), storage.fetched(entry):
        pass
    storage.delete(url)
    with pytest.raises(storage.ChangedError, match="is gone"), storage.fetched(entry):
        pass


def test_gzip_content_encoding_is_read_by_name(bucket, monkeypatch):
    def fetch(name, stored):
        blob = gcs_client.client().bucket(bucket.removeprefix("gs://")).blob(name)
        blob.content_encoding = "gzip"
        blob.upload_from_string(stored)
        with storage.fetched(storage.stat(f"{bucket}/{name}")) as path:
            return path.read_bytes()

    packed = gzip.compress(b"a,b\n")
    assert fetch("x.csv", packed) == b"a,b\n"
    assert fetch("x.csv.gz", packed) == fetch("twice.csv.gz", gzip.compress(packed)) == packed
    with pytest.raises(InputError, match="damaged"):
        fetch("cut.csv", packed[:-6])
    monkeypatch.setattr(limits, "INFLATION_FREE_BYTES", 1000)
    with pytest.raises(InputError, match="inflates to more than"):
        fetch("bomb.csv", gzip.compress(bytes(5 << 20)))


def test_patterns(root):
    fill(root, "a1.csv", "b2.csv.gz", "notes.md", "x/c.parquet", "x/y/d.csv", "z/y/e.dat", "xx/f.csv")
    fill(root, "_g.csv", ".h.csv", "x/_temporary/i.csv", "r[1]/j.csv", "r1/k.csv")
    in_x = ["x/c.parquet", "x/y/d.csv"]
    for pattern, expected in {
        "notes.md": ["notes.md"],
        "_g.csv": ["_g.csv"],
        "x/": in_x,
        "x/**": in_x,
        "x*": [*in_x, "xx/f.csv"],
        "a*.csv": ["a1.csv"],
        "[ab]?.csv*": ["a1.csv", "b2.csv.gz"],
        "*/*/*.dat": ["z/y/e.dat"],
        "**/[!b]*.csv": ["a1.csv", "r1/k.csv", "r[1]/j.csv", "x/y/d.csv", "xx/f.csv"],
        "x/**.csv": ["x/y/d.csv"],
        "x/_temporary": ["x/_temporary/i.csv"],
        "r[1]/*.csv": ["r[1]/j.csv"],
        "r[12]": ["r1/k.csv"],
    }.items():
        assert found(root, pattern) == expected, pattern
    assert found(root, "a1.csv*") == ["a1.csv"]
    assert found(root, "x/y", "x") == in_x
    assert found(root, "x*", "*.csv*", exclude=[f"{root}/x", f"{root}/a1.csv"]) == ["b2.csv.gz", "xx/f.csv"]


def test_names_and_folder_columns(root):
    fill(root, "t/city=S%C3%A3o%2FP/day=__HIVE_DEFAULT_PARTITION__/p.csv", "b/A27.csv.gz", "bb/v1.2.csv")
    (file,) = storage.find_files([f"{root}/t"])
    assert file.folders == {"city": "São/P", "day": None}
    assert storage.DataFile(**json.loads(json.dumps(asdict(file)))) == file
    assert [file.name for file in storage.find_files([f"{root}/b/*"])] == ["A27"]
    both = storage.find_files([f"{root}/b/A27.csv.gz", f"{root}/bb"])
    assert [file.name for file in both] == ["b/A27", "bb/v1.2"]


def test_a_folder_waits_for_its_marker(root):
    fill(root, "d=1/p.csv", "d=1/h=0/p.csv", "d=1/_SUCCESS", "d=2/p.csv", "d=2/q.zip")
    assert found(root, "", ready_marker="_SUCCESS") == ["d=1/h=0/p.csv", "d=1/p.csv"]
    assert found(root, "d=1/p*", "d=2", ready_marker="_SUCCESS") == ["d=1/p.csv"]
    assert found(root, "d=1/h=0/p.csv", ready_marker="_SUCCESS") == ["d=1/h=0/p.csv"]
    with pytest.raises(InputError, match="holds _SUCCESS yet"):
        found(root, "d=2", ready_marker="_SUCCESS")


def test_no_match_says_what_is_near(root):
    fill(root, "basins/a.tsv")
    with pytest.raises(InputError, match=r"data\.static: no file matches .*basin/\*.*Did you mean 'basins'"):
        found(root, "basin/*", key="data.static")
    with pytest.raises(InputError, match=r"basins holds a\.tsv"):
        found(root, "basins/*.csv")
    with pytest.raises(InputError, match="never read as data"):
        found(root, "basins", exclude=[root])


def test_a_pattern_costs_one_listing_and_the_log_shows_downloads(bucket, emulator):
    fill(bucket, *(f"d/{n}.csv" for n in range(5)))
    emulator.requests.clear()
    files = storage.find_files([f"{bucket}/d/*.csv"])
    assert len([path for _, path in emulator.requests if "/o" in path]) == 1
    with storage.fetched(files[2]):
        assert emulator.downloads() == [f"{bucket}/d/2.csv"]


@pytest.mark.parametrize("url", ["ftp://bucket/a.csv", "gs://", "gs:///a.csv", "gs://a*/b.csv", "s3://", "az://a*/b"])
def test_urls_that_name_no_store(url):
    with pytest.raises(InputError, match=r"s3:// and az:// URLs|Write it as (gs|s3|az)://"):
        storage.find_files([url])


COUNTER = """
import sys
from trainer import storage
done = 0
while done < 40:
    count, version = storage.read_versioned(sys.argv[1]) or (0, None)
    done += storage.swap(sys.argv[1], b"%03d" % (int(count) + 1), version)
assert "google.cloud.storage" not in sys.modules
"""


def test_processes_lose_no_update_on_a_disk(tmp_path):
    counters = [subprocess.Popen([sys.executable, "-c", COUNTER, tmp_path / "n"]) for _ in range(3)]
    assert [counter.wait() for counter in counters] == [0, 0, 0]
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("n", "120")]


def test_deleting_does_not_trip_writers(tmp_path):
    def churn(name):
        for _ in range(60):
            storage.write(f"{tmp_path}/a/b/{name}", b"x")
            storage.delete(f"{tmp_path}/a/b/{name}")

    (tmp_path / "kept").touch()
    with ThreadPoolExecutor() as pool:
        list(pool.map(churn, "wxyz"))
    assert os.listdir(tmp_path) == ["kept"]


def test_a_file_rewritten_under_its_reader_is_noticed(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(storage.ChangedError), storage.fetched(storage.stat(str(path))):
        path.write_text("longer")


def test_links_are_followed_once_and_permissions_are_ordinary(tmp_path):
    fill(str(tmp_path), "real/a.csv")
    (tmp_path / "real/loop").symlink_to(tmp_path / "real")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    (tmp_path / "plain").touch()
    assert found(str(tmp_path), "l*") == ["link/a.csv"]
    assert (tmp_path / "real/a.csv").stat().st_mode == (tmp_path / "plain").stat().st_mode
