"""A column that older files lack has its default there, in every format."""

import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from trainer.data.partition import units
from trainer.data.prepare import prepare
from trainer.errors import InputError


def write(rows, path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        rows.to_parquet(path)
    elif path.suffix == ".tfrecord":
        import tensorflow as tf

        with tf.io.TFRecordWriter(str(path)) as file:
            for row in rows.to_dict("records"):
                example = tf.train.Example()
                for name, value in row.items():
                    example.features.feature[name].int64_list.value.append(value)
                file.write(example.SerializeToString())
    else:
        rows.to_csv(path, index=False)


def deliver(folder, suffix, having, **columns):
    for day in range(6):
        coupon = {"coupon": [day]} if day in having else {}
        write(pd.DataFrame({"t": [day], **columns, **coupon}), folder / f"{day}.{suffix}")


def coupons(folder, defaults, **data):
    columns = {"time": "t", "target": "y", "features": ["y", "coupon"], "defaults": defaults}
    job = write_job(folder, data=data, columns=columns, window={"length": 1}, split=NO_SPLIT)
    return prepare(job).frame(0).column("coupon").to_pylist()


@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "tfrecord"])
def test_older_files_get_the_default_and_are_refused_without_one(tmp_path, monkeypatch, suffix, groups):
    monkeypatch.setattr(units, "GROUPS", groups)
    deliver(tmp_path / "data", suffix, [3, 4, 5], y=[1])
    assert coupons(tmp_path, {"coupon": 0}) == [0, 0, 0, 3, 4, 5]
    with pytest.raises(InputError, match=r"0\.\w+.* has no column 'coupon'.*columns\.defaults: \{coupon: 0\}"):
        coupons(tmp_path, {})


@pytest.mark.parametrize("having", [[], [0, 1, 2, 3, 4]])
def test_a_column_that_the_newest_files_lack_is_refused(tmp_path, having):
    deliver(tmp_path / "data", "csv", having, y=[1])
    for _ in range(2):  # the second time from the cache
        with pytest.raises(InputError, match=r"5\.csv has no column 'coupon', and no file with rows as new"):
            coupons(tmp_path, {"coupon": 0})


def test_older_files_of_a_joined_table_get_the_default(tmp_path):
    deliver(tmp_path / "data", "csv", [], y=[1])
    deliver(tmp_path / "offers", "csv", [3, 4, 5], note=[1])
    assert coupons(tmp_path, {"coupon": 0}, join="offers") == [0, 0, 0, 3, 4, 5]
