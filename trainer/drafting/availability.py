"""A draft offers `columns.available` where an input of 0 and 1 goes with a target of 0. Only the user can be sure."""

import numpy as np

from trainer.codec import Array
from trainer.data.prepare import Prepared
from trainer.drafting.proposal import Draft

_BLOCKS = 64  # Only so many of the newest are looked at.
_FEWEST_ROWS, _LEAST_SHARE, _MOST_CHANCE = 3, 0.98, 1e-3


def offer(draft: Draft, prepared: Prepared) -> None:
    """Offer the first input at whose 0s nothing is sold, or else at whose 1s."""
    job, described = prepared.job, prepared.statistics.columns
    names = [name for name in job.columns.features + job.columns.known_future if name not in job.columns.target]
    names = [name for name in names if job.columns.type_of(name) == "number"]
    names = [name for name in names if (described[name]["low"], described[name]["high"]) == (0, 1)]
    if job.columns.available or job.classifies or not names:
        return
    target, pieces = job.columns.target[0], []
    for frame in prepared.frames(np.argsort(-prepared.block_times, kind="stable")[:_BLOCKS].tolist(), padded=False):
        columns = np.stack([frame.target(target), *map(frame.column, names)])
        pieces.append(columns[:, frame["own"] & ~np.isnan(columns[0])])
    sold, *flags = np.concatenate(pieces, 1)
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
