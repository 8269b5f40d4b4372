"""The scores of an issued forecast are stored here, slice by slice, and made again when they no longer hold.

A slice's sums are stored, and beside them the actual values that they rest on. So scores outlive the data's files.
A forecast is read again only if it has changed, if the data within its horizon has, or if it waits and time has passed.
"""

import gzip
import io
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data.cache import Cache, entry_name
from trainer.data.groups import SERIES_LEVEL
from trainer.data.prepare import Prepared
from trainer.data.split import Split
from trainer.errors import AccessError, RetryableError, check_format
from trainer.forecasts.table import places, rows_at
from trainer.monitoring import log
from trainer.runs import origin_sums
from trainer.runs.actuals import GIVEN, Actuals, Known
from trainer.runs.archive_file import Issue
from trainer.runs.issued import Level, has_targets, levels_of, totals_in
from trainer.runs.origin_sums import ISSUED, MISSING, OTHER_TARGET, SCORED, WAITING, Added, LevelSums
from trainer.runs.slices import Origin, Slices
from trainer.scoring import scales
from trainer.scoring.baseline import given_name
from trainer.scoring.scorer import Basis

FORMAT = 3  # of the sums and their actual values. Format 2 kept no actual values, and no counts.
_MadeOf = tuple[str, str | None, list[str | None]]  # an issue, the one before, and the targets, weight and baseline


class SliceScores(TypedDict):
    """SliceScores is the stored record of one origin's scores."""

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
    levels: dict[str, LevelSums]  # of the series. Totals have a record of their own, except in format 2.
    totals: dict[str, Added]  # by level
    revision: tuple[float, float]  # the sums of the changes since the origin before, and of that one's sizes


class Kept(TypedDict):
    """Kept says where the scores of a slice are."""

    url: str  # or the name of a cache entry, for those that could not be stored in the archive
    digest: str  # of all that they were made of
    has_totals: bool


def load(kept: Kept, cache: Cache) -> SliceScores:
    """Return the scores that are kept there."""
    if not kept["url"].endswith(".json.gz"):
        record = cache.meta(kept["url"], SliceScores)
    else:
        record = _record_in((storage.read_versioned(kept["url"]) or (b"", None))[0], kept["url"])
    if not record:
        raise RetryableError(f"The scores {kept['url']} were deleted while they were pooled. Run again.")
    return record


class SliceScorer:
    """A SliceScorer scores one slice of one origin after another. `prepared` has the shards of its series in hand."""

    def __init__(self, prepared: Prepared, slices: Slices, bits: int, number: int) -> None:
        self.prepared, self.actuals = prepared, Actuals(prepared)
        self._slices, self._bits, self._number = slices, bits, number

    def scores(self, origin: Origin, before: Origin | None) -> Kept:
        """Score an origin and store that, unless its stored scores still hold. Return where they are."""
        name = f"{origin.name}.{self._number}of{1 << self._bits}" if self._bits else origin.name
        stem = storage.join(self._slices.archive.tracking.folder, "scores", name)
        record, is_stored = self._scores(origin, before, f"{stem}.json.gz", f"{stem}.actuals.parquet")
        counts = [sums["counts"] for sums in record["levels"].values()]
        made_of = record["of"], record["actuals"], record["end"], record["scales"]
        digest = codec.digest(name, origin.identity, counts, *made_of)
        url = f"{stem}.json.gz" if is_stored else entry_name("scores", digest)
        if not is_stored:
            self.prepared.cache.save(url, codec.dumps(record))
        return Kept(url=url, digest=digest, has_totals=bool(record["totals"]))

    def _scores(
        self, origin: Origin, before: Origin | None, scores_url: str, actuals_url: str
    ) -> tuple[SliceScores, bool]:
        columns, issue = self.prepared.job.columns, origin.issue
        used = [*columns.target, columns.weight, columns.baseline]
        made_of = origin.identity, before.identity if before else None, used
        scores_data, scores_version = storage.read_versioned(scores_url) or (b"", None)
        earlier = _record_in(scores_data, scores_url)
        if earlier and earlier["of"][2][:-2] != list(columns.target):
            earlier = None
        if earlier and earlier["format"] == FORMAT and self._holds(earlier, made_of):
            return earlier, True

        forecast = self._slices.read(origin, self._bits, self._number)
        if not has_targets(self.prepared.job, forecast):
            rows = rows_at(forecast, SERIES_LEVEL) if self._number else forecast  # The first counts the totals.
            counts = {OTHER_TARGET: sum(len(column) for role, column in rows.items() if role[0] == "value")}
            if not self._number:
                url = self._slices.archive.url(origin.name)
                log.warning(f"{url} forecasts another target than the job's, and is not scored.")
            return _record(self.prepared, issue, {SERIES_LEVEL: LevelSums(ids=[], states={}, counts=counts)}), False
        if not (levels := levels_of(self.prepared, issue.origin, forecast)):
            return _record(self.prepared, issue, {}), False
        del forecast
        actuals_data, actuals_version = storage.read_versioned(actuals_url) or (b"", None)
        kept = _table_in(actuals_data)
        record, known = self._score(issue, levels, kept, earlier)
        record["of"], record["revision"] = made_of, self._revision(levels[SERIES_LEVEL], made_of, before, earlier)

        # Of two commands that score at once, the first is stored. The next command adds what only the other saw.
        with suppress(AccessError):  # A reader of the output can score too.
            folder = self._slices.archive.tracking.folder
            if earlier and kept is None and _rests_on_less(self.prepared, record, earlier):
                record = _with_sums_of(record, earlier, levels)
            elif not storage.swap(actuals_url, _table_bytes(known.table), actuals_version, folder):
                return record, False
            return record, storage.swap(scores_url, gzip.compress(codec.dumps(record), 1), scores_version, folder)
        return record, False

    def _holds(self, record: SliceScores, made_of: _MadeOf) -> bool:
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

    def _score(
        self, issue: Issue, levels: dict[str, Level], kept: pa.Table | None, earlier: SliceScores | None
    ) -> tuple[SliceScores, Known]:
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
        sums, added = origin_sums.of_slice(prepared, levels, known, basis)
        record = _record(prepared, issue, {SERIES_LEVEL: sums}) | {"totals": added}
        record.update({"span": span, "actuals": self.actuals.digest(*span), "delivered": delivered, "end": end})
        record.update({"variances": basis.variances, "scales": basis.scales})
        return record, known

    def _revision(
        self, series: Level, made_of: _MadeOf, before: Origin | None, earlier: SliceScores | None
    ) -> tuple[float, float]:
        """Return the revision since the origin before. It stays as it was if that origin has been deleted."""
        if earlier and (not before or list(earlier["of"][:2]) == list(made_of[:2])):
            return earlier["revision"]
        if not before:
            return 0.0, 0.0
        previous = levels_of(self.prepared, before.issue.origin, self._slices.read(before, self._bits, self._number))
        return origin_sums.revision(previous[SERIES_LEVEL], series) if previous else (0.0, 0.0)


def totals_of(prepared: Prepared, slices: Slices, origin: Origin, kept: Sequence[Kept]) -> list[SliceScores]:
    """Return the scores of an origin's totals, if it has any, from its slices' sums. The cache keeps them."""
    if not (having := [each for each in kept if each["has_totals"]]):
        return []
    name = entry_name("scores", [each["digest"] for each in kept], "totals")

    def scored() -> SliceScores:
        levels = totals_in(prepared, origin.issue.origin, slices.read(origin, origin.bits, None))
        added = (load(each, prepared.cache)["totals"] for each in having)
        variances = load(having[-1], prepared.cache)["variances"]
        return _record(prepared, origin.issue, origin_sums.of_totals(prepared, levels, added, variances))

    return list(Team().run("Scoring the totals", [Task(scored, prepared.cache, name)]))


def _record(prepared: Prepared, issue: Issue, sums: dict[str, LevelSums]) -> SliceScores:
    """Return the record of these sums, as yet without what they were made of."""
    job = prepared.job
    return SliceScores(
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
        totals={},
        revision=(0.0, 0.0),
    )


def _record_in(data: bytes, url: str) -> SliceScores | None:
    """Return a stored record, or None if it is absent, damaged, or of format 1, which no release wrote."""
    with suppress(gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        record = cast(SliceScores, codec.loads(gzip.decompress(data)))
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


def _rests_on_less(prepared: Prepared, record: SliceScores, earlier: SliceScores) -> bool:
    """Say whether any step ahead has fewer actual values than it had, or has only filled-in zeros in their place."""
    ours, theirs = (each["levels"][SERIES_LEVEL]["states"].get(ISSUED) for each in (record, earlier))
    if not (ours and theirs):
        return bool(theirs)
    steps = min(len(each["totals"]["count"]) for each in (ours, theirs))
    now, then = ({name: sums[:steps] for name, sums in each["totals"].items()} for each in (ours, theirs))
    is_emptied = prepared.job.data.gaps == "fill" and "size" in now and ((now["size"] == 0) & (then["size"] > 0)).any()
    return bool(is_emptied or (now["count"] < then["count"]).any())


def _with_sums_of(record: SliceScores, earlier: SliceScores, issued: dict[str, Level]) -> SliceScores:
    """Return a record with the sums of an earlier one, whose actual values were not kept and are gone."""
    levels = {}
    for name, sums in earlier["levels"].items():
        size = issued[name].forecast.value.size if name in issued else 0
        waits = len(record["totals"][name]["waits"]) if name in record["totals"] else 0
        waits = record["levels"][name]["counts"][WAITING] if name in record["levels"] else waits
        count = int(sums["states"][ISSUED]["totals"]["count"].sum()) if sums["states"] else 0
        rest = max(size - count, 0)
        waiting = min(waits, rest)
        counts = {SCORED: count, WAITING: waiting, MISSING: rest - waiting}
        levels[name] = LevelSums(ids=sums["ids"], states=sums["states"], counts=counts)
    totals = earlier.get("totals", {})
    return record | {"levels": levels, "totals": totals, "version": earlier["version"], "scales": earlier["scales"]}


def _basis(prepared: Prepared, origin: int, ids: pa.Array, earlier: SliceScores | None) -> Basis:
    """Return what the scaled scores of these series divide by, as it stood when they were first scored."""
    targets, scored_ids = prepared.job.columns.target, earlier["levels"][SERIES_LEVEL]["ids"] if earlier else []
    rows = places(ids, pa.array(scored_ids, pa.string()))
    if earlier and (rows >= 0).all():
        variances, changes = earlier["variances"], earlier["scales"]
    else:
        basis = scales.basis(replace(prepared, split=Split(test_from=origin + 1, end=origin + 1)), "test")
        variances, changes, rows = basis.variances, basis.scales, places(ids, basis.ids)
    changes = None if changes is None else np.where(rows[:, None] < 0, np.nan, changes[rows])
    return Basis(ids, targets, variances, changes)
