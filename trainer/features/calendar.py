"""Inputs derived from the time: sines and cosines of where it falls in the day, the week and the year."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

# Seconds in the cycle, and how many harmonics of it are used.
_CYCLES = {"hour": (86_400, 4), "weekday": (604_800, 3), "yearday": (31_556_952, 2)}


def width(names: Sequence[str]) -> int:
    return sum(2 * _CYCLES[name][1] for name in names)


def waves(names: Sequence[str], seconds: Any, xp: ModuleType = np) -> Any:
    """[..., width] from float64 seconds since 1970. `xp` is NumPy, or what stands in for it in the export."""
    phases = []
    for name in names:
        period, harmonics = _CYCLES[name]
        moment = seconds if name == "hour" else seconds // 86_400 * 86_400
        phases += [moment % period * (2 * np.pi * (harmonic + 1) / period) for harmonic in range(harmonics)]
    return xp.stack([wave(phase) for phase in phases for wave in (xp.sin, xp.cos)], axis=-1)
