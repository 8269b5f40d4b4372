"""Rows that cannot be read are counted and logged here, and refused beyond `data.max_bad_rows`."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np

from trainer.data.findings import Finding
from trainer.data.timeline import LATEST
from trainer.errors import InputError
from trainer.formats import Chunk
from trainer.monitoring import log

_REPORTED = 1000  # bad rows listed for one file; the rest are counted


class Fault(TypedDict):
    """A Fault says where a row could not be read, and why."""

    line: int
    column: str | None
    problem: str


class BadRows(TypedDict):
    """BadRows counts the unreadable rows of one file, and lists the first of them."""

    url: str
    listed: list[Fault]
    count: int
    time: int  # the newest of the rows that were read beside them


def add_bad_rows(files: list[BadRows], url: str, chunk: Chunk, allowed: int) -> None:
    """Add a chunk's bad rows to `files`, and refuse the data if there are now more than `allowed`."""
    if not chunk.bad_count:
        return
    if not files or files[-1]["url"] != url:
        files.append({"url": url, "listed": [], "count": 0, "time": LATEST})
    if chunk.time is not None and len(chunk.time):
        files[-1]["time"] = int(np.max(chunk.time))
    listed = files[-1]["listed"]
    listed += [Fault(line=row.line, column=row.column, problem=row.problem) for row in chunk.bad]
    del listed[_REPORTED:]
    files[-1]["count"] += chunk.bad_count
    check_bad_rows(files, allowed)


def check_bad_rows(files: Sequence[BadRows], allowed: int, any_read: bool = True) -> int:
    """Return the number of bad rows, and refuse the data if it is more than `allowed`, or if it is all rows."""
    count = sum(file["count"] for file in files)
    if count > allowed or (count and not any_read):
        first = [_message(file["url"], row) for file in files[:3] for row in file["listed"][:3]]
        some = f"At least {count:,} of the rows cannot be read, and data.max_bad_rows lets {allowed:,} be skipped."
        raise InputError("\n".join([*first[:3], some if any_read else f"None of the {count:,} rows can be read."]))
    return count


def report_bad_rows(files: Iterable[BadRows]) -> None:
    """Log a warning for each listed bad row, and one for the unlisted rest of each file."""
    for file in files:
        url = file["url"]
        for row in file["listed"]:
            log.warning(f"Skipped {_message(url, row)}", file=url, line=row["line"], column=row["column"])
        if unlisted := file["count"] - len(file["listed"]):
            log.warning(f"Skipped {unlisted:,} more unreadable rows of {url}.", file=url)


def skipped(files: Sequence[BadRows]) -> list[Finding]:
    """Return a finding that counts the bad rows and names one of the newest, if there are any."""
    if not files:
        return []
    newest, count = max(files, key=lambda file: file["time"]), sum(file["count"] for file in files)
    text = f"Unreadable rows are skipped, {count:,} in all, such as {_message(newest['url'], newest['listed'][0])}"
    return [Finding(text, newest["time"])]


def _message(url: str, row: Fault) -> str:
    column = f", column {row['column']!r}" if row["column"] else ""
    return f"{url}, line {row['line']}{column}: {row['problem'].rstrip('.')}."
