"""Drafts are tried on their data as `check` would: provisional ones, and then the finished one."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from trainer.config import Data, Job
from trainer.data import advice
from trainer.data.listing import Listing, list_files
from trainer.data.prepare import Prepared, prepare
from trainer.drafting.proposal import validated
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.monitoring import log
from trainer.storage import DataFile


@dataclass(frozen=True)
class RawData:
    """RawData names the files that a job is drafted from."""

    files: list[DataFile]
    unread: frozenset[str] = frozenset()  # the URLs of the other files, if there are too many to read

    def under(
        self, data: Data, columns: Mapping[str, object], start: str | None = None, **sections: object
    ) -> Prepared:
        """Prepare the rows from `start` on under a provisional job, which has no tables and no held-out parts."""
        settings = {
            "data": data.model_dump(mode="json") | {"static": (), "join": ()},
            "columns": columns,
            "split": {"validation": 0, "test": 0, "start": start},
        }
        with log.silenced():  # What is skipped here is said, or refused, when the finished job reads it.
            return prepare(validated(Job, settings | sections), Listing(self.files))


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
