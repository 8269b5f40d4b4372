"""This package reads and writes files by local path or by gs://, s3:// or az:// URL, through one small interface.

Start with `operations.py`, which has the reads and writes. `patterns.py` finds a job's data files, and `layout.py`
names the files that shardfit itself writes.
"""

from trainer.storage.entries import (
    ChangedError,
    DamagedJsonError,
    DataFile,
    DiskFullError,
    Entry,
    NotFoundError,
    TooShortError,
    is_remote,
    join,
)
from trainer.storage.layout import OwnFiles
from trainer.storage.operations import (
    copy_folder,
    delete,
    download,
    download_folder,
    fetched,
    json_bytes,
    list_folders,
    list_under,
    parse_json,
    read,
    read_json,
    read_versioned,
    stat,
    swap,
    upload,
    upload_folder,
    write,
    write_json,
)
from trainer.storage.patterns import find_files, first_found

__all__ = [
    "ChangedError",
    "DamagedJsonError",
    "DataFile",
    "DiskFullError",
    "Entry",
    "NotFoundError",
    "OwnFiles",
    "TooShortError",
    "copy_folder",
    "delete",
    "download",
    "download_folder",
    "fetched",
    "find_files",
    "first_found",
    "is_remote",
    "join",
    "json_bytes",
    "list_folders",
    "list_under",
    "parse_json",
    "read",
    "read_json",
    "read_versioned",
    "stat",
    "swap",
    "upload",
    "upload_folder",
    "write",
    "write_json",
]
