"""Cells are split into lists of items here. The items are then typed like any other cell."""

import ast
import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import limits
from trainer.config import Data
from trainer.formats.cells import Faults, Integers, Mask, is_list, mask, matching, shown, without
from trainer.formats.values.numbers import NOT_AVAILABLE, is_marker
from trainer.formats.values.texts import among, as_text

# Between brackets, items that hold no comma, quote or escape can be cut apart without a parser.
_ITEM = r"""\s*(?:'[^'",\\]*'|"[^'",\\]*"|[^'",\\\[\]{}]*)\s*"""
_SIMPLE = rf"^\[{_ITEM}(?:,{_ITEM})*\]$"
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TOKEN = re.compile(rf"""\s*+({_QUOTED}|[^'",\[\]{{}}]++)\s*+,?""", re.DOTALL)


@dataclass(frozen=True)
class Items:
    """Items hold all items of a column of lists in order, each with the index of its row."""

    values: pa.Array
    rows: Integers
    bracketed: bool = False  # written `[1.5, 2]`, where a comma is never a decimal mark

    def gather(self, values: pa.Array, keep: Mask, count: int) -> pa.Array:
        """Return `count` lists again, made of `values`, one for each item, without the items that `keep` leaves out."""
        offsets = np.concatenate([[0], np.cumsum(np.bincount(self.rows[keep], minlength=count))])
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values.filter(keep))


def split(column: pa.Array, name: str, numeric: bool, data: Data, faults: Faults) -> Items:
    """Return the items of each cell, which is a list already, a text like `[a, b]`, or a text with separators."""
    items = _flat(column) if is_list(column.type) else _from_text(as_text(column), name, numeric, data, faults)
    lengths = np.bincount(items.rows, minlength=len(column))
    if len(column) and lengths.max() > limits.LIST_ITEMS:
        problem = f"the list is over the limit of {limits.LIST_ITEMS:,} items; shorten it"
        raise faults.refuse(name, int(np.argmax(lengths > limits.LIST_ITEMS)), problem)
    return items


def _flat(lists: pa.Array) -> Items:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return Items(lists.flatten(), np.repeat(np.arange(len(lists)), lengths))


def _from_text(texts: pa.Array, name: str, numeric: bool, data: Data, faults: Faults) -> Items:
    separator = data.list_separator
    texts = without(texts, among(texts, list(NOT_AVAILABLE) if numeric else [""]) | is_marker(texts, data.missing))
    opened = mask(pc.starts_with(texts, "["))
    bracketed = opened & mask(pc.ends_with(texts, "]"))
    bare = without(texts, bracketed)
    if separator is None:
        faults.add(name, opened & ~bracketed, lambda row: f"{shown(texts, row)} is a list without its closing ]")
        faults.add(
            name,
            matching(bare, r"[,;|\s]" if numeric else "[,;|]"),
            lambda row: (
                f"{shown(texts, row)} seems to hold several items; "
                "set data.list_separator to what parts them, or write the list as [a, b]"
            ),
        )
    parts = [_flat(pc.split_pattern(bare, separator or "\0", max_splits=limits.LIST_ITEMS))]
    if bracketed.any():
        simple = matching(texts, _SIMPLE)
        parts += [_simple(without(texts, ~simple), numeric, separator)]
        parts += [_parsed(texts, bracketed & ~simple, name, faults)]
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")
    values = pa.concat_arrays([part.values for part in parts]).take(order)
    return Items(values, rows[order], bool(bracketed.any()))


def _simple(texts: pa.Array, numeric: bool, separator: str | None) -> Items:
    """Return the items of bracketed lists that can be cut at their commas without a parser."""
    inner = pc.utf8_slice_codeunits(texts, 1, -1)
    if numeric:  # NumPy prints [1. 2.], without commas
        inner = pc.replace_substring_regex(inner, r"\s*[,;]\s*|\s+", ",")
    if separator and separator.strip() and (numeric or not matching(inner, "['\"]").any()):
        inner = pc.replace_substring(inner, separator, ",")
    items = _flat(pc.split_pattern(inner, ",", max_splits=limits.LIST_ITEMS))
    words = pc.utf8_trim_whitespace(items.values)
    return Items(pc.utf8_trim(without(words, among(words, ["null", "None"])), "'\""), items.rows)


def _parsed(texts: pa.Array, which: Mask, name: str, faults: Faults) -> Items:
    """Return the items of the lists in the rows `which`, parsed one by one."""
    rows = np.flatnonzero(which)
    lists = [_parse(text) for text in texts.take(rows).to_pylist()]
    broken = np.zeros(len(texts), bool)
    broken[rows] = [items is None for items in lists]
    faults.add(name, broken, lambda row: f"{shown(texts, row)} is not a flat list such as [1, 2] or ['a', 'b']")
    items = _flat(pa.array(lists, pa.list_(pa.string())))
    return Items(items.values, rows[items.rows])


def _parse(text: str) -> list[str | None] | None:
    """Return the items of a JSON or Python list that has quoted commas or escapes, or None if it is broken."""
    items: list[str | None] = []
    inner, at = text[1:-1].strip(), 0
    while at < len(inner) and len(items) <= limits.LIST_ITEMS:
        token = _TOKEN.match(inner, at)
        if not token:
            return None
        word, at = token[1].strip(), token.end()
        try:
            items.append(_unquoted(word))
        except (ValueError, SyntaxError):
            return None
    return items


def _unquoted(word: str) -> str | None:
    if word[0] not in "'\"":
        return None if word in ("null", "None") else word
    if "\\" not in word:
        return word[1:-1]
    text: str = json.loads(word, strict=False) if word[0] == '"' else ast.literal_eval(word)
    return text.encode().decode()  # a lone surrogate is no text
