"""A run's folder under `output`: what it holds, and which attempt may write to it."""

import io
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer import storage
from trainer.codec import Array
from trainer.errors import InputError, ShardfitError

FORMAT = 1  # of every JSON file in the folder, and so of the files that they describe


class SupersededError(ShardfitError):
    """Not retryable: a retry would take the run back from the newer attempt."""


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def check_format(stored: dict[str, Any], known: int, url: str) -> dict[str, Any]:
    if stored["format"] > known:
        raise ShardfitError(
            f"{url} has format {stored['format']}, and this release reads up to {known}. Upgrade shardfit."
        )
    return stored


def read_record(url: str) -> dict[str, Any] | None:
    stored = storage.read_json(url)
    return None if stored is None else check_format(stored, FORMAT, url)


def write_record(url: str, record: dict[str, Any]) -> None:
    storage.write_json(url, {"format": FORMAT} | record)


@dataclass
class Run:
    output: str
    id: str
    attempt: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", self.id):
            raise InputError(
                f"--run-id {self.id!r} is not valid; use up to 128 letters, digits, dots, dashes and underscores."
            )

    def url(self, *parts: str) -> str:
        return storage.join(self.output, "runs", self.id, *parts)

    def read(self, name: str) -> dict[str, Any] | None:
        return read_record(self.url(f"{name}.json"))

    def need(self, name: str) -> dict[str, Any]:
        if (record := self.read(name)) is None:
            raise InputError(f"There is no {self.url(name)}.json; `shardfit runs` lists the finished runs.")
        return record

    def write(self, name: str, record: dict[str, Any]) -> None:
        write_record(self.url(f"{name}.json"), record)

    def read_table(self, name: str) -> pa.RecordBatch:
        table = pq.ParquetFile(pa.BufferReader(storage.read(self.url(f"{name}.parquet")))).read()
        return pa.record_batch([column.combine_chunks() for column in table.columns], table.schema.names)

    def write_table(self, name: str, table: pa.RecordBatch) -> None:
        file = io.BytesIO()
        pq.write_table(pa.table(table), file)
        storage.write(self.url(f"{name}.parquet"), file.getvalue())

    def read_arrays(self, name: str) -> dict[str, Array]:
        return dict(np.load(io.BytesIO(storage.read(self.url(f"{name}.npz")))))

    def write_arrays(self, name: str, arrays: dict[str, Any]) -> None:
        file = io.BytesIO()
        np.savez(file, **arrays)
        storage.write(self.url(f"{name}.npz"), file.getvalue())

    def checkpoints(self) -> list[str]:
        """Oldest first."""
        return [entry.url for entry in storage.list_under(self.url("checkpoints"))]

    def finished_summary(self) -> dict[str, Any] | None:
        summary = self.read("summary")
        return summary if summary and summary["status"] == "finished" else None

    def claim(self) -> None:
        """Take the run over. An older attempt finds that out at its next commit."""
        self.attempt, url = secrets.token_hex(16), self.url("attempt.json")
        claim = storage.json_bytes({"format": FORMAT, "attempt": self.attempt})
        while not storage.swap(url, claim, (storage.read_versioned(url) or (None, None))[1]):
            pass

    def holds_claim(self) -> bool:
        return (self.read("attempt") or {}).get("attempt") == self.attempt

    def check_claim(self) -> None:
        if not self.holds_claim():
            raise SupersededError(f"A newer attempt has taken over the run {self.id}, so this one stops.")
