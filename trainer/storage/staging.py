"""A folder on a disk that appears whole: it is filled under a hidden name, and renamed."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trainer.errors import RetryableError, ShardfitError
from trainer.storage.local import PRIVATE, explained, locked


@contextmanager
def staged(folder: Path, names: Sequence[str], last: str) -> Iterator[Path]:
    """A place to put the files `names`, which then becomes `folder`, unless that holds `last` by then.

    Whoever ends, well or not, removes every attempt at this folder, so a killed writer's takes no room for long.
    """
    staging = folder.with_name(f"{PRIVATE}{folder.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield staging
        with explained("write", folder), locked(folder):
            if not all((staging / name).exists() for name in names):
                raise RetryableError(f"Cannot write {folder}: another command got in the way. Run again.")
            if not (folder / last).exists():
                shutil.rmtree(folder, ignore_errors=True)
                staging.rename(folder)
    except ShardfitError as error:
        if not (folder / last).exists():
            raise type(error)(str(error).replace(str(staging), str(folder))) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)  # First, since on a full disk even the lock may find no room.
        with suppress(OSError), locked(folder):
            for attempt in folder.parent.glob(f"{PRIVATE}{folder.name}.*.tmp"):
                shutil.rmtree(attempt, ignore_errors=True)
            if not (folder / last).exists():  # Half of a copy that was made in place.
                shutil.rmtree(folder, ignore_errors=True)
