"""This module is the training step: one all-reduce, and then the same update on every replica.

It is written out because Keras' `fit` does not run under MultiWorkerMirroredStrategy, and because Keras' optimizers
would all-reduce a second time.
"""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainer.codec import Array, Weights
from trainer.errors import InputError
from trainer.models.compiled import CompiledLoss
from trainer.models.loss import Loss
from trainer.models.network import Network, Share
from trainer.pipeline.datasets import model_inputs
from trainer.pipeline.views import REAL
from trainer.tensorflow_import import tf
from trainer.training.used_weights import UsedWeights, read, write
from trainer.training.worker import Worker

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE = 2.0**15, 2000
_STEPS_TO_COMPILE = 200  # with fewer steps, compiling costs more time than it saves
_BYTES_PER_WEIGHT = 64  # at the least: its copies, Adam's moments, the gradient, and a checkpoint of them all
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")  # cgroup 2, and 1


def memory_limit() -> int:
    """Return the bytes that this process may use: the machine's memory, or its container's limit if that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # "max" stands for no limit
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_memory(network: Network, worker: Worker) -> None:
    """Refuse a model that cannot fit in memory, since the kernel would end the process without a word."""
    needed, there = _BYTES_PER_WEIGHT * network.trainable.size, memory_limit()
    if worker.device == "CPU" and needed > there:
        raise InputError(
            f"Training {network.trainable.size:,} weights takes over {needed / 1e9:.1f} GB, and this worker has "
            f"{there / 1e9:.1f}. Lower model.units, model.layers or model.members, or give it more memory."
        )


def first_tensors(network: Network) -> dict[str, Weights]:
    """Return the tensors of a checkpoint before the first step."""
    stored = network.weights()
    weights = {name: stored[name] for name in (*network.trainable.variables, *network.state.variables)}
    zeros = {name: np.zeros_like(stored[name]) for name in network.trainable.variables}
    scale = _FIRST_LOSS_SCALE if network.job.train.precision == "mixed_float16" else 1
    scaling = {"loss": np.array([scale, 0], np.float32)}  # the loss scale, and the steps since it changed
    return {"best": weights, "latest": weights, "mean": zeros, "square": zeros, "scaling": scaling}


def uses_xla(network: Network, steps: int) -> bool:
    """Say whether to compile the step. XLA has no ragged tensors, and on a GPU it would take the LSTM off cuDNN."""
    job = network.job
    if any(field.is_list for field in network.spec.fields.values()):
        return False
    if job.train.xla is not None:
        return job.train.xla
    worth_it = steps >= _STEPS_TO_COMPILE or job.model.dropout > 0  # XLA may draw other masks
    return network.spec.kind.recurrent and worth_it and not tf.config.get_visible_devices("GPU")


@dataclass(frozen=True)
class Steps:
    """Steps are the result of one `Engine.run`. Only `own_examples` and `waited` differ between workers."""

    count: int
    loss: float  # summed over the examples
    examples: int
    stop: bool
    vote: int  # the mean of the workers' votes on how many steps the next call takes
    own_examples: int
    waited: float  # seconds, for input


class Engine:
    """An Engine takes training steps on all replicas, and holds the weights and the optimizer's state."""

    def __init__(
        self, network: Network, loss: Loss | CompiledLoss, strategy: Any, tensors: dict[str, Weights], total_steps: int
    ) -> None:
        self._job, self._network, self._loss = network.job, network, loss
        self._strategy, self._total_steps = strategy, total_steps
        self._used = UsedWeights(network, strategy.num_replicas_in_sync)
        flat = {"trainable": self._used.pack(tensors["latest"]), "state": network.state.pack(tensors["latest"])}
        flat |= {name: self._used.pack(tensors[name]) for name in ("mean", "square")}
        flat["scaling"] = tensors["scaling"]["loss"]
        with strategy.scope():  # each replica updates its own copy
            local = {"synchronization": tf.VariableSynchronization.ON_READ, "trainable": False}
            self._variables = {name: tf.Variable(value, **local) for name, value in flat.items() if value.size}
        self._frozen = strategy.experimental_distribute_values_from_function(self._frozen_on)
        gradients = self._in_pieces if network.pieces else self._forward_and_back
        self._gradients = tf.function(gradients, jit_compile=uses_xla(network, total_steps), autograph=False)
        self._run = tf.function(self._steps, autograph=False)

    def _frozen_on(self, context: Any) -> list[Any]:
        """Return the frozen weights on a replica's device. They are copied only if they lie on another device."""
        devices = self._strategy.extended.worker_devices
        with tf.device(devices[context.replica_id_in_sync_group % len(devices)]):
            return [tf.identity(each.value) for each in self._network.frozen.values()]

    def _read(self, name: str) -> Array:
        return np.asarray(self._strategy.experimental_local_results(self._variables[name])[0].numpy())

    def weights(self) -> Weights:
        """Return the current trainable weights and the model's state, by name."""
        state = self._network.state.unpack(self._read("state")) if "state" in self._variables else {}
        return self._used.unpack(self._read("trainable")) | state

    def tensors(self) -> dict[str, Weights]:
        """Return what a checkpoint needs to go on from here."""
        moments = {name: self._used.unpack(self._read(name)) for name in ("mean", "square")}
        return moments | {"latest": self.weights(), "scaling": {"loss": self._read("scaling")}}

    def run(self, batches: Any, step: int, count: int, stop: bool, vote: int) -> Steps:
        """Take `count` steps from `step` on, and return their sums, which stay on the device until the last step.

        `count` must be the same on all workers, or their all-reduces would not match. Each worker may `vote` on the
        next call's count, and may ask all to `stop` after this call.
        """
        totals, waited = self._run(
            batches, np.array([step, step + count], np.int32), np.array([stop, vote], np.float32)
        )
        loss, examples, stops, votes, own = totals.numpy().tolist()
        vote = round(votes / count / self._strategy.num_replicas_in_sync)
        return Steps(count, loss, round(examples), bool(stops), vote, round(own), float(waited))

    def _steps(self, batches: Any, bounds: Any, votes: Any) -> Any:
        """Run the steps in one graph loop. Fetching is slow, so each next batch is fetched during the current step."""
        local = self._strategy.experimental_local_results

        def time_after(*tensors: Any) -> Any:
            with tf.control_dependencies(list(tensors)):
                return tf.timestamp()

        def one(step: Any, totals: Any, waited: Any, batch: Any) -> tuple[Any, Any, Any, Any]:
            following = tf.cond(step + 1 < bounds[1], lambda: next(batches), lambda: batch)
            results = local(self._strategy.run(self._replica_step, (batch, self._frozen, step, votes)))
            own = tf.add_n([result[1] for result in results])
            totals += tf.cast(tf.concat([results[0][0], [own]], 0), tf.float64)
            done = time_after(totals)
            return step + 1, totals, waited + time_after(done, *local(following[REAL])) - done, following

        asked = tf.timestamp()
        with tf.control_dependencies([asked]):
            batch = next(batches)
        first = (bounds[0], tf.zeros(5, tf.float64), time_after(*local(batch[REAL])) - asked, batch)
        return tf.while_loop(lambda step, *_: step < bounds[1], one, first, parallel_iterations=1)[1:3]

    def _forward_and_back(self, trainable: Any, state: Any, frozen: Any, batch: Any, share: Share, scale: Any) -> Any:
        """Return this replica's sums over its examples: the gradient, the loss with the count, and the state."""
        count = tf.reduce_sum(batch[REAL])
        with tf.GradientTape() as tape:
            tape.watch(trainable)
            members, state, penalty = self._network.training_call(trainable, state, frozen, model_inputs(batch), share)
            losses = tf.add_n([self._loss.of_batch(batch, each) for each in members])
            loss = (tf.reduce_sum(tf.where(batch[REAL] > 0, losses, 0)) + count * penalty) / len(members)
            scaled = loss * (scale / self._job.train.batch_size)
        gradient = tape.gradient(scaled, trainable, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return gradient, tf.stack([loss, count]), state * count

    def _in_pieces(self, trainable: Any, state: Any, frozen: Any, batch: Any, share: Share, scale: Any) -> Any:
        """Return the sums of `_forward_and_back`, computed on one piece of the batch at a time to save memory."""
        assert self._network.pieces
        pieces = self._network.pieces(model_inputs(batch))

        def one(index: Any, sums: Any) -> Any:
            with tf.control_dependencies(list(sums)):
                piece = {name: tf.gather(each, pieces[index]) for name, each in batch.items()}
            added = self._forward_and_back(trainable, state, frozen, piece, share, scale)
            return index + 1, tf.nest.map_structure(tf.add, sums, added)

        first = (0, (tf.zeros_like(trainable), tf.zeros(2), tf.zeros_like(state)))
        return tf.while_loop(lambda index, _: index < pieces.nrows(tf.int32), one, first, parallel_iterations=1)[1]

    def _replica_step(self, batch: Any, frozen: Any, step: Any, votes: Any) -> tuple[Any, Any]:
        context, variables, train = tf.distribute.get_replica_context(), self._variables, self._job.train
        replica, codes, scale = context.replica_id_in_sync_group, self._used.codes(batch), variables["scaling"][0]
        trainable = read(variables["trainable"], self._used.places(codes))
        state = tf.identity(variables["state"]) if "state" in variables else tf.zeros(0)
        share = Share(step, replica, replica * -(-train.batch_size // context.num_replicas_in_sync), codes)
        gradient, own, state = self._gradients(trainable, state, frozen, batch, share, scale)

        sent = [own, votes, state, *self._used.outgoing(gradient, codes, replica)]
        summed = context.all_reduce("SUM", tf.concat(sent, 0))
        totals, votes, state, *gradients = tf.split(summed, [each.shape[0] for each in sent])
        gradient, places = self._used.incoming(gradients)
        gradient *= train.batch_size / (scale * totals[1])
        old = {name: read(variables[name], places) for name in ("trainable", "mean", "square")}
        new = self._updated(old, gradient, tf.cast(step, tf.float32))
        if "state" in variables:
            old["state"], new["state"] = tf.identity(variables["state"]), state / totals[1]
        if train.precision == "mixed_float16":
            # The summed gradient is the same everywhere, so all skip an overflowed step together.
            fine = tf.reduce_all(tf.math.is_finite(gradient))
            new = {name: tf.where(fine, value, old[name]) for name, value in new.items()}
            streak = tf.where(fine, variables["scaling"][1] + 1, 0)
            factor = tf.where(fine, tf.where(streak >= _STEPS_TO_DOUBLE, 2.0, 1.0), 0.5)
            variables["scaling"].assign(tf.stack([tf.maximum(scale * factor, 1), streak % _STEPS_TO_DOUBLE]))
        for name, value in new.items():
            write(variables[name], None if name == "state" else places, value)
        return tf.concat([totals, votes], 0), own[1]

    def _updated(self, old: dict[str, Any], gradient: Any, step: Any) -> dict[str, Any]:
        train, new = self._job.train, {}
        if train.clip_norm:
            gradient *= train.clip_norm / tf.maximum(tf.norm(gradient), train.clip_norm)
        rate = train.learning_rate
        if train.schedule == "cosine":
            rate *= (1 + tf.cos(step * (math.pi / self._total_steps))) / 2
        if train.optimizer != "sgd":
            mean = new["mean"] = _BETA_1 * old["mean"] + (1 - _BETA_1) * gradient
            square = new["square"] = _BETA_2 * old["square"] + (1 - _BETA_2) * tf.square(gradient)
            correction = tf.sqrt(1 - _BETA_2 ** (step + 1)) / (1 - _BETA_1 ** (step + 1))
            gradient = correction * mean / (tf.sqrt(square) + _EPSILON)
        if train.weight_decay:
            gradient += train.weight_decay * old["trainable"]
        return new | {"trainable": self._network.trainable.constrained(old["trainable"] - rate * gradient)}
