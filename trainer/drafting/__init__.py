"""This package drafts a job from the data for `init`, with the reason for each choice beside it.

Start with `_complete` below, which takes the steps in order and writes each one's proposals into a `Draft`
(`proposal.py`). A *profile* says what a column's sampled cells hold, and a *history* holds the newest rows of some
series, read as training would read them.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from trainer import storage
from trainer.config import document
from trainer.data.file_order import in_order
from trainer.data.listing import never_data
from trainer.drafting import logs, sampling, tables, training
from trainer.drafting.columns import propose_inputs, propose_target
from trainer.drafting.history import RawData
from trainer.drafting.naming import job_name
from trainer.drafting.profile import ColumnSample
from trainer.drafting.proposal import INPUTS, Draft
from trainer.drafting.series import propose_calendar, propose_series
from trainer.drafting.text import as_yaml
from trainer.drafting.trial import try_out
from trainer.errors import InputError
from trainer.formats.names import candidates, locate


def draft(patterns: Sequence[str], overrides: Sequence[str]) -> str:
    """Return the text of a job file that has been tried on its data. The `--set` overrides are part of the job."""
    settings: dict[str, Any] = {"data": {"files": list(patterns)}}
    for override in overrides:
        document.apply(settings, override)
    if unset := [key for key in ("name", "output") if settings.get(key, key) in (None, "")]:
        raise InputError(f"--set {unset[0]}: a job needs one; give it a value, or leave it to be drafted.")
    job = Draft(settings)
    rows = _complete(job)
    try_out(job, rows.unread)
    return as_yaml(job)


def draft_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a job's sections, completed as `init` would."""
    job = Draft(copy.deepcopy(dict(settings)))
    _complete(job)
    return job.settings


def _complete(job: Draft) -> RawData:
    """Propose all that the job lacks, and return the rows that were read for it."""
    static = tables.sample_tables(job, job.data.static, "data.static")
    joined = tables.sample_tables(job, job.data.join, "data.join")
    if not job.data.files:
        raise InputError("There is nothing to draft a job from; give data.files, or pass a source.")
    _propose_output(job)
    others = [file.url for table in static + joined for file in table.files]
    others += never_data(str(job.settings["output"]))
    files = in_order(storage.find_files(job.data.files, job.data.ready_marker, exclude=others))
    groups = sampling.file_groups(files)
    columns = sampling.of_files([group[0] for group in groups], job)
    read = [file for group in groups for file in group]
    rows = RawData(read, frozenset(file.url for file in set(files) - set(read)))
    elsewhere = [name for table in joined for name in table.columns.profiles]
    _spell_as_given(job, columns, read[0].url, elsewhere)
    history = propose_series(job, columns, rows, tables.shared_names(static + joined, columns))
    propose_target(job, columns, history)
    if history and (unread := [name for name in job.names("target") if name not in history.values]):
        raise InputError(f"The target {unread[0]!r} holds neither numbers nor classes; name another column.")
    if not history:
        propose_calendar(job, columns, rows)
    beside = tables.table_columns(job, columns, history, static, joined)
    if history:
        training.propose_horizon(job, history, beside.ahead.values())
    propose_inputs(job, columns, history, beside)
    if history:
        logs.finish_aggregate(job, history)
        training.propose_window(job, history)
        training.propose_split(job, history)
        training.offer_totals(job)
    training.propose_model(job, columns, history)
    job.finish()
    return rows


def _propose_output(job: Draft) -> None:
    name = job.settings.setdefault("name", job_name(job.data.files))
    output = f"output/{name}"
    if job.settings.setdefault("output", output) == output:
        job.remarks["output"] = "A folder, or a bucket's address. Local paths are relative to this file."


def _spell_as_given(job: Draft, columns: ColumnSample, url: str, elsewhere: Sequence[str]) -> None:
    """Check the columns that the user has named, and go on under the user's spelling of them."""
    needed = [name for name in job.names("series", "time", "target", "features") if name != "_file"]
    needed = [name for name in needed if name not in candidates(elsewhere, job.names("features"))]
    named = {*needed, *job.names(*INPUTS, "keep")}
    spelling = {place: name for name, place in locate(url, list(columns.profiles), named, needed).items()}
    profiles = {spelling.get(place, name): each for place, (name, each) in enumerate(columns.profiles.items())}
    columns.profiles.clear()
    columns.profiles.update(profiles)
