"""Scores and baselines against scikit-learn and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.support.scoring import evaluate
from tests.support.solved import untrained
from tests.support.stations import day, deliver, job_at, rows
from trainer.data.prepare import prepare
from trainer.forecasts.forecast import Examples, Forecast
from trainer.scoring import scales
from trainer.scoring.scorer import Scorer

CLASSES = {"columns": {"target": "state", "types": {"state": "category"}}}


def prepared_for(folder, table=None, **changes):
    deliver(folder, "all.csv", rows(0, 60) if table is None else table)
    job = job_at(folder, **changes)
    return prepare(job)


def scored(prepared, series, observed, predicted, size=64, classes=()):
    scorer, levels = Scorer(scales.basis(prepared, "test")), prepared.job.model.quantiles
    indexes = np.array([prepared.series.ids.to_pylist().index(name) for name in series])
    actual = np.reshape(observed, (len(series), -1, np.shape(observed)[-1]))
    outputs = {"shares" if classes else "quantiles" if levels else "point": np.reshape(predicted, (*actual.shape, -1))}
    forecast = Forecast(Examples(indexes, 0 * indexes, np.zeros(actual.shape[:2]), actual), outputs, levels, classes)
    for first in range(0, len(series), size):
        scorer.add(forecast.take(slice(first, first + size)))
    return scorer.summary()


def baseline_scores(prepared):
    return evaluate(prepared, untrained(prepared), "test").summaries()[1]


def kge(y, p):
    return 1 - np.linalg.norm([np.corrcoef(y, p)[0, 1] - 1, p.std() / y.std() - 1, p.mean() / y.mean() - 1])


def errors(y, p):
    y, p = y.ravel(), p.ravel()
    wape = np.abs(y - p).sum() / np.abs(y).sum()
    return {"mse": metrics.mean_squared_error(y, p), "mae": metrics.mean_absolute_error(y, p), "wape": wape}


def agrees(scores, expected, **tolerance):
    assert {name: scores[name] for name in expected} == pytest.approx(expected, **tolerance)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 64])
def test_the_last_partial_batch_counts_like_the_others(tmp_path, size):
    observed, predicted = np.array([[1, 2, 3, 4, 5], [2, 3, 4, 5, 11]], float)[..., None]
    agrees(scored(prepared_for(tmp_path), "AAAAA", observed, predicted, size), {"examples": 5, "mae": 2, "mse": 8})


@pytest.mark.parametrize("level", [3, 1e7])
def test_several_series_steps_and_targets(tmp_path, level):
    random, table = np.random.default_rng(0), rows(0, 60).assign(flow=lambda table: table.flow.round() + level)
    prepared = prepared_for(
        tmp_path, table, columns={"target": ["flow", "heat"], "features": "rain"}, window={"horizon": 4}
    )
    series = random.choice(list("ABC"), 500)
    observed = random.normal([level, 1], [1, 5], (500, 4, 2))
    predicted = observed + random.normal(0.2, 0.5, observed.shape) * (1 + (series == "B"))[:, None, None]
    scores = scored(prepared, series, observed, predicted)
    agrees(scores, errors(observed, predicted) | {"examples": 500})
    skills = {}
    for index, target in enumerate(["flow", "heat"]):
        for name in "ABC":
            y, p = (each[series == name, :, index].ravel() for each in (observed, predicted))
            skills[name, target] = {"nse": metrics.r2_score(y, p), "kge": kge(y, p)}
            agrees(scores["per_series"][name][target], errors(y, p) | skills[name, target])
        own = errors(observed[..., index], predicted[..., index])
        own["scaled_mse"] = own["mse"] / table[table.date < day(40)][target].var(ddof=0)
        own["median_nse"] = np.median([skills[name, target]["nse"] for name in "ABC"])
        agrees(scores["per_target"][target], own, rel=1e-5)
    agrees(scores, pd.DataFrame(skills.values()).median().add_prefix("median_").to_dict())


def test_quantiles(tmp_path):
    random, levels = np.random.default_rng(0), [0.1, 0.25, 0.5, 0.9]
    observed, bands = random.normal(size=(300, 2, 1)), np.sort(random.normal(size=(300, 2, 1, 4)))
    scores = scored(
        prepared_for(tmp_path, model={"quantiles": levels}, window={"horizon": 2}), "ABC" * 100, observed, bands
    )
    y, bands = observed.ravel(), bands.reshape(-1, 4)
    pinball = np.mean([metrics.mean_pinball_loss(y, bands[:, index], alpha=each) for index, each in enumerate(levels)])
    coverage = np.mean((bands[:, 0] <= y) & (y <= bands[:, 3]))
    agrees(scores, errors(y, bands[:, 2]) | {"pinball": pinball, "coverage": coverage})


def test_a_constant_series_has_errors_but_no_skill(tmp_path):
    prepared = prepared_for(tmp_path)
    observed, predicted = np.array([[0.1, 0.1, 0.1, 1, 2, 3, 0, 0], [1.1, 0.1, 0.1, 2, 2, 2, 1, 1]])[..., None]
    scores = scored(prepared, "AAABBBCC", observed, predicted)
    agrees(scores["per_series"]["A"], {"mae": 1 / 3, "nse": None, "kge": None})
    agrees(scores["per_series"]["B"], {"nse": 0, "kge": 1 - 2**0.5}, abs=1e-6)  # the mean as a prediction
    agrees(scores["per_series"]["C"], {"mae": 1, "wape": None})
    agrees(scores, {"mae": 5 / 8, "median_nse": 0}, abs=1e-9)
    agrees(scored(prepared, "CC", observed[-2:], predicted[-2:]), {"mse": 1, "wape": None, "median_nse": None})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_a_prediction_that_is_not_finite_leaves_no_score(tmp_path, wrong):
    scores = scored(prepared_for(tmp_path), "AA", [[1.0], [2.0]], [[1.0], [wrong]])
    agrees(scores, {"examples": 2, "mae": None, "median_nse": None})


@pytest.mark.parametrize(("count", "sharpness"), [(2, 1), (2, 0.01), (2, 8), (5, 1)])
def test_classes(tmp_path, count, sharpness):
    random, classes = np.random.default_rng(0), list("vwxyz")[:count]
    codes, series = random.integers(count, size=2000), random.choice(list("ABC"), 2000)
    shares = np.exp(sharpness * (random.normal(size=(2000, count)) + np.eye(count)[codes]))
    shares /= shares.sum(1, keepdims=True)
    observed = np.array(classes, object)[codes, None]
    scores = scored(prepared_for(tmp_path, **CLASSES), series, observed, shares, classes=classes)
    for found, chosen in ((scores, slice(None)), (scores["per_series"]["B"], series == "B")):
        auc = metrics.roc_auc_score(np.eye(count)[codes[chosen]], shares[chosen])
        agrees(
            found, {"auc": auc, "accuracy": metrics.accuracy_score(codes[chosen], shares[chosen].argmax(1))}, abs=2e-4
        )


def test_an_unknown_class_is_wrong_and_one_class_has_no_auc(tmp_path):
    prepared, shares = prepared_for(tmp_path, **CLASSES), [[0.9, 0.1]] * 2

    def scores(*observed, shares=shares):
        return scored(prepared, "AA", np.array(observed, object)[:, None], shares, classes=["a", "b"])

    assert scores("a", "new")["accuracy"] == 0.5
    agrees(scores("a", "a"), {"accuracy": 1, "auc": None})
    assert scores("a", "b", shares=[[np.nan, np.nan], [0.1, 0.9]])["accuracy"] is None


@pytest.mark.parametrize(
    ("kind", "length", "name", "season"),
    [
        ("noise", 8, "training mean", None),
        ("walk", 8, "last value", 1),
        ("weekly", 7, "seasonal lag 7", 7),
        ("weekly", 6, "training mean", None),  # a week does not fit in the window
    ],
)
def test_the_baseline_is_the_best_simple_forecast(tmp_path, kind, length, name, season):
    table, random = rows(0, 400), np.random.default_rng(1)
    noise = random.normal(size=(3, 400))
    flow = {"noise": noise, "walk": noise.cumsum(1), "weekly": noise + 9 * (np.arange(400) % 7 == 0)}[kind].round(2)
    flow += [[0], [50], [100]]
    changes = {"columns": {"features": "flow"}, "window": {"length": length, "lead": 2, "horizon": 9}}
    prepared = prepared_for(
        tmp_path, table.assign(flow=flow.ravel()), split={"validation": "50d", "test": "50d"}, **changes
    )
    observed, predicted = [], []
    for values in flow:
        for origin in range(348, 390):
            for time in range(origin + 2, origin + 11):
                observed.append(values[time])
                past = [earlier for earlier in range(time, 0, -(season or 1)) if earlier <= origin]
                predicted.append(values[past[0]] if season else values[:300].mean())
    scores = baseline_scores(prepared)
    assert (scores["name"], scores["examples"]) == (name, 3 * 42)
    agrees(scores, errors(np.array(observed), np.array(predicted)), rel=1e-4)


def test_the_baseline_does_not_see_a_target_that_the_model_cannot(tmp_path):
    assert baseline_scores(prepared_for(tmp_path, rows(0, 60).assign(flow=np.arange(180))))["name"] == ("training mean")


def test_the_baseline_of_classes_is_the_commonest(tmp_path):
    table = rows(0, 60).assign(state=lambda table: np.where(table.flow > 12, "high", "low"))
    scores = baseline_scores(prepared_for(tmp_path, table, **CLASSES))
    agrees(scores, {"auc": 0.5, "accuracy": (table[table.date >= day(50)].state == "low").mean()})
