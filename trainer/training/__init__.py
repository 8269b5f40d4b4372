"""This package trains one network on prepared data, on any number of workers, and resumes from checkpoints.

Start with `fit.py`. `loop.py` runs the epochs, and `engine.py` holds the training step.
"""
