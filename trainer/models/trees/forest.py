"""This module runs scikit-learn's boosted trees as TensorFlow operations.

A tree is two matrices (Nakandala et al. 2020): all its splits are tested at once, and a row lies in the leaf whose
path agrees with every answer. Recent GPUs round the factors of a matrix product to 10 bits, so only -1, 0 and 1 go
into one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer import internals
from trainer.codec import Array
from trainer.tensorflow_import import keras, tf

LEAVES = 32
_LARGEST = np.finfo(np.float32).max
_SHAPES = {  # of the arrays that describe one tree
    "column": (LEAVES - 1,),  # for each split: twice its column's index, plus 1 if a missing value goes right
    "threshold": (LEAVES - 1, 1),
    "path": (LEAVES, LEAVES - 1),  # to each leaf: 1 where it goes left, -1 where it goes right
    "value": (1, LEAVES),
}
Booster = dict[str, Array]  # A booster's trees are held as plain arrays, which can be sent to another worker.


class Forest(keras.layers.Layer):  # type: ignore[misc]
    """A Forest holds up to `trees` trees as Keras weights, so that they are stored like those of any other model."""

    def __init__(self, trees: int, outputs: int) -> None:
        super().__init__(dtype="float32", trainable=False)
        shapes = {
            "used": (),
            "start": (outputs, 1),
            "output": (trees,),  # the output that each tree adds to
        } | {name: (trees, *shape) for name, shape in _SHAPES.items()}
        self.tables = {
            name: self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)
            for name, shape in shapes.items()
        }

    def predict(self, columns: Any) -> Any:
        """Return the sums of the trees, [outputs, rows], for columns of the shape [width, rows]."""
        tables = {name: tf.convert_to_tensor(each) for name, each in self.tables.items()}
        missing, columns = tf.math.is_nan(columns), tf.clip_by_value(columns, -_LARGEST, _LARGEST)
        sides = tf.stack([tf.where(missing, side, columns) for side in (-np.inf, np.inf)], 1)
        sides = tf.reshape(sides, (2 * columns.shape[0], -1))

        def add(index: Any, total: Any) -> tuple[Any, Any]:
            output, column, threshold, path, value = (
                tf.gather(tables[name], index) for name in ("output", "column", "threshold", "path", "value")
            )
            left = tf.cast(tf.gather(sides, tf.cast(column, tf.int32)) <= threshold, tf.float32)
            reached = tf.nn.relu(path @ left + (1 - tf.reduce_sum(tf.nn.relu(path), -1, keepdims=True)))
            leaf = tf.reduce_sum(tf.transpose(value) * reached, 0, keepdims=True)
            return index + 1, tf.tensor_scatter_nd_add(total, [[tf.cast(output, tf.int32)]], leaf)

        used, start = tf.cast(tables["used"], tf.int32), tables["start"] + tf.zeros_like(columns[:1])
        return tf.while_loop(lambda index, _: index < used, add, (0, start), parallel_iterations=1)[1]

    def take(self, boosters: Sequence[Booster], start: Array) -> None:
        """Replace the forest's trees by those of these boosters. An output without a booster stays at `start`."""
        start = np.array(start, np.float32)
        for each in boosters:
            start[each["outputs"]] = each["start"]
        self.tables["start"].assign(start[:, None])
        for name in ("output", "column", "threshold", "path", "value"):
            trees, table = np.concatenate([each[name] for each in boosters]), self.tables[name]
            table.assign(np.concatenate([trees, np.zeros((table.shape[0] - len(trees), *table.shape[1:]))]))
        self.tables["used"].assign(len(trees))


def as_booster(model: Any, outputs: Sequence[int]) -> Booster:
    """Return a fitted `HistGradientBoosting` model as arrays. Its raw predictions go to these outputs."""
    trees, start = internals.boosted_trees(model)
    tables = {name: np.zeros((len(trees), *shape), np.float32) for name, shape in _SHAPES.items()}
    for index, nodes in enumerate(trees):
        _copy(nodes, *(each[index] for each in tables.values()))
    ends = {"outputs": np.array(outputs, int), "start": start}
    return tables | ends | {"output": np.resize(ends["outputs"], len(trees))}


def _copy(nodes: Array, column: Array, threshold: Array, path: Array, value: Array) -> None:
    """Write one scikit-learn tree into the four arrays that describe it."""
    is_leaf = nodes["is_leaf"].astype(bool)
    splits, leaves = nodes[~is_leaf], nodes[is_leaf]
    column[: len(splits)] = 2 * splits["feature_idx"] + 1 - splits["missing_go_to_left"]
    exact = np.minimum(splits["num_threshold"], _LARGEST)
    rounded = exact.astype(np.float32)  # downwards, so that float32 values fall on the same side
    threshold[: len(splits), 0] = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    paths = np.zeros((len(nodes), LEAVES - 1), np.float32)
    for place, node in enumerate(np.flatnonzero(~is_leaf)):  # a node comes before its children
        children = [nodes["left"][node], nodes["right"][node]]
        paths[children] = paths[node]
        paths[children, place] = 1, -1
    path[: len(leaves)], value[0, : len(leaves)] = paths[is_leaf], leaves["value"]
