"""The files are divided into units, each of which is parsed in one go into one cache entry."""

import hashlib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypedDict

from trainer import codec, storage
from trainer.cluster.team import threaded
from trainer.data.cache import Cache
from trainer.storage import DataFile

SMALL_FILE = 1 << 20
GROUPS = 32  # Up to this many small files are parsed one by one; more are put into about this many groups.
_GROUP_BYTES = 4 << 20
_GROUP_FILES = 1000


class Unit(TypedDict):
    """A Unit is a file, a part of a large file, or a group of small files."""

    entry: str
    files: list[int]  # indexes in the listing
    part: int  # which part of the file it is, from 0
    parts: int  # how many parts the file has


class FileIds(TypedDict):
    """FileIds is the part of an entry's metadata that identifies its files."""

    ids: list[str]


def file_id(file: DataFile, constants: object) -> str:
    """Return a hash of a file's url, its version and the columns that are taken from its path."""
    return hashlib.sha256(repr((file.url, file.version, constants)).encode()).hexdigest()[:24]


def whole(stem: str, ids: Mapping[int, str], files: list[int]) -> Unit:
    """Return the unit that reads these files whole. `files` and the keys of `ids` are indexes in the listing."""
    name = ids[files[0]] if len(files) == 1 else "group" + codec.digest([ids[index] for index in files])
    return {"entry": f"{stem}-{name}", "files": files, "part": 0, "parts": 1}


def plan(
    stem: str,
    files: Sequence[DataFile],
    ids: Mapping[int, str],
    parts: Sequence[int],
    held: Collection[str],
    cache: Cache,
) -> list[Unit]:
    """Return units for all the files, in order. Units in the cache are kept, so that only new files are read.

    Every entry's name begins with `stem`. Files that are `held` for a part of the split are not grouped with the rest.
    """
    stored = _stored(stem, cache)
    units, left = [], {}
    for index, file in enumerate(files):
        if f"{stem}-{ids[index]}" in stored or (file.size >= SMALL_FILE and parts[index] == 1):
            units.append(whole(stem, ids, [index]))
        elif (count := parts[index]) > 1:
            entry = f"{stem}-{ids[index]}"
            units += [Unit(entry=f"{entry}-{n}of{count}", files=[index], part=n, parts=count) for n in range(count)]
        else:
            left[ids[index]] = index
    names = sorted(name for name in stored if left and re.search(r"-group\w+$", name))
    groups = (meta["ids"] for meta in threaded(lambda name: cache.meta(name, FileIds), names, cache.threads) if meta)
    for group in sorted(groups, key=len, reverse=True):
        if all(each in left for each in group) and len({files[left[each]].url in held for each in group}) == 1:
            units.append(whole(stem, ids, [left.pop(each) for each in group]))
    units += [whole(stem, ids, group) for group in _grouped(list(left.values()), files, held)]
    return sorted(units, key=lambda unit: unit["files"][0])


def _stored(stem: str, cache: Cache) -> set[str]:
    """Return the names of the complete entries that begin with `stem`."""
    folder = stem.partition("/")[0]
    names = (
        f"{folder}/{entry.url.rpartition('/')[2]}" for entry in storage.list_under(storage.join(cache.root, folder))
    )
    return {name.removesuffix(".json") for name in names if name.startswith(stem) and name.endswith(".json")}


def _grouped(indexes: Sequence[int], files: Sequence[DataFile], held: Collection[str]) -> Iterator[list[int]]:
    most = min(-(-len(indexes) // GROUPS), _GROUP_FILES)
    for _, run in itertools.groupby(indexes, lambda index: files[index].url in held):
        group: list[int] = []
        size = 0
        for index in run:
            if len(group) == most or size >= _GROUP_BYTES:
                yield group
                group, size = [], 0
            group.append(index)
            size += files[index].size
        yield group
