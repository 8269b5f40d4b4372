"""This package makes the text that `check`, `runs`, `status` and `tune` print.

Start with `trainer/cli.py`, which calls these modules. The work of most commands is in `recipes/`.
"""
