"""NumPy arrays become bytes here: JSON for the cache and for messages, and safetensors for weights.

Reading either form never runs code.
"""

import base64
import hashlib
import json
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

Array = NDArray[Any]
Weights = dict[str, Array]  # by name


def _encode(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {"\0array": [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if isinstance(value, pa.Table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(value)
        return {"\0table": base64.b64encode(sink.getvalue()).decode()}
    raise TypeError(f"cannot encode {type(value).__name__}")


def _decode(mapping: dict[str, Any]) -> object:
    if "\0table" in mapping:
        return pa.ipc.open_stream(base64.b64decode(mapping["\0table"])).read_all()
    if "\0array" not in mapping:
        return mapping
    dtype, shape, data = mapping["\0array"]
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)


def dumps(value: object) -> bytes:
    """Return a value as JSON, with any NumPy arrays and Arrow tables in it encoded as base64."""
    return json.dumps(value, default=_encode).encode()


def loads(data: bytes) -> Any:
    """Return the value that `dumps` encoded. Its arrays are read-only."""
    return json.loads(data, object_hook=_decode)


def digest(*values: object) -> str:
    """Return a hash of the values as 32 hex digits, the same in every process and release. They may be dataclasses."""

    def encode(value: object) -> object:
        return vars(value) if is_dataclass(value) else _encode(value)

    return hashlib.sha256(json.dumps(values, default=encode, sort_keys=True).encode()).hexdigest()[:32]


def dump_tensors(tensors: Weights, metadata: dict[str, str]) -> bytes:
    """Return the tensors and the metadata as the bytes of a safetensors file."""
    return safetensors.numpy.save({name: np.asarray(each, order="C") for name, each in tensors.items()}, metadata)


def load_tensors(data: bytes) -> tuple[Weights, dict[str, str]]:
    """Return the tensors and the metadata in the bytes of a safetensors file.

    The metadata is parsed here, since the library reads it only from a file on disk.
    """
    tensors = safetensors.numpy.load(data)
    return tensors, json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__", {})
