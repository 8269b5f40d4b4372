"""This module builds a network of any kind. A new kind needs its traits in `config/kinds.py`, and a line here."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from trainer import internals
from trainer.models import ensemble, forecaster, lstm, mlp, own
from trainer.models.continuation import SeasonalNaive
from trainer.models.linear import Linear
from trainer.models.network import Network
from trainer.models.pretrained import model as pretrained
from trainer.models.smoothing import Smoothing
from trainer.models.spec import Spec
from trainer.models.trees import Trees
from trainer.models.trees.long_run import LongRunTrees
from trainer.models.trees.newcomers import NewcomerTrees
from trainer.tensorflow_import import keras, tf

_BUILDERS: dict[str, Callable[[Spec], Any]] = {
    "lstm": lstm.build,
    "mlp": mlp.build,
    "forecaster": forecaster.build,
    "recent forecaster": forecaster.build_recent,
    "pretrained": pretrained.build,
    "trees": Trees.model,
    "long-run trees": LongRunTrees.model,
    "trees for new series": NewcomerTrees.model,
    "seasonal naive": SeasonalNaive.model,
    "smoothing": Smoothing.model,
    "linear": Linear.model,
}


def build(spec: Spec, portable: bool = False) -> Network:
    """Return a new network with its initial weights. A `portable` one runs on any CPU, in float32."""
    train, policy = spec.job.train, keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32" if portable else train.precision)
    try:
        builder = own.build if spec.kind.own else _BUILDERS[spec.kind.name]
        with internals.own_seeds_for_keras():
            random.seed(train.seed)
            keras.utils.set_random_seed(train.seed)
            members = [builder(spec) for _ in range(spec.model.members)]
            model = ensemble.of(members, spec)
    finally:
        keras.config.set_dtype_policy(policy)
    for layer in internals.layers_in(model):
        if hasattr(layer, "use_cudnn") and (portable or train.xla):  # XLA cannot compile the cuDNN op
            layer.use_cudnn = False
        elif isinstance(layer, keras.layers.LSTM | keras.layers.GRU):
            _without_cudnn_if_masked(layer)
        elif isinstance(layer, pretrained.Chronos) and portable:
            layer.for_gpu = False
    job = getattr(members[0], "own_job", spec.job)
    return Network(model, replace(spec, job=job), getattr(members[0], "own_loss", None))


def _without_cudnn_if_masked(layer: Any) -> None:
    """Make a recurrent layer do without cuDNN when it is given a mask. cuDNN takes padding only on the right."""
    inner_loop = layer.inner_loop

    def checked(sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
        if any(each is not None for each in keras.tree.flatten(mask)):
            layer.use_cudnn = False
        return inner_loop(sequences, initial_state, mask, training)

    layer.inner_loop = checked


def portable(network: Network) -> Network:
    """Return the network itself if it runs on any CPU in float32, or else a copy that does."""
    if network.job.train.precision == "float32" and not tf.config.get_visible_devices("GPU"):
        return network
    with tf.device("CPU"):
        copy = build(network.spec, portable=True)
    copy.assign(network.weights())
    return copy
