"""A fault that no restart mends fails the run with its cause."""

from types import SimpleNamespace

import pytest

from trainer.errors import InputError, RetryableError
from trainer.tensorflow_import import tf
from trainer.training import engine
from trainer.training.worker import translate_tf_errors


@pytest.mark.parametrize(
    ("message", "raised", "told"),
    [
        ("DNN library initialization failed. Look at the errors above.\n\t [[{{node a}}]]", InputError, "cuDNN does"),
        ("Agent must be in CONNECTED state.", RetryableError, "Lost a worker"),
        ("Table not initialized.", tf.errors.FailedPreconditionError, "Table not"),
    ],
)
def test_a_failed_precondition_is_a_lost_worker_only_if_it_says_so(message, raised, told):
    team = SimpleNamespace(size=2, rank=1, check=lambda wait: None)
    with pytest.raises(raised, match=told), translate_tf_errors(team):
        raise tf.errors.FailedPreconditionError(None, None, message)


def test_a_model_must_fit_the_containers_memory(tmp_path, monkeypatch):
    network, worker = SimpleNamespace(trainable=SimpleNamespace(size=10_000_000)), SimpleNamespace(device="CPU")
    monkeypatch.setattr(engine, "_CONTAINER_LIMITS", (tmp_path / "memory.max", tmp_path / "absent"))
    (tmp_path / "memory.max").write_text("max\n")
    engine.check_memory(network, worker)
    (tmp_path / "memory.max").write_text("500000000\n")
    with pytest.raises(InputError, match=r"takes over 0\.6 GB, and this worker has 0\.5"):
        engine.check_memory(network, worker)
