"""These rules read a target's window and make claims about the steps ahead, such as "it is always 0 on Sundays".

`bounds.py` decides which claims to believe.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trainer.config import Job
from trainer.data.examples import window_of
from trainer.models import past
from trainer.tensorflow_import import tf

RISING = "rising"
_MARGIN = 0.5  # A planned number is new if it lies beyond the window's range by this share of that range.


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
    found: dict[str, Rule] = {"ceiling": partial(_ceiling, job), RISING: _rising}
    found |= {f"constant {each}": partial(_constant, job, each) for each in periods}
    return {name: partial(_unless_plan_is_new, job, rule) for name, rule in found.items()}


def _unless_plan_is_new(job: Job, rule: Rule, history: Any, columns: Mapping[str, Any]) -> Claim:
    claim = rule(history, columns)
    return replace(claim, evidence=tf.where(is_new_plan(job, columns), 0.0, claim.evidence))


def _plans(job: Job, columns: Mapping[str, Any]) -> Iterator[tuple[Any, bool]]:
    """Yield each known-future input as numbers, [example, span], and whether those stand for categories."""
    for name in (name for name in job.columns.known_future if not job.columns.type_of(name).endswith("list")):
        plan = columns[name]
        if is_category := plan.dtype == tf.string:
            plan = tf.where(plan == "", np.nan, tf.cast(tf.strings.to_hash_bucket_fast(plan, 1 << 23), tf.float32))
        yield plan, is_category


def is_new_plan(job: Job, columns: Mapping[str, Any]) -> Any:
    """Mark the steps ahead that have a category which the window never had, or a number far from those that it had."""
    window, is_new = window_of(job), tf.constant([[False]])
    for plan, is_category in _plans(job, columns):
        before, ahead = plan[:, : window.past_steps], plan[:, -window.horizon :]
        if is_category:
            is_new |= ~tf.math.is_nan(ahead) & ~_is_among(ahead, before)
        else:
            least, most = _ends(before)
            margin = _MARGIN * (most - least)
            is_new |= (least <= most) & ((ahead < least - margin) | (ahead > most + margin))
    return is_new


def _is_among(values: Any, others: Any) -> Any:
    """Mark the values, [example, n], that are among the `others` of their example."""
    ordered = tf.sort(tf.pad(past.otherwise(others, -1.0), [(0, 0), (1, 0)], constant_values=-1))
    values = past.otherwise(values, -1.0)
    return tf.searchsorted(ordered, values, "right") > tf.searchsorted(ordered, values, "left")


def differs_from_plan_at(job: Job, columns: Mapping[str, Any], steps: Any) -> Any:
    """Mark the steps ahead whose plan differs from one that has been the same at all these `steps` of the window."""
    window, differs = window_of(job), tf.constant([[False]])
    for plan, _ in _plans(job, columns):
        least, most = _ends(tf.where(steps, plan[:, : window.length], np.nan))
        differs |= (_count(steps) > 1) & (least == most) & (tf.abs(plan[:, -window.horizon :] - least) > 0)
    return differs


def _count(marks: Any, axis: Any = 1) -> Any:
    return tf.reduce_sum(tf.cast(marks, tf.float32), axis, keepdims=True)


def _ends(values: Any) -> tuple[Any, Any]:
    """Return the lowest and the highest known value along the second axis, which is kept."""
    lowest = tf.reduce_min(past.otherwise(values, np.inf), 1, keepdims=True)
    return lowest, tf.reduce_max(past.otherwise(values, -np.inf), 1, keepdims=True)


def highest(history: Any) -> tuple[Any, Any]:
    """Return each window's highest value, and whether values often return to it, and far more than to the next one."""
    top = _ends(history)[1]
    at_top, second = history == top, _ends(tf.where(history < top, history, np.nan))[1]
    visits = _count(at_top[:, 1:] & (history[:, :-1] < top))
    return top, (visits >= 3) & (_count(at_top) >= 5) & (_count(at_top) >= 4 * _count(history == second))


def _ceiling(job: Job, history: Any, columns: Mapping[str, Any]) -> Claim:
    """Claim a ceiling where values pile up, unless the plan differs from the one under which they always did."""
    top, piles_up = highest(history)
    return Claim(4 * tf.cast(piles_up & ~differs_from_plan_at(job, columns, history == top), tf.float32), high=top)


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
    for plan, _ in _plans(job, columns):
        before = _ends(past.by_season(plan[:, : window.length], period))
        least, most = (tf.gather(each[:, 0], places, axis=1) for each in before)
        evidence = tf.where((least == most) & (tf.abs(plan[:, -window.horizon :] - least) > 0), 0.0, evidence)
    return Claim(evidence, value, value)
