"""`predict` runs a stored model over the job's files, or over others, and writes CSV or Parquet."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NotRequired, TypedDict, TypeVar, cast

from trainer import storage
from trainer.cluster.team import Team
from trainer.config import PARTS, Job, Part
from trainer.data.destinations import check_destination
from trainer.data.examples import window_of
from trainer.data.listing import Listing, list_files
from trainer.data.prepare import Prepared, Resolved, prepare
from trainer.data.split import Split
from trainer.data.timeline import EARLIEST
from trainer.errors import InputError, ShardfitError
from trainer.forecasts import origins
from trainer.forecasts.explaining import effect_names
from trainer.forecasts.paths import MOST_PATHS
from trainer.forecasts.predictions import Predictions
from trainer.forecasts.summing import Totals
from trainer.monitoring import log
from trainer.recipes.session import require_gpus
from trainer.report.text import scores_text
from trainer.runs import registry
from trainer.runs.history import list_runs
from trainer.runs.night import Night
from trainer.runs.owner import own_output
from trainer.runs.records import Asked
from trainer.runs.run import Run
from trainer.runs.trained import Trained, task_of
from trainer.scoring.metrics import Scores

if TYPE_CHECKING:
    from trainer.runs.forecasting import Gathered

R = TypeVar("R")


class Predicted(TypedDict):
    """Predicted is the result that `predict` prints: the file, its number of rows, and how much was left out."""

    to: str
    rows: int
    run_id: str
    not_predicted: int
    warnings: list[str]  # all that is odd about the newest rows, and about their forecast
    ended: NotRequired[int]  # under window.min_length
    scores: NotRequired[Scores]  # of new rows that have their targets


def predict(
    job: Job,
    to: str,
    files: Sequence[str] = (),
    part: str | None = None,
    run_id: str | None = None,
    left_out: str | None = None,
    team: Team | None = None,
    plan: str | None = None,
    samples: int | None = None,
    explain: bool = False,
) -> Predicted:
    """Write the predictions of a run's model, by default the one in service, to `to`. All workers call it together.

    `part` is a part of the split, or "all". Without it, each series' last window is predicted, or each plain row.
    `left_out` names a file for the list of series or rows without a prediction. `plan` names a table that replaces the
    known future. `samples` asks for that many paths in place of quantiles, and `explain` for each forecast's parts.
    """
    if explain and samples:
        raise InputError("--explain splits the forecast into parts, and --samples writes paths instead; leave out one.")
    if explain and job.classifies:
        raise InputError("--explain splits numbers into parts, and this job predicts classes; leave it out.")
    destinations = [to, left_out] if left_out else [to]
    for destination in destinations:
        check_destination(job, destination, files)
    if left_out and os.path.realpath(left_out) == os.path.realpath(to):
        raise InputError(f"--to and --left-out both name {to}; give each its own file.")
    team, output = team or Team(), own_output(job)
    require_gpus(job, team)
    trained = Trained.load(Run(output, team.from_chief(lambda: answering_run(job, run_id))))
    split = trained.split if part in PARTS else Split()
    if part in PARTS and not files and trained.job.columns.time:  # Rows that came after the run are in no part of it.
        split = replace(split, end=min(split.end, trained.last_time + 1))
    prepared = prepare_for(trained, job, files, plan, destinations, split, team)
    if part in PARTS and not files and team.is_chief:
        _compare_with_summary(trained, prepared, part)
    is_scored = bool(files) and not part and not window_of(trained.job).reach and prepared.last_time > EARLIEST
    return write_predictions(trained, prepared, to, Asked(part, samples, is_scored, explains=explain), left_out, team)


def write_predictions(
    trained: Trained, prepared: Prepared, to: str, asked: Asked, left_out: str | None = None, team: Team | None = None
) -> Predicted:
    """Forecast from the prepared data with a stored model, and write the file. All workers call it together."""

    def write(predictions: Predictions, result: Predicted) -> Predicted:
        predictions.write(to, look_up_actuals=asked.part == "all")
        return result | {"to": to}

    team, job = team or Team(), prepared.job
    night = Night(trained, prepared, team) if job.window and job.columns.time and not asked.part else None
    return forecast(trained, prepared, asked, left_out, team, write, night)


def forecast(
    trained: Trained,
    prepared: Prepared,
    asked: Asked,
    left_out: str | None,
    team: Team,
    keep: Callable[[Predictions, Predicted], R],
    night: Night | None,
) -> R:
    """Forecast with a stored model, and return on every worker what the chief makes of that with `keep`."""
    began = time.time()
    from trainer.runs.forecasting import Forecasting  # bad input is refused without waiting for TensorFlow

    with log.progress("Loading the model"):
        revisions = night.revisions() if night else None
        forecasting = Forecasting(trained, prepared, replace(asked, lists_left_out=bool(left_out)), revisions)
    _check_samples(asked.samples, forecasting.model.dependence is not None, trained.run.id)
    forecasting.run(team)

    def write() -> R:
        with log.progress("Writing the predictions"):
            joined = forecasting.joined()
            found = night.warnings(joined.moved) if night else []
            predicted = _report(trained, joined, asked, left_out)
            result = keep(joined.predictions, predicted | {"warnings": found + predicted["warnings"]})
        with suppress(ShardfitError):  # A reader of the output can predict too.
            prepared.cache.prune(began)
        return result

    return team.from_chief(write)


def _report(trained: Trained, joined: "Gathered", asked: Asked, left_out: str | None) -> Predicted:
    """Write the list of what is left out, log what the user should know, and return the result without its file."""
    from trainer.runs import oddities

    job, coverage = joined.predictions.job, joined.coverage
    if asked.explains and not effect_names(job):
        log.warning(
            "The job has no columns.known_future, available or holidays, so the whole forecast is its usual part."
        )
    if odd := "" if asked.part else oddities.warning(joined.oddities):
        log.warning(odd, count=joined.oddities.total())
    if joined.caveat:
        log.warning(joined.caveat)
    coverage.log()
    if left_out:
        coverage.write(left_out)
    if not joined.predictions.count:
        why = "".join(f" {message}" for message in coverage.messages()[:1])
        where = f" in the {asked.part} part of the run {trained.run.id}" if asked.part in PARTS else ""
        raise InputError(f"There is nothing to predict{where}.{why}")
    result = Predicted(
        to="",
        rows=joined.predictions.count,
        run_id=trained.run.id,
        not_predicted=coverage.count(),
        warnings=[*filter(None, [odd]), *coverage.of_left_out(but=origins.ENDED)],
    )
    if trained.job.masks:
        result["ended"] = coverage.count(origins.ENDED)
    if job.forecast.totals:
        _warn_of_totals(joined.totals, coverage.count() - result.get("ended", 0))
    if joined.scores:
        result["scores"] = joined.scores
        log.info(f"On these rows, {scores_text(job, joined.scores)}.")
    return result


def _compare_with_summary(trained: Trained, prepared: Prepared, part: Part) -> None:
    """Warn if the run's summary scored other examples than this part has."""
    scores = cast(Scores, (trained.run.read("summary") or {}).get(part) or {})
    count = int(prepared.counts(part).sum())
    if (scored := scores.get("examples", count)) != count:
        is_sample = scored == trained.job.split.max_examples
        why = "a sample, under split.max_examples" if is_sample else "and the data has changed since"
        log.warning(f"The {part} part has {count:,} examples. The run's summary scored {scored:,}, {why}.")


def _check_samples(samples: int | None, has_paths: bool, run_id: str) -> None:
    if samples is not None and not 1 <= samples <= MOST_PATHS:
        raise InputError(f"--samples is {samples:,}; give from 1 to {MOST_PATHS:,}.")
    if samples and not has_paths:
        raise InputError(
            f"The model of the run {run_id} has not learnt how its errors go together, which --samples needs. "
            "Train a job that has model.quantiles and a window with a lead."
        )


def _warn_of_totals(totals: Totals | None, without_forecast: int) -> None:
    if not totals:
        log.warning("Totals are made at one origin, so --part writes none. `shardfit backtest` gives earlier ones.")
    elif count := totals.late + without_forecast:
        log.warning(
            f"The totals leave out {count:,} series that have no forecast from the data's end. "
            "With window.min_length: 1, a series that is late or has holes is forecast from there too.",
            count=count,
        )


def run_with_model(output: str, run_id: str | None = None) -> str:
    """Return the id of the named run, or else of the one in service. Raise InputError if it has no model."""
    if not run_id:
        registry.try_finish_pending(output)
        if not (current := registry.current(output)):
            raise InputError(f"No model is in service under {output}. Train one, or name a run with --run-id.")
        run_id = current.run_id
    run = Run(output, run_id)
    if not storage.stat(storage.join(run.model_url(), registry.GRAPH)):
        raise InputError(f"There is no model at {run.url('model')}; `shardfit runs` lists the finished runs.")
    return run.id


def answering_run(job: Job, run_id: str | None) -> str:
    """Return the id of the named run, or else of the one in service if that predicts what the job asks for."""
    output, asked = str(job.output), task_of(job)
    run = Run(output, run_with_model(output, run_id))
    if run_id or (served := task_of(run.job())) == asked:
        if not Trained.load(run).gives_sums_of(job):
            raise InputError(
                f"The model of the run {run.id} was trained without the sums that the job's forecast section asks for. "
                "Train this job first, or remove that section."
            )
        return run.id
    what = next(key for key in asked if asked[key] != served[key])
    finished = (Run(output, each["run_id"]) for each in reversed(list_runs(output)) if each["status"] == "finished")
    other = next((each.id for each in finished if task_of(each.job()) == asked), None)
    way = "Train this job first, or name a run"
    if other:
        way = f"The run {other} does, but is not in service: to use it, name it"
    raise InputError(
        f"The model in service, of the run {run.id}, does not answer this job: its {what} is {served[what]}, and the "
        f"job's is {asked[what]}. {way} with --run-id (in Python, run_id)."
    )


def prepare_for(
    trained: Trained,
    job: Job,
    files: Sequence[str] = (),
    plan: str | None = None,
    destinations: Sequence[str] = (),
    split: Split | None = None,
    team: Team | None = None,
) -> Prepared:
    """Prepare the job's files, or others, as a stored model needs them."""
    reading, split, team = trained.reading_like(job), split or Split(), team or Team()
    if files:  # Read only these files: none that the split names, and with no wait for a marker.
        data = reading.data.model_copy(update={"files": tuple(files), "ready_marker": None})
        parts = reading.split.model_copy(update={"validation": 0.0, "test": 0.0})
        reading = reading.model_copy(update={"data": data, "split": parts})
    listing = Listing.from_json(team.from_chief(lambda: list_files(reading, plan).to_json()))
    listing = replace(listing, is_complete=not files)
    taken = set(destinations) & {file.url for file in listing.all_files + trained.listing().files}
    if taken:
        raise InputError(
            f"{min(taken)} is one of the data files; write the predictions where data.files does not look."
        )
    with log.progress("Reading the files"):
        prepared = prepare(reading, listing, team, resolved=Resolved(trained.step, split))
    if team.is_chief:
        for note in prepared.notes:
            log.warning(note)
    return prepared
