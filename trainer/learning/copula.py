"""This module learns the `Dependence`, which says how errors are correlated, from held-out forecasts.

Two errors' covariance is about their scores' correlation, times each one's covariance with its own score. So the
parts' shares follow from mean products of errors, by least squares without negative shares.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.cluster.tasks import ResultStore
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data import hashing
from trainer.data.examples import window_of
from trainer.data.groups import level_name
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.marginals import SCORES, SHARES, Marginals, scores_of
from trainer.learning import calibration
from trainer.learning.held_out import HeldOut
from trainer.models.dependence import Dependence, step_correlations
from trainer.models.outputs import Outputs
from trainer.models.predictor import Predictor

_WILDEST = 4  # An error is clipped to this many standard deviations.
_MOST_STEPS = 64
# A tail's factor stays within these limits, and is pulled towards 1 as if by this many normal values.
_TAILS, _NORMAL_VALUES = (0.7, 2.5), 100
_UNMEASURED_STEPS, _UNMEASURED_GROUPS = [0, 0.3, 0, 0.1, 0], 0.1  # These stand in where nothing is held out.


def learn(predictor: Predictor, held_out: HeldOut | None, blend: Outputs, team: Team, store: ResultStore) -> Dependence:
    """Return the dependence on every worker. `blend` is the predictor's uncorrected outputs on the held-out sample."""
    levels, window = [level_name(each) for each in predictor.job.forecast.totals], window_of(predictor.job)
    if held_out is None:
        return Dependence(_UNMEASURED_STEPS, {level: _UNMEASURED_GROUPS / len(levels) for level in levels})
    together = held_out.together(predictor, team, store) if levels else None

    def measured() -> dict[str, Any]:
        forecast = calibration.forecast(predictor, held_out, blend)
        whole, tails = held_out.examples.whole, _tails(forecast)
        steps = _step_shares(*_errors(forecast, tails)[:2], window.lead + np.arange(window.horizon))
        groups = _group_shares(together, tails, held_out.prepared.shard(0).groups.members) if together else {}
        return vars(Dependence(steps, groups, tails, whole.tolist()))

    return Dependence(**team.from_chief(measured))


def _tails(forecast: Forecast) -> list[float]:
    """Return how far the values lie beyond the lowest and the highest quantile, relative to normal tails."""
    assert forecast.examples.actual is not None
    actual, quantiles, found = forecast.examples.actual, forecast.outputs["quantiles"], []
    knots, slopes = scores_of(forecast.levels), Marginals(forecast).outer_slopes
    for side, place in ((-1, 0), (1, -1)):
        slope = slopes[place][..., 0]
        usable = (slope > 1e-4 * np.abs(quantiles[..., place])) & ~np.isnan(actual)
        beyond = np.clip(side * (actual - quantiles[..., place])[usable] / slope[usable], 0, 2 * _WILDEST)
        normal = np.maximum(side * (SCORES - knots[place]), 0) @ SHARES
        factor = (beyond.sum() / normal + _NORMAL_VALUES) / (len(beyond) + _NORMAL_VALUES)
        found.append(round(float(np.clip(factor, *_TAILS)), 2))
    return found


def _errors(forecast: Forecast, tails: list[float]) -> tuple[Array, Array, Array]:
    """Return the standardised errors, their covariances with their scores, and the deviations. Unknown ones are 0."""
    mean, deviation, covariance = Marginals(forecast, tails).moments()
    known = ~np.isnan(forecast.examples.actual - mean) & (deviation > 1e-5 * np.abs(mean))
    deviation = np.where(known, deviation, np.inf).astype(float)
    errors = np.clip(np.nan_to_num(forecast.examples.actual - mean) / deviation, -_WILDEST, _WILDEST)
    errors /= max(np.square(errors).sum() / max(known.sum(), 1), 1e-6) ** 0.5
    return errors, np.nan_to_num(covariance) / deviation, np.where(known, deviation, 0)


def _step_shares(errors: Array, covariances: Array, ahead: Array) -> list[float]:
    spread = np.linspace(0, len(ahead) - 1, _MOST_STEPS // 2).astype(int)
    steps = np.union1d(spread, np.arange(len(ahead))[: _MOST_STEPS // 2])
    products, expected = (
        np.einsum("est,eut->su", each[:, steps], each[:, steps], optimize=True) for each in (errors, covariances)
    )
    pairs = np.triu_indices(len(steps), 1)
    return _shares((step_correlations(ahead[steps]) * expected)[:, *pairs].T, products[pairs])


def _group_shares(forecast: Forecast, tails: list[float], members: Mapping[str, Array]) -> dict[str, float]:
    """Return each level's share of the variance. Errors are measured in real units, as they add up in a total."""
    *scaled, deviations = _errors(forecast, tails)
    errors, covariances = (each * deviations for each in scaled)
    examples, origins = forecast.examples, forecast.examples.origins.astype(np.uint64)

    def within(values: Array, *levels: str) -> float:
        """Sum the products of all pairs of series that are in one total at each of these levels."""
        hashes = origins
        for level in levels:
            hashes = hashing.of_places(hashes, members[level][examples.series])
        distinct, which = np.unique(hashes, return_inverse=True)
        sums = np.zeros((len(distinct), *values.shape[1:]))
        np.add.at(sums, which, values)
        return float(np.square(sums).sum() - np.square(values).sum())

    expected = np.array([within(covariances, *pair) for pair in itertools.product(members, repeat=2)])
    expected = expected.reshape(len(members), -1)
    # Each level's equation is of the variance of its totals, relative to what that is for independent series.
    units = np.sqrt(np.diag(expected).clip(0) * np.square(deviations).sum()) + 1e-30
    found = _shares(expected / units[:, None], np.array([within(errors, level) for level in members]) / units)
    return dict(zip(members, found, strict=True))


def _shares(expected: Array, found: Array) -> list[float]:
    """Solve `expected @ shares = found`. The shares are rounded, so that the workers' rounding does not show."""
    from scipy.optimize import nnls

    shares = nnls(expected, found, maxiter=1000)[0] if len(found) else np.zeros(expected.shape[1])
    return [float(f"{each:.2g}") for each in shares / max(shares.sum() / 0.98, 1)]
