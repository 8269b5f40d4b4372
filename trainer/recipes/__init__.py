"""This package holds what each command does, as a short recipe that calls the other packages.

Start with `train.py`. `session.py` has what `train`, `backtest` and `tune` share, and a file that ends in `_steps.py`
holds the longer steps of its command.
"""
