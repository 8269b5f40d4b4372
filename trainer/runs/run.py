"""This module reads and writes a run's folder under `output`, and says which attempt may write to it."""

import io
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.codec import Weights
from trainer.config import Job
from trainer.config.kinds import CHOSEN_BY_AUTO
from trainer.data.listing import Listing
from trainer.errors import InputError, ShardfitError, check_format
from trainer.monitoring import log
from trainer.runs.records import Summary
from trainer.runs.registry import GRAPH
from trainer.storage import layout
from trainer.training.checkpoints import Checkpoints, Results

FORMAT = 1  # of the JSON files
FOLDER_FORMAT = 3  # of job.json, and so of the folder's weights and checkpoints
RUNS, BACKTESTS, TUNES = "runs", "backtests", "tunes"  # under the output
ROUNDS = "rounds"  # in the folder of a search: the trials that are done
FORECASTS = "forecasts.parquet"  # in the folder of a backtest
MODEL, HOLDOUT_MODEL = "model", "holdout"  # under train.refit, the second is the one that was scored


class SupersededError(ShardfitError):
    """A newer attempt holds the run. This is not retryable, since a retry would take the run back."""


def is_id(text: str) -> bool:
    """Return whether a run can have this id."""
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", text))


def new_id() -> str:
    """Return an id that begins with the present time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def read_record(url: str, known: int = FORMAT) -> dict[str, Any] | None:
    """Return a JSON file that shardfit wrote, in a format up to `known`, or None if it is absent."""
    if (stored := storage.read_json(url)) is None:
        return None
    if not (isinstance(stored, dict) and isinstance(stored.get("format"), int)):
        raise InputError(f"{url} was not written by shardfit, which needs that name. Move it, or set another output.")
    check_format(stored["format"], known, url)
    return stored


def write_record(url: str, record: Mapping[str, object]) -> None:
    """Write a JSON file that states its format."""
    storage.write_json(url, {"format": FORMAT, **record})


@dataclass
class Run:
    """A Run is the folder of one training run, backtest or search."""

    output: str
    id: str
    attempt: str | None = None
    folder: str = RUNS

    def __post_init__(self) -> None:
        if not is_id(self.id):
            raise InputError(
                f"--run-id {self.id!r} is not valid; use up to 128 letters, digits, dots, dashes and underscores."
            )

    @property
    def files(self) -> storage.OwnFiles:
        """Return the files in the run's folder that shardfit wrote. All deleting goes through this."""
        return storage.OwnFiles(storage.join(self.output, self.folder, self.id), layout.RUN[self.folder])

    def url(self, *parts: str) -> str:
        """Return the URL of a sub-folder, or of a file whose name `storage/layout.py` lists."""
        is_file = parts and "." in parts[-1]
        return self.files.url(*parts) if is_file else storage.join(self.files.folder, *parts)

    def exists(self) -> bool:
        """Return whether shardfit made this folder. A user's copy of a finished run under another name is no run."""
        for name, key, pattern in (("summary", "run_id", re.escape(self.id)), ("attempt", "attempt", "[0-9a-f]{32}")):
            with suppress(storage.DamagedJsonError):
                record = storage.read_json(self.url(f"{name}.json"))
                if isinstance(record, dict) and isinstance(record.get("format"), int) and key in record:
                    return bool(re.fullmatch(pattern, str(record[key])))
        return False

    def delete(self) -> None:
        """Delete the run's own files.

        The graph goes first, so that no half model looks whole. The files by which the folder is known as a run go
        last, so that the next pruning takes up an interrupted one.
        """
        urls = [entry.url for entry in self.files.entries()]
        last = [url for url in urls if url.endswith(("/attempt.json", "/summary.json"))]
        self.files.delete(url for url in urls if url.endswith(GRAPH))
        self.files.delete(url for url in urls if url not in last and not url.endswith(GRAPH))
        for url in last:
            self.files.delete([url])

    def read(self, name: str) -> dict[str, Any] | None:
        """Return the record `name`.json, or None if it is absent."""
        return read_record(self.url(f"{name}.json"), FOLDER_FORMAT if name == "job" else FORMAT)

    def need(self, name: str) -> dict[str, Any]:
        """Return the record `name`.json, which must be there."""
        if (record := self.read(name)) is None:
            raise InputError(f"There is no {self.url(name)}.json; `shardfit runs` lists the finished runs.")
        return record

    def write(self, name: str, record: Mapping[str, object]) -> None:
        """Write the record `name`.json."""
        write_record(self.url(f"{name}.json"), record)

    def job(self) -> Job:
        """Return the run's job. Formats 1 and 2 stored every default, so there a default counts as unset for `auto`."""
        record = self.need("job")
        job = Job.model_validate(record["job"])
        if record["format"] < 3:
            for name, keys in CHOSEN_BY_AUTO.items():
                section = getattr(job, name)
                section.model_fields_set.difference_update(
                    key for key in keys if getattr(section, key) == type(section).model_fields[key].default
                )
        return job

    def read_table(self, name: str) -> pa.RecordBatch:
        """Return the table `name`.parquet."""
        table = pq.ParquetFile(pa.BufferReader(storage.read(self.url(f"{name}.parquet")))).read()
        return pa.record_batch([column.combine_chunks() for column in table.columns], table.schema.names)

    def write_table(self, name: str, table: pa.RecordBatch) -> None:
        """Write the table `name`.parquet."""
        file = io.BytesIO()
        pq.write_table(pa.table(table), file)
        storage.write(self.url(f"{name}.parquet"), file.getvalue())

    def read_weights(self) -> Weights:
        """Return the weights of the model that was scored. `Network.upgraded` names the vectors of format 1."""
        if self.need("job")["format"] == 1 and not storage.stat(self.url("weights.safetensors")):
            return dict(np.load(io.BytesIO(storage.read(self.url("weights.npz")))))
        return codec.load_tensors(storage.read(self.url("weights.safetensors")))[0]

    def write_weights(self, name: str, weights: Weights) -> None:
        """Write weights by name to `name`.safetensors, with the folder's format."""
        storage.write(self.url(f"{name}.safetensors"), codec.dump_tensors(weights, {"format": str(FOLDER_FORMAT)}))

    def model_url(self, held_out: bool = False) -> str:
        """Return the SavedModel to serve or, if `held_out`, the one that was scored. They differ after a refit."""
        first, second = (HOLDOUT_MODEL, MODEL) if held_out else (MODEL, HOLDOUT_MODEL)
        found = (name for name in (first, second) if storage.stat(self.url(name, GRAPH)))
        return self.url(next(found, MODEL))

    @property
    def checkpoints(self) -> Checkpoints:
        """Return the store of the run's checkpoints, to which only the newest attempt may write."""
        return Checkpoints(self.url("checkpoints"), self.check_claim)

    @property
    def rounds(self) -> Results:
        """Return the store of the finished trials of a search."""
        return Results(self.url(ROUNDS), self.check_claim)

    def finished_summary(self) -> Summary | None:
        """Return the run's summary if it has finished, and otherwise None."""
        summary = self.read("summary")
        return cast(Summary, summary) if summary and summary["status"] == "finished" else None

    def finish(self, summary: Summary) -> Summary:
        """Record the run as finished, delete its checkpoints, and return the summary as it is stored."""
        if tables := Listing.from_json(self.need("files")).tables:
            summary = summary | {"delta_versions": tables}
        self.write("summary", summary)
        try:
            self.checkpoints.delete()
        except ShardfitError as error:
            log.warning(f"Could not delete the checkpoints: {error}")
        return cast(Summary, self.need("summary"))

    def finish_with(self, result: Mapping[str, object]) -> None:
        """Record a backtest or a search as finished, with its result."""
        self.check_claim()
        self.finish(cast(Summary, {"status": "finished", "run_id": self.id, "result": result}))

    def claim(self, resumed_at: Sequence[str] = ()) -> str:
        """Take the run over, and return the new attempt's id. An older attempt stops at its next `check_claim`.

        `resumed_at` lists the points from which the attempts so far have gone on.
        """
        self.attempt, url = secrets.token_hex(16), self.url("attempt.json")
        claim = storage.json_bytes({"format": FORMAT, "attempt": self.attempt, "resumed_at": list(resumed_at)})
        while not storage.swap(url, claim, (storage.read_versioned(url) or (None, None))[1]):
            pass
        return self.attempt

    def holds_claim(self) -> bool:
        """Return whether this attempt is still the newest, and so may write."""
        return (self.read("attempt") or {}).get("attempt") == self.attempt

    def check_claim(self) -> None:
        """Raise SupersededError if a newer attempt has taken the run over."""
        if not self.holds_claim():
            raise SupersededError(f"A newer attempt has taken over the run {self.id}, so this one stops.")
