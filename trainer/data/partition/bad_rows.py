"""The rows that cannot be read: counted, refused or reported."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from trainer.errors import InputError
from trainer.formats import Chunk
from trainer.monitoring import log

_REPORTED = 1000  # bad rows listed for one file; the rest are counted


class Fault(TypedDict):
    line: int
    column: str | None
    problem: str


class BadRows(TypedDict):
    """Those of one file."""

    url: str
    listed: list[Fault]
    count: int


def add_bad_rows(files: list[BadRows], url: str, chunk: Chunk, allowed: int) -> None:
    """Add those of a chunk, and refuse more than allowed."""
    if not chunk.bad_count:
        return
    if not files or files[-1]["url"] != url:
        files.append({"url": url, "listed": [], "count": 0})
    listed = files[-1]["listed"]
    listed += [Fault(line=row.line, column=row.column, problem=row.problem) for row in chunk.bad]
    del listed[_REPORTED:]
    files[-1]["count"] += chunk.bad_count
    check_bad_rows(files, allowed)


def check_bad_rows(files: Sequence[BadRows], allowed: int) -> int:
    """Refuse more than allowed; returns their number."""
    count = sum(file["count"] for file in files)
    if count > allowed:
        first = [_message(file["url"], row) for file in files[:3] for row in file["listed"][:3]]
        raise InputError(
            "\n".join(first[:3])
            + f"\nAt least {count:,} of the rows cannot be read, and data.max_bad_rows lets {allowed:,} be skipped."
        )
    return count


def report_bad_rows(files: Iterable[BadRows]) -> None:
    for file in files:
        url = file["url"]
        for row in file["listed"]:
            log.warning(f"Skipped {_message(url, row)}", file=url, line=row["line"], column=row["column"])
        if unlisted := file["count"] - len(file["listed"]):
            log.warning(f"Skipped {unlisted:,} more unreadable rows of {url}.", file=url)


def _message(url: str, row: Fault) -> str:
    column = f", column {row['column']!r}" if row["column"] else ""
    return f"{url}, line {row['line']}{column}: {row['problem'].rstrip('.')}."
