"""This module finds the rows and columns of totals that spreadsheets and reports add, and which are not data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainer.config import Data
from trainer.errors import InputError
from trainer.formats import tallies
from trainer.formats.cells import Cells, Mask, mask, matching, shown
from trainer.formats.conventions import Conventions
from trainer.formats.tallies import Tally
from trainer.formats.values import numbers
from trainer.formats.values.texts import as_text

Table = NDArray[np.float64]

FIRST = "\1"  # the name under which a CSV file's first column is read, for its label alone
_WORDS = (
    r"(?:grand |sub[- ]?)?tota(?:ls?|le|les|ux|al|lt)|(?:gesamt|zwischen)?summe|gesamt(?:ergebnis)?|insgesamt"
    r"|sum|summa|suma|somme|razem|итого|всего|合计|总计|合計"
)
_TOTAL = rf"(?i)^[^\pL\d]*(?:(?:{_WORDS})(?:[\s:(_].*)?|.*[\s_](?:{_WORDS})\W*|all)$"
_SUMMARIES = "average|avg|mean|median|min(?:imum)?|max(?:imum)?"  # which count only in place of a time
ANY_SUMMARY = rf"{_TOTAL}|^\W*(?:{_SUMMARIES})\W*$"
_BARE = rf"(?i)(?:^|/)[^\pL\d]*(?:{_WORDS}|all)[^\pL\d]*(?:$|/)"  # a label that names nothing else
_AFTER = rf"(?i)[\s_](?:{_WORDS})\W*$"


def labelled(column: pa.Array, pattern: str = _TOTAL) -> Mask:
    """Return a mask of the cells that read like `Total`, `Grand total` or `North Total`."""
    if column.type == pa.string() and (data := column.buffers()[2]) is not None:
        ends = np.frombuffer(column.buffers()[1], np.int32)[[column.offset, column.offset + len(column)]]
        letters = np.frombuffer(data, np.uint8)[ends[0] : ends[1]]
        # Two quick looks spare most columns the slow one: ISO times have no such letters, and ids no such words.
        if ((letters > 64) & (letters != ord("T")) & (letters != ord("Z"))).any():
            as_one = pa.StringArray.from_buffers(1, pa.py_buffer(ends), data)
            if matching(as_one, f"(?i){_WORDS}|all|{_SUMMARIES}")[0]:
                return matching(column, pattern)
    return np.zeros(len(column), bool)


def is_total(name: str) -> bool:
    """Say whether a column's name reads like `Total`."""
    return bool(labelled(pa.array([name.strip()]))[0])


def without_total_rows(
    cells: Cells, time: Sequence[str], summed: Collection[str], data: Data, conventions: Conventions
) -> Cells:
    """Return the cells without their rows of totals, and without the column `FIRST`.

    Where rows have a time, a total has none, so a series that is called Total stays. Where they have not, a total is
    known by its label together with its numbers in the columns `summed`.
    """
    columns = {name: column for name, column in cells.columns.items() if name != FIRST}
    texts = [column for _, column in sorted(cells.columns.items()) if column.type == pa.string()]
    names = sorted(cells.columns.keys() & set(summed))
    if times := [columns[name] for name in time if name in columns]:
        rows = labelled(times[0], ANY_SUMMARY)
        first_and_last = times if len(times) == 1 else [times[0], times[-1]]
        timeless = ~rows & np.logical_or.reduce([_is_empty(each) for each in first_and_last])
        if timeless.any():
            labels, values = _labels(texts, len(rows)), _numbers(cells, names, data)
            dated = ~(rows | timeless)
            is_name = mask(pc.is_in(labels, labels.filter(dated).unique())) & ~matching(labels, _BARE)
            fits = tallies.add_up(values, values[dated].sum(0), dated.sum()) & (dated.sum() > 1)
            rows = rows | (timeless & (fits | (~_is_empty(labels) & ~is_name)))
    else:
        rows = _plain_totals(cells, texts, names, data, conventions)
    if not rows.any():
        return replace(cells, columns=columns)
    _only_in_one_file(cells)
    row = int(rows.argmax())
    label = next((shown(each, row) for each in [*times[:1], *texts] if not _is_empty(each[row : row + 1])[0]), None)
    conventions.omit("rows of totals", f"the row {label}" if label else "a row without a label", int(rows.sum()))
    kept = {name: column.filter(~rows) for name, column in columns.items()}
    return replace(cells, lines=cells.lines[~rows], columns=kept)


def total_columns(
    cells: Cells, suspects: Collection[str], spread: Collection[str], data: Data, conventions: Conventions
) -> set[str]:
    """Return those of the `suspects` that are sums of the other columns over which a wide table is `spread`."""
    names = [name for name in cells.columns if name in spread]
    if not set(names) & set(suspects):
        return set()
    values, found = _numbers(cells, names, data), {}
    plain, bare = ~np.isin(names, list(suspects)), matching(pa.array(names), _BARE)
    for place in np.flatnonzero(~plain).tolist():
        own, fits = values[:, [place]], np.zeros(len(values), bool)
        for parts in (plain, ~bare & (np.arange(len(names)) != place)):
            fits |= tallies.add_up(own, values[:, parts].sum(1, keepdims=True), 1) & (parts.sum() > 1)
        telling = int(((own != 0) & (own != 1)).sum()) if len(names) == len(spread) else 0
        fitting = min(telling, int(fits.sum()))
        found[names[place]] = Tally(form="bare", rows=telling, fitting=fitting, left_out=0, sums={})
    return conventions.totals_among(found)


def _plain_totals(
    cells: Cells, texts: Sequence[pa.Array], names: Sequence[str], data: Data, conventions: Conventions
) -> Mask:
    """Return a mask of the totals among rows without a time, and give `conventions` the sums of each label's rows."""
    coded, values = _labels(texts, len(cells.lines)).dictionary_encode(), _numbers(cells, names, data)
    labels, which = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    forms = np.select(
        [_is_empty(coded.dictionary), matching(coded.dictionary, _BARE), matching(coded.dictionary, _AFTER)],
        ["none", "bare", "after"],
        "before",
    )
    fitting = np.zeros(len(labels), int)
    if (forms != "none").any():
        _only_in_one_file(cells)
        fits = _fit_their_neighbours(values, forms[which], texts, names, conventions.evidence["tallies"])
        fitting = np.bincount(which[fits], minlength=len(labels))
    rows, sums = np.bincount(which).tolist(), [np.bincount(which, column).tolist() for column in values.T]
    by_label = {}
    for at, label in enumerate(labels):
        own = {name: each[at] for name, each in zip(names, sums, strict=True)}
        by_label[label] = Tally(form=forms[at].item(), rows=rows[at], fitting=int(fitting[at]), left_out=0, sums=own)
    found = conventions.totals_among(by_label)
    return mask(pc.is_in(coded.dictionary, pa.array(found, pa.string())).take(which))


def _fit_their_neighbours(
    values: Table,
    forms: NDArray[np.str_],
    texts: Sequence[pa.Array],
    names: Sequence[str],
    earlier: Mapping[str, Tally],
) -> Mask:
    """Return a mask of the labelled rows that hold the sums of the rows since the last total, or of the whole file."""
    fits, places = np.zeros(len(values), bool), np.arange(len(values))
    for suspects, parts in ((forms != "none", forms == "none"), (forms == "bare", forms != "bare")):
        # Each row of `running` has the count and the sums of the parts above that row.
        counted = np.column_stack([parts, values * parts[:, None]])
        running = np.vstack([np.zeros(1 + len(names)), np.cumsum(counted, 0)])
        above = [tally for tally in earlier.values() if tally["form"] == "none"]
        whole = running[-1] + sum(np.array([each["rows"], *(each["sums"].get(n, 0) for n in names)]) for each in above)
        rows = places[suspects]
        for run in (running[rows] - running[np.append(0, rows + 1)[:-1]], whole[None]):
            fits[rows] |= tallies.add_up(values[rows], run[:, 1:], run[:, 0]) & (run[:, 0] > 1)
    running = np.vstack([np.zeros(len(names)), np.cumsum(values, 0)])
    for column in map(as_text, texts):  # `North Total` below the rows of `North`, even if that is only one
        rows = 1 + np.flatnonzero(mask(pc.equal(column[1:], pc.binary_join_element_wise(column[:-1], "Total", " "))))
        starts = np.maximum.accumulate(places * ~np.append(False, mask(pc.equal(column[1:], column[:-1]))))[rows - 1]
        fits[rows] |= tallies.add_up(values[rows], running[rows] - running[starts], rows - starts)
    return fits


def _labels(texts: Sequence[pa.Array], rows: int) -> pa.Array:
    """Return each row's cells that read like a total, joined by `/`, or an empty text if it has none."""
    labels = pa.repeat(tallies.UNLABELLED, rows)
    for column in texts:
        if (found := labelled(column)).any():
            joined = pc.utf8_ltrim(pc.binary_join_element_wise(labels, as_text(column), "/"), "/")
            labels = pc.if_else(found, joined, labels)
    return labels


def _numbers(cells: Cells, names: Sequence[str], data: Data) -> Table:
    """Return these columns as [row, column], with 0 for a cell that is no number."""
    values = np.zeros((len(names), len(cells.lines)))
    for place, name in enumerate(names):
        values[place] = numbers.rough(cells.columns[name], data.missing, data.decimal)
    values[~np.isfinite(values)] = 0
    return values.T


def _only_in_one_file(cells: Cells) -> None:
    """Raise InputError if the cells are of several files, so that those are read again one by one."""
    if cells.files is not None:
        raise InputError(f"{cells.urls[0]} and the files after it may have totals, and must be read one by one.")


def _is_empty(column: pa.Array) -> Mask:
    if column.type != pa.string():
        return mask(column.is_null())
    return ~mask(pc.greater(pc.binary_length(as_text(column)), 0))
