"""This package turns prepared data into a model worth serving: it fits candidates, blends them and calibrates them.

Start with `learn.py`, which also refits the model on all rows. `trials.py` is the search behind `tune`, and `rounds.py`
stores each step's result so that a run can resume.
"""
