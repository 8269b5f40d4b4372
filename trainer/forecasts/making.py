"""This module makes a `Forecast` with a model, in the same way whether the model is in memory or was exported."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pyarrow as pa

from trainer.cluster import signals
from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import MILLION
from trainer.data.examples import window_of
from trainer.data.frame import id_parts
from trainer.data.partition.pieces import TARGET, VALUE
from trainer.data.prepare import Prepared
from trainer.features.inputs import Field, given_fields
from trainer.forecasts.forecast import Examples, Forecast
from trainer.models.dependence import Dependence
from trainer.monitoring import log
from trainer.pipeline.gather import Batch, Chosen, scan
from trainer.pipeline.views import BASELINE, KEEP, SERIES, WEIGHT, RawView

BATCH = 512


class Model(Protocol):
    """A Model takes raw columns by name, and returns named outputs in real units."""

    @property
    def job(self) -> Job:
        """The job that the model was built for."""
        ...

    @property
    def classes(self) -> list[str]:
        """The names of the classes, or an empty list if the target is a number."""
        ...

    @property
    def threshold(self) -> float | None:
        """The least probability at which the second of two classes is predicted, if one is set."""
        ...

    @property
    def dependence(self) -> Dependence | None:
        """How the model's errors are correlated, or None if it cannot draw paths."""
        ...

    def __call__(self, columns: Batch, holidays: bool = True) -> dict[str, Array]:
        """Return the outputs by name for a batch of raw columns, or with `holidays=False` as if none lay ahead."""
        ...


def of_chosen(model: Model, prepared: Prepared, chosen: Chosen, actual: bool = True) -> Iterator[Forecast]:
    """Forecast the chosen examples. Without `actual`, they need no rows ahead."""
    return (_of_batch(model, prepared, batch) for batch in scan(RawView(prepared, targets=actual), chosen, BATCH))


def of_large_batch(model: Model, prepared: Prepared, batch: Batch) -> Forecast:
    """Forecast a batch of a `RawView` that may be too large for a model to take at once."""
    return Forecast.joined([_of_batch(model, prepared, each) for each in in_pieces(batch)])


def in_pieces(batch: Batch) -> Iterator[Batch]:
    """Yield a batch in pieces that a model can take at once."""
    for first in range(0, len(next(iter(batch.values()))), BATCH):
        yield {name: values[first : first + BATCH] for name, values in batch.items()}


def _of_batch(model: Model, prepared: Prepared, batch: Batch) -> Forecast:
    signals.check()
    log.advance()
    return of_outputs(model, examples_of(prepared, batch), model(given_columns(model.job, prepared, batch)))


def given_columns(job: Job, prepared: Prepared, batch: Batch) -> Batch:
    """Return the raw columns that a job's model takes, from a batch of a `RawView`."""
    return {name: _column(prepared, batch, name, field) for name, field in given_fields(job).items()}


def of_outputs(model: Model, examples: Examples, given: dict[str, Array]) -> Forecast:
    """Return the forecast that a model has given for these examples."""
    outputs = {name: np.asarray(each) for name, each in given.items() if name != "bounds"}
    return Forecast(examples, outputs, model.job.model.quantiles, model.classes, given.get("bounds"), model.threshold)


def _column(prepared: Prepared, batch: Batch, name: str, field: Field) -> Array:
    if field.dtype == "int64":  # The steps ahead need have no rows, so their times are counted from the origin.
        steps = field.reach.offset + np.arange(field.reach.steps or 1)
        times = prepared.step.shift(batch["time"][:, None], steps)
        return _as_trained(prepared, times).reshape(-1, *field.shape) // MILLION
    if field.column is None:
        values = id_parts(prepared.job, prepared.series.ids.take(batch[SERIES]))[name]
        return np.asarray(values.to_numpy(zero_copy_only=False))
    values = batch[VALUE + name]
    if field.dtype == "string" and not field.is_list:
        texts = pa.array(values.ravel(), pa.string()).fill_null("")
        values = texts.to_numpy(zero_copy_only=False).reshape(values.shape)
    return np.asarray(values)


def _as_trained(prepared: Prepared, times: Array) -> Array:
    """Convert times for a model that was trained in another zone.

    Times without an offset keep their clock time, and so do those whose daylight saving the model has not seen.
    """
    ours, theirs = prepared.step.zone, prepared.partitioned.trained_zone
    clock_times = not prepared.clock.offsets and not (prepared.job.data.time_format or "").startswith("unix")
    if ours != theirs and (clock_times or (theirs.is_offset and ours.name != "UTC")):
        return theirs.instants(ours.local(times))
    return times


def examples_of(prepared: Prepared, batch: Batch) -> Examples:
    """Return the series, times, actual values and past of a batch of a `RawView`."""
    job, window, origins = prepared.job, window_of(prepared.job), batch["time"]
    targets, actual, past = job.columns.target, None, None
    if "target_time" in batch:
        times = batch["target_time"].reshape(len(origins), -1)
        actual = np.stack([batch[TARGET + name].reshape(times.shape) for name in targets], -1)
    else:
        times = prepared.step.shift(origins[:, None], window.lead + np.arange(window.horizon))
    if not job.classifies and set(targets) & set(job.columns.features):
        unknown = np.full((len(origins), window.length), np.nan, np.float32)
        past = np.stack([batch[VALUE + name] if name in job.columns.features else unknown for name in targets], 1)
    kept = {name: batch[KEEP + name] for name in job.columns.keep}
    beside = [batch[name].reshape(times.shape) if name in batch else None for name in (WEIGHT, BASELINE)]
    if job.columns.available:
        beside.append(batch[VALUE + job.columns.available].reshape(-1, window.span)[:, -window.horizon :] == 0)
    return Examples(batch[SERIES], origins, times, actual, past, batch["file"], batch.get("line"), kept, *beside)
