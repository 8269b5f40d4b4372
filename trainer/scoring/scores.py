"""Scores in real units, from sums that add up over batches and workers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.data.moments import Moments
from trainer.data.partition.assemble import TARGET
from trainer.data.partition.sketch import run_starts
from trainer.data.prepare import Prepared
from trainer.formats import SEPARATOR


class Scores(TypedDict, total=False):
    """A score is None where it is not defined."""

    name: str  # of a baseline
    examples: int
    mse: float | None
    mae: float | None
    wape: float | None
    bias: float | None
    mase: float | None
    pinball: float | None
    coverage: float | None
    median_nse: float | None
    median_kge: float | None
    scaled_mse: float | None
    auc: float | None
    accuracy: float | None
    per_target: dict[str, "Scores"]
    per_step: dict[str, list[float | None]]  # by score, a value for each step ahead
    per_series: dict[str, dict[str, Any]]  # a row of scores.csv; with several targets, one for each


_METRIC_BY_LOSS = {"cross_entropy": "auc", "pinball": "pinball", "mae": "mae", "nse": "median_nse"}
HIGHER_IS_BETTER = ("median_nse", "median_kge", "auc", "accuracy")
LISTED_SERIES = 1000  # up to so many have their scores in the summary; scores.csv has all
_EXTREMES: dict[str, np.ufunc] = {"low": np.fmin, "high": np.fmax}  # every other sum is added
_RATIOS = {  # score: the sums that it divides
    "mse": ("squared", "n"),
    "mae": ("absolute", "n"),
    "wape": ("absolute", "size"),
    "bias": ("error", "n"),
    "mase": ("scaled", "scalable"),
    "pinball": ("pinball", "n"),
    "coverage": ("covered", "n"),
}
_AUC_CELLS = 1 << 21  # of one histogram
_AUC_MOST_BINS, _AUC_FEWEST_BINS = 1 << 16, 64


def metric_of(job: Job) -> str:
    """The score that a job's models are judged by."""
    return job.promotion.metric or _METRIC_BY_LOSS.get(job.loss, "mse")


def score_of(scores: Scores, name: str) -> float | None:
    return cast(float | None, scores.get(name))


def gain(metric: str, score: float, other: float) -> float:
    """Above 0 if `score` is the better one."""
    return score - other if metric in HIGHER_IS_BETTER else other - score


def leading_scores(job: Job, scores: Scores) -> list[str]:
    """The names of those that are defined, the ones that suit the job first."""
    hydrology, forecasting = ["median_nse", "median_kge"], ["mase", "wape", "pinball", "coverage"]
    if job.loss == "nse" or (job.window and not job.continues_targets):
        names = [*hydrology, "mae", "mse", *forecasting[1:], "mase"]
    else:
        names = [*forecasting, "mae", "mse"] if job.window else ["mae", "mse", *forecasting]
    names = ["auc", "accuracy", *names, "bias", *hydrology, "scaled_mse"]
    return [name for name in dict.fromkeys(names) if score_of(scores, name) is not None]


def observed_in(job: Job, batch: Mapping[str, Array]) -> Array:
    """A raw batch's targets, on a last axis."""
    return np.stack([batch[TARGET + name] for name in job.columns.target], -1)


def training_moments(prepared: Prepared, name: str) -> tuple[Moments, Moments]:
    """A target's real values in the training part: overall, and by series."""
    pair = ("raw" if name in prepared.job.scaling.log else "target", name)
    return prepared.statistics.moments[pair], prepared.statistics.series_moments[pair]


def training_means(prepared: Prepared) -> Array:
    """[series, target]. A series without training values takes the overall mean."""
    moments = [training_moments(prepared, name) for name in prepared.job.columns.target]
    return np.stack([np.where(own.count > 0, own.mean, overall.mean) for overall, own in moments], -1)


def _plain(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


@dataclass
class Scorer:
    prepared: Prepared
    sums: dict[str, Array]

    @staticmethod
    def of(prepared: Prepared, classes: Sequence[str], scales: Array | None = None, quantiles: bool = True) -> "Scorer":
        """`scales` is what MASE divides by."""
        if prepared.job.classifies:
            return _Classes(prepared, classes)
        return _Numbers(prepared, prepared.job.model.quantiles if quantiles else (), scales)

    def add(self, series: Array, observed: Array, predicted: Array) -> None:
        """`observed` is [batch, ..., target]; `predicted` has quantiles after that axis, or class shares for it.

        An unknown value, NaN or None, counts for nothing.
        """
        raise NotImplementedError

    def overall(self) -> Scores:
        raise NotImplementedError

    def by_series(self) -> dict[str, Array]:
        """Each score as [series, target]; NaN where it is not defined."""
        raise NotImplementedError

    def merged(self, team: Team) -> "Scorer":
        for name, own in self.sums.items():
            self.sums[name] = team.reduce(own, _EXTREMES.get(name, np.add).reduce)
        return self

    def state(self) -> dict[str, Array]:
        return self.sums

    def absorb(self, state: Mapping[str, Array]) -> None:
        """Add the examples of another scorer of the same series."""
        for name, own in self.sums.items():
            self.sums[name] = _EXTREMES.get(name, np.add)(own, state[name])

    def table(self) -> pa.Table:
        """A row for each series that has examples, and each target."""
        targets, scored = self.prepared.job.columns.target, np.flatnonzero(self.sums["examples"])
        rows = np.repeat(scored, len(targets))
        named = {
            "series": pc.replace_substring(self.prepared.series.ids.take(rows), SEPARATOR, "/"),
            "target": np.tile(targets, len(scored)),
            "examples": self.sums["examples"][rows],
        }
        scores = {name: pa.array(values[scored].ravel(), from_pandas=True) for name, values in self.by_series().items()}
        return pa.table(named | scores).sort_by("series")

    def summary(self, with_series: bool = True) -> Scores:
        scores = Scores(examples=int(self.sums["examples"].sum())) | self.overall()
        columns = self.prepared.job.columns
        if with_series and columns.series and np.count_nonzero(self.sums["examples"]) <= LISTED_SERIES:
            listed: dict[str, dict[str, Any]] = {}
            for row in self.table().to_pylist():
                series, target = row.pop("series"), row.pop("target")
                listed.setdefault(series, {}).update(row if len(columns.target) == 1 else {target: row})
            scores["per_series"] = listed
        return scores


class _Numbers(Scorer):
    """Sums by [series, target]. `y` and `p` are the observed and the predicted value less the training mean."""

    def __init__(self, prepared: Prepared, quantiles: Sequence[float], scales: Array | None) -> None:
        self._quantiles = np.array(quantiles)
        self._shift = training_means(prepared)  # sums of squares about it lose no precision
        self._scales = np.full(self._shift.shape, np.nan) if scales is None else scales
        names = ["n", "y", "p", "yy", "pp", "yp", "squared", "absolute", "error", "size"]
        names += ["pinball", "covered"] if quantiles else []
        names += ["scaled", "scalable"] if prepared.job.window else []
        sums: dict[str, Array] = {name: np.zeros(self._shift.shape) for name in names}
        self._by_step = [name for name in names if any(name in pair for pair in _RATIOS.values())]
        sums["steps"] = np.zeros((len(self._by_step), window_of(prepared.job).horizon))
        sums["low"], sums["high"] = np.full(self._shift.shape, np.inf), np.full(self._shift.shape, -np.inf)
        sums["examples"] = np.zeros(len(prepared.series), np.int64)
        super().__init__(prepared, sums)

    def add(self, series: Array, observed: Array, predicted: Array) -> None:
        order = np.argsort(series, kind="stable")
        series, targets = series[order], observed.shape[-1]
        observed = observed[order].reshape(len(series), -1, targets).astype(np.float64)  # [batch, step, target]
        bands = predicted[order].reshape(*observed.shape, -1).astype(np.float64)
        starts = np.flatnonzero(run_starts(series))
        present, known = series[starts], ~np.isnan(observed)
        with np.errstate(invalid="ignore"):  # an infinite prediction leaves its scores undefined
            terms = {name: np.where(known, each, 0) for name, each in self._terms(series, observed, bands).items()}
            for name, term in terms.items():
                self.sums[name][present] += np.add.reduceat(term.sum(1), starts)
            self.sums["steps"] += [terms[name].sum((0, 2)) for name in self._by_step]
        for name, extreme in _EXTREMES.items():
            found = extreme.reduceat(extreme.reduce(observed, 1), starts)
            self.sums[name][present] = extreme(self.sums[name][present], found)
        self.sums["examples"][present] += np.diff(starts, append=len(series))

    def state(self) -> dict[str, Array]:
        return self.sums | {"shift": self._shift}

    def absorb(self, state: Mapping[str, Array]) -> None:
        n, y, p, moved = state["n"], state["y"], state["p"], state["shift"] - self._shift
        with np.errstate(invalid="ignore"):
            shifted = {"y": y + n * moved, "p": p + n * moved}
            for name, (first, second) in {"yy": (y, y), "pp": (p, p), "yp": (y, p)}.items():
                shifted[name] = state[name] + moved * (first + second + n * moved)
        super().absorb({**state, **shifted})

    def _terms(self, series: Array, observed: Array, bands: Array) -> dict[str, Array]:
        median = bands[..., int(np.searchsorted(self._quantiles, 0.5))]
        y, p = observed - self._shift[series, None], median - self._shift[series, None]
        terms = {"n": np.ones_like(y), "y": y, "p": p, "yy": y * y, "pp": p * p, "yp": y * p}
        terms |= {"squared": (p - y) ** 2, "absolute": np.abs(p - y), "error": p - y, "size": np.abs(observed)}
        if "scaled" in self.sums:
            scales = self._scales[series, None]
            terms["scalable"] = ~np.isnan(scales) * terms["n"]
            terms["scaled"] = np.where(np.isnan(scales), 0, terms["absolute"] / scales)
        if len(self._quantiles):
            errors = observed[..., None] - bands
            terms["pinball"] = np.maximum(self._quantiles * errors, (self._quantiles - 1) * errors).mean(-1)
            terms["covered"] = (bands[..., 0] <= observed) & (observed <= bands[..., -1])
        return terms

    def _skills(self) -> dict[str, Array]:
        """A series whose observed values are all equal has no NSE or KGE."""
        sums = self.sums
        n = np.where(sums["high"] > sums["low"], sums["n"], np.nan)
        with np.errstate(all="ignore"):
            y, p = sums["y"] / n, sums["p"] / n
            y_variance = sums["yy"] / n - y * y
            p_variance = np.maximum(sums["pp"] / n - p * p, 0)
            flat = p_variance <= 1e-12 * y_variance  # a constant prediction correlates with nothing
            correlation = np.where(flat, 0, (sums["yp"] / n - y * p) / np.sqrt(y_variance * p_variance))
            spread, bias = np.sqrt(p_variance / y_variance), (p + self._shift) / (y + self._shift)
            return {
                "nse": 1 - sums["squared"] / n / y_variance,
                "kge": 1 - np.sqrt((correlation - 1) ** 2 + (spread - 1) ** 2 + (bias - 1) ** 2),
            }

    def by_series(self) -> dict[str, Array]:
        scores = _ratios(self.sums) | self._skills()
        return {name: np.where(np.isfinite(each), each, np.nan) for name, each in scores.items()}

    def _pooled(self, targets: slice) -> Scores:
        sums = {name: each[:, targets] for name, each in self.sums.items() if name in self._by_step}
        scores = _ratios({name: each.sum() for name, each in sums.items()})
        for name, skill in self._skills().items():
            defined = skill[:, targets][np.isfinite(skill[:, targets])]
            scores[f"median_{name}"] = np.median(defined) if len(defined) else np.nan
        if "scaled" in sums:  # the mean over the series, and not over their values
            by_series = _ratios(sums)["mase"][sums["scalable"] > 0]
            scores["mase"] = by_series.mean() if len(by_series) else np.nan
        names = self.prepared.job.columns.target[targets]
        variances = [training_moments(self.prepared, name)[0].deviation ** 2 or 1.0 for name in names]
        scores["scaled_mse"] = np.mean(_ratios({name: each.sum(0) for name, each in sums.items()})["mse"] / variances)
        return cast(Scores, {name: _plain(value) for name, value in scores.items()})

    def overall(self) -> Scores:
        targets, scores = self.prepared.job.columns.target, self._pooled(slice(None))
        if len(targets) > 1:
            scores["per_target"] = {name: self._pooled(slice(index, index + 1)) for index, name in enumerate(targets)}
        if self.sums["steps"].shape[1] > 1:
            by_step = _ratios(dict(zip(self._by_step, self.sums["steps"], strict=True)))
            scores["per_step"] = {name: [_plain(each) for each in values] for name, values in by_step.items()}
        return scores


def _ratios(sums: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: sums[top] / np.where(sums[under] > 0, sums[under], np.nan)
        for name, (top, under) in _RATIOS.items()
        if top in sums
    }


class _Classes(Scorer):
    """AUC comes from fine histograms of the log odds: each class against the rest, averaged.

    A histogram is [series or 1, class, whether it is the observed one, bin].
    """

    def __init__(self, prepared: Prepared, classes: Sequence[str]) -> None:
        self._classes = pa.array(classes, pa.string())
        series, bins = len(prepared.series), _AUC_CELLS // (2 * len(classes))
        sums: dict[str, Array] = {name: np.zeros(series, np.int64) for name in ("examples", "n")}
        sums["right"] = np.zeros(series)
        sums["odds"] = np.zeros((1, len(classes), 2, min(bins, _AUC_MOST_BINS)), np.int64)
        if series > 1 and bins // series >= _AUC_FEWEST_BINS:
            sums["series_odds"] = np.zeros((series, len(classes), 2, min(bins // series, _AUC_MOST_BINS)), np.int64)
        super().__init__(prepared, sums)

    def add(self, series: Array, observed: Array, predicted: Array) -> None:
        sums, classes = self.sums, np.arange(len(self._classes))
        np.add.at(sums["examples"], series, 1)
        labels = pa.array(observed.ravel(), pa.string())
        known = labels.is_valid().to_numpy(zero_copy_only=False)
        codes = pc.index_in(labels, self._classes).fill_null(-1).to_numpy()[known]
        series = np.repeat(series, len(labels) // len(series))[known]  # a row for each step
        shares = predicted.reshape(len(labels), -1)[known].astype(np.float64)
        np.add.at(sums["n"], series, 1)
        np.add.at(sums["right"], series, np.where(np.isnan(shares).any(-1), np.nan, shares.argmax(-1) == codes))
        rest = shares.sum(-1, keepdims=True) - shares
        log_odds = np.log(np.fmax(shares, 1e-30) / np.fmax(rest, 1e-30))
        places = np.arcsinh(log_odds) / 10 + 0.5  # within 0 to 1, and finest at even odds
        is_observed = (codes[:, None] == classes).astype(int)
        for name, groups in (("odds", 0), ("series_odds", series[:, None])):
            if name in sums:
                cells: Any = (groups, classes, is_observed, (places * sums[name].shape[-1]).astype(int))
                np.add.at(sums[name], cells, 1)

    @staticmethod
    def _auc(odds: Array) -> Array:
        negative, positive = odds[:, :, 0].astype(float), odds[:, :, 1].astype(float)
        pairs = negative.sum(-1) * positive.sum(-1)
        areas = (positive * (np.cumsum(negative, -1) - negative / 2)).sum(-1) / np.maximum(pairs, 1)
        return np.asarray(areas.sum(-1) / np.where(pairs.any(-1), (pairs > 0).sum(-1), np.nan))

    def by_series(self) -> dict[str, Array]:
        sums = self.sums
        odds = sums["odds"] if len(sums["n"]) == 1 else sums.get("series_odds")
        auc = np.full(len(sums["n"]), np.nan) if odds is None else self._auc(odds)
        return {"auc": auc[:, None], "accuracy": (sums["right"] / np.where(sums["n"], sums["n"], np.nan))[:, None]}

    def overall(self) -> Scores:
        return {
            "auc": _plain(self._auc(self.sums["odds"])[0]),
            "accuracy": _plain(self.sums["right"].sum() / self.sums["n"].sum()),
        }
