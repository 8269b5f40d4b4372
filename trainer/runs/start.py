"""How the chief opens a run: anew, where it stopped, or not at all."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from trainer import codec, storage
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data.listing import Listing, list_files
from trainer.data.order import LANES
from trainer.errors import InputError
from trainer.runs import registry
from trainer.runs.run import Run, read_record, write_record

# These change how a run goes, not what it learns.
_FREE_TO_CHANGE: dict[str, Any] = {
    "distribution": True,
    "cache": True,
    "output": True,
    "train": {"checkpoint_steps", "xla"},
}


@dataclass(frozen=True)
class Opened:
    run: Run
    listing: Listing
    lanes: int
    started: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _learning(job: Job) -> dict[str, Any]:
    return job.model_dump(mode="json", exclude=_FREE_TO_CHANGE)


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _fingerprint(job: Job, listing: Listing) -> str:
    scalers = [entry and entry.version for entry in map(storage.stat, job.scaling.load.values())]
    return codec.digest(_learning(job), [(file.url, file.version) for file in listing.files + listing.static], scalers)


def _last_finished(run: Run) -> str:
    return storage.join(run.output, "last_finished.json")


def note_finished(job: Job, opened: Opened) -> None:
    record = {"run_id": opened.run.id, "fingerprint": _fingerprint(job, opened.listing)}
    write_record(_last_finished(opened.run), record)


def _can_resume(job: Job, run: Run) -> bool:
    """A run that was refused or changed before it learnt anything starts over, with the data as it is now."""
    if not (stored := run.read("job")):
        return False
    changes = list(differences(_learning(Job.model_validate(stored["job"])), _learning(job)))
    if not run.checkpoints():
        return not changes and not run.read("summary")
    if changes:
        listed = "; ".join(f"{key} was {old!r}, and the job now says {new!r}" for key, old, new in changes[:10])
        raise InputError(f"Cannot resume the run {run.id}: {listed}. Restore that, or choose a new --run-id.")
    return True


def _open(job: Job, run: Run, if_changed: bool) -> dict[str, Any]:
    """The chief's decision: the `attempt` that now holds the run, or the `summary` to return."""
    registry.finish_pending(run.output)
    if finished := run.finished_summary():
        return {"summary": finished}
    if _can_resume(job, run):
        run.claim()
        return {"attempt": run.attempt}
    listing = list_files(job)
    last = read_record(_last_finished(run)) if if_changed else None
    if last and last["fingerprint"] == _fingerprint(job, listing):
        return {"summary": {"status": "unchanged", "run_id": run.id, "same_as": last["run_id"]}}
    run.claim()
    for name in ("job", "summary", "preprocessing"):
        storage.delete(run.url(f"{name}.json"))
    run.write("files", listing.to_json())
    run.write("job", {"job": job.model_dump(mode="json"), "lanes": LANES, "started": now()})
    return {"attempt": run.attempt}


def _check_shared_output(run: Run, team: Team) -> None:
    outputs, holds_claim = zip(*team.gather((run.output, run.holds_claim())), strict=True)
    if all(holds_claim):
        return
    if team.is_chief or not holds_claim[0]:
        run.check_claim()  # a newer attempt would explain it too
    rank = holds_claim.index(False)
    raise InputError(
        f"The workers do not share their output: worker {rank} cannot see, in {outputs[rank]}, what the chief wrote "
        f"to {outputs[0]}. Set output to a bucket (gs://...) or a volume that every worker mounts."
    )


def _check_same_job(job: Job, team: Team) -> None:
    jobs = team.gather(_learning(job))
    for rank, other in enumerate(jobs):
        for key, chiefs, theirs in differences(jobs[0], other):
            raise InputError(
                f"{key} is {chiefs!r} on the chief and {theirs!r} on worker {rank}; give all the same job."
            )


def open_run(job: Job, run: Run, team: Team, if_changed: bool) -> Opened | dict[str, Any]:
    """The run, claimed; or the summary to return, if there is nothing to do."""
    decision = team.from_chief(lambda: _open(job, run, if_changed))
    if "summary" in decision:
        return dict(decision["summary"])
    run.attempt = decision["attempt"]
    _check_shared_output(run, team)
    _check_same_job(job, team)
    record = run.need("job")
    return Opened(run, Listing.from_json(run.need("files")), record["lanes"], record["started"])
