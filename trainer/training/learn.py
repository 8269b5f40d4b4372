"""A worker's part of a run that needs TensorFlow: from prepared data to scores, and on the chief to results."""

from typing import Any

from trainer import models
from trainer.cluster import signals
from trainer.cluster.team import Team
from trainer.data.prepare import Prepared
from trainer.errors import InputError
from trainer.models.weights import Stateless
from trainer.monitoring import kube, log
from trainer.monitoring.metrics import Metrics
from trainer.runs.publish import finish
from trainer.runs.run import FORMAT, Run
from trainer.runs.start import Opened, now
from trainer.runs.trained import Trained
from trainer.scoring import baseline
from trainer.scoring.evaluate import Evaluator
from trainer.training import checkpoints
from trainer.training.checkpoints import Checkpoint
from trainer.training.engine import first_state
from trainer.training.loop import Loop, translate_tf_errors
from trainer.training.progress import Progress


def _first_checkpoint(trained: Trained, model: Stateless) -> Checkpoint:
    weights = model.read()
    if trained.warm_start:
        theirs = Run(trained.run.output, trained.warm_start).read_arrays("weights")
        if all(theirs[name].shape == each.shape for name, each in weights.items()):
            weights = theirs
        else:
            log.warning(f"Starting with new weights: those of the run {trained.warm_start} do not fit this model.")
    return Checkpoint(Progress(), first_state(trained.job, weights), weights)


def learn(
    prepared: Prepared, opened: Opened, strategy: Any, team: Team, metrics: Metrics, profile: str | None
) -> dict[str, Any]:
    """Returns the summary: whole on the chief."""
    job, run = prepared.job, opened.run
    trained = Trained.load(run)
    model = Stateless(models.build(job, trained.preprocessing))
    url = team.from_chief(lambda: checkpoints.newest_whole(run))
    checkpoint = Checkpoint.read(url) if url else _first_checkpoint(trained, model)
    if (saved := checkpoint.state["trainable"].size) != (built := model.read()["trainable"].size):
        raise InputError(
            f"Cannot resume the run {run.id}: it has {saved:,} weights, and {job.model_kind} now builds {built:,}. "
            "Choose a new --run-id."
        )
    progress, resumed_from = checkpoint.progress, checkpoint.progress.step
    message = f"Resumed the run {run.id} at step {resumed_from}" if url else f"Started the run {run.id}"
    message += f" on {team.size} worker{'s' * (team.size > 1)}: {job.model_kind}, {built:,} weights"
    log.info(message, step=resumed_from)
    if team.is_chief:
        kube.post_event("Resumed" if url else "Started", message)

    with translate_tf_errors(team):
        evaluator = Evaluator(prepared, trained.preprocessing, model, list(strategy.extended.worker_devices), team)
        with signals.deferred():
            team.gather(None)  # from here on a signal stops all at one step
            throughput = Loop(prepared, model, strategy, evaluator, run, opened.lanes, team, metrics, profile).fit(
                checkpoint
            )
        if signals.requested.is_set():
            raise signals.interrupted()
        scorer = evaluator.score(checkpoint.best, "test") if prepared.counts("test").any() else None
    summary = {
        "format": FORMAT,
        "name": job.name,
        "run_id": run.id,
        "status": "finished",
        "started": opened.started,
        "workers": team.size,
        "resumed_from_step": resumed_from,
        "warm_start": trained.warm_start,
        "data": prepared.row_counts,
        "loss": job.loss,
        "best_epoch": progress.best_epoch,
        "history": progress.history,
        "throughput": throughput,
        "test": scorer and scorer.summary(),
        "baseline": scorer and baseline.score(prepared, trained.preprocessing.classes, team),
        "finished": now(),
    }
    return finish(prepared, trained, checkpoint.best, scorer, summary) if team.is_chief else summary
