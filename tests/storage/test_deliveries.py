"""No delivery is passed over unsaid or read too early, and no result is written where the data is."""

import os

import pandas as pd
import pytest

from tests.support import shardfit, write_job
from tests.support.stores import fill, found
from trainer import storage
from trainer.data.destinations import check_destination
from trainer.data.listing import list_files
from trainer.data.prepare import prepare
from trainer.errors import InputError

COLUMNS = {"series": "series", "time": "time", "target": "sales", "features": "sales"}
ROWS = "series,time,sales\n" + "".join(f"a,{time},{time % 7}\n" for time in range(60))


@pytest.fixture(params=["disk", "bucket"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket") + "/root"


PACKED = ["march.csv.zip", "april.csv.bz2", "may.CSV.XZ", "june.csv.zst", "sales_3.xlsx", "sales_4.tar.gz"]


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("", name) for name in [*PACKED, "a/all.7z", "b.ods", "c.jsonl", "d.gz", "sales_5.json", "sales_6"]]
    + [("*.csv", name) for name in [*PACKED, "july.csv.gz", "AUGUST.CSV"]],
)
def test_a_delivery_that_would_be_passed_over_is_refused_by_name(tmp_path, pattern, name):
    fill(str(tmp_path), "sales_1.csv", name)
    with pytest.raises(InputError, match=f"would pass over {tmp_path}/{name}"):
        found(str(tmp_path), pattern)


def test_the_ways_out_of_that_refusal(root):
    fill(root, "a.csv.zip", "b.dat", "_c.xlsx", "d.csv.gz", "a.csv")
    with pytest.raises(InputError, match=r"would pass over \S*/b.dat\. "):
        found(root, "")
    assert found(root, "", "*.dat") == ["a.csv", "b.dat", "d.csv.gz"]
    assert found(root, "*.csv", earlier=storage.find_files([f"{root}/d.csv.gz"])) == ["a.csv"]


@pytest.mark.parametrize("pattern", ["", "*", "*.csv*", "**"])
def test_notes_do_no_harm(tmp_path, pattern, caplog):
    notes = ["README.md", "readme.txt", "LICENSE", "SHA256SUMS", "a.csv.md5", "checksums.txt", "job.yaml", "~$a.xlsx"]
    fill(str(tmp_path), "a.csv", *notes)
    assert (found(str(tmp_path), pattern), caplog.text) == (["a.csv"], "")


def test_what_may_be_a_delivery_is_named(tmp_path, caplog):
    fill(str(tmp_path), "1.csv", "2.csv.part", "1.xlsx", "stores.ods", "forecast.parquet")
    os.utime(tmp_path / "1.csv", (0, 0))
    assert found(str(tmp_path), "*.csv") == ["1.csv"]
    assert f"does not read {tmp_path}/1.xlsx, {tmp_path}/stores.ods." in caplog.text
    (tmp_path / "stores.ods").unlink()
    found(str(tmp_path), "")
    assert "2.csv.part" in caplog.text


def test_a_file_newer_than_the_marker_waits_for_the_next(tmp_path, caplog):
    root = str(tmp_path)
    for second, name in enumerate(["d=1/old.csv", "_SUCCESS", "d=1/new.csv", "d=2/new.csv", "d=2/_SUCCESS"]):
        fill(root, name)
        os.utime(tmp_path / name, (second, second))
    assert found(root, "", ready_marker="_SUCCESS") == ["d=1/old.csv", "d=2/new.csv"]
    assert "d=1/new.csv came after the _SUCCESS" in caplog.text
    with pytest.raises(InputError, match="write _SUCCESS again"):
        found(root, "d=1/new.csv", ready_marker="_SUCCESS")
    fill(root, "_SUCCESS")
    assert len(found(root, "", ready_marker="_SUCCESS")) == 3


def test_a_destination_is_refused_exactly_if_it_would_disturb_the_listing(root, tmp_path):
    fill(root, "data/a.csv", "data/x/b.csv")
    for pattern in ("data", "data/*.csv", "data/a*", "d*/x", "**/*.csv", "data/a.csv"):
        job = write_job(tmp_path, data={"files": f"{root}/{pattern}"}, columns=COLUMNS, window={"length": 3})
        before = list_files(job)
        for name in ("data/f.csv", "data/af.parquet", "data/x/f.csv.gz", "data/_f.csv", "data2/f.csv", "f.parquet"):
            try:
                check_destination(job, f"{root}/{name}")
                allowed = True
            except InputError:
                allowed = False
            fill(root, name)
            try:
                assert allowed == (list_files(job) == before), (pattern, name)
            except InputError:
                assert not allowed, (pattern, name)
            storage.delete(f"{root}/{name}")


def test_a_destination_is_none_of_the_jobs_other_files(tmp_path):
    files = dict.fromkeys(["data/a.csv", "raw/b.csv", "shops.csv", "test/a.csv"], ROWS)
    job = write_job(
        tmp_path,
        files,
        data={"static": "shops.csv", "join": "rain"},
        columns=COLUMNS | {"static": "size"},
        window={"length": 3},
        split={"test": {"files": "test"}},
    )
    (tmp_path / "link").symlink_to(tmp_path / "data")
    (tmp_path / "data/b.csv").symlink_to(tmp_path / "raw/b.csv")
    read = ("shops.csv", "rain/f.csv", "test/f.csv", "link/f.csv", "raw/b.csv", "other/f.csv")
    for name in (*read, "output/runs/1/scores.csv"):
        with pytest.raises(InputError, match="Cannot write"):
            check_destination(job, str(tmp_path / name), [str(tmp_path / "other")])
    for name in ("raw/f.csv", "output/f.csv", "output/runs/1/forecast.csv"):
        check_destination(job, str(tmp_path / name))


@pytest.mark.parametrize(
    "command",
    [
        "train --predict-to data/{run_id}.csv",
        "backtest --origins 1 --to data/f.parquet",
        "predict --to f.csv --left-out data/f.csv",
        "convert --to data/shards",
    ],
)
def test_each_command_refuses_before_it_writes_anything(tmp_path, command):
    write_job(tmp_path, {"data/a.csv": ROWS}, columns=COLUMNS, window={"length": 3})
    name, *flags = command.split()
    assert "is one of the data files" in shardfit(name, "job.yaml", *flags, status=2, cwd=tmp_path).stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.csv", "data", "job.yaml"]


@pytest.mark.parametrize(("name", "others"), [("f.csv", 1), ("f.csv.gz", 1), ("f.parquet", 1), ("1f.csv", 70)])
def test_a_forecast_that_lies_among_the_data_is_refused(tmp_path, name, others):
    files = {f"data/{number}.csv": ROWS.replace("\na,", f"\n{number},") for number in range(others)}
    job = write_job(tmp_path, files, columns=COLUMNS, window={"length": 3})
    forecast = pd.DataFrame({"series": "0", "time": [60, 61], "step": [1, 2], "sales": 4.5})
    (forecast.to_parquet if "parquet" in name else forecast.to_csv)(tmp_path / "data" / name, index=False)
    with pytest.raises(InputError, match=f"{name} has the columns of a forecast"):
        prepare(job)
    job = write_job(tmp_path, data={"files": f"data/{name}"}, columns=COLUMNS | {"keep": "step"}, window={"length": 1})
    assert prepare(job).row_counts["rows"] == 2
