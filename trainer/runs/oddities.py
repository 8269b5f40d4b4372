"""This module warns of inputs unlike a model's training data: numbers far outside its range, and new categories."""

from collections import Counter

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.features.preprocessing import UNSEEN
from trainer.pipeline.gather import Batch
from trainer.runs.trained import Trained
from trainer.serving.served import Served

_NAMED = 10  # columns


class WatchedModel(Served):
    """WatchedModel is a run's served model that also counts the odd values among its inputs."""

    def __init__(self, trained: Trained, held_out: bool = False, explains: bool = False) -> None:
        super().__init__(trained.job, trained.preprocessing.classes, trained.run.model_url(held_out), explains)
        self._preprocessing, self._counts = trained.preprocessing, Counter[str]()
        described = (trained.run.read("profile") or {}).get("columns", {})
        self._ranges = {name: each["range"] for name, each in described.items() if each.get("range")}

    def __call__(self, columns: Batch, holidays: bool = True) -> dict[str, Array]:
        """Count the odd values in a batch of raw columns, and return the model's outputs for it."""
        for name in self.job.columns.inputs:
            kind, values = self.job.columns.type_of(name), columns[name]
            if self.job.window and name not in self.job.columns.static and not kind.endswith("list"):
                values = values[:, self.job.window.length - 1 :]  # The earlier steps have been seen on earlier nights.
            values = values.ravel()
            if kind == "category":
                codes = self._preprocessing.codes(name, pa.array(values, pa.string(), mask=values == ""))
                self._counts[f"of {name!r} that training never saw"] += int(np.count_nonzero(codes == UNSEEN))
            elif kind == "number" and name in self._ranges:
                low, high = self._ranges[name]
                far = (values < low - (high - low)) | (values > high + (high - low))
                self._counts[f"of {name!r} far outside the training range, {low:.4g} to {high:.4g}"] += int(far.sum())
        return super().__call__(columns, holidays)

    def take_counts(self) -> dict[str, int]:
        """Return how many odd values of each kind it has been given since the last call."""
        counts, self._counts = self._counts, Counter()
        return dict(+counts)


def warning(counts: Counter[str]) -> str:
    """Return one warning of all the odd values that were counted, or an empty text if there are none."""
    listed = "; ".join(f"{count:,} {what}" for what, count in counts.most_common(_NAMED))
    return listed and (
        f"{counts.total():,} of the input values are unlike what the model has learnt from: {listed}. "
        "They were used as they are. Check them, and train again if they are right."
    )
