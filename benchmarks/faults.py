"""This benchmark kills, stops or freezes real workers at random, and compares the result with an unbroken run's."""

import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks import generated
from benchmarks.board import draft
from benchmarks.workers import Workers
from trainer import Job
from trainer.recipes.predict import predict

PEER_TIMEOUT = 15
_STEPS = 1500  # roughly the number of steps in a whole run
# These are lines of the log. None names a candidate, since those run side by side and a resumed run skips them.
_PHASES = ("Prepared", "Epoch 2/5", "Blending", "Refitting")
_JOB = f"""\
name: faults
data: {{files: data}}
columns: {{series: site, time: t, target: y, features: [a, b]}}
window: {{length: 6, lead: 0}}
model: {{units: 6}}
train: {{epochs: 5, batch_size: 20, learning_rate: 0.002, checkpoint_steps: 40, patience: 0, xla: false}}
distribution: {{peer_timeout: {PEER_TIMEOUT}}}
promotion: {{compare: false}}
output: output
"""


@dataclass(frozen=True)
class Fault:
    """A Fault says which of how many workers gets which signal, and when."""

    workers: int
    victim: int
    signal: signal.Signals
    moment: int | str  # a step, or a line of any worker's log

    @classmethod
    def drawn(cls, draw: random.Random, moment: int | str) -> "Fault":
        """Draw a fault at random for this moment. A lone worker is never frozen, since no peer would notice."""
        workers = draw.randint(1, 3)
        kinds = [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP][: 3 if workers > 1 else 2]
        return cls(workers, draw.randrange(workers), draw.choice(kinds), moment)


def write_job(folder: Path) -> Path:
    """Write a job on generated series of very different lengths, one to a file, and return the job file's path."""
    draw = np.random.RandomState(0)
    (folder / "data").mkdir(parents=True)
    for site, rows in enumerate((4300, 2500, 1500, 300, 3)):
        a, b = draw.rand(2, rows)
        y = np.convolve(a, [0.6, 0.3, 0.1])[:rows] + b * a + draw.normal(0, 0.05, rows)
        table = np.column_stack([np.full(rows, site), np.arange(rows), a, b, y])
        np.savetxt(folder / f"data/{site}.csv", table, "%g", ",", header="site,t,a,b,y", comments="")
    (folder / "job.yaml").write_text(_JOB)
    return folder / "job.yaml"


def inflict(job: Path, run_id: str, fault: Fault) -> float:
    """Start or resume the run, and break it. Return the seconds until the workers that can exit have done so.

    Each of them must exit with status 75, which asks for a retry.
    """
    with Workers(job, fault.workers, f"--run-id={run_id}").start_all() as workers:
        workers.until_step(fault.moment) if isinstance(fault.moment, int) else workers.until_logged(fault.moment)
        workers.processes[fault.victim].send_signal(fault.signal)
        struck = time.monotonic()
        able = [rank for rank in workers.processes if rank != fault.victim or fault.signal == signal.SIGTERM]
        if set(statuses := workers.statuses(able)) - {75}:
            raise RuntimeError(f"After {fault}, the workers ended with {statuses}.\n{workers.logs()}")
        return time.monotonic() - struck


def finish(job: Path, run_id: str, workers: int) -> dict[str, Any]:
    """Run to the end, and return the summary with the losses and the test predictions added as arrays."""
    with Workers(job, workers, f"--run-id={run_id}").start_all() as running:
        summary: dict[str, Any] = running.summary()
    path = job.with_name(f"{run_id}.parquet")
    predict(Job.load(job), str(path), part="test", run_id=run_id)
    losses = [[epoch["train_loss"], epoch["validation_loss"]] for epoch in summary["history"]]
    return summary | {
        "losses": np.array(losses),
        "predictions": pq.read_table(path)[Job.load(job).columns.target[0]].to_numpy(),
    }


def differences(run: dict[str, Any], unbroken: dict[str, Any]) -> dict[str, float]:
    """Return the largest differences between two runs: relative for losses, and absolute for predictions."""
    return {
        "losses": float(np.abs(run["losses"] / unbroken["losses"] - 1).max()),
        "predictions": float(np.abs(run["predictions"] - unbroken["predictions"]).max()),
    }


def _drafted(folder: Path, draw: random.Random) -> dict[str, Any]:
    """Break a drafted blend in each of its phases, and return how far it ends from an unbroken run."""
    settings = "window.horizon=7", "model.effort=quick", f"distribution.peer_timeout={PEER_TIMEOUT}"
    draft(folder, generated.write_shops(folder / "data", 20, 200), *settings, "promotion.compare=false")
    job = folder / "job.yaml"
    unbroken, faults = finish(job, "unbroken", 1), [Fault.drawn(draw, moment) for moment in _PHASES]
    seconds = [inflict(job, "broken", fault) for fault in faults]
    found = differences(finish(job, "broken", 2), unbroken)
    found["predictions"] /= float(unbroken["predictions"].std())
    return {"faults": list(map(str, faults)), "slowest_exit_seconds": max(seconds), "largest_difference": found}


def measure(folder: Path, rounds: int = 50, seed: int = 0) -> dict[str, Any]:
    """Break runs and compare them with an unbroken one.

    Each run is broken five times: before training, three times during it, and after its last epoch.
    """
    job, draw = write_job(folder), random.Random(seed)
    unbroken = finish(job, "unbroken", 1)
    seconds: dict[str, list[float]] = {}
    found = []
    for run in range(rounds // 5):
        steps = [draw.randrange(third * _STEPS // 3 + 1, (third + 1) * _STEPS // 3 - 200) for third in range(3)]
        for moment in (draw.choice(["Prepared", "Started on"]), *steps, "Epoch 5/5"):
            fault = Fault.drawn(draw, moment)
            waited = inflict(job, f"broken-{run}", fault)
            seconds.setdefault(fault.signal.name, []).append(waited)
        found.append(differences(finish(job, f"broken-{run}", draw.randint(1, 3)), unbroken))
    return {
        "rounds": {name: len(each) for name, each in seconds.items()},
        "slowest_exit_seconds": {name: max(each) for name, each in seconds.items()},
        "largest_difference": {name: max(each[name] for each in found) for name in found[0]},
        "drafted": _drafted(folder / "drafted", draw),
    }
