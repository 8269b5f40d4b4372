"""A local folder is made to appear whole, by filling it under a hidden name and renaming it."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trainer.errors import RetryableError, ShardfitError
from trainer.storage.local import PRIVATE, explained, locked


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
