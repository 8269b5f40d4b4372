"""An output belongs to one job, which is known by its name."""

import json

from trainer import storage
from trainer.config import Job
from trainer.data.listing import SOURCES
from trainer.errors import InputError
from trainer.runs import registry
from trainer.runs.run import FORMAT, Run, read_record
from trainer.storage.layout import LAST_FINISHED, OWNER


def latest_job(output: str) -> Job | None:
    """Return the job of the model in service, or else of the last finished run, if there is one."""
    current, last = registry.current(output), read_record(storage.join(output, LAST_FINISHED))
    for run_id in filter(None, [current.run_id if current else None, (last or {}).get("run_id")]):
        run = Run(output, run_id)
        if run.read("job"):
            return run.job()
    return None


def _owner(output: str) -> str | None:
    """Return the owner's name. An output that does not state it belongs to the job that it last served."""
    url = storage.join(output, OWNER)
    if (record := storage.read_json(url)) is None:
        latest = latest_job(output)
        return latest.name if latest else None
    if not isinstance(record, dict) or "name" not in record:
        raise InputError(f'{url} must name the job that owns this output, as in {{"name": "sales"}}.')
    return str(record["name"])


def check_owner(output: str, name: str) -> None:
    """Refuse an output that belongs to a job of another name."""
    if (owner := _owner(output)) not in (None, name):
        raise InputError(
            f"The output {output} belongs to the job {owner!r}, and this job is {name!r}. Give it an output of its "
            f"own. To take that one over, with its models, set name to {owner!r}, or write "
            f"{json.dumps({'name': name}, ensure_ascii=False)} to {storage.join(output, OWNER)}."
        )


def own_output(job: Job) -> str:
    """Return the job's output, unless that belongs to another job."""
    check_owner(str(job.output), job.name)
    return str(job.output)


def named(job: Job, from_source: bool, chose_output: bool) -> Job:
    """Give a job without a name the name of its output's owner, if both have the same data and target.

    All unnamed jobs have the same default name and output. So a job with other data or another target is refused,
    unless the user chose its output.
    """
    if not job.output or not (latest := latest_job(job.output)):
        return job
    was_from_source = f"/cache/{SOURCES}/" in latest.data.files[0]
    same_data = was_from_source if from_source else not set(job.data.files).isdisjoint(latest.data.files)
    if same_data and job.columns.target == latest.columns.target:
        return job.model_copy(update={"name": latest.name})
    if chose_output:
        return job
    raise InputError(
        f"The output {job.output} belongs to a job that learns {', '.join(latest.columns.target)} from "
        f"{'a Python source' if was_from_source else latest.data.files[0]}. Give this job an output of its own. "
        f"To take that one over, with its models, set name to {latest.name!r}."
    )


def claim_output(job: Job) -> None:
    """Record that the output is this job's. Of two jobs that start on an empty one at once, one is refused."""
    record = storage.json_bytes({"format": FORMAT, "name": job.name})
    if not storage.swap(storage.join(own_output(job), OWNER), record, None):
        own_output(job)
