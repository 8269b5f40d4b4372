"""What learning promises whatever the data: no series' size, no later row and no stride decides another's forecast."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import assert_close, shardfit, tiny_chronos
from tests.support.scoring import evaluate
from tests.support.shops import shops
from trainer import InputError, Job
from trainer.cluster.launcher import free_ports
from trainer.cluster.network import joined
from trainer.cluster.spec import ClusterSpec
from trainer.cluster.team import Team
from trainer.data import hashing
from trainer.data.prepare import prepare
from trainer.drafting import draft
from trainer.errors import DivergedError
from trainer.features import preprocessing
from trainer.forecasts import making
from trainer.forecasts.forecast import Forecast
from trainer.learning import learn, members, refit, rounds
from trainer.monitoring.metrics import Metrics
from trainer.pipeline.gather import in_sample, sample_of
from trainer.scoring.evaluate import against_baseline
from trainer.tensorflow_import import tf
from trainer.training.checkpoints import Checkpoints
from trainer.training.worker import Worker

QUICK = ["window.horizon=7", "model.effort=quick"]
SMALL = [*QUICK, "model.units=8", "train.epochs=1"]
TABLE = shops(12, 90)


def drafted(folder, table, *settings):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "shops.csv", index=False)
    (folder / "job.yaml").write_text(draft([str(folder / "shops.csv")], [*settings, "output=output"]))
    return Job.load(folder / "job.yaml")


def learner_of(job):
    prepared, worker = prepare(job), Worker.start(Team(), 0, Metrics())
    return learn.Learner(
        members.Members(prepared, preprocessing.fit(prepared), Checkpoints(f"{job.output}/checkpoints")), worker
    )


def quantiles_of(job):
    """Each shop's quantiles on the test part, without an export."""
    learner = learner_of(job)
    chosen = in_sample(learner.prepared, "test", sample_of(learner.prepared, "test", None))
    forecast = Forecast.joined(list(making.of_chosen(learner.learn().predictor, learner.prepared, chosen)))
    ids = learner.prepared.series.ids.take(forecast.examples.series).to_numpy(zero_copy_only=False)
    return {shop: forecast.outputs["quantiles"][ids == shop] for shop in set(ids)}


def multiplied(factor, table=TABLE):
    return table.assign(sales=table.sales.astype(np.float32).astype(float) * np.where(table.shop == "s03", factor, 1))


@pytest.mark.parametrize(
    "kind", ["forecaster", "lstm", "mlp", "trees", "pretrained", pytest.param("auto", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_no_forecast_depends_on_the_size_of_another_series(tmp_path, kind):
    """A power of 2 changes no digit, so here the forecasts must be the same, and not only as good."""
    settings = [*SMALL, f"model.kind={kind}", "window.length=28"]
    settings += [f"model.source={tiny_chronos.write(tmp_path / 'tiny')}", "train.epochs=0"] * (kind == "pretrained")
    usual = quantiles_of(drafted(tmp_path / "usual", multiplied(1), *settings))
    for factor in (2.0**-30, 2.0**40)[: 2 if kind in ("auto", "pretrained") else 1]:
        found = quantiles_of(drafted(tmp_path / str(factor), multiplied(factor), *settings))
        for shop, expected in usual.items():
            assert_close(found[shop] / (factor if shop == "s03" else 1), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e10, 1e-10])
def test_the_saved_model_forecasts_small_and_giant_series_alike(tmp_path, factor):
    job = drafted(tmp_path, multiplied(factor), *QUICK)
    summary = trainer.train(job)
    assert summary["test"]["mase"] < 0.85 * summary["baseline"]["mase"]
    truth = multiplied(factor, shops(12, 97)).groupby("shop").tail(7)
    assert np.abs(trainer.predict(job).sales.to_numpy() / truth.sales - 1).groupby(truth.shop).mean().max() < 0.09
    served = tf.saved_model.load(f"{job.output}/models/1").signatures["serving_default"]
    past, days = TABLE.sales[:90].to_numpy(np.float32), pd.date_range("2024-01-01", periods=97, unit="s").asi8
    sizes = np.geomspace(1e-9, 1e12, 8, dtype=np.float32)[:, None]
    made = served(sales=tf.constant(past * sizes), day=tf.constant([days] * 8, tf.int64))["sales"].numpy() / sizes
    assert_close(made, [made[3]] * 8, 2e-3)


def test_a_job_written_by_hand_is_scaled_by_window_once_its_series_are_unlike(tmp_path):
    job = {"columns": {"series": "shop", "time": "day", "target": "sales", "features": "sales"}, "output": tmp_path}
    job |= {
        "window": {"length": 14},
        "model": {"kind": "forecaster", "units": 8},
        "train": {"batch_size": 16, "epochs": 6, "learning_rate": 0.01},
    }
    summary = trainer.train(job, source=multiplied(1e10))
    assert summary["test"]["mase"] < 1.1 * summary["baseline"]["mase"]


def test_a_model_that_ruins_the_small_series_loses_whatever_the_giant_says(tmp_path):
    job = drafted(tmp_path, TABLE, *QUICK)
    baseline = {"name": "seasonal lag 7", "mae": 2e6, "mase": 0.92}
    assert against_baseline(job, {"mae": 1e6, "mase": 1099.0}, baseline)[1].startswith("The model loses")
    assert against_baseline(job, {"mae": 1e6, "mase": 0.95}, baseline)[1].startswith("The model beats")


@pytest.mark.slow
@pytest.mark.parametrize(("level", "blip", "later"), [(100, 0.001, 100), (0, 0.01, 5)])
def test_one_nearly_constant_series_does_not_make_the_headline(tmp_path, level, blip, later):
    flat = shops(1, 90).assign(
        shop="flat", sales=np.select([np.arange(90) == 9, np.arange(90) > 85], [level + blip, later], level)
    )
    learner = learner_of(drafted(tmp_path, pd.concat([TABLE, flat]), *SMALL, "model.kind=forecaster"))
    scores = evaluate(learner.prepared, learner.learn().predictor, "test").summaries()[0]
    others = [each["mase"] for shop, each in scores["per_series"].items() if shop != "flat"]
    assert (scores["per_series"]["flat"]["mase"], scores["mase"]) == (None, pytest.approx(np.mean(others)))


@pytest.mark.parametrize("period", [2, 7, 18, 36])
def test_no_sample_falls_in_step_with_the_data(period):
    chosen = hashing.sample(10_000 * period, 10_000, seed=0)
    assert len(np.unique(chosen)) == 10_000
    assert np.bincount(chosen % period) == pytest.approx([10_000 / period] * period, rel=0.2)


@pytest.mark.slow
def test_trees_learn_from_every_place_in_many_short_series(tmp_path):
    random, months = np.random.RandomState(0), pd.date_range("2020-01-01", periods=36, freq="MS")
    values = random.uniform(50, 200, (10_000, 1)) * (1 + 0.3 * np.sin(np.arange(36) * np.pi / 6))
    table = pd.MultiIndex.from_product([range(10_000), months], names=["id", "month"]).to_frame(index=False)
    table["sales"] = (values * (1 + 0.05 * random.randn(*values.shape))).ravel()
    summary = trainer.train(drafted(tmp_path, table, "window.horizon=6", "model.kind=trees", "model.effort=quick"))
    assert summary["test"]["mase"] < 1.0


@pytest.mark.slow
def test_a_drafted_job_has_the_same_bands_on_one_worker_and_on_two(tmp_path):
    """Up to rounding. Steps amplify that at the kinks of the loss and of the ReLUs, so only their start is exact."""
    drafted(tmp_path, shops(20, 200), *QUICK)
    runs = []
    for workers in (1, 2):
        flags = f"--workers={workers}", f"--set=output=o{workers}", "--predict-to", tmp_path / f"{workers}.parquet"
        runs.append(json.loads(shardfit("train", tmp_path / "job.yaml", *flags).stdout))
    solved = [
        {row["model"]: row["validation"] for row in run["leaderboard"] if row["model"] != "forecaster"} for run in runs
    ]
    assert len(solved[0]) == 4 and solved[1] == pytest.approx(solved[0], rel=1e-5)
    assert runs[1]["history"][0]["train_loss"] == pytest.approx(runs[0]["history"][0]["train_loss"], rel=2e-5)
    assert_close(pd.read_parquet(tmp_path / "2.parquet"), pd.read_parquet(tmp_path / "1.parquet"), 3e-3)


@pytest.mark.slow
def test_nothing_after_an_origin_decides_anything_before_it(tmp_path):
    table, late = shops(6, 200), shops(36, 200).query("shop >= 's06' and day > '2024-07-12'")
    job = drafted(tmp_path, table, *SMALL, "train.refit=false")
    _, usual = trainer.backtest(job, 2, every="28d", fit_once=True)
    origin = usual.origin.min()
    changed = table.assign(sales=table.sales.mask(table.day > origin, -1e6))
    pd.concat([changed, late]).to_csv(tmp_path / "shops.csv", index=False)
    _, found = trainer.backtest(job, 2, every="28d", fit_once=True)
    assert_close(*(each[each.origin == origin].drop(columns="sales_actual") for each in (found, usual)), 1e-6)


def test_a_written_setting_is_kept_even_if_it_equals_its_default(tmp_path):
    def network(job):
        again = Job.model_validate(json.loads(job.model_dump_json())).changed({"train.seed": 1})
        [found] = (each.job for each in learner_of(again).candidates if each.name == "forecaster")
        return found.model.units, found.model.dropout, found.train.epochs

    assert network(drafted(tmp_path, TABLE, *QUICK)) == (128, 0.5, 5)
    assert network(drafted(tmp_path, TABLE, *QUICK, "model.units=64", "model.dropout=0", "train.epochs=20")) == (
        64,
        0,
        20,
    )


@pytest.mark.slow
@pytest.mark.parametrize("weights", [np.nan, 100])
def test_a_refit_that_fails_its_check_leaves_the_twin_in_service(tmp_path, monkeypatch, caplog, weights):
    def spoiling(prepared, network, *arguments, epochs=None, fit=refit.fit):
        done = fit(prepared, network, *arguments, epochs=epochs)
        if epochs:
            network.assign({name: each + weights for name, each in network.weights().items()})
        return done

    monkeypatch.setattr(refit, "fit", spoiling)
    job = drafted(tmp_path, TABLE, *SMALL, "model.kind=forecaster")
    summary = trainer.train(job)
    assert (summary["refit"], summary["promotion"]["version"]) == (False, 1)
    assert "failed its check, so its twin serves" in caplog.text
    twin, served = (trainer.predict(job, part=part).set_index(["shop", "day", "step"]) for part in ("test", "all"))
    assert_close(served.loc[twin.index].sales, twin.sales, 1e-5)


@pytest.mark.slow
def test_frost_after_a_summer_is_forecast_and_sales_beside_it_stay_above_zero(tmp_path):
    random, days = np.random.RandomState(0), pd.date_range("2024-05-01", periods=250)
    curve = np.interp(np.arange(250), [0, 60, 140, 235, 250], [12, 22, 10, -7, -7])
    sites = [pd.DataFrame({"site": site, "day": days, "value": curve + 0.5 * random.randn(250)}) for site in "abc"]
    sold = pd.DataFrame({"site": "kiosk", "day": days, "value": random.poisson(np.maximum(curve, 0.3))})
    table = pd.concat([*sites, sold])
    job = drafted(tmp_path, table[table.day < days[140]], *QUICK, "train.refit=false")
    table.to_csv(tmp_path / "shops.csv", index=False)
    assert trainer.train(job)["test"]["mae"] > 0.3
    forecast, test = trainer.predict(job), trainer.predict(job, part="test")
    assert forecast[forecast.site != "kiosk"].value.tolist() == pytest.approx([-7] * 21, abs=2)
    assert 0 <= forecast[forecast.site == "kiosk"]["value:q0.1"].min() < 0.2
    assert test.value_actual.min() < -7


def test_an_error_on_the_chief_reaches_all_workers_and_leaves_them_in_step():
    addresses, job = tuple(("localhost", port) for port in free_ports(3)), Job(columns={"target": "y", "features": "x"})

    def fail():
        raise DivergedError("only on the chief")

    def work(rank):
        with joined(ClusterSpec(addresses, rank), None, job.distribution, print) as team:
            with pytest.raises(DivergedError, match="only on the chief"):
                team.from_chief(fail)
            return team.gather(rank)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [[0, 1, 2]] * 3


@pytest.mark.slow
def test_another_jobs_model_does_not_answer_and_the_run_that_would_is_named(tmp_path):
    job = drafted(tmp_path, TABLE, *SMALL, "model.kind=mlp", "train.refit=false")
    trainer.train(job, run_id="week")
    shorter = job.changed({"window.horizon": 3})
    with pytest.raises(InputError, match=r"run week, does not answer this job.*Train this job first"):
        trainer.predict(shorter)
    assert not trainer.train(shorter.changed({"promotion.floor": 0}), run_id="days")["promotion"]["promoted"]
    for asking in (shorter, {"window": {"horizon": 3}, "output": job.output}):
        with pytest.raises(InputError, match=r"horizon 7, and the job's is lead 1 and horizon 3. The run days does"):
            trainer.predict(asking)
        assert trainer.predict(asking, run_id="days").step.max() == 3
    assert trainer.predict(job).step.max() == 7


@pytest.mark.slow
def test_the_best_effort_tries_every_candidate_and_a_later_run_starts_warm(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("trainer.learning.candidates._STEPS", {"best": {"forecaster": 60, "fine-tuned": 4}})
    settings = ["window.horizon=7", "model.effort=best", f"model.source={tiny_chronos.write(tmp_path / 'tiny')}"]
    job = drafted(tmp_path, shops(4, 90), *settings, "model.units=8", "train.warm_start=true", "train.refit=false")
    first = trainer.train(job, run_id="first")
    assert {"fine-tuned", "pretrained"} < {each["model"] for each in first["leaderboard"]}
    assert first["test"]["mase"] < first["baseline"]["mase"]
    shops(4, 97).to_csv(tmp_path / "shops.csv", index=False)
    second = trainer.train(job.changed({"train.seed": 1}))
    assert (second["warm_start"], "new weights" in caplog.text) == ("first", False)
    assert second["history"][0]["train_loss"] < 0.8 * first["history"][0]["train_loss"]


@pytest.mark.slow
def test_a_search_of_the_usual_space_trains_what_it_prints_and_fetches_once(tmp_path, monkeypatch):
    fetched, built = [], []
    monkeypatch.setattr(
        rounds, "fetch", counted := lambda *given, fetch=rounds.fetch: fetched.append(1) or fetch(*given)
    )
    monkeypatch.setattr(members, "fetch", counted)
    monkeypatch.setattr(members, "build", lambda spec, build=members.build: built.append(spec) or build(spec))
    source = f"model.source={tiny_chronos.write(tmp_path / 'tiny')}"
    trainer.tune(drafted(tmp_path, shops(4, 90), "window.horizon=7", source, "tune.trials=3", "train.epochs=1"))
    trials = [json.loads(path.read_text())["settings"] for path in sorted(tmp_path.glob("output/tunes/*/rounds/*"))]
    networks = [each.job for each in built if each.kind.name == "recent forecaster"]
    assert (len(fetched), trials[0], len(networks)) == (1, {}, 3)
    for settings, job in zip(trials[1:], networks[1:], strict=True):
        assert job.changed(settings) == job
