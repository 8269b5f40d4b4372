"""Whether a new model goes into service. No model is ever judged on an example that it trained on."""

from dataclasses import dataclass
from typing import Any

from trainer.config import Job
from trainer.data.prepare import Prepared
from trainer.data.timeline import Step
from trainer.errors import InputError
from trainer.runs import comparison, registry
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.scoring.scores import HIGHER_IS_BETTER, Scores
from trainer.serving.served import Served

_METRIC_BY_LOSS = {"cross_entropy": "auc", "pinball": "pinball", "mae": "mae", "nse": "median_nse"}


@dataclass(frozen=True)
class _Verdict:
    promoted: bool
    reason: str
    metric: str
    compared: Scores | None = None


def metric_of(job: Job) -> str:
    return job.promotion.metric or _METRIC_BY_LOSS.get(job.loss, "mse")


def _always_defined(job: Job) -> str:
    """The score that stands in for one that is undefined, such as the NSE of constant values."""
    return "accuracy" if job.classifies else "mae"


def earlier_promotion(run: Run) -> dict[str, Any] | None:
    """The summary's `promotion`, if an attempt that was then lost has published this run."""
    record = run.read("verdict")
    version = record and registry.published_version(run.output, run.id)
    return record["verdict"] | {"version": version} if record and version else None


def promote(prepared: Prepared, new: Served, test: Scores | None) -> dict[str, Any]:
    """Judge the run, publish it if it passes, and return the summary's `promotion`."""
    run = new.trained.run
    while True:
        registry.finish_pending(run.output)
        if earlier := earlier_promotion(run):
            return earlier
        current = registry.current(run.output)
        promotion = vars(_judge(prepared, new, test, current)) | {"version": None}
        run.check_claim()
        if not promotion["promoted"]:
            return promotion
        run.write("verdict", {"verdict": promotion})
        if published := registry.publish(run.output, run.id, current):
            return promotion | {"version": published.version}
        # Another run was promoted meanwhile, and is now the one to beat.


def _judge(prepared: Prepared, new: Served, test: Scores | None, current: registry.Current | None) -> _Verdict:
    job, metric = prepared.job, metric_of(prepared.job)
    if test and (fault := _unfit(job, test)):
        return _Verdict(False, fault, metric)
    if not current:
        return _Verdict(True, "It is the first model.", metric)
    if not job.promotion.compare:
        return _Verdict(True, "promotion.compare is off.", metric)
    old, rival = Trained.load(Run(new.trained.run.output, current.run_id)), f"version {current.version}"
    old_task = _task(old.job, old.step)
    for what, value in _task(job, prepared.step).items():
        if value != old_task[what]:
            return _Verdict(True, f"The {what} changed, so it cannot be compared with {rival}.", metric)
    try:
        as_old_sees_it = comparison.as_seen_by(old, prepared)
    except InputError as error:
        return _Verdict(True, f"{rival.capitalize()} cannot be run on today's data: {error}", metric)
    if compared := comparison.compare(prepared, new, as_old_sees_it, old):
        return _weigh(job, compared, rival)
    held_out = prepared.counts("test").any() or prepared.counts("validation").any()
    way = "Wait for newer data" if held_out else "Give the job a test part"
    reason = f"There is no example that both it and {rival} can predict and neither trained on."
    return _Verdict(False, f"{reason} {way}, or set promotion.compare=false to promote without comparing.", metric)


def _unfit(job: Job, test: Scores) -> str | None:
    """Why a model with these test scores may not serve, whatever is in service."""
    if test[_always_defined(job)] is None:
        return "Some of its test predictions are not finite numbers."
    metric, floor = metric_of(job), job.promotion.floor
    if floor is None:
        return None
    if test.get(metric) is None:
        return f"Its test {metric} is undefined, so it cannot meet promotion.floor, {floor:g}."
    if _gain(metric, test[metric], floor) < 0:
        return f"Its test {metric}, {test[metric]:.4g}, misses promotion.floor, {floor:g}."
    return None


def _weigh(job: Job, compared: Scores, rival: str) -> _Verdict:
    metric, margin = metric_of(job), job.promotion.margin
    if compared["new"].get(metric) is None or compared["current"].get(metric) is None:
        metric = _always_defined(job)
    ours, theirs = compared["new"][metric], compared["current"][metric]
    if ours is None:
        return _Verdict(False, "Some of its predictions are not finite numbers.", metric, compared)
    if theirs is None:
        return _Verdict(True, f"Some predictions of {rival} are not finite numbers.", metric, compared)
    gain = _gain(metric, ours, theirs)
    standing = "better" if gain > 0 else "not better"
    reason = (
        f"Its {metric}, {ours:.4g}, is {standing} than {rival}'s, {theirs:.4g}, "
        f"on the same {compared['examples']:,} examples"
    )
    if 0 < gain <= margin * abs(theirs):
        return _Verdict(False, f"{reason}, but not by promotion.margin, {margin:g}.", metric, compared)
    return _Verdict(gain > 0, f"{reason}.", metric, compared)


def _gain(metric: str, score: float, other: float) -> float:
    return score - other if metric in HIGHER_IS_BETTER else other - score


def _task(job: Job, step: Step) -> dict[str, Any]:
    """What must be equal for two models to predict the same thing."""
    columns, window = job.columns, job.window
    return {
        "target": {name: (columns.type_of(name), columns.recode.get(name)) for name in columns.target},
        "series key": columns.series,
        "window's lead or horizon": (window.lead, window.horizon) if window else None,
        "time step": (step.length, step.dated) if window and columns.time else None,
    }
