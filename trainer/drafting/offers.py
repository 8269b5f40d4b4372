"""A draft offers, in comments, what only the user can decide: `columns.available`, and totals."""

import json

from trainer.codec import Array
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.data.sample import Sample, newest_blocks
from trainer.drafting.columns import type_of
from trainer.drafting.proposal import Draft

_BLOCKS = 64  # Only so many of the newest are looked at.
_FEWEST_ROWS, _LEAST_SHARE, _MOST_CHANCE = 3, 0.98, 1e-3
_SHOWN = 4  # columns


def offer_availability(draft: Draft, prepared: Prepared) -> None:
    """Offer the first input of 0 and 1 at whose 0s nothing is sold, or else at whose 1s."""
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


def offer_totals(draft: Draft) -> None:
    """Add a comment that shows a `forecast` section, with totals by the key columns and the static categories."""
    series, targets = draft.names("series"), draft.names("target")
    if not series or not draft.get("window.lead", 1) or type_of(draft, targets[0]) != "number":
        return
    if not draft.settings.get("forecast") and draft.names("time"):
        static = [name for name in draft.names("static") if name not in series and type_of(draft, name) == "category"]
        names = [*(series if len(series) > 1 else ()), *static][:_SHOWN]
        totals = json.dumps([[], *([name] for name in names)], ensure_ascii=False)
        draft.remarks["model"] = (
            f"For sums over the steps and over groups of series, add: forecast: {{running_sum: true, totals: {totals}}}"
        )
