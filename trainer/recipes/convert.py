"""`convert` writes a job's rows as TFRecord shards, from which the same job makes the same examples."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from trainer import storage
from trainer.config import Job
from trainer.data.destinations import check_not_read
from trainer.data.listing import Listing, list_files
from trainer.data.partition.bad_rows import BadRows, add_bad_rows, check_bad_rows, report_bad_rows
from trainer.data.tables import data_reading
from trainer.errors import InputError
from trainer.formats import Reading
from trainer.formats.conventions import Conventions, read_settled
from trainer.formats.files import read_with_cells
from trainer.monitoring import log
from trainer.storage import DataFile
from trainer.storage.entries import tidy


class _Written(NamedTuple):
    rows: int
    faulty: list[BadRows]  # the file, if it has bad rows


def convert(job: Job, to: str) -> dict[str, int]:
    """Write one shard under `to` for each data file, and return counts of files and rows. Other tables are skipped."""
    listing, to = list_files(job), tidy(to)
    reading = data_reading(job, listing)
    shards = _shards(listing, to)
    check_not_read(job, list(shards))
    urls, files = list(shards), list(shards.values())
    with tempfile.TemporaryDirectory(prefix="shardfit-convert-") as folder:

        def write(index: int, conventions: Conventions) -> _Written:
            shard = Path(folder, str(index))
            written = _write(files[index], reading, conventions, shard)
            if not conventions.evidence["doubts"]:  # Otherwise it waits until the other files settle its spelling.
                _store(shard, urls[index])
            return written

        written = read_settled([file.url for file in files], write)
        faulty = [file for each in written for file in each.faulty]
        bad_rows = check_bad_rows(faulty, job.data.max_bad_rows, any_read=True)
        for shard in list(Path(folder).iterdir()):
            _store(shard, urls[int(shard.name)])
    report_bad_rows(faulty)
    others = [entry.url for entry in storage.list_under(to) if entry.url.endswith(".tfrecord")]
    if stale := [url for url in others if url not in shards]:
        log.warning(f"{to} also holds {len(stale):,} shards that this job did not write, such as {stale[0]}.")
    return {"files": len(shards), "rows": sum(each.rows for each in written), "bad_rows": bad_rows}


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
    """Move a shard to its URL. It replaces only one with the same features, as an earlier conversion leaves."""
    if (stored := storage.stat(url)) and stored.size and _features(url) != _features(str(shard)):
        raise InputError(f"{url} exists, and this job did not write it. Delete it, or choose another --to.")
    storage.upload(shard, url)
    shard.unlink()


def _features(url: str) -> set[str] | None:
    """Return the names in a shard's first example, or None if it has none."""
    from google.protobuf.message import DecodeError

    from trainer.tensorflow_import import tf

    try:  # A record begins with its length in 8 bytes, and a checksum in 4.
        record = storage.read(url, 12, int.from_bytes(storage.read(url, 0, 8), "little") % 2**31)
        return set(tf.train.Example.FromString(record).features.feature)
    except (storage.TooShortError, DecodeError):
        return None


def _write(file: DataFile, reading: Reading, conventions: Conventions, shard: Path) -> _Written:
    """Write one file's shard."""
    from trainer.formats.examples import serialised, stored_columns
    from trainer.tensorflow_import import tf

    rows, faulty, constants = 0, list[BadRows](), {**file.folders, "_file": file.name}
    with storage.fetched(file) as path, tf.io.TFRecordWriter(str(shard)) as writer:
        for chunk, cells in read_with_cells(path, file.url, reading, constants, conventions):
            add_bad_rows(faulty, file.url, chunk, reading.data.max_bad_rows)
            for message in serialised(stored_columns(chunk, cells, reading)):
                writer.write(message)
            rows += len(chunk.lines)
    return _Written(rows, faulty)
