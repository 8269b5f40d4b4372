"""These Keras layers stand in for the stock ones, to be faster or to give the same result on any number of replicas."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from trainer.tensorflow_import import keras, tf

WIDEST = 32  # the greatest width of an embedding; only one of this width can be lazy


@dataclass(frozen=True)
class ReplicaShare:
    """A ReplicaShare tells the layers which slots of the batch and which embedding rows this replica has."""

    first_slot: Any  # in the global batch
    rows: Mapping[int, tuple[Any, Any]]  # by the id() of a lazy embedding: the codes in use, in order, and their rows


replica_share: ContextVar[ReplicaShare | None] = ContextVar("replica_share", default=None)  # set while a step is traced


class Dense(keras.layers.Dense):  # type: ignore[misc]
    """This Dense layer flattens its inputs to one matrix first, since Keras' gradient is far slower with more axes."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Return the layer's outputs, with the inputs' leading axes."""
        outputs = super().call(tf.reshape(inputs, (-1, inputs.shape[-1])))
        return tf.reshape(outputs, (-1, *inputs.shape[1:-1], self.units))


class Dropout(keras.layers.Dropout):  # type: ignore[misc]
    """This Dropout layer draws one mask for the global batch, so that any number of replicas gives the same result."""

    def __init__(self, rate: float, batch: int) -> None:
        super().__init__(rate)
        self._batch = batch

    def call(self, inputs: Any, training: bool = False) -> Any:
        """Apply this replica's slots of the global mask during training."""
        if not (training and self.rate and (share := replica_share.get())):
            return super().call(inputs, training)
        kept = super().call(tf.ones((self._batch, *inputs.shape[1:]), inputs.dtype), training)
        return inputs * tf.gather(kept, tf.minimum(share.first_slot + tf.range(tf.shape(inputs)[0]), self._batch - 1))


class Embedding(keras.layers.Embedding):  # type: ignore[misc]
    """This Embedding layer can be lazy: a training step then reads and updates only the rows that it uses.

    `lazy_input` asks for that, and names the input that holds the codes.
    """

    def __init__(self, codes: int, lazy_input: str | None = None) -> None:
        super().__init__(codes, min(WIDEST, round(1.6 * codes**0.56)))
        self.lazy_input = lazy_input if self.output_dim == WIDEST else None

    def call(self, inputs: Any) -> Any:
        """Return the embedding of each code."""
        if not (self.lazy_input and (share := replica_share.get())):
            return super().call(inputs)
        codes, rows = share.rows[id(self)]
        places = tf.reshape(tf.searchsorted(codes, tf.reshape(inputs, [-1])), tf.shape(inputs))
        return tf.cast(tf.gather(rows, places), self.compute_dtype)
