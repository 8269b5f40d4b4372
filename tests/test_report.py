"""What the report says, and that it needs nothing but itself."""

import re
from html import unescape

import numpy as np
import pytest

from trainer.runs.report.page import render


def scores(mse):
    return {"examples": 34383, "mse": mse, "mae": mse / 2, "median_nse": 1 - mse / 4, "median_kge": None}


def summary(text="rivers", **changes):
    column = {"missing_share": 0.01, "missing_share_before": 0.01, "outside_share": 0.0, "new_categories": []}
    column |= {"usual_distance": 0.1, "moved": False}
    return {
        "name": text,
        "run_id": "nightly-7",
        "finished": "2026-03-01T07:30:00+01:00",
        "workers": 2,
        "loss": "nse",
        "best_epoch": 7,
        "history": [
            {"epoch": n, "train_loss": 0.6 / n, "validation_loss": 0.1 + 0.4 / n, "seconds": 20.0} for n in range(1, 9)
        ],
        "throughput": {"examples_per_second": 12345.6, "input_wait_share": 0.02},
        "data": {
            "files": 19,
            "rows": 138795,
            "bad_rows": 0,
            "series": 19,
            "examples": {"train": 79211, "validation": 20588, "test": 34383},
            "dropped": {"missing": 1212, "gap": 0, "split": 0},
            "filled": {"rows": 0, "carried": 17, "defaults": 0},
        },
        "test": scores(0.44) | {"per_series": {text: scores(0.3), "B": scores(0.6)}},
        "baseline": scores(3.1) | {"name": "the training mean"},
        "promotion": {
            "promoted": False,
            "version": None,
            "reason": f"no better than {text}",
            "compared": {"run_id": "nightly-6", "examples": 900, "new": scores(0.5), "current": scores(0.4)},
        },
        "drift": {
            "run_id": "nightly-6",
            "rows": 532,
            "newest": "the last 28 days",
            "columns": {
                text: column | {"distance": None, "new_categories": [text]},
                "Temp": column | {"distance": 0.62, "moved": True},
            },
            "series_appeared": {"count": 3, "names": [text]},
            "series_vanished": {"count": 0, "names": []},
        },
    } | changes


def sample(text="A27", count=400, **changes):
    flow = np.exp(np.sin(np.arange(count) / 20))
    return {
        "rank": "best",
        "series": text,
        "target": text,
        "score": 0.93,
        "time": np.datetime64("2014-01-01") + np.arange(count) + 30 * (np.arange(count) > 100),
        "observed": flow + np.random.default_rng(0).normal(0, 0.15, count),
        "predicted": flow,
        "low": flow * 0.8,
        "high": flow * 1.2,
        "levels": (0.1, 0.9),
    } | changes


def words(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


def test_the_verdict_comes_first_and_the_figures_follow():
    page = render(summary(), [sample()])
    sections = ["Not promoted", "Loss", "Predicted against observed", "Scores", "The account of rows", "Drift"]
    assert re.findall(r"<h2>(.*)</h2>", page) == [*sections, "Throughput"]
    for expected in (
        "finished 2026-03-01 06:30 UTC",
        "has moved in Temp.",
        "MSE 0.44 3.1 better",
        "Median NSE 0.875 0.9 worse",
        "A missing value 1,212",
        "Values carried forward 17",
        "3 series appeared: rivers, …",
        "Examples a second 12,346",
    ):
        assert expected in words(page)
    assert re.findall(r'(?:src|href)="([^,"]*)', page) == ["data:image/svg+xml;base64"] * 2


def test_names_from_the_data_stay_text():
    text = r"<script>alert(1)</script> $\nope{ 河"
    page = render(summary(text), [sample(text)])
    assert "<script" not in page
    assert f"Best series: {text}" in words(page)


def test_a_first_classifier():
    test = {"examples": 10, "auc": 0.9, "accuracy": float("nan")}
    promotion = {"promoted": True, "version": 1, "reason": "the first model", "compared": None}
    page = render(summary(test=test, baseline={"name": "x", "auc": 0.5}, promotion=promotion, drift=None), [])
    assert "Promoted as version 1 The first model Test AUC 0.9 baseline 0.5 Loss" in words(page)
    assert not re.search(r"\b(nan|None)\b", words(page))


def test_a_job_with_only_a_training_part():
    history = [{"epoch": 1, "train_loss": 0.5, "validation_loss": None, "seconds": 1.0}]
    assert "no test part" in render(summary(test=None, baseline=None, history=history, best_epoch=1), [])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "odd", [sample(count=1), sample(count=200_000), sample(time=np.arange(400.0)), sample(count=200_000, time=None)]
)
def test_any_sample_gives_a_small_figure(odd):
    page = render(summary(history=[]), [odd])
    assert page.count("<img") == 1
    assert len(page) < 600_000
