"""`--workers N` starts local worker processes, restarts them together a few times, and never leaves one behind."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence

from trainer.cluster import signals
from trainer.errors import InputError, RetryableError
from trainer.monitoring import log

_LIFELINE = "SHARDFIT_LIFELINE"
_GRACE_SECONDS = 25  # for workers to save after a signal
_STRAGGLER_SECONDS = 8  # for the others to follow a worker that has failed


def hold_lifeline() -> None:
    """Make a launched worker exit when its launcher does, even if that is killed. Elsewhere, do nothing."""
    if os.environ.pop(_LIFELINE, None):

        def wait() -> None:
            os.read(0, 1)
            os._exit(RetryableError.exit_status)

        threading.Thread(target=wait, daemon=True).start()


def free_ports(count: int) -> list[int]:
    """Return `count` different loopback ports that are free at this moment."""
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _gpus() -> list[str]:
    """Return the ids of the visible GPUs, without loading TensorFlow."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu and gpu != "-1"]
    folder = "/proc/driver/nvidia/gpus"
    return [str(index) for index in range(len(os.listdir(folder)))] if os.path.isdir(folder) else []


def _environments(workers: int, scratch: str) -> list[dict[str, str]]:
    """Return each worker's environment, with its TF_CONFIG and its share of the cores and the GPUs."""
    import joblib

    cluster, gpus = {"worker": [f"localhost:{port}" for port in free_ports(workers)]}, _gpus()
    shared = {"TF_NUM_INTRAOP_THREADS": str(max(1, joblib.cpu_count() // workers))} | dict(os.environ)
    shared |= {_LIFELINE: "1", "TMPDIR": scratch, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environments, each = [], len(gpus) // workers
    for rank in range(workers):
        environment = shared | {
            "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
        }
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[rank * each : (rank + 1) * each])
        environments.append(environment)
    if gpus and not each:
        log.warning(
            f"{len(gpus)} GPUs cannot be shared by {workers} workers, which will use the CPU. One worker uses all GPUs."
        )
    return environments


def launch(arguments: Callable[[int], Sequence[str]], workers: int, restarts: int) -> int:
    """Run `shardfit *arguments(rank)` for each rank, and return one exit status for them all.

    Workers that were interrupted or killed are all started again, at most `restarts` times.
    """
    if os.environ.get("TF_CONFIG"):
        raise InputError("--workers starts a cluster of its own, and TF_CONFIG names another; use one of them.")
    with signals.deferred():
        for attempt in range(restarts + 1):
            statuses = _attempt(arguments, workers)
            if not any(statuses):
                return 0
            if told := [status for status in (2, 1) if status in statuses]:
                return told[0]
            if signals.requested.is_set() or attempt == restarts:
                break
            log.warning(f"The workers ended with {statuses}; starting them again ({attempt + 1} of {restarts}).")
    return RetryableError.exit_status


def _attempt(arguments: Callable[[int], Sequence[str]], workers: int) -> list[int]:
    """Start the workers once, wait for them to end, and return their exit statuses."""
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(prefix="shardfit-", ignore_cleanup_errors=True) as scratch:
        try:
            for rank, environment in enumerate(_environments(workers, scratch)):
                # -P: a trainer.py in the user's folder must not be taken for this package.
                command = [sys.executable, "-P", "-m", "trainer", *arguments(rank)]
                processes.append(subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, process_group=0))
            deadline, passed_on = float("inf"), False
            while None in (statuses := [process.poll() for process in processes]) and time.monotonic() < deadline:
                if signals.requested.is_set() and not passed_on:
                    for process in processes:
                        process.terminate()
                    deadline, passed_on = min(deadline, time.monotonic() + _GRACE_SECONDS), True
                if any(status is not None for status in statuses):
                    deadline = min(deadline, time.monotonic() + _STRAGGLER_SECONDS)
                time.sleep(0.05)
        finally:
            for process in processes:
                process.kill()
                process.communicate()
    return [process.returncode for process in processes]
