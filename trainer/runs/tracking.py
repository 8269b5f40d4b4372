"""Issued forecasts are scored here against the actual values that have arrived since, with a task for each slice.

An origin has as many slices as the data had shards when it was first scored. Their scores are then pooled by shard.
"""

import itertools
import re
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
from trainer.runs.archive import Archive
from trainer.runs.origin_scores import Kept, SliceScorer, SliceScores, load, totals_of
from trainer.runs.pool import Pool, Pooled
from trainer.runs.slices import Origin, Slices

_SLICED = re.compile(r"(.+)\.\d+of(\d+)\.json\.gz")


def open_from(prepared: Prepared) -> int:
    """Return the earliest origin whose horizon reaches the data's end."""
    return int(prepared.step.shift(np.array([prepared.last_time]), -window_of(prepared.job).reach)[0])


class Tracking:
    """Tracking brings the stored scores of the `newest` origins up to date, or of all. All workers make one at once."""

    def __init__(self, prepared: Prepared, archive: Archive, team: Team, newest: int | None = None) -> None:
        self._prepared, self._archive, self._team = prepared, archive, team
        self._slices = Slices(archive, prepared.cache)
        listed, scored = team.from_chief(partial(self._listed, newest))
        known = list(map(Origin.from_json, listed))
        self.origins = known[-newest:] if newest else known
        self._before = {origin.name: before for before, origin in itertools.pairwise(known)}
        start = open_from(prepared)
        self._cut([each for each in self.origins if each.issue.origin >= start or each.name not in scored])
        slices = [(bits, at) for bits in sorted({each.bits for each in self.origins}) for at in range(1 << bits)]
        self._kept: dict[str, list[Kept]] = {origin.name: [] for origin in self.origins}  # of each slice in turn
        for result in team.run("Scoring the issued forecasts", [Task(partial(self._score, *each)) for each in slices]):
            for name, kept in result.items():
                self._kept[name].append(kept)

    def of_origin(self, origin: Origin) -> Pool:
        """Return the scores of one origin."""
        pool = Pool(self._prepared.job)
        for kept in self._kept[origin.name]:  # The slices have no series in common.
            pool.extend(Pool(pool.job).add([load(kept, self._prepared.cache)]))
        return pool.add(self._totals(origin))

    def pooled(self) -> Pool:
        """Return the scores of all the origins together. All workers call it, and only the chief's has any."""
        prepared, pool = self._prepared, Pool(self._prepared.job)
        bits = max(origin.bits for origin in self.origins)
        stem = entry_name("scores", [each["digest"] for kept in self._kept.values() for each in kept])
        tasks = [Task(partial(self._pool, bits, at), prepared.cache, f"{stem}-{at}") for at in range(1 << bits)]
        results = self._team.run("Pooling the scores", tasks)
        if self._team.is_chief:
            for each in results:
                pool.extend(Pool.of(prepared.job, each))
            pool.add(record for origin in self.origins for record in self._totals(origin))
        return pool

    def _listed(self, newest: int | None) -> tuple[list[dict[str, Any]], list[str]]:
        """Return the origins, with the one before the `newest`, and the names of those that have stored scores."""
        names = [entry.url.rpartition("/")[2] for entry in self._archive.tracking.entries("scores")]
        bits = {match[1]: int(match[2]).bit_length() - 1 for match in map(_SLICED.fullmatch, names) if match}
        bits |= {name.removesuffix(".json.gz"): 0 for name in names}
        files = self._archive.origins(self._prepared.step)[-newest - 1 if newest else 0 :]
        origins = [Origin.read(file, bits.get(file.name, self._prepared.partitioned.shard_bits)) for file in files]
        return origins, [file.name for file in files if file.name in bits]

    def _cut(self, origins: list[Origin]) -> None:
        """Cut these origins, which are likely to be scored anew, and the one before each, into their slices."""
        tasks: dict[str, Task[Any]] = {}
        for origin in origins:
            for each in filter(None, (self._before.get(origin.name), origin)):
                tasks |= {task.name: task for task in self._slices.tasks(each, origin.bits)}
        self._team.run("Cutting the issued forecasts", list(tasks.values()))

    def _score(self, bits: int, number: int) -> dict[str, Kept]:
        """Score one slice of each origin that has slices of so many bits."""
        prepared = self._prepared
        places = _overlapping(prepared.partitioned.shard_bits, bits, number)
        own = [at for at, shard in enumerate(prepared.shards) if shard["number"] in places]
        scorer = SliceScorer(prepared.of_shards(own or [0]), self._slices, bits, number)
        origins = [each for each in self.origins if each.bits == bits]
        return {each.name: scorer.scores(each, self._before.get(each.name)) for each in origins}

    def _pool(self, bits: int, number: int) -> Pooled:
        """Pool the series of one range of hashes. An origin's slice may be wider, and then is shared out."""
        pool = Pool(self._prepared.job)
        for origin in self.origins:
            wider, share = divmod(number, 1 << (bits - origin.bits))
            record = load(self._kept[origin.name][wider], self._prepared.cache)
            is_ours = partial(_is_within, bits, number) if origin.bits < bits else None
            pool.add([record], is_ours, is_first=share == 0)
        return pool.state()

    def _totals(self, origin: Origin) -> list[SliceScores]:
        return totals_of(self._prepared, self._slices, origin, self._kept[origin.name])


def _overlapping(shard_bits: int, bits: int, number: int) -> range:
    """Return the numbers of the shards that have series of a slice."""
    first = (number << shard_bits) >> bits
    return range(first, max(((number + 1) << shard_bits) >> bits, first + 1))


def _is_within(bits: int, number: int, ids: pa.Array) -> Array:
    return np.asarray(shards_of(hashing.of_column(ids), bits) == number)
