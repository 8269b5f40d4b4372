"""This package holds every kind of model, the loss, and the graph that runs a finished model on raw columns.

Start with `build.py`, which turns a `Spec` into a `Network`: one Keras model that works on scaled numbers. Then read
`predictor.py`, which blends networks and gives outputs in real units. A *solved* model, such as the trees, is fitted in
one go and not by gradient descent.
"""
