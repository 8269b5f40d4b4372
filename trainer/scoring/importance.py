"""This module measures each input's importance: how much the loss rises when that column is shuffled among examples."""

import math

import numpy as np

from trainer.cluster.team import Team
from trainer.config import Part
from trainer.data import hashing
from trainer.data.partition.pieces import VALUE
from trainer.data.prepare import Prepared
from trainer.features.inputs import input_fields
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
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


def importance(prepared: Prepared, predictor: Predictor, part: Part, team: Team) -> dict[str, float | None]:
    """Return the rise in loss for each input column, largest first. The workers share out the columns."""
    job, names = prepared.job, prepared.job.columns.inputs
    wanted = affordable_examples(predictor) // (len(names) + 1) if len(names) > 1 else _ALONE
    most = min(max(wanted, _FEWEST), _MOST)
    batch = joined(list(scan_part(prepared, RawView(prepared), part, most=most, most_blocks=_BLOCKS)))
    if (count := len(batch["time"])) < 2:
        return {}
    order = hashing.permutation(count, job.train.seed)
    donors = np.roll(order, 1)[np.argsort(order)]  # no example keeps its own values
    loss = HeldOutLoss(prepared, predictor.scaling.preprocessing, making.examples_of(prepared, batch))

    def mean_loss(name: str | None) -> float:
        given: Batch = batch if name is None else batch | {VALUE + name: batch[VALUE + name][donors]}
        pieces = (
            {key: each[first : first + making.BATCH] for key, each in given.items()}
            for first in range(0, count, making.BATCH)
        )
        forecast = Forecast.joined([making.of_batch(predictor, prepared, piece) for piece in pieces])
        return float(np.mean(loss(forecast.outputs), dtype=np.float64))

    usual, *shuffled = team.map(mean_loss, [None, *names])
    rises = sorted(zip(names, np.subtract(shuffled, usual).tolist(), strict=True), key=lambda each: -each[1])
    return {name: rise if math.isfinite(rise) else None for name, rise in rises}
