"""TFRecord files of `tf.train.Example` to cells. Every feature comes as a list, of any length."""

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

_HEAD = struct.Struct("<QI")  # a record's length, and the checksum of that
_RECORD_BYTES = 16 * limits.LINE_CHARACTERS
_DTYPES = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _is_head(data: bytes) -> bool:
    return len(data) == _HEAD.size and _HEAD.unpack(data)[1] == _checksum(data[:8])


class RecordTable:
    """The records are cut here, since TensorFlow's reader puts no bound on their size or inflation."""

    def __init__(self, path: Content, url: str, wanted: Collection[str]) -> None:
        self._path, self._url = path, url
        self._kinds: dict[str, str | None] = {}
        # A record may leave out a feature, or its kind, so the search goes on until all are known.
        for line, records in self._runs(max(1, CHUNK_BYTES >> 6)):
            self._learn(line, records)
            found = candidates(self.names, wanted)
            kinds = list(self._kinds.values())
            if len(found) == len(wanted) and all(kinds[places[0]] for places in found.values()):
                break
            if len(self._kinds) > limits.COLUMNS:
                break

    @property
    def names(self) -> list[str]:
        return list(self._kinds)

    def _learn(self, line: int, records: list[bytes]) -> None:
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
        names = self.names
        keys = {name: names[place] for name, place in columns.items()}
        specs = {key: tf.io.RaggedFeature(_DTYPES[self._kinds[key] or "bytes_list"]) for key in keys.values()}
        for line, records in self._runs(CHUNK_BYTES, max(1, CHUNK_BYTES // (len(specs) + 1))):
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

    def _runs(self, most_bytes: int, most_records: int = CHUNK_BYTES) -> Iterator[tuple[int, list[bytes]]]:
        """Runs of records, each with the number of its first."""
        with opened(self._path, self._url, may_be_gzip=False) as stored:
            compressed = not _is_head(stored.read(_HEAD.size))
        line, held = 1, 0
        records: list[bytes] = []
        with opened(self._path, self._url, may_be_gzip=compressed) as file:
            while head := file.read(_HEAD.size):
                if not _is_head(head):
                    raise self._damaged(line + len(records))
                length = _HEAD.unpack(head)[0]
                if length > _RECORD_BYTES:
                    raise InputError(
                        f"{self._url}, record {line + len(records)}: it has {length:,} bytes, "
                        f"and the limit is {_RECORD_BYTES:,}; leave out its large features."
                    )
                record = file.read(length)
                if file.read(4) != _checksum(record).to_bytes(4, "little"):
                    raise self._damaged(line + len(records))
                records.append(record)
                held += length + _HEAD.size
                if held >= most_bytes or len(records) >= most_records:
                    check_stream(self._url, file)
                    yield line, records
                    line, held, records = line + len(records), 0, []
        if records:
            yield line, records

    def _damaged(self, line: int) -> InputError:
        return InputError(
            f"{self._url}, record {line}: the file is damaged, cut off, or not a TFRecord file "
            "(plain or GZIP); write it again."
        )


def _lists(ragged: Any) -> pa.Array:
    items = pa.array(ragged.values.numpy(), pa.binary() if ragged.dtype == tf.string else None)
    return pa.ListArray.from_arrays(ragged.row_splits.numpy(), items)
