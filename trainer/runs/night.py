"""A night asks three questions before a forecast goes out, and gathers all that is found, at whichever stage.

Did everything arrive, once, under the usual ids? Are the new values plausible? Has the forecast moved more than they
explain? What is new is all that came after the last issue, or after a refusal that still stands.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from trainer.cluster.team import Team
from trainer.config.times import DAY, MILLION
from trainer.data.examples import window_of
from trainer.data.findings import Decisions, Finding
from trainer.data.prepare import Prepared
from trainer.data.tables import show_id
from trainer.errors import InputError
from trainer.forecasts.origins import data_end
from trainer.monitoring import log
from trainer.runs import revisions
from trainer.runs.archive import Archive, StoredForecast, name_of
from trainer.runs.newest import Check
from trainer.runs.revisions import Moved, Revisions
from trainer.runs.slices import Origin, Slices
from trainer.runs.trained import Trained
from trainer.words import first_few

_RECENT_ISSUES = 15


class Night:
    """A Night checks the data that a model is about to forecast from. All workers make one at once."""

    def __init__(self, trained: Trained, prepared: Prepared, team: Team) -> None:
        self._trained, self._prepared, self._team = trained, prepared, team
        self._archive, self._origin = Archive(trained.run.output), data_end(prepared)
        self._decisions = prepared.listing.decisions
        self._since = team.from_chief(self._newest_after)
        self._check = Check(prepared, self._since, team)

    @cached_property
    def _stored(self) -> list[StoredForecast]:
        return self._archive.origins(self._prepared.step)

    @cached_property
    def _before(self) -> StoredForecast | None:
        """The last issue from an earlier origin."""
        name = name_of(self._origin, self._prepared.step)
        return next((each for each in reversed(self._stored) if each.origin < self._origin and each.name != name), None)

    def _newest_after(self) -> int:
        """Return the time of the last issue, but at least a step and a day ago, and at most a short while."""
        step, origin = self._prepared.step, self._origin
        before = int(step.shift(np.array([origin]), -1)[0])
        last_issue = self._before.origin if self._before else self._trained.last_time
        since = min(last_issue, before, origin - DAY if step.dated else origin)
        refused_after = self._decisions.refused_after
        return min(max(since, step.lately(origin)), origin if refused_after is None else refused_after)

    @cached_property
    def findings(self) -> list[Finding]:
        """What is odd about the new rows, beside what was found while they were read. Only the chief may ask."""
        return [*self._check.findings(), *self._not_moving()]

    def warnings(self, moved: Moved) -> list[str]:
        """Log the findings, and return them with the new ones of the data path. Only the chief may ask."""
        found = [each.text for each in (*self.findings, *self._moved(moved))]
        for text in found:
            log.warning(text)
        since = self._since if self._before else min(self._since, self._prepared.step.lately(self._origin))
        return [each.text for each in self._prepared.findings if each.time > since] + found

    def decide(self, force: bool) -> list[str]:
        """Refuse broken rows or, if forced, accept them for good. Return what was accepted. All workers call it."""
        return self._team.from_chief(lambda: self._decide(force))

    def _decide(self, force: bool) -> list[str]:
        broken, decisions = [each for each in self.findings if each.refuses], self._decisions
        if broken and not force:
            self._store(replace(decisions, refused_after=self._since))
            standing = f" The forecast from {self._stored[-1].name} still stands." if self._stored else ""
            raise InputError(
                f"No forecast is issued, since the newest data looks broken. {' '.join(each.text for each in broken)}"
                f"{standing} Correct or remove those rows. If they are right, accept them with --force."
            )
        self._store(Decisions(None, (*decisions.accepted, *(each.refuses for each in broken if each.refuses))))
        accepted = [f"Accepted by --force: {each.text}" for each in broken]
        for text in accepted:
            log.warning(text)
        return accepted

    def _store(self, decisions: Decisions) -> None:
        if decisions != self._decisions:
            decisions.store(self._archive.output)

    def _not_moving(self) -> Iterator[Finding]:
        """Yield a finding if the data ends too early: before the last issue, or although the next rows are due."""
        step, origin, files = self._prepared.step, self._origin, self._prepared.listing.files
        end, steps_due = step.show(origin), self._check.steps_until_due()
        empty = self._prepared.partitioned.empty_files
        newest = max(file.modified for file in files if file.url not in empty)
        just_come = [file.url for file in files if file.url in empty and file.modified >= newest]
        if len(just_come) >= steps_due:
            yield Finding(f"{first_few(just_come)}: there are no rows, so the data still ends at {end}.")
            return
        if not self._stored:
            return
        last, due = self._stored[-1], step.shift(np.array([origin]), steps_due)[0] - origin
        gaps = np.diff([each.origin for each in self._stored[-_RECENT_ISSUES:]])
        usual = (np.median(gaps) if len(gaps) else max(step.length, DAY)) if step.dated else DAY
        is_late = (time.time() - last.entry.modified) * MILLION > max(due if step.dated else 0, usual) - usual / 2
        come = [file.url for file in reversed(files) if file.modified > last.entry.modified]
        despite = f" Nothing newer is in {first_few(come)}." if come else ""
        if last.name == name_of(origin, step):
            if is_late:
                yield Finding(f"The data is stale: it still ends at {end}, as it did at the last issue.{despite}")
        elif last.origin > origin:
            yield Finding(f"The data ends at {end}, before the last issued origin, {last.name}.")
        elif is_late and step.dated and len(gaps) > 1 and origin - last.origin < 0.75 * gaps.min():
            yield Finding(f"The data ends at {end}, so less than usual has come since the last issue.{despite}")

    def revisions(self) -> Revisions | None:
        """Return what compares new forecasts with the last issue's, if they share any time. All workers call it."""
        if not (listed := self._team.from_chief(self._last_issue)):
            return None
        slices, before = Slices(self._archive, self._prepared.cache), Origin.from_json(listed)
        self._team.run("Cutting the last forecast", slices.tasks(before, before.bits))
        return Revisions(slices, before)

    def _last_issue(self) -> dict[str, Any] | None:
        job, step = self._prepared.job, self._prepared.step
        shares_from = step.shift(np.array([self._origin]), 1 - window_of(job).horizon)[0]
        if self._before and self._before.origin >= shares_from and not self._prepared.listing.plan:
            with suppress(InputError):  # Scoring names a damaged file.
                return Origin.read(self._before, self._prepared.partitioned.shard_bits)
        return None

    def _moved(self, moved: Moved) -> Iterator[Finding]:
        """Yield a finding if forecasts have moved more than the news explains."""
        if not self._before or not revisions.matters(moved):
            return
        _, series, then, now = moved["most"][0]
        names = ", ".join(show_id(each[1]) for each in moved["most"])
        whose = f" of {moved['count']:,} series, such as {names}," if series else ""
        column = self._check.input_that_moved(series)
        cause = f" The input that has moved most is {column!r}." if column else ""
        yield Finding(
            f"The forecast{whose} has moved far more since {self._before.name} than the new actual values "
            f"explain: from {then:.4g} to {now:.4g}, on average over the same times.{cause}"
        )
