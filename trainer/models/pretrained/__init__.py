"""This package runs Chronos-2, a pretrained forecaster, in TensorFlow.

Start with `model.py`, which makes a Keras model of it. `source.py` fetches the weights, and `network.py` is the
transformer itself. A *variate* is one column over time.
"""
