"""This module proposes the time of plain rows, and the calendar inputs that are made of it."""

import numpy as np

from trainer.data.sample import Sample, some_blocks
from trainer.drafting import keys
from trainer.drafting.columns import INPUTS
from trainer.drafting.profile import ColumnSample
from trainer.drafting.proposal import Draft
from trainer.drafting.trial import RawData
from trainer.errors import InputError
from trainer.features.calendar import cycles_seen


def propose_calendar(draft: Draft, columns: ColumnSample, rows: RawData) -> None:
    """Propose a column of dates as the time, if every row has one and they span a cycle, such as a week."""
    time = draft.names("time") if draft.has("columns.time") else _dates(draft, columns)
    if not time:
        return
    seen = [] if draft.has("columns.calendar") else _cycles(draft, time, rows)
    if seen or draft.names("calendar", "holidays"):
        draft.propose("columns.time", time, "When each row is.")
        draft.propose("columns.calendar", seen, "The cycles that the rows have gone through often enough.")


def _dates(draft: Draft, columns: ColumnSample) -> tuple[str, ...]:
    """Return the column of dates and any of clock times, or none if a row lacks one or they have another role."""
    profiles = columns.profiles
    time = tuple(name for name in keys.time_columns(columns) if profiles[name].holds in ("date", "clock"))
    is_free = not set(time) & set(draft.names(*INPUTS, "target"))
    return time if is_free and not any(profiles[name].missing_share for name in time) else ()


def _cycles(draft: Draft, time: tuple[str, ...], rows: RawData) -> list[str]:
    """Return the cycles that the times show, or none if the times cannot be read."""
    target = draft.names("target")[0]
    columns = {"time": time, "target": target, "types": {target: "category"}, "calendar": "weekday"}
    try:
        prepared = rows.under(draft.data, columns)
    except InputError:
        return []
    times = np.unique(Sample.of(prepared, some_blocks(prepared)).times)
    return cycles_seen(int(np.diff(times).min()), int(np.ptp(times))) if len(times) > 1 else []
