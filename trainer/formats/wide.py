"""A wide table, with a column for each time or each series, is made long here, with one row for each cell."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from trainer.config import Data
from trainer.errors import InputError
from trainer.formats import totals
from trainer.formats.cells import CHUNK_BYTES, Cells, Faults
from trainer.formats.conventions import Conventions
from trainer.formats.names import candidates, check_width, locate
from trainer.formats.reading import Reading
from trainer.formats.values.numbers import is_numeric
from trainer.formats.values.texts import as_text
from trainer.formats.values.typed import Typist

_SPREAD = "\0"  # before the header of a spread column, so that it cannot pass for one of the job's
_UNNAMED = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")
_NUMBERED = re.compile(r"(\D+?)(\d+)")


def made_names(reading: Reading) -> set[str]:
    """Return the job's columns that a wide table may lack, since they are made from its headers and cells."""
    if not reading.data.wide:
        return set()
    return {reading.target, *(reading.time if reading.data.wide == "time" else reading.series)}


def time_headers(names: Sequence[str], data: Data, where: str = "The header") -> dict[int, str]:
    """Return the headers that are times, as text by column index. `d_1`, `d_2` and so on stand for their numbers."""
    texts = {place: " ".join(name.split()) for place, name in enumerate(names) if re.search(r"\d", name)}
    texts = {place: text for place, text in texts.items() if not _UNNAMED.fullmatch(text)}
    numbered = {place: match for place, text in texts.items() if (match := _NUMBERED.fullmatch(text))}
    # Codes such as iso3 must not decide between dates and numbers, but Jan-23 is a date.
    plain = {place: text for place, text in texts.items() if place not in numbered}
    found = _times(plain, data, where) | _times({place: texts[place] for place in numbered}, data, where)
    for prefix, count in Counter(match[1] for match in numbered.values()).most_common(1):
        if not found and 2 * count > len(texts):
            found = _times({at: match[2] for at, match in numbered.items() if match[1] == prefix}, data, where)
    return dict(sorted(found.items()))


def _times(texts: dict[int, str], data: Data, where: str) -> dict[int, str]:
    """Return those of the texts that can be read as times."""
    if not texts:
        return {}
    places = list(texts)
    cells = Cells(np.ones(len(texts), np.int64), {"header": pa.array(texts.values(), pa.string())})
    typist = Typist(where, Reading(data, {}, time=("header",)), lambda: iter([cells]), Conventions(where))
    return {places[row]: texts[places[row]] for row in np.flatnonzero(~typist.chunk(cells).left_out)}


@dataclass(frozen=True)
class Wide:
    """A Wide is a wide table's layout: the columns that the job names, and those that the target is spread over."""

    reading: Reading
    made: str  # the time or series column that the headers become
    named: dict[str, int]
    spread: dict[str, int]
    labels: dict[str, str]  # for each spread column, its value in the made column
    sums: list[str]  # the spread columns that are named like totals
    unread: list[str]  # the names of the columns of totals among the times

    @classmethod
    def of(
        cls, where: str, names: Sequence[str], reading: Reading, wanted: Collection[str], needed: Collection[str]
    ) -> "Wide | None":
        """Return a table's layout, or None if `data.wide` is unset or the table is long already.

        A table is long if it has both the made column and the target.
        """
        if not reading.data.wide:
            return None
        check_width(where, len(names))
        found = candidates(names, wanted)
        keys = reading.time if reading.data.wide == "time" else reading.series
        lacking = [name for name in keys if name in needed and name not in found]
        if not lacking and (reading.target in found or not reading.target):
            return None
        if len(lacking) > 1:
            raise InputError(
                f"{where} lacks the columns {', '.join(map(repr, lacking))}, and data.wide: series makes only one."
            )
        made = (lacking or keys)[-1]
        wanted, needed = ([name for name in each if name not in (made, reading.target)] for each in (wanted, needed))
        absent = [name for name in needed if name not in found]
        if len(absent) == 1 and absent[0] in reading.series + reading.time:  # the empty corner of a pivot table
            corner = next((place for place, name in enumerate(names) if _UNNAMED.fullmatch(name)), None)
            names = [absent[0] if place == corner else name for place, name in enumerate(names)]
        named = locate(where, names, wanted, needed, remedies=reading.remedies)
        taken = set(named.values())
        others = ["" if place in taken or _UNNAMED.fullmatch(name) else name for place, name in enumerate(names)]
        labels = _labels(where, others, reading.data)
        keyed = {_SPREAD + names[place].strip(): place for place in labels}
        if len(keyed) < len(labels):
            twice = Counter(names[place].strip() for place in labels).most_common(1)[0][0]
            raise InputError(f"{where} has two columns named {twice!r}; remove or rename one.")
        sums = [others[place] for place in np.flatnonzero(totals.labelled(pa.array(map(str.strip, others))))]
        return cls(
            reading,
            made,
            named,
            keyed,
            {key: labels[place] for key, place in keyed.items()},
            [key for name in sums if (key := _SPREAD + name.strip()) in keyed],
            [name.strip() for name in sums if _SPREAD + name.strip() not in keyed],
        )

    def columns(self, most: int | None = None) -> Iterator[dict[str, int]]:
        """Yield the sets of columns to read: each has the named columns, and at most `most` of the spread ones."""
        spread = list(self.spread.items())
        step = most or len(spread)
        return (self.named | dict(spread[first : first + step]) for first in range(0, len(spread), step))

    def melted(self, cells: Cells, url: str, conventions: Conventions) -> Iterator[Cells]:
        """Yield a row for each cell that is not a total, column after column, in runs of a bounded size."""
        cells = totals.without_total_rows(cells, self.reading.time, self.spread, self.reading.data, conventions)
        sums = sorted(totals.total_columns(cells, self.sums, self.spread, self.reading.data, conventions))
        for name in [*self.unread, *(key[1:] for key in sums)]:
            conventions.omit("columns of totals", repr(name), 0)
        keys = [key for key in cells.columns if key in self.spread and key not in sums]
        if not keys:
            return
        kept = {name: column for name, column in cells.columns.items() if name not in self.spread}
        values = self._stacked([cells.columns[key] for key in keys], keys, Faults(url, cells))
        labels, headers = pa.array([self.labels[key] for key in keys]), pa.array([key[1:] for key in keys])
        rows = max(len(cells.lines), 1)
        row_bytes = 32 + sum(column.nbytes for column in kept.values()) // rows + 2 * headers.nbytes // len(keys)
        step = max(1, 2 * CHUNK_BYTES // row_bytes)
        for first in range(0, max(len(values), 1), step):
            places, row = np.divmod(np.arange(first, min(first + step, len(values))), rows)
            columns = {name: column.take(row) for name, column in kept.items()}
            columns |= {self.made: labels.take(places), self.reading.target: values[first : first + step]}
            yield replace(
                cells,
                lines=cells.lines[row],
                columns=columns,
                files=None if cells.files is None else cells.files[row],
                headers={self.reading.target: pa.DictionaryArray.from_arrays(places, headers)},
            )
            cells = replace(cells, bad=[], bad_count=0)

    def _stacked(self, columns: list[pa.Array], keys: list[str], faults: Faults) -> pa.Array:
        """Return the columns end to end, in one type."""
        if len({column.type for column in columns}) == 1:
            return pa.concat_arrays(columns)
        for key, column in zip(keys, columns, strict=True):
            if pa.types.is_nested(column.type):
                raise faults.refuse(key[1:], 0, "it holds lists, unlike the other columns; name it under columns.keep")
        filled = [column for column in columns if column.null_count < len(column)]
        if self.reading.values.get(self.reading.target) == "number" and all(map(is_numeric, filled)):
            return pa.concat_arrays([column.cast(pa.float32(), safe=False) for column in columns])
        return pa.concat_arrays([as_text(column) for column in columns])


def _labels(where: str, names: Sequence[str], data: Data) -> dict[int, str]:
    """Return the time or series that each spread column stands for, by index.

    In `names`, the columns that the job names itself are blank.
    """
    labels = {place: name for place, name in enumerate(names) if name}
    if data.wide == "time":
        labels = time_headers(names, data, where.rstrip(","))
        first = min(labels, default=len(names))
        for place, name in enumerate(names):
            is_odd = place not in labels and re.search(r"\d" if place > first else r"^\s*\d", name)
            if labels and is_odd and not totals.is_total(name):
                raise InputError(
                    f"{where} has the column {name.strip()!r} among its times, and that is no time like the others; "
                    "correct it, set data.time_format, or name it under columns.keep."
                )
    if not labels:
        way = "give their spelling as data.time_format, or " if data.wide == "time" else ""
        raise InputError(f"{where} has no column for each {data.wide}; {way}remove data.wide.")
    return labels
