"""This module adds running sums, sampled paths and totals to forecasts, for `predict`, `backtest` and scoring alike."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared
from trainer.forecasts.explaining import PARTS, SUMMABLE_PARTS
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.paths import Paths
from trainer.models.dependence import Dependence

# The quantiles of a sum come from this many paths, or from fewer if series times steps exceeds _MANY_VALUES.
_PATHS, _PATHS_OF_MANY, _MANY_VALUES = 1024, 256, 100_000
_VALUES_AT_ONCE = 1 << 19  # this many values of paths fit in the CPU's cache
_MOST_UNKNOWN = 0.1  # A total is scored if series without an actual value make up at most this share of its forecast.
_SUMMED = ("point", "mean", SUMMABLE_PARTS)  # the outputs that a total has the sum of


class Summed(TypedDict):
    """Summed holds what some series add to their totals."""

    keys: Array  # of the totals
    sums: dict[str, Array]
    late: int


class Totals:
    """Totals add up the series' forecasts from one origin. Memory grows with the totals, not with the series."""

    def __init__(self, prepared: Prepared, origin: int) -> None:
        self._prepared, self.origin = prepared, origin
        self._sums: dict[str, Array] = {}  # each [total, step, target, n]
        self.late = 0  # the series that were forecast from another origin

    def add(self, forecast: Forecast, paths: Array | None = None) -> None:
        """Add these series' points, means, actual values and paths to their totals. Other origins count as `late`."""
        examples, outputs, groups = forecast.examples, forecast.outputs, self._prepared.groups
        parts: dict[str, Array] = {name: outputs[name].astype(float) for name in _SUMMED if name in outputs}
        parts |= {"count": np.ones((len(forecast), 1, 1, 1))} | ({} if paths is None else {"paths": paths})
        if examples.actual is not None:
            actual, expected = examples.actual[..., None].astype(float), parts.get("mean", parts.get("point", 0))
            unknown = np.isnan(actual)
            parts |= {"actual": np.where(unknown, expected, actual), "size": np.abs(expected)}
            parts |= {"unknown": unknown * 1.0, "unknown_size": unknown * np.abs(expected)}
        ours = np.flatnonzero(np.abs(examples.origins - self.origin) <= self._prepared.step.slack)
        self.late += len(forecast) - len(ours)
        if len(ours):
            for members in groups.members.values():
                rows = ours[members[examples.series[ours]] >= 0]
                totals = members[examples.series[rows]]
                order = np.argsort(totals, kind="stable")
                starts = np.flatnonzero(run_starts(totals[order]))
                for name, values in parts.items():
                    if name not in self._sums:
                        self._sums[name] = np.zeros((len(groups), *values.shape[1:]), values.dtype)
                    self._sums[name][totals[order[starts]]] += np.add.reduceat(values[rows[order]], starts)

    def state(self) -> Summed:
        """Return the sums of the totals that have any series, for the totals of all the shards to `absorb`."""
        filled = np.flatnonzero(self._sums.get("count", 0))
        sums = {name: each[filled] for name, each in self._sums.items()}
        return Summed(keys=self._prepared.groups.keys[filled], sums=sums, late=self.late)

    def absorb(self, summed: Summed) -> None:
        """Add the sums of other series."""
        keys = self._prepared.groups.keys
        places = pc.index_in(pa.array(summed["keys"]), pa.array(keys)).to_numpy()
        self.late += summed["late"]
        for name, values in summed["sums"].items():
            if name not in self._sums:
                self._sums[name] = np.zeros((len(keys), *values.shape[1:]), values.dtype)
            self._sums[name][places] += values

    def forecasts(self, for_scores: bool = False) -> Iterator[tuple[Forecast, Array | None]]:
        """Yield forecasts of the totals that have any series, in batches, with their paths but without quantiles.

        A total has an actual value if all its series have one. With `for_scores`, a small share of them may lack it,
        and their forecasts stand in.
        """
        prepared, window = self._prepared, window_of(self._prepared.job)
        times = prepared.step.shift(np.array([[self.origin]]), window.lead + np.arange(window.horizon))
        filled = np.flatnonzero(self._sums.get("count", 0))
        for chosen in _pieces(filled, self._sums.get("paths", times)[:1].size):
            sums, count, actual = {name: each[chosen] for name, each in self._sums.items()}, len(chosen), None
            if "actual" in sums:
                lacks = sums["unknown_size"] > _MOST_UNKNOWN * sums["size"] if for_scores else sums["unknown"] > 0
                actual = np.where(lacks | (sums["unknown"] == sums["count"]), np.nan, sums["actual"])[..., 0]
            examples = Examples(
                series=(prepared.series_count + chosen).astype(np.int32),
                origins=np.full(count, self.origin),
                times=np.repeat(times, count, 0),
                actual=None if actual is None else actual.astype(np.float32),
                files=np.zeros(count, np.uint64),
            )
            outputs: dict[str, Array] = {name: sums[name].astype(np.float32) for name in _SUMMED if name in sums}
            yield Forecast(examples, outputs), sums.get("paths")


class Summing:
    """Summing adds the sums that a job asks for: each task with `of_series`, and then the chief with `of_totals`.

    With `samples`, each forecast gets that many paths in place of its quantiles. Totals need an `origin`.
    """

    def __init__(
        self, prepared: Prepared, dependence: Dependence | None, origin: int | None, samples: int | None = None
    ) -> None:
        job, self._samples = prepared.job, samples
        self._levels, self._running = job.model.quantiles, job.forecast.running_sum
        self.totals = Totals(prepared, origin) if job.forecast.totals and origin is not None else None
        many = prepared.row_counts["series"] * window_of(job).horizon > _MANY_VALUES
        count = samples or (_PATHS_OF_MANY if many else _PATHS)
        wanted = samples or self._running or self.totals
        self._paths = Paths(prepared, dependence, count) if wanted and dependence else None

    def of_series(self, forecasts: Iterable[Forecast]) -> Iterator[Forecast]:
        """Yield the forecasts with the sums that the job asks for."""
        if not self._paths:
            yield from map(self._of_series, forecasts)
            return
        for whole in forecasts:
            pieces = _pieces(np.arange(len(whole)), self._paths.count * whole.value[:1].size)
            done = (self._of_series(whole.take(chosen)) for chosen in pieces)
            yield from done if self._samples or not len(whole) else [Forecast.joined(list(done))]

    def _of_series(self, forecast: Forecast) -> Forecast:
        paths = self._paths.of(forecast) if self._paths else None
        if self.totals:
            self.totals.add(forecast, paths)
        return self._with_sums(forecast, paths)

    def of_totals(self, for_scores: bool = False) -> Iterator[Forecast]:
        """Yield the totals once `totals` has absorbed the sums of all the tasks."""
        if self.totals:
            for forecast, paths in self.totals.forecasts(for_scores):
                if paths is not None:
                    outputs = {"quantiles": self._quantiles(paths.copy())} | forecast.outputs
                    forecast = replace(forecast, outputs=outputs, levels=self._levels)
                if SUMMABLE_PARTS in forecast.outputs:  # The effects are sums. A median is none, so the rest is usual.
                    parts = forecast.outputs[SUMMABLE_PARTS].copy()
                    parts[..., 0] = forecast.value - parts[..., 1:].sum(-1)
                    forecast = replace(forecast, outputs=forecast.outputs | {PARTS: parts})
                yield self._with_sums(forecast, paths)

    def _with_sums(self, forecast: Forecast, paths: Array | None) -> Forecast:
        outputs = dict(forecast.outputs)
        if self._running:
            outputs["sum_mean"] = np.cumsum(outputs["mean"], 1, np.float64).astype(np.float32)
        if self._samples:
            assert paths is not None
            outputs["paths"] = paths
        elif self._running and paths is not None:
            for step in range(1, paths.shape[1]):  # far faster than cumsum over an inner axis
                paths[:, step] += paths[:, step - 1]
            outputs["sum_quantiles"] = self._quantiles(paths)
        return replace(forecast, outputs=outputs)

    def _quantiles(self, paths: Array) -> Array:
        """Sort the paths in place, and return their quantiles without interpolating, so that counts stay whole."""
        paths.sort()
        return paths[..., (np.array(self._levels) * paths.shape[-1]).astype(int)]


def _pieces(rows: Array, values_each: int) -> list[Array]:
    size = max(_VALUES_AT_ONCE // max(values_each, 1), 1)
    return [rows[first : first + size] for first in range(0, len(rows), size)]
