"""`predict`: a stored model over the job's files, or others, to CSV or Parquet."""

from collections.abc import Sequence
from typing import Any

from trainer import storage
from trainer.config import PARTS, Job
from trainer.data.listing import list_files
from trainer.data.prepare import Prepared, Resolved, prepare
from trainer.data.split import Split
from trainer.errors import InputError
from trainer.monitoring import log
from trainer.runs import registry
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.serving import origins
from trainer.serving.predictions import Predictions

_SUFFIXES = (".csv", ".csv.gz", ".parquet")


def check_destination(to: str) -> None:
    if not to.lower().endswith(_SUFFIXES):
        raise InputError(f"Cannot write predictions to {to}: name a file that ends in .csv, .csv.gz or .parquet.")


def predict(
    job: Job, to: str, files: Sequence[str] = (), part: str | None = None, run_id: str | None = None
) -> dict[str, Any]:
    """`part` is one of the split's or "all"; without it, each series' last window or each row."""
    check_destination(to)
    trained = _model(str(job.output), run_id)
    prepared = _prepare(trained, job, files, to, trained.split if part in PARTS else Split())
    from trainer.serving.served import Served  # bad input is refused without waiting for TensorFlow

    chooser = origins.chooser(prepared, part)
    predictions = Predictions(prepared, trained.preprocessing.classes)
    served = Served(trained.job, trained.run.model_url(held_out=part in PARTS))
    count = predictions.gather(served.over(prepared, chooser.blocks, chooser.choose, targets=part in PARTS))
    reasons, skipped = chooser.not_predicted()
    for what, reason in reasons.items():
        log.warning(f"No prediction for {what}: {reason}.", what=what, reason=reason)
    if skipped > len(reasons):
        log.warning(f"No prediction for {skipped - len(reasons):,} more rows.")
    if not count:
        why = next((f" For {what}: {reason}." for what, reason in reasons.items()), "")
        where = f" in the {part} part of the run {trained.run.id}" if part in PARTS else ""
        raise InputError(f"There is nothing to predict{where}.{why}")
    predictions.write(to, look_up_actuals=part == "all")
    return {"to": to, "rows": count, "run_id": trained.run.id, "not_predicted": skipped}


def _model(output: str, run_id: str | None) -> Trained:
    if not run_id:
        registry.try_finish_pending(output)
        if not (current := registry.current(output)):
            raise InputError(f"No model is in service under {output}. Train one, or name a run with --run-id.")
        run_id = current.run_id
    run = Run(output, run_id)
    if not storage.stat(storage.join(run.model_url(), registry.GRAPH)):
        raise InputError(f"There is no model at {run.url('model')}; `shardfit runs` lists the finished runs.")
    return Trained.load(run)


def _prepare(trained: Trained, job: Job, files: Sequence[str], to: str, split: Split) -> Prepared:
    reading = trained.reading_like(job)
    if files:  # they alone: not the files of a split, and without waiting for a marker
        data = reading.data.model_copy(update={"files": tuple(files), "ready_marker": None})
        parts = reading.split.model_copy(update={"validation": 0.0, "test": 0.0})
        reading = reading.model_copy(update={"data": data, "split": parts})
    listing = list_files(reading)
    if to in {file.url for file in listing.files + listing.static + trained.listing().files}:
        raise InputError(f"{to} is one of the data files; write the predictions where data.files does not look.")
    return prepare(reading, listing, resolved=Resolved(trained.step, split))
