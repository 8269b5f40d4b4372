"""These benchmarks measure what a run costs besides its steps: starting, ending, and an embedding's unused rows."""

import json
import resource
import shutil
import subprocess
import sys
import time
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import generated
from benchmarks.board import draft
from benchmarks.harness import Figures, in_turns

_SHARDFIT = (sys.executable, "-m", "trainer")
_KERAS = """
import keras, numpy as np
window = keras.Input((48, 16))
hidden = keras.layers.LSTM(64)(window)
head = keras.layers.Dense(128, "gelu")(hidden)
model = keras.Model(window, keras.layers.Dense(1)(hidden) + keras.layers.Dense(1)(head))
model.compile(keras.optimizers.Adam(0.003, global_clipnorm=1), "mse")
model.fit(np.zeros((256, 48, 16), "float32"), np.zeros((256, 1), "float32"), 256, verbose=0)
"""


def timed(*command: object) -> tuple[Figures, subprocess.CompletedProcess[str]]:
    """Run a command, and return its wall and CPU seconds with the finished process. Exit if it fails."""

    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall, used = time.perf_counter(), cpu()
    done = subprocess.run([str(each) for each in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": cpu() - used}, done


def _train(job: Path, *settings: str) -> Figures:
    shutil.rmtree(job.with_name("output"), ignore_errors=True)
    return timed(*_SHARDFIT, "train", job, *(f"--set={each}" for each in settings))[0]


def _tiny_job(folder: Path) -> Path:
    generated.write_series(folder, 1, generated.BATCH + generated.LENGTH - 1)
    return generated.write_job(folder, train={"batch_size": generated.BATCH, "epochs": 1})


def tiny_run(folder: Path, turns: int = 3) -> Figures:
    """Time a whole run of one batch, with its export and report, beside Keras scripts that fit or also export."""
    job = _tiny_job(folder)
    script = partial(timed, sys.executable, "-c")
    rivals = {"shardfit": partial(_train, job), "keras": lambda: script(_KERAS)[0]}
    rivals["keras and export"] = lambda: script(f"{_KERAS}model.export({str(folder / 'keras')!r})")[0]
    figures = in_turns(rivals, turns)
    return figures | {
        "ratio": {name: figures["shardfit"]["cpu_seconds"] / figures[name]["cpu_seconds"] for name in rivals}
    }


def tiny_draft(folder: Path, turns: int = 3) -> Figures:
    """Measure the drafted job at `quick` on 20 generated series of 200 days, beside the job of `tiny_run`."""
    shops, drafted = generated.write_shops(folder / "shops/data", 20, 200), folder / "shops/job.yaml"
    draft(drafted.parent, shops, "window.horizon=7", "model.effort=quick")
    figures = in_turns({"drafted": partial(_train, drafted), "tiny-run": partial(_train, _tiny_job(folder))}, turns)
    return figures | {"ratio": figures["drafted"]["cpu_seconds"] / figures["tiny-run"]["cpu_seconds"]}


def pretrained_night(folder: Path, turns: int = 3) -> Figures:
    """Time a later night of 24 short series with Chronos-2 as it is, beside one with a tiny network."""
    shops, nights = generated.write_shops(folder / "data", 24, 200), {}

    def night(job: Path) -> Figures:
        steps = {"train": ["train", job], "issue": ["predict", job, "--issue"]}
        seconds = {name: timed(*_SHARDFIT, *command)[0]["cpu_seconds"] for name, command in steps.items()}
        return seconds | {"cpu_seconds": sum(seconds.values())}

    for kind, epochs in {"pretrained": 0, "mlp": 1}.items():
        settings = ["window.horizon=7", "window.length=32", "split.max_examples=24", f"train.epochs={epochs}"]
        (folder / kind).mkdir()
        draft(folder / kind, shops, f"model.kind={kind}", *settings)
        nights[kind] = partial(night, folder / kind / "job.yaml")
        nights[kind]()
    figures = in_turns(nights, turns)
    return figures | {"more_cpu_seconds": figures["pretrained"]["cpu_seconds"] - figures["mlp"]["cpu_seconds"]}


def demo(folder: Path) -> Figures:
    """Time `shardfit demo`, and the part of it that comes after the last epoch."""
    figures, done = timed(*_SHARDFIT, "demo", folder)
    ended = time.time()
    last = [line for line in map(json.loads, done.stderr.splitlines()) if "epoch" in line][-1]
    return figures | {"after_the_last_epoch": ended - datetime.fromisoformat(last["time"]).timestamp()}


def large_category(folder: Path, rows: int = 400_000, turns: int = 1) -> Figures:
    """Time five epochs of an MLP with a category of 100,000 values, under each Adam, beside one of 10 values."""
    draw, rivals = np.random.default_rng(0), {}
    for values, optimizer in ((10, "adam"), (100_000, "lazy_adam"), (100_000, "adam")):
        place = folder / f"{values}-{optimizer}"
        (place / "data").mkdir(parents=True)
        shop, x = draw.integers(values, size=rows), draw.normal(size=rows).round(3)
        pd.DataFrame({"shop": shop, "x": x, "y": (x + shop % 7).round(3)}).to_csv(place / "data/rows.csv", index=False)
        columns = {"target": "y", "features": ["shop", "x"], "types": {"shop": "category"}, "max_categories": 100_000}
        job = generated.write_job(place, columns=columns, window=None, train={"epochs": 5, "optimizer": optimizer})
        rivals[place.name] = partial(_train, job)
    figures = in_turns(rivals, turns)
    return figures | {
        "ratio": {name: each["cpu_seconds"] / figures["10-adam"]["cpu_seconds"] for name, each in figures.items()}
    }
