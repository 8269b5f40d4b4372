"""This module names a Keras model's variables, and packs them into flat vectors."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from trainer import internals
from trainer.codec import Array, Weights
from trainer.tensorflow_import import tf

# trainable: changed by the optimizer. state: changed by the model, as batch normalisation's means are.
# frozen: of a layer that is not trainable. source: frozen, and loaded from `model.source`. seed: dropout's.
Role = Literal["trainable", "state", "frozen", "source", "seed"]


def named_variables(model: Any) -> dict[str, tuple[Any, Role]]:
    """Return each variable with its role, in the model's order. Its name is the path of layers that leads to it."""
    found: dict[int, tuple[str, Role]] = {}
    for name, variable, role in _walk(model, "", "state"):
        found.setdefault(id(variable), (name, role))
    names = _unique([found[id(each)][0] for each in model.variables])
    return {name: (each, found[id(each)][1]) for name, each in zip(names, model.variables, strict=True)}


def _walk(layer: Any, path: str, role: Role) -> Iterator[tuple[str, Any, Role]]:
    if role != "source":
        role = "source" if getattr(layer, "from_source", False) else role if layer.trainable else "frozen"
    children = internals.children_of(layer)
    for name, child in zip(_unique([_stable_name(child) for child in children]), children, strict=True):
        yield from _walk(child, f"{path}{name}/", role)
    for variable in layer.variables:  # a child's were found first
        own = "seed" if variable.name == "seed_generator_state" else "trainable" if variable.trainable else role
        yield path + re.sub(r"^variable_\d+$", "variable", variable.name), variable, own


def _stable_name(layer: Any) -> str:
    """Return a layer's name without the number that Keras adds, which depends on what the process built before."""
    stem = re.sub(r"_\d+$", "", layer.name)
    return stem if stem.replace("_", "") == type(layer).__name__.replace("_", "").lower() else str(layer.name)


def _unique(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}:{seen[name]}")
    return unique


@dataclass(frozen=True)
class Packed:
    """Packed lays variables out as one float32 vector, so that a step needs one all-reduce and one update."""

    variables: Mapping[str, Any]

    @property
    def sizes(self) -> list[int]:
        """The number of values in each variable."""
        return [math.prod(each.shape) for each in self.variables.values()]

    @property
    def size(self) -> int:
        """The length of the vector."""
        return sum(self.sizes)

    def pack(self, weights: Weights) -> Array:
        """Return these variables' entries in `weights` as one vector."""
        return np.concatenate([np.zeros(0), *(weights[name].ravel() for name in self.variables)], dtype=np.float32)

    def unpack(self, flat: Array) -> Weights:
        """Cut a vector into arrays by name, each in its variable's shape."""
        pieces = np.split(flat, np.cumsum(self.sizes)[:-1]) if self.variables else []
        return {
            name: piece.reshape(each.shape) for (name, each), piece in zip(self.variables.items(), pieces, strict=True)
        }

    def split(self, flat: Any) -> list[Any]:
        """Cut a flat tensor into one tensor for each variable, in that variable's shape and dtype."""
        pieces = tf.split(flat, self.sizes) if self.variables else []
        return [
            tf.cast(tf.reshape(piece, each.shape), each.dtype)
            for piece, each in zip(pieces, self.variables.values(), strict=True)
        ]

    def constrained(self, flat: Any) -> Any:
        """Return the flat tensor with each variable's Keras constraint applied to its part."""
        if not any(each.constraint for each in self.variables.values()):
            return flat
        values = zip(self.variables.values(), self.split(flat), strict=True)
        return tf.concat(
            [tf.reshape(each.constraint(value) if each.constraint else value, [-1]) for each, value in values], 0
        )
