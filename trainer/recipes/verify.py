"""`demo --verify` shows that a machine trains correctly: it gets a CPU's losses, and its export runs on a CPU."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow.csv

from trainer.cluster.network import joined
from trainer.cluster.spec import ClusterSpec
from trainer.config import Job
from trainer.errors import InputError, ShardfitError
from trainer.recipes.demo import CPU_LOSSES, JOB
from trainer.runs.records import Summary
from trainer.runs.run import Run
from trainer.runs.start import differences

_LOSS_TOLERANCE = 0.03  # Rounding can tip a ReLU the other way, and later steps carry that on.
_EXPORT_TOLERANCE = 0.001
_LEARNING = {"columns", "window", "split", "scaling", "model", "train"}  # the sections that decide the losses
_FREE = {"train": {"checkpoint_steps", "xla"}}


def verify(path: str, job: Job, run_id: str, on_stuck: Callable[[ShardfitError], None]) -> str:
    """Return a report on the demo's finished run, or raise it as an InputError if a check fails.

    All workers call it, so that they end alike. `path` is the job's file.
    """
    with joined(ClusterSpec.from_environment(), run_id, job.distribution, on_stuck) as team:
        return team.from_chief(lambda: _report(path, Run(str(job.output), run_id)))


def _report(path: str, run: Run) -> str:
    summary = cast(Summary, run.need("summary"))
    speed, checks = summary["throughput"], {"Losses": _losses(run, summary), "Export": _export(path, run, summary)}
    lines = [
        f"Device:     {summary['device']}, {speed['replicas']} in all on {summary['workers']} worker(s)",
        f"Throughput: {speed['examples_per_second']:,.0f} examples a second",
        f"Input wait: {speed['input_wait_share']:.1%} of the time",
        *(f"{name}:     {text}" for name, (_, text) in checks.items()),
    ]
    if not all(passed for passed, _ in checks.values()):
        raise InputError("\n".join(["The demo is not verified.", *lines]))
    return "\n".join(["", "The demo is verified.", *lines])


def _losses(run: Run, summary: Summary) -> tuple[bool, str]:
    """Say whether each epoch's training loss is near the one on a CPU, and how near."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(JOB)
        jobs = Job.load(Path(folder, "job.yaml")), run.job()
    usual, given = (each.model_dump(mode="json", include=_LEARNING, exclude=_FREE) for each in jobs)
    if changed := [key for key, _, _ in differences(usual, given)]:
        return True, f"not compared, since the job changes {', '.join(changed)}"
    losses = np.array([epoch["train_loss"] for epoch in summary["history"]], float)
    if len(losses) != len(CPU_LOSSES):
        return False, f"training stopped after {len(losses)} epochs, and on a CPU it takes {len(CPU_LOSSES)}"
    gap = float(np.abs(losses / CPU_LOSSES - 1).max())
    return gap <= _LOSS_TOLERANCE, f"differ from a CPU's by up to {gap:.2%}; {_LOSS_TOLERANCE:.0%} is allowed"


def _export(path: str, run: Run, summary: Summary) -> tuple[bool, str]:
    """Say whether the export, in a process that sees no GPU, has the test error that training measured."""
    if not summary["test"]:
        return True, "not run, since the job has no test part"
    environment = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}
    environment |= {"CUDA_VISIBLE_DEVICES": "-1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with tempfile.TemporaryDirectory() as folder:
        to = os.path.join(folder, "test.csv")
        command = [sys.executable, "-P", "-m", "trainer", "predict", path, "--part=test", f"--to={to}"]
        command += [f"--run-id={run.id}", f"--set=output={json.dumps(run.output)}", "--set=distribution.gpus=0"]
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            return False, f"fails on a CPU, with exit status {done.returncode}: {done.stderr.strip()[-500:]}"
        rows = pyarrow.csv.read_csv(to)
    error = float(np.nanmean(np.abs(rows["flow"].to_numpy() - rows["flow_actual"].to_numpy())))
    measured = summary["test"]["mae"] or 0
    passed = bool(np.isclose(error, measured, rtol=_EXPORT_TOLERANCE))
    return passed, f"has a test MAE of {error:.5f} on a CPU, and training measured {measured:.5f}"
