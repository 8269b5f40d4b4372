"""SIGTERM and Ctrl-C: at once outside training, and at the next step within it."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from trainer.errors import RetryableError

requested = threading.Event()


def _install(handler: Callable[[int, object], None]) -> dict[int, object]:
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.signal(number, handler) for number in (signal.SIGTERM, signal.SIGINT)}


def interrupted() -> RetryableError:
    return RetryableError("Interrupted. Run again with the same run id to resume.")


def check() -> None:
    if requested.is_set():
        raise interrupted()


def stop_at_once() -> None:
    def handler(number: int, frame: object) -> None:
        if not requested.is_set():  # a second signal must not break into the clean-up
            requested.set()
            raise interrupted()

    _install(handler)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """A signal only sets `requested`. Enter this again after creating the strategy, which takes SIGTERM over."""
    before = _install(lambda number, frame: requested.set())
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)  # type: ignore[arg-type]
