"""An `Evaluation` holds the scores of a model and of its baselines, and says how the two compare."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from trainer.config import Job, Part
from trainer.data.groups import SERIES_LEVEL, level_name
from trainer.data.prepare import Prepared
from trainer.formats import SEPARATOR
from trainer.scoring.baseline import given_name
from trainer.scoring.metrics import Difference, Scores, always_defined, deciding, gain, metric_of
from trainer.scoring.scorer import Basis, Scorer, State
from trainer.scoring.sums import BY_TIME
from trainer.words import counted

MODEL = "model"
PAIRED = "model, where columns.baseline has a value"
FEW_EXAMPLES = 300  # Scores of fewer examples are said to be rough.
_CONFIDENCE = 0.95
_FEWEST_CLUSTERS, _ENOUGH_CLUSTERS = 3, 10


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
        """Add the examples of other tasks or origins of the same series, and return this evaluation."""
        for state in states:
            for name, each in state.items():
                self.scorer(name).absorb(each)
        return self

    def extend(self, others: Iterable["Evaluation"]) -> "Evaluation":
        """Add the examples of other series, such as those of one shard after another, and return this evaluation."""
        for other in others:
            for name, each in other.scorers.items():
                self.scorer(name).extend(each)
        return self

    def scores(self) -> dict[str, Scores]:
        """Return the overall scores of the model and of each baseline that has any, by name."""
        scored = {name: each for name, each in self.scorers.items() if SEPARATOR not in name and not each.is_empty}
        return {name: each.summary(with_series=False) for name, each in scored.items()}

    def summaries(self, with_series: bool = True) -> tuple[Scores, Scores]:
        """Return the scores of the model and its baseline: `columns.baseline`, or the hardest simple forecast."""
        rivals = {name: each for name, each in self.scores().items() if name not in (MODEL, PAIRED)}
        name, *others = rivals
        for other in others:
            metric, ours, theirs = deciding(self.job, rivals[other], rivals[name])
            if ours is not None and theirs is not None and gain(metric, ours, theirs) > 0:
                name = other
        name, model = (given_name(self.job), PAIRED) if given_name(self.job) in rivals else (name, MODEL)
        shown = {always_defined(self.job), metric_of(self.job), "mase"}
        scores, baseline = self._summary(MODEL, with_series), Scores(name=name) | self._summary(name, with_series)
        baseline["difference"] = difference(self.scorers[model], self.scorers[name])
        baseline["others"] = {
            other: {key: value for key, value in each.items() if key in shown}  # type: ignore[misc]
            for other, each in rivals.items()
            if other != name
        }
        if self.scorers[model].totals["count"].sum() < self.model.totals["count"].sum():
            baseline["model"] = self.scorers[model].summary(with_series=False)
        return scores, baseline

    def _summary(self, name: str, with_series: bool) -> Scores:
        wanted = [SERIES_LEVEL, *map(level_name, self.job.forecast.totals)] if self.job.forecast.totals else []
        scorers = {level: self.scorer(name, level) for level in wanted}
        by_level = {level: each.summary(with_series=False) for level, each in scorers.items() if not each.is_empty}
        return self.scorers[name].summary(with_series) | (Scores(per_level=by_level) if by_level else Scores())


def scored_part(prepared: Prepared) -> Part | None:
    """Return the test part or, failing that, the validation part."""
    return "test" if prepared.counts("test").any() else "validation" if prepared.counts("validation").any() else None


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


def roughness_text(job: Job, scores: Scores) -> str:
    """Say that the scores rest on few examples, if they do, and how to get more."""
    if (count := scores.get("examples", FEW_EXAMPLES)) >= FEW_EXAMPLES:
        return ""
    way = " Raise split.max_examples to score more." if count == job.split.max_examples else ""
    return f"These scores are rough, since they rest on only {counted(count, 'example')}.{way}"


def difference(model: Scorer, baseline: Scorer) -> Difference:
    """Return the model's MAE or accuracy minus the baseline's, on the same values, with a 95 % interval.

    Errors are correlated within a series, and within a period. An interval is computed with each of these as
    the independent unit, and the wider one is returned. With few series, the one over time is preferred.
    """
    from scipy.stats import t

    ours, theirs = model.rows, baseline.rows
    metric, term = ("accuracy", "right") if "right" in ours else ("mae", "absolute")
    counts, own = model.totals[BY_TIME]
    by_time = counts, own - baseline.totals[BY_TIME][1]
    by_series = ours["n"].sum(1), (ours[term] - theirs[term]).sum(1)
    value = by_time[1].sum() / counts.sum() if counts.sum() else np.nan
    if not np.isfinite(value):
        return Difference(metric=metric, value=None, low=None, high=None)
    margins: list[float] = []
    for (sizes, sums), fewest in ((by_time, _FEWEST_CLUSTERS), (by_series, _ENOUGH_CLUSTERS)):
        if (clusters := np.count_nonzero(sizes)) >= (fewest if margins else _FEWEST_CLUSTERS):
            variance = np.square(sums - value * sizes).sum() * clusters / (clusters - 1)
            deviation = (variance / sizes.sum() / counts.sum()) ** 0.5  # A scorer may keep only some series' sums.
            margins.append(deviation * t.ppf((1 + _CONFIDENCE) / 2, clusters - 1))
    low, high = (float(value + side * max(margins)) if margins else None for side in (-1, 1))
    return Difference(metric=metric, value=float(value), low=low, high=high)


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
