"""`convert` writes a job's rows as TFRecord shards, from which the same job makes the same examples."""

import tempfile
from collections import Counter
from pathlib import Path

from trainer import storage
from trainer.config import Job
from trainer.data.destinations import check_not_read
from trainer.data.listing import Listing, list_files
from trainer.data.partition.bad_rows import BadRows, add_bad_rows, report_bad_rows
from trainer.data.tables import data_reading
from trainer.errors import InputError
from trainer.formats import Reading
from trainer.formats.conventions import Conventions, Evidence, log_omissions, pooled, settle
from trainer.formats.files import read_with_cells
from trainer.formats.tallies import totals_among
from trainer.monitoring import log
from trainer.storage import DataFile
from trainer.storage.entries import tidy


def convert(job: Job, to: str) -> dict[str, int]:
    """Write one shard under `to` for each data file, and return counts of files and rows. Other tables are skipped."""
    listing, to = list_files(job), tidy(to)
    reading = data_reading(job, listing)
    shards = _shards(listing, to)
    check_not_read(job, list(shards))
    faulty: list[BadRows] = []
    evidence: dict[str, Evidence] = {}
    rows: dict[str, int] = {}
    with tempfile.TemporaryDirectory(prefix="shardfit-convert-") as folder:
        scratch = Path(folder, "shard.tfrecord")
        for url, file in shards.items():
            conventions = Conventions(file.url, {})
            rows[url] = _write(file, reading, conventions, scratch, faulty)
            evidence[url] = conventions.evidence
            if not evidence[url]["doubts"]:  # otherwise it waits until the other files settle its spelling
                _store(scratch, url)
        overall = pooled(evidence.values())
        totals = totals_among(overall["tallies"])
        for url, file in shards.items():
            answers = settle(evidence[url], totals, overall)
            if answers or evidence[url]["doubts"]:
                conventions = Conventions(file.url, answers)
                rows[url] = _write(file, reading, conventions, scratch, [])
                evidence[url] = conventions.evidence
                _store(scratch, url)
    log_omissions(evidence.values())
    report_bad_rows(faulty)
    others = [entry.url for entry in storage.list_under(to) if entry.url.endswith(".tfrecord")]
    if stale := [url for url in others if url not in shards]:
        log.warning(f"{to} also holds {len(stale):,} shards that this job did not write, such as {stale[0]}.")
    return {"files": len(shards), "rows": sum(rows.values()), "bad_rows": sum(file["count"] for file in faulty)}


def _shards(listing: Listing, to: str) -> dict[str, DataFile]:
    """Return each file by its shard's URL. A part's own files get a folder if their names are taken."""
    part_of = {url: part for part, urls in listing.held.items() for url in urls}
    uses = Counter(file.name for file in listing.files)
    crowded = {part_of.get(file.url) for file in listing.files if uses[file.name] > 1}
    shards: dict[str, DataFile] = {}
    for file in listing.files:
        part = part_of.get(file.url)
        url = storage.join(to, part if part and part in crowded else "", f"{file.name}.tfrecord")
        if url in shards:
            raise InputError(f"{shards[url].url} and {file.url} would both become {url}; rename one.")
        shards[url] = file
    return shards


def _store(shard: Path, url: str) -> None:
    """Upload a shard. It replaces only one with the same features, which is what an earlier conversion leaves."""
    if (stored := storage.stat(url)) and stored.size and _features(url) != _features(str(shard)):
        raise InputError(f"{url} exists, and this job did not write it. Delete it, or choose another --to.")
    storage.upload(shard, url)


def _features(url: str) -> set[str] | None:
    """Return the names in a shard's first example, or None if it has none."""
    from google.protobuf.message import DecodeError

    from trainer.tensorflow_import import tf

    try:  # A record begins with its length in 8 bytes, and a checksum in 4.
        record = storage.read(url, 12, int.from_bytes(storage.read(url, 0, 8), "little") % 2**31)
        return set(tf.train.Example.FromString(record).features.feature)
    except (storage.TooShortError, DecodeError):
        return None


def _write(file: DataFile, reading: Reading, conventions: Conventions, shard: Path, faulty: list[BadRows]) -> int:
    """Write one file's shard, and return its number of rows. Add the file to `faulty` if it has bad rows."""
    from trainer.formats.examples import serialised, stored_columns
    from trainer.tensorflow_import import tf

    rows, constants = 0, {**file.folders, "_file": file.name}
    with storage.fetched(file) as path, tf.io.TFRecordWriter(str(shard)) as writer:
        for chunk, cells in read_with_cells(path, file.url, reading, constants, conventions):
            add_bad_rows(faulty, file.url, chunk, reading.data.max_bad_rows)
            for message in serialised(stored_columns(chunk, cells, reading)):
                writer.write(message)
            rows += len(chunk.lines)
    return rows
