"""These functions read and write files by URL. All are thread-safe, and a write is seen only once it is complete."""

import functools
import io
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainer.errors import InputError
from trainer.storage.entries import DamagedJsonError, Entry, NotFoundError, is_remote, join, tidy
from trainer.storage.local import LocalStore, explained, replacing, staged

if TYPE_CHECKING:
    from trainer.storage.gcs import GoogleStore
    from trainer.storage.s3_azure import ObjectStore

    Store = LocalStore | GoogleStore | ObjectStore

_TRANSFERS = 8  # Files that are transferred or deleted at once, to hide a bucket's delay.


@functools.cache
def _buckets(scheme: str) -> "Store":
    """Return the store for a scheme.

    It is imported only now, since clients import slowly and most jobs need one or none.
    """
    if scheme == "gs":
        from trainer.storage.gcs import GoogleStore

        return GoogleStore()
    from trainer.storage.s3_azure import ObjectStore

    return ObjectStore()


def store_of(url: str) -> "Store":
    """Return the store that serves a URL, or raise InputError for an unknown scheme."""
    if is_remote(url):
        return _buckets(url.partition(":")[0])
    if "://" in url and not url.startswith("/"):
        raise InputError(f"Cannot use {url}: only local paths and gs://, s3:// and az:// URLs are supported.")
    if "\0" in url:
        raise InputError(f"Cannot use {url!r}: a path cannot hold a NUL character.")
    return LocalStore()


def stat(url: str) -> Entry | None:
    """Return the entry of the file at `url`, or None for a folder or a missing file."""
    return store_of(url).stat(url)


def list_under(folder_url: str) -> list[Entry]:
    """Return every complete file at any depth below a folder, sorted by URL."""
    return sorted(store_of(folder_url).walk(tidy(folder_url)), key=lambda entry: entry.url)


def list_folders(folder_url: str) -> list[str]:
    """Return the sorted names of a folder's direct sub-folders."""
    names = store_of(folder_url).children(tidy(folder_url))
    return sorted(name[:-1] for name in names if name.endswith("/"))


def read(url: str, start: int = 0, size: int | None = None) -> bytes:
    """Return exactly `size` stored bytes from `start`, or all the rest. A range past the end is an error."""
    store = store_of(url)
    if start and size is None:
        if not (entry := store.stat(url)):
            raise NotFoundError.at(url)
        size = max(entry.size - start, 0)
    return b"" if size == 0 else store.read(url, start, size)


def read_versioned(url: str) -> tuple[bytes, str] | None:
    """Return a file's bytes and the version to pass to `swap`, or None if the file is missing."""
    return store_of(url).read_versioned(url)


def read_json(url: str) -> Any | None:
    """Return the value in a JSON file, or None if the file is missing."""
    try:
        return parse_json(read(url), url)
    except NotFoundError:
        return None


def parse_json(data: bytes, url: str) -> Any:
    """Return the value in the JSON `data`, or raise a DamagedJsonError that names `url`."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedJsonError(f"{url} is damaged: it is not valid JSON ({error}).") from error


def write(url: str, data: bytes) -> None:
    """Write the bytes to `url`, replacing any file there."""
    store_of(url).write(url, io.BytesIO(data))


def write_json(url: str, value: Any) -> None:
    """Write a value as JSON, in the form that `json_bytes` gives."""
    write(url, json_bytes(value))


def json_bytes(value: Any) -> bytes:
    """Return a value, which may hold NumPy's types, as indented JSON in which NaN and the infinities become null."""
    loose = json.dumps(value, default=lambda item: dict(item) if isinstance(item, Mapping) else item.tolist())
    return (json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2) + "\n").encode()


def swap(url: str, data: bytes, version: str | None, scratch: str | None = None) -> bool:
    """Write only if the file is still at `version`, or missing if that is None, and say whether it was written.

    In a bucket, a write whose answer is lost counts as done as long as it is still there. If yet
    another writer has replaced it by then, the result is False. On a disk, the lock and the half-written
    file lie beside the file, or in the folder `scratch`.
    """
    store = store_of(url)
    if scratch and isinstance(store, LocalStore):
        return store.swap(url, data, version, Path(scratch))
    return store.swap(url, data, version)


def delete(url: str) -> None:
    """Remove a file, if it is there, and the local folders that this leaves empty. Call it through `OwnFiles`."""
    store_of(url).delete(url)


def upload(path: Path, url: str) -> None:
    """Copy a local file to `url`."""
    store = store_of(url)
    with explained("read", path), path.open("rb") as file:
        store.write(url, file)


def download(url: str, path: Path) -> None:
    """Copy the file at `url` to a local path, where it appears only once it is complete."""
    store = store_of(url)
    with replacing(path) as file:
        store.download(url, file)


def upload_folder(path: Path, url: str, last: str | None = None) -> None:
    """Upload every file below `path`. The one at the relative path `last` goes after all the others."""
    names = _names_under(str(path))
    for_each(lambda name: upload(path / name, join(url, name)), (name for name in names if name != last))
    if last is not None:
        upload(path / last, join(url, last))


def download_folder(url: str, path: Path) -> None:
    """Download every file below `url`, or raise NotFoundError if there is none."""
    download_files(url, _names_under(url), path)


def download_files(url: str, names: Sequence[str], path: Path) -> None:
    """Download the files of these names below `url` to the same names below `path`."""
    for name in names:
        if name.startswith("/") or ".." in name.split("/"):
            raise InputError(f"Cannot download {url}: the object {name!r} would land outside {path}.")
    for_each(lambda name: download(join(url, name), path / name), names)


def copy_folder(source: str, url: str, last: str) -> None:
    """Copy a folder, for readers who take the file `last` as the sign that the copy is complete.

    On a disk the copy appears whole, and a failure leaves nothing behind. A bucket cannot rename a folder, so there
    everything is read before anything is written, and `last` is written last. Several processes may copy at once.
    """
    if is_remote(url):
        with explained("write", "a temporary folder"), tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
            download_folder(source, Path(folder))
            upload_folder(Path(folder), url, last)
    else:
        with staged(Path(url), _names_under(source), last) as staging:
            upload_folder(Path(source), str(staging), last)


def _names_under(folder: str) -> list[str]:
    prefix = tidy(folder) + "/"
    names = [entry.url.removeprefix(prefix) for entry in list_under(folder)]
    if not names:
        raise NotFoundError.at(folder)
    return names


def for_each(transfer: Callable[[str], None], names: Iterable[str]) -> None:
    """Call `transfer` with each name, several at once."""
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        list(pool.map(transfer, names))


def fetched(entry: Entry) -> AbstractContextManager[Path]:
    """Return a context that gives a local file with exactly the entry's version, or raises ChangedError.

    The file has the suffixes of the entry's URL. It may be the original, so do not write to it.
    """
    return store_of(entry.url).fetched(entry)
