"""A run's summary and a backtest's result are written here as a few lines for a terminal."""

from collections.abc import Sequence

from trainer import storage
from trainer.config import Job
from trainer.runs.records import Backtest, Summary
from trainer.runs.run import Run
from trainer.scoring.evaluate import difference_text, paired, roughness_text
from trainer.scoring.metrics import Scores, leading_scores, score_of
from trainer.words import first_few

_SHOWN = 5


def text(job: Job, summary: Summary) -> str:
    """Return a run's summary in about ten lines: its scores, the verdict, any drift, and where its files are."""
    if summary["status"] == "unchanged":
        return f"Unchanged since the run {summary['same_as']}."
    run, part = Run(str(job.output), summary["run_id"]), "test" if summary["test"] else "validation"
    scores, baseline = summary["test"] or summary.get("validation"), summary["baseline"]
    lines = ["", *score_table(job, part, scores, baseline), ""] if scores and baseline else [""]
    lines += filter(None, [known_text(summary.get("taken_as_known", [])), verdict_text(summary)])
    columns = summary["drift"]["columns"] if summary["drift"] else {}
    if moved := [name for name, column in columns.items() if column["moved"]]:
        lines.append(f"The newest data has moved in {', '.join(moved)}.")
    model = run.model_url()
    if "pretrained" in summary and summary["promotion"]["promoted"]:  # the run's own copy lacks those weights
        model = storage.join(run.output, "models", str(summary["promotion"]["version"]))
    return "\n".join([*lines, f"Model:  {model}", f"Report: {run.url('report.html')}"])


def backtest_text(job: Job, result: Backtest) -> str:
    """Return a backtest's scores, its range of origins, and where its report is."""
    first, last = (result["origins"][place]["origin"] for place in (0, -1))
    scores = score_table(job, "test", result["test"], result["baseline"])
    scores += filter(None, [known_text(result.get("taken_as_known", []))])
    origins = f"{len(result['origins'])} origins, {first} to {last}"
    return "\n".join(["", *scores, "", origins, f"Report: {result['report']}"])


def known_text(names: Sequence[str]) -> str:
    """Say that the scores rest on the final values of these known-future inputs, or nothing if there are none."""
    if not names:
        return ""
    shown = first_few(names, _SHOWN)
    return f"The scores take {shown} as known exactly. For an input that is itself a forecast, see columns.issued."


def verdict_text(summary: Summary) -> str:
    """Say whether the model was promoted and why, after any warning that it loses to its baseline."""
    promotion, warning = summary["promotion"], summary.get("below_baseline")
    outcome = f"Promoted to version {promotion['version']}." if promotion["promoted"] else "Not promoted."
    return " ".join(filter(None, [warning, outcome, promotion["reason"].replace(f" {warning}", "")]))


def score_table(job: Job, part: str, scores: Scores, baseline: Scores) -> list[str]:
    """Return the lines of a table of the leading scores, for the model and its baseline."""
    scores = paired(scores, baseline)
    title = f"{scores['examples']:,} {part} examples"
    lines = [f"{title:<28}{'model':>10}   baseline ({baseline['name']})"]
    for name in leading_scores(job, scores)[:_SHOWN]:
        other = "" if score_of(baseline, name) is None else f"{score_of(baseline, name):.4g}"
        lines.append(f"{name:<28}{score_of(scores, name):>10.4g}   {other}".rstrip())
    return [*lines, *filter(None, [bias_text(scores), difference_text(baseline), roughness_text(job, scores)])]


def bias_text(scores: Scores) -> str:
    """Say by how many percent the medians and the means miss the actual values' sum, where there are means."""
    usual, mean = scores.get("relative_bias"), scores.get("mean_relative_bias")
    if usual is None or mean is None:
        return ""
    usual_name = "medians" if "below" in scores else "values"
    return f"Bias of the sum: {usual:+.1%} by the {usual_name}, {mean:+.1%} by the means."


def scores_text(job: Job, scores: Scores) -> str:
    """Return the leading scores on one line."""
    return ", ".join(f"{name} is {score_of(scores, name):.4g}" for name in leading_scores(job, scores)[:_SHOWN])
