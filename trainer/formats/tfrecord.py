"""TFRecord files of `tf.train.Example` are read into cells here. Every feature comes as a list, of any length.

A record is its length (8 bytes), a checksum of that (4), its data, and a checksum of the data (4).
"""

import struct
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from trainer import limits
from trainer.compression import check_stream
from trainer.errors import InputError
from trainer.formats.arrays import usual
from trainer.formats.cells import CHUNK_BYTES, Cells
from trainer.formats.names import candidates
from trainer.formats.streams import Content, opened
from trainer.tensorflow_import import tf

_DTYPES = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}
_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
_RECORD_BYTES = 16 * limits.LINE_CHARACTERS


class RecordTable:
    """A RecordTable is the `OpenFile` of a TFRecord file.

    It does not use TensorFlow's reader, which puts no bound on a record's size or on inflation.
    """

    def __init__(self, path: Content, url: str, wanted: Collection[str]) -> None:
        self._path, self._url = path, url
        self._kinds: dict[str, str | None] = {}
        # A record may leave out a feature, or its kind, so the search goes on until all are known.
        for line, records in read_records(path, url, CHUNK_BYTES >> 6, CHUNK_BYTES):
            self._learn(line, records)
            found = candidates(self.names, wanted)
            kinds = list(self._kinds.values())
            if len(found) == len(wanted) and all(kinds[places[0]] for places in found.values()):
                break
            if len(self._kinds) > limits.COLUMNS:
                break

    @property
    def names(self) -> list[str]:
        """The names of the features in the records that were searched for the wanted columns."""
        return list(self._kinds)

    def _learn(self, line: int, records: list[bytes]) -> None:
        """Note the name and the kind of each feature in these records."""
        # Messages laid end to end parse as one, with the last feature of each name.
        merged = self._features(line, records)
        for name in sorted(merged):
            kind = self._kinds.get(name) or merged[name].WhichOneof("kind")
            self._kinds[name] = kind
        if len(records) > 1 and not all(self._kinds[name] for name in merged):
            for place, record in enumerate(records):
                if not all(self._kinds[name] for name in merged):
                    self._learn(line + place, [record])

    def _features(self, line: int, records: list[bytes]) -> Any:
        try:
            return tf.train.Example.FromString(b"".join(records)).features.feature
        except DecodeError:
            if len(records) > 1:
                for place, record in enumerate(records):
                    self._features(line + place, [record])
            raise InputError(f"{self._url}, record {line}: this is not a tf.train.Example.") from None

    def cells(self, columns: Mapping[str, int], numbers: Collection[str] = ()) -> Iterator[Cells]:
        """Yield the cells of these features, with the records' numbers in place of lines."""
        names = self.names
        keys = {name: names[place] for name, place in columns.items()}
        specs = {key: tf.io.RaggedFeature(_DTYPES[self._kinds[key] or "bytes_list"]) for key in keys.values()}
        for line, records in read_records(self._path, self._url, CHUNK_BYTES, max(1, CHUNK_BYTES // (len(specs) + 1))):
            try:
                with tf.device("CPU"):
                    parsed = tf.io.parse_example(records, specs) if specs else {}
            except tf.errors.InvalidArgumentError:
                raise self._unparsable(line, records, specs) from None
            cut = {name: usual(_lists(parsed[key]), self._url, name) for name, key in keys.items()}
            yield Cells(np.arange(line, line + len(records)), cut)

    def _unparsable(self, line: int, records: list[bytes], keys: Collection[str]) -> InputError:
        for number, record in enumerate(records, line):
            for key, feature in self._features(number, [record]).items():
                if key in keys and (kind := feature.WhichOneof("kind")) not in (None, self._kinds[key]):
                    return InputError(
                        f"{self._url}, record {number}: the feature {key!r} is a {kind} here and a "
                        f"{self._kinds[key]} in other records; write it as one kind."
                    )
        return InputError(f"{self._url}, from record {line}: these are not tf.train.Example records.")


def _lists(ragged: Any) -> pa.Array:
    items = pa.array(ragged.values.numpy(), pa.binary() if ragged.dtype == tf.string else None)
    return pa.ListArray.from_arrays(ragged.row_splits.numpy(), items)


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
