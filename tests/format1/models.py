"""Own models of the pinned tests."""

import keras


def _model(spec, *layers):
    hidden = spec.inputs["features"]
    for layer in layers:
        hidden = layer(hidden)
    return keras.Model(spec.inputs, keras.layers.Dense(1)(hidden))


def frozen(spec):
    """Trainable, frozen and moving weights take turns, so that a wrong order of stored weights shows."""
    normalise = [keras.layers.BatchNormalization(momentum=0.8)] * getattr(spec.model, "normalise", True)
    first = keras.layers.Dense(4, use_bias=not normalise)  # that bias' gradient would be nothing but rounding noise
    return _model(spec, first, *normalise, keras.layers.Dense(4, "tanh", trainable=False))


def regularised(spec):
    return _model(spec, keras.layers.Dense(4, "tanh", kernel_regularizer=keras.regularizers.L2(0.3)))


def rounding(spec):
    """In bfloat16 a number near 400 is a multiple of 2, so this model learns far less than in float32."""
    return _model(spec, keras.layers.Rescaling(1, 400), keras.layers.ReLU(), keras.layers.Rescaling(1, -400))
