"""This module holds the steps that `train`, `backtest` and `tune` share: meet the other workers, and open the run."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainer import storage
from trainer.cluster.network import joined
from trainer.cluster.spec import ClusterSpec
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data import advice
from trainer.data.listing import Listing
from trainer.data.prepare import Prepared, prepare
from trainer.errors import InputError, RetryableError, ShardfitError
from trainer.monitoring import kube, log
from trainer.monitoring.metrics import Metrics
from trainer.runs import attempts
from trainer.runs.run import Run, SupersededError, new_id
from trainer.runs.start import Opened, check_run, open_run
from trainer.words import counted

if TYPE_CHECKING:
    from trainer.training.worker import Worker


def _end_process(error: ShardfitError) -> None:
    log.error(str(error))
    os._exit(error.exit_status)


@dataclass(frozen=True)
class Options:
    """Options hold the flags and callbacks of `train`, `backtest` and `tune` that are not part of the job."""

    run_id: str | None = None
    metrics_port: int | None = None
    if_changed: bool = False
    pushgateway: str | None = None
    profile: str | None = None
    then: Callable[[str, Team], object] = lambda run_id, team: None  # all workers call it before the run is finished
    on_stuck: Callable[[ShardfitError], None] = _end_process


@dataclass(frozen=True)
class Session:
    """A Session is one worker's part in a run, from meeting its team until the command ends."""

    job: Job
    options: Options
    run: Run
    team: Team
    metrics: Metrics
    stack: contextlib.ExitStack  # closed at the session's end

    def start_worker(self) -> "Worker":
        """Start TensorFlow, and return this process as a worker. That is slow, so refuse bad input first."""
        from trainer.training.worker import Worker, translate_tf_errors

        self.stack.enter_context(translate_tf_errors(self.team))
        return Worker.start(self.team, self.job.distribution.gpus, self.metrics, self.options.profile)

    def before_reading(self, listing: Listing) -> None:
        """Start the worker early if the job asks for GPUs or reads TFRecord."""
        # A missing GPU should show before hours of preparing, and the strategy must exist before TFRecord is read.
        files = listing.all_files
        if self.job.distribution.gpus or any(".tfrecord" in file.url.lower() for file in files):
            self.start_worker()

    def prepare(self, listing: Listing) -> Prepared:
        """Prepare the data with the team, log its counts and warnings, and refuse it if it lacks examples."""
        self.before_reading(listing)
        began = time.time()
        with log.progress("Reading the files"):
            prepared = prepare(self.job, listing, self.team)
        data, seconds = prepared.row_counts, time.time() - began
        counts = ", ".join(f"{count:,} {part}" for part, count in data["examples"].items())
        files = counted(data["files"], "file")
        message = f"Prepared {data['rows']:,} rows of {files} in {seconds:.1f} s: {counts} examples"
        if self.team.is_chief:
            log.info(message, seconds=seconds, **data)
        advice.require_examples(prepared)
        if self.team.is_chief:
            self.metrics.note_data(data)
            for warning in advice.warnings(prepared):
                log.warning(warning)
        return prepared


def require_gpus(job: Job, team: Team) -> None:
    """Refuse to go on if this worker lacks the GPUs that the job asks for. Without any, TensorFlow is not loaded."""
    if job.distribution.gpus:
        from trainer.training import devices

        devices.count_gpus(job.distribution.gpus, team)


def finished_run(job: Job, options: Options, folder: str) -> Run | None:
    """Return the named run if it has finished, or else None. This does not wait for workers that may never come."""
    if not job.output:
        raise InputError("The job names no output; add a folder or a bucket's address for the run.")
    run = Run(job.output, options.run_id, folder=folder) if options.run_id else None
    if run and storage.stat(run.url("summary.json")):  # a finished run is answered without being opened
        check_run(job, run)
    return run if run and run.finished_summary() else None


@contextlib.contextmanager
def start_session(job: Job, options: Options, folder: str) -> Iterator[Session]:
    """Meet the other workers, yield the session, and report a failure. Runs are kept in `folder` under the output."""
    spec, metrics = ClusterSpec.from_environment(), Metrics()
    run: Run | None = None

    def note_failure(error: Exception) -> None:
        if run and spec.rank == 0:
            attempts.note_failure(run, error)

    def on_stuck(error: ShardfitError) -> None:
        note_failure(error)
        options.on_stuck(error)

    try:
        with (
            metrics.served(options.metrics_port),
            joined(spec, options.run_id, job.distribution, on_stuck) as team,
            contextlib.ExitStack() as stack,
        ):
            run = Run(str(job.output), team.from_chief(lambda: options.run_id or new_id()), folder=folder)
            log.bind(run_id=run.id)
            yield Session(job, options, run, team, metrics, stack)
    except Exception as error:
        note_failure(error)
        if spec.rank == 0 and not isinstance(error, RetryableError | SupersededError):
            kube.post_event("Failed", str(error), warning=True)
            if options.pushgateway:
                metrics.push(options.pushgateway, job.name, failed=True)
        raise


def follow(
    job: Job,
    options: Options,
    folder: str,
    arguments: Mapping[str, object],
    recipe: Callable[[Session, Opened], Mapping[str, object] | None],
) -> Run:
    """Follow the recipe of a backtest or a search, unless it has finished, and store the chief's result."""
    if run := finished_run(job, options, folder):
        return run
    with start_session(job, options, folder) as session:
        opened = open_run(job, session.run, session.team, arguments=arguments)
        if isinstance(opened, Opened):
            result = recipe(session, opened)
            session.team.from_chief(lambda: session.run.finish_with(result or {}))
            session.team.from_chief(lambda: session.run.files.clear("shares"))
        return session.run
