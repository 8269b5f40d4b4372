"""This module compares a new forecast with the one that the archive has for the same origin."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.data.groups import SERIES_LEVEL
from trainer.forecasts.table import ByRole, ids_in, places, rows_at
from trainer.runs.archive_file import BASELINE, VERSION

_ROUNDING = 1e-5  # Other batches or processors change a forecast by less than this share of its usual size.


def say_the_same(ours: ByRole, theirs: ByRole) -> bool:
    """Return whether two forecasts say the same, whichever versions made them."""

    def equal(one: pa.Array, other: pa.Array) -> bool:
        if len(one) != len(other) or not (pa.types.is_floating(one.type) and one.type == other.type):
            return bool(one.equals(other))
        values, others = (each.to_numpy(zero_copy_only=False) for each in (one, other))
        usual = np.median(np.nan_to_num(np.abs(values)))
        return bool(np.allclose(values, others, _ROUNDING, _ROUNDING * usual, equal_nan=True))

    compared = [role for role in ours if role[0] not in (VERSION, BASELINE)]
    return ours.keys() == theirs.keys() and all(equal(ours[role], theirs[role]) for role in compared)


def series_only_in(columns: ByRole, other: ByRole) -> pa.Array:
    """Return the series that the first forecast has, and the other lacks."""
    ours, theirs = (ids_in(rows_at(each, SERIES_LEVEL)).unique() for each in (columns, other))
    return ours.filter(places(ours, theirs) < 0)


def with_earlier_steps(ours: ByRole, theirs: ByRole) -> ByRole | None:
    """Return a simulation together with the stored rows that it lacks, or None if those have another form.

    A simulation begins after each series' last known target, so it grows shorter as actual values arrive.
    """

    def keys(columns: ByRole) -> pa.Table:
        return pa.table({"series": ids_in(columns), "time": columns["time",], "step": columns["step",]})

    def form(columns: ByRole) -> object:
        return {role: column.type for role, column in columns.items()}, pc.max(columns["step",])

    numbered = keys(theirs).append_column("row", pa.array(np.arange(len(theirs["step",]))))
    gone = numbered.join(keys(ours), ["series", "time", "step"], join_type="left anti")["row"].combine_chunks()
    if not len(gone):
        return ours
    if form(ours) != form(theirs):
        return None
    both = {role: pa.concat_arrays([theirs[role].take(gone), column]) for role, column in ours.items()}
    order = pc.sort_indices(keys(both), [(name, "ascending") for name in ("series", "time", "step")])
    return {role: column.take(order) for role, column in both.items()}
