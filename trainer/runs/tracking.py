"""Issued forecasts are scored here against the actual values that have arrived since, with a task for each slice.

An origin has as many slices as the data had shards when it was first scored. Their scores are then pooled by shard.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data import hashing
from trainer.data.cache import entry_name
from trainer.data.examples import window_of
from trainer.data.partition.layout import shards_of
from trainer.data.prepare import Prepared
from trainer.runs import archive_file
from trainer.runs.archive import Archive
from trainer.runs.archive_file import Issue
from trainer.runs.origin_scores import Kept, SliceScorer, SliceScores, load, totals_of
from trainer.runs.pool import Pool, Pooled
from trainer.runs.slices import Origin, Slices

_SLICED = re.compile(r"(.+)\.\d+of(\d+)\.json\.gz")


class Tracking:
    """Tracking brings the stored scores of the `newest` origins up to date, or of all. All workers make one at once."""

    def __init__(self, prepared: Prepared, archive: Archive, team: Team, newest: int | None = None) -> None:
        self._prepared, self._archive, self._team = prepared, archive, team
        self._slices = Slices(archive, prepared.cache)
        listed = team.from_chief(partial(self._listed, newest))
        known = [Origin(name, Issue(**issue), rows, bits) for name, issue, rows, bits, _ in listed]
        # Each origin comes with the one before, which the first may lack.
        pairs = list(itertools.pairwise([None, *known]))[-(newest or len(known)) :]
        self.origins = [origin for _, origin in pairs if origin]
        is_open = {name: opened for name, *_, opened in listed}
        cuts = {
            task.name: task
            for before, origin in pairs
            if origin and is_open[origin.name]
            for each in filter(None, (before, origin))
            for task in self._slices.tasks(each, origin.bits)
        }
        team.run("Cutting the issued forecasts", list(cuts.values()))
        tasks: dict[tuple[int, int], Task[list[tuple[str, Kept]]]] = {}
        for bits in sorted({origin.bits for origin in self.origins}):
            own = [(before, origin) for before, origin in pairs if origin and origin.bits == bits]
            tasks |= {(bits, number): Task(partial(self._score, own, bits, number)) for number in range(1 << bits)}
        results = team.run("Scoring the issued forecasts", list(tasks.values()))
        self._kept = {
            (name, number): kept for (_, number), each in zip(tasks, results, strict=True) for name, kept in each
        }

    def records(self, origin: Origin) -> Iterator[SliceScores]:
        """Yield the scores of an origin's slices, which have no series in common."""
        for number in range(1 << origin.bits):
            yield load(self._kept[origin.name, number], self._prepared.cache)

    def of_origin(self, origin: Origin) -> Pool:
        """Return the scores of one origin."""
        pool = Pool(self._prepared.job)
        for record in self.records(origin):
            pool.extend(Pool(pool.job).add([record]))
        return pool.add(self._totals(origin))

    def pooled(self) -> Pool:
        """Return the scores of all the origins together. All workers call it, and only the chief's has any."""
        prepared, pool = self._prepared, Pool(self._prepared.job)
        bits = max(origin.bits for origin in self.origins)
        stem = entry_name("scores", [each["digest"] for each in self._kept.values()])
        tasks = [Task(partial(self._pool, bits, at), prepared.cache, f"{stem}-{at}") for at in range(1 << bits)]
        results = self._team.run("Pooling the scores", tasks)
        if self._team.is_chief:
            for each in results:
                pool.extend(Pool.of(prepared.job, each))
            pool.add(record for origin in self.origins for record in self._totals(origin))
        return pool

    def _listed(self, newest: int | None) -> list[tuple[str, dict[str, Any], int, int, bool]]:
        """Return each origin's name, issue, rows and bits, and whether it is likely to be scored anew."""
        prepared, found = self._prepared, []
        names = [entry.url.rpartition("/")[2] for entry in self._archive.tracking.entries("scores")]
        bits = {match[1]: int(match[2]).bit_length() - 1 for match in map(_SLICED.fullmatch, names) if match}
        bits |= {name.removesuffix(".json.gz"): 0 for name in names}
        open_from = prepared.step.shift(np.array([prepared.last_time]), -window_of(prepared.job).reach)[0]
        for file in self._archive.origins(prepared.step)[-newest - 1 if newest else 0 :]:
            footer, own = archive_file.read_footer(file.entry), bits.get(file.name, prepared.partitioned.shard_bits)
            is_open = bool(file.origin >= open_from) or file.name not in bits
            found.append((file.name, asdict(footer.issue), footer.rows, own, is_open))
        return found

    def _score(self, pairs: Sequence[tuple[Origin | None, Origin]], bits: int, number: int) -> list[tuple[str, Kept]]:
        prepared = self._prepared
        places = _overlapping(prepared.partitioned.shard_bits, bits, number)
        own = [at for at, shard in enumerate(prepared.shards) if shard["number"] in places]
        scorer = SliceScorer(prepared.of_shards(own or [0]), self._slices, bits, number)
        return [(origin.name, scorer.scores(origin, before)) for before, origin in pairs]

    def _pool(self, bits: int, number: int) -> Pooled:
        """Pool the series of one range of hashes. An origin's slice may be wider, and then is shared out."""
        pool = Pool(self._prepared.job)
        for origin in self.origins:
            finer = bits - origin.bits
            record = load(self._kept[origin.name, number >> finer], self._prepared.cache)
            pool.add(
                [record], partial(_is_within, bits, number) if finer else None, is_first=number % (1 << finer) == 0
            )
        return pool.state()

    def _totals(self, origin: Origin) -> list[SliceScores]:
        kept = [self._kept[origin.name, number] for number in range(1 << origin.bits)]
        return totals_of(self._prepared, self._slices, origin, kept)


def _overlapping(shard_bits: int, bits: int, number: int) -> range:
    """Return the numbers of the shards that have series of a slice."""
    first = (number << shard_bits) >> bits
    return range(first, max(((number + 1) << shard_bits) >> bits, first + 1))


def _is_within(bits: int, number: int, ids: pa.Array) -> Array:
    return np.asarray(shards_of(hashing.of_column(ids), bits) == number)
