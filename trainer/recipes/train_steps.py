"""This module holds the steps of `train` between prepared data and a published model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from trainer.cluster.tasks import Task
from trainer.config import Part
from trainer.data.prepare import Prepared
from trainer.learning.learn import Learner, Learnt
from trainer.learning.members import Members
from trainer.learning.refit import Refit
from trainer.models.predictor import Predictor
from trainer.report import samples
from trainer.report.writing import write_report
from trainer.runs import storing
from trainer.runs.gate import Gate, earlier_promotion
from trainer.runs.records import Summary
from trainer.runs.run import FORMAT, HOLDOUT_MODEL, MODEL, Run
from trainer.runs.start import Opened, now
from trainer.runs.trained import Trained
from trainer.scoring.evaluate import Evaluation, scored_part
from trainer.scoring.importance import Importance
from trainer.scoring.metrics import Scores
from trainer.scoring.tasks import Scoring
from trainer.training.worker import Worker


@dataclass(frozen=True)
class _Tested:
    """This holds what the scored part shows of the twin. Only the chief has the evaluation."""

    part: Part | None = None
    evaluation: Evaluation | None = None
    scores: Scores | None = None
    baseline: Scores | None = None
    importance: dict[str, float | None] | None = None


def learn_and_publish(prepared: Prepared, opened: Opened, worker: Worker) -> Summary:
    """Learn, score, gate, refit and publish the model, and return the summary."""
    job, run, team, trained = prepared.job, opened.run, worker.team, Trained.load(opened.run)
    warm = Run(run.output, trained.warm_start).read_weights() if trained.warm_start else {}
    learner = Learner(Members(prepared, trained.preprocessing, run.checkpoints, warm=warm, lanes=opened.lanes), worker)
    learnt = learner.learn()
    twin, refit = learnt.predictor, Refit(learner, learnt.predictor)

    # An earlier attempt at this run may have published its model, which must then not change.
    is_published = team.from_chief(lambda: bool(earlier_promotion(run)))
    tested = _test(
        prepared, twin, run, worker, [] if is_published else _beside_test(prepared, twin, refit, run, worker)
    )

    gate, refitted, is_reweighed = Gate(prepared, trained, tested.scores, tested.baseline, team), None, False
    if refit.is_wanted and (is_published or refit.has_news or gate.passes()):
        gain, _ = gate.against_baseline()
        is_reweighed = job.kind.blends and tested.part == "test" and gain < 0
        refit = refit.weighed_on_test() if is_reweighed else refit
        refitted = refit.model()
        if not is_published:
            _store_for_service(run, twin, refit, refitted, worker)
    if refitted and refit.has_outgrown_twin:
        gate.refitted = _scores_of_refit(prepared, refitted, run, worker)
    gain, standing = gate.against_baseline()
    if refitted and is_reweighed:
        standing += " So the blend that serves has been weighed anew, on the test part."
    summary = _summary(prepared, opened, worker, trained, learnt, tested)
    summary |= Summary(below_baseline=standing if gain < 0 else None, refit=bool(refitted))
    summary |= Summary(drift=run.need("profile")["drift"], promotion=gate.promote())

    def page() -> str:
        from trainer.report.page import render  # only the chief needs matplotlib

        shown = samples.of_run(prepared, twin, refitted or twin, tested.part, tested.evaluation)
        return render(job, summary, shown, tested.evaluation and tested.evaluation.model.table())

    if team.is_chief:
        write_report(run.url("report.html"), page)
    return summary


def _beside_test(prepared: Prepared, twin: Predictor, refit: Refit, run: Run, worker: Worker) -> list[Task[Any]]:
    """Return the tasks that store the twin. Workers that would wait also refit, in case the gate lets the model in."""
    return [
        *(refit.tasks if refit.is_wanted and worker.team.size > 1 else []),
        Task(partial(storing.store_twin, run, twin, HOLDOUT_MODEL if refit.is_wanted else MODEL), title="export"),
        Task(partial(storing.store_profile, prepared, run), title="drift"),
    ]


def _store_for_service(run: Run, twin: Predictor, refit: Refit, refitted: Predictor | None, worker: Worker) -> None:
    """Store the refitted model with the profile of its rows, or the twin if the refit has failed."""
    tasks = [Task(partial(storing.store_model, run, refitted or twin, MODEL), title="export")]
    if refitted:
        tasks.append(Task(partial(storing.store_refitted_profile, refit.everything, run), title="profile"))
    worker.team.run("Exporting the model that serves", tasks)


def _test(prepared: Prepared, twin: Predictor, run: Run, worker: Worker, beside: list[Task[Any]]) -> _Tested:
    """Score the twin and measure its inputs' importance, while the team also does the tasks `beside`."""
    team = worker.team
    if not (part := scored_part(prepared)):
        team.run("Exporting", beside)
        return _Tested()
    # The scores are those of the export, which computes in float32.
    model = twin if prepared.job.train.precision == "float32" else twin.portable()
    scoring = Scoring.of_part(prepared, model, part, run.checkpoints.under("scores").results)
    importance = Importance(prepared, model, part)
    tasks: list[Task[Any]] = [*beside, *scoring.tasks, *importance.tasks]
    team.run(f"Scoring the {part} part, and exporting", tasks)
    evaluation = scoring.evaluation() if team.is_chief else None

    def summaries() -> tuple[Scores, Scores]:
        assert evaluation
        storing.store_scores(run, scoring.by_shard())
        return evaluation.summaries()

    return _Tested(part, evaluation, *team.from_chief(summaries), importance.rises())


def _scores_of_refit(prepared: Prepared, refitted: Predictor, run: Run, worker: Worker) -> tuple[Scores, Scores]:
    """Score the refitted model and its baseline on the twin's examples."""
    part = scored_part(prepared)
    assert part
    scoring = Scoring.of_part(prepared, refitted, part, run.checkpoints.under("refitted-scores").results)
    worker.team.run("Scoring the refitted model", scoring.tasks)
    return worker.team.from_chief(lambda: scoring.evaluation().summaries(with_series=False))


def _summary(
    prepared: Prepared, opened: Opened, worker: Worker, trained: Trained, learnt: Learnt, tested: _Tested
) -> Summary:
    job, run, team, twin = prepared.job, opened.run, worker.team, learnt.predictor
    part, scores, baseline = tested.part, tested.scores, tested.baseline
    own_loss = twin.members[0].network.own_loss
    summary: Summary = {
        "format": FORMAT,
        "name": job.name,
        "run_id": run.id,
        "status": "finished",
        "started": opened.started,
        "workers": team.size,
        "device": worker.device,
        "resumed_from_step": learnt.fit.resumed_from,
        "warm_start": trained.warm_start,
        "cold_start": trained.cold_start,
        "data": prepared.row_counts,
        "loss": own_loss.name if own_loss else job.loss,
        "best_epoch": learnt.fit.progress.best_epoch,
        "history": learnt.fit.progress.history,
        "throughput": learnt.fit.throughput,
        "test": scores if part == "test" else None,
        "validation": scores if part == "validation" else None,
        "baseline": baseline,
        "taken_as_known": prepared.partitioned.joins.taken_as_known,
        "importance": tested.importance,
        "finished": now(),
    }
    if learnt.leaderboard:
        summary["leaderboard"] = learnt.leaderboard
    if learnt.pretrained:
        summary["pretrained"] = learnt.pretrained
    return summary
