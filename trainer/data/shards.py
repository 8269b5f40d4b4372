"""A shard is a range of the series' hashes, with all their times. It owns what is known of those series.

No process needs more than a few shards' series at once. Since hashes are random, each shard is a sample of the series.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data import groups
from trainer.data.cache import Cache, Span, entry_name
from trainer.data.frame import Frame, Series, id_parts
from trainer.data.listing import kinds_of
from trainer.data.partition.bounds import clip, numbers_in
from trainer.data.partition.build import Built
from trainer.data.partition.missing_values import with_default
from trainer.data.partition.pieces import without_nulls
from trainer.data.static import Lacking, StaticTables
from trainer.data.tables import show_id


class Shard(TypedDict):
    """A Shard describes one shard's table of series in the cache."""

    entry: str
    number: int  # the leading bits of its series' keys
    series: Span
    count: int  # of its series
    lacking: list[Lacking]  # by static table
    negative: dict[str, tuple[float, str]]  # by static column: its lowest number if that is below 0, and where it is
    clipped: int  # static numbers moved to columns.minimum or maximum


def find_shards(job: Job, built: Sequence[Built], static: StaticTables, cache: Cache, team: Team) -> list[Shard]:
    """Return the shards that hold rows, in order, after making the tables of series that the cache lacks."""
    settings = [job.columns.model_dump(), job.forecast.columns, static.entries]
    tasks = []
    for number in sorted({meta["shard"] for meta in built}):
        own = [meta for meta in built if meta["shard"] == number]
        entry = entry_name("shards", number, [meta["entry"] for meta in own], settings)
        tasks.append(Task(partial(_Maker(job, static, cache, own).shard, entry, number), cache, entry))
    if team.is_chief and static.entries:
        cache.mark_used(static.entries)
    return list(team.run("Listing the series", tasks, cache.threads))


@dataclass(frozen=True)
class _Maker:
    job: Job
    static: StaticTables
    cache: Cache
    partitions: list[Built]

    def shard(self, entry: str, number: int) -> Shard:
        job = self.job
        listed = pa.concat_batches([self.cache.batch(meta["entry"], meta["series"]) for meta in self.partitions])
        keys, firsts = np.unique(listed["key"].to_numpy(), return_index=True)
        ids, attributes, clipped = listed["series"].take(firsts), {}, 0
        rows, lacking = self.static.rows_of(job, ids)
        for name, column in rows.items():
            within, moved = clip(job, name, without_nulls(column))
            attributes[name], clipped = with_default(job, name, within), clipped + int(moved.sum())
        if set(job.columns.series) & set(kinds_of(job)):
            attributes |= {
                name: pc.if_else(pc.equal(part, ""), None, part) for name, part in id_parts(job, ids).items()
            }
        series = Series(keys, ids, attributes)
        series = Series(keys, ids, attributes, groups.labels_of(job, series, self._frames(series)))
        with self.cache.packing(entry) as pack:
            span = pack.add(series.to_batch())
        negative = dict(self._negative(series))
        return Shard(
            entry=entry,
            number=number,
            series=span,
            count=len(keys),
            lacking=lacking,
            negative=negative,
            clipped=clipped,
        )

    def _frames(self, series: Series) -> Iterator[Frame]:
        for meta in self.partitions:
            yield from (Frame(self.cache.block(meta["entry"], span), series) for span in meta["blocks"])

    def _negative(self, series: Series) -> Iterator[tuple[str, tuple[float, str]]]:
        for name, table in self.static.columns.items():
            if self.job.columns.type_of(name).startswith("number"):
                numbers, rows = numbers_in(series.attributes[name])
                if (numbers < 0).any():
                    index = int(np.nanargmin(numbers))
                    whose = show_id(series.ids[index if rows is None else rows[index]].as_py())
                    yield name, (float(numbers[index]), f"{table}, the row of the series {whose}")
