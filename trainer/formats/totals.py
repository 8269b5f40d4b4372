"""This module finds the rows and columns of totals that spreadsheets and reports add, and which are not data."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.config import Data
from trainer.errors import InputError
from trainer.formats.cells import Cells, Mask, mask, matching, shown
from trainer.formats.values import numbers
from trainer.formats.values.texts import as_text

Omit = Callable[[str, str, int], None]  # takes the kind of what is left out, an example and a count

FIRST = "\1"  # the name under which a CSV file's first column is read, for its label alone
_WORDS = (
    r"(?:grand |sub[- ]?)?tota(?:ls?|le|les|ux|al|lt)|(?:gesamt|zwischen)?summe|gesamt(?:ergebnis)?|insgesamt"
    r"|sum|summa|suma|somme|razem|итого|всего|合计|总计|合計"
)
_TOTAL = rf"(?i)^[^\pL\d]*(?:(?:{_WORDS})(?:[\s:(_].*)?|.*[\s_](?:{_WORDS})\W*|all)$"
_SUMMARIES = "average|avg|mean|median|min(?:imum)?|max(?:imum)?"  # which count only in place of a time
ANY_SUMMARY = rf"{_TOTAL}|^\W*(?:{_SUMMARIES})\W*$"
_SURELY = r"(?i)^\W*(?:grand |sub[- ]?)totals?\W*$"
_LONG_RUN = 1000  # from this line on, the rows that a total sums may lie in earlier runs of cells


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


def without_total_rows(cells: Cells, time: Sequence[str], summed: Collection[str], data: Data, omit: Omit) -> Cells:
    """Return the cells without their rows of totals, and without the column `FIRST`.

    Where rows have a time, a total has none, so a series that is called Total stays. Where they have not, a total is
    known by its label together with its numbers in the columns `summed`.
    """
    columns = {name: column for name, column in cells.columns.items() if name != FIRST}
    texts = [column for column in cells.columns.values() if column.type == pa.string()]
    if times := [columns[name] for name in time if name in columns]:
        rows = labelled(times[0], ANY_SUMMARY)
        if (timeless := _is_empty(times[0]) | _is_empty(times[-1])).any():
            rows = rows | (timeless & _any_labelled(texts, len(rows)))
            rows = rows | _add_up(cells, timeless & ~rows, timeless | rows, summed, data, exactly=True)
    elif (rows := _any_labelled(texts, len(cells.lines))).any():
        sure = _any_labelled(texts, len(rows), _SURELY) | np.logical_or.reduce([_sums_above(each) for each in texts])
        rows = sure | _add_up(cells, rows, rows, summed, data, exactly=cells.lines[-1] < _LONG_RUN)
        _only_in_one_file(cells)
    if not rows.any():
        return replace(cells, columns=columns)
    _only_in_one_file(cells)
    row = int(rows.argmax())
    label = next((shown(each, row) for each in [*times[:1], *texts] if not _is_empty(each[row : row + 1])[0]), None)
    omit("rows of totals", f"the row {label}" if label else "a row without a label", int(rows.sum()))
    kept = {name: column.filter(~rows) for name, column in columns.items()}
    return replace(cells, lines=cells.lines[~rows], columns=kept)


def is_sum_of(total: pa.Array, parts: Sequence[pa.Array], data: Data, exactly: bool) -> bool:
    """Say whether a column is the sum of others in at least half its rows or, if not `exactly`, is no smaller."""
    given, *others = (numbers.rough(each, data.missing, data.decimal) for each in (total, *parts))
    known = ~np.isnan(given)
    return len(others) > 1 and 2 * _reaches(given, np.nansum(others, 0, float), exactly)[known].sum() >= known.sum()


def _only_in_one_file(cells: Cells) -> None:
    """Raise InputError if the cells are of several files, so that those are read again one by one."""
    if cells.files is not None:
        raise InputError(f"{cells.urls[0]} and the files after it may have totals, and must be read one by one.")


def _any_labelled(texts: Sequence[pa.Array], rows: int, pattern: str = _TOTAL) -> Mask:
    found: Mask = np.logical_or.reduce([np.zeros(rows, bool), *(labelled(each, pattern) for each in texts)])
    return found


def _is_empty(column: pa.Array) -> Mask:
    if column.type != pa.string():
        return mask(column.is_null())
    return ~mask(pc.greater(pc.binary_length(as_text(column)), 0))


def _sums_above(column: pa.Array) -> Mask:
    """Return a mask of the cells such as `North Total` that stand right below `North`."""
    texts = as_text(column)
    above = pc.binary_join_element_wise(texts[:-1], "Total", " ")
    return np.concatenate([[False], mask(pc.equal(texts[1:], above))])


def _add_up(cells: Cells, suspects: Mask, apart: Mask, summed: Collection[str], data: Data, exactly: bool) -> Mask:
    """Return a mask of the suspects that hold the sum of the rows not `apart`, in at least half of their numbers."""
    fitting, filled = np.zeros((2, len(suspects)), int)
    if suspects.any() and ((~apart).sum() > 1 or not exactly):
        for name in cells.columns.keys() & set(summed):
            values = numbers.rough(cells.columns[name], data.missing, data.decimal)
            fitting += _reaches(values, np.nansum(values[~apart], dtype=float), exactly) & (values != 0)
            filled += np.abs(values) > 0
    result: Mask = suspects & (fitting > 0) & (2 * fitting >= filled)
    return result


def _reaches(totals: numbers.Floats, sums: object, exactly: bool) -> Mask:
    """Return where a total equals its sum but for rounding or, if not `exactly`, is no smaller."""
    sums = np.asarray(sums)
    result: Mask = np.isclose(totals, sums, rtol=0.01, atol=0) if exactly else np.abs(totals) >= 0.99 * np.abs(sums)
    return result
