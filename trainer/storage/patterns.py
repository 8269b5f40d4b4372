"""This module finds the data files that a job's file names, folders and globs stand for."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from trainer.errors import InputError, suggestion
from trainer.monitoring import log
from trainer.storage import strays
from trainer.storage.entries import DataFile, Entry, is_remote, join, tidy
from trainer.storage.globs import DATA_SUFFIX, WILDCARD, Glob, is_hidden
from trainer.storage.operations import stat, store_of
from trainer.storage.tables import Snapshot, live_files, possible_table, table_at

_OF_A_TABLE = re.compile(r"\.(parquet|orc|avro)$", re.IGNORECASE)
_Tables = Callable[[str], Snapshot | None]  # Returns the table in a folder, if there is one.


class _Pattern:
    """A _Pattern is one file, folder or glob of a job, against which URLs are matched."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.folder, levels = _divide(text)  # The folder is the part before the first wildcard.
        self.file = None if levels else stat(self.folder)
        self.glob = Glob(levels)
        self.possible_tables: set[str | None] = set()  # The folders in which `walk` has met a table's metadata.
        if self.file:
            self.folder = _parents(self.folder)[0]

    def below(self, url: str) -> str | None:
        """Return the path from the fixed folder to a URL, or None if that lies elsewhere."""
        start = self.folder.rstrip("/") + "/"
        return None if self.file or not f"{url}/".startswith(start) else url[len(start) :]

    def matches(self, url: str) -> bool:
        path = self.below(url)
        return self.glob.matches(path) if path else url == tidy(self.text)

    def takes(self, folder: str) -> bool:
        """Say whether the pattern takes all data files in this folder."""
        path = self.below(folder)
        return path is not None and self.glob.takes(path)

    def nearly_matches(self, url: str) -> bool:
        """Say whether a file would match if it had another suffix."""
        folder, _, name = url.rpartition("/")
        return not is_hidden(name) and (self.takes(folder) or self.matches(strays.stem(url) + self.glob.suffix))

    def walk(self, excluded: tuple[str, ...] = ()) -> Iterator[Entry]:
        """Yield the files that may match, among others."""

        def enter(url: str) -> bool:
            self.possible_tables.add(possible_table(f"{url}/"))
            return self.glob.may_hold(self.below(url) or "") and not f"{url}/".startswith(excluded)

        if self.file:
            yield self.file
            return
        for entry in store_of(self.folder).walk(self.folder, self.glob.start, enter):
            self.possible_tables.add(possible_table(entry.url))
            yield entry


@dataclass
class _Found:
    """A _Found holds what the search for one pattern has found."""

    pattern: _Pattern
    files: list[DataFile] = field(default_factory=list)
    strays: list[Entry] = field(default_factory=list)  # Files that would match with another suffix.
    markers: dict[str, float] = field(default_factory=dict)  # When the ready marker was written, by its folder.
    tables: list[str] = field(default_factory=list)

    def marked(self, file: Entry) -> float | None:
        """Return when the newest marker above this file was written, if there is one."""
        return max((self.markers[each] for each in _parents(file.url) if each in self.markers), default=None)


def find_files(
    patterns: Sequence[str],
    ready_marker: str | None = None,
    key: str = "data.files",
    exclude: Sequence[str] = (),
    earlier: Sequence[DataFile] = (),
) -> list[DataFile]:
    """Return the files that the patterns stand for, sorted by URL; `docs/storage.md` has the rules.

    `key` is the setting that errors name. A pattern may be waiting for `ready_marker`, as long as another has files
    that are ready. `earlier` has the files that the same run has found by its other settings, so that all of them
    read a Delta table at one version.
    """
    excluded = tuple(tidy(url).rstrip("/") + "/" for url in exclude)
    versions = {file.table: file.table_version for file in earlier}
    tables = functools.cache(lambda folder: table_at(folder, versions.get(folder)))
    searches = []
    for pattern in patterns:
        found = _search(_Pattern(pattern), ready_marker, excluded, tables)
        searches.append(found)
        if not (files := [file for file in found.files if not f"{file.url}/".startswith(excluded)]):
            raise InputError(f"{key}: no file matches {pattern}. {_why_none(found, excluded)}")
        found.files = files
    matched = {file.url: file for file in [*earlier, *(file for found in searches for file in found.files)]}
    ready = _ready(searches, ready_marker, key)
    for found in searches:
        delivered = [each for each in found.strays if not ready_marker or each.modified <= (found.marked(each) or -1)]
        unread = [each for each in delivered if each.url not in matched]
        strays.check_strays(unread, matched.values(), key, found.pattern.takes, found.pattern.matches)
    folders = [found.pattern.folder.rstrip("/").split("/") for found in searches]
    depth = len(os.path.commonprefix(folders))  # noqa: RUF071 - these are lists of levels.
    return [
        replace(ready[url], name=DATA_SUFFIX.sub("", "/".join(url.split("/")[depth:]).lstrip("/")))
        for url in sorted(ready)
    ]


def first_found(pattern: str, urls: Sequence[str]) -> str | None:
    """Return the first of these URLs that a pattern would take for data, whether or not there is a file yet.

    On a disk, that includes the same place by way of a link.
    """
    if not (urls := [url for url in urls if _parents(f"{tidy(url)}/")[-1:] == _parents(f"{tidy(pattern)}/")[-1:]]):
        return None  # A pattern in another bucket cannot match, and this user may have no right to list it.
    found = _Pattern(pattern)
    real = {url: os.path.realpath(url) for url in urls if not is_remote(url)}
    files = found.walk() if found.file or any(map(stat, real)) else ()
    read = {os.path.realpath(file.url) for file in files if found.matches(file.url)}
    for url in urls:
        names = [tidy(url)]
        if url in real:
            names.append(tidy(join(found.folder, os.path.relpath(real[url], os.path.realpath(found.folder)))))
        if not found.file:  # Beside a glob's matches, a packed file is refused as a delivery.
            names += [strays.plain(name) for name in names]
        if real.get(url) in read or any(map(found.matches, names)):
            return url
    return None


def _ready(searches: Sequence[_Found], marker: str | None, key: str) -> dict[str, DataFile]:
    """Return, by URL, the files that are no newer than a ready marker above them.

    Without a marker all files are ready, and so are those of a Delta table.
    """
    ready, late = {}, set()
    for found in searches:
        for file in found.files:
            marked = file.modified if marker is None or file.table else found.marked(file)
            if marked is not None and file.modified <= marked:
                ready[file.url] = file
            elif marked is not None:
                late.add(file.url)
    if waiting := list(late - ready.keys()):
        message = (
            f"{key}: {strays.listed(waiting)} came after the {marker} above, and must wait for the next. "
            f"If the delivery is complete, write {marker} again."
        )
        if not ready:
            raise InputError(message)
        log.warning(message)
    if searches and not ready:
        raise InputError(
            f"{key}: files match {', '.join(found.pattern.text for found in searches)}, but none of their folders "
            f"holds {marker} yet. Wait for the delivery to finish, or remove data.ready_marker."
        )
    return ready


def _parents(url: str) -> list[str]:
    """Return the folders above a URL, nearest first, up to the bucket or the root."""
    levels = url.split("/")
    top = 3 if is_remote(url) else 1
    return ["/".join(levels[:depth]) or "/" for depth in range(len(levels) - 1, top - 1, -1)]


def _divide(pattern: str) -> tuple[str, list[str]]:
    """Return a pattern's fixed part and the levels below it. Brackets in a path that exists are no wildcard."""
    store = store_of(pattern)
    levels = tidy(pattern).split("/")
    if is_remote(pattern) and len(levels) < 3:
        raise InputError(f"{pattern} does not name a bucket. Write it as {pattern[:5]}BUCKET/PATH.")
    for depth in range(3 if is_remote(pattern) else 1, len(levels)):
        level, path = levels[depth], "/".join(levels[: depth + 1])
        if WILDCARD.search(level) and ("*" in level or not (store.stat(path) or store.is_folder(path))):
            return "/".join(levels[:depth]) or "/", levels[depth:]
    return "/".join(levels) or "/", []


def _search(pattern: _Pattern, marker: str | None, excluded: tuple[str, ...], tables: _Tables) -> _Found:
    """List the files, strays and ready markers of one pattern. In a Delta table, only the live files count."""
    found = _Found(pattern)
    for entry in pattern.walk(excluded):
        parent, _, name = entry.url.rpartition("/")
        if name == marker and not pattern.file:
            found.markers[parent] = entry.modified
        elif pattern.matches(entry.url):
            found.files.append(DataFile.of(entry))
        elif pattern.nearly_matches(entry.url) and not f"{entry.url}/".startswith(excluded):
            found.strays.append(entry)
    found.files = [file for file in found.files if not strays.is_note(file.url)] or found.files
    if marker:
        # A table's marker lies above its `key=value` folders, wherever the pattern starts.
        for above in (pattern.folder, *_parents(pattern.folder)):
            if written := stat(join(above, marker)):
                found.markers[above] = written.modified
            if "=" not in above.rpartition("/")[2]:
                break
    # Only a folder with signs of a table is checked for a log, so that text files cost no further request.
    holders = {file.url.rpartition("/")[0] for file in [*found.files, *found.strays] if _OF_A_TABLE.search(file.url)}
    holders = {above for folder in holders for above in _parents(f"{folder}/")}
    likely_tables = {each for each in pattern.possible_tables if each and (each in holders or pattern.takes(each))}
    for folder in sorted(likely_tables | holders.intersection(_parents(f"{pattern.folder}/"))):
        if not f"{folder}/".startswith(excluded) and (table := tables(folder)):
            _keep_live(found, table)
    return found


def _keep_live(found: _Found, table: Snapshot) -> None:
    """Put the live files of a table in place of all that was found in its folder."""
    pattern, start = found.pattern, f"{table.url}/"
    inside = [file for file in found.files if file.url.startswith(start)]
    whole = pattern.takes(table.url)  # If so, partitions whose names begin with _ are read too.
    live = live_files(table, lambda url: whole or pattern.matches(url), inside)
    if others := [file.url for file in inside if DATA_SUFFIX.search(file.url) and not _OF_A_TABLE.search(file.url)]:
        log.warning(f"Not reading {strays.listed(others)}: only its log says what is in the Delta table {table.url}.")
    found.files = [file for file in found.files if not file.url.startswith(start)] + live
    found.strays = [file for file in found.strays if not file.url.startswith(start)]
    found.tables.append(f"version {table.version} of the Delta table {table.url}")


def _why_none(found: _Found, excluded: tuple[str, ...]) -> str:
    """Explain why a pattern matched nothing, for example by what the nearest folder holds."""
    pattern, fixed = found.pattern.text, found.pattern.folder
    if found.tables and not found.files:
        return f"In {found.tables[0]}, no such file has rows."
    if found.files or f"{fixed}/".startswith(excluded):
        return "The output folder and the static table are never read as data: keep the data apart from them."
    levels = tidy(pattern).split("/")
    for folder in (fixed, *_parents(fixed)):
        if names := sorted(store_of(folder).children(folder, limit=1000)):
            break
    else:
        return f"{folder} is empty."
    shown = sorted(names, key=is_hidden)[:5]
    end = ", ..." if len(names) > len(shown) else "."
    wanted = levels[len(folder.rstrip("/").split("/")) :]
    if not wanted:
        hint = " A folder stands for its .csv, .tsv, .txt, .parquet and .tfrecord files; name others by a glob."
    elif WILDCARD.search(wanted[0]):
        hint = " Names starting with _ or . are skipped." if all(map(is_hidden, names)) else ""
    else:
        hint = suggestion(wanted[0], {name.rstrip("/") for name in names} - {wanted[0]})
    return f"{folder} holds {', '.join(shown)}{end}{hint}"
