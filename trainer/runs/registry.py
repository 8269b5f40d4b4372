"""The registry says which model is in service, and puts another in its place.

A publication has three steps: create `history/N.json`, which only one writer can do; copy the run's
model to `models/N/`, so that a server never loads a part of it; move `current.json` up to N. The first
step decides, so a loser writes nothing. The other two follow from it, so anyone may finish them, any
number of times.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeVar

from trainer import storage
from trainer.errors import InputError, RetryableError, ShardfitError
from trainer.monitoring import log
from trainer.serving import stored
from trainer.storage import layout
from trainer.storage.entries import tidy

FORMAT = 1
GRAPH = "saved_model.pb"  # A model server loads a folder as soon as this file is in it.


@dataclass(frozen=True)
class Current:
    """Current names the model in service."""

    version: int
    run_id: str
    previous: int | None  # The version that was in service before.


@dataclass(frozen=True)
class _Release:
    """A release records the decision that a version is a run's model."""

    version: int
    run_id: str
    previous: int | None
    restores: int | None = None  # The version that a rollback brings back.
    withdrawn: bool = False  # Its run was pruned, or was gone before its model could be copied.

    @property
    def in_service(self) -> Current:
        return Current(self.version, self.run_id, self.previous)


_Record = TypeVar("_Record", Current, _Release)


def current(output: str) -> Current | None:
    """Return the model in service, whose `models/N/` is complete, or None before the first."""
    return _read_current(output)[0]


def publish(output: str, run_id: str, expected: Current | None) -> Current | None:
    """Put a run's model in service in place of `expected`. Return None if another model has taken that place."""
    now, version = _settle(output)
    if now and now.run_id == run_id:
        return now
    if now != expected:
        return None
    if not _has_model(output, run_id):
        raise ShardfitError(f"Cannot publish run {run_id}: {_run_model(output, run_id)} has no {GRAPH}.")
    return _release(output, _Release(version, run_id, now.version if now else None))


def rollback(output: str, check: Callable[[str], None] = lambda run_id: None) -> Current:
    """Publish the model before the current one again, or finish a rollback that was interrupted.

    `check` is given that model's run first, and may raise to refuse it.
    """
    pending = _pending(output, _versions(output))
    if pending and pending.restores is not None and _complete(output, pending):
        return pending.in_service
    try:
        now, version = _settle(output)
    except storage.DiskFullError:
        if not (pending and (now := current(output))) or _is_copied(output, pending.version):
            raise
        # The model before one that found no room is still in service.
        _rewrite(output, replace(pending, withdrawn=True))
        log.warning(f"Version {pending.version} (run {pending.run_id}) found no room on the disk, and is withdrawn.")
        return now
    if now is None:
        raise InputError(f"There is nothing to roll back: no model has been published under {output}.")
    earlier = _before(output, now.version)
    while earlier and (earlier.withdrawn or earlier.run_id == now.run_id or not _has_model(output, earlier.run_id)):
        earlier = _before(output, earlier.version)
    if earlier is None:
        raise InputError(
            f"There is no model left to go back to from version {now.version} (run {now.run_id}): "
            "it is the first, or the runs before it were pruned. Train a new one."
        )
    check(earlier.run_id)
    restored = _release(output, _Release(version, earlier.run_id, now.version, restores=earlier.version))
    if restored is None:
        raise RetryableError(
            f"Nothing was rolled back: another command changed {output} meanwhile. "
            "See `shardfit runs`, and roll back again if that is still wanted."
        )
    return restored


def finish_pending(output: str) -> None:
    """Finish a publication that was decided but left half done."""
    if pending := _pending(output, _versions(output)):
        _complete(output, pending)


def try_finish_pending(output: str) -> None:
    """Finish a half-done publication, or warn if that fails, as on a full or read-only output."""
    if pending := _pending(output, _versions(output)):
        try:
            _complete(output, pending)
        except ShardfitError as error:
            log.warning(f"Version {pending.version} (run {pending.run_id}) is not in service yet. {error}")


def published_version(output: str, run_id: str) -> int | None:
    """Return the version that a run's promotion was given, whether or not it is still in service."""
    for version in reversed(_versions(output)):
        release = _read_release(output, version)
        if release and release.run_id == run_id and release.restores is None and not release.withdrawn:
            return version
    return None


def withdraw(output: str, run_ids: list[str]) -> list[str]:
    """Delete these runs' published copies and bar rollbacks to them. Return the runs that may now be deleted.

    A run that is in service, or on its way there, is left alone.
    """
    releases = [release for version in _versions(output) if (release := _read_release(output, version))]
    freed = []
    for run_id in run_ids:
        run_releases = [release for release in releases if release.run_id == run_id]
        if _is_needed(output, run_id):
            continue
        # These go before any write, which may need the room. A rollback copies the run's own model.
        for release in run_releases:
            model = storage.OwnFiles(_published_model(output, release.version), layout.MODEL)
            model.delete([model.url(GRAPH)])
            model.clear()
        with suppress(storage.DiskFullError):  # Where this mark finds no room, neither does a rollback.
            for release in run_releases:
                _rewrite(output, replace(release, withdrawn=True))
        # A rollback makes its entry and then looks for that mark, so one of us sees the other.
        if _is_needed(output, run_id):
            for release in run_releases:
                _rewrite(output, release)
            continue
        freed.append(run_id)
    return freed


def _is_needed(output: str, run_id: str) -> bool:
    """Return whether this run's model is in service, or on its way there."""
    return any(model and model.run_id == run_id for model in (_pending(output, _versions(output)), current(output)))


def _settle(output: str) -> tuple[Current | None, int]:
    """Finish any half-done publication, and return the model in service and the next free version."""
    # Folders are listed before the history, so any that a rival is filling is known as its own.
    folders = [int(name) for name in storage.list_folders(storage.join(output, "models")) if name.isdecimal()]
    versions = _versions(output)
    if pending := _pending(output, versions):
        _complete(output, pending)
    now = current(output)
    version = max([now.version if now else 0, *folders]) + 1
    while version in versions:
        version += 1
    return now, version


def _pending(output: str, versions: list[int]) -> _Release | None:
    """Return the half-done publication, if any. There is at most one, since each first finishes the one before."""
    now = current(output)
    for version in reversed(versions):
        if now and version <= now.version:
            break
        release = _read_release(output, version)
        if release and (not release.withdrawn or _is_copied(output, version)):
            return release
    return None


def _release(output: str, release: _Release) -> Current | None:
    """Claim a version and put it in service. Return None if another writer won it, or its model is gone."""
    won = storage.swap(_release_url(output, release.version), _encode(release), None)
    decided = release if won else _read_release(output, release.version)
    if decided and _complete(output, decided) and decided == release:
        return release.in_service
    return None


def _complete(output: str, release: _Release) -> bool:
    """Carry out a release. If its model is gone, withdraw the release and return False."""
    if not _is_copied(output, release.version) and not _copy(output, release):
        _rewrite(output, replace(release, withdrawn=True))
        return False
    while True:
        now, seen = _read_current(output)
        if now and now.version >= release.version:
            return True
        if storage.swap(storage.join(output, layout.CURRENT), _encode(release.in_service), seen):
            return True


def _copy(output: str, release: _Release) -> bool:
    """Copy a release's model to `models/N/`, and return False if it is withdrawn or gone."""
    origin = release if release.restores is None else _read_release(output, release.restores)
    if release.withdrawn or origin is None or origin.withdrawn or not _has_model(output, release.run_id):
        return False
    stored.copy(_run_model(output, release.run_id), _published_model(output, release.version), last=GRAPH)
    return True


def _before(output: str, version: int) -> _Release | None:
    """Return the release that was in service before this version's model was first promoted."""
    release = _read_release(output, version)
    if release and release.restores is not None:
        return _before(output, release.restores)
    return _read_release(output, release.previous) if release and release.previous else None


def _run_model(output: str, run_id: str) -> str:
    return storage.join(output, "runs", run_id, "model")


def _published_model(output: str, version: int) -> str:
    return storage.join(output, "models", str(version))


def _release_url(output: str, version: int) -> str:
    return storage.join(output, "history", f"{version}.json")


def _has_model(output: str, run_id: str) -> bool:
    return storage.stat(storage.join(_run_model(output, run_id), GRAPH)) is not None


def _is_copied(output: str, version: int) -> bool:
    return storage.stat(storage.join(_published_model(output, version), GRAPH)) is not None


def _versions(output: str) -> list[int]:
    """Return the numbers that are taken in the history, by other people's files too."""
    folder = tidy(storage.join(output, "history")) + "/"
    names = (re.fullmatch(r"([1-9][0-9]*)\.json", each.url.removeprefix(folder)) for each in storage.list_under(folder))
    return sorted(int(name[1]) for name in names if name)


def _read_current(output: str) -> tuple[Current | None, str | None]:
    """Return the model in service and the storage version of `current.json`, or None for both."""
    url = storage.join(output, layout.CURRENT)
    found = storage.read_versioned(url)
    return (_decode(Current, storage.parse_json(found[0], url), url), found[1]) if found else (None, None)


def _read_release(output: str, version: int) -> _Release | None:
    """Return a version's release, or None if its file is absent or was not written by shardfit."""
    url = _release_url(output, version)
    value = storage.read_json(url)
    return _decode(_Release, value, url) if isinstance(value, dict) and {"format", "run_id"} <= value.keys() else None


def _rewrite(output: str, release: _Release) -> None:
    storage.write(_release_url(output, release.version), _encode(release))


def _encode(record: Current | _Release) -> bytes:
    return storage.json_bytes({"format": FORMAT, **asdict(record)})


def _decode(kind: type[_Record], value: Any, url: str) -> _Record:
    written = value.get("format", FORMAT) if isinstance(value, dict) else None
    if isinstance(written, int) and written > FORMAT:
        raise InputError(f"{url} has format {written}, and this shardfit reads {FORMAT}. Upgrade shardfit.")
    if written != FORMAT or not all(isinstance(value.get(f.name), f.type) for f in fields(kind)):  # type: ignore[arg-type]
        raise InputError(
            f"{url} is damaged, or was not written by shardfit: it must hold "
            f"{', '.join(f.name for f in fields(kind))}. Move it away, or set another output."
        )
    return kind(**{field.name: value[field.name] for field in fields(kind)})
