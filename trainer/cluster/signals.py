"""SIGTERM and Ctrl-C stop a command at once or, during training, at the next step."""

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
    """Return the error with which a signal ends a run."""
    return RetryableError("Interrupted. Run again with the same run id to resume.")


def check() -> None:
    """Raise the error of an interruption if a signal has come."""
    if requested.is_set():
        raise interrupted()


def stop_at_once() -> None:
    """Make the first SIGTERM or Ctrl-C raise an error in the main thread."""

    def handler(number: int, frame: object) -> None:
        if not requested.is_set():  # a second signal must not break into the clean-up
            requested.set()
            raise interrupted()

    _install(handler)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Make a signal only set `requested` during the block, so that the caller can stop at a safe point.

    Enter this again after creating TensorFlow's strategy, which installs its own handler for SIGTERM.
    """
    before = _install(lambda number, frame: requested.set())
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)  # type: ignore[arg-type]
