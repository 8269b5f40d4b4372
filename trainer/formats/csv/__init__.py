"""This package cuts CSV text into cells.

Start with `delimited.py`. It uses `header.py` to find the header, and `records.py` to tidy irregular rows.
"""
