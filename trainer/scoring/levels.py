"""This module forecasts all series at a few origins of a held-out part, since totals cannot be scored on a sample."""

from collections.abc import Iterator

import numpy as np

from trainer.codec import Array
from trainer.config import Part
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.portions import Portion
from trainer.pipeline.gather import scan_part
from trainer.pipeline.views import RawView

_MOST_ORIGINS, _SAMPLED, _BLOCKS = 16, 2000, 32


def origins_of(prepared: Prepared, part: Part, examples: int) -> list[int]:
    """Return evenly spaced origins up to the part's last one, as many as a budget of about `examples` allows."""
    view = RawView(prepared, inputs=False, targets=False)
    batches = scan_part(prepared, view, part, most=_SAMPLED, most_blocks=_BLOCKS)
    times = np.unique(np.concatenate([each["time"] for each in batches]))
    count = int(np.clip(examples // prepared.series_count, 1, _MOST_ORIGINS))
    return sorted({int(times[round(place)]) for place in np.linspace(len(times) - 1, 0, count)})


def at_origins(
    model: making.Model, portion: Portion, part: Part, origins: list[int], most_series: int | None = None
) -> Iterator[Forecast]:
    """Forecast a portion of the series at these origins. `most_series` limits the shard's series to a seeded sample."""
    prepared = portion.prepared
    count = prepared.series_count
    chosen = np.isin(np.arange(count), hashing.sample(count, most_series or count, prepared.job.train.seed))

    def choose(frame: Frame) -> Array:
        rows = prepared.origins(frame, part)
        return rows[np.isin(frame["time"][rows], origins) & chosen[frame.series[rows]]]

    blocks = np.flatnonzero((prepared.counts(part) > 0) & (prepared.block_times > min(origins))).tolist()
    return making.of_chosen(model, prepared, portion.of(blocks, choose))
