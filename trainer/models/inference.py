"""A network applied to prepared rows, without an export."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.config.times import MILLION
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.models import new_series, objective
from trainer.models.network import Network
from trainer.pipeline.gather import Batch, scan, scan_part
from trainer.pipeline.views import SERIES, Both, RawView, ScaledView

_BATCH = 512  # for each device


class Inference:
    """Its batches hold the scaled fields, and the raw targets."""

    def __init__(self, prepared: Prepared, network: Network, scale_new_series: bool = True) -> None:
        self._prepared, self._network, job = prepared, network, network.job
        self._scaled = ScaledView(prepared, network.preprocessing, with_series=True)
        self._size = _BATCH * len(network.devices)
        self._affine = [] if job.classifies else list(network.preprocessing.affine("target", prepared.series.keys))
        self._new = np.zeros(len(prepared.series), bool)
        if scale_new_series and new_series.applies(network.spec):
            self._new = network.preprocessing.is_new(prepared.series.keys)

    def _outputs(self, batch: Batch) -> Array:
        if not (new := self._new[batch[SERIES]]).any():
            return self._network.predict(batch)
        return np.asarray(new_series.outputs(self._network.spec, self._network.predict, batch, new))

    def outputs(self, part: Part, team: Team) -> Iterator[tuple[Batch, Array]]:
        """This worker's share of a part, within `split.max_examples`, with the network's outputs."""
        job = self._prepared.job
        view, size = Both(self._scaled, RawView(job, inputs=False)), max(job.train.batch_size // team.size, self._size)
        for batch in scan_part(self._prepared, view, part, team.rank, team.size, size, job.split.max_examples):
            team.check()
            yield batch, self._outputs(batch)

    def predictions(self, batch: Batch, outputs: Array) -> Array:
        """In real units."""
        theirs = [(each[batch[SERIES]] if each.ndim == 2 else each).astype(np.float32) for each in self._affine]
        return np.asarray(objective.predictions(self._network.job, outputs, *theirs).numpy())

    def over(
        self, blocks: Iterable[int], choose: Callable[[Frame], Array], targets: bool = True
    ) -> Iterator[tuple[Batch, Array]]:
        """The chosen examples, with their raw inputs too, and their predictions as the SavedModel would give them."""
        job = self._prepared.job
        view = Both(self._scaled, RawView(job, targets=targets))
        if not targets:
            del view.fields["target"]
        # Without known-future columns there need be no rows ahead, so the calendar is made from the times.
        calendar = None if targets or job.columns.known_future else view.fields.pop("known_future", None)
        for batch in scan(self._prepared, view, blocks, choose, self._size):
            if calendar:
                times = self._prepared.step.shift(
                    batch["time"][:, None], calendar.reach.offset + np.arange(calendar.shape[0])
                )
                waves = self._network.preprocessing.calendar(job.columns, times // MILLION)
                batch["known_future"] = waves.astype(np.float32)
            yield batch, self.predictions(batch, self._outputs(batch))
