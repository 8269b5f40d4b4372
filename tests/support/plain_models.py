"""Models whose results can be worked out by hand, or that tell what they were given."""

import os

import keras
import tensorflow as tf

from trainer.models import lstm


def line(spec):
    """y = w * x, from w = 0."""
    return keras.Model(
        spec.inputs, keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")(spec.inputs["features"])
    )


class Spy(keras.layers.Layer):
    def call(self, outputs, ids, training=False):
        def note(values):
            with open(f"{os.environ['SPY_FOLDER']}/{os.getpid()}", "ab") as file:
                return file.write(values.tobytes())

        if training:
            tf.numpy_function(note, [ids], tf.int64)
        return outputs


def spied_lstm(spec):
    """Appends the first static input of each training example to a file of its process."""
    model = lstm.build(spec)
    return keras.Model(spec.inputs, Spy()(model(spec.inputs), spec.inputs["static"][:, 0]))


FIRST_SLOPES = []


def random_line(spec):
    slope = keras.layers.Dense(1, use_bias=False)
    model = keras.Model(spec.inputs, slope(spec.inputs["features"]))
    FIRST_SLOPES.append(slope.kernel.numpy().item())
    return model
