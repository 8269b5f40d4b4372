"""This module lists an output's runs, and prunes the old ones."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import TypedDict

from pydantic import ValidationError

from trainer import storage
from trainer.config import Job
from trainer.errors import InputError, ShardfitError
from trainer.models.pretrained.source import fetched_lately
from trainer.runs import registry
from trainer.runs.records import Summary, Verdict
from trainer.runs.run import HOLDOUT_MODEL, MODEL, RUNS, Run, is_id
from trainer.runs.start import differences
from trainer.scoring.metrics import metric_of
from trainer.serving.stored import shared_files
from trainer.storage import layout

ABANDONED_SECONDS = 7 * 24 * 3600  # An unfinished run that was written to within this time may still be resumed.
_REQUESTS = 8


class Change(TypedDict):
    """A Change holds a setting's value in the run before, and in this run."""

    before: object
    now: object


class Listed(TypedDict):
    """Listed describes a run as `shardfit runs --json` prints it."""

    run_id: str
    status: str
    started: str | None
    finished: str | None
    scores: dict[str, float | None]  # on the test part or, without one, on validation
    part: str | None
    metric: str | None  # the score that its job is judged by
    changed: dict[str, Change]  # the settings that differ from those of the run before
    promotion: Verdict | None
    error: str | None
    current: bool
    current_version: int | None


def list_runs(output: str) -> list[Listed]:
    """Return every run, oldest first. One without a summary is "unfinished", and dated by its first file."""
    now = registry.current(output)
    with ThreadPoolExecutor(_REQUESTS) as pool:
        run_ids = storage.list_folders(storage.join(output, RUNS))
        runs = list(filter(None, pool.map(lambda run_id: _describe(output, run_id, now), run_ids)))
        runs.sort(key=lambda run: (moment(run["started"]), moment(run["finished"]), run["run_id"]))
        jobs = pool.map(lambda run: _job(output, run["run_id"]), runs)
        with_jobs = [(run, job) for run, job in zip(runs, jobs, strict=True) if job]
    for run, job in with_jobs:
        run["metric"] = metric_of(job)
    for (_, earlier), (run, job) in pairwise(with_jobs):
        before, after = (each.model_dump(mode="json", exclude={"output"}) for each in (earlier, job))
        run["changed"] = {key: Change(before=old, now=new) for key, old, new in differences(before, after)}
    return runs


def _job(output: str, run_id: str) -> Job | None:
    """Return a run's job, or None if it cannot be read, so that the run is still listed."""
    with suppress(ShardfitError, ValidationError, KeyError, TypeError):
        return Run(output, run_id).job()
    return None


def _describe(output: str, run_id: str, now: registry.Current | None) -> Listed | None:
    """Return a run's entry in the list, or None for a folder that is not a run."""
    run = Run(output, run_id) if is_id(run_id) else None
    if not run or not run.exists():
        return None
    try:
        url = run.url("summary.json")
        stored = storage.parse_json(storage.read(url), url)
    except storage.NotFoundError:
        stored = {"status": "unfinished"}
    except storage.DamagedJsonError:
        stored = None
    summary: Summary = stored if isinstance(stored, dict) else {}  # type: ignore[assignment]
    started = summary.get("started")
    if not started and (files := run.files.entries()):
        started = datetime.fromtimestamp(min(file.modified for file in files), UTC).isoformat()
    scores = summary.get("test") or summary.get("validation") or {}
    is_current = now is not None and now.run_id == run_id
    return {
        "run_id": run_id,
        "status": summary.get("status", "finished") if isinstance(stored, dict) else "damaged",
        "started": started,
        "finished": summary.get("finished"),
        "scores": {name: value for name, value in scores.items() if value is None or isinstance(value, int | float)},
        "part": "test" if summary.get("test") else "validation" if scores else None,
        "metric": None,
        "changed": {},
        "promotion": summary.get("promotion"),
        "error": summary.get("error"),
        "current": is_current,
        "current_version": now.version if now and is_current else None,
    }


def moment(text: str | None) -> datetime:
    """Return a stored time in UTC. An absent one comes after all others."""
    moment = datetime.fromisoformat(text) if text else datetime.max
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def prune(output: str, keep: int) -> list[str]:
    """Delete all but the newest `keep` runs, with their published models, and return the deleted ids.

    The run in service is never deleted. Nor is one that may still be training, which does not count towards `keep`.
    """
    if keep < 0:
        raise InputError(f"Cannot keep {keep} runs: give 0 or more.")
    with suppress(ShardfitError):  # It may need the room that is about to be freed.
        registry.finish_pending(output)
    ended = [run["run_id"] for run in list_runs(output) if not _may_be_training(output, run)]
    pruned = registry.withdraw(output, ended[: max(0, len(ended) - keep)])
    for run_id in pruned:
        Run(output, run_id).delete()
    prune_pretrained(output)
    return pruned


def prune_pretrained(output: str) -> None:
    """Delete the pretrained weights that no run's model needs, and that no run has loaded within `cache.keep`."""
    shared = layout.pretrained(output)
    sources = {each.url: each.url.rpartition("/")[2][:64] for each in shared.entries()}
    if not sources or not (unused := set(sources.values()) - fetched_lately(output)):
        return
    for run_id in filter(is_id, storage.list_folders(storage.join(output, RUNS))):
        for model in (MODEL, HOLDOUT_MODEL):
            unused -= {name[:64] for name in shared_files(Run(output, run_id).url(model))}
    shared.delete(url for url, source in sources.items() if source in unused)


def _may_be_training(output: str, run: Listed) -> bool:
    if run["status"] == "finished":
        return False
    files = Run(output, run["run_id"]).files.entries()
    return not files or max(file.modified for file in files) > time.time() - ABANDONED_SECONDS
