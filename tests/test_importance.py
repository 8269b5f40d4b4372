"""Importance beside what can be worked out by hand."""

import numpy as np
import pytest

from tests.support import write_job
from trainer import models
from trainer.cluster.team import Team
from trainer.data.listing import list_files
from trainer.data.prepare import prepare
from trainer.features import preprocessing
from trainer.scoring.importance import importance
from trainer.tensorflow_import import keras


def exact(spec):
    """3 * a + b, and nothing of the other columns."""
    weights = keras.initializers.Constant([[0], [3], [1]])
    return keras.Model(spec.inputs, keras.layers.Dense(1, kernel_initializer=weights)(spec.inputs["features"]))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    rows = np.random.RandomState(0).normal(size=(10_000, 3))
    text = "c,a,b,kind,tags,y\n" + "".join(f"{c},{a},{b},{a > 0},[{a}],{3 * a + b}\n" for c, a, b in rows)
    types = {"kind": "category", "tags": "number_list"}
    job = write_job(
        tmp_path_factory.mktemp("importance"),
        {"data/a.csv": text},
        columns={"target": "y", "features": ["c", "kind", "a", "tags", "b"], "types": types},
        split={"test": 0.5},
        scaling={"method": "none"},
        model={"kind": "tests.test_importance:exact"},
    )
    prepared = prepare(job, list_files(job))
    return prepared, models.build(job, preprocessing.fit(prepared))


def test_a_column_counts_twice_its_variance_times_its_squared_weight(fitted):
    found = importance(*fitted, "test", Team())
    assert list(found)[:2] == ["a", "b"]
    assert found == pytest.approx({"a": 18, "b": 2, "c": 0, "kind": 0, "tags": 0}, rel=0.12)
    assert importance(*fitted, "test", Team()) == found


def test_a_huge_model_predicts_few_examples(fitted, monkeypatch):
    network, predicted = fitted[1], []
    predict = network.predict
    monkeypatch.setattr(network.model, "count_params", lambda: 120_000_000)
    monkeypatch.setattr(network, "predict", lambda batch: predicted.append(len(batch["target"])) or predict(batch))
    assert next(iter(importance(*fitted, "test", Team()))) == "a"
    assert sum(predicted) < 150
