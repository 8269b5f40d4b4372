"""The gate keeps a bad model out of service. Any other goes in, since it has learnt from newer rows.

Twins are compared, on examples that neither has trained on. Only a refitted model that has learnt what its twin never
saw is also judged by itself.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import partial

from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data.prepare import Prepared
from trainer.data.timeline import Step
from trainer.errors import AccessError, InputError
from trainer.monitoring import log
from trainer.runs import registry
from trainer.runs.comparison import Comparison
from trainer.runs.records import Compared, Verdict
from trainer.runs.run import Run
from trainer.runs.trained import Trained, task_of
from trainer.scoring.evaluate import FEW_EXAMPLES, against_baseline, scored_part
from trainer.scoring.metrics import METRICS, Scores, always_defined, deciding, gain, metric_of, score_of

_WAY_OUT = "or set promotion.compare=false to promote without comparing."
# The noise counts as at least what another seed changes. However wide it is, a far worse model is kept out.
_LEAST_NOISE, _MOST_NOISE = 0.02, 0.15


def earlier_promotion(run: Run) -> Verdict | None:
    """Return the verdict of an earlier attempt that published this run and was then lost, or None."""
    registry.finish_pending(run.output)
    record = run.read("verdict")
    version = record and registry.published_version(run.output, run.id)
    return record["verdict"] | {"version": version} if record and version else None


@dataclass
class Gate:
    """A Gate judges a newly trained model against the one in service, and promotes it if it passes.

    All workers make the same calls on it.
    """

    prepared: Prepared
    trained: Trained  # the new model
    scores: Scores | None  # on the test part, or failing that the validation part
    baseline: Scores | None
    team: Team
    # If the refitted model has outgrown its twin: its scores and the baseline's, on the same examples.
    refitted: tuple[Scores, Scores] | None = None
    _verdicts: dict[registry.Current | None, Verdict] = field(default_factory=dict)  # by the model to beat

    def passes(self) -> bool:
        """Return whether the model would be promoted now, without promoting it."""
        return self._verdict(self._current())["promoted"]

    def promote(self) -> Verdict:
        """Publish the run if it passes, and return the summary's `promotion`."""
        while True:
            if earlier := self.team.from_chief(partial(earlier_promotion, self.trained.run)):
                return earlier
            current = self._current()
            if verdict := self.team.from_chief(partial(self._carry_out, self._verdict(current), current)):
                return verdict

    def against_baseline(self) -> tuple[float, str]:
        """Return the gain over its baseline of the model that would serve, and a sentence that says so."""
        return against_baseline(self.prepared.job, *self.refitted or (self.scores, self.baseline))

    @property
    def _margin(self) -> float | None:
        """The win that is asked for, if any. A resumed run keeps the margin with which it began."""
        written = self.prepared.job.promotion.margin
        return self.trained.job.promotion.margin if written is None else written

    def _current(self) -> registry.Current | None:
        output = self.trained.run.output
        found = self.team.from_chief(lambda: asdict(current) if (current := registry.current(output)) else None)
        return registry.Current(**found) if found else None

    def _carry_out(self, verdict: Verdict, current: registry.Current | None) -> Verdict | None:
        """Publish the run if the verdict says so. Return None if another run was promoted meanwhile."""
        run = self.trained.run
        run.check_claim()
        if not verdict["promoted"]:
            return verdict
        run.write("verdict", {"verdict": verdict})
        published = registry.publish(run.output, run.id, current)
        return verdict | {"version": published.version} if published else None

    def _verdict(self, current: registry.Current | None) -> Verdict:
        if current not in self._verdicts:
            self._verdicts[current] = self._judge(current)
        return self._verdicts[current]

    def _say(self, promoted: bool, reason: str, compared: Compared | None = None, metric: str = "") -> Verdict:
        metric = metric or metric_of(self.prepared.job)
        return {"promoted": promoted, "reason": reason, "metric": metric, "compared": compared, "version": None}

    def _judge(self, current: registry.Current | None) -> Verdict:
        prepared, job = self.prepared, self.prepared.job
        if self.scores and (fault := _unfit(job, self.scores)):
            return self._say(False, fault)
        if not current:
            return self._say(True, "It is the first model.")
        if not job.promotion.compare:
            return self._say(True, "promotion.compare is off.")
        old, rival = Trained.load(Run(self.trained.run.output, current.run_id)), f"version {current.version}"
        old_task = _task(old.job, old.step)
        for what, value in _task(job, prepared.step).items():
            if value != old_task[what]:
                return self._uncompared(f"The {what} changed, so it cannot be compared with {rival}.")
        if not old.gives_sums_of(job):
            return self._uncompared(f"{rival.capitalize()} cannot give the sums that the job asks for.")
        if self.team.is_chief:
            log.info(f"Comparing the model with {rival}")
        folder = self.trained.run.checkpoints.under(f"version-{current.version}")
        comparison = Comparison(prepared, scored_part(prepared) or "test", self.trained, old)
        try:
            compared = comparison.result(self.team, folder) if self.scores else None
        except AccessError:
            raise
        except InputError as error:
            return self._uncompared(f"{rival.capitalize()} cannot be run on today's data: {error}")
        if compared == "old model fails":
            return self._uncompared(f"{rival.capitalize()} can predict none of the examples that neither trained on.")
        if not compared:
            way = "Wait for newer data" if self.scores else "Give the job a test part"
            reason = f"There is no example that both it and {rival} can predict and neither trained on."
            return self._say(False, f"{reason} {way}, {_WAY_OUT}")
        verdict = self._weigh(compared, old, rival)
        if verdict["promoted"] or not self.refitted or self._margin is not None:
            return verdict
        served = replace(comparison, of_twins=False).result(self.team, folder.under("refit"))
        if not isinstance(served, dict):
            return verdict
        verdict = self._weigh(served, old, rival)
        why = "The refitted model has learnt what its twin never saw, so it is judged itself, on rows that it knows."
        return verdict | {"reason": f"{why} {verdict['reason']}"}

    def _uncompared(self, reason: str) -> Verdict:
        """Return the verdict on a model that cannot be compared with the one in service: it must beat its baseline."""
        gained, words = self.against_baseline()
        return self._say(gained > 0, f"{reason} {words}" + ("" if gained > 0 else f" Improve it, {_WAY_OUT}"))

    def _weigh(self, compared: Compared, old: Trained, rival: str) -> Verdict:
        """Return the verdict from both models' scores."""
        job = self.prepared.job
        metric, ours, theirs = deciding(job, compared["new"], compared["current"])
        if ours is None or theirs is None:
            return self._say(False, "Some of its predictions are not finite numbers.", compared, metric)
        gained, count, margin = gain(metric, ours, theirs), compared["examples"], self._margin
        share = f" by {abs(gained / theirs):.2%}" if gained and theirs else ""
        standing = "better" if gained > 0 else "worse" if gained < 0 else "not better"
        reason = f"Its {metric} is {standing} than {rival}'s{share}, on the same {count:,} examples"
        wanted = metric_of(job)
        if metric != wanted:
            is_undefined = None in (score_of(compared["new"], wanted), score_of(compared["current"], wanted))
            why = "is not defined for both" if is_undefined else "would heed only the largest series"
            reason += f" ({wanted} {why})"
        if margin is not None:
            promoted = gained > margin * abs(theirs)
            reason += "." if promoted or gained <= 0 else f", but not by promotion.margin, {margin:g}."
        elif gained > 0:
            promoted, reason = True, f"{reason}."
        else:
            promoted, why = self._without_a_win(-gained <= _noise(compared, metric, theirs), old, is_tie=not gained)
            reason += f". {why}"
        if count < FEW_EXAMPLES:
            reason += " So few examples show only a large difference."
        return self._say(promoted, reason, compared, metric)

    def _without_a_win(self, is_within_noise: bool, old: Trained, is_tie: bool) -> tuple[bool, str]:
        """Return whether a model that is no better than the old one is promoted, and why."""
        new = self.trained
        if not is_within_noise:
            return False, "That is beyond the noise."
        if new.job.columns.time and old.job.columns.time and new.last_time < old.last_time:
            return False, "That is within the noise, but its data ends earlier."
        if is_tie and (new.listing(), new.job.train) == (old.listing(), old.job.train):
            return False, "It has learnt the same from the same files."
        return True, "That is within the noise, so the newer model serves."


def _noise(compared: Compared, metric: str, theirs: float) -> float:
    """Return by how much a model may be worse by chance, in the metric's units. Where higher is better, 1 is best."""
    share = compared.get("noise")
    share = _MOST_NOISE if share is None else share * (2 if METRICS[metric].needs in ("squared", "yy") else 1)
    return min(max(share, _LEAST_NOISE), _MOST_NOISE) * (1 - theirs if METRICS[metric].better == "higher" else theirs)


def _unfit(job: Job, scores: Scores) -> str | None:
    """Return why a model with these scores may not serve, whatever is in service, or None if it may."""
    if score_of(scores, always_defined(job)) is None:
        return "Some of its test predictions are not finite numbers."
    metric, floor = metric_of(job), job.promotion.floor
    if floor is None:
        return None
    if (score := score_of(scores, metric)) is None:
        return f"Its test {metric} is undefined, so it cannot meet promotion.floor, {floor:g}."
    if gain(metric, score, floor) < 0:
        return f"Its test {metric}, {score:.4g}, misses promotion.floor, {floor:g}."
    return None


def _task(job: Job, step: Step) -> dict[str, object]:
    """Return what must be equal for two models to be compared."""
    recoded = {name: job.columns.recode.get(name) for name in job.columns.target}
    steps = (step.length, step.dated) if job.window and job.columns.time else None
    return {**task_of(job), "target": (task_of(job)["target"], recoded), "time step": steps}
