"""This module names the files that shardfit writes under an output, and is the only way to delete them.

Any folder of an output may also hold other people's files. So a file is deleted only if its name is listed here.
A name stays listed when it is no longer written, so that the outputs of earlier releases can still be pruned.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from trainer.storage import operations
from trainer.storage.entries import Entry, join, tidy

OWNER, CURRENT, LAST_FINISHED = "shardfit-job.json", "current.json", "last_finished.json"
ARCHIVE, TRACKING, DECISIONS = "forecasts", "tracking", "decisions.json"
# What lies directly under an output.
_FOLDERS = ("cache", "runs", "backtests", "tunes", "models", "pretrained", "history", ARCHIVE, TRACKING)
TOP_LEVEL = (*_FOLDERS, OWNER, CURRENT, LAST_FINISHED)

# The names within each kind of folder, as regular expressions.
MODEL = (
    r"(saved_model|fingerprint)\.pb",
    r"variables/variables\.(index|data-\d+-of-\d+)",
    r"assets\.extra/shardfit\.json",
)
STORED_MODEL = (*MODEL, r"variables/(stretches\.json|own\.bin)")  # in a run
PRETRAINED = (r"[0-9a-f]{64}(\.safetensors|-[0-9a-f]{32}(\.bin|-\d+\.index))",)
CHECKPOINTS = (r"(.+/)?\d{12}-\d{6}\.(safetensors|npz)", r"(.+/)?rounds/\d+\.json")
_ANY_RUN = (
    r"(attempt|job|files|summary)\.json",
    r"scores\.csv|report\.html",
    r"rounds/\d+\.json",
    *(f"checkpoints/{name}" for name in CHECKPOINTS),
)
RUN = {
    "runs": (
        *_ANY_RUN,
        r"(preprocessing|profile|verdict)\.json",
        r"(weights|refit)\.safetensors|weights\.npz",
        r"(scalers/)?series\.parquet",
        r"scalers/(features|static|known_future|target)\.joblib",
        *(f"(model|holdout)/{name}" for name in STORED_MODEL),
    ),
    "backtests": (*_ANY_RUN, r"forecasts\.parquet", r"shares/\d+/\d+\.parquet"),
    "tunes": _ANY_RUN,
}
_ORIGIN = r"(\d{4}-\d\d-\d\d|\d{8}T\d{6}(\.\d+)?Z|-?\d+(\.\d+)?)"
ISSUED = {  # Nothing deletes these.
    ARCHIVE: (rf"origin={_ORIGIN}/forecast\.parquet",),
    TRACKING: (
        rf"(replaced|migrated)/origin={_ORIGIN}/[0-9a-f]{{16}}\.parquet",
        rf"scores/{_ORIGIN}(\.\d+of\d+)?\.(json\.gz|actuals\.parquet)",
        r"report\.html",
        re.escape(DECISIONS),
    ),
}
CACHE = (
    r"(files|static|time_index|partitions|shards|sums|statistics|changes|newest|forecasts|issued|scores|census|surveys)/[0-9a-f]{32}(-\w+)*\.(json|arrow)",
    r"(uses|pretrained)/[0-9a-f]{32}\.json",
    r"pretrained/[0-9a-f]{64}\.safetensors",
    r"sources/[0-9a-f]{32}\.parquet",
    r"predictions/[0-9a-f]{16}/\d+\.(parquet|safetensors)",
)


@dataclass(frozen=True)
class OwnFiles:
    """OwnFiles are the files in a folder that shardfit wrote: those that match `names`, one of this module's lists."""

    folder: str
    names: tuple[str, ...]

    def __contains__(self, url: str) -> bool:
        folder, url = tidy(self.folder) + "/", tidy(url)
        return url.startswith(folder) and bool(re.fullmatch("|".join(self.names), url.removeprefix(folder)))

    def url(self, *parts: str) -> str:
        """Return where to write a file. Its name must be listed, or it could never be pruned."""
        url = join(self.folder, *parts)
        assert url in self, f"Add the name of {url} to storage/layout.py."
        return url

    def entries(self, below: str = "") -> list[Entry]:
        """Return the entries of shardfit's files in the folder, or in its sub-folder `below`, sorted by URL."""
        return [entry for entry in operations.list_under(join(self.folder, below)) if entry.url in self]

    def delete(self, urls: Iterable[str]) -> None:
        """Delete these files, in any order, but skip any that is not shardfit's."""
        operations.for_each(operations.delete, [url for url in urls if url in self])

    def clear(self, below: str = "") -> None:
        """Delete all of shardfit's files in the folder, or in its sub-folder `below`."""
        self.delete(entry.url for entry in self.entries(below))


def pretrained(output: str) -> OwnFiles:
    """Return the pretrained weights that an output's runs share. Each name begins with the SHA-256 of its source."""
    return OwnFiles(join(output, "pretrained"), PRETRAINED)


def is_own(output: str, url: str) -> bool:
    """Say whether shardfit itself may keep a file at this URL, in the cache, a run or the archive."""
    folder, _, below = tidy(url).removeprefix(tidy(output) + "/").partition("/")
    if folder in ISSUED:  # Any other file in an origin's folder would be read as a part of its forecast.
        in_origin = below.startswith(("origin=", "replaced/origin=", "migrated/origin="))
        return in_origin or url in OwnFiles(join(output, folder), ISSUED[folder])
    if folder in RUN:
        return url in OwnFiles(join(output, folder, below.partition("/")[0]), RUN[folder])
    return url in OwnFiles(join(output, "cache"), CACHE) or url in pretrained(output)
