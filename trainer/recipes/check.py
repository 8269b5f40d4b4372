"""`check` reports what a job reads, what it leaves out, and why."""

from collections import Counter
from typing import NotRequired, TypedDict

import numpy as np

from trainer.config import Job
from trainer.data import advice, examples
from trainer.data.leaks import find_leaks
from trainer.data.partition.pieces import empty
from trainer.data.prepare import Prepared, RowCounts, prepare
from trainer.data.sample import newest_blocks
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
    """Prepare the job's files as training would, and return what was found."""
    prepared = prepare(job)
    errors = [advice.why_empty(prepared, part) for part in advice.empty_parts(prepared)[:1]]
    if not errors:
        preprocessing.fit(prepared)  # refuses scalers and classes that do not fit
    unknown = _not_yet_known(prepared)
    return {
        **prepared.row_counts,
        "step": str(prepared.step) if job.window and job.columns.time else None,
        "split": prepared.split.describe(prepared.step),
        "columns": {name: _column(prepared, name, unknown[name]) for name in prepared.statistics.columns},
        "warnings": [*advice.warnings(prepared), *find_leaks(prepared)],
        "errors": errors,
    }


def _not_yet_known(prepared: Prepared) -> Counter[str]:
    """Count the empty cells of each target and feature in the rows after the last target, which hold the plan."""
    columns, counts, last = prepared.job.columns, Counter[str](), prepared.last_time
    if prepared.job.window and columns.time:
        for frame in prepared.frames(newest_blocks(prepared, last + 1).tolist(), padded=False):
            future = frame["own"] & (frame["time"] > last)
            counts.update(
                {name: int(empty(frame.observed(name))[future].sum()) for name in columns.target + columns.features}
            )
    return counts


def _column(prepared: Prepared, name: str, not_yet_known: int) -> ColumnSummary:
    job, statistics = prepared.job, prepared.statistics
    found = statistics.columns[name]
    rows = statistics.rows - not_yet_known
    column: ColumnSummary = {
        "role": ", ".join(group for group in examples.GROUPS if name in examples.columns_of(job, group)),
        "type": job.columns.type_of(name),
        "missing_share": (found["missing"] - not_yet_known) / max(rows, 1),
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
