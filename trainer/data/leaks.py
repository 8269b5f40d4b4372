"""This module finds leaks: inputs that the model sees on the target's own row, and that all but equal the target."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.data import examples, known
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.data.sample import Sample, some_blocks

_GIVES_AWAY, _SAME = 0.995, 0.9995  # enough for a warning, and to leave a column out of a draft
_FEWEST_ROWS = 8  # A series or a category with fewer rows does not count.


def find_leaks(prepared: Prepared) -> list[str]:
    """Return a warning for each input that leaks a target, judged on a sample of the blocks."""
    job, columns = prepared.job, prepared.job.columns
    names = columns.known_future if examples.window_of(job).lead else columns.inputs
    kinds = ("number", "category") if job.classifies else ("number",)
    measure, unit = (_agreement, "agreement") if job.classifies else (_correlation, "correlation")
    if not (inputs := [name for name in names if columns.type_of(name) in kinds]):
        return []
    as_known = partial(known.as_known, ahead=examples.window_of(job).lead)
    rows = Sample.of(prepared, some_blocks(prepared), [*inputs, *columns.target], as_known=as_known)
    sums = {
        (name, target): measure(rows.columns[name], rows.columns[target], rows.series)
        for name in inputs
        for target in columns.target
    }
    return [
        f"The input {name!r} all but equals the target {target!r} ({unit} {total / weight:.3f}). "
        "Remove it, unless it is really known when the prediction is made."
        for (name, target), (total, weight) in sums.items()
        if total > _GIVES_AWAY * weight
    ]


def twins(numbers: Mapping[str, Array], targets: Collection[str], series: Array) -> list[str]:
    """Return the names of the columns in `numbers` that are one of the targets in another unit."""
    pairs = [(name, target) for name in numbers for target in targets if target in numbers and name not in targets]
    sums = [(name, *_correlation(numbers[name], numbers[target], series)) for name, target in pairs]
    return [name for name, total, rows in sums if rows >= 100 and total > _SAME * rows]


def _correlation(x: Array, y: Array, series: Array) -> tuple[float, float]:
    """Return the sum of each series' absolute correlation times its rows, and the sum of those rows.

    It is taken series by series, since each may have its own unit.
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    both = ~np.isnan(x + y)
    series = np.unique(series[both], return_inverse=True)[1]
    count = np.bincount(series)
    x, y = (each[both] - (np.bincount(series, each[both]) / count)[series] for each in (x, y))
    xy, xx, yy = (np.bincount(series, product) for product in (x * y, x * x, y * y))
    weights = count * (count >= _FEWEST_ROWS) * (yy > 0)
    return (weights * np.abs(xy) / np.maximum(np.sqrt(xx * yy), 1e-300)).sum(), weights.sum()


def _agreement(column: pa.Array, target: pa.Array, _: Array) -> tuple[float, float]:
    """Return how many errors the input saves over always naming the commonest class, and how many that makes."""
    known = ~missing(target)
    values, classes = _codes(column.filter(known)), _codes(target.filter(known))
    if not len(classes):
        return 0, 0
    pairs, counts = np.unique(values * len(classes) + classes, return_counts=True)
    rows = np.bincount(values)
    right = np.zeros_like(rows)
    np.maximum.at(right, pairs // len(classes), counts)
    by_chance = np.bincount(classes).max()
    return right[rows >= _FEWEST_ROWS].sum() - by_chance, len(classes) - by_chance


def _codes(column: pa.Array) -> Array:
    return np.asarray(column.dictionary_encode(null_encoding="encode").indices.to_numpy(), np.int64)
