"""A model and its scores are stored here, before the gate publishes it. A later attempt can repeat every step."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import pyarrow.csv

from trainer import storage
from trainer.data.prepare import Prepared
from trainer.forecasts.tables import as_spreadsheet_text
from trainer.models.predictor import Predictor
from trainer.monitoring import log
from trainer.runs import drift, registry
from trainer.runs.records import Drift
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.scoring.evaluate import MODEL, Evaluation
from trainer.serving import stored
from trainer.serving.export import export
from trainer.storage import layout


def store_twin(run: Run, predictor: Predictor, name: str) -> None:
    """Store the model that is scored, and its weights for a warm start."""
    run.check_claim()
    run.write_weights("weights", predictor.weights())
    store_model(run, predictor, name)


def store_profile(prepared: Prepared, run: Run) -> None:
    """Store the profile of the training data, and how far it has drifted since the model in service."""
    profile = drift.profile(prepared) | {"drift": _drift(prepared, run.output)}
    run.check_claim()
    run.write("profile", profile)


def store_refitted_profile(everything: Prepared, run: Run) -> None:
    """Replace the profile of the training part by that of all rows, from which the run's model has now learnt."""
    run.check_claim()
    run.write("profile", run.need("profile") | drift.profile(everything))


def store_model(run: Run, predictor: Predictor, name: str) -> None:
    """Export a SavedModel into the run's folder of this name."""
    run.check_claim()
    log.info("Exporting the model")
    with log.progress("Exporting"), tempfile.TemporaryDirectory() as folder:
        lacking = export(predictor, Path(folder), layout.pretrained(run.output))
        stored.store(Path(folder), run.url(name), lacking, last=registry.GRAPH)


def store_scores(run: Run, shards: Iterable[Evaluation]) -> None:
    """Write the model's scores for each series to the run's `scores.csv`, a shard at a time."""
    with tempfile.NamedTemporaryFile() as file:
        for each in shards:
            if MODEL in each.scorers and each.model.state()["rows"]:
                options = pyarrow.csv.WriteOptions(include_header=not file.tell())
                pyarrow.csv.write_csv(as_spreadsheet_text(each.model.table()), file.file, options)
        file.flush()
        storage.upload(Path(file.name), run.url("scores.csv"))


def _drift(prepared: Prepared, output: str) -> Drift | None:
    """Return the drift since the model in service, or None if there is none, and warn of columns that have moved."""
    if not (current := registry.current(output)):
        return None
    measured = drift.measure(prepared, Trained.load(Run(output, current.run_id)))
    if moved := [name for name, column in measured["columns"].items() if column["moved"]]:
        log.warning(f"The newest data has moved in {', '.join(moved)}; see the report.", columns=moved)
    return measured
