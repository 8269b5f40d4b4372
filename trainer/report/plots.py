"""Figures are drawn here, most as SVG data URIs for a page.

Those hold no text of the user's, which goes in captions.
"""

import base64
import io
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trainer.codec import Array
from trainer.data import hashing
from trainer.report.curves import Curve
from trainer.scoring.metrics import Tenth
from trainer.training.progress import Epoch

_MODEL, _COMING, _OBSERVED, _GREY, _FAINT = "#1667c9", "#d9730d", "#30363d", "#8c959f", "#e4e8ec"
_MOST_POINTS = 2000  # More than a figure has room to show.
_MOST_CATEGORIES = 6
_GAP_STEPS = 4.5  # A longer distance breaks a line; a weekend among trading days does not.


def loss_curves(history: Sequence[Epoch], best_epoch: int | None) -> str:
    """Draw the training and validation loss by epoch, and mark the epoch that was kept."""
    axes = _axes()
    epochs = [entry["epoch"] for entry in history]
    losses = np.array([(entry["train_loss"], entry["validation_loss"]) for entry in history], float).T
    for values, part, colour in zip(losses, ("train", "validation"), (_GREY, _MODEL), strict=True):
        if np.isfinite(values).any():
            axes.plot(epochs, values, color=colour, marker="o", markersize=3, label=part)
    if best_epoch:
        axes.axvline(best_epoch, color="#1a7f37", linestyle=":", linewidth=1.2, label="epoch kept")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    return _data_uri(axes)


def error_by_step(errors: Mapping[str, Sequence[float | None]]) -> str:
    """Draw the error by steps ahead, with one line for the model and a second for its baseline."""
    axes = _axes()
    for (label, values), colour in zip(errors.items(), (_MODEL, _GREY), strict=False):
        steps, marker = 1 + np.arange(len(values)), "o" if len(values) < 40 else ""
        axes.plot(steps, np.array(values, float), color=colour, marker=marker, markersize=3, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(bottom=0)
    axes.set_xlabel("steps ahead")
    return _data_uri(axes)


def over_time(observed: Curve, predicted: Sequence[Curve], coming: Curve | None = None) -> str:
    """Draw a series, its earlier forecasts, and the forecast for the steps after its end."""
    return _data_uri(_series(_axes(), observed, predicted, coming))


def titled(
    title: str, observed: Curve, predicted: Sequence[Curve], coming: Curve | None, inputs: Mapping[str, Curve]
) -> Figure:
    """Return what `over_time` draws as a matplotlib figure, with the coming forecast's effects and the inputs under it.

    No text of the user's is read as a formula.
    """
    explained = [coming] if coming and coming.effects else []
    axes, *panels = _stacked_axes(10, [4, *(2 for _ in explained), *(1.4 for _ in inputs)])
    _series(axes, observed, predicted, coming)
    axes.set_title(title, loc="left", fontsize=10, parse_math=False)
    for forecast in explained:
        _effects(panels.pop(0), forecast, observed.time)
    for panel, (name, curve) in zip(panels, inputs.items(), strict=True):
        panel.set_title(name, loc="left", fontsize=9, parse_math=False)
        if curve.values.dtype.hasobject:
            _categories(panel, curve)
        else:
            _draw(panel, curve, _OBSERVED, "", 0.9)
    return _finished(axes)


def _effects(axes: Axes, forecast: Curve, earlier: Array) -> None:
    """Draw each step's effects as bars, with the gains stacked above 0 and the losses below it.

    The `earlier` times show how wide a step is.
    """
    above, below = np.zeros((2, len(forecast.time)))
    places, before = map(axes.convert_xunits, (forecast.time, earlier))
    width, bars = 0.8 * np.diff(before).min(), []
    for effect in forecast.effects.values():
        bars.append(axes.bar(places, effect, width, bottom=np.where(effect > 0, above, below)))
        above, below = above + np.maximum(effect, 0), below + np.minimum(effect, 0)
    axes.use_sticky_edges = False
    axes.axhline(0, color=_GREY, linewidth=0.8)
    axes.set_title("effects on the usual forecast", loc="left", fontsize=9)
    for text in axes.legend(bars, list(forecast.effects), loc="upper left", ncols=4, frameon=False, fontsize=9).texts:
        text.set_parse_math(False)


def _categories(axes: Axes, curve: Curve) -> None:
    """Draw a row of marks for each of the commonest categories."""
    names = [name for name, _ in Counter(sorted(curve.values)).most_common(_MOST_CATEGORIES)]
    for row, name in enumerate(names):
        times = curve.time[curve.values == name]
        axes.plot(times, np.full(len(times), row), "s", color=_OBSERVED, markersize=2)
    axes.set_yticks(range(len(names)), [name[:9] for name in names], fontsize=7, parse_math=False)
    axes.set_ylim(-0.5, max(len(names), 1) - 0.5)


def _series(axes: Axes, observed: Curve, predicted: Sequence[Curve], coming: Curve | None) -> Axes:
    _draw(axes, observed, _OBSERVED, "observed", 0.9)
    overlap = _overlap(predicted) if predicted else 1
    for index, curve in enumerate(predicted):
        _draw(axes, curve, _MODEL, "" if index else "predicted", 1.2, overlap)
    if coming:
        _draw(axes, coming, _COMING, "coming forecast", 1.4)
    if observed.time.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return axes


def _overlap(curves: Sequence[Curve]) -> int:
    """Return the most curves that share a time.

    Bands are made that much fainter, so that together they hide nothing.
    """
    times = np.concatenate([np.unique(each.time) for each in curves])
    return int(np.unique(times, return_counts=True)[1].max(initial=1))


def _draw(axes: Axes, curve: Curve, colour: str, label: str, width: float, overlap: int = 1) -> None:
    """Draw one curve with its mean and its band, thinned if it is long, and broken at gaps in time."""
    order = np.argsort(curve.time, kind="stable")
    order = order[:: math.ceil(len(order) / (2 * _MOST_POINTS)) or 1]
    time = curve.time[order]
    steps = np.diff(time).astype(float)
    gaps = np.flatnonzero(steps > _GAP_STEPS * np.median(steps[steps > 0])) + 1 if steps.any() else order[:0]
    time = np.insert(time, gaps, time[gaps])

    def broken(values: Array) -> Array:
        return np.insert(values[order].astype(float), gaps, np.nan, axis=0)

    values = broken(curve.values)
    known = np.pad(~np.isnan(values), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]  # a line does not show these
    dots = np.flatnonzero(alone).tolist()
    axes.plot(time, values, color=colour, linewidth=width, marker="." if dots else "", markevery=dots, label=label)
    if curve.mean is not None:
        axes.plot(time, broken(curve.mean), color=colour, linewidth=0.8, linestyle="--", label=label and "its mean")
    if curve.usual is not None:
        axes.plot(time, broken(curve.usual), ".:", color=_OBSERVED, linewidth=1, markersize=2, label="usual")
    if curve.band is not None:
        low, high = broken(curve.band).T
        axes.fill_between(time, low, high, color=colour, alpha=0.18 / overlap, lw=0)
        axes.vlines(time[alone], low[alone], high[alone], color=colour, alpha=0.25, lw=5)


def scatter(observed: Array, predicted: Array) -> str:
    """Draw predicted against observed values, for a sample of the rows."""
    axes = _axes(5, 4)
    shown = hashing.sample(len(observed), _MOST_POINTS, 0)
    axes.plot(observed[shown], predicted[shown], ".", color=_MODEL, alpha=0.4, markersize=5, markeredgewidth=0)
    known = observed[np.isfinite(observed)]
    if known.size:
        ends = [known.min(), known.max()]
        axes.plot(ends, ends, color=_OBSERVED, linewidth=0.9, label="a perfect prediction")
    axes.set(xlabel="observed", ylabel="predicted")
    return _data_uri(axes)


def calibration(tenths: Sequence[Tenth]) -> str:
    """Draw the share that was observed against the probability that was predicted. A dot's area is its examples."""
    axes = _axes(4.4, 3.6)
    rows = [(each["examples"], each["predicted"], each["observed"]) for each in tenths]
    counts, predicted, observed = np.array(rows).T
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.9, label="perfect")
    axes.plot(predicted, observed, color=_MODEL, linewidth=1.2)
    axes.scatter(predicted, observed, 8 + 200 * counts / counts.sum(), _MODEL)
    axes.set(xlabel="predicted probability", ylabel="observed share")
    return _data_uri(axes)


def _axes(width: float = 9, height: float = 2.3) -> Axes:
    """Return the axes of a new figure of this size in inches."""
    return _stacked_axes(width, [height])[0]


def _stacked_axes(width: float, heights: Sequence[float]) -> list[Axes]:
    """Return axes of these heights in inches, from the top of a new figure down, which share their x-axis.

    The margins are fixed, which lines the figures up and saves the second draw that a layout engine needs.
    """
    whole = sum(heights)
    figure, stacked = Figure(figsize=(width, whole)), list[Axes]()
    for height, bottom in zip(heights, whole - np.cumsum(heights), strict=True):
        place = 0.75 / width, (bottom + 0.45) / whole, 1 - 0.95 / width, (height - 0.75) / whole
        stacked.append(_styled(figure.add_axes(place, sharex=stacked[0] if stacked else None)))
    return stacked


def _styled(axes: Axes) -> Axes:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_GREY)
    axes.tick_params(length=0, labelsize=9, labelcolor="#57606a", pad=5)
    axes.locator_params(axis="y", nbins=5)
    axes.grid(axis="y", color=_FAINT)
    axes.set_axisbelow(True)
    return axes


def _finished(axes: Axes) -> Figure:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, fontsize=9, borderpad=0)
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def _data_uri(axes: Axes) -> str:
    image = io.BytesIO()
    _finished(axes).savefig(image, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
