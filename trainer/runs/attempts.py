"""This module gives up a run whose attempts get no further, since Kubernetes would replace them until its deadline.

An attempt has got further if the run's folder or the cache holds other files than when it began. That covers prepared
rows, checkpoints and results alike, and needs nothing from an attempt that is killed.
"""

from contextlib import suppress

from trainer import codec, storage
from trainer.errors import InputError, ShardfitError, out_of_resources
from trainer.runs.run import Run
from trainer.storage import layout

_MOST_FROM_ONE_POINT = 3


def resume(run: Run) -> str:
    """Claim a run that has begun, and return the new attempt's id. Raise InputError if its attempts get no further.

    The refusal starts the count again, so the run can be resumed once the cause is mended.
    """
    last, point = run.read("attempt") or {}, _point_reached(run)
    resumed_at = last.get("resumed_at", [])
    if resumed_at.count(point) < _MOST_FROM_ONE_POINT:
        return run.claim(resumed_at=[*resumed_at, point])
    run.claim()
    ending = f"ended with: {last['error']}" if "error" in last else "was killed."
    raise InputError(
        f"Giving up the run {run.id}, since {_MOST_FROM_ONE_POINT} attempts got no further. The last {ending} "
        "If the workers run out of disk or memory, give them more: in the chart, scratch.size or resources. "
        "`shardfit status` shows evictions. The same run id then resumes."
    )


def note_failure(run: Run, error: BaseException) -> None:
    """Record why this attempt has failed, if it still holds the run and the output can be written."""
    url, known = run.url("attempt.json"), out_of_resources(error) or error
    with suppress(ShardfitError):
        stored = storage.read_versioned(url) if run.attempt else None
        record = codec.loads(stored[0]) if stored else {}
        if stored and record["attempt"] == run.attempt:
            if isinstance(known, InputError):  # Nothing retries that, so the next attempt is a person's.
                record.pop("resumed_at", None)
            storage.swap(url, storage.json_bytes(record | {"error": str(known)}), stored[1])


def _point_reached(run: Run) -> str:
    """Return a digest of the names of all that a later attempt can build on."""
    cache = storage.OwnFiles(storage.join(run.output, "cache"), layout.CACHE)
    return codec.digest([each.url for each in run.files.entries() + cache.entries()])
