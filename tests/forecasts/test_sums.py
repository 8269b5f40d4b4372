"""Means, running sums, totals and new series, on generated data whose truth is known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

import trainer
from tests.support import assert_close, shardfit, write_job
from tests.support.scoring import evaluate
from tests.support.shops import shops
from tests.support.solved import untrained
from trainer.data.prepare import prepare
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.marginals import Marginals
from trainer.forecasts.summing import Summing
from trainer.learning import copula
from trainer.models.build import build
from trainer.models.dependence import Dependence
from trainer.models.predictor import Predictor
from trainer.models.spec import Spec
from trainer.pipeline.datasets import as_tensors
from trainer.pipeline.gather import scan_part
from trainer.pipeline.views import ScaledView
from trainer.tensorflow_import import tf

LEVELS = (0.1, 0.5, 0.9)
COLUMNS = {"series": ["region", "shop"], "time": "day", "target": "sales", "features": "sales", "static": "size"}
JOB = {
    "columns": COLUMNS | {"types": {"size": "category"}},
    "window": {"length": 14, "horizon": 7, "min_length": 1},
    "split": {"validation": "21d", "test": "14d"},
    "model": {"kind": "trees", "effort": "quick", "quantiles": [0.1, 0.9]},
    "forecast": {"running_sum": True, "totals": [[], ["region"], ["size"], ["region", "size"]]},
}


def chain(count, days):
    frame = shops(count, days)
    number = frame["shop"].str[1:].astype(int)
    return frame.assign(region=number.map(lambda each: "NESW"[each % 4]), size=np.where(number % 3, "small", "large"))


def written(folder, frame, **sections):
    return write_job(folder, {"data/a.csv": frame.to_csv(index=False)}, **(JOB | sections))


def forecast_of(quantiles, mean, low=-np.inf, **examples):
    shape = quantiles.shape[:3]
    given = {"series": np.arange(shape[0]), "origins": np.zeros(shape[0], int), "times": np.zeros(shape[:2], int)}
    outputs = {"quantiles": quantiles.astype("float32"), "mean": mean[..., None].astype("float32")}
    bounds = np.broadcast_to(np.array([low, np.inf], "float32"), (*shape, 2))
    return Forecast(Examples(**(given | examples)), outputs, LEVELS, bounds=bounds)


@pytest.mark.parametrize("seed", range(5))
def test_a_distribution_has_its_mean_and_keeps_to_its_floor(seed):
    draw = np.random.RandomState(seed)
    quantiles = np.sort(draw.gamma(0.5, 4, (50, 2, 1, 3)).round(), -1)
    mean = draw.uniform(0.5, 1.5, (50, 2, 1)) * quantiles.mean(-1) + 0.05
    scores = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000).astype("float32")
    values = Marginals(forecast_of(quantiles, mean, low=0))(scores)
    assert values.min() >= 0 and (np.diff(values) >= -1e-4).all()
    np.testing.assert_allclose(values.mean(-1), mean, rtol=0.02)


@pytest.mark.parametrize(("decay", "common", "regional"), [(0, 0, 0), (0.8, 0.1, 0.3), (0.5, 0.4, 0)])
def test_the_bands_of_sums_are_those_of_the_true_dependence(tmp_path, decay, common, regional):
    job = written(tmp_path, chain(40, 60), forecast={"running_sum": True, "totals": [[], ["region"]]})
    prepared, draw = prepare(job), np.random.RandomState(0)
    regions, sizes = prepared.groups.members["region"] - 1, draw.uniform(1, 3, 40)
    steps = decay ** np.abs(np.arange(7)[:, None] - np.arange(7))
    series = common + regional * (regions[:, None] == regions) + (1 - common - regional) * np.eye(40)
    series *= sizes[:, None] * sizes
    errors = np.linalg.cholesky(series) @ draw.randn(300, 40, 7) @ np.linalg.cholesky(steps).T
    quantiles = np.broadcast_to(
        100 + np.tile(sizes, 300)[:, None, None, None] * stats.norm.ppf(LEVELS), (12000, 7, 1, 3)
    )
    known = {"series": np.tile(np.arange(40), 300), "origins": np.repeat(np.arange(300), 40) * prepared.step.length}
    held_out = forecast_of(quantiles, quantiles[..., 1], actual=100 + errors.reshape(-1, 7, 1), **known)

    tails = copula._tails(held_out)
    shares = copula._step_shares(*copula._errors(held_out, tails)[:2], np.arange(1, 8))
    summing = Summing(prepared, Dependence(shares, copula._group_shares(held_out, tails, prepared.groups.members)), 0)
    [own] = summing.of_series([held_out.take(np.arange(40))])
    [totals] = summing.of_totals()

    def deviation(quantiles):
        return (quantiles[..., 0, 2] - quantiles[..., 0, 0]) / (2 * stats.norm.ppf(0.9))

    members = np.vstack([np.ones(40), regions == np.arange(4)[:, None]])
    true = np.sqrt(np.einsum("ts,su,tu->t", members, series, members))
    assert tails == pytest.approx([1, 1], abs=0.15)
    assert (deviation(own.outputs["sum_quantiles"])[:, -1] / sizes).mean() == pytest.approx(
        steps.sum() ** 0.5, rel=0.05
    )
    assert deviation(totals.outputs["quantiles"]).mean(1) == pytest.approx(true, rel=0.1)
    assert deviation(totals.outputs["sum_quantiles"])[:, -1] == pytest.approx(true * steps.sum() ** 0.5, rel=0.15)


def test_a_series_paths_depend_on_nothing_but_itself(tmp_path):
    job = written(tmp_path, chain(8, 60))
    quantiles = np.broadcast_to(np.array([0, 1, 3.0]), (8, 7, 1, 3))
    forecast, dependence = forecast_of(quantiles, quantiles.mean(-1), low=0), Dependence([0.2] * 5, {"total": 0.3})

    def paths(job, forecast):
        summing = Summing(prepare(job), replace(dependence, whole=[True]), None, samples=50)
        return Forecast.joined(list(summing.of_series([forecast]))).outputs["paths"]

    whole = paths(job, forecast)
    assert (whole % 1 == 0).all() and len({each.tobytes() for each in whole}) == 8
    assert (paths(job, forecast.take(np.array([5, 2]))) == whole[[5, 2]]).all()
    assert (paths(job.changed({"train.seed": 1}), forecast) != whole).any()


@pytest.mark.parametrize(
    ("change", "sections", "message"),
    [
        (
            lambda frame: frame.assign(size=frame["size"].mask(frame.index == 70, "huge")),
            {},
            "'size', which changes within",
        ),
        (
            lambda frame: frame.assign(price=1 - 2 * (frame.index == 3)),
            {"weight": "price"},
            "a.csv, line 5: .*columns.weight",
        ),
        (lambda frame: frame, {"types": {"sales": "category", "size": "category"}}, "adds up numbers"),
    ],
)
def test_what_cannot_be_summed_or_weighed_is_refused_before_training(tmp_path, change, sections, message):
    with pytest.raises(InputError, match=message):
        job = written(tmp_path, change(chain(4, 60)), columns=JOB["columns"] | sections, model={"kind": "trees"})
        prepare(job)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    job = written(folder, chain(12, 120))
    return job, trainer.train(job), folder / "job.yaml"


def assert_adds_up(frame, column):
    series = frame[frame["level"] == "series"]
    for level, totals in frame[frame["level"] != "series"].groupby("level"):
        keys = [name for name in ("origin", "sample", "day", *level.split("/")) if name in frame]
        assert totals[list({"region", "shop", "size"} - set(keys))].isna().all(axis=None)
        expected = series.groupby(keys)[column].sum()
        np.testing.assert_allclose(totals.set_index(keys)[column].reindex(expected.index), expected, rtol=2e-6)


def test_means_add_up_over_steps_and_series(trained):
    frame = trainer.predict(trained[0])
    added = ["sales:mean", "sales:sum_mean", *(f"sales:sum_q{each}" for each in LEVELS), "level", "size"]
    assert list(frame) == ["region", "shop", "day", "step", "sales", *(f"sales:q{each}" for each in LEVELS), *added]
    counts = {"series": 12, "total": 1, "region": 4, "size": 2, "region/size": 8}
    assert list(frame.groupby("level", sort=False).size().items()) == [(key, 7 * each) for key, each in counts.items()]
    assert_adds_up(frame, "sales:mean")
    means, sums = (frame[name].to_numpy().reshape(-1, 7) for name in added[:2])
    np.testing.assert_allclose(sums, means.cumsum(1), rtol=1e-6)
    assert (frame["sales:sum_q0.1"] < frame["sales:sum_mean"]).all() and (sums.ravel() < frame["sales:sum_q0.9"]).all()


def test_the_saved_model_gives_the_mean(trained):
    job, summary, _ = trained
    frame, last = trainer.predict(job).query("shop == 's01'"), chain(12, 120).query("shop == 's01'").tail(14)
    serve = tf.saved_model.load(f"{job.output}/runs/{summary['run_id']}/model").signatures["serving_default"]
    given = serve(sales=tf.constant([last["sales"]], tf.float32), size=tf.constant(["small"]))
    assert sorted(given) == ["sales", "sales_mean", "sales_quantiles"]
    assert_close(given["sales_mean"][0], frame["sales:mean"], 1e-5)


def test_totals_are_scored_by_level_and_shown(trained):
    job, summary, _ = trained
    levels = summary["test"]["per_level"]
    assert (
        list(levels) == list(summary["baseline"]["per_level"]) == ["series", "total", "region", "size", "region/size"]
    )
    assert levels["total"]["wape"] < levels["region"]["wape"] < levels["series"]["wape"] < 0.06
    assert levels["total"]["mean_relative_bias"] == pytest.approx(levels["series"]["mean_relative_bias"], abs=1e-6)
    assert 0.6 < summary["test"]["sum_coverage"] < 0.95
    page = open(f"{job.output}/runs/{summary['run_id']}/report.html").read()  # noqa: SIM115
    assert "region/size" in page and "% by the means" in page


@pytest.mark.parametrize(("test", "most", "made"), [("7d", None, 6), ("30d", 2000, 6 * 24), ("30d", 12, 12 + 24)])
def test_totals_cost_no_second_forecast_unless_the_series_are_sampled(tmp_path, monkeypatch, test, most, made):
    split = {"validation": "14d", "test": test, "max_examples": most}
    sections = {"split": split, "model": {"kind": "mlp", "units": 2}, "forecast": {"totals": [[]]}}
    prepared = prepare(written(tmp_path, chain(6, 120), **sections))
    model, counts, call = untrained(prepared), [], Predictor.__call__
    plain = replace(prepared, job=written(tmp_path, chain(6, 120), **sections | {"forecast": {}}))
    expected, _ = evaluate(plain, model, "test").summaries()
    monkeypatch.setattr(Predictor, "__call__", lambda own, raw: counts.append(len(raw["sales"])) or call(own, raw))
    scores, _ = evaluate(prepared, model, "test").summaries()
    assert (sum(counts), list(scores["per_level"])) == (made, ["series", "total"])
    for name in ("examples", "mae", "mase", "median_nse"):
        assert scores[name] == pytest.approx(expected[name], rel=1e-5)


def test_samples_add_up_and_match_the_quantiles(trained):
    paths, usual = trainer.predict(trained[0], samples=400), trainer.predict(trained[0])
    assert sorted(paths["sample"].unique()) == list(range(1, 401)) and not [name for name in paths if ":q" in name]
    assert_adds_up(paths, "sales")
    weeks = paths.query("level == 'total'").groupby("sample")["sales"].sum()
    last = usual.query("level == 'total' and step == 7").iloc[0]
    assert weeks.mean() == pytest.approx(last["sales:sum_mean"], rel=0.003)
    assert (weeks <= last["sales:sum_q0.9"]).mean() == pytest.approx(0.9, abs=0.04)


def test_sums_that_the_model_has_not_learnt_are_refused_and_others_may_be_left_out(trained):
    job = trained[0]
    assert "level" not in trainer.predict(job.changed({"forecast.totals": []}))
    with pytest.raises(InputError, match="trained without the sums"):
        trainer.predict(job.changed({"forecast.totals": [["shop"]]}))


@pytest.mark.slow
def test_two_workers_give_the_same_paths_and_totals(trained, tmp_path):
    for flags in ([], ["--samples=20"]):
        for workers in (1, 2):
            shardfit("predict", trained[2], f"--workers={workers}", "--to", tmp_path / f"{workers}.csv", *flags)
        assert_close(pd.read_csv(tmp_path / "2.csv"), pd.read_csv(tmp_path / "1.csv"), 1e-5)


@pytest.mark.slow
def test_a_backtest_writes_and_scores_the_totals(trained, tmp_path):
    arguments = "--origins=3", "--fit-once", "--workers=2", "--to", tmp_path / "all.csv"
    result = json.loads(shardfit("backtest", trained[2], *arguments).stdout)
    frame = pd.read_csv(tmp_path / "all.csv").rename(columns={"time": "day"})
    assert_adds_up(frame, "sales:mean")
    assert_adds_up(frame, "sales_actual")
    for level, rows in frame.groupby("level"):
        error = (rows["sales"] - rows["sales_actual"]).abs().mean()
        assert result["test"]["per_level"][level]["mae"] == pytest.approx(error, rel=1e-4)


def drafted(folder, frame, *settings):
    (folder / "data").mkdir()
    frame.to_csv(folder / "data/a.csv", index=False)
    settings = [
        f"--set={each}" for each in ("window.horizon=7", "model.effort=quick", "columns.target=sold", *settings)
    ]
    (folder / "job.yaml").write_text(shardfit("init", "data", *settings, cwd=folder).stdout)
    return trainer.Job.load(folder / "job.yaml")


def items(rates, days, seed=0):
    dates = pd.date_range("2024-01-01", periods=days)
    sold = np.random.RandomState(seed).poisson(np.repeat(rates, days))
    names = np.repeat([f"i{each:03d}" for each in range(len(rates))], days)
    return pd.DataFrame({"item": names, "day": np.tile(dates, len(rates)), "sold": sold})


@pytest.mark.slow
def test_the_means_of_slow_sellers_add_up_to_what_is_sold(tmp_path):
    rates = np.repeat([0.05, 0.2, 0.5, 3, 12], 40)
    job = drafted(tmp_path, items(rates, 300), "forecast.running_sum=true")
    trainer.train(job)
    week = trainer.predict(job).query("step == 7")
    found, true = week["sold:sum_mean"].to_numpy().reshape(5, -1).sum(1), 7 * rates.reshape(5, -1).sum(1)
    assert found.sum() == pytest.approx(true.sum(), rel=0.03) and found == pytest.approx(true, rel=0.1)
    stock = week["sold:sum_q0.9"].to_numpy()
    enough, best = stats.poisson.cdf(stock, 7 * rates), stats.poisson.ppf(0.9, 7 * rates)
    assert (stock % 1 == 0).all() and 0.87 < enough.mean() < 0.96
    assert stock.sum() == pytest.approx(best.sum(), rel=0.06)


@pytest.mark.slow
def test_an_item_that_has_never_been_sold_is_forecast_from_those_like_it(tmp_path):
    frame = items(np.tile([2, 40], 22), 127).assign(size=np.repeat(np.tile(["small", "large"], 22), 127))
    is_new, is_coming = frame["item"] >= "i040", frame["day"] > "2024-04-29"
    job = drafted(tmp_path, frame.assign(sold=frame["sold"].mask(is_new))[is_new == is_coming], "forecast.totals=[[]]")
    assert job.window.min_length == 0
    trainer.train(job)
    found = trainer.predict(job)
    new = found.query("item >= 'i040'")
    assert len(new) == 28 and new["day"].min() == pd.Timestamp("2024-04-30")
    rates = np.repeat([2, 40, 2, 40], 7)
    assert new["sold:mean"].to_numpy() == pytest.approx(rates, rel=0.15)
    covered = stats.poisson.cdf(new["sold:q0.9"], rates) - stats.poisson.cdf(np.ceil(new["sold:q0.1"]) - 1, rates)
    assert covered.mean() > 0.75
    assert found.query("level == 'total'")["sold:mean"].mean() == pytest.approx(22 * 42, rel=0.03)


def test_init_shows_the_groups_in_a_comment(tmp_path):
    drafted(tmp_path, chain(12, 60).rename(columns={"sales": "sold"}))
    text = (tmp_path / "job.yaml").read_text()
    assert "forecast" not in yaml.safe_load(text)
    assert 'totals: [[], ["region"], ["size"]]' in " ".join(text.replace("#", "").split())


@pytest.mark.parametrize("kind", ["mlp", "trees"])
def test_weights_count_in_the_loss_and_the_scores(tmp_path, kind):
    draw = np.random.RandomState(0)
    frame = pd.DataFrame({"x": draw.rand(1500), "y": 10.0 * draw.randint(2, size=1500)})
    frame["worth"] = np.where(frame["y"] > 0, 9, 1)
    columns = {"target": "y", "features": "x", "weight": "worth", "keep": "worth"}
    files, train = {"data/a.csv": frame.to_csv(index=False)}, {"epochs": 8, "learning_rate": 0.02}
    job = write_job(tmp_path, files, columns=columns, model={"kind": kind, "effort": "quick"}, train=train)
    scores, test = trainer.train(job)["test"], trainer.predict(job, part="test")
    assert test["y"].mean() == pytest.approx(9, abs=0.4)
    errors, weights = test["y"] - test["y_actual"], test["worth"].astype(float)
    assert scores["mse"] == pytest.approx(np.average(errors**2, weights=weights), rel=1e-4)
    assert len(trainer.predict(job, frame[["x"]].head())) == 5


@pytest.mark.parametrize("kind", ["forecaster", "lstm", "mlp"])
def test_weights_without_a_mean_go_on_with_one_that_starts_as_the_median(tmp_path, kind):
    model, columns = {"kind": kind, "units": 4, "quantiles": [0.1, 0.9]}, JOB["columns"] | {"calendar": "weekday"}
    networks, draw = [], np.random.RandomState(0)
    for forecast in ({}, {"running_sum": True}):
        job = written(tmp_path, chain(4, 60), model=model, columns=columns, forecast=forecast)
        learnt = preprocessing.fit(prepared := prepare(job))
        networks.append(build(Spec.of(job, job.kind, learnt)))
    old, new = networks
    old.assign({name: each + 0.1 * draw.randn(*each.shape) for name, each in old.weights().items()})
    new.assign(new.with_mean(old.weights()))
    batch = next(scan_part(prepared, ScaledView(prepared, learnt), "train"))
    before, after = (each.outputs(as_tensors(batch, each.spec.fields)) for each in networks)
    assert_close(after["quantiles"], before["quantiles"], 1e-5)
    assert_close(after["mean"][..., 0], before["quantiles"][..., 1], 1e-5)
