"""This module learns from the training part which special days matter, and on which of them the series differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trainer.config import Job
from trainer.config.times import DAY, WEEK
from trainer.data.prepare import Prepared
from trainer.features.calendar import CalendarInputs
from trainer.features.effects import Effects, OwnEffect, days, deviations
from trainer.features.effects.curve import PooledCurve, TargetRows
from trainer.features.effects.days import SpecialDays
from trainer.features.effects.search import EffectSearch
from trainer.features.season import usual_season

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
    samples = {name: TargetRows.of(prepared, name) for name in job.columns.target}
    samples = {name: rows for name, rows in samples.items() if rows.take_factors}
    hours = 24 if job.window and step.length < DAY else 1
    curves = {name: curve for name, rows in samples.items() if (curve := PooledCurve.of(rows, calendar, hours))}
    effects = _shared(curves, calendar, candidates)
    if job.window and len(curves) == len(job.columns.target):
        has_monthday = any(not each.days.region for each in effects.shared)
        effects = replace(effects, calendar=replace(effects.calendar, shows_monthday=has_monthday))
    if not job.window or step.length not in (DAY, WEEK):
        return effects
    continued = [name for name in curves if name in job.columns.features]
    differences = [each for name in continued for each in _differences(samples[name], effects, name, candidates)]
    return replace(effects, differences=differences, week=usual_season(step) if step.length == DAY else 1)


def _shared(curves: Mapping[str, PooledCurve], calendar: CalendarInputs, candidates: Sequence[SpecialDays]) -> Effects:
    """Return the effects that all series share. No date says which end of a week it names, so both ends are tried."""
    namings = [calendar]
    if calendar.days > 1 and calendar.months != 1:
        namings.append(replace(calendar, by_end=not calendar.by_end))
    tried = [{name: EffectSearch(curve, each, candidates) for name, curve in curves.items()} for each in namings]
    best = int(np.argmin([round(sum(search.run() for search in each.values()), 3) for each in tried]))
    return Effects(namings[best], [each for name, search in tried[best].items() for each in search.effects(name)])


def _candidates(job: Job, calendar: CalendarInputs) -> list[SpecialDays]:
    found = [each for region in job.columns.holidays for each in days.around_holidays(region)]
    if calendar.days >= 28:
        return found
    if "monthday" in job.columns.calendar:
        found += days.of_month()
    return found + [replace(each, workdays=True) for each in found]


def _differences(
    rows: TargetRows, effects: Effects, target: str, candidates: Sequence[SpecialDays]
) -> Iterator[OwnEffect]:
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
    noises = np.square(excess).sum(1) / (np.square(usual).sum(1) + 1e-30)
    oddness = np.abs(np.nan_to_num(rows.centred_inputs()[kept]))
    periods = calendar.periods(dates.max() - np.arange(values.shape[1]) * calendar.days)

    # Single holidays come first, and "any holiday" last.
    near = [each for each in candidates if each.region and each.distance <= 1 and each.first == each.last]
    tried = [each for each in near if not each.workdays]
    tried += [each.days for each in effects.shared if each.target == target]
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
        by_chance = np.mean(noises[has_both]) * 2 / marks.sum()  # Few counts can repeat themselves by luck.
        lasting, passing = np.mean(odd * even), max(np.mean((odd - even) ** 2) / 2, by_chance)
        if lasting < max(_LEAST_DIFFERENCE**2, passing * (1 + 30 / (len(odd) - 1))):
            continue
        # Where an input such as a promotion is unusual on these days, the networks would add its effect once more.
        if not (oddness[marks[back[kept]]].mean(0) > _ODD_INPUT * oddness.mean(0)).any():
            is_taken, count = is_taken | marks, count + 1
            yield OwnEffect(target, each, round(float(lasting / (lasting + passing)), 2))
