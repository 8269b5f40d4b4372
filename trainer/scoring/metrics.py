"""This module defines every metric: how it follows from the sums that a `Scorer` keeps, and which way is better."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, cast

import numpy as np

from trainer.codec import Array
from trainer.config import Job

Sums = Mapping[str, Array]
Better = Literal["lower", "higher"] | None  # None for a score that has an aim, such as a bias
# The overall score is that of all values, the mean or the median of the series' scores, or the mean of the targets'.
Over = Literal["values", "series", "median", "targets"]
_FAR_WORSE = 1.5  # If two models' MASE differs by more than this factor, MASE overrules the default metric.


class Difference(TypedDict):
    """A Difference is the model's score minus its baseline's, with a 95 % interval where one can be given."""

    metric: str
    value: float | None
    low: float | None
    high: float | None


class Tenth(TypedDict):
    """A Tenth describes the examples whose predicted probability lies in one of ten equal bins from 0 to 1."""

    examples: float
    predicted: float
    observed: float


class Scores(TypedDict, total=False):
    """Scores hold all that is reported of one model's errors. A score that is not defined is None."""

    name: str  # of a baseline
    examples: int
    mse: float | None
    mae: float | None
    wape: float | None
    bias: float | None
    mase: float | None
    pinball: float | None
    coverage: float | None
    median_nse: float | None
    median_kge: float | None
    scaled_mse: float | None
    sql: float | None
    relative_bias: float | None
    mean_mse: float | None
    mean_relative_bias: float | None
    sum_coverage: float | None
    auc: float | None
    accuracy: float | None
    log_loss: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    confusion: dict[str, dict[str, float]]  # by the actual class, and then the predicted one
    calibration: list[Tenth]  # of the second of two classes, or else of the predicted class
    below: dict[str, float | None]  # by level: the share of the values that are at most its quantile
    per_target: dict[str, "Scores"]
    per_step: dict[str, list[float | None]]  # by score, a value for each step ahead
    per_series: dict[str, dict[str, Any]]  # a row of scores.csv; with several targets, one for each
    per_level: dict[str, "Scores"]  # under `forecast.totals`
    # The rest are a baseline's.
    difference: Difference
    others: dict[str, "Scores"]  # the leading scores of the other simple forecasts
    model: "Scores"  # the model's on the same values, if `columns.baseline` lacks some


@dataclass(frozen=True)
class Metric:
    """A Metric says how to compute one score from sums. It is reported if the sum that it `needs` is there."""

    label: str
    better: Better
    needs: str
    of: Callable[[Sums], Array]  # for sums of any shape; not finite where it is not defined
    over: Over = "values"
    divides_by: str = "n"  # a series for which this sum is 0 does not count


def _ratio(label: str, better: Better, top: str, under: str = "n", over: Over = "values") -> Metric:
    return Metric(label, better, top, lambda sums: sums[top] / sums[under], over, under)


def _variation(sums: Sums) -> Array:
    """Return the actual values' squared deviations, or NaN if they are all equal."""
    return np.where(sums["high"] > sums["low"], sums["yy"], np.nan)


def _kge(sums: Sums) -> Array:
    yy, pp = _variation(sums), sums["pp"]
    correlation = np.where(pp <= 1e-12 * yy, 0, sums["yp"] / np.sqrt(yy * pp))  # a constant correlates with nothing
    ratios = correlation, np.sqrt(pp / yy), sums["p"] / sums["y"]
    return np.asarray(1 - np.sqrt(sum((each - 1) ** 2 for each in ratios)))


def _auc(sums: Sums) -> Array:
    """Return the mean AUC of each class against the rest. `odds` is [..., class, whether it is the actual one, bin]."""
    negative, positive = sums["odds"][..., 0, :].astype(float), sums["odds"][..., 1, :].astype(float)
    pairs = negative.sum(-1) * positive.sum(-1)
    areas = (positive * (np.cumsum(negative, -1) - negative / 2)).sum(-1) / np.maximum(pairs, 1)
    return np.asarray(areas.sum(-1) / (pairs > 0).sum(-1))


def _of_classes(label: str, ratio: Callable[[Array, Array, Array], tuple[Array, Array]]) -> Metric:
    """Return a metric for the second of two classes, or else averaged over those that occur or are predicted."""

    def score(sums: Sums) -> Array:
        right, predicted, actual = sums["classes"]  # each [class], and then one for all that the model does not know
        top, under = ratio(right, predicted, actual)
        scores = top / np.where(under > 0, under, 1)
        return np.asarray(scores[1] if len(scores) == 3 else scores[predicted + actual > 0].mean())

    return Metric(label, "higher", "classes", score)


METRICS = {
    "mse": _ratio("MSE", "lower", "squared"),
    "mae": _ratio("MAE", "lower", "absolute"),
    "wape": _ratio("WAPE", "lower", "absolute", "size"),
    "bias": _ratio("Bias", None, "error"),
    "mase": _ratio("MASE", "lower", "scaled", "scalable", "series"),
    "pinball": _ratio("Pinball loss", "lower", "pinball"),
    "coverage": _ratio("Coverage", None, "covered"),
    "median_nse": Metric("Median NSE", "higher", "yy", lambda sums: 1 - sums["squared"] / _variation(sums), "median"),
    "median_kge": Metric("Median KGE", "higher", "yy", _kge, "median"),
    "scaled_mse": _ratio("Scaled MSE", "lower", "standardised", over="targets"),
    "sql": _ratio("Scaled quantile loss", "lower", "scaled_pinball", "scalable", "series"),
    "relative_bias": _ratio("Relative bias", None, "error", "y"),
    "mean_mse": _ratio("MSE of the mean", "lower", "mean_squared"),
    "mean_relative_bias": _ratio("Relative bias of the mean", None, "mean_error", "y"),
    "sum_coverage": _ratio("Coverage of the running sum", None, "sum_covered", "summed"),
    "auc": Metric("AUC", "higher", "odds", _auc),
    "accuracy": _ratio("Accuracy", "higher", "right"),
    "log_loss": _ratio("Log loss", "lower", "surprise"),
    "precision": _of_classes("Precision", lambda right, predicted, _: (right, predicted)),
    "recall": _of_classes("Recall", lambda right, _, actual: (right, actual)),
    "f1": _of_classes("F1", lambda right, predicted, actual: (2 * right, predicted + actual)),
}
_BY_LOSS = {"cross_entropy": "auc", "pinball": "pinball", "mae": "mae", "nse": "median_nse"}


def of_one_series(metric: str) -> str:
    """Return what a metric is called for one series, as in scores.csv."""
    return metric.removeprefix("median_")


def metric_of(job: Job) -> str:
    """Return the metric that a job's models are judged by."""
    return job.promotion.metric or _BY_LOSS.get(job.loss, "mse")


def always_defined(job: Job) -> str:
    """Return the metric that stands in for an undefined one, such as the NSE of constant values."""
    return "accuracy" if job.classifies else "mae"


def score_of(scores: Scores, name: str) -> float | None:
    """Return the score of this name, or None if it is absent or not defined."""
    return cast(float | None, scores.get(name))


def gain(metric: str, score: float, other: float) -> float:
    """Return by how much `score` is better than `other` under this metric. It is negative if `score` is worse."""
    return score - other if METRICS[metric].better == "higher" else other - score


def deciding(job: Job, ours: Scores, theirs: Scores) -> tuple[str, float | None, float | None]:
    """Return the metric that decides between two models, and the score of each.

    It is the job's metric, if both have it. But a default metric in real units is dominated by the largest series, so
    MASE decides instead if it shows one model to be far worse.
    """
    defined = [name for name in METRICS if score_of(ours, name) is not None and score_of(theirs, name) is not None]
    wanted = metric_of(job)
    choices = [wanted, "mase"] if wanted == "sql" else [wanted]
    metric = next((each for each in choices if each in defined), always_defined(job))
    if not job.promotion.metric and job.columns.series and "mase" in defined and METRICS[metric].over == "values":
        low, high = sorted(score_of(each, "mase") or 0 for each in (ours, theirs))
        metric = "mase" if high > _FAR_WORSE * low else metric
    return metric, score_of(ours, metric), score_of(theirs, metric)


def leading_scores(job: Job, scores: Scores) -> list[str]:
    """Return the names of the scores that are defined, those that suit the job first."""
    hydrology, forecasting = ["median_nse", "median_kge"], ["mase", "wape", "pinball", "coverage"]
    if job.loss == "nse" or (job.window and not job.continues_targets):
        names = [*hydrology, "mae", "mse", *forecasting[1:], "mase"]
    else:
        names = [*forecasting, "mae", "mse"] if job.window else ["mae", "mse", *forecasting]
    ordered = dict.fromkeys(["auc", "accuracy", "log_loss", "f1", *names, *METRICS])
    return [name for name in ordered if score_of(scores, name) is not None]
