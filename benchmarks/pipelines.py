"""These are tf.data pipelines as people write them by hand. Each yields batches of the same form as shardfit's."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv

from benchmarks.generated import BATCH, FEATURES, LENGTH, STATIC
from trainer.tensorflow_import import keras, tf

_VALUES = len(FEATURES) + len(STATIC) + 1
_SELECTED = list(range(2, 2 + _VALUES))


def _example(windows: Any) -> tuple[dict[str, Any], Any]:
    inputs = {"features": windows[:, :, : len(FEATURES)], "static": windows[:, -1, len(FEATURES) : -1]}
    return inputs, windows[:, -1:, -1:]


def recipe(files: list[str]) -> Any:
    """Return the usual tf.data recipe, which is made of CsvDataset, window, flat_map and filter."""

    def windows(path: Any) -> Any:
        rows = tf.data.experimental.CsvDataset(path, [np.nan] * _VALUES, header=True, select_cols=_SELECTED)
        cut = rows.map(lambda *cells: tf.stack(cells)).window(LENGTH, shift=1, drop_remainder=True)
        return cut.flat_map(lambda window: window.batch(LENGTH)).filter(
            lambda window: tf.reduce_all(tf.math.is_finite(window))
        )

    mixed = tf.data.Dataset.from_tensor_slices(files).interleave(windows, 8, num_parallel_calls=tf.data.AUTOTUNE)
    return mixed.shuffle(2048).batch(BATCH).map(_example).prefetch(tf.data.AUTOTUNE)


def from_array(files: list[str]) -> Any:
    """Return a pipeline that calls `keras.utils.timeseries_dataset_from_array` on each file."""
    datasets = []
    for path in files:
        rows = np.column_stack(pyarrow.csv.read_csv(Path(path)).columns[2:]).astype(np.float32)
        datasets.append(keras.utils.timeseries_dataset_from_array(rows, None, LENGTH, batch_size=BATCH, shuffle=True))
    return tf.data.Dataset.sample_from_datasets(datasets).map(_example).prefetch(tf.data.AUTOTUNE)


def expert(files: list[str], over_window: int = len(FEATURES)) -> Any:
    """Return a tuned pipeline that parses each file once, caches it in memory and gathers whole batches.

    It does less than shardfit: ids and times are not parsed or checked, the scaling is given, and each batch comes from
    one file.
    """
    center, scale = tf.zeros(_VALUES) + 0.5, tf.ones(_VALUES) * 2

    def parsed(path: Any) -> tuple[Any, ...]:
        lines = tf.strings.split(tf.io.read_file(path), "\n")[1:-1]
        rows = (tf.stack(tf.io.decode_csv(lines, [np.nan] * _VALUES, select_cols=_SELECTED), 1) - center) / scale
        holes = tf.pad(tf.cumsum(tf.cast(tf.reduce_any(tf.math.is_nan(rows), 1), tf.int32)), [[1, 0]])
        ends = tf.cast(tf.where(holes[LENGTH:] == holes[:-LENGTH])[:, 0], tf.int32) + LENGTH - 1
        return rows[:, :over_window], rows[:, over_window:-1], rows[:, None, -1:], ends

    def batches(features: Any, static: Any, target: Any, ends: Any) -> Any:
        ends, back = tf.random.shuffle(ends), tf.range(1 - LENGTH, 1)

        def gathered(first: Any) -> tuple[dict[str, Any], Any]:
            last = ends[first : first + BATCH]
            inputs = {"features": tf.gather(features, last[:, None] + back)}
            inputs |= {"static": tf.gather(static, last)} if static.shape[1] else {}
            return inputs, tf.gather(target, last)

        return tf.data.Dataset.range(0, tf.size(ends, tf.int64), BATCH, output_type=tf.int32).map(gathered)

    cached = tf.data.Dataset.from_tensor_slices(files).map(parsed).cache()
    return cached.shuffle(len(files)).interleave(batches, 8).prefetch(16)
