"""All buckets share these timeouts and this retry loop."""

import math
import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from trainer.errors import InputError, RetryableError

T = TypeVar("T")

UPLOAD_CHUNK = 8 << 20  # The most that one request sends, and so holds in memory.
_BYTES_PER_TIMEOUT = 512 << 10


class DamagedTransferError(Exception):
    """A transfer arrived incomplete or damaged, so it is worth trying again."""


def is_passing(status: int) -> bool:
    """Say whether an HTTP status means that the server is busy or out of order, and so may serve a later request."""
    return status in (408, 429) or status >= 500


def patience() -> float:
    """Return the seconds for which a failing operation is retried: SHARDFIT_STORAGE_TIMEOUT, or 60."""
    text = os.environ.get("SHARDFIT_STORAGE_TIMEOUT") or "60"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"SHARDFIT_STORAGE_TIMEOUT={text!r} must be a positive number of seconds.")
    return seconds


def request_timeout(upload_size: int = 0) -> float:
    """Return the seconds to wait for one answer. An upload gets more for its size, since sending counts too."""
    return max(1.0, patience() / 3) * (1 + min(upload_size, UPLOAD_CHUNK) // _BYTES_PER_TIMEOUT)


def retry(
    what: str, operation: Callable[[], T], is_transient: Callable[[Exception], bool], cause: Callable[[Exception], str]
) -> T:
    """Run an operation that is safe to repeat, until it works, fails for good, or `patience` runs out."""
    seconds, deadline = patience(), None
    pause = min(0.25, seconds / 1000)
    while True:
        try:
            return operation()
        except Exception as error:
            if not (isinstance(error, DamagedTransferError) or is_transient(error)):
                raise
            deadline = deadline or time.monotonic() + seconds  # From the first failure, so long transfers are retried.
            if time.monotonic() >= deadline:
                raise RetryableError(
                    f"{what}: still failing after {seconds:g} s of retries ({cause(error)}). "
                    "Run again, or set SHARDFIT_STORAGE_TIMEOUT to wait longer."
                ) from error
        time.sleep(random.SystemRandom().uniform(0, pause))  # Not the caller's seeded generator.
        pause = min(2 * pause, seconds / 8)
