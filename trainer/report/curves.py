"""A `Curve` is what a figure draws. It is kept apart from `plots`, since matplotlib is slow to import."""

from dataclasses import dataclass, field

from trainer.codec import Array


@dataclass(frozen=True)
class Curve:
    """A Curve holds values over time, with NaN where unknown. `band` is [time, 2]: the lowest and highest quantile."""

    time: Array
    values: Array
    band: Array | None = None
    mean: Array | None = None
    usual: Array | None = None  # of a forecast that is explained
    effects: dict[str, Array] = field(default_factory=dict)
