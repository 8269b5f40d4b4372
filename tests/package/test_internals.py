"""Each use of a library's private name still does what it is there for, and no other module has one."""

import random
import re
import subprocess
import sys

import numpy as np
import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage import Client
from sklearn.ensemble import HistGradientBoostingRegressor

from tests.support import ROOT
from trainer import internals
from trainer.tensorflow_import import keras, tf


def test_tensorflow_is_imported_without_keras_which_can_follow():
    script = """
import sys
from trainer.tensorflow_import import tf
import trainer.recipes.issue, trainer.runs.forecasting
assert "keras" not in sys.modules
from tensorflow.keras.optimizers import Adam
from trainer.tensorflow_import import keras
assert Adam is keras.optimizers.Adam is tf.keras.optimizers.Adam
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_layers_are_found_within_a_layer():
    inner = keras.layers.Dense(1)
    wrapper = keras.layers.TimeDistributed(inner)
    model = keras.Sequential([wrapper])
    assert internals.layers_in(model) == [model, wrapper, inner]
    assert internals.children_of(model) == [wrapper]


def test_draws_from_pythons_generator_move_no_layers_seed():
    def first_weights(seed, draws):
        with internals.own_seeds_for_keras():
            keras.utils.set_random_seed(seed)
            random.sample(range(100), draws)
            return keras.initializers.GlorotUniform()((3,)).numpy().tolist()

    assert first_weights(1, draws=0) == first_weights(1, draws=5) != first_weights(2, draws=0)


def test_options_reach_the_datasets_of_the_devices():
    options, strategy = tf.data.Options(), tf.distribute.MirroredStrategy(["CPU:0"])
    options.autotune.enabled = False
    with internals.options_for_device_datasets(options):
        batches = iter(strategy.experimental_distribute_dataset(tf.data.Dataset.range(4).batch(2)))
    [of_device] = batches._iterators[0]._iterator._device_iterators
    assert of_device._dataset.options().autotune.enabled is False
    assert next(batches).numpy().tolist() == [0, 1]


def test_the_trees_of_a_boosted_model_give_its_predictions():
    inputs = np.arange(100.0)[:, None]
    model = HistGradientBoostingRegressor(max_iter=3, max_leaf_nodes=2).fit(inputs, inputs[:, 0] > 30)
    trees, start = internals.boosted_trees(model)
    added = [
        nodes["value"][np.where(inputs[:, 0] <= nodes["num_threshold"][0], nodes["left"][0], nodes["right"][0])]
        for nodes in trees
    ]
    np.testing.assert_allclose(start + sum(added), model.predict(inputs))


def test_the_sessions_are_those_that_a_client_sends_with(monkeypatch):
    class Recording(AnonymousCredentials):
        def before_request(self, request, *_):
            token_sessions.append(request.func.session)

    def send(request, **_):
        raise LookupError(request.url)

    token_sessions = []
    client = Client(project=None, credentials=Recording(), client_options={"api_endpoint": "http://127.0.0.1:1"})
    session, token_session = internals.sessions_of(client)
    monkeypatch.setattr(session, "send", send)
    with pytest.raises(LookupError, match="/b/sales"):
        client.get_bucket("sales", retry=None)
    assert set(token_sessions) == {token_session}


def test_no_other_module_reaches_into_a_library():
    reaching = re.compile(r"unittest|keras\.src|tensorflow\.python|\._(flatten_layers|http|predictors)\b")
    assert [path.name for path in (ROOT / "trainer").rglob("*.py") if reaching.search(path.read_text())] == [
        "internals.py"
    ]
