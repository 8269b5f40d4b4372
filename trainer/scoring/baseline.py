"""Baselines are what a model is compared with: simple forecasts from the same window, and `columns.baseline`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.data.prepare import Prepared
from trainer.features.season import seasons_of
from trainer.forecasts.forecast import Examples, Forecast
from trainer.scoring.scales import training_moments

Baseline = Callable[[Examples], Forecast]


def baselines(prepared: Prepared, classes: list[str]) -> dict[str, Baseline]:
    """Return the baselines that suit the job, by name. Each is a function from examples to a forecast."""
    given = {given_name(prepared.job): partial(_given, classes)} if prepared.job.columns.baseline else {}
    return {**simple_baselines(prepared, classes), **given}


def given_name(job: Job) -> str:
    """Return what `columns.baseline` is called among the baselines."""
    return f"column {job.columns.baseline!r}"


def where_given(forecast: Forecast) -> Forecast:
    """Return a forecast whose actual values are known only where `columns.baseline` has one."""
    examples = forecast.examples
    assert examples.actual is not None and examples.baseline is not None
    lacks = pa.array(examples.baseline.ravel(), from_pandas=True).is_null().to_numpy(zero_copy_only=False)
    lacks = lacks.reshape(examples.actual.shape)
    actual = np.where(lacks, np.array(None) if forecast.classes else np.float32("nan"), examples.actual)
    return replace(forecast, examples=replace(examples, actual=actual))


def _given(classes: list[str], examples: Examples) -> Forecast:
    assert examples.baseline is not None
    values = examples.baseline[..., None, None]
    outputs = {"shares": (values == np.array(classes, object)) * 1.0} if classes else {"point": values}
    return where_given(Forecast(examples, outputs, classes=classes))


def simple_baselines(prepared: Prepared, classes: list[str]) -> dict[str, Baseline]:
    """Return the baselines that need only the window and the training part's statistics, by name."""
    job, window = prepared.job, window_of(prepared.job)
    if job.classifies:
        return {"most frequent class": partial(_class_shares, prepared, classes)}
    moments = [training_moments(prepared, name) for name in job.columns.target]
    means = np.stack([np.where(own.count > 0, own.mean, overall.mean) for overall, own in moments], -1)
    ahead = window.lead + np.arange(window.horizon)

    def continued(ways: list[Callable[[Array], Array]], examples: Examples) -> Forecast:
        """Forecast the training mean, and then let each of `ways` in turn overwrite it where that has a value.

        Each way turns the past into [example, target, step or 1].
        """
        values = np.repeat(means[examples.series, :, None], window.horizon, -1)
        for way in ways:
            assert examples.past is not None
            known = way(examples.past)
            np.copyto(values, known, where=~np.isnan(known))
        if examples.unavailable is not None:
            np.copyto(values, 0, where=examples.unavailable[:, None])
        return Forecast(examples, {"point": values.transpose(0, 2, 1)[..., None]})

    def lagged(season: int, past: Array) -> Array:
        seasons_back = -(-ahead // season)  # the fewest that lead into the window
        return past[..., window.length - 1 + ahead - season * seasons_back]

    ways: dict[str, list[Callable[[Array], Array]]] = {"training mean": []}
    if set(job.columns.target) & set(job.columns.features):
        ways["last value"] = [_latest]
        ways |= {f"seasonal lag {each}": [_latest, partial(lagged, each)] for each in seasons_of(job, prepared.step)}
        ways["window mean"] = [lambda past: np.ma.masked_invalid(past).mean(-1, keepdims=True).filled(np.nan)]
    return {name: partial(continued, each) for name, each in ways.items()}


def _latest(past: Array) -> Array:
    return np.take_along_axis(past, -1 - np.isnan(past)[..., ::-1].argmin(-1, keepdims=True), -1)


def _class_shares(prepared: Prepared, classes: list[str], examples: Examples) -> Forecast:
    rows = prepared.statistics.categories[prepared.job.columns.target[0]].to_pylist()
    counts = {row["value"]: row["train"] for row in rows}
    shares = np.array([counts.get(name, 0) for name in classes]) / sum(counts.values())
    return Forecast(examples, {"shares": np.tile(shares, (*examples.times.shape, 1, 1))}, classes=classes)
