"""This module proposes the time: with the series and the step or, for plain rows, with the calendar's inputs."""

import copy
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from trainer.config import Window
from trainer.config.document import validated
from trainer.config.times import DAY, WEEK
from trainer.data.sample import Sample, some_blocks
from trainer.data.steps import StepChange
from trainer.data.timeline import Step
from trainer.drafting import keys, logs
from trainer.drafting.columns import propose_reading, single_valued
from trainer.drafting.history import History, RawData
from trainer.drafting.logs import Spacing
from trainer.drafting.profile import ColumnSample
from trainer.drafting.proposal import INPUTS, Draft
from trainer.errors import InputError
from trainer.features.calendar import cycles_seen
from trainer.formats.values.times import REPEAT_FLAG
from trainer.monitoring import log


@dataclass(frozen=True)
class _Survey:
    """A survey holds what the rows show before any step is imposed on them."""

    series: tuple[str, ...] | None  # None if no columns tell the rows apart, and they are no log
    spacing: Spacing | None = None
    history: History | None = None


def propose_series(job: Draft, columns: ColumnSample, rows: RawData, hinted: Collection[str]) -> History | None:
    """Propose the time, the series and the step, and return the history, or None for plain rows.

    The `hinted` columns are keys of other tables, and so are likely to tell the series.
    """
    if job.settings.get("window", {}) is None:
        return None
    asked = bool(job.section("window") or job.data.aggregate)
    window = validated(Window, {"length": 1} | job.section("window"), "--set window")
    job.section("window").update({key: getattr(window, key) for key in job.section("window") if key != "step"})
    time = job.names("time") if job.has("columns.time") else keys.time_columns(columns)
    if not job.has("columns.time"):
        keys.refuse_numbered_periods(columns, time)
    if flag := keys.repeat_flag(columns, time, job.names("series", "target", *INPUTS, "keep")):
        if REPEAT_FLAG.search(flag) and not job.has("columns.time"):
            time = (*time, flag)
        else:  # the order of the rows tells as much
            del columns.profiles[flag]
            columns.unread[flag] = "the mark of a repeated hour"
    if not time and not asked:
        return None
    if not time:
        log.warning(
            "Found no time column, so the rows are taken in their order. Name one with --set columns.time=NAME."
        )
    trial = copy.deepcopy(job)
    trial.propose("columns.time", time, "When each row is.")
    keys.propose_time_format(trial, columns, time)
    survey = _survey(trial, columns, rows, hinted)
    if survey.series is None and asked:
        raise InputError(
            f"Several rows have the same {', '.join(time)}, and no columns tell them apart. If they are different "
            "series, add --set 'columns.series=[NAME, ...]'; if the later row corrects the earlier, "
            "--set data.duplicates=last."
        )
    start = None
    if survey.history and (change := survey.history.step_change):
        survey, start = _after_change(trial, survey, change)
    spacing = survey.spacing
    is_log = bool(spacing and spacing.kind == "events")
    reason = "With the time, this tells the rows apart."
    if survey.series == ("_file",):
        reason = "Each file is one series."
    elif is_log:
        reason = "What a log is summed by. For others, draft again with --set 'columns.series=[NAME, ...]'."
    trial.propose("columns.series", survey.series, reason)
    if is_log and not window.step:
        shared = not survey.history
        if asked or logs.is_plainly_log(trial, columns) or (job.has("columns.time") and not shared):
            raise logs.needs_step(time, shared)
    if survey.series is None or (is_log and not window.step):
        job.remarks["columns"] = (
            "The rows are not one to a step, so there is no window. If they are series, name the id; "
            "if they are a log, draft again with --set window.step=1d."
        )
        return None
    if not is_log and not trial.has("window.step") and (held := logs.reported_on_change(trial, survey.history, is_log)):
        raise InputError(
            f"{held[0]!r} seems to be reported only when it changes. Say which step to average it over, as with "
            "--set window.step=1h. To take each time as a step, add --set window.step=observed."
        )
    if is_log:
        logs.leave_out_details(trial, columns)
    if spacing:
        logs.propose_aggregate(trial, columns, spacing, survey.history)
    history = survey.history
    if not history or trial.has("window.step") or (asked and history.has_duplicates):
        history = _read_history(trial, columns, rows, asked, start)
    if history and not trial.has("window.step") and (history.has_closures or history.has_uneven_periods):
        reason = "The same times never have a row, as weekends in trading."
        reason = "The periods differ in length." if history.step.length > WEEK else reason
        trial.propose("window.step", "observed", reason)
        history = _read_history(trial, columns, rows, asked)
    if not history or not (asked or job.has("columns.time") or history.regularity >= 0.5):
        return None
    job.settings, job.remarks = trial.settings, trial.remarks
    if remark := job.remarks.get("data.time_format"):
        log.warning(f"{remark} If they are a count, add --set data.time_format=number.")
    return history


def _after_change(job: Draft, survey: _Survey, change: StepChange) -> tuple[_Survey, str | None]:
    """Propose to use the rows from a change of step on, unless the step that is asked for spans both steps.

    Return the survey of the rows that are used, and their first time if others are left out.
    """
    assert survey.history
    step = survey.history.step
    fine, coarse = sorted((change.before, change.after), key=lambda each: each.length)
    if job.get("window.step") and not logs.is_finer(Step.given(str(job.get("window.step")), step.dated), coarse):
        return replace(survey, spacing=Spacing("regular", fine)), None
    way = f" To use them too, add --set window.step={coarse}." if fine.length <= DAY else ""
    log.warning(f"{change.describe(step)}, so the earlier rows are left out.{way}")
    job.propose("window.step", str(change.after), "The newest rows are so far apart.")
    start = step.show(change.time)
    job.propose("split.start", start, f"Before this, the step was {change.before}.")
    return replace(survey, spacing=Spacing("regular", change.after)), start


def _survey(job: Draft, columns: ColumnSample, rows: RawData, hinted: Collection[str]) -> _Survey:
    """Find the columns that tell the series, and how the rows are spaced in time."""
    time, taken = job.names("time"), job.names("target", "features", "known_future", "available")
    series: tuple[str, ...] | None = job.names("series")
    likely = job.names("series")
    if not job.has("columns.series"):
        series = keys.series_columns(columns, time, taken, 0.2 if job.data.duplicates == "last" else 0.01)
        likely = ("_file",) if series == ("_file",) else logs.likely_series(columns, (*time, *taken), hinted)
    if not time or job.get("window.step") == "observed":
        return _Survey(series)
    assumed = likely if series is None else series
    if job.data.duplicates != "last" and not job.data.wide and logs.share_times(columns, assumed, time):
        return _Survey(likely, Spacing("events"))

    def under(names: tuple[str, ...]) -> _Survey:
        trial = copy.deepcopy(job)
        trial.propose("columns.series", names)
        trial.settings |= {"window": {}, "data": job.section("data") | {"aggregate": {}, "gaps": "drop"}}
        history = _read_history(trial, columns, rows, strict=False)
        return _Survey(names, logs.spacing_of(history) if history else None, history)

    survey = under(assumed)
    if survey.spacing and survey.spacing.kind == "events" and survey.series != likely:
        survey = under(likely)  # any column tells the rows of a log apart, so that is no sign of a series
    elif series is None and (not survey.spacing or survey.spacing.kind != "events"):
        return _Survey(None)
    return survey


def _read_history(
    job: Draft, columns: ColumnSample, rows: RawData, strict: bool, start: str | None = None
) -> History | None:
    """Read the rows under a job that takes every usable column as a feature. Return None if no column is usable."""
    if not (used := single_valued(job, columns)):
        return None
    trial = copy.deepcopy(job)
    propose_reading(trial, used, over_time=True)
    target = (job.names("target") if job.data.wide else list(used))[:1]
    # No value counts as wild, since the true target is not known yet.
    lenient: dict[str, object] = {"max_bad_rows": sys.maxsize, "outliers": "keep"}
    if ways := job.data.aggregate:
        lenient["aggregate"] = dict.fromkeys(target, "last") | {name: way for name, way in ways.items() if name in used}
    if ways or not strict:
        lenient["duplicates"] = "error" if ways else "last"
    roles: dict[str, object] = {"target": target, "features": list(used)}
    roles |= {"series": job.names("series"), "time": job.names("time")}
    if job.data.wide:
        roles["keep"] = job.names("keep")
    read = (*used, *job.names("series", "time"))
    for key in ("types", "recode", "defaults"):
        roles[key] = {name: value for name, value in trial.by_column(f"columns.{key}").items() if name in read}
    return rows.history(trial.data.model_copy(update=lenient), roles, job.get("window.step"), start)


def propose_calendar(job: Draft, columns: ColumnSample, rows: RawData) -> None:
    """Propose a column of dates as the time, if every row has one and they span a cycle, such as a week."""
    time = job.names("time") if job.has("columns.time") else _dates(job, columns)
    if not time:
        return
    seen = [] if job.has("columns.calendar") else _cycles(job, time, rows)
    if seen or job.names("calendar", "holidays"):
        job.propose("columns.time", time, "When each row is.")
        job.propose("columns.calendar", seen, "The cycles that the rows have gone through often enough.")


def _dates(job: Draft, columns: ColumnSample) -> tuple[str, ...]:
    """Return the column of dates and any of clock times, or none if a row lacks one or they have another role."""
    profiles = columns.profiles
    time = tuple(name for name in keys.time_columns(columns) if profiles[name].holds in ("date", "clock"))
    is_free = not set(time) & set(job.names(*INPUTS, "target"))
    return time if is_free and not any(profiles[name].missing_share for name in time) else ()


def _cycles(job: Draft, time: tuple[str, ...], rows: RawData) -> list[str]:
    """Return the cycles that the times show, or none if the times cannot be read."""
    columns = {"time": time, "target": job.target, "types": {job.target: "category"}, "calendar": "weekday"}
    try:
        prepared = rows.under(job.data, columns)
    except InputError:
        return []
    times = np.unique(Sample.of(prepared, some_blocks(prepared)).times)
    return cycles_seen(int(np.diff(times).min()), int(np.ptp(times))) if len(times) > 1 else []
