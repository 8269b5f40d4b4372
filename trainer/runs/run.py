"""A run's folder under `output`: what it holds, and which attempt may write to it."""

import io
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.codec import Weights
from trainer.errors import InputError, ShardfitError, check_format
from trainer.monitoring import log
from trainer.runs.records import Summary
from trainer.runs.registry import GRAPH
from trainer.training.checkpoints import Checkpoints

FORMAT = 1  # of the JSON files
FOLDER_FORMAT = 2  # of job.json, and so of the folder's weights and checkpoints
RUNS, BACKTESTS, TUNES = "runs", "backtests", "tunes"  # under the output
ROUNDS = "rounds"  # in the folder of a backtest or a search: the origins or trials that are done
MODEL, HOLDOUT_MODEL = "model", "holdout"  # under train.refit, the second is the one that was scored


class SupersededError(ShardfitError):
    """Not retryable: a retry would take the run back from the newer attempt."""


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def read_record(url: str, known: int = FORMAT) -> dict[str, Any] | None:
    stored: dict[str, Any] | None = storage.read_json(url)
    if stored is not None:
        check_format(stored["format"], known, url)
    return stored


def write_record(url: str, record: Mapping[str, object]) -> None:
    storage.write_json(url, {"format": FORMAT, **record})


@dataclass
class Run:
    output: str
    id: str
    attempt: str | None = None
    folder: str = RUNS

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", self.id):
            raise InputError(
                f"--run-id {self.id!r} is not valid; use up to 128 letters, digits, dots, dashes and underscores."
            )

    def url(self, *parts: str) -> str:
        return storage.join(self.output, self.folder, self.id, *parts)

    def read(self, name: str) -> dict[str, Any] | None:
        return read_record(self.url(f"{name}.json"), FOLDER_FORMAT if name == "job" else FORMAT)

    def need(self, name: str) -> dict[str, Any]:
        if (record := self.read(name)) is None:
            raise InputError(f"There is no {self.url(name)}.json; `shardfit runs` lists the finished runs.")
        return record

    def write(self, name: str, record: Mapping[str, object]) -> None:
        write_record(self.url(f"{name}.json"), record)

    def read_table(self, name: str) -> pa.RecordBatch:
        table = pq.ParquetFile(pa.BufferReader(storage.read(self.url(f"{name}.parquet")))).read()
        return pa.record_batch([column.combine_chunks() for column in table.columns], table.schema.names)

    def write_table(self, name: str, table: pa.RecordBatch) -> None:
        file = io.BytesIO()
        pq.write_table(pa.table(table), file)
        storage.write(self.url(f"{name}.parquet"), file.getvalue())

    def read_weights(self) -> Weights:
        """Of the model that was scored. Format 1 holds nameless vectors, which `Network.upgraded` names."""
        if self.need("job")["format"] == 1 and not storage.stat(self.url("weights.safetensors")):
            return dict(np.load(io.BytesIO(storage.read(self.url("weights.npz")))))
        return codec.load_tensors(storage.read(self.url("weights.safetensors")))[0]

    def write_weights(self, name: str, weights: Weights) -> None:
        storage.write(self.url(f"{name}.safetensors"), codec.dump_tensors(weights, {"format": str(FOLDER_FORMAT)}))

    def model_url(self, held_out: bool = False) -> str:
        """The SavedModel to serve or, if `held_out`, the one that was scored. They differ only after a refit."""
        first, second = (HOLDOUT_MODEL, MODEL) if held_out else (MODEL, HOLDOUT_MODEL)
        found = (name for name in (first, second) if storage.stat(self.url(name, GRAPH)))
        return self.url(next(found, MODEL))

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.url("checkpoints"), self.check_claim)

    def finished_summary(self) -> Summary | None:
        summary = self.read("summary")
        return cast(Summary, summary) if summary and summary["status"] == "finished" else None

    def finish(self, summary: Summary) -> Summary:
        """Record the run as finished, so that nothing needs its checkpoints. Returns the summary as it is stored."""
        self.write("summary", summary)
        try:
            self.checkpoints.delete()
        except ShardfitError as error:
            log.warning(f"Could not delete the checkpoints: {error}")
        return cast(Summary, self.need("summary"))

    def finish_with(self, result: Mapping[str, object]) -> None:
        """Of a backtest or a search."""
        self.check_claim()
        self.finish(cast(Summary, {"status": "finished", "run_id": self.id, "result": result}))

    def claim(self) -> str:
        """Take the run over. An older attempt finds that out at its next commit."""
        self.attempt, url = secrets.token_hex(16), self.url("attempt.json")
        claim = storage.json_bytes({"format": FORMAT, "attempt": self.attempt})
        while not storage.swap(url, claim, (storage.read_versioned(url) or (None, None))[1]):
            pass
        return self.attempt

    def holds_claim(self) -> bool:
        return (self.read("attempt") or {}).get("attempt") == self.attempt

    def check_claim(self) -> None:
        if not self.holds_claim():
            raise SupersededError(f"A newer attempt has taken over the run {self.id}, so this one stops.")
