"""A `Forecast` is what a model predicts for some examples, in real units. Scores, files and plots are made from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

import numpy as np

from trainer.codec import Array

Record = TypeVar("Record")


@dataclass(frozen=True)
class Examples:
    """Examples say what is forecast. Each array's first axis is the example, and a plain row has one step."""

    series: Array  # indexes of the data's series; totals are numbered after the series
    origins: Array  # the time of the last input
    times: Array  # [example, step]
    actual: Array | None = None  # [example, step, target]; NaN or None where it is not known
    past: Array | None = None  # [example, target, length] of numbers; NaN for a target that is no input
    files: Array | None = None  # the hash of the file that holds the last input row
    lines: Array | None = None  # the line in that file, for a job without a window
    kept: dict[str, Array] = field(default_factory=dict)  # the values of `columns.keep`
    weights: Array | None = None  # [example, step]: those of `columns.weight`
    baseline: Array | None = None  # [example, step]: the values of `columns.baseline`
    unavailable: Array | None = None  # [example, step]: whether `columns.available` was known to be 0

    @property
    def whole(self) -> Array:
        """A mask of the targets whose actual values are all whole numbers."""
        assert self.actual is not None
        return np.asarray((np.nan_to_num(self.actual) % 1 == 0).all((0, 1)))


@dataclass(frozen=True)
class Forecast:
    """A Forecast holds a model's outputs by name, each [example, step, target, n], as `models/outputs.py` lists them.

    `summing` may add `sum_mean`, `sum_quantiles` and `paths`, and `explaining` the parts.
    """

    examples: Examples
    outputs: dict[str, Array]
    levels: Sequence[float] = ()  # of the quantiles
    classes: Sequence[str] = ()
    bounds: Array | None = None  # [example, step, target, 2]: the lowest and the highest value that is possible
    threshold: float | None = None  # the probability at or above which the second of two classes is predicted

    def __len__(self) -> int:
        return len(self.examples.series)

    @property
    def value(self) -> Array:
        """The prediction, [example, step, target]: the median of quantiles, or the index of the class."""
        if self.threshold is not None:
            return (self.outputs["shares"][..., 1] >= np.float32(self.threshold)).astype(np.int64)
        if self.classes:
            return np.asarray(self.outputs["shares"].argmax(-1))
        return self.quantile(0.5) if self.levels else self.outputs["point"][..., 0]

    def quantile(self, level: float) -> Array:
        """Return the quantile at one of the `levels`, as [example, step, target]."""
        return self.outputs["quantiles"][..., self.levels.index(level)]

    @property
    def finite(self) -> Array:
        """A mask of the examples whose outputs are all finite numbers."""
        return np.asarray(np.all([np.isfinite(each).all((1, 2, 3)) for each in self.outputs.values()], 0))

    def take(self, chosen: Array) -> Self:
        """Return the forecast of some of the examples, chosen by their places or by a mask."""
        return combined([self], lambda arrays: arrays[0][chosen])

    @staticmethod
    def joined(forecasts: Sequence["Forecast"]) -> "Forecast":
        """Return several forecasts of one model as one."""
        return combined(forecasts, np.concatenate)


def combined(parts: Sequence[Record], combine: Callable[[Sequence[Array]], Array]) -> Record:
    """Return one record like these, in which each array is `combine` of the matching arrays of all the records."""
    every: Sequence[Any] = parts
    first: Any = parts[0]
    if isinstance(first, Forecast | Examples):
        first = replace(first, **combined([vars(each) for each in every], combine))
    elif isinstance(first, dict):
        first = {name: combined([each[name] for each in every], combine) for name in first}
    return cast(Record, combine(every) if isinstance(first, np.ndarray) else first)
