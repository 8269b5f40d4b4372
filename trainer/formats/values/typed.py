"""Cells become typed chunks here. It is the one place where a cell gets its value, whatever the format."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.errors import InputError
from trainer.formats import clues
from trainer.formats.cells import Cells, Faults, Integers, Mask, mask, matching, shown, without
from trainer.formats.conventions import Conventions
from trainer.formats.reading import ARROW_TYPES, SEPARATOR, Chunk, Reading
from trainer.formats.values import lists, numbers
from trainer.formats.values.numbers import NumberColumn
from trainer.formats.values.texts import as_text, as_words, plain_word, single
from trainer.formats.values.times import IssueTimes, Times, is_iso

_MARKS = {".": clues.POINTS, ",": clues.COMMAS}
_MISSING = {"number": np.nan, "number_list": [], "category_list": []}  # in the other kinds of column, it is null


class Typist:
    """A Typist types the cells of one file, run by run, and remembers how the file spells numbers and dates.

    `again` reads the file anew. It is called only when a run is ambiguous, to see what the rest of the file shows.
    """

    def __init__(
        self, url: str, reading: Reading, again: Callable[[], Iterator[Cells]], conventions: Conventions
    ) -> None:
        self._url = url
        self._reading = reading
        self._again = again
        self._conventions = conventions
        self._delimiter: str | None = None
        self._mark: str | None = reading.data.decimal
        self._searched = False

        # As a method, this would make a reference cycle, and keep the file's bytes until the garbage collector runs.
        def all_times(names: Sequence[str] = reading.time) -> Iterator[list[pa.Array]]:
            return (_time_columns(reading, names, cells, Faults(url, cells)) for cells in again())

        self._all_times = all_times
        self._times = Times(reading.time, reading.data, all_times, conventions) if reading.time else None
        self._issue_times: IssueTimes | None = None

    def chunk(self, cells: Cells) -> Chunk:
        """Return the typed rows of one run, and an account of those that cannot be read."""
        reading, faults = self._reading, Faults(self._url, cells)
        self._delimiter = cells.delimiter
        for name, column in cells.columns.items():
            self._check_type(name, column.type)
        values = self._numbers(cells, faults)
        series = self._series(cells, faults) if reading.series else None
        issued = None
        if reading.issued:
            issued = values[reading.issued] = self._issued(reading.issued, cells, faults)
        time = self._time(self._times, cells, faults, series, issued) if self._times else None
        absent = frozenset(reading.values.keys() - cells.columns.keys())
        for name, kind in reading.values.items():
            if name in absent:
                values[name] = pa.repeat(pa.scalar(_MISSING.get(kind), ARROW_TYPES[kind]), len(cells.lines))
            elif kind.endswith("list"):
                values[name] = self._list(name, cells.columns[name], faults)
            elif kind not in ("number", "issued"):
                values[name] = _words(reading, name, single(cells.columns[name], name, faults), kind == "category")
        left_out = int(faults.rows.sum())

        def kept(column: pa.Array) -> pa.Array:
            return column.filter(~faults.rows) if left_out and column is not None else column

        return Chunk(
            lines=kept(pa.array(cells.lines)),
            values={name: kept(values[name]) for name in reading.values},
            series=kept(series),
            time=kept(time),
            dated=bool(self._times and self._times.dated),
            bad=faults.first,
            bad_count=cells.bad_count + left_out,
            left_out=faults.rows,
            absent=absent,
            offsets=self._times.offsets if self._times else None,
            issued_has_offsets=self._issue_times.has_offsets if self._issue_times else None,
        )

    def _time(
        self, times: Times, cells: Cells, faults: Faults, series: pa.Array | None, issued: pa.Array | None
    ) -> pa.Array:
        """Return each row's time. In a repeated hour, the order of the rows of one series and one issue decides."""
        reading = self._reading
        if issued is not None and reading.data.timezone:
            series = pc.binary_join_element_wise("" if series is None else series, issued.cast(pa.string()), SEPARATOR)
        time = times.read(_time_columns(reading, reading.time, cells, faults), self._mark, faults, series)
        if self._issue_times and {times.dated, self._issue_times.dated} == {True, False}:
            problem = f"it must be like {', '.join(reading.time)}, but one holds dates and the other numbers"
            raise faults.refuse(str(reading.issued), 0, f"{problem}; correct it, or columns.issued")
        return pa.array(time)

    def _issued(self, name: str, cells: Cells, faults: Faults) -> pa.Array:
        """Return when each row became known. `data.time_format` applies, unless the cells are plainly ISO 8601."""
        data, columns = self._reading.data, _time_columns(self._reading, [name], cells, faults)
        if not self._issue_times:
            data = data.model_copy(update={"time_format": None}) if is_iso(columns[0]) else data
            self._issue_times = IssueTimes([name], data, functools.partial(self._all_times, [name]), self._conventions)
        return pa.array(self._issue_times.read(columns, self._mark, faults))

    def _check_type(self, name: str, kind: pa.DataType) -> None:
        inner = getattr(kind, "value_type", kind)
        if pa.types.is_nested(inner) or isinstance(inner, pa.BaseExtensionType):
            raise InputError(
                f"{self._url}, column {name!r}: cannot read values of type {kind}; "
                "give numbers, texts, times or flat lists."
            )

    def _series(self, cells: Cells, faults: Faults) -> pa.Array:
        """Return each row's series id.

        A part of an id may be empty, such as the province of a country that has none.
        """
        names = self._reading.series
        parts = [_words(self._reading, name, single(cells.columns[name], name, faults)) for name in names]
        if all(part.null_count for part in parts):
            empty = np.logical_and.reduce([mask(part.is_null()) for part in parts])
            faults.add(names[0], empty, lambda _: "the series id is empty; fill it in")
        if len(parts) == 1:
            return parts[0]
        for name, part in zip(names, parts, strict=True):
            parted = mask(pc.match_substring(part, SEPARATOR))
            faults.add(name, parted, lambda _: "the series id holds the control character U+001F; remove it")
        return pc.binary_join_element_wise(*parts, SEPARATOR, null_handling="replace")

    def _number_column(self, name: str, column: pa.Array) -> NumberColumn:
        return NumberColumn(name, column, self._reading.data.missing, self._reading.recode.get(name, {}))

    def _number_columns(self, cells: Cells, faults: Faults) -> list[NumberColumn]:
        return [
            self._number_column(name, single(column, name, faults))
            for name, column in cells.columns.items()
            if self._reading.values.get(name) == "number"
        ]

    def _numbers(self, cells: Cells, faults: Faults) -> dict[str, pa.Array]:
        columns = self._number_columns(cells, faults)
        if not self._mark:
            self._note_dotted_dates(cells)
            self._mark = self._find_mark(columns, faults)
        mark, values, bare = self._mark or ".", {}, []
        if not self._mark:
            self._note_hundreds(columns)
            mark = self._assumed_mark(columns, faults)
        for column in columns:
            parsed, unread = column.finish(mark)
            if unread.any():
                given = single(cells.columns[column.name], column.name, faults)
                is_series = self._reading.data.wide == "series" and column.name in cells.headers
                way = "; if it is no series, name it under columns.keep" if is_series else ""
                _report(column.name, given, unread, mark, way, faults)
            filled = ~unread & (np.abs(parsed) > 0)
            if column.signs is not None:
                self._note_signs(column, ~unread, cells.columns[column.name], faults)
                filled &= mask(pc.equal(column.signs, ""))
            if filled.any():
                bare.append(column.name)
            is_meter = column.name in self._reading.meters
            values[column.name] = pa.array(column.with_all_digits(parsed, mark) if is_meter else parsed)
        self._conventions.add_clues(clues.PERCENT, bare)
        return values

    def _note_hundreds(self, columns: list[NumberColumn]) -> None:
        noted = set(self._conventions.evidence["clues"].get(clues.MARK, ()))
        written = [each for each in columns if self._delimiter or each.spelt is not None]
        written = [each for each in written if clues.HUNDREDS + each.name not in noted]
        self._conventions.add_clues(clues.MARK, (clues.HUNDREDS + each.name for each in written if each.has_hundreds()))

    def _note_dotted_dates(self, cells: Cells) -> None:
        for name in self._reading.time[:1]:
            first = cells.columns[name][:10]
            if first.type == pa.string() and matching(as_text(first), r"^\d\d?\. ?\d\d?\. ?\d\d").any():
                self._conventions.add_clues(clues.MARK, [clues.DOTTED_DATES])

    def _note_signs(self, column: NumberColumn, read: Mask, given: pa.Array, faults: Faults) -> None:
        """Refuse a column that mixes currencies, or percentages and bare numbers, in one file or across files."""
        name, conventions, question = column.name, self._conventions, f"sign of {column.name}"
        assert column.signs is not None and column.flagged is not None
        if (flagged := column.flagged & read).any():
            example = f"that of {shown(given, int(flagged.argmax()))} under {name!r}"
            conventions.omit("flags after numbers", example, int(flagged.sum()))
        for sign in filter(None, column.signs.filter(read).unique().to_pylist()):
            row = int((mask(pc.equal(column.signs, sign)) & read).argmax())
            cell = shown(given, row)
            mixed = f"{cell} has another currency or unit than other cells of its column; convert them all to one"
            conventions.show(question, repr(sign))
            if repr(sign) not in conventions.evidence["shown"][question]:
                raise faults.refuse(name, row, mixed)
            conventions.expect(question, repr(sign), faults.refuse(name, row, mixed))
            if sign == "%":
                mixed = f"{cell} has a percent sign, and other numbers of its column have none; write them all alike"
                conventions.assume(clues.PERCENT + name, clues.PERCENT, faults.refuse(name, row, mixed))

    @property
    def _question(self) -> str:
        return f"{clues.MARK} between {self._delimiter!r}"  # files with other delimiters come from other programs

    def _shown_mark(self, columns: list[NumberColumn]) -> str | None:
        """Return the decimal mark that these columns prove, and record it, or return None if they prove none."""
        mark = numbers.decimal_mark(column.spelt for column in columns if column.spelt is not None)
        if not mark and self._delimiter and any(column.came_with_fractions() for column in columns):
            mark = "."
        if mark:
            self._conventions.show(self._question, _MARKS[mark])
        return mark

    def _assumed_mark(self, columns: list[NumberColumn], faults: Faults, rows: Integers | None = None) -> str:
        """Return the mark to read with where none is shown. `rows` has the row of each item of a list."""
        doubtful = [(column, unsure) for column in columns if (unsure := column.in_doubt()).any()]
        if not doubtful:
            return "."
        for column, _ in doubtful:
            # Only a file of commas speaks for the point: tabs and semicolons come from anywhere.
            unusual = rows is None and (self._delimiter not in (",", None) or column.is_money)
            if unusual or numbers.either_way(column.spelt, ",").any():
                self._conventions.add_clues(self._question, [clues.UNUSUAL])
            self._conventions.add_clues(clues.MARK, [clues.DOTTED + column.name])
        column, item = doubtful[0][0], int(doubtful[0][1].argmax())
        row = item if rows is None else int(rows[item])
        refusal = faults.refuse(column.name, row, numbers.undecided(shown(column.spelt, item)))
        return "." if self._conventions.assume(self._question, clues.POINTS, refusal) == clues.POINTS else ","

    def _find_mark(self, columns: list[NumberColumn], faults: Faults) -> str | None:
        """Return the mark that this run or the rest of the file shows. The rest is searched once, and only in doubt."""
        if (mark := self._shown_mark(columns)) or self._searched or not any(each.in_doubt().any() for each in columns):
            return mark
        self._searched = True
        marks = (self._shown_mark(self._number_columns(cells, Faults(self._url, cells))) for cells in self._again())
        return next(filter(None, marks), None)

    def _list(self, name: str, column: pa.Array, faults: Faults) -> pa.Array:
        data, numeric = self._reading.data, self._reading.values[name] == "number_list"
        items = lists.split(column, name, numeric, data, faults)
        if not numeric:
            words = _words(self._reading, name, items.values, marked=True)
            return items.gather(words, mask(words.is_valid()), len(column))
        parsing = self._number_column(name, items.values)
        pointed = items.bracketed or data.list_separator == ","
        mark = "." if pointed else data.decimal or self._shown_mark([parsing]) or self._mark
        values, unread = parsing.finish(mark or self._assumed_mark([parsing], faults, items.rows))
        faults.add(
            name,
            np.bincount(items.rows[unread], minlength=len(column)) > 0,
            lambda row: (
                f"{shown(column, row)} is not a list of finite numbers; check data.list_separator, "
                f"or if it holds categories add columns.types: {{{name}: category_list}}"
            ),
        )
        return items.gather(pa.array(values, pa.float32()), ~np.isnan(values), len(column))


def _words(reading: Reading, name: str, column: pa.Array, marked: bool = False) -> pa.Array:
    """Return a column as recoded text. An empty text is null and, if `marked`, so is a marker that is not recoded."""
    texts, markers = as_words(column), reading.data.missing
    words = without(texts, numbers.is_marker(texts, markers)) if marked and markers else texts
    if recode := reading.recode.get(name):
        places = pc.index_in(texts.fill_null(""), pa.array([plain_word(key) for key in recode], pa.string()))
        words = pc.if_else(places.is_valid(), pa.array(list(recode.values()), pa.string()).take(places), words)
    return without(words, mask(pc.equal(words, pa.scalar("", pa.string()))))


def _time_columns(reading: Reading, names: Sequence[str], cells: Cells, faults: Faults) -> list[pa.Array]:
    columns = []
    for name in names:
        column = single(cells.columns[name], name, faults)
        is_utc = reading.data.timezone and reading.instants.get(name, name in cells.instants)
        if is_utc and pa.types.is_timestamp(column.type) and not column.type.tz:
            column = column.cast(pa.timestamp(column.type.unit, "UTC"))
        is_moment = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
        columns.append(column if is_moment and not reading.recode.get(name) else _words(reading, name, column))
    return columns


def _report(name: str, cells: pa.Array, unread: Mask, mark: str, way: str, faults: Faults) -> None:
    faults.add(name, unread, lambda row: numbers.problem(name, shown(cells, row), mark) + way)
