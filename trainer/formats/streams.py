"""This module opens a file, inflates it if it is gzip, and cuts its text into blocks of whole lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

import numpy as np

from trainer import limits
from trainer.compression import check_stream, inflated
from trainer.errors import InputError
from trainer.formats.cells import CHUNK_BYTES, Mask

Content = Path | bytes  # a file on this machine, or its bytes
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"PAR1\x15": "Parquet; give it the suffix .parquet",
}


@contextmanager
def opened(content: Content, url: str, may_be_gzip: bool = True) -> Iterator[IO[bytes]]:
    """Yield a file or bytes as a binary stream, inflated if they are gzip and `may_be_gzip` allows it."""
    with (
        io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb") as file,
        inflated(file, url) if may_be_gzip else nullcontext(file) as plain,
    ):
        yield plain


def line_ends(text: bytes) -> Mask:
    """Return a mask of the bytes that end a line break, which is LF, CR LF or CR."""
    codes = np.frombuffer(text, np.uint8)
    ends: Mask = codes == ord("\n")
    if b"\r" in text:
        returns = codes == ord("\r")
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return ends


def count_lines(text: bytes) -> int:
    """Return the number of line breaks in the text."""
    return int(np.count_nonzero(line_ends(text)))


def too_long(url: str, line: int) -> InputError:
    """Return the error for a row that is over the limit of length."""
    return InputError(
        f"{url}, line {line}: the row is over the limit of {limits.LINE_CHARACTERS:,} characters; "
        "check that the file is CSV and that each quote is closed."
    )


def text_blocks(content: Content, url: str, encoding: str, skip_rows: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the text below its first `skip_rows` lines, as blocks of UTF-8 that end with a line break.

    Each comes with the number of its first line, and its count of lines.
    """
    line = 1
    with opened(content, url) as file:
        first = file.read(5)
        file.seek(0)
        for signature, what in _OTHER_FORMATS.items():
            if first.startswith(signature):
                raise InputError(f"{url} is not CSV but {what}.")
        # Undecodable bytes become lone surrogates, which fail below at a known place.
        reader = io.TextIOWrapper(file, encoding=encoding, errors="surrogateescape", newline="")
        while True:
            try:
                text = reader.read(CHUNK_BYTES) + reader.readline(limits.LINE_CHARACTERS + 2)
            except UnicodeError:
                raise _not_text(url, line, encoding) from None
            if not text:
                return
            check_stream(url, file)
            block = _encoded(text, url, line, encoding)
            count = count_lines(block)
            skipped = max(skip_rows + 1 - line, 0)
            if skipped < count:
                start = np.flatnonzero(line_ends(block))[skipped - 1] + 1 if skipped else 0
                yield block[start:], line + skipped, count - skipped
            line += count


def _encoded(text: str, url: str, line: int, encoding: str) -> bytes:
    """Return the text as UTF-8 that ends with a line break. Refuse undecodable bytes, NULs and overlong lines."""

    def line_at(place: int) -> int:
        return line + count_lines(text[:place].encode(errors="replace"))

    try:
        block = text.encode()
    except UnicodeEncodeError as error:
        raise _not_text(url, line_at(error.start), encoding) from None
    if b"\0" in block:
        raise _not_text(url, line_at(text.index("\0")), encoding, "it holds a NUL character, so ")
    start = 0
    while len(text) - start > limits.LINE_CHARACTERS:
        stop = start + limits.LINE_CHARACTERS + 1
        end = text.rfind("\n", start, stop)
        if end < 0 and (end := text.rfind("\r", start, stop)) < 0:
            raise too_long(url, line_at(start))
        start = end + 1
    return block if block.endswith((b"\n", b"\r")) else block + b"\n"


def _not_text(url: str, line: int, encoding: str, sign: str = "") -> InputError:
    name = "UTF-8" if encoding == "utf-8-sig" else encoding
    return InputError(
        f"{url}, line {line}: {sign}this is not {name} text; save the file as UTF-8, "
        "or set data.encoding to what it is, such as cp1252 or utf-16."
    )
