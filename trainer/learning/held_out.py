"""Models are weighed, calibrated and checked on a seeded sample of held-out examples, whose size is bounded."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from trainer.cluster.tasks import ResultStore, Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.data.prepare import Prepared
from trainer.features.inputs import given_fields
from trainer.features.preprocessing import Preprocessing
from trainer.forecasts import making
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.portions import Portion, portions
from trainer.pipeline.datasets import as_tensors
from trainer.pipeline.gather import Batch, joined, scan_part, values_per_example
from trainer.pipeline.views import RawView
from trainer.scoring import levels
from trainer.scoring.losses import HeldOutLoss

# The sample's budget of input and target values, the same for a pretrained model, and limits on its examples.
_VALUES, _VALUES_IF_COSTLY, _FEWEST_EXAMPLES, _MOST_EXAMPLES = 4_000_000, 150_000, 128, 20_000
_PLACE = ("series", "origins", "times", "actual")


@dataclass(frozen=True)
class HeldOut:
    """A HeldOut is a sample of a part, which every worker that draws it finds the same."""

    prepared: Prepared  # the first shards, from which the sample is drawn
    preprocessing: Preprocessing
    part: Part
    size: int

    @classmethod
    def of(cls, prepared: Prepared, preprocessing: Preprocessing, part: Part, most: int | None = None) -> Self | None:
        """Return the sample, or None if the part is empty. It is smaller if a pretrained model will forecast it."""
        values = _VALUES_IF_COSTLY if prepared.job.runs_pretrained else _VALUES
        affordable = values // values_per_example(RawView(prepared).fields)
        limits = [max(affordable, _FEWEST_EXAMPLES), _MOST_EXAMPLES, prepared.job.split.max_examples, most]
        size = min(int(prepared.counts(part).sum()), *filter(None, limits))
        return cls(prepared.for_sample(part, size), preprocessing, part, size) if size else None

    def outputs(self, model: making.Model, number: int = 0, count: int = 1) -> dict[str, Array]:
        """Return a model's outputs for the sample or, from the example of this `number` on, for every `count`-th."""
        own = {name: each[number::count] for name, each in self._batch.items()}
        return making.of_large_batch(model, self.prepared, own).outputs

    @cached_property
    def periods(self) -> float:
        """How many horizons the sample's distinct times would fill, end to end. It is infinite for plain rows."""
        times = self.examples.times
        return len(np.unique(times)) / times.shape[1] if self.prepared.job.window else np.inf

    def together(self, model: making.Model, team: Team, store: ResultStore) -> Forecast | None:
        """Return the forecasts of another sample, with many series of the first shard at each of a few origins.

        All workers call it, and only the chief gets the result.
        """
        shard = self.prepared.shard(0)
        origins = levels.origins_of(shard, self.part, self.size)

        def forecast(portion: Portion) -> dict[str, list[Batch]]:
            found = levels.at_origins(model, portion, self.part, origins, self.size)
            return {"batches": [_as_batch(each) for each in found]}

        cut = portions(self.prepared, [min(shard.series_count, self.size) * len(origins)])
        tasks = [Task(partial(forecast, each), store, str(number)) for number, each in enumerate(cut)]
        results = team.run("Forecasting series together", tasks)
        if not team.is_chief:
            return None
        found = joined([batch for each in results for batch in each["batches"]])
        series, origins_of, times, actual = (found.pop(name) for name in _PLACE)
        return making.of_outputs(model, Examples(series, origins_of, times, actual), found)

    def mean_loss(self, model: making.Model) -> float:
        """Return a model's loss on the sample."""
        outputs = self.outputs(model)
        return float(np.mean(self.loss(outputs)))

    @cached_property
    def examples(self) -> Examples:
        """The sample's series, times and actual values, in the order of `outputs`."""
        return making.examples_of(self.prepared, self._batch)

    @cached_property
    def raw(self) -> Batch:
        """The sample's raw columns, as a model is given them."""
        return making.given_columns(self.prepared.job, self.prepared, self._batch)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The sample's raw columns as tensors, in the form that a predictor's graph takes."""
        return as_tensors(self.raw, given_fields(self.prepared.job))

    @cached_property
    def _batch(self) -> Batch:
        return joined(list(scan_part(self.prepared, RawView(self.prepared), self.part, most=self.size)))

    @cached_property
    def loss(self) -> HeldOutLoss:
        """The function that takes outputs for the sample, and returns each example's loss."""
        return HeldOutLoss(self.prepared, self.preprocessing, self.examples)


def _as_batch(forecast: Forecast) -> Batch:
    assert forecast.bounds is not None
    return forecast.outputs | {"bounds": forecast.bounds} | {name: getattr(forecast.examples, name) for name in _PLACE}
