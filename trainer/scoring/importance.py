"""This module measures each input's importance: how much the loss rises when that column is shuffled among examples.

For `holidays` it is the rise if no holiday lay ahead, and for `calendar` if the times ahead were shuffled as well.
"""

import math
from functools import cached_property, partial

import numpy as np

from trainer.cluster.tasks import Task
from trainer.codec import Array
from trainer.config import Part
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
    """Importance has a task for each input column, and one for the loss with none shuffled."""

    def __init__(self, prepared: Prepared, predictor: Predictor, part: Part) -> None:
        self._predictor, self._part, columns = predictor, part, prepared.job.columns
        made = {"holidays": columns.holidays, "calendar": columns.calendar}
        self._made = {f"columns.{key}" if key in columns.inputs else key: key for key in made if made[key]}
        self._names = (*columns.inputs, *self._made)
        wanted = affordable_examples(predictor) // (len(self._names) + 1) if len(self._names) > 1 else _ALONE
        self._most = min(max(wanted, _FEWEST), _MOST)
        self._prepared = prepared.for_sample(part, self._most)
        names = [None, *self._names] if prepared.counts(part).sum() > 1 else []
        self.tasks = [Task(partial(self._loss, name)) for name in names]

    def rises(self) -> dict[str, float | None]:
        """Return the rise in loss for each input column, largest first, once the tasks have been run."""
        losses = dict(zip((None, *self._names), (task.result() for task in self.tasks), strict=False))
        without_holidays = next((name for name, key in self._made.items() if key == "holidays"), None)
        rises = [
            (name, loss - losses[without_holidays if self._made.get(name) == "calendar" else None])
            for name, loss in losses.items()
            if name
        ]
        return {name: rise if math.isfinite(rise) else None for name, rise in sorted(rises, key=lambda each: -each[1])}

    @cached_property
    def _batch(self) -> Batch:
        return joined(list(scan_part(self._prepared, RawView(self._prepared), self._part, self._most, _BLOCKS)))

    def _loss(self, name: str | None) -> float:
        prepared, batch, job = self._prepared, self._batch, self._predictor.job
        columns = making.given_columns(job, prepared, batch)
        if name in job.columns.inputs:
            columns[name] = _shuffled(columns[name], job.train.seed)
        elif self._made.get(name or "") == "calendar":
            times = columns[time_input(job)] = columns[time_input(job)].copy()
            ahead = times.reshape(len(times), -1)[:, -window_of(job).horizon :]
            ahead[:] = _shuffled(ahead.ravel(), job.train.seed).reshape(ahead.shape)
        starts = range(0, len(batch["time"]), making.BATCH)
        pieces = ({key: values[first : first + making.BATCH] for key, values in columns.items()} for first in starts)
        outputs = joined([self._predictor(each, holidays=name not in self._made) for each in pieces])
        examples = making.examples_of(prepared, batch)
        loss = HeldOutLoss(prepared, self._predictor.scaling.preprocessing, examples)
        return float(np.mean(loss(making.of_outputs(self._predictor, examples, outputs).outputs), dtype=np.float64))


def _shuffled(values: Array, seed: int) -> Array:
    """Return the values in another order along the first axis, in which none keeps its place."""
    order = hashing.permutation(len(values), seed)
    return np.asarray(values[np.roll(order, 1)[np.argsort(order)]])
