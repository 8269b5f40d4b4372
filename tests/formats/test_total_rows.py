"""Whether a row is a total depends neither on how the rows are filed, nor on its label alone."""

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from tests.support.readers import job_rows
from trainer.data.partition import units
from trainer.data.prepare import prepare
from trainer.formats import parts

NAMES = ["Aldi", "Total Wine", "Lidl", "Colgate Total", "Grand Total Foods", "Sum"]


def stores(draw, names, each):
    """Generated rows, those of one store together."""
    count = len(names) * each
    numbers = {"open": draw.integers(2, size=count), "y": draw.integers(50, 200, count)}
    return pd.DataFrame({"store": np.repeat(names, each), **numbers})


def total_of(rows, label):
    return pd.DataFrame([{"store": label, **rows[["open", "y"]].sum()}])


def kept(folder, files, suffix="csv"):
    (folder / "data").mkdir(parents=True)
    for number, rows in enumerate(files):
        getattr(rows, f"to_{suffix}")(folder / f"data/{number}.{suffix}", index=False)
    columns = {"target": "y", "features": ["store", "open"], "types": {"store": "category"}}
    job = write_job(folder, columns=columns, split=NO_SPLIT)
    prepared = prepare(job)
    frames = map(prepared.frame, range(len(prepared.blocks)))
    pairs = (zip(each.column("store").to_pylist(), each.target("y").to_pylist(), strict=True) for each in frames)
    return sorted(pair for each in pairs for pair in each)


def pairs_of(rows):
    return sorted(zip(rows["store"], rows["y"], strict=True))


def filings(draw, rows):
    yield [rows]
    yield [each for _, each in rows.groupby("store")]
    yield [each for _, each in rows.groupby(np.arange(len(rows)) * 7 // len(rows))]
    yield [each for _, each in rows.sample(frac=1, random_state=draw).groupby(draw.integers(9, size=len(rows)))]


@pytest.mark.parametrize("seed", range(8))
def test_the_same_rows_are_totals_in_every_filing(tmp_path, monkeypatch, caplog, seed):
    monkeypatch.setattr(units, "GROUPS", [2, 32][seed % 2])
    draw = np.random.default_rng(seed)
    data = stores(draw, NAMES if seed % 4 == 0 else NAMES[:3], 1200 if seed < 4 else 5)
    rows = [data]
    if seed % 4 > 1:
        rows = [part for name, each in data.groupby("store") for part in (each, total_of(each, f"{name} Total"))]
    if seed % 4:
        rows.append(total_of(data, ["Total", "Grand Total"][seed % 2]))
    rows = pd.concat(rows)
    for number, files in enumerate(filings(draw, rows)):
        caplog.clear()
        assert kept(tmp_path / str(number), files, ["csv", "parquet"][seed // 4]) == pairs_of(data)
        assert ("Left out rows of totals" in caplog.text) == (len(rows) > len(data))


@pytest.mark.parametrize("label", ["Total", "Subtotal", "Grand Total", "Lidl Total"])
def test_a_label_alone_makes_no_total(tmp_path, label):
    rows = stores(np.random.default_rng(0), ["Aldi", "Lidl", label], 3)
    assert kept(tmp_path, [rows]) == pairs_of(rows)


@pytest.mark.parametrize("in_parts", [False, True])
def test_only_some_files_end_in_a_total(tmp_path, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr(parts, "PART_BYTES", 600)
        monkeypatch.setattr(parts, "MARGIN_BYTES", 200)
    files = [stores(np.random.default_rng(seed), NAMES[:3], 100) for seed in range(3)]
    with_totals = [pd.concat([each, total_of(each, "Total")]) for each in files[:2]]
    assert kept(tmp_path, [*with_totals, files[2]]) == pairs_of(pd.concat(files))


def test_a_total_is_found_again_when_the_rest_of_its_rows_arrive(tmp_path):
    rows = stores(np.random.default_rng(0), NAMES[:3], 4)
    assert len(kept(tmp_path, [rows[:6], total_of(rows, "Total")])) == 7
    rows[6:].to_csv(tmp_path / "data/rest.csv", index=False)
    job = write_job(tmp_path, columns={"target": "y", "features": ["store", "open"], "types": {"store": "category"}})
    assert prepare(job).row_counts["rows"] == 12


def test_a_wide_tables_column_is_a_total_in_all_files_or_in_none(tmp_path):
    def values(folder, totals):
        texts = [f"t,BP,Esso,Total\n2020-0{month},2,3,{total}\n" for month, total in enumerate(totals, 1)]
        return sorted(value for _, value in job_rows(tmp_path / folder, texts, ["id"], wide="series"))

    assert values("a", [9, 5, 8]) == [2, 2, 2, 3, 3, 3, 5, 8, 9]
    assert values("b", [5, 6, 5]) == [2, 2, 2, 3, 3, 3]


def test_a_store_whose_time_is_missing_is_a_bad_row_and_no_total(tmp_path):
    with pytest.raises(ValueError, match="line 3"):
        job_rows(tmp_path, ["id,t,y\nTotal Wine,2020-01,7\nTotal Wine,,9\n"], ["id"])
