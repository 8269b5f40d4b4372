"""The page of `track` and the figure of `plot` are made here. Both show issued forecasts beside what happened."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from trainer.codec import Array
from trainer.data.groups import SERIES_LEVEL
from trainer.data.partition.pieces import VALUE
from trainer.data.prepare import Prepared
from trainer.errors import InputError, suggestion
from trainer.forecasts.table import places
from trainer.formats import SEPARATOR
from trainer.report import plots
from trainer.report.curves import Curve, Panel, planned, predicted, ranks_of, shown_steps
from trainer.report.layout import Breakdown, ScoreTables, figures_of, template
from trainer.runs.actuals import Actuals, Wanted
from trainer.runs.archive import Archive, StoredForecast
from trainer.runs.issued import Level, levels_of
from trainer.runs.origin_sums import ENDED, ISSUED, MISSING, OTHER_TARGET, UNAVAILABLE
from trainer.runs.pool import Pool, Track, Values
from trainer.runs.tracking import open_from
from trainer.scoring.metrics import Scores, score_of
from trainer.scoring.scorer import Scorer

_DRAWN_ORIGINS = 40  # only this many of the newest origins are drawn
_Wanted = tuple[str, str]  # a level, and an id in it
_LEFT_OUT = {
    ENDED: "their series has ended",
    UNAVAILABLE: "their series could not sell then",
    MISSING: "the data has no actual value for them",
    OTHER_TARGET: "they are of another target than the job's",
}


def values_text(values: Values) -> str:
    """Say how many issued values are scored, how many wait, and how many are left out and why."""
    left_out = [f" {count:,} are left out, since {_LEFT_OUT[why]}." for why, count in values["left_out"].items()]
    scored = f"{values['scored']:,} issued values are scored, and {values['waiting']:,} wait for their actual value."
    return scored + "".join(left_out)


def render(prepared: Prepared, archive: Archive, stored: Sequence[StoredForecast], result: Track, pool: Pool) -> str:
    """Return the HTML of the tracking page."""
    job, scorer = prepared.job, pool.scorers.get(SERIES_LEVEL, {}).get(ISSUED)
    tables = ScoreTables(job, result["issued"] or {}, result["baseline"] or {}, scorer.table() if scorer else None)
    shown, by_origin = tables.leading(3, "mae", "relative_bias", "coverage"), {}
    for each in reversed(result["origins"]):
        baseline = score_of(each["baseline"] or Scores(), tables.lead)
        by_origin[str(each["origin"])] = {**each, **(each["issued"] or {}), "baseline": baseline}
    return template("tracking.html").render(
        job=job,
        result=result,
        values=values_text(result["values"]),
        tables=tables,
        by_origin=Breakdown(["version", "examples", *shown, "revision", "baseline"], by_origin),
        by_step=tables.by_step(shown),
        by_level=tables.by_level("mae", ["wape", "relative_bias", "coverage", "mae", "baseline"]),
        figures=figures_of(job, _panels(prepared, archive, stored, scorer)) if scorer else [],
    )


def _panels(prepared: Prepared, archive: Archive, stored: Sequence[StoredForecast], scorer: Scorer) -> list[Panel]:
    """Return a few series to draw. Only the origins whose horizon reaches the data's end are read."""
    captions = ranks_of(prepared.job, scorer.basis.ids, scorer)
    start, panels = open_from(prepared), []
    wanted = [(SERIES_LEVEL, scorer.basis.ids[series].as_py()) for series in captions]
    issued = _issued(prepared, archive, [each for each in stored if each.origin >= start], wanted, 0)
    for caption, (_, key), curves in zip(captions.values(), wanted, issued, strict=True):
        ids = pa.array([key])
        panels.append(Panel(caption, _past(prepared.holding(ids), ids, 0), curves))
    return panels


def figure_of(
    prepared: Prepared,
    archive: Archive,
    stored: Sequence[StoredForecast],
    coming: Mapping[str, Level],
    asked: str | None,
    target: str | None,
) -> Figure:
    """Draw the series or total that is `asked` for."""
    targets = prepared.job.columns.target
    if (target := target or targets[0]) not in targets:
        raise InputError(f"The job has no target {target!r}; choose one of {', '.join(targets)}.")
    (level, key), index = _find(prepared, coming, asked), targets.index(target)
    members = pa.array([key])
    if level != SERIES_LEVEL:
        members = coming[SERIES_LEVEL].ids.filter(coming[level].members == places(members, coming[level].ids)[0])
    [curves] = _issued(prepared, archive, stored, [(level, key)], index)
    title = ", ".join(filter(None, [target, key.replace(SEPARATOR, "/")]))
    past, ahead = _past(prepared, members, index), _curve(prepared, coming[level], key, index)
    times = _past_times(prepared, members)
    last = coming[level].forecast.examples.times.max() if ahead else times[-1]
    return plots.titled(title, past, curves, ahead, planned(prepared, members, int(times[0]), int(last)))


def _find(prepared: Prepared, coming: Mapping[str, Level], asked: str | None) -> _Wanted:
    """Return the level and the id that a name stands for. A total such as `state=NSW` may be named just `NSW`."""
    ids = {name: level.ids for name, level in coming.items()} | {SERIES_LEVEL: prepared.series.ids}
    if asked is None and len(ids[SERIES_LEVEL]) == 1:
        return SERIES_LEVEL, ids[SERIES_LEVEL][0].as_py()
    names = {level: pc.replace_substring(each, SEPARATOR, "/") for level, each in ids.items()}
    short = {level: pc.replace_substring_regex(each, "(^|/)[^/=]*=", r"\1") for level, each in names.items()}
    for spelt in (names, short):
        found = [
            (level, key) for level in ids for key in ids[level].filter(pc.equal(spelt[level], asked or "")).to_pylist()
        ]
        if len(found) == 1 or (found and spelt is names):
            return found[0]
        if found:
            raise InputError(f"{asked!r} may be {' or '.join(key for _, key in found)}; name one of them.")
    known = [name for each in names.values() for name in each[:10_000].to_pylist()]
    some = ", ".join(name for each in names.values() for name in sorted(each[:10_000].to_pylist())[:3])
    if asked is None:
        raise InputError(f"Name what to draw with --series (in Python, series), such as {some}.")
    raise InputError(f"There is no series or total {asked!r}.{suggestion(asked, known) or f' There are {some}, ...'}")


def _past_times(prepared: Prepared, ids: pa.Array) -> Array:
    """Return the times of the last steps of the data or, if these series have ended, of their own last."""
    lasts = prepared.statistics.series["last_seen"].to_numpy()[places(ids, prepared.series.ids)]
    end = min(int(lasts.max()), prepared.last_time) if prepared.job.continues_targets else prepared.last_time
    back = np.arange(-shown_steps(prepared.job), 1)
    return prepared.step.shift(np.full(len(back), end), back)


def _past(prepared: Prepared, ids: pa.Array, target: int) -> Curve:
    """Return the sum of these series over their last steps. In a total, a series that could not sell counts as 0."""
    times, columns = _past_times(prepared, ids), prepared.job.columns
    every = np.broadcast_to(times, (len(ids), len(times)))
    rows = Actuals(prepared, int(times[0])).of(Wanted(ids, np.arange(len(ids)), every))
    values = rows[VALUE + columns.target[target]].to_numpy().reshape(every.shape)
    if columns.available and len(ids) > 1:
        values = np.where(rows[VALUE + columns.available].to_numpy().reshape(every.shape) == 0, 0, values)
    return Curve(prepared.clock.stepping(prepared.step).local(times), values.sum(0, float))


def _issued(
    prepared: Prepared, archive: Archive, stored: Sequence[StoredForecast], wanted: Sequence[_Wanted], target: int
) -> list[list[Curve]]:
    """Return, for each wanted series or total, a curve from each of the newest origins that forecast it."""
    found: list[list[Curve]] = [[] for _ in wanted]
    for issue, columns in (archive.read(each.name) for each in stored[-_DRAWN_ORIGINS:] if wanted):
        levels = levels_of(prepared, issue.origin, columns)
        for curves, (level, key) in zip(found, wanted, strict=True):
            if level in levels and (curve := _curve(prepared, levels[level], key, target)):
                curves.append(curve)
    return found


def _curve(prepared: Prepared, level: Level, key: str, target: int) -> Curve | None:
    if (row := places(pa.array([key]), level.ids)[0]) < 0:
        return None
    forecast = level.forecast.take(level.forecast.examples.series == row)
    count, horizon = forecast.examples.times.shape
    shown = np.arange(horizon) if count == 1 else np.arange(count) * horizon  # A simulation shows each first step.
    return replace(predicted(prepared, forecast, shown, target), mean=None)
