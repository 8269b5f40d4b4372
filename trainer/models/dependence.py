"""This module describes how a model's errors are correlated over steps and series, as a small Gaussian copula."""

from dataclasses import dataclass, field

import numpy as np

from trainer.codec import Array

DECAYS = (0.5, 0.8, 0.95, 1)  # Each is the correlation between neighbouring steps of one kind of error.


@dataclass(frozen=True)
class Dependence:
    """A Dependence models an error as a sum of independent parts, and holds each part's share of the variance.

    The remaining variance belongs to one step alone, or to one series alone.
    """

    steps: list[float]  # for each of `DECAYS`, and then for an error that adds up from step to step
    groups: dict[str, float] = field(default_factory=dict)  # by level: the part that a total's series have in common
    tails: list[float] = field(default_factory=lambda: [1, 1])  # each tail's width, relative to a normal one
    whole: list[bool] = field(default_factory=list)  # by target: whether its values are counts


def step_correlations(ahead: Array) -> Array:
    """Return each part's correlations, [part, step, step]. `ahead` is each step's distance from the window."""
    apart = np.abs(ahead[:, None] - ahead)
    walk = np.sqrt(np.minimum(ahead[:, None], ahead) / np.maximum(ahead[:, None], ahead))
    return np.stack([*(decay**apart for decay in DECAYS), walk])


def correlated_steps(shares: list[float], ahead: Array, count: int, generator: np.random.RandomState) -> Array:
    """Draw standard normal errors, [count, step], whose parts have these shares. No correlation matrix is built."""
    from scipy.signal import lfilter

    def normal(steps: int = len(ahead)) -> Array:
        return generator.standard_normal((count, steps))

    total = normal() * max(1 - sum(shares), 0) ** 0.5
    for share, decay in zip(shares, DECAYS, strict=False):
        total += share**0.5 * lfilter([(1 - decay**2) ** 0.5], [1, -decay], normal(), zi=decay * normal(1))[0]
    walk = np.cumsum(normal() * np.diff(ahead, prepend=0) ** 0.5, 1) / ahead**0.5
    total += shares[-1] ** 0.5 * walk
    return np.asarray((total - total.mean(0)) / total.std(0), np.float32)
