"""This module tells from sampled cells what each column holds: numbers, categories, lists or times."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.config import Data
from trainer.data import hashing
from trainer.formats.cells import Integers, is_list, matching, without
from trainer.formats.values import numbers
from trainer.formats.values.dates import Spelt
from trainer.formats.values.numbers import Floats, NumberColumn
from trainer.formats.values.texts import among, as_text
from trainer.formats.values.times import holds_dates

Holding = Literal["number", "category", "number_list", "category_list", "date", "clock", "empty"]

_MARKER_WORDS = ["?", "-", "--", ".", "missing", "Missing", "MISSING", "unknown", "unavailable", "#VALUE!", "#DIV/0!"]
_MARKER_NUMBER = re.compile(r"-9{2,}(\.9+)?|9{4,}(\.9+)?|9{3}\.9+|-[1-9]00+|-32768")


@dataclass(frozen=True)
class Profile:
    """A Profile says what one column's sampled cells hold."""

    holds: Holding
    texts: pa.Array  # null where missing; for a list, its items
    values: Floats | None = None  # of a number column
    markers: tuple[str, ...] = ()  # the values that seem to mean missing
    separator: str | None = None  # between a list's items
    cells: pa.Array | None = None  # of a list that is written as text
    odd: str | None = None  # for categories that mostly look like numbers: one cell that is no number

    @cached_property
    def distinct(self) -> int:
        """Return the number of distinct values, not counting a missing one."""
        return int(pc.count_distinct(self.texts).as_py())

    @property
    def missing_share(self) -> float:
        """Return the share of the cells that are missing."""
        return float(self.texts.null_count / max(len(self.texts), 1))

    @property
    def is_whole(self) -> bool:
        """Return whether the column holds numbers, all of which are whole."""
        return self.values is not None and not (np.nan_to_num(self.values) % 1).any()


@dataclass(frozen=True)
class ColumnSample:
    """A ColumnSample holds each column's profile, and the file and the row that each sampled row came from."""

    profiles: dict[str, Profile]
    files: Integers
    rows: Integers  # within the file
    share: float = 1  # the share of the read files' rows that is sampled
    unread: dict[str, str] = field(default_factory=dict)  # the columns that have no profile, each with the reason
    _codes: dict[str, Integers] = field(default_factory=dict)

    def codes(self, name: str) -> Integers:
        """Return a number for each row, which is the same for rows with the same value in this column."""
        if name == "_file":
            return self.files
        if name not in self._codes:
            profile = self.profiles[name]
            coded = (profile.texts if profile.cells is None else profile.cells).fill_null("").dictionary_encode()
            self._codes[name] = coded.indices.to_numpy().astype(np.int64)
        return self._codes[name]

    def groups(self, names: Iterable[str]) -> Integers:
        """Return a number for each row, which is the same for rows that agree in all these columns."""
        hashes = np.zeros(len(self.files), np.uint64)
        for name in names:
            hashes = hashing.mix(hashes + self.codes(name).astype(np.uint64))
        return np.asarray(pa.array(hashes).dictionary_encode().indices)

    def distinct(self, names: Iterable[str]) -> int:
        """Return how many distinct combinations of values these columns have."""
        return int(self.groups(names).max()) + 1


def profiles_of(cells: Mapping[str, pa.Array], data: Data) -> dict[str, Profile]:
    """Return the profile of each column of sampled cells."""
    return {name: _profile(each, data) for name, each in cells.items()}


def _profile(column: pa.Array, data: Data) -> Profile:
    """Return one column's profile, under the markers, the decimal mark and the list separator that the user has set."""
    if is_list(column.type):
        items = column.flatten()
        if pa.types.is_nested(items.type):
            return Profile("empty", pa.array([], pa.string()))
        return Profile("number_list" if numbers.is_numeric(items) else "category_list", as_text(items))
    if pa.types.is_nested(column.type):
        return Profile("empty", pa.array([], pa.string()))
    texts = as_text(column)
    texts = without(texts, among(texts, [""]) | numbers.is_marker(texts, data.missing))
    known = without(texts, among(texts, [*numbers.NOT_AVAILABLE, *_MARKER_WORDS]))
    filled = known.drop_null()
    if not len(filled):
        return Profile("empty", known)
    if _share(filled, r"^\d\d?(:\d\d|[:.]\d\d[:.]\d\d(\.\d+)?)( ?[AaPp][Mm])?$") > 0.9:
        return Profile("clock", known)
    if holds_dates(filled):
        spelt = Spelt.of(filled[:1000])
        if (spelt.day_first_valid | spelt.month_first_valid).mean() > 0.9:
            return Profile("date", known)
    listed = _as_list(filled, data.list_separator)
    listed = listed and replace(listed, cells=texts)
    if listed and (data.list_separator or listed.separator != ","):
        return listed
    return _as_number(texts, known, data.decimal) or listed or _as_category(texts, filled)


def _share(texts: pa.Array, pattern: str) -> float:
    """Return the share of the texts that match a pattern."""
    return float(matching(texts, pattern).mean()) if len(texts) else 0.0


def _words(texts: pa.Array, words: list[str]) -> tuple[str, ...]:
    return tuple(sorted(texts.filter(among(texts, words)).unique().to_pylist()))


def _as_number(texts: pa.Array, known: pa.Array, mark: str | None) -> Profile | None:
    if _share(known.drop_null(), r"^0\d+$") > 0.01:  # codes, whose zeros count
        return None
    column = NumberColumn("", known, (), {})
    values, unread = column.finish(mark or numbers.decimal_mark([column.texts]) or ".")
    filled = len(known) - known.null_count
    if unread.sum() > max(0.01 * filled, len(known) >= 20) and not _is_one_odd_cell(known.filter(unread), values):
        return None
    if column.flagged is not None and column.flagged.sum() > 0.9 * filled and _share(known, r"[.,:]") == 0:
        return None  # codes, such as 12 b
    known = without(known, np.isnan(values) & ~unread)
    if known.null_count == len(known):
        return Profile("empty", known)
    values = np.where(unread, np.float32("nan"), values)
    markers = _words(texts, _MARKER_WORDS)
    while (marker := _outlying_marker(values)) is not None:
        found = values == np.float32(marker)
        markers, known = (*markers, marker), without(known, found)
        values = np.where(found, np.float32("nan"), values)
    return Profile("number", known, values, markers)


def _is_one_odd_cell(unread: pa.Array, values: Floats) -> bool:
    """Return whether one value among measured numbers is a text, as in a short table or in all rows of one series.

    Among counts such as 1, 2, 3 and `4+`, a text is one more category.
    """
    distinct = np.unique(values[~np.isnan(values)])
    is_rare = len(unread.unique()) == 1 and len(unread) * len(distinct) <= 2 * len(values)
    return bool(is_rare and len(distinct) >= 3 and not (np.diff(distinct) == 1).all())


def _outlying_marker(values: Floats) -> str | None:
    """Return the lowest or the highest value if it looks like a marker, such as -9999, and lies far from the rest."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 3:
        return None
    for end, neighbour in ((distinct[0], distinct[1]), (distinct[-1], distinct[-2])):
        text = np.format_float_positional(end, trim="-")
        apart = abs(end - neighbour) > abs(end) * (0.5 if end < 0 else 0.8)  # else it is a cap
        if _MARKER_NUMBER.fullmatch(text) and apart and ("99" in text or (values == end).mean() > 0.01):
            return text
    return None


def _as_category(texts: pa.Array, filled: pa.Array) -> Profile:
    # NA again and again is a missing value, but among codes of two letters it is Namibia or North America.
    absent = ["NA", "N/A", "NULL", "null", "NaN", "nan"]
    words = ["?", *(absent if among(texts, absent).sum() > 1 else [])]
    words = [word for word in words if word != "NA" or _share(filled, r"^[A-Z]{2}$") < 0.9]
    odd = None
    if _share(filled, r"^[^\pL\d]{0,3}\d[\d.,]*\s?[^\d]{0,8}$") > 0.8:
        unread = np.isnan(numbers.rough(filled))
        odd = filled[int(unread.argmax())].as_py() if unread.any() else None
    return Profile("category", without(texts, among(texts, words)), markers=_words(texts, words), odd=odd)


def _as_list(filled: pa.Array, given: str | None) -> Profile | None:
    if _share(filled, r"(?s)^\[[^\[\]{}]*\]$") > 0.9:
        items = pc.utf8_trim(pc.split_pattern_regex(filled, r"[,;\s]\s*").flatten(), "[]")
        items = items.filter(~among(items, list(numbers.NOT_AVAILABLE)))
        return Profile("number_list" if _share(items, numbers.PLAIN) == 1 else "category_list", items)
    for separator in (given,) if given else ("|", ";", ","):
        lists = pc.split_pattern(filled, separator)
        several = pc.list_value_length(lists).to_numpy() > 1
        if several.mean() < 0.05:
            continue
        items = pc.utf8_trim_whitespace(lists.flatten())
        items = items.filter(~among(items, [""]))
        if _share(items, numbers.PLAIN) == 1:
            return Profile("number_list", items, separator=separator)
        if _share(items, r"^[-+\d.,' ]+$") > 0.9:
            continue
        if separator == "|" or given or _recur(filled.unique(), separator):
            return Profile("category_list", items, separator=separator)
    return None


def _recur(cells: pa.Array, separator: str) -> bool:
    """Return whether the cells are lists: their items recur and their lengths differ, unlike `Smith, John`."""
    lists = pc.split_pattern(cells, separator)
    lengths = pc.list_value_length(lists).to_numpy()
    codes = pc.utf8_trim_whitespace(lists.flatten()).dictionary_encode().indices.to_numpy()
    recurring = np.bincount(codes)[codes] > 1
    return bool(recurring[np.repeat(lengths > 1, lengths)].mean() > 0.4 and np.ptp(lengths) > 0)
