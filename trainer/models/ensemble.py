"""An ensemble is several models with different initial weights. Each trains on its own loss, and they are averaged."""

from typing import Any

from trainer.models.spec import Spec
from trainer.tensorflow_import import keras, tf


class Members(keras.layers.Layer):  # type: ignore[misc]
    """This layer stacks the members' outputs during training, and averages them otherwise."""

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        """Return the shape of one member's output."""
        return shapes[0]

    def call(self, outputs: list[Any], training: bool = False) -> Any:
        """Return the outputs stacked on a new first axis if `training`, or else their mean."""
        return tf.stack(outputs) if training else tf.add_n(outputs) / len(outputs)


def of(members: list[Any], spec: Spec) -> Any:
    """Return one Keras model that runs all the members. A single member is returned as it is."""
    if len(members) == 1:
        return members[0]
    return keras.Model(spec.inputs, Members(dtype="float32")([member(spec.inputs) for member in members]))


def members_outputs(outputs: Any, spec: Spec) -> list[Any]:
    """Return each member's outputs, from what the model gives while it trains."""
    return list(tf.unstack(outputs, spec.model.members)) if spec.model.members > 1 else [outputs]
