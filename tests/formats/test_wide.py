"""Wide tables give the examples of the long table that pandas melts from them."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from tests.support.readers import gathered, read_alone, read_source
from trainer import InputError
from trainer.config import Data
from trainer.formats import Reading, wide
from trainer.recipes.convert import convert
from trainer.recipes.preview import preview


def read(folder, text, shape, series=("id",), values=None, **data):
    (path := folder / "f.csv").write_text(text)
    reading = Reading(Data(wide=shape, **data), {"y": "number"} | (values or {}), series, ("t",), target="y")
    return gathered(read_alone(path, "f.csv", reading, {}), reading)


def test_a_column_for_each_date(tmp_path):
    text = "province,country,iso3,lat,1/2/23,1/3/23,1/13/23,Total\n,X,x,1.5,0,1,2,3\nNorth,Y,y,2.5,3,,5,8\n"
    rows = read(tmp_path, text, "time", ("country", "province"), {"lat": "number"})
    assert rows.series == ["X\x1f", "Y\x1fNorth"] * 3
    assert rows.time == [datetime(2023, 1, day) for day in (2, 2, 3, 3, 13, 13)]
    assert (rows.values, rows.lines) == ({"y": [0, 3, 1, None, 2, 5], "lat": [1.5, 2.5] * 3}, [2, 3] * 3)


@pytest.mark.parametrize(
    ("headers", "times"),
    [
        ("iso2,iso3,admin2,1990,1991", [1990, 1991]),
        ("store1,d_1,d_2", [1, 2]),
        ("2020Q1,2020Q2", [datetime(2020, 1, 1), datetime(2020, 4, 1)]),
        ('"Jan\n2020","Feb\n2020"', [datetime(2020, 1, 1), datetime(2020, 2, 1)]),
        ("Jan 2020,Jan 2021", [datetime(2020, 1, 1), datetime(2021, 1, 1)]),
    ],
)
def test_headers_that_are_times(tmp_path, headers, times):
    rows = read(tmp_path, f"id,{headers}\na{',7' * (headers.count(',') + 1)}\n", "time")
    assert [time // 10**6 if isinstance(time, int) else time for time in rows.time] == times


@pytest.mark.parametrize("corner", ["t", ""])
def test_a_column_for_each_series(tmp_path, corner):
    rows = read(tmp_path, f"{corner};007;m2;\n2023-01-02;1,5;wet;\n2023-01-03;2;4;\n", "series")
    assert (rows.series, rows["y"], [time.day for time in rows.time]) == (["007", "007", "m2"], [1.5, 2, 4], [2, 3, 3])
    assert [(row.line, row.column) for row in rows.bad] == [(2, "m2")] and "columns.keep" in rows.bad[0].problem


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ("id,2023-02-27,2023-02-28,2023-02-30\na,1,2,3\n", "time", "'2023-02-30' among its times"),
        ("id,2023-02-30,2023-03-01,2023-03-02\na,1,2,3\n", "time", "'2023-02-30' among its times"),
        ("id,1/2/23,1/3/23\na,1,2\n", "time", "day first or month first.*data.time_format"),
        ("id,north,south\na,1,2\n", "time", "no column for each time"),
        ("t,a,a\n1,2,3\n", "series", "two columns named 'a'"),
        ("day,a,b\n1,2,3\n", "series", "no column 't'"),
    ],
)
def test_what_is_not_such_a_table_is_refused(tmp_path, text, shape, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, shape)


@pytest.mark.parametrize("shape", ["time", "series"])
def test_every_form_gives_the_long_tables_examples(tmp_path, shape, monkeypatch):
    monkeypatch.setattr(wide, "CHUNK_BYTES", 20_000)
    random = np.random.default_rng(0)
    days = pd.Index(pd.date_range("2023-01-01", periods=70).strftime("%Y-%m-%d"), name="t")
    table = pd.DataFrame(random.integers(0, 99, (70, 66)), days, pd.Index([f"s{n}" for n in range(66)], name="id"))
    table = table.mask(random.random(table.shape) < 0.002)  # leaves some columns whole numbers
    long = table.reset_index().melt("t", value_name="y")
    table = (table.T if shape == "time" else table).reset_index()

    def job_of(name, frame, **data):
        (tmp_path / name / "data").mkdir(parents=True)
        path = tmp_path / name / "data" / name
        frame.to_parquet(path) if name.endswith("parquet") else frame.to_csv(path, index=False)
        columns = {"series": "id", "time": "t", "target": "y", "features": "y"}
        return write_job(tmp_path / name, data=data, columns=columns, window={"length": 60}, split=NO_SPLIT)

    expected = list(preview(job_of("long.csv", long), limit=0))
    assert len(expected) > 500
    for name, frame in {"wide.csv": table, "wide.parquet": table, "mixed.csv": long}.items():
        job = job_of(name, frame, wide=shape)
        assert list(preview(job, limit=0)) == expected, name
    reading = Reading(job.data, {"y": "number"}, ("id",), ("t",), target="y")
    given, melted = (gathered(read_source(frame, reading, ["y"], ["y"]), reading) for frame in (table, long))
    assert sorted(zip(given.series, given.time, given["y"], strict=True)) == sorted(
        zip(melted.series, melted.time, melted["y"], strict=True)
    )


def test_a_wide_job_reads_its_converted_shards(tmp_path):
    settings = {"columns": {"series": "id", "time": "t", "target": "y", "features": "y"}, "window": {"length": 1}}
    settings |= {"split": NO_SPLIT, "data": {"wide": "series", "max_bad_rows": 1}}
    job = write_job(tmp_path, {"data/a.csv": "t,a,b\n1,1,wet\n2,2,5\n3,3,6\n"}, **settings)
    expected = list(preview(job, limit=0))
    assert convert(job, str(tmp_path / "shards")) == {"files": 1, "rows": 5, "bad_rows": 1}
    settings["data"]["files"] = "shards"
    assert list(preview(write_job(tmp_path, **settings), limit=0)) == expected and len(expected) == 3
