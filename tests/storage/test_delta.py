"""Delta tables give the rows that the library's own reader gives, and what cannot be honoured is refused."""

import datetime
import json
import shutil
import sys

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.readers import gathered, read_alone
from tests.support.stores import fill
from trainer import storage
from trainer.config import Job
from trainer.data.listing import Listing, list_files, reading_for
from trainer.errors import InputError
from trainer.runs.run import Run

NAMES = ["a b/%20é", "b", "c"]


def rows(names=NAMES, days=range(5), **more):
    pairs = [(name, day) for name in names for day in days]
    dates = [datetime.date(2026, 1, 1 + day) for _, day in pairs]
    columns = {"s": [name for name, _ in pairs], "day": dates, "y": [float(day) for _, day in pairs]}
    return pa.table(columns | {name: [value] * len(pairs) for name, value in more.items()})


def edited(path, **options):
    """Version 2 of a table, in which c is deleted and b has risen."""
    write_deltalake(path, rows(), **options)
    DeltaTable(path).delete("s = 'c'")
    DeltaTable(path).update({"y": "y + 100"}, predicate="s = 'b'")
    return path


def job_for(files, features=("y",), **data):
    columns = {"series": "s", "time": "day", "target": "y", "features": features}
    return Job(data={"files": str(files), **data}, columns=columns, window={"length": 2})


def read(job):
    reading, found = reading_for(job), []
    for file in list_files(job).files:
        with storage.fetched(file) as path:
            part = gathered(read_alone(path, file.url, reading, file.folders), reading)
        found += zip(part.series, *(part.values[name] for name in job.columns.features), strict=True)
    return sorted(found, key=str)


def expected(path, columns=("s", "y")):
    return sorted(
        (
            tuple(row[name] for name in columns)
            for row in DeltaTable(path).to_pyarrow_table(engine="datafusion").to_pylist()
        ),
        key=str,
    )


def commit(path, *actions):
    version = DeltaTable(path).version() + 1
    (path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def first_action(path, kind):
    lines = (path / f"_delta_log/{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


@pytest.mark.parametrize("partition_by", [None, ["s"], ["day", "s"]])
def test_removed_rows_are_never_read_however_the_table_is_named(tmp_path, partition_by):
    table = edited(tmp_path / "my lake" / "sales", partition_by=partition_by)
    assert len(expected(table)) == 10
    for pattern in (table, table.parent, table / "*", table / "**/*.parquet", tmp_path / "*/s*/**/part-*"):
        assert read(job_for(pattern, ready_marker="_SUCCESS")) == expected(table), pattern


def test_a_pattern_inside_a_table_takes_its_live_files(tmp_path):
    table = edited(tmp_path, partition_by=["s"])
    assert read(job_for(table / "s=b")) == [("b", 100 + day) for day in range(5)]
    for removed in (table / "s=c", next((table / "s=c").iterdir())):
        with pytest.raises(InputError, match="In version 2 of the Delta table"):
            list_files(job_for(removed))


@pytest.mark.parametrize("cloud", ["bucket", "s3_bucket", "az_bucket"])
def test_a_table_in_a_bucket_is_read_from_its_last_checkpoint(tmp_path, cloud, request):
    table, url = edited(tmp_path, partition_by=["s"]), f"{request.getfixturevalue(cloud)}/lake/sales"
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, rows(["d"]), mode="append")
    storage.upload_folder(table, url)
    storage.write(f"{url}/_delta_log/{0:020}.json", b"not needed")
    for pattern in (url, f"{url}/s=*/*.parquet", url.removesuffix("/sales")):
        assert read(job_for(pattern)) == expected(table)


def test_a_column_added_later_is_missing_in_older_files(tmp_path):
    write_deltalake(tmp_path, rows())
    write_deltalake(tmp_path, rows(days=[5], price=2.5), mode="append", schema_mode="merge")
    assert read(job_for(tmp_path, ("y", "price"))) == expected(tmp_path, ("s", "y", "price"))


def test_partitions_with_hidden_names_and_a_folder_column_above(tmp_path):
    write_deltalake(tmp_path / "region=north", rows(_lot=7), partition_by=["_lot"])
    [file] = list_files(job_for(tmp_path)).files
    assert file.folders == {"region": "north", "_lot": "7"}


def test_a_run_reads_one_version_and_records_it(tmp_path):
    table = edited(tmp_path / "t")
    listing = list_files(job_for(table))
    write_deltalake(table, rows(["d"]), mode="overwrite")
    DeltaTable(table).create_checkpoint()
    assert storage.find_files([str(table)], earlier=listing.files) == listing.files
    assert list_files(job_for(table)).tables == {str(table): 3}
    run = Run(str(tmp_path), "1")
    run.write("files", listing.to_json())
    assert Listing.from_json(run.need("files")) == listing
    assert run.finish({"status": "finished"})["delta_versions"] == {str(table): 2}


def test_a_deletion_vector_is_refused_only_where_a_live_file_has_one(tmp_path):
    write_deltalake(tmp_path, rows(), configuration={"delta.enableDeletionVectors": "true"})
    assert len(read(job_for(tmp_path))) == 15
    add = first_action(tmp_path, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1, "sizeInBytes": 36}
    removal = {"path": add["path"], "dataChange": True}
    commit(tmp_path, {"remove": removal}, {"add": add | {"deletionVector": vector | {"cardinality": 2}}})
    with pytest.raises(InputError, match=r"removes 2 rows of .* by a deletion vector"):
        list_files(job_for(tmp_path))


def test_column_mapping_is_refused(tmp_path):
    write_deltalake(tmp_path, rows(), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="uses column mapping"):
        list_files(job_for(tmp_path))


def test_other_tables_that_cannot_be_honoured(tmp_path, monkeypatch):
    def refused(change, message):
        table = shutil.copytree(tmp_path / "t", tmp_path / message[:4])
        change(table)
        with pytest.raises(InputError, match=message):
            list_files(job_for(table))

    write_deltalake(tmp_path / "t", rows())
    add = first_action(tmp_path / "t", "add")
    features = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["novel"], "writerFeatures": ["novel"]}
    refused(lambda table: commit(table, {"protocol": features}), "novel")
    refused(lambda table: commit(table, {"add": add | {"path": "s3://other/p.parquet"}}), "shallow clone")
    refused(lambda table: commit(table, {"add": add | {"path": "lost.parquet"}}), "lost.parquet is gone")
    refused(lambda table: (table / f"_delta_log/{1:020}.json").write_text("{cut"), "Cannot read the log")
    refused(lambda _: monkeypatch.setitem(sys.modules, "deltalake", None), r"pip install 'shardfit\[delta\]'")


@pytest.mark.parametrize("store", ["disk", "bucket"])
@pytest.mark.parametrize(
    ("sign", "name"), [("metadata/00001-ab.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_iceberg_and_hudi_are_refused_by_name(tmp_path, request, store, sign, name):
    root = str(tmp_path) if store == "disk" else request.getfixturevalue("bucket")
    fill(root, f"t/{sign}", "t/data/d=1/p.parquet", "plain/metadata/p.parquet")
    for pattern in ("t", "t/data", "*/data/*/*.parquet", "t/data/d=1/p.parquet", ""):
        with pytest.raises(InputError, match=f"{root}/t is an Apache {name} table"):
            storage.find_files([storage.join(root, pattern)])
    assert len(storage.find_files([f"{root}/plain"])) == 1
