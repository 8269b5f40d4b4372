"""A run's summary, for a person."""

from typing import Any

from trainer.config import Job
from trainer.runs.run import Run

_SHOWN = ("median_nse", "median_kge", "mae", "mse", "wape", "pinball", "coverage", "auc", "accuracy")


def text(job: Job, summary: dict[str, Any]) -> str:
    if summary["status"] == "unchanged":
        return f"Unchanged since the run {summary['same_as']}."
    run, promotion = Run(str(job.output), summary["run_id"]), summary["promotion"]
    lines = ["", *_scores(summary["test"], summary["baseline"]), ""] if summary["test"] else [""]
    outcome = f"Promoted to version {promotion['version']}." if promotion["promoted"] else "Not promoted."
    lines.append(f"{outcome} {promotion['reason']}")
    columns = summary["drift"]["columns"] if summary["drift"] else {}
    if moved := [name for name, column in columns.items() if column["moved"]]:
        lines.append(f"The newest data has moved in {', '.join(moved)}.")
    return "\n".join([*lines, f"Model:  {run.url('model')}", f"Report: {run.url('report.html')}"])


def _scores(test: dict[str, Any], baseline: dict[str, Any]) -> list[str]:
    title = f"{test['examples']:,} test examples"
    lines = [f"{title:<24}{'model':>10}   baseline ({baseline['name']})"]
    for name in _SHOWN:
        if test.get(name) is not None:
            other = "" if baseline.get(name) is None else f"{baseline[name]:.4g}"
            lines.append(f"{name:<24}{test[name]:>10.4g}   {other}".rstrip())
    return lines
