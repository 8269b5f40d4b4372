"""This module keeps forecasts within bounds: those that the job sets, and those that the past shows to be certain.

A step that is not available has 0 for both of its bounds. Under a plan that the past never had, only the floor of 0 is
kept of the learnt bounds, since a price that is higher than ever makes no sales negative.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.data import hashing
from trainer.data.examples import window_of
from trainer.data.partition.pieces import TARGET, VALUE
from trainer.data.prepare import Prepared
from trainer.features.season import seasons_of
from trainer.models import availability, certainties, past
from trainer.models.outputs import Outputs
from trainer.pipeline.gather import joined, scan_part, values_per_example
from trainer.pipeline.views import SERIES, RawView
from trainer.tensorflow_import import tf

_EXAMPLES, _VALUES, _BLOCKS = 4000, 2_000_000, 16  # the most in the sample of the training part
# A claim with strong evidence counts unless the training part refutes it. One with weak evidence must be confirmed.
_STRONG, _WEAK = 4, 2
_PROOFS, _MOST_BROKEN = 100, 0.01
_NEAR = 0.25  # A band reaches a ceiling if it ends within this many of the window's standard deviations.


@dataclass(frozen=True)
class _Learnt:
    """A _Learnt holds what the training part shows about the bounds of one target."""

    goes_negative: bool  # in any series
    ceiling: float  # the highest value, if values pile up there; otherwise infinity
    needed: dict[str, float]  # the evidence that a claim needs, for each rule that holds


@dataclass(frozen=True)
class Within:
    """A Within is a function that clips the outputs of one batch to their bounds. A NaN stays NaN."""

    ends: Any = None  # [example, step, target, 2]
    rising: Any = None  # [example, 1, target, 1]: whether the target is a running total

    def __call__(self, outputs: Outputs) -> Outputs:
        """Return the outputs within their bounds, or unchanged if there are no bounds."""
        return outputs if self.ends is None else {name: self._kept(each) for name, each in outputs.items()}

    def _kept(self, values: Any) -> Any:
        """Clip one output to the bounds, after making sure that a running total never falls from step to step."""
        if self.rising is not None:
            for back in 2 ** np.arange((values.shape[1] - 1).bit_length()):
                earlier = tf.concat([values[:, :back], values[:, :-back]], 1)
                values = tf.where(self.rising & (earlier > values), earlier, values)
        low, high = self.ends[..., :1], self.ends[..., 1:]
        return tf.where(values < low, low, tf.where(values > high, high, values))


@dataclass(frozen=True)
class Bounds:
    """Bounds hold the limits that the training part shows for each target. A window can add limits or lift them."""

    job: Job
    seasons: list[int]
    learnt: dict[str, _Learnt]  # by target
    sees_whole_series: bool  # whether a window is as long as a usual series

    @classmethod
    def learn(cls, prepared: Prepared, usual_steps: int) -> "Bounds":
        """Learn the bounds from a sample of the training part. None are learnt for a classifier or a user's model."""
        job, learnt = prepared.job, {}
        if not (job.classifies or job.kind.own):
            view = RawView(prepared, inputs=bool(job.window))
            most = max(min(_EXAMPLES, _VALUES // values_per_example(view.fields)), 1)
            sample = joined(list(scan_part(prepared, view, "train", most=most, most_blocks=_BLOCKS)))
            learnt = {name: _learn(prepared, name, sample) for name in job.columns.target}
        return cls(job, seasons_of(job, prepared.step), learnt, window_of(job).length >= usual_steps)

    def of(self, columns: Mapping[str, Any]) -> Within:
        """Return the bounds of a batch of examples, given their raw columns."""
        if self.job.classifies:
            return Within()
        zeros = tf.zeros((tf.shape(_rows(next(iter(columns.values()))))[0], window_of(self.job).horizon))
        *sides, rising = zip(*(self._of_target(name, columns) for name in self.job.columns.target), strict=True)
        ends = tf.stack([tf.stack([zeros + each for each in side], -1) for side in sides], -1)
        if self.job.columns.available:
            ends = tf.where(availability.unavailable(self.job, columns), 0.0, ends)
        if all(each is False for each in rising):
            return Within(ends)
        return Within(ends, tf.stack([(zeros[:, :1] == 0) & each for each in rising], -1)[..., None])

    def widened(self, outputs: Outputs, columns: Mapping[str, Any]) -> Outputs:
        """Return the outputs with a wider band where it reaches a ceiling that the plan has lifted.

        The networks have learnt that ceiling too, and the past does not show how far above it the values would go. So
        the upper quantiles are at least those of a normal error with the window's standard deviation.
        """
        job, levels = self.job, self.job.model.quantiles
        if not (levels and self.learnt and job.columns.known_future and job.continues_targets):
            return outputs
        scores = np.array([NormalDist().inv_cdf(level) for level in levels], np.float32)
        by_target = []
        for name, quantiles in zip(job.columns.target, tf.unstack(outputs["quantiles"], axis=2), strict=True):
            history = columns[name]
            (top, piles_up), (count, _, squares) = certainties.highest(history), past.moments(history)
            deviation = tf.sqrt(squares / count)
            is_lifted = certainties.differs_from_plan_at(job, columns, history == top)
            is_lifted &= (piles_up | (top == self.learnt[name].ceiling)) & (
                quantiles[..., -1] > top - _NEAR * deviation
            )
            least = quantiles[..., levels.index(0.5), None] + deviation[..., None] * scores
            by_target.append(tf.where(is_lifted[..., None] & (scores > 0), tf.maximum(quantiles, least), quantiles))
        return outputs | {"quantiles": tf.stack(by_target, 2)}

    def _of_target(self, name: str, columns: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """Return the lowest and the highest forecast, and whether the target is a running total."""
        least, most = self.job.columns.bounds.get(name, (-np.inf, np.inf))
        if not (learnt := self.learnt.get(name)):
            return least, most, False
        is_floor, high, rising = tf.constant(not learnt.goes_negative), tf.constant(learnt.ceiling), False
        if (history := columns.get(name)) is not None and history.shape.rank == 2:
            # If other series go below 0, then 0 is a floor only where the window is a whole series or has several 0s.
            is_floor |= self.sees_whole_series | (tf.math.count_nonzero(history == 0, 1, keepdims=True) > 1)
            is_floor &= ~tf.reduce_any(history < 0, 1, keepdims=True)
            is_lifted = certainties.differs_from_plan_at(self.job, columns, history == high)
            high = tf.where(is_lifted | tf.reduce_any(history > high, 1, keepdims=True), np.inf, high)
        high = tf.where(certainties.is_new_plan(self.job, columns), np.inf, high)
        low = tf.where(is_floor, 0.0, -np.inf)
        rules = certainties.rules(self.job, self.seasons)
        for key, needed in learnt.needed.items():
            claim = rules[key](history, columns)
            holds = claim.evidence >= needed
            low = tf.maximum(low, tf.where(holds, claim.low, -np.inf))
            high = tf.minimum(high, tf.where(holds, claim.high, np.inf))
            rising = tf.reduce_all(holds, 1, keepdims=True) if key == certainties.RISING else rising
        return tf.clip_by_value(low, least, most), tf.clip_by_value(high, least, most), rising


def _learn(prepared: Prepared, name: str, sample: Mapping[str, Array]) -> _Learnt:
    job, actual, trusted = prepared.job, sample[TARGET + name].reshape(len(sample["time"]), -1), {}
    overall = prepared.statistics.moments["raw" if name in job.scaling.log else "target", name]
    if name in job.columns.features:
        planned = [each for each in job.columns.known_future if not job.columns.type_of(each).endswith("list")]
        columns = {each: tf.constant(_filled(sample[VALUE + each])) for each in (name, *planned)}
        for key, rule in certainties.rules(job, seasons_of(job, prepared.step)).items():
            if needed := _needed_evidence(rule(columns[name], columns), actual):
                trusted[key] = needed
    # Windows overlap, so a value is counted once for its series and time.
    places = hashing.of_places(sample[SERIES].astype(np.uint64)[:, None], sample["target_time"].reshape(actual.shape))
    values = actual.ravel()[np.unique(places, return_index=True)[1] if job.window else slice(None)]
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    piles_up = len(distinct) > 2 and counts[-1] >= max(5, counts.sum() / 100, 2 * counts[-2])
    is_ceiling = piles_up and distinct[-1] >= np.float32(overall.high)
    return _Learnt(bool(overall.low < 0), float(distinct[-1]) if is_ceiling else np.inf, trusted)


def _needed_evidence(claim: certainties.Claim, actual: Array) -> float | None:
    """Return the least evidence at which the claims came true in the training part, or None if they did not."""
    evidence = np.where(np.isnan(actual), 0, claim.evidence)
    broken = (actual < np.asarray(claim.low)) | (actual > np.asarray(claim.high))
    strong, weak = broken[evidence >= _STRONG], broken[(evidence >= _WEAK) & (evidence < _STRONG)]
    if strong.sum() > _MOST_BROKEN * len(strong):
        return None
    return _WEAK if len(weak) >= _PROOFS and weak.sum() <= _MOST_BROKEN * len(weak) else _STRONG


def _filled(values: Array) -> Array:
    return np.where(values == None, "", values) if values.dtype.hasobject else values  # noqa: E711


def _rows(column: Any) -> Any:
    return column.row_starts() if isinstance(column, tf.RaggedTensor) else column
