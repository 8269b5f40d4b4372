"""This module adopts the loss and the optimizer that a user's own model was compiled with, or says why it cannot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.cluster import signals
from trainer.config import Job
from trainer.errors import InputError
from trainer.features.preprocessing import UNKNOWN_CLASS
from trainer.models.outputs import Outputs
from trainer.models.spec import Spec
from trainer.pipeline.views import WEIGHT
from trainer.tensorflow_import import keras, tf

_OPTIMIZERS = {"Adam": "adam", "AdamW": "adam", "SGD": "sgd"}
_TAKEN = {"name", "learning_rate", "weight_decay", "global_clipnorm"}  # settings of an optimizer
_OF_AMOUNTS = ("poisson", "percentage", "logarithmic", "kl_divergence", "mape", "msle", "tversky", "dice")


def with_optimizer(job: Job, optimizer: Any) -> Job:
    """Return the job with the settings under which the training step does what this Keras optimizer would."""
    name, settings = type(optimizer).__name__, optimizer.get_config()
    way = "Compile it with Adam, AdamW or plain SGD, or with optimizer=None to use the job's train section."
    if name not in _OPTIMIZERS or type(optimizer) is not getattr(keras.optimizers, name):
        raise InputError(
            f"model.kind: {job.kind.name} is compiled with the optimizer {name}, which cannot be used. {way}"
        )
    usual = type(optimizer)().get_config() | {"learning_rate": settings["learning_rate"]}
    unusable = [key for key in settings.keys() - _TAKEN if settings[key] != usual.get(key)]
    if isinstance(settings["learning_rate"], dict):
        unusable.append(f"the schedule {settings['learning_rate']['class_name']}")
    if others := ", ".join(sorted(unusable)):
        raise InputError(
            f"model.kind: {job.kind.name} is compiled with {name} and {others}, which cannot be used. {way}"
        )
    train = {"optimizer": _OPTIMIZERS[name], "learning_rate": settings["learning_rate"], "schedule": "constant"}
    train |= {"weight_decay": settings["weight_decay"] or 0, "clip_norm": settings["global_clipnorm"] or 0}
    return job.model_copy(update={"train": job.train.model_copy(update=train)})


@dataclass(frozen=True)
class CompiledLoss:
    """A CompiledLoss is the user's Keras loss, applied to each example alone so that any workers give the same sum."""

    name: str
    function: Callable[[Any, Any], Any]
    shape: tuple[int, ...]  # of the user's model's output for one example
    gives_shares: bool

    @classmethod
    def of(cls, spec: Spec, given: Any, shape: tuple[int, ...], gives_shares: bool) -> "CompiledLoss":
        """Wrap the loss that was given to `compile`. It is tried on made-up values, and refused if it does not fit."""
        job, name = spec.job, str(getattr(given, "__name__", None) or getattr(given, "name", given))

        def refused(why: str) -> InputError:
            return InputError(f"model.kind: {job.kind.name} is compiled with the loss {name}, {why}")

        if job.train.loss:
            raise refused(f"and the job has train.loss: {job.train.loss}; remove one of them.")
        if any(word in name.lower() for word in _OF_AMOUNTS) and not job.classifies and job.scaling.method != "none":
            raise refused("which needs the target as it is. Set scaling.method: none, or use train.loss instead.")
        generator, size = np.random.RandomState(0), (8, *spec.output_shape)
        try:
            loss = cls(name, keras.losses.get(given), shape, gives_shares)
            outputs = {"logits" if job.classifies else "point": tf.constant(generator.rand(*size), tf.float32)}
            targets = generator.rand(*size[: -1 if job.classifies or job.model.quantiles else None])
            targets = tf.constant(targets.round(), tf.int32) if job.classifies else tf.constant(targets, tf.float32)
            whole, each = loss.function(*loss._arguments(targets, outputs)), loss.of_batch({"target": targets}, outputs)
        except Exception as error:  # The user's code can raise anything.
            signals.check()
            raise refused(
                f"which fails on this job's targets: {error!r:.300}. Correct it, or use train.loss."
            ) from None
        if not np.isclose(np.mean(whole), np.mean(each), 1e-3):
            raise refused("which is no mean over the examples, and so would change with the workers. Make it one.")
        return loss

    def of_batch(self, batch: Mapping[str, Any], outputs: Outputs) -> Any:
        """Return the loss of each example in a scaled batch, as [example]."""
        target = tf.convert_to_tensor(batch["target"])
        losses = tf.vectorized_map(
            lambda pair: tf.reduce_mean(self.function(pair[0][None], pair[1][None])),
            self._arguments(target, outputs),
            warn=False,
        )
        weights = batch.get(WEIGHT, tf.ones_like(losses))
        return losses * tf.reduce_mean(tf.reshape(weights, (tf.shape(losses)[0], -1)), 1)

    def _arguments(self, target: Any, outputs: Outputs) -> tuple[Any, Any]:
        """Return the targets and the outputs in the forms that Keras would give. An unknown target has no error."""
        [(name, values)] = outputs.items()
        values = tf.convert_to_tensor(values)
        if name != "logits":
            known = tf.reshape(target, (tf.shape(values)[0], -1, 1))
            flat = tf.reshape(values, (*tf.unstack(tf.shape(known))[:2], -1))
            filled = tf.where(tf.math.is_nan(known), tf.stop_gradient(flat[..., :1]), known)
            is_one_each = np.prod(self.shape) == np.prod(target.shape[1:])
            shape = self.shape if is_one_each else target.shape[1:]
            return tf.reshape(filled, (-1, *shape)), tf.reshape(values, (-1, *self.shape))
        codes = tf.reshape(target, tf.shape(values)[:-1])
        codes = tf.where(codes == UNKNOWN_CLASS, tf.argmax(values, -1, tf.int32), tf.maximum(codes, 0))
        given = tf.nn.softmax(values) if self.gives_shares else values
        if np.prod(self.shape) < np.prod(values.shape[1:]):  # one number stands for two classes
            given = given[..., 1] if self.gives_shares else given[..., 1] - given[..., 0]
            truth = tf.reshape(tf.cast(codes, tf.float32), (-1, *self.shape))
        elif "sparse" in self.name.lower():
            truth = tf.reshape(codes, (-1, *self.shape[:-1]))
        else:
            truth = tf.reshape(tf.one_hot(codes, values.shape[-1]), (-1, *self.shape))
        return truth, tf.reshape(given, (-1, *self.shape))
