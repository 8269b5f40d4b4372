"""This module measures each input's importance: how much the loss rises when that column is shuffled among examples."""

import math
from functools import cached_property, partial

import numpy as np

from trainer.cluster.tasks import Task
from trainer.config import Part
from trainer.data import hashing
from trainer.data.partition.pieces import VALUE
from trainer.data.prepare import Prepared
from trainer.features.inputs import input_fields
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
        self._predictor, self._part, self._names = predictor, part, prepared.job.columns.inputs
        wanted = affordable_examples(predictor) // (len(self._names) + 1) if len(self._names) > 1 else _ALONE
        self._most = min(max(wanted, _FEWEST), _MOST)
        self._prepared = prepared.for_sample(part, self._most)
        names = [None, *self._names] if prepared.counts(part).sum() > 1 else []
        self.tasks = [Task(partial(self._loss, name)) for name in names]

    def rises(self) -> dict[str, float | None]:
        """Return the rise in loss for each input column, largest first, once the tasks have been run."""
        losses = [task.result() for task in self.tasks]
        rises = [(name, loss - losses[0]) for name, loss in zip(self._names, losses[1:], strict=False)]
        return {name: rise if math.isfinite(rise) else None for name, rise in sorted(rises, key=lambda each: -each[1])}

    @cached_property
    def _batch(self) -> Batch:
        return joined(list(scan_part(self._prepared, RawView(self._prepared), self._part, self._most, _BLOCKS)))

    def _loss(self, shuffled: str | None) -> float:
        prepared, batch = self._prepared, self._batch
        order = hashing.permutation(len(batch["time"]), prepared.job.train.seed)
        donors = np.roll(order, 1)[np.argsort(order)]  # no example keeps its own values
        given = batch | {VALUE + shuffled: batch[VALUE + shuffled][donors]} if shuffled else batch
        loss = HeldOutLoss(prepared, self._predictor.scaling.preprocessing, making.examples_of(prepared, batch))
        return float(np.mean(loss(making.of_large_batch(self._predictor, prepared, given).outputs), dtype=np.float64))
