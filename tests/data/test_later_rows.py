"""Under `data.duplicates: last` a correction wins, and where nothing tells which row is the later, that is refused."""

import os
import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support import NO_SPLIT, write_job
from trainer.data.prepare import prepare
from trainer.errors import InputError

IDS = ["0b1f6c1e-52aa-4d0e-9c57-1d2f3a4b5c6d", "f3c9a2d4-0e1b-47c8-8a6f-9e8d7c6b5a40"]


def values(folder, files=None, name="y", **data):
    columns = {"time": "t", "target": "y", "features": sorted({"y", name})}
    job = write_job(
        folder, files, data={"duplicates": "last", **data}, columns=columns, window={"length": 1}, split=NO_SPLIT
    )
    return prepare(job).frame(0).column(name).to_pylist()


def delivered(first, second, folder="data", name="y"):
    return {f"{folder}/{first}": f"t,{name}\n1,1\n2,2\n3,3\n", f"{folder}/{second}": f"t,{name}\n2,20\n3,3\n"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-01.csv", "2024-01.corrected.csv"),
        ("2024-01.csv", "2024-01.v2.csv"),
        ("2024-01.csv", "corrections.csv"),
        ("2024-01.old.csv", "2024-01.csv"),
        ("2024-01_prelim.csv", "2024-01_final.csv"),
        ("sales/2024-01.csv", "corrected/2024-01.csv"),
        ("31.12.2023.csv", "01.01.2024.csv"),
        ("a.csv", "b.csv"),
        (f"2024-01-01/part-00001-{IDS[1]}.csv", f"2024-01-02/part-00000-{IDS[0]}.csv"),
    ],
)
def test_the_correction_wins_whenever_the_files_were_touched(tmp_path, first, second):
    assert values(tmp_path, delivered(first, second)) == [1, 20, 3]
    os.utime(tmp_path / "data" / second, (0, 0))
    (tmp_path / "data" / first).chmod(0o600)
    assert values(tmp_path) == [1, 20, 3]


@pytest.mark.parametrize(
    "names",
    [
        (f"part-00000-{IDS[1]}-c000.csv", f"part-00001-{IDS[0]}-c000.csv"),
        (f"{IDS[0]}.csv", f"{IDS[1]}.csv"),
        ("1a2b3c4d.csv", "9f8e7d6c.csv"),
        ("jan.csv", "feb.csv"),
        ("31.01.2024.csv", "01.02.2024.csv"),
    ],
)
def test_names_that_tell_no_order_are_refused_if_their_rows_differ(tmp_path, names):
    files = delivered(*names)
    with pytest.raises(InputError, match=r"two rows for 2 differ.* do not tell which file is the later"):
        values(tmp_path, files)
    assert values(tmp_path, {name: text.replace(",20", ",2") for name, text in files.items()}) == [1, 2, 3]
    assert values(tmp_path, files | {"data/corrected.csv": "t,y\n2,7\n"}) == [1, 7, 3]


def test_a_joined_table_goes_by_the_same_order(tmp_path):
    data = {"data/a.csv": "t,y\n1,0\n2,0\n3,0\n"}
    files = data | delivered("rain.csv", "rain.fixed.csv", "a", "x") | delivered("jan.csv", "feb.csv", "b", "x")
    assert values(tmp_path, files, "x", join="a") == [1, 20, 3]
    with pytest.raises(InputError, match="do not tell which file is the later"):
        values(tmp_path, name="x", join="b")


def append(folder, **rows):
    write_deltalake(folder / "data", pa.table(rows), mode="append")


def test_a_correction_appended_to_a_delta_table_wins(tmp_path):
    append(tmp_path / "a", t=range(8), y=[0] * 8)
    for version in range(1, 8):
        append(tmp_path / "a", t=range(version, 8), y=[version] * (8 - version))
    DeltaTable(tmp_path / "a/data").create_checkpoint()
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    assert values(tmp_path / "a") == values(tmp_path / "b") == list(range(8))


def test_a_correction_after_optimize_wins(tmp_path):
    append(tmp_path, t=[1, 2], y=[1, 2])
    append(tmp_path, t=[3], y=[3])
    DeltaTable(tmp_path / "data").optimize.compact()
    append(tmp_path, t=[2, 2], y=[19, 20])
    assert values(tmp_path) == [1, 20, 3]


@pytest.mark.parametrize("change", ["optimize", "update", "expire"])
def test_a_delta_table_that_has_lost_its_order_is_refused(tmp_path, change):
    append(tmp_path, t=[1, 2, 3], y=[1, 2, 3])
    append(tmp_path, t=[2], y=[20])
    table = DeltaTable(tmp_path / "data")
    if change == "optimize":
        table.optimize.compact()
    elif change == "update":  # which copies the outdated row into the newest file
        table.update({"y": "5"}, predicate="t = 1")
    else:
        append(tmp_path, t=[4], y=[4])
        DeltaTable(tmp_path / "data").create_checkpoint()
        for commit in sorted((tmp_path / "data/_delta_log").glob("*.json"))[:2]:
            commit.unlink()
    with pytest.raises(InputError, match=r"two rows for 2 differ.* does not tell which is the later.*MERGE"):
        values(tmp_path)
