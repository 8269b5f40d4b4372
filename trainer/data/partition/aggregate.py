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
from trainer.data import hashing
from trainer.data.partition.arrivals import DIGEST, ROWS
from trainer.data.partition.grid import UNTIL, floor
from trainer.data.partition.pieces import VALUE, empty, with_columns, without_nulls
from trainer.data.partition.sketch import place_in_run, run_starts
from trainer.data.timeline import EARLIEST, LATEST, Step
from trainer.formats import Reading

STAMP = "stamp"  # the time that one of a subtotal's rows has in its file
# A subtotal has extra columns, named by these prefixes before the name of the user's column.
_COUNT = "count:"  # how many numbers a mean is made of, or how much time a time_mean is
_AT, _IN = "at:", "in:"  # the time and the file of a first or last value
_FIRST, _LAST = "first:", "last:"  # a meter's first and last reading, or the last value of a time_mean
_FROM, _TO = "from:", "to:"  # the times of a time_mean's first and last value; EARLIEST if it has none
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


def goes_by_time(ways: Ways) -> bool:
    """Return whether a series' rows must be merged in the order of their times."""
    return any(way in ("rise", "time_mean") for way in ways.values())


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
    if "sum" in ways.values():
        digests = hashing.of_rows({name: rows[name] for name in ("time", *(VALUE + each for each in ways))})
        columns |= {ROWS: np.ones(len(rows), np.int64), DIGEST: digests}
    if held := _held(ways):
        columns |= _as_changes(rows, steps, held)
    rows = with_columns(rows, columns)
    if not ways or goes_by_time(ways):  # another file may hold a row that comes between two of these
        return rows
    return merge(rows, ways, ("key", "time", "file"))


def with_files(rows: pa.RecordBatch, ways: Ways) -> pa.RecordBatch:
    """Return the subtotals with the file of each first or last value, which breaks ties between files."""
    return with_columns(rows, {_IN + name: rows["file"] for name, way in ways.items() if way in ("first", "last")})


def merge(rows: pa.RecordBatch, ways: Ways, by: Sequence[str] = ("key", "time")) -> pa.RecordBatch:
    """Return one subtotal for each series and step. Rows with equal times count in the order of files and lines."""
    groups, count = _groups([rows[name] for name in by])
    heads = _pick(np.minimum, groups, count, np.arange(len(rows)), len(rows))
    counted = [name for name in (ROWS, DIGEST) if name in rows.schema.names]
    columns: _ByName = {name: _pick(np.add, groups, count, rows[name].to_numpy(), 0) for name in counted}
    for name, way in ways.items():
        if way in ("first", "last"):
            ranks = [prefix + name for prefix in (_AT, _IN) if prefix + name in rows.schema.names]
            chosen = _outermost(way, groups, count, [rows[each].to_numpy() for each in ranks])
            columns |= {each: rows[each].take(chosen) for each in (VALUE + name, *ranks)}
        elif way == "rise":
            columns |= _merged_rise(rows, name, groups, count)
        elif way == "time_mean":
            columns |= _merged_changes(rows, name, groups, count)
        elif way in ("min", "max"):
            columns[VALUE + name] = _pick(np.fmin if way == "min" else np.fmax, groups, count, _numbers(rows, name))
        else:
            columns[VALUE + name] = _sums(groups, count, _numbers(rows, name))
            if way == "mean":
                columns[_COUNT + name] = _pick(np.add, groups, count, rows[_COUNT + name].to_numpy(), 0)
    return pa.record_batch(
        {name: columns[name] if name in columns else rows[name].take(heads) for name in rows.schema.names}
    )


def as_one_step_before(rows: pa.RecordBatch, first: int) -> pa.RecordBatch:
    """Return the subtotals with all steps before `first` made one, since only their last values still count."""
    times = rows["time"].to_numpy()
    return with_columns(rows, {"time": np.where(times < first, EARLIEST, times)})


def with_held_steps(rows: pa.RecordBatch, ways: Ways, step: Step, first: int, last: int) -> pa.RecordBatch:
    """Return fully merged subtotals, and an empty one for each step from `first` to `last` that a value holds into.

    The added rows have the file -1.
    """
    if not _held(ways) or not len(rows):
        return rows
    rows = rows.take(np.lexsort((rows["time"].to_numpy(), rows["key"].to_numpy())))
    times, ends_series = rows["time"].to_numpy(), np.roll(run_starts(rows["key"].to_numpy()), -1)
    begins = np.maximum(times, step.reach_back(np.array([max(first, EARLIEST // 2)]), 1))
    stops = np.minimum(np.where(ends_series, LATEST, np.roll(times, -1)), last + 1)
    begins = floor(step, begins)
    counts = np.maximum(step.between(begins, stops) + 1, 0)  # a step more, since months and clocks blur the bounds
    source = np.repeat(np.arange(len(rows)), counts)
    steps = floor(step, step.shift(begins[source], place_in_run(run_starts(source))))
    wanted = (steps > times[source]) & (steps >= first) & (steps < stops[source])
    source, count = source[wanted], int(wanted.sum())
    added: _ByName = {name: pa.nulls(count, rows[name].type) for name in rows.schema.names}
    added |= {name: rows[name].take(source) for name in ("series", "key", "route")}
    added |= {"time": steps[wanted], "file": np.full(count, -1, np.int32), "line": np.zeros(count, np.int64)}
    for name, way in ways.items():
        added[VALUE + name] = np.zeros(count) if way in ("sum", "time_mean") else without_nulls(added[VALUE + name])
        if way in ("mean", "time_mean"):
            added[_COUNT + name] = np.zeros(count, np.int64)
        if way == "time_mean":
            added[_FROM + name] = added[_TO + name] = np.full(count, EARLIEST)
    return pa.concat_batches([rows, pa.record_batch(added)])


def finish(rows: pa.RecordBatch, ways: Ways, step: Step) -> pa.RecordBatch:
    """Return the values of fully merged subtotals, as ordinary rows."""
    columns: _ByName = {}
    for name, way in ways.items():
        if way == "time_mean":
            columns[VALUE + name] = _time_means(rows, name, step)
        elif way not in ("first", "last"):
            numbers = _use(rows, name, step) if way == "rise" else _numbers(rows, name)
            count = np.maximum(rows[_COUNT + name].to_numpy(), 1) if way == "mean" else 1
            columns[VALUE + name] = (numbers / count).astype(np.float32)
    prefixes = (STAMP, UNTIL, DIGEST, _COUNT, _AT, _IN, _FIRST, _LAST, _FROM, _TO)
    spent = [name for name in rows.schema.names if name.startswith(prefixes)]
    return with_columns(rows.drop_columns(spent), columns)


def _numbers(rows: pa.RecordBatch, name: str, prefix: str = VALUE) -> Array:
    return np.asarray(rows[prefix + name].to_numpy(zero_copy_only=False))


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


def _held(ways: Ways) -> list[str]:
    """Return the columns whose values hold until they change."""
    return [name for name, way in ways.items() if way == "time_mean"]


def _as_changes(rows: pa.RecordBatch, steps: Array, held: Sequence[str]) -> _ByName:
    """Return the columns of subtotals in which each row's values have not yet held for any time.

    An empty cell ends a value, unless its row is there to report another of these columns.
    """
    keys, stamps = rows["key"].to_numpy(), rows["time"].to_numpy()
    values = {name: _numbers(rows, name).astype(np.float64) for name in held}
    is_outage = np.isnan(list(values.values())).all(0)
    order, until = np.lexsort((stamps, keys)), np.array(steps)
    columns: _ByName = {}
    for name, numbers in values.items():
        reports = is_outage | ~np.isnan(numbers)
        own = order[reports[order]]
        replaced = np.where(np.roll(run_starts(keys[own]), -1), LATEST, np.roll(steps[own], -1))
        until[own] = np.maximum(until[own], replaced)
        columns |= dict.fromkeys((_FROM + name, _TO + name), np.where(reports, stamps, EARLIEST))
        columns |= {VALUE + name: np.zeros(len(rows)), _COUNT + name: np.zeros_like(stamps), _LAST + name: numbers}
    return columns | {UNTIL: until}


def _merged_changes(rows: pa.RecordBatch, name: str, groups: Array, count: int) -> _ByName:
    """Return each group's sum of values times the time that they held, up to its last. No subtotals may overlap."""
    froms = _numbers(rows, name, _FROM)
    order = np.flatnonzero(froms > EARLIEST)
    order = order[np.lexsort((froms[order], groups[order]))]
    sums, spans, froms, tos, lasts = (_numbers(rows, name, each)[order] for each in (VALUE, _COUNT, _FROM, _TO, _LAST))
    groups = groups[order]
    ends = np.roll(run_starts(groups), -1)
    held = np.where(ends | np.isnan(lasts), 0, np.roll(froms, -1) - tos)
    first, last = np.full(count, EARLIEST), np.full(count, np.nan)
    first[groups[ends]], last[groups[ends]] = froms[run_starts(groups)], lasts[ends]
    return {
        VALUE + name: _pick(np.add, groups, count, sums + np.nan_to_num(lasts) * held, 0),
        _COUNT + name: _pick(np.add, groups, count, spans + held, 0),
        _FROM + name: first,
        _TO + name: _pick(np.maximum, groups, count, tos, EARLIEST),
        _LAST + name: last,
    }


def _time_means(rows: pa.RecordBatch, name: str, step: Step) -> Array:
    """Return each step's mean over the time in which a value is known, beginning with the last one from before."""
    keys, starts = rows["key"].to_numpy(), rows["time"].to_numpy()
    sums, spans, froms, tos, lasts = (_numbers(rows, name, each) for each in (VALUE, _COUNT, _FROM, _TO, _LAST))
    order, reports = np.lexsort((starts, keys)), froms > EARLIEST
    heads = run_starts(keys[order])
    newest = np.maximum.accumulate(np.where(heads | reports[order], np.arange(len(order)), 0))
    before = np.empty(len(order))
    before[order] = np.where(heads, np.nan, np.roll(lasts[order][newest], 1))
    ends = floor(step, step.shift(np.maximum(starts, EARLIEST // 2), 1))
    opening = np.where(np.isnan(before), 0, np.where(reports, froms, ends) - starts)
    closing = np.where(np.isnan(lasts), 0, ends - tos)
    sums, spans = sums + np.nan_to_num(before) * opening + np.nan_to_num(lasts) * closing, spans + opening + closing
    return np.where(spans > 0, sums / np.maximum(spans, 1), np.nan).astype(np.float32)
