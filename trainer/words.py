"""Counts, lists and tables are put into words here, so that all messages write them alike."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 file" and "1,200 files"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str], most: int = 3) -> str:
    """Return the first names of a list and how many more it has, as in "a, b, c and 4 more"."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells as lines of text in which the columns line up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
