"""This module finds the series that are sums of other series, so that no total counts them again.

They are told by their recent values, whatever they are called. Among series that share some columns, one that is the
sum of the others is half the sum of all. So each worker adds its blocks to the groups' sums, and then compares its rows
with those. A few series are also compared with each other, which finds sums that no column describes.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data import hashing
from trainer.formats import totals

_MOST_STEPS, _FEWEST_STEPS, _MOST_SUMS = 512, 16, 1 << 21
_FEW_SERIES = 256
_MOST_ROUNDING = 0.025  # as a share of the sum
# A series is a sum if its score reaches _PROOF. A step that adds up scores 1, or 3 with a value that would hardly do
# so by chance. Any other step scores -4, which leaves room for some late or wrong values.
_PROOF, _SMALL, _MISS = 12, 20, -4


@dataclass(frozen=True)
class Recent:
    """Recent holds the known values of one block in the last steps."""

    series: Array
    steps: Array  # before the data's end
    values: Array


Reader = Callable[[int], Iterable[Recent]]  # gives this worker's share of the values in that many last steps


def find(count: int, columns: Mapping[str, pa.Array], read: Reader, team: Team) -> Array:
    """Return the indexes of the sums among `count` series. `columns` has the values by which they may be grouped."""
    found = _among_few(count, read, team) if count <= _FEW_SERIES else np.zeros(0, np.int64)
    while True:  # With the subtotals gone, their total is the sum of what is left.
        more = _in_groups(list(_groupings(count, columns, found)), found, read, team)
        if not len(more):
            return found
        found = np.union1d(found, more)


@dataclass(frozen=True)
class _Grouping:
    groups: Array  # of each series
    named: Array  # whether the series is named like a sum of its group


def _groupings(count: int, columns: Mapping[str, pa.Array], found: Array) -> Iterator[_Grouping]:
    """Yield the series as one group, and grouped by each column, each two columns, and all columns but one."""
    codes, named = {}, {}
    for name, column in columns.items():
        coded = column.fill_null("").dictionary_encode()
        codes[name] = coded.indices.to_numpy()
        sums = np.bincount(codes[name][found], minlength=len(coded.dictionary))
        mostly_sums = (sums > 1) & (2 * sums > np.bincount(codes[name]))
        named[name] = (totals.labelled(coded.dictionary) | mostly_sums)[codes[name]]
    for size in sorted({0, 1, 2, len(columns) - 1} & set(range(len(columns)))):
        for shared in itertools.combinations(columns, size):
            hashes = np.zeros(count, np.uint64)
            for name in shared:
                hashes = hashing.of_places(hashes, codes[name].astype(np.int64))
            groups = np.unique(hashes, return_inverse=True)[1]
            if 2 * (groups.max() + 1) <= count:
                yield _Grouping(groups, np.any([named[name] for name in columns if name not in shared], 0))


def _in_groups(groupings: Sequence[_Grouping], found: Array, read: Reader, team: Team) -> Array:
    """Return the series that are the sum of the others in a group, leaving aside those `found` already."""
    sizes = [int(each.groups.max()) + 1 for each in groupings]
    steps = int(np.clip(_MOST_SUMS // max(sum(sizes), 1), _FEWEST_STEPS, _MOST_STEPS))
    firsts = np.cumsum([0, *sizes])

    def placed() -> Iterator[tuple[_Grouping, Array, Array, Array]]:
        for recent in read(steps):
            rows = ~np.isin(recent.series, found)
            series, values, before = recent.series[rows], recent.values[rows], recent.steps[rows]
            for first, each in zip(firsts, groupings, strict=False):
                yield each, series, values, (first + each.groups[series]) * steps + before

    table = np.zeros((2, firsts[-1] * steps))
    for _, _, values, cells in placed():
        np.add.at(table[0], cells, values)
        np.add.at(table[1], cells, (values != 0).astype(float))
    sums, terms = team.reduce(table, _added)
    by_group = sums.reshape(-1, steps)
    units = _units(by_group)
    varies = np.where(by_group != 0, by_group, np.inf).min(1) < np.where(by_group != 0, by_group, -np.inf).max(1)

    scores = [np.zeros((3, 0), np.int64)]  # a group, a series and its score in a block where it adds up at all
    for grouping, series, values, cells in placed():
        is_near = (values != 0) & (np.abs(2 * values - sums[cells]) <= _MOST_ROUNDING * np.abs(values))
        rows = np.isin(series, series[is_near])  # which spares most series the closer look
        series, values, cells = series[rows], values[rows], cells[rows]
        groups, named, others = cells // steps, grouping.named[series], terms[cells] - (values != 0)
        fits = _adds_up(values, sums[cells] - values, others, units[groups])
        # Twins and constant series add up by chance, so they need a name too.
        telling = named | ((others > 1) & varies[groups])
        points = np.where(fits, np.where(telling, _points(values), 0), _MISS)
        rows = np.isin(series, series[points > 0])
        scores.append(_summed(np.stack([groups[rows], series[rows], points[rows]])))
    _, series, points = team.reduce(np.hstack(scores), lambda shares: _summed(np.hstack(shares)))
    return np.unique(series[points >= _PROOF])


def _among_few(count: int, read: Reader, team: Team) -> Array:
    """Return the series that are the sum of some smaller ones, if there are more steps than series to show that."""
    table = np.zeros((_MOST_STEPS, count))
    for recent in read(_MOST_STEPS):
        table[recent.steps, recent.series] = recent.values
    return team.reduce(table, lambda shares: _sums_of_columns(_added(shares)))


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


def _added(shares: Sequence[Array]) -> Array:
    return np.asarray(np.sum(shares, 0))


def _summed(scores: Array) -> Array:
    """Return the scores with one column for each group and series."""
    pairs, which = np.unique(scores[0] << 32 | scores[1], return_inverse=True)
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF, np.bincount(which, scores[2], len(pairs)).astype(np.int64)])
