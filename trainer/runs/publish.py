"""Once a model is scored, the chief stores and publishes it. A later attempt can repeat every step."""

import io
import tempfile
from pathlib import Path

import pyarrow.csv

from trainer import storage
from trainer.data.prepare import Prepared
from trainer.forecasts.tables import as_spreadsheet_text
from trainer.models.predictor import Predictor
from trainer.monitoring import log
from trainer.runs import drift, registry
from trainer.runs.gate import Gate
from trainer.runs.records import Drift, Summary
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.scoring.scorer import Scorer
from trainer.serving import stored
from trainer.serving.export import export


def store(prepared: Prepared, run: Run, predictor: Predictor, name: str) -> None:
    """Store the model that was scored, its weights for a warm start, and the profile of its data."""
    run.check_claim()
    run.write_weights("weights", predictor.weights())
    store_model(run, predictor, name)
    run.write("profile", drift.profile(prepared) | {"drift": _drift(prepared, run.output)})


def store_model(run: Run, predictor: Predictor, name: str) -> None:
    """Export a SavedModel into the run's folder of this name."""
    run.check_claim()
    log.info("Exporting the model")
    with log.progress("Exporting"), tempfile.TemporaryDirectory() as folder:
        pretrained = export(predictor, Path(folder))
        stored.store(Path(folder), run.url(name), pretrained, last=registry.GRAPH)


def store_scores(run: Run, scorer: Scorer) -> None:
    """Write the scorer's table of scores to the run's `scores.csv`."""
    file = io.BytesIO()
    pyarrow.csv.write_csv(as_spreadsheet_text(scorer.table()), file)
    storage.write(run.url("scores.csv"), file.getvalue())


def publish(gate: Gate, summary: Summary) -> Summary:
    """Put the stored model into service if it passes the gate, and return the whole summary."""
    run = gate.trained.run
    if gate.evaluation:
        store_scores(run, gate.evaluation.model)
    return summary | Summary(drift=run.need("profile")["drift"], promotion=gate.promote())


def _drift(prepared: Prepared, output: str) -> Drift | None:
    """Return the drift since the model in service, or None if there is none, and warn of columns that have moved."""
    if not (current := registry.current(output)):
        return None
    measured = drift.measure(prepared, Trained.load(Run(output, current.run_id)))
    if moved := [name for name, column in measured["columns"].items() if column["moved"]]:
        log.warning(f"The newest data has moved in {', '.join(moved)}; see the report.", columns=moved)
    return measured
