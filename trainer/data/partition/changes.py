"""What is done to a partition's rows is recorded here, for the row counts and the warnings."""

from collections.abc import Callable
from typing import TypedDict

import pyarrow as pa

from trainer.codec import Array
from trainer.data.partition import wild


class Matches(TypedDict):
    """Matches counts the rows that found a row in one joined table, and those that did not."""

    found: int
    absent: int
    examples: list[str]  # the ids and times of a few rows without a match


class Changes(TypedDict):
    """Changes records what was done to the rows that a partition owns."""

    duplicates: int
    repeated_in_file: int  # the duplicates that repeat a row of their own file
    added: int
    carried: int
    defaults: int
    clipped: int  # numbers moved to columns.minimum or maximum
    unavailable: int  # rows whose targets are made unknown by columns.available
    negative: dict[str, tuple[float, str]]  # by column: its lowest number if that is below 0, and its file and line
    distances: list[tuple[int, int]]  # the commonest distances between neighbouring times, each with its count
    matches: list[Matches]  # by joined table
    wild: wild.Masked


Join = Callable[[pa.RecordBatch, Array, Changes], pa.RecordBatch]  # takes rows, and a mask of the owned ones


def no_changes() -> Changes:
    """Return the record of a partition to which nothing has been done yet."""
    return Changes(
        duplicates=0,
        repeated_in_file=0,
        added=0,
        carried=0,
        defaults=0,
        clipped=0,
        unavailable=0,
        negative={},
        distances=[],
        matches=[],
        wild=wild.merged([]),
    )
