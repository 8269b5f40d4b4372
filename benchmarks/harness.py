"""Each measurement runs in a fresh process, and rivals take turns so that a busy moment hits them alike."""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
Figures = dict[str, Any]


def _pinned(cores: int | None, work: Callable[..., Figures], *arguments: Any) -> Figures:
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    return work(*arguments)


def isolated(work: Callable[..., Figures], *arguments: Any, cores: int | None = None) -> Figures:
    """Call `work` in a fresh process, pinned to `cores` cores if that is given, and return its figures."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_pinned, cores, work, *arguments).result()


def in_turns(rivals: Mapping[str, Callable[[], Figures]], turns: int) -> dict[str, Figures]:
    """Run the rivals in turn, `turns` times over, and return the median of each rival's figures."""
    rounds = [{name: rival() for name, rival in rivals.items()} for _ in range(turns)]
    return {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in rounds[0][name]} for name in rivals
    }


def peers_python() -> Path | None:
    """Return the interpreter that has the peers' libraries, or None if `make peers` has not made one."""
    path = Path(os.environ.get("PEERS_PYTHON", ROOT / ".venv-peers/bin/python"))
    return path if path.exists() else None


def peer(script: str, *arguments: object) -> Figures:
    """Run a script of peers/, and return the figures in its last line of output."""
    command = [str(each) for each in (peers_python(), ROOT / "benchmarks/peers" / script, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{script} failed:\n{done.stderr[-3000:]}")
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures


def process_cost(arguments: Sequence[object]) -> tuple[Figures, Figures]:
    """Run Python, and return what the whole process cost and the JSON that it printed."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}, json.loads(printed)
