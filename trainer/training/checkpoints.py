"""This module stores and reads checkpoints. Each is one object with a checksum, so it is visible only when whole."""

import io
import json
import re
import time
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any

import google_crc32c
import numpy as np
from safetensors import SafetensorError

from trainer import codec, storage
from trainer.codec import Weights
from trainer.errors import ShardfitError, check_format
from trainer.monitoring import log
from trainer.monitoring.metrics import Metrics
from trainer.storage import layout
from trainer.training.progress import Progress

FORMAT = 2
_RESULT_FORMAT = 1
_KEPT = 3


class DamagedError(ShardfitError):
    """A DamagedError says that a checkpoint could be read, but its bytes are not those that were written."""


@dataclass
class Checkpoint:
    """A Checkpoint holds all that a fit needs to resume from a step."""

    progress: Progress
    # The groups are `best` and, unless the model is solved, `latest`, Adam's `mean` and `square`, and loss `scaling`.
    tensors: dict[str, Weights]

    def to_bytes(self) -> bytes:
        """Return the checkpoint as a safetensors file, with the progress and a checksum in its metadata."""
        tensors = {f"{group}/{name}": each for group, named in self.tensors.items() for name, each in named.items()}
        progress = json.dumps(asdict(self.progress))
        return codec.dump_tensors(
            tensors, {"format": str(FORMAT), "progress": progress, "checksum": _checksum(progress, tensors)}
        )

    @classmethod
    def read(cls, url: str) -> "Checkpoint":
        """Read a checkpoint of this format or an earlier one. Raise DamagedError if it is corrupt."""
        data = storage.read(url)  # a failure to read is no sign of damage
        try:
            return cls._of_format_1(data) if url.endswith(".npz") else cls._of_bytes(data, url)
        except (SafetensorError, zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError) as error:
            raise DamagedError(f"The checkpoint {url} is damaged ({error})") from None

    @classmethod
    def _of_bytes(cls, data: bytes, url: str) -> "Checkpoint":
        tensors, metadata = codec.load_tensors(data)
        check_format(int(metadata["format"]), FORMAT, url)
        if metadata["checksum"] != _checksum(metadata["progress"], tensors):
            raise ValueError("wrong checksum")
        groups: dict[str, Weights] = {"best": {}}
        for key, each in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = each
        return cls(Progress(**json.loads(metadata["progress"])), groups)

    @classmethod
    def _of_format_1(cls, data: bytes) -> "Checkpoint":
        """Read a zip of nameless vectors, which `Network.upgraded` names."""
        with np.load(io.BytesIO(data)) as arrays:
            groups = {
                "best": {name: arrays[f"best.{name}"] for name in ("trainable", "other")},
                "latest": {name: arrays[f"state.{name}"] for name in ("trainable", "other")},
                **{group: {"trainable": arrays[f"state.{group}"]} for group in ("mean", "square")},
                "scaling": {"loss": arrays["state.scaling"]},
            }
            return cls(Progress(**json.loads(arrays["header"].tobytes())["progress"]), groups)


def _checksum(progress: str, tensors: Weights) -> str:
    sums = [(name, each.dtype.str, each.shape, google_crc32c.value(each.tobytes())) for name, each in tensors.items()]
    return codec.digest(progress, sorted(sums))


@dataclass(frozen=True)
class Results:
    """Results are a folder in which a run stores its tasks' results, each a JSON object that states its format."""

    url: str
    check_claim: Callable[[], None]

    def load(self, name: str) -> bytes | None:
        """Return a result without its format. Return None if there is none, or if it is too old to state one."""
        try:
            url = storage.join(self.url, f"{name}.json")
            stored = storage.read(url)
        except storage.NotFoundError:
            return None
        stated = re.match(rb'\{\s*"format": (\d+),', stored)
        check_format(int(stated[1]) if stated else 0, _RESULT_FORMAT, url)
        return b"{" + stored[stated.end() :] if stated else None

    def read(self, name: str) -> Any:
        """Return the value of a result that is known to be there."""
        return codec.loads(self.load(name) or storage.read(storage.join(self.url, f"{name}.json")))

    def save(self, name: str, result: bytes) -> None:
        """Store a result, if this attempt still holds the run."""
        self.check_claim()
        storage.write(storage.join(self.url, f"{name}.json"), b'{"format": %d, ' % _RESULT_FORMAT + result[1:])

    def mark_used(self, names: Sequence[str]) -> None:
        """Do nothing, since a run keeps all its results until it has finished."""


@dataclass(frozen=True)
class Checkpoints:
    """Checkpoints are the folder in which one fit keeps its checkpoints."""

    url: str
    check_claim: Callable[[], None] = lambda: None  # raises if this attempt may no longer write

    def under(self, name: str) -> "Checkpoints":
        """Return the folder of another fit of the same run."""
        return replace(self, url=storage.join(self.url, name))

    @property
    def results(self) -> Results:
        """The results of the tasks that belong to this folder. Their names must be numbers."""
        return Results(storage.join(self.url, "rounds"), self.check_claim)

    @property
    def files(self) -> storage.OwnFiles:
        """The checkpoints in this folder and below it, without any other file that lies there."""
        return storage.OwnFiles(self.url, layout.CHECKPOINTS)

    def urls(self) -> list[str]:
        """Return this fit's checkpoints, oldest first."""
        return [each.url for each in self.files.entries() if each.url.rpartition("/")[0] == self.url]

    def newest_whole(self) -> str | None:
        """Return the newest checkpoint that can be read, and delete the damaged ones after it."""
        for url in reversed(self.urls()):
            try:
                Checkpoint.read(url)
                return url
            except DamagedError as error:
                log.warning(f"{error}; going back to the one before.")
                self.files.delete([url])
        return None

    def delete(self) -> None:
        """Delete this fit's checkpoints, and those of the fits under it."""
        self.files.clear()


class Saver:
    """A Saver uploads checkpoints in the background, one at a time, and keeps only the newest three."""

    def __init__(self, folder: Checkpoints, metrics: Metrics) -> None:
        self._folder, self._metrics = folder, metrics
        self._pool = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        """Start to upload a checkpoint, after waiting for the previous upload."""
        self.wait()
        name = f"{checkpoint.progress.step:012d}-{len(checkpoint.progress.history):06d}.safetensors"
        self._pending = self._pool.submit(self._upload, name, checkpoint.to_bytes())

    def check(self) -> None:
        """Raise the last upload's failure, if it has failed by now."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        """Wait for the upload in progress, if there is one, and raise its failure."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _upload(self, name: str, data: bytes) -> None:
        self._folder.check_claim()
        storage.write(storage.join(self._folder.url, name), data)
        self._metrics.last_checkpoint.set(time.time())
        self._folder.files.delete(self._folder.urls()[:-_KEPT])
