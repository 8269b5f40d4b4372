"""`runs` prints an output's runs as a table."""

import json

from trainer.runs.history import Listed, moment
from trainer.words import aligned

_SHOWN_SCORES = ("mase", "mse", "mae", "median_nse", "auc", "accuracy")
_SHOWN_CHANGES, _SHOWN_CHARACTERS = 6, 40


def table(runs: list[Listed]) -> str:
    """Return the runs as text, with a line for each."""
    if not runs:
        return "No runs yet."
    names = dict.fromkeys([*(run["metric"] or "" for run in reversed(runs)), *_SHOWN_SCORES])
    scores = [name for name in names if any(run["scores"].get(name) is not None for run in runs)]
    rows = [["", "run", "started (UTC)", "status", *scores, "changed", "outcome"]]
    for run in runs:
        started = f"{moment(run['started']):%Y-%m-%d %H:%M}" if run["started"] else "-"
        values = ["-" if run["scores"].get(name) is None else f"{run['scores'][name]:.4g}" for name in scores]
        status = f"{run['status']} (validation)" if run["part"] == "validation" else run["status"]
        rows.append(
            ["*" if run["current"] else "", run["run_id"], started, status, *values, _changes(run), _outcome(run)]
        )
    if not any(run["changed"] for run in runs):
        rows = [[*cells, outcome] for *cells, _, outcome in rows]
    return aligned(rows)


def _changes(run: Listed) -> str:
    def shown(value: object) -> str:
        text = json.dumps(value, ensure_ascii=False).replace('"', "")
        half = _SHOWN_CHARACTERS // 2
        return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: half - 3]}...{text[-half:]}"

    listed = [f"{key} {shown(each['before'])} -> {shown(each['now'])}" for key, each in run["changed"].items()]
    more = f", and {len(listed) - _SHOWN_CHANGES} more in --json" if len(listed) > _SHOWN_CHANGES else ""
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
