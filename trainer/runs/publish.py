"""The chief's work once training has ended: export, drift, promotion and the report."""

import io
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.csv

from trainer import storage
from trainer.data.prepare import Prepared
from trainer.models.weights import Weights
from trainer.monitoring import log
from trainer.runs import drift, gate, registry
from trainer.runs.report.samples import samples
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.scoring.scores import Scorer
from trainer.serving.export import export
from trainer.serving.served import Served
from trainer.serving.tables import as_spreadsheet_text


def finish(
    prepared: Prepared, trained: Trained, weights: Weights, scorer: Scorer | None, summary: dict[str, Any]
) -> dict[str, Any]:
    """Returns the whole summary. Every step can be repeated by a later attempt."""
    from trainer.runs.report.page import render  # only the chief needs matplotlib

    run = trained.run
    run.check_claim()
    registry.finish_pending(run.output)
    if not gate.earlier_promotion(run):  # a published model must not change, nor be compared with itself
        _store_model(trained, weights)
        run.write("profile", drift.profile(prepared) | {"drift": _drift(prepared, run.output)})
    if scorer:
        _store_scores(run, scorer)
    served = Served(trained)
    summary = summary | {
        "cold_start": trained.cold_start,
        "drift": run.need("profile")["drift"],
        "promotion": gate.promote(prepared, served, summary["test"]),
    }
    page = render(summary, samples(prepared, served, scorer) if scorer else [])
    storage.write(run.url("report.html"), page.encode())
    return summary


def _store_model(trained: Trained, weights: Weights) -> None:
    trained.run.write_arrays("weights", weights)
    with tempfile.TemporaryDirectory() as folder:
        export(trained.job, trained.preprocessing, weights, Path(folder))
        storage.upload_folder(Path(folder), trained.run.url("model"), last=registry.GRAPH)


def _store_scores(run: Run, scorer: Scorer) -> None:
    file = io.BytesIO()
    pyarrow.csv.write_csv(as_spreadsheet_text(scorer.table()), file)
    storage.write(run.url("scores.csv"), file.getvalue())


def _drift(prepared: Prepared, output: str) -> dict[str, Any] | None:
    if not (current := registry.current(output)):
        return None
    measured = drift.measure(prepared, Trained.load(Run(output, current.run_id)))
    if moved := [name for name, column in measured["columns"].items() if column["moved"]]:
        log.warning(f"The newest data has moved in {', '.join(moved)}; see the report.", columns=moved)
    return measured
