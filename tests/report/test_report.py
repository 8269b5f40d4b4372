"""What the report says, and that it needs nothing but itself."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import trainer
from tests.support import NO_SPLIT, assert_close, write_job
from tests.support.pages import words
from tests.support.scoring import evaluate, importance
from tests.support.solved import untrained
from trainer import Job
from trainer.data.prepare import prepare
from trainer.forecasts.forecast import Examples, Forecast
from trainer.recipes.predict import predict
from trainer.report import page as report
from trainer.report import plots, samples
from trainer.report.curves import Caption, Curve, Panel, ranks_of
from trainer.scoring.evaluate import scored_part
from trainer.scoring.scorer import Basis, Scorer

RIVERS = {"columns": {"target": "flow", "features": "rain"}, "window": {"length": 9, "lead": 0}}


def render(summary, shown, **sections):
    return report.render(Job.model_validate(RIVERS | sections), summary, shown)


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


def sample(text="A27", count=400, time=None):
    flow = np.exp(np.sin(np.arange(count) / 20))
    time = np.datetime64("2014-01-01") + np.arange(count) + 30 * (np.arange(count) > 100) if time is None else time
    observed = np.where(np.arange(count) % 7 == 3, np.nan, flow + np.random.default_rng(0).normal(0, 0.15, count))
    return Panel(
        Caption(text, "best", ("nse", 0.93)), Curve(time, observed), [Curve(time, flow, np.outer(flow, [0.8, 1.2]))]
    )


def test_the_verdict_comes_first_and_the_figures_follow():
    page = render(summary(), [sample()])
    sections = ["Not promoted", "Predicted against observed", "Scores", "Loss", "The account of rows", "Drift"]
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
    page = render(summary(text, importance={text: 1}, below_baseline=text), [sample(text)])
    assert "<script" not in page
    assert f"Best series: {text}" in words(page)


def test_a_first_classifier():
    test = {"examples": 10, "auc": 0.9, "accuracy": float("nan")}
    promotion = {"promoted": True, "version": 1, "reason": "the first model", "compared": None}
    page = render(summary(test=test, baseline={"name": "x", "auc": 0.5}, promotion=promotion, drift=None), [])
    assert "Promoted as version 1 The first model AUC 0.9 baseline 0.5 Scores" in words(page)
    assert not re.search(r"\b(nan|None)\b", words(page))


def test_a_job_with_only_a_training_part():
    history = [{"epoch": 1, "train_loss": 0.5, "validation_loss": None, "seconds": 1.0}]
    assert "holds nothing out" in render(summary(test=None, baseline=None, history=history, best_epoch=1), [])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("window", [RIVERS["window"], None])
@pytest.mark.parametrize("odd", [sample(count=1), sample(count=200_000), sample(time=np.arange(400.0))])
def test_any_sample_gives_a_small_figure(odd, window):
    page = render(summary(history=[]), [odd], window=window)
    assert page.count("<img") == 1
    assert len(page) < 600_000


def test_a_loss_to_the_baseline_is_said_first():
    page = render(summary(below_baseline="It loses."), [])
    assert re.findall(r"<h2>(.*)</h2>", page)[:2] == ["Worse than its baseline", "Not promoted"]
    assert "Worse than its baseline It loses." in words(page)


def test_the_leaderboard():
    board = [{"model": "trees", "validation": 0.25, "weight": 0.7, "seconds": 12}]
    board += [{"model": "linear", "validation": None, "weight": 0, "seconds": 1}]
    assert "trees 0.25 12 s 70.0% linear \N{EN DASH} 1 s 0.0%" in words(render(summary(leaderboard=board), []))


def test_a_forecast_from_its_rows_to_its_report(tmp_path, monkeypatch):
    """`y` follows `offer` alone. The series `new` is short, and `big` has holes."""
    draw, days = np.random.RandomState(0), np.datetime64("2023-01-01") + np.arange(203)
    lines = ["shop,day,offer,noise,y"]
    for shop, first, size in [("big", 0, 30), ("small", 0, 10), ("new", 170, 10)]:
        for at, day in list(enumerate(days))[first:]:
            offer = draw.randint(2)
            y = "" if at >= 200 or (shop == "big" and at % 9 == 0) else size * (1 + offer + draw.normal(0, 0.05))
            lines.append(f"{shop},{day},{offer},{draw.rand()},{y}")
    columns = {"series": "shop", "time": "day", "target": "y", "features": "y", "known_future": ["noise", "offer"]}
    job = write_job(
        tmp_path,
        {"data/a.csv": "\n".join(lines)},
        columns=columns,
        window={"length": 40, "min_length": 1, "horizon": 3},
        split={"validation": "12d", "test": "12d"},
        model={"kind": "forecaster", "units": 8, "quantiles": [0.1, 0.9]},
        train={"epochs": 12, "batch_size": 32, "learning_rate": 0.02, "refit": True},
    )
    drawn, over_time = [], plots.over_time
    monkeypatch.setattr(plots, "over_time", lambda *curves: drawn.append(curves) or over_time(*curves))
    found = trainer.train(job, run_id="r")
    assert found["importance"]["offer"] > 10 * abs(found["importance"]["noise"])

    page = (tmp_path / "output/runs/r/report.html").read_text()
    assert re.findall(r'class="tile"><span>(.*?)<', page)[:4] == ["MASE", "WAPE", "Pinball loss", "Coverage"]
    assert {"Forecasts", "Importance", "Error by step ahead"} < set(re.findall(r"<h2>(.*)</h2>", page))
    errors = {shop: scores["mae"] for shop, scores in found["test"]["per_series"].items()}
    listed = re.findall(r"<tr><td>(\w+)", page.partition("largest errors")[2])[:3]
    assert listed == sorted(errors, key=errors.get, reverse=True)
    assert not re.search(r"\b(nan|None)\b", words(page))

    predict(job, str(tmp_path / "coming.csv"))
    served = pd.read_csv(tmp_path / "coming.csv").set_index("series")
    for shop, (observed, [tested], coming) in zip(re.findall(r"series:</b> (\w+)", page), drawn, strict=True):
        assert (observed.time[-1], list(tested.time), list(coming.time)) == (days[199], [*days[188:200]], [*days[200:]])
        assert_close(coming.values, served.loc[shop, "y"], 1e-4)
        assert_close(coming.band, served.loc[shop, ["y:q0.1", "y:q0.9"]], 1e-4)
    assert len(drawn) == 3


OWN_PAST = {"series": "s", "time": "t", "target": "y", "features": ["y", "x"]}


@pytest.mark.parametrize(
    ("settings", "figures", "coming"),
    [
        ({"columns": {"target": "y", "features": "x"}}, 1, 0),
        ({"columns": OWN_PAST | {"features": "x"}, "window": {"length": 3, "lead": 0}}, 2, 0),
        ({"columns": OWN_PAST | {"features": "x"}, "window": {"length": 3, "lead": 2}}, 2, 2),
        ({"columns": OWN_PAST | {"time": []}, "window": {"length": 3, "min_length": 1}}, 2, 2),
        ({"columns": OWN_PAST | {"target": ["y", "x"]}, "window": {"length": 3}, "split": {"test": 0}}, 2, 2),
        ({"columns": OWN_PAST, "window": {"length": 3, "horizon": 2}, "split": NO_SPLIT}, 2, 2),
        ({"columns": OWN_PAST | {"target": "c", "types": {"c": "category"}}, "window": {"length": 3}}, 0, 0),
    ],
    ids=["rows", "simulation", "other_inputs", "no_time", "two_targets", "no_split", "classes"],
)
def test_each_shape_of_job_has_its_figures(tmp_path, settings, figures, coming):
    text = "s,t,x,y,c\n" + "".join(f"{s},{t},{t % 5},{t * s % 7},{t % 2}\n" for s in (1, 2) for t in range(60))
    job = write_job(tmp_path, {"data/a.csv": text}, **settings, model={"kind": "mlp", "units": 2})
    prepared = prepare(job)
    network, part = untrained(prepared), scored_part(prepared)
    evaluation, run = (
        part and evaluate(prepared, network, part),
        summary(test=None, baseline=None, history=[]),
    )
    if evaluation:
        run[part], run["baseline"] = evaluation.summaries()
        run["importance"] = importance(prepared, network, part)
        assert set(run["importance"]) == set(job.columns.inputs)
    found = samples.of_run(prepared, network, network, part, evaluation)
    assert (len(found), sum(bool(each.coming) for each in found)) == (figures, coming)
    assert all(each.coming.time[0] == each.observed.time[-1] + job.window.lead for each in found if each.coming)
    page = report.render(job, run, found, evaluation and evaluation.model.table())
    assert page.count("<img") == figures + job.classifies  # the calibration
    assert not re.search(r"\b(nan|None)\b", words(page))


@pytest.mark.parametrize(("counts", "best", "few"), [([1, 10, 10, 10], "b", None), ([1, 2, 10, 10], "a", 1)])
def test_series_are_ranked_on_enough_examples_or_the_page_says_that_they_are_not(counts, best, few):
    series = np.repeat(range(4), counts)
    examples = Examples(series, series * 0, np.ones((len(series), 1), int), np.full((len(series), 1, 1), 10.0))
    ids = pa.array(list("abcd"))
    scorer = Scorer(Basis(ids, ["y"], np.ones(1), np.ones((4, 1))))
    scorer.add(Forecast(examples, {"point": (10.0 + series).reshape(-1, 1, 1, 1)}))
    job = Job(columns={"series": "id", "time": "t", "target": "y", "features": "y"}, window={"length": 2})
    caption = next(iter(ranks_of(job, ids, scorer).values()))
    assert (caption.rank, caption.series, caption.few_examples) == ("best", best, few)
    scores = scorer.summary()
    page = words(report.render(job, summary(test=scores), [replace(sample("a"), caption=caption)], scorer.table()))
    assert ("on only 1 example, which is too few to trust" in " ".join(page.split())) == bool(few)
    assert f"rest on only {len(series)} examples" in page and "may be here by chance" in page


def test_the_best_series_is_never_one_of_all_zeros():
    ids, actual = pa.array(["gone", "good", "poor"]), np.array([0.0, 10, 10]).reshape(3, 1, 1)
    examples = Examples(np.arange(3), np.zeros(3, int), np.ones((3, 1), int), actual)
    scorer = Scorer(Basis(ids, ["y"], np.ones(1), np.ones((3, 1))))
    scorer.add(Forecast(examples, {"point": np.array([0.0, 11, 15]).reshape(3, 1, 1, 1)}))
    job = Job(columns={"series": "id", "time": "t", "target": "y", "features": "y"}, window={"length": 2})
    assert {each.rank: each.series for each in ranks_of(job, ids, scorer).values()} == {"best": "good", "worst": "poor"}
