"""An ambiguous cell is settled by the evidence of all the job's files, however they are filed, or refused by cause."""

import subprocess
import sys
from datetime import date, datetime

import pandas as pd
import pytest

from tests.support.readers import gathered, job_rows, read_source, read_text, reading_of
from trainer import InputError
from trainer.data.partition import units
from trainer.formats import clues


class Today(date):
    year_now = 2026

    @classmethod
    def today(cls):
        return date(cls.year_now, 6, 1)


@pytest.fixture(autouse=True)
def fixed_year(monkeypatch):
    monkeypatch.setattr(clues, "date", Today)


@pytest.fixture(params=["one file", "several", "grouped"])
def filed(request, monkeypatch):
    """A function from a header and rows to the texts of files."""
    monkeypatch.setattr(units, "GROUPS", 1 if request.param == "grouped" else 32)

    def texts(header, rows):
        size = len(rows) if request.param == "one file" else -(-len(rows) // 4)
        return ["\n".join([header, *rows[first : first + size], ""]) for first in range(0, len(rows), size)]

    return texts


@pytest.mark.parametrize(
    ("first", "last", "freq", "spelling", "time_format"),
    [
        ("1949", "1960-12", "MS", "%b-%y", None),
        ("1960", "1989-12", "MS", "%b-%y", "%b-%y"),
        ("1967", "1971-02-08", "D", "%-m/%-d/%y", None),
        ("1920", "1939-12", "MS", "%d-%b-%y", None),
        ("1885", "1950-12", "MS", "%y%m%d", "%y%m%d"),
        ("1995", "2027-06", "MS", "%b %y", None),
    ],
)
def test_years_of_two_digits_make_one_span_in_the_past(tmp_path, filed, first, last, freq, spelling, time_format):
    times = pd.date_range(first, last, freq=freq)
    texts = filed("t,y", [f"{text},1" for text in times.strftime(spelling)])
    assert [time for time, _ in job_rows(tmp_path, texts, time_format=time_format)] == list(times)


def test_two_digits_in_quarters_parts_headers_and_frames(tmp_path):
    years, expected = range(22, 34), [datetime(1900 + year, 4, 1) for year in range(22, 34)]
    quarters = [f"2Q{year}" for year in years]
    assert read_text(tmp_path, "\n".join(["t", *quarters]), {}, time=["t"]).time == expected
    parts = "year,month\n" + "".join(f"{year},4\n" for year in years)
    assert read_text(tmp_path, parts, {}, time=["year", "month"]).time == expected
    wide = ",".join(["id", *quarters]) + "\na" + ",1" * 12
    assert [time for time, _ in job_rows(tmp_path, [wide], ["id"], wide="time")] == expected
    reading = reading_of({}, time=["t"])
    assert gathered(read_source({"t": quarters}, reading, [], []), reading).time == expected


def test_a_stored_century_is_weighed_again(tmp_path, monkeypatch):
    texts = ["t,y\n" + "".join(f"Q1 {year},1\n" for year in years) for years in (range(20, 26), range(26, 40))]
    assert job_rows(tmp_path / "a", texts[:1])[0][0].year == 2020
    (tmp_path / "a/data/more.csv").write_text(texts[1])
    assert job_rows(tmp_path / "a", [])[0][0].year == 1920
    assert job_rows(tmp_path / "b", ["t,y\nQ1 40,1\nQ2 40,1\n"])[0][0].year == 1940
    monkeypatch.setattr(Today, "year_now", 2041)
    assert job_rows(tmp_path / "b", [])[0][0].year == 2040


@pytest.mark.parametrize("years", [range(20, 30), [*range(20, 27), 33], range(100)])
def test_a_span_that_may_lie_in_either_century_is_refused(tmp_path, years):
    with pytest.raises(InputError, match=r"line 2, column 't'.*two digits.*four digits"):
        job_rows(tmp_path, ["t,y\n" + "".join(f"Q1 {year:02},1\n" for year in years)])


@pytest.mark.parametrize(
    ("delimiter", "spelling", "cells"),
    [
        ("\t", "%d.%m.%Y", ["901", "1.401"]),
        ("\t", "%Y-%m-%d", ["2.305", "1.401"]),
        ("|", "%Y-%m-%d", ["901", "1.401"]),
        (",", "%Y-%m-%d", ["901", "1.401"]),
        (",", "%d.%m.%Y", ["2.305", "1.401"]),
        (",", "%Y-%m-%d", ["2.305 €", "1.401 €"]),
    ],
)
def test_dots_that_may_part_thousands_are_refused(tmp_path, filed, delimiter, spelling, cells):
    days = pd.date_range("2024-01-13", periods=4).strftime(spelling)
    texts = filed(f"t{delimiter}y", [f"{day}{delimiter}{cells[at // 2]}" for at, day in enumerate(days)])
    with pytest.raises(InputError, match=r"line \d, column 'y'.*data\.decimal"):
        job_rows(tmp_path, texts)
    assert job_rows(tmp_path, [], decimal=",")[-1][1] == 1401


def test_three_decimals_between_commas_are_decimals(tmp_path, filed):
    texts = filed("t,y", [f"2024-01-1{day},{day}01.250" for day in range(1, 5)])
    assert [value for _, value in job_rows(tmp_path, texts)] == [101.25, 201.25, 301.25, 401.25]


@pytest.mark.parametrize(
    ("first", "count", "freq", "spelling"),
    [
        ("2020-01-01", 24, "MS", "%d/%m/%Y"),
        ("2020-01-01", 24, "MS", "%m/%d/%Y"),
        ("2020-01-01", 24, "MS", "%m.%d.%Y"),
        ("2020-01-01", 8, "MS", "%d.%m.%Y"),
        ("2020-03-01", 8, "D", "%d.%m.%Y"),
    ],
)
def test_the_run_of_the_dates_tells_day_from_month(tmp_path, filed, first, count, freq, spelling):
    times = pd.date_range(first, periods=count, freq=freq)
    texts = filed("t,y", [f"{text},1" for text in times.strftime(spelling)])
    assert [time for time, _ in job_rows(tmp_path, texts)] == list(times)


def test_dots_do_not_make_months_of_days_in_a_row(tmp_path, filed):
    with pytest.raises(InputError, match=r"day first or month first.*'%m\.%d\.%Y'"):
        job_rows(tmp_path, filed("t,y", [f"03.0{day}.2020,1" for day in range(1, 9)]))


@pytest.mark.parametrize(("line", "doubtful"), [("#a,3,3", True), ("#12,3", True), ("#c,3,3", False)])
def test_a_line_that_may_be_a_row_or_a_comment_is_a_bad_row(tmp_path, line, doubtful):
    text = f"id,x,y\na,1,1\n{line}\n# a remark\nb,2,2\n"
    rows = read_text(tmp_path, text, {"x": "number"}, series=["id"])
    assert [(row.line, "data.comment" in row.problem) for row in rows.bad] == [(3, True)] * doubtful
    assert read_text(tmp_path, text, {"x": "number"}, series=["id"], comment="#").series == ["a", "b"]


def test_milliseconds_among_unix_seconds_are_bad_rows(tmp_path):
    rows = read_text(tmp_path, "t\n1583344800\n1583344800000\n", {}, time=["t"], time_format="unix")
    assert [(row.line, "unix_ms" in row.problem) for row in rows.bad] == [(3, True)]


def test_periods_and_intervals_in_parquet_are_read_by_a_process_that_did_not_write_them(tmp_path):
    columns = {
        "months": pd.period_range("2011-01", periods=2, freq="M"),
        "days": pd.interval_range(pd.Timestamp("2011-01-01"), periods=2),
        "steps": pd.interval_range(5, periods=2),
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "f.parquet")
    script = """
import pathlib, sys
from trainer.config import Data
from trainer.formats import Reading, read_file
from trainer.formats.conventions import Conventions
for name in ("months", "days", "steps"):
    reading = Reading(Data(), {}, time=(name,))
    print(*next(read_file(pathlib.Path(sys.argv[1]), "f.parquet", reading, {}, Conventions(""))).time)
"""
    read = subprocess.check_output([sys.executable, "-c", script, tmp_path / "f.parquet"], text=True).split()
    starts = [pd.Timestamp(day).timestamp() for day in ("2011-01-01", "2011-02-01", "2011-01-01", "2011-01-02")]
    assert [int(time) / 1e6 for time in read] == [*starts, 5, 6]
