"""This module holds the steps of `train` between prepared data and a published model."""

from trainer.data.prepare import Prepared
from trainer.learning.learn import Learner
from trainer.monitoring import log
from trainer.report import samples
from trainer.report.writing import write_report
from trainer.runs import publish
from trainer.runs.gate import Gate, earlier_promotion
from trainer.runs.records import Summary
from trainer.runs.run import FORMAT, HOLDOUT_MODEL, MODEL, Run
from trainer.runs.start import Opened, now
from trainer.runs.trained import Trained
from trainer.scoring.evaluate import against_baseline, evaluate, scored_part
from trainer.scoring.importance import importance
from trainer.training.worker import Worker


def learn_and_publish(prepared: Prepared, opened: Opened, worker: Worker) -> Summary:
    """Learn, score, gate, refit and publish the model, and return the summary. Only the chief's is complete."""
    job, run, team, trained = prepared.job, opened.run, worker.team, Trained.load(opened.run)
    warm = Run(run.output, trained.warm_start).read_weights() if trained.warm_start else {}
    learner = Learner(prepared, trained.preprocessing, worker, run.checkpoints, warm=warm, lanes=opened.lanes)
    learnt, part = learner.learn(), scored_part(prepared)
    twin = learnt.predictor

    evaluation = evaluate(prepared, twin, part, team, job.split.max_examples) if part else None
    scores, baseline = evaluation.summaries() if evaluation else (None, None)
    with log.progress("Measuring what the model leans on"):
        rises = importance(prepared, twin, part, team) if part else None
    shown = (
        samples.ranks_of(job, prepared.series.ids, evaluation.model if evaluation else None) if team.is_chief else {}
    )
    held_out = samples.held_out(prepared, twin, part, list(shown)) if part else []

    gate, refitted = Gate(prepared, trained, evaluation), None
    if team.from_chief(lambda: not earlier_promotion(run)):  # a published model must not change
        refits = learner.can_refit(twin)
        team.from_chief(lambda: publish.store(prepared, run, twin, HOLDOUT_MODEL if refits else MODEL))
        with log.progress("Deciding whether the model goes into service"):
            refits = refits and team.from_chief(gate.passes)
        if refits:
            refitted = learner.refit(twin)
            team.from_chief(lambda: publish.store_model(run, refitted or twin, MODEL))
        refit = refitted is not None
    else:
        refit = run.model_url() != run.model_url(held_out=True)

    gained, standing = against_baseline(job, scores, baseline)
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
        "loss": own_loss.name if (own_loss := twin.members[0].network.own_loss) else job.loss,
        "best_epoch": learnt.fit.progress.best_epoch,
        "history": learnt.fit.progress.history,
        "throughput": learnt.fit.throughput,
        "test": scores if part == "test" else None,
        "validation": scores if part == "validation" else None,
        "baseline": baseline,
        "below_baseline": standing if gained < 0 else None,
        "importance": rises,
        "refit": refit,
        "finished": now(),
    }
    if learnt.leaderboard:
        summary["leaderboard"] = learnt.leaderboard
    if learnt.pretrained:
        summary["pretrained"] = learnt.pretrained
    if not team.is_chief:
        return summary
    summary = publish.publish(gate, summary)

    def page() -> str:
        from trainer.report.page import render  # only the chief needs matplotlib

        ahead = samples.coming(prepared, refitted or twin, list(shown)) if job.window and job.window.lead else []
        figures = samples.samples(prepared, shown, held_out, ahead)
        return render(job, summary, figures, evaluation.model.table() if evaluation else None)

    write_report(run.url("report.html"), page)
    return summary
