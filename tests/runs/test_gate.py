"""The promotion gate's rules, on models that are really trained."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.support.stations import BAD, GOOD, Snapshot, day, deliver, in_service, job_at, rows, train
from trainer import Job
from trainer.cluster.team import Team
from trainer.data.prepare import prepare
from trainer.errors import AccessError, RetryableError
from trainer.recipes.predict import predict
from trainer.report import page
from trainer.report.text import verdict_text
from trainer.runs import comparison, gate, registry, start
from trainer.runs.run import Run
from trainer.runs.trained import Trained

FAIR = {"epochs": 1, "learning_rate": 0.003}
CLASSES = {"columns": {"target": "state", "types": {"state": "category"}}}
ROWS = {"window": None, "split": {"validation": 0.2, "test": 0.2}}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A fair model in service, trained up to day 99, and a good one that missed its floor."""
    folder = tmp_path_factory.mktemp("gate")
    deliver(folder, "000.csv", rows(0, 120))
    summaries = {"floored": train(folder, "good", promotion={"floor": 0.0}), "first": train(folder, "fair", train=FAIR)}
    return Snapshot(folder), summaries


@pytest.fixture
def place(first):
    return first[0].restored()


@pytest.fixture(scope="module")
def good_model(first):
    return Trained.load(Run(str(first[0].restored() / "output"), "good"))


@pytest.fixture
def judge(first, place, good_model):
    """The verdict on the good model under other `promotion` settings, without training it again."""

    def verdict(test=first[1]["floored"]["test"], **promotion):
        job = job_at(place, promotion=promotion)
        good_model.run.claim()
        prepared = prepare(job)
        good_model.run.checkpoints.delete()
        return gate.Gate(prepared, good_model, test, first[1]["floored"]["baseline"], Team()).promote()

    return verdict


def predictions(place, run_id, part, **changes):
    predict(job_at(place, **changes), str(place / "predicted.parquet"), part=part, run_id=run_id)
    return pd.read_parquet(place / "predicted.parquet")


def mse(table):
    return float(((table.flow.astype(float) - table.flow_actual) ** 2).mean())


def test_the_first_model_is_promoted_unless_it_misses_the_floor(first, place):
    floored, promoted = (first[1][name]["promotion"] for name in ("floored", "first"))
    assert (floored["promoted"], floored["version"]) == (False, None)
    assert floored["reason"] == f"Its test mse, {first[1]['floored']['test']['mse']:.4g}, misses promotion.floor, 0."
    assert (promoted["version"], promoted["reason"]) == (1, "It is the first model.")
    assert (place / "output/runs/good/model/saved_model.pb").exists()
    assert [folder.name for folder in (place / "output/models").iterdir()] == ["1"]


@pytest.mark.parametrize("metric", ["mse", "mae", "wape", "mase", "median_nse", "median_kge"])
def test_a_better_model_is_promoted_by_any_metric(first, judge, place, metric):
    verdict = judge(metric=metric)
    assert (verdict["metric"], verdict["version"], in_service(place)) == (metric, 2, (2, "good"))
    assert verdict["compared"]["new"][metric] == pytest.approx(first[1]["floored"]["test"][metric], rel=1e-4)
    assert verdict["compared"]["current"][metric] == pytest.approx(first[1]["first"]["test"][metric], rel=1e-4)


def test_the_margin_is_a_share_of_the_current_score(first, judge, place):
    gain = 1 - first[1]["floored"]["test"]["mae"] / first[1]["first"]["test"]["mae"]
    assert "but not by promotion.margin" in judge(metric="mae", margin=gain + 0.01)["reason"]
    assert in_service(place) == (1, "fair")
    assert judge(metric="mae", margin=gain - 0.01)["promoted"]


@pytest.mark.parametrize(
    ("metric", "theirs", "ours", "noise", "margin", "promoted"),
    [
        ("mae", 10, 10.4, 0.05, None, True),
        ("mae", 10, 10.6, 0.05, None, False),
        ("mse", 10, 10.9, 0.05, None, True),  # Squares are twice as far apart.
        ("mae", 10, 10.1, 0.001, None, True),  # Another seed changes as much.
        ("mae", 10, 12, 0.9, None, False),  # No noise excuses a far worse model.
        ("mae", 10, 11, None, None, True),
        ("mae", 10, 12, None, None, False),
        ("median_nse", 0.9, 0.895, 0.05, None, True),
        ("median_nse", 0.9, 0.88, 0.05, None, False),  # Its errors are a fifth larger.
        ("mae", 10, 10.1, 0.05, 0, False),
        ("mae", 10, 10, 0.05, 0, False),
        ("mae", 10, 9.9, 0.05, 0, True),
    ],
)
def test_a_newer_model_serves_unless_it_is_worse_beyond_the_noise(
    good_model, metric, theirs, ours, noise, margin, promoted
):
    job = Job(columns={"target": "y", "features": "x"}, promotion={"metric": metric, "margin": margin})
    compared = {"examples": 150, "new": {metric: ours}, "current": {metric: theirs}, "noise": noise}

    def verdict(old):
        return gate.Gate(SimpleNamespace(job=job), good_model, None, None, Team())._weigh(compared, old, "version 1")

    assert verdict(good_model)["promoted"] == promoted
    assert verdict(good_model)["reason"].endswith("So few examples show only a large difference.")
    assert verdict(replace(good_model, last_time=good_model.last_time + 1))["promoted"] == (promoted and ours == 9.9)


def test_the_noise_is_that_of_a_paired_test_over_the_days(judge, place):
    from scipy.stats import ttest_rel

    compared = judge()["compared"]
    tables = [predictions(place, run_id, "test") for run_id in ("good", "fair")]
    ours, theirs = ((each.flow - each.flow_actual).abs().groupby(each.time).mean() for each in tables)
    low, high = ttest_rel(ours, theirs).confidence_interval()
    assert compared["noise"] == pytest.approx((high - low) / 2 / theirs.mean(), rel=1e-3)


def test_a_small_sample_that_hides_the_better_model_is_enlarged(place):
    deliver(place, "120.csv", rows(120, 140))
    split = {"test": "20d", "max_examples": 6}
    assert train(place, "alike", train=FAIR | {"seed": 1}, split=split)["promotion"]["compared"]["examples"] == 60


def test_a_run_that_stored_the_margins_old_default_is_the_same_job(place, good_model):
    record = good_model.run.need("job")
    record["job"]["promotion"]["margin"] = 0.0
    good_model.run.write("job", record)
    assert not start._changes(job_at(place, promotion={"floor": 0.0}), good_model.run)


def test_a_floor_is_a_least_value_where_higher_is_better(first, judge):
    test = first[1]["floored"]["test"]
    assert not judge(metric="median_nse", floor=test["median_nse"] + 0.001)["promoted"]
    assert "undefined" in judge(test | {"median_nse": None}, metric="median_nse", floor=0)["reason"]
    assert judge(metric="median_nse", floor=test["median_nse"] - 0.001)["promoted"]


def test_a_model_without_finite_scores_never_serves(judge):
    verdict = judge({"mse": None, "mae": None}, compare=False)
    assert (verdict["promoted"], verdict["reason"]) == (False, "Some of its test predictions are not finite numbers.")


def test_a_large_part_is_sampled_alike_for_both(judge, monkeypatch):
    monkeypatch.setattr(comparison, "COMPARED_EXAMPLES", 10)
    compared = judge()["compared"]
    assert 0 < compared["examples"] == compared["new"]["examples"] == compared["current"]["examples"] < 30


def test_a_run_that_loses_the_race_is_compared_with_the_winner(judge, place, monkeypatch):
    train(place, "rival", promotion={"floor": 0.0})  # the same model as the good one
    publish = registry.publish

    def overtaken(output, run_id, expected):
        publish(output, "rival", expected)
        return publish(output, run_id, expected)

    monkeypatch.setattr(registry, "publish", overtaken)
    verdict = judge()
    assert (verdict["promoted"], verdict["compared"]["run_id"], in_service(place)) == (False, "rival", (2, "rival"))


def test_an_attempt_lost_after_publishing_keeps_its_verdict_and_drift(place, monkeypatch):
    def lost(*_):
        raise RetryableError("lost")

    with monkeypatch.context() as patch, pytest.raises(RetryableError, match="in service all the same, as version 2"):
        patch.setattr(Run, "finish", lost)
        train(place, "next")
    summary = train(place, "next")
    assert summary["promotion"]["compared"]["run_id"] == summary["drift"]["run_id"] == "fair"
    assert (summary["promotion"]["version"], in_service(place)) == (2, (2, "next"))


def test_other_columns_length_and_scaling_are_compared_on_the_examples_that_both_have(place):
    """Day 122 lacks `heat`, which only the old model reads, and that costs it three windows a series."""
    deliver(place, "120.csv", rows(120, 130).assign(heat=lambda table: table.heat.where(table.date != day(122))))
    changes = {"columns": {"features": "rain"}, "window": {"length": 5}, "scaling": {"method": "minmax"}}
    summary = train(place, "next", **changes)
    compared = summary["promotion"]["compared"]
    assert (summary["test"]["examples"], compared["examples"]) == (30, 21)
    for run_id, side in (("next", "new"), ("fair", "current")):
        table = predictions(place, run_id, "all").astype({"time": str})
        table = table[(table.time >= day(120)) & ~table.time.between(day(122), day(124))]
        assert compared[side]["mse"] == pytest.approx(mse(table), rel=1e-4)


def test_a_wider_test_part_leaves_out_what_the_old_model_trained_on(place):
    summary = train(place, "next", split={"test": "50d"})
    compared, table = summary["promotion"]["compared"], predictions(place, "fair", "all").astype({"time": str})
    assert (summary["test"]["examples"], compared["examples"]) == (150, 60)
    assert compared["current"]["mse"] == pytest.approx(mse(table[table.time >= day(100)]), rel=1e-4)


@pytest.mark.parametrize(
    ("split", "way"), [({"end": day(90)}, "Wait for newer data"), ({"validation": 0, "test": 0}, "Give the job a test")]
)
def test_without_an_example_that_neither_trained_on_nothing_is_promoted(place, split, way):
    promotion = train(place, "next", split=split)["promotion"]
    assert way in promotion["reason"]
    assert (promotion["compared"], in_service(place)) == (None, (1, "fair"))


def test_without_a_test_part_the_validation_part_decides(place):
    summary = train(place, "next", split={"test": 0})
    assert (summary["test"], summary["promotion"]["compared"]["examples"]) == (None, 30)
    assert in_service(place) == (2, "next")


@pytest.mark.parametrize(
    ("change", "what"), [(CLASSES, "target"), ({"window": {"horizon": 2}}, "window's lead or horizon")]
)
def test_a_model_of_something_else_must_only_beat_its_baseline(place, change, what):
    promotion = train(place, "next", **change)["promotion"]
    assert promotion["reason"].startswith(
        f"The {what} changed, so it cannot be compared with version 1. The model beats"
    )
    assert in_service(place) == (2, "next")


def test_data_of_another_step_does_not_keep_the_old_model_forever(place, tmp_path):
    weekly = rows(0, 120).assign(date=[day(7 * number) for number in range(120)] * 3)
    deliver(tmp_path, "weekly.csv", weekly)
    summary = train(place, "next", data={"files": tmp_path / "data"}, split={"validation": 0.1, "test": 0.1})
    assert summary["promotion"]["reason"].startswith("The time step changed")
    assert in_service(place) == (2, "next")


def test_a_renamed_column_lets_in_only_a_model_that_beats_its_baseline(place, tmp_path):
    deliver(tmp_path, "000.csv", rows(0, 120).rename(columns={"heat": "warmth"}))
    renamed = {"data": {"files": tmp_path / "data"}, "columns": {"features": ["rain", "warmth"]}}
    summary = train(place, "useless", train=BAD, **renamed)
    assert summary["promotion"]["reason"].startswith("Version 1 cannot be run on today's data:")
    assert "'heat'" in summary["promotion"]["reason"]
    assert summary["below_baseline"] in summary["promotion"]["reason"]
    assert in_service(place) == (1, "fair")
    assert train(place, "next", **renamed)["below_baseline"] is None
    assert in_service(place) == (2, "next")


def test_cells_that_only_the_old_job_refuses_cost_their_examples_and_not_the_comparison(tmp_path):
    table = rows(0, 120).assign(rain=lambda table: table.rain.abs())
    deliver(tmp_path, "000.csv", table)
    train(tmp_path, "good", scaling={"log": "rain"})
    table = table.astype({"heat": object})
    last = table.date == day(119)
    table.loc[last & (table.station == "A"), "rain"] = -0.01  # which the log can take
    table.loc[last & (table.station == "B"), "rain"] = -5
    table.loc[last & (table.station == "C"), "heat"] = "broken"
    deliver(tmp_path, "000.csv", table)
    summary = train(tmp_path, "useless", train=BAD, columns={"features": "rain"})
    assert summary["promotion"]["compared"]["examples"] == summary["test"]["examples"] - 2
    assert in_service(tmp_path) == (1, "good")


def test_reading_the_files_for_the_old_model_repeats_no_warning(place, good_model, caplog, request):
    path = place / "data/000.csv"
    text = path.read_text()
    request.addfinalizer(lambda: path.write_text(text))  # The other tests share this file.
    path.write_text(text + "a broken row\n")
    job = job_at(place, data={"max_bad_rows": 1})
    assert comparison.as_seen_by(good_model, prepare(job), Team()).row_counts["bad_rows"] == 1
    assert caplog.text.count("Skipped ") == 1


def test_a_refusal_by_the_store_opens_no_gate(place, monkeypatch):
    def refused(*_):
        raise AccessError("403")

    monkeypatch.setattr(comparison, "as_seen_by", refused)
    with pytest.raises(AccessError):
        train(place, "next")
    assert in_service(place) == (1, "fair")


def test_a_first_model_that_loses_to_its_baseline_serves_and_says_so_first(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(page, "render", None)  # and a failed report fails no run
    deliver(tmp_path, "000.csv", rows(0, 120))
    summary = train(tmp_path, "first", train=BAD)
    assert summary["test"]["mse"] > summary["baseline"]["mse"]
    assert verdict_text(summary).startswith("The model loses to its baseline, the training mean: mse")
    assert summary["below_baseline"] in caplog.text
    assert "There is no report" in caplog.text
    assert in_service(tmp_path) == (1, "first")


@pytest.mark.slow
def test_rows_hashed_anew_are_compared_only_where_both_held_them_out(tmp_path):
    """Another list of columns gives every row another draw, so the two splits are unrelated."""
    deliver(tmp_path, "000.csv", rows(0, 150))
    train(tmp_path, "old", **ROWS, columns={"time": None})
    promotion = train(tmp_path, "new", **ROWS, columns={"time": None, "features": "heat"})["promotion"]
    unseen = pd.concat([predictions(tmp_path, "old", part) for part in ("validation", "test")])
    common = unseen[unseen.line.isin(predictions(tmp_path, "new", "test").line)]
    assert 10 < promotion["compared"]["examples"] == len(common) < 60
    assert promotion["compared"]["current"]["mse"] == pytest.approx(mse(common), rel=1e-4)
    assert in_service(tmp_path) == (1, "old")


@pytest.mark.slow
def test_a_classifier_is_judged_by_auc_over_the_classes_of_both(tmp_path):
    from sklearn.metrics import roc_auc_score

    deliver(tmp_path, "000.csv", rows(0, 60))
    train(tmp_path, "two", **CLASSES, train=BAD)
    deliver(tmp_path, "060.csv", rows(60, 160).assign(state=lambda table: table.state.mask(table.flow > 13, "flood")))
    promotion = train(tmp_path, "three", **CLASSES, split={"test": "30d"}, train=GOOD)["promotion"]
    table = predictions(tmp_path, "two", "all").astype({"time": str}).query(f"time >= '{day(130)}'")
    known = [roc_auc_score(table.state_actual == name, table[f"state:{name}"]) for name in ("high", "low")]
    assert promotion["compared"]["current"]["auc"] == pytest.approx(np.mean([*known, 0.5]), abs=1e-3)
    assert (promotion["metric"], promotion["version"]) == ("auc", 2)
