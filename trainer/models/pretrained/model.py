"""This module makes a Keras model of Chronos-2: frozen, with LoRA adapters, or with all its weights trainable."""

from collections.abc import Mapping
from typing import Any

from trainer.models.outputs import mean_under
from trainer.models.pretrained import horizon
from trainer.models.pretrained.network import Transformer, leading_unknown
from trainer.models.pretrained.source import Source
from trainer.models.pretrained.tensors import Adapters, Published
from trainer.models.pretrained.variates import Variates
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras, tf

# This many tokens are computed at once, which keeps the device busy. While training, each takes about 1 MB.
_CPU_TOKENS, _GPU_TOKENS = 768, 6144


def build(spec: Spec) -> Any:
    """Return Chronos-2 as a Keras model, with the weights of `spec.source`."""
    assert spec.source
    layer = Chronos(spec, spec.source)
    model = keras.Model(spec.inputs, layer(spec.inputs))
    model.pieces = layer.pieces
    return model


class Chronos(keras.layers.Layer):  # type: ignore[misc]
    """This layer is the whole pretrained model, from a batch's inputs to scaled outputs."""

    def __init__(self, spec: Spec, source: Source) -> None:
        # Stored weights carry this name, so they are never loaded on top of another source's weights.
        super().__init__(name=f"source-{source.provenance['sha256'][:12]}", autocast=False)
        self._sizes, self._variates, self._shape = source.architecture, Variates(spec), spec.output_shape
        self._levels, self._with_mean = spec.model.quantiles or (0.5,), spec.preprocessing.learns_mean
        train = spec.job.train
        adapt = spec.model.adapt if train.epochs or train.warm_start else None
        self.published = Published(source.path, self._sizes, self._variates.count, trainable=adapt == "all")
        self.adapters = Adapters(self.published) if adapt == "lora" else None
        self._forecast = horizon.both_ways if spec.model.effort == "best" and not adapt else horizon.forecast
        self.for_gpu = bool(tf.config.get_visible_devices("GPU"))  # off in the copy that is exported
        self.built = True

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        """Return a symbolic output, so that Keras need not trace the network to learn its shape."""
        return keras.KerasTensor((None, *self._shape))

    def pieces(self, inputs: Mapping[str, Any]) -> Any:
        """Cut a batch into pieces that fit in memory, and return their example numbers as a RaggedTensor.

        Examples with pasts of similar length go into the same piece.
        """
        past, future = self._variates(inputs)
        steps = tf.minimum(past.shape[-1] - leading_unknown(past), self._sizes.context)
        tokens = self._variates.count * ((steps + min(future.shape[-1], self._sizes.horizon)) // self._sizes.patch + 2)
        order = tf.argsort(tokens, stable=True)
        budget = _GPU_TOKENS if self.for_gpu else _CPU_TOKENS
        piece = tf.unique(tf.cumsum(tf.gather(tokens, order), exclusive=True) // budget).idx
        return tf.RaggedTensor.from_value_rowids(order, piece, validate=False)

    def call(self, inputs: Mapping[str, Any], training: bool = False) -> Any:
        """Forecast a batch piece by piece. During training, the inputs must already be one of its `pieces`."""
        network = Transformer(
            self._sizes, self.published.tensors() | (self.adapters.tensors() if self.adapters else {})
        )
        past, future = self._variates(inputs)

        def forecast(past: Any, future: Any) -> Any:
            values = self._forecast(network, past, future, self._variates.targets)
            outputs = [horizon.at_levels(values, self._sizes.levels, self._levels)]
            outputs += [mean_under(values, self._sizes.levels)] if self._with_mean else []
            return tf.reshape(self._variates.scaled(tf.concat(outputs, -1)), (-1, *self._shape))

        if training:
            return forecast(past, future)
        pieces = self.pieces(inputs)

        def one(index: Any, outputs: Any) -> tuple[Any, Any]:
            rows = pieces[index]
            with tf.control_dependencies([outputs]):
                values = forecast(tf.gather(past, rows), tf.gather(future, rows))
            return index + 1, tf.tensor_scatter_nd_update(outputs, rows[:, None], values)

        begun = (0, tf.zeros((tf.shape(past)[0], *self._shape)))
        return tf.while_loop(lambda index, _: index < pieces.nrows(tf.int32), one, begun, parallel_iterations=1)[1]
