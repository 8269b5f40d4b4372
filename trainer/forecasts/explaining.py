"""A forecast is split into parts here, by asking the model again with some of its known-future inputs as usual.

This needs only a model's answers, and so works for every kind.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.pipeline.gather import Batch

# These outputs have the usual forecast and then each effect on their last axis.
PARTS = "parts"  # of the prediction
SUMMABLE_PARTS = "summable_parts"  # of what totals are made of: the mean, or the prediction if that is no median
_FEWEST_STEPS, _HORIZONS = 180, 14  # The longer of these spans shows what is usual.

Ask = Callable[[Batch, bool], dict[str, Array]]  # a model: it takes raw columns, and whether the holidays ahead count


def effect_names(job: Job) -> tuple[str, ...]:
    """Return the names of the effects: each planned column's, and that of the holidays."""
    return (*job.columns.planned, _holidays_name(job)) if job.columns.holidays else job.columns.planned


def _holidays_name(job: Job) -> str:
    name = "holidays"
    while name in job.columns.planned:
        name += "_"
    return name


def forecast_as_usual(job: Job, ask: Ask, columns: Batch, names: Collection[str]) -> dict[str, Array]:
    """Return a model's outputs for a batch of raw columns, if these of the `effect_names` were as usual ahead."""
    usual = {name: as_usual(job, columns, name) for name in job.columns.planned if name in names}
    return ask(columns | usual, _holidays_name(job) not in names)


def as_usual(job: Job, columns: Batch, name: str) -> Array:
    """Return a planned column with its usual value in the steps ahead. An unknown number stays unknown.

    That is the median of the window's recent steps or, for a category, their commonest value. A list is usually empty,
    and a series is usually available.
    """
    window, kind = window_of(job), job.columns.type_of(name)
    values = columns[name].reshape(-1, window.span).copy()
    ahead = values[:, window.past_steps :]
    if name == job.columns.available:
        ahead[:] = 1
    elif kind.endswith("list"):
        ahead.fill([])
    elif kind == "category":
        ahead[:] = _commonest(values, _recent(job, columns))[:, None]
    else:
        np.copyto(ahead, _median(values, _recent(job, columns))[:, None], where=~np.isnan(ahead))
    return values.reshape(columns[name].shape)


def _recent(job: Job, columns: Batch) -> Array:
    """Mark the steps that show what is usual, [example, span]. For a series without a recent past, they lie ahead."""
    window = window_of(job)
    places = np.arange(window.span) - window.past_steps
    is_recent = (places < 0) & (places >= -max(_FEWEST_STEPS, _HORIZONS * window.horizon))
    numbers = [columns[name] for name in job.columns.features if job.columns.type_of(name) == "number"]
    if numbers:  # An absent step has empty categories too, which must not count.
        is_recent = is_recent & np.pad(~np.isnan(numbers).all(0), [(0, 0), (0, window.reach)])
    return np.where(is_recent.any(-1, keepdims=True), is_recent, places >= 0)


def _median(values: Array, counted: Array) -> Array:
    """Return each row's median of the counted values. It is the lower of two, and so a value that has occurred."""
    ordered = np.sort(np.where(counted, values, np.nan), 1)
    middles = np.maximum(np.count_nonzero(~np.isnan(ordered), 1) - 1, 0) // 2
    return np.asarray(ordered[np.arange(len(values)), middles])


def _commonest(texts: Array, counted: Array) -> Array:
    """Return each row's commonest counted text, or of several such the one that comes first."""
    rows, steps = np.nonzero(np.broadcast_to(counted, texts.shape))
    codes = pa.array(texts[rows, steps], pa.string()).dictionary_encode().indices.to_numpy()
    _, firsts, counts = np.unique(rows * len(codes) + codes, return_index=True, return_counts=True)
    ranked = firsts[np.lexsort((firsts, -counts, rows[firsts]))]
    best = ranked[np.unique(rows[ranked], return_index=True)[1]]
    return np.asarray(texts[rows[best], steps[best]])


def with_parts(job: Job, ask: Ask, columns: Batch) -> dict[str, Array]:
    """Return a model's outputs for a batch of raw columns, with the `PARTS` and the `SUMMABLE_PARTS`.

    From the usual forecast, the inputs are put back one by one, and each is credited with the change. That is done in
    both directions, so that two inputs share equally what they add only together. `columns.available` always comes
    first, since nothing else has an effect where nothing can be sold.
    """
    names, levels = effect_names(job), job.model.quantiles
    answer = cache(lambda usual: forecast_as_usual(job, ask, columns, usual))
    first = [name for name in names if name == job.columns.available]
    others = [name for name in names if name not in first]
    orders = first + others, first + others[::-1]

    def parts_of(output: str, place: int) -> Array:
        def value(usual: Sequence[str]) -> Array:
            return np.asarray(answer(frozenset(usual))[output][..., place], np.float64)

        def change(order: list[str], name: str) -> Array:
            return np.asarray(value(order[order.index(name) + 1 :]) - value(order[order.index(name) :]))

        effects = [np.mean([change(order, name) for order in orders], 0) for name in names]
        return np.stack([value(names), *effects], -1).astype(np.float32)

    found = {PARTS: parts_of("quantiles", levels.index(0.5)) if levels else parts_of("point", 0)}
    if job.forecast.totals:
        found[SUMMABLE_PARTS] = parts_of("mean", 0) if levels else found[PARTS]
    return answer(frozenset()) | found
