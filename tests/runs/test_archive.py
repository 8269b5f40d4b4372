"""Warehouses can read the archive, and one of format 1 is migrated whole, whatever kills or races there are."""

import itertools
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainer
from tests.format3 import unpack
from tests.support import ROOT
from trainer import storage
from trainer.config.times import DAY
from trainer.data.timeline import Step
from trainer.errors import AccessError, InputError
from trainer.runs import archive_file
from trainer.runs.archive import Archive
from trainer.runs.archive_file import BASELINE, Issue

ISSUE = Issue(0, 1, "run", "last value", started=0, first_issued=0)
PLAIN = {"sales:q0.1": "sales_q10", "sales:q0.5": "sales_q50", "sales:q0.9": "sales_q90"}
PLAIN |= {"sales:mean": "sales_mean", "sales:baseline": "sales_baseline"}


def names_of(roles):
    data = archive_file.dumps(ISSUE, [{role: pa.array([1.0]) for role in roles}])
    assert list(archive_file.loads(data, "")[1]) == list(roles)
    return pq.read_schema(pa.BufferReader(data)).names


def test_the_names_of_the_columns():
    names = {
        ("value", "sold"): "sold",
        ("quantile", "sold", "0.1"): "sold_q10",
        ("quantile", "sold", "0.07"): "sold_q7",
        ("quantile", "sold", "0.975"): "sold_q97_5",
        ("mean", "sold"): "sold_mean",
        ("sum_mean", "sold"): "sold_sum_mean",
        ("sum_quantile", "sold", "0.9"): "sold_sum_q90",
        (BASELINE, "sold"): "sold_baseline",
        ("share", "sky", "part cloudy"): "sky_part_cloudy",
        ("kept", "Größe (m²)"): "Grou00dfe__m2_",
        ("kept", "2nd"): "_2nd",
        ("mean", "pm2.5"): "pm2_5_mean_",
        ("kept", "pm2_5_mean"): "pm2_5_mean",  # A query of format 1 could name it so.
    }
    assert names_of(names) == list(names.values())


@given(st.lists(st.text("aA_.: é銷1", min_size=1, max_size=3) | st.text(min_size=1), min_size=1, unique=True))
def test_any_names_become_plain_and_distinct_in_any_order(labels):
    roles = [("share", "y", label) for label in labels]
    names = names_of([*roles, *(("kept", label) for label in labels)])
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) for name in names)
    assert len({name.lower() for name in names}) == len(names)
    assert names_of(roles) == names_of(roles[::-1])[::-1]


def forecast(series, *levels):
    columns = {("series",): pa.array(series), ("time",): pa.array([1] * len(series))}
    columns |= {("step",): pa.array([1] * len(series)), ("value", "sold"): pa.array([1.0] * len(series))}
    return columns | {("quantile", "sold", level): pa.array([float(level)] * len(series)) for level in levels}


def test_the_manuals_query_gives_all_origins_after_the_quantiles_have_changed(tmp_path, monkeypatch):
    archive = Archive(str(tmp_path / "output"))
    for name, levels in {"2026-01-01": [], "2026-01-02": ["0.1", "0.9"], "2026-01-03": ["0.9", "0.975"]}.items():
        archive.store(name, ISSUE, forecast(["a"], *levels))
    monkeypatch.chdir(tmp_path)
    [query] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/nightly-runs.md").read_text(), re.DOTALL)
    rows = duckdb.sql(query).df().sort_values("origin")
    assert rows.filter(like="_q").fillna(0).to_dict("list") == {
        "sold_q10": [0, 0.1, 0],
        "sold_q90": [0, 0.9, 0.9],
        "sold_q97_5": [0, 0, 0.975],
    }


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("fullest", range(3))
def test_the_forecast_of_all_series_counts_whichever_run_is_first(tmp_path, order, fullest):
    archive = Archive(str(tmp_path))
    for started in order:
        try:
            archive.store("5", replace(ISSUE, started=started), forecast(["a", "b"] if started == fullest else ["a"]))
        except InputError as error:
            assert "such as 'b'" in str(error)
    assert archive.read("5")[1]["series",].to_pylist() == ["a", "b"]


def test_a_simulation_is_refused_if_it_cannot_keep_the_earlier_steps(tmp_path):
    archive, later = Archive(str(tmp_path)), forecast(["a"], "0.9") | {("time",): pa.array([2])}
    archive.store("5", ISSUE, forecast(["a"]), simulates=True)
    with pytest.raises(InputError, match="has earlier steps"):
        archive.store("5", ISSUE, later, simulates=True)


@pytest.fixture
def folder(tmp_path):
    return unpack(tmp_path)


def files_in(folder, below):
    found = sorted(path for path in (folder / "output" / below).rglob("*") if path.is_file())
    return {path.parent.name: path.read_bytes() for path in found}, len(found)


def frame(data):
    return pq.ParquetFile(pa.BufferReader(data)).read().to_pandas()


def assert_migrated(folder, originals):
    now, count = files_in(folder, "forecasts")
    assert (files_in(folder, "tracking/migrated"), count) == ((originals, len(originals)), len(originals))
    for name, data in originals.items():
        pd.testing.assert_frame_equal(frame(now[name]), frame(data).rename(columns=PLAIN), check_exact=True)
        before, after = (archive_file.loads(each, name)[0] for each in (data, now[name]))
        assert (before.format, after.format, after.issue) == (1, 2, before.issue)


def test_track_migrates_the_stored_archive_once(folder):
    originals, job = files_in(folder, "forecasts")[0], trainer.Job.load(folder / "job.yaml")
    first = trainer.track(job)
    assert_migrated(folder, originals)
    entries = storage.list_under(f"{job.output}/forecasts")
    assert trainer.track(job) == first
    assert storage.list_under(f"{job.output}/forecasts") == entries


def test_an_issue_migrates_it_past_a_damaged_file(folder, caplog):
    originals, damaged = files_in(folder, "forecasts")[0], folder / "output/forecasts/origin=2024-01-01"
    damaged.mkdir()
    (damaged / "forecast.parquet").write_bytes(b"PAR1")
    (folder / "shops/071.csv").unlink()
    assert trainer.issue(folder / "job.yaml")["outcome"] == "unchanged"
    assert "origin=2024-01-01/forecast.parquet is damaged" in caplog.text
    shutil.rmtree(damaged)
    assert_migrated(folder, originals)


def test_a_reader_tracks_it_as_it_is(folder, monkeypatch, caplog):
    def refuse(url, *_):
        raise AccessError(f"Cannot write {url}.")

    originals = files_in(folder, "forecasts")
    monkeypatch.setattr(storage, "swap", refuse)
    assert trainer.track(folder / "job.yaml")["values"]["scored"] == 2 * 5 * 3
    assert files_in(folder, "forecasts") == originals
    assert "keeps its earlier format" in caplog.text


# It is killed just before or after the rename with this number, or else stores a new forecast if it is told to.
PROCESS = """
import os, signal, sys
from dataclasses import replace
from trainer.config.times import DAY
from trainer.data.timeline import Step
from trainer.runs.archive import Archive

archive, left, rename = Archive(sys.argv[1]), int(sys.argv[2]), os.replace

def tick():
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)

os.replace = lambda *paths: (tick(), rename(*paths), tick())
stored = archive.origins(Step(DAY, True))
print(flush=True)
sys.stdin.read()
for file in stored[::-1] if sys.argv[3:] else ():
    issue, columns = archive.read(file.name)
    columns["value", "sales"] = columns["mean", "sales"]
    archive.store(file.name, replace(issue, run_id="newer"), columns)
archive.migrate(stored)
"""


def start(folder, *arguments):
    command = [sys.executable, "-c", PROCESS, folder / "output", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)


@pytest.mark.parametrize("moment", [pytest.param(each, marks=pytest.mark.slow) for each in (1, 2, 3, 5, 6, 7, 8)] + [4])
def test_a_migration_that_is_killed_leaves_every_forecast_whole_and_is_finished_later(folder, moment):
    originals = files_in(folder, "forecasts")[0]
    with start(folder, moment) as process:
        process.communicate()
    assert process.returncode == -signal.SIGKILL
    now, count = files_in(folder, "forecasts")
    assert count == len(originals)
    for name, data in originals.items():
        assert frame(now[name]).rename(columns=PLAIN).equals(frame(data).rename(columns=PLAIN))
    archive = Archive(str(folder / "output"))
    archive.migrate(archive.origins(Step(DAY, True)))
    assert_migrated(folder, originals)


@pytest.mark.slow
@pytest.mark.parametrize("with_issue", [False, True])
def test_racing_migrations_agree_and_undo_no_newer_forecast(folder, with_issue):
    for day in pd.date_range("2024-01-01", periods=40):
        forecasts = folder / "output/forecasts"
        shutil.copytree(forecasts / "origin=2024-03-10", forecasts / f"origin={day:%F}")
    originals = files_in(folder, "forecasts")[0]
    processes = [start(folder, 0), start(folder, 0), start(folder, 0, "issue") if with_issue else start(folder, 0)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.wait() == 0
    if not with_issue:
        assert_migrated(folder, originals)
        return
    aside = {(path.parent.name, path.read_bytes()) for path in folder.glob("output/tracking/*/origin=*/*.parquet")}
    assert aside >= set(originals.items())
    footers = [archive_file.loads(data, "")[0] for data in files_in(folder, "forecasts")[0].values()]
    assert {(each.format, each.issue.run_id) for each in footers} == {(2, "newer")}


def test_an_archive_in_a_bucket_is_migrated(folder, bucket):
    originals, archive = files_in(folder, "forecasts")[0], Archive(f"{bucket}/output")
    storage.upload_folder(folder / "output/forecasts", archive.files.folder)
    archive.migrate(archive.origins(Step(DAY, True)))
    storage.download_folder(archive.output, folder / "copy/output")
    assert_migrated(folder / "copy", originals)
