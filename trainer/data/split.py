"""This module says which part each row belongs to: train, validation or test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.config import PARTS, Job
from trainer.config.times import MILLION, parse_date, parse_duration, parse_number
from trainer.data import hashing
from trainer.data.cache import Cache
from trainer.data.frame import Frame
from trainer.data.partition import sketch
from trainer.data.partition.build import Built
from trainer.data.timeline import EARLIEST, LATEST, Step, add_months
from trainer.errors import InputError

OUTSIDE = len(PARTS)  # the part of a row before split.start or from split.end on


@dataclass(frozen=True)
class Split:
    """A Split is a job's split, with its shares and durations resolved against one state of the data."""

    start: int = EARLIEST
    validation_from: int = LATEST
    test_from: int = LATEST
    end: int = LATEST
    shares: Sequence[float] = (0, 0)  # of validation and test, where a hash decides
    by: Sequence[str] = ()
    held: dict[str, list[str]] = field(default_factory=dict)
    most_copies: int = 1  # Up to this many equal rows stay in one part. A split that was stored without it has 1.

    def parts(self, frame: Frame) -> Array:
        """Return each row's index in PARTS, or OUTSIDE."""
        times = frame["time"]
        parts = np.maximum(times >= self.validation_from, (times >= self.test_from) * np.int8(2))
        if any(self.shares):
            uniform, (validation, test) = self._draws(frame) / 2.0**64, self.shares
            parts = np.maximum(parts, (uniform < test).astype(np.int8) + (uniform < test + validation))
        for index, files in self._held_files.items():
            parts[np.isin(frame["file"], files)] = index
        parts[(times < self.start) | (times >= self.end)] = OUTSIDE
        return np.asarray(parts)

    def _draws(self, frame: Frame) -> Array:
        """Return the hash that decides each row's part, where the split goes by shares."""
        if self.by:
            return hashing.of_rows({name: frame.column(name) for name in self.by})
        return np.where(frame["copies"] <= self.most_copies, frame["shared_draw"], frame["draw"])

    @cached_property
    def _held_files(self) -> dict[int, Array]:
        return {index: hashing.of_texts(self.held[part]) for index, part in enumerate(PARTS) if part in self.held}

    def identity(self, first: int, last: int) -> list[Any]:
        """Return all about this split that affects the times from `first` to `last`, for a cache entry's name."""
        cuts = (self.start, self.validation_from, self.test_from, self.end)
        return [[min(max(cut, first), last + 1) for cut in cuts], self.shares, self.by, self.held, self.most_copies]

    def describe(self, step: Step) -> dict[str, str]:
        """Return the time of each cut, as people read it."""
        cuts = {"start": self.start, "validation": self.validation_from, "test": self.test_from, "end": self.end}
        return {name: step.show(cut) for name, cut in cuts.items() if EARLIEST < cut < LATEST}


def resolve(job: Job, held: dict[str, list[str]], built: Sequence[Built], step: Step, last: int, cache: Cache) -> Split:
    """Return the job's split of these rows. Durations count back from `last`, the last time with a target."""
    given, rows = job.split, _RowsByTime(built, cache)
    stop = last + 1
    end = moment_of("split.end", given.end, stop, step) if given.end else LATEST
    stop = min(stop, end)
    start = moment_of("split.start", given.start, stop, step) if given.start else EARLIEST
    hashed = bool(given.by) or not job.window
    cuts, shares, taken = {}, {}, 0.0
    whole = rows.before(stop) - rows.before(start) if not hashed else 0
    for name, part in (("test", given.test), ("validation", given.validation)):
        cuts[name], shares[name] = LATEST, 0.0
        if isinstance(part, str):
            cuts[name] = moment_of(f"split.{name}", part, stop, step)
            cuts[name] = rows.first_from(cuts[name]) if parse_duration(part) else cuts[name]
        elif isinstance(part, float) and part and hashed:
            shares[name] = part
        elif isinstance(part, float) and part:
            # Rounded as one sum, so that the training part is its own share of the rows.
            count = round((taken + part) * whole) - round(taken * whole)
            cuts[name], taken = rows.time_of(rows.before(stop) - max(count, 1)), taken + part
        stop = min(stop, cuts[name])
    if (
        cuts["test"] <= cuts["validation"] < LATEST
        and isinstance(given.validation, str)
        and not parse_duration(given.validation)
    ):
        raise InputError(
            f"split.validation starts at {step.show(cuts['validation'])}, which is not before the test "
            f"part's start, {step.show(cuts['test'])}. Move one of them."
        )
    drawn = shares["validation"], shares["test"]
    most_copies = 1 if job.window else _most_copies(sum(meta["rows"] for meta in built))
    return Split(start, cuts["validation"], cuts["test"], end, drawn, given.by, held, most_copies)


def _most_copies(rows: int) -> int:
    """Return how many equal rows are still taken for one row that was delivered several times.

    More are a common value, as in a table of few distinct rows, and every part needs its share of them. With this
    limit, a table may be delivered a quarter as often as it has rows.
    """
    return max(math.isqrt(rows) // 2, 1)


def moment_of(key: str, text: str, stop: int, step: Step) -> int:
    """Return the time that `text` names, which may be a duration before `stop`."""
    duration = parse_duration(text)
    if duration and text.endswith("steps"):
        last = (
            stop - 1 if step.observed is None else step.observed[max(int(np.searchsorted(step.observed, stop)) - 1, 0)]
        )
        return int(step.shift(np.array([last]), -(duration.length // MILLION))[0]) + 1
    if duration and step.dated:
        local = step.clocks.nominal(np.array([stop - 1]))
        earlier = add_months(local, -duration.months) if duration.months else local - duration.length
        return int(step.clocks.instants(earlier)[0]) + 1
    if (moment := parse_date(text, step.zone.name) if step.dated else parse_number(text)) is None:
        kind = (
            "dates; give one like 2014-01-01, or a duration like 28d" if step.dated else "numbers; give one, or 28steps"
        )
        raise InputError(f"{key} is {text}, but the times are {kind}.")
    return moment


class _RowsByTime:
    """This counts the rows by time, and reads from the cache only the range of time that is asked about."""

    def __init__(self, built: Sequence[Built], cache: Cache) -> None:
        self._built, self._cache = built, cache
        self._starts, counts = sketch.regroup(*np.array([(meta["start"], meta["rows"]) for meta in built]).T)
        self._before = np.append(0, np.cumsum(counts))
        self._read: dict[int, tuple[Array, Array]] = {}

    def _range(self, index: int) -> tuple[Array, Array]:
        """Return the distinct times of one range, and the number of rows before each and through the last."""
        if index not in self._read:
            times = counts = np.zeros(0, np.int64)
            for meta in self._built:
                if meta["start"] == self._starts[index]:
                    more = self._cache.batch(meta["entry"], meta["times"])
                    times, counts = sketch.regroup(np.append(times, more["time"]), np.append(counts, more["rows"]))
            self._read[index] = times, self._before[index] + np.append(0, np.cumsum(counts))
        return self._read[index]

    def before(self, time: int) -> int:
        """Return the number of rows before this time."""
        if time <= self._starts[0]:
            return 0
        times, before = self._range(int(np.searchsorted(self._starts, time, "right")) - 1)
        return int(before[np.searchsorted(times, time)])

    def time_of(self, row: int) -> int:
        """Return the time of the row with this number, counted in time order."""
        if (row := max(row, 0)) >= self._before[-1]:
            return LATEST
        times, before = self._range(int(np.searchsorted(self._before, row, "right")) - 1)
        return int(times[np.searchsorted(before, row, "right") - 1])

    def first_from(self, time: int) -> int:
        """Return the first time that a row has, from this one on."""
        return self.time_of(self.before(time))
