"""Issued forecasts are scored here against the actual values that have arrived since.

Each origin's sums are stored, and beside them the actual values that they rest on. So scores outlive the data's files.
A forecast is read again only if it has changed, if the data within its horizon has, or if it waits and time has passed.
"""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data.groups import SERIES_LEVEL, Groups
from trainer.data.prepare import Prepared
from trainer.data.split import Split
from trainer.errors import AccessError, check_format
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.summing import Totals
from trainer.forecasts.table import ByRole, places
from trainer.monitoring import log
from trainer.runs import archive_file
from trainer.runs.actuals import GIVEN, Actuals, Known
from trainer.runs.archive import Archive, Stored
from trainer.runs.archive_file import Issue
from trainer.runs.issued import Level, levels_of
from trainer.scoring import scales
from trainer.scoring.baseline import baselines, given_name
from trainer.scoring.scorer import Basis, Scorer, State
from trainer.scoring.sums import BY_TIME

FORMAT = 3  # of the sums and their actual values. Format 2 kept no actual values, and no counts.
ISSUED, BASELINE = "issued", "baseline"
SCORED, WAITING, ENDED, MISSING, OTHER_TARGET = "scored", "waiting", "ended", "missing", "other_target"
_MadeOf = tuple[str, str | None, list[str | None]]  # an issue, the one before, and the targets, weight and baseline


class _Sums(TypedDict):
    ids: list[str]
    states: dict[str, State]  # of the forecast and of its baseline; none before a value is known
    counts: dict[str, int]  # of the issued values: SCORED, WAITING, and each reason to leave one out


class Scored(TypedDict):
    """Scored is the stored record of one origin's scores."""

    format: int
    of: _MadeOf
    span: tuple[int, int]  # the first and the last time that is forecast
    actuals: str  # the digest of the data's values in that span
    delivered: Array  # the times in that span, and a step before it, that the data has ever had rows for
    step: int  # the length of the job's step
    end: int  # the latest time that the data has ever reached
    origin: str | float
    version: int
    baseline: str
    variances: Array
    scales: Array | None  # of the series' changes up to the origin, as they stood when it was first scored
    levels: dict[str, _Sums]
    revision: tuple[float, float]  # the sums of the changes since the origin before, and of that one's sizes


def scored(prepared: Prepared, archive: Archive, stored: Sequence[Stored], first: int = 0) -> Iterator[Scored]:
    """Yield the scores of the `stored` origins from the index `first` on, and store those that have changed."""
    tracker = _Tracker(prepared, archive, Actuals(prepared))
    before = _Origin.of(stored[first - 1]) if first else None
    for origin in map(_Origin.of, stored[first:]):
        yield tracker.scores(origin, before)
        before = origin


@dataclass(frozen=True)
class _Origin:
    name: str
    issue: str  # tells this forecast from any other, wherever its file is copied and whatever its format

    @classmethod
    def of(cls, file: Stored) -> "_Origin":
        issue = archive_file.read_footer(file.entry).issue
        return cls(file.name, codec.digest(issue.origin, issue.run_id, issue.started))


@dataclass
class _Tracker:
    prepared: Prepared
    archive: Archive
    actuals: Actuals

    def scores(self, origin: _Origin, before: _Origin | None) -> Scored:
        """Return an origin's stored scores if they still hold, or else score it and store that."""
        columns = self.prepared.job.columns
        made_of = origin.issue, before.issue if before else None, [*columns.target, columns.weight, columns.baseline]
        scores_url, actuals_url = (
            self.archive.tracking.url("scores", origin.name + suffix) for suffix in (".json.gz", ".actuals.parquet")
        )
        scores_data, scores_version = storage.read_versioned(scores_url) or (b"", None)
        earlier = _record_in(scores_data, scores_url)
        if earlier and earlier["of"][2][:-2] != list(columns.target):
            earlier = None
        if earlier and earlier["format"] == FORMAT and self._holds(earlier, made_of):
            return earlier

        issue, forecast = self.archive.read(origin.name)
        if not (levels := self._levels(issue, forecast)):
            log.warning(f"{self.archive.url(origin.name)} forecasts another target than the job's, and is not scored.")
            count = sum(len(column) for role, column in forecast.items() if role[0] == "value")
            return self._record(issue, {SERIES_LEVEL: _Sums(ids=[], states={}, counts={OTHER_TARGET: count})})
        del forecast
        actuals_data, actuals_version = storage.read_versioned(actuals_url) or (b"", None)
        kept = _table_in(actuals_data)
        record, known = self._score(issue, levels, kept, earlier)
        record["of"], record["revision"] = made_of, self._revision(levels[SERIES_LEVEL], made_of, before, earlier)

        # Of two commands that score at once, the first is stored. The next command adds what only the other saw.
        with suppress(AccessError):  # A reader of the output can score too.
            folder = self.archive.tracking.folder
            if earlier and kept is None and _rests_on_less(self.prepared, record, earlier):
                record = _with_sums_of(record, earlier)
            elif not storage.swap(actuals_url, _table_bytes(known.table), actuals_version, folder):
                return record
            storage.swap(scores_url, gzip.compress(codec.dumps(record), 1), scores_version, folder)
        return record

    def _holds(self, record: Scored, made_of: _MadeOf) -> bool:
        """Say whether nothing has happened since an origin was scored that should change its scores."""
        if record["of"][0] == made_of[0] and record["step"] != self.prepared.step.length:
            return True  # Values at today's step are not those that it forecast.
        if tuple(record["of"]) != made_of:
            return False
        self._reach_before(record["span"][0])
        waits = any(each["counts"][WAITING] for each in record["levels"].values())
        is_later = self.prepared.last_time > record["end"]
        return record["actuals"] == self.actuals.digest(*record["span"]) and not (waits and is_later)

    def _reach_before(self, time: int) -> int:
        """Make the actuals reach back to the step before this time, and return that step."""
        start = int(self.prepared.step.shift(np.array([time]), -1)[0])
        self.actuals = self.actuals.reaching(start)
        return start

    def _levels(self, issue: Issue, columns: ByRole) -> dict[str, Level] | None:
        """Return a forecast by level, or None if it is of another target than the job's."""
        if all(("value", name) in columns for name in self.prepared.job.columns.target):
            return levels_of(self.prepared, issue.origin, columns)
        return None

    def _record(self, issue: Issue, sums: dict[str, _Sums]) -> Scored:
        """Return the record of these sums, as yet without what they were made of."""
        prepared, job = self.prepared, self.prepared.job
        return Scored(
            format=FORMAT,
            of=("", None, []),
            span=(issue.origin, issue.origin),
            actuals="",
            delivered=np.zeros(0, np.int64),
            step=prepared.step.length,
            end=prepared.last_time,
            origin=prepared.clock.stepping(prepared.step).values(np.array([issue.origin]))[0],
            version=issue.version,
            baseline=given_name(job) if job.columns.baseline else issue.baseline,
            variances=np.zeros(0),
            scales=None,
            levels=sums,
            revision=(0.0, 0.0),
        )

    def _score(
        self, issue: Issue, levels: dict[str, Level], kept: pa.Table | None, earlier: Scored | None
    ) -> tuple[Scored, Known]:
        """Score an origin on the actual values that the data has now, and those that were `kept`."""
        prepared, series = self.prepared, levels[SERIES_LEVEL]
        times = series.wanted.times
        span = int(times.min()), int(times.max())
        start = self._reach_before(span[0])
        now, delivered, end = self.actuals.of(series.wanted), self.actuals.delivered(start, span[1]), prepared.last_time
        if earlier and earlier["format"] == FORMAT:
            now = _without_cut_steps(prepared, now, times, np.setdiff1d(earlier["delivered"], delivered))
            delivered, end = np.union1d(delivered, earlier["delivered"]), max(end, earlier["end"])
        known = Known.of(prepared, series.wanted, now, kept, end)
        basis = _basis(prepared, issue.origin, series.ids, earlier)
        record = self._record(issue, _sums_by_level(prepared, levels, known, basis))
        record.update({"span": span, "actuals": self.actuals.digest(*span), "delivered": delivered, "end": end})
        record.update({"variances": basis.variances, "scales": basis.scales})
        return record, known

    def _revision(
        self, series: Level, made_of: _MadeOf, before: _Origin | None, earlier: Scored | None
    ) -> tuple[float, float]:
        """Return the revision since the origin before. It stays as it was if that origin has been deleted."""
        if earlier and (not before or list(earlier["of"][:2]) == list(made_of[:2])):
            return earlier["revision"]
        previous = self._levels(*self.archive.read(before.name)) if before else None
        return _revision(previous[SERIES_LEVEL], series) if previous else (0.0, 0.0)


def _record_in(data: bytes, url: str) -> Scored | None:
    """Return a stored record, or None if it is absent, damaged, or of format 1, which no release wrote."""
    with suppress(gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        record = cast(Scored, codec.loads(gzip.decompress(data)))
        check_format(record["format"], FORMAT, url)
        return record if record["format"] >= 2 else None
    return None


def _table_in(data: bytes) -> pa.Table | None:
    with suppress(pa.ArrowException, OSError):
        return pq.ParquetFile(pa.BufferReader(data)).read()
    return None


def _table_bytes(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table.replace_schema_metadata({"format": str(FORMAT)}), file, compression="zstd")
    return file.getvalue()


def _without_cut_steps(prepared: Prepared, now: pa.Table, times: Array, deleted: Array) -> pa.Table:
    """Return the data's values, of which those of an aggregated step next to a `deleted` one do not count as given.

    Files need not end where steps do, so such a step may have lost some of its rows too.
    """
    if not (prepared.job.data.aggregate and len(deleted)):
        return now
    is_whole = ~np.isin(times.ravel(), prepared.step.shift(deleted[:, None], np.array([-1, 1])))
    return now.set_column(now.column_names.index(GIVEN), GIVEN, pc.and_(now[GIVEN], pa.array(is_whole)))


def _rests_on_less(prepared: Prepared, record: Scored, earlier: Scored) -> bool:
    """Say whether any step ahead has fewer actual values than it had, or has only filled-in zeros in their place."""
    ours, theirs = (each["levels"][SERIES_LEVEL]["states"].get(ISSUED) for each in (record, earlier))
    if not (ours and theirs):
        return bool(theirs)
    steps = min(len(each["totals"]["count"]) for each in (ours, theirs))
    now, then = ({name: sums[:steps] for name, sums in each["totals"].items()} for each in (ours, theirs))
    is_emptied = prepared.job.data.gaps == "fill" and "size" in now and ((now["size"] == 0) & (then["size"] > 0)).any()
    return bool(is_emptied or (now["count"] < then["count"]).any())


def _with_sums_of(record: Scored, earlier: Scored) -> Scored:
    """Return a record with the sums of an earlier one, whose actual values were not kept and are gone."""
    levels = {}
    for name, sums in earlier["levels"].items():
        counts = record["levels"][name]["counts"] if name in record["levels"] else {}
        count = int(sums["states"][ISSUED]["totals"]["count"].sum()) if sums["states"] else 0
        rest = max(sum(counts.values()) - count, 0)
        waiting = min(counts.get(WAITING, 0), rest)
        counts = {SCORED: count, WAITING: waiting, MISSING: rest - waiting}
        levels[name] = _Sums(ids=sums["ids"], states=sums["states"], counts=counts)
    return record | {"levels": levels, "version": earlier["version"], "scales": earlier["scales"]}


def _basis(prepared: Prepared, origin: int, ids: pa.Array, earlier: Scored | None) -> Basis:
    """Return what the scaled scores of these series divide by, as it stood when they were first scored."""
    targets, scored_ids = prepared.job.columns.target, earlier["levels"][SERIES_LEVEL]["ids"] if earlier else []
    rows = places(ids, pa.array(scored_ids, pa.string()))
    if earlier and (rows >= 0).all():
        variances, changes = earlier["variances"], earlier["scales"]
    else:
        basis = scales.basis(replace(prepared, split=Split(test_from=origin + 1, end=origin + 1)), "test", Team())
        variances, changes, rows = basis.variances, basis.scales, places(ids, basis.ids)
    return Basis(
        ids, targets, variances, None if changes is None else np.where(rows[:, None] < 0, np.nan, changes[rows])
    )


def _sums_by_level(prepared: Prepared, levels: dict[str, Level], known: Known, basis: Basis) -> dict[str, _Sums]:
    """Return the sums of the series and of each level of totals.

    A series that has ended is not scored, and adds 0 to its totals. A total waits as long as any of its series does.
    """
    series = levels[SERIES_LEVEL]
    examples = _examples(prepared, series, known)
    unknown = ~_is_known(np.asarray(examples.actual))
    ended = unknown & known.ended[..., None]
    waiting = unknown & ~ended & known.waiting[..., None]
    sums = {SERIES_LEVEL: _sums(basis, _of_series(prepared, series, examples), waiting, ended)}
    for name, level in levels.items():
        if name != SERIES_LEVEL:
            sold = replace(examples, actual=np.where(ended, 0, np.asarray(examples.actual)))
            forecasts, waits = _of_totals(prepared, series, sold, level, waiting)
            sums[name] = _sums(replace(basis, ids=level.ids, scales=None), forecasts, waits, np.zeros_like(waits))
    return sums


def _is_known(actual: Array) -> Array:
    return np.asarray(np.not_equal(actual, np.array(None)) if actual.dtype == object else ~np.isnan(actual))


def _examples(prepared: Prepared, series: Level, known: Known) -> Examples:
    """Return the series' examples with their actual values, weights and `columns.baseline`."""
    columns, examples = prepared.job.columns, series.forecast.examples
    weights, baseline = (known.values([name])[..., 0] if name else None for name in (columns.weight, columns.baseline))
    if weights is not None:  # A missing one is its series' mean, as in training.
        pair, own = ("weight", str(columns.weight)), places(series.ids, prepared.series.ids)[examples.series]
        by_series, overall = prepared.statistics.series_moments[pair], prepared.statistics.moments[pair]
        means = np.where((own >= 0) & (by_series.count[own] > 0), by_series.mean[own], overall.mean)
        weights = np.where(np.isnan(weights), means[:, None], weights)
    return replace(examples, actual=known.values(columns.target), weights=weights, baseline=baseline)


def _of_series(prepared: Prepared, series: Level, known: Examples) -> dict[str, Forecast]:
    """Return the series' issued forecast and its baseline, each with the actual values."""
    job, issued = prepared.job, replace(series.forecast, examples=known)
    if job.columns.baseline or series.baseline is None:
        rivals = baselines(prepared, list(issued.classes))
        simple = rivals[given_name(job) if job.columns.baseline else next(iter(rivals))](known)
    else:
        simple = Forecast(known, {"point": series.baseline[..., None]})
    return {ISSUED: issued, BASELINE: simple}


def _of_totals(
    prepared: Prepared, series: Level, known: Examples, level: Level, waiting: Array
) -> tuple[dict[str, Forecast], Array]:
    """Return a level's issued totals and the sums of the series' baseline with their actual values, and which wait.

    The series belong to the totals as they did when the forecast was issued. One that was late is in none.
    """
    simple = series.baseline if known.baseline is None else known.baseline[..., None]
    assert simple is not None
    times = level.forecast.examples.times
    is_member = (np.abs(known.times - times[level.members]) <= prepared.step.slack).all(1) & (level.members >= 0)
    waits = np.zeros((len(times), *waiting.shape[1:]), bool)
    np.logical_or.at(waits, level.members[is_member], waiting[is_member])
    issued, baseline = (
        _summed(prepared, each.take(is_member), level, waits)
        for each in (replace(series.forecast, examples=known), Forecast(known, {"point": simple[..., None]}))
    )
    return {ISSUED: replace(level.forecast, examples=issued.examples), BASELINE: baseline}, waits


def _summed(prepared: Prepared, series: Forecast, level: Level, waits: Array) -> Forecast:
    """Sum a forecast of the series and its actual values to a level's totals, by the rule of `train` and `backtest`."""
    examples, count = level.forecast.examples, len(level.ids)
    groups = Groups({"": level.members}, pa.repeat("", count), level.ids, np.zeros(count, np.uint64), {})
    totals = Totals(replace(prepared, groups=groups), int(examples.origins[0]))
    totals.add(series)
    actual, expected = np.full((2, *waits.shape), np.nan)
    for total, _ in totals.forecasts(for_scores=True):
        rows = total.examples.series - len(prepared.series)
        actual[rows] = total.examples.actual
        expected[rows] = total.outputs["mean" if "mean" in total.outputs else "point"][..., 0]
    return Forecast(replace(examples, actual=np.where(waits, np.nan, actual)), {"point": expected[..., None]})


def _sums(basis: Basis, forecasts: dict[str, Forecast], waiting: Array, ended: Array) -> _Sums:
    """Return the scorer's sums for each of these forecasts that has any actual value, and count the issued values."""
    states = {}
    for name, forecast in forecasts.items():
        scorer = Scorer(basis)
        scorer.add(forecast)
        if scorer.state()["rows"]:
            states[name] = scorer.state()
            # The first goes by this origin's series, and the second serves only to compare models.
            for unused in ("series_odds", BY_TIME):
                states[name]["totals"].pop(unused, None)
    known = _is_known(np.asarray(forecasts[ISSUED].examples.actual))
    marks = {SCORED: known, WAITING: waiting, ENDED: ended, MISSING: ~(known | waiting | ended)}
    return _Sums(ids=basis.ids.to_pylist(), states=states, counts={why: int(each.sum()) for why, each in marks.items()})


def _revision(earlier: Level, later: Level) -> tuple[float, float]:
    """Sum the changes of the values that both forecast, and their earlier sizes. A changed class counts as 1."""
    rows = later.wanted.rows_in(earlier.wanted.keys, earlier.wanted.times.ravel())
    old, new = (each.forecast.value.reshape(each.wanted.times.size, -1).astype(float) for each in (earlier, later))
    old, new = old[rows[rows >= 0]], new[rows >= 0]
    if later.forecast.classes:
        return float((old != new).sum()), float(old.size)
    return float(np.nansum(np.abs(new - old))), float(np.nansum(np.abs(old)))
