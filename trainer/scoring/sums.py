"""This module computes the sums that scores are made of. They add up over batches, workers and origins."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.data import hashing
from trainer.data.partition.sketch import run_starts
from trainer.forecasts.forecast import Forecast

# Each array has a row for each entry of `series`, and a column for each target. `y` and `p` sum the actual and the
# predicted values. `yy`, `pp` and `yp` sum the products of their deviations from the row's own means.
Rows = dict[str, Array]
BELOW = "below "  # followed by a quantile's level, it names the count of values at or below that quantile
_EXTREMES: dict[str, np.ufunc] = {"low": np.fmin, "high": np.fmax}
BY_TIME = "by_time"
_CLUSTERS, _MOST_CONFUSED, _LEAST_SHARE = 256, 100, 1e-15
_PRODUCTS = ("yy", "pp", "yp")


def is_known(values: Array) -> Array:
    """Mark the numbers that are not NaN, or the classes that are not None."""
    return np.asarray(~np.isnan(values) if values.dtype.kind == "f" else values != np.array(None))


def terms(forecast: Forecast, scales: Array | None, variances: Array) -> dict[str, Array]:
    """Return what each value adds to each sum, [example, step, target], times its weight. `n` is the weight itself."""
    assert forecast.examples.actual is not None
    if forecast.classes:
        codes = class_codes(forecast)
        share = np.take_along_axis(forecast.outputs["shares"], np.maximum(codes, 0)[..., None], -1)[..., 0]
        known, right = codes > -2, np.where(forecast.finite[:, None, None], forecast.value == codes, np.nan)
        found = {"right": right, "surprise": -np.log(np.maximum(share * (codes >= 0), _LEAST_SHARE, dtype=float))}
    else:
        known, found = ~np.isnan(forecast.examples.actual), _of_numbers(forecast, scales, variances)
    weights = known * (1.0 if forecast.examples.weights is None else forecast.examples.weights[..., None].astype(float))
    weighted = {name: np.where(known, each * weights, 0.0) for name, each in found.items()}
    return weighted | {"n": weights, "count": known * 1.0}


def _of_numbers(forecast: Forecast, scales: Array | None, variances: Array) -> dict[str, Array]:
    assert forecast.examples.actual is not None
    y, p, outputs = forecast.examples.actual.astype(np.float64), forecast.value.astype(np.float64), forecast.outputs
    found = {"y": y, "p": p, "error": p - y, "absolute": np.abs(p - y), "size": np.abs(y)}
    found |= {"squared": (p - y) ** 2, "standardised": (p - y) ** 2 / variances}
    if forecast.levels:
        levels, errors = np.array(forecast.levels), y[..., None] - outputs["quantiles"]
        found["pinball"] = np.maximum(levels * errors, (levels - 1) * errors).mean(-1)
        found["covered"] = (errors[..., 0] >= 0) & (errors[..., -1] <= 0)
        found |= {f"{BELOW}{level:g}": errors[..., index] <= 0 for index, level in enumerate(levels)}
    if "mean" in outputs:
        found |= {"mean_error": outputs["mean"][..., 0] - y, "mean_squared": (outputs["mean"][..., 0] - y) ** 2}
    if "sum_quantiles" in outputs:
        unavailable = forecast.examples.unavailable
        sold = y if unavailable is None else np.where(unavailable[..., None], 0, y)
        summed, band = np.cumsum(sold, 1), outputs["sum_quantiles"]
        found |= {"summed": ~np.isnan(summed), "sum_covered": (band[..., 0] <= summed) & (summed <= band[..., -1])}
    if scales is not None:
        own = scales[forecast.examples.series, None]
        losses = {"scaled": found["absolute"], "scaled_pinball": 2 * found.get("pinball", found["absolute"] / 2)}
        found |= {name: np.where(np.isnan(own), 0, each / own) for name, each in losses.items()}
        found["scalable"] = ~np.isnan(own)
    return found


def class_codes(forecast: Forecast) -> Array:
    """Return the index of each actual class: -1 for one that the model does not know, and -2 for a missing one."""
    assert forecast.examples.actual is not None
    labels = pa.array(forecast.examples.actual.ravel(), pa.string())
    codes = pc.index_in(labels, pa.array(forecast.classes, pa.string())).fill_null(-1)
    return np.asarray(pc.if_else(labels.is_valid(), codes, -2).to_numpy().reshape(forecast.examples.actual.shape))


def rows_of(forecast: Forecast, added: dict[str, Array]) -> Rows:
    """Return a row of sums for each example, from its `terms`."""
    rows = {name: each.sum(1) for name, each in added.items()}
    rows |= {"series": forecast.examples.series, "examples": np.ones(len(forecast), np.int64)}
    if "y" in added:
        apart = {name: _mean(added, name) - _mean(rows, name)[:, None] for name in "yp"}
        rows |= {name: (added["n"] * apart[name[0]] * apart[name[1]]).sum(1) for name in _PRODUCTS}
        known = np.where(added["n"] > 0, np.asarray(forecast.examples.actual, float), np.nan)
        rows |= {name: way.reduce(known, 1) for name, way in _EXTREMES.items()}
    return rows


def _mean(sums: dict[str, Array], name: str) -> Array:
    return np.asarray(sums[name] / np.where(sums["n"] > 0, sums["n"], 1))


def by_series(pieces: Sequence[Rows]) -> Rows:
    """Merge these rows of sums into one row for each series, in the order of the series' indexes."""
    rows = {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}
    order = np.argsort(rows["series"], kind="stable")
    rows = {name: each[order] for name, each in rows.items()}
    starts = np.flatnonzero(run_starts(rows["series"]))
    merged = {name: _EXTREMES.get(name, np.add).reduceat(each, starts) for name, each in rows.items()}
    if "y" in rows:
        counts = np.diff(starts, append=len(order))
        apart = {name: _mean(rows, name) - np.repeat(_mean(merged, name), counts, 0) for name in "yp"}
        for name in _PRODUCTS:
            merged[name] += np.add.reduceat(rows["n"] * apart[name[0]] * apart[name[1]], starts)
    return merged | {"series": rows["series"][starts]}


def odds_histogram(forecast: Forecast, weights: Array, groups: Array, shape: tuple[int, ...]) -> Array:
    """Count the log odds in fine bins, as [group, class, whether it is the actual one, bin]."""
    codes, classes = class_codes(forecast)[..., 0], np.arange(len(forecast.classes))
    shares = forecast.outputs["shares"][:, :, 0][codes > -2].astype(np.float64)
    log_odds = np.log(np.fmax(shares, 1e-30) / np.fmax(shares.sum(-1, keepdims=True) - shares, 1e-30))
    bins = ((np.arcsinh(log_odds) / 10 + 0.5) * shape[-1]).astype(int)  # finest at even odds
    is_actual = (codes[codes > -2, None] == classes).astype(int)
    cells = np.ravel_multi_index((groups[np.nonzero(codes > -2)[0], None], classes, is_actual, bins), shape)
    counted = None if forecast.examples.weights is None else np.repeat(weights[..., 0][codes > -2], len(classes))
    return np.bincount(cells.ravel(), counted, int(np.prod(shape))).reshape(shape)


def class_counts(forecast: Forecast, weights: Array) -> dict[str, Array]:
    """Count how the classes were predicted: by class, by pair if they are few, and by tenth of the probability."""
    size, codes, chosen = len(forecast.classes) + 1, class_codes(forecast).ravel(), forecast.value.ravel()
    codes, weights = np.where(codes < 0, size - 1, codes), weights.ravel()
    pairs = (chosen, weights * (chosen == codes)), (chosen, weights), (codes, weights)
    counts = {"classes": np.stack([np.bincount(which, counted, size) for which, counted in pairs])}
    if size <= _MOST_CONFUSED + 1:
        counts["confusion"] = np.bincount(codes * size + chosen, weights, size**2).reshape(size, size)
    judged = np.ones_like(chosen) if size == 3 else chosen
    share = np.nan_to_num(forecast.outputs["shares"].reshape(-1, size - 1)[np.arange(len(judged)), judged])
    tenths = np.minimum((10 * share).astype(int), 9)
    counts["tenths"] = np.stack([np.bincount(tenths, weights * each, 10) for each in (1, share, judged == codes)])
    return counts


def by_time(forecast: Forecast, added: dict[str, Array], period: int) -> Array:
    """Return [2, cluster]: the summed weights, and the summed absolute errors or right classes, in each cluster.

    Each period is hashed to a cluster. Without a period, each row is hashed by itself.
    """
    examples = forecast.examples
    rows = examples.origins if examples.lines is None else examples.lines
    places = examples.origins // period if period else rows
    clusters = (hashing.mix(places) % np.uint64(_CLUSTERS)).astype(int)
    names = "n", "right" if forecast.classes else "absolute"
    return np.stack([np.bincount(clusters, added[name].sum((1, 2)), _CLUSTERS) for name in names])
