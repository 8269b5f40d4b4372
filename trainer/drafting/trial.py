"""A finished draft is tried on its data as `check` would, and takes up what only the prepared rows show."""

import os
from collections.abc import Collection
from dataclasses import replace

from trainer.codec import Array
from trainer.config import Job
from trainer.data import advice
from trainer.data.listing import list_files
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared, prepare
from trainer.data.sample import Sample, newest_blocks
from trainer.drafting.proposal import Draft
from trainer.drafting.training import take_new_series
from trainer.errors import InputError
from trainer.features import preprocessing
from trainer.monitoring import log

_BLOCKS = 64  # Only so many of the newest are searched for a column that says what is available.
_FEWEST_ROWS, _LEAST_SHARE, _MOST_CHANCE = 3, 0.98, 1e-3


def try_out(draft: Draft, unread: Collection[str]) -> None:
    """Refuse a draft whose data cannot be prepared. The files in `unread` are left out, which bounds the cost."""
    prepared = _prepared(draft.job(), unread)
    _offer_availability(draft, prepared)
    planned = prepared.partitioned.only_planned
    if len(planned) and not unread and take_new_series(draft, len(planned)):
        _prepared(draft.job(), unread)


def _prepared(job: Job, unread: Collection[str]) -> Prepared:
    """Return the job's prepared data. Nothing is written to its output."""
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


def _offer_availability(draft: Draft, prepared: Prepared) -> None:
    """Offer as `columns.available` the first input of 0 and 1 at whose 0s nothing is sold, or else at whose 1s."""
    job, described = prepared.job, prepared.statistics.columns
    names = [name for name in job.columns.features + job.columns.known_future if name not in job.columns.target]
    names = [name for name in names if job.columns.type_of(name) == "number"]
    names = [name for name in names if (described[name]["low"], described[name]["high"]) == (0, 1)]
    if job.columns.available or job.classifies or not names:
        return
    target = job.columns.target[0]
    rows = Sample.of(
        prepared, newest_blocks(prepared)[:_BLOCKS], [target, *names], lambda each: ~missing(each.target(target))
    )
    sold, flags = rows.numbers(target), list(map(rows.numbers, names))
    for value in (0, 1):
        for name, flag in zip(names, flags, strict=True):
            if not ((flag > 0) & (flag < 1)).any() and _marks_zeros(flag == value, sold == 0):
                turned = f" Turn it round too, with recode: {{{name}: {{0: 1, 1: 0}}}}." if value else ""
                remark = (
                    f"{target} is 0 where {name} is {value}. If it could not be sold then, as in a stock-out or a "
                    f"closure, add the next line: such values are then not learnt from, and are forecast as 0.{turned}"
                )
                draft.offers["columns.available"] = name, remark
                return


def _marks_zeros(marked: Array, is_zero: Array) -> bool:
    """Say whether the marked rows are nearly all 0, which is too rare among the others for that to be chance."""
    if marked.sum() < _FEWEST_ROWS or marked.all() or is_zero[marked].mean() < _LEAST_SHARE:
        return False
    return bool(is_zero[~marked].mean() ** marked.sum() < _MOST_CHANCE)
