"""Models are weighed, calibrated and checked on a seeded sample of held-out examples, whose size is bounded."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.data.prepare import Prepared
from trainer.features.inputs import given_fields
from trainer.features.preprocessing import Preprocessing
from trainer.forecasts import making
from trainer.forecasts.forecast import Examples, Forecast
from trainer.pipeline.datasets import as_tensors
from trainer.pipeline.gather import Batch, joined, values_per_example
from trainer.pipeline.views import RawView
from trainer.scoring import levels
from trainer.scoring.losses import HeldOutLoss

# The sample's budget of input and target values, the same for a pretrained model, and limits on its examples.
_VALUES, _VALUES_IF_DEAR, _FEWEST_EXAMPLES, _MOST_EXAMPLES = 4_000_000, 150_000, 128, 20_000


@dataclass(frozen=True)
class HeldOut:
    """A HeldOut is a sample of a part. All workers forecast it, and only the chief needs `examples` and `loss`."""

    prepared: Prepared
    preprocessing: Preprocessing
    team: Team
    part: Part
    is_dear: bool  # whether a pretrained model will forecast it
    most: int | None = None

    @property
    def _size(self) -> int:
        job = self.prepared.job
        affordable = (_VALUES_IF_DEAR if self.is_dear else _VALUES) // values_per_example(RawView(self.prepared).fields)
        return min(filter(None, [max(affordable, _FEWEST_EXAMPLES), _MOST_EXAMPLES, job.split.max_examples, self.most]))

    def outputs(self, model: making.Model) -> dict[str, Array]:
        """Return a model's outputs for the whole sample, on every worker."""
        forecasts = making.of_batches(model, self.prepared, self._share, self.team)
        return self._joined([each.outputs for each in forecasts])

    @cached_property
    def _share(self) -> list[Batch]:
        return list(making.share_of(self.prepared, self.part, self.team, self._size))

    @cached_property
    def periods(self) -> float:
        """How many horizons the sample's distinct times would fill, end to end. It is infinite for plain rows."""
        times = self.examples.times
        return len(np.unique(times)) / times.shape[1] if self.prepared.job.window else np.inf

    def together(self, model: making.Model) -> Forecast:
        """Return the forecasts of another sample, which has many series at each of a few origins, on every worker."""
        origins = levels.origins_of(self.prepared, self.part, self._size)
        own = [
            each.outputs
            | {"bounds": each.bounds}
            | {name: getattr(each.examples, name) for name in ("series", "origins", "times", "actual")}
            for each in levels.at_origins(model, self.prepared, self.part, self.team, origins, self._size)
        ]
        found = self._joined(own)
        examples = Examples(found.pop("series"), found.pop("origins"), found.pop("times"), found.pop("actual"))
        return making.of_outputs(model, examples, found)

    def _joined(self, own: list[dict[str, Any]]) -> dict[str, Array]:
        return dict(self.team.reduce(own, lambda shares: joined([each for share in shares for each in share])))

    def mean_loss(self, model: making.Model) -> float:
        """Return a model's loss, on every worker."""
        outputs = self.outputs(model)
        return self.team.from_chief(lambda: float(np.mean(self.loss(outputs))))

    @cached_property
    def examples(self) -> Examples:
        """The sample's series, times and actual values, in the order of `outputs`."""
        return making.examples_of(self.prepared, self._batch)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The sample's raw columns as tensors, in the form that a predictor's graph takes."""
        job = self.prepared.job
        return as_tensors(making.given_columns(job, self.prepared, self._batch), given_fields(job))

    @cached_property
    def _batch(self) -> Batch:
        return joined(list(making.share_of(self.prepared, self.part, Team(), self._size)))

    @cached_property
    def loss(self) -> HeldOutLoss:
        """The function that takes outputs for the sample, and returns each example's loss."""
        return HeldOutLoss(self.prepared, self.preprocessing, self.examples)
