"""The cache saves work, stays bounded, and mends itself."""

import errno
import os
import time

import pytest

from tests.support import write_job
from trainer import RetryableError, storage
from trainer.data.partition import layout
from trainer.data.prepare import prepare
from trainer.recipes.preview import preview

SETTINGS = {"columns": {"series": "s", "time": "t", "target": "y", "features": "y"}, "window": {"length": 3}}


def shard(times, sites="abcd"):
    return "s,t,y\n" + "".join(f"{site},{t},{t % 11}\n" for site in sites for t in times)


def prepared_of(job):
    return prepare(job)


def entries(folder, kind):
    return set((folder / "output/cache" / kind).glob("*.arrow"))


def test_a_new_day_is_the_only_file_parsed_and_touches_few_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "PARTITION_ROWS", 500)
    job = write_job(tmp_path, {f"data/{n}.csv": shard(range(100 * n, 100 * n + 100)) for n in range(20)}, **SETTINGS)
    prepared_of(job)
    files, partitions = entries(tmp_path, "files"), entries(tmp_path, "partitions")
    (tmp_path / "data/new.csv").write_text(shard([2000]))
    assert prepared_of(job).row_counts["rows"] == 4 * 2001
    assert len(entries(tmp_path, "files") - files) == 1
    assert len(entries(tmp_path, "partitions") - partitions) <= len(partitions) / 8


def test_what_no_run_has_used_for_a_while_is_pruned(tmp_path):
    job = write_job(tmp_path, {"data/old.csv": shard(range(50)), "data/kept.csv": shard(range(50, 99))}, **SETTINGS)
    prepared_of(job)
    (tmp_path / "data/old.csv").unlink()
    cache = prepared_of(job).cache
    assert cache.prune(time.time()) == 0
    for path in (tmp_path / "output/cache").rglob("*.*"):
        os.utime(path, (0, time.time() - 4 * 86_400))
    prepared = prepared_of(job)
    prepared.cache.prune(time.time())
    assert [len(entries(tmp_path, kind)) for kind in ("files", "partitions", "statistics")] == [1, 1, 2]
    assert len(prepared.frame(0)) == 4 * 49


def test_the_local_copy_of_a_buckets_blocks_is_bounded(tmp_path, emulator, bucket):
    files = {"data/a.csv": shard(range(40_000))}
    prepared = prepared_of(write_job(tmp_path, files, **SETTINGS, output=f"{bucket}/out", cache={"local_mb": 1}))
    blocks = range(len(prepared.blocks))
    assert sum(size for _, (_, size, _) in prepared.blocks) > 4 << 20
    list(map(prepared.frame, blocks))
    assert 0 < sum(path.stat().st_size for path in prepared.cache.scratch.iterdir()) <= 1 << 20
    emulator.requests.clear()
    prepared.frame(blocks[-1])
    assert not emulator.downloads()


@pytest.mark.parametrize("damage", [lambda data: data[:-99], lambda data: data[:-99] + bytes(99), lambda data: b""])
def test_a_damaged_entry_is_noticed_and_made_anew(tmp_path, damage):
    job = write_job(tmp_path, {"data/a.csv": shard(range(50))}, **SETTINGS)
    expected = list(preview(job, limit=0))
    [pack] = entries(tmp_path, "partitions")
    pack.write_bytes(damage(pack.read_bytes()))
    with pytest.raises(RetryableError, match="damaged"):
        list(preview(job, limit=0))
    assert list(preview(job, limit=0)) == expected


def test_a_full_disk_can_be_retried_and_leaves_no_half_entry(tmp_path, monkeypatch):
    job = write_job(tmp_path, {"data/a.csv": shard(range(50))}, **SETTINGS)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RetryableError, match="disk is full"):
        patch.setattr(os, "fsync", full)
        prepared_of(job)
    assert not storage.list_under(job.output)
    assert prepared_of(job).row_counts["rows"] == 200
