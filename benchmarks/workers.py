"""This module starts real worker processes, joined by TF_CONFIG as pods are, to watch and signal them one by one."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from trainer.cluster.launcher import free_ports

PATIENCE = 240  # seconds for any one wait, on a busy machine


class Workers:
    """Workers are the `count` processes of one command. Leaving the `with` block kills those that still run."""

    def __init__(
        self,
        job: Path,
        count: int,
        *arguments: str,
        chief: bool = False,
        module: str = "trainer",
        command: str = "train",
    ) -> None:
        ports = free_ports(2 * count)
        addresses = [f"localhost:{port}" for port in ports[:count]]
        self._cluster = {"chief": addresses[:1], "worker": addresses[1:]} if chief else {"worker": addresses}
        self._tasks = [{"type": role, "index": i} for role, hosts in self._cluster.items() for i in range(len(hosts))]
        self._command = [sys.executable, "-m", module, command, str(job), *arguments]
        self._has_metrics = command != "predict"
        self._folder = tempfile.TemporaryDirectory()
        self.metrics_ports = ports[count:]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, rank: int, *arguments: str, prefix: Sequence[str] = ()) -> None:
        """Start one worker, with further arguments. `prefix` is a command to run it under, such as `taskset`."""
        config = json.dumps({"cluster": self._cluster, "task": self._tasks[rank]})
        environment = os.environ | {"TF_CONFIG": config, "TF_NUM_INTRAOP_THREADS": "1", "TMPDIR": self._folder.name}
        port = [f"--metrics-port={self.metrics_ports[rank]}"] if self._has_metrics else []
        command = [*prefix, *self._command, *port, *arguments]
        with self._path(rank, "out").open("w") as out, self._path(rank, "log").open("w") as log:
            self.processes[rank] = subprocess.Popen(command, env=environment, stdout=out, stderr=log)

    def start_all(self) -> Self:
        """Start every worker, and return this object."""
        for rank in range(len(self._tasks)):
            self.start(rank)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()
        self._folder.cleanup()

    def _path(self, rank: int, kind: str) -> Path:
        return Path(self._folder.name, f"{rank}.{kind}")

    def log(self, rank: int) -> str:
        """Return what one worker has logged so far."""
        return self._path(rank, "log").read_text()

    def logs(self) -> str:
        """Return the end of every worker's log, for an error message."""
        return "\n".join(f"--- worker {rank}\n{self.log(rank)[-3000:]}" for rank in self.processes)

    def metrics(self, rank: int) -> dict[str, float]:
        """Return one worker's Prometheus metrics by name. The result is empty while the worker is not listening."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.metrics_ports[rank]}/metrics", timeout=5) as response:
                text = response.read().decode()
        except OSError:
            return {}
        return {name: float(value) for name, value in re.findall(r"^(shardfit_\S+) (\S+)$", text, re.MULTILINE)}

    def until(self, reached: Callable[[], object]) -> None:
        """Wait until `reached` returns a true value. Raise RuntimeError if a worker ends or time runs out first."""
        deadline = time.monotonic() + PATIENCE
        while not reached():
            if time.monotonic() > deadline or any(each.poll() is not None for each in self.processes.values()):
                raise RuntimeError(f"The workers ended or stalled first.\n{self.logs()}")
            time.sleep(0.03)

    def until_step(self, step: int) -> None:
        """Wait until the chief has reached this training step."""
        self.until(lambda: self.metrics(0).get("shardfit_step", 0) >= step)

    def until_logged(self, text: str) -> None:
        """Wait until any worker's log contains this text."""
        self.until(lambda: any(text in self.log(rank) for rank in self.processes))

    def statuses(self, ranks: Sequence[int] | None = None) -> list[int]:
        """Wait for these workers, by default all, to end, and return their exit statuses."""
        return [self.processes[rank].wait(PATIENCE) for rank in (self.processes if ranks is None else ranks)]

    def printed(self) -> str:
        """Wait for all workers to end, and return what the chief printed. Raise RuntimeError if any failed."""
        if any(self.statuses()):
            raise RuntimeError(f"The workers ended with {self.statuses()}.\n{self.logs()}")
        return self._path(0, "out").read_text()

    def summary(self) -> Any:
        """Wait for all workers to end, and return the run's summary."""
        return json.loads(self.printed())
