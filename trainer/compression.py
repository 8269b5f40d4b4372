"""Gzip files are recognised by their content, and refused if they inflate past the limit."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from trainer import limits
from trainer.errors import InputError

SIGNATURE = b"\x1f\x8b\x08"


def is_gzip(file: IO[bytes]) -> bool:
    """Say whether a file begins with gzip's signature, and rewind it."""
    start = file.read(len(SIGNATURE))
    file.seek(0)
    return start == SIGNATURE


@contextmanager
def inflated(file: IO[bytes], url: str) -> Iterator[IO[bytes]]:
    """Yield a file's content, inflated if it is gzip. The name is no guide, since a download may have inflated it."""
    try:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if is_gzip(file) else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{url} is a damaged or cut-off gzip file ({error}); write it again.") from None


def check_inflation(url: str, size: int, inflated_size: int) -> None:
    """Raise InputError if `size` stored bytes inflate to more than the limit allows."""
    if inflated_size > max(limits.INFLATION_FREE_BYTES, limits.INFLATION * size):
        raise InputError(
            f"{url} inflates to more than {limits.INFLATION} times its size, which is the limit; "
            "if that is meant, store it uncompressed."
        )


def check_stream(url: str, file: IO[bytes] | gzip.GzipFile) -> None:
    """Check the inflation of the part of a gzip file read so far, so that a refusal comes early."""
    if isinstance(file, gzip.GzipFile):
        check_inflation(url, cast(IO[bytes], file.fileobj).tell(), file.tell())
