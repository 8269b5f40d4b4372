"""This module chooses a backtest's origins, and splits the rows at each. An origin is the last time that is known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from trainer.config import Files, Job
from trainer.config.times import DAY, HOUR, parse_duration, parse_number
from trainer.data.examples import window_of
from trainer.data.partitioned import Partitioned
from trainer.data.prepare import resolve_split
from trainer.data.split import Split, moment_of
from trainer.data.timeline import LATEST
from trainer.errors import InputError

_MOST_ORIGINS = 10_000


class Plan(TypedDict):
    """A Plan holds the arguments of a backtest that decide its origins, and at which of them a model is trained."""

    origins: int
    every: str | None
    fit_once: bool
    at: NotRequired[list[str]]  # the origins' times, in place of `origins` and `every`
    refit_every: NotRequired[int]


def plan_of(origins: int | None, every: str | None, fit_once: bool, at: Sequence[str], refit_every: int | None) -> Plan:
    """Return the plan that these arguments make. One that contradicts itself is refused."""
    if bool(at) == (origins is not None) or (at and every):
        raise InputError("Name the origins either with --origins N and perhaps --every, or with --at TIME,TIME.")
    if refit_every is not None and (fit_once or refit_every < 1):
        raise InputError("Give --refit-every a number from 1 on, and leave out --fit-once.")
    plan = Plan(origins=len(at) if origins is None else origins, every=every, fit_once=fit_once)
    if at:
        plan["at"] = [each.strip() for each in at]
    if refit_every:
        plan["refit_every"] = refit_every
    return plan


def check(job: Job, plan: Plan) -> None:
    """Refuse a plan that cannot work, before any data is read."""
    count, every = plan["origins"], plan["every"]
    if not 1 <= count <= _MOST_ORIGINS:
        raise InputError(f"--origins is {count}; give from 1 to {_MOST_ORIGINS:,}.")
    if not job.columns.time:
        raise InputError("A backtest needs columns.time; name the column that holds the time.")
    if isinstance(job.split.validation, Files) or isinstance(job.split.test, Files):
        raise InputError("A backtest splits by time; give split.validation and split.test as durations or shares.")
    if every is not None and not parse_duration(every) and (parse_number(every) or 0) <= 0:
        raise InputError(f"--every {every} is no duration; write it like 28d, 3mo or 14steps.")


class Origins:
    """Origins holds the times that a backtest forecasts from, and gives the splits for each.

    A job that forecasts nothing ahead is scored on the rows from one origin to the next.
    """

    def __init__(self, job: Job, data: Partitioned, plan: Plan) -> None:
        self.plan, count, every = plan, plan["origins"], plan["every"]
        self._job, self._data, self._window = job, data, window_of(job)
        self._split = split = resolve_split(job, data)
        last = data.last_time
        if last >= split.end:
            last = self._shift(last, -self._between(split.end, last))
            last = last if last < split.end else self._shift(last, -1)
        self._last = last
        self.times = self._named(plan["at"]) if "at" in plan else self._evenly(count, self._steps_apart(every, last))
        self._validation_steps = self._between(split.validation_from, min(split.test_from, self._shift(last, 1)))

    def fitted_at(self, number: int) -> int:
        """Return the number of the origin at which the model for this one is trained. Both count from 1."""
        every = self.plan.get("refit_every", _MOST_ORIGINS + 1 if self.plan["fit_once"] else 1)
        return number - (number - 1) % every

    def _evenly(self, count: int, apart: int) -> list[int]:
        """Return evenly spaced origins. If whole days apart, they keep the local time of day of the data's end."""
        step, last, reach = self._data.step, self._last, self._window.reach if self._window.lead else apart
        days, latest = round(apart * step.length / DAY), self._shift(last, -reach)
        slack = HOUR if str(self.plan["every"]).endswith(("d", "w")) else 0  # for a change of the clocks
        is_daily = abs(apart * step.length - days * DAY) <= slack
        if not (step.dated and days and is_daily and step.length < DAY and step.observed is None):
            return [self._shift(latest, -apart * back) for back in reversed(range(count))]
        local = step.zone.local(np.array([last]))
        first = int(-((step.zone.local(np.array([latest])) - local) // DAY)[0]) if self._window.lead else days
        first += bool(self._window.lead and step.zone.instants(local - first * DAY)[0] > latest)
        return sorted(
            self._on_step(each) for each in step.zone.instants(local - (first + days * np.arange(count)) * DAY)
        )

    def _named(self, texts: list[str]) -> list[int]:
        """Return the origins that `--at` names, each moved back onto a step."""
        step, times = self._data.step, []
        latest = self._shift(self._last, -max(self._window.reach, 1))
        for text in texts:
            times.append(self._on_step(moment_of("--at", text, self._last + 1, step)))
            if times[-1] > latest:
                raise InputError(
                    f"--at {text} is too late: the last origin whose forecast can be scored is {step.show(latest)}."
                )
        return sorted(set(times))

    def _on_step(self, time: int) -> int:
        """Return the last of the data's steps that is not after this time."""
        near = self._shift(self._last, -self._between(time, self._last))
        steps = [self._shift(near, each) for each in (-1, 0, 1)]
        return max(each for each in steps if each <= time + self._data.step.slack or each == steps[0])

    def _shift(self, time: int, steps: int) -> int:
        return int(self._data.step.shift(np.array([time]), steps)[0])

    def _between(self, earlier: int, later: int) -> int:
        return int(self._data.step.between(np.array([min(earlier, later)]), np.array([later]))[0])

    def _steps_apart(self, every: str | None, last: int) -> int:
        step = self._data.step
        if every is None and self._window.lead:
            return self._window.horizon
        if every is None and self._split.test_from == LATEST:
            raise InputError("Say how far apart the origins are, as in --every 1y.")
        if every is None:
            return self._between(self._split.test_from, last) + 1
        number = parse_number(every)
        if number and not step.dated:
            earlier = last - number
        else:
            earlier = moment_of("--every", f"{every}steps" if number else every, last + 1, step) - 1
        return max(self._between(earlier, last), 1)

    def learning(self, origin: int) -> Split:
        """Return the split to train with at an origin. Validation ends there, and no later row is in any part."""
        given = self._job.split
        is_a_time = isinstance(given.validation, str) and not parse_duration(given.validation)
        validation = f"{self._validation_steps}steps" if is_a_time else given.validation
        split = given.model_copy(update={"validation": validation, "test": 0.0, "end": None})
        job, data = self._job.model_copy(update={"split": split}), replace(self._data, last_divided=origin)
        return replace(resolve_split(job, data), end=origin + 1)

    def testing(self, origin: int) -> Split:
        """Return the same split with a test part, which holds the rows that are forecast from this origin."""
        first = self._shift(origin, self._window.lead - 1) + 1 if self._window.lead > 1 else origin + 1
        following = next((each for each in self.times if each > origin), self._last)
        end = (self._shift(origin, self._window.reach) if self._window.lead else following) + self._data.step.slack + 1
        return replace(self.learning(origin), test_from=first, end=end)
