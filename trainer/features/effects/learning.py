"""This module learns from the training part which special days matter, and on which of them the series differ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trainer.config import Job
from trainer.config.times import DAY
from trainer.data.prepare import Prepared
from trainer.features.calendar import CalendarInputs
from trainer.features.effects import Difference, Effects, days, deviations
from trainer.features.effects.curve import Curve, Rows
from trainer.features.effects.days import SpecialDays
from trainer.features.effects.search import Search
from trainer.features.season import usual_season

_NEGATIVE_SHARE = 0.05  # Factors make no sense for a target that is below 0 more often.
_SERIES, _STEPS = 500, 2000  # the most in which differences are sought
_MOST_DIFFERENCES, _MOST_DIFFERING = 24, 0.25  # of a target: their number, and their share of the steps
_ODD_INPUT = 1.5  # An input is unusual if it is this many times as far from its mean as on other days.
_LEAST_DIFFERENCE = 0.08  # as a share of the usual value


def learn(prepared: Prepared, for_own_model: bool = False) -> Effects:
    """Return the effects of the job's special days. A classifier and a user's own model have none."""
    job, step = prepared.job, prepared.step
    calendar = CalendarInputs.of(prepared)
    if job.classifies or job.kind.own or for_own_model or not (candidates := _candidates(job, calendar)):
        return Effects(calendar)
    namings = [calendar]
    if calendar.days > 1 and calendar.months != 1:  # No date says which end of a week it names, but the effects do.
        namings.append(replace(calendar, by_end=not calendar.by_end))
    hours = 24 if job.window and step.length < DAY else 1
    week = usual_season(step) if calendar.days == 1 else 1
    found, misfits = [Effects(each, week=week) for each in namings], np.zeros(len(namings))
    for target in job.columns.target:
        rows = Rows.of(prepared, target)
        if not len(rows.values) or (rows.values < 0).mean() > _NEGATIVE_SHARE:
            continue
        curve = Curve.of(rows, calendar, hours)
        for place, effects in enumerate(found if curve else ()):
            assert curve
            search = Search(curve, effects.calendar, candidates)
            misfits[place] += search.run()
            found[place] = effects = replace(effects, shared=[*effects.shared, *search.effects(target)])
            if job.window and target in job.columns.features and step.length in (DAY, 7 * DAY):
                differences = _differences(rows, effects, target, candidates)
                found[place] = replace(effects, differences=[*effects.differences, *differences])
    return found[int(np.argmin(misfits.round(3)))]


def _candidates(job: Job, calendar: CalendarInputs) -> list[SpecialDays]:
    found = [each for region in job.columns.holidays for each in days.around_holidays(region)]
    if calendar.days >= 28:
        return found
    if "monthday" in job.columns.calendar:
        found += days.of_month()
    return found + [replace(each, workdays=True) for each in found]


def _differences(rows: Rows, effects: Effects, target: str, candidates: Sequence[SpecialDays]) -> Iterator[Difference]:
    """Yield the days on which series deviate from the shared effects, each in the same way again and again.

    A series' deviation at the odd occurrences is compared with that at the even ones.
    """
    calendar, series = effects.calendar, np.unique(rows.series, return_inverse=True)[1]
    dates = calendar.local(rows.seconds) // 86_400
    back = (dates.max() - dates) // calendar.days
    kept = (series < _SERIES) & (back < _STEPS)
    values, factors = np.full((2, series[kept].max(initial=0) + 1, back[kept].max(initial=0) + 1), np.nan)
    values[series[kept], back[kept]] = rows.values[kept]
    factors[series[kept], back[kept]] = effects.factors(target, rows.seconds[kept])
    excess, usual = deviations(values, factors, True, 7 // calendar.days)
    oddness = np.abs(np.nan_to_num(rows.centred_inputs()[kept]))
    periods = calendar.periods(dates.max() - np.arange(values.shape[1]) * calendar.days)

    # Single holidays come first, and "any holiday" last.
    near = [each for each in candidates if each.region and each.distance <= 1 and each.first == each.last]
    tried = [each for each in near if not each.workdays] + [
        each.days for each in effects.shared if each.target == target
    ]
    is_taken, count = np.zeros(values.shape[1], bool), 0
    for each in sorted(dict.fromkeys(tried), key=lambda each: (each.is_generic, each.distance)):
        marks = (each.count(*periods) > 0) & ~is_taken
        is_odd = np.cumsum(np.diff(marks, prepend=False) & marks) % 2 == 1
        halves = marks & is_odd, marks & ~is_odd
        excesses, usuals = (np.stack([table[:, half].sum(1) for half in halves]) for table in (excess, usual))
        has_both = (usuals > 0).all(0)
        if has_both.sum() < 2 or (is_taken | marks).mean() > _MOST_DIFFERING or count == _MOST_DIFFERENCES:
            continue
        odd, even = (each - each.mean() for each in excesses[:, has_both] / usuals[:, has_both])
        lasting, passing = np.mean(odd * even), np.mean((odd - even) ** 2) / 2
        if lasting < max(_LEAST_DIFFERENCE**2, passing * (1 + 30 / (len(odd) - 1))):
            continue
        # Where an input such as a promotion is unusual on these days, the networks would add its effect once more.
        if not (oddness[marks[back[kept]]].mean(0) > _ODD_INPUT * oddness.mean(0)).any():
            is_taken, count = is_taken | marks, count + 1
            yield Difference(target, each, round(float(lasting / (lasting + passing)), 2))
