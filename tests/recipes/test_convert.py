"""`convert` writes plain TFRecord shards that the same job reads as it read the originals."""

import math

import pytest

from tests.support.readers import gathered, read_alone
from trainer import storage
from trainer.config import Job
from trainer.data.listing import list_files, reading_for
from trainer.errors import InputError
from trainer.recipes.convert import convert
from trainer.tensorflow_import import tf

CSV = """Date;hr;x;grade;kind;scores;tags;y;unused
13/01/2020;0;1,5;low; a ;[1, 2];a|b;1;u
13/01/2020;1;-200;2,5;b;[];;2;u
13/01/2020;2;oops;1;b;[];;3;u
13/01/2020;3;;1;;[3];b;4;u
"""
COLUMNS = {
    "series": "_file",
    "time": ["Date", "hr"],
    "target": "y",
    "features": ["x", "grade", "kind", "scores", "tags", "region"],
    "types": {"kind": "category", "region": "category", "scores": "number_list", "tags": "category_list"},
    "recode": {"kind": {"a": "b", "b": "c"}, "tags": {"a": "b", "b": "c"}, "grade": {"low": 1, "1": 2}},
}


def job_for(files, max_bad_rows=2, **sections):
    data = {"files": files, "missing": -200, "list_separator": "|", "max_bad_rows": max_bad_rows}
    return Job(data=data, columns=COLUMNS, **sections)


def rows_of(job):
    reading, found = reading_for(job), []
    for file in list_files(job).files:
        with storage.fetched(file) as path:
            rows = gathered(read_alone(path, file.url, reading, {**file.folders, "_file": file.name}), reading)
        found.append((rows.series, rows.time, rows.values))
    return found


@pytest.fixture
def shards(tmp_path):
    for region in ("north", "south"):
        (folder := tmp_path / "csv" / f"region={region}").mkdir(parents=True)
        (folder / "007.csv").write_text(CSV)
    return tmp_path / "csv"


def test_the_same_job_reads_the_same_rows(shards, tmp_path):
    assert convert(job_for(shards), str(tmp_path / "out")) == {"files": 2, "rows": 6, "bad_rows": 2}
    converted = rows_of(job_for(tmp_path / "out", max_bad_rows=0))
    assert converted == rows_of(job_for(shards))
    assert (converted[0][2]["kind"], converted[0][2]["grade"]) == (["b", "c", None], [1, 2.5, 2])
    convert(job_for(tmp_path / "out"), str(tmp_path / "again"))
    assert rows_of(job_for(tmp_path / "again")) == converted


def test_plain_tensorflow_reads_the_shards(shards, tmp_path):
    convert(job_for(shards), str(tmp_path / "out"))
    records = tf.data.TFRecordDataset(str(tmp_path / "out" / "region=north" / "007.tfrecord"))
    spec = {
        "x": tf.io.FixedLenFeature([], tf.float32),
        "kind": tf.io.FixedLenFeature([], tf.string),
        "scores": tf.io.RaggedFeature(tf.float32),
    }
    parsed = tf.io.parse_example(next(iter(records.batch(9))), spec)
    assert parsed["x"].numpy().tolist() == pytest.approx([1.5, math.nan, math.nan], nan_ok=True)
    assert parsed["kind"].numpy().tolist() == [b"a", b"b", b""]
    assert parsed["scores"].to_list() == [[1, 2], [], [3]]
    first = tf.train.Example.FromString(next(iter(records)).numpy()).features.feature
    assert set(first) == {"_file", "Date", "hr", "y", *COLUMNS["features"]}


def test_bad_rows_are_counted_over_all_files(shards, tmp_path):
    with pytest.raises(InputError, match=r"(?s)007.csv, line 4, column 'x'.*data.max_bad_rows"):
        convert(job_for(shards, max_bad_rows=1), str(tmp_path / "out"))


def test_no_file_is_overwritten_by_another(shards, tmp_path):
    job = job_for(shards / "region=north", split={"test": {"files": shards / "region=south"}})
    convert(job, str(out := tmp_path / "out"))
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*.tfrecord")) == [
        "007.tfrecord",
        "test/007.tfrecord",
    ]
    with pytest.raises(InputError, match="is one of the data files"):
        convert(job_for(out), str(out))
    (shards / "region=north" / "007.tsv").write_text(CSV)
    with pytest.raises(InputError, match="would both become"):
        convert(job_for(shards), str(out))


def test_it_replaces_its_own_shards_and_no_others(shards, tmp_path):
    for _ in range(2):
        convert(job_for(shards), str(tmp_path / "out"))
    with tf.io.TFRecordWriter(str(theirs := tmp_path / "out/region=north/007.tfrecord")) as writer:
        writer.write(tf.train.Example(features={"feature": {"image": {}}}).SerializeToString())
    for content in (theirs.read_bytes(), b"not a shard at all"):
        theirs.write_bytes(content)
        with pytest.raises(InputError, match="this job did not write it"):
            convert(job_for(shards), str(tmp_path / "out"))
        assert theirs.read_bytes() == content
