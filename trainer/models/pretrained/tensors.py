"""These layers hold the network's weights as Keras variables: the published ones, and LoRA's (Hu et al. 2021)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from trainer.codec import Array
from trainer.models.pretrained.architecture import Architecture
from trainer.tensorflow_import import keras, tf

_RANK, _GAIN = 8, 2.0  # the rank that Chronos-2's authors use, and their alpha divided by that rank
_ADAPTED = re.compile(r"(.*self_attention\.\w+|output_patch_embedding\.output_layer)\.weight")
_OVER_VARIATES = re.compile(r"(.*layer\.1\.self_attention)\.(\w)\.weight")


def _read(path: Path, name: str) -> Array:
    with safe_open(path, "np") as file:  # anew for each, so that the mapped file does not count as our memory
        return np.asarray(file.get_tensor(name), np.float32)


def _published(path: Path, sizes: Architecture, variates: int) -> Iterator[tuple[str, Array]]:
    """Yield each published tensor with its name.

    A lone variate attends only to itself, so the four matrices of the attention over variates then become one, `vo`.
    """
    for name in sizes.shapes():
        if variates > 1 or not (match := _OVER_VARIATES.fullmatch(name)):
            yield name, _read(path, name)
        elif match[2] == "o":
            yield f"{match[1]}.vo.weight", _read(path, name) @ _read(path, f"{match[1]}.v.weight")


def _is_matrix(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and name != "shared.weight"


class Published(keras.layers.Layer):  # type: ignore[misc]
    """This layer holds the published weights, which are frozen unless `trainable` is set."""

    def __init__(self, path: Path, sizes: Architecture, variates: int, trainable: bool) -> None:
        super().__init__(name="published", trainable=trainable)
        self.from_source = not trainable
        for name, value in _published(path, sizes, variates):
            dtype = self.compute_dtype if self.from_source and _is_matrix(name, value.shape) else "float32"
            first = tf.cast(value, dtype)
            self.add_weight(value.shape, lambda *_, first=first, **__: first, dtype, autocast=False, name=name)
        self.built = True

    def tensors(self) -> dict[str, Any]:
        """Return the weights by name, with the matrices in the compute dtype and the rest in float32."""
        return {
            each.name: tf.cast(each.value, self.compute_dtype if _is_matrix(each.name, each.shape) else "float32")
            for each in self.weights
        }


class Adapters(keras.layers.Layer):  # type: ignore[misc]
    """This layer holds LoRA's matrices, whose product `up @ down` is added to some of the published ones.

    `up` starts at zero, so the first forecast is that of the untuned model.
    """

    def __init__(self, published: Published) -> None:
        super().__init__(name="lora")
        for each in published.weights:
            if match := _ADAPTED.fullmatch(each.name):
                outputs, inputs = each.shape
                drawn = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
                self.add_weight((_RANK, inputs), drawn, autocast=False, name=f"{match[1]}.down")
                self.add_weight((outputs, _RANK), "zeros", autocast=False, name=f"{match[1]}.up")
        self.built = True

    def tensors(self) -> dict[str, Any]:
        """Return the matrices by name, in the compute dtype, with LoRA's gain applied to each `up`."""
        return {
            each.name: tf.cast(each.value * _GAIN if each.name.endswith(".up") else each.value, self.compute_dtype)
            for each in self.weights
        }
