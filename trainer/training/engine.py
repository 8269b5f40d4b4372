"""The training step. Keras' `fit` does not run under MultiWorkerMirroredStrategy, and its optimizers would
all-reduce a second time, so the step is written out: one all-reduce, then the same update on every replica.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.features.inputs import input_fields
from trainer.models import ensemble, objective
from trainer.models.weights import Stateless, Weights
from trainer.pipeline.datasets import model_inputs
from trainer.pipeline.views import SERIES, WEIGHT
from trainer.tensorflow_import import tf

State = dict[str, Array]  # the weights, Adam's `mean` and `square`, and `scaling`
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE = 2.0**15, 2000


def first_state(job: Job, weights: Weights) -> State:
    zeros = np.zeros_like(weights["trainable"])
    scale = _FIRST_LOSS_SCALE if job.train.precision == "mixed_float16" else 1
    return weights | {"mean": zeros, "square": zeros, "scaling": np.array([scale, 0], np.float32)}


def uses_xla(job: Job) -> bool:
    """XLA has no ragged tensors, and on a GPU it would take the LSTM off cuDNN."""
    if any(field.is_list for field in input_fields(job).values()):
        return False
    if job.train.xla is not None:
        return job.train.xla
    return job.model_kind == "lstm" and not tf.config.get_visible_devices("GPU")


@dataclass(frozen=True)
class Steps:
    """What a call did. All but `own_examples` and `waited` is the same on every worker."""

    count: int
    loss: float  # summed over the examples
    examples: int
    stop: bool
    wish: int  # the workers' mean
    own_examples: int
    waited: float  # seconds, for input


class Engine:
    def __init__(
        self, job: Job, model: Stateless, strategy: Any, state: State, total_steps: int, series_weights: Array | None
    ):
        self._job, self._model, self._strategy, self._total_steps = job, model, strategy, total_steps
        self._series_weights = series_weights
        with strategy.scope():  # each replica updates its own copy
            local = {"synchronization": tf.VariableSynchronization.ON_READ, "trainable": False}
            self._state = {name: tf.Variable(value, **local) for name, value in state.items() if value.size}
        self._gradients = tf.function(self._forward_and_back, jit_compile=uses_xla(job), autograph=False)
        self._run = tf.function(self._steps, autograph=False)

    def state(self) -> State:
        copies = {
            name: self._strategy.experimental_local_results(each)[0].numpy() for name, each in self._state.items()
        }
        return {"other": np.zeros(0, np.float32)} | copies

    def run(self, batches: Any, step: int, count: int, stop: bool, wish: int) -> Steps:
        """Take `count` steps, or fewer once any worker asks to `stop` or the loss is not finite.

        A collective is known by its place in the loop, so `count` must be the same on all workers. Each may
        `wish` for the next call's.
        """
        totals = self._run(
            batches, np.array([step, step + count], np.int32), np.array([stop, wish], np.float32)
        ).numpy()
        taken, loss, examples, stops, wishes, own, waited = totals.tolist()
        wish = round(wishes / taken / self._strategy.num_replicas_in_sync)
        return Steps(round(taken), loss, round(examples), bool(stops), wish, round(own), waited)

    def _steps(self, batches: Any, bounds: Any, votes: Any) -> Any:
        def one(step: Any, totals: Any) -> tuple[Any, Any]:
            with tf.control_dependencies([totals]):
                asked = tf.timestamp()
            with tf.control_dependencies([asked]):
                batch = next(batches)
            with tf.control_dependencies(list(self._strategy.experimental_local_results(batch[WEIGHT]))):
                waited = tf.timestamp() - asked
            results = self._strategy.experimental_local_results(
                self._strategy.run(self._replica_step, (batch, step, votes))
            )
            own = tf.add_n([result[1] for result in results])
            counted = tf.cast(tf.concat([[1.0], results[0][0], [own]], 0), tf.float64)
            return step + 1, totals + tf.concat([counted, [waited]], 0)

        def goes_on(step: Any, totals: Any) -> Any:
            return (step < bounds[1]) & tf.math.is_finite(totals[1]) & (totals[3] == 0)

        return tf.while_loop(goes_on, one, (bounds[0], tf.zeros(7, tf.float64)), parallel_iterations=1)[1]

    def _forward_and_back(self, trainable: Any, other: Any, batch: Any, weights: Any, seed: Any, scale: Any) -> Any:
        """This replica's sums over its examples: the gradient, the loss, and the model's other variables."""
        count = tf.reduce_sum(batch[WEIGHT])
        with tf.GradientTape() as tape:
            tape.watch(trainable)
            outputs, other, penalty = self._model(trainable, other, model_inputs(batch), seed)
            members = ensemble.members_outputs(outputs, self._job.model.members)
            losses = tf.add_n([objective.losses(self._job, each, batch["target"], weights) for each in members])
            loss = (tf.reduce_sum(tf.where(batch[WEIGHT] > 0, losses, 0)) + count * penalty) / len(members)
            scaled = loss * (scale / self._job.train.batch_size)
        gradient = tape.gradient(scaled, trainable, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return gradient, tf.stack([loss, count]), other * count

    def _replica_step(self, batch: Any, step: Any, votes: Any) -> tuple[Any, Any]:
        context, state, train = tf.distribute.get_replica_context(), self._state, self._job.train
        trainable, scale = tf.identity(state["trainable"]), state["scaling"][0]
        other = tf.identity(state["other"]) if "other" in state else tf.zeros(0)
        weights = None if self._series_weights is None else tf.gather(self._series_weights, batch[SERIES])
        seed = tf.stack([step, context.replica_id_in_sync_group * 65_537 + train.seed % (1 << 30)])
        gradient, own, other = self._gradients(trainable, other, batch, weights, seed, scale)

        packed = context.all_reduce("SUM", tf.concat([gradient, own, votes, other], 0))
        gradient, totals, other = tf.split(packed, [trainable.shape[0], 4, other.shape[0]])
        gradient *= train.batch_size / (scale * totals[1])
        updated = self._updated(trainable, gradient, tf.cast(step, tf.float32)) | {"other": other / totals[1]}
        if train.precision == "mixed_float16":
            # The summed gradient is the same everywhere, so all skip an overflowed step together.
            fine = tf.reduce_all(tf.math.is_finite(gradient))
            updated = {name: tf.where(fine, value, state[name]) for name, value in updated.items() if name in state}
            streak = tf.where(fine, state["scaling"][1] + 1, 0)
            factor = tf.where(fine, tf.where(streak >= _STEPS_TO_DOUBLE, 2.0, 1.0), 0.5)
            updated["scaling"] = tf.stack([tf.maximum(scale * factor, 1), streak % _STEPS_TO_DOUBLE])
        for name in updated.keys() & state.keys():
            state[name].assign(updated[name])
        return totals, own[1]

    def _updated(self, trainable: Any, gradient: Any, step: Any) -> dict[str, Any]:
        train, updated = self._job.train, {}
        if train.clip_norm:
            gradient *= train.clip_norm / tf.maximum(tf.norm(gradient), train.clip_norm)
        rate = train.learning_rate
        if train.schedule == "cosine":
            rate *= (1 + tf.cos(step * (math.pi / self._total_steps))) / 2
        if train.optimizer == "adam":
            mean = updated["mean"] = _BETA_1 * self._state["mean"] + (1 - _BETA_1) * gradient
            square = updated["square"] = _BETA_2 * self._state["square"] + (1 - _BETA_2) * tf.square(gradient)
            correction = tf.sqrt(1 - _BETA_2 ** (step + 1)) / (1 - _BETA_1 ** (step + 1))
            gradient = correction * mean / (tf.sqrt(square) + _EPSILON)
        if train.weight_decay:
            gradient += train.weight_decay * trainable
        return updated | {"trainable": self._model.constrained(trainable - rate * gradient)}
