"""This package turns a job file into frozen, typed settings, and refuses a wrong one before any data is read.

Start with `job.py`, which loads a job. `sections.py` declares every setting, and `rules.py` checks them against each
other.
"""

from trainer.config.job import Job
from trainer.config.sections import PARTS, Aggregation, ColumnType, Data, Files, Model, Part, Train, Window

__all__ = ["PARTS", "Aggregation", "ColumnType", "Data", "Files", "Job", "Model", "Part", "Train", "Window"]
