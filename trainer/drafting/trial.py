"""A finished draft is tried on its data as `check` would, so that `init` prints no job that is refused."""

import os
from collections.abc import Collection
from dataclasses import replace

from trainer.config import Job
from trainer.data import advice
from trainer.data.listing import list_files
from trainer.data.prepare import Prepared, prepare
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.monitoring import log


def try_out(job: Job, unread: Collection[str]) -> Prepared:
    """Return the job's prepared data, and refuse the draft if that fails. Nothing is written to the job's output.

    The files in `unread` are left out, which bounds the cost.
    """
    job = job.relative_to(os.getcwd())
    try:
        listing = list_files(job)
        held = {url for urls in listing.held.values() for url in urls}
        files = [file for file in listing.files if file.url not in unread or file.url in held]
        prepared = prepare(job.model_copy(update={"output": None}), replace(listing, files=files))
        if len(files) < len(listing.files):  # a part without examples may have some in the other files
            log.warning(f"Tried the draft on {len(files):,} of {len(listing.files):,} files; `check` reads them all.")
        else:
            advice.require_examples(prepared)
        if caveat := prepared.step.caveat:
            log.warning(caveat)
        if not advice.empty_parts(prepared):
            preprocessing.fit(prepared)
    except InputError as error:
        raise InputError(
            f"{error}\nSo no job is drafted. To change a setting, add --set KEY=VALUE and draft again."
        ) from None
    return prepared
