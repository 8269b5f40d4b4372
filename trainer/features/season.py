"""This module finds the seasons that go with a time step, for MASE, the baselines and the seasonal models."""

from collections import Counter

from trainer.config import Job
from trainer.config.times import DAY, MILLION, WEEK
from trainer.data.schedule import FISCAL_YEAR, Fiscal, Monthly
from trainer.data.timeline import Step


def season_of(job: Job, step: Step) -> int:
    """Return the job's season in steps: `window.season`, or else the usual one. It is 1 without a window."""
    return (job.window.season or usual_season(step)) if job.window else 1


def seasons_of(job: Job, step: Step) -> list[int]:
    """Return every season that may show within the job's window, in steps, the shortest first."""
    if step.dated:
        periods = () if step.months else (DAY, WEEK, 364 * DAY, 365 * DAY)
        likely = [period // step.length for period in periods if period % step.length == 0]
    else:  # counted steps could be days, months or hours
        likely = [7, 12, 24, 168] if step.length == MILLION else []
    longest = job.window.length if job.window else 1
    return sorted(each for each in {*likely, usual_season(step), season_of(job, step)} if 1 < each <= longest)


def usual_season(step: Step) -> int:
    """Return the steps in the usual season, or 1 if there is none.

    The season is a day for steps shorter than a day, a week for daily steps, and a year for longer ones.
    """
    if not step.dated:
        return 1
    if step.months:
        return max(12 // step.months, 1)
    rule = step.schedule
    if isinstance(rule, Monthly):
        return max(12 * len(rule.days) // rule.months, 1)
    if isinstance(rule, Fiscal):
        return len(rule.weeks)
    if rule and rule.period == FISCAL_YEAR:
        return len(rule.slots)
    if rule and rule.period == WEEK and step.length < WEEK:  # the open days of a week, or hours of a usual day
        [(usual, _)] = Counter(Counter(slot // DAY for slot in rule.slots).values()).most_common(1)
        return usual if usual > 1 else len(rule.slots)
    if step.length == DAY:
        return 7 if step.observed is None or rule else 5
    period = DAY if step.length < DAY else 364 * DAY
    return period // step.length if period % step.length == 0 else 1
