"""`train` learns a model, scores it and asks the gate, and then refits, checks and publishes it."""

import contextlib
import time
from collections.abc import Iterator

from trainer.cluster.spec import ClusterSpec
from trainer.config import Job
from trainer.errors import InputError, ShardfitError
from trainer.monitoring import kube, log
from trainer.recipes.session import Options, Session, finished_run, start_session
from trainer.report.text import verdict_text
from trainer.runs import history, registry, warm_start
from trainer.runs.records import Summary
from trainer.runs.run import RUNS, Run
from trainer.runs.start import Opened, note_finished, open_run


def train(job: Job, options: Options) -> Summary:
    """Train and publish the job's model, and return the run's summary on every worker."""
    if (run := finished_run(job, options, RUNS)) and (summary := run.finished_summary()):
        if ClusterSpec.from_environment().rank == 0:
            log.info(f"The run {run.id} has finished already; nothing to do.")
        return summary
    with (
        log.collected_warnings() as warnings,
        start_session(job, options, RUNS) as session,
        _saying_if_in_service(session.run),
    ):
        opened, refusal = open_run(job, session.run, session.team, options.if_changed), None
        result = _train(session, opened) if isinstance(opened, Opened) else opened
        try:
            options.then(session.run.id, session.team)
        except InputError as error:  # The run itself has succeeded, and is recorded so.
            if session.team.size > 1 and not error.on_all_workers:
                raise
            refusal = error
        summary = session.team.from_chief(lambda: _conclude(session, isinstance(opened, Opened), result, warnings))
        if refusal:
            raise refusal
        return summary


@contextlib.contextmanager
def _saying_if_in_service(run: Run) -> Iterator[None]:
    """Add a note to any error if the run's model has gone into service in spite of it."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(ShardfitError):
            if run.attempt and (current := registry.current(run.output)) and current.run_id == run.id:
                error.add_note(
                    f"The model of the run {run.id} is in service all the same, as version {current.version}."
                )
        raise


def _train(session: Session, opened: Opened) -> Summary:
    job, run, team, began = session.job, session.run, session.team, time.time()
    try:
        prepared = session.prepare(opened.listing)
        team.from_chief(lambda: warm_start.settle_preprocessing(prepared, run))
        worker = session.start_worker()
        from trainer.recipes.train_steps import learn_and_publish

        summary = learn_and_publish(prepared, opened, worker)
    except InputError as error:
        if team.is_chief:
            with contextlib.suppress(ShardfitError):
                run.check_claim()
                failed = Summary(
                    name=job.name, run_id=run.id, status="failed", started=opened.started, error=str(error)
                )
                run.write("summary", failed)
        raise
    if team.is_chief:
        try:
            prepared.cache.prune(began)
            history.prune_pretrained(run.output)
        except ShardfitError as error:
            log.warning(f"Could not prune the cache: {error}")
    return summary


def _conclude(session: Session, trained: bool, summary: Summary, warnings: list[str]) -> Summary:
    run, options = session.run, session.options
    if trained:
        run.check_claim()
        note_finished(run)
        summary = run.finish(summary)
        message = f"Finished the run {run.id}. {verdict_text(summary)}"
        if warnings:  # They are repeated, since they have scrolled away by now.
            log.warning("To look into, from earlier in this run:" + "".join(f"\n- {each}" for each in warnings))
        if summary["below_baseline"]:
            log.warning(summary["below_baseline"])
    elif summary["status"] == "unchanged":
        message = f"The data and the job are unchanged since the run {summary['same_as']}; nothing to train."
    else:
        message = f"The run {run.id} has finished already; nothing to do."
    log.info(message)
    kube.post_event("Finished", message)
    current = registry.current(run.output)
    session.metrics.note_success(summary, current.version if current else None)
    if options.pushgateway:
        session.metrics.push(options.pushgateway, session.job.name)
    return summary
