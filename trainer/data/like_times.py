"""What is usual depends on the time. This module finds the earlier times that are like a given one."""

import numpy as np

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import DAY, WEEK
from trainer.data.schedule import holiday_days
from trainer.data.timeline import Step


def like_times(step: Step, times: Array, at: Array, count: int, by_day: bool = False) -> Array:
    """Return the places in the sorted `times` of the `count` last ones like each of `at`, with -1 for those it lacks.

    They are at the same time of the week, or for longer steps simply the steps before. With `by_day`, the same time of
    the day will do while there are under three weeks of steps that are shorter than a day.
    """
    back = np.arange(count)
    if not step.dated or step.length >= WEEK:
        return np.asarray(np.maximum(np.searchsorted(times, at)[:, None] - 1 - back, -1))
    period = DAY if by_day and step.length < DAY and np.ptp(times) < 3 * WEEK else WEEK
    local = step.zone.nominal(at)
    first = np.maximum(-((step.zone.nominal(times[-1:]) + step.length // 2 - local) // period), 1)
    return _places(step, times, local[:, None] - (first[:, None] + back) * period)


def other_years(step: Step, times: Array, at: Array, years: int = -1) -> Array:
    """Return the places in `times` of the same date and the same weekday so many years from each of `at`, or -1."""
    wanted = step.zone.nominal(at)[:, None] + years * np.array([364, 365, 366]) * DAY
    return _places(step, times, wanted) if step.dated else np.full(wanted.shape, -1)


def _places(step: Step, times: Array, wanted: Array) -> Array:
    """Return the place in `times` of the one within half a step of each wanted local time, or -1."""
    local, half = np.maximum.accumulate(step.zone.nominal(times)), step.length // 2
    found = np.minimum(np.searchsorted(local, wanted - half, "right"), len(times) - 1)
    return np.where(np.abs(local[found] - wanted) <= half, found, -1)


def on_holiday(job: Job, step: Step, times: Array) -> Array:
    """Return whether each time lies on one of the job's holidays. A step that is longer than a day never does."""
    if not job.columns.holidays or not step.dated or step.length > DAY:
        return np.zeros(len(times), bool)
    return np.isin(step.zone.local(times) // DAY, np.concatenate(list(map(holiday_days, job.columns.holidays))))
