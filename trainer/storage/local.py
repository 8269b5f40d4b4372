"""This is the store for files on a disk or a shared volume."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trainer.errors import AccessError, InputError, RetryableError, ShardfitError
from trainer.storage.entries import ChangedError, DiskFullError, Entry, NotFoundError, too_short

PRIVATE = ".shardfit-"  # Begins the names of locks and half-written files, which listings leave out.
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_REFUSED = {errno.EACCES, errno.EPERM, errno.EROFS}
_WRONG_PATH = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP}
_CREATE_ATTEMPTS = 100


@contextmanager
def explained(action: str, path: str | Path) -> Iterator[None]:
    """Turn an OSError in the block into an error that says `Cannot ACTION PATH`, why, and the way out."""
    try:
        yield
    except OSError as error:
        what = f"Cannot {action} {path}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(f"{what}: the disk is full. Free some space, then run again.") from error
        if error.errno == errno.EFBIG:
            raise DiskFullError(f"{what}: the file is too large. Raise `ulimit -f`, then run again.") from error
        if error.errno in _REFUSED | _WRONG_PATH:
            cause = "a file stands where a folder should" if error.errno == errno.EEXIST else error.strerror
            kind = AccessError if error.errno in _REFUSED else InputError
            raise kind(f"{what}: {cause}. Choose another path, or change its permissions.") from error
        raise RetryableError(f"{what}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` if the block ends without an error.

    The file lies beside `path`, or in the folder `scratch`.
    """
    partial = (scratch or path.parent) / f"{PRIVATE}{uuid.uuid4().hex}.tmp"
    with explained("write", path):
        try:
            with open(_create(partial), "r+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if scratch:
                path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(partial, path)
        except BaseException:
            with suppress(OSError):
                partial.unlink()
            raise


def _create(path: Path) -> int:
    """Open or create a file, making its folders again if a concurrent `delete` removes them as empty."""
    for _ in range(_CREATE_ATTEMPTS):
        with suppress(FileNotFoundError, FileExistsError):
            path.parent.mkdir(parents=True, exist_ok=True)
            return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock on `path` against other threads and processes. The kernel frees the lock if the process dies."""
    lock = path.with_name(f"{PRIVATE}{path.name}.lock")
    while True:
        with open(_create(lock), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    continue
            except FileNotFoundError:  # The holder before us removed it.
                continue
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)
            return


def _entry(url: str, status: os.stat_result) -> Entry:
    # The change time tells a rewritten file from the old one even when its writer put the old
    # modification time back. Inode and device numbers would differ between mounts.
    version = f"{status.st_mtime_ns:x}-{status.st_ctime_ns:x}-{status.st_size:x}"
    return Entry(url, status.st_size, version, status.st_mtime)


def _date_after(file: BinaryIO, earlier_ns: int) -> None:
    """Make a file's modification time later than `earlier_ns`, however coarse the disk's clock."""
    file.flush()
    for step in (1, 10**3, 10**6, 10**9, 2 * 10**9):
        if os.fstat(file.fileno()).st_mtime_ns > earlier_ns:
            return
        os.utime(file.fileno(), ns=(earlier_ns + step, earlier_ns + step))


def _scan(folder: str) -> list[os.DirEntry[str]]:
    with explained("list", folder):
        try:
            with os.scandir(folder) as found:
                return [item for item in found if not item.name.startswith(PRIVATE)]
        except _ABSENT:
            return []


class LocalStore:
    """A LocalStore is the store for local paths. A file's version is made of its size and its times."""

    def stat(self, url: str) -> Entry | None:
        """Return the entry of the regular file at `url`, or None if there is none."""
        with explained("read", url):
            try:
                status = os.stat(url)
            except _ABSENT:
                return None
        return _entry(url, status) if stat.S_ISREG(status.st_mode) else None

    def is_folder(self, url: str) -> bool:
        """Say whether `url` is a folder, or a link to one."""
        return os.path.isdir(url)

    def children(self, folder: str, limit: int | None = None) -> list[str]:
        """Return at most `limit` of the names directly in a folder, unsorted. Those of sub-folders end in `/`."""
        return [f"{item.name}/" if os.path.isdir(item) else item.name for item in _scan(folder)[:limit]]

    def walk(self, folder: str, start: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        """Yield the files below a folder whose paths begin with `start`, in any order, and following links.

        The sub-folders whose path `enter` refuses are skipped.
        """
        pending: list[tuple[str, tuple[str, ...]]] = [(folder, ())]
        while pending:
            here, above = pending.pop()
            real = os.path.realpath(here)
            if real in above:  # A link that leads back up.
                continue
            for item in _scan(here):
                if not above and not item.name.startswith(start):
                    continue
                if os.path.isdir(item):
                    if enter is None or enter(item.path):
                        pending.append((item.path, (*above, real)))
                elif entry := self.stat(item.path):
                    yield entry

    @contextmanager
    def _opened(self, url: str) -> Iterator[BinaryIO]:
        with explained("read", url):
            try:
                file = open(url, "rb")  # noqa: SIM115 - the caller's failures are not this file's.
            except _ABSENT:
                raise NotFoundError.at(url) from None
        with file:
            yield file

    def read(self, url: str, start: int, size: int | None) -> bytes:
        """Return exactly `size` bytes from `start`, or the whole file if `size` is None."""
        with self._opened(url) as file, explained("read", url):
            length = os.fstat(file.fileno()).st_size
            size = length if size is None else size
            file.seek(start)
            if start + size > length or len(data := file.read(size)) < size:
                raise too_short(url, length, start + size)
            return data

    def read_versioned(self, url: str) -> tuple[bytes, str] | None:
        """Return a file's bytes and its version, or None if it is missing."""
        with suppress(NotFoundError), self._opened(url) as file, explained("read", url):
            version = _entry(url, os.fstat(file.fileno())).version
            return file.read(), version
        return None

    def write(self, url: str, source: BinaryIO) -> None:
        """Replace the file at `url` atomically with the rest of `source`, making its folders if need be."""
        with replacing(Path(url)) as file:
            shutil.copyfileobj(source, file, 1 << 20)

    def swap(self, url: str, data: bytes, version: str | None, scratch: Path | None = None) -> bool:
        """Write under a lock, only if the file is still at `version`, and say whether it was written."""
        with explained("write", url), locked(scratch / Path(url).name if scratch else Path(url)):
            # The file is opened and not merely looked up, since only that makes NFS drop its cached attributes.
            found = self.read_versioned(url)
            if (found[1] if found else None) != version:
                return False
            with replacing(Path(url), scratch) as file:
                file.write(data)
                if found:
                    _date_after(file, os.stat(url).st_mtime_ns)
            return True

    def download(self, url: str, target: BinaryIO) -> None:
        """Copy a file's bytes into `target`."""
        with self._opened(url) as file:
            shutil.copyfileobj(file, target, 1 << 20)

    def delete(self, url: str) -> None:
        """Delete a file if it exists, and then the folders above it that are left empty."""
        with explained("delete", url):
            with suppress(*_ABSENT):
                os.unlink(url)
            in_use = {os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir()}
        with suppress(OSError):  # `rmdir` refuses the first folder that holds anything.
            for folder in Path(url).parents:
                if str(folder) in in_use:
                    break
                folder.rmdir()

    @contextmanager
    def fetched(self, entry: Entry) -> Iterator[Path]:
        """Yield the file's own path, and raise ChangedError if its version differs before or after the block."""
        self._check(entry)
        try:
            yield Path(entry.url)
        except Exception:
            self._check(entry)  # If the file changed while it was read, that is the error to report.
            raise
        self._check(entry)

    def _check(self, entry: Entry) -> None:
        try:
            with self._opened(entry.url) as file:
                now = _entry(entry.url, os.fstat(file.fileno()))
        except NotFoundError:
            raise ChangedError.since(entry, None) from None
        if now.version != entry.version:
            raise ChangedError.since(entry, now)


@contextmanager
def staged(folder: Path, names: Sequence[str], last: str) -> Iterator[Path]:
    """Yield a hidden folder to fill with the files `names`, which then becomes `folder`.

    If `folder` holds the file `last` by then, another writer has finished first, and its copy stays. At the end, even
    after an error, all hidden folders for `folder` are removed, including any that a killed writer left.
    """
    staging = folder.with_name(f"{PRIVATE}{folder.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield staging
        with explained("write", folder), locked(folder):
            if not all((staging / name).exists() for name in names):
                raise RetryableError(f"Cannot write {folder}: another command got in the way. Run again.")
            if not (folder / last).exists():
                _move(staging, folder, sorted(names, key=lambda name: name == last))
    except ShardfitError as error:
        if not (folder / last).exists():
            raise type(error)(str(error).replace(str(staging), str(folder))) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)  # First, since on a full disk even the lock may find no room.
        with suppress(OSError), locked(folder):
            for attempt in folder.parent.glob(f"{PRIVATE}{folder.name}.*.tmp"):
                shutil.rmtree(attempt, ignore_errors=True)


def _move(staging: Path, folder: Path, names: Sequence[str]) -> None:
    """Rename `staging` to `folder` or, if that exists already, move the files into it in the order given."""
    if not folder.exists():
        staging.rename(folder)
        return
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(folder / name)
