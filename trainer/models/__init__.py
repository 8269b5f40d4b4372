"""Inputs to outputs; one file or folder a kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainer.codec import Array
from trainer.config import Job
from trainer.features.preprocessing import Preprocessing
from trainer.models import blend, cropped, ensemble, forecaster, lstm, mlp, own, pretrained, solved
from trainer.models.linear import Linear
from trainer.models.naive import SeasonalNaive
from trainer.models.network import Network
from trainer.models.smoothing import Smoothing
from trainer.models.spec import Spec
from trainer.models.trees import Trees
from trainer.tensorflow_import import keras, tf


@dataclass(frozen=True)
class Kind:
    build: Callable[[Spec], Any]
    # In place of gradient descent: assigns the model's frozen variables from a sample's inputs and target.
    solve: Callable[[Any, Spec, dict[str, Array], Array], None] | None = None
    pretrained: bool = False  # its first weights compete with the trained ones, as epoch 0


_KINDS = {
    "lstm": Kind(lstm.build),
    "mlp": Kind(mlp.build),
    "forecaster": Kind(forecaster.build),
    "pretrained": Kind(pretrained.build, pretrained=True),
    "trees": Kind(Trees.model, solved.solve),
    # Only as candidates of auto.
    "seasonal naive": Kind(SeasonalNaive.model, solved.solve),
    "smoothing": Kind(Smoothing.model, solved.solve),
    "linear": Kind(Linear.model, solved.solve),
    "cropped forecaster": Kind(cropped.build),
}


def kind_of(job: Job) -> Kind:
    return _KINDS.get(job.model_kind, Kind(own.build))


def build(job: Job, preprocessing: Preprocessing, source: Any = None, portable: bool = False) -> Network:
    """The job's model with its first weights. A `portable` one runs on any CPU, in float32."""
    if job.model_kind == "auto":
        networks = {each.name: build(each.job, preprocessing, each.source, portable) for each in source}
        return blend.of(job, networks, {each.name: each.weight for each in source})
    policy = keras.config.dtype_policy()
    keras.utils.set_random_seed(job.train.seed)
    keras.config.set_dtype_policy("float32" if portable else job.train.precision)
    try:
        spec = Spec.of(job, preprocessing, source)
        model = ensemble.of([kind_of(job).build(spec) for _ in range(job.model.members)], spec)
    finally:
        keras.config.set_dtype_policy(policy)
    if portable or job.train.xla:  # XLA cannot compile the cuDNN op
        for layer in model._flatten_layers():
            if hasattr(layer, "use_cudnn"):
                layer.use_cudnn = False
    return Network(model, spec)


def portable(network: Network) -> Network:
    """The network itself if it runs on any CPU in float32, or else a copy that does."""
    if network.job.train.precision == "float32" and not tf.config.get_visible_devices("GPU"):
        return network
    with tf.device("CPU"):
        copy = build(network.job, network.preprocessing, network.spec.source, portable=True)
    copy.assign(network.weights())
    return copy
