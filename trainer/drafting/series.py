"""This module proposes the time, the series and the step, if the rows are series at all."""

import copy
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace

from trainer.config import Window
from trainer.config.times import DAY, WEEK
from trainer.data.steps import StepChange
from trainer.data.timeline import Step
from trainer.drafting import keys, logs
from trainer.drafting.columns import INPUTS, propose_reading, single_valued
from trainer.drafting.history import History
from trainer.drafting.logs import Spacing
from trainer.drafting.profile import ColumnSample
from trainer.drafting.proposal import Draft, validated
from trainer.drafting.trial import RawData
from trainer.errors import InputError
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
    reason = "What a log is summed by. For others, draft again with --set 'columns.series=[NAME, ...]'."
    reason = reason if is_log else "With the time, this tells the rows apart."
    trial.propose(
        "columns.series", survey.series, "Each file is one series." if survey.series == ("_file",) else reason
    )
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
        trial.propose(
            "window.step", "observed", "The periods differ in length." if history.step.length > WEEK else reason
        )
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
    if (
        job.data.duplicates != "last"
        and not job.data.wide
        and logs.share_times(columns, likely if series is None else series, time)
    ):
        return _Survey(likely, Spacing("events"))

    def under(names: tuple[str, ...]) -> _Survey:
        trial = copy.deepcopy(job)
        trial.propose("columns.series", names)
        trial.settings |= {"window": {}, "data": job.section("data") | {"aggregate": {}, "gaps": "drop"}}
        history = _read_history(trial, columns, rows, strict=False)
        return _Survey(names, logs.spacing_of(history) if history else None, history)

    survey = under(likely if series is None else series)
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
    section = trial.section("columns")
    by_column = {
        key: {name: value for name, value in section[key].items() if name in (*used, *job.names("series", "time"))}
        for key in ("types", "recode", "defaults")
        if isinstance(section.get(key), dict)
    }
    target = (job.names("target") if job.data.wide else list(used))[:1]
    # No value counts as wild, since the true target is not known yet.
    lenient: dict[str, object] = {"max_bad_rows": sys.maxsize, "outliers": "keep"}
    if ways := job.data.aggregate:
        lenient["aggregate"] = dict.fromkeys(target, "last") | {name: way for name, way in ways.items() if name in used}
    if ways or not strict:
        lenient["duplicates"] = "error" if ways else "last"
    keys = {key: job.names(key) for key in ("series", "time", "keep") if key != "keep" or job.data.wide}
    roles = keys | {"target": target, "features": list(used)} | by_column
    window = {"length": 1, "step": job.get("window.step")}
    history = History.of(rows.under(trial.data.model_copy(update=lenient), roles, start, window=window))
    return replace(history, is_whole=not rows.unread)
