"""News is what the held-out rows hold and the training part never did, such as a first coupon.

A twin knows nothing of it. So its weights, its corrections and its scores may not suit the model that is refitted.
"""

from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.data.examples import Group, columns_of, window_of
from trainer.data.prepare import Prepared
from trainer.features.preprocessing import UNSEEN, Preprocessing
from trainer.learning.held_out import HeldOut

_SHARE = 0.02  # of a column's values; fewer are outliers
NEWS_EXAMPLES = 2000  # in the sample of a part


class News(TypedDict):
    """News names a held-out part, and the columns in which it holds what training never did."""

    part: Part
    columns: list[str]


def find_news(prepared: Prepared, preprocessing: Preprocessing, team: Team) -> News | None:
    """Return the news of the test part or, if that has none, of the validation part. All workers must call it."""

    def of_part(part: Part) -> News:
        sample = HeldOut.of(prepared, preprocessing, part, NEWS_EXAMPLES)
        return News(part=part, columns=news_in(sample) if sample else [])

    parts: list[Part] = ["test", "validation"]
    found = team.run("Looking for news", [Task(partial(of_part, part)) for part in parts])
    return next((each for each in found if each["columns"]), None)


def news_in(sample: HeldOut) -> list[str]:
    """Return the columns in which the sample often has a new category, or numbers far outside the training range."""
    job, horizon = sample.prepared.job, window_of(sample.prepared.job).horizon
    found: dict[tuple[Group, str], Array] = {}
    for group in ("features", "known_future"):
        for name in columns_of(job, group):
            if job.columns.type_of(name) in ("number", "category"):  # A window's earlier steps may be training rows.
                found[group, name] = sample.raw[name].reshape(sample.size, -1)[:, -horizon:]
    if not job.classifies and (actual := sample.examples.actual) is not None:
        found |= {("target", name): actual[..., place] for place, name in enumerate(job.columns.target)}
    return sorted({name for (group, name), each in found.items() if _new(sample, group, name, each) >= _SHARE})


def _new(sample: HeldOut, group: Group, name: str, values: Array) -> float:
    """Return the share of the values that are far outside the training range, or that of the commonest new category."""
    if sample.prepared.job.columns.type_of(name) == "category":
        column = pa.array(values.ravel(), pa.string(), mask=values.ravel() == "")
        counts = pc.value_counts(column.filter(sample.preprocessing.codes(name, column) == UNSEEN)).field("counts")
        return float(counts.to_numpy().max(initial=0) / values.size)
    moments = sample.prepared.statistics.moments[group, name]
    low, high = np.array([moments.low, moments.high])
    low, high = np.expm1([low, high]) if name in sample.prepared.job.scaling.log else (low, high)
    return float(np.mean((values < low - (high - low)) | (values > high + (high - low))))
