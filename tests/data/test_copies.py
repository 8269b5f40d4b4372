"""Equal rows of a table stay on one side of the split, unless they are a common value."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from tests.support import write_job
from trainer.commands.check import text
from trainer.config import PARTS
from trainer.data.listing import list_files
from trainer.data.prepare import Resolved, prepare
from trainer.data.split import Split
from trainer.recipes.check import check

COLUMNS = {"features": "x", "target": "y", "types": {"y": "category"}}


def job_of(folder, tables):
    files = {f"data/{number}.csv": table.to_csv(index=False) for number, table in enumerate(tables)}
    return write_job(folder, files, columns=COLUMNS)


def coins(count):
    return pd.DataFrame({"x": range(count), "y": np.random.default_rng(0).integers(0, 2, count)})


def by_part(job, resolved=None):
    prepared = prepare(job, list_files(job), resolved=resolved)
    frames = [prepared.frame(block) for block in range(len(prepared.blocks))]
    return prepared, [
        [x for frame in frames for x in frame.column("x").take(prepared.origins(frame, part)).to_pylist()]
        for part in PARTS
    ]


@pytest.mark.parametrize(("rows", "times", "in_one_file"), [(300, 4, False), (300, 30, True), (40, 4, False)])
def test_a_table_delivered_again_is_split_as_it_was(tmp_path, rows, times, in_one_file):
    tables = [coins(rows)] * times
    job = job_of(tmp_path / "again", [pd.concat(tables)] if in_one_file else tables)
    once = by_part(job_of(tmp_path / "once", tables[:1]))[1]
    assert [sorted(part) for part in by_part(job)[1]] == [sorted(part * times) for part in once]
    result = check(job)
    assert result["duplicate_rows"] == rows * (times - 1)
    assert f"{rows * (times - 1):,}  copies of another row" in text(result) and "Left out" not in text(result)


def test_every_part_has_its_share_of_a_common_row(tmp_path):
    train, validation, test = by_part(job_of(tmp_path, [coins(6)] * 200))[1]
    assert set(train) == set(validation) == set(test) == set(range(6))
    assert len(test) / 1200 == pytest.approx(0.15, abs=0.03)


def test_a_split_stored_by_an_earlier_release_still_parts_the_copies(tmp_path):
    job = job_of(tmp_path, [coins(300)] * 4)
    prepared, _ = by_part(job)
    stored = {key: value for key, value in asdict(prepared.split).items() if key != "most_copies"}
    parts = by_part(job, Resolved(prepared.step, Split(**stored)))[1]
    # The counts and sums are those that b072fb9 gives.
    assert [(len(part), int(sum(part))) for part in parts] == [
        (844, 126630),
        (177, 26430),
        (179, 26340),
    ]
