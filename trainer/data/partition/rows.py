"""This module parses the data or a joined table, checks its rows, and settles which range of time is used."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Job
from trainer.data.cache import Cache
from trainer.data.findings import Finding
from trainer.data.partition import aggregate, arrivals, copies, doubled, grid, sketch
from trainer.data.partition.bad_rows import check_bad_rows, report_bad_rows, skipped
from trainer.data.partition.grid import Grid, PartialStep
from trainer.data.partition.parse import Parsed, ParsedFiles, Parser
from trainer.data.partition.pieces import VALUE, check_dated, is_past, with_columns, without_nulls
from trainer.data.partition.routing import Pieces, Spill, in_file_order
from trainer.data.steps import StepFinder
from trainer.data.tables import show_id
from trainer.data.timeline import EARLIEST, Step
from trainer.errors import InputError
from trainer.formats import Reading
from trainer.formats.values.zones import Zone
from trainer.storage import DataFile
from trainer.words import first_few

_NAMED = 5  # stray rows that an error names
_MOST_FILES = 1000  # No more are looked for, to be named.


@dataclass(frozen=True)
class Rows:
    """Rows holds the parsed rows of the data, or of a joined table."""

    job: Job
    reading: Reading
    parsed: ParsedFiles
    dated: bool
    grid: Grid | None = None
    partial_first: PartialStep | None = None
    partial_last: PartialStep | None = None
    off_step: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # the times whose rows are left out

    @classmethod
    def read(
        cls,
        job: Job,
        reading: Reading,
        cache: Cache,
        files: Sequence[DataFile],
        held: Collection[str],
        team: Team,
        steps: Grid | None,
        trained: Step | None = None,
    ) -> "Rows":
        """Parse the rows, and parse them again if they show that `steps` does not fit.

        Only all the files together tell the zone of their offsets, and whether the times scatter around the steps.
        The cache keeps each way of parsing, so a later run reads only the new files.
        """

        def parse(steps: Grid | None, again: bool = True) -> ParsedFiles:
            return Parser(job, reading, cache, steps, again).files(files, held, team)

        parsed = parse(steps, again=False)
        dated = _dated(parsed.units)
        if not steps or not parsed.sketch:
            return cls(job, reading, parsed, dated)
        zone = StepFinder.of(job, parsed.sketch, dated, trained).zone.name
        if not steps.zone and zone not in ("", "UTC"):
            steps = replace(steps, zone=zone)
            parsed = parse(steps)
        assert parsed.stamps
        if grid.scatter_around(parsed.stamps, steps.step(dated)):
            steps = replace(steps, nearest=True)
            return cls(job, reading, parse(steps), dated, steps)
        ends = grid.partial_steps(parsed.stamps, steps.step(dated)) if job.data.aggregate else (None, None)
        return cls(job, reading, parsed, dated, steps, *ends)

    def check(self, team: Team) -> int:
        """Log the bad rows and return their number. Refuse data that has too many of them, or no row at all."""
        faulty, urls = [file for meta in self.parsed.units for file in meta["bad"]], self.parsed.urls
        count = check_bad_rows(faulty, self.job.data.max_bad_rows, any_read=bool(self.parsed.sketch))
        if team.is_chief:
            report_bad_rows(faulty)
        if not self.parsed.sketch:
            others = " or any other file" if len(urls) > 1 else ""
            raise InputError(f"There are no rows in {urls[0]}{others}.")
        self._refuse_lost_columns()
        return count

    def _refuse_lost_columns(self) -> None:
        """Refuse a column that the newest files lack. It is probably misspelt or renamed, so its default is wrong."""
        for name in sorted(self.reading.defaulted - self.reading.optional):
            lacking = [meta["absent"][name] for meta in self.parsed.units if name in meta["absent"]]
            having = [meta["present"][name] for meta in self.parsed.units if name in meta["present"]]
            last, url = max(lacking, default=(EARLIEST, ""))
            if last > max(having, default=EARLIEST):
                raise InputError(
                    f"{url} has no column {name!r}, and no file with rows as new has it. columns.defaults stands in "
                    "only for a column that older files lack. Correct its name, or add it there with empty cells."
                )

    def refuse_stray_times(self, cache: Cache, shown_by: Step) -> None:
        """Refuse a few rows that lie far after all the others, since every forecast would begin from them."""
        job, parsed = self.job, self.parsed
        if job.data.outliers == "keep" or not job.columns.time or not parsed.tally or not parsed.sketch:
            return
        if not (found := arrivals.find(parsed.tally, sketch.latest(parsed.sketch))):
            return
        (end, first), pieces = found, Pieces(parsed.units, cache)
        batches = pieces.loaded(np.flatnonzero(pieces.times[:, 1] >= first))
        rows = pa.concat_batches(
            [each.filter((each["time"].to_numpy() >= first) & is_past(job, each)) for each in batches]
        )
        named = rows.sort_by([("file", "ascending"), ("line", "ascending")]).slice(0, _NAMED).to_pylist()
        places = []
        for row in named:
            series = f" (the series {show_id(row['series'])})" if row["series"] else ""
            places.append(f"{parsed.urls[row['file']]}, line {row['line']}{series}")
        if len(rows) > _NAMED:
            places.append(f"and {len(rows) - _NAMED:,} more")
        raise InputError(
            f"Stray time: {parsed.urls[named[0]['file']]} has the time {shown_by.show(named[0]['time'])}, and the "
            f"other rows end at {shown_by.show(end)}. Every forecast would begin from it. Correct {'; '.join(places)}. "
            "If the time is right, set data.outliers: keep."
        )

    def without_unfinished_step(self, zone: Zone) -> "Rows":
        """Return the rows without their last step, if it has far less in it than the steps like it."""
        job, tally = self.job, self.parsed.tally
        is_countable = not job.data.aggregate or "sum" in job.data.aggregate.values()
        if self.partial_last or job.data.outliers == "keep" or not (job.columns.time and is_countable and tally):
            return self
        count = int(np.searchsorted(tally["times"], self.last_target, "right"))
        if count < 2:
            return self
        last = arrivals.tally(tally["times"][:count], tally["rows"][:count], tally["totals"][:count])
        spaced = Step(int(np.median(np.diff(last["times"]))), self.dated, zone=zone)
        why = arrivals.why_unfinished(job, self.grid.step(self.dated) if self.grid else spaced, last)
        partial = PartialStep(self.last_target, int(last["rows"][-1]), self.last_target, why)
        return replace(self, partial_last=partial) if why else self

    def _shifted(self, end: PartialStep, steps: int) -> int:
        assert self.grid
        return int(self.grid.step(self.dated).shift(np.array([end.time]), steps)[0])

    @property
    def first(self) -> int:
        """Return the time before which no row is used. It is EARLIEST unless the first step is partial."""
        return self._shifted(self.partial_first, 1) if self.partial_first else EARLIEST

    @property
    def last_target(self) -> int:
        """Return the last time that has a target, leaving out a partial last step."""
        last = max(meta["last_target"] for meta in self.parsed.units)
        if self.partial_last and self.grid:
            return self._shifted(self.partial_last, -1)
        if not self.parsed.tally or last not in self._left_out:
            return last
        times = np.setdiff1d(self.parsed.tally["times"], self._left_out)
        return int(times[times < last].max(initial=EARLIEST))

    @property
    def _left_out(self) -> Array:
        return np.append(self.off_step, self.partial_last.time) if self.partial_last else self.off_step

    @cached_property
    def last(self) -> int:
        """Return the time after which no row is used. A partial last step counts if it is part of the future."""
        last = max(piece["times"][1] for meta in self.parsed.units for piece in meta["pieces"])
        dropped = last in self.off_step or (last in self._left_out and not self.job.columns.planned)
        return self.last_target if dropped else last

    def findings(self, step: Step, cache: Cache, table: str = "the data") -> list[Finding]:
        """Return a finding for the rows that cannot be read, and one for each step that is left out."""
        found = skipped([file for meta in self.parsed.units for file in meta["bad"]])
        for which, ends, each in (("first", "begins", self.partial_first), ("last", "ends", self.partial_last)):
            if each:
                text = (
                    f"The {which} step, {step.show(each.time)}, is left out with its {each.rows:,} rows, since {table} "
                    f"covers only a part of it: {each.why or f'it {ends} at {step.show(each.edge)}'}."
                )
                files = first_few(self.files_at(np.array([each.time]), cache))
                way = " If the step is whole, set data.outliers: keep." if each.why else ""
                found.append(Finding(f"{text} They are in {files}.{way}", each.time))
        if len(times := self.off_step):
            files = first_few(self.files_at(times[-_NAMED:], cache))
            text = (
                f"{files}: the rows at {first_few(list(map(step.show, times[::-1])))} "
                "are left out, since few series have them, at times when the data is usually closed. To make such "
                "times steps of all series, train with data.gaps: fill and a fixed window.step."
            )
            found.append(Finding(text, int(times[-1])))
        return found

    def files_at(self, times: Array, cache: Cache) -> list[str]:
        """Return the files that have rows at any of these times."""
        pieces, files = Pieces(self.parsed.units, cache), set[int]()
        for rows in pieces.loaded(
            np.flatnonzero((pieces.times[:, 1] >= times.min()) & (pieces.times[:, 0] <= times.max()))
        ):
            files.update(rows["file"].filter(np.isin(rows["time"].to_numpy(), times)).unique().to_pylist())
            if len(files) > _MOST_FILES:
                break
        return sorted(self.parsed.urls[each] for each in files)

    def identity(self, start: int, stop: int) -> list[int]:
        """Return the times in this range that are left out, for the name of a cache entry."""
        times = [*([self.partial_first.time] if self.partial_first else []), *self._left_out.tolist()]
        return [each for each in times if start <= each < stop]

    def aggregated(self, spill: Spill, most: int, first: int, last: int, keys: Array | None = None) -> pa.RecordBatch:
        """Return one row for each series and step from the spilled subtotals, or only for the series with `keys`.

        A value of a `time_mean` is held over the steps from `first` to `last`. Besides the result, memory holds about
        `most` rows.
        """
        assert self.grid
        ways, step = aggregate.ways_of(self.job, self.reading), self.grid.step(self.dated)
        if "sum" in ways.values():
            doubled.refuse(spill, most, self.parsed.urls, step)
        batches = copies.in_order_of(spill, aggregate.STAMP, most) if aggregate.goes_by_time(ways) else spill.batches()
        if keys is not None:
            wanted = pa.array(keys).unique()
            batches = (batch.filter(pc.is_in(batch["key"], wanted)) for batch in batches)
        batches = (aggregate.as_one_step_before(batch, first) for batch in batches)
        batches = (aggregate.with_files(in_file_order([batch]), ways) for batch in batches)
        merge = partial(aggregate.merge, ways=ways)
        rows = merge(copies.thinned(batches, most, merge))
        if self.job.data.gaps == "fill":
            rows = aggregate.with_held_steps(rows, ways, step, first, last)
        rows = aggregate.finish(rows, ways, step)
        return self.trimmed(rows.filter(rows["time"].to_numpy() >= max(self.first, first, EARLIEST + 1)), last)

    def trimmed(self, rows: pa.RecordBatch, last: int = EARLIEST) -> pa.RecordBatch:
        """Return the rows without those that are left out. They go on to the data's end, or to a later `last`."""
        times = rows["time"].to_numpy()
        if self.partial_last:
            rows = self._blanked(rows, times == self.partial_last.time)
        kept = (times <= max(self.last, last)) & ~np.isin(times, self.off_step)
        return rows if kept.all() else rows.filter(kept)

    def _blanked(self, rows: pa.RecordBatch, where: Array) -> pa.RecordBatch:
        """Return the rows with their targets and features missing at `where`."""
        columns, kept = self.job.columns, pa.array(np.arange(len(rows)), mask=where)
        names = {VALUE + name for name in columns.target + columns.features} & set(rows.schema.names)
        return with_columns(rows, {name: without_nulls(rows[name].take(kept)) for name in names})


def _dated(parsed: Sequence[Parsed]) -> bool:
    example = {meta["dated"]: meta["url"] for meta in parsed if meta["rows"]}
    check_dated(example)
    return True in example
