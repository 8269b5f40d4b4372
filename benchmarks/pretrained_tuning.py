"""These benchmarks measure what fine-tuning the pretrained forecaster costs, and what it gains."""

import logging
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

import trainer
from benchmarks.harness import EXAMPLES, Figures, isolated
from benchmarks.pretrained import their

_HORIZON = 24
_SMALL = "train.epochs=2 train.steps_per_epoch=50 train.learning_rate=0.0005 train.precision=mixed_bfloat16"
_JOBS = {
    "juice": f"{_SMALL} split.max_examples=600",
    "beijing": f"{_SMALL} split.max_examples=400 train.batch_size=16 model.kind=pretrained window.min_length=24 "
    "columns.features=[PM2.5,PM10,DEWP,PRES,WSPM] columns.types={} columns.calendar=[] columns.fill={} scaling.log=[]",
}


def _train(job: trainer.Job) -> Figures:
    """Train the job, and return its summary, its costs and the CPU clock at the end of each epoch."""
    marks: list[float] = []
    sizes = [0]

    def mark(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("Epoch"):
            marks.append(time.process_time())
            sizes.extend(path.stat().st_size for path in Path(job.output).glob("runs/*/checkpoints/*"))
        return False

    logging.getLogger("shardfit").setLevel(logging.INFO)
    logging.getLogger("shardfit").addFilter(mark)
    summary = trainer.train(job)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    costs = {"cpu_seconds": time.process_time(), "peak_mb": peak, "checkpoint_mb": max(sizes) / 1e6}
    return {"summary": summary, "marks": marks} | costs


def steps(folder: Path, length: int = 512, batch: int = 32, count: int = 4, adapt: str = "lora") -> Figures:
    """Time a fine-tuning step on generated series, on one core in float32. LoRA is timed beside the authors' own."""
    values = np.random.RandomState(0).normal(size=(batch, length + 4 * _HORIZON)).cumsum(1).astype(np.float32)
    pd.DataFrame(values).stack().rename_axis(["id", "t"]).rename("y").to_csv(folder / "rows.csv")
    job = trainer.Job(
        data={"files": folder / "rows.csv"},
        columns={"series": "id", "time": "t", "target": "y", "features": "y"},
        window={"length": length, "horizon": _HORIZON},
        split={"validation": 0, "test": 0},
        model={"kind": "pretrained", "adapt": adapt, "quantiles": [0.1, 0.9]},
        train={"epochs": 2, "steps_per_epoch": count, "batch_size": batch},
        output=folder / "output",
    )
    ours = isolated(_train, job, cores=1)
    seconds = (ours["marks"][-1] - ours["marks"][-2]) / count
    figures = {"cpu_seconds_a_step": seconds, "peak_mb": ours["peak_mb"], "checkpoint_mb": ours["checkpoint_mb"]}
    if adapt == "lora":
        inputs = [{"target": each[None]} for each in values]
        case = {"inputs": inputs, "horizon": _HORIZON, "length": length, "batch": batch, "steps": count}
        theirs, _ = isolated(their, "tune", {"lora": case}, job.model.source, folder, cores=1)["lora"]
        figures |= {"reference_cpu_seconds_a_step": theirs, "speed_ratio": theirs / seconds}
    return figures


def gain(folder: Path, examples: str = "juice beijing", settings: str = "") -> Figures:
    """Measure the test part's pinball loss with and without fine-tuning, on the same windows."""
    figures: Figures = {}
    for name in examples.split():
        figures[name] = {}
        for side, own in (("zero_shot", ["train.epochs=0"]), ("tuned", [])):
            given = [*_JOBS[name].split(), *settings.split(), *own, f"output={folder / name / side}"]
            run = isolated(_train, trainer.Job.load(EXAMPLES / f"{name}.yaml", given), cores=1)
            test, history = run["summary"]["test"], run["summary"]["history"]
            figures[name][side] = {key: test[key] for key in ("examples", "pinball", "mae", "coverage")}
            figures[name][side] |= {key: run[key] for key in ("cpu_seconds", "peak_mb")}
            figures[name][side]["validation_losses"] = [epoch["validation_loss"] for epoch in history]
        figures[name]["pinball_ratio"] = figures[name]["tuned"]["pinball"] / figures[name]["zero_shot"]["pinball"]
    return figures
