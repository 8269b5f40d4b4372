"""This module sums up a column's distribution, and measures how far other values lie from it."""

from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.data.partition.pieces import missing

_LEVELS = np.linspace(0, 1, 401)


class Distribution(TypedDict):
    """A Distribution sums up a column: by quantiles if it holds numbers, and by shares if it holds categories."""

    missing_share: float
    quantiles: NotRequired[list[float]]  # of numbers
    range: NotRequired[list[float]]  # of all the numbers, where the quantiles are a sample's
    shares: NotRequired[dict[str, float]]  # of the commonest categories


def describe(column: pa.Array, most_categories: int) -> Distribution:
    """Return the distribution of a column, with the shares of at most `most_categories` categories."""
    absent = missing(column)
    known = column.filter(~absent)
    share = float(absent.mean()) if len(absent) else 0.0
    if pa.types.is_floating(column.type):
        quantiles = np.quantile(known.to_numpy(), _LEVELS, method="inverted_cdf").tolist() if len(known) else []
        return {"missing_share": share, "quantiles": quantiles}
    counts = pc.value_counts(known).sort("descending", by="counts")[:most_categories]
    shares = {row["values"]: row["counts"] / len(known) for row in counts.to_pylist()}
    return {"missing_share": share, "shares": shares}


def distances(column: pa.Array, groups: Array, reference: Distribution) -> Array:
    """Return the distance from the reference, from 0 to 1, of each group of rows that has a value.

    It is the Kolmogorov-Smirnov distance for numbers, and the total variation distance for categories.
    """
    known = ~missing(column)
    column, groups = column.filter(known), np.unique(groups[known], return_inverse=True)[1]
    if not len(column) or not (reference.get("quantiles") or reference.get("shares")):
        return np.zeros(0)
    if "shares" in reference:
        values, shares = pa.array(reference["shares"], pa.string()), list(reference["shares"].values())
        cells = pc.index_in(column, values).fill_null(len(values)).to_numpy()
        overlap = np.minimum(_shares(cells, groups, len(values) + 1), [*shares, 0]).sum(1)
        return np.asarray(np.maximum(1 - overlap, 0))
    points = np.unique(reference["quantiles"])

    def cumulative(values: Array, groups: Array) -> Array:
        """Return each group's cumulative shares, at each point and in each stretch before, between and after them."""
        cells = np.searchsorted(points, values, "left") + np.searchsorted(points, values, "right")
        return np.cumsum(_shares(cells, groups, 2 * len(points) + 1), 1)

    expected = cumulative(np.array(reference["quantiles"]), np.zeros(len(reference["quantiles"]), int))
    return np.asarray(np.minimum(np.abs(cumulative(column.to_numpy(), groups) - expected).max(1), 1))


def _shares(cells: Array, groups: Array, width: int) -> Array:
    """Return the share of each group's rows in each cell, as [group, cell]."""
    counts = np.bincount(groups * width + cells, minlength=(groups.max() + 1) * width).reshape(-1, width)
    return np.asarray(counts / counts.sum(1, keepdims=True))
