"""Keras layers that need to know more of a training step than their inputs tell."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from trainer.tensorflow_import import keras, tf

WIDEST = 32  # of an embedding; only one so wide can be lazy


@dataclass(frozen=True)
class ReplicaShare:
    first_slot: Any  # in the global batch
    rows: Mapping[int, tuple[Any, Any]]  # by the id() of a lazy embedding: the codes in use, in order, and their rows


replica_share: ContextVar[ReplicaShare | None] = ContextVar("replica_share", default=None)  # set while a step is traced


class Dense(keras.layers.Dense):  # type: ignore[misc]
    """This is Keras' layer, applied to its inputs as one matrix. With more axes, its gradient is far slower."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Return the layer's outputs, with the inputs' leading axes."""
        outputs = super().call(tf.reshape(inputs, (-1, inputs.shape[-1])))
        return tf.reshape(outputs, (-1, *inputs.shape[1:-1], self.units))


class Dropout(keras.layers.Dropout):  # type: ignore[misc]
    """Every replica draws the mask of the global batch and keeps its slots, so the replicas' number does not count."""

    def __init__(self, rate: float, batch: int) -> None:
        super().__init__(rate)
        self._batch = batch

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not (training and self.rate and (share := replica_share.get())):
            return super().call(inputs, training)
        kept = super().call(tf.ones((self._batch, *inputs.shape[1:]), inputs.dtype), training)
        return inputs * tf.gather(kept, tf.minimum(share.first_slot + tf.range(tf.shape(inputs)[0]), self._batch - 1))


class Embedding(keras.layers.Embedding):  # type: ignore[misc]
    """A lazy one, which knows its input's name, is handed only the rows that a step uses."""

    def __init__(self, codes: int, lazy_input: str | None = None) -> None:
        super().__init__(codes, min(WIDEST, round(1.6 * codes**0.56)))
        self.lazy_input = lazy_input if self.output_dim == WIDEST else None

    def call(self, inputs: Any) -> Any:
        if not (self.lazy_input and (share := replica_share.get())):
            return super().call(inputs)
        codes, rows = share.rows[id(self)]
        places = tf.reshape(tf.searchsorted(codes, tf.reshape(inputs, [-1])), tf.shape(inputs))
        return tf.cast(tf.gather(rows, places), self.compute_dtype)
