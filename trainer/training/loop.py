"""This module runs the epochs of a fit, with validation, checkpoints and early stopping."""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from trainer.cluster import signals
from trainer.config import Train
from trainer.data.order import Order
from trainer.data.prepare import Prepared
from trainer.errors import DivergedError, RetryableError
from trainer.models.loss import Loss
from trainer.models.network import Network
from trainer.models.outputs import Outputs
from trainer.monitoring import kube, log
from trainer.pipeline.datasets import Sharded, as_tensors, on_devices
from trainer.pipeline.gather import Batch, in_sample, sample_of, scan, values_per_example
from trainer.pipeline.stream import Stream
from trainer.pipeline.views import SERIES
from trainer.tensorflow_import import tf
from trainer.training.checkpoints import Checkpoint, Checkpoints, Saver
from trainer.training.engine import Engine
from trainer.training.pace import Pace
from trainer.training.progress import Progress, Throughput
from trainer.training.worker import Worker

_VALIDATION_BATCH = 512  # for each device
_KEPT_VALUES = 1 << 23


class Loop:
    """A Loop trains a network onwards from `checkpoint`, and keeps that checkpoint up to date."""

    def __init__(
        self,
        prepared: Prepared,
        network: Network,
        worker: Worker,
        folder: Checkpoints,
        checkpoint: Checkpoint,
        train: Train,
        lanes: int,
        is_poor: Callable[[Progress], bool] | None,
    ) -> None:
        self._prepared, self._network, self._worker, self._is_poor = prepared, network, worker, is_poor
        self._checkpoint, self._progress, self._train = checkpoint, checkpoint.progress, train
        strategy = worker.strategy
        order = Order(prepared.counts("train"), train.batch_size, train.seed if train.shuffle else None, lanes)
        # A checkpoint from another release may have longer epochs than `auto` would choose now.
        begun = -(-self._progress.step // (self._progress.epochs + 1))
        self._epoch_steps = max(train.steps_per_epoch or order.steps, begun)
        self._stream = Stream(prepared, network.view(prepared), "train", order)
        self._sharded = Sharded(
            self._stream,
            self._progress.step,
            worker.team.size,
            strategy.num_replicas_in_sync,
            network.job.distribution.auto_shard,
        )
        self._batches = self._sharded.distributed(strategy)
        self._loss = network.own_loss or Loss(prepared, network.preprocessing)
        self._engine = Engine(network, self._loss, strategy, checkpoint.tensors, train.epochs * self._epoch_steps)
        self._kept_batches: list[Batch] = []
        self._saver, self._pace = Saver(folder, worker.metrics), Pace(worker.metrics, worker.profile)

    def run(self) -> Throughput:
        """Train to the end, and return this attempt's throughput. If asked to stop, save and raise RetryableError."""
        progress, goes_on = self._progress, True
        if self._network.spec.kind.pretrained and not progress.history and not progress.step:
            goes_on = self._close_epoch()
        while goes_on and not progress.is_done(self._train):
            goes_on = self._take_epoch() and self._close_epoch()
            self._save()
        self._pace.stop_profile()
        self._saver.wait()
        shares = self._worker.team.gather((*self._pace.summary(), len(self._stream.blocks_read)))
        if not goes_on:
            raise RetryableError(
                f"Stopped at step {progress.step}, and saved. Run again with the same --run-id to resume."
            )
        speeds, waits, blocks_read = zip(*shares, strict=True)
        return {
            "examples_per_second": sum(speeds),
            "input_wait_share": max(waits),
            "replicas": self._worker.strategy.num_replicas_in_sync,
            "blocks": int(np.count_nonzero(self._stream.order.counts)),
            "blocks_read": list(blocks_read),
        }

    def _save(self) -> None:
        if self._worker.team.is_chief:
            self._checkpoint.tensors |= self._engine.tensors()
            self._saver.save(self._checkpoint)

    def _take_epoch(self) -> bool:
        """Take the remaining steps of the epoch. Return False if a worker was asked to stop before its end."""
        progress, train, pace = self._progress, self._train, self._pace
        epoch = progress.epochs + 1
        end = epoch * self._epoch_steps
        self._worker.metrics.epoch.set(epoch)
        done = progress.step - (end - self._epoch_steps)
        with log.progress(f"Training epoch {epoch} of {train.epochs}", self._epoch_steps, done) as phase:
            while progress.step < end:
                to_checkpoint = train.checkpoint_steps - progress.step % train.checkpoint_steps
                count, started = min(pace.steps, to_checkpoint, end - progress.step), time.perf_counter()
                try:
                    steps = self._engine.run(self._batches, progress.step, count, signals.requested.is_set(), pace.vote)
                except tf.errors.OpError as error:
                    raise (self._sharded.error or error) from None
                seconds = time.perf_counter() - started
                _check_finite(steps.loss, f"training loss at step {progress.step + count}")
                progress.step, progress.seconds = progress.step + count, progress.seconds + seconds
                progress.loss, progress.examples = (progress.loss + steps.loss, progress.examples + steps.examples)
                pace.note(steps, seconds, progress.step, progress.loss / progress.examples)
                phase.advance(count)
                phase.note = f"loss {progress.loss / progress.examples:.4g}"
                self._worker.team.check()
                self._saver.check()
                if steps.stop:
                    return False
                if count == to_checkpoint and progress.step < end:
                    self._save()
        return True

    def _close_epoch(self) -> bool:
        """Validate and record the epoch, keeping its weights if they are best. Return False if asked to stop."""
        progress, weights, started, loss = self._progress, self._engine.weights(), time.perf_counter(), None
        largest = np.max([np.abs(each).max(initial=0) for each in weights.values()])
        _check_finite(float(largest), f"largest weight at step {progress.step}")
        if self._prepared.counts("validation").any():
            self._network.assign(weights)
            with log.progress("Taking the validation loss"):
                loss = self._validation_loss()
            if loss is None:
                return False
            _check_finite(loss, f"validation loss at step {progress.step}")
            self._worker.metrics.loss.labels("validation").set(loss)
        progress.seconds += time.perf_counter() - started
        if progress.close_epoch(loss):
            self._checkpoint.tensors["best"] = weights
        if self._worker.team.is_chief:
            entry = progress.history[-1]
            losses = {"train": entry["train_loss"], "validation": loss}
            shown = [f"{part} loss {value:.4g}" for part, value in losses.items() if value is not None]
            message = f"Epoch {entry['epoch']}/{self._train.epochs}: " + ", ".join(
                [*shown, f"{entry['seconds']:.1f} s"]
            )
            log.info(message, **entry)
            kube.post_event("Epoch", message)
        progress.cut_short = bool(self._is_poor and self._is_poor(progress))
        return True

    def _validation_batches(self, size: int) -> Iterable[Batch]:
        """Return this worker's share of the validation part. A small one is kept for the next epoch."""
        prepared, team, view = self._prepared, self._worker.team, self._stream.view
        most = prepared.job.split.max_examples
        sample = sample_of(prepared, "validation", most, (team.rank, team.size))
        batches = scan(view, in_sample(prepared, "validation", sample), size)
        if min(most or math.inf, prepared.counts("validation").sum()) * values_per_example(view.fields) > _KEPT_VALUES:
            return batches
        self._kept_batches = self._kept_batches or list(batches)
        return self._kept_batches

    def _validation_loss(self) -> float | None:
        """Return the mean loss on validation, or None if a worker was asked to stop meanwhile."""
        prepared, network, team, devices = self._prepared, self._network, self._worker.team, self._worker.devices
        is_new = network.preprocessing.is_new(prepared.series.keys) if network.preprocessing.typical else np.zeros(0)

        def outputs(batch: Batch) -> Outputs:
            new = is_new[batch[SERIES]] if is_new.any() else None
            return network.outputs(as_tensors(batch, network.spec.fields), new)

        total, count, size = 0.0, 0, max(self._train.batch_size // team.size, _VALIDATION_BATCH * len(devices))
        for batch in self._validation_batches(size):
            team.check()
            if signals.requested.is_set():
                break
            losses = self._loss.of_batch(batch, on_devices(outputs, batch, devices)).numpy()
            total, count = total + float(losses.sum(dtype=np.float64)), count + len(losses)
        total, count, stopped = np.sum(team.gather((total, count, signals.requested.is_set())), 0).tolist()
        return None if stopped else total / count


def _check_finite(value: float, what: str) -> None:
    if not math.isfinite(value):
        raise DivergedError(
            f"The {what} is {value}, which is not finite. Lower train.learning_rate, keep train.clip_norm "
            "and scaling on, and look for extreme values with `shardfit check`."
        )
