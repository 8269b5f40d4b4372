"""Clock times in `data.timezone` become instants here, across both changes of daylight saving time."""

import numpy as np
import pyarrow as pa

from trainer.config.times import DAY, HOUR
from trainer.formats.cells import Faults, Integers, Mask
from trainer.formats.conventions import Conventions
from trainer.formats.values.zones import Zone, offset_name

_IN_ORDER = 0.9  # the share of a series' rows that must follow one another in time, one way or the other


class LocalTimes:
    """LocalTimes converts one file's times. The order of a series' rows tells the passes of a repeated hour apart."""

    def __init__(self, zone: Zone, column: str, conventions: Conventions) -> None:
        self._zone, self._column, self._conventions = zone, column, conventions
        self._reached: dict[tuple[str, int], int] = {}  # by series and change: how far the first pass has come
        self._direction = 0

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

    def instants(self, times: Integers, local: Mask, series: pa.Array | None, faults: Faults) -> Integers:
        """Return the times as instants. `local` marks the clock times, and the others are instants already."""
        if not local.any():
            return times
        first, second = self._zone.instants(times), self._zone.instants(times, later=True)
        result = np.where(local, first, times)
        is_skipped = local & (self._zone.local(first) != times)
        if not (is_skipped | (local & (first != second))).any():
            return result
        coded = (pa.repeat("", len(times)) if series is None else series.fill_null("")).dictionary_encode()
        codes = coded.indices.to_numpy().astype(np.int64)
        if len(skipped := np.flatnonzero(is_skipped)):
            self._leave_out(skipped, times, result, codes, faults)
        if len(repeated := np.flatnonzero(local & (second > first))):
            self._conventions.show("repeated hour", "met")
            self._direction = self._direction or _direction(times[local], codes[local])
            changes = np.searchsorted(self._zone.table[0], first[repeated], "right")
            names = coded.dictionary.take(codes[repeated]).to_pylist()
            for row, key in zip(repeated.tolist(), zip(names, changes.tolist(), strict=True), strict=True):
                if self._is_later(row, key, int(times[row]), faults):
                    result[row] = second[row]
        return result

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
