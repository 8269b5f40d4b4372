"""shardfit turns CSV shards in a bucket into a trained, checked, servable TensorFlow model and its forecasts.

This module hands out the Python API, which `api/__init__.py` defines. To follow a command, start with `cli.py` and go
on to its file in `recipes/`. `docs/architecture.md` says what each package is for.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.api import backtest, check, dataset, issue, plot, predict, track, train, tune
    from trainer.config import Job
    from trainer.errors import InputError, RetryableError

__all__ = [
    "InputError",
    "Job",
    "RetryableError",
    "backtest",
    "check",
    "dataset",
    "issue",
    "plot",
    "predict",
    "track",
    "train",
    "tune",
]
_HOMES = dict.fromkeys(__all__, "api") | {"Job": "config", "InputError": "errors", "RetryableError": "errors"}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help` answers at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'trainer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainer.{_HOMES[name]}"), name)
