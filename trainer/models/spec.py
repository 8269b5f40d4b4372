"""What a model is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trainer.config import Job, Model, Window
from trainer.config.kinds import Kind
from trainer.data.examples import Reach, window_of
from trainer.features.inputs import Field, input_fields, target_field
from trainer.features.preprocessing import FIRST_CATEGORY, Preprocessing
from trainer.models.pretrained.source import Source
from trainer.tensorflow_import import keras

CONTEXT_STEPS = 16  # The forecaster of the recent steps sees so many of the other inputs.
_SIZING_STEPS = 512


@dataclass(frozen=True)
class Spec:
    inputs: dict[str, Any]  # keras.Input by name, as a batch has them
    output_shape: tuple[int, ...]  # of one example: scaled values, or logits
    model: Model  # the job's `model` settings
    categories: dict[str, int]  # by input: how many codes it has
    job: Job = field(repr=False)
    kind: Kind = field(repr=False)  # the job's own, or that of one of its candidates
    fields: dict[str, Field] = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)
    source: Source | None = field(default=None, repr=False)  # what `model.source` was fetched as

    @property
    def width(self) -> int:
        """The numbers for each step and target: one for each class or quantile, or else one; and then any mean."""
        return _width(self.job, self.preprocessing)

    @property
    def season(self) -> int:
        """The steps in a season, or 1 if the window is too short for one."""
        return _season(self.job, self.preprocessing)

    @property
    def recent_steps(self) -> int:
        """How many of a long window's last steps a small model learns from."""
        return _recent_steps(self.job, self.preprocessing)

    @property
    def has_lists_over_time(self) -> bool:
        """Whether an input has a list at each step. Such a model always reads whole windows."""
        return _has_lists_over_time(self.fields)

    def last_steps(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs without the earlier steps that this model does not read."""
        steps = {name: each.reach.steps for name, each in self.fields.items()}
        return {
            name: inputs[name][:, -count:] if count and not self.has_lists_over_time else inputs[name]
            for name, count in steps.items()
        }

    @classmethod
    def of(cls, job: Job, kind: Kind, preprocessing: Preprocessing, source: Source | None = None) -> "Spec":
        """Describe a model of this kind for the job."""
        fields = input_fields(job)
        if kind.recent and job.continues_targets and not _has_lists_over_time(fields):
            fields = _shortened(fields, window_of(job), _recent_steps(job, preprocessing), kind)
        inputs = {
            name: keras.Input((*each.shape, *[None] * each.is_list), dtype=each.dtype, ragged=each.is_list, name=name)
            for name, each in fields.items()
        }
        categories = {
            name: FIRST_CATEGORY + len(preprocessing.vocabularies[each.column])
            for name, each in fields.items()
            if each.column and each.dtype == "int32"
        }
        has_axis = job.classifies or job.model.quantiles or preprocessing.learns_mean
        shape = (*target_field(job).shape, *([_width(job, preprocessing)] if has_axis else []))
        return cls(inputs, shape, job.model, categories, job, kind, fields, preprocessing, source)


def _width(job: Job, preprocessing: Preprocessing) -> int:
    return (len(preprocessing.classes) or len(job.model.quantiles) or 1) + preprocessing.learns_mean


def _season(job: Job, preprocessing: Preprocessing) -> int:
    return preprocessing.season if preprocessing.season <= window_of(job).length else 1


def _recent_steps(job: Job, preprocessing: Preprocessing) -> int:
    """Return a few horizons and seasons, but little more than most examples have.

    Where a window is mostly empty, how empty it is tells the date, and a model would learn the past by heart.
    """
    window, season, usual = window_of(job), _season(job, preprocessing), preprocessing.usual_steps
    return min(window.length, max(min(max(5 * window.reach, 4 * season, 32), usual // 2), season + 1, 8))


def _has_lists_over_time(fields: Mapping[str, Field]) -> bool:
    return any(each.is_list and each.reach.steps for each in fields.values())


def _shortened(fields: Mapping[str, Field], window: Window, recent: int, kind: Kind) -> dict[str, Field]:
    """Leave out the steps that a model of the recent ones has no use for, since they would be most of each batch.

    It takes a window's size from more of the features than it learns from, and a solved model looks at all of them.
    """
    seen = window.length if kind.solved else min(window.length, max(recent, _SIZING_STEPS))
    planned = recent if kind.solved else min(recent, CONTEXT_STEPS)
    reaches = {"features": Reach(1 - seen, seen), "known_future": Reach(1 - planned, planned + window.reach)}
    return {name: replace(each, reach=reaches.get(str(each.group), each.reach)) for name, each in fields.items()}
