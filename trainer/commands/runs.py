"""The `runs` command: an output folder's history, and pruning it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from trainer import storage
from trainer.errors import InputError, ShardfitError
from trainer.runs import registry

ABANDONED_SECONDS = 7 * 24 * 3600  # An unfinished run written to since then may still be resumed.
_SHOWN_SCORES = ("mse", "mae", "median_nse", "auc", "accuracy")
_REQUESTS = 8


def list_runs(output: str) -> list[dict[str, Any]]:
    """Every run, oldest first. One without a summary is "unfinished", and dated by its first file."""
    now = registry.current(output)
    with ThreadPoolExecutor(_REQUESTS) as pool:
        run_ids = storage.list_folders(storage.join(output, "runs"))
        runs = list(pool.map(lambda run_id: _describe(output, run_id, now), run_ids))
    return sorted(runs, key=lambda run: (_moment(run["started"]), _moment(run["finished"]), run["run_id"]))


def _describe(output: str, run_id: str, now: registry.Current | None) -> dict[str, Any]:
    folder = storage.join(output, "runs", run_id)
    url = storage.join(folder, "summary.json")
    try:
        data = storage.read(url)
    except storage.NotFoundError:
        data = b'{"status": "unfinished"}'
    try:
        summary = storage.parse_json(data, url)
    except ShardfitError:
        summary = None
    if not isinstance(summary, dict):
        summary = {"status": "damaged"}
    started = summary.get("started")
    if not started and (files := storage.list_under(folder)):
        started = datetime.fromtimestamp(min(file.modified for file in files), UTC).isoformat()
    test = summary.get("test") or {}
    is_current = now is not None and now.run_id == run_id
    return {
        "run_id": run_id,
        "status": summary.get("status", "finished"),
        "started": started,
        "finished": summary.get("finished"),
        "scores": {name: value for name, value in test.items() if not isinstance(value, dict)},
        "promotion": summary.get("promotion"),
        "error": summary.get("error"),
        "current": is_current,
        "current_version": now.version if now and is_current else None,
    }


def _moment(text: str | None) -> datetime:
    moment = datetime.fromisoformat(text) if text else datetime.max
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def table(runs: list[dict[str, Any]]) -> str:
    """`list_runs` for people."""
    if not runs:
        return "No runs yet."
    scores = [name for name in _SHOWN_SCORES if any(run["scores"].get(name) is not None for run in runs)]
    rows = [["", "run", "started (UTC)", "status", *scores, "outcome"]]
    for run in runs:
        started = f"{_moment(run['started']):%Y-%m-%d %H:%M}" if run["started"] else "-"
        values = ["-" if run["scores"].get(name) is None else f"{run['scores'][name]:.4g}" for name in scores]
        rows.append(["*" * run["current"], run["run_id"], started, run["status"], *values, _outcome(run)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _outcome(run: dict[str, Any]) -> str:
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


def _may_be_training(output: str, run: dict[str, Any]) -> bool:
    if run["status"] == "finished":
        return False
    files = storage.list_under(storage.join(output, "runs", run["run_id"]))
    return not files or max(file.modified for file in files) > time.time() - ABANDONED_SECONDS
