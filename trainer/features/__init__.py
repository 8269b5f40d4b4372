"""This package says what a model's inputs are, and how raw columns are scaled and coded to become them.

Start with `inputs.py`, which describes each tensor of a batch as a *field*. `preprocessing.py` then fits a run's
scalers and vocabularies on the training part.
"""
