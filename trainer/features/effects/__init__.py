"""The effects of special days are taken out of a target before any network sees it, and put back into the forecast.

So every kind of model has them, whatever validation held. No network finds a holiday in last year's values or in
yesterday's, so none repeats it on the wrong day. `days.py` lists the days, and `learning.py` finds those that matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.features.calendar import ALL_DAYS, CalendarInputs, operations, table_rows
from trainer.features.effects.days import SpecialDays

_TELLING = 0.15  # A day with a smaller factor, such as a closed one, tells nothing of ordinary days.
_CLOSED = 0.02  # A smaller factor counts as 0.
_NEAR_WEEKS = 3  # What is usual for a step comes from this many weeks on either side.


@dataclass(frozen=True)
class Effect:
    """An Effect is what each of some special days does to a target, in all series alike."""

    target: str
    days: SpecialDays
    logs: Sequence[float]  # the logarithm of the factor: one for each hour, or one for the whole day


@dataclass(frozen=True)
class OwnEffect:
    """An OwnEffect says that series differ on some special days, so that each must go by its own window."""

    target: str
    days: SpecialDays
    trust: float  # the share of a series' deviation on these days that repeats itself


@dataclass(frozen=True)
class Effects:
    """Effects give the factor by which the special days in a step multiply a target."""

    calendar: CalendarInputs = field(default_factory=CalendarInputs)
    shared: list[Effect] = field(default_factory=list)
    differences: list[OwnEffect] = field(default_factory=list)  # Of several in one step, the first counts.
    week: int = 1  # in steps

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Effects":
        """Restore what `asdict` gave."""
        shared = [Effect(**_with_days(each)) for each in stored.get("shared", ())]
        differences = [OwnEffect(**_with_days(each)) for each in stored.get("differences", ())]
        return cls(CalendarInputs(**stored.get("calendar", {})), shared, differences, stored.get("week", 1))

    @property
    def targets(self) -> set[str]:
        """The targets that any special day changes."""
        return {each.target for each in self.shared} | {each.target for each in self.differences}

    def factors(self, target: str, seconds: Any, xp: ModuleType = np, counted: Any = 1.0) -> Any:
        """Return the factor that all series share at each of these times. Holidays count where `counted` is 1."""
        (cast, take), local = operations(xp), self.calendar.local(seconds, xp)
        logs = cast(0 * local, xp.float32)
        for (name, of_holidays), (kinds, table) in self._tables.items():
            if name == target:
                hours = table.shape[1]
                places = cast(take(kinds, table_rows(local, xp)), xp.int64) * hours + local // 3600 % hours
                logs += take(table.ravel(), places) * (counted if of_holidays else 1)
        return xp.where(logs < np.log(_CLOSED), xp.zeros_like(logs), xp.exp(logs))

    def has_holiday(self, seconds: Array) -> bool:
        """Say whether a holiday changes any target at one of these times."""
        periods = self.calendar.periods(np.unique(self.calendar.local(seconds) // 86_400))
        special = [each.days for each in self.shared] + [each.days for each in self.differences]
        return any(each.region and each.count(*periods).any() for each in special)

    def differs(self, target: str, seconds: Any, xp: ModuleType = np) -> Any:
        """Return, for each time, the place of the target's OwnEffect that holds then, or else -1."""
        cast, take = operations(xp)
        return cast(take(self._differing[target], table_rows(self.calendar.local(seconds, xp), xp)), xp.int32)

    def factors_of_windows(self, target: str, seconds: Any, past: Any, tf: ModuleType, counted: Any) -> Any:
        """Return each window's factors, [example, span], as tensors. `past` is the target's, [example, length]."""
        factors = self.factors(target, seconds, tf, counted)
        if not any(each.target == target for each in self.differences):
            return factors
        places, length = self.differs(target, seconds, tf), past.shape[1]
        marks = tf.one_hot(places, len(self.differences))  # [example, span, difference]
        pairs = deviations(past, factors[:, :length], places[:, :length] < 0, self.week, tf)
        excess, usual = (tf.reduce_sum(each[..., None] * marks[:, :length], 1, keepdims=True) for each in pairs)
        own = tf.math.divide_no_nan(excess, usual) * [each.trust for each in self.differences]
        marks *= tf.where([bool(each.days.region) for each in self.differences], counted[:, None], 1.0)
        return tf.maximum(factors + tf.reduce_sum(marks * own, -1), 0)

    @cached_property
    def _tables(self) -> dict[tuple[str, bool], tuple[Array, Array]]:
        """The kind of each day, and the logarithms as [kind, hour or 1], by target and by whether of holidays."""
        groups: dict[tuple[str, bool], list[Effect]] = {}
        for each in self.shared:
            groups.setdefault((each.target, bool(each.days.region)), []).append(each)
        periods, tables = self.calendar.periods(ALL_DAYS), {}
        for key, effects in groups.items():
            counts = np.stack([each.days.count(*periods) for each in effects], 1)
            distinct, kinds = np.unique(counts, axis=0, return_inverse=True)
            tables[key] = kinds.astype(np.int32), (distinct @ [each.logs for each in effects]).astype(np.float32)
        return tables

    @cached_property
    def _differing(self) -> dict[str, Array]:
        """The place of each day's OwnEffect, or -1, by target."""
        tables = {name: np.full(len(ALL_DAYS), -1, np.int16) for name in self.targets}
        for place, each in reversed(list(enumerate(self.differences))):
            tables[each.target][each.days.count(*self.calendar.periods(ALL_DAYS)) > 0] = place
        return tables


def _with_days(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"days": SpecialDays(**stored["days"])}


def ordinary(values: Any, factors: Any, may_be_unknown: bool, xp: ModuleType = np) -> Any:
    """Return the values as on ordinary days. One that tells nothing of those becomes NaN if it may, or else stays."""
    divided = values / xp.maximum(factors, _TELLING)
    return xp.where(factors < _TELLING, np.nan if may_be_unknown else values, divided)


def deviations(values: Any, factors: Any, is_usual: Any, week: int, xp: ModuleType = np) -> tuple[Any, Any]:
    """Return how far each value of [series, step] is above what the shared factors expect, and what is usual then.

    The usual value is the mean at the same place in the weeks around, of the steps in `is_usual`. Where it or the
    value is unknown, both are 0.
    """
    cast, is_nan = operations(xp)[0], np.isnan if xp is np else xp.math.is_nan
    plain, reach = ordinary(values, factors, True, xp), _NEAR_WEEKS * week
    counts = is_usual & ~is_nan(plain)

    def sum_around(terms: Any) -> Any:
        padded = xp.pad(terms, [(0, 0), (reach, reach)])
        return sum(padded[:, at : at + terms.shape[1]] for at in range(0, 2 * reach + 1, week) if at != reach)

    usual = sum_around(xp.where(counts, plain, 0.0)) / xp.maximum(sum_around(cast(counts, xp.float32)), 1)
    is_known = ~is_nan(values) & (usual > 0)
    return xp.where(is_known, values - factors * usual, 0.0), xp.where(is_known, usual, 0.0)
