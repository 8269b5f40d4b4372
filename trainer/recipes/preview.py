"""`preview` shows examples as JSON lines, cut by the same code that cuts them for training."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainer.config import Job, Part
from trainer.data import advice
from trainer.data.examples import GROUPS, Group, columns_of
from trainer.data.frame import id_parts
from trainer.data.prepare import Prepared, prepare
from trainer.features import preprocessing
from trainer.features.inputs import numbers_of
from trainer.pipeline.gather import Batch, in_sample, sample_of, scan
from trainer.pipeline.views import SERIES, Both, RawView, ScaledView


def preview(job: Job, part: Part = "train", limit: int = 5, scaled: bool = False) -> Iterator[dict[str, Any]]:
    """Return the first `limit` examples of a part as plain values, or all of them if `limit` is 0."""
    prepared = prepare(job)
    advice.require_examples(prepared, (part, "train") if scaled else (part,))
    view = RawView(prepared)
    both = Both(view, ScaledView(prepared, preprocessing.fit(prepared, for_own_model=True))) if scaled else None
    batches = scan(both or view, in_sample(prepared, part, sample_of(prepared, part, None)), limit or 1024)
    examples = (example for batch in batches for example in _examples(prepared, both or view, batch))
    return itertools.islice(examples, limit or None)


def _plain(values: Any) -> Any:
    """Return an array as nested lists, with each float32 in its shortest spelling and None for NaN."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.hasobject:
        return [_plain(each) for each in values]
    if values.dtype == np.float32:
        values = np.where(np.isnan(values), np.array(None), values.astype(str).astype(float))
    return values.tolist()


def _examples(prepared: Prepared, view: RawView | Both, batch: Batch) -> Iterator[dict[str, Any]]:
    job = prepared.job
    columns: dict[Group | None, dict[str, Any]] = {group: {} for group in (*GROUPS, None)}
    for key, field in view.fields.items():  # scaled ones come last, and replace the raw
        if field.column:
            columns[field.group][field.column] = batch[key]
        elif field.group:
            packed = numbers_of(job, field.group)
            columns[field.group] |= {name: batch[key][..., index] for index, name in enumerate(packed)}
    inputs = {name: _plain(columns[group][name]) for group in GROUPS[:-1] for name in columns_of(job, group)}
    target, keep = ({name: _plain(values) for name, values in columns[group].items()} for group in ("target", None))
    parts = {name: ids.to_pylist() for name, ids in id_parts(job, prepared.series.ids.take(batch[SERIES])).items()}
    times = prepared.clock.values(batch["time"])
    for row, time in enumerate(times):
        ids = {name: values[row] for name, values in parts.items()}
        example = {
            "series": ids if len(ids) > 1 else next(iter(ids.values()), None),
            "time": time if job.window or job.columns.time else None,
        }
        for key, chosen in (("inputs", inputs), ("target", target), ("keep", keep)):
            if chosen or key != "keep":
                example[key] = {name: values[row] for name, values in chosen.items()}
        yield example
