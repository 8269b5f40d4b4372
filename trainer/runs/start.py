"""The chief opens a run here: it starts anew, resumes where it stopped, or finds nothing to do."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from trainer import storage
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data.listing import Listing, list_files
from trainer.data.order import LANES
from trainer.errors import InputError, ShardfitError
from trainer.monitoring import kube
from trainer.runs import attempts, registry
from trainer.runs.own_code import own_code_digest
from trainer.runs.owner import claim_output, own_output
from trainer.runs.records import Summary
from trainer.runs.registry import GRAPH
from trainer.runs.run import FOLDER_FORMAT, HOLDOUT_MODEL, MODEL, ROUNDS, RUNS, Run, read_record, write_record
from trainer.storage.layout import LAST_FINISHED

OWN_CODE = "model.kind"  # the key of the user's own code among a run's dependencies
_PRETRAINED = ("config.json", "model.safetensors")  # in the folder `model.source`
# These change how a run goes, not what it learns.
_FREE_TO_CHANGE: dict[str, Any] = {
    "distribution": True,
    "cache": True,
    "tune": True,
    "output": True,
    "train": {"checkpoint_steps", "xla"},
}


@dataclass(frozen=True)
class Opened:
    """Opened is a run that this attempt holds, with what all its attempts must agree on."""

    run: Run
    listing: Listing
    lanes: int
    started: str


def now() -> str:
    """Return the present time, as a summary states it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _learning(job: Job) -> dict[str, Any]:
    """Return the job's settings that decide what it learns."""
    settings = job.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    settings["promotion"]["margin"] = job.promotion.margin or 0.0  # Earlier releases stored 0 where none was written.
    return settings


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted key and both values of each setting that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _dependencies(job: Job) -> dict[str, str | None]:
    """Return the versions of what the job names besides its data."""
    found = {f"scaling.load.{group}": storage.stat(url) for group, url in job.scaling.load.items()}
    code = own_code_digest(job.kind.name)
    if job.uses_source and not job.model.source_is_id:
        with suppress(InputError):  # reported when the weights are fetched; `auto` goes on without them
            found |= {
                f"model.source/{name}": storage.stat(storage.join(job.model.source, name)) for name in _PRETRAINED
            }
    versions = {key: entry.version if entry else None for key, entry in found.items()}
    return versions | ({OWN_CODE: code} if code else {})


def own_code_changed(job: Job, run: Run) -> bool:
    """Return whether the user's own model has been edited since this run. For a run of format 1, return False."""
    stored = run.need("job").get("dependencies", {}).get(OWN_CODE)
    return stored is not None and stored != own_code_digest(job.kind.name)


def _changes(job: Job, run: Run) -> list[tuple[str, Any, Any]]:
    return list(differences(_learning(run.job()), _learning(job)))


def note_finished(run: Run) -> None:
    """Record this run as the one that `--if-changed` compares with."""
    write_record(storage.join(run.output, LAST_FINISHED), {"run_id": run.id})


def _same_as_last(job: Job, listing: Listing, output: str) -> str | None:
    """Return the id of the last finished run, if it had this job, data and code."""
    record = read_record(storage.join(output, LAST_FINISHED))
    last = Run(output, record["run_id"]) if record else None
    if not last or not (stored := last.read("job")):
        return None
    listings = listing, Listing.from_json(last.need("files"))
    ours, theirs = ([(file.url, file.version) for file in each.all_files] for each in listings)
    same = ours == theirs and not _changes(job, last) and stored.get("dependencies", {}) == _dependencies(job)
    return last.id if same else None


def _can_resume(job: Job, run: Run, arguments: Mapping[str, object]) -> bool:
    """Return whether the run resumes or starts over. Refuse a changed job if the run has learnt anything.

    A run that failed or was changed before it learnt anything starts over, with the data as it is now.
    """
    if not (stored := run.read("job")):
        return False
    changes = _changes(job, run) + list(differences(stored.get("arguments", {}), arguments))
    reasons = [f"{key} was {old!r}, and the job now says {new!r}" for key, old, new in changes[:10]]
    if not reasons and own_code_changed(job, run):
        reasons = [f"the code of {job.kind.name} has been edited"]
    if not run.files.entries("checkpoints") and not run.files.entries(ROUNDS):
        return not reasons and not run.read("summary")
    if reasons:
        raise InputError(
            f"Cannot resume the run {run.id}: {'; '.join(reasons)}. Restore that, or choose a new --run-id."
        )
    return True


def check_run(job: Job, run: Run) -> None:
    """Refuse another job's output, and a run that would overwrite files that shardfit did not write."""
    own_output(job)
    read_record(storage.join(run.output, LAST_FINISHED))
    if (files := run.files.entries()) and not run.exists():
        raise InputError(
            f"{run.url()} is not the folder of a shardfit run, and this run would overwrite {files[0].url}. "
            "Choose another --run-id."
        )


def _open(job: Job, run: Run, if_changed: bool, arguments: Mapping[str, object]) -> str | Summary:
    """Return the attempt that now holds the run or, if there is nothing to do, a summary."""
    check_run(job, run)
    if run.folder == RUNS:
        registry.finish_pending(run.output)
    if finished := run.finished_summary():
        return finished
    if _can_resume(job, run, arguments):
        return attempts.resume(run)
    listing = list_files(job)
    if if_changed and (last := _same_as_last(job, listing, run.output)):
        return Summary(status="unchanged", run_id=run.id, same_as=last)
    claim_output(job)
    attempt = run.claim()
    for name in ("job.json", "summary.json", "preprocessing.json", f"{HOLDOUT_MODEL}/{GRAPH}", f"{MODEL}/{GRAPH}"):
        run.files.delete([storage.join(run.url(), name)])
    run.write("files", listing.to_json())
    record = {"format": FOLDER_FORMAT, "job": job.model_dump(mode="json"), "arguments": arguments, "lanes": LANES}
    run.write("job", record | {"dependencies": _dependencies(job), "started": now()})
    return attempt


def _check_shared_output(run: Run, team: Team) -> None:
    """Refuse to go on unless every worker sees the claim that the chief has written."""
    outputs, holds_claim = zip(*team.gather((run.output, run.holds_claim())), strict=True)
    if all(holds_claim):
        return
    if team.is_chief or not holds_claim[0]:
        run.check_claim()  # a newer attempt would explain it too
    rank = holds_claim.index(False)
    raise InputError(
        f"The workers do not share their output: worker {rank} cannot see, in {outputs[rank]}, what the chief wrote "
        f"to {outputs[0]}. Set output to a bucket or a volume that every worker mounts."
    )


def _check_same_job(job: Job, team: Team) -> None:
    jobs = team.gather(_learning(job))
    for rank, other in enumerate(jobs):
        if difference := next(differences(jobs[0], other), None):
            key, chiefs, theirs = difference
            raise InputError(
                f"{key} is {chiefs!r} on the chief and {theirs!r} on worker {rank}; give all the same job."
            )


def open_run(
    job: Job, run: Run, team: Team, if_changed: bool = False, arguments: Mapping[str, object] | None = None
) -> Opened | Summary:
    """Claim the run, or return a summary if there is nothing to do. A resume needs the same `arguments`."""
    try:
        decision = team.from_chief(lambda: _open(job, run, if_changed, arguments or {}))
    except storage.DiskFullError as error:
        if kube.in_job():  # There is no room to count this attempt, so the Job has to, as it does a crash.
            raise ShardfitError(str(error)) from None
        raise
    if not isinstance(decision, str):
        return decision
    run.attempt = decision
    _check_shared_output(run, team)
    _check_same_job(job, team)
    record = run.need("job")
    return Opened(run, Listing.from_json(run.need("files")), record["lanes"], record["started"])
