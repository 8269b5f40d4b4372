"""These benchmarks score the jobs in examples/ on their public data, over several seeds and beside the peers."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import EXAMPLES, Figures, in_turns, peer, peers_python
from trainer import Job
from trainer.recipes.predict import predict

DATA = EXAMPLES / "data"
_SCORES = ("scaled_mse", "median_nse", "mae", "coverage", "auc", "accuracy")
_TUNED = {  # chosen on the validation parts
    "rivers": "model.units=32 model.members=3 train.epochs=6 train.batch_size=128 train.learning_rate=0.02 "
    "train.weight_decay=0.03",
    "beijing": "window.length=24 columns.calendar=[hour] train.weight_decay=2",
}


def _timed(work: Callable[[], Figures]) -> Figures:
    """Return the figures of `work`, with its wall time and the CPU time of its child processes."""

    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall, used = time.perf_counter(), cpu()
    return work() | {"seconds": time.perf_counter() - wall, "cpu_seconds": cpu() - used}


def _train(name: str, output: Path, *settings: str, workers: int = 1) -> Figures:
    """Run `shardfit train` on an example job, and return its test scores and its baseline's."""
    command = [sys.executable, "-m", "trainer", "train", str(EXAMPLES / f"{name}.yaml"), f"--workers={workers}"]
    command += [f"--set={each}" for each in (f"output={output}", *settings)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{done.stderr[-3000:]}\nexamples/README.md says where the data comes from.")
    summary = json.loads(done.stdout)
    scores = {key: summary["test"][key] for key in _SCORES if summary["test"].get(key) is not None}
    return scores | {f"baseline_{key}": summary["baseline"][key] for key in scores if key in summary["baseline"]}


def _summed_up(runs: list[Figures]) -> Figures:
    return {key: {"mean": statistics.mean(each := [run[key] for run in runs]), "seeds": each} for key in runs[0]}


def _seeds(name: str, folder: Path, seeds: int, *settings: str) -> Figures:
    runs = (partial(_train, name, folder / str(seed), f"train.seed={seed}", *settings) for seed in range(seeds))
    return _summed_up([_timed(run) for run in runs])


def ett(folder: Path, seeds: int = 3, files: str = "ETTh1 ETTh2") -> Figures:
    """Score the ETT job on each of these files, over several seeds."""
    return {name: _seeds("ett", folder / name, seeds, f"data.files=data/ett/{name}.csv") for name in files.split()}


def rivers(folder: Path, seeds: int = 3) -> Figures:
    """Score the rivers job with its tuned settings, over several seeds."""
    return _seeds("rivers", folder, seeds, *_TUNED["rivers"].split())


def examples(folder: Path, names: str = "rivers ungauged beijing bikes adult") -> Figures:
    """Score and time each example job once, with its settings unchanged."""
    return {name: _timed(partial(_train, name, folder / name)) for name in names.split()}


def beijing(folder: Path, seeds: int = 3) -> Figures:
    """Score the Beijing job beside NHITS, which gets the same CPU time and the same test windows."""
    ours, theirs, tuned = [], [], _TUNED["beijing"].split()
    for seed in range(seeds):
        output, windows = folder / str(seed), folder / "test.parquet"
        ours.append(_timed(partial(_train, "beijing", output, f"train.seed={seed}", *tuned)))
        if peers_python():
            if not windows.exists():
                predict(Job.load(EXAMPLES / "beijing.yaml", [f"output={output}", *tuned]), str(windows), part="test")
            arguments = (DATA / "beijing_multisite", windows, ours[-1]["cpu_seconds"], seed)
            theirs.append(_timed(partial(peer, "nhits.py", *arguments)))
    return {"shardfit": _summed_up(ours)} | ({"nhits": _summed_up(theirs)} if theirs else {})


def time_to_score(folder: Path, turns: int = 3, epochs: int = 3, rate: float = 0.02, batch: int = 128) -> Figures:
    """Time shardfit and neuralhydrology from the rivers' CSV files to a test score, with the same model."""
    settings = (f"train.epochs={epochs}", f"train.learning_rate={rate}", f"train.batch_size={batch}")

    def cold(work: Callable[[], Figures]) -> Figures:
        shutil.rmtree(folder / "run", ignore_errors=True)
        return _timed(work)

    rivals = {"shardfit": partial(_train, "rivers", folder / "run", *settings, workers=len(os.sched_getaffinity(0)))}
    if peers_python():
        rivals["neuralhydrology"] = partial(
            peer, "hydrology.py", DATA / "camels_fr", folder / "run", epochs, rate, batch
        )
    return in_turns({name: partial(cold, work) for name, work in rivals.items()}, turns)
