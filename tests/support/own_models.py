"""Models as users write them, for `model.kind`."""

import math
import random
import threading

import keras


def normalised(spec):
    """Takes only some of the inputs, and has state and a setting of its own."""
    hidden = keras.layers.BatchNormalization(momentum=0.5)(spec.inputs["features"])
    hidden = keras.layers.Dropout(spec.model.dropout)(keras.layers.Dense(spec.model.width, "tanh")(hidden))
    return keras.Model(spec.inputs["features"], keras.layers.Dense(math.prod(spec.output_shape))(hidden))


def ignoring_some(spec):
    return keras.Model(spec.inputs, keras.layers.Dense(1)(spec.inputs["features"]))


def sequential(spec):
    return keras.Sequential([keras.layers.Dense(1)])


def interrupted(spec):
    """Is `sequential`, built while another thread draws a number, as a cloud's client does before it retries."""
    (other := threading.Thread(target=random.random)).start()
    other.join()
    return sequential(spec)


def with_own_seed(spec):
    keras.utils.set_random_seed(5)
    return interrupted(spec)


def with_own_input(spec):
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])


class _Subclass(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, inputs):
        return self.dense(inputs["features"])


def subclassed(spec):
    return _Subclass()


def too_wide(spec):
    return keras.Sequential([keras.layers.Dense(5)])


def broken(spec):
    return spec.inputs["nothing"]


def no_model(spec):
    return spec


def ending(spec):
    """A classifier whose last layer has `model.outputs` and `model.activation`, compiled as `model.compile` says."""
    last = keras.layers.Dense(spec.model.outputs, spec.model.activation)
    model = keras.Sequential([keras.Input(spec.inputs["features"].shape[1:]), last])
    if settings := getattr(spec.model, "compile", None):
        model.compile(**(settings | {"loss": _LOSSES.get(str(settings["loss"]), settings["loss"])}))
    return model


_LOSSES = {
    "lopsided": lambda true, given: keras.ops.mean(keras.ops.maximum(9 * (true - given), given - true)),
    "root": lambda true, given: keras.ops.sqrt(keras.ops.mean((true - given) ** 2)),
}
