"""This module corrects a model on validation, so that its bands, means and probabilities match what happens."""

from dataclasses import replace
from typing import Any

import numpy as np

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
from trainer.learning.held_out import HeldOut
from trainer.models.correction import Correction
from trainer.models.outputs import Outputs
from trainer.models.predictor import Predictor
from trainer.scoring.sums import class_codes
from trainer.tensorflow_import import tf

_LARGEST = 20  # the largest factor on a band's width; the smallest is its inverse
_POOLED_VALUES = 100  # In each step's factor, the factor over all steps counts as this many values.
_UNCHANGED_VALUES = 20  # With only this many values in all, a factor is moved half way to 1.
# With this many horizons of validation, half of a correction is applied. A blend's band seldom needs much.
_PERIODS_OF_BLEND, _PERIODS_OF_ONE = 6, 0.25
_LEAST_GAIN = 0.002  # the share by which whole numbers must lower the loss to be used
_COMMON_SWING = 0.05  # the share by which all series may be off together, by chance, over one horizon
_CLASS_PULL = 5  # the penalty on correcting class shares; it counts like a few dozen examples


def widths(held_out: HeldOut, quantiles: Array) -> Array:
    """Return [step, level]: the factor on each quantile's distance from the median.

    The factors are fitted on the earlier half of the origins and tried on the later, and the other way round. They
    are applied as far as that helps, and less if validation is short, since the next period may differ.
    """
    from scipy.optimize import minimize_scalar

    job, actual, origins = held_out.prepared.job, held_out.examples.actual, held_out.examples.origins
    assert actual is not None
    levels, distinct = np.array(job.model.quantiles), np.unique(origins)
    logs, shares = _log_ratios(quantiles, actual, levels), np.maximum(levels, 1 - levels)
    is_later = origins >= distinct[len(distinct) // 2] if len(distinct) > 1 else np.arange(len(origins)) % 2 > 0
    earlier, later = (_log_factors(logs[half], shares) for half in (~is_later, is_later))
    of_others = np.where(is_later[:, None, None], earlier, later)[:, :, None]

    def loss(extent: float) -> float:
        """Return the pinball loss of the factors as quantiles of the ratios. It is least where the band holds."""
        errors = logs - extent * of_others
        return float(np.nansum(np.maximum(shares * errors, (shares - 1) * errors)))

    extent = round(minimize_scalar(loss, bounds=(0, 1), options={"xatol": 0.005}).x, 2)
    extent /= 1 + (_PERIODS_OF_BLEND if job.kind.blends else _PERIODS_OF_ONE) / held_out.periods
    return np.asarray(np.exp(extent * _log_factors(logs, shares)), np.float32)


def _log_ratios(quantiles: Array, actual: Array, levels: Array) -> Array:
    """Return, for each quantile, the logarithm of the value's distance from the median over the quantile's."""
    median = quantiles[..., levels == 0.5]
    with np.errstate(all="ignore"):
        ratios = (actual[..., None] - median) * np.sign(levels - 0.5) / np.abs(quantiles - median)
    return np.asarray(np.log(np.clip(np.where(actual[..., None] == median, 0, ratios), 1 / _LARGEST, _LARGEST)))


def _log_factors(logs: Array, shares: Array) -> Array:
    """Return [step, level]: the logarithm of the ratio that each level's share of the values stay within."""
    found = np.zeros((logs.shape[1], len(shares)))
    for index, share in enumerate(shares):
        by_step = np.moveaxis(logs[..., index], 1, 0).reshape(len(found), -1)
        counts = (~np.isnan(by_step)).sum(1)
        if counts.any() and share > 0.5:
            pooled = np.nanquantile(by_step, share)
            own = np.nanquantile(np.where(counts[:, None] > 0, by_step, pooled), share, 1)
            blended = (counts * own + _POOLED_VALUES * pooled) / (counts + _POOLED_VALUES)
            found[:, index] = blended * counts.sum() / (counts.sum() + _UNCHANGED_VALUES)
    return found


def counts(held_out: HeldOut, outputs: Outputs) -> Array | None:
    """Return a mask of the targets that are counts, or None if moving quantiles to whole numbers does not help."""
    whole, levels = held_out.examples.whole, held_out.prepared.job.model.quantiles
    plain, rounded = (
        np.mean(held_out.loss(each.apply({"quantiles": outputs["quantiles"]}, levels)))
        for each in (Correction(), Correction(counts=whole))
    )
    return whole if rounded < plain * (1 - _LEAST_GAIN) else None


def mean_factors(held_out: HeldOut, means: Array) -> Array:
    """Return [target]: the factor that makes the means add up to the actual values, shrunk by what chance explains.

    A short validation part may have been good or bad for all series at once, so a small bias is mostly left.
    A target that goes below 0 has no such factor.
    """
    actual, times, weights = held_out.examples.actual, held_out.examples.times, held_out.examples.weights
    assert actual is not None
    found = np.ones(actual.shape[-1], np.float32)
    which = np.unique(times, return_inverse=True)[1]
    for index in range(len(found)):
        known = ~np.isnan(actual[..., index]) * (1.0 if weights is None else weights)
        y, p = (np.nan_to_num(each[..., index]) * known for each in (actual, means[..., 0]))
        if y.min() >= 0 and y.sum() > 0 and p.sum() > 0:
            bias = np.log(y.sum() / p.sum())
            errors = y / y.sum() - p / p.sum()
            by_time, by_example = np.bincount(which.ravel(), errors.ravel()), errors.sum(1)
            chance = max(np.square(by_time).sum(), np.square(by_example).sum()) + _COMMON_SWING**2 / held_out.periods
            found[index] = np.exp(bias * bias**2 / (bias**2 + chance + 1e-12)).round(3)
    return found


def of_classes(held_out: HeldOut, shares: Array) -> Correction:
    """Return the correction of class shares with the least log loss, shrunk by what chance explains of its gain.

    By chance alone, each number that is fitted lowers the summed loss by a half.
    """
    from scipy.optimize import minimize

    logs, count = tf.math.log(shares + 1e-30), len(shares)

    def objective(given: Array) -> tuple[float, Array]:
        with tf.GradientTape() as tape:
            tensor = tf.constant(given, tf.float32)
            tape.watch(tensor)
            loss = tf.reduce_mean(held_out.loss({"logits": tf.exp(tensor[0]) * logs + tensor[1:]}))
            loss += _CLASS_PULL * tf.reduce_sum(tf.square(tensor)) / count
        return float(loss), tape.gradient(loss, tensor).numpy().astype(float)

    unchanged = np.zeros(1 + shares.shape[-1])
    best = minimize(objective, unchanged, jac=True, method="L-BFGS-B")
    gain = count * (objective(unchanged)[0] - best.fun)
    found = (best.x * (1 - shares.shape[-1] / max(gain, shares.shape[-1]))).round(2)
    return Correction(sharpness=float(np.exp(found[0])), class_offsets=found[1:].astype(np.float32))


def best_threshold(forecast: Forecast) -> float:
    """Return the threshold on the second class's probability that gives the best F1."""
    codes, weights = class_codes(forecast).ravel(), forecast.examples.weights
    known = (codes > -2) * (1.0 if weights is None else weights.ravel())
    distinct, which = np.unique(forecast.outputs["shares"][..., 1].ravel().round(3), return_inverse=True)
    right, predicted = (np.cumsum(np.bincount(which, each)[::-1])[::-1] for each in (known * (codes == 1), known))
    best = int(np.argmax(right / np.maximum(predicted + right[0], 1e-30)))
    return round(float(np.append(0, distinct)[best : best + 2].mean()), 4) if right[0] else 0.5


def finished(predictor: Predictor, held_out: HeldOut | None, blend: Outputs, team: Team) -> Predictor:
    """Return the predictor with the correction and the threshold that its job asks for.

    `blend` is the predictor's outputs on the held-out sample, before any correction.
    """
    job, given = predictor.job, predictor.job.threshold

    def correction() -> dict[str, Any]:
        if held_out and job.classifies and job.calibrates:
            return vars(of_classes(held_out, blend["shares"]))
        return {
            "widths": widths(held_out, blend["quantiles"]) if held_out and job.calibrates else None,
            "counts": counts(held_out, blend) if held_out and job.kind.blends and job.model.quantiles else None,
            "mean_factors": mean_factors(held_out, blend["mean"]) if held_out and job.gives_means else None,
        }

    corrected = replace(predictor, correction=Correction(**team.from_chief(correction)))
    if given == "f1" and held_out:
        return replace(
            corrected, threshold=team.from_chief(lambda: best_threshold(forecast(corrected, held_out, blend)))
        )
    return replace(corrected, threshold=given if isinstance(given, float) else None)


def forecast(predictor: Predictor, held_out: HeldOut, blend: Outputs) -> Forecast:
    """Return what the finished predictor would forecast for the held-out sample, without running its networks again."""
    outputs = predictor.correction.apply(blend, predictor.job.model.quantiles)
    if predictor.job.classifies:
        return making.of_outputs(predictor, held_out.examples, outputs)
    within = predictor.bounds.of(held_out.columns)
    return making.of_outputs(predictor, held_out.examples, within(outputs) | {"bounds": within.ends.numpy()})
