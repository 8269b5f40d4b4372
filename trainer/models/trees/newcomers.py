"""These trees forecast a series that has no past, from its known-future and static inputs alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.config import Job
from trainer.data import hashing
from trainer.models.solved import TrainingSample
from trainer.models.spec import Spec
from trainer.models.trees import Trees
from trainer.pipeline.gather import joined
from trainer.pipeline.views import SERIES
from trainer.tensorflow_import import tf

_HELD_OUT = 4  # One series in this many is held out, to measure the band that an unseen series needs.
_EXAMPLES, _HELD_OUT_EXAMPLES = 200_000, 4096


def job_without_past(job: Job) -> Job:
    """Return the job for these trees. It drops the features and a one-column series key, and scales series alike."""
    columns = job.columns
    static = tuple(name for name in columns.static if (name,) != columns.series)
    changes = {
        "columns": {"features": (), "static": static},
        "scaling": {"per_series": False, "load": {}},
        "model": {"kind": "trees", "members": 1, "effort": "quick"},
        "forecast": {"running_sum": job.gives_means},  # so that they give means too
        "train": {"warm_start": False, "xla": False, "loss": None if job.loss == "nse" else job.train.loss},
    }
    return job.model_copy(update={name: getattr(job, name).model_copy(update=each) for name, each in changes.items()})


class NewcomerTrees(Trees):
    """NewcomerTrees are trees with a widened band, since trees are too sure of the series they were fitted on."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.margins = self.learnt("margins", spec.width)  # added to each quantile, as a share of `_size`

    def call(self, inputs: Mapping[str, Any]) -> Any:
        """Return the trees' predictions, with each quantile moved outwards by its margin."""
        values = tf.reshape(super().call(inputs), (-1, *self.rows, self.outputs))
        values += self._size(values) * tf.convert_to_tensor(self.margins)
        return tf.reshape(values, (-1, *self.spec.output_shape))

    def _size(self, values: Any) -> Any:
        """Return the band's width plus a tenth of the forecast's distance from 0."""
        width = tf.reduce_max(values, -1, keepdims=True) - tf.reduce_min(values, -1, keepdims=True)
        zero = self.spec.preprocessing.applied["target"].zero[:, None]
        return width + 0.1 * tf.reduce_mean(tf.abs(values - zero), -1, keepdims=True) + 1e-6

    def solve(self, sample: TrainingSample) -> None:
        """Measure the margins on series that a first fit leaves out, and then fit the trees on all series."""
        examples = joined(list(sample.draw(sample.at_most(_EXAMPLES).size)))
        levels, series = self.spec.model.quantiles, np.unique(examples[SERIES])
        margins = np.zeros(self.outputs, np.float32)
        self.margins.assign(margins)
        if len(levels) > 1 and len(series) >= _HELD_OUT:
            held = np.isin(examples[SERIES], series[hashing.permutation(len(series), self.seed)][::_HELD_OUT])
            kept, left_out = (
                TrainingSample.of({name: each[rows] for name, each in examples.items()}, self.seed)
                for rows in (~held, held)
            )
            super().solve(kept)
            tried = left_out.at_most(_HELD_OUT_EXAMPLES).applied(self.spec, lambda inputs: [self.call(inputs)])
            errors = np.concatenate(
                [(batch["target"][..., None] - values) / self._size(values).numpy() for batch, [values] in tried]
            )
            for index, level in enumerate(levels):  # A band is only ever widened, since few series may be held out.
                side = np.sign(level - 0.5)
                margins[index] = side * max(side * np.nanquantile(errors[..., index], level), 0)
        super().solve(TrainingSample.of(examples, self.seed))
        self.margins.assign(margins)
