"""This package scores forecasts against their actual values, and compares a model with simple baselines.

Start with `evaluate.py`, which scores a model on a part. `metrics.py` defines each metric from sums that add up over
batches and workers, and `scorer.py` keeps those sums.
"""
