"""What a cell becomes: numbers, categories, lists and times."""

from datetime import datetime

import pytest

from tests.support.readers import read_text
from trainer.errors import InputError
from trainer.formats import SEPARATOR
from trainer.formats.cells import CHUNK_BYTES


def column(folder, cells, kind="number", delimiter="\t", **settings):
    text = f"n{delimiter}x\n" + "".join(f"1{delimiter}{cell}\n" for cell in cells)
    return read_text(folder, text, {"x": kind}, **settings)


def times(folder, cells, names="t", **settings):
    text = "".join(f"{cell}\t1\n" for cell in cells)
    return read_text(folder, f"{names}\tx\n{text}", {"x": "number"}, time=names.split("\t"), **settings)


def test_several_numeric_markers_mean_missing(tmp_path):
    rows = column(tmp_path, [4, -9999, -999999, -2, "-9999.0", 10], missing=[-9999, -999999])
    assert rows["x"] == [4, None, None, -2, None, 10]


def test_a_marker_may_follow_a_space(tmp_path):
    rows = read_text(tmp_path, "site, level\np, 1.5\nq, NA\nr,NA\ns, 4.5", {"level": "number"})
    assert rows["level"] == [1.5, None, None, 4.5]


def test_ids_keep_their_zeros(tmp_path):
    rows = read_text(tmp_path, "id,k,y\n010,a,5\n007,a,6\n7,NA,8", {"y": "number"}, series=["id", "k"])
    assert [name.split(SEPARATOR) for name in rows.series] == [["010", "a"], ["007", "a"], ["7", "NA"]]


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["TRUE", "false", "NaN", "null", "", "#N/A"], {}, [1, 0, None, None, None, None]),
        (["+1", "1e3", ".5", "\u22122", "(3.5)", "4-"], {}, [1, 1000, 0.5, -2, -3.5, -4]),
        (["1,250", "2.5", "1 000", "1'000.5", "12,34,567"], {}, [1250, 2.5, 1000, 1000.5, 1234567]),
        (["1,250", "2,5", "1.000", "1.000,5", "1,5E+03"], {}, [1.25, 2.5, 1000, 1000.5, 1500]),
        (["1,250", "1,000,000"], {}, [1250, 1e6]),
        (["1,250"], {"decimal": ","}, [1.25]),
        (["1.250"], {"decimal": ","}, [1250]),
        (["1,250"], {"decimal": "."}, [1250]),
        (["1.250"], {"delimiter": ","}, [1.25]),
        (["1.250", "0.125"], {"delimiter": ";"}, [1.25, 0.125]),
        (["-200,0", "-200", "2,5", " ? "], {"missing": [-200, "?"]}, [None, None, 2.5, None]),
        (["inf", "1"], {"missing": ["inf"]}, [None, 1]),
        (
            ["yes", " T ", "7.0", "8", "", "2"],
            {"recode": {"x": {"yes": "1", "T": "0.5", "7": "8", "8": None, "": "0"}}},
            [1, 0.5, 8, None, 0, 2],
        ),
    ],
)
def test_numbers(tmp_path, cells, settings, expected):
    rows = column(tmp_path, cells, **settings)
    assert (rows["x"], rows.bad) == (expected, [])


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", "\t"), ('"1,234"', ","), ("1.234", ";"), ("1.234", "\t")])
def test_an_ambiguous_number_names_the_setting(tmp_path, cell, delimiter):
    with pytest.raises(InputError, match=r"f.csv, line 3, column 'x': '1.234'.*data.decimal"):
        column(tmp_path, ["5", cell], delimiter=delimiter)


def test_a_number_with_the_other_mark_is_a_bad_row(tmp_path):
    rows = column(tmp_path, ["1,5", "2,5", "3,5", "1.360E+03"])
    assert rows["x"] == [1.5, 2.5, 3.5] and "data.decimal" in rows.bad[0].problem


def test_a_column_of_plain_points_is_read_beside_one_of_commas(tmp_path):
    rows = read_text(tmp_path, "a;b;c\n1,5;1360.0;1.360\n2,5;7;7\n", dict.fromkeys("abc", "number"))
    assert rows.values == {"a": [1.5, 2.5], "b": [1360, 7], "c": [1360, 7]}


def test_a_row_far_down_the_file_settles_what_is_ambiguous(tmp_path):
    row = f"03/04/2020;1,250;{'a' * 1000}\n"
    text = "t;x;note\n" + row * (CHUNK_BYTES // 900) + "04/30/2020;0,5;\n"
    rows = read_text(tmp_path, text, {"x": "number"}, time=["t"])
    assert (rows.time[0], rows["x"][0], rows.lines[-1]) == (datetime(2020, 3, 4), 1.25, text.count("\n"))


def test_categories(tmp_path):
    cells = ["NA", " a ", "", "?", "-1.0", "b.", "z", "07"]
    settings = {"missing": ["?", -1], "recode": {"x": {"b.": "b", "b": "c", "z": None}}}
    assert column(tmp_path, cells, "category", **settings)["x"] == ["NA", "a", None, None, None, "b", None, "07"]
    assert column(tmp_path, cells, "text", **settings)["x"] == ["NA", "a", None, "?", "-1.0", "b", None, "07"]


def test_a_recode_to_text_in_a_number_column_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"columns.recode.x gives 'b'"):
        column(tmp_path, ["a"], recode={"x": {"a": "b"}})


@pytest.mark.parametrize(
    ("cells", "kind", "settings", "expected"),
    [
        (["4|0", "4", "1|2|6", ""], "number_list", {"list_separator": "|"}, [[4, 0], [4], [1, 2, 6], []]),
        (
            ["[1, 2.5]", "[]", "NA", "[1. 2.]", "[3, null]", "7"],
            "number_list",
            {},
            [[1, 2.5], [], [], [1, 2], [3], [7]],
        ),
        (["1,5|2", "-9|3"], "number_list", {"list_separator": "|", "missing": [-9]}, [[1.5, 2], [3]]),
        (["[1,250]"], "number_list", {}, [[1, 250]]),
        (["['a', 'b c']", '["NA",null]', "[a, b]", "[ ]"], "category_list", {}, [["a", "b c"], ["NA"], ["a", "b"], []]),
        (["""['a, b', "it's"]""", r'["\u00e9\"", "x"]'], "category_list", {}, [["a, b", "it's"], ['é"', "x"]]),
        (["a, b,", "c"], "category_list", {"list_separator": ",", "recode": {"x": {"c": "d"}}}, [["a", "b"], ["d"]]),
    ],
)
def test_lists(tmp_path, cells, kind, settings, expected):
    rows = column(tmp_path, cells, kind, **settings)
    assert (rows["x"], rows.bad) == (expected, [])


@pytest.mark.parametrize("cell", ["[1, a]", "[1, 2", "[[1], [2]]", "1|2", "[1e99]"])
def test_a_bad_list_is_a_bad_row(tmp_path, cell):
    rows = column(tmp_path, ["[1]", cell, "[2]"], "number_list")
    assert (rows["x"], [row.line for row in rows.bad]) == ([[1], [2]], [3])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2020-03-14", "2020-03-14"),
        ("2020-03-14T18:05:09.123456789", "2020-03-14 18:05:09.123456"),
        ("2020-03-14T18:00:00+05:30", "2020-03-14 12:30"),
        ("2020/3/14 18:00 -0800", "2020-03-15 02:00"),
        ("2020-03-14 18:00:00 UTC", "2020-03-14 18:00"),
        ("2020-03-14 24:00", "2020-03-15"),
        ("14/03/2020 18.00.00", "2020-03-14 18:00"),
        ("3/14/2020 12:05 AM", "2020-03-14 00:05"),
        ("3/14/20 6:05:09 pm", "2020-03-14 18:05:09"),
        ("04.03.2020", "2020-03-04"),
        ("03/03/2020", "2020-03-03"),
        ("14-Mar-99", "1999-03-14"),
        ("March 14th, 2020", "2020-03-14"),
        ("Sat, 14 Mar 2020 18:00:00 GMT", "2020-03-14 18:00"),
        ("20200314", "2020-03-14"),
        ("2020031418", "2020-03-14 18:00"),
        ("20200314T180000Z", "2020-03-14 18:00"),
        ("2020-03", "2020-03-01"),
        ("Mar 2020", "2020-03-01"),
        ("2020Q2", "2020-04-01"),
        *((cell, "2020-04-01") for cell in ("2020-Q2", "Q2 2020", "Q2-20", "2Q20", "2020K2", "2020 Qtr 2", "2020:Q2")),
        *((cell, "2020-03-01") for cell in ("2020M03", "2020-M03", "2020m3", "2020 MAR", "Mar-20", "03/2020")),
        *((cell, "2020-12-28") for cell in ("2020-W53", "2020W53", "2020U53", "W53 2020", "KW 53/2020", "2020-363")),
        *((cell, "2020-07-01") for cell in ("2020-S2", "2020H2", "H2 2020", "2020M07D01", "2020-W27-3")),
        *((cell, "2019-01-01") for cell in ("2019-A1", "2019/20", "2019-2020")),
        ("2019-W01", "2018-12-31"),
        ("2020-03-09/2020-03-15", "2020-03-09"),
        ("2020-03-14T18:00Z/2020-03-14T19:00Z", "2020-03-14 18:00"),
        ("2020-03-14T18:00+01:00/PT1H", "2020-03-14 17:00"),
        ("[2020-03-14 18:00:00, 2020-03-14 19:00:00)", "2020-03-14 18:00"),
        ("14.03.2020 18:00 - 14.03.2020 19:00", "2020-03-14 18:00"),
        ("29/03/2020 01:00:00 (CET) - 29/03/2020 03:00:00 (CEST)", "2020-03-29 00:00"),
        ("14.03.2020 18:00 \u2013 19:00", "2020-03-14 18:00"),
        ("14.03.2020-20.03.2020", "2020-03-14"),
        ("14 Mar 2020 to 20 Mar 2020", "2020-03-14"),
        ("14/03/2020 - 18:00", "2020-03-14 18:00"),
        ("2020-03-14T18:00+01:00[Europe/Paris]", "2020-03-14 17:00"),
        ("2020-07-14 18:00 EDT", "2020-07-14 22:00"),
    ],
)
def test_date_spellings(tmp_path, cell, expected):
    assert times(tmp_path, [cell]).time == [datetime.fromisoformat(expected)]


def test_daylight_saving_leaves_hours_an_hour_apart(tmp_path):
    rows = times(tmp_path, ["2020-10-25 02:00+02:00", "2020-10-25 02:00+01:00"])
    assert rows.time == [datetime(2020, 10, 25, 0), datetime(2020, 10, 25, 1)]


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d"])
@pytest.mark.parametrize(
    "cell", ["2020-02-30", "2020-13-01", "2020-01-01 25:00", "soon", "", "17", "2021-W53", "2020Q5"]
)
def test_an_impossible_time_is_a_bad_row(tmp_path, cell, time_format):
    rows = times(tmp_path, ["2020-02-28", cell, "2020-02-29"], time_format=time_format)
    assert ([time.day for time in rows.time], [row.line for row in rows.bad]) == ([28, 29], [3])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2020"], "line 2, column 't'.*data.time_format to '%d/%m/%Y' or '%m/%d/%Y'"),
        (["13/04/2020", "04/14/2020"], "line 3.*the other way round"),
        (["20/03/04", "20/03/05"], "'%y/%m/%d'"),
        (["2020-01-01T00:00Z", "2020-01-01T01:00"], "line 3.*no UTC offset"),
        (["Jan-20", "Jan-21", "Jan-22"], "line 2.*a day without its year.*'%b-%y'"),
    ],
)
def test_ambiguous_times_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        times(tmp_path, cells)


@pytest.mark.parametrize(
    ("names", "cell", "time_format"),
    [
        ("t", "04/03/2020 18:00", "%d/%m/%Y"),
        ("t", "03/04/2020 18:00", "%m/%d/%Y %H:%M"),
        ("t", "2020 064 18", "%Y %j %H"),
        ("t", "2020-03-04 19:00+0100", "%Y-%m-%d %H:%M%z"),
        ("t", "1583344800", "unix"),
        ("t", "1583344800000", "unix_ms"),
        ("t", "43894.749999", "excel"),
        ("Year\tMonth\tDay\tHour", "2020\t3\t4\t18", None),
        ("hour\tday\tmonth\tyear", "18:00\t4.0\tMarch\t2020", None),
        ("date\thr", "2020-03-04\t18", None),
        ("date\thr", "04/03/2020\t18", "%d/%m/%Y"),
        ("date\thour\tminute", "20200304\t18\t0", None),
        ("Date\tTime", "2020-03-04 00:00:00\t6:00 PM", None),
        ("Date\tTime", "04/03/2020\t18.00.00", "%d/%m/%Y"),
        ("Date\tHours", "2020-03-04\t18 - 19", None),
        ("Date\tTime", "2020-03-04\t18:00 - 18:15", None),
        ("t", "04/03/2020 18:00 - 04/03/2020 19:00", "%d/%m/%Y %H:%M"),
    ],
)
def test_formats_and_times_in_several_columns(tmp_path, names, cell, time_format):
    assert times(tmp_path, [cell], names, time_format=time_format).time == [datetime(2020, 3, 4, 18)]


def test_plain_numbers_are_exact_millionths(tmp_path):
    rows = times(tmp_path, ["0.1", "-2", "1e3", "3999999999999.000001", "1583344800.123456", "4e12"])
    assert rows.time == [100_000, -2_000_000, 10**9, 3999999999999_000001, 1583344800_123456]
    assert [row.line for row in rows.bad] == [7]
    assert times(tmp_path, ["20200314"], time_format="number").time == [20200314_000000]
    assert times(tmp_path, ["200012", "200013"]).time == [200012_000000, 200013_000000]


@pytest.mark.parametrize("time_format", ["DD/MM/YYYY", "%Q"])
def test_a_wrong_time_format_is_named(tmp_path, time_format):
    with pytest.raises(InputError, match=r"data\.time_format"):
        times(tmp_path, ["2020-01-01"], time_format=time_format)
