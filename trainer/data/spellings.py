"""Ids and categories are compared exactly. Values that differ only in spelling are found here, to be warned of."""

import json
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.data import hashing

_SHOWN = 3
_HASHES = 1 << 20
# Signs and what stands between digits are kept, so that A+ and A-, or 1.5 and 15, stay apart.
_SIMPLIFICATIONS = (
    (r"[\x{300}-\x{36f}\p{Cf}]|[\s.,;]+$", ""),  # accents, invisible characters, closing marks
    (r"[\s_.-]+(\pL)", r" \1"),
    (r"(\pL)[\s_.-]+(\d)", r"\1\2"),
    (r"([\pL\d]) +(\pL)", r"\1\2"),
    (r"(\pL) +(\pL)", r"\1\2"),  # those that the last pass stepped over
)


def _simplified(values: pa.Array) -> pa.Array:
    values = pc.utf8_lower(pc.utf8_normalize(values, "NFKD"))
    if not pc.any(pc.match_substring_regex(values, r"[^a-z0-9]")).as_py():
        return values
    for pattern, replacement in _SIMPLIFICATIONS:
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values


def simplified_ids(ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the ids in one spelling, and without the zeros that a spreadsheet adds to a number or takes from it."""
    texts = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
    return _simplified(pc.replace_substring_regex(texts, r"(^|\D)0+(\d)|\.0+$", r"\1\2"))


def suspects(read: Callable[[], Iterable[tuple[pa.Array, Array]]], most: int) -> tuple[pa.Array, pa.Array]:
    """Return the values that another one differs from only in spelling, with their rows, among at `most` so many.

    `read` yields some distinct values at a time, with the rows of each. Only their hashes are held, a share at a time.
    """
    shares, doubled = np.uint64(-(-most // _HASHES)), np.zeros(0, np.uint64)
    for share in range(shares):
        pairs = (np.stack([hashing.of_column(_simplified(values)), hashing.of_column(values)]) for values, _ in read())
        simple, exact = np.hstack([each[:, each[0] % shares == share] for each in pairs])
        simple = np.sort(simple[np.unique(exact, return_index=True)[1]])
        doubled = np.append(doubled, simple[1:][simple[1:] == simple[:-1]])
    found = [pa.table({"value": pa.array([], pa.string()), "rows": np.zeros(0)})]
    if len(doubled):
        for values, rows in read():
            table = pa.table({"value": values, "rows": rows})
            found.append(table.filter(np.isin(hashing.of_column(_simplified(values)), doubled)))
    summed = pa.concat_tables(found).group_by("value", use_threads=False).aggregate([("rows", "sum")])
    return summed["value"].combine_chunks(), summed["rows_sum"].combine_chunks()


def warning(column: str, values: pa.Array, rows: pa.Array, what: str) -> str | None:
    """Return a warning if some values differ only in spelling, and otherwise None.

    `values` are distinct, and `rows` counts each. The commonest spelling is taken for the right one.
    """
    groups = pc.dictionary_encode(_simplified(values)).indices.to_numpy()
    doubled = np.bincount(groups)[groups] > 1
    if not doubled.any():
        return None
    table = pa.table({"group": groups, "value": values, "rows": rows}).filter(doubled)
    table = table.sort_by([("rows", "descending"), ("value", "ascending")])
    alike = table.group_by("group", use_threads=False).aggregate([("value", "list")])["value_list"]
    pairs = [(spellings[0], spellings[1]) for spellings in alike[:_SHOWN].to_pylist()]
    shown = "; ".join(f"{_quoted(usual, other)} and {_quoted(other, usual)}" for usual, other in pairs)
    more = f"; and {len(alike) - _SHOWN:,} more" if len(alike) > _SHOWN else ""
    usual, other = pairs[0]
    return (
        f"The column {column!r} has values that differ only in spelling, and count as separate {what}: {shown}{more}. "
        f"If they are the same, set columns.recode: "
        f"{{{_quoted(column)}: {{{_quoted(other, usual)}: {_quoted(usual, other)}}}}}."
    )


def _quoted(text: str, beside: str = "") -> str:
    """Quote a text for YAML, with escapes if it would look the same as the text `beside` it."""
    lookalike = unicodedata.normalize("NFC", text) == unicodedata.normalize("NFC", beside)
    return json.dumps(text, ensure_ascii=lookalike or not text.isprintable())
