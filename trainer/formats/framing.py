"""The records of a TFRecord file are found and verified here.

A record is its length (8 bytes), a checksum of that (4), its data, and a checksum of the data (4).
"""

import struct
from collections.abc import Iterator

import google_crc32c

from trainer import limits
from trainer.compression import check_stream
from trainer.errors import InputError
from trainer.formats.streams import Content, opened

_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
_RECORD_BYTES = 16 * limits.LINE_CHARACTERS


def _checksum(data: bytes) -> int:
    """Return the masked CRC-32C that TFRecord stores."""
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _is_head(data: bytes) -> bool:
    """Say whether these bytes are a record's length followed by its correct checksum."""
    return len(data) == _HEAD.size and _HEAD.unpack(data)[1] == _checksum(data[:8])


def read_records(content: Content, url: str, most_bytes: int, most_records: int) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the verified records in runs, each with the number of its first record, counted from 1."""
    with opened(content, url, may_be_gzip=False) as stored:
        compressed = not _is_head(stored.read(_HEAD.size))  # a length can look like gzip's signature
    first, size, records = 1, 0, list[bytes]()
    with opened(content, url, may_be_gzip=compressed) as file:
        while head := file.read(_HEAD.size):
            number = first + len(records)
            length = _length(head, url, number)
            record = file.read(length)
            if file.read(_TAIL.size) != _TAIL.pack(_checksum(record)):
                raise _damaged(url, number)
            records.append(record)
            size += _HEAD.size + length
            if size >= most_bytes or len(records) == most_records:
                check_stream(url, file)
                yield first, records
                first, size, records = number + 1, 0, []
    if records:
        yield first, records


def _length(head: bytes, url: str, number: int) -> int:
    """Return the length that a record's head states, unless that is damaged or over the limit."""
    if not _is_head(head):
        raise _damaged(url, number)
    length: int = _HEAD.unpack(head)[0]
    if length > _RECORD_BYTES:
        raise InputError(
            f"{url}, record {number}: it has {length:,} bytes, "
            f"and the limit is {_RECORD_BYTES:,}; leave out its large features."
        )
    return length


def _damaged(url: str, number: int) -> InputError:
    return InputError(
        f"{url}, record {number}: the file is damaged, cut off, or not a TFRecord file (plain or GZIP); write it again."
    )
