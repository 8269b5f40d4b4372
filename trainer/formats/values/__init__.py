"""This package turns cells into numbers, times, categories and lists, in the same way for every format.

Start with `typed.py`, which hands each column to `numbers.py`, `times.py`, `texts.py` or `lists.py`.
"""
