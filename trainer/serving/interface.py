"""This module says what an exported model takes and gives, and under which names."""

import keyword
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainer.config import Job
from trainer.features.inputs import Field, given_fields, safe_names

DESCRIPTION = "assets.extra/shardfit.json"
BOUNDS = ":bounds"  # No target's output has such a name.


@dataclass(frozen=True)
class Interface:
    """An Interface maps a job's columns to the names of the inputs and outputs in the SavedModel's signature."""

    fields: dict[str, Field]  # by column
    inputs: dict[str, str]  # column: its name in the signature
    lengths: dict[str, str]  # list column: the name of its lengths
    outputs: dict[str, str]  # target: its name
    details: dict[str, str]  # target: the name of its quantiles or class shares
    means: dict[str, str]  # target: the name of its mean

    @classmethod
    def of(cls, job: Job) -> "Interface":
        """Return the interface of a job's model, with names that are safe in TensorFlow."""
        fields = given_fields(job)
        inputs = safe_names(fields, [*keyword.kwlist, "self"])
        lengths = _beside(inputs, [name for name in fields if fields[name].is_list], "lengths")
        outputs = safe_names(job.columns.target)
        details = {}
        if job.classifies or job.model.quantiles:
            details = _beside(outputs, list(outputs), "shares" if job.classifies else "quantiles")
        means = _beside(outputs, list(outputs), "mean", details.values()) if job.gives_means else {}
        return cls(fields, inputs, lengths, outputs, details, means)


def _beside(names: Mapping[str, str], columns: list[str], suffix: str, taken: Iterable[str] = ()) -> dict[str, str]:
    """Return a name like `NAME_suffix` for each of these columns, unlike any that is in `names` or is `taken`."""
    more = safe_names([f"{names[column]}_{suffix}" for column in columns], [*names.values(), *taken])
    return dict(zip(columns, more.values(), strict=True))
