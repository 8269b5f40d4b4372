"""This module measures the speed of training, and from that chooses how many steps to take in one call."""

import math

import numpy as np

from trainer.monitoring.metrics import Metrics
from trainer.tensorflow_import import tf
from trainer.training.engine import Steps

_CALL_SECONDS = 0.25  # steps are taken several to a call, for about this long
_PROFILED_CALLS = (3, 8)


class Pace:
    """A Pace times the calls of `Engine.run`, updates the metrics, and profiles a few calls if asked to."""

    def __init__(self, metrics: Metrics, profile: str | None) -> None:
        self.steps = self.vote = 1  # the next call's steps, and this worker's vote on those of the one after
        self._metrics, self._profile = metrics, profile
        self._calls, self._examples, self._seconds, self._waited = 0, 0, 0.0, 0.0

    def note(self, steps: Steps, seconds: float, step: int, loss: float) -> None:
        """Record one call, which took `seconds` and ended at `step`, and choose the size of the next calls."""
        metrics = self._metrics
        metrics.examples.inc(steps.own_examples)
        metrics.step.set(step)
        metrics.loss.labels("train").set(loss)
        self._calls += 1
        if self._calls > 1:  # the first call traces and compiles
            self.steps, self.vote = steps.vote, int(np.clip(_CALL_SECONDS * steps.count / seconds, 1, 256))
            self._examples, self._seconds = self._examples + steps.own_examples, self._seconds + seconds
            self._waited += steps.waited
            metrics.input_wait.inc(steps.waited)
            if steps.own_examples:  # An epoch's last batch may be too short to reach this worker.
                metrics.examples_per_second.set(steps.own_examples / seconds)
            for _ in range(steps.count):
                metrics.step_seconds.observe(seconds / steps.count)
        if self._profile and self._calls == _PROFILED_CALLS[0]:
            tf.profiler.experimental.start(self._profile)
        if self._calls == _PROFILED_CALLS[1]:
            self.stop_profile()

    def stop_profile(self) -> None:
        """Stop the profiler, if it is running."""
        if self._profile and self._calls >= _PROFILED_CALLS[0]:
            tf.profiler.experimental.stop()
            self._profile = None

    def summary(self) -> tuple[float, float]:
        """Return this worker's examples per second, and the share of its time that it waited for input."""
        seconds = self._seconds or math.inf
        return self._examples / seconds, self._waited / seconds
