"""Results may never be written over a file that the job reads, nor where the job would read them as data."""

from collections.abc import Sequence

from trainer import storage
from trainer.config import Job
from trainer.data.listing import never_data, patterns_of
from trainer.errors import InputError
from trainer.storage import layout
from trainer.storage.entries import tidy

_SUFFIXES = (".csv", ".csv.gz", ".parquet")


def check_destination(job: Job, to: str, inputs: Sequence[str] = ()) -> None:
    """Refuse a file for forecasts that is of no known format, or is in the wrong place.

    `inputs` are the files and patterns that the command reads besides the job's.
    """
    if not to.lower().endswith(_SUFFIXES):
        raise InputError(f"Cannot write predictions to {to}: name a file that ends in .csv, .csv.gz or .parquet.")
    if job.output and layout.is_own(job.output, to):
        raise InputError(f"Cannot write predictions to {to}: shardfit keeps a file of its own there. Choose another.")
    check_not_read(job, [to], inputs)


def check_not_read(job: Job, urls: Sequence[str], inputs: Sequence[str] = ()) -> None:
    """Refuse to write files that the job, or one of the `inputs`, would read."""
    unread = tuple(f"{tidy(each)}/" for each in never_data(job.output))
    urls = [url for url in urls if not tidy(url).startswith(unread)]
    for key, patterns in (patterns_of(job) | {"this command": inputs}).items():
        for pattern in patterns:
            if url := storage.first_found(pattern, urls):
                there = " If an earlier result lies there, move it away too." if storage.stat(url) else ""
                raise InputError(
                    f"Cannot write to {url}: {key} reads {pattern}, so a file there is one of the data files. "
                    f"Choose a place outside that.{there}"
                )
