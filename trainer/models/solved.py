"""Models that are fitted in one go on a sample of the training examples, without gradient descent."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.models.spec import Spec
from trainer.pipeline.datasets import as_tensors
from trainer.tensorflow_import import keras

_BATCH = 1024


class Solved(keras.layers.Layer):  # type: ignore[misc]
    """A whole model as one layer: `call` takes all inputs, and `solve` assigns what it has learnt."""

    workers = 1  # So many can share the work of `solve`.

    def __init__(self, spec: Spec) -> None:
        super().__init__(dtype="float32", autocast=False, trainable=False)
        self.spec, self.seed = spec, spec.job.train.seed
        self.built = True

    @classmethod
    def model(cls, spec: Spec) -> Any:
        return keras.Model(spec.inputs, cls(spec)(spec.inputs))

    def learnt(self, name: str, *shape: int) -> Any:
        return self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)

    def compute_output_shape(self, _: Any) -> tuple[int | None, ...]:
        return (None, *self.spec.output_shape)

    def solve(self, inputs: Mapping[str, Array], target: Array, team: Team) -> None:
        """Learn from a sample of scaled examples. Only the chief is sure to have the whole result."""
        raise NotImplementedError


def solve(model: Any, sample: Callable[[], dict[str, Array]], team: Team) -> None:
    """Fit a model's solved layers, each with a seed of its own. Only workers that take part draw the sample."""
    layers = [each for each in model._flatten_layers() if isinstance(each, Solved)]
    inputs = sample() if team.rank < layers[0].workers else {"target": np.zeros(0)}
    target = inputs.pop("target")
    for index, layer in enumerate(layers):
        layer.seed = layer.spec.job.train.seed + index
        if layer.workers > 1:
            layer.solve(inputs, target, team)
        else:
            team.from_chief(partial(layer.solve, inputs, target, Team()))


def batches(
    spec: Spec, function: Callable[[Mapping[str, Any]], Any], inputs: Mapping[str, Array], rows: Array
) -> Iterator[tuple[Array, list[Array]]]:
    """The tensors that a function makes of these examples' inputs, a batch at a time."""
    for first in range(0, len(rows), _BATCH):
        chosen = rows[first : first + _BATCH]
        results = function(as_tensors({name: inputs[name][chosen] for name in spec.fields}, spec.fields))
        yield chosen, [each.numpy() for each in results]
