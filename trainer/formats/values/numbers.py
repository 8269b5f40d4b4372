"""Cells become float32 here, by the file's decimal mark, the missing markers and `columns.recode`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainer.errors import InputError
from trainer.formats.cells import Mask, matching, try_cast, without
from trainer.formats.values import signs
from trainer.formats.values.texts import among, as_text, plain_word

Floats = NDArray[np.float32]

NOT_AVAILABLE = (
    *("", "NA", "na", "Na", "N/A", "n/a", "N/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "Nan"),
    *("null", "NULL", "Null", "None", "none", "NONE", "\\N", ":", "..", "...", "\u2026"),
)
PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
LAST_COMMA = r",(\d\d?)$"  # a decimal mark, whatever the file's is: -9999,0
_TRUTH = {"true": 1.0, "false": 0.0}
_SPACES = " \u00a0\u202f\u2009'\u2019"  # these part thousands under either mark
_SIGN = "[-+\u2212]?"


def _grouped(separators: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+"


def _spelling(mark: str) -> str:
    """Return a pattern for the numbers that can be written with this decimal mark."""
    other = "," if mark == "." else "."
    grouped = rf"{_grouped(other)}|{_grouped(_SPACES)}|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    bare = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^{_SIGN}(?:{bare}|(?:{grouped})(?:[{mark}]\d*)?)$"


_SPELLINGS = {mark: _spelling(mark) for mark in ".,"}


def either_way(texts: pa.Array, separators: str) -> Mask:
    """Return a mask of the cells such as `1,234`, whose value depends on the decimal mark."""
    if not _may_hold_mark(texts):
        return np.zeros(len(texts), bool)
    return matching(texts, rf"^{_SIGN}[1-9]\d{{0,2}}[{separators}]\d{{3}}$")


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Return the decimal mark that fits more of the cells, or None if both fit equally many."""
    lead = 0
    for texts in filter(_may_hold_mark, columns):
        point, comma = (matching(texts, _SPELLINGS[mark]) for mark in ".,")
        lead += int(point.sum()) - int(comma.sum())
        if abs(lead) > 1000:
            break
    return None if lead == 0 else "." if lead > 0 else ","


def _may_hold_mark(texts: pa.Array) -> bool:
    data = texts.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) | 2 == ord(".")).any())  # `,` is `.` less 2


def has_fractions(values: pa.Array, certain: bool = False) -> bool:
    """Say whether any value is not whole. If `certain`, values that may have been written like `1.234` do not count."""
    sizes = np.abs(values.to_numpy(zero_copy_only=False))
    fractional = sizes > np.floor(sizes)
    return bool((fractional & ((sizes < 1) | (sizes > 1000)) if certain else fractional).any())


def plain(texts: pa.Array, mark: str) -> pa.Array:
    """Return the numbers respelt with a decimal point and no grouping, and null for every other text."""
    texts = without(texts, ~matching(texts, _SPELLINGS[mark]))
    grouping = f"[{_SPACES}{',' if mark == '.' else '.'}]"
    if matching(texts, grouping + "|\u2212").any():
        texts = pc.replace_substring(pc.replace_substring_regex(texts, grouping, ""), "\u2212", "-")
    return pc.replace_substring(texts, ",", ".") if mark == "," else texts


def number(text: str) -> float | None:
    """Return a setting's text as the float32 that a cell with that text would become, or None if it is no number."""
    text = text.strip().lower()
    text = text if re.fullmatch(r"-?\d+,\d{3}", text) else text.replace(",", ".")
    if not re.fullmatch(rf"{PLAIN}|[-+]?inf(inity)?", text):
        return _TRUTH.get(text)
    with np.errstate(over="ignore"):
        return float(np.float32(text))


@lru_cache(maxsize=64)
def marker_values(markers: tuple[str, ...]) -> Floats:
    """Return the values of the missing markers that are numbers."""
    values = [number(marker) for marker in markers if marker.strip().lower() not in _TRUTH]
    return np.array([value for value in values if value is not None], np.float32)


def is_marker(texts: pa.Array, markers: tuple[str, ...]) -> Mask:
    """Return a mask of the texts that equal a missing marker, in spelling or in value."""
    found = among(texts, [plain_word(marker) for marker in markers])
    if len(values := marker_values(markers)):
        coded = texts.fill_null("").dictionary_encode()
        words = pc.replace_substring_regex(coded.dictionary, LAST_COMMA, r".\1")
        parsed = without(words, ~matching(words, PLAIN)).cast(pa.float32()).to_numpy(zero_copy_only=False)
        found = found | np.isin(parsed, values)[coded.indices.to_numpy()]
    return found


def is_numeric(column: pa.Array) -> bool:
    """Say whether a column has an integer or floating-point type."""
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


class NumberColumn:
    """A NumberColumn parses one column in two steps, since the decimal mark may be known only later.

    `texts` holds the cells as text, or None if they came as numbers. `finish` returns the numbers.
    """

    def __init__(self, name: str, column: pa.Array, markers: tuple[str, ...], recode: Mapping[str, str | None]) -> None:
        self.name = name
        self._markers = markers
        self._recode = {key.strip(): _target(name, value) for key, value in recode.items()}
        self._recoded: tuple[Mask, Floats] | None = None
        self.texts: pa.Array | None = None
        self.signs: pa.Array | None = None  # each cell's currency or percent sign, if any cell may have one
        self.flagged: Mask | None = None
        self._values: pa.Array | None = None
        self._given = column
        if is_numeric(column):
            self._values = column if column.type == pa.float32() else column.cast(pa.float32(), safe=False)
            if "" in self._recode:
                self._take_recoded(as_text(column), [""])
            return
        texts = as_text(column)
        missing = among(texts, [*NOT_AVAILABLE, *(marker.strip() for marker in markers)])
        if self._recode:
            missing = missing | self._take_recoded(texts, list(self._recode))
        self.texts = without(texts, missing)
        self._values = try_cast(self.texts, pa.float32())
        if self._values is None:
            stripped = signs.strip(self.texts)
            self.texts, self.signs, self.flagged = stripped.texts, stripped.signs, stripped.flagged
        self._pointed = not pa.types.is_string(column.type)  # Arrow wrote these texts, with points

    def _take_recoded(self, texts: pa.Array, keys: Sequence[str]) -> Mask:
        places = pc.index_in(texts.fill_null(""), pa.array(keys, pa.string())).fill_null(-1).to_numpy()
        rows: Mask = places >= 0
        self._recoded = rows, np.array([self._recode[key] for key in keys], np.float32)[places[rows]]
        return rows

    @property
    def spelt(self) -> pa.Array | None:
        """The cells' text if the file holds them as text, and otherwise None."""
        return None if self.texts is None or self._pointed else self.texts

    def in_doubt(self) -> Mask:
        """Return a mask of the cells whose value depends on the decimal mark."""
        return np.zeros(len(self._given), bool) if self.spelt is None else either_way(self.spelt, ".,")

    def _only_with_points(self) -> bool:
        """Say whether these plain numbers have only one reading, even in a file of decimal commas."""
        return self._pointed or not either_way(self.texts, ".").any()

    @property
    def is_money(self) -> bool:
        """Whether some cell has a currency sign."""
        return self.signs is not None and not among(self.signs, ["", "%", signs.PENCE]).all()

    def has_hundreds(self) -> bool:
        """Say whether some cell is a number of three digits, such as 901, that is not a missing marker."""
        if self.texts is not None:
            return bool((matching(self.texts, r"^-?[1-9]\d\d$") & ~is_marker(self.texts, self._markers)).any())
        sizes = np.abs(self.finish(".")[0])
        return bool(((sizes >= 100) & (sizes < 1000)).any())

    def came_with_fractions(self) -> bool:
        """Say whether the cells came parsed already, and some of them are not whole numbers."""
        return self.texts is None and has_fractions(self._values)

    def finish(self, mark: str) -> tuple[Floats, Mask]:
        """Return the numbers, with NaN for missing ones, and a mask of the cells that are unreadable or infinite."""
        if self._values is not None and (self.texts is None or mark == "." or self._only_with_points()):
            values = self._values.to_numpy(zero_copy_only=False)
            unread = None
        else:
            values, unread = _parse(self.texts, mark)
        given = values
        if self._markers:
            values = np.where(np.isin(given, marker_values(self._markers)), np.float32("nan"), given)
        if self._recode:
            values = values.copy()
            for key, target in self._recode.items():
                if (value := number(key)) is not None:
                    values[given == np.float32(value)] = target
            if self._recoded:
                values[self._recoded[0]] = self._recoded[1]
        infinite = np.isinf(values)
        return values, infinite if unread is None else infinite | unread

    def with_all_digits(self, finished: Floats, mark: str) -> NDArray[np.float64]:
        """Return the `finished` numbers as float64, with the digits of their cells that float32 has no room for."""
        given = self._given if self.texts is None else plain(self.texts, "." if self._pointed else mark)
        exact = given.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.where(np.abs(exact - finished) <= np.abs(np.spacing(finished)), exact, finished)


def rough(column: pa.Array, markers: tuple[str, ...] = (), mark: str | None = None) -> Floats:
    """Return a column's numbers without help from the rest of its file, with NaN for every other cell."""
    if not (is_numeric(column) or pa.types.is_string(column.type)):
        return np.full(len(column), np.nan, np.float32)
    parsing = NumberColumn("", column, markers, {})
    if not mark and parsing.spelt is not None:
        mark = decimal_mark([parsing.spelt])
    values, unread = parsing.finish(mark or ".")
    return np.where(unread, np.float32("nan"), values)


def _parse(texts: pa.Array, mark: str) -> tuple[Floats, Mask]:
    values = plain(texts, mark).cast(pa.float32()).to_numpy(zero_copy_only=False, writable=True)
    unread = np.isnan(values) & texts.is_valid().to_numpy(zero_copy_only=False)
    if unread.any():
        rows = np.flatnonzero(unread)
        words = pc.utf8_lower(texts.take(rows))
        for word, value in {**_TRUTH, "nan": np.nan, "-nan": np.nan, "inf": np.inf, "-inf": -np.inf}.items():
            found = rows[among(words, [word])]
            values[found], unread[found] = value, False
    return values, unread


def _target(name: str, text: str | None) -> float:
    """Return the number that `columns.recode` gives a cell, or NaN if it makes the cell missing."""
    value = np.nan if text is None or text.strip() in NOT_AVAILABLE else number(text)
    if value is None:
        raise InputError(
            f"columns.recode.{name} gives {text!r}, which is not a number; "
            f"give a number, or add columns.types: {{{name}: category}}."
        )
    return value


def problem(name: str, cell: str, mark: str) -> str:
    """Say why a cell, quoted as by `shown`, is not a number, and give the way out."""
    text = signs.strip(pa.array([cell[1:-1].strip()])).texts[0].as_py()
    other = "," if mark == "." else "."
    if re.match(_SPELLINGS[mark], text, re.ASCII) or re.fullmatch(r"(?i)[-+]?inf(inity)?", text):
        return f"{cell} is infinite or too large for float32; if it means missing add it to data.missing"
    if re.match(_SPELLINGS[other], text, re.ASCII):
        return (
            f"{cell} is not a number with the decimal mark {mark!r}; "
            f"correct it, or set data.decimal: {other!r} if that is the file's mark"
        )
    if text.startswith("["):
        return f"{cell} is a list; add columns.types: {{{name}: number_list}} or category_list"
    return (
        f"{cell} is not a number; if the column holds categories add columns.types: {{{name}: category}}, "
        "if it means missing add it to data.missing"
    )


def undecided(cell: str) -> str:
    """Say that a quoted cell's decimal mark is ambiguous, and give the way out."""
    return (
        f"{cell} could hold a decimal mark or a thousands separator, and no other number tells; "
        "set data.decimal to '.' or ','"
    )
