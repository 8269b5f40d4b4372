"""This is the one description of a model's inputs. The pipeline, the models and the export all go by it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from trainer.config import Job
from trainer.data.examples import GROUPS, INPUT_GROUPS, Group, Reach, columns_of, reach_of
from trainer.features import calendar


@dataclass(frozen=True)
class Field:
    """A Field describes one tensor of a batch: a single column, or a group's numbers packed side by side."""

    reach: Reach
    dtype: str
    width: int | None = None  # the number of packed columns
    is_list: bool = False
    group: Group | None = None
    column: str | None = None  # None for packed columns

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape for one example, without the axis of a list's items."""
        return tuple(size for size in (self.reach.steps, self.width) if size is not None)

    @property
    def full_shape(self) -> tuple[int | None, ...]:
        """Return the shape for one example, with a last axis of any length for a list's items."""
        return (*self.shape, None) if self.is_list else self.shape


def numbers_of(job: Job, group: Group) -> tuple[str, ...]:
    """Return the number columns that a group packs into one tensor, in order."""
    return tuple(name for name in columns_of(job, group) if job.columns.type_of(name) == "number")


def raw_fields(job: Job, groups: tuple[Group, ...] = INPUT_GROUPS) -> dict[str, Field]:
    """Return a field for each column of these groups, by name, with its values as the files hold them."""
    fields = {}
    for group in groups:
        for name in job.columns.planned if group == "known_future" else columns_of(job, group):
            kind = job.columns.type_of(name)
            dtype = "float32" if kind.startswith("number") else "string"
            fields[name] = Field(reach_of(job, group), dtype, None, kind.endswith("list"), group, name)
    return fields


def time_input(job: Job) -> str:
    """Return the name of the input that takes seconds since 1970, for `columns.calendar` and `columns.holidays`."""
    name = job.columns.time[0] if len(job.columns.time) == 1 else "time"
    return "_time" if name in job.columns.inputs + job.columns.series else name


def given_fields(job: Job) -> dict[str, Field]:
    """Return what a finished model is given, by column: the raw inputs, and the series and the time if needed."""
    fields = raw_fields(job)
    if job.scaling.per_series:
        for name in job.columns.series:
            fields.setdefault(name, Field(reach_of(job, "static"), "string"))
    if job.columns.from_time:
        fields[time_input(job)] = Field(reach_of(job, "known_future"), "int64")
    return fields


def input_fields(job: Job) -> dict[str, Field]:
    """Return the fields that a network takes: each group's numbers packed in one, and each category or list alone."""
    columns = job.columns
    keys = safe_names([name for name in columns.inputs if columns.type_of(name) != "number"], GROUPS)
    fields: dict[str, Field] = {}
    for group in INPUT_GROUPS:
        width = len(numbers_of(job, group))
        if group == "known_future":
            width += calendar.width(columns.calendar, columns.holidays, waves=bool(job.window))
        if width:
            fields[group] = Field(reach_of(job, group), "float32", width, group=group)
        fields |= {keys[name]: _coded(field) for name, field in raw_fields(job, (group,)).items() if name in keys}
    return fields


def target_field(job: Job) -> Field:
    """Return the field of the targets: their packed numbers, or the code of the class."""
    if job.classifies:
        return _coded(raw_fields(job, ("target",))[job.columns.target[0]])
    return Field(reach_of(job, "target"), "float32", len(job.columns.target), group="target")


def _coded(field: Field) -> Field:
    """Return the field with integer codes in place of any text."""
    return replace(field, dtype="int32") if field.dtype == "string" else field


def safe_names(names: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Map each name to an ASCII identifier that is unique, ignoring case, and not `reserved`.

    A name that is such an identifier already is kept.
    """
    names, taken = list(dict.fromkeys(names)), {name.lower() for name in reserved}
    plain = {name: re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") for name in names}
    safe = {}
    for name in sorted(names, key=lambda name: plain[name] != name):
        base = candidate = plain[name] if plain[name][:1].isalpha() else f"column_{plain[name]}".rstrip("_")
        count = 1
        while candidate.lower() in taken:
            count += 1
            candidate = f"{base}_{count}"
        taken.add(candidate.lower())
        safe[name] = candidate
    return {name: safe[name] for name in names}
