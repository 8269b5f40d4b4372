"""These errors reach the user as one message without a traceback, and each has its exit status."""

import difflib
import errno
import os
from collections.abc import Iterable


class ShardfitError(Exception):
    """A ShardfitError is a failure whose message explains it fully, so no traceback is shown."""

    exit_status = 1
    on_all_workers = False  # whether all have raised it at the same point, and so are still in step


class InputError(ShardfitError, ValueError):
    """The job file or the data is wrong, so a retry is useless."""

    exit_status = 2


class AccessError(InputError):
    """A store denies this user access, so it is unknown whether the file exists."""


class DivergedError(InputError):
    """A loss or a weight is no longer finite."""


class RetryableError(ShardfitError):
    """The run was interrupted, or lost a peer or its storage: run it again."""

    exit_status = 75


def error_named(name: str, message: str) -> ShardfitError:
    """Return the error that another process reported by the name of its class and its message."""
    kinds = [ShardfitError]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return next((kind for kind in kinds if kind.__name__ == name), ShardfitError)(message)


def out_of_resources(error: BaseException) -> ShardfitError | None:
    """Return a clear error if `error` means that disk or memory ran out, and otherwise None.

    It goes by the message, since libraries pass on the system's text but not its error code.
    """
    text = str(error).strip().rpartition("\n")[2][-300:]
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return RetryableError(f"The disk is full ({text}). Free some space, or point TMPDIR at a larger disk.")
    if os.strerror(errno.EFBIG) in str(error):
        return RetryableError(f"A file is too large to write ({text}). Raise `ulimit -f`, then run again.")
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return InputError("The model or a step does not fit in memory; lower train.batch_size or model.units.")
    return None


def check_format(stored: int, known: int, url: str) -> None:
    """Raise an error if a stored file's format version is newer than this release can read."""
    if stored > known:
        raise ShardfitError(f"{url} has format {stored}, and this release reads up to {known}. Upgrade shardfit.")


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return ` Did you mean 'x'?` for the nearest known word, or an empty string if none is near."""
    spelled = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), spelled, n=1)
    return f" Did you mean {spelled[near[0]]!r}?" if near else ""
