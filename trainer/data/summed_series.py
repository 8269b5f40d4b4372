"""This module finds the series that are sums of other series, so that no total counts them again.

They are told by their recent values, whatever they are called. Among series that share some columns, one that is the
sum of the others is half the sum of all. So each shard adds its rows to the groups' sums, and then compares them
with those. A few series are also compared with each other, which finds sums that no column describes.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Job
from trainer.data import hashing
from trainer.data.cache import Cache, entry_name
from trainer.data.frame import Frame, Series, id_parts
from trainer.data.partition import sketch
from trainer.data.partition.build import Built
from trainer.data.shards import Shard
from trainer.data.tables import show_id
from trainer.data.timeline import EARLIEST, Step
from trainer.formats import totals

R = TypeVar("R")
_NAMED = 5
_MOST_STEPS, _FEWEST_STEPS, _MOST_SUMS = 512, 16, 1 << 21
_FEW_SERIES = 256
_MOST_ROUNDING = 0.025  # as a share of the sum
# A series is a sum if its score reaches _PROOF. A step that adds up scores 1, or 3 with a value that would hardly do
# so by chance. Any other step scores -4, which leaves room for some late or wrong values.
_PROOF, _SMALL, _MISS = 12, 20, -4


@dataclass(frozen=True)
class RecentTarget:
    """RecentTarget reads the first target's known values in the last steps, a shard at a time."""

    job: Job
    shards: Sequence[Shard]
    partitions: Sequence[Built]
    step: Step
    last_time: int
    cache: Cache

    def series(self, shard: Shard) -> Series:
        """Return a shard's series."""
        return Series.of([self.cache.table(shard["entry"], shard["series"])])

    def values(self, shard: Shard, steps: int) -> Iterator[tuple[Array, Array, Array]]:
        """Yield, for each block of a shard, the rows' series, their steps before the data's end, and their values."""
        first, series = self.step.shift(np.array([self.last_time]), 1 - steps)[0], self.series(shard)
        for meta in self.partitions:
            if meta["shard"] == shard["number"] and meta["last"] >= first:
                for span in meta["blocks"]:
                    frame = Frame(self.cache.block(meta["entry"], span), series)
                    times, values = frame["time"], frame.unmasked(self.job.columns.target[0]).to_numpy()
                    rows = np.flatnonzero(frame["own"] & (times >= first) & ~np.isnan(values))
                    before = self.step.between(times[rows], np.full(len(rows), self.last_time))
                    yield frame.series[rows], before.clip(0, steps - 1), values[rows].astype(float)

    def run(self, team: Team, name: object, work: Sequence[Callable[[], R]]) -> Iterator[R]:
        """Do the work as tasks, which the cache keeps under this name for as long as the rows stay the same."""
        stem = entry_name("sums", [each["entry"] for each in self.shards], self.last_time, name)
        tasks = [Task(each, self.cache, f"{stem}-{number}") for number, each in enumerate(work)]
        return team.run("Looking for series that are sums", tasks)


def find(recent: RecentTarget, team: Team) -> pa.Array:
    """Return the ids of the series that are sums of others, in order, if the job has totals."""
    job, found = recent.job, list[str]()
    if job.forecast.totals and job.columns.series and recent.last_time > EARLIEST:
        if len(recent.shards) == 1 and recent.shards[0]["count"] <= _FEW_SERIES:
            [found] = recent.run(team, "few", [partial(_among_few, recent)])
        groupings, steps = _groupings(recent, team)
        # With the subtotals gone, their total is the sum of what is left.
        while groupings and (more := _Search(recent, groupings, steps, found).result(team)):
            found = sorted({*found, *more})
    return pa.array(sorted(found), pa.string())


def warnings(summed: pa.Array) -> list[str]:
    """Return the warning that names the series that are sums of others, if there are any."""
    if not len(summed):
        return []
    named = ", ".join(map(show_id, summed[:_NAMED].to_pylist())) + (", ..." if len(summed) > _NAMED else "")
    what = "1 series is a sum" if len(summed) == 1 else f"{len(summed):,} series are sums"
    return [f"{what} of others: {named}. Such a series is forecast like any other, but counts in no total."]


def _columns(job: Job, series: Series) -> dict[str, pa.Array]:
    return {name: each.fill_null("") for name, each in (id_parts(job, series.ids) | series.labels).items()}


def _groups(job: Job, series: Series, groupings: Sequence[Sequence[str]]) -> list[Array]:
    """Return, for each grouping, a hash of each series' group, which differs from those of the other groupings."""
    hashes = {name: hashing.of_column(column) for name, column in _columns(job, series).items()}
    found = [np.full(len(series), hashing.mix(np.array([number]))[0]) for number in range(len(groupings))]
    for number, shared in enumerate(groupings):
        for name in shared:
            found[number] = hashing.of_places(found[number], hashes[name])
    return found


def _groupings(recent: RecentTarget, team: Team) -> tuple[list[tuple[str, ...]], int]:
    """Return the columns that a group's series may share, and for how many steps all the groups' sums fit in memory.

    Series are grouped as one, by each column, by each two, and by all but one, unless most groups would be of one.
    """
    job = recent.job
    names = list(dict.fromkeys([*job.columns.series, *job.forecast.columns]))
    sizes = sorted({0, 1, 2, len(names) - 1} & set(range(len(names))))
    tried = [shared for size in sizes for shared in itertools.combinations(names, size)]

    def lowest(shard: Shard) -> list[Array]:
        return [sketch.least(each, sketch.LOWEST) for each in _groups(job, recent.series(shard), tried)]

    by_shard = recent.run(team, "groups", [partial(lowest, each) for each in recent.shards])
    merged = (sketch.least(np.concatenate(each), sketch.LOWEST) for each in zip(*by_shard, strict=True))
    series = sum(each["count"] for each in recent.shards)
    counts = dict(zip(tried, map(sketch.distinct_count, merged), strict=True))
    kept = {shared: count for shared, count in counts.items() if count <= 0.6 * series}
    return list(kept), int(np.clip(_MOST_SUMS // max(sum(kept.values()), 1), _FEWEST_STEPS, _MOST_STEPS))


class _Sums(TypedDict):
    groups: Array  # their hashes, sorted
    table: Array  # [2, group, step]: the sum of the values, and the number of those that are not 0


@dataclass(frozen=True)
class _Search:
    """A _Search finds the series that are the sum of the others in a group, leaving aside those `found` already."""

    recent: RecentTarget
    groupings: Sequence[Sequence[str]]
    steps: int
    found: Sequence[str]

    def result(self, team: Team) -> list[str]:
        recent = self.recent
        by_shard = recent.run(team, ["shard", self.found], [partial(self._summed, each) for each in recent.shards])
        [sums] = recent.run(team, ["all", self.found], [partial(_added, by_shard)])
        fitting = recent.run(team, ["fit", self.found], [partial(self._fitting, each, sums) for each in recent.shards])
        return [name for each in fitting for name in each]

    def _placed(self, shard: Shard, groups: Array) -> Iterator[tuple[int, Array, Array, Array]]:
        """Yield, for each block and grouping, its number, and the rows' series, values and cells in the sums."""
        series = self.recent.series(shard)
        is_found = np.asarray(pc.is_in(series.ids, pa.array(self.found, pa.string())))
        places = [np.searchsorted(groups, each) for each in _groups(self.recent.job, series, self.groupings)]
        for whose, steps, values in self.recent.values(shard, self.steps):
            rows = ~is_found[whose]
            for number, of_series in enumerate(places):
                yield number, whose[rows], values[rows], of_series[whose[rows]] * self.steps + steps[rows]

    def _summed(self, shard: Shard) -> _Sums:
        groups = np.unique(_groups(self.recent.job, self.recent.series(shard), self.groupings))
        table = np.zeros((2, len(groups) * self.steps))
        for _, _, values, cells in self._placed(shard, groups):
            np.add.at(table[0], cells, values)
            np.add.at(table[1], cells, (values != 0).astype(float))
        return _Sums(groups=groups, table=table.reshape(2, len(groups), self.steps))

    def _named(self, series: Series) -> list[Array]:
        """Return, for each grouping, whether each series is named like a sum of its group."""
        is_found, named = np.asarray(pc.is_in(series.ids, pa.array(self.found, pa.string()))), {}
        for name, column in _columns(self.recent.job, series).items():
            coded = column.dictionary_encode()
            codes = coded.indices.to_numpy()
            sums = np.bincount(codes[is_found], minlength=len(coded.dictionary))
            mostly_sums = (sums > 1) & (2 * sums > np.bincount(codes))
            named[name] = (totals.labelled(coded.dictionary) | mostly_sums)[codes]
        return [np.any([each for name, each in named.items() if name not in shared], 0) for shared in self.groupings]

    def _fitting(self, shard: Shard, of_all: _Sums) -> list[str]:
        series, by_group = self.recent.series(shard), of_all["table"][0]
        (sums, terms), units, named = of_all["table"].reshape(2, -1), _units(by_group), self._named(series)
        varies = np.where(by_group != 0, by_group, np.inf).min(1) < np.where(by_group != 0, by_group, -np.inf).max(1)
        scores = np.zeros((len(self.groupings), len(series)))
        for number, whose, values, cells in self._placed(shard, of_all["groups"]):
            is_near = (values != 0) & (np.abs(2 * values - sums[cells]) <= _MOST_ROUNDING * np.abs(values))
            near = np.isin(whose, whose[is_near])  # which spares most series the closer look
            whose, values, cells = whose[near], values[near], cells[near]
            groups, others = cells // self.steps, terms[cells] - (values != 0)
            fits = _adds_up(values, sums[cells] - values, others, units[groups])
            # Twins and constant series add up by chance, so they need a name too.
            telling = named[number][whose] | ((others > 1) & varies[groups])
            points = np.where(fits, np.where(telling, _points(values), 0), _MISS)
            rows = np.isin(whose, whose[points > 0])  # of the series that add up at all in this block
            np.add.at(scores[number], whose[rows], points[rows])
        return list(series.ids.filter((scores >= _PROOF).any(0)).to_pylist())


def _added(shards: Iterable[_Sums]) -> _Sums:
    total = None
    for each in shards:
        groups = each["groups"] if total is None else np.union1d(total["groups"], each["groups"])
        table = np.zeros((2, len(groups), each["table"].shape[-1]))
        for part in filter(None, [total, each]):
            table[:, np.searchsorted(groups, part["groups"])] += part["table"]
        total = _Sums(groups=groups, table=table)
    assert total
    return total


def _among_few(recent: RecentTarget) -> list[str]:
    """Return the series that are the sum of some smaller ones, if there are more steps than series to show that."""
    [shard] = recent.shards
    table = np.zeros((_MOST_STEPS, shard["count"]))
    for series, steps, values in recent.values(shard, _MOST_STEPS):
        table[steps, series] = values
    return list(recent.series(shard).ids.take(_sums_of_columns(table)).to_pylist())


def _sums_of_columns(table: Array) -> Array:
    """Return the columns that least squares shows to be the sum of some smaller ones."""
    table = table[table.any(1)]
    found, parts = [], list[int]()
    products = table.T @ table
    for column in np.argsort(np.diag(products), kind="stable").tolist():
        if len(parts) >= len(table) - 2:
            break
        values, among = table[:, column], products[np.ix_(parts, parts)]
        ridge = np.diag(1e-12 * np.diag(among))  # for twins
        shares = np.linalg.solve(among + ridge, products[parts, column])
        chosen = table[:, parts][:, shares > 0.5]
        terms, sums = np.count_nonzero(chosen, 1), chosen.sum(1)
        fits = _adds_up(values, sums, terms, _units((values + sums)[None]))
        if np.ptp(values) and np.where(fits, np.where(terms > 1, _points(values), 0), _MISS).sum() >= _PROOF:
            found.append(column)
        elif values.any():
            parts.append(column)
    return np.array(sorted(found), np.int64)


def _adds_up(values: Array, sums: Array, terms: Array, units: Array) -> Array:
    """Return whether each value equals a sum of so many terms, but for their rounding to these units."""
    rounding = np.minimum(0.6 * units * np.sqrt(terms + 1), _MOST_ROUNDING * np.abs(values))
    return np.asarray(np.abs(values - sums) <= np.maximum(rounding, 0.002 * np.abs(values)))


def _points(values: Array) -> Array:
    return np.where((np.abs(values) < _SMALL) & (values == np.round(values)), values != 0, 3)


def _units(table: Array) -> Array:
    """Return, for each row, the largest power of ten that its numbers seem rounded to, or 0."""
    units = np.zeros(len(table))
    for unit in (0.01, 0.1, 1, 10, 100, 1000):
        units[(np.abs(table / unit - np.round(table / unit)) < 0.01).all(1)] = unit
    return units
