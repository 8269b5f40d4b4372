"""A solved model is fitted in one go on a sample of the training examples, without gradient descent."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trainer.codec import Array
from trainer.models.spec import Spec
from trainer.pipeline.datasets import as_tensors
from trainer.tensorflow_import import keras

_BATCH = 1024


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

    def solve(self, inputs: Mapping[str, Array], target: Array) -> None:
        """Learn from a sample of scaled examples."""
        raise NotImplementedError


def solve(model: Any, sample: Mapping[str, Array]) -> None:
    """Fit a model's solved layers, each with a seed of its own."""
    inputs = {name: values for name, values in sample.items() if name != "target"}
    for index, layer in enumerate(each for each in model._flatten_layers() if isinstance(each, Solved)):
        layer.seed = layer.spec.job.train.seed + index
        layer.solve(inputs, sample["target"])


def batches(
    spec: Spec, function: Callable[[Mapping[str, Any]], Any], inputs: Mapping[str, Array], rows: Array
) -> Iterator[tuple[Array, list[Array]]]:
    """Yield, a batch at a time, the numbers of some of these rows and `function` of their inputs, as arrays."""
    for first in range(0, len(rows), _BATCH):
        chosen = rows[first : first + _BATCH]
        results = function(as_tensors({name: inputs[name][chosen] for name in spec.fields}, spec.fields))
        yield chosen, [each.numpy() for each in results]
