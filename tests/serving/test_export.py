"""Whole runs on generated data: the SavedModel and the scalers they leave, and models of the user's own."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.preprocessing import MinMaxScaler, RobustScaler

import trainer
from tests.support import ROOT, assert_close, losses, shardfit, write_job
from tests.support.solved import untrained
from trainer import InputError, Job
from trainer.api.frames import briefly_reading
from trainer.data.prepare import prepare
from trainer.models.build import build
from trainer.models.scaling import Scaling
from trainer.models.spec import Spec
from trainer.recipes.preview import preview
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.tensorflow_import import tf

TYPES = {"wind": "category", "tags": "category_list", "scores": "number_list"}
SPLIT = {"validation": "2020-01-03T12:00", "test": "2020-01-04"}
TRAIN = {"epochs": 2, "batch_size": 64, "learning_rate": 0.02}
KEYS = {"series": "site", "time": "hour"}
JOBS = {
    "windows": {
        "columns": KEYS
        | {"target": ["pm2.5", "T"], "features": ["CO(GT)", "T", "t", "tags", "scores"], "static": ["area", "site"]}
        | {"known_future": "wind", "calendar": ["hour", "weekday"], "types": TYPES},
        "window": {"length": 3, "horizon": 2},
        "scaling": {"per_series": True, "log": "pm2.5"},
        "model": {"units": 4, "quantiles": [0.1, 0.9], "members": 2},
    },
    "classes": {
        "data": {"missing": -99},
        "columns": KEYS
        | {"target": "class", "features": ["CO(GT)", "t", *TYPES], "types": TYPES | {"class": "category"}}
        | {"recode": {"wind": {"north": "N"}, "t": {"5": 0.5}}, "defaults": {"t": 0.25}},
        "model": {"units": 8},
    },
    "own": {
        "columns": KEYS | {"target": "T", "features": ["CO(GT)", "t", "wind"], "types": {"wind": "category"}},
        "scaling": {"load": {"features": "features.pkl", "target": "target.gz"}},
        "model": {"kind": "tests.support.own_models:normalised", "dropout": 0.2, "width": 3, "members": 2},
    },
    "counts": {
        "columns": KEYS | {"target": "count", "features": ["CO(GT)", "t"], "fill": {"t": 2}},
        "window": {"length": 5},
        "scaling": {"method": "minmax"},
        "model": {"kind": "mlp", "units": 8},
        "train": TRAIN | {"loss": "poisson"},
    },
}


def generated():
    """Three sites over four days. The site C starts with the test part, and so does the wind W."""
    random, rows = np.random.default_rng(0), 288
    frame = pd.DataFrame({"site": np.repeat(list("ABC"), 96), "area": np.repeat([1.0, 5.0, 2.0], 96)})
    frame["hour"] = np.tile(pd.date_range("2020-01-01", periods=96, freq="h"), 3)
    for name in ("CO(GT)", "T", "t", "pm2.5"):
        frame[name] = (random.random(rows) * frame["area"] * 10).round(2) + 0.001
    late = frame["hour"] >= SPLIT["test"]
    frame["wind"] = np.where(late, random.choice(list("NW"), rows), random.choice(["N", "S", "é", ""], rows))
    frame["tags"] = [list(map(str, random.choice(list("pqr"), size))) for size in random.integers(0, 3, rows)]
    frame["scores"] = [random.integers(0, 4, size).tolist() for size in random.integers(0, 3, rows)]
    frame["class"] = random.choice(["low", "mid", "top"], rows)
    frame["count"] = random.poisson(0.3, rows)
    return frame[late | (frame["site"] != "C")]


FRAME = generated()
TRAINING = FRAME[FRAME["hour"] < SPLIT["validation"]]
LOADED = {"features.pkl": MinMaxScaler((-1, 1), clip=True), "target.gz": RobustScaler()}


@dataclass
class Done:
    job: Job
    summary: dict
    folder: Path
    examples: list  # of the test part

    def columns(self):
        """The test part's raw values, as a client would send them."""
        given = {name: [each["inputs"][name] for each in self.examples] for name in self.job.columns.inputs}
        ends = np.array([pd.Timestamp(each["time"]).timestamp() for each in self.examples], int)
        given = json.loads(json.dumps(given).replace("null", '""'))
        return given | {"hour": (ends[:, None] + 3600 * np.arange(-2, 3)).tolist()}

    def outputs(self):
        """Of the Keras model with the run's weights, on the test part's dataset."""
        run = Run(self.job.output, "one")
        network = build(Spec.of(self.job, self.job.kind, Trained.load(run).preprocessing))
        network.assign(run.read_weights())
        return np.concatenate([network.model(inputs) for inputs, _ in trainer.dataset(self.job, "test")])

    @cached_property
    def loaded(self):
        return tf.saved_model.load(self.folder / "model")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    done = {}
    for name, sections in JOBS.items():
        folder = tmp_path_factory.mktemp(name)
        for (file, scaler), columns in zip(LOADED.items(), (["CO(GT)", "t"], ["T"]), strict=True):
            joblib.dump(scaler.fit(FRAME[columns][:20].to_numpy()), folder / file)
        sections = {"split": SPLIT, "train": TRAIN} | sections
        job = write_job(folder, {"data/a.csv": FRAME.to_csv(index=False)}, **sections)
        summary = trainer.train(job, run_id="one")
        done[name] = Done(job, summary, folder / "output/runs/one", list(preview(job, "test", limit=0)))
    return done


@pytest.fixture(scope="module")
def served(runs):
    requests = json.dumps({name: [str(run.folder / "model"), run.columns()] for name, run in runs.items()})
    command = [sys.executable, "-P", ROOT / "tests/support/serve.py"]
    done = subprocess.run(command, input=requests, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_windows_with_lists_calendar_quantiles_and_a_scale_for_each_series(runs, served):
    run, answer = runs["windows"], served["windows"]
    sites = np.array([each["series"] for each in run.examples])
    assert set(sites) == set("ABC")
    known = sites != "C"  # a new site is scaled by its own window, as scoring does it
    for index, (target, name) in enumerate([("pm2.5", "pm2_5"), ("T", "T")]):
        seen = np.log1p(TRAINING[target]) if target == "pm2.5" else TRAINING[target]
        own = [seen[TRAINING["site"] == site] for site in sites[known]]
        mean, deviation = np.array([(each.mean(), each.std(ddof=0)) for each in own]).T[..., None, None]
        expected = np.sort(run.outputs()[known, :, index]) * deviation + mean
        expected = np.maximum(np.expm1(expected), 0) if target == "pm2.5" else expected
        np.testing.assert_allclose(np.array(answer[f"{name}_quantiles"])[known], expected, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(np.array(answer[name])[known], expected[..., 1], rtol=1e-4, atol=1e-4)
        errors = np.subtract(answer[name], [each["target"][target] for each in run.examples])[~known]
        assert np.mean(errors**2) == pytest.approx(run.summary["test"]["per_series"]["C"][target]["mse"], rel=1e-3)


def test_awkward_names_are_mapped(runs):
    names = json.loads((runs["windows"].folder / "model/assets.extra/shardfit.json").read_text())
    assert names["inputs"].items() >= {"CO(GT)": "CO_GT", "T": "T", "t": "t_2", "hour": "hour"}.items()
    assert names["lengths"] == {"tags": "tags_lengths", "scores": "scores_lengths"}
    assert names["outputs"] == {"pm2.5": "pm2_5", "T": "T"}


def test_classes(runs, served):
    shares = softmax(runs["classes"].outputs(), -1)
    np.testing.assert_allclose(served["classes"]["class_shares"], shares, atol=1e-5)
    assert served["classes"]["class"] == np.array(["low", "mid", "top"])[shares.argmax(-1)].tolist()


def test_an_own_model_with_state_and_loaded_scalers(runs, served):
    run = runs["own"]
    expected = LOADED["target.gz"].inverse_transform(run.outputs())[:, 0]
    np.testing.assert_allclose(served["own"]["T"], expected, rtol=1e-4, atol=1e-4)
    errors = expected - [each["target"]["T"] for each in run.examples]
    assert run.summary["test"]["mse"] == pytest.approx(np.mean(errors**2), rel=1e-4)
    weights = Run(run.job.output, "one").read_weights()
    moving_means, moving_variances = (
        np.array([each for name, each in weights.items() if name.endswith(kind)]) for kind in ("_mean", "_variance")
    )
    assert moving_means.shape == moving_variances.shape == (2, 2)  # [member, feature]
    assert (moving_means != 0).all() and (moving_variances < 0.9).all()


def test_counts(runs, served):
    expected = np.logaddexp(0, runs["counts"].outputs()[..., 0]) * TRAINING["count"].mean()
    assert_close(served["counts"]["count"], expected, 1e-4)


def test_counts_and_logged_targets_are_never_predicted_below_zero(runs):
    random = np.random.default_rng(0)
    wild = {name: random.normal(0, 1000, (500, 5)).astype("float32") for name in ("CO(GT)", "t")}
    counts = runs["counts"].loaded.serve(wild)["count"].numpy()
    assert 0 <= counts.min() < 1e-3 < counts.max()
    job = runs["windows"].job
    scaling = Scaling(job, Trained.load(Run(job.output, "one")).preprocessing)
    series = tf.constant([0]) if job.scaling.per_series else None
    values = scaling.real_units({"quantiles": tf.fill((1, 2, 2, 3), -5000.0)}, series)["quantiles"].numpy()
    assert (values[:, :, 0] == 0).all() and (values[:, :, 1] < -50).all()


def test_raw_values_are_cleaned_like_cells(runs):
    model = runs["classes"].loaded

    def ask(co=1.0, t=1.0, wind="N", tags=("p",), scores=(1.0,)):
        lists = {"tags": tf.ragged.constant([tags], tf.string), "scores": tf.ragged.constant([scores], tf.float32)}
        values = {"CO(GT)": tf.constant([co]), "t": tf.constant([t]), "wind": tf.constant([wind])}
        answer = model.serve(values | lists)
        return answer["class"].numpy()[0], *answer["class_shares"].numpy()[0]

    assert ask(wind=" north\u00a0") == ask() != ask(wind="S")
    assert ask(wind="-99.0") == ask(wind="") != ask(wind="never seen") == ask(wind="W")
    assert ask(t=5.0) == ask(t=0.5) != ask(t=0.25) == ask(t=np.nan) == ask(t=-99.0)
    assert ask(tags=("", "p"), scores=(-99, 1, np.nan)) == ask() != ask(scores=(1, 0))
    label, *shares = ask(co=np.nan)
    assert label == b"" and np.isnan(shares).all()


def test_values_are_carried_forward_within_the_window(runs):
    nan = np.nan
    t = np.array([[1, nan, nan, 4, nan], [1, 1, 1, 4, 4], [1, nan, nan, nan, 4], [nan, 1, 1, 1, 1]], "float32")
    counts = runs["counts"].loaded.serve({"t": t, "CO(GT)": np.ones_like(t)})["count"].numpy()[:, 0]
    assert counts[0] == pytest.approx(counts[1]) and np.isnan(counts).tolist() == [False, False, True, True]


@pytest.mark.parametrize(("name", "column", "output"), [("windows", "CO(GT)", "pm2_5"), ("own", "t", "T")])
@pytest.mark.slow
def test_a_missing_number_spoils_its_own_example_and_no_other(runs, name, column, output):
    columns = runs[name].columns()
    columns[column][1] = np.full(np.shape(columns[column][1]), np.nan).tolist()
    request = json.dumps({name: [str(runs[name].folder / "model"), columns]})
    done = subprocess.run(
        [sys.executable, ROOT / "tests/support/serve.py"], input=request, capture_output=True, text=True
    )
    values = np.array(json.loads(done.stdout)[name][output])
    assert np.isnan(values[1]).all()
    assert np.isfinite(np.delete(values, 1, 0)).all()


def test_lengths_that_do_not_fit_the_items_are_refused(runs):
    model = runs["classes"].loaded
    given = {"CO_GT": [1.0], "t": [1.0], "wind": ["N"], "tags": ["p", "q"], "scores": [1.0]}
    lengths = {name: tf.constant([1], tf.int64) for name in ("tags_lengths", "scores_lengths")}
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"lengths of the list .?.tags"):
        model.signatures["serving_default"](**{name: tf.constant(each) for name, each in given.items()}, **lengths)


def test_the_saved_scalers_are_scikit_learns_own(runs):
    inputs = FRAME[["CO(GT)", "t"]]
    saved = joblib.load(runs["classes"].folder / "scalers/features.joblib")
    expected = (inputs - TRAINING[list(inputs)].mean()) / TRAINING[list(inputs)].std(ddof=0)
    np.testing.assert_allclose(saved.transform(inputs), expected, atol=1e-5)
    saved = joblib.load(runs["counts"].folder / "scalers/features.joblib")
    expected = MinMaxScaler().fit(TRAINING[list(inputs)]).transform(inputs)
    np.testing.assert_allclose(saved.transform(inputs), expected, atol=1e-5)
    for group, file, columns in (("features", "features.pkl", inputs), ("target", "target.gz", FRAME[["T"]])):
        saved = joblib.load(runs["own"].folder / f"scalers/{group}.joblib")
        np.testing.assert_allclose(saved.transform(columns), LOADED[file].transform(columns.to_numpy()), atol=1e-5)


@pytest.mark.slow
def test_two_workers_train_lists_categories_and_series_scales_like_one(runs):
    run = runs["windows"]
    job_file = Path(run.job.output).parent / "job.yaml"
    summary = json.loads(shardfit("train", job_file, "--workers", 2, "--set", "output=two").stdout)
    assert summary["workers"] == 2
    assert_close(losses(summary), losses(run.summary), 1e-6)
    assert summary["test"]["mse"] == pytest.approx(run.summary["test"]["mse"], rel=1e-6)


def built(function, **columns):
    job = Job(columns={"target": "T", "features": ["CO(GT)", "t"]} | columns, model={"kind": function})
    with briefly_reading(job, FRAME) as reading:
        return untrained(prepare(reading)).members[0].network


@pytest.mark.parametrize("function", ["sequential", "with_own_input", "subclassed", "ignoring_some"])
def test_the_usual_ways_to_write_a_model(function):
    inputs, columns = {"features": np.array([[1, 2]], "float32")}, {}
    if function in ("subclassed", "ignoring_some"):
        inputs["wind"], columns = np.array([2]), {"static": "wind", "types": {"wind": "category"}}
    model = built(f"tests.support.own_models:{function}", **columns).model
    model.set_weights([np.array([[10], [100]]), np.array([3])])
    assert model(inputs).numpy().tolist() == [[213]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("tests.absent:model", "cannot import tests.absent:model"),
        ("tests.support.own_models:absent", "no attribute 'absent'"),
        ("tests.support.own_models:broken", r"own_models.py, line \d+: KeyError.*'features': \(None, 2\)"),
        ("tests.support.own_models:no_model", "not a keras.Model"),
        ("tests.support.own_models:too_wide", r"gives \(5,\).*\(1,\)"),
    ],
)
def test_a_model_that_does_not_fit_is_explained(function, message):
    with pytest.raises(InputError, match=message):
        built(function)
