"""A solved model is fitted in one go on a sample of the training examples, without gradient descent."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from trainer import internals
from trainer.codec import Array
from trainer.data import hashing
from trainer.models.spec import Spec
from trainer.pipeline.datasets import as_tensors
from trainer.pipeline.gather import Batch
from trainer.tensorflow_import import keras

_BATCH, _VALUES = 1024, 1 << 25


@dataclass(frozen=True)
class TrainingSample:
    """A TrainingSample is a seeded choice of scaled examples. They come in batches, so it need not fit in memory."""

    size: int
    width: int  # the values in one example
    draw: Callable[[int], Iterable[Batch]]  # yields that many of the examples, each with its "target"

    @classmethod
    def of(cls, examples: Batch, seed: int = 0) -> Self:
        """Return a sample of examples that are in memory."""
        size = len(examples["target"])

        def draw(most: int) -> Iterator[Batch]:
            for rows in np.split(hashing.sample(size, most, seed), range(_BATCH, most, _BATCH)):
                yield {name: each[rows] for name, each in examples.items()}

        return cls(size, sum(each[:1].size for each in examples.values()), draw)

    def at_most(self, examples: int, values: int = _VALUES) -> Self:
        """Return a sample with no more than these many examples and values, but with one example at least."""
        return replace(self, size=max(min(self.size, examples, values // self.width), 1))

    def applied(self, spec: Spec, function: Callable[[Mapping[str, Any]], Any]) -> Iterator[tuple[Batch, list[Array]]]:
        """Yield each batch with `function` of its inputs, as arrays."""
        for batch in self.draw(self.size):
            results = function(as_tensors({name: batch[name] for name in spec.fields}, spec.fields))
            yield batch, [each.numpy() for each in results]


class Solved(keras.layers.Layer):  # type: ignore[misc]
    """A Solved layer is a whole model: `call` takes all the inputs, and `solve` fits its weights."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(dtype="float32", autocast=False, trainable=False)
        self.spec, self.seed = spec, spec.job.train.seed
        self.built = True

    @classmethod
    def model(cls, spec: Spec) -> Any:
        """Return a Keras model that consists of one such layer."""
        return keras.Model(spec.inputs, cls(spec)(spec.inputs))

    def learnt(self, name: str, *shape: int) -> Any:
        """Add and return a weight of zeros, for `solve` to assign."""
        return self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)

    def compute_output_shape(self, _: Any) -> tuple[int | None, ...]:
        """Return `spec.output_shape` with a batch axis."""
        return (None, *self.spec.output_shape)

    def solve(self, sample: TrainingSample) -> None:
        """Learn from as many of the examples as the model needs."""
        raise NotImplementedError


def members_of(model: Any) -> list[Solved]:
    """Return a model's solved layers, one for each member, each with a seed of its own."""
    layers = [each for each in internals.layers_in(model) if isinstance(each, Solved)]
    for number, layer in enumerate(layers):
        layer.seed = layer.spec.job.train.seed + number
    return layers
