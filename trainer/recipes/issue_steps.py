"""This module holds the steps of `predict --issue`."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa

from trainer import codec, storage
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.config.times import DAY, MILLION
from trainer.data.examples import window_of
from trainer.data.groups import SERIES_LEVEL
from trainer.data.prepare import Prepared
from trainer.errors import InputError, RetryableError, ShardfitError
from trainer.forecasts import origins, predictions
from trainer.forecasts.predictions import Predictions
from trainer.forecasts.table import ByRole, ids_in, rows_at
from trainer.monitoring import forecasts, kube, log
from trainer.recipes.predict import Predicted, answering_run
from trainer.runs import archive_file, registry
from trainer.runs.archive import Archive, Outcome, name_of
from trainer.runs.archive_file import BASELINE, ORIGIN, VERSION, Issue
from trainer.runs.owner import own_output
from trainer.runs.pool import Tracked
from trainer.runs.records import Summary
from trainer.runs.run import Run
from trainer.runs.tracking import Tracking, open_from
from trainer.runs.trained import Trained
from trainer.scoring.baseline import simple_baselines

_LIVE_ORIGINS = 7  # The live scores cover this many origins whose horizon has passed, and all later ones.
_OUTCOMES = {
    "stored": "",
    "unchanged": " It was stored already.",
    "replaced": " It replaces an earlier one, which is kept under tracking/replaced.",
    "superseded": " Another run stored it from later files; this run's is kept under tracking/replaced.",
}


class Issued(TypedDict):
    """Issued is the result that `predict --issue` prints."""

    origin: str | float
    version: int
    run_id: str
    archive: str  # the stored file
    outcome: Outcome
    to: str | None
    rows: int
    series: int
    not_predicted: int
    ended: NotRequired[int]
    warnings: list[str]


def require_times(job: Job, command: str) -> None:
    """Refuse a job whose predictions are not for points in time."""
    if not (job.window and job.columns.time):
        raise InputError(
            f"{command} needs forecasts over time, and this job has no {'columns.time' if job.window else 'window'}. "
            "To write its predictions, use predict --to FILE."
        )


@contextlib.contextmanager
def reporting_failure(job: Job, pushgateway: str | None, team: Team) -> Iterator[None]:
    """Tell Kubernetes and Prometheus of a failure that a retry will not mend."""
    try:
        yield
    except Exception as error:
        if team.is_chief and not isinstance(error, RetryableError):
            kube.post_event("Failed", str(error), warning=True)
            if pushgateway:
                forecasts.push(pushgateway, job.name, None)
        raise


@contextlib.contextmanager
def in_service(job: Job, team: Team) -> Iterator[tuple[Trained, int]]:
    """Yield the model in service and its version. A training run may replace and prune it meanwhile."""
    require_times(job, "predict --issue")
    output = own_output(job)

    def choose() -> tuple[str, int]:
        while True:
            run_id, current = answering_run(job, None), registry.current(output)
            if current and current.run_id == run_id:
                return run_id, current.version

    run_id, version = team.from_chief(choose)
    run = Run(output, run_id)
    try:
        yield Trained.load(run), version
    except Exception as error:
        if not isinstance(error, RetryableError) and not storage.stat(storage.join(run.model_url(), registry.GRAPH)):
            raise RetryableError(f"The run {run_id} was pruned while it was forecasting. Run again.") from error
        raise


@dataclass
class Issuer:
    """An Issuer stores, scores and reports one forecast."""

    trained: Trained
    version: int
    prepared: Prepared
    started: float
    _issued: float = field(default=0, init=False)  # when the origin first had a forecast

    @property
    def _archive(self) -> Archive:
        return Archive(self.trained.run.output)

    @cached_property
    def _summary(self) -> Summary:
        return cast(Summary, self.trained.run.read("summary") or {})

    @cached_property
    def baseline(self) -> str:
        """The name of the simple forecast that is issued beside the model's."""
        simple = simple_baselines(self.prepared.shard(0), self.trained.preprocessing.classes)
        name = (self._summary.get("baseline") or {}).get("name", "")
        return name if name in simple else "last value" if "last value" in simple else next(iter(simple))

    def _interval(self) -> float:
        """Return the usual number of seconds between origins.

        It is the second longest recent gap, so that weekends count and one missed night does not.
        """
        step = self.prepared.step
        gaps = np.sort(np.diff([each.origin for each in self._archive.origins(step)[-15:]]))
        if not step.dated:
            return DAY / MILLION
        return float(gaps[-2] if len(gaps) > 1 else max(step.length, DAY, *gaps)) / MILLION

    def store(self, rows: Predictions, predicted: Predicted, accepted: list[str], to: str | None) -> Issued:
        """Store the forecast in the archive, and copy the archive's forecast for this origin to `to`."""
        prepared, origin, run_id = self.prepared, origins.data_end(self.prepared), predicted["run_id"]
        name, clock = name_of(origin, prepared.step), prepared.clock.stepping(prepared.step)
        added = {(ORIGIN,): clock.column(np.array([origin]))[0], (VERSION,): pa.scalar(self.version)}

        def completed(columns: ByRole) -> ByRole:
            baseline = {role: columns.pop(role) for role in list(columns) if role[0] == BASELINE}
            return columns | {role: pa.repeat(each, len(columns["step",])) for role, each in added.items()} | baseline

        entries = sorted({entry for entry, _ in prepared.blocks})
        made_from = codec.digest(run_id, prepared.job.model_dump(mode="json"), prepared.listing.to_json(), entries)
        issue = Issue(origin, self.version, run_id, self.baseline, self.started, time.time(), made_from)
        self._migrate()
        simulates, url = not window_of(prepared.job).lead, self._archive.url(name)
        outcome, issue = self._archive.store_stream(name, issue, map(completed, rows.sorted()), simulates)
        self._issued = issue.first_issued
        if to:
            to = to.replace("{origin}", name).replace("{run_id}", issue.run_id)
            pieces = ({role: each[role] for role in each if role[0] != BASELINE} for each in predictions.read(url))
            predictions.write(pieces, to)
        series = prepared.series_count + len(prepared.partitioned.only_planned) - predicted["not_predicted"]
        result = {
            "origin": clock.values(np.array([origin]))[0],
            "version": issue.version,
            "run_id": issue.run_id,
            "archive": url,
            "outcome": outcome,
            "to": to,
            "series": series if outcome == "stored" else _series_in(url),
            "warnings": accepted + predicted["warnings"],
        }
        return cast(Issued, dict(predicted) | result)

    def _migrate(self) -> None:
        """Migrate the archive, unless its newest file shows that this has been done."""
        stored = self._archive.origins(self.prepared.step)
        with contextlib.suppress(InputError):
            if stored and archive_file.read_footer(stored[-1].entry).format == archive_file.FORMAT:
                return
        self._archive.migrate(stored)

    def score(self, team: Team, pools: bool) -> Tracked | None:
        """Score the recent origins and, if it `pools`, return their scores together. All workers call it.

        The forecast is out by now, so a failure here only costs a warning.
        """
        step, start = self.prepared.step, open_from(self.prepared)
        opened = team.from_chief(lambda: sum(each.origin > start for each in self._archive.origins(step)))
        try:
            tracking = Tracking(self.prepared, self._archive, team, opened + _LIVE_ORIGINS)
            return tracking.pooled().summary() if pools else None
        except ShardfitError as error:
            if isinstance(error, RetryableError) or not (team.size == 1 or error.on_all_workers):
                raise
            if team.is_chief:
                log.warning(f"The earlier forecasts are not scored: {error}")
            return None

    def report(self, issued: Issued, live: Tracked | None, name: str, pushgateway: str | None) -> None:
        """Tell the log, Kubernetes and Prometheus of the issue."""
        message = (
            f"Issued the forecast from {issued['origin']} for {issued['series']:,} series, by version "
            f"{issued['version']}.{_OUTCOMES[issued['outcome']]}"
        )
        log.info(message)
        kube.post_event("Issued", message)
        kube.write_termination_message(" ".join([message, *issued["warnings"]]))
        if pushgateway:
            figures = {
                "issued_timestamp_seconds": self._issued,
                "interval_seconds": self._interval(),
                "version": issued["version"],
                "series": issued["series"],
                "warnings": len(issued["warnings"]),
            }
            own, baseline = (live["issued"], live["baseline"]) if live else (None, None)
            test = self._summary.get("test") or self._summary.get("validation")
            forecasts.push(pushgateway, name, figures, live=own or {}, baseline=baseline or {}, test=test or {})


def _series_in(url: str) -> int:
    """Count the series in a stored forecast, whose rows are sorted by series."""
    count, last = 0, pa.array([], pa.string())
    for columns in predictions.read(url):
        ids = pa.concat_arrays([last, ids_in(rows_at(columns, SERIES_LEVEL))])
        count, last = count + len(ids.unique()) - len(last), ids[-1:]
    return count
