"""This package measures speed, memory, accuracy and recovery from faults, beside the alternatives.

Run `python -m benchmarks --help`, and start with `__main__.py`, which names the function behind each benchmark. Each
function takes a scratch folder and returns its figures. The scripts in `peers/` run other libraries, in an environment
of their own.
"""
