"""This module scores a model and its baselines on one part of the data. Each worker takes a share."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from trainer.cluster.team import Team
from trainer.config import Job, Part
from trainer.data.groups import SERIES_LEVEL, level_name
from trainer.data.prepare import Prepared
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.summing import Summing, Totals
from trainer.formats import SEPARATOR
from trainer.monitoring import log
from trainer.scoring import levels, scales
from trainer.scoring.baseline import baselines, given_name, where_given
from trainer.scoring.difference import difference
from trainer.scoring.metrics import Scores, always_defined, deciding, gain, metric_of
from trainer.scoring.scorer import Basis, Scorer, State

MODEL = "model"
_PAIRED = "model, where columns.baseline has a value"
_TOTALLED_EXAMPLES = 20_000  # Totals are scored at as many origins as this many examples allow, and at least one.
Keep = Callable[[Iterable[Forecast]], object]


@dataclass
class Evaluation:
    """An Evaluation holds scorers for the model and each baseline, on the same examples and each level of totals."""

    job: Job
    basis: Basis
    scorers: dict[str, Scorer] = field(default_factory=dict)  # by name, with any level after it

    @property
    def model(self) -> Scorer:
        """The scorer of the model's forecasts of the series."""
        return self.scorers[MODEL]

    def scorer(self, name: str, level: str | None = None) -> Scorer:
        """Return the scorer for the model or baseline of this name, and any level of totals. Make it if it is new."""
        key = name if level is None else name + SEPARATOR + level
        basis = replace(self.basis, scales=None) if SEPARATOR in key else self.basis
        return self.scorers.setdefault(key, Scorer(basis))

    def state(self) -> dict[str, State]:
        """Return each scorer's sums, for another evaluation to `absorb`."""
        return {name: each.state() for name, each in self.scorers.items()}

    def absorb(self, states: Iterable[Mapping[str, State]]) -> "Evaluation":
        """Add the examples of other workers or origins, and return this evaluation."""
        for state in states:
            for name, each in state.items():
                self.scorer(name).absorb(each)
        return self

    def scores(self) -> dict[str, Scores]:
        """Return the overall scores of the model and of each baseline that has any, by name."""
        scored = {name: each for name, each in self.scorers.items() if SEPARATOR not in name and each.state()["rows"]}
        return {name: each.summary(with_series=False) for name, each in scored.items()}

    def summaries(self, with_series: bool = True) -> tuple[Scores, Scores]:
        """Return the scores of the model and its baseline: `columns.baseline`, or the hardest simple forecast."""
        rivals = {name: each for name, each in self.scores().items() if name not in (MODEL, _PAIRED)}
        name, *others = rivals
        for other in others:
            metric, ours, theirs = deciding(self.job, rivals[other], rivals[name])
            name = other if ours is not None and theirs is not None and gain(metric, ours, theirs) > 0 else name
        name, model = (given_name(self.job), _PAIRED) if given_name(self.job) in rivals else (name, MODEL)
        shown = {always_defined(self.job), metric_of(self.job), "mase"}
        scores, baseline = self._summary(MODEL, with_series), Scores(name=name) | self._summary(name, with_series)
        baseline["difference"] = difference(self.scorers[model], self.scorers[name])
        baseline["others"] = {
            other: {key: value for key, value in each.items() if key in shown}  # type: ignore[misc]
            for other, each in rivals.items()
            if other != name
        }
        if self.scorers[model].count() < self.model.count():
            baseline["model"] = self.scorers[model].summary(with_series=False)
        return scores, baseline

    def _summary(self, name: str, with_series: bool) -> Scores:
        wanted = [SERIES_LEVEL, *map(level_name, self.job.forecast.totals)] if self.job.forecast.totals else []
        scorers = {level: self.scorer(name, level) for level in wanted}
        by_level = {level: each.summary(with_series=False) for level, each in scorers.items() if each.state()["rows"]}
        return self.scorers[name].summary(with_series) | (Scores(per_level=by_level) if by_level else Scores())


def scored_part(prepared: Prepared) -> Part | None:
    """Return the test part or, failing that, the validation part."""
    return "test" if prepared.counts("test").any() else "validation" if prepared.counts("validation").any() else None


def _drain(forecasts: Iterable[Forecast]) -> None:
    deque(forecasts, 0)


def evaluate(
    prepared: Prepared,
    model: making.Model,
    part: Part,
    team: Team,
    most: int | None,
    keep: Keep = _drain,
    origin: int | None = None,
) -> Evaluation:
    """Score a model on a part, or on a sample of at most `most` examples. All workers call it.

    `keep` must consume this worker's forecasts, and may store them. If the whole part has one `origin`, they include
    its totals. Otherwise totals are scored at a few origins.
    """
    job = prepared.job
    own = Evaluation(job, scales.basis(prepared, part, team))
    count = min(int(prepared.counts(part).sum()), most or 1 << 62)
    scoring = _Scoring(own, prepared, model, team)
    with log.progress(f"Scoring the {part} part", count) as phase:
        batches = making.share_of(prepared, part, team, most)
        forecasts = phase.counting(making.of_batches(model, prepared, batches, team), team.size)
        keep(scoring.of(forecasts, origin, of_series=True))
    if job.forecast.totals and origin is None:
        origins = levels.origins_of(prepared, part, min(2 * (most or _TOTALLED_EXAMPLES), _TOTALLED_EXAMPLES))
        with log.progress("Scoring the totals", len(origins)) as phase:
            for each in origins:
                _drain(scoring.of(levels.at_origins(model, prepared, part, team, [each]), each, of_series=False))
                phase.done += 1
    state = team.reduce(own.state(), lambda states: Evaluation(job, own.basis).absorb(states).state())
    return Evaluation(job, own.basis).absorb([state])


@dataclass(frozen=True)
class _Scoring:
    evaluation: Evaluation
    prepared: Prepared
    model: making.Model
    team: Team

    def of(self, forecasts: Iterable[Forecast], origin: int | None, of_series: bool) -> Iterator[Forecast]:
        """Score these forecasts and the baselines', and yield the forecasts with their sums. All workers call it."""
        prepared, scorer = self.prepared, self.evaluation.scorer
        rivals, summing = baselines(prepared, self.model.classes), Summing(prepared, self.model.dependence, origin)
        totals = {name: Totals(prepared, summing.totals.origin) for name in rivals} if summing.totals else {}
        for forecast in summing.of_series(forecasts):
            for name, each in {MODEL: forecast, **{name: of(forecast.examples) for name, of in rivals.items()}}.items():
                if name in totals:
                    totals[name].add(each)
                if totals:
                    scorer(name, SERIES_LEVEL).add(each)
                if of_series:
                    scorer(name).add(each)
            if of_series and prepared.job.columns.baseline:
                scorer(_PAIRED).add(where_given(forecast))
            yield forecast
        if summing.totals:
            for each_totals in (summing.totals, *totals.values()):
                each_totals.join(self.team)
            self._add_totals(MODEL, summing.of_totals(for_scores=True))
            for name, each_totals in totals.items():
                self._add_totals(name, (each for each, _ in each_totals.forecasts(for_scores=True)))
            yield from summing.of_totals() if of_series else ()

    def _add_totals(self, name: str, forecasts: Iterable[Forecast]) -> None:
        for forecast in forecasts:
            own = self.prepared.groups.levels.take(forecast.examples.series - len(self.prepared.series))
            for level in own.unique().to_pylist():
                self.evaluation.scorer(name, level).add(forecast.take(own.to_numpy(zero_copy_only=False) == level))


def paired(scores: Scores, baseline: Scores) -> Scores:
    """Return the model's scores on the values that its baseline has a forecast for."""
    return baseline.get("model", scores)


def against_baseline(job: Job, scores: Scores | None, baseline: Scores | None) -> tuple[float, str]:
    """Return the model's gain over its baseline, which is above 0 if it is better, and a sentence that says so."""
    metric, ours, theirs = deciding(job, paired(scores or {}, baseline or {}), baseline or {})
    if not baseline or ours is None or theirs is None:
        return 0, "It has no score to hold against its baseline."
    gained = gain(metric, ours, theirs)
    standing = "beats" if gained > 0 else "loses to" if gained < 0 else "does not beat"
    words = f"The model {standing} its baseline, the {baseline['name']}: {metric} {ours:.4g} against {theirs:.4g}."
    return gained, words


def difference_text(baseline: Scores | None) -> str:
    """Say how large the difference from the baseline is, and whether chance could explain it."""
    found = (baseline or {}).get("difference")
    if not found or found["value"] is None:
        return ""
    words = f"The model's {found['metric']} less the baseline's is {found['value']:.3g}"
    if found["low"] is None or found["high"] is None:
        return f"{words}; there are too few series and horizons to tell that from noise."
    verdict = "within the noise" if found["low"] <= 0 <= found["high"] else "beyond the noise"
    return f"{words}, which is {verdict} (95 % interval: {found['low']:.3g} to {found['high']:.3g})."
