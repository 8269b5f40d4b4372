"""Parquet and TFRecord files give what the same table gives as CSV."""

import gzip
import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.readers import read_path, read_text
from trainer.errors import InputError
from trainer.formats.tfrecord import read_records
from trainer.tensorflow_import import tf

CSV = """id,day,x,kind,scores,tags
7,2020-01-01,1.5,3,"[1, 2]","['a', 'é']"
8,2020-01-02,-9999,,[],[]
8,2020-01-03,,10000000000,[3],['b']
"""
KINDS = {"x": "number", "kind": "category", "scores": "number_list", "tags": "category_list"}
SETTINGS = {"series": ["id"], "time": ["day"], "missing": [-9999], "recode": {"tags": {"b": "c"}}}
EXPECTED = {
    "x": [1.5, None, None],
    "kind": ["3", None, "10000000000"],
    "scores": [[1, 2], [], [3]],
    "tags": [["a", "é"], [], ["c"]],
}


def assert_is_the_table(rows):
    assert (rows.values, rows.series, rows.bad) == (EXPECTED, ["7", "8", "8"], [])
    assert rows.time == [datetime(2020, 1, day) for day in (1, 2, 3)]


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        if values:
            kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}[type(values[0])]
            getattr(feature, kind).value.extend(values)
    return message.SerializeToString()


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def test_csv(tmp_path):
    assert_is_the_table(read_text(tmp_path, CSV, KINDS, **SETTINGS))


@pytest.mark.parametrize(
    "other_types",
    [
        {},
        {
            "id": pa.array(["7", "8", "8"]).dictionary_encode(),
            "day": pa.array([datetime(2020, 1, day) for day in (1, 2, 3)], pa.timestamp("ns", "Asia/Tokyo")),
            "x": [Decimal("1.50"), Decimal("-9999.00"), None],
            "kind": [Decimal("3.00"), None, Decimal("10000000000.00")],
            "tags": pa.array([["a", "é"], None, ["b"]], pa.large_list(pa.large_string())),
        },
        {"day": [20200101, 20200102, 20200103], "x": ["1.5", "-9999", "NA"], "scores": ["[1,2]", None, "3"]},
    ],
)
def test_parquet(tmp_path, other_types):
    columns = {
        "id": [7, 8, 8],
        "day": [date(2020, 1, day) for day in (1, 2, 3)],
        "x": [1.5, -9999, None],
        "kind": [3.0, float("nan"), 1e10],
        "scores": [[1, 2], None, [3]],
        "tags": [["a", "é"], [], ["b"]],
        "unread": [{"a": 1}] * 3,
    }
    pq.write_table(pa.table(columns | other_types), path := tmp_path / "f.Parquet", row_group_size=2)
    assert_is_the_table(rows := read_path(path, KINDS, **SETTINGS))
    assert rows.lines == [1, 2, 3]


def test_parquet_faults(tmp_path):
    pq.write_table(pa.table({"x": [{"a": 1}], "b": [b"\xff"]}), path := tmp_path / "f.parquet")
    for name, message in {"x": "cannot read values of type struct", "b": "UTF-8", "y": "no column 'y'"}.items():
        with pytest.raises(InputError, match=message):
            read_path(path, {name: "category"})
    with pytest.raises(InputError, match=r"cut\.parquet is damaged"):
        read_text(tmp_path, path.read_bytes()[:-20], {"x": "number"}, "cut.parquet")


@pytest.mark.parametrize(("name", "compression"), [("f.tfrecord", ""), ("f.tfrecord.gz", "GZIP")])
def test_tfrecord(tmp_path, name, compression):
    records = [
        example(id=[7], day=[b"2020-01-01"], x=[1.5], kind=[3], scores=[1, 2], tags=[b"a", "é".encode()]),
        example(id=[8], day=[b"2020-01-02"], x=[-9999.0], scores=[], image=[b"\xff"]),
        example(id=[8], day=[b"2020-01-03"], x=[], kind=[10**10], scores=[3], tags=[b"b"]),
    ]
    assert_is_the_table(read_path(write_records(tmp_path / name, records, compression), KINDS, **SETTINGS))


def test_a_feature_may_first_appear_late_and_hold_too_many_values(tmp_path):
    records = [example(pad=[b"a" * 1000])] * 100 + [example(x=[1.0]), example(x=[1.0, 2.0])]
    rows = read_path(write_records(tmp_path / "f.tfrecord", records), {"x": "number"})
    assert rows["x"] == [None] * 100 + [1]
    assert rows.bad[0].line == 102 and "number_list" in rows.bad[0].problem


def test_tfrecord_faults(tmp_path):
    def stored(*records):
        return write_records(tmp_path / "source", records).read_bytes()

    whole = stored(example(x=[1.0]), example(x=[2.0]))
    faults = {
        whole[:-3]: "record 2: the file is damaged",
        whole[:20] + b"?" + whole[21:]: "record 1: the file is damaged",
        gzip.compress(whole)[:-12]: "cut-off gzip",
        b"x\n1\n": "not a TFRecord file",
        stored(example(x=[1.0]), b"\xff\xff"): "record 2: this is not a tf.train.Example",
        stored(example(x=[1.0]), example(x=[1])): "write it as one kind",
        stored(example(y=[1.0])): "no column 'x'",
        gzip.compress(stored(bytes(17 << 20)), 1): "the limit is 16,777,216",
        gzip.compress(stored(example(x=[1.0], pad=[bytes(1 << 20)]))) * 80: "inflates to more than",
    }
    for content, message in faults.items():
        with pytest.raises(InputError, match=message):
            read_text(tmp_path, content, {"x": "number"}, "f.tfrecord")


def test_records_are_those_that_tensorflow_wrote_and_every_flipped_bit_is_noticed(tmp_path):
    chance = random.Random(0)
    nested = write_records(tmp_path / "inner", [b"a", b""]).read_bytes()
    records = [chance.choice([chance.randbytes(n), bytes(n), nested]) for n in chance.choices([0, 1, 3, 40], k=60)]
    whole = write_records(tmp_path / "outer", records).read_bytes()
    for block in (7, 100, 10_000):
        runs = list(read_records(whole, "f", block, 5))
        assert [pair for first, run in runs for pair in enumerate(run, first)] == list(enumerate(records, 1))
    owners = [number for number, record in enumerate(records, 1) for _ in range(len(record) + 16)]
    for place in chance.sample(range(len(whole)), 300):
        damaged = whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :]
        with pytest.raises(InputError, match=f"record {owners[place]}: the file is damaged"):
            list(read_records(damaged, "f", 1000, 99))
