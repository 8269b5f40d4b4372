"""From a job's files, folders and globs to the list of files that it reads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from trainer.errors import InputError, suggestion
from trainer.storage.entries import Entry, is_remote, join, tidy
from trainer.storage.globs import DATA_SUFFIX, WILDCARD, Glob, is_hidden
from trainer.storage.operations import stat, store_of

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile(Entry):
    """A file of a job's data."""

    name: str  # Its path below the patterns' common folder, without data suffixes.
    folders: dict[str, str | None]  # The `key=value` folders on its path.

    def __hash__(self) -> int:
        return hash((self.url, self.version))


@dataclass(frozen=True)
class _Found:
    folder: str  # The pattern's fixed folder.
    files: list[Entry]
    marked: set[str]  # The folders that hold the ready marker.


def find_files(
    patterns: Sequence[str], ready_marker: str | None = None, key: str = "data.files", exclude: Sequence[str] = ()
) -> list[DataFile]:
    """The files that the patterns stand for, sorted by URL; `docs/storage.md` has the rules.

    `key` is the setting that errors name. A pattern may be waiting for `ready_marker`, as long as
    another has files that are ready.
    """
    excluded = tuple(tidy(url).rstrip("/") + "/" for url in exclude)
    entries: dict[str, Entry] = {}
    fixed_folders = []
    for pattern in patterns:
        found = _search(pattern, ready_marker, excluded)
        files = [file for file in found.files if not f"{file.url}/".startswith(excluded)]
        if not files:
            raise InputError(f"{key}: no file matches {pattern}. {_why_none(pattern, found, excluded)}")
        fixed_folders.append(found.folder.rstrip("/").split("/"))
        for file in files:
            if ready_marker is None or not found.marked.isdisjoint(_parents(file.url)):
                entries[file.url] = file
    if patterns and not entries:
        raise InputError(
            f"{key}: files match {', '.join(patterns)}, but none of their folders holds {ready_marker} yet. "
            "Wait for the delivery to finish, or remove data.ready_marker."
        )
    depth = len(os.path.commonprefix(fixed_folders))  # noqa: RUF071 - these are lists of levels.
    return [_data_file(entries[url], depth) for url in sorted(entries)]


def _parents(url: str) -> list[str]:
    """The folders above a URL, nearest first, up to the bucket or the root."""
    levels = url.split("/")
    top = 3 if is_remote(url) else 1
    return ["/".join(levels[:depth]) or "/" for depth in range(len(levels) - 1, top - 1, -1)]


def _divide(pattern: str) -> tuple[str, list[str]]:
    """A pattern's fixed part and the levels below it. Brackets in a path that exists are letters."""
    store = store_of(pattern)
    levels = tidy(pattern).split("/")
    if is_remote(pattern) and len(levels) < 3:
        raise InputError(f"{pattern} does not name a bucket. Write it as {pattern[:5]}BUCKET/PATH.")
    for depth in range(3 if is_remote(pattern) else 1, len(levels)):
        level, path = levels[depth], "/".join(levels[: depth + 1])
        if WILDCARD.search(level) and ("*" in level or not (store.stat(path) or store.is_folder(path))):
            return "/".join(levels[:depth]) or "/", levels[depth:]
    return "/".join(levels) or "/", []


def _search(pattern: str, marker: str | None, excluded: tuple[str, ...]) -> _Found:
    folder, levels = _divide(pattern)
    marked = set()
    if not levels and (file := stat(folder)):
        folder, files = _parents(folder)[0], [file]
    else:
        glob, files, below = Glob(levels), [], len(folder.rstrip("/")) + 1

        def enter(url: str) -> bool:
            return glob.may_hold(url[below:]) and not f"{url}/".startswith(excluded)

        for entry in store_of(folder).walk(folder, glob.start, enter):
            parent, _, name = entry.url.rpartition("/")
            if name == marker:
                marked.add(parent)
            elif glob.matches(entry.url[below:]):
                files.append(entry)
    if marker:
        # A table's marker lies above its `key=value` folders, wherever the pattern starts.
        for above in (folder, *_parents(folder)):
            if stat(join(above, marker)):
                marked.add(above)
            if "=" not in above.rpartition("/")[2]:
                break
    return _Found(folder, files, marked)


def _data_file(entry: Entry, depth: int) -> DataFile:
    levels = entry.url.split("/")
    folders: dict[str, str | None] = {}
    for level in levels[:-1]:
        column, equals, value = level.partition("=")
        if column and equals:
            folders[unquote(column)] = None if value == _HIVE_NULL else unquote(value)
    name = DATA_SUFFIX.sub("", "/".join(levels[depth:]).lstrip("/"))
    return DataFile(entry.url, entry.size, entry.version, entry.modified, name, folders)


def _why_none(pattern: str, found: _Found, excluded: tuple[str, ...]) -> str:
    """What there is near a pattern that matched nothing."""
    if found.files or f"{found.folder}/".startswith(excluded):
        return "The output folder and the static table are never read as data: keep the data apart from them."
    levels = tidy(pattern).split("/")
    for folder in (found.folder, *_parents(found.folder)):
        if names := sorted(store_of(folder).children(folder, limit=1000)):
            break
    else:
        return f"{folder} is empty."
    shown = sorted(names, key=is_hidden)[:5]
    more = ", ..." if len(names) > len(shown) else ""
    wanted = levels[len(folder.rstrip("/").split("/")) :]
    if not wanted:
        hint = " A folder stands for its .csv, .tsv, .txt, .parquet and .tfrecord files; name others by a glob."
    elif WILDCARD.search(wanted[0]):
        hint = " Names starting with _ or . are skipped." if all(map(is_hidden, names)) else ""
    else:
        hint = suggestion(wanted[0], {name.rstrip("/") for name in names} - {wanted[0]})
    return f"{folder} holds {', '.join(shown)}{more}{'' if more else '.'}{hint}"
