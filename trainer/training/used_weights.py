"""The weights that a step reads, sends and writes: all of them or, under `lazy_adam`, only some of a large embedding.

They are one vector, of the weights that every step uses and then the rows of each lazy embedding.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.models.network import Network
from trainer.tensorflow_import import tf


class UsedWeights:
    def __init__(self, network: Network, replicas: int) -> None:
        self._network, self._replicas = network, replicas
        self._examples = -(-network.job.train.batch_size // replicas)
        sizes = dict(zip(network.trainable.variables, network.trainable.sizes, strict=True))
        self._starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
        if network.lazy:
            self._always = np.concatenate(
                [self._starts[name] + np.arange(sizes[name]) for name in network.eager.variables]
            )

    def codes(self, batch: Mapping[str, Any]) -> list[Any]:
        """For each lazy embedding, those of this replica's examples in order. With 0, which fillers have or not."""
        found = []
        for layer in self._network.lazy.values():
            given = tf.ensure_shape(batch[layer.lazy_input], (self._examples, *batch[layer.lazy_input].shape[1:]))
            found.append(tf.sort(tf.pad(tf.reshape(given, [-1]), [[1, 0]])))
        return found

    def places(self, codes: list[Any]) -> Any:
        """In the vector of all trainable weights; None for all of it."""
        rows = [
            tf.reshape(self._starts[name] + tf.cast(each[:, None], tf.int64) * width + np.arange(width), [-1])
            for (name, layer), each in zip(self._network.lazy.items(), codes, strict=True)
            for width in [layer.output_dim]
        ]
        return tf.concat([self._always, *rows], 0) if rows else None

    def outgoing(self, gradient: Any, codes: list[Any], replica: Any) -> list[Any]:
        """Vectors to sum over the replicas. Each puts its rows and their codes in a stretch of its own."""
        always, *tables = self._network.split_used(gradient, codes)
        own = tf.one_hot(replica, self._replicas)[:, None, None]
        rows = (
            tf.concat([tf.cast(each[:, None], tf.float32), table], 1) for each, table in zip(codes, tables, strict=True)
        )
        return [always, *(tf.reshape(own * each, [-1]) for each in rows)]

    def incoming(self, sums: list[Any]) -> tuple[Any, Any]:
        """The gradient of all replicas, and its places."""
        gradients, codes = sums[:1], []
        for layer, flat in zip(self._network.lazy.values(), sums[1:], strict=True):
            rows = tf.reshape(flat, [-1, 1 + layer.output_dim])
            distinct, which = tf.unique(tf.cast(rows[:, 0], tf.int32))
            gradients.append(tf.reshape(tf.math.unsorted_segment_sum(rows[:, 1:], which, tf.size(distinct)), [-1]))
            codes.append(distinct)
        return tf.concat(gradients, 0), self.places(codes)


def read(variable: Any, places: Any) -> Any:
    if places is None:
        return tf.identity(variable)
    return tf.raw_ops.ResourceGather(resource=variable.handle, indices=places, dtype=tf.float32)


def write(variable: Any, places: Any, values: Any) -> None:
    if places is None:
        variable.assign(values)
    else:
        tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=places, updates=values)
