"""A `Curve` is what a figure draws. It is kept apart from `plots`, since matplotlib is slow to import."""

from dataclasses import dataclass

from trainer.codec import Array


@dataclass(frozen=True)
class Curve:
    """A Curve holds values over time, with NaN where unknown. `band` is [time, 2]: the lowest and highest quantile."""

    time: Array
    values: Array
    band: Array | None = None
    mean: Array | None = None
