"""This module defines the search space: the settings that `tune` varies, and their values."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from trainer.config import Job
from trainer.config.sections import Range
from trainer.errors import InputError

Space = Mapping[str, Range | tuple[Any, ...]]
Settings = dict[str, Any]  # by key, as `--set` names it

# A search may not vary these keys: they either change what is scored, or have no effect on learning.
_TASK = ("columns.target", "columns.series", "columns.time", "window.lead", "window.horizon", "window.step")
_FIXED = ("name", "output", "data", "split", "distribution", "promotion", "cache", "tune", "columns.weight", *_TASK)


def space_of(job: Job) -> Space:
    """Return the job's `tune.space` after checking its values, or else the default space for its kind of model."""
    for key, values in job.tune.space.items():
        if any(f"{key}.".startswith(f"{fixed}.") for fixed in _FIXED):
            raise InputError(f"tune.space: trials that differ in {key} cannot be compared; remove it.")
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            try:
                job.changed({key: value})
            except InputError as error:
                faults = error.__cause__.errors() if isinstance(error.__cause__, ValidationError) else []
                if any(fault["loc"] for fault in faults):  # a clash of two settings may pass in a trial
                    raise InputError(f"tune.space: {error}") from None
    return job.tune.space or _usual_space(job)


def _usual_space(job: Job) -> Space:
    if job.kind.pretrained:
        return {"train.learning_rate": Range(low=1e-6, high=1e-3, log=True)}
    space: dict[str, Range | tuple[Any, ...]] = {"train.learning_rate": Range(low=3e-4, high=0.02, log=True)}
    if job.kind.own:
        return space | {"train.weight_decay": (0, 0.01, 0.1), "train.batch_size": (64, 256, 1024)}
    if job.kind.solved:
        space = {"model.effort": ("quick", "normal", "best")}
    else:
        space |= {"model.units": (32, 64, 128, 256), "model.layers": (1, 2), "model.dropout": (0, 0.1, 0.2, 0.3)}
    if job.continues_targets:
        space["train.relative_loss"] = (True, False)
        if job.loss == "mse":
            space["train.loss"] = ("mae", "mse")
    return space


def overrides(settings: Settings) -> list[str]:
    """Return the settings as `key=value` texts, as `--set` takes them."""
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
