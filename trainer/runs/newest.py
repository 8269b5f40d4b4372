"""This module asks whether the newest rows have all arrived, under the usual ids, and whether they are plausible.

Each shard counts the signs that its values show, by file and time. The chief then looks for a delivery with many.
"""

import difflib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config.times import DAY
from trainer.data import hashing, spellings
from trainer.data.cache import entry_name
from trainer.data.findings import Finding, Span
from trainer.data.like_times import like_times, on_holiday
from trainer.data.prepare import Prepared
from trainer.data.tables import show_id
from trainer.forecasts.origins import FileNames, data_end
from trainer.runs.recent import NO_FILE, Recent, at_places, names_of, times_of
from trainer.runs.signs import BROKEN, SIGNS, SURE, Column, Marks
from trainer.words import first_few

_FORMAT = 2  # of a task's result
_FEWEST_IN_FILE = 3  # A file with fewer values is judged only with the others at its times.
_FEWEST_IN_UNIT = 3  # It takes this many values to blame their unit, unless there are no more.
_IDS = 1000  # how many of a shard's new ids, and of its absent ones, are compared
_NAMED = 4  # A finding names three series, and says if there are more.


class _Ids(TypedDict):
    """An _Ids tells how a shard's series come and go."""

    firsts: Array  # how many have their first row at each step
    others: Array  # how many others have a row there
    new: pa.Table  # some `id`s that begin at a new step, each with that `time` and its `file`
    absent: pa.Table  # some old `id`s without a row at the last step, and whether that is `rare`


class _Counted(TypedDict):
    """A _Counted is what one shard shows."""

    signs: pa.Table  # a row for each column, sign, file and time
    ids: _Ids


class Check:
    """A Check looks at the rows after the time `since`. All workers make one at once, and the chief then asks it."""

    def __init__(self, prepared: Prepared, since: int, team: Team) -> None:
        self._prepared, self._since, self._times = prepared, since, times_of(prepared, since)
        decided = prepared.listing.decisions.accepted
        stem = entry_name("newest", _FORMAT, [each["entry"] for each in prepared.shards], self._times, since, decided)
        places = range(len(prepared.shards) if self._times[0] <= since < self._times[-1] else 0)
        self._tasks = [Task(partial(self._count, at), prepared.cache, f"{stem}-{at}") for at in places]
        team.run("Checking the newest rows", self._tasks)

    def _recent(self, shard: Prepared) -> Recent:
        return Recent.read(shard, self._times, self._since)

    def _count(self, place: int) -> _Counted:
        recent = self._recent(self._prepared.shard(place))
        columns = {name: Column(recent, name) for name in recent.values}
        tables = [_counted(recent, name, each, marks) for name, each in columns.items() for marks in each.marks()]
        return _Counted(signs=pa.concat_tables(tables), ids=_ids(recent))

    @cached_property
    def _results(self) -> list[_Counted]:
        return [task.result() for task in self._tasks]

    def findings(self) -> Iterator[Finding]:
        """Yield what is odd: the ids, and for each column its absent values and the gravest sign of the others."""
        if not self._tasks:
            return
        yield from self._respelt([each["ids"] for each in self._results])
        table = pa.concat_tables(each["signs"] for each in self._results)
        for name in names_of(self._prepared):
            own = table.filter(pc.field("column") == name)
            found = {sign: self._finding(name, sign, own.filter(pc.field("sign") == sign)) for sign in SIGNS}
            yield from filter(None, [found.pop("absent"), found.pop("lacking")])
            yield from sorted(filter(None, found.values()), key=lambda each: not each.refuses)[:1]

    def _finding(self, name: str, sign: str, table: pa.Table) -> Finding | None:
        """Return a finding if a delivery has many values with this sign."""
        if not pc.sum(table["marked"]).as_py():
            return None
        warned, refused = self._in_odd_deliveries(sign, table, name in self._prepared.job.columns.target)
        table = table.filter(refused if refused.any() else warned)
        if not len(odd := table.filter(pc.field("marked") > 0)):
            return None
        first, last = (each.as_py() for each in pc.min_max(odd["time"]).values())
        table = table.filter((pc.field("time") >= first) & (pc.field("time") <= last))
        marked, judged = (pc.sum(table[each]).as_py() for each in ("marked", "judged"))
        factor = float(np.median(np.nan_to_num(odd["factor"].to_numpy(), nan=1)))
        rounded = float(f"{factor:.2g}")
        what = f"{marked:,} of {judged:,} values of {name!r} " + SIGNS[sign].words.format(f"{rounded:,g}")
        if sign == "absent" and first == last and self._prepared.job.columns.series:
            what = f"only {judged - marked:,} series have {name!r}, where {judged:,} are usual"
        ids = sorted(set(pc.list_flatten(odd["ids"]).to_pylist()))
        whose = f" (series {', '.join(map(show_id, ids[:3]))}{', ...' if len(ids) > 3 else ''})" if any(ids) else ""
        text = f"{self._files(name, odd)}: {self._prepared.step.show_span(first, last)}, {what}{whose}."
        return Finding(text, last, Span(name, first, last, factor) if refused.any() else None)

    def _in_odd_deliveries(self, sign: str, table: pa.Table, is_target: bool) -> tuple[Array, Array]:
        """Return which counts are of a delivery that is warned of, and which of one that is refused.

        A delivery may be a step, a day, a file, or all that is new.
        """
        step, rule, is_unit = self._prepared.step, SIGNS[sign], sign in ("large", "small")
        times, files = table["time"].to_numpy(), table["file"].to_numpy()
        terms = [table[each].to_numpy() for each in ("judged", "marked", "refusing", "evidence")]
        stands = self._prepared.listing.decisions.refused_after is not None
        fewest = min(_FEWEST_IN_UNIT, terms[0].sum()) if is_unit and not stands else 1
        days = step.zone.local(times) // DAY if step.dated else times
        # Each kind of delivery has a label for each count, and the fewest values on which one is judged.
        deliveries: list[tuple[Array, Array | int]] = [(times, 1), (days, 1), (np.zeros_like(times), 1)]
        if sign not in ("absent", "lacking"):  # What has not arrived is in no file, and neither are a log's zeros.
            in_file = np.where(is_target & (files == NO_FILE), np.inf, 1 if is_unit else _FEWEST_IN_FILE)
            deliveries.append((files, in_file))
        warned, refused = np.zeros((2, len(table)), bool)
        for groups, least in deliveries:
            which = np.unique(groups, return_inverse=True)[1]
            judged, marked, refusing, evidence = (np.bincount(which, each)[which] for each in terms)
            is_judged = judged >= least
            warned |= is_judged & (marked >= rule.warns * judged) & (evidence >= SURE)
            refused |= is_judged & (refusing >= np.maximum(rule.refuses * judged, fewest)) & (evidence >= BROKEN)
        return warned, refused

    def _files(self, name: str, rows: pa.Table) -> str:
        """Name the files that have these values or, if they have not arrived, the newest that have any."""
        if urls := self._prepared.partitioned.joins.files_of(name, rows["time"].to_numpy(), self._prepared.cache):
            return first_few(urls)
        files = np.setdiff1d(rows["file"].to_numpy(), NO_FILE)
        if not len(files):
            every = pa.concat_tables(each["signs"] for each in self._results).filter(pc.field("file") != NO_FILE)
            times = every["time"].to_numpy()
            later = times[times >= rows["time"].to_numpy().min()].min(initial=times.max(initial=0))
            files = every["file"].to_numpy()[times == later]
        return self._named(files) or "The data"

    def _named(self, files: Array) -> str:
        return first_few(sorted(FileNames(self._prepared).of(np.unique(files)).to_pylist()))

    def _respelt(self, shards: Sequence[_Ids]) -> Iterator[Finding]:
        """Find new ids in place of old ones: many at once, or one that is only spelt otherwise."""
        new = pa.concat_tables(each["new"] for each in shards)
        absent = pa.concat_tables(each["absent"] for each in shards)
        if not len(new) or not len(absent):
            return
        step, times = self._prepared.step, self._times
        firsts, others = sum(each["firsts"] for each in shards), sum(each["others"] for each in shards)
        at = np.searchsorted(times, new["time"].to_numpy())
        like = like_times(step, times[times <= self._since], times[at], 3, by_day=True)
        usual, usual_firsts = (np.median(np.where(like < 0, 0, np.asarray(each)[like]), 1) for each in (others, firsts))
        begun, stayed = np.asarray(firsts)[at], np.asarray(others)[at]
        is_swap = (begun >= np.maximum(0.25 * usual, 2 + 3 * usual_firsts)) & (usual - stayed >= 0.75 * begun)
        twins = pc.index_in(spellings.simplified_ids(new["id"]), spellings.simplified_ids(absent["id"]))
        is_twin = absent["rare"].take(twins).fill_null(False).to_numpy(zero_copy_only=False)
        if not len(rows := np.flatnonzero(is_swap | is_twin)):
            return
        shown = int(rows[twins.is_valid().to_numpy(zero_copy_only=False)[rows].argmax()])
        ours, olds = new["id"][shown].as_py(), absent["id"].to_pylist()
        theirs = olds[twins[shown].as_py()] if twins[shown].is_valid else difflib.get_close_matches(ours, olds, 1, 0)[0]
        first, last = (int(each(times[at[rows]])) for each in (np.min, np.max))
        files = self._named(new["file"].to_numpy()[rows])
        yield Finding(
            f"{files}: {step.show_span(first, last)}, new ids have taken the place of the usual ones, as "
            f"{show_id(ours)} has of {show_id(theirs)}. If they are the same series, map them with columns.recode.",
            last,
            Span(self._prepared.job.columns.target[0], first, last),
        )

    def steps_until_due(self) -> int:
        """Return in how many steps after the data's end the next rows are usual, which skips closed days."""
        step, end = self._prepared.step, data_end(self._prepared)
        if not self._tasks:
            return 1
        counts = np.asarray(sum(each["ids"]["firsts"] + each["ids"]["others"] for each in self._results))
        lately = step.between(np.array([step.lately(end)]), np.array([end]))[0]
        ahead = step.shift(np.array([end]), np.arange(1, lately))
        like = like_times(step, self._times[self._times <= end], ahead, 3)
        is_due = ((like < 0) | (counts[like] > 0)).sum(1) > 1
        return int(np.argmax(is_due & ~on_holiday(self._prepared.job, step, ahead))) + 1

    def input_that_moved(self, series: str) -> str | None:
        """Return the column whose new values are furthest from the usual ones in the series with this id."""
        if not self._tasks:
            return None
        shard = self._prepared.holding(pa.array([series], pa.string()))
        recent, row = self._recent(shard), pc.index(shard.series.ids, series).as_py()
        numbers = [name for name in recent.values if shard.job.columns.type_of(name) == "number"]
        moved = {name: np.nan_to_num(Column(recent, name).departure[row]).max() for name in numbers}
        return max(moved, key=moved.__getitem__, default=None)


def _counted(recent: Recent, name: str, column: Column, marks: Marks) -> pa.Table:
    """Return the counts of one sign by file and time, with the ids of a few series that show it."""
    series, steps = np.nonzero(marks.judged)
    marked, files = marks.marked[series, steps], recent.files[series, steps]
    _, firsts, groups = np.unique(hashing.of_places(files, steps), return_index=True, return_inverse=True)
    evidence = np.broadcast_to(marks.evidence, marks.judged.shape)[series, steps]
    may_refuse = np.broadcast_to(marks.may_refuse, marks.judged.shape)[series, steps]
    terms = {"judged": None, "marked": marked, "refusing": marked & may_refuse}
    counts = {key: np.bincount(groups, each, len(firsts)).astype(np.int64) for key, each in terms.items()}
    odd, ids = np.flatnonzero(marked), recent.prepared.series.ids
    factors = column.factors[series[odd], steps[odd]]
    # Both orders have each group's marked values together, from its place in `starts` on.
    by_id = odd[np.lexsort((pc.rank(ids.take(series[odd])).to_numpy(), groups[odd]))]
    by_factor = np.lexsort((factors, groups[odd]))
    starts = np.cumsum(counts["marked"]) - counts["marked"]
    named = by_id[np.arange(len(odd)) - starts[groups[by_id]] < _NAMED]
    offsets = np.append(0, np.cumsum(np.minimum(counts["marked"], _NAMED)))
    return pa.table(
        {
            "column": pa.repeat(name, len(firsts)),
            "sign": pa.repeat(marks.sign, len(firsts)),
            "file": files[firsts],
            "time": recent.times[recent.old + steps[firsts]],
            **counts,
            "evidence": np.bincount(groups, marked * evidence, len(firsts)).astype(float),
            "factor": np.append(factors[by_factor], np.nan)[starts + counts["marked"] // 2],  # the median
            "ids": pa.ListArray.from_arrays(offsets, ids.take(series[named])),
        }
    )


def _ids(recent: Recent) -> _Ids:
    prepared, old, target = recent.prepared, recent.old, recent.prepared.job.columns.target[0]
    has_row = recent.delivered & ~np.isnan(recent.values[target])
    begins = prepared.statistics.series["first_seen"].to_numpy() + prepared.step.slack
    starts = has_row.argmax(1)
    is_first = has_row.any(1) & (begins >= recent.times[starts])
    firsts = np.bincount(starts[is_first], minlength=len(recent.times))
    last = min(max(int(np.searchsorted(recent.times, prepared.last_time)), old), len(recent.times) - 1)
    new = np.flatnonzero(is_first & (starts >= old) & ~recent.is_accepted(target)[starts])
    absent = np.flatnonzero(has_row[:, :old].any(1) & ~has_row[:, last])
    rare = at_places(has_row[absent], recent.like[last - old, :3], True).all(1)
    ids, files = prepared.series.ids, recent.files[new, starts[new] - old]
    return _Ids(
        firsts=firsts,
        others=has_row.sum(0) - firsts,
        new=_some({"id": ids.take(new), "time": recent.times[starts[new]], "file": files}),
        absent=_some({"id": ids.take(absent), "rare": rare}),
    )


def _some(columns: dict[str, object]) -> pa.Table:
    """Return some of these rows. Ids that are spelt alike have the same hash, so every shard keeps the same ones."""
    table = pa.table(columns)
    return table.take(np.argsort(hashing.of_column(spellings.simplified_ids(table["id"])))[:_IDS])
