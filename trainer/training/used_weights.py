"""This module picks the weights that a step reads, sends and writes: all, except for a lazy embedding's unused rows.

Large embeddings are lazy under `lazy_adam`. The optimizer then holds all weights as the rows of one matrix, since rows
are quick to gather: first the weights that every step uses, padded, and then the rows of each embedding.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.codec import Array, Weights
from trainer.models.layers import WIDEST
from trainer.models.network import Network
from trainer.tensorflow_import import tf


class UsedWeights:
    """UsedWeights map a network's trainable weights to the optimizer's layout, and find the rows that a step uses."""

    def __init__(self, network: Network, replicas: int) -> None:
        self._network, self._replicas = network, replicas
        self._examples = -(-network.job.train.batch_size // replicas)
        rows = [-(-network.eager.size // WIDEST), *(layer.input_dim for layer in network.lazy.values())]
        self._starts = np.cumsum(rows).tolist()  # of each embedding, and the end

    def pack(self, weights: Weights) -> Array:
        """Return the trainable weights as one vector or, with lazy embeddings, as one matrix."""
        network = self._network
        if not network.lazy:
            return network.trainable.pack(weights)
        always = np.pad(network.eager.pack(weights), (0, -network.eager.size % WIDEST)).reshape(-1, WIDEST)
        return np.concatenate([always, *(weights[name] for name in network.lazy)])

    def unpack(self, packed: Array) -> Weights:
        """Return the weights by name, undoing `pack`."""
        network = self._network
        always, *tables = np.split(packed, self._starts[:-1])
        return network.eager.unpack(always.ravel()[: network.eager.size]) | dict(zip(network.lazy, tables, strict=True))

    def codes(self, batch: Mapping[str, Any]) -> list[Any]:
        """Return the sorted codes that this replica's examples use, for each lazy embedding.

        Code 0 is always added, so that the rows do not depend on whether a batch is padded with filler examples.
        """
        found = []
        for layer in self._network.lazy.values():
            given = tf.ensure_shape(batch[layer.lazy_input], (self._examples, *batch[layer.lazy_input].shape[1:]))
            found.append(tf.sort(tf.pad(tf.reshape(given, [-1]), [[1, 0]])))
        return found

    def places(self, codes: list[Any]) -> Any:
        """Return the rows of the matrix that a step with these codes uses, or None if it uses all weights."""
        rows = [start + each for start, each in zip(self._starts, codes, strict=False)]
        return tf.concat([tf.range(self._starts[0]), *rows], 0) if rows else None

    def outgoing(self, gradient: Any, codes: list[Any], replica: Any) -> list[Any]:
        """Return this replica's gradient as vectors for the all-reduce.

        Each replica puts its embedding rows and their codes in a range of its own, so that the sum keeps them apart.
        """
        always, *tables = self._network.split_used(gradient, codes)
        own = tf.one_hot(replica, self._replicas)[:, None, None]
        rows = (
            tf.concat([tf.cast(each[:, None], tf.float32), table], 1) for each, table in zip(codes, tables, strict=True)
        )
        return [always, *(tf.reshape(own * each, [-1]) for each in rows)]

    def incoming(self, sums: list[Any]) -> tuple[Any, Any]:
        """Return the gradient of all replicas, from the summed vectors of `outgoing`, and its `places`."""
        gradients, codes = sums[:1], []
        for flat in sums[1:]:
            rows = tf.reshape(flat, [-1, 1 + WIDEST])
            distinct, which = tf.unique(tf.cast(rows[:, 0], tf.int32))
            gradients.append(tf.reshape(tf.math.unsorted_segment_sum(rows[:, 1:], which, tf.size(distinct)), [-1]))
            codes.append(distinct)
        return tf.concat(gradients, 0), self.places(codes)


def read(variable: Any, places: Any) -> Any:
    """Return these rows of a variable as one vector, or the whole variable if `places` is None."""
    if places is None:
        return tf.identity(variable)
    return tf.reshape(tf.raw_ops.ResourceGather(resource=variable.handle, indices=places, dtype=tf.float32), [-1])


def write(variable: Any, places: Any, values: Any) -> None:
    """Assign a vector to these rows of a variable, or to the whole variable if `places` is None."""
    if places is None:
        variable.assign(values)
    else:
        tf.raw_ops.ResourceScatterUpdate(
            resource=variable.handle, indices=places, updates=tf.reshape(values, [-1, WIDEST])
        )
