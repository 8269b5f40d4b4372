"""This module finds the special days that matter to a curve, and measures their effects.

The curve is regressed on its controls. Then special days join the regression one by one, for as long as the best of
them is beyond chance and has repeated itself.
"""

from collections.abc import Sequence

import numpy as np

from trainer.codec import Array
from trainer.features.calendar import CalendarInputs
from trainer.features.effects import Effect
from trainer.features.effects.curve import PooledCurve
from trainer.features.effects.days import SpecialDays

_TRIES, _FEWEST_SPARE = 150, 12  # the most candidates to try, and the steps that must be left to measure the noise
_LEAST_NOISE, _LEAST_EFFECT = 0.005, 0.02  # as shares of the usual value
_OCCURRENCE_DAYS = 35  # Days that are this near to each other belong to one occurrence.


class EffectSearch:
    """An EffectSearch adds the best of the candidates to one curve's regression, one after another."""

    def __init__(self, curve: PooledCurve, calendar: CalendarInputs, candidates: Sequence[SpecialDays]) -> None:
        self._curve, self._candidates, self._periods = curve, candidates, calendar.periods(curve.days)
        self._chosen: list[SpecialDays] = []
        errors = _unexplained(curve.logs, curve.controls)
        errors = errors.clip(*np.quantile(errors, [0.05, 0.95]))
        self._carry = np.clip(errors[1:] @ errors[:-1] / (errors @ errors + 1e-12), 0, 0.9)

    def _fresh(self, values: Array) -> Array:
        """Return what is new in each row: the errors of a heat wave or a slump last, and must count only once."""
        return np.concatenate([values[:1] * np.sqrt(1 - self._carry**2), values[1:] - self._carry * values[:-1]])

    def _counts(self, candidates: Sequence[SpecialDays]) -> Array:
        return np.stack([each.count(*self._periods) for each in candidates], 1, dtype=float)

    def run(self) -> float:
        """Choose the special days, and return how badly the result fits, with the cost of each choice."""
        curve, controls = self._curve, self._fresh(self._curve.controls)
        errors = _unexplained(self._fresh(curve.logs), controls)
        columns = _unexplained(self._fresh(self._counts(self._candidates)), controls)
        costs, sizes = np.array([_cost(each) for each in self._candidates]), np.square(columns).sum(0)
        spare, basis = len(errors) - np.linalg.matrix_rank(controls), np.zeros((len(errors), 0))
        for _ in range(_TRIES):
            if spare - len(self._chosen) <= _FEWEST_SPARE:
                break
            gains = np.square(errors @ columns) / np.where(sizes > 0.05, sizes, np.inf)
            noises = np.maximum((errors @ errors - gains) / (spare - len(self._chosen) - 1), _LEAST_NOISE**2)
            best = int(np.argmax((gains / noises - costs).round(3)))  # so that no rounding decides a tie
            if gains[best] / noises[best] < costs[best]:
                break
            column = _unit(columns[:, best] - basis @ (columns[:, best] @ basis))
            if self._holds(self._candidates[best], column, errors / np.sqrt(noises[best])):
                self._chosen.append(self._candidates[best])
                errors, basis = errors - column * (column @ errors), np.column_stack([basis, column])
                sizes -= np.square(column @ columns)
            sizes[best] = 0
        return float(spare * np.log(errors @ errors + len(errors) * _LEAST_NOISE**2) + sum(map(_cost, self._chosen)))

    def _holds(self, days: SpecialDays, column: Array, errors: Array) -> bool:
        """Say whether an effect shows without its strongest occurrence. `errors` are in units of the noise.

        One that rests on few values must also stand out from the worst ordinary days, such as those of a storm.
        """
        effect, dates = column @ errors, self._curve.days
        worst = np.quantile(np.abs(errors - effect * column), 0.98)
        others = np.abs(dates - dates[np.argmax(column * errors * effect)]) > _OCCURRENCE_DAYS
        if (share := column[others] @ column[others]) < 0.2:
            return bool(days.region and days.distance <= 1 and abs(effect) > 2.3 * worst)
        shown = column[others] @ errors[others] * np.sign(effect)
        needed = max(1.5 * worst, 2) if days.first == days.last and days.distance > 1 else 2
        return bool(shown > needed * np.sqrt(share) and shown > share * abs(effect) / 3)

    def effects(self, target: str) -> list[Effect]:
        """Return the effects of the chosen days, from a regression in which far-out days count less."""
        if not self._chosen:
            return []
        curve, counts, size = self._curve, self._counts(self._chosen), len(self._chosen)
        design = np.hstack([counts, curve.controls])
        inputs, logs, roots = self._fresh(design), self._fresh(curve.logs), np.ones(len(design))
        for _ in range(6):
            fitted = np.linalg.lstsq(inputs * roots[:, None], logs * roots, 1e-9)[0]
            errors = np.abs(logs - inputs @ fitted)
            roots = np.sqrt(np.minimum(3 * (np.median(errors) + _LEAST_NOISE) / (errors + 1e-12), 1))
        # Each hour's own part of an effect is kept as far as it stands out from the noise.
        solver = np.linalg.pinv(design, 1e-9)
        hourly = solver @ curve.hourly
        noises = np.square(solver[:size]).sum(1) * np.square(curve.hourly - design @ hourly).mean()
        kept = np.maximum(1 - 2 * noises / (np.square(hourly[:size]).mean(1) + 1e-12), 0)
        found = (fitted[:size, None] + kept[:, None] * hourly[:size]).round(3)
        matters = np.abs(found).max(1) * counts.max(0) >= _LEAST_EFFECT
        return [Effect(target, self._chosen[place], found[place].tolist()) for place in np.flatnonzero(matters)]


def _unexplained(values: Array, controls: Array) -> Array:
    """Return the residuals of a least-squares regression on the controls."""
    return np.asarray(values - controls @ (np.linalg.pinv(controls, 1e-9) @ values))


def _unit(vector: Array) -> Array:
    return np.asarray(vector / np.linalg.norm(vector))


def _cost(days: SpecialDays) -> float:
    """Return the squared t statistic that these days need. It is higher for kinds of which there are more to try."""
    if days.region:
        cost = 9 + 3 * min(days.distance, 2) + 0.2 * days.distance
    else:
        cost = (14 if days.event.startswith("day ") else 16) + 2 * min(days.distance, 1)
    return cost + 1 if days.workdays else cost
