"""Cells of any type become text here, as a CSV file would hold it. Ids and categories are read from that text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.formats.cells import Faults, Mask, is_list, mask, shown, without

HARD_SPACE = "\u00a0"  # looks like a space, and comes with text copied from web pages and spreadsheets
SPACE = r"[\p{Z}\t-\r\x1c-\x1f\x85]"  # what Arrow and Python trim, as a pattern of RE2


def single(column: pa.Array, name: str, faults: Faults) -> pa.Array:
    """Return one value for each row. TFRecord holds even single values as lists, where an empty one means missing."""
    if not is_list(column.type):
        return column
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    faults.add(
        name,
        lengths > 1,
        lambda row: f"{shown(column, row)} is a list; add columns.types: {{{name}: number_list}} or category_list",
    )
    items = column.flatten()
    if (lengths == 1).all():
        return items
    return items.take(pa.array(np.cumsum(lengths) - lengths, mask=lengths != 1))


def as_text(column: pa.Array) -> pa.Array:
    """Return a column as trimmed text, with null for null and NaN. A whole number has no point, so 7.0 is `7`."""
    kind = column.type
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_floating(kind):
        values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        whole = (np.abs(values) < 2.0**63) & (values == np.floor(values))
        integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        return without(pc.if_else(pa.array(whole), integers, column.cast(pa.string())), np.isnan(values))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+($|[-+Z])", r"\1")
    return pc.utf8_trim_whitespace(column if kind == pa.string() else column.cast(pa.string()))


def as_words(column: pa.Array) -> pa.Array:
    """Return ids or categories as `as_text` does, with each no-break space made an ordinary one."""
    texts = as_text(column)
    data = texts.buffers()[2]
    if data is None or np.frombuffer(data, np.uint8).max(initial=0) < 128:  # ASCII, found many times faster
        return texts
    return pc.replace_substring(texts, HARD_SPACE, " ")


def plain_word(setting: str) -> str:
    """Return a setting's text as `as_words` would give it, so that the two can be compared."""
    return setting.replace(HARD_SPACE, " ").strip()


def among(texts: pa.Array, words: list[str]) -> Mask:
    """Return a mask of the texts that equal one of the words."""
    return mask(pc.is_in(texts, pa.array(words, pa.string())))
