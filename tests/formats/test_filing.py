"""Small files read together, large ones read in parts, and spellings that only other files settle."""

import csv
import gzip
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import NO_SPLIT, write_job
from trainer import InputError, storage
from trainer.cluster.team import Team
from trainer.config.times import MILLION
from trainer.data.cache import Cache
from trainer.data.listing import list_files, reading_for
from trainer.data.partition import layout, routing, units
from trainer.data.partition.assemble import Assembler
from trainer.data.partition.parse import Parser
from trainer.data.partition.routing import Pieces
from trainer.data.prepare import prepare
from trainer.formats import parts
from trainer.recipes.convert import convert

COLUMNS = {"series": "id", "time": "t", "target": "y", "features": "y"}
SERIES = {"columns": COLUMNS, "window": {"length": 1}, "split": NO_SPLIT}


def parsed(job):
    """The units, and the rows as dicts in the order of their files and lines."""
    cache, files = Cache(job), list_files(job).files
    done = Parser(job, reading_for(job), cache).files(files, (), Team())
    pieces = Pieces(done.units, cache)
    rows = [row for index in range(len(pieces.units)) for row in pieces.load(index).to_pylist()]
    return done.units, sorted(rows, key=lambda row: (row["file"], row["line"]))


def values(folder, texts, **data):
    files = {f"data/{number:03}.csv": text for number, text in enumerate(texts)}
    return parsed(write_job(folder, files, **SERIES, data=data))[1]


@pytest.fixture(params=[32, 1], ids=["one by one", "together"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(units, "GROUPS", request.param)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("delimiter", "cells", "numbers"),
    [
        ("\t", ["1.234", "2.500,5"], [1234, 2500.5]),
        ("\t", ["1.000", "7", "0,5"], [1000, 7, 0.5]),
        (",", ['"2,5"', "1.250"], [2.5, 1250]),
        ("\t", ["1,250", "2.5"], [1250, 2.5]),
        ("\t", ["1,250", "2,5"], [1.25, 2.5]),
        (";", ["1.250", "0.5"], [1.25, 0.5]),
        (",", ["1.250", "3"], [1.25, 3]),
    ],
)
def test_a_number_is_the_same_in_one_file_and_in_several(tmp_path, delimiter, cells, numbers):
    header, *rows = (delimiter.join(row) + "\n" for row in [("id", "t", "y"), *(("a", "1", cell) for cell in cells)])
    for name, texts in {"one": [header + "".join(rows)], "several": [header + row for row in rows]}.items():
        for _ in ("cold", "cached"):
            assert [row["v:y"] for row in values(tmp_path / name, texts)] == numbers


def test_a_later_file_changes_what_a_cached_one_means(tmp_path):
    job = write_job(tmp_path, {"data/a.csv": "id,t,y\na,1,1.234\n"}, **SERIES)
    assert parsed(job)[1][0]["v:y"] == pytest.approx(1.234)
    (tmp_path / "data/b.csv").write_text('id,t,y\na,2,"2.500,5"\n')
    assert [row["v:y"] for row in parsed(job)[1]] == [1234, 2500.5]
    convert(job, str(tmp_path / "shards"))
    assert [row["v:y"] for row in parsed(write_job(tmp_path, **SERIES, data={"files": "shards"}))[1]] == [1234, 2500.5]


@pytest.mark.usefixtures("either_way")
def test_files_that_differ_keep_their_own_marks_and_settle_no_doubt(tmp_path):
    texts = [f"id\tt\ty\na\t1\t{cell}\n" for cell in ("2,5", "2.5", "1.234")]
    assert [row["v:y"] for row in values(tmp_path, texts[:2])] == [2.5, 2.5]
    with pytest.raises(InputError, match=r"002.csv, line 2.*data.decimal.*000.csv has decimal commas.*001.csv has"):
        values(tmp_path, texts)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("dates", "days"), [("02/01 13/01", [1, 12]), ("01/02 01/13", [1, 12]), ("01.02 01.13", [1, 12])]
)
def test_one_days_file_takes_the_order_of_day_and_month_from_the_others(tmp_path, dates, days):
    texts = [f"id,t,y\na,{date}{date[2]}1970,1\n" for date in dates.split()]
    assert [row["time"] // (86_400 * MILLION) for row in values(tmp_path, texts)] == days


@pytest.mark.usefixtures("either_way")
def test_a_doubt_that_no_file_settles_names_its_file(tmp_path):
    with pytest.raises(InputError, match=r"001.csv, line 3, column 't'.*data.time_format"):
        values(tmp_path, ["id,t,y\na,01/01/1970,1\n", "id,t,y\n\na,02/01/1970,1\n"])


def drawn_rows(chance, count, end="\n"):
    """CSV text below a header, and each row's (line, note, y)."""
    text, rows = "", []
    for number in range(count):
        note = "x" + "".join(chance.choices(["a", "é", '"', ",", "\n", "b,1,c,2\n"], k=chance.randrange(5))) + "x"
        text += end * (chance.random() < 0.05)
        rows.append((text.count("\n") + 2, note, number))
        csv.writer(line := io.StringIO()).writerow(["a", number, note, number])
        text += line.getvalue().removesuffix("\r\n") + end
    return text, rows


NOTED = SERIES | {"columns": COLUMNS | {"keep": "note"}}


def test_small_files_read_together_keep_their_rows_lines_and_names(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "GROUPS", 3)
    chance, expected = random.Random(0), []
    (tmp_path / "data").mkdir()
    for number in range(60):
        text, rows = drawn_rows(chance, chance.randrange(4), chance.choice(["\n", "\r\n"]))
        header = chance.choices(["id,t,note,y\n", "\ufeffID,t,note,y\r\n"], [9, 1])[0]
        content = (header + chance.choice([text, text.rstrip()])).encode()
        (tmp_path / f"data/{number:02}.csv").write_bytes(gzip.compress(content) if number % 7 == 0 else content)
        expected += [(number, f"{number:02}", *row) for row in rows]
    found, rows = parsed(write_job(tmp_path, **NOTED | {"columns": NOTED["columns"] | {"series": "_file"}}))
    assert len(found) == 3
    assert [(row["file"], row["series"], row["line"], row["v:note"], row["v:y"]) for row in rows] == expected


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a,1,x,1\n", "a,2,x,2\na,3,x,wet\n"], "001.csv, line 3, column 'y'"),
        (['a,1,"x\n', 'y",2\n'], "000.csv, line 2: a quote opens"),
    ],
)
def test_a_fault_among_small_files_names_its_own(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        values(tmp_path, ["id,t,note,y\n" + text for text in texts])


@pytest.mark.parametrize("odd", [None, 2.5])
def test_small_parquet_files_read_together_keep_their_rows(tmp_path, monkeypatch, odd):
    monkeypatch.setattr(units, "GROUPS", 2)
    expected = []
    for number in range(12):
        rows = [
            {"t": t, "y": odd if odd and number == 3 else number, "note": f"n{number}{t}"} for t in range(number % 4)
        ]
        (folder := tmp_path / f"data/id={number:02}").mkdir(parents=True)
        table = pa.Table.from_pylist([*rows, {"t": 0, "y": 0, "note": ""}])[:-1]
        pq.write_table(table, folder / "part.parquet", row_group_size=2)
        expected += [(f"{number:02}", row["t"] + 1, row["note"], row["y"]) for row in rows]
    rows = parsed(write_job(tmp_path, **NOTED))[1]
    assert [(row["series"], row["line"], row["v:note"], row["v:y"]) for row in rows] == expected


def test_a_new_file_is_the_only_one_fetched_and_the_later_delivery_wins(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "GROUPS", 2)
    files = {f"data/{t:02}.csv": f"id,t,y\na,{t},{t}\n" for t in range(20)}
    job = write_job(tmp_path, files, **SERIES, data={"duplicates": "last"})
    prepare(job)
    (tmp_path / "data/04b.csv").write_text("id,t,y\na,4,-4\na,5,-5\n")
    fetched, fetch = [], storage.fetched
    monkeypatch.setattr(storage, "fetched", lambda file: fetched.append(file.name) or fetch(file))
    assert prepare(job).frame(0).target("y").to_pylist()[3:7] == [3, -4, 5, 6]
    assert fetched == ["04b"]


@pytest.mark.parametrize(
    "names",
    [
        ["export_-old.csv", "export_0.csv", "export_009.csv", "export_10.csv"],
        ["export.csv", "export (2).csv", "Export (10).csv"],
        ["v1.9/a.csv", "v1.10/a.csv"],
        ["2024/9/30.csv", "2024/10/1.csv", "2024/10/1-fixed.csv"],
    ],
)
def test_the_later_file_is_the_one_that_people_number_later(tmp_path, names):
    files = {f"data/{name}": f"id,t,y\na,{n},{n}\na,{n + 1},{n}\n" for n, name in enumerate(names)}
    job = write_job(tmp_path, files, **SERIES, data={"duplicates": "last"})
    assert prepare(job).frame(0).target("y").to_pylist() == [*range(len(names)), len(names) - 1]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 600)
    monkeypatch.setattr(parts, "MARGIN_BYTES", 200)


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("seed", range(4))
def test_the_parts_of_a_csv_file_keep_quoted_line_breaks_and_true_lines(tmp_path, seed):
    text, expected = drawn_rows(random.Random(seed), 300, "\r\n" if seed % 2 else "\n")
    found, rows = parsed(write_job(tmp_path, {"data/a.csv": "id,t,note,y\n" + text}, **NOTED))
    assert len(found) > 5
    assert [(row["line"], row["v:note"], row["v:y"]) for row in rows] == expected


@pytest.mark.usefixtures("small_parts")
def test_a_cut_inside_a_cell_that_looks_like_rows_is_found_out(tmp_path):
    note = "x" + "a,1,c\n" * 200 + "x"
    found, rows = parsed(write_job(tmp_path, {"data/a.csv": f'id,t,note,y\na,1,"{note}",1\na,2,z,2\n'}, **NOTED))
    assert (len(found), [(row["line"], row["v:note"]) for row in rows]) == (1, [(2, note), (203, "z")])


@pytest.mark.usefixtures("small_parts")
def test_faults_in_a_late_part_name_the_true_line(tmp_path):
    text = "id,t,y\n" + "".join(f"a,{t},{'wet' if t == 398 else 1}\n" for t in range(500))
    with pytest.raises(InputError, match="line 400, column 'y'"):
        values(tmp_path, [text])
    found, _ = parsed(write_job(tmp_path, **SERIES, data={"max_bad_rows": 1}))
    assert [row["line"] for unit in found for file in unit["bad"] for row in file["listed"]] == [400] and len(found) > 1


@pytest.mark.usefixtures("small_parts")
def test_the_parts_of_a_file_share_its_spelling(tmp_path):
    assert {row["v:y"] for row in values(tmp_path, ["id\tt\ty\n" + "a\t1\t1.000\n" * 300 + "a\t1\t0,5\n"])} == {
        1000,
        0.5,
    }
    with pytest.raises(InputError, match="the other way round"):
        values(tmp_path, ["id,t,y\n" + "a,13/01/1970,1\n" * 99 + "a,01/01/1970,1\n" * 99 + "a,01/13/1970,1\n" * 99])


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("remote", [False, True])
def test_a_parquet_file_is_shared_by_its_row_groups(tmp_path, remote, request):
    table = pa.table({"id": ["a", "b"] * 250, "t": range(500), "y": range(500)})
    pq.write_table(table, file := io.BytesIO(), row_group_size=120)
    url = storage.join(request.getfixturevalue("faulty_bucket") if remote else str(tmp_path), "a.parquet")
    storage.write(url, file.getvalue())
    found, rows = parsed(write_job(tmp_path, **SERIES, data={"files": url}))
    assert [unit["rows"] for unit in found if unit["rows"]] == [120, 120, 120, 120, 20]
    assert [(row["line"], row["series"], row["v:y"]) for row in rows] == [(n + 1, "ab"[n % 2], n) for n in range(500)]


def test_copies_of_a_row_are_held_a_few_at_a_time_and_keep_their_order(tmp_path, monkeypatch):

    def rows_of(prepared):
        frames = map(prepared.frame, range(len(prepared.blocks)))
        return [row for frame in frames for row in zip(frame["line"], frame["draw"], strict=True)]

    text = "id,t,y\n" + "".join(f"a,{t if t % 50 == 0 else 1},1\n" for t in range(1000))
    files = {f"data/{number}.csv": text for number in range(10)}
    table = {"columns": {"features": "t", "target": "y"}, "split": NO_SPLIT}
    job = write_job(tmp_path / "whole", files, **table)
    expected = rows_of(prepare(job))

    sizes, ordered = [], Assembler._order
    monkeypatch.setattr(Assembler, "_order", lambda self, rows: sizes.append(len(rows)) or ordered(self, rows))
    monkeypatch.setattr(layout, "PARTITION_ROWS", 1000)
    monkeypatch.setattr(layout, "BLOCK_ROWS", 500)
    monkeypatch.setattr(routing, "_BUFFER_BYTES", 1)
    job = write_job(tmp_path / "sliced", files, **table)
    for _ in ("cold", "cached"):
        assert rows_of(prepare(job)) == expected
    job = write_job(tmp_path / "series", files, **SERIES)
    assert prepare(job).row_counts["duplicate_rows"] == 10_000 - 21
    assert max(sizes) <= 3000
