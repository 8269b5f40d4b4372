"""Losses and scores over every example of a part. Each worker takes a share, and their sums are added."""

from typing import Any

import numpy as np

from trainer.cluster import signals
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.data.prepare import Prepared
from trainer.features.preprocessing import Preprocessing
from trainer.models import objective
from trainer.models.weights import Stateless, Weights
from trainer.pipeline.datasets import flat_fields, flatten, model_inputs
from trainer.pipeline.gather import scan_part
from trainer.pipeline.views import SERIES, Both, RawView, ScaledView
from trainer.scoring.scores import Scorer, observed_in
from trainer.tensorflow_import import tf


class Evaluator:
    def __init__(
        self, prepared: Prepared, preprocessing: Preprocessing, model: Stateless, devices: list[str], team: Team
    ):
        self._prepared, self._preprocessing, self._model, self._devices, self._team = (
            prepared,
            preprocessing,
            model,
            devices,
            team,
        )
        job = prepared.job
        self.view = ScaledView(prepared, preprocessing, with_series=True)
        self.series_weights = objective.series_weights(prepared, preprocessing) if job.loss == "nse" else None
        self._size = max(job.train.batch_size // team.size, 512 * len(devices))
        vector = tf.TensorSpec([None], tf.float32)
        self._forward = tf.function(
            self._on_devices, input_signature=[vector, vector, flat_fields(self.view.fields)], autograph=False
        )

    def _on_devices(self, trainable: Any, other: Any, batch: Any) -> tuple[Any, Any]:
        outputs = []
        for index, device in enumerate(self._devices):
            rows = tf.shape(batch[SERIES])[0]
            begin, end = rows * index // len(self._devices), rows * (index + 1) // len(self._devices)
            with tf.device(device):
                outputs.append(
                    self._model(
                        trainable, other, model_inputs({name: each[begin:end] for name, each in batch.items()})
                    )[0]
                )
        weights = None if self.series_weights is None else tf.gather(self.series_weights, batch[SERIES])
        joined = tf.concat(outputs, 0)
        return joined, objective.losses(self._prepared.job, joined, batch["target"], weights)

    def _batches(self, view: Any, part: Part) -> Any:
        for batch in scan_part(self._prepared, view, part, self._team.rank, self._team.size, self._size):
            self._team.check()
            yield batch

    def loss(self, weights: Weights, part: Part) -> float | None:
        """The mean loss; None if a worker was asked to stop meanwhile."""
        total, arguments = 0.0, (tf.constant(weights["trainable"]), tf.constant(weights["other"]))
        for batch in self._batches(self.view, part):
            if signals.requested.is_set():
                break
            total += float(self._forward(*arguments, flatten(batch, self.view.fields))[1].numpy().sum(dtype=np.float64))
        shares = self._team.gather((total, signals.requested.is_set()))
        if any(stopped for _, stopped in shares):
            return None
        return sum(total for total, _ in shares) / int(self._prepared.counts(part).sum())

    def score(self, weights: Weights, part: Part) -> Scorer:
        prepared, job = self._prepared, self._prepared.job
        scorer, arguments = (
            Scorer.of(prepared, self._preprocessing.classes),
            (tf.constant(weights["trainable"]), tf.constant(weights["other"])),
        )
        affine: list[Array] = [] if job.classifies else list(self._preprocessing.affine("target", prepared.series.keys))
        for batch in self._batches(Both(self.view, RawView(job, inputs=False)), part):
            outputs, _ = self._forward(*arguments, flatten(batch, self.view.fields))
            theirs = [(each[batch[SERIES]] if each.ndim == 2 else each).astype(np.float32) for each in affine]
            scorer.add(batch[SERIES], observed_in(job, batch), objective.predictions(job, outputs, *theirs).numpy())
        return scorer.merged(self._team)
