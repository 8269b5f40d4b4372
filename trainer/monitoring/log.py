"""This module logs to standard error: plain lines and a progress bar on a terminal, and JSON lines elsewhere."""

import json
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from tqdm import tqdm

_logger = logging.getLogger("shardfit")
_context: dict[str, Any] = {}
_phases: list["Phase"] = []  # the phases under way, the innermost last
_task = ContextVar("task", default="")  # the title of the task in hand
advances = 0  # pieces of work of any kind, so far
_BAR_SECONDS, _LINE_SECONDS = 0.3, 8  # between two updates


def info(message: str, **fields: Any) -> None:
    """Log what has happened. The fields become keys of the JSON line."""
    _logger.info(message, extra={"fields": fields})


def detail(message: str, **fields: Any) -> None:
    """Log what a pod's log should have, but would crowd a terminal."""
    if not sys.stderr.isatty():
        info(message, **fields)


def warning(message: str, **fields: Any) -> None:
    """Log something that the user should look into."""
    _logger.warning(message, extra={"fields": fields})


def error(message: str, **fields: Any) -> None:
    """Log why the command fails."""
    _logger.error(message, extra={"fields": fields})


@contextmanager
def collected_warnings(withheld: bool = False) -> Iterator[list[str]]:
    """Yield a list that collects each distinct warning within the block. If `withheld`, they are not logged."""
    messages: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING and record.getMessage() not in messages:
            messages.append(record.getMessage())
        return not (withheld and record.levelno == logging.WARNING)

    _logger.addFilter(note)
    try:
        yield messages
    finally:
        _logger.removeFilter(note)


@contextmanager
def silenced(when: bool = True) -> Iterator[None]:
    """Log nothing but errors within the block, unless `when` is false."""
    level = _logger.level
    _logger.setLevel(logging.ERROR if when else level)
    try:
        yield
    finally:
        _logger.setLevel(level)


def bind(**fields: Any) -> None:
    """Add fields to every later line."""
    _context.update(fields)


def advance() -> None:
    """Count a piece of work of any kind. If this count stands still on all workers, the command has stalled."""
    global advances
    advances += 1


@dataclass(eq=False)
class Phase:
    """A Phase is a piece of work that may take long. Whoever does it calls `advance`, and may set a `note`."""

    description: str
    total: int | None
    done: int = 0
    note: str = ""
    tell: Callable[[str], None] | None = None  # set if it counts tasks, and given a line on how far they are

    def advance(self, count: int = 1) -> None:
        """Add to what is done."""
        self.done += count
        advance()


def progress(description: str, total: int | None = None, done: int = 0) -> AbstractContextManager[Phase]:
    """Show that work is under way: as a bar on a terminal or in a notebook, and elsewhere as log lines.

    Work that ends within a moment shows nothing. When phases are nested, only the innermost writes log lines. A worker
    other than the chief shows only what it does within a task.
    """
    return _shown(Phase(description, total, done))


def tasks(description: str, total: int, tell: Callable[[str], None]) -> AbstractContextManager[Phase]:
    """Show the progress of a team's tasks. On the chief, `tell` is also given a line on them now and then."""
    return _shown(Phase(description, total, tell=tell))


def tasks_in_hand() -> tuple[int, int]:
    """Return how many of the team's present tasks are done, and how many are left."""
    phase = next((each for each in _phases if each.tell), Phase("", 0))
    done = min(phase.done, phase.total or 0)
    return done, (phase.total or 0) - done


@contextmanager
def working_on(task: str) -> Iterator[None]:
    """Name the task in every line that this thread logs within the block."""
    token = _task.set(task)
    try:
        yield
    finally:
        _task.reset(token)
        advance()


@contextmanager
def _shown(phase: Phase) -> Iterator[Phase]:
    over, has_bar = threading.Event(), sys.stderr.isatty() or "ipykernel" in sys.modules
    show = _draw_bar if has_bar else _log_lines
    watcher = threading.Thread(target=copy_context().run, args=(show, phase, over), daemon=True)
    _phases.append(phase)
    if not _context.get("worker") or (_task.get() and not has_bar):
        watcher.start()
    try:
        yield phase
    finally:
        _phases.remove(phase)
        advance()
        over.set()
        if watcher.is_alive():
            watcher.join()


def _draw_bar(phase: Phase, over: threading.Event) -> None:
    if over.wait(_BAR_SECONDS):
        return
    shape = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}" if phase.total else "{desc}: {elapsed}"
    with tqdm(desc=phase.description, total=phase.total, initial=phase.done, leave=False, bar_format=shape) as bar:
        while not over.wait(_BAR_SECONDS):
            bar.n = min(phase.done, phase.total or 0)
            bar.set_postfix_str(phase.note)


def _log_lines(phase: Phase, over: threading.Event) -> None:
    """Log a line every few seconds at first, and later once a minute."""
    began = time.monotonic()
    while not over.wait(min(max(_LINE_SECONDS, (time.monotonic() - began) / 5), 60)):
        seconds = f"{time.monotonic() - began:.0f} s"
        if phase.tell and phase is next((each for each in _phases if each.tell), None):
            done, left = tasks_in_hand()
            message = f"{phase.description}: {done:,} of {done + left:,} tasks done and {left:,} left, after {seconds}"
            info(message, tasks_done=done, tasks_left=left)
            phase.tell(message)
        elif _phases[-1:] == [phase]:
            share = f"{min(phase.done / phase.total, 1):.0%} after " if phase.total and phase.total > 1 else ""
            info(f"{phase.description}: {share}{seconds}" + (f", {phase.note}" if phase.note else ""))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr.isatty():
            prefix = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
            if _context.get("worker") and record.levelno < logging.ERROR:
                return  # local workers share the terminal, and the chief says it all
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)
            return
        fields = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in getattr(record, "fields", {}).items()
        }
        line = {
            "severity": record.levelname,
            "message": record.getMessage(),
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        }
        if _task.get():
            line["task"] = _task.get()
        # One write, so that the lines of several workers do not mix.
        os.write(2, (json.dumps(line | _context | fields, ensure_ascii=False) + "\n").encode(errors="replace"))


def configure() -> None:
    """Send the program's own lines, and its libraries' warnings, through the one handler."""
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
