"""The records of a TFRecord file are found and verified here, a block at a time.

A record is its length (8 bytes), a checksum of that (4), its data, and a checksum of the data (4).
"""

import struct
from collections.abc import Iterator

import google_crc32c
import numpy as np
import pyarrow as pa

from trainer import limits
from trainer.codec import Array
from trainer.compression import check_stream
from trainer.errors import InputError
from trainer.formats.streams import Content, opened

_HEAD = struct.Struct("<QI")
_RECORD_BYTES = 16 * limits.LINE_CHARACTERS
_MASK = 0xA282EAD8
_ONES = 0xFFFFFFFF
# A checksum is linear, so that of a length follows from those of its four low bytes, each alone.
_OF_ZERO = google_crc32c.value(bytes(8))
_OF_BYTES = _OF_ZERO ^ np.array(
    [[google_crc32c.value(struct.pack("<Q", byte << 8 * place)) for byte in range(256)] for place in range(4)],
    np.uint32,
)


def _checksum(data: bytes) -> int:
    """Return the masked CRC-32C that TFRecord stores."""
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + _MASK) & _ONES


def _unmasked(stored: Array) -> Array:
    """Return the plain CRC-32C of each stored checksum."""
    turned = stored - np.uint32(_MASK)
    return np.asarray((turned << 15) | (turned >> 17))


def _is_head(data: bytes) -> bool:
    """Say whether these bytes are a record's length followed by its correct checksum."""
    return len(data) == _HEAD.size and _HEAD.unpack(data)[1] == _checksum(data[:8])


def _words(block: bytes | bytearray) -> Array:
    """Return a view of the little-endian 32-bit number that starts at each byte."""
    return np.ndarray(len(block) - 3, "<u4", block, strides=(1,))


def _bounds(block: bytes) -> Array:
    """Return the offset of each whole record from the block's start on, and then the end of the last one."""
    if len(block) < _HEAD.size:
        return np.zeros(1, np.int64)
    words = _words(block)
    heads = np.flatnonzero(words[4:-4] == 0)  # the high half of a length
    lengths = words[heads]
    checksums = np.bitwise_xor.reduce([_OF_BYTES[place, (lengths >> 8 * place) & 255] for place in range(4)]) ^ _OF_ZERO
    ends = heads + _HEAD.size + lengths + 4
    whole = (checksums == _unmasked(words[heads + 8])) & (lengths <= _RECORD_BYTES) & (ends <= len(block))
    heads, ends = heads[whole], ends[whole]
    if not len(heads) or heads[0]:
        return np.zeros(1, np.int64)
    # Data can hold what looks like a record, so follow the chain from the first, by steps that double.
    stop, following = len(heads), heads.searchsorted(ends)
    steps = np.append(np.where(np.append(heads, -1)[following] == ends, following, stop), stop)
    chain = np.zeros(1, np.int64)
    while chain[-1] != stop:
        chain, steps = np.append(chain, steps[chain]), steps[steps]
    return np.append(0, ends[chain[chain != stop]])


def _are_intact(block: bytes, bounds: Array) -> bool:
    """Say whether the data of all records matches their checksums, with a single CRC over the block.

    Data followed by its CRC, with the first and last 32 bits inverted, adds nothing to a running CRC. Nor do the zeros
    that are put in place of the records' heads.
    """
    words = _words(joined := bytearray(block[: bounds[-1]]))
    tails = bounds[1:] - 4
    words[tails] = ~_unmasked(words[tails])
    words[bounds[:-1] + _HEAD.size] ^= np.uint32(_ONES)
    for offset in (0, 4, 8):
        words[bounds[:-1] + offset] = 0
    return bool(google_crc32c.extend(_ONES, bytes(joined)) == _ONES)


def read_records(content: Content, url: str, most_bytes: int, most_records: int) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the verified records in runs, each with the number of its first record, counted from 1."""
    with opened(content, url, may_be_gzip=False) as stored:
        compressed = not _is_head(stored.read(_HEAD.size))  # a length can look like gzip's signature
    number, rest, awaited = 1, b"", 0
    with opened(content, url, may_be_gzip=compressed) as file:
        while more := file.read(max(most_bytes, awaited)):
            check_stream(url, file)
            bounds = _bounds(block := rest + more)
            if len(bounds) > 1:
                cuts = np.stack([bounds[:-1] + _HEAD.size, bounds[1:] - 4], 1).ravel().astype(np.int32)
                pieces = pa.BinaryArray.from_buffers(
                    pa.binary(), len(cuts) - 1, [None, *map(pa.py_buffer, (cuts, block))]
                )
                records = pieces[::2].to_numpy(zero_copy_only=False).tolist()
                if not _are_intact(block, bounds):
                    stated = _words(block)[bounds[1:] - 4]
                    raise _damaged(url, number + int(np.argmax(stated != list(map(_checksum, records)))))
                for first in range(0, len(records), most_records):
                    yield number + first, records[first : first + most_records]
            number, rest = number + len(bounds) - 1, block[bounds[-1] :]
            awaited = _awaited(rest, url, number)
    if rest:
        raise _damaged(url, number)


def _awaited(start: bytes, url: str, number: int) -> int:
    """Return how many bytes the record that begins with `start` still lacks, or 0 if its length is not yet known."""
    if len(start) < _HEAD.size:
        return 0
    if not _is_head(start[: _HEAD.size]):
        raise _damaged(url, number)
    length: int = _HEAD.unpack_from(start)[0]
    if length > _RECORD_BYTES:
        raise InputError(
            f"{url}, record {number}: it has {length:,} bytes, "
            f"and the limit is {_RECORD_BYTES:,}; leave out its large features."
        )
    return _HEAD.size + length + 4 - len(start)


def _damaged(url: str, number: int) -> InputError:
    return InputError(
        f"{url}, record {number}: the file is damaged, cut off, or not a TFRecord file (plain or GZIP); write it again."
    )
