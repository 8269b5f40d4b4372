"""The REST request in the docs fits the signature, and gets the answer shown there."""

import json
import re

import numpy as np
import pytest

import trainer
from tests.support import write_job
from tests.support.pages import snippets
from tests.support.stations import GOOD, deliver, rows, train
from trainer.tensorflow_import import tf


def test_the_documented_request_gets_the_documented_answer(tmp_path):
    [command] = (each for each in snippets("docs/serving.md", "sh") if "rivers:predict" in each)
    [answer] = (json.loads(each) for each in snippets("docs/serving.md", "json") if "predictions" in each)
    instances = json.loads(re.search(r"'(\{.*\})'", command, re.DOTALL)[1])["instances"]
    deliver(tmp_path, "all.csv", rows(0, 300))
    train(tmp_path, "r", train=GOOD | {"epochs": 8})
    model = tf.saved_model.load(str(tmp_path / "output/models/1"))
    serve = model.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    assert all(instance.keys() == specs.keys() for instance in instances)
    # TensorFlow Serving stacks the instances by name, and leaves out the name of a sole output.
    [output] = serve(
        **{name: tf.constant([each[name] for each in instances], specs[name].dtype) for name in specs}
    ).values()
    assert output.numpy() == pytest.approx(np.array(answer["predictions"]), abs=0.5)


def test_the_columnar_request_fits_a_model_with_a_list_and_a_missing_number(tmp_path):
    [command] = (each for each in snippets("docs/serving.md", "sh") if "items:predict" in each)
    inputs = json.loads(re.search(r"'(\{.*\})'", command, re.DOTALL)[1])["inputs"]
    text = "price,tags,y\n" + "".join(f"{n},{'new|sale' if n % 2 else 'new'},{n % 5}\n" for n in range(60))
    columns = {
        "target": "y",
        "features": ["price", "tags"],
        "types": {"tags": "category_list"},
        "defaults": {"price": 1},
    }
    settings = {"data": {"list_separator": "|"}, "model": {"units": 2}, "train": {"epochs": 1}}
    trainer.train(write_job(tmp_path, {"data/a.csv": text}, columns=columns, **settings))
    model = tf.saved_model.load(str(tmp_path / "output/models/1"))
    serve = model.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    output = serve(**{name: tf.constant(values, specs[name].dtype) for name, values in inputs.items()})["y"]
    assert np.isfinite(output).tolist() == [True, True]
