"""Real worker processes, joined by TF_CONFIG as pods are, that can be watched and signalled one by one."""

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
    """`count` workers of one run. Leaving the block ends those that still run."""

    def __init__(self, job: Path, count: int, *arguments: str, chief: bool = False) -> None:
        ports = free_ports(2 * count)
        addresses = [f"localhost:{port}" for port in ports[:count]]
        self._cluster = {"chief": addresses[:1], "worker": addresses[1:]} if chief else {"worker": addresses}
        self._tasks = [{"type": role, "index": i} for role, hosts in self._cluster.items() for i in range(len(hosts))]
        self._command = [sys.executable, "-m", "trainer", "train", str(job), *arguments]
        self._folder = tempfile.TemporaryDirectory()
        self.metrics_ports = ports[count:]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, rank: int, *arguments: str, prefix: Sequence[str] = ()) -> None:
        config = json.dumps({"cluster": self._cluster, "task": self._tasks[rank]})
        environment = os.environ | {"TF_CONFIG": config, "TF_NUM_INTRAOP_THREADS": "1", "TMPDIR": self._folder.name}
        command = [*prefix, *self._command, f"--metrics-port={self.metrics_ports[rank]}", *arguments]
        with self._path(rank, "out").open("w") as out, self._path(rank, "log").open("w") as log:
            self.processes[rank] = subprocess.Popen(command, env=environment, stdout=out, stderr=log)

    def start_all(self) -> Self:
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
        return self._path(rank, "log").read_text()

    def logs(self) -> str:
        return "\n".join(f"--- worker {rank}\n{self.log(rank)[-3000:]}" for rank in self.processes)

    def metrics(self, rank: int) -> dict[str, float]:
        """Empty while the worker does not listen."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.metrics_ports[rank]}/metrics", timeout=5) as response:
                text = response.read().decode()
        except OSError:
            return {}
        return {name: float(value) for name, value in re.findall(r"^(shardfit_\S+) (\S+)$", text, re.MULTILINE)}

    def until(self, reached: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not reached():
            if time.monotonic() > deadline or any(each.poll() is not None for each in self.processes.values()):
                raise RuntimeError(f"The workers ended or stalled first.\n{self.logs()}")
            time.sleep(0.03)

    def until_step(self, step: int) -> None:
        self.until(lambda: self.metrics(0).get("shardfit_step", 0) >= step)

    def until_logged(self, text: str, rank: int = 0) -> None:
        self.until(lambda: text in self.log(rank))

    def statuses(self, ranks: Sequence[int] | None = None) -> list[int]:
        return [self.processes[rank].wait(PATIENCE) for rank in (self.processes if ranks is None else ranks)]

    def summary(self) -> Any:
        if any(self.statuses()):
            raise RuntimeError(f"The workers ended with {self.statuses()}.\n{self.logs()}")
        return json.loads(self._path(0, "out").read_text())
