"""This is the only module that uses a private name of a library, and each function says why it must.

`tests/package/test_internals.py` fails when one of these names changes. The libraries are imported on use, since most
commands need none of them.
"""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

from trainer.codec import Array


@contextlib.contextmanager
def keras_left_unimported() -> Iterator[None]:
    """Keep TensorFlow from importing Keras in the block, which takes nearly as long as importing TensorFlow itself.

    It imports this one module, for SavedModels that hold an optimizer, and goes on if that fails.
    """
    name = "keras.src.optimizers"
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]


def layers_in(layer: Any) -> list[Any]:
    """Return a Keras layer or model, and all layers within it. Keras lists those of a model, but not of a layer."""
    return list(layer._flatten_layers())


def children_of(layer: Any) -> list[Any]:
    """Return the layers that a Keras layer or model holds itself."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


@contextlib.contextmanager
def own_seeds_for_keras() -> Iterator[None]:
    """Give Keras a random generator of its own, for the seeds of the layers that are made in the block.

    Keras would take them from Python's shared generator. Any other thread may draw from that, as a cloud's client does
    before a retry, and the first weights would then differ from run to run. `set_random_seed` seeds the new one.
    """
    from keras.src.random import seed_generator
    from keras.src.utils import rng_utils

    generator = random.Random()
    with _replaced(seed_generator, "python_random", generator), _replaced(rng_utils, "random", generator):
        yield


@contextlib.contextmanager
def options_for_device_datasets(options: Any) -> Iterator[None]:
    """Give these tf.data options to the datasets that a strategy makes for its devices, which no option reaches."""
    from tensorflow.python.data.ops import multi_device_iterator_ops as devices

    make = devices._create_device_dataset
    with _replaced(devices, "_create_device_dataset", lambda *given: make(*given).with_options(options)):
        yield


def boosted_trees(model: Any) -> tuple[list[Array], Array]:
    """Return the nodes of each tree of a `HistGradientBoosting` model, and the raw outputs that the trees add to.

    scikit-learn has no way to export them.
    """
    return [tree.nodes for of_round in model._predictors for tree in of_round], model._baseline_prediction.ravel()


def sessions_of(client: Any) -> tuple[Any, Any]:
    """Return the HTTP sessions of a Cloud Storage client: the one for storage, and the one for tokens.

    The client has no settings for its pool of connections, its proxy or a token service's faults.
    """
    return client._http, client._http._auth_request.session


@contextlib.contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    """Give a module's name another value for the block."""
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
