"""Clock times in `data.timezone` become instants here, across both changes of daylight saving time."""

import numpy as np
import pyarrow as pa

from trainer.config.times import DAY, HOUR
from trainer.formats import clues
from trainer.formats.cells import Faults, Integers, Mask
from trainer.formats.clues import BY_END, BY_START, HOUR_NAMES
from trainer.formats.conventions import REPEATED_HOUR, Conventions
from trainer.formats.values.zones import Zone, offset_name

_IN_ORDER = 0.9  # the share of a series' rows that must follow one another in time, one way or the other


class LocalTimes:
    """LocalTimes converts one file's times.

    A flag tells the passes of a repeated hour apart, or else the order of a series' rows does.
    """

    def __init__(self, zone: Zone, column: str, conventions: Conventions) -> None:
        self._zone, self._column, self._conventions = zone, column, conventions
        self._reached: dict[tuple[str, int], int] = {}  # by series and change: how far the first pass has come
        self._direction = 0
        self._edges: set[tuple[str, int]] = set()  # the series and clock times met at a repeated hour's start or end

    def numbered_hours(self, days: Integers, hours: Integers) -> tuple[Mask, Integers]:
        """Return a mask of the rows with numbered hours on a short or long day, and the instants that they stand for.

        Markets number a day's hours from 1 to 23, 24 or 25.
        """
        starts = self._zone.instants(days)
        lengths = self._zone.instants(days + DAY) - starts
        numbered = np.zeros(len(days), bool)
        for day in np.unique(days[lengths != DAY]).tolist():
            rows = days == day
            numbered |= rows & (hours[rows].min() > 0) & (hours[rows].max() == lengths)
        return numbered & (hours > 0), starts + hours

    def instants(
        self, times: Integers, local: Mask, series: pa.Array | None, flags: Mask | None, faults: Faults
    ) -> Integers:
        """Return the times as instants. `local` marks the clock times, and the others are instants already."""
        if not local.any():
            return times
        first, second = self._passes(times, local, series, flags, faults)
        result = np.where(local, first, times)
        day_is_sure = clues.DAY_ORDER not in self._conventions.evidence["doubts"]  # else no row is at fault by its day
        if flags is not None:
            self._check_flags(times, local & flags & day_is_sure, faults)
            result = first = second = np.where(local & flags, self._zone.instants(times, later=True), result)
        is_skipped = local & day_is_sure & (self._zone.local(first) > times)
        if not (is_skipped | (local & (first != second))).any():
            return result
        coded = (pa.repeat("", len(times)) if series is None else series.fill_null("")).dictionary_encode()
        codes = coded.indices.to_numpy().astype(np.int64)
        if len(skipped := np.flatnonzero(is_skipped)):
            self._leave_out(skipped, times, result, codes, faults)
        if len(repeated := np.flatnonzero(local & (second > first))):
            self._conventions.show(REPEATED_HOUR, "met")
            self._direction = self._direction or _direction(times[local], codes[local])
            changes = np.searchsorted(self._zone.table[0], first[repeated] - 1, "right")
            names = coded.dictionary.take(codes[repeated]).to_pylist()
            for row, key in zip(repeated.tolist(), zip(names, changes.tolist(), strict=True), strict=True):
                if self._is_later(row, key, int(times[row]), faults):
                    result[row] = second[row]
        return result

    def _passes(
        self, times: Integers, local: Mask, series: pa.Array | None, flags: Mask | None, faults: Faults
    ) -> tuple[Integers, Integers]:
        """Return the first and the second instant of each clock time, which differ only in a repeated hour.

        When the clocks go back from 02:00 to 01:00, files that name an hour by its end have 02:00 twice, not 01:00.
        """
        first, second = self._zone.instants(times), self._zone.instants(times, later=True)
        first_end, second_end = self._zone.instants(times - 1) + 1, self._zone.instants(times - 1, later=True) + 1
        may_be_hours = (times % DAY > 0) | (flags is not None)  # a midnight may be a mere date
        edges = np.flatnonzero(local & may_be_hours & ((first < second) != (first_end < second_end)))
        if not len(edges):
            return first, second
        if flags is None:
            self._conventions.show(REPEATED_HOUR, "met")
            names = [""] * len(edges) if series is None else series.take(edges).to_pylist()
            again = np.zeros(len(edges), bool)
            for place, key in enumerate(zip(names, times[edges].tolist(), strict=True)):
                again[place] = key in self._edges
                self._edges.add(key)
        else:
            again = flags[edges]
        self._conventions.add_clues(HOUR_NAMES, np.where(first < second, BY_START, BY_END)[edges[again]].tolist())
        named = clues.answer(HOUR_NAMES, self._conventions.evidence["clues"]) or BY_START
        if named == BY_START:  # a later run of rows, or another file, may tell
            doubt = faults.refuse(self._column, int(edges[0]), "the clocks repeat this hour; add the UTC offset")
            named = self._conventions.assume(HOUR_NAMES, named, doubt)
        if named == BY_END:
            first[edges], second[edges] = first_end[edges], second_end[edges]
        return first, second

    def _check_flags(self, times: Integers, flags: Mask, faults: Faults) -> None:
        """Leave out the rows that are flagged as repeated at a time that the clocks do not repeat."""
        wrong = flags & (self._zone.instants(times - 1) + 1 >= self._zone.instants(times, later=True))
        problem = (
            f"is marked as repeated, and the clocks in {self._zone.name} show it only once; "
            "correct data.timezone, or take the flag out of columns.time"
        )
        faults.add(self._column, wrong, lambda row: f"{_shown(int(times[row]))} {problem}")

    def _leave_out(self, skipped: Integers, times: Integers, result: Integers, codes: Integers, faults: Faults) -> None:
        """Leave out each row at a time that the clocks skip, if its series has another row at the same instant.

        Any other skipped time is kept, and is read as the time that the clocks show then.
        """
        others = np.isin(result, result[skipped])
        others[skipped] = False
        places = np.unique(result[skipped]).searchsorted(result) * (codes.max() + 1) + codes
        bad = np.zeros(len(times), bool)
        bad[skipped] = np.isin(places[skipped], places[others])

        def problem(row: int) -> str:
            fixed = offset_name(int(times[row] - result[row]))
            return (
                f"the clocks in {self._zone.name} skip {_shown(int(times[row]))}; remove the row or, if the times "
                f"ignore daylight saving, set data.timezone to '{fixed}'"
            )

        faults.add(self._column, bad, problem)

    def _is_later(self, row: int, key: tuple[str, int], time: int, faults: Faults) -> bool:
        """Say whether a row in a repeated hour belongs to the second pass. Call it for such rows in file order."""
        direction = self._direction or 1
        again = key in self._reached and direction * time <= self._reached[key]
        if again and not self._direction:
            raise faults.refuse(
                self._column,
                row,
                f"the clocks in {self._zone.name} show {_shown(time)} twice, and the rows are in no order that tells "
                "which is meant; sort them by time, or add the UTC offset",
            )
        if not again:
            self._reached[key] = direction * time
        return again == (direction > 0)


def _shown(time: int) -> str:
    return str(np.datetime64(time, "us").astype("datetime64[m]")).replace("T", " ")


def _direction(times: Integers, codes: Integers) -> int:
    """Return 1 if each series' rows go forward in time, -1 if they go backward, and otherwise 0."""
    order = np.argsort(codes, kind="stable")
    moves = np.diff(times[order])[np.diff(codes[order]) == 0]
    forward, backward = (moves > 0).sum(), (moves < 0).sum()
    repeats = ((moves < 0) & (moves > -HOUR)).any() and backward <= len(np.unique(codes)) <= forward
    if forward >= _IN_ORDER * (forward + backward) or repeats:
        return 1
    return -1 if backward >= _IN_ORDER * (forward + backward) else 0
