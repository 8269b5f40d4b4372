"""This package turns a job's files into blocks of rows, splits them, measures them and orders their examples.

Start with `prepare.py`, which calls the rest and returns the `Prepared` data that all later packages read. A *block* is
about 1 MB of ordered rows in the cache (see `partition/`), a *frame* is such rows in memory, and a *part* is one of
train, validation and test. Times are int64 millionths, either of a second since 1970 or of the number in the files.
"""
