"""Classes that can be acted on, new rows, and one's own classifier. The data is generated, with known probabilities."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

import trainer
from tests.support import ROOT, losses, shardfit, write_job
from trainer.errors import InputError
from trainer.forecasts.forecast import Examples, Forecast
from trainer.scoring.scorer import Basis, Scorer
from trainer.tensorflow_import import tf

COLUMNS = {"target": "left", "features": ["x", "z"], "types": {"left": "category"}}


def people(count, seed=0, offset=0):
    draw = np.random.RandomState(seed)
    x, z = draw.randn(2, count).round(3)
    chance = 1 / (1 + np.exp(offset - 3 * x))
    return pd.DataFrame({"x": x, "z": z, "chance": chance, "left": np.where(draw.rand(count) < chance, "yes", "no")})


def job_of(folder, frame, **sections):
    return write_job(folder, {"data/a.csv": frame.to_csv(index=False)}, **({"columns": COLUMNS} | sections))


@pytest.mark.parametrize("seed", range(8))
def test_scores_equal_those_of_scikit_learn(seed):
    draw, classes = np.random.RandomState(seed), list("abcd"[: 2 + seed % 3])
    shares = draw.dirichlet(np.ones(len(classes)), 300).astype("float32")
    actual, weights = draw.choice(classes, 300).astype(object), draw.gamma(2, size=300) if seed > 3 else None
    zeros, threshold = np.zeros(300, int), 0.3 if len(classes) == 2 else None
    examples = Examples(
        zeros, zeros, zeros[:, None], actual[:, None, None], weights=None if seed < 4 else weights[:, None]
    )
    forecast = Forecast(examples, {"shares": shares[:, None, None]}, classes=classes, threshold=threshold)
    scorer = Scorer(Basis(pa.array([""]), ["y"], np.ones(1), None))
    for rows in np.array_split(np.arange(300), 3):
        scorer.add(forecast.take(rows))
    scores, given = scorer.summary(), {"sample_weight": weights}
    chosen = np.array(classes)[(shares[:, 1] >= 0.3).astype(int) if threshold else shares.argmax(1)]
    way = {"average": "binary", "pos_label": "b"} if threshold else {"average": "macro"}
    expected = metrics.precision_recall_fscore_support(actual, chosen, **way, **given)[:3]
    assert [scores[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(actual, shares, **given), rel=1e-5)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(actual, chosen, **given))
    confusion = [list(row.values()) for row in scores["confusion"].values()]
    np.testing.assert_allclose(confusion, metrics.confusion_matrix(actual, chosen, **given))


def test_calibration_mends_an_undertrained_model_and_the_threshold_is_served(tmp_path):
    model, train = (
        {"kind": "mlp", "units": 8, "calibrate": True, "threshold": "f1"},
        {"epochs": 1, "learning_rate": 0.02},
    )
    job = job_of(tmp_path, people(6000, offset=4), model=model, train=train, split={"validation": 0.4})
    summary, new = trainer.train(job), people(4000, seed=1, offset=4)
    found = trainer.predict(job, new[["x", "z"]])
    assert found["left:yes"].mean() == pytest.approx(new["chance"].mean(), abs=0.015)
    folder = f"{job.output}/runs/{summary['run_id']}"
    threshold = json.loads((tmp_path / folder / "model/assets.extra/shardfit.json").read_text())["threshold"]
    assert 0.15 < threshold < 0.5 and ((found["left"] == "yes") == (found["left:yes"] >= threshold)).all()
    loaded = tf.saved_model.load(f"{folder}/model")
    served = loaded.serve({name: tf.constant(new[name], tf.float32) for name in "xz"})
    assert served["left"].numpy().astype(str).tolist() == found["left"].tolist()
    page = (tmp_path / folder / "report.html").read_text()
    assert "Confusion matrix" in page and "<h2>Calibration" in page


def test_a_threshold_needs_two_classes(tmp_path):
    job = job_of(tmp_path, people(90).assign(left=list("abc") * 30), model={"threshold": 0.3})
    with pytest.raises(InputError, match="two classes, and the target has 3"):
        trainer.train(job)


def test_every_new_row_gets_a_prediction_under_a_drafted_job(tmp_path, caplog):
    draw = np.random.RandomState(0)
    frame = pd.DataFrame({"person": [f"p{each}" for each in range(605)], "age": draw.randint(18, 80, 605)})
    frame = frame.assign(fee=draw.rand(605).round(2), plan=draw.choice(["a", "b"], 605))
    frame["left"] = np.where(frame["age"] + draw.normal(0, 9, 605) > 50, "yes", "no")
    job = {
        "columns": {"target": "left"},
        "model": {"kind": "trees", "effort": "quick"},
        "output": str(tmp_path / "out"),
    }
    trainer.train(job, source=frame[5:])
    new = frame[:5].set_axis([50, 10, 40, 20, 30])
    new.loc[10, "fee"], new.loc[40, "age"], new.loc[20, "plan"] = np.nan, 2800, "c"
    caplog.set_level("INFO", "shardfit")
    found = trainer.predict(job, new)
    assert found["person"].to_dict() == new["person"].to_dict() and found["left:yes"].notna().all()
    [warning] = [each for each in caplog.messages if "unlike what the model" in each]
    assert "1 of 'age' far outside" in warning and "1 of 'plan' that training never saw" in warning
    accuracy = (found["left"] == new["left"]).mean()
    assert f"accuracy is {accuracy:.4g}" in caplog.text and "left_actual" not in found


def own(outputs, activation, **settings):
    return {"kind": "tests.support.own_models:ending", "outputs": outputs, "activation": activation} | settings


ADAM = {"class_name": "Adam", "config": {"learning_rate": 0.05}}


@pytest.mark.parametrize(
    "model",
    [
        own(2, "softmax"),
        own(1, "sigmoid", compile={"loss": "binary_crossentropy", "optimizer": ADAM}),
        own(2, "softmax", compile={"loss": "sparse_categorical_crossentropy", "optimizer": None}),
        own(1, None),
    ],
)
def test_ones_own_classifier_gives_its_own_probabilities(tmp_path, model):
    rate = 1e-9 if model.get("compile", {}).get("optimizer") else 0.1
    job = job_of(tmp_path, people(3000), model=model, train={"epochs": 6, "batch_size": 64, "learning_rate": rate})
    trainer.train(job)
    new = people(500, seed=1)
    assert np.abs(trainer.predict(job, new[["x", "z"]])["left:yes"] - new["chance"]).mean() < 0.025


def lopsided(folder, loss="lopsided", optimizer=ADAM, **train):
    frame = people(2000).assign(y=lambda each: each["x"] + each["z"])
    model = own(1, None, compile={"loss": loss, "optimizer": optimizer})
    train = {"epochs": 5, "batch_size": 64} | train
    return job_of(folder, frame, columns={"target": "y", "features": "x"}, model=model, train=train)


def test_a_compiled_loss_is_used(tmp_path):
    trainer.train(job := lopsided(tmp_path))
    test = trainer.predict(job, part="test")
    assert (test["y_actual"] <= test["y"]).mean() == pytest.approx(0.9, abs=0.06)


@pytest.mark.slow
def test_a_compiled_loss_is_the_same_on_two_workers(tmp_path):
    lopsided(tmp_path)
    curves = [shardfit("train", tmp_path / "job.yaml", f"--workers={each}", cwd=ROOT).stdout for each in (1, 2)]
    assert losses(json.loads(curves[1])) == pytest.approx(losses(json.loads(curves[0])), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"optimizer": "rmsprop"}, "the optimizer RMSprop"),
        ({"optimizer": {"class_name": "SGD", "config": {"momentum": 0.9}}}, "SGD and momentum"),
        ({"loss": "root"}, "no mean over the examples"),
        ({"loss": "mean_absolute_percentage_error"}, "percentage_error, which needs the target as it is"),
    ],
)
def test_what_was_compiled_and_cannot_be_used_is_refused_by_name(tmp_path, settings, named):
    with pytest.raises(InputError, match=named):
        trainer.train(lopsided(tmp_path, **settings))
