"""This module sums forecasts' errors batch by batch, and reports scores overall and by series, target and step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.forecasts.forecast import Forecast
from trainer.formats import SEPARATOR
from trainer.scoring import sums
from trainer.scoring.metrics import METRICS, Metric, Scores, Sums, Tenth, of_one_series

LISTED_SERIES = 1000  # The summary lists each series' scores only up to this many series; scores.csv has all.
_KEPT_SERIES = 1 << 15  # Medians over series, and the best and worst ones, come from about this many at most.
REST = "rest "  # before the name of a sum over the series that are not kept, [target]
_AUC_CELLS = 1 << 21  # of one histogram
_AUC_MOST_BINS, _AUC_FEWEST_BINS = 1 << 16, 64


@dataclass(frozen=True)
class Basis:
    """A Basis holds what scoring needs to know besides the forecast."""

    ids: pa.Array  # of the series
    targets: Sequence[str]
    variances: Array  # [target] in the training part
    scales: Array | None  # [series, target]: what MASE divides by
    period: int = 0  # the span of time within which errors are correlated; 0 for a job without a window


class State(TypedDict):
    """A State holds a scorer's sums, in a form that can be sent between workers and stored."""

    rows: list[sums.Rows]  # by series; a series may be in several
    totals: dict[str, Array]  # over all series: each term's by step, and counts of classes and of clusters
    classes: list[str]


class Scorer:
    """A Scorer takes forecasts one after another and gives their scores. It keeps sums, not the forecasts."""

    def __init__(self, basis: Basis, *states: State) -> None:
        self.basis, self._state = basis, State(rows=[], totals={}, classes=[])
        for state in states:
            self.absorb(state)

    def add(self, forecast: Forecast) -> None:
        """Add a forecast's errors to the sums. An example without any actual value does not count."""
        actual = forecast.examples.actual
        assert actual is not None
        known = np.asarray(sums.is_known(actual).any((1, 2)))
        forecast = forecast if known.all() else forecast.take(known)
        if not len(forecast):
            return
        with np.errstate(invalid="ignore", over="ignore"):  # an infinite prediction leaves its scores undefined
            terms = sums.terms(forecast, self.basis.scales, self.basis.variances)
            totals = {name: each.sum((0, 2)) for name, each in terms.items()}
            totals[sums.BY_TIME] = sums.by_time(forecast, terms, self.basis.period)
            totals |= self._histograms(forecast, terms["n"]) if forecast.classes else {}
            rows = sums.by_series([sums.rows_of(forecast, terms)])
            self.absorb(State(rows=[rows], totals=totals, classes=list(forecast.classes)))

    def _histograms(self, forecast: Forecast, weights: Array) -> dict[str, Array]:
        """Count the classes and their log odds: overall, and the odds for each series if those are few enough."""
        found, series, classes = sums.class_counts(forecast, weights), forecast.examples.series, len(forecast.classes)
        groupings = {"odds": (1, np.zeros_like(series))}
        if len(self.basis.ids) > 1:
            groupings["series_odds"] = len(self.basis.ids), series
        for name, (count, groups) in groupings.items():
            bins = min(_AUC_CELLS // (2 * classes * count), _AUC_MOST_BINS)
            if bins >= _AUC_FEWEST_BINS:
                found[name] = sums.odds_histogram(forecast, weights, groups, (count, classes, 2, bins))
        return found

    def absorb(self, state: State) -> None:
        """Add the examples of another scorer of the same series."""
        rows = self._state["rows"]
        rows += state["rows"]
        self._state["classes"] = self._state["classes"] or state["classes"]
        self.totals.update({name: self.totals.get(name, 0) + each for name, each in state["totals"].items()})
        if rows and sum(len(each["series"]) for each in rows) > 2 * len(rows[0]["series"]) + 10_000:
            self.state()

    def extend(self, other: "Scorer") -> None:
        """Add the examples of a scorer of other series, such as the next shard's. Each series must come only once.

        Once there are many, only their sums are kept. Shards are random samples, and so are the series that are kept.
        """
        if self.is_empty:
            self.basis, self._state = other.basis, other.state()
            return
        if other.is_empty:
            return
        ours, theirs, totals = self.rows, other.rows, dict(other.totals)
        for each in (totals, self.totals):
            each.pop("series_odds", None)
        if len(ours["series"]) >= _KEPT_SERIES:
            self.absorb(State(rows=[], totals=totals | _rest(theirs), classes=[]))
            return
        ids = pa.concat_arrays([self.basis.ids.take(ours["series"]), other.basis.ids.take(theirs["series"])])
        rows = {name: np.concatenate([each, theirs[name]]) for name, each in ours.items()}
        self.basis, self._state["rows"] = replace(self.basis, ids=ids, scales=None), []
        self.absorb(State(rows=[rows | {"series": np.arange(len(ids))}], totals=totals, classes=[]))

    def state(self) -> State:
        """Return the sums, after merging them into one row for each series."""
        if len(self._state["rows"]) > 1:
            with np.errstate(invalid="ignore"):
                self._state["rows"] = [sums.by_series(self._state["rows"])]
        return self._state

    @property
    def is_empty(self) -> bool:
        """Whether no example has been scored."""
        return not self._state["rows"]

    @property
    def rows(self) -> sums.Rows:
        """The sums of each series that has examples."""
        return self.state()["rows"][0]

    @property
    def totals(self) -> dict[str, Array]:
        """The sums over all series."""
        return self._state["totals"]

    def by_series(self) -> dict[str, Array]:
        """Return each score as [series, target], in the order of `rows`. It is NaN where it is not defined."""
        rows, totals, series = self.rows, self.totals, self.rows["series"]
        if "odds" in totals:
            odds = totals.get("series_odds", totals["odds"] if len(self.basis.ids) == 1 else None)
            rows = rows | {"odds": np.zeros((len(series), 1, 1, 2, 1)) if odds is None else odds[series, None]}
        return {of_one_series(name): _values(each, rows) for name, each in METRICS.items() if each.needs in rows}

    def table(self) -> pa.Table:
        """Return the scores as a table, with a row for each target of each series that has examples."""
        targets, series = self.basis.targets, self.rows["series"]
        named = {
            "series": pc.replace_substring(self.basis.ids.take(np.repeat(series, len(targets))), SEPARATOR, "/"),
            "target": np.tile(targets, len(series)),
            "examples": np.repeat(self.rows["examples"], len(targets)),
        }
        scores = {name: pa.array(values.ravel(), from_pandas=True) for name, values in self.by_series().items()}
        return pa.table(named | scores).sort_by("series")

    def summary(self, with_series: bool = True) -> Scores:
        """Return the scores overall, by target and by step. `with_series` adds each series', unless there are many."""
        targets, rows, totals = self.basis.targets, self.rows, self.totals
        examples = rows["examples"].sum() + totals.get(f"{REST}examples", 0)
        scores = Scores(examples=int(examples)) | self._overall(slice(None))
        scores |= self._class_tables()
        if len(targets) > 1:
            scores["per_target"] = {name: self._overall(slice(at, at + 1)) for at, name in enumerate(targets)}
        if len(totals["n"]) > 1:
            stepwise = {name: each for name, each in METRICS.items() if each.needs in rows and each.needs in totals}
            scores["per_step"] = {name: list(map(_plain, _values(each, totals))) for name, each in stepwise.items()}
        if with_series and self.basis.ids[0].as_py() and len(rows["series"]) <= LISTED_SERIES:
            listed: dict[str, dict[str, object]] = {}
            for row in self.table().to_pylist():
                series, target = row.pop("series"), row.pop("target")
                listed.setdefault(series, {}).update(row if len(targets) == 1 else {target: row})
            scores["per_series"] = dict(listed)
        return scores

    def _class_tables(self) -> Scores:
        totals, classes, found = self.totals, self._state["classes"], Scores()
        if "confusion" in totals:
            counts = totals["confusion"] if (totals["confusion"] % 1).any() else totals["confusion"].astype(int)
            named = zip([*classes, "(unseen)"][: len(classes) + bool(counts[-1].any())], counts.tolist(), strict=False)
            found["confusion"] = {actual: dict(zip(classes, row, strict=False)) for actual, row in named}
        if "tenths" in totals:
            tenths = totals["tenths"].T.tolist()
            found["calibration"] = [Tenth(examples=n, predicted=p / n, observed=y / n) for n, p, y in tenths if n]
        return found

    def _overall(self, targets: slice) -> Scores:
        totals = self.totals
        own = {name: each[:, targets] for name, each in self.rows.items() if each.ndim == 2}
        rest = {name.removeprefix(REST): each for name, each in totals.items() if name.startswith(REST)}
        rest = {name: each[targets] for name, each in rest.items() if np.ndim(each)}
        by_target = {name: each.sum(0) + rest.get(name, 0) for name, each in own.items()}
        pooled = {name: each.sum() for name, each in by_target.items()}
        if "odds" in totals:
            pooled["odds"] = totals["odds"][0]
        if "classes" in totals:
            pooled["classes"] = totals["classes"]
        names = [name for name, metric in METRICS.items() if metric.needs in pooled]
        scores: dict[str, object] = {name: _plain(_overall(name, own, by_target, pooled, rest)) for name in names}
        if below := {name.removeprefix(sums.BELOW): pooled[name] for name in own if name.startswith(sums.BELOW)}:
            scores["below"] = {level: _plain(count / (pooled["n"] or 1)) for level, count in below.items()}
        return cast(Scores, scores)


def _overall(name: str, by_series: Sums, by_target: Sums, pooled: Sums, rest: Sums) -> Any:
    metric = METRICS[name]
    if metric.over == "values":
        return _values(metric, pooled)
    if metric.over == "targets":
        return _values(metric, by_target).mean()
    if metric.over == "median":
        values = _values(metric, by_series)
        return np.median(values[~np.isnan(values)]) if not np.isnan(values).all() else np.nan
    weighted, weights = (_over_series(metric, by_series) + rest.get(f"of {name}", np.zeros((1, 2)))).sum(0)
    return weighted / weights if weights else np.nan


def _over_series(metric: Metric, by_series: Sums) -> Array:
    """Return [target, 2]: the weighted sum of the series' scores, and the weights. Each counts by its mean weight."""
    counted = by_series[metric.divides_by] > 0
    weights = np.where(counted, by_series["n"] / np.maximum(by_series["count"], 1), 0)
    return np.stack([np.where(counted, weights * _values(metric, by_series), 0).sum(0), weights.sum(0)], -1)


def _rest(rows: sums.Rows) -> dict[str, Array]:
    """Return what these series add to the overall scores, as sums that need no row for each."""
    found = {name: each.sum(0) for name, each in rows.items() if name != "series"}
    means = {name: each for name, each in METRICS.items() if each.over == "series" and each.needs in rows}
    found |= {f"of {name}": _over_series(metric, rows) for name, metric in means.items()}
    return {REST + name: each for name, each in found.items()}


def _values(metric: Metric, given: Mapping[str, Array]) -> Array:
    with np.errstate(all="ignore"):
        values = metric.of(given)
    return np.where(np.isfinite(values), values, np.nan)


def _plain(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None
