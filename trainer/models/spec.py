"""This module describes the inputs, outputs and settings that a model is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trainer.config import Job, Model
from trainer.config.kinds import Kind
from trainer.data.examples import Reach, window_of
from trainer.features.inputs import Field, input_fields, target_field
from trainer.features.preprocessing import FIRST_CATEGORY, Preprocessing
from trainer.models.pretrained.source import Source
from trainer.tensorflow_import import keras

CONTEXT_STEPS = 16  # how many past steps of the other inputs the recent forecaster sees
_SIZING_STEPS = 512
_DRIVEN_STEPS = 1344  # eight weeks of hours


@dataclass(frozen=True)
class Spec:
    """A Spec is all that a function needs to build a model for a job. A user's own function is given one too."""

    inputs: dict[str, Any]  # keras.Input by name, as a batch has them
    output_shape: tuple[int, ...]  # of one example: scaled values, or logits
    model: Model  # the job's `model` settings
    categories: dict[str, int]  # by input: how many codes it has
    job: Job = field(repr=False)
    kind: Kind = field(repr=False)  # the job's own, or that of one of its candidates
    fields: dict[str, Field] = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)
    source: Source | None = field(default=None, repr=False)  # the weights fetched from `model.source`

    @property
    def width(self) -> int:
        """The number of outputs for each step and target: one per class or quantile, or just one, plus any mean."""
        return _width(self.job, self.preprocessing)

    @property
    def season(self) -> int:
        """The number of steps in a season, or 1 if the window is shorter than a season."""
        return _season(self.job, self.preprocessing)

    @property
    def recent_steps(self) -> int:
        """The number of steps, at the end of a long window, that a small model learns from."""
        return _recent_steps(self.job, self.preprocessing)

    @property
    def driven_steps(self) -> int:
        """The number of past steps from which trees measure the effects of known-future inputs, or 0 without any."""
        return _driven_steps(self.job)

    @property
    def has_lists_over_time(self) -> bool:
        """Whether some input has a list at each step. Such a model always reads whole windows."""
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
            fields = _shortened(fields, job, _recent_steps(job, preprocessing), kind)
        inputs = {
            name: keras.Input(each.full_shape, dtype=each.dtype, ragged=each.is_list, name=name)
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
    """Return how many steps a small model reads: a few horizons and seasons, or fewer if most series are short.

    In a mostly empty window the number of empty steps tells the date, and a model would learn the past by heart.
    """
    window, season, usual = window_of(job), _season(job, preprocessing), preprocessing.usual_steps
    return min(window.length, max(min(max(5 * window.reach, 4 * season, 32), usual // 2), season + 1, 8))


def _driven_steps(job: Job) -> int:
    columns = job.columns
    has_drivers = any(columns.type_of(name) in ("number", "category") for name in columns.known_future)
    return min(window_of(job).length, _DRIVEN_STEPS) if job.continues_targets and has_drivers else 0


def _has_lists_over_time(fields: Mapping[str, Field]) -> bool:
    return any(each.is_list and each.reach.steps for each in fields.values())


def _shortened(fields: Mapping[str, Field], job: Job, recent: int, kind: Kind) -> dict[str, Field]:
    """Return the fields without the early steps that a model of recent steps ignores, to keep its batches small.

    The features keep more steps than the model learns from, to measure a window's size. A solved model keeps them all.
    """
    window = window_of(job)
    seen = window.length if kind.solved else min(window.length, max(recent, _SIZING_STEPS))
    planned = min(recent, CONTEXT_STEPS) if kind.continues else max(recent, _driven_steps(job))
    reaches = {"features": Reach(1 - seen, seen), "known_future": Reach(1 - planned, planned + window.reach)}
    return {name: replace(each, reach=reaches.get(str(each.group), each.reach)) for name, each in fields.items()}
