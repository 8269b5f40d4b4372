"""A group of number columns is scaled as `(value - center) / scale`, after `log1p` where the job asks for that."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.data.moments import Moments


def _affine(method: str, moments: Moments) -> tuple[Array, Array]:
    """Return the centre and the scale by this method. The scale is 0 if the values give none, as for a constant."""
    zero = np.zeros_like(moments.mean)
    if method == "standard":
        return moments.mean, moments.deviation
    if method == "minmax":
        return np.nan_to_num(moments.low), np.nan_to_num(moments.high - moments.low)
    return zero, moments.mean if method == "mean" else zero + 1


@dataclass(frozen=True)
class Scaler:
    """A Scaler holds the centre and the scale of each column in a group, and whether its log is taken first."""

    columns: tuple[str, ...]
    method: str  # standard, minmax, none, mean (for counts, which stay positive) or loaded
    log: Array
    center: Array
    scale: Array
    count: Array  # training values seen
    clip: tuple[float, float] | None = None  # of scaled inputs, as a loaded scaler may ask

    @classmethod
    def fitted(cls, columns: Sequence[str], logged: Collection[str], method: str, moments: Moments) -> "Scaler":
        """Return the scaler that `method` makes of the training moments. A column that gives no scale gets 1."""
        center, scale = _affine(method, moments)
        log = np.array([name in logged for name in columns])
        return cls(tuple(columns), method, log, center, np.where(scale > 0, scale, 1), moments.count)

    @property
    def zero(self) -> Array:
        """Return, for each column, the scaled value of 0."""
        return np.asarray(-self.center / self.scale, np.float32)

    def for_series(self, moments: Moments) -> tuple[Array, Array]:
        """Return each series' own centres and scales, as [series, column].

        A series that gives no scale takes the overall one, and a series without training values the overall centre too.
        """
        center, scale = _affine(self.method, moments)
        return np.where(moments.count > 0, center, self.center), np.where(scale > 0, scale, self.scale)

    def apply(self, values: Any, center: Any, scale: Any, xp: ModuleType = np, clip: bool = True) -> Any:
        """Return the scaled values, [..., column]. `xp` is NumPy, or `keras.ops` in the export."""
        if self.log.any():
            values = xp.where(self.log, xp.log1p(xp.where(self.log, values, 0.0)), values)
        values = (values - center) / scale
        return xp.clip(values, *self.clip) if self.clip and clip else values

    def to_json(self) -> dict[str, Any]:
        """Return the scaler as a run stores it."""
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Scaler":
        """Return the scaler that `to_json` stored."""
        arrays = (np.array(stored[name]) for name in ("log", "center", "scale", "count"))
        log, center, scale, count = arrays
        clip = stored["clip"] and tuple(stored["clip"])
        return cls(tuple(stored["columns"]), stored["method"], log, center, scale, count, clip)
