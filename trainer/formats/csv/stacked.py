"""This module reads headers of several rows, such as those with groups above the names or units below them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from trainer.formats.values.numbers import NOT_AVAILABLE

Row = Sequence[str]

MOST_ROWS = 4
# A number with its signs and flags, or anything with a year, a date or a clock time in it.
_VALUE = re.compile(
    r"(?:[A-Z]{1,3} ?)?\W*\d[\d\W]*(?:[eE][-+]?\d+)?(?: ?[A-Z]{3}| ?[bcefpru]+| kr\.?| zł| Kč)?"
    r"|.*(?:(?:19|20)\d\d|\d[-/.:]\d|[A-Za-z]{3}[- ']\d\d$|\dQ\d|Q\d\W\d).*",
    re.DOTALL,
)
_NO_NAME = re.compile(r"[-\s:]*|Unnamed: \d+_level_\d+")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°$€£µ²³/].*|-+|\d+[a-z]|(?:yy|dd|hh).*|[kmgt]?(?:w|wh|g|m|l|t|v|a|pa|j)|cm|hpa|deg ?[cf]|[ckfhs]"
    r"|usd|eur|gbp|chf|utc|ts|cfs|pp[mb]|pcs|pieces|days?|units?|count"
    r"|float\d*|int\d*|str(?:ing)?|text|number|datetime",
    re.IGNORECASE,
)


def rows_below(rows: Sequence[Row], missing: Collection[str]) -> int:
    """Return how many of the rows under a header still belong to it: they have words where the rest has values."""
    count = next((place for place, row in enumerate(rows) if has_values(row)), len(rows))
    if not 0 < count < min(MOST_ROWS, len(rows)):
        return 0
    width = max(map(len, rows))
    columns = list(zip(*(_padded(row, width) for row in rows[count:]), strict=True))
    blanks = {*NOT_AVAILABLE, *missing, "?"}
    of_values = [2 * sum(map(_is_value, each)) > sum(cell not in blanks for cell in each) for each in columns]
    for place, row in enumerate(rows[:count]):
        cells = _padded(row, width)
        words = [at for at, cell in enumerate(cells) if cell not in blanks and not _NO_NAME.fullmatch(cell)]
        over_values = [at for at in words if of_values[at]]
        # One word in a column of numbers is more likely a wrong cell, unless it is a unit or the time is empty.
        tells = len(over_values) > 1 or any(_UNIT.fullmatch(cells[at]) for at in over_values)
        tells = tells or _says_units(row) or (bool(over_values) and not cells[0] and of_values[0])
        is_bare = not words and all(_NO_NAME.fullmatch(cell) for cell in cells)
        names_index = words == [0] and place > 0 and not any(cells[1:])
        if any(cells[at] in columns[at] for at in words) or not (tells or is_bare or names_index):
            return place
    return count


def has_values(row: Row) -> bool:
    """Say whether a row holds a number or a time, which a header does only in a wide table."""
    return any(map(_is_value, row)) and not _says_units(row)


def _says_units(row: Row) -> bool:
    """Say whether a row gives units, like `Unit,1000 t`, rather than units sold, like `Units,10,12`."""
    has_words = any(re.search(r"[^\W\d]{2}| [tlmg]$", cell) and cell not in NOT_AVAILABLE for cell in row[1:])
    return has_words and bool(re.fullmatch(r"(?i)\W*(units?|einheit|unité|unidad)\W*", row[0]))


def has_units(row: Row) -> bool:
    """Say whether at least half of a row's cells read like units or types rather than names."""
    return 2 * sum(bool(_UNIT.fullmatch(cell.strip())) for cell in row) >= len(row)


def names_all(row: Row) -> bool:
    """Say whether a row gives each column a name of its own. The first column and the last ones may have none."""
    names = [cell.strip() for cell in row]
    while names and not names[-1]:
        names.pop()
    return len(set(names)) == len(names) and not any(map(_NO_NAME.fullmatch, names[1:]))


def merged(stack: Sequence[Row], main: int) -> tuple[str, ...]:
    """Return the names in the row `main`. Where one is absent or repeated, all the rows' cells are joined by spaces."""
    width = len(stack[main])
    rows = [["" if _NO_NAME.fullmatch(cell) else cell for cell in _padded(row, width)] for row in stack]
    names_index = len(rows) > 2 and main < len(rows) - 1 and not any(rows[-1][1:])  # in a last row, as pandas does
    index = rows.pop()[0] if names_index else ""
    for level, row in enumerate(rows[:-1]):  # a cell that spans several columns is written in the first
        for place in range(1, width):
            if not row[place] and any(lower[place] for lower in rows[level + 1 :]):
                row[place] = row[place - 1]
    uses = Counter(rows[main])
    names = [
        stack[main][place] if name and uses[name] == 1 else " ".join(filter(None, (row[place] for row in rows)))
        for place, name in enumerate(rows[main])
    ]
    return (index or names[0], *names[1:])


def _padded(row: Row, width: int) -> list[str]:
    return [*(cell.strip() for cell in row[:width]), *[""] * (width - len(row))]


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()[:100]))
