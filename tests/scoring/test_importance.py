"""Importance beside what can be worked out by hand."""

import numpy as np
import pytest

from tests.support import write_job
from tests.support.scoring import importance
from tests.support.solved import untrained
from trainer.data.prepare import prepare
from trainer.models.predictor import Predictor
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
        model={"kind": "tests.scoring.test_importance:exact"},
    )
    prepared = prepare(job)
    return prepared, untrained(prepared)


def test_a_column_counts_twice_its_variance_times_its_squared_weight(fitted):
    found = importance(*fitted, "test")
    assert list(found)[:2] == ["a", "b"]
    assert found == pytest.approx({"a": 18, "b": 2, "c": 0, "kind": 0, "tags": 0}, rel=0.12)
    assert importance(*fitted, "test") == found


def test_a_huge_model_predicts_few_examples(fitted, monkeypatch):
    [member], predicted, call = fitted[1].members, [], Predictor.__call__
    monkeypatch.setattr(member.network.model, "count_params", lambda: 120_000_000)
    monkeypatch.setattr(
        Predictor, "__call__", lambda own, given, **_: predicted.append(len(given["a"])) or call(own, given)
    )
    assert next(iter(importance(*fitted, "test"))) == "a"
    assert sum(predicted) < 150
