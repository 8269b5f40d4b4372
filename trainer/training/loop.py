"""Epochs of steps, with validation, checkpoints and stopping."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.cluster import signals
from trainer.cluster.team import Team
from trainer.data.order import Order
from trainer.data.prepare import Prepared
from trainer.errors import InputError, RetryableError
from trainer.models.weights import Stateless
from trainer.monitoring import kube, log
from trainer.monitoring.metrics import Metrics
from trainer.pipeline.datasets import Sharded
from trainer.pipeline.stream import Stream
from trainer.runs.run import Run
from trainer.scoring.evaluate import Evaluator
from trainer.tensorflow_import import tf
from trainer.training.checkpoints import Checkpoint, Saver
from trainer.training.engine import Engine, Steps

_CALL_SECONDS = 0.25  # steps are taken several to a call, for about this long
_PROFILED_CALLS = (3, 8)
_PEER_ERRORS = (
    "UnavailableError",
    "AbortedError",
    "CancelledError",
    "DeadlineExceededError",
    "FailedPreconditionError",
)


@contextlib.contextmanager
def translate_tf_errors(team: Team) -> Iterator[None]:
    """TensorFlow's errors as what lies behind them."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise InputError("A step does not fit in the device's memory; lower train.batch_size or model.units.") from None
    except tf.errors.OpError as error:
        team.check(wait=2)
        reason = error.message.strip().splitlines()[-1][:300]
        if team.size > 1 and type(error).__name__ in _PEER_ERRORS:
            raise RetryableError(f"Lost a worker ({reason}). Run again with the same run id to resume.") from None
        raise


@dataclass
class Loop:
    prepared: Prepared
    model: Stateless
    strategy: Any
    evaluator: Evaluator
    run: Run
    lanes: int
    team: Team
    metrics: Metrics
    profile: str | None = None

    def fit(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Train on from `checkpoint`, which is kept up to date. Returns this attempt's throughput."""
        job, progress, train = self.prepared.job, checkpoint.progress, self.prepared.job.train
        order = Order(
            self.prepared.counts("train"), train.batch_size, train.seed if train.shuffle else None, self.lanes
        )
        stream = Stream(self.prepared, self.evaluator.view, "train", order)
        sharded = Sharded(
            stream, progress.step, self.team.size, self.strategy.num_replicas_in_sync, job.distribution.auto_shard
        )
        batches = iter(self.strategy.experimental_distribute_dataset(sharded.dataset))
        engine = Engine(
            job, self.model, self.strategy, checkpoint.state, train.epochs * order.steps, self.evaluator.series_weights
        )
        saver, pace = Saver(self.run, self.metrics), _Pace(self.metrics, self.profile)

        def save() -> None:
            if self.team.is_chief:
                checkpoint.state = engine.state()
                saver.save(checkpoint)

        stopping = False
        while not stopping and not progress.is_done(train):
            epoch = len(progress.history) + 1
            self.metrics.epoch.set(epoch)
            done = progress.step - (epoch - 1) * order.steps
            with log.progress_bar(order.steps, done, f"Epoch {epoch}/{train.epochs}") as bar:
                while not stopping and progress.step < epoch * order.steps:
                    to_checkpoint = train.checkpoint_steps - progress.step % train.checkpoint_steps
                    count = min(pace.steps, to_checkpoint, epoch * order.steps - progress.step)
                    started = time.perf_counter()
                    try:
                        steps = engine.run(batches, progress.step, count, signals.requested.is_set(), pace.wish)
                    except tf.errors.OpError as error:
                        raise (sharded.error or error) from None
                    seconds = time.perf_counter() - started
                    _check_finite(steps.loss, f"training loss at step {progress.step + steps.count}")
                    progress.step, progress.seconds = progress.step + steps.count, progress.seconds + seconds
                    progress.loss, progress.examples = (progress.loss + steps.loss, progress.examples + steps.examples)
                    stopping = steps.stop
                    pace.note(steps, seconds, progress.step, progress.loss / progress.examples)
                    bar.set_postfix(loss=progress.loss / progress.examples, refresh=False)
                    bar.update(steps.count)
                    self.team.check()
                    saver.check()
                    if steps.count == to_checkpoint and not stopping:
                        save()
            stopping = stopping or not self._close_epoch(checkpoint, engine)
            save()
        pace.stop_profile()
        saver.wait()
        shares = self.team.gather(pace.summary() | {"blocks_read": len(stream.blocks_read)})
        if stopping:
            raise RetryableError(
                f"Stopped at step {progress.step}, and saved. To resume, run again with --run-id {self.run.id}."
            )
        return {
            "examples_per_second": sum(share["examples_per_second"] for share in shares),
            "input_wait_share": max(share["input_wait_share"] for share in shares),
            "replicas": self.strategy.num_replicas_in_sync,
            "blocks": int(np.count_nonzero(order.counts)),
            "blocks_read": [share["blocks_read"] for share in shares],
        }

    def _close_epoch(self, checkpoint: Checkpoint, engine: Engine) -> bool:
        """Returns False if a worker was asked to stop first."""
        progress, state, started = checkpoint.progress, engine.state(), time.perf_counter()
        weights, loss = {name: state[name] for name in ("trainable", "other")}, None
        _check_finite(float(np.abs(weights["trainable"]).max(initial=0)), f"largest weight at step {progress.step}")
        if self.prepared.counts("validation").any():
            if (loss := self.evaluator.loss(weights, "validation")) is None:
                return False
            _check_finite(loss, f"validation loss at step {progress.step}")
            self.metrics.loss.labels("validation").set(loss)
        progress.seconds += time.perf_counter() - started
        if progress.close_epoch(loss):
            checkpoint.best = weights
        entry = progress.history[-1]
        message = f"Epoch {entry['epoch']}/{self.prepared.job.train.epochs}: train loss {entry['train_loss']:.4g}"
        message += ("" if loss is None else f", validation loss {loss:.4g}") + f", {entry['seconds']:.1f} s"
        log.info(message, **entry)
        if self.team.is_chief:
            kube.post_event("Epoch", message)
        return True


def _check_finite(value: float, what: str) -> None:
    if not math.isfinite(value):
        raise InputError(
            f"The {what} is {value}, which is not finite. Lower train.learning_rate, keep train.clip_norm "
            "and scaling on, and look for extreme values with `shardfit check`."
        )


class _Pace:
    """How fast the steps go: for the metrics, the summary and the length of the next call."""

    def __init__(self, metrics: Metrics, profile: str | None) -> None:
        self.steps = self.wish = 1
        self._metrics, self._profile = metrics, profile
        self._calls, self._examples, self._seconds, self._waited = 0, 0, 0.0, 0.0

    def note(self, steps: Steps, seconds: float, step: int, loss: float) -> None:
        metrics = self._metrics
        metrics.examples.inc(steps.own_examples)
        metrics.step.set(step)
        metrics.loss.labels("train").set(loss)
        self._calls += 1
        if self._calls > 1:  # the first call traces and compiles
            self.steps, self.wish = steps.wish, int(np.clip(_CALL_SECONDS * steps.count / seconds, 1, 256))
            self._examples, self._seconds = self._examples + steps.own_examples, self._seconds + seconds
            self._waited += steps.waited
            metrics.input_wait.inc(steps.waited)
            metrics.examples_per_second.set(steps.own_examples / seconds)
            for _ in range(steps.count):
                metrics.step_seconds.observe(seconds / steps.count)
        if self._profile and self._calls == _PROFILED_CALLS[0]:
            tf.profiler.experimental.start(self._profile)
        if self._calls == _PROFILED_CALLS[1]:
            self.stop_profile()

    def stop_profile(self) -> None:
        if self._profile and self._calls >= _PROFILED_CALLS[0]:
            tf.profiler.experimental.stop()
            self._profile = None

    def summary(self) -> dict[str, Any]:
        seconds = self._seconds or math.inf
        return {"examples_per_second": self._examples / seconds, "input_wait_share": self._waited / seconds}
