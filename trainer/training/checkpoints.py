"""Checkpoints: one object each, so visible only when complete; a zip, so checksummed."""

import io
import json
import time
import zipfile
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass

import numpy as np

from trainer import storage
from trainer.codec import Array
from trainer.monitoring import log
from trainer.monitoring.metrics import Metrics
from trainer.runs.run import Run, check_format
from trainer.training.progress import Progress

FORMAT = 1
_KEPT = 3


@dataclass
class Checkpoint:
    progress: Progress
    state: dict[str, Array]
    best: dict[str, Array]  # the weights of the best epoch

    def to_bytes(self) -> bytes:
        header = json.dumps({"format": FORMAT, "progress": asdict(self.progress)}).encode()
        arrays = {f"{kind}.{name}": each for kind in ("state", "best") for name, each in getattr(self, kind).items()}
        file = io.BytesIO()
        np.savez(file, header=np.frombuffer(header, np.uint8), **arrays)
        return file.getvalue()

    @classmethod
    def read(cls, url: str) -> "Checkpoint":
        data = io.BytesIO(storage.read(url))
        with zipfile.ZipFile(data) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"wrong checksum for {damaged}")
        data.seek(0)
        with np.load(data) as arrays:
            header = check_format(json.loads(arrays["header"].tobytes()), FORMAT, url)
            state, best = (
                {name.partition(".")[2]: arrays[name] for name in arrays if name.startswith(kind)}
                for kind in ("state.", "best.")
            )
        return cls(Progress(**header["progress"]), state, best)


def newest_whole(run: Run) -> str | None:
    for url in reversed(run.checkpoints()):
        try:
            Checkpoint.read(url)
            return url
        except (
            zipfile.BadZipFile,
            ValueError,
            KeyError,
            EOFError,
            OSError,
            RuntimeError,
            storage.NotFoundError,
        ) as error:
            log.warning(f"The checkpoint {url} is damaged ({error}); going back to the one before.")
            storage.delete(url)
    return None


class Saver:
    """Uploads while training goes on, one checkpoint at a time."""

    def __init__(self, run: Run, metrics: Metrics) -> None:
        self._run, self._metrics = run, metrics
        self._pool = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        self.wait()
        name = f"{checkpoint.progress.step:012d}-{len(checkpoint.progress.history):06d}.npz"
        self._pending = self._pool.submit(self._upload, name, checkpoint.to_bytes())

    def check(self) -> None:
        """Raise the last upload's failure, if it has failed by now."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _upload(self, name: str, data: bytes) -> None:
        self._run.check_claim()
        storage.write(self._run.url("checkpoints", name), data)
        self._metrics.last_checkpoint.set(time.time())
        for url in self._run.checkpoints()[:-_KEPT]:
            storage.delete(url)
