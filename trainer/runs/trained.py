"""What a run has learnt besides its weights is stored here, so that later runs and `predict` can use it."""

import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer import storage
from trainer.config import Job
from trainer.data.examples import GROUPS
from trainer.data.listing import Listing
from trainer.data.partition.layout import shards_of
from trainer.data.prepare import Prepared
from trainer.data.split import Split
from trainer.data.timeline import Step
from trainer.features import sklearn_scalers
from trainer.features.preprocessing import Preprocessing
from trainer.forecasts.origins import last_times
from trainer.runs.run import Run

_SERIES = pa.schema({"key": pa.uint64(), "series": pa.string(), "last": pa.int64()})


def training_end(split: Split, last_time: int) -> int:
    """Return the time at which the training part stops, for data whose last target is at `last_time`."""
    return min(split.validation_from, split.test_from, split.end, last_time + 1)


def task_of(job: Job) -> dict[str, str]:
    """Return what a job predicts, in words. A model of a job that differs in any of it answers another question."""
    columns, window = job.columns, job.window
    kind = " (a category)" if job.classifies else ""
    return {
        "target": ", ".join(repr(name) + kind for name in sorted(columns.target)),
        "series key": ", ".join(map(repr, columns.series)) or "none",
        "columns.available": repr(columns.available) if columns.available else "none",
        "window's lead or horizon": f"lead {window.lead} and horizon {window.horizon}" if window else "none",
    }


@dataclass(frozen=True)
class Trained:
    """Trained holds what a run has stored besides its weights: its job, step, split and preprocessing."""

    run: Run
    job: Job
    step: Step
    split: Split
    last_time: int
    preprocessing: Preprocessing
    warm_start: str | None  # the run whose weights it began with
    cold_start: str | None  # why it began without such weights, although the job asked for a warm start

    @staticmethod
    def store(
        run: Run,
        prepared: Prepared,
        preprocessing: Preprocessing,
        warm_start: str | None,
        cold_start: str | None = None,
    ) -> None:
        """Write the preprocessing, the series, the step and the split to the run's folder, for `load` to read."""
        for group in preprocessing.scalers.keys() & set(GROUPS):
            storage.write(run.url("scalers", f"{group}.joblib"), sklearn_scalers.dump(preprocessing.scalers[group]))
        run.write_table("scalers/series", preprocessing.series)
        with tempfile.NamedTemporaryFile() as file:
            with pq.ParquetWriter(file.name, _SERIES) as writer:
                for shard in prepared.each_shard():
                    writer.write_table(pa.table([shard.series.keys, shard.series.ids, last_times(shard)], _SERIES))
            storage.upload(Path(file.name), run.url("series.parquet"))
        record = {
            "step": prepared.step.to_json(),
            "split": asdict(prepared.split),
            "last_time": prepared.last_time,
            "warm_start": warm_start,
            "cold_start": cold_start,
        }
        run.write("preprocessing", record | preprocessing.to_json())

    @classmethod
    def load(cls, run: Run) -> "Trained":
        """Read what `store` has written to a run's folder."""
        record = run.need("preprocessing")
        return cls(
            run=run,
            job=run.job(),
            step=Step.from_json(record["step"]),
            split=Split(**record["split"]),
            last_time=record["last_time"],
            preprocessing=Preprocessing.from_json(record, run.read_table("scalers/series")),
            warm_start=record["warm_start"],
            cold_start=record.get("cold_start"),
        )

    def series_by_shard(self, bits: int) -> Iterator[pa.Table]:
        """Yield the key, the id and the last time of the series that the run read, for each shard of so many bits."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "series")
            storage.download(self.run.url("series.parquet"), path)
            batches, held = pq.ParquetFile(path).iter_batches(), _SERIES.empty_table()
            for number in range(1 << bits):  # The file is sorted by key.
                while not (shards_of(held["key"].to_numpy()[-1:], bits) > number).any():
                    if (more := next(batches, None)) is None:
                        break
                    held = pa.concat_tables([held, pa.table(more).cast(_SERIES)])
                count = int(np.searchsorted(shards_of(held["key"].to_numpy(), bits), number, "right"))
                yield held[:count]
                held = held[count:]

    def listing(self) -> Listing:
        """Return the files that the run read."""
        return Listing.from_json(self.run.need("files"))

    def reading_like(self, job: Job) -> Job:
        """Return this run's job with a later job's files, settings for reading, columns to keep, and sums."""
        ours, theirs, window = self.job.data, job.data, self.job.window
        steps = ours
        if theirs.aggregate and not ours.aggregate and window and job.window and self._steps_by(job.window.step):
            steps, window = theirs, window.model_copy(update={"step": job.window.step})  # the files are now a raw log
        tables = {
            "static": ours.static and (theirs.static or ours.static),
            "join": self.job.columns.time and (theirs.join or ours.join),
        }
        data = theirs.model_copy(update={"gaps": steps.gaps, "aggregate": steps.aggregate} | tables)
        issued = window and (job.columns.issued or self.job.columns.issued)  # which belongs to the tables
        columns = self.job.columns.model_copy(update={"keep": job.columns.keep, "issued": issued})
        later = {"cache": job.cache, "output": job.output, "forecast": self.job.forecast}
        later |= {"forecast": job.forecast} if self.gives_sums_of(job) else {}
        return self.job.model_copy(update={"data": data, "columns": columns, "window": window} | later)

    def gives_sums_of(self, job: Job) -> bool:
        """Say whether this run's model has learnt what the job's `forecast` section needs."""
        has_means = self.preprocessing.learns_mean or self.job.forecast.sums
        return (has_means or not job.forecast.sums) and set(job.forecast.totals) <= set(self.job.forecast.totals)

    def _steps_by(self, step: str | None) -> bool:
        """Return whether this run has times, and its step is the one that this `window.step` names."""
        return bool(self.job.columns.time) and str(self.step) == str(Step.given(str(step), self.step.dated))
