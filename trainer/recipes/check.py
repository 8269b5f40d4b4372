"""`check` reports what a job reads, what it leaves out, and why."""

from typing import NotRequired, TypedDict

import numpy as np

from trainer.config import Job
from trainer.data import advice, examples
from trainer.data.leaks import find_leaks
from trainer.data.listing import list_files
from trainer.data.prepare import Prepared, RowCounts, prepare
from trainer.features import preprocessing


class ColumnSummary(TypedDict):
    """A ColumnSummary is what `check` shows of one column."""

    role: str
    type: str
    missing_share: float
    min: float | None
    max: float | None
    categories: NotRequired[int]


class Checked(RowCounts):
    """Checked holds all that `check` finds."""

    step: str | None
    split: dict[str, str]  # the first time of each part
    columns: dict[str, ColumnSummary]
    warnings: list[str]
    errors: list[str]  # what would stop training although the data could be read


def check(job: Job) -> Checked:
    """Prepare the job's data as training would, and return what was found."""
    prepared = prepare(job, list_files(job))
    errors = [advice.why_empty(prepared, part) for part in advice.empty_parts(prepared)[:1]]
    if not errors:
        preprocessing.fit(prepared)  # refuses scalers and classes that do not fit
    return {
        **prepared.row_counts,
        "step": str(prepared.step) if job.window and job.columns.time else None,
        "split": prepared.split.describe(prepared.step),
        "columns": {name: _column(prepared, name) for name in prepared.statistics.columns},
        "warnings": [*advice.warnings(prepared), *find_leaks(prepared)],
        "errors": errors,
    }


def _column(prepared: Prepared, name: str) -> ColumnSummary:
    job, statistics = prepared.job, prepared.statistics
    found = statistics.columns[name]
    column: ColumnSummary = {
        "role": ", ".join(group for group in examples.GROUPS if name in examples.columns_of(job, group)),
        "type": job.columns.type_of(name),
        "missing_share": found["missing"] / int(statistics.series["rows"].to_numpy().sum()),
        "min": _shortest(found["low"]),
        "max": _shortest(found["high"]),
    }
    if name in statistics.categories:
        trained = statistics.categories[name]["train"].to_numpy()
        column["categories"] = len(trained) if name in job.columns.target else int(np.count_nonzero(trained))
    return column


def _shortest(value: float) -> float | None:
    """Return a float32 as it was written: 8.7, not 8.699999809."""
    return None if np.isnan(value) else float(str(np.float32(value)))
