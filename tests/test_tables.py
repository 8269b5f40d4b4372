"""Forecast files keep texts apart, and a spreadsheet runs none of them."""

import csv

import pyarrow as pa

from trainer.monitoring import log
from trainer.serving import tables


def written(folder, *pieces):
    given = [pa.table({"id": ids, "y": [-1.5] * len(ids)}) for ids in pieces]
    tables.write(given, given[0].schema, folder / "out.csv", "out.csv")
    return (folder / "out.csv").read_text()


def test_ids_stay_apart_and_the_log_says_once_what_was_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "warning", lambda message, **_: warnings.append(message))
    warnings = []
    text = written(tmp_path, ["=1+1", "'=1+1", "-5"], ["-A1", "'plain", None])
    ids = [row["id"] for row in csv.DictReader(text.splitlines())]
    assert ids == ["'=1+1", "''=1+1", "-5", "'-A1", "'plain", ""]
    [warning] = warnings
    assert "before 3 of the texts, such as '=1+1'" in warning and ".parquet" in warning
    assert (written(tmp_path, ["a"]), len(warnings)) == ("id,y\na,-1.5\n", 1)


def test_a_text_that_a_spreadsheet_might_part_is_quoted(tmp_path):
    assert written(tmp_path, ["a;=3+3"], ["a\t=3+3"]) == 'id,y\n"a;=3+3",-1.5\n"a\t=3+3",-1.5\n'
