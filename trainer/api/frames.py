"""Python sources go in, and DataFrames come out, through Parquet files, so that they take the commands' path."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from trainer import storage
from trainer.cluster.spec import ClusterSpec
from trainer.config import Job
from trainer.data.cache import Cache
from trainer.data.listing import SOURCES, list_tables, reading_for
from trainer.data.tables import data_reading, own_inputs
from trainer.errors import InputError
from trainer.formats.sources import write_source
from trainer.storage.entries import tidy

_SOURCE = "source.parquet"


def source_file(job: Job, source: object, folder: str) -> Path:
    """Write a source as a Parquet file in `folder`, and return its path."""
    reading, path = data_reading(job, list_tables(job)), Path(folder, _SOURCE)
    write_source(source, path, reading, own_inputs(job, reading), job.columns.target)
    return path


def plan_file(job: Job, plan: object, folder: str) -> str:
    """Return the path or URL of a plan. A plan that is given as data is first written into `folder`."""
    if isinstance(plan, str | os.PathLike):
        return tidy(os.path.expanduser(plan))
    path = Path(folder, "plan.parquet")
    write_source(plan, path, reading_for(job), job.columns.planned)
    return str(path)


def reading_source(job: Job, source: object) -> Job:
    """Return the job with the source as its data, or unchanged without a source.

    The source is stored in the output's cache, under the hash of its content.
    """
    if source is None:
        return job
    if not job.output:
        raise InputError("The job names no output; add a folder or a bucket's address for the run.")
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder, source_file(job, source, folder).open("rb") as file:
        entry = f"{SOURCES}/{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}"
        url = storage.join(job.output, "cache", f"{entry}.parquet")
        if ClusterSpec.from_environment().rank == 0:
            Cache(job).mark_used([entry])
            if not storage.stat(url):
                storage.upload(Path(file.name), url)
    return _reading(job, url)


@contextmanager
def briefly_reading(job: Job, source: object) -> Iterator[Job]:
    """Yield the job with the source as its data, for a call that stores nothing, or unchanged without a source."""
    with _scratch() as folder:
        path = None if source is None else source_file(job, source, folder)
        yield _reading(job.model_copy(update={"output": None}), str(path)) if path else job


def drafted(sections: dict[str, Any], source: object) -> dict[str, Any]:
    """Return a job's sections, completed as `init` would from its files or from the source."""
    from trainer.drafting import draft_settings

    if source is None:
        return draft_settings(sections)
    with _scratch() as folder:
        write_source(source, Path(folder, _SOURCE))
        data = dict(sections.get("data") or {})
        own = {"files": str(Path(folder, _SOURCE)), "ready_marker": None}
        found = draft_settings({"name": "job"} | sections | {"data": data | own})
    found["data"] = {key: value for key, value in found["data"].items() if key not in own}
    found["data"] |= {key: data[key] for key in own if key in data}
    return found


@contextmanager
def _scratch() -> Iterator[str]:
    """Yield a temporary folder for a source's file, which errors then call the source."""
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        try:
            yield folder
        except InputError as error:
            message = str(error).replace(str(Path(folder, _SOURCE)), "the source")
            raise InputError(re.sub("^the source", "The source", message)) from None


def _reading(job: Job, url: str) -> Job:
    return job.model_copy(update={"data": job.data.model_copy(update={"files": (url,), "ready_marker": None})})


def as_frame(path: Path, job: Job, source: object) -> Any:
    """Return a Parquet file of predictions as a DataFrame, with the job's own names for the series and the time.

    If the source is a DataFrame, numeric ids get its types back, and plain rows get its index.
    """
    import pandas as pd

    frame, columns = pq.read_table(path).to_pandas(date_as_object=False), job.columns
    for ours, theirs in (("series", columns.series), ("time", columns.time)):
        if len(theirs) == 1 and theirs[0] not in frame:
            frame = frame.rename(columns={ours: theirs[0]})
    if not columns.series and job.window:
        frame = frame.drop(columns="series")
    if source is not None and not job.window:
        frame = frame.drop(columns="file")
    if isinstance(source, pd.DataFrame):
        if not job.window:
            frame.index = source.index[frame["line"].to_numpy() - 1]
        for name in (set(columns.series) - set(columns.recode)) & set(source.columns) & set(frame.columns):
            if pd.api.types.is_numeric_dtype(source[name]) and source[name].dtype != bool:
                numbers = pd.to_numeric(frame[name])  # A total has no id, which a plain integer cannot say.
                frame[name] = numbers.convert_dtypes() if numbers.hasnans else numbers.astype(source[name].dtype)
    return frame
