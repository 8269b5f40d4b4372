"""This package turns a model's outputs into a `Forecast`, adds its sums and totals, and writes it as a table.

Start with `forecast.py`, which defines the record, and `making.py`, which makes one. A *total* is the sum of a group of
series, and a *path* is one random draw of the steps ahead.
"""
