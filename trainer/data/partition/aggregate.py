"""Under `data.aggregate`, the rows of a series within one step become one row.

Each row first becomes a subtotal. Subtotals of one step merge into one, in any grouping: once while a file is parsed,
and again in the partition where those of all files meet. Only then do they become the step's values.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.config import Aggregation, Job
from trainer.data.partition.pieces import VALUE, empty, with_columns
from trainer.data.partition.sketch import run_starts
from trainer.data.timeline import EARLIEST, LATEST, Step
from trainer.formats import Reading

STAMP = "stamp"  # the time that one of a subtotal's rows has in its file
# A subtotal has extra columns, named by these prefixes before the name of the user's column.
_COUNT = "count:"  # how many numbers a mean is made of
_AT, _IN = "at:", "in:"  # the time and the file of a first or last value
_FIRST, _LAST = "first:", "last:"  # a meter's first and last reading
_RESET = 0.9  # a meter that falls below this share of its reading has begun anew from 0

Ways = Mapping[str, Aggregation]
_ByName = dict[str, Array | pa.Array]


def ways_of(job: Job, reading: Reading) -> dict[str, Aggregation]:
    """Return how each column is aggregated. Unless the job says, a number over time gives its mean, others the last."""
    if not job.data.aggregate:
        return {}
    return {
        name: job.data.aggregate.get(name, "mean" if kind == "number" and name not in job.columns.static else "last")
        for name, kind in reading.values.items()
    }


def subtotals(rows: pa.RecordBatch, steps: Array, ways: Ways) -> pa.RecordBatch:
    """Return some rows of files as subtotals of their `steps`, merged as far as these rows alone allow."""
    stamps = rows["time"].to_numpy()
    columns: _ByName = {"time": steps, STAMP: stamps}
    for name, way in ways.items():
        column = rows[VALUE + name]
        if way in ("first", "last"):
            columns[_AT + name] = np.where(empty(column), LATEST if way == "first" else EARLIEST, stamps)
            continue
        numbers = columns[VALUE + name] = column.to_numpy().astype(np.float64)
        if way == "mean":
            columns[_COUNT + name] = (~np.isnan(numbers)).astype(np.int64)
        elif way == "rise":
            columns |= {VALUE + name: numbers * 0, _FIRST + name: numbers, _LAST + name: numbers}
    rows = with_columns(rows, columns)
    if not ways:
        return rows
    # A meter's readings must meet in the order of their times, and another file may hold one in between.
    return rows if "rise" in ways.values() else merge(rows, ways, ("key", "time", "file"))


def with_files(rows: pa.RecordBatch, ways: Ways) -> pa.RecordBatch:
    """Return the subtotals with the file of each first or last value, which breaks ties between files."""
    return with_columns(rows, {_IN + name: rows["file"] for name, way in ways.items() if way in ("first", "last")})


def merge(rows: pa.RecordBatch, ways: Ways, by: Sequence[str] = ("key", "time")) -> pa.RecordBatch:
    """Return one subtotal for each series and step. Rows with equal times count in the order of files and lines."""
    groups, count = _groups([rows[name] for name in by])
    heads = _pick(np.minimum, groups, count, np.arange(len(rows)), len(rows))
    columns: _ByName = {}
    for name, way in ways.items():
        if way in ("first", "last"):
            ranks = [prefix + name for prefix in (_AT, _IN) if prefix + name in rows.schema.names]
            chosen = _outermost(way, groups, count, [rows[each].to_numpy() for each in ranks])
            columns |= {each: rows[each].take(chosen) for each in (VALUE + name, *ranks)}
        elif way == "rise":
            columns |= _merged_rise(rows, name, groups, count)
        elif way in ("min", "max"):
            columns[VALUE + name] = _pick(np.fmin if way == "min" else np.fmax, groups, count, _numbers(rows, name))
        else:
            columns[VALUE + name] = _sums(groups, count, _numbers(rows, name))
            if way == "mean":
                columns[_COUNT + name] = _pick(np.add, groups, count, rows[_COUNT + name].to_numpy(), 0)
    return pa.record_batch(
        {name: columns[name] if name in columns else rows[name].take(heads) for name in rows.schema.names}
    )


def finish(rows: pa.RecordBatch, ways: Ways, step: Step) -> pa.RecordBatch:
    """Return the values of fully merged subtotals, as ordinary rows."""
    columns: _ByName = {}
    for name, way in ways.items():
        if way not in ("first", "last"):
            numbers = _use(rows, name, step) if way == "rise" else _numbers(rows, name)
            count = np.maximum(rows[_COUNT + name].to_numpy(), 1) if way == "mean" else 1
            columns[VALUE + name] = (numbers / count).astype(np.float32)
    spent = [name for name in rows.schema.names if name.startswith((STAMP, _COUNT, _AT, _IN, _FIRST, _LAST))]
    return with_columns(rows.drop_columns(spent), columns)


def _numbers(rows: pa.RecordBatch, name: str, prefix: str = VALUE) -> Array:
    return np.asarray(rows[prefix + name].to_numpy())


def _groups(columns: Sequence[pa.Array]) -> tuple[Array, int]:
    """Return a group number for each row, equal where all these columns are equal, and the number of groups."""
    groups = np.zeros(len(columns[0]), np.int64)
    for coded in map(pc.dictionary_encode, columns):
        groups = groups * len(coded.dictionary) + coded.indices.to_numpy()
    coded = pc.dictionary_encode(pa.array(groups))
    return coded.indices.to_numpy().astype(np.intp), len(coded.dictionary)


def _pick(how: np.ufunc, groups: Array, count: int, values: Array, initial: float = np.nan) -> Array:
    """Reduce each group's values to one with `how`, such as `np.minimum`."""
    result = np.full(count, initial, values.dtype)
    how.at(result, groups, values)
    return result


def _sums(groups: Array, count: int, numbers: Array) -> Array:
    """Return each group's sum, which is NaN if it has no known number."""
    known = ~np.isnan(numbers)
    if known.all():
        return np.bincount(groups, numbers, count)
    sums = np.bincount(groups[known], numbers[known], count)
    return np.where(np.bincount(groups[known], minlength=count) > 0, sums, np.nan)


def _outermost(way: str, groups: Array, count: int, ranks: Sequence[Array]) -> Array:
    """Return each group's first row or its last, by these columns in turn and then by the rows' order."""
    how, initial = (np.minimum, LATEST) if way == "first" else (np.maximum, EARLIEST)
    rows = np.arange(len(groups))
    for rank in ranks:
        values, theirs = rank[rows].astype(np.int64), groups[rows]
        rows = rows[values == _pick(how, theirs, count, values, initial)[theirs]]
    return _pick(how, groups[rows], count, rows, initial)


def _rise(before: Array, after: Array) -> Array:
    """Return what a meter counted between two readings. A small fall is a correction, and no reset."""
    return np.where((after < _RESET * before) & (after >= 0), after, after - before)


def _merged_rise(rows: pa.RecordBatch, name: str, groups: Array, count: int) -> _ByName:
    """Return a meter's first and last reading in each group, and its rise. No subtotals may overlap in time."""
    known = np.flatnonzero(~np.isnan(_numbers(rows, name)))
    order = known[np.lexsort((rows[STAMP].to_numpy()[known], groups[known]))]
    rises, firsts, lasts = (_numbers(rows, name, prefix)[order] for prefix in (VALUE, _FIRST, _LAST))
    groups = groups[order]
    heads = run_starts(groups)
    rises[1:] += np.where(heads[1:], 0, _rise(lasts[:-1], firsts[1:]))
    first, last = np.full((2, count), np.nan)
    first[groups[heads]], last[groups[heads]] = firsts[heads], lasts[np.roll(heads, -1)]
    return {
        VALUE + name: np.where(np.isnan(first), np.nan, np.bincount(groups, rises, count)),
        _FIRST + name: first,
        _LAST + name: last,
    }


def _use(rows: pa.RecordBatch, name: str, step: Step) -> Array:
    """Return a meter's rise since the last reading of the step before, or NaN where that step has none."""
    keys, times = rows["key"].to_numpy(), rows["time"].to_numpy()
    order = np.lexsort((times, keys))
    follows = ~run_starts(keys[order])[1:] & step.follows(times[order])
    before = np.full(len(rows), np.nan)
    before[order[1:][follows]] = _numbers(rows, name, _LAST)[order[:-1][follows]]
    return np.asarray(_numbers(rows, name) + _rise(before, _numbers(rows, name, _FIRST)))
