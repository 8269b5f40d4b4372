"""CSV files as people save them: layout, quoting, line numbers and limits."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import DATA, needs_data
from tests.support.readers import read_path, read_text
from trainer.config import Data
from trainer.errors import InputError
from trainer.formats import streams
from trainer.formats.csv.delimited import CsvTable
from trainer.formats.csv.header import leading_rows

KINDS = {"name": "category", "x": "number"}


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('name,x\n"a, b",1.5\nc,2\n', [2, 3]),
        ('\ufeffname,x\r\n"a, b",1.5\r\nc,2', [2, 3]),
        ('name,x\r"a, b",1.5\rc,2\r', [2, 3]),
        ("name;x\na, b;1,5\nc;2\n", [2, 3]),
        ("x\tname\n1.5\ta, b\n2\tc\n\n\n", [2, 3]),
        ("sep=|\nname|x\na, b|1.5\nc|2\n", [3, 4]),
        ('My "title\nname\n,\nName , X\n"a, b",1.5\nc,2\n', [5, 6]),
        ('name, x\n "a, b" , 1.5\n c ,  "2"\n', [2, 3]),
        ('name,x,,\n"a, b",1.5\n,,,\nc,2,,,,\n', [2, 4]),
        ('name,x\n"a, b",1.5,\n  \n\n,\nc,2,\n\x1a', [2, 6]),
        ('# about name,x\nname,x\n"a, b",1.5\n# a note,"with, a quote\nc,2\n# end\n', [3, 5]),
        ('# name,x\n"a, b",1.5\nc,2\n', [2, 3]),
        ('name,x\n"a, b",1.5\n\ufeff"name","x"\nc,2\n', [2, 4]),
        ('name,"long\nnote",x\n"a, b","one\r\n\ntwo",1.5\nc,5" nail,2\n', [3, 6]),
    ],
)
def test_layouts_give_the_clean_files_rows(tmp_path, text, lines):
    rows = read_text(tmp_path, text, KINDS)
    assert (rows.values, rows.lines, rows.bad) == ({"name": ["a, b", "c"], "x": [1.5, 2]}, lines, [])


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("a,1\nb,2\n", {"names": ["name", "x"]}),
        ("A title\na;1\nb;2\n", {"names": ["name", "x"]}),
        ("name,x\na,1\nb,2\n", {"names": ["name", "x"]}),
        ("old,header\na,1\nb,2\n", {"names": ["name", "x"], "skip_rows": 1}),
        ('name,x\na,1\n% z,9\n% ,"\nb,2\n', {"comment": "%"}),
        ("name:x\na:1\nb:2\n", {"delimiter": ":"}),
        ("name,x,é\na,1,é\nb,2,é\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("name\tx\na\t1\nb\t2\n".encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(b"name,x\na,1\nb,2\n", mtime=0), {"name": "f.CSV.GZ"}),
    ],
)
def test_settings_say_what_a_file_cannot(tmp_path, text, settings):
    rows = read_text(tmp_path, text, KINDS, **settings)
    assert (rows.values, rows.bad) == ({"name": ["a", "b"], "x": [1, 2]}, [])


@pytest.mark.parametrize("text", ["", "\n\n", "name,x", "name,x\n,\n\n", gzip.compress(b"", mtime=0)])
def test_a_file_without_rows_gives_none(tmp_path, text):
    rows = read_text(tmp_path, text, KINDS)
    assert (rows.lines, rows.bad_count) == ([], 0)


def test_bad_rows_are_left_out_with_their_true_lines(tmp_path):
    text = 'id,x,y\na,1,"two\nlines"\n\nb\nc,abc,\nd,1e39,\n,4,\ne,5,6,7\nf,6,\n'
    rows = read_text(tmp_path, text, {"x": "number"}, series=["id"])
    assert (rows.series, rows["x"], rows.lines, rows.bad_count) == (["a", "f"], [1, 6], [2, 10], 5)
    places = [(row.line, row.column) for row in rows.bad]
    assert places == [(5, None), (6, "x"), (7, "x"), (8, "id"), (9, None)]
    assert "columns.types: {x: category}" in rows.bad[1].problem and "data.missing" in rows.bad[1].problem


def test_all_bad_rows_are_counted_and_the_first_hundred_listed(tmp_path):
    rows = read_text(tmp_path, "name,x\n" + "a,?\nb\n" * 150, KINDS)
    assert (rows.bad_count, [row.line for row in rows.bad]) == (300, list(range(2, 102)))


def test_two_stray_quotes_do_not_swallow_rows_silently(tmp_path):
    rows = read_text(tmp_path, 'x,name,y\n1,"a,1\n2,b,2\n3,c",3\n4,d,4\n', KINDS)
    assert (rows["x"], rows.bad_count, rows.bad[0].line) == ([4], 3, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\nnam,x\na,1\n", r"f.csv, line 2, has no column 'name'. Did you mean 'nam'\? .* 'nam', 'x'"),
        ("a,1\nb,2\n", "data.names"),
        ("name,x,x\na,1,2\n", "columns 2 and 3 are both named 'x'"),
        ('x,name\n1,a\n2,"b\n3,c\n', "line 3: a quote opens a cell and is not closed"),
        ('x,name\n1,"a\n2,"b"\n', "line 2: a quote opens"),
        ("name,x\na,1\né,2\n".encode("cp1252"), "line 3: this is not UTF-8.*data.encoding"),
        ("name,x\n".encode("utf-16-le"), "line 1: .*NUL.*data.encoding"),
        (gzip.compress(b"name,x\n" + b"a,1\n" * 99, mtime=0)[:-9], "cut-off gzip"),
        (b"PK\x03\x04rest", "save it as CSV"),
    ],
)
def test_faults_of_a_file_name_the_place_and_the_way_out(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text, KINDS)


def test_an_exact_name_wins_over_one_in_another_case(tmp_path):
    assert read_text(tmp_path, "t,T\n1,2\n", {"T": "number", "t": "number"}).values == {"T": [2], "t": [1]}
    with pytest.raises(InputError, match="no column 't'"):
        read_text(tmp_path, "T\n1\n", {"T": "number", "t": "number"})


def test_constants_are_typed_like_cells_and_yield_to_real_columns(tmp_path):
    constants = {"_file": "007", "Day": "2020-01-02", "size": "2.5", "x": "9", "kind": None}
    kinds = {"x": "number", "size": "number", "kind": "category", "y": "number", "tags": "category_list"}
    rows = read_text(
        tmp_path, "x\n1\n", kinds, constants=constants, series=["_file"], time=["day"], optional=["y", "tags"]
    )
    assert rows.values == {"x": [1], "size": [2.5], "kind": [None], "y": [None], "tags": [[]]}
    assert (rows.series, str(rows.time[0])) == (["007"], "2020-01-02 00:00:00")


@pytest.mark.parametrize(("delimiter", "end"), [(",", "\n"), (";", "\r\n")])
def test_a_wrapped_header_is_one_row(tmp_path, delimiter, end):
    more = "".join(f',"note\n{number}"' for number in range(120))
    text = f'"Site\nid","Date\n(UTC)",y{more}\na,2020-01-01,1{"," * 120}\na,2020-01-02,2{"," * 120}\n'
    text = text.replace(",", delimiter).replace("\n", end)
    rows = read_text(tmp_path, text, {"y": "number"}, series=["Site id"], time=["Date\n(UTC)"])
    assert (rows.series, rows["y"], rows.lines) == (["a", "a"], [1, 2], [124, 125])
    starts = {row.start for row in leading_rows(text.encode(), Data())}
    assert sorted(starts) == [0, text.index(f"a{delimiter}2020-01-01"), text.index(f"a{delimiter}2020-01-02")]


def test_a_row_of_empty_cells_under_one_column_is_skipped(tmp_path):
    rows = read_text(tmp_path, 'y\n1\n,""\n""\n2\n', {"y": "number"})
    assert (rows["y"], rows.lines) == ([1, None, 2], [2, 4, 5])


def _cells(path, characters):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "CHUNK_BYTES", characters)
        runs = list(CsvTable(path, "f.csv", Data(), ["a", "b", "c"], ["a", "b", "c"]).cells({"a": 0, "b": 1, "c": 2}))
    for cells in runs:
        yield cells, zip(cells.lines, *(column.to_pylist() for column in cells.columns.values()), strict=True)


def test_any_cut_into_blocks_agrees_with_pythons_csv_module(tmp_path):
    chance, path = random.Random(5), tmp_path / "f.csv"
    for _ in range(150):
        delimiter, end = chance.choice(",;\t|"), chance.choice(["\n", "\r\n"])
        pieces = ["x", "é", " ", '"', "\n", "\r\n", "#", "1", delimiter + "x"]
        text, expected = f"a{delimiter}b{delimiter}c{end}", []
        for number in range(chance.randrange(12)):
            text += end * (chance.random() < 0.2)
            row = [str(number), *("".join(chance.choices(pieces, k=chance.randrange(4))) for _ in "bc")]
            expected.append((text.count("\n") + 1, *row))
            quoting = chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
            csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
            text += out.getvalue().removesuffix("\r\n") + end
        path.write_bytes(text.encode())
        assert [row for _, rows in _cells(path, chance.choice([6, 20, 9999])) for row in rows] == expected, text


def test_damaged_text_is_read_or_refused_but_never_crashes(tmp_path):
    chance, path, read = random.Random(7), tmp_path / "f.csv", 0
    pieces = [*'xx,,,,"" \n\n\r#\ufeff', "1,2,3\n", '""']
    for _ in range(200):
        path.write_bytes(("a,b,c\n" + "".join(chance.choices(pieces, k=20))).encode())
        try:
            read += sum(len(list(rows)) for _, rows in _cells(path, chance.choice([6, 9999])))
        except InputError as error:
            assert "quote" in str(error)
    assert read > 50


def test_threads_read_side_by_side(tmp_path):
    def read(day):
        text = f"t,x\n{day:02}.01.2020,{day}\n"
        return read_text(tmp_path, text, {"x": "number"}, f"{day}.csv", time=["t"], time_format="%d.%m.%Y")

    with ThreadPoolExecutor(4) as pool:
        assert [(rows.time[0].day, rows["x"][0]) for rows in pool.map(read, range(1, 21))] == [
            (day, day) for day in range(1, 21)
        ]


@needs_data("csv_spectrum")
def test_csv_spectrum():
    paths = sorted((DATA / "csv_spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        records = json.loads(path.with_suffix(".json").read_text())
        expected = {name: [record[name].strip() or None for record in records] for name in records[0]}
        assert read_path(path, dict.fromkeys(expected, "text")).values == expected, path.name


@needs_data("air_quality_uci")
def test_air_quality_as_published():
    path = DATA / "air_quality_uci" / "AirQualityUCI.csv"
    with open(path, newline="") as file:
        cells = [row["CO(GT)"] for row in csv.DictReader(file, delimiter=";") if row["Date"]]
    expected = [None if cell.startswith("-200") else pytest.approx(float(cell.replace(",", "."))) for cell in cells]
    rows = read_path(path, {"CO(GT)": "number"}, time=["Date", "Time"], missing=[-200])
    assert (rows["CO(GT)"], rows.bad_count) == (expected, 0)
    assert [str(rows.time[at]) for at in (0, -1)] == ["2004-03-10 18:00:00", "2005-04-04 14:00:00"]


_CAPPED = """
import resource, sys
from pathlib import Path
from trainer.config import Data
from trainer.errors import InputError
from trainer.formats import Reading
from trainer.formats import read_file
from trainer.formats.conventions import Conventions

resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
for path in map(Path, sys.argv[1:]):
    kind = "category_list" if "list" in path.name else "text"
    try:
        chunks = read_file(path, path.name, Reading(Data(), {"x": kind}), {}, Conventions(""))
        print(sum(len(chunk.lines) for chunk in chunks))
    except InputError as error:
        print(error)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_limits_hold_under_a_memory_cap(tmp_path):
    def gigabytes(head, piece):
        return gzip.compress(head) + gzip.compress(piece * ((1 << 22) // len(piece))) * 1000

    files = {
        "line.csv.gz": (gigabytes(b"x\n", b"a"), "line 2: the row is over the limit of 1,048,576 characters"),
        "quote.csv.gz": (gigabytes(b'x\n"', b"a" * 99 + b"\n"), "line 2: the row is over the limit"),
        "bomb.csv.gz": (gigabytes(b"x\n", b"a" * 9999 + b"\n"), "inflates to more than 500 times"),
        "wide.csv": (b"x" + b",y" * 10_000 + b"\n", "10,001 columns, and the limit is 10,000"),
        "unnamed.csv": (b"x" + b"," * 9_000 + b"\n" + b"1\n" * 500_000, "9,000 unnamed columns"),
        "list.csv": (b'x\n"[' + b"1," * 10_000 + b'1]"\n', "line 2, column 'x': the list is over the limit"),
        "blank.csv": (b"x" + b",y" * 9_000 + b"\n" * 500_000 + b"1" + b"," * 9_000, "1"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    repeated = pa.DictionaryArray.from_arrays(pa.repeat(0, 100_000), ["a" * 500_000])
    pq.write_table(pa.table({"x": repeated}), tmp_path / "bomb.parquet", store_schema=False)
    files["bomb.parquet"] = (b"", "inflates to more than 500 times")
    done = subprocess.run(
        [sys.executable, "-c", _CAPPED, *files], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    *messages, peak = done.stdout.splitlines()
    for message, (_, expected) in zip(messages, files.values(), strict=True):
        assert message == expected if expected.isdigit() else expected in message
    assert int(peak) < 600_000  # kilobytes
