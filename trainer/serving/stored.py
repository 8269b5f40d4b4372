"""A run's SavedModel is stored without its pretrained weights, which an output holds only once for all runs.

A list names the shared file for each variables file that it lacks. A model without such weights is stored whole.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NotRequired, TypedDict

from trainer import storage
from trainer.errors import InputError, check_format
from trainer.storage import layout
from trainer.storage.local import explained

FORMAT = 2
_LIST = "variables/stretches.json"
_VARIABLES, _OWN = "variables/variables.data-00000-of-00001", "variables/own.bin"  # of format 1
_CHUNK_BYTES = 16 << 20


class SharedFile(TypedDict):
    """A SharedFile is a file in the output's folder of pretrained weights."""

    name: str
    size: int


class _List(TypedDict):
    """A _List says what a stored model lacks."""

    format: int
    files: NotRequired[dict[str, SharedFile]]
    # Format 1 has one variables file, as ranges of bytes: a shared file or None for _OWN, the start, and the size.
    stretches: NotRequired[list[tuple[str | None, int, int]]]


def store(folder: Path, url: str, lacking: Mapping[str, SharedFile], last: str) -> None:
    """Move an exported SavedModel to its place in a run, with the file `last` after all the others."""
    if lacking:
        storage.write_json(str(folder / _LIST), _List(format=FORMAT, files=dict(lacking)))
    else:  # An earlier attempt at the run may have had pretrained weights.
        storage.OwnFiles(url, layout.STORED_MODEL).delete([storage.join(url, _LIST)])
    storage.upload_folder(folder, url, last)


@contextmanager
def downloaded(url: str) -> Iterator[str]:
    """Yield a temporary folder that holds a run's SavedModel, with its pretrained weights put back."""
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        storage.download_folder(url, Path(folder))
        if listed := _list(folder):
            with explained("write", "a temporary folder"):
                _complete(Path(folder), listed, url)
        yield folder


def copy(url: str, to: str, last: str) -> None:
    """Copy a run's SavedModel whole, as `storage.copy_folder` does."""
    with downloaded(url) if _list(url) else nullcontext(url) as whole:
        storage.copy_folder(whole, to, last)


def shared_files(url: str) -> set[str]:
    """Return the names of the files of pretrained weights that a run's SavedModel needs."""
    return {each["name"] for each in _needed(_list(url) or _List(format=FORMAT))}


def _needed(listed: _List) -> list[SharedFile]:
    """Return the shared files that a model needs, each with the least size that it must have."""
    ends = sorted((start + size, name) for name, start, size in listed.get("stretches", ()) if name)
    sizes = {name: end for end, name in ends}
    return [*listed.get("files", {}).values(), *(SharedFile(name=name, size=size) for name, size in sizes.items())]


def is_stored(file: SharedFile, shared: storage.OwnFiles) -> bool:
    """Say whether the output has this file of pretrained weights, and it is not cut short."""
    found = storage.stat(shared.url(file["name"]))
    return found is not None and found.size >= file["size"]


def _list(url: str) -> _List | None:
    listed: _List | None = storage.read_json(storage.join(url, _LIST))
    if listed:
        check_format(listed["format"], FORMAT, storage.join(url, _LIST))
    return listed


def _complete(folder: Path, listed: _List, url: str) -> None:
    """Give the local copy of the model `OUTPUT/runs/ID/NAME` what it lacks. A file on a disk is only linked to."""
    shared = layout.pretrained(url.rsplit("/", 3)[0] if url.count("/") > 2 else ".")
    for file in _needed(listed):
        if not is_stored(file, shared):
            raise InputError(
                f"The model {url} needs {shared.url(file['name'])}, which is gone or cut short. Put it back, or train "
                "again with the same model.source."
            )
    for name, file in listed.get("files", {}).items():
        if storage.is_remote(url):
            storage.download(shared.url(file["name"]), folder / name)
        else:
            (folder / name).symlink_to(Path(shared.url(file["name"])).absolute())
    if "stretches" in listed:
        with (folder / _VARIABLES).open("wb") as variables:
            for held_in, start, size in listed["stretches"]:
                source = shared.url(held_in) if held_in else str(folder / _OWN)
                for at in range(start, start + size, _CHUNK_BYTES):
                    variables.write(storage.read(source, at, min(_CHUNK_BYTES, start + size - at)))
        (folder / _OWN).unlink()
    (folder / _LIST).unlink()
