"""This module chooses the weights of a blend from its candidates' outputs on validation.

The weights minimise the logarithm of the blend's loss, plus a pull towards prior weights. One horizon of validation
mostly shows what was peculiar to that time, so the pull is stronger with fewer horizons and series.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.learning.candidates import Candidate
from trainer.learning.held_out import HeldOut
from trainer.models.outputs import blended
from trainer.tensorflow_import import tf

_LEAST_WEIGHT = 0.03  # A candidate with less is not worth its time in service.
_LEAST_GAIN = {"quick": 0.005, "normal": 0.005, "best": 0}  # A costly candidate must lower the loss by this share.
_COSTLY = {"quick": 1, "normal": 2, "best": 2}  # from this rank on, so trees count only where time matters most
_OUTLYING = 0.99  # No example counts for more than the one at this quantile of the losses.


def weights(
    held_out: HeldOut, candidates: Sequence[Candidate], outputs: Sequence[Mapping[str, Array]]
) -> dict[str, Array]:
    """Return the candidates' weights for each output, by the output's name.

    The blend is also tried without each costly candidate, the costliest first. A candidate that adds too little to
    every output gets a weight of 0.
    """
    job, strength = held_out.prepared.job, _pull(held_out)
    stacked = {name: np.stack([each[name] for each in outputs]) for name in outputs[0]}
    counts = {name: _counts(np.array([held_out.loss({name: each}) for each in stacked[name]])) for name in stacked}

    def weighed(prior: Array) -> tuple[dict[str, Array], Array]:
        found = {name: _of_output(held_out, name, each, prior, strength) for name, each in stacked.items()}
        blends = {name: blended(name, stacked[name], found[name], job.model.quantiles) for name in stacked}
        return found, np.array([np.mean(counts[name] * held_out.loss({name: blends[name]})) for name in stacked])

    prior = np.array([each.prior for each in candidates])
    best, loss = weighed(prior)
    for place in np.argsort([-each.cost for each in candidates], kind="stable"):
        without = prior * (np.arange(len(prior)) != place)
        if candidates[place].cost >= _COSTLY[job.model.effort] and without.any():
            found, loss_without = weighed(without)
            if (loss_without < loss * (1 + _LEAST_GAIN[job.model.effort])).all():
                prior, best, loss = without, found, loss_without
    return best


def _of_output(held_out: HeldOut, name: str, outputs: Array, prior: Array, strength: float) -> Array:
    found, kept = np.zeros(len(prior)), prior > 0
    found[kept] = weigh(outputs[kept], lambda blend: held_out.loss({name: blend}), prior[kept], strength)
    return found


def _pull(held_out: HeldOut) -> float:
    """Return the strength of the pull towards the prior weights, which falls as the held-out sample grows."""
    job, series = held_out.prepared.job, held_out.examples.series
    if not job.window:
        return float(0.3 / len(series) ** 0.5)
    independent = min(len(series), len(np.unique(series)) * held_out.periods) * len(job.columns.target)
    return float(0.05 / held_out.periods**0.5 + 0.1 / independent**0.5)


def _counts(losses: Array) -> Array:
    """Return each example's weight, from losses of [candidate, example]. It is below 1 if all do very badly on it."""
    least = losses.min(0) + 1e-12
    return np.asarray(np.minimum(1, np.quantile(least, _OUTLYING) / least), np.float32)


def weigh(outputs: Array, losses: Callable[[Any], Any], prior: Array, strength: float) -> Array:
    """Return the weights of [candidate, example, ...] outputs. `losses` gives each example's loss for a blend."""
    from scipy.optimize import minimize

    prior = prior / prior.sum()
    counts = _counts(np.array([losses(each) for each in outputs]))

    def objective(logits: Array) -> tuple[float, Array]:
        logs = logits - np.logaddexp.reduce(logits)
        weights = np.exp(logs)
        with tf.GradientTape() as tape:
            blend = tf.constant(np.tensordot(weights.astype(np.float32), outputs, 1))
            tape.watch(blend)
            each = counts * losses(blend)
        loss = float(np.sum(each, dtype=np.float64)) + 1e-12
        by_weight = np.tensordot(outputs, tape.gradient(each, blend), outputs.ndim - 1) / loss
        divergences = logs - np.log(prior)
        by_weight = by_weight + strength * divergences
        return np.log(loss) + strength * weights @ divergences, weights * (by_weight - weights @ by_weight)

    found = minimize(objective, np.log(prior), jac=True, method="L-BFGS-B", options={"maxfun": 40, "ftol": 1e-8})
    weights = tf.nn.softmax(found.x).numpy().round(2)  # so that the workers' rounding does not show
    weights[weights < _LEAST_WEIGHT] = 0
    return np.asarray(weights / weights.sum())
