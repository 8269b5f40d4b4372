"""A run's SavedModel is stored without its pretrained weights, which an output holds only once for all runs.

Those weights are cut out of the model's variables file. A list of byte ranges, called stretches, says how to put the
file together again exactly. A model without such weights has no list, and is stored whole.
"""

import hashlib
import json
import mmap
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trainer import storage
from trainer.errors import InputError, check_format
from trainer.storage import layout
from trainer.storage.local import explained

FORMAT = 1
_VARIABLES = "variables/variables.data-00000-of-00001"
_LIST, _OWN = "variables/stretches.json", "variables/own.bin"
_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Pretrained:
    """Pretrained lists a model's variables that were loaded from one file of weights, and that never change."""

    path: Path
    sha256: str
    variables: Sequence[tuple[str, ArrayLike]]  # by their names in that file, in the order in which they are exported


class _Stretch(NamedTuple):
    """A _Stretch is a range of bytes in a stored file, which makes up a piece of a model's variables."""

    file: str | None  # in the output's folder of pretrained weights, or None for the model's own bytes
    start: int
    size: int


def store(folder: Path, url: str, pretrained: Sequence[Pretrained], last: str) -> None:
    """Move an exported SavedModel to its place in a run, with the file `last` after all the others."""
    if pretrained := [each for each in pretrained if each.path.exists()]:  # a very long run's may be pruned
        with explained("write", "a temporary folder"):
            stretches = _cut(folder, pretrained, _shared(url))
            (folder / _LIST).write_bytes(storage.json_bytes({"format": FORMAT, "stretches": stretches}))
            (folder / _VARIABLES).unlink()
    else:  # An earlier attempt at the run may have had some.
        storage.OwnFiles(url, layout.STORED_MODEL).delete(storage.join(url, name) for name in (_LIST, _OWN))
    storage.upload_folder(folder, url, last)


@contextmanager
def downloaded(url: str) -> Iterator[str]:
    """Yield a temporary folder that holds a run's SavedModel, with its pretrained weights put back."""
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        storage.download_folder(url, Path(folder))
        if stretches := _stretches(folder):
            with explained("write", "a temporary folder"), Path(folder, _VARIABLES).open("wb") as variables:
                for file, start, size in stretches:
                    source = _shared(url).url(file) if file else storage.join(folder, _OWN)
                    for at in range(start, start + size, _CHUNK_BYTES):
                        variables.write(_read(source, at, min(_CHUNK_BYTES, start + size - at), url))
            for name in (_LIST, _OWN):
                Path(folder, name).unlink()
        yield folder


def copy(url: str, to: str, last: str) -> None:
    """Copy a run's SavedModel whole, as `storage.copy_folder` does."""
    with downloaded(url) if _stretches(url) else nullcontext(url) as whole:
        storage.copy_folder(whole, to, last)


def shared_files(url: str) -> set[str]:
    """Return the names of the files of pretrained weights that a run's SavedModel needs."""
    return {each.file for each in _stretches(url) if each.file}


def _shared(url: str) -> storage.OwnFiles:
    """Return the pretrained weights of the output that holds the model `OUTPUT/runs/ID/NAME`."""
    return layout.pretrained(url.rsplit("/", 3)[0] if url.count("/") > 2 else ".")


def _stretches(url: str) -> list[_Stretch]:
    if not (record := storage.read_json(storage.join(url, _LIST))):
        return []
    check_format(record["format"], FORMAT, storage.join(url, _LIST))
    return [_Stretch(*each) for each in record["stretches"]]


def _read(source: str, start: int, size: int, model: str) -> bytes:
    try:
        return storage.read(source, start, size)
    except (storage.NotFoundError, storage.TooShortError):
        raise InputError(
            f"The model {model} needs {source}, which is gone or cut short. Put it back, or train again with the "
            "same model.source."
        ) from None


def _cut(folder: Path, pretrained: Sequence[Pretrained], shared: storage.OwnFiles) -> list[_Stretch]:
    """Split the variables file into shared pretrained bytes and the model's own, and return the stretches in order."""
    stretches, done = [], 0
    with _mapped(folder / _VARIABLES) as variables, (folder / _OWN).open("wb") as own:

        def keep(stop: int) -> None:
            if stop > done:
                stretches.append(_Stretch(None, own.tell(), own.write(variables[done:stop])))

        for each in pretrained:
            for (_, value), stretch in zip(each.variables, _share(each, shared), strict=True):
                data = np.asarray(value).data.cast("B")
                start = done if _holds(variables, done, data) else variables.find(data, done)
                if start >= 0:
                    keep(start)
                    stretches.append(stretch)
                    done = start + len(data)
        keep(len(variables))
    return stretches


def _share(pretrained: Pretrained, shared: storage.OwnFiles) -> list[_Stretch]:
    """Store these variables in the output unless they are there already, and return the stretch of each.

    The few that were computed from the published weights, and so are not in that file, go into a second file.
    """
    computed, places = bytearray(), []
    with _mapped(pretrained.path) as file:
        begin = 8 + int.from_bytes(file[:8], "little")  # A safetensors file opens with the size of its header.
        header = json.loads(file[8:begin])
        for name, value in pretrained.variables:
            data = np.asarray(value).data.cast("B")
            start = begin + header.get(name, {"data_offsets": [0]})["data_offsets"][0]
            is_published = _holds(file, start, data)
            places.append((is_published, start if is_published else len(computed), len(data)))
            computed += b"" if is_published else data
    names = {
        True: f"{pretrained.sha256}.safetensors",
        False: f"{pretrained.sha256}-{hashlib.sha256(computed).hexdigest()[:32]}.bin",
    }
    if not storage.stat(shared.url(names[True])):
        storage.upload(pretrained.path, shared.url(names[True]))
    if computed and not storage.stat(shared.url(names[False])):
        storage.write(shared.url(names[False]), bytes(computed))
    return [_Stretch(names[is_published], start, size) for is_published, start, size in places]


def _holds(file: mmap.mmap, start: int, data: memoryview) -> bool:
    """Say whether the file has these bytes at this offset, without copying either."""
    return file.find(data, start, start + len(data)) == start


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        yield mapped
