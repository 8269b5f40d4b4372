"""The report's figures, each as a data URI. Users' text stays out of them, in the page's captions."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

_MODEL, _OBSERVED, _TRAINING, _FAINT = "#1667c9", "#30363d", "#8c959f", "#e4e8ec"
_MOST_POINTS = 2000  # More than a figure has room to show.
_GAP_STEPS = 4.5  # A longer distance breaks a line; a weekend among trading days does not.


def loss_curves(history: Sequence[Mapping[str, Any]], best_epoch: int | None) -> str:
    axes = _axes(9, 2.7)
    epochs = [entry["epoch"] for entry in history]
    for part, colour in (("train", _TRAINING), ("validation", _MODEL)):
        losses = np.array([entry[f"{part}_loss"] for entry in history], dtype=float)
        if np.isfinite(losses).any():
            axes.plot(epochs, losses, color=colour, marker="o", markersize=3, label=part)
    if best_epoch is not None:
        axes.axvline(best_epoch, color="#1a7f37", linestyle=":", linewidth=1.2, label="epoch kept")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    return _data_uri(axes)


def predicted_against_observed(sample: Mapping[str, Any]) -> str:
    """Curves over time for a series, and a scatter for rows."""
    return _scatter(sample) if sample["time"] is None else _curves(sample)


def _curves(sample: Mapping[str, Any]) -> str:
    axes = _axes(9, 2.3)
    order = np.argsort(sample["time"], kind="stable")[-_MOST_POINTS:]
    time = np.asarray(sample["time"])[order]
    steps = np.diff(time).astype(float)
    gaps = np.flatnonzero(steps > _GAP_STEPS * np.median(steps[steps > 0])) + 1 if steps.any() else order[:0]
    time = np.insert(time, gaps, time[gaps])

    def line(name: str) -> NDArray[np.float64]:
        return np.insert(np.asarray(sample[name], dtype=float)[order], gaps, np.nan)

    marker = "." if len(order) < 60 else ""
    axes.plot(time, line("observed"), color=_OBSERVED, linewidth=0.9, marker=marker, label="observed")
    axes.plot(time, line("predicted"), color=_MODEL, linewidth=1.1, marker=marker, label="predicted")
    if sample.get("low") is not None and sample.get("high") is not None:
        band = "{:g} to {:g} quantile".format(*sample["levels"])
        axes.fill_between(time, line("low"), line("high"), color=_MODEL, alpha=0.16, lw=0, label=band)
    if time.dtype.kind == "M":
        locator = AutoDateLocator()  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    if len(order) < len(sample["time"]):
        axes.set_title(f"the last {len(order):,} of {len(sample['time']):,} steps", loc="left", fontsize=9)
    return _data_uri(axes)


def _scatter(sample: Mapping[str, Any]) -> str:
    axes = _axes(5, 4)
    every = max(1, -(-len(sample["observed"]) // _MOST_POINTS))
    observed, predicted = (np.asarray(sample[name], float)[::every] for name in ("observed", "predicted"))
    axes.plot(observed, predicted, ".", color=_MODEL, alpha=0.4, markersize=5, markeredgewidth=0)
    if (known := observed[np.isfinite(observed)]).size:
        ends = [known.min(), known.max()]
        axes.plot(ends, ends, color=_OBSERVED, linewidth=0.9, label="a perfect prediction")
    axes.set(xlabel="observed", ylabel="predicted")
    return _data_uri(axes)


def _axes(width: float, height: float) -> Axes:
    """Fixed margins, in inches: they line the figures up, and save the second draw of a layout engine."""
    axes = Figure(figsize=(width, height)).add_axes((0.75 / width, 0.45 / height, 1 - 0.95 / width, 1 - 0.75 / height))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_TRAINING)
    axes.tick_params(length=0, labelsize=9, labelcolor="#57606a", pad=5)
    axes.locator_params(axis="y", nbins=5)
    axes.grid(axis="y", color=_FAINT)
    axes.set_axisbelow(True)
    return axes


def _data_uri(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize=9, borderpad=0)
    image = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(image, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
