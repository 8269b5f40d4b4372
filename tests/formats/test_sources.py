"""Python objects as a job's rows, and as a dataset without a job."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from tests.support.readers import gathered, read_source, reading_of
from trainer.errors import InputError
from trainer.formats.as_dataset import rows_dataset
from trainer.tensorflow_import import tf

KINDS = {"a": "number", "b": "category", "y": "number"}
COLUMNS = {"a": [1.5, np.nan], "b": [7, 8], "y": [0, 1]}
X, Y = np.array([[1.5, 7], [np.nan, 8]]), np.array([0, 1])


def read(source, kinds=KINDS, **settings):
    reading = reading_of(kinds, **settings)
    return gathered(read_source(source, reading, [name for name in kinds if name != "y"], ["y"]), reading)


@pytest.mark.parametrize(
    "source",
    [
        COLUMNS,
        {"A": ["1.5", None], "b": [7.0, "8"], "y": np.array([False, True])},
        {name: tf.constant(values) for name, values in COLUMNS.items()},
        (X, Y),
        (X.tolist(), Y[:, None]),
        (np.array([[1.5, "7"], [None, "8"]], object), pd.Series(Y)),
        (pd.DataFrame(COLUMNS)[["b", "a"]], Y),
        pd.DataFrame(COLUMNS).astype({"b": "category", "y": "Int64"}),
        pd.DataFrame(COLUMNS).set_index("b"),
        lambda: iter([{"a": 1.5, "b": "7", "y": 0}, {"b": "8", "y": 1}]),
        lambda: iter([(1.5, "7", 0), (None, "8", 1)]),
        lambda: zip(X, Y, strict=True),
        lambda: iter([((1.5, "7"), 0), ((None, "8"), 1)]),
        lambda: (pd.DataFrame(COLUMNS)[at : at + 1] for at in (0, 1)),
    ],
)
def test_every_kind_of_source_gives_the_same_rows(source):
    rows = read(source)
    assert (rows.values, rows.lines) == ({"a": [1.5, None], "b": ["7", "8"], "y": [0, 1]}, [1, 2])


@pytest.mark.parametrize("name", ["day", None])
def test_a_datetime_index_is_the_time(name):
    frame = pd.DataFrame(COLUMNS, index=pd.date_range("2020-01-01", periods=2, name=name))
    assert read(frame, time=["day"]).time == [datetime(2020, 1, 1), datetime(2020, 1, 2)]


@pytest.mark.parametrize("make", [list, tf.ragged.constant, lambda lists: [np.array(each) for each in lists]])
def test_uneven_lists(make):
    lists, kinds = [[4.0, 0.0], [], [1.0]], {"a": "number_list", "y": "number"}
    assert read({"a": make(lists), "y": [1, 2, 3]}, kinds)["a"] == lists
    assert read((make(lists), [1, 2, 3]), kinds)["a"] == lists


def test_a_generator_may_reuse_its_dict():
    def rows():
        row = {"b": "x", "y": 0}
        for number in range(3000):
            row["a"] = number
            yield row

    assert read(rows)["a"] == list(range(3000))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": [1], "b": [1, 2], "y": [1]}, "different lengths"),
        ({"a": [1], "y": [1]}, "no column 'b'"),
        ({"a": 1, "b": [1], "y": [1]}, "one for each row"),
        ((np.ones((2, 3)), Y), "x has 3 columns, and the job names 2: a, b"),
        (iter([]), "generator function itself"),
        ("data.csv", "is of type str"),
    ],
)
def test_a_wrong_source_is_explained(source, message):
    with pytest.raises(InputError, match=message):
        read(source)


def plain(dataset):
    def listed(values):
        return values.to_list() if isinstance(values, tf.RaggedTensor) else np.asarray(values).tolist()

    return [tf.nest.map_structure(listed, row) for row in dataset]


UNEVEN = [{"n": [1, 2], "words": [b"a"], "s": b" NA "}, {"n": [], "words": [b"b", b"c"], "s": b""}]


@pytest.mark.parametrize(
    "source",
    [
        {"n": [[1, 2], []], "words": [["a"], ["b", "c"]], "s": [" NA ", None]},
        pd.DataFrame(UNEVEN),
        lambda: iter(UNEVEN),
    ],
)
def test_without_a_job_rows_come_as_they_are(source):
    dataset = rows_dataset(source)
    assert plain(dataset.repeat(2).take(3)) == [*UNEVEN, UNEVEN[0]]
    assert plain(dataset.map(lambda row: tf.reduce_sum(row["n"]))) == [3, 0]
    for batched in (dataset.batch(2), dataset.map(lambda row: row).ragged_batch(2)):
        assert next(iter(batched))["n"].to_list() == [[1, 2], []]


@pytest.mark.parametrize("generated", [False, True])
def test_tuples_stay_tuples_and_even_lists_batch_densely(generated):
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    source = (lambda: zip(x, "abc", strict=True)) if generated else (x, ["a", "b", "c"])
    inputs, labels = next(iter(rows_dataset(source).batch(3)))
    assert (inputs.dtype, inputs.numpy().tolist()) == (tf.float32, x.tolist())
    assert labels.numpy().tolist() == [b"a", b"b", b"c"]


@pytest.mark.parametrize("rows", [[["a", "1"], ["b", "2"]], [["a"], ["b", "2"]]])
def test_rows_of_strings_are_vectors(rows):
    for source in (rows, lambda: iter(rows)):
        joined = rows_dataset(source).map(lambda row: tf.strings.reduce_join(row, separator="-"))
        assert plain(joined) == ["-".join(row).encode() for row in rows]


def test_an_endless_generator_is_read_as_needed():
    def count():
        number = 0
        while True:
            yield {"n": (number := number + 1), "day": datetime(2020, 1, 2)}

    assert plain(rows_dataset(count).skip(1500).take(1)) == [{"n": 1501, "day": b"2020-01-02 00:00:00"}]
