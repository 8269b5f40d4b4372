"""The `runs` command: an output folder's history, and pruning it."""

import json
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
from trainer.runs import registry
from trainer.runs.records import Summary, Verdict
from trainer.runs.run import Run
from trainer.runs.start import differences
from trainer.scoring.scores import metric_of

ABANDONED_SECONDS = 7 * 24 * 3600  # An unfinished run written to since then may still be resumed.
_SHOWN_SCORES = ("mase", "mse", "mae", "median_nse", "auc", "accuracy")
_SHOWN_CHANGES, _SHOWN_CHARACTERS = 6, 40
_REQUESTS = 8


class Change(TypedDict):
    before: object
    now: object


class Listed(TypedDict):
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
    """Every run, oldest first. One without a summary is "unfinished", and dated by its first file."""
    now = registry.current(output)
    with ThreadPoolExecutor(_REQUESTS) as pool:
        run_ids = storage.list_folders(storage.join(output, "runs"))
        runs = list(pool.map(lambda run_id: _describe(output, run_id, now), run_ids))
        runs.sort(key=lambda run: (_moment(run["started"]), _moment(run["finished"]), run["run_id"]))
        jobs = pool.map(lambda run: _job(output, run["run_id"]), runs)
        with_jobs = [(run, job) for run, job in zip(runs, jobs, strict=True) if job]
    for run, job in with_jobs:
        run["metric"] = metric_of(job)
    for (_, earlier), (run, job) in pairwise(with_jobs):
        before, after = (each.model_dump(mode="json", exclude={"output"}) for each in (earlier, job))
        run["changed"] = {key: Change(before=old, now=new) for key, old, new in differences(before, after)}
    return runs


def _job(output: str, run_id: str) -> Job | None:
    """A run is listed even if its job cannot be read."""
    with suppress(ShardfitError, ValidationError, KeyError, TypeError):
        return Job.model_validate(Run(output, run_id).need("job")["job"])
    return None


def _describe(output: str, run_id: str, now: registry.Current | None) -> Listed:
    folder = storage.join(output, "runs", run_id)
    url = storage.join(folder, "summary.json")
    try:
        data = storage.read(url)
    except storage.NotFoundError:
        data = b'{"status": "unfinished"}'
    try:
        stored = storage.parse_json(data, url)
    except ShardfitError:
        stored = None
    summary: Summary = stored if isinstance(stored, dict) else {}  # type: ignore[assignment]
    started = summary.get("started")
    if not started and (files := storage.list_under(folder)):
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


def _moment(text: str | None) -> datetime:
    moment = datetime.fromisoformat(text) if text else datetime.max
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def table(runs: list[Listed]) -> str:
    """`list_runs` for people."""
    if not runs:
        return "No runs yet."
    names = dict.fromkeys([*(run["metric"] or "" for run in reversed(runs)), *_SHOWN_SCORES])
    scores = [name for name in names if any(run["scores"].get(name) is not None for run in runs)]
    changes = any(run["changed"] for run in runs)
    rows = [["", "run", "started (UTC)", "status", *scores, *["changed"] * changes, "outcome"]]
    for run in runs:
        started = f"{_moment(run['started']):%Y-%m-%d %H:%M}" if run["started"] else "-"
        values = ["-" if run["scores"].get(name) is None else f"{run['scores'][name]:.4g}" for name in scores]
        status = run["status"] + " (validation)" * (run["part"] == "validation")
        cells = [run["run_id"], started, status, *values, *[_changes(run)] * changes, _outcome(run)]
        rows.append(["*" * run["current"], *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _changes(run: Listed) -> str:
    def shown(value: object) -> str:
        text = json.dumps(value, ensure_ascii=False).replace('"', "")
        half = _SHOWN_CHARACTERS // 2
        return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: half - 3]}...{text[-half:]}"

    listed = [f"{key} {shown(each['before'])} -> {shown(each['now'])}" for key, each in run["changed"].items()]
    more = f", and {len(listed) - _SHOWN_CHANGES} more in --json" * (len(listed) > _SHOWN_CHANGES)
    return ", ".join(listed[:_SHOWN_CHANGES]) + more or "-"


def _outcome(run: Listed) -> str:
    promotion = run["promotion"]
    if run["current"]:
        return f"current, as version {run['current_version']}"
    if run["error"]:
        return str(run["error"]).partition("\n")[0]
    if not promotion:
        return "-"
    if promotion["promoted"]:
        return f"was version {promotion['version']}"
    return f"not promoted: {promotion['reason']}"


def prune(output: str, keep: int) -> list[str]:
    """Deletes all but the newest `keep` runs, with their published models, and returns their ids.

    The current run stays, and so does one that may still be training; that one does not count.
    """
    if keep < 0:
        raise InputError(f"Cannot keep {keep} runs: give 0 or more.")
    with suppress(ShardfitError):  # It may need the room that is about to be freed.
        registry.finish_pending(output)
    ended = [run["run_id"] for run in list_runs(output) if not _may_be_training(output, run)]
    pruned = registry.withdraw(output, ended[: max(0, len(ended) - keep)])
    for run_id in pruned:
        folder = storage.join(output, "runs", run_id)
        summary = storage.join(folder, "summary.json")
        # The graph first, so that no half model looks whole; the summary last, so that the next
        # pruning takes up an interrupted one.
        storage.delete(storage.join(folder, "model", registry.GRAPH))
        files = [file.url for file in storage.list_under(folder) if file.url != summary]
        with ThreadPoolExecutor(_REQUESTS) as pool:
            list(pool.map(storage.delete, files))
        storage.delete(summary)
    return pruned


def _may_be_training(output: str, run: Listed) -> bool:
    if run["status"] == "finished":
        return False
    files = storage.list_under(storage.join(output, "runs", run["run_id"]))
    return not files or max(file.modified for file in files) > time.time() - ABANDONED_SECONDS
