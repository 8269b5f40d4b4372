"""Runs are finished and promoted here without training, with a crash or a rival at any storage operation."""

import itertools
from contextlib import contextmanager, suppress

import pytest

from trainer import storage
from trainer.runs import registry
from trainer.storage import operations

FILES = {"saved_model.pb", "variables/variables.index"}


class Crash(BaseException):
    pass


def finish(output, *run_ids):
    for run_id in run_ids:
        for name in FILES:
            storage.write(f"{output}/runs/{run_id}/model/{name}", run_id.encode())
        summary = {
            "format": 1,
            "run_id": run_id,
            "status": "finished",
            "started": f"2026-01-{ord(run_id[0]) - 96:02}T06:00:00+00:00",
            "test": {"mse": 0.25, "per_series": {}},
            "promotion": {"promoted": False, "version": None, "reason": "no better"},
        }
        storage.write_json(f"{output}/runs/{run_id}/summary.json", summary)


def promote(output, *run_ids):
    for run_id in run_ids:
        finish(output, run_id)
        assert registry.publish(output, run_id, registry.current(output))


def crash():
    raise Crash


@contextmanager
def before_operation(step, action, only=None):
    """Runs `action` ahead of the storage operation of that number; a crash fails all later ones too."""
    count, store_of, reached = itertools.count(), operations.store_of, []

    class Watched:
        def __init__(self, url):
            self.store = store_of(url)

        def __getattr__(self, name):
            if (only is None or name in only) and next(count) == step:
                reached.append(name)
                action()
            elif reached and action is crash:
                crash()
            return getattr(self.store, name)

    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        patch.setattr(operations, "store_of", Watched)
        yield reached
