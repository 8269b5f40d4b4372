"""This module tells how long a command would take on more cores than the machine has.

Workers wait for each other at the same places. The critical path sums, over the phases between two waits, the CPU time
of the busiest worker. `python -m benchmarks.critical_path ARGUMENTS` is `shardfit`, and logs its CPU time at each wait.
"""

import itertools
import os
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.harness import Figures
from benchmarks.workers import Workers
from trainer import cli
from trainer.cluster import network


def measure(command: str, job: Path, count: int, *arguments: str) -> Figures:
    """Run a command on workers that are each pinned to one core, and return what it cost and what it printed."""
    began = time.perf_counter()
    with Workers(job, count, *arguments, module=__name__, command=command) as workers:
        for rank, core in zip(range(count), itertools.cycle(sorted(os.sched_getaffinity(0)))):
            workers.start(rank, prefix=("env", "CUDA_VISIBLE_DEVICES=", "taskset", "--cpu-list", str(core)))
        usages = []
        for process in workers.processes.values():
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            usages.append(usage)
        seconds, printed = time.perf_counter() - began, workers.printed()
        waits = [re.findall(r"^Waits at (\S+) after (\S+) s$", workers.log(rank), re.M) for rank in range(count)]
    totals = [usage.ru_utime + usage.ru_stime for usage in usages]
    clocks = [[0, *(float(clock) for _, clock in own), total] for own, total in zip(waits, totals, strict=True)]
    phases: dict[str, float] = defaultdict(float)
    for place, busiest in zip([*(place for place, _ in waits[0]), "the end"], np.diff(clocks).max(0), strict=True):
        phases[f"until {place}"] += busiest
    path = sum(phases.values())
    return {
        "seconds": seconds,
        "cpu_seconds": sum(totals),
        "critical_path": path,
        "peak_mb": [usage.ru_maxrss >> 10 for usage in usages],
        "longer_phases": {name: each for name, each in phases.items() if each > path / 50},
        "printed": printed,
    }


def _main() -> None:
    reduce = network.LinkedTeam.reduce

    def clocked(*given: Any) -> Any:
        caller = sys._getframe(1)
        while os.path.dirname(caller.f_code.co_filename) == os.path.dirname(network.__file__) and caller.f_back:
            caller = caller.f_back
        place = f"{Path(caller.f_code.co_filename).stem}.{caller.f_code.co_name}"
        os.write(2, f"Waits at {place} after {sum(os.times()[:4]):.2f} s\n".encode())
        return reduce(*given)

    with mock.patch.object(network.LinkedTeam, "reduce", clocked):
        cli.main()


if __name__ == "__main__":
    _main()
