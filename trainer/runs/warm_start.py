"""This module decides whether a run can start from the model in service, and so which preprocessing it takes."""

from dataclasses import replace
from typing import Any

import pyarrow.compute as pc

from trainer.config import Job
from trainer.data.prepare import Prepared
from trainer.features import preprocessing, sizes
from trainer.features.effects import learning
from trainer.monitoring import log
from trainer.runs import registry
from trainer.runs.run import Run
from trainer.runs.start import differences, own_code_changed
from trainer.runs.trained import Trained, training_end

_MUST_MATCH: dict[str, Any] = {
    "data": {"timezone"},
    "columns": {"target", "features", "static", "known_future", "types", "recode"}
    | {"series", "time", "calendar", "holidays", "holes"},
    "window": True,
    "scaling": True,
    "model": True,
    "split": {"by"},
}


def _shape(job: Job) -> dict[str, Any]:
    """Return the settings that must be equal for one job's model to start from another's weights."""
    settings = job.model_dump(mode="json", include=_MUST_MATCH)
    settings["model"]["kind"] = job.kind.name
    settings["model"] |= dict.fromkeys(("dropout", "calibrate", "threshold"))
    return settings


def _holds_out_what_it_learnt(prepared: Prepared, old: Trained) -> bool:
    """Return whether the new split holds out rows that the old model trained on, which a warm start would leak."""
    split = prepared.split
    if training_end(split, prepared.last_time) < training_end(old.split, old.last_time):
        return True
    if sum(split.shares) > sum(old.split.shares):
        return True
    if prepared.row_counts["kept_copies"] and old.split.most_copies == 1 < split.most_copies and any(split.shares):
        return True  # that model's split parted the copies of a row
    learnt = {file.url for file in old.listing().files}.difference(*old.split.held.values())
    return any(learnt.intersection(urls) for urls in split.held.values())


def _obstacle(prepared: Prepared, old: Trained) -> str | None:
    """Return why the run cannot start from the old model, or None if it can."""
    job = prepared.job
    if difference := next(differences(_shape(old.job), _shape(job)), None):
        key, before, after = difference
        return f"{key} was {before!r}, and is now {after!r}"
    if own_code_changed(job, old.run):
        return f"the code of {job.kind.name} has been edited"
    if (job.loss == "poisson") != (old.job.loss == "poisson"):
        return "train.loss changed from or to poisson"
    if (
        sizes.unlike(prepared) & sizes.by_window(prepared).keys() - old.preprocessing.by_window.keys()
        and not job.kind.own
    ):
        return "the series differ too much in size for that model's scalers"
    if old.preprocessing.learns_mean and not job.gives_means:
        return "that model has an output for the mean, and this job has none"
    if job.classifies:
        classes = prepared.statistics.categories[job.columns.target[0]].filter(pc.field("train") > 0)["value"]
        if fresh := set(classes.to_pylist()) - set(old.preprocessing.classes):
            return f"the target has a new class, {min(fresh)!r}"
    if _holds_out_what_it_learnt(prepared, old):
        return "that model trained on examples that are now held out"
    return None


def _model_to_go_on_from(prepared: Prepared, output: str) -> tuple[Trained | None, str | None]:
    """Return the model to start from, or else the reason why there is none. Both are None if none is asked for."""
    if not prepared.job.train.warm_start:
        return None, None
    if not (current := registry.current(output)):
        log.info("Starting cold: no model is in service yet.")
        return None, "no model was in service"
    old = Trained.load(Run(output, current.run_id))
    if obstacle := _obstacle(prepared, old):
        log.warning(f"Starting cold, not from version {current.version}: {obstacle}.")
        return None, obstacle
    log.info(f"Starting warm from version {current.version}, with its scalers and vocabularies.")
    return old, None


def settle_preprocessing(prepared: Prepared, run: Run) -> None:
    """Store the run's scalers and vocabularies, unless an earlier attempt has: the old model's, or new ones."""
    if run.read("preprocessing"):
        return
    old, obstacle = _model_to_go_on_from(prepared, run.output)
    if old:
        learns_mean = prepared.job.gives_means and not prepared.job.kind.own
        effects = old.preprocessing.effects if prepared.job.kind.own else learning.learn(prepared)
        kept = replace(old.preprocessing, learns_mean=learns_mean, effects=effects)
        Trained.store(run, prepared, kept, warm_start=old.run.id)
    else:
        Trained.store(run, prepared, preprocessing.fit(prepared), warm_start=None, cold_start=obstacle)
