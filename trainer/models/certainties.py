"""These rules read a target's window and make claims about the steps ahead, such as "it is always 0 on Sundays".

`bounds.py` decides which claims to believe.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trainer.config import Job
from trainer.data.examples import window_of
from trainer.models import past
from trainer.tensorflow_import import tf

RISING = "rising"


@dataclass(frozen=True)
class Claim:
    """A Claim says that the steps ahead lie between `low` and `high`. Each tensor is [example, step or 1].

    `evidence` is a power of ten: 4 means that chance alone would show the pattern in one window out of 10,000.
    """

    evidence: Any
    low: Any = -np.inf
    high: Any = np.inf


Rule = Callable[[Any, Mapping[str, Any]], Claim]  # takes the target's past, [example, length], and all columns.


def rules(job: Job, seasons: list[int]) -> dict[str, Rule]:
    """Return the rules for a job, by name."""
    periods = [1, *(each for each in seasons if 1 < each <= window_of(job).length / 2)]
    return {"ceiling": _ceiling, RISING: _rising} | {
        f"constant {each}": partial(_constant, job, each) for each in periods
    }


def _count(marks: Any, axis: Any = 1) -> Any:
    return tf.reduce_sum(tf.cast(marks, tf.float32), axis, keepdims=True)


def _ends(values: Any) -> tuple[Any, Any]:
    """Return the lowest and the highest known value along the second axis, which is kept."""
    lowest = tf.reduce_min(past.otherwise(values, np.inf), 1, keepdims=True)
    return lowest, tf.reduce_max(past.otherwise(values, -np.inf), 1, keepdims=True)


def _ceiling(history: Any, _: Mapping[str, Any]) -> Claim:
    """Claim a ceiling if the values often return to their highest, and are there far more than at the next highest."""
    top = _ends(history)[1]
    at_top, second = history == top, _ends(tf.where(history < top, history, np.nan))[1]
    visits = _count(at_top[:, 1:] & (history[:, :-1] < top))
    piles_up = (visits >= 3) & (_count(at_top) >= 5) & (_count(at_top) >= 4 * _count(history == second))
    return Claim(4 * tf.cast(piles_up, tf.float32), high=top)


def _rising(history: Any, _: Mapping[str, Any]) -> Claim:
    """Claim a running total if the values never fall, except to under half when a meter is reset."""
    before, after = history[:, :-1], history[:, 1:]
    falls, rises = after < before, _count(after > before)
    only_resets = (_count(falls & (2 * after >= before)) == 0) & (50 * _count(falls) <= rises)
    return Claim(tf.where(only_resets, 0.3 * rises, 0.0), low=past.latest(history))


def _constant(job: Job, period: int, history: Any, columns: Mapping[str, Any]) -> Claim:
    """Claim that a step repeats the value that its place in the period has always had in the window.

    The claim is dropped for a step whose known-future inputs differ from those that its place has always had.
    """
    window = window_of(job)
    places = (window.lead + np.arange(window.horizon) - 1) % period
    cycles = past.by_season(history, period)  # [example, cycle, place]
    (low, high), count = _ends(cycles), past.count(cycles, 1)
    varying = tf.where(low < high, cycles, np.nan)
    # How often do the other places repeat their value, or hold 0, by chance?
    changes = varying[:, 1:] - varying[:, :-1]
    repeats, zeros = (
        (_count(each == 0, (1, 2)) + 0.5) / (_count(~tf.math.is_nan(each), (1, 2)) + 1) for each in (changes, varying)
    )
    logs = tf.where(low == 0, count * tf.math.log(zeros), (count - 1) / 2 * tf.math.log(repeats))
    holds = (low == high) & (count > 1)
    if period > 1:  # A window that never changes is left to the rule for period 1.
        holds &= tf.less(*_ends(history))[..., None]
    evidence, value = (
        tf.gather(each[:, 0], places, axis=1) for each in (tf.where(holds, logs / -np.log(10), 0.0), low)
    )
    for name in (name for name in job.columns.known_future if not job.columns.type_of(name).endswith("list")):
        plan = columns[name]
        if plan.dtype == tf.string:
            plan = tf.where(plan == "", np.nan, tf.cast(tf.strings.to_hash_bucket_fast(plan, 1 << 23), tf.float32))
        before = _ends(past.by_season(plan[:, : window.length], period))
        least, most = (tf.gather(each[:, 0], places, axis=1) for each in before)
        evidence = tf.where((least == most) & (tf.abs(plan[:, -window.horizon :] - least) > 0), 0.0, evidence)
    return Claim(evidence, value, value)
