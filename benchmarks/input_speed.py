"""These benchmarks measure the input pipeline: its speed beside others, and its cost with many series."""

import os
import resource
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import generated
from benchmarks.accuracy import DATA
from benchmarks.harness import Figures, in_turns, isolated, peer, peers_python

_SLOW_BATCHES = 150  # a whole pass of the slow pipelines would take minutes
_LATER_PASSES = 3


def _passes(name: str, folder: Path, over_window: int) -> Figures:
    import trainer.api
    import trainer.pipeline.datasets
    from benchmarks import pipelines
    from trainer.tensorflow_import import tf

    @tf.function
    def count(dataset: object) -> object:
        """Count the windows inside a graph, since a Python loop would cost more than the fast pipelines do."""
        return dataset.reduce(0, lambda total, batch: total + tf.shape(batch[1])[0])

    shutil.rmtree(folder / "output", ignore_errors=True)
    count(tf.data.Dataset.range(1).map(lambda n: (n, [n])))  # TensorFlow's one-off start-up
    began = time.process_time()
    if name == "shardfit":
        dataset = trainer.api.dataset(trainer.Job.load(folder / "job.yaml"))
    else:
        files, build = sorted(map(str, folder.glob("data/*.csv"))), getattr(pipelines, name)
        dataset = build(files, over_window) if name == "expert" else build(files).take(_SLOW_BATCHES)
    windows = int(count(dataset))
    middle = time.process_time()
    later = sum(int(count(dataset)) for _ in range(_LATER_PASSES if name in ("shardfit", "expert") else 1))
    return {"windows": windows, "first": windows / (middle - began), "later": later / (time.process_time() - middle)}


def measure(folder: Path, turns: int = 3, only: str = "", over_window: int = 3) -> Figures:
    """Measure windows per CPU second from 1,000,000 rows in 40 files, in the first pass and in later ones.

    The first pass includes preparing. Of the 16 inputs, `over_window` vary over the window. If that is not 3, the only
    rival is the `expert` pipeline.
    """
    generated.write_series(folder, 40, 25_000)
    inputs = generated.FEATURES + generated.STATIC
    if over_window != 3:
        only = only or "shardfit expert"
    columns = {"series": "id", "time": "t", "target": "y"}
    generated.write_job(folder, columns=columns | {"features": inputs[:over_window], "static": inputs[over_window:]})
    names = only.split() or ["shardfit", "expert", "recipe", "from_array"]
    rivals = {name: partial(isolated, _passes, name, folder, over_window) for name in names}
    if peers_python() and not only:
        rivals |= {name: partial(peer, "loaders.py", name, folder) for name in ("neuralforecast", "neuralhydrology")}
    figures = in_turns(rivals, turns)
    ours = figures["shardfit"]
    return {
        name: each | {f"shardfit_over_this_{key}": ours[key] / each[key] for key in ("first", "later")}
        for name, each in figures.items()
    }


def _stream(series: int, rows: int, window: dict[str, int]) -> Figures:
    from trainer import Job
    from trainer.data.order import Order
    from trainer.data.prepare import prepare
    from trainer.features import preprocessing
    from trainer.pipeline.stream import Stream
    from trainer.pipeline.views import ScaledView

    with tempfile.TemporaryDirectory() as name:
        generated.write_file(Path(name, "data/all.csv"), range(series), range(rows))
        job, began = Job.load(generated.write_job(Path(name), window=window)), time.process_time()
        prepared = prepare(job)
        order = Order(prepared.counts("train"), generated.BATCH, seed=0)
        stream = Stream(prepared, ScaledView(prepared, preprocessing.fit(prepared)), "train", order)
        middle = time.process_time()
        for step in range(0, order.steps, 8):
            stream.take(range(step, min(step + 8, order.steps)), range(order.batch))
        return {
            "blocks": len(prepared.blocks),
            "preparing_us_per_row": (middle - began) / (series * rows) * 1e6,
            "epoch_us_per_window": (time.process_time() - middle) / order.examples * 1e6,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }


def many_series(_: Path, series: int = 1_000_000) -> Figures:
    """Measure preparing and one epoch's batches, without TensorFlow, as the series grow in number."""
    short, masked = {"length": 4, "lead": 0}, {"length": 512, "min_length": 1, "lead": 0}
    figures = {f"{count:,} series of 6 rows": isolated(_stream, count, 6, short) for count in (series // 10, series)}
    return figures | {
        f"{count:,} series of 60 rows, masked": isolated(_stream, count, 60, masked)
        for count in (series // 200, series // 50)
    }


def _waiting(folder: Path, data: Path) -> Figures:
    import trainer

    job = trainer.Job(
        data={"files": data / "orange_juice/sales.csv"},
        columns={"series": ["store", "brand"], "time": "week", "target": "units", "features": "units"}
        | {"known_future": ["price", "deal", "feature"]},
        window={"length": 8, "min_length": 1, "horizon": 8},
        model={"kind": "lstm", "units": 32},
        train={"epochs": 4},
        output=folder,
    )
    return dict(trainer.train(job)["throughput"]) | {"load_average": os.getloadavg()[0]}


def waiting(folder: Path, data: str = str(DATA)) -> Figures:
    """Measure the share of its time that a small model waits for input, on many short series."""
    return isolated(_waiting, folder, Path(data))
