"""This module measures each input's importance: how much the loss rises when that column is shuffled among examples.

For `holidays` it is the rise if no holiday lay ahead, and for `calendar` if the times ahead were shuffled as well.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from trainer.cluster.tasks import Task
from trainer.codec import Array
from trainer.config import PARTS, Job, Part
from trainer.data import hashing
from trainer.data.examples import window_of
from trainer.data.prepare import Prepared
from trainer.features.inputs import input_fields, time_input
from trainer.forecasts import making
from trainer.models.predictor import Predictor
from trainer.pipeline.gather import Batch, joined, scan_part, values_per_example
from trainer.pipeline.views import RawView
from trainer.scoring.losses import HeldOutLoss

_VALUES, _WEIGHTS = 1 << 22, 1 << 34  # budgets of input values and of weights, summed over the examples
_FEWEST, _MOST = 16, 2000  # examples in the sample
_ALONE = 32  # examples for a lone column, which needs no ranking
_BLOCKS = 32


def affordable_examples(predictor: Predictor) -> int:
    """Return how many examples can be predicted cheaply. It goes by size, not time, so that every machine agrees."""
    weights = max(sum(int(each.network.model.count_params()) for each in predictor.members), 1)
    return min(_VALUES // values_per_example(input_fields(predictor.job)), _WEIGHTS // weights)


class Importance:
    """Importance has a task for each input, which measures the rise in loss without it."""

    def __init__(self, prepared: Prepared, predictor: Predictor, part: Part) -> None:
        columns = prepared.job.columns
        measures: dict[str, Callable[[], float]] = {name: partial(self._of_column, name) for name in columns.inputs}
        for key, measure in {"holidays": self._of_holidays, "calendar": self._of_calendar}.items():
            if getattr(columns, key):
                measures[f"columns.{key}" if key in measures else key] = measure
        wanted = affordable_examples(predictor) // (len(measures) + 1) if len(measures) > 1 else _ALONE
        most = min(max(wanted, _FEWEST), _MOST)
        earlier = [each for each in reversed(PARTS[: PARTS.index(part)]) if prepared.counts(each).any()]
        self._scored = _Sample(prepared, predictor, part, most)
        self._earlier = [_Sample(prepared, predictor, each, most) for each in earlier]
        self._job, self._names = prepared.job, list(measures) if prepared.counts(part).sum() > 1 else []
        self.tasks = [Task(measures[name]) for name in self._names]

    def rises(self) -> dict[str, float | None]:
        """Return the rise in loss for each input, largest first, once the tasks have been run."""
        rises = sorted(zip(self._names, (task.result() for task in self.tasks), strict=True), key=lambda each: -each[1])
        return {name: rise if math.isfinite(rise) else None for name, rise in rises}

    def _of_column(self, name: str) -> float:
        sample = self._scored
        return sample.loss({name: _shuffled(sample.columns[name], self._job.train.seed)}) - sample.plain_loss

    def _of_holidays(self) -> float:
        """Measure on the newest part that has a holiday which matters, since a short test may end before Christmas."""
        sample = next((each for each in (self._scored, *self._earlier) if each.has_holiday_effect), self._scored)
        return sample.loss_without_holidays - sample.plain_loss

    def _of_calendar(self) -> float:
        sample, name = self._scored, time_input(self._job)
        times = sample.columns[name].copy()
        ahead = _ahead(self._job, times)
        ahead[:] = _shuffled(ahead.ravel(), self._job.train.seed).reshape(ahead.shape)
        return sample.loss({name: times}, holidays=False) - sample.loss_without_holidays


class _Sample:
    """A _Sample is some examples of a part, which are read when they are first needed."""

    def __init__(self, prepared: Prepared, predictor: Predictor, part: Part, most: int) -> None:
        self._prepared, self._predictor = prepared.for_sample(part, most), predictor
        self._part, self._most = part, most

    @cached_property
    def _batch(self) -> Batch:
        return joined(list(scan_part(self._prepared, RawView(self._prepared), self._part, self._most, _BLOCKS)))

    @cached_property
    def columns(self) -> Batch:
        return making.given_columns(self._predictor.job, self._prepared, self._batch)

    @property
    def has_holiday_effect(self) -> bool:
        job = self._predictor.job
        return self._predictor.scaling.preprocessing.effects.has_holiday(_ahead(job, self.columns[time_input(job)]))

    @cached_property
    def plain_loss(self) -> float:
        return self.loss({})

    @cached_property
    def loss_without_holidays(self) -> float:
        return self.loss({}, holidays=False) if self._predictor.job.columns.holidays else self.plain_loss

    def loss(self, changed: Batch, holidays: bool = True) -> float:
        """Return the mean loss if some of the columns are changed."""
        prepared, predictor = self._prepared, self._predictor
        outputs = joined([predictor(each, holidays=holidays) for each in making.in_pieces(self.columns | changed)])
        examples = making.examples_of(prepared, self._batch)
        loss = HeldOutLoss(prepared, predictor.scaling.preprocessing, examples)
        return float(np.mean(loss(making.of_outputs(predictor, examples, outputs).outputs), dtype=np.float64))


def _ahead(job: Job, times: Array) -> Array:
    """Return a view of the times that are forecast, as [example, step]."""
    return times.reshape(len(times), -1)[:, -window_of(job).horizon :]


def _shuffled(values: Array, seed: int) -> Array:
    """Return the values in another order along the first axis, in which none keeps its place."""
    order = hashing.permutation(len(values), seed)
    return np.asarray(values[np.roll(order, 1)[np.argsort(order)]])
