"""Issued forecasts are scored here against the actual values that have arrived since.

Each origin's sums are stored. Its forecast is read again only if the forecast, or an actual value within its horizon,
has changed. So a night reads the origins that are still open, and a corrected value is scored too.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypedDict, cast

import numpy as np
import pyarrow as pa

from trainer import codec, storage
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import window_of
from trainer.data.groups import SERIES_LEVEL, Groups
from trainer.data.prepare import Prepared
from trainer.data.split import Split
from trainer.errors import AccessError
from trainer.forecasts.forecast import Examples, Forecast
from trainer.forecasts.summing import Totals
from trainer.monitoring import log
from trainer.runs.archive import Archive, Issue, Stored
from trainer.runs.issued import Actuals, Level, levels_of, places
from trainer.scoring import scales
from trainer.scoring.baseline import baselines, given_name
from trainer.scoring.metrics import Scores
from trainer.scoring.scorer import Basis, Scorer, State
from trainer.scoring.sums import BY_TIME

FORMAT = 2  # Sums of another format are made anew from the archive.
ISSUED, BASELINE = "issued", "baseline"


class _Sums(TypedDict):
    ids: list[str]
    states: dict[str, State]  # of the forecast and of its baseline; none before a value is known


class Scored(TypedDict):
    """Scored is the stored record of one origin's scores."""

    format: int
    of: list[object]  # what it was made of: the versions of this forecast and the one before, and the columns
    span: tuple[int, int]  # the first and the last time that is forecast
    actuals: str  # the digest of the actual values in that span
    origin: str | float
    version: int
    baseline: str
    variances: Array
    scales: Array | None  # of the series' changes up to the origin, as they stood when it was first scored
    levels: dict[str, _Sums]
    revision: tuple[float, float]  # the sums of the changes since the origin before, and of that one's sizes


class Beside(TypedDict):
    """Beside holds the scores of issued forecasts and of their baseline. Both are None until a value is known."""

    issued: Scores | None
    baseline: Scores | None


class OriginTrack(Beside):
    """An OriginTrack holds the scores of one origin."""

    origin: str | float
    version: int
    revision: float | None


class Track(Beside):
    """A Track is the result that the `track` command prints."""

    origins: list[OriginTrack]
    revision: float | None
    report: str


def scored(prepared: Prepared, archive: Archive, stored: Sequence[Stored], first: int = 0) -> Iterator[Scored]:
    """Yield the scores of the `stored` origins from the index `first` on, and store those that have changed."""
    if not stored[first:]:
        return
    earliest = prepared.step.reach_back(np.array([stored[first].origin]), window_of(prepared.job).length)
    actuals, columns = Actuals(prepared, int(earliest[0])), prepared.job.columns
    for index in range(first, len(stored)):
        file, before = stored[index], stored[index - 1] if index else None
        url = archive.tracking.url("scores", f"{file.name}.json.gz")
        made_of = [
            file.entry.version,
            before and before.entry.version,
            [*columns.target, columns.weight, columns.baseline],
        ]
        record = _load(url, made_of)
        # Scores outlive their actual values, where old files are deleted.
        if record and (record["actuals"] == actuals.digest(*record["span"]) or _expired(record, file, actuals)):
            yield record
        elif record := _score(prepared, archive, actuals, file, before, record):
            record["of"] = list(made_of)
            with suppress(AccessError):  # A reader of the output can score too.
                storage.write(url, gzip.compress(codec.dumps(record), 1))
            yield record


def _expired(record: Scored, file: Stored, actuals: Actuals) -> bool:
    """Return whether an origin has been scored, and the data no longer reaches back to its first forecast time."""
    return bool(record["levels"][SERIES_LEVEL]["states"]) and actuals.first > max(record["span"][0], file.origin)


def _load(url: str, made_of: Sequence[object]) -> Scored | None:
    """Return the stored record, or None if it is absent, damaged, or made of other forecasts or columns."""
    with suppress(storage.NotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
        record = cast(Scored, codec.loads(gzip.decompress(storage.read(url))))
        if record["format"] == FORMAT and record["of"] == made_of:
            return record
    return None


def _read(prepared: Prepared, archive: Archive, file: Stored) -> tuple[Issue, dict[str, Level]] | None:
    """Return an origin's forecast by level, or None if it forecasts another target than the job's."""
    issue, columns = archive.read(file.name)
    if all(("value", name) in columns for name in prepared.job.columns.target):
        return issue, levels_of(prepared, issue.origin, columns)
    return None


def _score(
    prepared: Prepared, archive: Archive, actuals: Actuals, file: Stored, before: Stored | None, earlier: Scored | None
) -> Scored | None:
    """Score an origin. What does not depend on its actual values is taken from an `earlier` record."""
    if not (found := _read(prepared, archive, file)):
        log.warning(f"{file.entry.url} forecasts another target than the job's, and is not scored.")
        return None
    issue, levels = found
    series, times = levels[SERIES_LEVEL], levels[SERIES_LEVEL].forecast.examples.times
    if earlier:
        variances, changes, revision = earlier["variances"], earlier["scales"], earlier["revision"]
    else:
        past = replace(prepared, split=Split(test_from=issue.origin + 1, end=issue.origin + 1))
        basis, previous = scales.basis(past, "test", Team()), before and _read(prepared, archive, before)
        variances, revision = basis.variances, _revision(previous[1][SERIES_LEVEL], series) if previous else (0.0, 0.0)
        rows = places(series.ids, basis.ids)
        changes = None if basis.scales is None else np.where(rows[:, None] < 0, np.nan, basis.scales[rows])
    known, sums = _known(prepared, actuals, series), {}
    for name, level in levels.items():
        basis = Basis(level.ids, prepared.job.columns.target, variances, changes if name == SERIES_LEVEL else None)
        forecasts = (
            _of_series(prepared, series, known) if name == SERIES_LEVEL else _of_totals(prepared, series, known, level)
        )
        sums[name] = _Sums(ids=level.ids.to_pylist(), states=_states(basis, forecasts))
    span = int(times.min()), int(times.max())
    return Scored(
        format=FORMAT,
        of=[],
        span=span,
        actuals=actuals.digest(*span),
        origin=prepared.clock.stepping(prepared.step).values(np.array([issue.origin]))[0],
        version=issue.version,
        baseline=given_name(prepared.job) if prepared.job.columns.baseline else issue.baseline,
        variances=variances,
        scales=changes,
        levels=sums,
        revision=revision,
    )


def _known(prepared: Prepared, actuals: Actuals, series: Level) -> Examples:
    """Return the series' examples with what the data now holds for them."""
    columns, examples = prepared.job.columns, series.forecast.examples
    weights, baseline = (
        actuals.at(series.ids, examples.times, [name])[..., 0] if name else None
        for name in (columns.weight, columns.baseline)
    )
    if weights is not None:  # A missing one is its series' mean, as in training.
        by_series = prepared.statistics.series_moments["weight", str(columns.weight)]
        means = np.where(
            by_series.count > 0, by_series.mean, prepared.statistics.moments["weight", str(columns.weight)].mean
        )
        weights = np.where(np.isnan(weights), means[places(series.ids, prepared.series.ids), None], weights)
    actual = actuals.at(series.ids, examples.times, columns.target)
    return replace(examples, actual=actual, weights=weights, baseline=baseline)


def _of_series(prepared: Prepared, series: Level, known: Examples) -> dict[str, Forecast]:
    """Return the series' issued forecast and its baseline, each with the actual values."""
    job, issued = prepared.job, replace(series.forecast, examples=known)
    if job.columns.baseline or series.baseline is None:
        rivals = baselines(prepared, list(issued.classes))
        simple = rivals[given_name(job) if job.columns.baseline else next(iter(rivals))](known)
    else:
        simple = Forecast(known, {"point": series.baseline[..., None]})
    return {ISSUED: issued, BASELINE: simple}


def _of_totals(prepared: Prepared, series: Level, known: Examples, level: Level) -> dict[str, Forecast]:
    """Return a level's issued totals and the sums of the series' baseline, each with the totals' actual values."""
    simple = series.baseline if known.baseline is None else known.baseline[..., None]
    assert simple is not None
    summed = _summed(prepared, replace(series.forecast, examples=known), level)
    return {
        ISSUED: replace(level.forecast, examples=summed.examples),
        BASELINE: _summed(prepared, Forecast(known, {"point": simple[..., None]}), level),
    }


def _summed(prepared: Prepared, series: Forecast, level: Level) -> Forecast:
    """Sum a forecast of the series and its actual values to a level's totals, by the rule of `train` and `backtest`.

    The series belong to the totals as they did when the forecast was issued. One that was late is in none.
    """
    examples, count = level.forecast.examples, len(level.ids)
    groups = Groups({"": level.members}, pa.repeat("", count), level.ids, np.zeros(count, np.uint64), {})
    totals = Totals(replace(prepared, groups=groups), int(examples.origins[0]))
    same_times = (np.abs(series.examples.times - examples.times[level.members]) <= prepared.step.slack).all(1)
    totals.add(series.take(same_times & (level.members >= 0)))
    actual, expected = np.full((2, count, *series.value.shape[1:]), np.nan)
    for total, _ in totals.forecasts(for_scores=True):
        rows = total.examples.series - len(prepared.series)
        actual[rows] = total.examples.actual
        expected[rows] = total.outputs["mean" if "mean" in total.outputs else "point"][..., 0]
    return Forecast(replace(examples, actual=actual), {"point": expected[..., None]})


def _states(basis: Basis, forecasts: dict[str, Forecast]) -> dict[str, State]:
    """Return the scorer's sums for each of these forecasts that has any actual value."""
    states = {}
    for name, forecast in forecasts.items():
        actual = np.asarray(forecast.examples.actual)
        known = np.not_equal(actual, np.array(None)) if forecast.classes else ~np.isnan(actual)
        if known.any():
            (scorer := Scorer(basis)).add(forecast.take(np.flatnonzero(known.any((1, 2)))))
            states[name] = scorer.state()
            # The first goes by this origin's series, and the second serves only to compare models.
            for unused in ("series_odds", BY_TIME):
                states[name]["totals"].pop(unused, None)
    return states


def _revision(earlier: Level, later: Level) -> tuple[float, float]:
    """Sum the changes of the values that both forecast, and their earlier sizes. A changed class counts as 1."""
    rows = places(later.ids, earlier.ids)
    before, after = earlier.forecast.take(rows[rows >= 0]), later.forecast.take(rows >= 0)
    changes = sizes = 0.0
    for step in range(after.examples.times.shape[1]):
        example, then = np.nonzero(before.examples.times == after.examples.times[:, step, None])
        old, new = before.value[example, then].astype(float), after.value[example, step]
        changes += float(np.nansum(old != new if after.classes else np.abs(new - old)))
        sizes += old.size if after.classes else float(np.nansum(np.abs(old)))
    return changes, sizes


@dataclass
class Pool:
    """A Pool adds up the scores of origins, whose series, horizons and quantiles may differ."""

    job: Job
    scorers: dict[str, dict[str, Scorer]] = field(default_factory=dict)  # by level, and then ISSUED or BASELINE
    _baselines: dict[str, None] = field(default_factory=dict)
    _revision: Array = field(default_factory=lambda: np.zeros(2))

    def add(self, records: Iterable[Scored]) -> "Pool":
        """Add these origins, and return this pool."""
        for record in records:
            self._revision += record["revision"]
            for level, sums in record["levels"].items():
                scorers = self.scorers.setdefault(level, {})
                for name, state in sums["states"].items():
                    self._baselines[record["baseline"]] = None
                    basis = Basis(pa.array(sums["ids"]), self.job.columns.target, record["variances"], None)
                    scorers[name] = _merged(scorers.get(name), basis, state)
        return self

    @property
    def revision(self) -> float | None:
        """Return the mean change of a forecast from one origin to the next, as a share of its size, or None."""
        return float(self._revision[0] / self._revision[1]) if self._revision[1] else None

    def scores(self, with_series: bool = False) -> Beside:
        """Return the scores of the series, and under `per_level` those of any totals."""

        def of(name: str) -> Scores | None:
            scorers = {level: each[name] for level, each in self.scorers.items() if name in each}
            scores = scorers[SERIES_LEVEL].summary(with_series) if SERIES_LEVEL in scorers else None
            if scores and len(self.scorers) > 1:
                scores["per_level"] = {level: each.summary(with_series=False) for level, each in scorers.items()}
            return scores

        baseline = of(BASELINE)
        return Beside(issued=of(ISSUED), baseline=baseline and Scores(name=" or ".join(self._baselines)) | baseline)


def _merged(scorer: Scorer | None, basis: Basis, state: State) -> Scorer:
    """Return a scorer that adds `state` to `scorer`. It has the series of either, and the sums that both have."""
    ids = pa.concat_arrays([scorer.basis.ids, basis.ids]).unique() if scorer else basis.ids
    rows = state["rows"][0] | {"series": places(basis.ids, ids)[state["rows"][0]["series"]]}
    states = [State(rows=[rows], totals=state["totals"], classes=state["classes"])]
    states += [scorer.state()] if scorer else []
    steps, merged = max(len(each["totals"]["n"]) for each in states), Scorer(replace(basis, ids=ids))
    for part in states:
        shared = {
            name: sums for name, sums in part["rows"][0].items() if all(name in each["rows"][0] for each in states)
        }
        totals = {
            name: np.pad(sums, (0, steps - len(sums))) if sums.ndim == 1 else sums
            for name, sums in part["totals"].items()
            if all(name in each["totals"] for each in states)
            and (sums.ndim == 1 or all(each["classes"] == state["classes"] for each in states))
        }
        merged.absorb(State(rows=[shared], totals=totals, classes=state["classes"]))
    return merged
