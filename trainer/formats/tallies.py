"""Whether a label such as `Total` marks totals is decided from sums over all files, whichever holds which rows."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

Form = Literal["none", "bare", "before", "after"]  # no label, `Grand total`, `Total Wine` and `North Total`
UNLABELLED = ""


class Tally(TypedDict):
    """A Tally sums up the rows that have one label."""

    form: Form
    rows: int
    fitting: int  # the rows that hold the sums of their neighbours
    left_out: int
    sums: dict[str, float]  # by column


def merged(tallies: Iterable[Mapping[str, Tally]]) -> dict[str, Tally]:
    """Return the tallies of several runs of rows as one for each label."""
    result: dict[str, Tally] = {}
    for label, tally in (item for each in tallies for item in each.items()):
        sofar = result.setdefault(label, Tally(form=tally["form"], rows=0, fitting=0, left_out=0, sums={}))
        sofar["rows"] += tally["rows"]
        sofar["fitting"] += tally["fitting"]
        sofar["left_out"] += tally["left_out"]
        for name, value in tally["sums"].items():
            sofar["sums"][name] = sofar["sums"].get(name, 0) + value
    return result


def totals_among(tallies: Mapping[str, Tally]) -> set[str]:
    """Return the labels of totals: those whose rows mostly fit their neighbours, or add up to all the other rows.

    Subtotals add up only together, so the labels of one form are also tried as one. The other rows are tried with
    and without those that have labels such as `Total Wine`.
    """
    found = {label for label, tally in tallies.items() if 2 * tally["fitting"] >= max(tally["rows"], 1)}
    names = sorted({name for tally in tallies.values() for name in tally["sums"]})
    # Each vector has a count of rows, and then their sums.
    vectors = {
        label: np.array([tally["rows"], *(tally["sums"].get(name, 0) for name in names)])
        for label, tally in tallies.items()
    }
    plain = vectors.get(UNLABELLED, np.zeros(1 + len(names)))
    families = [[label for label in tallies if tallies[label]["form"] == form] for form in ("before", "after")]
    maybe_data = [sum(vectors[label] for label in family if label not in found) for family in families]
    summed = set[str]()
    for labels in [[label] for label in tallies if label != UNLABELLED] + list(filter(None, families)):
        own, form = np.sum([vectors[label] for label in labels], 0), tallies[labels[0]]["form"]
        among_data = sum(vectors[label] for label in labels if label not in found)
        before = maybe_data[0] - (among_data if form == "before" else 0)
        after = maybe_data[1] - (among_data if form == "after" else 0)
        for others in (plain, plain + before, plain + after, plain + before + after):
            if 2 * own[0] <= others[0] and add_up(own[1:], others[1:], others[0]):
                summed.update(labels)
    return found | summed


def add_up(totals: ArrayLike, sums: ArrayLike, terms: ArrayLike) -> NDArray[np.bool_]:
    """Return whether at least half of a row's numbers equal the sums of so many terms, but for their rounding.

    The last axis is that of the columns. A 0 or a 1 counts for nothing, since flags add up to those by chance.
    """
    totals = np.asarray(totals)
    filled = (np.abs(totals) > 0) & (totals != 1)
    tolerance = np.clip(0.02 / np.sqrt(np.maximum(terms, 1)), 1e-5, 0.01)[..., None]
    fitting = (filled & (np.abs(totals - sums) <= tolerance * np.abs(totals))).sum(-1)
    return np.asarray(2 * fitting >= np.maximum(filled.sum(-1), 1))
