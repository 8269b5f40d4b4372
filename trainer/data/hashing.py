"""These functions hash whole columns. They decide splits and orders, so they must never change between releases."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array


def mix(values: Array) -> Array:
    """Return a hash of each integer, by SplitMix64's output function. No two integers have the same hash."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _of_runs(items: Array, offsets: Array) -> Array:
    """Return one hash for each run of hashed items, sensitive to their order."""
    lengths = np.diff(offsets)
    places = np.arange(len(items)) - np.repeat(offsets[:-1], lengths)
    sums = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(mix(items + (places.astype(np.uint64) << np.uint64(8))), out=sums[1:])
    return mix(sums[offsets[1:]] - sums[offsets[:-1]])


def of_column(column: pa.Array) -> Array:
    """Return a uint64 for each value. A missing text hashes as the empty one."""
    if pa.types.is_string(column.type):
        coded = pc.dictionary_encode(column.fill_null(""))
        texts = coded.dictionary
        if not len(texts):
            return np.zeros(0, np.uint64)
        offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1)
        data = np.frombuffer(texts.buffers()[2] or b"", np.uint8, offsets[-1])
        hashes: Array = _of_runs(data, offsets)[coded.indices.to_numpy()]
        return hashes
    if pa.types.is_list(column.type):
        offsets = column.offsets.to_numpy()
        return _of_runs(of_column(column.flatten()), offsets - offsets[0])
    values = column.to_numpy()
    if values.dtype == np.float32:  # one spelling each for NaN and for zero
        values = np.where(np.isnan(values), np.float32("nan"), values + np.float32(0)).view(np.uint32)
    return mix(values)


def of_texts(texts: list[str]) -> Array:
    """Return a uint64 for each text."""
    return of_column(pa.array(texts, pa.string()))


def of_rows(columns: Mapping[str, pa.Array]) -> Array:
    """Return a uint64 for each row, whatever the order of the columns."""
    salts = of_texts(list(columns))
    hashes = (mix(of_column(column) ^ salt) for column, salt in zip(columns.values(), salts, strict=True))
    return mix(sum(hashes, np.zeros(1, np.uint64)))


def of_places(keys: Array, times: Array) -> Array:
    """Return a uint64 for each pair of a key and a time."""
    return mix(keys + mix(times))


def permutation(count: int, *seeds: int) -> Array:
    """Return a shuffle of range(count) that depends on nothing but its arguments."""
    state = np.zeros(1, np.uint64)
    for seed in seeds:
        state = mix(state + np.uint64(seed))
    return np.argsort(mix(np.arange(count, dtype=np.uint64) + state))


def sample(total: int, most: int, seed: int) -> Array:
    """Return at most `most` ascending numbers below `total`, by drawing one from each of that many equal ranges.

    A fixed stride would fall in step with the series, and take the same example of each.
    """
    edges = np.round(np.linspace(0, total, min(max(most, 1), total) + 1)).astype(np.uint64)
    draws = mix(edges[:-1] + mix(np.array([seed])))
    return np.asarray(edges[:-1] + draws % np.diff(edges), np.int64)
