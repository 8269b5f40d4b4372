"""An issued forecast is scored in slices, each with the series of one range of hashes, as a shard has.

The archive's file is sorted by id. So the forecast of many series is first cut by hash, once, into the cache.
"""

import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.data import hashing
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.groups import SERIES_LEVEL
from trainer.data.partition.layout import shards_of
from trainer.errors import RetryableError
from trainer.forecasts import predictions
from trainer.forecasts.table import ByRole, ids_in
from trainer.runs import archive_file
from trainer.runs.archive import Archive, StoredForecast
from trainer.runs.archive_file import Issue

_ROWS = 1 << 19  # of the file, that one task cuts


@dataclass(frozen=True)
class Origin:
    """An Origin is a stored forecast as all workers know it."""

    name: str
    issue: Issue
    rows: int
    bits: int  # how many leading bits of a series' key pick its slice

    @classmethod
    def read(cls, file: StoredForecast, bits: int) -> dict[str, Any]:
        """Return the fields of a file's origin as JSON, which the chief can send to the other workers."""
        footer = archive_file.read_footer(file.entry)
        return asdict(cls(file.name, footer.issue, footer.rows, bits))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Return the origin that has these fields."""
        return cls(fields["name"], Issue(**fields["issue"]), fields["rows"], fields["bits"])

    @property
    def identity(self) -> str:
        """A hash that tells this forecast from any other, wherever its file is copied and whatever its format."""
        return codec.digest(self.issue.origin, self.issue.run_id, self.issue.started)


class _Cut(TypedDict):
    """A _Cut describes some rows of a forecast in the cache."""

    entry: str
    roles: list[list[str]]
    spans: list[Span]  # of each slice's rows, and then of the totals'


@dataclass(frozen=True)
class Slices:
    """Slices reads a part of the archive's forecasts."""

    archive: Archive
    cache: Cache

    def tasks(self, origin: Origin, bits: int) -> list[Task[_Cut]]:
        """Return the tasks that cut a forecast into slices of so many bits. A single slice needs none."""
        count, stem = math.ceil(origin.rows / _ROWS) if bits else 0, entry_name("issued", origin.identity, bits)
        names = {number: f"{stem}-{number}" for number in range(count)}
        return [Task(partial(self._cut, origin, bits, at, count, name), self.cache, name) for at, name in names.items()]

    def read(self, origin: Origin, bits: int, number: int | None) -> ByRole:
        """Return the rows of one slice's series, or of none, followed by those of all the totals."""
        if not bits:
            return self.archive.read(origin.name)[1]
        cuts = list(Team().run("Cutting a forecast", self.tasks(origin, bits)))
        places = [-1] if number is None else [number, -1]
        rows = pa.concat_batches([self.cache.batch(cut["entry"], cut["spans"][at]) for at in places for cut in cuts])
        return dict(zip(map(tuple, cuts[0]["roles"]), rows.columns, strict=True))

    def _cut(self, origin: Origin, bits: int, number: int, count: int, entry: str) -> _Cut:
        url = self.archive.url(origin.name)
        found = storage.stat(url)
        if not found or archive_file.read_footer(found).issue.started != origin.issue.started:
            raise RetryableError(f"{url} was replaced while it was scored. Run again.")
        with storage.fetched(found) as path:
            groups = pq.read_metadata(path).num_row_groups
            columns = predictions.columns_of(str(path), range(groups * number // count, groups * (number + 1) // count))
        slices = shards_of(hashing.of_column(ids_in(columns)), bits)
        if ("level",) in columns:
            slices[np.asarray(pc.not_equal(columns["level",], SERIES_LEVEL))] = 1 << bits
        rows = pa.record_batch(list(columns.values()), [f"c{at}" for at in range(len(columns))])
        order = np.argsort(slices.astype(np.uint16), kind="stable")
        counts = np.bincount(slices, minlength=(1 << bits) + 1)
        with self.cache.packing(entry) as pack:
            spans = [pack.add(rows.take(own), "lz4") for own in np.split(order, np.cumsum(counts)[:-1])]
        return _Cut(entry=entry, roles=list(map(list, columns)), spans=spans)
