"""What spreadsheets and portals add to a table: signs, flags, totals, units and headers of several rows."""

from datetime import datetime

import pandas as pd
import pytest

from tests.support.readers import gathered, job_rows, read_source, read_text, reading_of
from trainer import InputError
from trainer.data.partition import units

NUMBERS = {"x": "number", "y": "number"}


def column(folder, cells, **settings):
    return read_text(folder, "n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells), {"x": "number"}, **settings)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["$151.75", "$1,010.50", "-$5", "$-5", "($2.50)", "$ (2.50)", "$ -", "7"],
            [151.75, 1010.5, -5, -5, -2.5, -2.5, 0, 7],
        ),
        (["12,50 €", "1.012,50\u00a0€", "€ 3", "4 EUR", "5,00- €", "1 200 €"], [12.5, 1012.5, 3, 4, -5, 1200]),
        (["45%", "-2.5 %", "0", "(3%)", ""], [45, -2.5, 0, -3, None]),
        (["R$ 1.234,50", "R$ 2"], [1234.5, 2]),
        (
            ["123.5 p", "7 bep", "8 b", ": ", ": c", "..", "9*", "10 (P)", "11e", "1e3"],
            [123.5, 7, 8, None, None, None, 9, 10, 11, 1000],
        ),
    ],
)
def test_signs_and_flags_come_off(tmp_path, cells, expected):
    rows = column(tmp_path, cells)
    assert (rows["x"], rows.bad) == (expected, [])


@pytest.mark.parametrize(
    "cell", ["5k", "5 k", "5M", "5 m", "5B", "5 bn", "$5m", "5 kg", "<5", "5-6", "$", "-", "(5", "p"]
)
def test_what_may_change_the_value_is_no_flag(tmp_path, cell):
    assert [row.line for row in column(tmp_path, ["1", cell]).bad] == [3]


@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("cells", [("$1", "€2"), ("$1", "CA$2"), ("£1.20", "50p"), ("45%", "0.45"), ("1%", "$2")])
def test_two_units_in_a_column_are_refused_however_they_are_filed(tmp_path, monkeypatch, cells, groups):
    monkeypatch.setattr(units, "GROUPS", groups)
    rows = [f"2020-01-0{day},{cell}\n" for day, cell in enumerate(cells, 1)]
    for name, texts in {"one": ["".join(rows)], "two": rows}.items():
        with pytest.raises(InputError, match=r"line \d, column 'y'.*(currency|percent sign)"):
            job_rows(tmp_path / name, [f"t,y\n{text}" for text in texts])


@pytest.mark.parametrize(
    "total", ["a,Total,9,9", "Grand Total,,9,9", ",Summe,9,", "a,2020 Total,1,1", ",,3,30", "a,Average,1.5,15"]
)
def test_a_total_has_no_time(tmp_path, caplog, total):
    text = f"id,t,x,y\nTotal,2020-01-01,1,10\n{total}\na,2020-01-02,2,20\n"
    rows = read_text(tmp_path, text, NUMBERS, series=["id"], time=["t"])
    assert (rows.series, rows.lines, rows.bad) == (["Total", "a"], [2, 4], [])
    assert "Left out rows of totals" in caplog.text


def test_a_row_without_a_time_that_is_no_sum_is_bad(tmp_path):
    rows = read_text(tmp_path, "t,x,y\n2020-01-01,1,10\n2020-01-02,2,20\n,4,40\n", NUMBERS, time=["t"])
    assert [row.line for row in rows.bad] == [4]


@pytest.mark.parametrize(("last", "kept"), [("Total,6,60", 3), ("Total,5,7", 4), ("c Total,3,30", 3), ("d,6,60", 4)])
def test_a_total_of_plain_rows_is_known_by_its_label_and_its_sums(tmp_path, last, kept):
    assert len(read_text(tmp_path, f"who,x,y\na,1,10\nb,2,20\nc,3,30\n{last}\n", NUMBERS).lines) == kept


def test_the_margins_of_a_frame_are_left_out():
    frame = pd.DataFrame({"t": ["2020-01", "2020-02", "All"], "x": [1, 2, 3]})
    reading = reading_of({"x": "number"}, time=["t"])
    assert gathered(read_source(frame, reading, [], []), reading)["x"] == [1, 2]


@pytest.mark.parametrize("groups", [1, 32])
def test_what_is_left_out_is_said_once_in_each_run(tmp_path, monkeypatch, caplog, groups):
    monkeypatch.setattr(units, "GROUPS", groups)
    texts = [f"t,y\n,kWh\n2020-01-0{day},{day} p\nTotal,{day}\n" for day in (1, 2, 3)]
    for files in (texts, []):  # the second time from the cache
        caplog.clear()
        assert [value for _, value in job_rows(tmp_path, files)] == [1, 2, 3]
        said = [message.replace(f"{tmp_path}/data/", "") for message in caplog.messages if "Left out" in message]
        assert sorted(said) == [
            "Left out flags after numbers (3 in all), such as that of '1 p' under 'y' in 000.csv.",
            "Left out rows of totals (3 in all), such as the row 'Total' in 000.csv.",
            "Left out rows of units or other headings (3 in all), such as ',kWh' in 000.csv.",
        ]


@pytest.mark.parametrize(
    ("shape", "text", "values"),
    [
        ("time", "id,2020-01,2020-02,Total 2020\na,1,3,4\nb,2,4,6\nTotal,3,7,10\n", [1, 2, 3, 4]),
        ("series", "t,a,b,Total\n2020-01,1,2,3\n2020-02,3,4,7\nTotal,4,6,10\n", [1, 2, 3, 4]),
        ("series", "t,BP,Esso,Total\n2020-01,1,2,9\n2020-02,3,4,5\n", [1, 2, 9, 3, 4, 5]),
        ("time", ",2020,,2021,\nid,Q3,Q4,Q3,Q4\na,1,2,3,4\n", [1, 2, 3, 4]),
        ("series", ",v,v,w,w\nid,a,b,a,b\nt,,,,\n2020-01,1,2,3,4\n", [1, 2, 3, 4]),
        ("series", "t,North,,South,\n,a,b,a,b\n2020-01,1,2,3,4\n", [1, 2, 3, 4]),
    ],
)
def test_wide_tables_with_totals_and_groups(tmp_path, shape, text, values):
    assert [value for _, value in job_rows(tmp_path, [text], ["id"], wide=shape)] == values


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("t,x,y\n,°C,m3/s", "t x y"),
        ("t,x,y\nyyyy-mm-dd,-,[mm]", "t x y"),
        ("t,x,y\n,,thousand euros", "t x y"),
        ("t,x,y\nUnit,1000 t,1", "t x y"),
        ("t,x,y\n20d,14n,14n", "t x y"),
        ("Details,Values,\nt,x,y", "t x y"),
        ('"TOA5","site"\n"t","x","y"\n"TS","Deg C","%"\n"","Avg","Smp"', "t x y"),
        ("Price,x,y\nTicker,AAPL,AAPL\nt,,", "t x y"),
        (",North,South\nt,sales,sales", "t North_sales South_sales"),
        ("t,sales,sales\n,North,South", "t sales_North sales_South"),
    ],
)
def test_headers_of_several_rows(tmp_path, header, names):
    time, *values = (name.replace("_", " ") for name in names.split())
    text = f"{header}\n2020-01-01,1,2\n2020-01-02,3,4\n"
    rows = read_text(tmp_path, text, dict.fromkeys(values, "number"), time=[time])
    assert (list(rows.values.values()), rows.time[0], rows.bad) == ([[1, 3], [2, 4]], datetime(2020, 1, 1), [])
    assert rows.lines[0] == header.count("\n") + 2


@pytest.mark.parametrize(
    ("first", "bad"), [("Units,5,NA", []), ("a,NA,NA", []), ("a,?,?", []), ("z,wet,", [2]), ("a,wet,dry", [2])]
)
def test_a_first_row_without_numbers_is_not_taken_for_units(tmp_path, first, bad):
    rows = read_text(tmp_path, f"id,x,y\n{first}\na,1,2\nb,3,4\n", NUMBERS, missing=["?"])
    assert ([row.line for row in rows.bad], len(rows.lines)) == (bad, 3 - len(bad))
