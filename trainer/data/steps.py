"""This module finds the zone and the step of a job's times: from the job where it says, or else from the times."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainer import limits
from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import DAY, HOUR, MILLION, WEEK
from trainer.data import schedule
from trainer.data.partition import sketch
from trainer.data.schedule import Cycle, Monthly, Schedule, first_day, month_of
from trainer.data.timeline import NO_ZONE, Step
from trainer.errors import InputError
from trainer.formats.values.times import format_of_numbers
from trainer.formats.values.zones import Offsets, Zone, fitting_zone, offset_name

_ADD_ROWS = "add rows for the future times, with the target left empty"
_STEADY = 6  # It takes about this many times to show a step.


@dataclass(frozen=True)
class StepChange:
    """A StepChange says that the rows keep the step `after` from `time` on, and kept another before."""

    time: int
    before: Step
    after: Step

    def describe(self, shown_by: Step) -> str:
        """Return the change as a message begins."""
        return f"The data's step changes from {self.before} to {self.after} before {shown_by.show(self.time)}"


def last_change(series: Array, times: Array, dated: bool) -> StepChange | None:
    """Return the last change of step in rows that are ordered by series and time, or None if there is none."""
    same = series[1:] == series[:-1]
    order = np.argsort(times[:-1][same], kind="stable")
    starts, distances = times[:-1][same][order], np.diff(times)[same][order]

    def step_before(stop: int) -> tuple[Step, Array] | None:
        """Return the step that most of the rows just before this one keep, and which of all rows keep it."""
        latest = starts[:stop][sketch.run_starts(starts[:stop])][-_STEADY:]
        if len(latest) < _STEADY:
            return None
        recent = slice(int(starts.searchsorted(latest[0])), stop)
        step = Step.most_common(Counter(distances[recent].tolist()), dated)
        keep = np.abs(distances - step.length) <= step.slack
        return (step, keep) if keep[recent].mean() > 0.6 else None

    if not (new := step_before(len(starts))):
        return None
    after, keep = new
    first = len(keep) - 1 - int(np.where(keep, 1, -1)[::-1].cumsum().argmax())  # from which most rows keep it
    first = int(starts.searchsorted(starts[first]))
    if starts[first] == starts[-1] or not (old := step_before(first)):
        return None
    before, kept = old
    differ = max(before.length, after.length) >= 1.4 * min(before.length, after.length)
    is_lasting = kept[:first].mean() > 0.25 and keep[:first].mean() < 0.05 and kept[first:].mean() < 0.05
    second = starts[starts.searchsorted(starts[first], "right")]  # the first may close the last of the old steps
    return StepChange(int(second), before, after) if differ and is_lasting else None


def _zone_of(offsets: Offsets, trained: Zone) -> tuple[Zone, bool, str]:
    """Return the zone of times that have offsets, whether it fits them all, and a remark for the log."""
    if not (zone := fitting_zone(offsets, trained.name)):
        spans = offsets["spans"]
        names = ", ".join(map(offset_name, np.unique(spans[:, 0]).tolist()[:6]))
        # By the easternmost clock, every zone's midnight is on its own day.
        midnights = not ((spans[:, 1:] + spans[:, :1]) % DAY).any()
        zone = Zone.named(offset_name(int(spans[:, 0].max())) if midnights else "UTC")
        return zone, False, f"No one zone has the times' offsets ({names}), so they are shown in {zone.name}"
    if zone.is_offset and np.ptp(offsets["spans"][:, 1:]) < schedule.YEAR:
        return zone, True, f"Forecasts keep the times' offset, {zone.name}, and know of no daylight saving"
    if zone.is_offset or zone.name in (*offsets["zones"], trained.name, "UTC"):
        return zone, True, ""
    return zone, True, f"The times' offsets are those of {zone.name}, whose clocks the forecasts follow"


@dataclass(frozen=True)
class StepFinder:
    """A StepFinder works out the step from the data's latest distinct times. `trained` is a stored model's step."""

    times: Array
    dated: bool
    zone: Zone = NO_ZONE
    holidays: Sequence[str] = ()
    trained: Step | None = None
    zone_fits: bool = True
    remark: str = ""  # on a zone that was told from offsets

    @classmethod
    def of(cls, job: Job, times: sketch.Sketch, dated: bool, trained: Step | None) -> "StepFinder":
        """Return a finder for these times. Refuse times that are not of the kind that the job or the model needs."""
        latest = sketch.latest(times)
        if trained and trained.dated != dated:
            was, now = ("numbers", "dates") if dated else ("dates", "numbers")
            raise InputError(f"The model was trained on times that are {was}, and these are {now}.")
        if not dated and job.columns.time:
            if job.window and not trained and not job.data.time_format and like_weeks(latest):
                raise InputError(
                    f"The times, such as {latest[-1] // MILLION}, look like a year and a week. Set data.time_format to "
                    "'%G%V' if they are ISO weeks, or to number if they are a count."
                )
            spelt = format_of_numbers((int(times["bins"][0]) << times["shift"]) / MILLION, latest[-1] / MILLION)
            if job.window and not trained and not job.data.time_format and spelt == "excel":
                raise InputError(
                    f"The times, such as {latest[-1] // MILLION}, look like a spreadsheet's serial dates. Set "
                    "data.time_format to excel if they are, or to number if they are a count."
                )
            if key := job.columns.from_time or (job.data.timezone and "data.timezone"):
                raise InputError(f"{key} needs dates, and the times are numbers. Remove it, or set data.time_format.")
        zone, fits, remark = Zone.named(job.data.timezone if dated else None), True, ""
        if not zone and times["offsets"]:
            zone, fits, remark = _zone_of(times["offsets"], trained.zone if trained else NO_ZONE)
        return cls(latest, dated, zone, job.columns.holidays, trained, fits, remark)

    def follows_observed(self, job: Job, sample: Counter[int]) -> bool:
        """Return whether the steps are the observed times. `sample` has the distances within a few series.

        That is so under `window.step: observed`. It is also so if the job masks absent steps and the data has regular
        closures, such as weekends, since masking must not add steps there.
        """
        if not job.window or not job.columns.time or job.window.step == "observed":
            return bool(job.window and job.window.step)
        if not job.masks or job.data.gaps == "fill":
            return False
        if self.trained:
            return bool(self.trained.schedule and not self.trained.months)
        step = Step.given(job.window.step, self.dated) if job.window.step else Step.most_common(sample, self.dated)
        return bool(self.closures(step))

    def given(self, job: Job, observed: Array | None, last_target: int) -> Step | None:
        """Return the step, or None if the distances between the rows must decide it."""
        if not job.window or not job.columns.time:
            return Step(MILLION, self.dated, zone=self.zone, by_clock=bool(self.zone))
        if observed is not None:
            found = replace(self, times=observed).observed()
            return found if job.window.step == "observed" else _with_absent_times(found, last_target)
        step = Step.given(job.window.step, self.dated) if job.window.step else self.trained
        step = step and self.regular(step)
        return replace(step, caveat="") if step and job.data.gaps == "fill" and not step.months else step

    def off_step(self, times: Array, rows: Array) -> Array:
        """Return the times that break the data's schedule, and have at most half the rows of the steps around them.

        They are no steps, since one series that opens on a Sunday must not put a hole into every other's week.
        """
        step = replace(self, times=times).observed()
        rule = self.trained.schedule if self.trained and self.trained.schedule else step.schedule
        if not rule or len(times) < 2 or (times[-1] - times[0]) // rule.spacing > limits.OBSERVED_TIMES:
            return times[:0]
        is_extra = np.isin(times, schedule.exceptions(rule, step.clocks, times)[1])
        if is_extra.all():
            return times[:0]
        around = np.interp(times[is_extra], times[~is_extra], rows[~is_extra])
        return np.asarray(times[is_extra][rows[is_extra] <= around / 2])

    def most_common(self, distances: Counter[int]) -> Step:
        """Return the regular step that most of these distances have."""
        return self.regular(Step.most_common(distances, self.dated))

    def regular(self, step: Step) -> Step:
        """Complete a step of a fixed length, or of calendar months, with its zone and any caveat."""
        if not self.dated:
            return step
        whole_days = bool(step.months) or step.length % DAY == 0
        by_clock = self._by_clock(DAY if whole_days else step.length, whole_days)
        step = Step(step.length, True, step.months, zone=self.zone, by_clock=by_clock)
        if step.months:
            return self._monthly(step)
        change = last_change(np.zeros(len(self.times)), self.times, self.dated)
        if change and change.before.length == step.length:
            caveat = (
                f"{change.describe(step)}, and forecasts go on at every {step} all the same. To follow the new step, "
                f"train with window.step: {change.after} and split.start: {step.show(change.time)}."
            )
            return replace(step, caveat=caveat)
        if closed := self.closures(step):
            cause = f"The data has no rows at some times of each {'week' if isinstance(closed, Cycle) else 'month'}"
            if closed.spacing > 3 * WEEK:
                cause = "The data's periods differ in length"
            caveat = (
                f"{cause}, and "
                f"forecasts go on at every {step} all the same. To skip those times, train with window.step: observed."
            )
            return replace(step, caveat=caveat)
        return step

    def observed(self) -> Step:
        """Return the step that goes along the observed times. `times` must be all the times that the data has."""
        usual = self._usual()
        step = Step(usual, self.dated, observed=self.times, zone=self.zone, by_clock=self._by_clock(DAY, True))
        if not (rule := self._schedule(step, usual)):
            caveat = (
                f"The times after {step.show(int(self.times[-1]))} cannot be told from the earlier ones, so they are "
                f"left empty, and their calendar inputs are guesses. To date the forecasts, {_ADD_ROWS}."
            )
            return replace(step, caveat=caveat)
        return replace(step, schedule=rule, caveat=self._exceptions(step, rule))

    def closures(self, step: Step) -> Schedule | None:
        """Return the data's schedule if it leaves out the same steps again and again, and otherwise None."""
        if not self.dated or step.months or self.times[-1] - self.times[0] < 18 * DAY:
            return None
        clocks = self.zone if self._by_clock(DAY, True) else NO_ZONE
        usual = self._usual()
        rule = schedule.fit(self.times, usual, clocks, self.holidays)
        # Series that take turns, one on Mondays and one on Thursdays, have a longer step than their schedule.
        if not rule or not 0.7 * usual <= step.length <= 1.25 * rule.spacing:
            return None
        if rule.is_even and (isinstance(rule, Cycle) or step.follows(self.times).all()):
            return None
        recent = schedule.last_weeks(self.times)
        absent, extra = map(len, schedule.exceptions(rule, clocks, recent))
        closed = (recent[-1] - recent[0]) // usual + 1 - (len(recent) + absent - extra)
        return rule if extra <= 0.2 * max(closed, 0) else None

    def _usual(self) -> int:
        """Return the commonest distance between the times."""
        return Step.most_common(sketch.distances(np.zeros(len(self.times)), self.times), self.dated).length

    def _by_clock(self, period: int, usually: bool) -> bool:
        """Return whether the times keep their places in this period by the zone's clocks, rather than by UTC."""
        if not self.zone or period <= HOUR or DAY % period:
            return False
        times = self.times[-100_000:]
        by_clock, by_utc = (len(np.unique(each % period)) for each in (self.zone.nominal(times), times))
        if by_clock != by_utc and len(np.unique(self.zone.offsets_at(times))) > 1:
            return by_clock < by_utc
        return self.trained.by_clock if self.trained and self.trained.zone == self.zone else usually

    def _schedule(self, step: Step, usual: int) -> Schedule | None:
        if not self.dated:
            even = len(self.times) > 2 and (np.diff(self.times[-1000:]) == usual).all()
            return Cycle(usual, (int(self.times[-1] % usual),)) if even else None
        known = self.trained and self.trained.schedule
        few = len(self.times) < 24 or self.times[-1] - self.times[0] < 13 * WEEK
        if known and few and len(schedule.exceptions(known, step.clocks, self.times)[1]) <= 0.1 * len(self.times):
            return known
        return schedule.fit(self.times, usual, step.clocks, self.holidays)

    def _monthly(self, step: Step) -> Step:
        """Complete a step of months with the day of the month that the times fall on."""
        local = step.clocks.nominal(self.times)
        months = month_of(local)
        days, is_last = local // DAY - first_day(months) + 1, month_of(local + DAY) != months
        late = days[(days >= 28) & (~is_last | (days == 31))]
        day = int(np.bincount(late).argmax()) if len(late) else self.trained.day if self.trained else 31
        step = replace(step, day=day)
        one_a_step = len(local) < 2 or np.diff(local).min() > step.length / 2
        taken = day if day >= days[-1] else 31
        if not one_a_step and is_last[-1] and (late[late >= days[-1]] != taken).any():
            caveat = (
                f"The series fall on different days of the month, and those that end on {step.show(self.times[-1])} "
                f"are all taken to fall on day {taken}. Predict the others from files of their own."
            )
            return replace(step, caveat=caveat)
        rule = self._schedule(step, step.length) if one_a_step else None
        if isinstance(rule, Monthly) and rule.roll and rule.is_even:
            return replace(step, schedule=rule, caveat=self._exceptions(step, rule))
        if one_a_step and len(np.unique(np.where(is_last, day, days)[-12:])) > 2:
            caveat = "The times fall on no one day of the month, and forecasts keep the day of the last"
            return replace(step, caveat=f"{caveat}. For others, set window.step: observed and {_ADD_ROWS}.")
        return step

    def _exceptions(self, step: Step, rule: Schedule) -> str:
        """Return a caveat if some of the last year's times break the schedule, and otherwise an empty text."""
        off = np.union1d(*schedule.exceptions(rule, step.clocks, schedule.last_year(self.times)))
        if not len(off) and isinstance(rule, Cycle) and rule.period == schedule.FISCAL_YEAR and not rule.is_even:
            return (
                "The times of the forecasts continue a fiscal year of 52 weeks, since the data shows none of 53. "
                f"If a 53rd week comes within the horizon, {_ADD_ROWS}."
            )
        if not len(off):
            return ""
        rows = _ADD_ROWS if step.observed is not None else f"set window.step: observed and {_ADD_ROWS}"
        calendar = "" if self.holidays else "name a market or country under columns.holidays, or "
        return (
            f"The times of the forecasts continue the data's pattern, which {len(off):,} of its recent times break, "
            f"such as {step.show(int(off[-1]))}. If more will, {calendar}{rows}."
        )


def _with_absent_times(step: Step, last_target: int) -> Step:
    """Return the step with the scheduled times that no series has, so that they are masked and not skipped.

    None is added after `last_target`, since the rows for the future say which times it has.
    """
    times = step.observed
    assert times is not None
    if not step.schedule or (times[-1] - times[0]) // step.schedule.spacing > limits.OBSERVED_TIMES:
        return step
    planned = schedule.instants(step.schedule, step.clocks, int(times[0]), max(last_target, int(times[0])))
    return replace(step, observed=np.union1d(times, planned))


def sampled_step(series: Array, times: Array, dated: bool, zone: Zone = NO_ZONE) -> Step:
    """Return the step of some rows, given a number for each row's series. With regular closures, it is observed."""
    order = np.lexsort((times, series))
    distances = sketch.distances(series[order], times[order])
    del distances[0]
    finder = StepFinder(np.unique(times), dated, zone)
    step = finder.most_common(distances)
    return finder.observed() if finder.closures(step) else step


def like_weeks(times: Array) -> bool:
    """Return whether these sorted, distinct numbers are years and weeks, such as 202052, rather than a count."""
    years, weeks = np.divmod(times / MILLION, 100)
    fit = (years >= 1900) & (years <= 2100) & (weeks >= 1) & (weeks <= 53) & (times % MILLION == 0)
    return bool(fit.all() and len(times) > 4 and weeks.max() > 12)
