"""This package is the Python API, which `trainer` hands out as `trainer.train`, `trainer.predict` and so on.

Start with this file: its functions take the same path as the commands. `frames.py` converts Python data on the way in
and out.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainer.api.caller import left_alone
from trainer.api.frames import as_frame, briefly_reading, drafted, plan_file, reading_source, source_file
from trainer.config import PARTS, Job, Part, document
from trainer.config.sections import Columns, Window
from trainer.data import advice
from trainer.data.order import Order
from trainer.data.prepare import prepare
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.pipeline.stream import Stream
from trainer.pipeline.views import ScaledView
from trainer.storage.entries import tidy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trainer.recipes.check import Checked
    from trainer.recipes.issue_steps import Issued
    from trainer.runs.pool import Track
    from trainer.runs.records import Backtest, Summary
    from trainer.runs.run import Run

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]  # a job, its sections, or its file
_USUAL_OUTPUT = "output/job"


def _job(job: JobLike, source: object = None) -> Job:
    """Return a validated job with absolute paths, from a Job, a file or a dict of sections.

    A dict that lacks a target or inputs has its columns drafted, as by `init`. If its window lacks a length, the whole
    job is drafted.
    """
    if isinstance(job, str | os.PathLike):
        return Job.load(job)
    if isinstance(job, Mapping):
        sections = {"output": _USUAL_OUTPUT, **job}
        window, columns = sections.get("window"), sections.get("columns") or {}
        no_length = isinstance(window, Mapping) and "length" not in window
        inputs = {"features", "static", "known_future", "calendar", "holidays"}
        if no_length or (isinstance(columns, Mapping) and ("target" not in columns or not inputs & set(columns))):
            found = drafted(sections, source)
            sections = found if no_length else sections | {key: found[key] for key in ("data", "columns")}
        job = document.validated(Job, sections)
    if not isinstance(job, Job):
        raise InputError("The first argument is a job: a trainer.Job, a dict or a file. Pass data as source=...")
    return job.relative_to(os.getcwd())


def _owning(given: JobLike, source: object) -> Job:
    """Return the job for a call that writes to its output. Raises InputError if that output is another job's."""
    from trainer.runs.owner import named, own_output

    job = _job(given, source)
    if isinstance(given, Mapping) and "name" not in given:
        job = named(job, from_source=source is not None, chose_output="output" in given)
    if job.output:
        own_output(job)
    return job


def check(job: JobLike, *, source: object = None) -> "Checked":
    """Read the job's files or the `source` as training would, and return what `shardfit check --json` prints."""
    from trainer.recipes.check import check

    with briefly_reading(_job(job, source), source) as reading:
        return check(reading)


def dataset(job: JobLike | None = None, part: Part = "train", *, source: object = None) -> Any:
    """Return a `tf.data.Dataset` of scaled `(inputs, target)` batches, ready for Keras' `fit`.

    The training part is shuffled anew on each pass. `source` stands in for the job's files: a dict of arrays or
    uneven lists, an `(x, y)` tuple, a DataFrame or a generator function. Without a job, the source's rows come
    out one by one as they are.
    """
    if job is None:
        if source is None:
            raise InputError("trainer.dataset needs a job, a source or both.")
        from trainer.formats.as_dataset import rows_dataset

        return rows_dataset(source)
    if part not in PARTS:
        raise InputError(f"There is no part {part!r}; choose one of {', '.join(PARTS)}.")
    with briefly_reading(_job(job, source), source) as job:
        prepared = prepare(job)
    advice.require_examples(prepared, ("train",))
    if not prepared.counts(part).any():
        raise InputError(advice.why_empty(prepared, part))
    from trainer.pipeline.datasets import epochs

    seed = job.train.seed if part == "train" and job.train.shuffle else None
    order = Order(prepared.counts(part), job.train.batch_size, seed)
    return epochs(Stream(prepared, ScaledView(prepared, preprocessing.fit(prepared, for_own_model=True)), part, order))


def train(job: JobLike, *, source: object = None, run_id: str | None = None) -> "Summary":
    """Train in this process, as one of the workers in `TF_CONFIG` or alone, and return the summary."""
    from trainer.recipes.session import Options
    from trainer.recipes.train import train

    with left_alone():
        return train(reading_source(_owning(job, source), source), Options(run_id))


def predict(
    job: JobLike,
    source: object = None,
    part: str | None = None,
    *,
    plan: object = None,
    run_id: str | None = None,
    samples: int | None = None,
    explain: bool = False,
) -> Any:
    """Return a pandas DataFrame of what `shardfit predict` writes, by the model in service or that of a run.

    Without a source it reads the job's files or, if it names none, what the model was trained from. A `plan`, which is
    a file or a DataFrame, takes the place of the known future. `samples` asks for paths in place of quantiles, and
    `explain` for each forecast's parts.
    """
    from trainer.recipes.predict import predict

    if part not in (None, *PARTS, "all"):
        raise InputError(f"There is no part {part!r}; choose one of {', '.join(PARTS)} or all.")
    with left_alone(), tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        job, run = _answered(job, run_id)
        trained = run.job()
        files = [str(source_file(trained, source, folder))] if source is not None else []
        planned = None if plan is None else plan_file(trained, plan, folder)
        to = Path(folder, "predictions.parquet")
        predict(job, str(to), files, part, run.id, plan=planned, samples=samples, explain=explain)
        return as_frame(to, trained, source)


def _answered(job: JobLike, run_id: str | None = None) -> tuple[Job, "Run"]:
    """Return the job, and the run whose model answers it. That run supplies the files, and all that a dict lacks."""
    from trainer.recipes.predict import answering_run, run_with_model
    from trainer.runs.owner import own_output
    from trainer.runs.run import Run

    if isinstance(job, Mapping):
        output = tidy(os.path.expanduser(job.get("output", _USUAL_OUTPUT)))
        job = _asked(job, Run(output, run_with_model(output, run_id)).job(), output)
    else:
        job = _job(job)
    run = Run(own_output(job), answering_run(job, run_id))
    return job if job.data.files else _with_files_of(job, run.job()), run


def _served(job: JobLike, source: object) -> Job:
    """Return the job with the data to forecast from: the source, the job's files, or those the model was trained on."""
    job, run = _answered(job)
    return job if source is None else _with_files_of(job, reading_source(run.job(), source))


def _with_files_of(job: Job, other: Job) -> Job:
    """Return the job with another job's files, and with the marker that says when those are ready."""
    files = {"files": other.data.files, "ready_marker": other.data.ready_marker}
    return job.model_copy(update={"data": job.data.model_copy(update=files)})


def issue(job: JobLike, source: object = None, *, force: bool = False) -> "Issued":
    """Check the newest data, store the coming forecast in the archive, and return what `predict --issue` prints."""
    from trainer.recipes.issue import Options, issue

    with left_alone():
        return issue(_served(job, source), Options(force=force))


def track(job: JobLike, source: object = None) -> "Track":
    """Return the scores of the issued forecasts, as `shardfit track` prints them."""
    from trainer.recipes.track import track

    with left_alone():
        return track(_served(job, source))


def plot(
    job: JobLike, series: object = None, *, source: object = None, target: str | None = None, explain: bool = False
) -> "Figure":
    """Return a matplotlib figure of a series or a total: its past, its issued forecasts and its coming one.

    A key of several columns is a tuple, or its parts joined by `/`. `explain` adds the coming forecast's parts.
    """
    from trainer.recipes.track import plot

    parts = series if isinstance(series, tuple | list) else [series]
    with left_alone():
        return plot(_served(job, source), None if series is None else "/".join(map(str, parts)), target, None, explain)


def _asked(given: Mapping[str, Any], trained: Job, output: str) -> Job:
    """Return a trained job, changed by what the `given` sections say about its files and about what to predict."""
    sections = trained.model_dump(mode="json")
    sections |= {"output": output, "name": given.get("name", trained.name), "distribution": {}}
    job = _job(sections | {name: sections[name] | given.get(name, {}) for name in ("data", "forecast")})
    named = {key: value for key, value in given.get("columns", {}).items() if key in ("target", "series")}
    window = given.get("window", {})
    if window is not None and (job.window or window):
        window = document.validated(Window, {"length": 1} | (sections["window"] or {}) | dict(window), "window")
    columns = document.validated(Columns, sections["columns"] | named, "columns")
    return job.model_copy(update={"columns": columns, "window": window or None})


def backtest(
    job: JobLike,
    origins: int | None = None,
    *,
    source: object = None,
    every: str | None = None,
    fit_once: bool = False,
    at: Sequence[object] = (),
    refit_every: int | None = None,
) -> tuple["Backtest", Any]:
    """Score the job from earlier origins, and return what `shardfit backtest` prints and a DataFrame of forecasts."""
    from trainer.data.origins import plan_of
    from trainer.recipes.backtest import backtest
    from trainer.recipes.session import Options

    with left_alone(), tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        job, to = reading_source(_owning(job, source), source), Path(folder, "forecasts.parquet")
        times = at.split(",") if isinstance(at, str) else list(map(str, at))
        result = backtest(job, plan_of(origins, every, fit_once, times, refit_every), Options(), str(to))
        return result, as_frame(to, job, source) if to.exists() else None


def tune(job: JobLike, *, source: object = None) -> Job:
    """Search for better settings, and return the job with those that scored best on validation."""
    from trainer.recipes.session import Options
    from trainer.recipes.tune import tune

    with left_alone():
        job = _owning(job, source)
        return job.changed(tune(reading_source(job, source), Options())["settings"])
