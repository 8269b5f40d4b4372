"""`rollback` puts the previous model into service again, if the job can still forecast with it."""

from functools import partial

from trainer.config import Job
from trainer.data.listing import kinds_of
from trainer.errors import InputError
from trainer.recipes.predict import prepare_for
from trainer.runs import registry
from trainer.runs.owner import own_output
from trainer.runs.run import Run
from trainer.runs.trained import Trained, task_of


def rollback(job: Job) -> registry.Current:
    """Publish the model before the current one again, and return it."""
    return registry.rollback(own_output(job), partial(_check, job))


def _check(job: Job, run_id: str) -> None:
    run = Run(str(job.output), run_id)
    if fault := _why_unusable(job, Trained.load(run)):
        raise InputError(
            f"Nothing was rolled back, since the job could not forecast with the previous model, of the run {run_id}. "
            f"{fault} Give the job that run's settings again, which are in {run.url('job.json')}, and then roll back. "
            "Or train a new model."
        )


def _why_unusable(job: Job, trained: Trained) -> str | None:
    """Return why `predict` would fail with this model, if it would."""
    asked, served = task_of(job), task_of(trained.job)
    if what := next((key for key in asked if asked[key] != served[key]), None):
        return f"Its {what} is {served[what]}, and the job's is {asked[what]}."
    if not trained.gives_sums_of(job):
        return "It was trained without the sums that the job's forecast section asks for."
    # The data is read only if the model needs what the job does not, since broken data must not hold up a rollback.
    if job.data.files and _reading(trained.job) - _reading(job):
        try:
            prepare_for(trained, job)
        except InputError as error:
            return f"It cannot read the job's data: {error}"
    return None


def _reading(job: Job) -> set[object]:
    """Return what a job needs of its data: the columns with their types, the time, and the step."""
    return {*kinds_of(job).items(), ("time", job.columns.time), ("step", job.window and job.window.step)}
