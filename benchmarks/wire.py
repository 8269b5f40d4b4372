"""These benchmarks count each worker's traffic to a local fake bucket, which delays every reply by 30 ms."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import generated, reading
from benchmarks.harness import Figures
from tests.support.servers import FaultyHandler, FaultyServer


class _Handler(FaultyHandler):
    def answer(self) -> None:
        time.sleep(self.server.delay)
        super().answer()

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def route(self, body: bytes) -> Any:
        status, headers, content = super().route(body)
        self.server.received += len(body)
        self.server.sent += len(json.dumps(content) if isinstance(content, dict) else content)
        return status, headers, content


@contextmanager
def _bucket(data: Path, workers: int, delay: float) -> Iterator[list[FaultyServer]]:
    """Serve the files in `data` as one bucket, with a server for each worker so that each is counted apart."""
    servers = [FaultyServer() for _ in range(workers)]
    for server in servers:
        vars(server).update({name: getattr(servers[0], name) for name in ("bucket", "objects", "lock", "_generations")})
        vars(server).update(RequestHandlerClass=_Handler, page_size=1000, delay=delay, sent=0, received=0)
    for path in data.iterdir():
        servers[0].put(f"data/{path.name}", path.read_bytes())
    try:
        yield servers
    finally:
        for server in servers:
            server.stop()


def _job_in(folder: Path, server: FaultyServer, **sections: Any) -> Path:
    url = f"gs://{server.bucket}"
    return generated.write_job(folder, data={"files": f"{url}/data"}, output=f"{url}/output", **sections)


def _traffic(server: FaultyServer) -> Figures:
    return {"requests": len(server.requests), "mb_down": server.sent / 1e6, "mb_up": server.received / 1e6}


def preparing(folder: Path, rows: int = 1_000_000, files: int = 2000, workers: int = 2, delay: float = 0.03) -> Figures:
    """Measure each worker's time and traffic while preparing, from an empty cache and then from a full one."""
    figures = {}
    for count in (1, 40, files):
        data = reading.write_filed(folder / str(count), rows, count).with_name("data")
        figures[f"{count} files"] = found = {"mb": sum(path.stat().st_size for path in data.iterdir()) / 1e6}
        with _bucket(data, workers, delay) as servers:
            for state in ("cold", "cached"):
                environments = [{"STORAGE_EMULATOR_HOST": server.address} for server in servers]
                spent = reading.preparing(_job_in(folder, servers[0]), environments)
                found[state] = [each | _traffic(server) for each, server in zip(spent, servers, strict=True)]
                for server in servers:
                    server.requests, server.sent, server.received = [], 0, 0
    return figures


def training(folder: Path, rows: int = 200_000, delay: float = 0.03) -> Figures:
    """Measure the share of a first epoch that one worker waits for its input, which all comes from the bucket."""
    with _bucket(reading.write_filed(folder, rows, 40).with_name("data"), 1, delay) as [server]:
        job = _job_in(folder, server, train={"epochs": 1, "batch_size": generated.BATCH})
        command = [sys.executable, "-m", "trainer", "train", str(job), "--run-id", "wire"]
        subprocess.run(
            command, env=os.environ | {"STORAGE_EMULATOR_HOST": server.address}, capture_output=True, check=True
        )
        summary = json.loads(server.objects["output/runs/wire/summary.json"][1])
        return _traffic(server) | {"input_wait_share": summary["throughput"]["input_wait_share"]}
