"""One worker's life: meet the others, open the run, prepare, learn, and tell how it went."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainer.cluster import signals
from trainer.cluster.network import joined
from trainer.cluster.spec import ClusterSpec
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data import advice
from trainer.data.prepare import Prepared, prepare
from trainer.errors import InputError, RetryableError, ShardfitError
from trainer.monitoring import kube, log
from trainer.monitoring.metrics import Metrics
from trainer.runs import registry, warm_start
from trainer.runs.run import Run, SupersededError, new_id
from trainer.runs.start import Opened, note_finished, open_run


@dataclass(frozen=True)
class Options:
    run_id: str | None = None
    metrics_port: int | None = None
    if_changed: bool = False
    pushgateway: str | None = None
    profile: str | None = None
    then: Callable[[str], object] | None = None  # given the run id, on the chief, before any worker leaves


def _end_process(error: ShardfitError) -> None:
    log.error(str(error))
    os._exit(error.exit_status)


def work(job: Job, options: Options, on_stuck: Callable[[ShardfitError], None] = _end_process) -> dict[str, Any]:
    """Returns the summary, on every worker."""
    if not job.output:
        raise InputError("The job names no output; add a folder or a gs:// address for the run.")
    spec, metrics = ClusterSpec.from_environment(), Metrics()
    log.bind(worker=spec.rank)
    # Peers that have finished will not come again, so this is settled without them.
    if options.run_id and (summary := Run(job.output, options.run_id).finished_summary()):
        log.info(f"The run {options.run_id} has finished already; nothing to do.")
        return summary
    try:
        with metrics.served(options.metrics_port), joined(spec, options.run_id, job.distribution, on_stuck) as team:
            run = Run(job.output, team.from_chief(lambda: options.run_id or new_id()))
            log.bind(run_id=run.id)
            opened = open_run(job, run, team, options.if_changed)
            result = _train(job, opened, team, metrics, options) if isinstance(opened, Opened) else opened
            return team.from_chief(lambda: _conclude(job, run, opened, result, metrics, options))
    except Exception as error:
        if spec.rank == 0 and not isinstance(error, RetryableError | SupersededError):
            kube.post_event("Failed", str(error), warning=True)
            if options.pushgateway:
                metrics.push(options.pushgateway, job.name, failed=True)
        raise


def _train(job: Job, opened: Opened, team: Team, metrics: Metrics, options: Options) -> dict[str, Any]:
    run, began, strategy = opened.run, time.time(), None
    try:
        if any(".tfrecord" in file.url.lower() for file in opened.listing.files + opened.listing.static):
            strategy = _strategy(team)  # reading them starts TensorFlow, which is too late for a strategy
        prepared = prepare(job, opened.listing, team)
        _tell_of_data(prepared, team, metrics, time.time() - began)
        team.from_chief(lambda: warm_start.settle_preprocessing(prepared, run))
        strategy = strategy or _strategy(team)
        from trainer.training.learn import learn

        summary = learn(prepared, opened, strategy, team, metrics, options.profile)
    except InputError as error:
        if team.is_chief:
            with contextlib.suppress(ShardfitError):
                run.check_claim()
                run.write(
                    "summary",
                    {
                        "name": job.name,
                        "run_id": run.id,
                        "status": "failed",
                        "started": opened.started,
                        "error": str(error),
                    },
                )
        raise
    if team.is_chief:
        try:
            prepared.cache.prune(began)
        except ShardfitError as error:
            log.warning(f"Could not prune the cache: {error}")
    return summary


def _strategy(team: Team) -> Any:
    with signals.deferred():  # puts our handlers back afterwards
        from trainer.training import strategy
        from trainer.training.loop import translate_tf_errors

        with translate_tf_errors(team):
            created = strategy.create(team)
    if signals.requested.is_set():
        raise signals.interrupted()
    return created


def _tell_of_data(prepared: Prepared, team: Team, metrics: Metrics, seconds: float) -> None:
    data = prepared.row_counts
    counts = ", ".join(f"{count:,} {part}" for part, count in data["examples"].items())
    log.info(
        f"Prepared {data['rows']:,} rows of {data['files']:,} files in {seconds:.1f} s: {counts} examples",
        seconds=seconds,
        **data,
    )
    advice.require_examples(prepared)
    if team.is_chief:
        metrics.note_data(data)
        if warning := advice.loss_warning(prepared):
            log.warning(warning)


def _conclude(
    job: Job, run: Run, opened: object, summary: dict[str, Any], metrics: Metrics, options: Options
) -> dict[str, Any]:
    refusal = None
    try:
        if options.then:
            options.then(run.id)
    except InputError as error:  # the run itself has succeeded, and is recorded so
        refusal = error
    if isinstance(opened, Opened):
        run.check_claim()
        note_finished(job, opened)
        run.write("summary", summary)
        summary = run.need("summary")
        promotion = summary["promotion"]
        outcome = f"Promoted to version {promotion['version']}" if promotion["promoted"] else "Not promoted"
        message = f"Finished the run {run.id}. {outcome}. {promotion['reason']}"
    elif summary["status"] == "unchanged":
        message = f"The data and the job are unchanged since the run {summary['same_as']}; nothing to train."
    else:
        message = f"The run {run.id} has finished already; nothing to do."
    log.info(message)
    kube.post_event("Finished", message)
    current = registry.current(run.output)
    metrics.note_success(summary, current.version if current else None)
    if options.pushgateway:
        metrics.push(options.pushgateway, job.name)
    if refusal:
        raise refusal
    return summary
