"""These benchmarks time an LSTM of 64 units on windows of 48: beside Keras' `fit`, and on two workers beside one."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import generated
from benchmarks.harness import Figures, in_turns, isolated
from benchmarks.workers import Workers

_EPOCHS = 3  # the first, which traces and compiles, is not counted
_ROWS = 3247  # in each of 8 series: 100 batches an epoch


def _write(folder: Path) -> Path:
    generated.write_series(folder, 8, _ROWS)
    return generated.write_job(folder, train={"batch_size": generated.BATCH, "epochs": _EPOCHS})


def _speeds(marks: list[tuple[float, float]], windows: int) -> Figures:
    """Return the windows per CPU second and per wall second. `marks` has both clocks at each epoch's end."""
    cpu, wall = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return {"per_cpu_second": windows * (_EPOCHS - 1) / cpu, "per_wall_second": windows * (_EPOCHS - 1) / wall}


def _shardfit(path: Path) -> Figures:
    import logging

    import trainer

    marks: list[tuple[float, float]] = []

    def mark(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("Epoch"):
            marks.append((time.process_time(), time.perf_counter()))
        return False

    logging.getLogger("shardfit").setLevel(logging.INFO)
    logging.getLogger("shardfit").addFilter(mark)
    shutil.rmtree(path.with_name("output"), ignore_errors=True)
    summary = trainer.train(trainer.Job.load(path))
    waited = {"input_wait_share": summary["throughput"]["input_wait_share"]}
    return _speeds(marks, summary["data"]["examples"]["train"]) | waited


def _fit(path: Path) -> Figures:
    """Time Keras' `fit` with the same model and optimizer, on arrays that are already in memory."""
    import trainer
    from trainer.tensorflow_import import keras, tf

    batches = list(trainer.dataset(trainer.Job.load(path)))
    inputs, target = tf.nest.map_structure(lambda *each: tf.concat(each, 0).numpy(), *batches)
    given = {name: keras.Input(each.shape[1:], name=name) for name, each in inputs.items()}
    steps = keras.layers.Concatenate()(
        [given["features"], keras.layers.RepeatVector(generated.LENGTH)(given["static"])]
    )
    hidden = keras.layers.LSTM(64)(steps)
    head = keras.layers.Dense(128, "gelu")(keras.layers.Concatenate()([hidden, given["static"]]))
    model = keras.Model(given, keras.layers.Dense(1)(hidden) + keras.layers.Dense(1)(head))
    model.compile(keras.optimizers.Adam(0.003, global_clipnorm=1), "mse")
    marks: list[tuple[float, float]] = []
    clock: Any = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: marks.append((time.process_time(), time.perf_counter()))
    )
    model.fit(inputs, target[:, 0], generated.BATCH, _EPOCHS, verbose=0, callbacks=[clock])
    return _speeds(marks, len(target))


def beside_fit(folder: Path, turns: int = 3) -> Figures:
    """Compare shardfit's speed with Keras' `fit`, on one core or, if there are GPUs, without a limit on cores."""
    path = _write(folder)
    cores = None if os.path.exists("/proc/driver/nvidia/gpus") else 1
    rivals = {"shardfit": _shardfit, "fit": _fit}
    figures = in_turns({name: partial(isolated, work, path, cores=cores) for name, work in rivals.items()}, turns)
    return figures | {"ratio": {key: figures["shardfit"][key] / figures["fit"][key] for key in figures["fit"]}}


def _on_workers(path: Path, cores: list[int]) -> Figures:
    count = len(cores)
    shutil.rmtree(path.with_name("output"), ignore_errors=True)
    settings = (f"--set=train.batch_size={count * generated.BATCH}", f"--set=train.epochs={count * _EPOCHS}")
    with Workers(path, count, *settings) as workers:
        for rank, core in enumerate(cores):
            workers.start(rank, prefix=("env", "CUDA_VISIBLE_DEVICES=", "taskset", "--cpu-list", str(core)))
        later = workers.summary()["history"][1:]
    return {"per_wall_second": sum(each["examples"] for each in later) / sum(each["seconds"] for each in later)}


def _apart(paths: list[Path], cores: list[int]) -> Figures:
    """Return the summed speed of unrelated runs at the same time, which is the most that these cores can give."""
    with ThreadPoolExecutor(len(cores)) as pool:
        runs = pool.map(_on_workers, paths, ([core] for core in cores))
        return {"per_wall_second": sum(each["per_wall_second"] for each in runs)}


def scaling(folder: Path, turns: int = 3) -> Figures:
    """Compare the speed of two workers with that of one. Each worker has one core and a batch of 256."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    paths = [_write(folder / str(core)) for core in cores]
    rivals = {f"{count} workers": partial(_on_workers, paths[0], cores[:count]) for count in (1, 2)}
    figures = in_turns(rivals | {"2 apart": partial(_apart, paths, cores)}, turns)
    one, two, apart = (each["per_wall_second"] for each in figures.values())
    return figures | {"ratio": two / one, "ratio_apart": apart / one}
